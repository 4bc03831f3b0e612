//! Conditioning a Gaussian process on data, at known hyperparameters.
//!
//! Start with [`pathwise`], where the posterior mean and its samples are the columns of one solve. [`sites`] first turns
//! any other likelihood into a Gaussian one, and [`trend`] adds a polynomial mean. [`functions`] evaluates the result
//! at new points, and [`variance`] gives the variance there.
//!
//! Here inputs are embedded, the signal variance is 1 and the prior mean is 0. Throughout, K is the kernel matrix,
//! λ the rows' noise variances over the signal variance σ², and A = K + diag(λ).

mod blocks;
mod evaluator;
mod evidence;
mod functions;
mod lanczos;
pub(crate) mod leave_one_out;
mod pathwise;
mod prior;
mod sites;
mod sketch;
pub(crate) mod trend;
mod update;
pub(crate) mod variance;

pub(crate) use blocks::LocalBlocks;
pub(crate) use evaluator::{Evaluator, Exactness};
pub(crate) use evidence::Evidence;
pub(crate) use functions::{Functions, gradients};
pub(crate) use pathwise::{Conditioned, Start, draw};
pub(crate) use prior::Prior;
pub(crate) use sites::{SiteFit, fit_sites};
pub(crate) use trend::row_squares;
pub(crate) use variance::Variance;
pub use variance::std_warning;
