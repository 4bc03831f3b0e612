//! out += Φ(points, sources) · W, a tile of 64 × 64 kernel values at a time.
//!
//! The tile passes through the first-level cache in short loops, none of which runs out of registers:
//! distances, the profile, and a matrix product with a 4 × 5 register tile. One column needs no third.

use bytemuck::Zeroable;
use ndarray::Array2;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::distances::{MANY_INPUTS, Pair, direct};
use super::lanes::{GROUP, Real, Vector, each};
use super::layout::{ALL, Boxed, Sources, Targets};
use super::profile::{COSINE, Formula, argument, cutoff, pair_sums, profile_at, with_profile};
use super::similarity::similarities;
use super::sum::{Square, Work};
use crate::backend::Basis;
use crate::backend::tiles::{Line, SPAN, TILE, Tiles};

pub(super) struct Product<'a, T> {
    pub arch: Arch,
    pub basis: Basis,
    pub targets: &'a Targets<T>,
    pub sources: &'a Sources<T>,
    /// Its leading columns go with the output's.
    pub weights: &'a Tiles<T>,
}

/// A thread's working memory: one span's sums, one tile of kernel values, and one of centred points.
pub(super) struct Scratch<T> {
    sums: Vec<Line<T>>,
    values: Box<[Line<T>; TILE]>,
    shifted: Vec<Line<T>>,
    /// Made for the first tile of a sum.
    work: Option<Box<Work<T>>>,
}

impl<T: Real> Scratch<T> {
    pub fn new(columns: usize, width: usize) -> Self {
        let values = Box::new([Line::zeroed(); TILE]);
        Self { sums: vec![Line::zeroed(); columns], values, shifted: vec![Line::zeroed(); width + 1], work: None }
    }
}

impl<T: Real> Product<'_, T> {
    /// [`Self::add_to`] on this thread.
    pub fn add_here(&self, out: &mut Tiles<T>, scratch: &mut Scratch<T>) {
        for (tile, out) in out.lines.chunks_mut(out.width).enumerate() {
            (0..self.weights.count().div_ceil(SPAN)).for_each(|span| self.add_span(tile, span, scratch, out));
        }
    }

    pub fn add_to(&self, out: &mut Tiles<T>) {
        let columns = out.width;
        let spans = self.weights.count().div_ceil(SPAN);
        let tiles = out.count();
        let scratch = || Scratch::new(columns, self.targets.width());
        if spans > 1 && (1..4 * rayon::current_num_threads()).contains(&tiles) {
            // Too few tiles to occupy the cores: spread the spans too, and add them up in order.
            let mut parts = vec![Line::zeroed(); spans * tiles * columns];
            parts
                .par_chunks_mut(columns)
                .enumerate()
                // Waking another thread would take longer than a few queries against a small model.
                .with_min_len(if out.rows * columns <= 16 { 4 } else { 1 })
                .for_each_init(scratch, |scratch, (at, part)| self.add_span(at % tiles, at / tiles, scratch, part));
            parts.chunks(tiles * columns).for_each(|part| accumulate(&mut out.lines, part));
        } else {
            out.lines.par_chunks_mut(columns).enumerate().for_each_init(scratch, |scratch, (tile, out)| {
                (0..spans).for_each(|span| self.add_span(tile, span, scratch, out));
            });
        }
    }

    /// The product as a new matrix of this size.
    pub fn to_matrix(&self, rows: usize, columns: usize) -> Array2<f64> {
        let mut sums = Tiles::zeros(rows, columns);
        self.add_to(&mut sums);
        let mut out = Array2::zeros((rows, columns));
        sums.unpack(&mut out);
        out
    }

    fn add_span(&self, tile: usize, span: usize, scratch: &mut Scratch<T>, out: &mut [Line<T>]) {
        self.arch.dispatch(Span { product: self, tile, span, scratch, out });
    }
}

#[inline(always)]
fn accumulate<T: Real>(out: &mut [Line<T>], part: &[Line<T>]) {
    for (out, part) in out.iter_mut().zip(part) {
        out.0.iter_mut().zip(&part.0).for_each(|(out, &part)| *out += part);
    }
}

