//! The likelihood of a map or a series, as a product of small groups of rows given their nearest predecessors.
//!
//! Unlike blocks of neighbours, it sees every scale. A sample of the groups stands for all. Coarse layers have few
//! groups and say most of the long scales, so they are sampled more densely and weigh less.

use rayon::prelude::*;

use super::block::Block;
use crate::error::Result;
use crate::points::Points;
use crate::random::{Generator, subset};
use crate::vecchia::layers;

const GROUP: usize = 32;
const WIDTH: usize = 96;

/// About `count` groups of the rows, whose neighbours are those of the embedded `points`. The heaviest weighs 1.
pub(super) fn vecchia_groups(
    rows: &Block,
    points: &Points,
    count: usize,
    generator: &mut Generator,
    check_cancelled: &dyn Fn() -> Result<bool>,
) -> Result<Vec<Block>> {
    // A layer's sample goes as the root of its groups, so the first has this share of them all.
    let first = (1.0 - 0.5f64.sqrt()) * count as f64;
    let mut heaviest = None;
    let mut all = Vec::new();
    for (depth, layer) in layers(points, GROUP, WIDTH).enumerate() {
        check_cancelled()?;
        let chosen = subset(generator, layer.groups(), (first * 0.5f64.sqrt().powi(depth as i32)).ceil() as usize);
        let weight = layer.groups() as f64 / chosen.len() as f64;
        let weight = weight / *heaviest.get_or_insert(weight);
        all.par_extend(chosen.par_iter().map(|&number| rows.group(&layer.group(number as usize), weight)));
    }
    Ok(all)
}
