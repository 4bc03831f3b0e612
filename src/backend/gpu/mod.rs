//! The GPU back end: wgpu compute shaders in f32, and in f64 where the adapter has it.

mod absence;
pub(super) mod adapters;
mod cache;
mod descent;
mod device;
mod expansion;
mod factors;
mod field;
mod jobs;
mod layout;
mod local;
mod patches;
mod product;
mod shader;
mod stream;
mod sum;
#[cfg(test)]
mod tests;
mod timing;
mod tuning;
mod update;
#[cfg(any(test, feature = "cli"))]
mod variants;

use std::rc::Rc;
use std::sync::Arc;

pub(super) use device::Gpu;
pub(super) use stream::Traffic;
pub(super) use tuning::Tuning;
#[cfg(feature = "cli")]
pub(crate) use variants::shader_sources;

use self::jobs::PeakJob;
use self::shader::Shader;
use self::stream::{Dispatch, Stream};
use super::reference::Reference;
use super::{
    Backend, Descent, Expansion, Field, Iterate, Iterates, Local, Matrix, Patches, Plan, Space, Term, Workload,
    product as kernel_product,
};
use crate::error::Result;
use crate::kernel::Covariance;
use crate::points::Points;
use crate::report::Precision;

/// About the most device memory that a solve holds at once.
pub(super) fn solve_bytes(workload: Workload, precision: Precision) -> f64 {
    let Workload { rows, inputs, columns } = workload;
    let number = if precision == Precision::F64 { 8.0 } else { 4.0 };
    // The descent has three matrices and the check of its result one. Each has the points.
    let state = number * rows as f64 * (4 * columns + 2 * inputs + 1) as f64;
    let factors = (number * rows as f64 * 4096.0).min(factors::BATCH_BYTES as f64);
    state + 1.5 * factors
}

pub(super) struct Shaders(Rc<Stream>);

impl Shaders {
    pub fn new(gpu: Arc<Gpu>, tuning: Tuning, precision: Precision) -> Self {
        Self(Rc::new(Stream::new(gpu, tuning, precision == Precision::F64)))
    }

    pub fn traffic(&self) -> Traffic {
        *self.0.traffic.borrow()
    }

    /// Keeps the device busy with nothing but multiply-adds, and gives their number.
    pub fn saturate(&self, groups: usize, dispatches: usize) -> Result<usize> {
        const ROUNDS: usize = 64;
        let out = self.0.scratch("sums", groups * 256 * 4 * self.0.real_bytes());
        let each = groups * 256 * ROUNDS * 256;
        for _ in 0..dispatches {
            self.0.dispatch(Dispatch {
                shader: Shader::Peak,
                buffers: &[&out],
                job: PeakJob { rounds: ROUNDS as u32, factor: 0.5 },
                grid: [groups, 1, 1],
                work: each as f64,
            })?;
        }
        self.0.read(&mut [])?;
        Ok(dispatches * each)
    }
}

impl Backend for Shaders {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        if let Covariance::Differentiated(_) = space.covariance {
            return Reference.field(space, points, columns);
        }
        Ok(Box::new(field::Values::new(self.0.clone(), space, points, columns)?))
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        Ok(Box::new(update::State::new(self.0.clone(), space, points, columns)?))
    }

    fn patches(&self, patches: Patches<'_>) -> Result<Vec<ndarray::Array2<f64>>> {
        self.0.patches(patches)
    }

    fn expansion(&self, space: Space, term: Term<'_>) -> Result<Arc<dyn Expansion>> {
        if let Covariance::Differentiated(_) = space.covariance {
            return Reference.expansion(space, term);
        }
        Ok(Arc::new(expansion::Uploaded::new(&self.0, space, term)?))
    }

    fn descent<'a>(&self, matrix: Matrix<'a>, start: &Iterate, plan: Plan<'_>) -> Result<Box<dyn Descent + 'a>> {
        let largest = (plan.block_rows + super::tiles::TILE).min(matrix.noise.len());
        match self.0.batch_blocks(matrix.space, largest, start.weights.ncols()) {
            // A single block exceeds the size of a binding.
            0 => super::descent::on_host(self, matrix, start, plan),
            _ => {
                let watched = match plan.predictions {
                    Some(known) => known.to_owned(),
                    None if start.is_cold() => ndarray::Array2::zeros((plan.watched.len(), start.weights.ncols())),
                    None => {
                        let term = Term::kernel(matrix.points, &start.weights);
                        kernel_product(self, matrix.space.covariance, plan.watched, term)?
                    }
                };
                Ok(Box::new(descent::State::new(self.0.clone(), matrix, start, plan, watched)?))
            }
        }
    }

    fn condition(&self, matrix: Matrix<'_>, queries: &Points, rows: &[Vec<u32>]) -> Result<Vec<Local>> {
        local::condition(&self.0, matrix, queries, rows)
    }

    #[cfg(feature = "mpi")]
    fn factors(
        &self,
        matrix: Matrix<'_>,
        blocks: &[Vec<u32>],
        columns: usize,
    ) -> Result<Box<dyn super::descent::Factors>> {
        if blocks.is_empty() || self.0.batch_blocks(matrix.space, factors::height(blocks), columns) < blocks.len() {
            return Ok(Box::new(super::descent::factor_on_host(matrix, blocks)?));
        }
        Ok(Box::new(factors::Inverses::of_rows(self.0.clone(), matrix, blocks)?))
    }
}
