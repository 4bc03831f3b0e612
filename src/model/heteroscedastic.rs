//! Heteroscedastic noise: a second process g for the logarithm of its variance (after Kersting et al. 2007).
//!
//! A row's error e when it is left out has the variance e^g + v, where v is the function's. So e² is a Gamma regression
//! on g, which Fisher's scoring fits: each round regresses g on g + e²/(e^g + v) − 1, scaled by how much of the variance
//! is noise. That matches the variance itself. Regressing on log e² would match a typical error, which under heavy tails
//! is far smaller.
//!
//! One large error raises g all around it, so leaving its row out of the last regression does not hide it. Each row's
//! noise is therefore predicted from other folds of rows. Part of the noise may stay constant, if that predicts better,
//! and the result is kept only if it clearly beats a noise that is constant altogether.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::held_out::HeldOut;
use super::posterior::Model;
use crate::condition::{Conditioned, LocalBlocks};
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Inputs, Setting, Structure};
use crate::learn::learn;
use crate::likelihood::{Measurement, Normal, Site, WarpedLikelihood};
use crate::observations::Observations;
use crate::random::mix;
use crate::solver::{Context, NOISE_FLOOR, Options};

const ROUNDS: usize = 8;
/// The rounds that learn g's hyperparameters, and the one after which the function's are learned again.
const LEARNING_ROUNDS: [usize; 3] = [0, 2, 5];
const RELEARNING_ROUND: usize = 3;
const FOLDS: usize = 5;
/// The shares of the noise that are tried as its constant part.
const FLOORS: [f64; 5] = [0.0, 0.03, 0.1, 0.3, 0.6];
/// Fewer rows cannot show how their noise varies.
const LEAST_ROWS: usize = 30;
/// The standard errors by which it must beat a constant noise.
const MARGIN: f64 = 2.0;
/// No row's noise variance is above the mean of this share of the squared errors, the largest.
const TOP_SHARE: f64 = 0.05;

/// The model of g, for a row's noise variance over the shared one.
#[derive(Clone)]
pub(crate) struct NoiseModel {
    pub model: Arc<Model>,
    /// Models from format 4 have none, and that ratio is e^g.
    pub limits: Option<NoiseLimits>,
}

/// The ratio is floor + (1 − floor) · min(e^g, cap).
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct NoiseLimits {
    floor: f64,
    cap: f64,
}

impl NoiseLimits {
    pub fn ratio(self, logarithm: f64) -> f64 {
        self.floor + (1.0 - self.floor) * logarithm.exp().min(self.cap)
    }

    pub fn is_sound(self) -> bool {
        (0.0..1.0).contains(&self.floor) && self.cap > 0.0
    }
}

fn average(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The Gamma regression of the squared errors.
struct Regression<'a> {
    context: &'a Context<'a>,
    /// The rows, under g's kernel.
    rows: Observations,
    /// Each row's squared leave-one-out error, and the function's variance there.
    squares: Vec<f64>,
    variances: Vec<f64>,
    /// A squared error counts as at most this many times its variance.
    most: f64,
}

impl Regression<'_> {
    fn take_errors(&mut self, values: &Hyperparameters, cavities: &[Normal]) {
        self.squares = self.rows.y.iter().zip(cavities).map(|(y, cavity)| (y - cavity.mean).powi(2)).collect();
        self.variances = cavities.iter().map(|cavity| cavity.variance + NOISE_FLOOR * values.signal_variance).collect();
    }

    /// The pseudo-observations of g, about these values of it. A row that is `hidden` has a huge noise.
    fn readings(&self, logarithms: &[f64], hidden: impl Fn(usize) -> bool) -> Observations {
        let reading = |(row, &logarithm): (usize, &f64)| {
            // A noise far below the function's variance cannot be seen.
            let noise = logarithm.exp().max(0.05 * self.variances[row]);
            let total = noise + self.variances[row];
            let step = ((self.squares[row] / total).min(self.most) - 1.0) * (total / noise).min(2.0);
            if hidden(row) { (logarithm, 1e6) } else { (noise.ln() + step, (total / noise).powi(2)) }
        };
        let (targets, relative) = logarithms.iter().enumerate().map(reading).unzip();
        Observations { relative_noise: Some(relative), ..self.rows.with_targets(targets) }
    }

    /// One round of scoring. It returns each row's g as the other rows' readings give it.
    fn step(&self, logarithms: &mut [f64], readings: &Observations, values: &Hyperparameters) -> Result<Vec<f64>> {
        // Errors ten times too large ask for a rise of nine, and a rise of ln 10 is what they need.
        let stepped = |from: f64, to: f64| if to > from { from + (to - from).ln_1p() } else { to };
        let cavities = LocalBlocks::linked(self.context, readings, values)?.leave_one_out(self.context)?;
        let each = logarithms.iter_mut().zip(cavities).zip(readings.measurements(values.noise_variance));
        let step = |((from, cavity), row): ((&mut f64, Normal), Measurement)| {
            let left_out = stepped(*from, cavity.mean);
            *from = stepped(*from, Site { target: row.y, noise: row.noise }.marginal(cavity).mean);
            left_out
        };
        Ok(each.map(step).collect())
    }

    /// Each row's g from a regression that starts at a constant and never sees that row's fold.
    fn out_of_fold(&self, start: f64, values: &Hyperparameters) -> Result<Vec<f64>> {
        let mut found = vec![start; self.rows.len()];
        for fold in 0..FOLDS as u64 {
            let hidden = |row: usize| mix(self.context.seed, row as u64) % FOLDS as u64 == fold;
            let mut logarithms = vec![start; found.len()];
            for _ in 0..ROUNDS {
                let readings = self.readings(&logarithms, hidden);
                self.step(&mut logarithms, &readings, values)?;
            }
            (0..found.len()).filter(|&row| hidden(row)).for_each(|row| found[row] = logarithms[row]);
        }
        Ok(found)
    }

    /// The mean noise variance under these values of g, and the limits with no floor.
    fn level(&self, logarithms: &[f64]) -> (f64, NoiseLimits) {
        let mut sorted = self.squares.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let largest = average(&sorted[..(TOP_SHARE * sorted.len() as f64).ceil() as usize]).max(f64::MIN_POSITIVE);
        let noise = Vec::from_iter(logarithms.iter().map(|logarithm| logarithm.exp().min(largest)));
        let mean = average(&noise).max(f64::MIN_POSITIVE);
        (mean, NoiseLimits { floor: 0.0, cap: largest / mean })
    }
}

