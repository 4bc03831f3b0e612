//! Heteroscedastic noise: a second process g for the logarithm of its variance (after Kersting et al. 2007).
//!
//! A row's error when it is left out has the variance e^g + v, where v is the function's. The first round fits g to
//! the logarithms of the squared errors. Those after it are steps of Fisher's scoring, which match the variance itself
//! and so do not rest on the errors being normal.

use std::sync::Arc;

use super::posterior::Model;
use crate::condition::{Conditioned, LeftOut, LocalBlocks, Start};
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Inputs, Setting, Structure};
use crate::learn::learn;
use crate::observations::Observations;
use crate::solver::{Context, NOISE_FLOOR, Options};

const ROUNDS: usize = 4;
/// The mean of −log χ²₁.
const LOG_BIAS: f64 = 1.27;

/// Each row's leave-one-out prediction within its block, in the data's order.
fn leave_one_out(context: &Context<'_>, data: &Observations, values: &Hyperparameters) -> Result<Vec<LeftOut>> {
    let size = if data.y.len() <= 1024 { 1024 } else { 384 };
    let mut found = LocalBlocks::new(context, data, values, size, usize::MAX)?.leave_one_out(context)?;
    found.sort_by_key(|left_out| left_out.row);
    Ok(found)
}

/// Gives each row its relative noise, and returns the model of the logarithm of that. `relearn` learns the
/// hyperparameters under it.
pub(super) fn learn_noise_model(
    context: &Context<'_>,
    data: &mut Observations,
    values: &mut Hyperparameters,
    relearn: &dyn Fn(&Observations) -> Result<Hyperparameters>,
) -> Result<Arc<Model>> {
    // These solves are part of learning. The user's limits on passes are for the model's solve, which can resume.
    let options = Options { best_effort: true, tolerance: None, max_passes: None, ..context.options.auxiliary() };
    let context = &Context { options: &options, ..*context };
    let average = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let inputs = Inputs { trend: None, ..data.structure.inputs.clone() };
    let structure = Arc::new(Structure::new(data.structure.node.bare(), inputs)?);
    let settings = Settings { noise_variance: Setting::Free, prior_mean: Setting::Free, priors: true };
    // The cap on a squared error over its variance. An outlier says little of the noise around it.
    let cap = if data.likelihood.model().is_robust() { 9.0 } else { 25.0 };
    let mut last: Option<Model> = None;
    for round in 0..ROUNDS {
        // Each row gives a pseudo-observation of g, with a relative noise variance.
        let observe = |row: LeftOut| {
            let noise = row.noise.max(0.05 * row.variance).max(NOISE_FLOOR * values.signal_variance);
            let total = noise + row.variance;
            let ratio = row.error * row.error / total;
            match round {
                0 => (noise.ln() + ((ratio + 1e-4).ln() + LOG_BIAS), 1.0),
                _ => (noise.ln() + (ratio.min(cap) - 1.0) * (total / noise).min(2.0), (total / noise).powi(2)),
            }
        };
        let (targets, relative) = leave_one_out(context, data, values)?.into_iter().map(observe).unzip();
        let mut readings =
            Observations { structure: structure.clone(), relative_noise: Some(relative), ..data.with_targets(targets) };
        let mut learned = match &last {
            None => learn(context, &readings, &[], &settings, 0)?.0,
            Some(model) => Hyperparameters { prior_mean: average(&readings.y), ..model.values.clone() },
        };
        readings.fix_noise(learned.noise_variance);
        let start = last.as_ref().map(|model| Start::Near(&model.conditioned));
        let (conditioned, report) = Conditioned::mean(context, &readings, &learned, start)?;
        // In the end each row has the noise that the others predict for it, as a query will. Its own error would
        // flatter the fit, and the shared variance would be learned too small.
        let logarithms = if round == ROUNDS - 1 {
            leave_one_out(context, &readings, &learned)?.iter().zip(&readings.y).map(|(row, y)| y - row.error).collect()
        } else {
            conditioned.fitted(&readings, &learned)
        };
        let variances: Vec<f64> = logarithms.into_iter().map(f64::exp).collect();
        let mean = average(&variances);
        data.relative_noise = Some(variances.iter().map(|variance| variance / mean).collect());
        values.noise_variance = mean;
        if round == 1 || round == ROUNDS - 1 {
            *values = relearn(data)?;
        }
        // From here on the model gives the logarithm of the relative noise.
        readings.y.iter_mut().for_each(|y| *y -= mean.ln());
        learned.prior_mean -= mean.ln();
        last = Some(Model::new(readings, settings.clone(), learned, conditioned, report));
    }
    Ok(last.expect("one round at least").into())
}
