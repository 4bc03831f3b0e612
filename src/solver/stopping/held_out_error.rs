//! What the default stopping rule measures against: the exact posterior's own error on unseen data.
//!
//! Leaving row i out gives the error αᵢ vᵢ, where vᵢ = 1 / (A⁻¹)ᵢᵢ is its variance given the others. With a rough
//! kernel, a row's neighbours fix vᵢ. With a smooth one, further rows go on lowering it, many times over. So its
//! decrease from 64 neighbours to 256 is extrapolated to all n rows, so as to err towards a small vᵢ.

use ndarray::{Array1, ArrayRef2, ArrayView1};
use rand::RngExt;
use rayon::prelude::*;

use crate::columnwise::median;
use crate::error::Result;
use crate::points::{Neighbours, Points};
use crate::random::{Stream, mix, subset};
use crate::solver::context::Context;
use crate::solver::system::System;

/// The number of probes: rows sampled for these estimates.
const PROBES: usize = 256;
const NEIGHBOURS: usize = 64;
/// One in this many probes also gets four times the neighbours.
const WIDE_EVERY: usize = 16;

pub(crate) struct HeldOutError {
    pub probes: Vec<u32>,
    /// Test points near the training rows. The stopping rule tracks the predictions there.
    pub watched: Points,
    /// For each probe, the factor from its weight to its leave-one-out error.
    scales: Vec<f64>,
    /// The typical ‖w‖ of a prediction w·y from the neighbours, at least 1.
    pub amplification: f64,
    /// The typical variance of a row's latent value given the others, and that of its target.
    pub latent: f64,
    pub variance: f64,
    /// A target's variance given its 64 neighbours, divided by its variance given all other rows.
    pub smoothness: f64,
    /// The typical norm of a row of K.
    pub coupling: f64,
}

/// The result of conditioning one probe on its neighbours.
struct Probe {
    noise: f64,
    latent: f64,
    /// ‖w‖².
    gain: f64,
    /// The logarithm of the latent variance over that with four times the neighbours.
    fall: Option<f64>,
    /// Two of the neighbours, at random.
    pair: [usize; 2],
}

/// Typical query points: half of them beside a row, and half midway between two neighbours.
pub(crate) fn typical_queries(system: &System, count: usize, seed: u64) -> Points {
    let rows = subset(&mut Stream::Probes.generator(seed, 0), system.len(), count);
    let index = system.geometry.index();
    let pair = |(i, &row): (usize, &u32)| {
        let [j, k] = random_pair(&neighbours(system, index, row, NEIGHBOURS), row, seed);
        [if i % 2 == 0 { j } else { row as usize }, k]
    };
    beside(system, &rows, rows.par_iter().enumerate().map(pair).collect())
}

/// The relative residual at which a solve for h gives hᵀA⁻¹b to 2% of its own standard deviation.
///
/// The error is about ‖r‖ over the root of a row's variance given the others. That deviation is the root of
/// hᵀA⁻¹h, which is at least ‖h‖² over the norm of A.
pub(crate) fn tolerance_of_forms(context: &Context<'_>, system: &System) -> Result<f64> {
    let HeldOutError { variance, coupling, .. } = HeldOutError::new(context, system)?;
    let norm = coupling * (system.len() as f64).sqrt() + variance;
    Ok((0.02 * (variance / norm).sqrt()).clamp(1e-7, 1e-3))
}

fn neighbours(system: &System, index: &Neighbours, row: u32, count: usize) -> Vec<u32> {
    let mut rows = index.nearest(system.points(), row as usize, count);
    rows.retain(|&other| other != row);
    rows
}

fn random_pair(neighbours: &[u32], row: u32, seed: u64) -> [usize; 2] {
    let generator = &mut Stream::Probes.generator(seed, 1 + u64::from(row));
    [(); 2].map(|()| *neighbours.get(generator.random_range(0..neighbours.len().max(1))).unwrap_or(&row) as usize)
}

fn beside(system: &System, rows: &[u32], pairs: Vec<[usize; 2]>) -> Points {
    let points = system.points();
    let mut all = points.slice(0..0);
    for (&row, [j, k]) in rows.iter().zip(pairs) {
        all.append(&points.beside([row as usize, j, k], |input| mix(row.into(), input as u64) & 1 == 0));
    }
    system.embedding.project(&mut all);
    all
}

