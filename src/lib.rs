//! Exact Gaussian-process regression on all the data, on any GPU or a tuned CPU path.
//!
//! [`Gp`] holds the options, and [`Gp::fit`] gives a [`Posterior`], which predicts, samples
//! functions, takes more data and saves to a file. [`Campaign`] chooses the next experiments from a
//! table of results, and [`Thompson`] chooses them from a posterior.
//!
//! ```
//! use dualgp::ndarray::{Array2, array};
//! use dualgp::{Gp, Kernel};
//!
//! let x = Array2::from_shape_fn((200, 1), |(i, _)| i as f64 / 20.0);
//! let y = x.column(0).mapv(f64::sin);
//! let posterior = Gp::new(Kernel::matern52()).fit(&x, &y)?;
//! let prediction = posterior.predict(&array![[1.23]])?;
//! assert!((prediction.mean[0] - 1.23f64.sin()).abs() < 1e-3);
//! # Ok::<(), dualgp::Error>(())
//! ```
//!
//! Matrices are [`ndarray`] arrays or views in any memory order, with one point in each row. Inputs
//! may be of any type that converts to `f64` without loss, such as `f32`, `u8` or `bool`. Named
//! columns with dates and categories go in a [`Table`].
#![warn(missing_docs)]

mod acquire;
mod backend;
mod calendar;
mod campaign;
mod choice;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod columnwise;
mod condition;
mod dense;
mod error;
mod forecast;
mod hyperparameters;
mod kernel;
mod learn;
mod likelihood;
mod limits;
mod model;
mod names;
mod note;
mod observations;
mod points;
mod progress;
mod random;
mod report;
mod simd;
mod solver;
mod state_space;
mod storage;
mod table;
mod text;
mod tree;
mod vecchia;

pub use acquire::{Screen, Thompson};
#[cfg(feature = "mpi")]
pub use backend::Cluster;
pub use backend::{Adapter, Check, Device};
pub use campaign::{Campaign, Experiment, Predicted, Standing};
pub use error::{Error, Result};
pub use forecast::{Backtest, Forecast, Forecaster, SeriesForecast};
pub use kernel::{Kernel, Trend};
pub use likelihood::{Likelihood, Noise, Transform};
pub use model::{
    Averages, Evaluation, Gp, Hyperparameter, LogLikelihood, Posterior, Posteriors, Prediction, Samples, Scores,
    SobolIndex, Solution, Update, Validation,
};
pub use ndarray;
pub use progress::{Progress, Stage};
pub use report::{Precision, Report, Stop, ValidationScores};
pub use solver::Solver;
pub use table::{Table, Unseen};

/// What the Python binding and the harness need beyond the public API. It may change in any release, as may every
/// method that is hidden from these pages.
#[doc(hidden)]
pub mod internal {
    pub use crate::condition::std_warning;
    pub use crate::note::FrontEnd;
    pub use crate::solver::Options as SolverOptions;
}

/// Compiles and runs the Rust examples of the manual.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/install.md"), include_str!("../docs/thompson.md"), include_str!("../docs/models.md"), include_str!("../docs/kernels.md"), include_str!("../docs/targets.md"), include_str!("../docs/campaigns.md"), include_str!("../docs/tables.md"), include_str!("../docs/solvers.md"), include_str!("../docs/series.md"), include_str!("../docs/maps.md"), include_str!("../docs/outputs.md"))]
struct Manual;
