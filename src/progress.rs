//! Progress reports from long work, and the two ways to end it early.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use crate::error::{Error, Result};

/// The kind of work under way.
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

/// The clock of one public call.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: Instant,
    /// In seconds.
    limit: Option<f64>,
}

impl Clock {
    pub fn start(limit: Option<f64>) -> Self {
        Self { start: Instant::now(), limit }
    }

    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Whether this share of the time limit has gone.
    pub fn past(&self, share: f64) -> bool {
        self.limit.is_some_and(|limit| self.seconds() >= share * limit)
    }
}
