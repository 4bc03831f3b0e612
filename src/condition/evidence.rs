//! The log marginal likelihood of a solved model: −½ (yᵀA⁻¹y + log |A| + n log 2π), in the target's unit.
//!
//! Without a dense factor, log |A| is Vecchia's estimate, which the tree's preconditioner may have made already, or on
//! request that of Lanczos quadrature.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView1, Axis};
use rand::seq::SliceRandom;

use super::lanczos;
use super::variance::{is_dense, is_factorable};
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::observations::Observations;
use crate::progress::Stage;
use crate::random::Stream;
use crate::report::Report;
use crate::solver::{Context, Merge, NOISE_FLOOR, System};
use crate::vecchia;

/// The rows that Vecchia's estimate samples: at least, at most, and when it only has to give the error of the tree's.
const PROBES: [usize; 3] = [256, 1024, 64];

/// Whether a solve also finds the log marginal likelihood, and at what cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Evidence {
    None,
    /// At a small share of the solve's cost.
    Quick,
    /// From a dense factor where one is within reach, and otherwise at the cost of a few solves.
    Refined,
}

/// log |A|, and its standard error unless it is exact.
pub(super) type LogDeterminant = (f64, Option<f64>);

impl Evidence {
    /// `known` is the exact value, if an update has it. An unfinished solve without a factor has no log likelihood.
    pub(super) fn log_determinant(
        self,
        context: &Context<'_>,
        (system, merge): (&System, &Merge),
        report: &Report,
        known: Option<f64>,
    ) -> Result<Option<LogDeterminant>> {
        let factors = is_dense(system) || (self == Self::Refined && is_factorable(system));
        Ok(match (self, known.or(system.exact_log_determinant.get().copied())) {
            (Self::None, _) => None,
            (_, Some(known)) => Some((known, None)),
            _ if system.filter().is_some() => system.filter().map(|filter| {
                // An error of ε in each entry of K moves log |A| by about ε Σ 1/λ at most.
                let error = filter.sequence.model.error * system.noise.iter().map(|noise| noise.recip()).sum::<f64>();
                (filter.log_determinant(), (error > 0.0).then_some(error))
            }),
            _ if factors || system.factor.get().is_some() => {
                Some((context.factor(system, Stage::Solving, true)?.log_determinant(), None))
            }
            _ if !report.converged() => None,
            (Self::Refined, _) => {
                Some(lanczos::log_determinant(context, system).map(|(value, error)| (value, Some(error)))?)
            }
            (Self::Quick, _) => Some(by_vecchia(context, system, merge)?),
        })
    }
}

fn by_vecchia(context: &Context<'_>, system: &System, merge: &Merge) -> Result<LogDeterminant> {
    // Shuffle from the data's row order with a fixed seed, so that the estimates for two kernels have correlated errors.
    let mut order = vec![u32::MAX; merge.support.iter().max().map_or(0, |&last| last as usize + 1)];
    (0..).zip(&merge.support).for_each(|(row, &first)| order[first as usize] = row);
    order.retain(|&row| row != u32::MAX);
    order.shuffle(&mut Stream::Evidence.generator(0, 0));
    let of_tree = system.log_determinant.get();
    let count = if of_tree.is_some() { PROBES[2] } else { (system.len() / 48).clamp(PROBES[0], PROBES[1]) };
    let found = vecchia::log_determinant(context.matrix(system), &order, count, &mut |_| context.check_cancelled())?;
    Ok(match of_tree {
        // The tree's covers every row, from about as many predecessors, but is not corrected for their being few.
        Some(&(value, of_pooling)) => (value, Some(of_pooling.hypot(found.truncation_error))),
        None => (found.value, Some(found.sampling_error.hypot(found.truncation_error))),
    })
}

/// One target of a solved system.
pub(super) struct Fit<'a> {
    pub data: &'a Observations,
    pub values: &'a Hyperparameters,
    pub system: &'a System,
    pub merge: &'a Merge,
    /// The merged rows' centred targets, over σ.
    pub targets: &'a Array2<f64>,
    pub evidence: Evidence,
}

impl Fit<'_> {
    /// Writes the log marginal likelihood into the report. `rhs` is the right-hand side without its trend.
    pub fn add_to(
        &self,
        report: &mut Report,
        context: &Context<'_>,
        (rhs, weights): (ArrayView1<'_, f64>, ArrayView1<'_, f64>),
        (log_determinant, error): LogDeterminant,
    ) -> Result<()> {
        let mut fit = self.system.factor.get().map_or(rhs.dot(&weights), |factor| {
            let mut whitened = rhs.to_owned().insert_axis(Axis(1));
            factor.whiten(&mut whitened);
            whitened.pow2().sum()
        });
        // An iterative solve leaves a residual r, and then misses yᵀA⁻¹y by about αᵀr.
        let mut of_solve = report.residual * (rhs.dot(&rhs) * weights.dot(&weights) / rhs.len() as f64).sqrt();
        if self.evidence == Evidence::Refined && error.is_some() {
            let all = Vec::from_iter(0..self.system.len() as u32);
            let [rhs, column] = [rhs.view(), weights.view()].map(|values| values.insert_axis(Axis(1)));
            let residual = context.matrix(self.system).residual_at(&all, &rhs, &column)?.remove_axis(Axis(1));
            fit += weights.dot(&residual);
            // What is left is rᵀA⁻¹r, which the noise alone bounds.
            of_solve = (residual.pow2() / ndarray::aview1(&self.system.noise)).sum();
        }
        let constant = self.data.y.len() as f64 * (TAU * self.values.signal_variance).ln();
        let value = -0.5 * (fit + log_determinant + self.of_repeats() + constant);
        if value.is_finite() {
            report.log_marginal_likelihood = Some(value);
            report.log_marginal_likelihood_is_exact = Some(error.is_none());
            report.log_marginal_likelihood_error = Some(error.map_or(0.0, |error| 0.5 * error.hypot(of_solve)));
        }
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
}
