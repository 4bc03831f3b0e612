//! Heteroscedastic noise: a second process g for the logarithm of its variance (after Kersting et al. 2007).
//!
//! A row's error e when it is left out has the variance e^g + v, where v is the function's. So e² is a Gamma regression
//! on g, which Fisher's scoring fits: each round regresses g on g + e²/(e^g + v) − 1, scaled by how much of the variance
//! is noise. That matches the variance itself. Regressing on log e² would match a typical error, which under heavy tails
//! is far smaller.
//!
//! One large error raises g all around it, and its row also spoils its neighbours' predictions, so leaving that row out
//! of the last regression does not hide it. Each row's noise is therefore predicted from other folds of rows, whose
//! errors are found without it. Part of the noise stays constant, unless less predicts clearly better, and the result is
//! kept only if it clearly beats a noise that is constant altogether.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::held_out::HeldOut;
use super::posterior::Model;
use crate::condition::{Conditioned, LocalBlocks};
use crate::dense::DENSE_ROWS;
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Inputs, Leaf, Node, Setting, Structure, Warping};
use crate::learn::learn;
use crate::likelihood::{Measurement, Normal, Site, WarpedLikelihood};
use crate::observations::Observations;
use crate::random::mix;
use crate::solver::{Context, NOISE_FLOOR, Options};

const ROUNDS: usize = 8;
/// The rounds that learn g's hyperparameters.
const LEARNING_ROUNDS: [usize; 3] = [0, 2, 5];
const FOLDS: usize = 5;
/// A row whose noise is this many times the signal is as good as absent.
const HIDDEN: f64 = 1e6;
/// The shares of the noise that are tried as its constant part.
const FLOORS: [f64; 5] = [0.6, 0.3, 0.1, 0.03, 0.0];
/// Fewer rows cannot show how their noise varies.
const LEAST_ROWS: usize = 30;
const COARSE_ROWS: usize = 8 * DENSE_ROWS;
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
#[derive(Clone)]
struct Regression<'a> {
    context: &'a Context<'a>,
    /// The rows, under g's kernel.
    rows: Observations,
    /// Each row's squared leave-one-out error, and the function's variance there, both times its weight.
    squares: Vec<f64>,
    variances: Vec<f64>,
    /// The constant noise variance that those were found under.
    constant: f64,
    /// A squared error counts as at most this many times its variance.
    most: f64,
    /// Whether g gets coarse blocks, as suits the many inputs of a table, or rows so many that each has enough close by.
    is_coarse: bool,
}

