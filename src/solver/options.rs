//! The public options of a solve.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result, require};
use crate::limits;
use crate::report::{Precision, Report, Stop};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Algorithm {
    #[default]
    Auto,
    Block,
    Sdd,
    Cg,
    Cholesky,
}

impl Algorithm {
    const ALL: [Self; 5] = [Self::Auto, Self::Block, Self::Sdd, Self::Cg, Self::Cholesky];

    pub fn name(self) -> &'static str {
        ["auto", "block", "sdd", "cg", "cholesky"][self as usize]
    }

    /// The passes that it gets when no budget is given. SDD's limit is on its steps.
    pub fn usual_budget(self) -> f64 {
        match self {
            Self::Auto | Self::Block | Self::Cholesky => 300.0,
            Self::Sdd => f64::INFINITY,
            Self::Cg => 1000.0,
        }
    }
}

/// How to solve (K + λI)⁻¹B, and when to stop. A pass is n² kernel evaluations.
///
/// With no tolerance given, a solve runs until its predictions are within 1% of the exact
/// posterior's error on unseen data, which it estimates by leaving rows out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Solver {
    pub(crate) algorithm: Algorithm,
    pub(crate) tolerance: Option<f64>,
    pub(crate) max_passes: Option<f64>,
    pub(crate) fixed_passes: Option<usize>,
    pub(crate) max_time: Option<Duration>,
    pub(crate) best_effort: bool,
    pub(crate) precision: Option<Precision>,
    pub(crate) checkpoint: Option<PathBuf>,
    pub(crate) batch_size: Option<usize>,
    pub(crate) step_size: Option<f64>,
    pub(crate) momentum: Option<f64>,
    pub(crate) averaging: Option<f64>,
    pub(crate) steps: Option<usize>,
}

impl Solver {
    fn new(algorithm: Algorithm) -> Self {
        Self { algorithm, ..Self::default() }
    }

    /// Cholesky for a few thousand rows, else block descent, with conjugate gradients to finish if
    /// that slows down. SDD if one of its own settings is given. The default.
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

    /// Dense f64 Cholesky on the host. It stores K.
    pub fn cholesky() -> Self {
        Self::new(Algorithm::Cholesky)
    }

    /// Stops when every column's relative residual ‖b − (K + λI)α‖ / ‖b‖ is at most this.
    #[must_use]
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// Stops after about this many passes.
    #[must_use]
    pub fn with_max_passes(self, passes: f64) -> Self {
        Self { max_passes: Some(passes), ..self }
    }

    /// Runs exactly this many passes and decides nothing, so that a pass can be timed. There is no stopping
    /// rule, no change of method or precision, and no final check, so the report never says converged. A
    /// warm start and the preconditioner of `cg` add their own cost. It applies to fits, updates and bare solves.
    #[must_use]
    pub fn with_fixed_passes(self, passes: usize) -> Self {
        Self { fixed_passes: Some(passes), ..self }
    }

    /// Stops about this long after the call began. Learning may use half of it.
    #[must_use]
    pub fn with_max_time(self, time: Duration) -> Self {
        Self { max_time: Some(time), ..self }
    }

    /// Returns the best result of a solve that misses its tolerance, in place of
    /// [`Error::NotConverged`]. [`Report::converged`](crate::Report::converged) then tells.
    #[must_use]
    pub fn with_best_effort(self, best_effort: bool) -> Self {
        Self { best_effort, ..self }
    }

    /// Keeps to one precision. By default a solve uses f32 for as long as that is accurate enough.
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Saves an iterative solve to this file at intervals, when cancelled and at its end, and
    /// resumes from the file if it exists. A file of other data or settings is refused.
    /// Delete it once the result is safe.
    #[must_use]
    pub fn with_checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(path.into()), ..self }
    }

    /// Rows in each block, or in each of SDD's batches (B).
    #[must_use]
    pub fn with_batch_size(self, rows: usize) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// SDD's step βn. By default it comes from an estimate of K's largest eigenvalue.
    #[must_use]
    pub fn with_step_size(self, step: f64) -> Self {
        Self { step_size: Some(step), ..self }
    }

    /// SDD's Nesterov momentum ρ, at least 0 and under 1. By default 0.9.
    #[must_use]
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum: Some(momentum), ..self }
    }

    /// SDD's geometric averaging rate r, above 0 and at most 1. By default 100/T.
    #[must_use]
    pub fn with_averaging(self, rate: f64) -> Self {
        Self { averaging: Some(rate), ..self }
    }

    /// The most steps T that SDD takes.
    #[must_use]
    pub fn with_steps(self, steps: usize) -> Self {
        Self { steps: Some(steps), ..self }
    }

    pub(crate) fn has_sdd_settings(&self) -> bool {
        self.step_size.is_some() || self.momentum.is_some() || self.averaging.is_some() || self.steps.is_some()
    }

    /// These options for a further solve, which is not the one that is timed or that the checkpoint holds.
    pub(crate) fn auxiliary(&self) -> Self {
        Self { checkpoint: None, fixed_passes: None, ..self.clone() }
    }

    /// The report, if its solve did what these options ask. Otherwise [`Error::NotConverged`].
    pub(crate) fn accept(&self, report: Report) -> Result<Report> {
        let ran_as_told = self.fixed_passes.is_some() && report.stop == Stop::Budget;
        if report.converged() || self.best_effort || ran_as_told {
            return Ok(report);
        }
        Err(Error::NotConverged(Box::new(report)))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let sizes = [self.batch_size, self.steps, self.fixed_passes].map(|size| size.map(|size| size as f64));
        for (name, value) in [
            ("tolerance", self.tolerance),
            ("budget of passes", self.max_passes),
            ("step size", self.step_size),
            ("batch size", sizes[0]),
            ("number of steps", sizes[1]),
            ("number of fixed passes", sizes[2]),
        ] {
            let value = value.unwrap_or(1.0);
            require!(value > 0.0 && value.is_finite(), "the {name} must be positive and finite, not {value}");
        }
        let (momentum, averaging) = (self.momentum.unwrap_or(0.0), self.averaging.unwrap_or(1.0));
        require!((0.0..1.0).contains(&momentum), "the momentum must be at least 0 and under 1, not {momentum}");
        require!(
            averaging > 0.0 && averaging <= 1.0,
            "the averaging rate must be above 0 and at most 1, not {averaging}"
        );
        require!(
            matches!(self.algorithm, Algorithm::Auto | Algorithm::Sdd) || !self.has_sdd_settings(),
            "step size, momentum, averaging and steps are settings of sdd, not of {}; omit them, or choose sdd",
            self.algorithm.name()
        );
        if self.fixed_passes.is_some() {
            let decides = self.tolerance.is_some() || self.max_passes.is_some() || self.max_time.is_some();
            require!(
                !decides && self.checkpoint.is_none(),
                "fixed passes leave no room for a tolerance, a budget of passes or time, or a checkpoint; omit one or the other"
            );
            require!(self.algorithm != Algorithm::Cholesky, "cholesky has no passes to fix; choose block, cg or sdd");
        }
        limits::STEP_ROWS.check(self.batch_size.unwrap_or(1))
    }
}

impl std::str::FromStr for Solver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Algorithm::ALL.into_iter().find(|algorithm| algorithm.name().eq_ignore_ascii_case(name));
        found.map(Self::new).ok_or_else(|| {
            Error::InvalidInput(format!(
                "there is no solver '{name}'; choose from {}",
                Algorithm::ALL.map(Algorithm::name).join(", ")
            ))
        })
    }
}
