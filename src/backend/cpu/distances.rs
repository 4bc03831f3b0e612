//! The first stage of a product: distances, or phases, between a tile of points and a tile of sources.
//!
//! Direct differences cost two instructions an input. With many inputs, ‖x − c‖² + ‖s − c‖² −
//! 2(x − c)·(s − c) costs one, but it cancels unless s is near c. So c is the middle of the tile of
//! sources, and only sources within a fixed radius of it take that form. The error of r² is then a few
//! roundings of (r + radius)², for any point, and the choice does not depend on the points.

use pulp::Simd;

use super::lanes::{GROUP, Real, Vector, each};
use super::profile::{Formula, add_levels, argument, pair_sums};
use crate::backend::tiles::{Line, TILE, Tiles};

/// From this many inputs, the dot-product form pays for centring the points.
pub(super) const MANY_INPUTS: usize = 10;
/// The squared radius, in lengthscales, within which a source takes the dot-product form.
const SQUARED_RADIUS: f64 = 4.0;

/// Sources relative to the centres of their tiles.
pub(super) struct Centred<T> {
    dims: usize,
    centres: Vec<T>,
    /// For each source, −2(s − c) and then ‖s − c‖².
    rows: Vec<T>,
}

impl<T: Real> Centred<T> {
    pub fn new(tiles: &Tiles<T>) -> Self {
        let dims = tiles.width;
        let mut centres = Vec::new();
        let mut rows = vec![T::zero(); tiles.count() * TILE * (dims + 1)];
        for (tile, rows) in rows.chunks_mut(TILE * (dims + 1)).enumerate() {
            for (k, line) in tiles.tile(tile).iter().enumerate() {
                // A median, because a block's few far rows would drag a mean away.
                let mut some: [T; 7] = std::array::from_fn(|i| line.0[(2 * i + 1) * tiles.filled(tile) / 14]);
                some.sort_unstable_by(|a, b| a.partial_cmp(b).expect("points are finite"));
                centres.push(some[3]);
                for (row, &value) in rows.chunks_exact_mut(dims + 1).zip(&line.0) {
                    row[k] = T::of(-2.0) * (value - some[3]);
                    row[dims] += (value - some[3]) * (value - some[3]);
                }
            }
        }
        Self { dims, centres, rows }
    }

    #[inline(always)]
    fn row(&self, tile: usize, j: u8) -> &[T] {
        &self.rows[(tile * TILE + usize::from(j)) * (self.dims + 1)..][..self.dims + 1]
    }

    /// As [`direct`], for this tile of sources. `shifted` is scratch space of one line more than the points.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub fn fill<S: Simd, const P: Formula>(
        &self,
        simd: S,
        pair: Pair<'_, T>,
        tile: usize,
        shifted: &mut [Line<T>],
        out: &mut [Line<T>; TILE],
    ) {
        let [mut close, mut far] = [[0; TILE]; 2];
        let [mut closes, mut fars] = [0; 2];
        for &j in pair.near {
            let is_close = self.row(tile, j)[self.dims] <= T::of(SQUARED_RADIUS);
            (close[closes % TILE], far[fars % TILE]) = (j, j);
            (closes, fars) = (closes + usize::from(is_close), fars + usize::from(!is_close));
        }
        direct::<T, S, P>(simd, Pair { near: &far[..fars], ..pair }, out);
        for group in 0..if closes > 0 { Vector::<T, S>::groups(pair.filled) } else { 0 } {
            let mut norms = [Vector::splat(simd, T::zero()); GROUP];
            for ((line, &centre), shifted) in
                pair.points.iter().zip(&self.centres[tile * self.dims..]).zip(shifted.iter_mut())
            {
                let x = Vector::load(simd, line, group);
                let centre = Vector::splat(simd, centre);
                let x = each!(i => x[i] - centre);
                norms = each!(i => x[i].mul_add(x[i], norms[i]));
                Vector::store(x, shifted, group);
            }
            Vector::store(norms, &mut shifted[self.dims], group);
            if S::REGISTER_COUNT >= 32 {
                self.dots::<S, P, 4>(simd, shifted, group, (tile, &close[..closes]), out);
            } else {
                self.dots::<S, P, 2>(simd, shifted, group, (tile, &close[..closes]), out);
            }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn dots<S: Simd, const P: Formula, const J: usize>(
        &self,
        simd: S,
        shifted: &[Line<T>],
        group: usize,
        (tile, close): (usize, &[u8]),
        out: &mut [Line<T>; TILE],
    ) {
        let zero = Vector::splat(simd, T::zero());
        let dims = self.dims;
        let lines = &shifted[..dims];
        for run in close.chunks(J) {
            // A short last run repeats its first source.
            let mut which = [run[0]; J];
            let mut rows = [&self.row(tile, run[0])[..dims]; J];
            let mut sums = [[zero; GROUP]; J];
            for j in 0..J {
                which[j] = *run.get(j).unwrap_or(&run[0]);
                rows[j] = &self.row(tile, which[j])[..dims];
                sums[j] = [Vector::splat(simd, self.row(tile, which[j])[dims]); GROUP];
            }
            for k in 0..dims {
                let x = Vector::load(simd, &lines[k], group);
                for j in 0..J {
                    let s = Vector::splat(simd, rows[j][k]);
                    sums[j] = each!(i => x[i].mul_add(s, sums[j][i]));
                }
            }
            let norms = Vector::load(simd, &shifted[dims], group);
            for j in 0..J {
                Vector::store(
                    each!(i => argument::<T, S, P>((sums[j][i] + norms[i]).max(zero))),
                    &mut out[usize::from(which[j]) % TILE],
                    group,
                );
            }
        }
    }
}

/// A tile of points, and the rows of a tile of sources that are near enough to count.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a, T> {
    pub points: &'a [Line<T>],
    pub sources: &'a [Line<T>],
    pub near: &'a [u8],
    /// The tile's points that are not padding.
    pub filled: usize,
    /// The sources' columns of level codes.
    pub levels: usize,
}

/// Writes the profile's argument for each near source to that source's line, by direct differences.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn direct<T: Real, S: Simd, const P: Formula>(simd: S, pair: Pair<'_, T>, out: &mut [Line<T>; TILE]) {
    for group in 0..Vector::<T, S>::groups(pair.filled) {
        for run in pair.near.chunks(2) {
            let which = [run[0], run[run.len() - 1]];
            let mut sums = pair_sums::<T, S, P, 2>(simd, pair.points, group, pair.sources, which);
            if pair.levels > 0 {
                for j in 0..2 {
                    let source = (pair.sources, usize::from(which[j]));
                    sums[j] = add_levels(simd, sums[j], (pair.points, group), source, pair.levels);
                }
            }
            for j in 0..2 {
                Vector::store(
                    each!(i => argument::<T, S, P>(sums[j][i])),
                    &mut out[usize::from(which[j]) % TILE],
                    group,
                );
            }
        }
    }
}
