//! Categories held as level codes. Two different levels of a column add that column's *gap* to the squared
//! distance, as one-hot inputs with one lengthscale ℓ would add 2/ℓ².
//!
//! The last coordinates of a point are a code for each such column and then a gap for each. Codes are scaled
//! down so far, and gaps are so alike in all rows, that neither adds to a plain Euclidean distance. So a
//! bounding box still gives a lower bound, and a pair function needs only one more term.

use std::ops::Range;

use super::Points;
use crate::random::{gaussian, mix};

/// What a code is multiplied by: 2⁻⁴⁸. f32 holds the result, and its square, exactly enough.
pub(crate) const CODE_UNIT: f64 = 1.0 / (1u64 << 48) as f64;
/// The most levels in a column.
pub(crate) const MOST_LEVELS: usize = 1_000_000;

/// The gap at this lengthscale, up to one at which every kernel is zero.
pub(crate) fn level_gap(lengthscale: f64) -> f64 {
    (2.0 / (lengthscale * lengthscale)).min(1800.0)
}

/// Where the codes are, among this many coordinates. Each one's gap is `levels` further on.
pub(crate) fn code_places(width: usize, levels: usize) -> Range<usize> {
    width - 2 * levels..width - levels
}

impl Points {
    pub fn codes(&self) -> Range<usize> {
        code_places(self.coordinates.ncols(), self.levels)
    }

    /// What different levels add to the squared distance between row `i` and row `j` of `other`.
    pub fn level_gaps(&self, i: usize, other: &Self, j: usize) -> f64 {
        let differing = self.codes().filter(|&k| self.coordinates[(i, k)] != other.coordinates[(j, k)]);
        differing.map(|k| self.coordinates[(i, k + self.levels)]).sum()
    }

    /// Row `i`'s levels, projected on a random direction that the codes' entries of `salts` fix.
    pub fn level_projection(&self, i: usize, salts: &[f64]) -> f64 {
        let row = self.coordinates.row(i);
        self.codes().map(|k| row[k + self.levels] * gaussian(mix(salts[k].to_bits(), row[k].to_bits()))).sum()
    }
}
