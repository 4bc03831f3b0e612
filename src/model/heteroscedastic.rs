//! Noise that varies: a second process g for the logarithm of its variance (after Kersting et al. 2007).
//!
//! A row's error when it is left out has the variance e^g + v, where v is the function's. The first round fits g to
//! the logarithms of the squared errors. Those after it are steps of Fisher's scoring, which match the variance itself
//! and so do not rest on the errors being normal.

use std::sync::Arc;

use super::posterior::Model;
use crate::condition::{Conditioned, Prior, Start};
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Inputs, Setting, Structure};
use crate::learn::learn;
use crate::likelihood::Likelihood;
use crate::local::{LeftOut, LocalBlocks};
use crate::observations::Observations;
use crate::solver::{Context, Options};

const ROUNDS: usize = 4;
/// The mean of −log χ²₁.
const LOG_BIAS: f64 = 1.27;

/// For every row, in order.
fn leave_one_out(context: &Context<'_>, data: &Observations, values: &Hyperparameters) -> Result<Vec<LeftOut>> {
    let size = if data.y.len() <= 1024 { 1024 } else { 384 };
    let mut found = LocalBlocks::new(context, data, values, size, usize::MAX)?.leave_one_out(context)?;
    found.sort_by_key(|own| own.row);
    Ok(found)
}

/// Gives the data its scales, and the model of their logarithm. `relearn` learns the hyperparameters under them.
pub(super) fn learn_noise_model(
    context: &Context<'_>,
    data: &mut Observations,
    values: &mut Hyperparameters,
    relearn: &dyn Fn(&Observations) -> Result<Hyperparameters>,
) -> Result<Arc<Model>> {
    let options = Options { best_effort: true, tolerance: None, ..context.options.auxiliary() };
    let context = &Context { options: &options, ..*context };
    let rows = data.y.len();
    let inputs = Inputs { trend: None, ..data.structure.inputs.clone() };
    let structure = Arc::new(Structure::new(data.structure.node.bare(), inputs)?);
    let settings = Settings { noise_variance: Setting::Free, prior_mean: Setting::Free, priors: true };
    let mut last: Option<Model> = None;
    for round in 0..ROUNDS {
        // A wild reading says little of the noise around it.
        let most = if data.likelihood == Likelihood::StudentT { 9.0 } else { 25.0 };
        let found = leave_one_out(context, data, values)?;
        let observe = |own: &LeftOut| {
            let noise = own.noise.max(0.05 * own.variance).max(1e-10 * values.signal_variance);
            let total = noise + own.variance;
            let ratio = own.error * own.error / total;
            let step = if round == 0 {
                (ratio + 1e-4).ln() + LOG_BIAS
            } else {
                (ratio.min(most) - 1.0) * (total / noise).min(2.0)
            };
            (noise.ln() + step, if round == 0 { 1.0 } else { (total / noise).powi(2) })
        };
        let (targets, scales) = found.iter().map(observe).unzip();
        let mut own = Observations { structure: structure.clone(), scales: Some(scales), ..data.with_targets(targets) };
        let learned = match &last {
            None => learn(context, &own, &settings, 0)?.0,
            Some(model) => {
                let mean = own.y.iter().sum::<f64>() / rows as f64;
                Hyperparameters {
                    noise_variance: model.values.noise_variance,
                    prior_mean: mean,
                    ..model.values.clone()
                }
            }
        };
        own.noise = Some(own.noise_or(learned.noise_variance).collect());
        own.scales = None;
        let start = last.as_ref().map(|model| Start::Near(&model.conditioned));
        let (conditioned, report) =
            Conditioned::plain(context, &own, &learned, Prior::draw(&own, &learned, 0, 0, 0), start)?;
        // In the end each row has the noise that the others predict for it, as a query will. Its own error would
        // flatter the fit, and the shared variance would be learned too small.
        let logarithms = if round == ROUNDS - 1 {
            leave_one_out(context, &own, &learned)?.iter().zip(&own.y).map(|(found, y)| y - found.error).collect()
        } else {
            conditioned.fitted(&own, &learned)
        };
        let variances: Vec<f64> = logarithms.into_iter().map(f64::exp).collect();
        let mean = variances.iter().sum::<f64>() / rows as f64;
        data.scales = Some(variances.iter().map(|own| own / mean).collect());
        values.noise_variance = mean;
        if round == 1 || round == ROUNDS - 1 {
            *values = relearn(data)?;
        }
        // From here on it gives the logarithm of the scales.
        own.y.iter_mut().for_each(|y| *y -= mean.ln());
        let learned = Hyperparameters { prior_mean: learned.prior_mean - mean.ln(), ..learned };
        last = Some(Model::new(own, settings.clone(), learned, conditioned, report));
    }
    Ok(last.expect("one round at least").into())
}
