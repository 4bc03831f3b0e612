//! A sum of products between a tile of points and a tile of sources: two short loops for each factor.
//!
//! The first is that of a single kernel, on the factor's own coordinates. The second multiplies the factor
//! into the term, whose profiles share one exponential. A term leaves out the sources that any of its factors is zero at.

use bytemuck::Zeroable;
use pulp::{Arch, Simd, WithSimd};

use super::distances::{Pair, direct};
use super::lanes::{GROUP, Real, Vector, each};
use super::layout::{ALL, Factors, Sources, Targets};
use super::profile::{Formula, decay, rational, unexpanded, with_profile, within_cutoff};
use super::similarity::similarities;
use crate::backend::tiles::{Line, TILE};
use crate::kernel::{self, Profile};

/// The form whose argument is r².
pub(super) const SQUARED: Formula = Profile::Rbf as Formula;

/// The function that the second loop applies to an argument.
type Finish = u8;
const PROFILE: Finish = 0;
const RATIONAL: Finish = 1;
const AS_IT_IS: Finish = 2;

/// A thread's working memory.
pub(super) struct Work<T> {
    arguments: [Line<T>; TILE],
    /// The term so far is `term` times e^−`exponents`.
    term: [Line<T>; TILE],
    exponents: [Line<T>; TILE],
    shifted: Vec<Line<T>>,
}

impl<T: Real> Work<T> {
    pub fn new(targets: &Targets<T>) -> Box<Self> {
        let shifted = vec![Line::zeroed(); targets.width() + 1];
        let empty = [Line::zeroed(); TILE];
        Box::new(Self { arguments: empty, term: empty, exponents: empty, shifted })
    }
}

pub(super) struct Square<'a, T> {
    pub targets: &'a [Targets<T>],
    pub tile: usize,
    pub sources: &'a Factors<T>,
    pub source_tile: usize,
    pub work: &'a mut Work<T>,
    /// A line for each source.
    pub out: &'a mut [Line<T>; TILE],
}

/// Where a factor stands in its term.
#[derive(Clone, Copy)]
struct Place<'a, T> {
    near: &'a [u8],
    filled: usize,
    /// The term's weight, for its first factor only.
    weight: Option<T>,
    /// Whether a profile comes before it.
    decays: bool,
    /// For the last factor only, which adds the term to the output: a bit for each source that already has a value
    /// there.
    written: Option<u64>,
}

impl<T: Real> Square<'_, T> {
    /// Writes the lines of the sources that are near enough to count, and lists them. The others' values are zero.
    pub fn fill(self, arch: Arch, list: &mut [u8; TILE]) -> &[u8] {
        let written = arch.dispatch(self);
        if written == u64::MAX {
            return &ALL;
        }
        let near = ALL.iter().filter(|&&j| written >> j & 1 == 1);
        let count = list.iter_mut().zip(near).map(|(slot, &j)| *slot = j).count();
        &list[..count]
    }

    /// The shortest of these factors' lists of near sources.
    #[inline(always)]
    fn near<'l>(&self, factors: &[usize], best: &'l mut [u8; TILE]) -> &'l [u8] {
        let mut count = TILE.min(self.sources.rows - self.source_tile * TILE);
        *best = ALL;
        let mut list = [0; TILE];
        for &f in factors {
            if let (kernel::Formula::Profile(profile), Targets::Real(points), Sources::Real(_, sources)) =
                (self.sources.sum.factors[f].formula, &self.targets[f], &self.sources.each[f])
            {
                let near_sources =
                    sources.within(self.source_tile, points.sides(self.tile), profile.cutoff(T::SINGLE), &mut list);
                if near_sources.len() < count {
                    count = near_sources.len();
                    best[..count].copy_from_slice(near_sources);
                }
            }
        }
        &best[..count]
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn add_factor<S: Simd>(&mut self, simd: S, f: usize, place: Place<'_, T>) {
        let Place { near, filled, .. } = place;
        let Work { arguments, shifted, .. } = &mut *self.work;
        let formula = self.sources.sum.factors[f].formula;
        let mut shape = [T::zero(); 2];
        match (&self.targets[f], &self.sources.each[f]) {
            (Targets::Real(points), Sources::Real(code, sources)) => {
                let points = points.tiles.tile(self.tile);
                let pair = Pair {
                    points,
                    sources: sources.tiles.tile(self.source_tile),
                    near,
                    filled,
                    levels: sources.levels,
                };
                if let kernel::Formula::Dot(_) = formula {
                    dots(simd, pair, T::of(formula.gain()), arguments);
                } else if matches!(formula, kernel::Formula::Oscillator(_) | kernel::Formula::Walk) {
                    of_one_input(formula, pair, &self.sources.constants, arguments);
                } else {
                    with_profile!(code, P => {
                        match &sources.centred {
                            Some(centred) => centred.fill::<S, P>(simd, pair, self.source_tile, shifted, arguments),
                            None => direct::<T, S, P>(simd, pair, arguments),
                        }
                        if let kernel::Formula::Rational(at) = formula {
                            shape.copy_from_slice(&self.sources.constants[at..at + 2]);
                        } else {
                            return self.multiply::<S, PROFILE, P>(simd, place, shape);
                        }
                    });
                    return self.multiply::<S, RATIONAL, SQUARED>(simd, place, shape);
                }
            }
            (targets, Sources::Sparse(overlap, counts, sizes)) => {
                for j in near.iter().map(|&j| usize::from(j)) {
                    let size = sizes.lines[self.source_tile].0[j];
                    similarities(
                        *overlap,
                        targets,
                        self.tile,
                        counts.row(self.source_tile * TILE + j),
                        size,
                        &mut arguments[j],
                    );
                }
            }
            _ => unreachable!("a factor's points and sources are of one kind"),
        }
        self.multiply::<S, AS_IT_IS, SQUARED>(simd, place, shape);
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn multiply<S: Simd, const F: Finish, const P: Formula>(&mut self, simd: S, place: Place<'_, T>, shape: [T; 2]) {
        let Work { arguments, term, exponents, .. } = &mut *self.work;
        let zero = Vector::splat(simd, T::zero());
        // Beyond this exponent a term is far below rounding, and its exponential may be subnormal.
        let limit = zero.constant(if T::SINGLE { 45.0 } else { 200.0 });
        let shape = [Vector::splat(simd, shape[0]), Vector::splat(simd, shape[1])];
        for group in 0..Vector::<T, S>::groups(place.filled) {
            for j in place.near.iter().map(|&j| usize::from(j) % TILE) {
                let at = Vector::load(simd, &arguments[j], group);
                let value = each!(i => match F {
                    PROFILE => within_cutoff::<T, S, P>(unexpanded::<T, S, P>(at[i]).0, at[i]),
                    RATIONAL => rational(at[i], shape).0,
                    _ => at[i],
                });
                let mut exponent = if place.decays { Vector::load(simd, &exponents[j], group) } else { [zero; GROUP] };
                if F == PROFILE {
                    exponent = each!(i => at[i].mul_add(zero.constant(unexpanded::<T, S, P>(zero).1), exponent[i]));
                }
                let so_far = match place.weight {
                    Some(weight) => [Vector::splat(simd, weight); GROUP],
                    None => Vector::load(simd, &term[j], group),
                };
                let mut product = each!(i => value[i] * so_far[i]);
                let Some(written) = place.written else {
                    Vector::store(product, &mut term[j], group);
                    if F == PROFILE {
                        Vector::store(exponent, &mut exponents[j], group);
                    }
                    continue;
                };
                if F == PROFILE || place.decays {
                    product = each!(i => product[i] * decay(exponent[i], 1.0).where_less(exponent[i], limit));
                }
                if written >> j & 1 == 1 {
                    let sum = Vector::load(simd, &self.out[j], group);
                    product = each!(i => sum[i] + product[i]);
                }
                Vector::store(product, &mut self.out[j], group);
            }
        }
    }
}

