//! What is to be solved.

use ndarray::{Array2, ArrayRef2};

use super::columns::Columns;
use super::system::System;
use crate::error::Result;
use crate::points::Points;
use crate::random::mix;

/// Evaluates the prior draws at some points, as a matrix of points × draws.
pub(crate) type Draws<'a> = dyn Fn(&Points) -> Result<Array2<f64>> + 'a;

pub(crate) struct Problem<'a> {
    pub system: &'a System,
    pub rhs: &'a ArrayRef2<f64>,
    pub columns: Columns,
    /// The prior draws that go with the draws' columns.
    pub prior: Option<&'a Draws<'a>>,
    /// The hyperparameters that a checkpoint stores beside the weights.
    pub hyperparameters: Vec<f64>,
}

impl<'a> Problem<'a> {
    /// A problem whose columns all need full accuracy.
    pub fn new(system: &'a System, rhs: &'a ArrayRef2<f64>) -> Self {
        Self { system, rhs, columns: Columns::of_outputs(rhs.ncols()), prior: None, hyperparameters: Vec::new() }
    }

    /// The digest of the order of the system's rows, which a checkpoint must match.
    pub(super) fn order(&self) -> u64 {
        (0..self.system.len()).step_by(7).fold(0, |digest, i| mix(digest, self.system.points().digest(i) as u64))
    }
}
