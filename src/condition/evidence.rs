//! The log marginal likelihood of a solved model: −½ (yᵀA⁻¹y + log |A| + n log 2π), in the target's unit.
//!
//! Without a dense factor, log |A| is estimated. It is the sum of each row's log variance given those before it in a
//! random order, so a sample of rows stands for all, and each is given only its most informative predecessors.
//! The tree's preconditioner has done the same for every row.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView1, Axis};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::observations::Observations;
use crate::points::ranges;
use crate::progress::Stage;
use crate::random::Stream;
use crate::report::Report;
use crate::solver::{Context, Merge, NOISE_FLOOR, System};

/// Up to this many rows are factored for this alone.
const FACTORED_ROWS: usize = 2048;
/// A row is given this many of the highest covariance, and this many from anywhere.
const NEAR_ROWS: usize = 80;
const FAR_ROWS: usize = 16;

pub(super) struct Evidence<'a> {
    pub data: &'a Observations,
    pub values: &'a Hyperparameters,
    pub system: &'a System,
    pub merge: &'a Merge,
    /// The merged rows', over σ.
    pub targets: &'a Array2<f64>,
}

impl Evidence<'_> {
    /// `solved` is the right-hand side without its trend, and its weights.
    pub fn add_to(
        &self,
        report: &mut Report,
        context: &Context<'_>,
        solved: (ArrayView1<'_, f64>, ArrayView1<'_, f64>),
        log_determinant: Option<f64>,
    ) -> Result<()> {
        let system = self.system;
        let (fit, exact) = match log_determinant {
            None if system.factor.get().is_some() || system.len() <= FACTORED_ROWS => {
                let factor = context.factor(system, Stage::Solving, false)?;
                let mut whitened = solved.0.to_owned().insert_axis(Axis(1));
                factor.whiten(&mut whitened);
                (whitened.pow2().sum(), Some(factor.log_determinant()))
            }
            // An unfinished solve does not give the first term.
            None if !report.converged() => return Ok(()),
            known => (solved.0.dot(&solved.1), known),
        };
        let log_determinant =
            exact.or(system.log_determinant.get().copied()).map_or_else(|| self.estimate(context), Ok)?;
        system.log_determinant.get_or_init(|| log_determinant);
        let constant = self.data.y.len() as f64 * (TAU * self.values.signal_variance).ln();
        let value = -0.5 * (fit + log_determinant + self.of_repeats() + constant);
        report.log_marginal_likelihood = value.is_finite().then_some(value);
        report.log_marginal_likelihood_is_exact = value.is_finite().then_some(exact.is_some());
        report.seconds = context.clock.seconds();
        Ok(())
    }

    /// What the first two terms of all the rows have beyond those of the merged ones.
    fn of_repeats(&self) -> f64 {
        let Hyperparameters { signal_variance, noise_variance, prior_mean, .. } = *self.values;
        if self.system.len() == self.data.y.len() {
            return 0.0;
        }
        let rows = self.data.y.iter().zip(self.data.noise_or(noise_variance)).zip(&self.merge.position);
        let each = rows.map(|((y, noise), &merged)| {
            let noise = (noise / signal_variance).max(NOISE_FLOOR);
            ((y - prior_mean) / signal_variance.sqrt() - self.targets[(merged as usize, 0)]).powi(2) / noise
                + noise.ln()
        });
        each.sum::<f64>() - self.system.noise.iter().map(|noise| noise.ln()).sum::<f64>()
    }

    fn estimate(&self, context: &Context<'_>) -> Result<f64> {
        let matrix = context.matrix(self.system);
        let n = matrix.len();
        // The order is one of the data's rows, so that two kernels' estimates share their luck.
        let mut order: Vec<u32> = (0..n as u32).collect();
        order.sort_by_key(|&row| self.merge.support[row as usize]);
        order.shuffle(&mut Stream::Evidence.generator(0, 0));
        let count = (n / 48).clamp(256, 1024);
        let places: Vec<usize> = (0..count).map(|probe| (2 * probe + 1) * n / (2 * count)).collect();
        let gain = |places: &[usize]| {
            let probes = matrix.points.select(&places.iter().map(|&place| order[place]).collect::<Vec<_>>());
            let mut best = vec![Vec::<(f64, u32)>::new(); places.len()];
            for run in ranges(places[places.len() - 1], 2048) {
                let earlier = &order[run.clone()];
                let values = matrix.host.gram(matrix.space.covariance, &probes, &matrix.points.select(earlier));
                for ((best, values), &place) in best.iter_mut().zip(values.rows()).zip(places) {
                    let bar = best.get(NEAR_ROWS - 1).map_or(0.0, |last| last.0);
                    let offered = run
                        .clone()
                        .zip(values)
                        .filter(|&(at, value)| (FAR_ROWS..place).contains(&at) && value.abs() > bar);
                    best.extend(offered.map(|(at, value)| (value.abs(), order[at])));
                    if best.len() >= NEAR_ROWS {
                        best.select_nth_unstable_by(NEAR_ROWS - 1, |a, b| b.0.total_cmp(&a.0));
                        best.truncate(NEAR_ROWS);
                    }
                }
            }
            let each = best.iter().zip(places).enumerate().map(|(i, (best, &place))| {
                let rows: Vec<u32> =
                    best.iter().map(|own| own.1).chain(order[..FAR_ROWS.min(place)].iter().copied()).collect();
                Ok((matrix.condition(&probes, i, &rows)?.variance / matrix.noise[order[place] as usize]).ln_1p())
            });
            each.sum::<Result<f64>>()
        };
        let mut total = 0.0;
        for some in places.chunks(256) {
            context.check_cancelled()?;
            total += some.par_chunks(16).map(gain).collect::<Result<Vec<_>>>()?.iter().sum::<f64>();
        }
        Ok(matrix.noise.iter().map(|noise| noise.ln()).sum::<f64>() + total * n as f64 / count as f64)
    }
}