impl<T: Real> WithSimd for Square<'_, T> {
    /// A bit for each source that was written.
    type Output = u64;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> u64 {
        let filled = self.targets[0].filled(self.tile);
        let mut written = 0;
        let mut list = [0; TILE];
        for (factors, weight) in &self.sources.sum.terms {
            let near = self.near(factors, &mut list);
            let mut decays = false;
            for (at, &f) in factors.iter().enumerate().filter(|_| !near.is_empty()) {
                let weight = (at == 0).then_some(self.sources.constants[*weight]);
                let written = (at + 1 == factors.len()).then_some(written);
                self.add_factor(simd, f, Place { near, filled, weight, decays, written });
                decays |= matches!(self.sources.sum.factors[f].formula, kernel::Formula::Profile(_));
            }
            written |= if near.len() == TILE { u64::MAX } else { near.iter().fold(0, |bits, j| bits | 1 << j) };
        }
        written
    }
}

/// Writes an oscillator's or a walk's values to each near source's line. These are plain loops, since a filter serves
/// the large problems.
#[inline(never)]
fn of_one_input<T: Real>(formula: kernel::Formula, pair: Pair<'_, T>, constants: &[T], out: &mut [Line<T>; TILE]) {
    for j in pair.near.iter().map(|&j| usize::from(j) % TILE) {
        let source: f64 = pair.sources[0].0[j].into();
        out[j] = Line::zeroed();
        for (out, x) in out[j].0.iter_mut().zip(pair.points[0].0).take(pair.filled) {
            *out = T::of(formula.of_one_input(x.into(), source, |k| constants[k].into()).0);
        }
    }
}

/// Writes x·s to each near source's line.
#[cfg_attr(not(unoptimised), inline(always))]
fn dots<T: Real, S: Simd>(simd: S, pair: Pair<'_, T>, gain: T, out: &mut [Line<T>; TILE]) {
    let gain = Vector::splat(simd, gain);
    for group in 0..Vector::<T, S>::groups(pair.filled) {
        for j in pair.near.iter().map(|&j| usize::from(j) % TILE) {
            let sums = dot(simd, pair.points, group, pair.sources, j);
            Vector::store(each!(i => sums[i] * gain), &mut out[j], group);
        }
    }
}

/// x·s between one group of a tile's points and source `j`.
#[inline(always)]
pub(super) fn dot<T: Real, S: Simd>(
    simd: S,
    points: &[Line<T>],
    group: usize,
    sources: &[Line<T>],
    j: usize,
) -> [Vector<T, S>; GROUP] {
    let mut sums = [Vector::splat(simd, T::zero()); GROUP];
    for (line, source) in points.iter().zip(sources) {
        let x = Vector::load(simd, line, group);
        let s = Vector::splat(simd, source.0[j % TILE]);
        sums = each!(i => x[i].mul_add(s, sums[i]));
    }
    sums
}
