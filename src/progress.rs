//! Progress reports from long work, and the two ways to end it early.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use crate::error::{Error, Result};

/// The kind of work under way.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// use std::ops::ControlFlow::{Break, Continue};
/// let gp = Gp::default().with_progress(|now| if now.stage == Stage::Learning { Break(()) } else { Continue(()) });
/// assert!(matches!(gp.fit(&x, &y), Err(Error::Cancelled)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Learning hyperparameters.
    Learning,
    /// Solving a linear system.
    Solving,
    /// Evaluating or optimising the posterior.
    Evaluating,
    /// Choosing the kernel, under [`Kernel::auto`](crate::Kernel::auto).
    Searching,
}

/// What a progress callback is told.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let gp = Gp::default().with_progress(|progress: &Progress| {
///     eprintln!("{:?}: {:.0}%", progress.stage, 100.0 * progress.fraction);
///     std::ops::ControlFlow::Continue(())
/// });
/// gp.fit(&x, &y)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The kind of work under way.
    pub stage: Stage,
    /// An estimate of the share of this stage that is done, from 0 to 1.
    pub fraction: f64,
    /// Passes that the current solve has used.
    pub passes: f64,
    /// The current solve's latest relative residual.
    pub residual: Option<f64>,
}

impl Progress {
    pub(crate) fn new(stage: Stage, fraction: f64) -> Self {
        Self { stage, fraction: fraction.clamp(0.0, 1.0), passes: 0.0, residual: None }
    }
}

type Callback = dyn Fn(&Progress) -> ControlFlow<()> + Send + Sync;

/// The caller's callback, if there is one.
#[derive(Clone, Default)]
pub(crate) struct Observer(Option<Arc<Callback>>);

impl Observer {
    pub fn new(callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    pub fn tell(&self, progress: &Progress) -> Result<()> {
        match &self.0 {
            Some(callback) if callback(progress).is_break() => Err(Error::Cancelled),
            _ => Ok(()),
        }
    }
}

impl std::fmt::Debug for Observer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "Observer(callback)" } else { "Observer(none)" })
    }
}

/// The elapsed time and the time limit of one public call.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: Instant,
    /// The time limit in seconds.
    limit: Option<f64>,
}

impl Clock {
    pub fn start(limit: Option<f64>) -> Self {
        Self { start: Instant::now(), limit }
    }

    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Whether this fraction of the time limit has elapsed.
    pub fn past(&self, share: f64) -> bool {
        self.limit.is_some_and(|limit| self.seconds() >= share * limit)
    }
}
