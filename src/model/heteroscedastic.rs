//! Heteroscedastic noise: a second process g for the logarithm of its variance (after Kersting et al. 2007).
//!
//! A row's error e when it is left out has the variance e^g + v, where v is the function's. So e² is a Gamma regression
//! on g, which Fisher's scoring fits: each round regresses g on g + e²/(e^g + v) − 1, scaled by how much of the variance
//! is noise. That matches the variance itself. Regressing on log e² would match a typical error, which under heavy tails
//! is far smaller. The result is kept only if it predicts left-out rows clearly better than a constant noise.

use std::sync::Arc;

use super::held_out::HeldOut;
use super::posterior::Model;
use crate::condition::{Conditioned, LocalBlocks};
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Inputs, Setting, Structure};
use crate::learn::learn;
use crate::likelihood::{Normal, Site, WarpedLikelihood};
use crate::observations::Observations;
use crate::solver::{Context, NOISE_FLOOR, Options};

const ROUNDS: usize = 8;
/// The rounds that learn g's hyperparameters, and those after which the function's are learned again.
const LEARNING_ROUNDS: [usize; 3] = [0, 2, 5];
const RELEARNING_ROUNDS: [usize; 2] = [3, ROUNDS - 1];
/// The standard errors by which it must beat a constant noise.
const MARGIN: f64 = 2.0;
/// No row's noise variance is above the mean of this share of the squared errors, the largest.
const TOP_SHARE: f64 = 0.05;

/// The model of the logarithm of each row's noise variance over the shared one.
#[derive(Clone)]
pub(crate) struct NoiseModel {
    pub model: Arc<Model>,
    /// The most that this ratio may be. Models from format 4 have no such bound.
    pub cap: Option<f64>,
}

fn average(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The state of the Gamma regression.
struct Scoring {
    /// Each row's squared leave-one-out error, and the function's variance there.
    squares: Vec<f64>,
    variances: Vec<f64>,
    logarithms: Vec<f64>,
}

impl Scoring {
    fn take_errors(&mut self, data: &Observations, values: &Hyperparameters, cavities: &[Normal]) {
        self.squares = data.y.iter().zip(cavities).map(|(y, cavity)| (y - cavity.mean).powi(2)).collect();
        self.variances = cavities.iter().map(|cavity| cavity.variance + NOISE_FLOOR * values.signal_variance).collect();
    }

    /// Each row's pseudo-observation of g, and its relative noise variance. A squared error counts as at most `most`
    /// times its variance.
    fn readings(&self, most: f64) -> (Vec<f64>, Vec<f64>) {
        let reading = |((square, variance), logarithm): ((&f64, &f64), &f64)| {
            // A noise far below the function's variance cannot be seen.
            let noise = logarithm.exp().max(0.05 * variance);
            let total = noise + variance;
            (noise.ln() + ((square / total).min(most) - 1.0) * (total / noise).min(2.0), (total / noise).powi(2))
        };
        self.squares.iter().zip(&self.variances).zip(&self.logarithms).map(reading).unzip()
    }

    fn largest_variance(&self) -> f64 {
        let mut sorted = self.squares.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        average(&sorted[..(TOP_SHARE * sorted.len() as f64).ceil() as usize])
    }
}

/// Where a step of scoring from one g to another should end. Errors ten times too large ask for a rise of nine, and a
/// rise of ln 10 is what they need.
fn stepped(from: f64, to: f64) -> f64 {
    if to > from { from + (to - from).ln_1p() } else { to }
}

/// If a varying noise wins, gives each row its relative noise, replaces the values, and returns its model. `relearn`
/// learns the hyperparameters under some rows' noise.
pub(super) fn learn_noise_model(
    context: &Context<'_>,
    (data, values): (&mut Observations, &mut Hyperparameters),
    target: (WarpedLikelihood, &[f64]),
    relearn: &dyn Fn(&Observations) -> Result<Hyperparameters>,
) -> Result<Option<NoiseModel>> {
    // These solves are part of learning. The user's limits on passes are for the model's solve, which can resume.
    let options = Options { best_effort: true, tolerance: None, max_passes: None, ..context.options.auxiliary() };
    let context = &Context { options: &options, ..*context };
    let inputs = Inputs { trend: None, ..data.structure.inputs.clone() };
    let structure = Arc::new(Structure::new(data.structure.node.bare(), inputs)?);
    // A normal error's square over its variance has the variance 2, so a reading has about that much noise or more.
    let settings = Settings { noise_variance: Setting::Within(1.5, f64::MAX), prior_mean: Setting::Free, priors: true };
    // To a robust likelihood, an outlier says little of the noise around it.
    let most = if data.likelihood.model().is_robust() { 9.0 } else { f64::INFINITY };

    let constant = HeldOut::new(context, (data, values), target)?;
    let mut scoring = Scoring { squares: Vec::new(), variances: Vec::new(), logarithms: Vec::new() };
    scoring.take_errors(data, values, &constant.cavities);
    let least = if most.is_finite() { 0.0 } else { 0.1 * average(&scoring.squares) };
    scoring.logarithms = vec![values.noise_variance.max(least).max(f64::MIN_POSITIVE).ln(); data.len()];
    let (mut varied, mut fit, mut learned) = (data.clone(), values.clone(), values.clone());
    for round in 0..ROUNDS {
        let (targets, relative) = scoring.readings(most);
        let mut readings =
            Observations { structure: structure.clone(), relative_noise: Some(relative), ..data.with_targets(targets) };
        if LEARNING_ROUNDS.contains(&round) {
            learned = learn(context, &readings, &[], &settings, 0)?.0;
        }
        readings.fix_noise(learned.noise_variance);
        let cavities = LocalBlocks::linked(context, &readings, &learned)?.leave_one_out(context)?;

        // Each row has the noise that the others predict for it, as a query will. Its own error would flatter the fit.
        let largest = scoring.largest_variance().max(f64::MIN_POSITIVE);
        let predicted = |(cavity, &from): (&Normal, &f64)| stepped(from, cavity.mean).exp().min(largest);
        let noise: Vec<f64> = cavities.iter().zip(&scoring.logarithms).map(predicted).collect();
        let mean = average(&noise).max(f64::MIN_POSITIVE);
        varied.relative_noise = Some(noise.iter().map(|noise| noise / mean).collect());
        for ((from, cavity), row) in scoring.logarithms.iter_mut().zip(cavities).zip(readings.measurements(0.0)) {
            *from = stepped(*from, Site { target: row.y, noise: row.noise }.marginal(cavity).mean);
        }

        if round == 0 {
            fit.noise_variance = mean;
            let first = HeldOut::from_cavities(constant.cavities.clone(), (&varied, &fit), target);
            if constant.beats(context, &first, 0.0)? {
                return Ok(None);
            }
        }
        if !RELEARNING_ROUNDS.contains(&round) {
            continue;
        }
        fit = relearn(&varied)?;
        let held_out = HeldOut::new(context, (&varied, &fit), target)?;
        scoring.take_errors(&varied, &fit, &held_out.cavities);
        if round + 1 == ROUNDS && held_out.beats(context, &constant, MARGIN)? {
            // From here on the model gives the logarithm of the relative noise.
            readings.y.iter_mut().for_each(|y| *y -= mean.ln());
            learned.prior_mean -= mean.ln();
            let (conditioned, report) = Conditioned::mean(context, &readings, &learned, None)?;
            (*data, *values) = (varied, fit);
            let model = Arc::new(Model::new(readings, settings, learned, conditioned, report));
            return Ok(Some(NoiseModel { model, cap: Some(largest / mean) }));
        }
    }
    Ok(None)
}
