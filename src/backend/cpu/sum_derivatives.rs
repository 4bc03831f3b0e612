//! The gradient of a sum of products at one point, by the product rule. Vectors run along the sources.

use bytemuck::Zeroable;
use pulp::{Simd, WithSimd};

use super::lanes::{Real, Vector, each};
use super::layout::{Boxed, Factors, Sources, Targets};
use super::profile::{add_levels, pair_sums, rational, with_profile};
use super::sum::{SQUARED, dot};
use crate::backend::tiles::{Line, TILE};
use crate::kernel::Formula;

pub(super) struct SumPoint<'a, T> {
    pub targets: &'a [Targets<T>],
    pub row: usize,
    pub sources: &'a Factors<T>,
    pub weights: &'a [Line<T>],
    /// The gradient's entries and then the value, each spread over lanes.
    pub totals: &'a mut [Line<T>],
}

impl<'a, T: Real> SumPoint<'a, T> {
    /// Factor `f`'s tile that holds the point, and its sources.
    #[inline(always)]
    fn lines(&self, f: usize) -> (&'a [Line<T>], &'a Boxed<T>) {
        match (&self.targets[f], &self.sources.each[f]) {
            (Targets::Real(points), Sources::Real(_, sources)) => (points.tiles.tile(self.row / TILE), sources),
            _ => unreachable!("counts have been refused"),
        }
    }

    /// Writes factor `f`'s values and radial derivatives against a tile of sources.
    #[inline(always)]
    fn factor<S: Simd>(&self, simd: S, f: usize, tile: usize, [values, derivatives]: &mut [Line<T>; 2]) {
        let (point_tile, sources) = self.lines(f);
        let lines = sources.tiles.tile(tile);
        if let formula @ (Formula::Oscillator(_) | Formula::Walk) = self.sources.sum.factors[f].formula {
            let x = point_tile[0].0[self.row % TILE].into();
            for (j, source) in lines[0].0.iter().enumerate() {
                let (value, slope) = formula.of_one_input(x, (*source).into(), |k| self.sources.constants[k].into());
                (values.0[j], derivatives.0[j]) = (T::of(value), T::of(slope));
            }
            return;
        }
        for group in 0..Vector::<T, S>::GROUPS {
            let [squared] = pair_sums::<T, S, SQUARED, 1>(simd, lines, group, point_tile, [(self.row % TILE) as u8]);
            let squared = add_levels(simd, squared, (lines, group), (point_tile, self.row), sources.levels);
            let both = match self.sources.sum.factors[f].formula {
                Formula::Profile(shape) => with_profile!(shape, P => each!(i => profile::<T, S, P>(squared[i]))),
                Formula::Rational(at) => {
                    let constants = &self.sources.constants;
                    let shape = [Vector::splat(simd, constants[at]), Vector::splat(simd, constants[at + 1])];
                    each!(i => rational(squared[i], shape))
                }
                dot_product @ Formula::Dot(_) => {
                    let sums = dot(simd, lines, group, point_tile, self.row);
                    let gain = sums[0].constant(dot_product.gain());
                    each!(i => (sums[i] * gain, gain))
                }
                Formula::Oscillator(_) | Formula::Walk => unreachable!("they have returned"),
                Formula::Overlap(_) => unreachable!("counts have been refused"),
            };
            Vector::store(each!(i => both[i].0), values, group);
            Vector::store(each!(i => both[i].1), derivatives, group);
        }
    }
}

impl<T: Real> WithSimd for SumPoint<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let sum = self.sources.sum;
        let mut found = vec![[Line::<T>::zeroed(); 2]; sum.factors.len()];
        for (tile, weights) in self.weights.iter().enumerate() {
            for (f, out) in found.iter_mut().enumerate() {
                self.factor(simd, f, tile, out);
            }
            for (factors, weight) in &sum.terms {
                // With no factor differentiated, the product is the term's value.
                for differentiated in factors.iter().copied().map(Some).chain([None]) {
                    let mut pull = weights.0;
                    pull.iter_mut().for_each(|pull| *pull *= self.sources.constants[*weight]);
                    for &f in factors {
                        let factor_values = &found[f][usize::from(differentiated == Some(f))];
                        pull.iter_mut().zip(&factor_values.0).for_each(|(pull, &factor_value)| *pull *= factor_value);
                    }
                    let Some(f) = differentiated else {
                        self.totals[sum.width].0.iter_mut().zip(pull).for_each(|(total, pull)| *total += pull);
                        continue;
                    };
                    let (point_tile, sources) = self.lines(f);
                    let formula = sum.factors[f].formula;
                    for ((k, x), line) in sum.factors[f].reals.clone().zip(point_tile).zip(sources.tiles.tile(tile)) {
                        let x = x.0[self.row % TILE];
                        for ((total, &s), &pull) in self.totals[k].0.iter_mut().zip(&line.0).zip(&pull) {
                            *total += pull * formula.direction(x, s, T::of(1.0));
                        }
                    }
                }
            }
        }
    }
}
