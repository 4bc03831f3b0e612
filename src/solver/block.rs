//! Block dual descent: α_I ← α_I + (K_II + λI)⁻¹ r_I, on a new partition each pass.
//!
//! This is block Gauss–Seidel on the dual objective (compare Wu et al. 2024, alternating
//! projections). Each step updates the whole residual, r ← r − A[:, I] δ, which costs the same as
//! computing r_I afresh. So the residual is always known, and a pass z comes with its image Az.
//! That makes it free to conjugate z against the last few passes and take the best step along it,
//! as flexible conjugate gradients does (Notay 2000).

use std::collections::VecDeque;

use ndarray::Array2;

use super::columns::{add_scaled, dots, ratios};
use super::driver::{Iterate, Method, Workspace};
use super::{Context, System};
use crate::backend::Block;
use crate::error::Result;
use crate::points::partition;
use crate::random::Stream;

/// The share of each block that is drawn from anywhere.
const RANDOM_SHARE: f64 = 0.25;
/// Earlier passes that each new one is conjugated against, at most.
const DEPTH: usize = 4;
/// Values that those passes may hold.
const HISTORY_VALUES: usize = 1 << 23;
/// Entries of the factors that are made at a time.
const FACTOR_VALUES: usize = 1 << 21;

pub(super) struct BlockDescent {
    size: usize,
    /// Blocks that are factored together.
    group: usize,
    seed: u64,
    /// Earlier directions p, with their images Ap.
    history: VecDeque<[Array2<f64>; 2]>,
}
fn knob(name: &str, default: f64) -> f64 {
    std::env::var(name).ok().map_or(default, |v| v.parse().unwrap())
}

impl BlockDescent {
    pub fn new(system: &System, context: &Context<'_>) -> Result<Self> {
        // Factoring costs B² a row, and the products n. Larger blocks save passes once n pays for them.
        let size = context.options.batch_size.unwrap_or(if system.len() < 30_000 {
            384
        } else if system.len() < 200_000 {
            512
        } else {
            1024
        });
        let workers = context.engine.largest(rayon::current_num_threads() as u64)? as usize * context.engine.ranks();
        let group =
            (FACTOR_VALUES / (size * size)).max(1).next_multiple_of(workers).min(((1 << 29) / (size * size)).max(1));
        Ok(Self { size, group, seed: context.seed, history: VecDeque::new() })
    }
}

impl Method for BlockDescent {
    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<()> {
        let Workspace { system, backend, field, meter } = work;
        let generator = &mut Stream::Blocks.generator(self.seed, meter.progress.passes.round() as u64);
        let mut direction = Array2::zeros(iterate.weights.dim());
        field.write(&iterate.residual)?;
        for group in partition(&system.points, self.size, knob("MIX", RANDOM_SHARE), generator).chunks(self.group) {
            let factors = backend.factor(group, &|rows| system.factor(rows))?;
            let blocks: Vec<_> = group
                .iter()
                .zip(factors)
                .map(|(rows, factor)| Block { rows, points: system.points.select(rows), factor })
                .collect();
            field.descend(&blocks, &mut direction)?;
            if !meter.spend(group.iter().map(Vec::len).sum::<usize>() as f64 / system.len() as f64)? {
                break;
            }
        }
        field.settle(&mut direction)?;

        // One or a few columns always get the history: they take little memory beside the points.
        let depth = if direction.ncols() <= 4 { DEPTH } else { DEPTH.min(HISTORY_VALUES / (2 * direction.len())) };
        let depth = depth.min(knob("DEPTH", 99.0) as usize);
        if depth == 0 {
            field.read(&mut iterate.residual)?;
            system.add_noise(&mut iterate.residual, -1.0, &direction);
            iterate.weights += &direction;
            return Ok(());
        }
        let mut image = Array2::zeros(direction.dim());
        field.read(&mut image)?;
        image.zip_mut_with(&iterate.residual, |after, before| *after = before - *after);
        system.add_noise(&mut image, 1.0, &direction);
        for [earlier, its_image] in &self.history {
            let overlap = -ratios(&dots(&direction, its_image), &dots(earlier, its_image));
            add_scaled(&mut direction, &overlap, earlier);
            add_scaled(&mut image, &overlap, its_image);
        }
        iterate.minimise_along(&direction, &image);
        self.history.truncate(depth - 1);
        self.history.push_front([direction, image]);
        Ok(())
    }

    fn restart(&mut self) {
        self.history.clear();
    }

    fn patience(&self) -> usize {
        3
    }
}
