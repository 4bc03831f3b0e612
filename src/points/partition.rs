//! Random partitions into blocks of neighbours, each with some far rows mixed in.
//!
//! Neighbours let a block resolve the strong local coupling. The random rows carry the smooth,
//! global part, on which neighbours alone are slow.

use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::Points;
use crate::random::{Generator, Stream, normal};

/// Splits all rows into blocks of about `size`, in random order. `random_share` of each block is
/// drawn from anywhere. Each block's rows ascend.
pub(crate) fn partition(points: &Points, size: usize, random_share: f64, generator: &mut Generator) -> Vec<Vec<u32>> {
    let mut rows: Vec<u32> = (0..points.len() as u32).collect();
    rows.shuffle(generator);
    let count = rows.len().div_ceil(size);
    let (random, near) = rows.split_at_mut((points.len() as f64 * random_share) as usize);
    let mut blocks = neighbour_groups(points, near, count, generator);
    for (i, &row) in random.iter().enumerate() {
        blocks[i % count].push(row);
    }
    in_random_order(blocks, generator)
}

/// Splits `rows` into blocks of about `size` neighbours, in random order, with no random rows mixed in.
pub(crate) fn partition_rows(
    points: &Points,
    mut rows: Vec<u32>,
    size: usize,
    generator: &mut Generator,
) -> Vec<Vec<u32>> {
    let count = rows.len().div_ceil(size);
    in_random_order(neighbour_groups(points, &mut rows, count, generator), generator)
}

fn in_random_order(mut blocks: Vec<Vec<u32>>, generator: &mut Generator) -> Vec<Vec<u32>> {
    blocks.retain(|block| !block.is_empty());
    blocks.par_iter_mut().for_each(|block| block.sort_unstable());
    blocks.shuffle(generator);
    blocks
}

/// Cuts `rows` into `count` groups of equal size, by recursive splits at a random 30 to 70%
/// quantile, along random directions drawn from the rows' own spread.
fn neighbour_groups(points: &Points, rows: &mut [u32], count: usize, generator: &mut Generator) -> Vec<Vec<u32>> {
    if count <= 1 || rows.len() <= 1 {
        let mut groups = vec![Vec::new(); count.max(1)];
        groups[0] = rows.to_vec();
        return groups;
    }
    let direction = spread_direction(points, rows, generator);
    // The factor gives levels the spread that the direction gives coordinates.
    let key = |row: usize| points.dot(row, &direction) + 2.0 * points.level_projection(row, &direction);
    let mut keyed: Vec<(f64, u32)> = rows.par_iter().with_min_len(4096).map(|&row| (key(row as usize), row)).collect();
    let left_count = ((count as f64 * generator.random_range(0.3..0.7)).round() as usize).clamp(1, count - 1);
    let middle = rows.len() * left_count / count;
    keyed.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
    rows.iter_mut().zip(keyed).for_each(|(row, (_, sorted))| *row = sorted);
    let (left, right) = rows.split_at_mut(middle);
    let other = &mut Stream::Blocks.generator(generator.random(), 0);
    let (mut groups, more) = rayon::join(
        || neighbour_groups(points, left, left_count, generator),
        || neighbour_groups(points, right, count - left_count, other),
    );
    groups.extend(more);
    groups
}

/// A draw from about N(0, covariance of the rows), as a random sum of their differences.
fn spread_direction(points: &Points, rows: &[u32], generator: &mut Generator) -> Vec<f64> {
    let mut direction = vec![0.0; points.dims()];
    for _ in 0..8 {
        let [a, b] = [(); 2].map(|()| points.dense_row(rows[generator.random_range(0..rows.len())] as usize));
        let weight = normal(generator);
        direction.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += weight * (a - b));
    }
    direction
}
