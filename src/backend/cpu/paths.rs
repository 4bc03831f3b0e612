//! Values and input gradients of sums of terms, each point on a function of its own.
//!
//! Points share no weights here, so vectors run along the sources.

use bytemuck::Zeroable;
use ndarray::Array2;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::lanes::{GROUP, Real, Vector, each};
use super::profile::{COSINE, Profile, profile, with_profile};
use crate::backend::tiles::{Line, Tiles};
use crate::backend::{Basis, Paths, Term};
use crate::error::Result;
use crate::kernel::Family;
use crate::points::Points;

struct Packed<T> {
    basis: Basis,
    sources: Tiles<T>,
    /// One run of lines for each function.
    weights: Vec<Vec<Line<T>>>,
}

pub(super) struct Sums<T> {
    arch: Arch,
    family: Family,
    terms: Vec<Packed<T>>,
}

impl<T: Real> Sums<T> {
    pub fn new(arch: Arch, family: Family, terms: &[Term<'_>]) -> Self {
        let pack = |term: &Term<'_>| {
            let all = Tiles::<T>::pack(&term.weights, 1.0);
            let column = |c| (0..all.count()).map(|tile| all.tile(tile)[c]).collect();
            Packed {
                basis: term.basis,
                sources: Tiles::pack(term.sources.real(), 1.0),
                weights: (0..all.width).map(column).collect(),
            }
        };
        Self { arch, family, terms: terms.iter().map(pack).collect() }
    }
}

impl<T: Real> Paths for Sums<T> {
    fn evaluate(&mut self, points: &Points, columns: &[u32]) -> Result<Array2<f64>> {
        let width = points.dims() + 1;
        let mut out = Array2::zeros((points.len(), width));
        let rows = out.as_slice_mut().expect("a new array").par_chunks_mut(width).enumerate();
        rows.for_each_init(
            || (Vec::new(), vec![Line::zeroed(); width]),
            |(x, totals), (i, out)| {
                x.clear();
                x.extend(points.real().row(i).iter().map(|&value| T::of(value)));
                totals.fill(Line::zeroed());
                self.arch.dispatch(Point { sums: self, x, column: columns[i] as usize, totals });
                out.iter_mut()
                    .zip(totals)
                    .for_each(|(out, lanes)| *out = lanes.0.iter().map(|&lane| -> f64 { lane.into() }).sum());
            },
        );
        Ok(out)
    }
}

struct Point<'a, T> {
    sums: &'a Sums<T>,
    x: &'a [T],
    column: usize,
    /// The gradient's entries and then the value, each still spread over lanes.
    totals: &'a mut [Line<T>],
}

impl<T: Real> WithSimd for Point<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for term in &self.sums.terms {
            with_profile!(self.sums.family, term.basis, P => {
                for (tile, weights) in term.weights[self.column].iter().enumerate() {
                    for group in 0..Vector::<T, S>::GROUPS {
                        self.add::<S, P>(simd, term.sources.tile(tile), Vector::load(simd, weights, group), group);
                    }
                }
            });
        }
    }
}

impl<T: Real> Point<'_, T> {
    #[inline(always)]
    fn add<S: Simd, const P: Profile>(
        &mut self,
        simd: S,
        sources: &[Line<T>],
        weights: [Vector<T, S>; GROUP],
        group: usize,
    ) {
        let dims = self.x.len();
        let mut sums = if P == COSINE {
            Vector::load(simd, &sources[dims], group)
        } else {
            [Vector::splat(simd, T::zero()); GROUP]
        };
        for (line, &x) in sources.iter().zip(self.x) {
            let (s, x) = (Vector::load(simd, line, group), Vector::splat(simd, x));
            sums =
                each!(i => if P == COSINE { x.mul_add(s[i], sums[i]) } else { (x - s[i]).mul_add(x - s[i], sums[i]) });
        }
        let both = each!(i => profile::<T, S, P>(sums[i]));
        let value = Vector::load(simd, &self.totals[dims], group);
        Vector::store(each!(i => both[i].0.mul_add(weights[i], value[i])), &mut self.totals[dims], group);
        let slopes = each!(i => both[i].1 * weights[i]);
        for ((line, &x), total) in sources.iter().zip(self.x).zip(self.totals.iter_mut()) {
            let (s, x, sum) =
                (Vector::load(simd, line, group), Vector::splat(simd, x), Vector::load(simd, total, group));
            Vector::store(
                each!(i => slopes[i].mul_add(if P == COSINE { s[i] } else { x - s[i] }, sum[i])),
                total,
                group,
            );
        }
    }
}
