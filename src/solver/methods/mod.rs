//! What the driver asks of an iterative method, and what it gives the method to work with.

pub(super) mod block;
pub(super) mod cg;
pub(super) mod dense;
pub(super) mod sdd;
pub(super) mod state_space;

use ndarray::Array1;

use super::operator::Operator;
use super::stopping::passes::PassCounter;
use crate::backend::{Backend, Iterate, Readout};
use crate::columnwise::ratios;
use crate::error::Result;
use crate::points::Points;
use crate::report::Precision;

pub(crate) struct Workspace<'a, 'b> {
    pub backend: &'a dyn Backend,
    pub operator: &'a dyn Operator,
    pub counter: &'a mut PassCounter<'b>,
    /// The sampled rows whose weights a [`Readout`] holds.
    pub probes: &'a [u32],
    pub watched: &'a Points,
    pub precision: Precision,
    /// Each column's residual norm, and the largest norm that its tolerance allows.
    pub norms: Array1<f64>,
    pub allowed: Array1<f64>,
}

impl Workspace<'_, '_> {
    /// Each column's residual norm divided by the allowed norm.
    pub fn excess(&self) -> Array1<f64> {
        ratios(&self.norms, &self.allowed)
    }
}

/// What the stopping rule needs to know about a method to detect stalls and divergence.
#[derive(Clone, Copy)]
pub(crate) struct Temperament {
    /// A check counts as progress if the residual is under this share of its value at the last progress.
    pub gain: f64,
    /// Checks without progress that count as a stall.
    pub patience: usize,
    /// Whether [`Method::advance`] keeps the residual up to date.
    pub tracks_residual: bool,
    /// Whether [`Method::back_off`] may cure a divergence.
    pub can_back_off: bool,
}

pub(crate) trait Method {
    fn temperament(&self) -> Temperament;

    /// Iterates until the next check, or until the pass counter halts the solve. A method that tracks the residual
    /// returns a readout.
    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<Option<Readout>>;

    /// The columns that the last advance worked on, if not all.
    fn active(&self) -> Option<&[usize]> {
        None
    }

    /// Saves the current weights as the fallback.
    fn keep(&mut self, iterate: &mut Iterate) -> Result<()> {
        iterate.keep();
        Ok(())
    }

    /// Copies the iterate back to the host, if the device holds a later one.
    fn settle(&mut self, _iterate: &mut Iterate) -> Result<()> {
        Ok(())
    }

    /// Forgets all state, because the iterate or the device has changed.
    fn restart(&mut self);

    /// Reduces the step size after a divergence.
    fn back_off(&mut self) {}
}
