//! Block descent across ranks, with every exchange under way while the devices work.
//!
//! Blocks are dealt out in rotation, and a block's owner holds its factor. In round i, the devices take
//! step i from the residual. Meanwhile step i + 1 is broadcast, and the residual of block i + 2 is summed
//! on its owner. That sum lacks two steps, whose effect on one block the owner works out for itself. The
//! steps are therefore those of a single process.

use std::collections::VecDeque;
use std::rc::Rc;

use ndarray::Array2;
use rayon::prelude::*;

use super::world::World;
use crate::backend::descent::{Factors, Stepper, Steps};
use crate::backend::{Backend, Block, Field, Term};
use crate::error::Result;
use crate::points::Points;

pub(super) struct Pipeline {
    pub world: Rc<World>,
    pub local: Rc<dyn Backend>,
    /// The residual on all ranks.
    pub field: Box<dyn Shared>,
}

/// A field whose rows are spread over the ranks.
pub(super) trait Shared: Field {
    /// This rank's values on these rows, and zeros on the others.
    fn own_values(&mut self, rows: &[u32]) -> Result<Array2<f64>>;
}

/// The part of a step on a block's non-shared rows. Every rank has a copy.
struct Step {
    points: Points,
    values: Array2<f64>,
}

impl Step {
    fn term(&self) -> Term<'_> {
        Term::kernel(&self.points, &self.values)
    }
}

/// Turns a block's residual, which lacks the `recent` steps, into its own step.
fn solve(
    steps: &Steps<'_>,
    block: &Block,
    (factors, position): (&dyn Factors, usize),
    recent: &VecDeque<Step>,
    residual: &mut Array2<f64>,
) -> Result<()> {
    let points = steps.matrix.points.select(&steps.rows(block));
    for step in recent {
        *residual -= &steps.matrix.image(&points, step.term())?;
    }
    steps.correct(block, residual)?;
    factors.solve(position, residual)
}

impl Stepper for Pipeline {
    fn residual(&mut self) -> &mut dyn Field {
        &mut *self.field
    }

    fn each(&self, blocks: &[Block], work: &(dyn Fn(usize) -> Result<Vec<f64>> + Sync)) -> Result<Vec<Vec<f64>>> {
        let (rank, ranks) = (self.world.rank, self.world.size);
        let if_assigned = |i: usize| if i % ranks == rank { work(i) } else { Ok(vec![0.0; blocks[i].rows.len()]) };
        let parts: Vec<Vec<f64>> =
            (0..blocks.len()).into_par_iter().with_max_len(1).map(if_assigned).collect::<Result<_>>()?;
        let mut all = ndarray::Array1::from(parts.concat()).insert_axis(ndarray::Axis(1));
        self.world.meet(0, None)?;
        self.world.sum(&mut all);
        let mut all = all.into_iter();
        Ok(blocks.iter().map(|block| all.by_ref().take(block.rows.len()).collect()).collect())
    }

    fn step(&mut self, blocks: &[Block], steps: &mut Steps<'_>) -> Result<()> {
        let Self { world, local, field } = self;
        let matrix = steps.matrix;
        let own_blocks: Vec<_> =
            blocks.iter().skip(world.rank).step_by(world.size).map(|block| steps.rows(block)).collect();
        let factors = local.factors(matrix, &own_blocks, steps.columns())?;
        world.meet(0, None)?;

        let mut outcome = Ok(());
        // The last two steps, of which the devices have yet to take the later.
        let mut recent = VecDeque::<Step>::new();
        // The summed residual of the block whose step comes next, on its owner.
        let mut next = Array2::zeros((0, steps.columns()));
        for summed in 0..blocks.len() + 2 {
            let rows = &blocks.get(summed).map_or(Vec::new(), |block| steps.rows(block));
            let mut part = Array2::zeros((rows.len(), steps.columns()));
            outcome = outcome.and_then(|()| field.own_values(rows).map(|values| part = values));

            let solved = summed.checked_sub(1).filter(|&block| block < blocks.len());
            if let Some(block) = solved.filter(|block| block % world.size == world.rank) {
                let factor = (&*factors, block / world.size);
                outcome = outcome.and_then(|()| solve(steps, &blocks[block], factor, &recent, &mut next));
            }
            let sender = solved.unwrap_or(0) % world.size;
            let total = world.exchange_during((&part, summed % world.size), (&mut next, sender), || {
                if let (Ok(()), Some(step)) = (&outcome, recent.back()) {
                    outcome = field.add(step.term(), -1.0);
                }
            });
            let values = std::mem::replace(&mut next, total);
            if let Some(block) = solved {
                let values = steps.add(&blocks[block], &values).to_owned();
                recent.push_back(Step { points: matrix.points.select(&blocks[block].rows), values });
                recent.drain(..recent.len().saturating_sub(2));
            }
        }
        outcome
    }
}
