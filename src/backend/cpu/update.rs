//! The fused momentum and averaging update of stochastic dual descent.

use ndarray::{Array2, ArrayRef2};
use pulp::Arch;
use rayon::prelude::*;

use super::lanes::Real;
use super::layout::{Sources, Targets};
use super::product::Product;
use crate::backend::tiles::{TILE, Tiles};
use crate::backend::{Basis, Batch, Iterates, Rule, Space};
use crate::error::Result;
use crate::points::Points;

/// Lines that one thread updates at a time. A smaller state is not worth sharing out.
const RUN: usize = 1024;

pub(super) struct State<T> {
    arch: Arch,
    space: Space,
    sources: Sources<T>,
    ahead: Tiles<T>,
    push: Tiles<T>,
    gap: Tiles<T>,
}

impl<T: Real> State<T> {
    pub fn new(arch: Arch, space: Space, points: &Points, columns: usize) -> Self {
        let [ahead, push, gap] = [(); 3].map(|()| Tiles::zeros(points.len(), columns));
        Self { arch, space, sources: Sources::for_products(space.covariance, points), ahead, push, gap }
    }
}

impl<T: Real> Iterates for State<T> {
    fn image(&mut self, points: &Points) -> Result<Array2<f64>> {
        let Self { arch, space, ref sources, ahead: ref weights, .. } = *self;
        let targets = &Targets::new(space, points);
        Ok(Product { arch, basis: Basis::Kernel, targets, sources, weights }.to_matrix(points.len(), weights.width))
    }

    fn update(&mut self, batch: &Batch, rule: Rule) -> Result<()> {
        for ((slot, column), offset) in batch.offsets.indexed_iter() {
            let row = batch.rows[slot] as usize;
            let change = T::of(rule.step * (offset + batch.noise[slot] * (*self.ahead.at(row, column)).into()));
            *self.ahead.at(row, column) -= change;
            *self.push.at(row, column) -= change;
        }
        let arch = self.arch;
        let momentum = T::of(rule.momentum);
        let keep = T::of(1.0 - rule.averaging);
        // A row's momentum decays between its visits. Cutting it off avoids subnormal numbers, which are slow.
        let flush = |x: T| if x.abs() < T::of(1e-30) { T::zero() } else { x };
        let runs = (
            self.ahead.lines.par_chunks_mut(RUN),
            self.push.lines.par_chunks_mut(RUN),
            self.gap.lines.par_chunks_mut(RUN),
        );
        runs.into_par_iter().for_each(|(ahead, push, gap)| {
            crate::simd::vectorised(
                arch,
                #[inline(always)]
                || {
                    for ((ahead, push), gap) in ahead.iter_mut().zip(push).zip(gap) {
                        for i in 0..TILE {
                            gap.0[i] = flush(keep * (gap.0[i] - push.0[i]));
                            push.0[i] = flush(momentum * push.0[i]);
                            ahead.0[i] += push.0[i];
                        }
                    }
                },
            );
        });
        Ok(())
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        for ((row, column), out) in out.indexed_iter_mut() {
            let [ahead, push, gap]: [f64; 3] =
                [&mut self.ahead, &mut self.push, &mut self.gap].map(|tiles| (*tiles.at(row, column)).into());
            *out = ahead - push + gap;
        }
        Ok(())
    }
}