impl Regression<'_> {
    fn take_errors(&mut self, values: &Hyperparameters, cavities: &[Normal]) {
        let of_row = |(row, cavity): (usize, &Normal)| {
            let weight = self.rows.weight(row);
            (
                weight * (self.rows.y[row] - cavity.mean).powi(2),
                weight * (cavity.variance + NOISE_FLOOR * values.signal_variance),
            )
        };
        (self.squares, self.variances) = cavities.iter().enumerate().map(of_row).unzip();
    }

    /// The pseudo-observations of g, about these values of it. A row that is `hidden` has a huge noise.
    fn readings(&self, logarithms: &[f64], hidden: impl Fn(usize) -> bool) -> Observations {
        let reading = |(row, &logarithm): (usize, &f64)| {
            // Where the noise is below the constant, the function errs less than that model says. One part of its error
            // is noise and one is not, so the whole falls about as the root of the noise variance.
            let variance = self.variances[row] * (logarithm.exp() / self.constant).sqrt().clamp(0.01, 1.0);
            // A noise far below the function's variance cannot be seen.
            let noise = logarithm.exp().max(0.05 * variance);
            let total = noise + variance;
            let step = ((self.squares[row] / total).min(self.most) - 1.0) * (total / noise).min(2.0);
            if hidden(row) { (logarithm, HIDDEN) } else { (noise.ln() + step, (total / noise).powi(2)) }
        };
        let (targets, relative) = logarithms.iter().enumerate().map(reading).unzip();
        Observations { relative_noise: Some(relative), ..self.rows.with_targets(targets) }
    }

    /// One round of scoring. It returns each row's g as the other rows' readings give it.
    fn step(&self, logarithms: &mut [f64], readings: &Observations, values: &Hyperparameters) -> Result<Vec<f64>> {
        // Errors ten times too large ask for a rise of nine, and a rise of ln 10 is what they need.
        let stepped = |from: f64, to: f64| if to > from { from + (to - from).ln_1p() } else { to };
        let blocks = if self.is_coarse { LocalBlocks::coarse } else { LocalBlocks::linked };
        let cavities = blocks(self.context, readings, values)?.leave_one_out(self.context)?;
        let each = logarithms.iter_mut().zip(cavities).zip(readings.measurements(values.noise_variance));
        let step = |((from, cavity), row): ((&mut f64, Normal), Measurement)| {
            let left_out = stepped(*from, cavity.mean);
            *from = stepped(*from, Site { target: row.y, noise: row.noise }.marginal(cavity).mean);
            left_out
        };
        Ok(each.map(step).collect())
    }

    /// Each row's g from a regression that starts at a constant and never sees that row's fold. `values` are g's, and
    /// `of_function` those of the rows' own model.
    fn out_of_fold(
        mut self,
        start: f64,
        values: &Hyperparameters,
        (data, of_function): (&Observations, &Hyperparameters),
    ) -> Result<Vec<f64>> {
        let mut found = vec![start; data.len()];
        let context = self.context;
        let huge = HIDDEN
            * (1.0
                + of_function.signal_variance
                    / of_function.noise_variance.max(NOISE_FLOOR * of_function.signal_variance));
        for fold in 0..FOLDS as u64 {
            let hidden = |row: usize| mix(context.seed, row as u64) % FOLDS as u64 == fold;
            let relative_noise = Some((0..data.len()).map(|row| if hidden(row) { huge } else { 1.0 }).collect());
            let others = Observations { relative_noise, ..data.clone() };
            self.take_errors(of_function, &LocalBlocks::linked(context, &others, of_function)?.leave_one_out(context)?);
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

/// The kernel of g: the function's own, or if that has a warp, one scale on that warp as it has been learned.
fn noise_kernel(structure: &Structure, values: &Hyperparameters) -> Node {
    let learned = structure.fixed_at(&values.kernel, values.signal_variance);
    let warped = learned.leaves().into_iter().find(|leaf| leaf.warping == Warping::Own);
    let kept =
        |leaf: &Leaf| Node::Leaf(Leaf { rises: leaf.rises.clone(), loadings: leaf.loadings.clone(), ..leaf.bare() });
    warped.map_or_else(|| structure.node.bare(), kept)
}

/// If a varying noise wins, gives each row its relative noise, replaces the values, and returns its model. `relearn`
/// learns the hyperparameters under some rows' noise, given the present ones.
pub(super) fn learn_noise_model(
    context: &Context<'_>,
    (data, values): (&mut Observations, &mut Hyperparameters),
    target: (WarpedLikelihood, &[f64]),
    is_quick: bool,
    relearn: &dyn Fn(&Observations, Hyperparameters) -> Result<Hyperparameters>,
) -> Result<Option<NoiseModel>> {
    if data.len() < LEAST_ROWS {
        return Ok(None);
    }
    // These solves are part of learning. The user's limits on passes are for the model's solve, which can resume.
    let options = Options { best_effort: true, tolerance: None, max_passes: None, ..context.options.auxiliary() };
    let context = &Context { options: &options, ..*context };
    let inputs = Inputs { trend: None, trend_columns: Vec::new(), ..data.structure.inputs.clone() };
    let structure = Arc::new(Structure::new(noise_kernel(&data.structure, values), inputs)?);
    // A normal error's square over its variance has the variance 2, so a reading has about that much noise or more.
    let noise_variance = Setting::Within(1.5, f64::MAX);
    let settings = Settings { noise_variance, prior_mean: Setting::Free, priors: true, is_draft: is_quick };
    // To a robust likelihood, an outlier says little of the noise around it.
    let most = if data.likelihood.model().is_robust() { 9.0 } else { f64::INFINITY };
    let rows = Observations { structure, ..data.clone() };
    let constant = values.noise_variance.max(f64::MIN_POSITIVE);
    let is_coarse = is_quick || data.len() > COARSE_ROWS;
    let mut regression =
        Regression { context, rows, squares: Vec::new(), variances: Vec::new(), constant, most, is_coarse };
    let under = |logarithms: &[f64], (mean, limits): (f64, NoiseLimits)| {
        let ratios = logarithms.iter().map(|logarithm| limits.ratio(logarithm - mean.ln()));
        Observations { relative_noise: Some(ratios.collect()), ..data.clone() }
    };
    let constant = HeldOut::new(context, (data, values), target)?;
    // The score of a noise, with the function's predictions held.
    let score = |logarithms: &[f64], level: (f64, NoiseLimits)| {
        let values = Hyperparameters { noise_variance: level.0, ..values.clone() };
        HeldOut::from_cavities(constant.cavities.clone(), (&under(logarithms, level), &values), target)
    };
    regression.take_errors(values, &constant.cavities);
    let least = if most.is_finite() { 0.0 } else { 0.1 * average(&regression.squares) };
    let start = values.noise_variance.max(least).max(f64::MIN_POSITIVE).ln();
    let mut logarithms = vec![start; data.len()];
    let mut learned = values.clone();
    for round in 0..ROUNDS {
        let readings = regression.readings(&logarithms, |_| false);
        if LEARNING_ROUNDS[..if is_coarse { 2 } else { 3 }].contains(&round) {
            learned = learn(context, &readings, &[], &settings, 0)?.0;
        }
        let left_out = regression.step(&mut logarithms, &readings, &learned)?;
        if round == 0 && !score(&left_out, regression.level(&left_out)).beats(context, &constant, 0.0)? {
            return Ok(None);
        }
    }

    let unseen = regression.clone().out_of_fold(start, &learned, (data, values))?;
    let (mean, limits) = regression.level(&unseen);
    let with_floor = |floor: f64| score(&unseen, (mean, NoiseLimits { floor, ..limits }));
    // Too little noise costs far more than too much, so a lower floor must win clearly.
    let (mut floor, mut best) = (FLOORS[0], with_floor(FLOORS[0]));
    for &lower in &FLOORS[1..] {
        let held_out = with_floor(lower);
        if held_out.beats(context, &best, MARGIN)? {
            (floor, best) = (lower, held_out);
        }
    }
    if !best.beats(context, &constant, MARGIN)? {
        return Ok(None);
    }
    let limits = NoiseLimits { floor, ..limits };
    *data = under(&unseen, (mean, limits));
    *values = relearn(data, Hyperparameters { noise_variance: mean, ..values.clone() })?;

    // From here on the model gives the logarithm of the noise over its mean.
    let mut readings = regression.readings(&logarithms, |_| false);
    readings.y.iter_mut().for_each(|y| *y -= mean.ln());
    learned.prior_mean -= mean.ln();
    readings.fix_noise(learned.noise_variance);
    let (conditioned, report) = Conditioned::mean(context, &readings, &learned, None)?;
    let model = Arc::new(Model::new(readings, settings, learned, conditioned, report));
    Ok(Some(NoiseModel { model, limits: Some(limits) }))
}
