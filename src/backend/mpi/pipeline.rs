//! Block descent across ranks, with every exchange under way while the devices work.
//!
//! Blocks are dealt out in rotation, and a block's owner holds its factor. In round i, the devices take
//! step i from the residual. Meanwhile step i + 1 is broadcast, and the residual of block i + 2 is summed
//! on its owner. That sum lacks two steps, whose effect on one block the owner works out for itself. The
//! steps are therefore those of a single process.

use std::collections::VecDeque;
use std::rc::Rc;

use ndarray::{Array2, ArrayRef2};

use super::world::World;
use crate::backend::descent::{Factors, Stepper};
use crate::backend::{Backend, Field, Matrix, Term};
use crate::error::Result;
use crate::points::{Points, place_rows};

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

/// A step that every rank knows.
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
    matrix: Matrix<'_>,
    rows: &[u32],
    (factors, position): (&dyn Factors, usize),
    recent: &VecDeque<Step>,
    residual: &mut Array2<f64>,
) -> Result<()> {
    let points = matrix.points.select(rows);
    for step in recent {
        *residual -= &matrix.image(&points, step.term())?;
    }
    factors.solve(position, residual)
}

impl Stepper for Pipeline {
    fn begin(&mut self, residual: &ArrayRef2<f64>) -> Result<()> {
        self.field.write(residual)
    }

    fn finish(&mut self, residual: &mut ArrayRef2<f64>, _: &mut ArrayRef2<f64>) -> Result<()> {
        self.field.read(residual)
    }

    fn step(&mut self, matrix: Matrix<'_>, blocks: &[Vec<u32>], steps: &mut ArrayRef2<f64>) -> Result<()> {
        let Self { world, local, field } = self;
        let own_blocks: Vec<_> = blocks.iter().skip(world.rank).step_by(world.size).cloned().collect();
        let factors = local.factors(matrix, &own_blocks, steps.ncols())?;
        world.meet(0, None)?;

        let mut outcome = Ok(());
        // The last two steps, of which the devices have yet to take the later.
        let mut recent = VecDeque::<Step>::new();
        // The summed residual of the block whose step comes next, on its owner.
        let mut next = Array2::zeros((0, steps.ncols()));
        for summed in 0..blocks.len() + 2 {
            let rows = blocks.get(summed).map_or(&[][..], Vec::as_slice);
            let mut part = Array2::zeros((rows.len(), steps.ncols()));
            outcome = outcome.and_then(|()| field.own_values(rows).map(|values| part = values));

            let solved = summed.checked_sub(1).filter(|&block| block < blocks.len());
            if let Some(block) = solved.filter(|block| block % world.size == world.rank) {
                let factor = (&*factors, block / world.size);
                outcome = outcome.and_then(|()| solve(matrix, &blocks[block], factor, &recent, &mut next));
            }
            let sender = solved.unwrap_or(0) % world.size;
            let total = world.exchange_during((&part, summed % world.size), (&mut next, sender), || {
                if let (Ok(()), Some(step)) = (&outcome, recent.back()) {
                    outcome = field.add(step.term(), -1.0);
                }
            });
            let values = std::mem::replace(&mut next, total);
            if let Some(block) = solved {
                place_rows(&values, &blocks[block], steps);
                recent.push_back(Step { points: matrix.points.select(&blocks[block]), values });
                recent.drain(..recent.len().saturating_sub(2));
            }
        }
        outcome
    }
}
