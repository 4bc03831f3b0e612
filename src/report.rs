//! What a solve did, and how well.

use serde::{Deserialize, Serialize};

/// The floating-point format of kernel products.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let solver = Solver::block().with_precision(Precision::F64);
/// assert_eq!(Gp::default().with_solver(solver).fit(&x, &y)?.report().precision, Precision::F64);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Single precision: the fast default.
    F32,
    /// Double precision.
    F64,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// Why a solve ended.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let hurried = Solver::auto().with_max_time(std::time::Duration::from_nanos(1)).with_best_effort(true);
/// assert_eq!(Gp::default().with_solver(hurried).fit(&x, &y)?.report().stop, Stop::Time);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The tolerance was met.
    Converged,
    /// The budget of passes or steps ran out.
    Budget,
    /// The time limit was reached, in the solve or in the learning before it.
    Time,
    /// The residual stopped falling: the tolerance is beyond the arithmetic.
    Stalled,
    /// The iterates grew without bound.
    Diverged,
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Converged => "converged",
            Self::Budget => "budget",
            Self::Time => "time",
            Self::Stalled => "stalled",
            Self::Diverged => "diverged",
        })
    }
}

/// A model's scores on training rows that are left out one at a time, beside those of the best constant.
///
/// The hyperparameters have seen those rows, so with few rows the scores are somewhat too good.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let scores = Gp::default().fit(&x, &y)?.report().validation.unwrap();
/// assert!(scores.rmse < 0.3 * scores.baseline_rmse);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ValidationScores {
    /// The number of rows that were scored. Of many, they are a random sample.
    pub rows: usize,
    /// The root mean squared error of the mean, in the target's unit.
    pub rmse: f64,
    /// The mean negative log density, or negative log probability, of a row's target.
    pub nll: f64,
    /// The share of targets in their central 95% intervals. Classes have none.
    pub coverage95: Option<f64>,
    /// The RMSE of a constant.
    pub baseline_rmse: f64,
    /// The NLL of a constant: a normal distribution, a share of ones, or a negative binomial distribution.
    pub baseline_nll: f64,
}

/// The record of one solve of (K + λI)⁻¹B.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let report = posterior.report();
/// assert!(report.converged() && report.log_marginal_likelihood.is_some());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The device that finished the work.
    pub device: String,
    /// The method that ran: `block`, `sdd`, `cg`, `tree`, `kronecker`, `state-space` or `cholesky`.
    pub solver: String,
    /// The precision that the solve ended in.
    pub precision: Precision,
    /// Why the solve ended.
    pub stop: Stop,
    /// Products with the kernel matrix, checks included. Each is n² kernel evaluations for n distinct rows, except
    /// under the tree and Kronecker solvers.
    pub passes: f64,
    /// ‖b − (K + λI)α‖ / ‖b‖ of the worst column, checked against the returned weights. An update by a
    /// few rows adds its own solve's to the earlier model's.
    pub residual: f64,
    /// The relative residual that was asked of that column.
    pub tolerance: f64,
    /// The estimated distance of the mean from the exact posterior's, as a share of that one's error on
    /// unseen data: 0.01 is 1%. `None` after fixed passes, and in the files of earlier releases.
    #[serde(default)]
    pub estimated_gap: Option<f64>,
    /// The log density of all the targets under the model, in their own unit, with any trend at its estimate.
    /// `None` for a bare or unfinished solve, and in the files of earlier releases.
    #[serde(default)]
    pub log_marginal_likelihood: Option<f64>,
    /// Whether the log marginal likelihood comes from a dense Cholesky factor. Otherwise it is an estimate.
    #[serde(default)]
    pub log_marginal_likelihood_is_exact: Option<bool>,
    /// The standard error of that estimate, or zero if it is exact. Two models differ only by a few of these.
    #[serde(default)]
    pub log_marginal_likelihood_error: Option<f64>,
    /// The fit's check of itself. `None` for a bare or unfinished solve, an update that keeps its hyperparameters,
    /// targets that are all equal or under three, and in the files of earlier releases.
    #[serde(default)]
    pub validation: Option<ValidationScores>,
    /// Wall-clock time of the whole call.
    pub seconds: f64,
    /// The part of `seconds` spent on learning hyperparameters.
    pub learning_seconds: f64,
    /// MPI ranks that shared the work.
    pub ranks: usize,
    /// Events that a user should know of, such as a change of precision or device.
    pub notes: Vec<String>,
    /// The error bound of the tree's kernel products, if the tree solver ran. Predictions use the same bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tree_error: Option<f64>,
    /// The notes that are also raised as warnings. They are not saved with the model.
    #[serde(skip)]
    #[doc(hidden)]
    pub alarms: Vec<String>,
}

impl Report {
    /// Whether the tolerance was met.
    pub fn converged(&self) -> bool {
        self.stop == Stop::Converged
    }

    /// Whether a solve with a fixed number of passes reports a residual within the tolerance, but never verified it.
    pub(crate) fn is_unchecked(&self) -> bool {
        self.stop == Stop::Budget && self.residual <= self.tolerance
    }

    #[doc(hidden)]
    pub fn shortfall(&self) -> String {
        let advice = match self.stop {
            _ if self.is_unchecked() => {
                return "the solve ended without a check of its residual: do not fix the number of passes".into();
            }
            Stop::Converged | Stop::Budget => "The budget ran out: allow more passes or steps",
            Stop::Time if self.residual <= self.tolerance => {
                return "the fit did not finish within the time limit: allow more time".into();
            }
            Stop::Time => "The time limit was reached: allow more time",
            Stop::Stalled => "The residual stopped falling: raise the noise variance or the tolerance",
            Stop::Diverged => "The iterates diverged: lower the step size, or leave it automatic",
        };
        format!(
            "the {} solve did not converge: its residual is {:.2e} after {:.1} passes, and the tolerance is {:.2e}. {advice}",
            self.solver, self.residual, self.passes, self.tolerance
        )
    }
}