/// One tile of points against one span of sources.
struct Span<'a, T> {
    product: &'a Product<'a, T>,
    tile: usize,
    span: usize,
    scratch: &'a mut Scratch<T>,
    out: &'a mut [Line<T>],
}

impl<T: Real> WithSimd for Span<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { product, tile, span, scratch, out } = self;
        let mut list = [0; TILE];
        let mut touched = false;
        let filled = product.targets.filled(tile);
        for source_tile in span * SPAN..product.weights.count().min((span + 1) * SPAN) {
            let weights = &product.weights.tile(source_tile)[..out.len()];
            match (product.targets, product.sources) {
                (Targets::Real(points), Sources::Real(shape, sources)) => with_profile!(shape, product.basis, P => {
                    let near = near::<T, P>(points, tile, sources, source_tile, &mut list);
                    if near.is_empty() {
                        continue;
                    }
                    let pair = Pair { points: points.tiles.tile(tile), sources: sources.tiles.tile(source_tile), near, filled, levels: sources.levels };
                    if weights.len() == 1 && pair.points.len() < MANY_INPUTS && pair.levels == 0 && const { takes_root(P) } {
                        overlapped::<T, S, P>(simd, pair, &weights[0], &mut scratch.sums[0]);
                        touched = true;
                        continue;
                    }
                    match &sources.centred {
                        Some(centred) if P != COSINE => centred.fill::<S, P>(simd, pair, source_tile, &mut scratch.shifted, &mut scratch.values),
                        _ => direct::<T, S, P>(simd, pair, &mut scratch.values),
                    }
                    if weights.len() == 1 {
                        fused::<T, S, P>(simd, &scratch.values, pair, &weights[0], &mut scratch.sums[0]);
                    } else {
                        evaluate::<T, S, P>(simd, &mut scratch.values, pair);
                        multiply(simd, &scratch.values, (near, filled), weights, &mut scratch.sums);
                    }
                }),
                (targets, Sources::Sparse(overlap, counts, sizes)) => {
                    let all = &ALL[..sizes.filled(source_tile)];
                    for (j, line) in scratch.values[..all.len()].iter_mut().enumerate() {
                        similarities(
                            *overlap,
                            targets,
                            tile,
                            counts.row(source_tile * TILE + j),
                            sizes.lines[source_tile].0[j],
                            line,
                        );
                    }
                    multiply(simd, &scratch.values, (all, filled), weights, &mut scratch.sums);
                }
                (Targets::Factors(targets), Sources::Factors(sources)) => {
                    let work = scratch.work.get_or_insert_with(|| Work::new(product.targets));
                    let square = Square { targets, tile, sources, source_tile, work, out: &mut scratch.values };
                    let near = square.fill(product.arch, &mut list);
                    multiply(simd, &scratch.values, (near, filled), weights, &mut scratch.sums);
                }
                _ => unreachable!("points and sources are of one kind"),
            }
            touched = true;
        }
        if touched {
            accumulate(out, &scratch.sums);
            scratch.sums.fill(Line::zeroed());
        }
    }
}

#[inline(always)]
fn near<'a, T: Real, const P: Formula>(
    points: &Boxed<T>,
    tile: usize,
    sources: &Boxed<T>,
    source_tile: usize,
    list: &'a mut [u8; TILE],
) -> &'a [u8] {
    if P == COSINE {
        return &ALL[..sources.tiles.filled(source_tile)];
    }
    sources.within(source_tile, points.sides(tile), const { cutoff::<T>(P) }, list)
}

/// out += Σⱼ k(arguments[j]) · weights[j], over the near sources.
#[cfg_attr(not(unoptimised), inline(always))]
fn fused<T: Real, S: Simd, const P: Formula>(
    simd: S,
    arguments: &[Line<T>; TILE],
    pair: Pair<'_, T>,
    weights: &Line<T>,
    out: &mut Line<T>,
) {
    for group in 0..Vector::<T, S>::groups(pair.filled) {
        let mut total = Vector::load(simd, out, group);
        for &j in pair.near {
            let j = usize::from(j) % TILE;
            let at = Vector::load(simd, &arguments[j], group);
            let weight = Vector::splat(simd, weights.0[j]);
            total = each!(i => profile_at::<T, S, P>(at[i]).0.mul_add(weight, total[i]));
        }
        Vector::store(total, out, group);
    }
}

