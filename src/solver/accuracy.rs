//! The default stopping rule: how small a residual leaves predictions within 1% of exact.
//!
//! A residual r moves the prediction at x by w(x)·r, where w(x) = A⁻¹k(X, x). That is about
//! rms(r) · ‖w‖. The yardstick is the exact posterior's own error on unseen data, which leaving one
//! row out estimates as αᵢ / (A⁻¹)ᵢᵢ. Both ‖w‖ and (A⁻¹)ᵢᵢ depend mostly on a row's neighbours, so a
//! few hundred small factorisations give them. The rule tightens by itself as the noise shrinks,
//! where a fixed relative residual would stop too early.

use ndarray::{Array1, Array2, ArrayRef2};
use rayon::prelude::*;

use super::context::Context;
use super::system::System;
use crate::error::Result;
use crate::random::{Stream, subset};

/// Rows that stand for all in estimates.
const PROBES: usize = 256;
const NEIGHBOURS: usize = 64;
/// The residual's share of the held-out error.
const SHARE: f64 = 0.006;
/// A sample's error adds to its own spread in quadrature, so it may be larger than the mean's.
pub(super) const SAMPLE_SLACK: f64 = 5.0;

pub(super) struct Accuracy {
    pub probes: Vec<u32>,
    /// 1 / (A⁻¹)ᵢᵢ at each probe: the variance of its target given the others.
    variances: Vec<f64>,
    /// The typical ‖w‖, at least 1.
    amplification: f64,
}

impl Accuracy {
    pub fn new(context: &Context<'_>, system: &System) -> Result<Self> {
        let probes = subset(&mut Stream::Probes.generator(context.seed, 0), system.len(), PROBES);
        let matrix = context.matrix(system);
        let examine = |&probe: &u32| {
            let mut rows = system.geometry.nearest(system.points(), probe as usize, NEIGHBOURS);
            rows.retain(|&row| row != probe);
            rows.push(probe);
            let mut column = Array2::from_shape_fn((rows.len(), 1), |(i, _)| f64::from(i + 1 == rows.len()));
            matrix.factor(&rows)?.solve(&mut column);
            let variance = column[(rows.len() - 1, 0)].recip();
            Ok((variance, column.iter().map(|entry| (entry * variance).powi(2)).sum::<f64>() - 1.0))
        };
        let (variances, gains): (Vec<f64>, Vec<f64>) = probes.par_iter().map(examine).collect::<Result<_>>()?;
        Ok(Self { amplification: (gains.iter().sum::<f64>() / gains.len() as f64).max(1.0).sqrt(), probes, variances })
    }

    /// The median of the variances, relative to σ². f32 cannot resolve a very small one.
    pub fn typical_variance(&self) -> f64 {
        *self.variances.clone().select_nth_unstable_by(self.variances.len() / 2, f64::total_cmp).1
    }

    /// The residual norm that each column may have, given its weights on the probes, among this many rows.
    pub fn allowed(&self, weights: &ArrayRef2<f64>, rows: usize) -> Array1<f64> {
        let allowed = |column: ndarray::ArrayView1<'_, f64>| {
            let mut errors: Vec<f64> =
                column.iter().zip(&self.variances).map(|(weight, variance)| (weight * variance).powi(2)).collect();
            // One outlier among the probes must not loosen the rule for all.
            errors.sort_by(f64::total_cmp);
            let cap = errors[(errors.len() - 1) * 99 / 100];
            let mean_square = errors.iter().map(|error| error.min(cap)).sum::<f64>() / errors.len() as f64;
            SHARE * (mean_square * rows as f64).sqrt() / self.amplification
        };
        weights.columns().into_iter().map(allowed).collect()
    }
}
