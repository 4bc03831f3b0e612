//! A term that stays packed, for its values and its input gradients.
//!
//! For gradients each point has a function of its own, so vectors run along the sources.

use bytemuck::Zeroable;
use ndarray::Array2;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::lanes::{GROUP, Real, Vector, each};
use super::layout::{Boxed, Sources, Targets};
use super::product::Product;
use super::profile::{COSINE, Formula, add_level, profile, with_profile};
use super::sum_derivatives::SumPoint;
use crate::backend::tiles::{Line, Tiles};
use crate::backend::{Basis, Expansion, Space, Term};
use crate::error::{Result, invalid};
use crate::kernel::Profile;
use crate::points::{Points, code_places};

pub(super) struct Packed<T> {
    arch: Arch,
    space: Space,
    basis: Basis,
    sources: Sources<T>,
    weights: Tiles<T>,
}

/// A thread's working memory.
struct Scratch<T> {
    x: Vec<T>,
    /// The function that `weights` belongs to. Consecutive points mostly share it.
    chosen: Option<u32>,
    weights: Vec<Line<T>>,
    /// The gradient's entries and then the value, each still spread over lanes.
    totals: Vec<Line<T>>,
}

impl<T: Real> Packed<T> {
    pub fn new(arch: Arch, space: Space, term: Term<'_>) -> Self {
        let sources = Sources::for_products(space.covariance, term.sources);
        Self { arch, space, basis: term.basis, sources, weights: Tiles::pack(&term.weights, 1.0) }
    }

    /// One column of weights plus `common` times the first, with a line for each tile.
    fn combine(&self, column: usize, common: T) -> impl Iterator<Item = Line<T>> {
        (0..self.weights.count()).map(move |tile| {
            let lines = self.weights.tile(tile);
            Line(std::array::from_fn(|i| lines[column].0[i] + common * lines[0].0[i]))
        })
    }
}

impl<T: Real> Expansion for Packed<T> {
    fn values(&self, points: &Points, columns: usize) -> Result<Array2<f64>> {
        let Self { arch, space, basis, ref sources, ref weights } = *self;
        let targets = &Targets::new(space, points);
        Ok(Product { arch, basis, targets, sources, weights }.to_matrix(points.len(), columns))
    }

    fn derivatives(&self, points: &Points, chosen: &[u32], common: f64) -> Result<Array2<f64>> {
        if points.counts.dims() > 0 {
            return Err(invalid!("counts have no gradient; use a Matérn or RBF kernel for that"));
        }
        let targets = matches!(self.sources, Sources::Factors(_)).then(|| Targets::new(self.space, points));
        let width = points.dims() + 1;
        let scratch =
            || Scratch { x: Vec::new(), chosen: None, weights: Vec::new(), totals: vec![Line::zeroed(); width] };
        let mut out = Array2::zeros((points.len(), width));
        let rows = out.as_slice_mut().expect("a new array").par_chunks_mut(width).enumerate();
        rows.for_each_init(scratch, |scratch, (i, out)| {
            if scratch.chosen.replace(chosen[i]) != Some(chosen[i]) {
                scratch.weights.clear();
                scratch.weights.extend(self.combine(chosen[i] as usize, T::of(common)));
            }
            scratch.x.clear();
            scratch.x.extend(points.coordinates.row(i).iter().map(|&value| T::of(value)));
            scratch.totals.fill(Line::zeroed());
            let Scratch { x, weights, totals, .. } = scratch;
            match (&targets, &self.sources) {
                (Some(Targets::Factors(targets)), Sources::Factors(sources)) => {
                    self.arch.dispatch(SumPoint { targets, row: i, sources, weights, totals });
                }
                (_, &Sources::Real(shape, Boxed { tiles: ref sources, levels, .. })) => {
                    self.arch.dispatch(Point { shape, basis: self.basis, sources, levels, weights, x, totals });
                }
                _ => unreachable!("counts have been refused"),
            }
            for (out, lanes) in out.iter_mut().zip(totals) {
                *out = lanes.0.iter().map(|&lane| -> f64 { lane.into() }).sum();
            }
        });
        Ok(out)
    }
}

struct Point<'a, T> {
    shape: Profile,
    basis: Basis,
    sources: &'a Tiles<T>,
    levels: usize,
    weights: &'a [Line<T>],
    x: &'a [T],
    totals: &'a mut [Line<T>],
}

impl<T: Real> WithSimd for Point<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        with_profile!(self.shape, self.basis, P => {
            for (tile, weights) in self.weights.iter().enumerate() {
                for group in 0..Vector::<T, S>::GROUPS {
                    self.add::<S, P>(simd, self.sources.tile(tile), Vector::load(simd, weights, group), group);
                }
            }
        });
    }
}

impl<T: Real> Point<'_, T> {
    #[cfg_attr(not(unoptimised), inline(always))]
    fn add<S: Simd, const P: Formula>(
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
            let s = Vector::load(simd, line, group);
            let x = Vector::splat(simd, x);
            sums =
                each!(i => if P == COSINE { x.mul_add(s[i], sums[i]) } else { (x - s[i]).mul_add(x - s[i], sums[i]) });
        }
        for k in code_places(dims, self.levels) {
            let code = Vector::splat(simd, self.x[k]);
            let gap = Vector::splat(simd, self.x[k + self.levels]);
            sums = add_level(sums, Vector::load(simd, &sources[k], group), code, gap);
        }
        let both = each!(i => profile::<T, S, P>(sums[i]));
        let value = Vector::load(simd, &self.totals[dims], group);
        Vector::store(each!(i => both[i].0.mul_add(weights[i], value[i])), &mut self.totals[dims], group);
        let derivatives = each!(i => both[i].1 * weights[i]);
        for ((line, &x), total) in sources.iter().zip(self.x).zip(self.totals.iter_mut()) {
            let s = Vector::load(simd, line, group);
            let x = Vector::splat(simd, x);
            let sum = Vector::load(simd, total, group);
            Vector::store(
                each!(i => derivatives[i].mul_add(if P == COSINE { s[i] } else { x - s[i] }, sum[i])),
                total,
                group,
            );
        }
    }
}
