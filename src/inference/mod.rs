//! Inference: prior draws, conditioning, variance, learning, and maximising sample paths.
//!
//! Below this layer everything has unit signal variance and zero prior mean.

pub(crate) mod ascent;
mod coding;
mod conditionals;
mod conditioned;
mod curvature;
mod derivatives;
mod evaluator;
mod evidence;
mod functions;
pub(crate) mod held_out;
mod hyperparameters;
mod increment;
mod learning;
mod likelihood;
mod newton;
mod parameters;
mod penalty;
mod periods;
mod prior;
mod refinement;
mod search;
mod starts;
pub(crate) mod trend;
pub(crate) mod variance;

pub(crate) use coding::Coding;
pub(crate) use conditioned::{Conditioned, Start, draw};
pub(crate) use evaluator::{Care, Evaluator};
pub(crate) use functions::{Functions, gradients};
pub(crate) use hyperparameters::{Hyperparameters, Settings};
pub(crate) use learning::{TIME_SHARE, bounds_note, learn};
pub(crate) use prior::Prior;
pub(crate) use search::search;
pub(crate) use trend::row_squares;
pub(crate) use variance::Variance;
pub use variance::std_warning;

use crate::kernel::Structure;
use crate::points::Points;

/// Observations, in the user's units and order.
#[derive(Clone, Debug)]
pub(crate) struct Data {
    pub structure: std::sync::Arc<Structure>,
    pub coding: Coding,
    pub x: Points,
    pub y: Vec<f64>,
    /// Each row's known noise variance.
    pub noise: Option<Vec<f64>>,
}

impl Data {
    /// Each row's noise variance: its own, or else the shared one.
    pub fn noise_or(&self, shared: f64) -> impl Iterator<Item = f64> {
        (0..self.y.len()).map(move |row| self.noise.as_ref().map_or(shared, |noise| noise[row]))
    }

    /// What tells these observations from others.
    pub fn digest(&self) -> u64 {
        let rows = (0..self.x.len()).map(|i| self.x.digest(i) as u64);
        rows.chain(self.y.iter().map(|y| (y + 0.0).to_bits())).fold(0, crate::random::mix)
    }

    /// The targets as a matrix of one column.
    pub fn targets(&self) -> ndarray::ArrayView2<'_, f64> {
        ndarray::aview1(&self.y).insert_axis(ndarray::Axis(1))
    }
}