/// [`direct`] and [`fused`] in one loop, with the same result. With few inputs the first stage would wait for its
/// square roots, so each source's are taken while the source before it goes through the profile.
#[cfg_attr(not(unoptimised), inline(always))]
fn overlapped<T: Real, S: Simd, const P: Formula>(simd: S, pair: Pair<'_, T>, weights: &Line<T>, out: &mut Line<T>) {
    for group in 0..Vector::<T, S>::groups(pair.filled) {
        let mut total = Vector::load(simd, out, group);
        let zero = Vector::splat(simd, T::zero());
        let mut at = [zero; GROUP];
        let mut weight = zero;
        for &j in pair.near {
            let [sums] = pair_sums::<T, S, P, 1>(simd, pair.points, group, pair.sources, [j]);
            let next = each!(i => argument::<T, S, P>(sums[i]));
            total = each!(i => profile_at::<T, S, P>(at[i]).0.mul_add(weight, total[i]));
            (at, weight) = (next, Vector::splat(simd, weights.0[usize::from(j) % TILE]));
        }
        Vector::store(each!(i => profile_at::<T, S, P>(at[i]).0.mul_add(weight, total[i])), out, group);
    }
}

/// Turns the near sources' arguments into kernel values.
#[cfg_attr(not(unoptimised), inline(always))]
fn evaluate<T: Real, S: Simd, const P: Formula>(simd: S, lines: &mut [Line<T>; TILE], pair: Pair<'_, T>) {
    for &j in pair.near {
        let line = &mut lines[usize::from(j) % TILE];
        for group in 0..Vector::<T, S>::groups(pair.filled) {
            let at = Vector::load(simd, line, group);
            Vector::store(each!(i => profile_at::<T, S, P>(at[i]).0), line, group);
        }
    }
}

/// out[c] += Σⱼ values[j] · weights[c][j], over the near sources.
#[cfg_attr(not(unoptimised), inline(always))]
fn multiply<T: Real, S: Simd>(
    simd: S,
    values: &[Line<T>; TILE],
    (near, filled): (&[u8], usize),
    weights: &[Line<T>],
    out: &mut [Line<T>],
) {
    let mut done = 0;
    while done < out.len() {
        let weights = &weights[done..];
        let out = &mut out[done..];
        done += match out.len() {
            // A few queries fill one vector, which leaves registers for more columns.
            8.. if filled <= Vector::<T, S>::LANES => {
                multiply_columns::<T, S, 8, 1>(simd, values, (near, filled), weights, out)
            }
            5.. if S::REGISTER_COUNT >= 32 => {
                multiply_columns::<T, S, 5, GROUP>(simd, values, (near, filled), weights, out)
            }
            2.. => multiply_columns::<T, S, 2, GROUP>(simd, values, (near, filled), weights, out),
            _ => multiply_columns::<T, S, 1, GROUP>(simd, values, (near, filled), weights, out),
        };
    }
}

/// `C` columns, on the first `V` vectors of each group.
#[cfg_attr(not(unoptimised), inline(always))]
fn multiply_columns<T: Real, S: Simd, const C: usize, const V: usize>(
    simd: S,
    values: &[Line<T>; TILE],
    (near, filled): (&[u8], usize),
    weights: &[Line<T>],
    out: &mut [Line<T>],
) -> usize {
    let weights = &weights[..C];
    let out = &mut out[..C];
    for group in 0..Vector::<T, S>::groups(filled) {
        let mut totals = [[Vector::splat(simd, T::zero()); GROUP]; C];
        for c in 0..C {
            totals[c] = Vector::load(simd, &out[c], group);
        }
        for &j in near {
            let values = Vector::load(simd, &values[usize::from(j) % TILE], group);
            for c in 0..C {
                let weight = Vector::splat(simd, weights[c].0[usize::from(j) % TILE]);
                totals[c] = each!(i => if i < V { values[i].mul_add(weight, totals[c][i]) } else { totals[c][i] });
            }
        }
        for c in 0..C {
            Vector::store(totals[c], &mut out[c], group);
        }
    }
    C
}
