//! Evaluating k(·, X) w for fixed weights, with the precision and the tree that their solve used.

use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayRef2, s};

use crate::backend::{Engine, Expansion, Resident, Space, Term};
use crate::dense::DENSE_ROWS;
use crate::error::Result;
use crate::points::Points;
use crate::report::{Precision, Report};
use crate::solver::{Kronecker, System};
use crate::state_space::Sums;
use crate::tree::{Expanded, Tree};

/// The accuracy that sums over some weights need. Large weights cancel, so the sums must be as accurate as their solve
/// was.
#[derive(Clone, Copy)]
pub(crate) struct Exactness {
    pub precision: Precision,
    /// The error tolerance of the tree that the solve used, if it used one.
    pub tree_error: Option<f64>,
}

impl Exactness {
    pub fn of(report: &Report) -> Self {
        Self { precision: report.precision, tree_error: report.tree_error }
    }

    /// The stricter of two requirements, for weights that come from two solves.
    pub fn with(self, other: Self) -> Self {
        let tree_error = self.tree_error.zip(other.tree_error).map(|(error, other)| error.min(other));
        Self { precision: self.precision.wider(other.precision), tree_error }
    }
}

type Prepared = OnceLock<Option<(Arc<Tree>, Expanded)>>;

/// Caches what evaluation needs. Every call must pass the same system and weights.
pub(crate) struct Evaluator {
    pub exactness: Exactness,
    resident: Resident,
    /// The tree's expansions of some first columns, and of all. They depend on the model alone.
    prepared: [Prepared; 2],
    /// Likewise for a series.
    sums: [OnceLock<Sums>; 2],
}

impl Evaluator {
    pub fn new(exactness: Exactness) -> Self {
        Self { exactness, resident: Resident::default(), prepared: Default::default(), sums: Default::default() }
    }

    /// Calls `evaluate` with the direct sum over all rows, without a tree.
    pub fn directly<R>(
        &self,
        engine: &Engine,
        (system, weights): (&System, &ArrayRef2<f64>),
        points: &Points,
        evaluate: impl FnMut(&dyn Expansion) -> Result<R>,
    ) -> Result<R> {
        let space = Space::of(system.covariance, system.points(), [points]);
        self.resident.with(engine, self.exactness.precision, space, Term::kernel(system.points(), weights), evaluate)
    }

    /// The product on sites by times, if that serves this system's queries.
    pub fn kronecker<'s>(&self, system: &'s System) -> Option<&'s Arc<Kronecker>> {
        (system.len() > DENSE_ROWS && self.exactness.tree_error.is_none()).then(|| system.kronecker()).flatten()
    }

    /// The first `columns` functions at the points. Every call that leaves some out must ask for the same ones.
    pub fn values(
        &self,
        engine: &Engine,
        term: (&System, &ArrayRef2<f64>),
        points: &Points,
        columns: usize,
    ) -> Result<Array2<f64>> {
        let (system, weights) = term;
        if let Some(sequence) = system.sequence.get() {
            let slot = &self.sums[usize::from(columns == weights.ncols())];
            let weights = weights.slice(s![.., ..columns]);
            return Ok(sequence.values(slot.get_or_init(|| sequence.sums(&weights)), &weights, &points.coordinates));
        }
        if let Some(kronecker) = self.kronecker(system) {
            return kronecker.at(engine, points, &weights.slice(s![.., ..columns]));
        }
        let slot = &self.prepared[usize::from(columns == weights.ncols())];
        // No lock is held while they are made, because a waiting thread could be one of its workers.
        if slot.get().is_none() {
            let tree = self.exactness.tree_error.and_then(|error| system.tree(engine, error, f64::INFINITY));
            let made =
                tree.and_then(|tree| tree.expand(&weights.slice(s![.., ..columns])).map(|expanded| (tree, expanded)));
            slot.get_or_init(|| made);
        }
        match slot.get() {
            Some(Some((tree, expanded))) => tree.values(engine, expanded, points),
            _ => self.directly(engine, term, points, |held| held.values(points, columns)),
        }
    }
}