/// Extrapolates the log of the latent variance with 256 neighbours over that with all rows. `fall` is the same log
/// ratio from 64 neighbours to 256. A small one decays with each quadrupling, as the nearest rows screen the others,
/// and a large one grows.
fn further_fall(fall: f64, rows: usize) -> f64 {
    let quadruplings = (rows as f64 / (4 * NEIGHBOURS) as f64).log(4.0).max(0.0);
    let trend = (0.5 + fall).min(1.5);
    (0..16).map(|step| fall * trend.powi(step + 1) * (quadruplings - f64::from(step)).clamp(0.0, 1.0)).sum()
}

impl HeldOutError {
    pub fn new(context: &Context<'_>, system: &System) -> Result<Self> {
        let n = system.len();
        let seed = context.seed;
        let matrix = context.matrix(system);
        let probes = subset(&mut Stream::Probes.generator(seed, 0), n, PROBES);
        let index = system.geometry.index();
        let examine = |(i, &row): (usize, &u32)| {
            let given = |rows: &[u32]| matrix.condition(matrix.points, row as usize, rows);
            let near = neighbours(system, index, row, NEIGHBOURS);
            let local = given(&near)?;
            let wide =
                (i % WIDE_EVERY == 0).then(|| given(&neighbours(system, index, row, 4 * NEIGHBOURS))).transpose()?;
            Ok(Probe {
                noise: system.noise[row as usize],
                latent: local.variance,
                gain: local.weights.dot(&local.weights),
                fall: wide.map(|wide| ((local.variance + 1e-15) / (wide.variance + 1e-15)).ln().max(0.0)),
                pair: random_pair(&near, row, seed),
            })
        };
        let found: Vec<Probe> = probes.par_iter().enumerate().map(examine).collect::<Result<_>>()?;
        let mean = |values: Array1<f64>| values.mean().unwrap_or(0.0);
        let fall = mean(found.iter().filter_map(|probe| probe.fall).collect());
        let further = further_fall(fall, n);
        let typical = |fall: f64| median(found.iter().map(|probe| probe.noise + probe.latent * (-fall).exp()));
        let variance = typical(fall + 0.5 * further);

        // A few very noisy rows must not loosen the rule for all.
        let usual_noise = median(found.iter().map(|probe| probe.noise));
        let scale = |probe: &Probe| {
            let latent = probe.latent * (-fall - further).exp();
            ((latent + probe.noise) * (latent + probe.noise.min(usual_noise))).sqrt()
        };
        // Every check predicts at the watched points, which must cost a small part of a pass.
        let step = (PROBES * 16).div_ceil(n.max(PROBES));
        let rows: Vec<u32> = probes.iter().copied().step_by(step).collect();
        let watched = beside(system, &rows, found.iter().step_by(step).map(|probe| probe.pair).collect());
        let some = matrix.points.select(&probes);
        let squares = matrix.host.gram(system.covariance, &some, &some).pow2().sum() / some.len() as f64;
        Ok(Self {
            watched,
            scales: found.iter().map(scale).collect(),
            amplification: mean(found.iter().map(|probe| probe.gain).collect()).max(1.0).sqrt(),
            latent: median(found.iter().map(|probe| probe.latent)) * (-fall - 0.5 * further).exp(),
            variance,
            smoothness: typical(0.0) / variance,
            coupling: (1.0 + (squares - 1.0).max(0.0) * n as f64 / some.len() as f64).sqrt(),
            probes,
        })
    }

    /// Each column's RMS error on unseen data, given its weights on the probes.
    pub fn held_out_errors(&self, weights: &ArrayRef2<f64>) -> Array1<f64> {
        let error = |column: ArrayView1<'_, f64>| {
            let mut errors: Vec<f64> =
                column.iter().zip(&self.scales).map(|(weight, scale)| (weight * scale).powi(2)).collect();
            // Cap at the 99th percentile, so that one outlier among the probes does not loosen the rule.
            errors.sort_by(f64::total_cmp);
            let cap = errors[(errors.len() - 1) * 99 / 100];
            (errors.iter().map(|error| error.min(cap)).sum::<f64>() / errors.len() as f64).sqrt()
        };
        weights.columns().into_iter().map(error).collect()
    }
}
