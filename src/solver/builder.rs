//! The public builder of a solve's options.

use std::path::PathBuf;
use std::time::Duration;

use super::options::{Algorithm, Options};
use crate::error::{Error, Result};
use crate::report::Precision;

/// How to solve (K + λI)⁻¹B, and when to stop. A pass is one product with K.
///
/// With no tolerance given, a solve runs until its predictions are within 1% of the exact
/// posterior's error on unseen data, which it estimates by leaving rows out.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let posterior = Gp::default().with_solver(Solver::cg().with_tolerance(1e-6)).fit(&x, &y)?;
/// assert_eq!(posterior.report().solver, "cg");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Solver(pub(crate) Options);

impl Solver {
    fn new(algorithm: Algorithm) -> Self {
        Self(Options { algorithm, ..Options::default() })
    }

    /// The state-space solver for a series, Cholesky for a few thousand rows, the tree for maps, Kronecker's product for stations by days, else block descent, with conjugate
    /// gradients to finish if that slows down. SDD if one of its own settings is given. The default.
    pub fn auto() -> Self {
        Self::default()
    }

    /// Block dual descent: exact steps on redrawn blocks of neighbouring points.
    pub fn block() -> Self {
        Self::new(Algorithm::Block)
    }

    /// Stochastic dual descent (Lin et al. 2024).
    pub fn sdd() -> Self {
        Self::new(Algorithm::Sdd)
    }

    /// Conjugate gradients, preconditioned by randomly pivoted Cholesky.
    pub fn cg() -> Self {
        Self::new(Algorithm::Cg)
    }

    /// Conjugate gradients on a product that takes near-linear time. It serves RBF, Matérn and `rq` kernels and
    /// their sums, in up to three inputs or on the globe.
    pub fn tree() -> Self {
        Self::new(Algorithm::Tree)
    }

    /// Conjugate gradients on Kronecker products. It serves sums of a kernel in one input, such as time, times a kernel in
    /// the others, on rows that fill at least an eighth of a grid of sites by times.
    pub fn kronecker() -> Self {
        Self::new(Algorithm::Kronecker)
    }

    /// A Kalman filter on the host: exact, in time and memory that are linear in the rows. It serves Matérn, `sho` and
    /// `walk` leaves on one input, periodic and linear ones on any, and their sums and products. An RBF is approximated.
    pub fn state_space() -> Self {
        Self::new(Algorithm::StateSpace)
    }

    /// Dense f64 Cholesky on the host. It stores K.
    pub fn cholesky() -> Self {
        Self::new(Algorithm::Cholesky)
    }

    /// Stops when every column's relative residual ‖b − (K + λI)α‖ / ‖b‖ is at most this.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self(Options { tolerance: Some(tolerance), ..self.0 })
    }

    /// Stops after about this many passes.
    pub fn with_max_passes(self, passes: f64) -> Self {
        Self(Options { max_passes: Some(passes), ..self.0 })
    }

    /// Runs exactly this many passes and decides nothing, so that a pass can be timed. There is no stopping
    /// rule, no change of method or precision, and no final check, so the report never says converged. A
    /// warm start and the preconditioner of `cg` add their own cost. It applies to fits, updates and bare solves.
    pub fn with_fixed_passes(self, passes: usize) -> Self {
        Self(Options { fixed_passes: Some(passes), ..self.0 })
    }

    /// Stops about this long after the call began. Learning may use half of it.
    pub fn with_max_time(self, time: Duration) -> Self {
        Self(Options { max_time: Some(time.as_secs_f64()), ..self.0 })
    }

    /// Returns the best result of a solve that misses its tolerance, in place of
    /// [`Error::NotConverged`]. [`Report::converged`](crate::Report::converged) then tells.
    pub fn with_best_effort(self, best_effort: bool) -> Self {
        Self(Options { best_effort, ..self.0 })
    }

    /// Keeps to one precision. By default a solve uses f32 for as long as that is accurate enough.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self(Options { precision: Some(precision), ..self.0 })
    }

    /// Saves an iterative solve to this file at intervals, when cancelled and at its end, and
    /// resumes from the file if it exists. A file of other data or settings is refused.
    /// Delete it once the result is safe.
    pub fn with_checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self(Options { checkpoint: Some(path.into()), ..self.0 })
    }

    /// Rows in each block, or in each of SDD's batches (B).
    pub fn with_batch_size(self, rows: usize) -> Self {
        Self(Options { batch_size: Some(rows), ..self.0 })
    }

    /// SDD's step βn. By default it comes from an estimate of K's largest eigenvalue.
    pub fn with_step_size(self, step: f64) -> Self {
        Self(Options { step_size: Some(step), ..self.0 })
    }

    /// SDD's Nesterov momentum ρ, at least 0 and under 1. By default 0.9.
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self(Options { momentum: Some(momentum), ..self.0 })
    }

    /// SDD's geometric averaging rate r, above 0 and at most 1. By default 100/T.
    pub fn with_averaging(self, rate: f64) -> Self {
        Self(Options { averaging: Some(rate), ..self.0 })
    }

    /// The most steps T that SDD takes.
    pub fn with_steps(self, steps: usize) -> Self {
        Self(Options { steps: Some(steps), ..self.0 })
    }
}

impl From<Options> for Solver {
    fn from(options: Options) -> Self {
        Self(options)
    }
}

impl std::str::FromStr for Solver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.parse().map(Self::new)
    }
}
