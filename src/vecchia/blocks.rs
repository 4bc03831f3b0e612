//! An order from coarse to fine in any number of inputs. Each layer is a random quarter of the one before it. A layer is
//! cut into blocks of neighbours, and in each block the rows of the next layer are given.

use rand::seq::SliceRandom;

use super::Group;
use crate::points::{Points, partition_rows};
use crate::random::Generator;

/// The share of a layer's sample of blocks that the next layer gets. That has a quarter as many blocks, but they say
/// most of the long scales.
const THINNING: f64 = 0.4;

/// About `count` groups of `size` rows that stand for all, each with its weight. The heaviest weighs 1.
pub(crate) fn sample_blocks(
    points: &Points,
    size: usize,
    count: usize,
    generator: &mut Generator,
) -> Vec<(Group, f64)> {
    let mut order = Vec::from_iter(0..points.len() as u32);
    order.shuffle(generator);
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &row)| places[row as usize] = place);
    let mut quota = (1.0 - THINNING) * count as f64;
    let mut heaviest = None;
    let mut all = Vec::new();
    while !order.is_empty() {
        let coarser = if order.len() <= size { 0 } else { order.len() / 4 };
        let blocks = partition_rows(points, order.clone(), size, generator);
        let chosen = blocks.len().min(quota.ceil() as usize);
        let weight = blocks.len() as f64 / chosen as f64;
        let weight = weight / *heaviest.get_or_insert(weight);
        for mut rows in blocks.into_iter().take(chosen) {
            rows.sort_by_key(|&row| places[row as usize] >= coarser);
            all.push((Group { given: rows.partition_point(|&row| places[row as usize] < coarser), rows }, weight));
        }
        order.truncate(coarser);
        quota *= THINNING;
    }
    all.retain(|(group, _)| group.given < group.rows.len());
    all
}
