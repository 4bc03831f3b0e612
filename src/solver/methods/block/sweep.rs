//! Drawing the blocks of one sweep, and pruning them.
//!
//! Neighbours let a block resolve the strong local coupling. Its shared rows carry the smoother parts of the solution,
//! on which neighbours alone are slow. They do the job of a low-rank part, with no matrix of n rows to hold.

use rand::RngExt;
use rayon::prelude::*;

use super::shape::Shape;
use crate::backend::{Block, Matrix};
use crate::points::{Points, partition, partition_rows};
use crate::random::{Generator, Stream, subset};

/// The share of a block that is drawn from anywhere, if it is too small to have shared rows.
const RANDOM_SHARE: f64 = 0.1;
/// How many of a block's rows represent it when the shared rows are ranked by covariance with it.
const LANDMARKS: usize = 8;
/// The share of the gain that pruning keeps. Where gains are squares of normal numbers, half of the rows have it.
const KEPT_GAIN: f64 = 0.93;
/// The least share of the rows that pruning keeps, so that a sweep repays the cost of its factorisations.
const LEAST_KEPT: f64 = 0.35;

pub(super) struct Sweep {
    pub shared: Vec<u32>,
    pub blocks: Vec<Block>,
    /// Each block's sub-blocks. Their small factorisations estimate the gain of each row, for pruning.
    pub leaves: Vec<Vec<Block>>,
}

impl Sweep {
    pub fn draw(matrix: Matrix<'_>, shape: Shape, generator: &mut Generator) -> Self {
        let Matrix { points, .. } = matrix;
        let shared = subset(generator, matrix.len(), shape.pool);
        let parts = if shared.is_empty() {
            partition(points, shape.size, RANDOM_SHARE, generator)
        } else {
            let mut rest = shared.iter().peekable();
            let rows = (0..matrix.len() as u32).filter(|row| rest.next_if_eq(&row).is_none()).collect();
            partition_rows(points, rows, shape.size, generator)
        };
        let pool = points.select(&shared);
        let seed = generator.random();
        let complete = |(i, rows): (usize, Vec<u32>)| {
            let generator = &mut Stream::Blocks.generator(seed, i as u64);
            let parts = match shape.leaves {
                0 => Vec::new(),
                leaves => partition_rows(points, rows.clone(), rows.len().div_ceil(leaves), generator),
            };
            let mut block =
                |rows: Vec<u32>, count| Block { shared: surroundings(matrix, &rows, &pool, count, generator), rows };
            (block(rows, shape.shared), parts.into_iter().map(|rows| block(rows, shape.leaf_shared())).collect())
        };
        let (blocks, leaves) = parts.into_par_iter().enumerate().map(complete).unzip();
        Self { shared, blocks, leaves }
    }
}

/// Draws `count` indices into the pool of shared rows. The k-th nearest to the rows is drawn with a chance of about
/// 1/k, so that every scale of distance has equally many.
fn surroundings(matrix: Matrix<'_>, rows: &[u32], pool: &Points, count: usize, generator: &mut Generator) -> Vec<u32> {
    if count == 0 || count >= pool.len() {
        return (0..count as u32).collect();
    }
    let landmarks: Vec<u32> = rows.iter().copied().step_by(rows.len().div_ceil(LANDMARKS)).collect();
    let covariances = matrix.host.gram(matrix.space.covariance, &matrix.points.select(&landmarks), pool);
    let nearness = covariances.fold_axis(ndarray::Axis(0), 0.0, |most, value| value.abs().max(*most));
    let mut keyed: Vec<(f64, u32)> = nearness.into_iter().zip(0..).collect();
    keyed.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    keyed.iter_mut().zip(1..).for_each(|(entry, rank)| entry.0 = f64::from(rank) * generator.random::<f64>());
    keyed.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
    let mut places: Vec<u32> = keyed[..count].iter().map(|entry| entry.1).collect();
    places.sort_unstable();
    places
}

/// Prunes the blocks to the fewest rows that carry most of the gain. `gains` has one entry for each leaf, in order.
pub(super) fn prune(blocks: &[Block], leaves: &[Vec<Block>], gains: &[Vec<f64>]) -> Vec<Block> {
    let threshold = least_kept(gains.concat());
    let mut gains = gains.iter();
    let pruned = blocks.iter().zip(leaves).map(|(block, leaves)| {
        let rows = leaves.iter().zip(gains.by_ref()).flat_map(|(leaf, gains)| leaf.rows.iter().zip(gains));
        let mut rows: Vec<u32> =
            rows.filter(|&(_, &gain)| gain >= threshold || gain.is_nan()).map(|(&row, _)| row).collect();
        rows.sort_unstable();
        Block { shared: block.shared.clone(), rows }
    });
    pruned.filter(|block| !block.rows.is_empty()).collect()
}

/// The threshold of gain at which a row is kept. Gains that are not finite keep every row.
fn least_kept(mut gains: Vec<f64>) -> f64 {
    gains.sort_unstable_by(f64::total_cmp);
    let mut spare = (1.0 - KEPT_GAIN) * gains.iter().sum::<f64>();
    let most = (gains.len() as f64 * (1.0 - LEAST_KEPT)) as usize;
    let dropped = gains[..most].iter().take_while(|&gain| {
        spare -= gain;
        spare > 0.0 && spare.is_finite()
    });
    gains.get(dropped.count()).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Host;
    use crate::kernel::{Covariance, Profile};
    use crate::random::normal;

    #[test]
    fn every_row_is_shared_or_in_one_block_and_one_of_its_leaves() {
        let generator = &mut Stream::Check.generator(0, 0);
        for (rows, size, shared, pool, leaves) in [(5, 2, 0, 0, 3), (200, 190, 64, 64, 1), (3000, 300, 128, 500, 4)] {
            let points = &Points::from(ndarray::Array2::from_shape_simple_fn((rows, 3), || normal(generator)));
            let noise = vec![1.0; rows];
            let matrix = Matrix::new(Covariance::Stationary(Profile::Rbf), points, &noise, Host::Tuned);
            let sweep = Sweep::draw(matrix, Shape { size, shared, pool, leaves }, generator);
            let sorted = |blocks: &[Block], more: &[u32]| {
                let mut rows: Vec<u32> = blocks.iter().flat_map(|block| &block.rows).chain(more).copied().collect();
                rows.sort_unstable();
                rows
            };
            assert_eq!(sorted(&sweep.blocks, &sweep.shared), Vec::from_iter(0..rows as u32));
            for (block, leaves) in sweep.blocks.iter().zip(&sweep.leaves) {
                assert_eq!(sorted(leaves, &[]), block.rows);
                assert!(block.shared.len() == shared && block.shared.is_sorted_by(|a, b| a < b));
            }
        }
    }

    #[test]
    fn pruning_keeps_half_of_normal_gains_and_all_that_cannot_be_told_apart() {
        let kept = |gains: Vec<f64>| {
            let block = Block::from(Vec::from_iter(0..gains.len() as u32));
            prune(std::slice::from_ref(&block), &[vec![block.clone()]], &[gains])[0].rows.len()
        };
        let generator = &mut Stream::Check.generator(0, 0);
        assert!((4800..5200).contains(&kept((0..10_000).map(|_| normal(generator).powi(2)).collect())));
        assert_eq!(kept((0..100).map(|row| 2f64.powi(row)).collect()), 35);
        for odd in [0.0, 1.0, f64::NAN, f64::INFINITY] {
            assert_eq!(kept(vec![odd; 100]), 100);
        }
    }
}
