//! Block dual descent: α_I ← α_I + (K_II + λI)⁻¹ r_I, on a new partition each pass.
//!
//! This is block Gauss–Seidel on the dual objective (compare Wu et al. 2024, alternating
//! projections). Each step updates the whole residual, r ← r − A[:, I] δ, which costs the same as
//! computing r_I afresh. So the residual is always known, and watching it costs no pass.

use ndarray::Array2;

use super::driver::{Iterate, Method, Workspace};
use super::{Context, System};
use crate::backend::Block;
use crate::error::Result;
use crate::points::partition;
use crate::random::Stream;

/// The share of each block that is drawn from anywhere. A quarter takes about 20% more passes on
/// real data, and none at all is slow on smooth kernels.
const RANDOM_SHARE: f64 = 0.1;
/// Entries of the factors that are made at a time.
const FACTOR_VALUES: usize = 1 << 20;

pub(super) struct BlockDescent {
    size: usize,
    /// Blocks that are factored together.
    group: usize,
    seed: u64,
}

impl BlockDescent {
    pub fn new(system: &System, context: &Context<'_>) -> Result<Self> {
        // Factoring costs B² a row, and the products n. Larger blocks save passes once n pays for them.
        let usual = match system.len() {
            ..30_000 => 384,
            30_000..200_000 => 512,
            _ => 1024,
        };
        let size = context.options.batch_size.unwrap_or(usual);
        let workers = context.engine.largest(rayon::current_num_threads() as u64)? as usize * context.engine.ranks();
        let group =
            (FACTOR_VALUES / (size * size)).max(1).next_multiple_of(workers).min(((1 << 29) / (size * size)).max(1));
        Ok(Self { size, group, seed: context.seed })
    }
}

impl Method for BlockDescent {
    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<()> {
        let Workspace { system, field, meter, .. } = work;
        let generator = &mut Stream::Blocks.generator(self.seed, meter.progress.passes.round() as u64);
        let mut steps = Array2::zeros(iterate.weights.dim());
        field.write(&iterate.residual)?;
        for group in partition(&system.points, self.size, RANDOM_SHARE, generator).chunks(self.group) {
            let blocks: Vec<_> = group.iter().map(|rows| Block { rows, points: system.points.select(rows) }).collect();
            field.descend(&blocks, &|block| system.factor(block.rows), &mut steps)?;
            if !meter.spend(group.iter().map(Vec::len).sum::<usize>() as f64 / system.len() as f64)? {
                break;
            }
        }
        field.settle(&mut steps)?;
        field.read(&mut iterate.residual)?;
        // A row is in one block of a pass, so its noise term can wait until the end.
        system.add_noise(&mut iterate.residual, -1.0, &steps);
        iterate.weights += &steps;
        Ok(())
    }

    fn restart(&mut self) {}

    fn patience(&self) -> usize {
        3
    }
}
