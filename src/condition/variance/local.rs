//! Conditioning each query on its neighbours alone, which suits rough kernels.

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use super::Approximation;
use crate::backend::{Neighbourhood, Resident, Space, Term};
use crate::condition::Conditioned;
use crate::error::Result;
use crate::points::Points;
use crate::report::Precision;
use crate::solver::{Context, System};

/// With the query they fill a block of 256.
pub(super) const NEIGHBOURS: usize = 255;

pub(super) struct Neighbours {
    pub precision: Precision,
    /// The model's points and noise on a GPU, if the neighbours are to be found there.
    pub resident: Option<Resident>,
}

impl Neighbours {
    fn on_device(
        &self,
        context: &Context<'_>,
        system: &System,
        queries: &Points,
    ) -> Result<Option<Vec<Neighbourhood>>> {
        let Some(resident) = self.resident.as_ref().filter(|_| context.engine.on_gpu()) else { return Ok(None) };
        let space = Space::of(system.covariance, system.points(), [queries]);
        let noise = ndarray::aview1(&system.noise).insert_axis(Axis(1));
        resident.with(context.engine, self.precision, space, Term::kernel(system.points(), &noise), |held| {
            held.neighbourhoods(context.matrix(system), queries, NEIGHBOURS)
        })
    }

    fn by_index(&self, context: &Context<'_>, system: &System, queries: &Points) -> Result<Vec<Neighbourhood>> {
        let index = system.geometry.index();
        let rows: Vec<_> = (0..queries.len()).into_par_iter().map(|i| index.nearest(queries, i, NEIGHBOURS)).collect();
        let found =
            context.engine.run(self.precision, |backend| backend.condition(context.matrix(system), queries, &rows))?;
        Ok(rows.into_iter().zip(found).map(|(rows, local)| Neighbourhood { rows, local }).collect())
    }

    pub fn at(&self, context: &Context<'_>, model: &Conditioned, queries: &Points) -> Result<Approximation> {
        let system = &model.functions.system;
        let found =
            self.on_device(context, system, queries)?.map_or_else(|| self.by_index(context, system, queries), Ok)?;
        let columns = model.rhs.ncols();
        let rhs = model.rhs.as_standard_layout();
        let rhs = rhs.as_slice().expect("in standard layout");
        let mut updates = Array2::zeros((queries.len(), columns));
        let each = updates.as_slice_mut().expect("a new array").par_chunks_mut(columns).zip(&found);
        each.for_each(|(update, Neighbourhood { rows, local })| {
            for (&row, &weight) in rows.iter().zip(&local.weights) {
                update
                    .iter_mut()
                    .zip(&rhs[row as usize * columns..])
                    .for_each(|(update, value)| *update += weight * value);
            }
        });
        Ok(Approximation { variances: found.iter().map(|query| query.local.variance).collect(), updates })
    }
}
