//! The log marginal likelihood of a solved model: −½ (yᵀA⁻¹y + log |A| + n log 2π), in the target's unit.
//!
//! Without a dense factor, log |A| is Vecchia's estimate, which the tree's preconditioner may have made already.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView1, Axis};
use rand::seq::SliceRandom;

use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::observations::Observations;
use crate::progress::Stage;
use crate::random::Stream;
use crate::report::Report;
use crate::solver::{Context, Merge, NOISE_FLOOR, System};
use crate::vecchia;

/// Up to this many rows, A is factored just to get the exact log marginal likelihood.
const FACTORED_ROWS: usize = 2048;

pub(super) struct Evidence<'a> {
    pub data: &'a Observations,
    pub values: &'a Hyperparameters,
    pub system: &'a System,
    pub merge: &'a Merge,
    /// The merged rows' centred targets, over σ.
    pub targets: &'a Array2<f64>,
}

impl Evidence<'_> {
    /// Writes the log marginal likelihood into the report. `solved` is the right-hand side without its trend, and its
    /// weights.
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

    /// The correction to yᵀA⁻¹y + log |A| for rows that were merged.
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
        // Shuffle from the data's row order with a fixed seed, so that the estimates for two kernels have correlated
        // errors.
        let mut order: Vec<u32> = (0..self.system.len() as u32).collect();
        order.sort_by_key(|&row| self.merge.support[row as usize]);
        order.shuffle(&mut Stream::Evidence.generator(0, 0));
        vecchia::log_determinant(context.matrix(self.system), &order, &mut |_| context.check_cancelled())
    }
}
