//! Fingerprint kernels between one sparse source and a tile of packed points.
//!
//! The work is one 64-byte operation for each non-zero count of the source. Fingerprints are a few
//! percent full, so this beats a popcount over whole rows, and serves counts as well as bits.

use super::lanes::Real;
use super::layout::Targets;
use crate::backend::tiles::{Line, TILE};
use crate::points::{Overlap, SparseRow};

/// Writes the kernel between `source`, of the given size, and each point of the tile.
#[inline(always)]
pub(super) fn similarities<T: Real>(
    overlap: Overlap,
    targets: &Targets<T>,
    tile: usize,
    source: SparseRow<'_>,
    size: T,
    out: &mut Line<T>,
) {
    let sizes = match targets {
        // A minmax overlap is at most the size of the source, so these sums fit a byte.
        Targets::Bytes(points, sizes) if overlap == Overlap::Minmax && size < T::of(256.0) => {
            let mut shared = [0u8; TILE];
            let lines = points.tile(tile);
            for (k, count) in source.entries() {
                shared.iter_mut().zip(&lines[k].0).for_each(|(sum, &x)| *sum += x.min(count as u8));
            }
            out.0.iter_mut().zip(shared).for_each(|(out, sum)| *out = T::of(sum.into()));
            sizes
        }
        Targets::Bytes(points, sizes) => {
            let mut shared = [0i32; TILE];
            for (k, count) in source.entries() {
                let pairs = shared.iter_mut().zip(&points.tile(tile)[k].0);
                let count = i32::from(count);
                match overlap {
                    Overlap::Minmax => pairs.for_each(|(sum, &x)| *sum += i32::from(x).min(count)),
                    Overlap::Tanimoto => pairs.for_each(|(sum, &x)| *sum += i32::from(x) * count),
                }
            }
            out.0.iter_mut().zip(shared).for_each(|(out, sum)| *out = T::of(sum.into()));
            sizes
        }
        Targets::Shorts(points, sizes) => {
            let mut shared = [0f64; TILE];
            for (k, count) in source.entries() {
                shared
                    .iter_mut()
                    .zip(&points.tile(tile)[k].0)
                    .for_each(|(sum, &x)| *sum += overlap.of(x.into(), count.into()));
            }
            out.0.iter_mut().zip(shared).for_each(|(out, sum)| *out = T::of(sum));
            sizes
        }
        Targets::Real(_) | Targets::Factors(_) => unreachable!("sparse sources meet fingerprints only"),
    };
    for (value, &other) in out.0.iter_mut().zip(&sizes.lines[tile].0) {
        let union = size + other - *value;
        *value = if union > T::zero() { *value / union } else { T::one() };
    }
}
