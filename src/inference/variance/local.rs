//! Conditioning each query on its neighbours alone, which suits rough kernels.

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use super::Approximation;
use crate::error::Result;
use crate::inference::Conditioned;
use crate::points::{Points, Search};
use crate::report::Precision;
use crate::solver::Context;

/// With the query they fill a block of 256.
pub(super) const NEIGHBOURS: usize = 255;

#[derive(Clone, Copy)]
pub(super) struct Neighbours {
    pub search: Search,
    pub precision: Precision,
}

impl Neighbours {
    pub fn at(self, context: &Context<'_>, model: &Conditioned, queries: &Points) -> Result<Approximation> {
        let system = &model.functions.system;
        let nearest = |i| system.geometry.nearest(queries, i, NEIGHBOURS, self.search);
        let rows: Vec<_> = (0..queries.len()).into_par_iter().map(nearest).collect();
        let found =
            context.engine.run(self.precision, |backend| backend.condition(context.matrix(system), queries, &rows))?;
        let mut updates = Array2::zeros((queries.len(), model.rhs.ncols()));
        let each: Vec<_> = updates.axis_iter_mut(Axis(0)).zip(&rows).zip(&found).collect();
        each.into_par_iter().for_each(|((mut update, rows), local)| {
            for (&row, &weight) in rows.iter().zip(&local.weights) {
                update.scaled_add(weight, &model.rhs.row(row as usize));
            }
        });
        Ok(Approximation { variances: found.iter().map(|local| local.variance).collect(), updates })
    }
}
