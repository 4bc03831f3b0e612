//! Where a number's warp may bend, and its shape before any learning.
//!
//! Let h be the mean of two distribution functions: that of the rows, and that of the distinct values. The knots are even
//! in h, so they go where the rows are, and a value that most rows share does not take them all. The warp starts half way
//! between the standardised number and its standardised h, which draws in a long tail and keeps some of its shape.

use ndarray::ArrayView1;
use serde::{Deserialize, Serialize};

use crate::columnwise::moments;

const MOST_SEGMENTS: usize = 8;
/// Of more rows, about this many place the knots.
const MOST_ROWS: usize = 1 << 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Knots {
    /// In ascending order. A constant has none.
    at: Vec<f64>,
    /// How much each segment rises before any learning.
    rises: Vec<f64>,
}

impl Knots {
    pub fn new(column: ArrayView1<'_, f64>) -> Self {
        let ends = [f64::min, f64::max].into_iter().filter_map(|pick| column.iter().copied().reduce(pick));
        let mut sorted: Vec<f64> =
            column.iter().copied().step_by(column.len().div_ceil(MOST_ROWS).max(1)).chain(ends).collect();
        sorted.sort_by(f64::total_cmp);
        let runs: Vec<&[f64]> = sorted.chunk_by(|a, b| a == b).collect();
        let [first, .., last] = runs[..] else { return Self::default() };
        let (mean, spread) = moments(column);
        if runs.len() == 2 || !spread.is_normal() || spread < 1e-14 * mean.abs() {
            // Two values lie at ±1, however rare one is. Values that differ by rounding alone are one.
            let is_real = last[0] - first[0] > 1e-14 * mean.abs();
            return if is_real { Self { at: vec![first[0], last[0]], rises: vec![2.0] } } else { Self::default() };
        }
        let mut below = 0.0;
        let height = |(rank, run): (usize, &&[f64])| {
            below += run.len() as f64;
            0.5 * ((below - 0.5 * run.len() as f64) / sorted.len() as f64 + (rank as f64 + 0.5) / runs.len() as f64)
        };
        let heights: Vec<f64> = runs.iter().enumerate().map(height).collect();
        let (low, high) = (heights[0], heights[runs.len() - 1]);
        let even = |knot: usize| {
            let wanted = low + (high - low) * knot as f64 / MOST_SEGMENTS as f64;
            heights.partition_point(|&height| height < wanted).min(runs.len() - 1)
        };
        let mut ranks: Vec<usize> = if runs.len() <= MOST_SEGMENTS + 1 {
            (0..runs.len()).collect()
        } else {
            (0..=MOST_SEGMENTS).map(even).collect()
        };
        ranks.dedup();
        let rise = |pair: &[usize]| {
            0.5 * ((runs[pair[1]][0] - runs[pair[0]][0]) / spread
                + 12f64.sqrt() * (heights[pair[1]] - heights[pair[0]]))
        };
        Self { at: ranks.iter().map(|&rank| runs[rank][0]).collect(), rises: ranks.windows(2).map(rise).collect() }
    }

    /// Whether they describe a warp, as those from a file may not.
    pub fn is_sound(&self) -> bool {
        self.at.is_sorted_by(|a, b| a < b) && self.rises.len() == self.at.len().saturating_sub(1)
    }

    /// The number of rises that are learned. A single one would only repeat the lengthscale.
    pub fn learned(&self) -> usize {
        if self.rises.len() > 1 { self.rises.len() } else { 0 }
    }

    /// What each segment adds to the warp at x, and to its slope. The two outer segments run on for their own
    /// width past the data, and beyond that the warp is flat.
    pub fn shares(&self, x: f64) -> impl Iterator<Item = (f64, f64)> {
        self.at.windows(2).zip(&self.rises).enumerate().map(move |(segment, (ends, rise))| {
            let width = ends[1] - ends[0];
            let share = (x - ends[0]) / width;
            let reach = -f64::from(segment == 0)..1.0 + f64::from(segment + 1 == self.rises.len());
            (rise * share.clamp(reach.start, reach.end), if reach.contains(&share) { rise / width } else { 0.0 })
        })
    }

    /// The input's change for a rise of 1, over its whole range.
    pub fn unit(&self) -> Option<f64> {
        Some((self.at.last()? - self.at[0]) / self.rises.iter().sum::<f64>())
    }
}