/// If a varying noise wins, gives each row its relative noise, replaces the values, and returns its model. `relearn`
/// learns the hyperparameters under some rows' noise.
pub(super) fn learn_noise_model(
    context: &Context<'_>,
    (data, values): (&mut Observations, &mut Hyperparameters),
    target: (WarpedLikelihood, &[f64]),
    relearn: &dyn Fn(&Observations) -> Result<Hyperparameters>,
) -> Result<Option<NoiseModel>> {
    if data.len() < LEAST_ROWS {
        return Ok(None);
    }
    // These solves are part of learning. The user's limits on passes are for the model's solve, which can resume.
    let options = Options { best_effort: true, tolerance: None, max_passes: None, ..context.options.auxiliary() };
    let context = &Context { options: &options, ..*context };
    let inputs = Inputs { trend: None, ..data.structure.inputs.clone() };
    let structure = Arc::new(Structure::new(data.structure.node.bare(), inputs)?);
    // A normal error's square over its variance has the variance 2, so a reading has about that much noise or more.
    let settings = Settings { noise_variance: Setting::Within(1.5, f64::MAX), prior_mean: Setting::Free, priors: true };
    // To a robust likelihood, an outlier says little of the noise around it.
    let most = if data.likelihood.model().is_robust() { 9.0 } else { f64::INFINITY };
    let rows = Observations { structure, ..data.clone() };
    let mut regression = Regression { context, rows, squares: Vec::new(), variances: Vec::new(), most };
    let under = |logarithms: &[f64], (mean, limits): (f64, NoiseLimits)| {
        let ratios = logarithms.iter().map(|logarithm| limits.ratio(logarithm - mean.ln()));
        Observations { relative_noise: Some(ratios.collect()), ..data.clone() }
    };
    // The score of a noise, with the function's predictions held.
    let score = |held_out: &HeldOut, logarithms: &[f64], level: (f64, NoiseLimits)| {
        let values = Hyperparameters { noise_variance: level.0, ..values.clone() };
        HeldOut::from_cavities(held_out.cavities.clone(), (&under(logarithms, level), &values), target)
    };

    let constant = HeldOut::new(context, (data, values), target)?;
    regression.take_errors(values, &constant.cavities);
    let least = if most.is_finite() { 0.0 } else { 0.1 * average(&regression.squares) };
    let start = values.noise_variance.max(least).max(f64::MIN_POSITIVE).ln();
    let mut logarithms = vec![start; data.len()];
    let (mut learned, mut latest) = (values.clone(), None);
    for round in 0..ROUNDS {
        let readings = regression.readings(&logarithms, |_| false);
        if LEARNING_ROUNDS.contains(&round) {
            learned = learn(context, &readings, &[], &settings, 0)?.0;
        }
        let left_out = regression.step(&mut logarithms, &readings, &learned)?;
        let level = regression.level(&left_out);
        if round == 0 && !score(&constant, &left_out, level).beats(context, &constant, 0.0)? {
            return Ok(None);
        }
        if round == RELEARNING_ROUND {
            let varied = under(&left_out, level);
            let fit = relearn(&varied)?;
            let held_out = HeldOut::new(context, (&varied, &fit), target)?;
            regression.take_errors(&fit, &held_out.cavities);
            latest = Some(held_out);
        }
    }

    let unseen = regression.out_of_fold(start, &learned)?;
    let (mean, limits) = regression.level(&unseen);
    let loss = |floor: f64| {
        score(latest.as_ref().unwrap_or(&constant), &unseen, (mean, NoiseLimits { floor, ..limits })).loss()
    };
    let floor = FLOORS.map(|floor| (floor, loss(floor))).into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
    let limits = NoiseLimits { floor: floor.map_or(0.0, |best| best.0), ..limits };
    let varied = under(&unseen, (mean, limits));
    let fit = relearn(&varied)?;
    if !HeldOut::new(context, (&varied, &fit), target)?.beats(context, &constant, MARGIN)? {
        return Ok(None);
    }
    (*data, *values) = (varied, fit);

    // From here on the model gives the logarithm of the noise over its mean.
    let mut readings = regression.readings(&logarithms, |_| false);
    readings.y.iter_mut().for_each(|y| *y -= mean.ln());
    learned.prior_mean -= mean.ln();
    readings.fix_noise(learned.noise_variance);
    let (conditioned, report) = Conditioned::mean(context, &readings, &learned, None)?;
    let model = Arc::new(Model::new(readings, settings, learned, conditioned, report));
    Ok(Some(NoiseModel { model, limits: Some(limits) }))
}
