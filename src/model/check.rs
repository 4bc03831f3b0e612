//! Every fit's check of itself: its scores on rows that are left out, beside those of a constant, and a warning with a
//! remedy where they are poor.

use ndarray::Array1;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;

use super::Prediction;
use super::advice::{advice, has_outliers, interpolates, of_classes};
use super::posterior::Model;
use super::smoothness::is_too_rough;
use crate::columnwise::{median, moments};
use crate::error::Result;
use crate::kernel::Role;
use crate::learn;
use crate::likelihood::{Likelihood, Measurement, Noise, Normal, Predictive, WarpedLikelihood};
use crate::note::Note;
use crate::random::{Stream, subset};
use crate::report::ValidationScores;
use crate::solver::Context;

/// The most rows that are scored: where hyperparameters were given, so that the fit is one solve; where they were
/// learned; and where the sites have every row's cavity already.
const SCORED_ROWS: [usize; 3] = [256, 1024, 4096];
/// Fewer rows say too little for a warning.
const LEAST_ROWS: usize = 8;
const GIVEN_VALUES: &str = "the given hyperparameters may not suit the data; omit them to have them learned";
/// A gain in NLL over a constant that is of little use.
const SLIGHT_LEAD: f64 = 0.03;

/// What the check needs to know of the fit.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub has_learned: bool,
    pub is_auto: bool,
    /// Whether its kernel and its ratio of noise to signal are shared with other targets.
    pub is_shared: bool,
}

/// A training row with the distribution of f when it is left out. Its target is on the latent scale.
#[derive(Clone, Copy)]
pub(super) struct LeftOut {
    pub row: usize,
    pub measurement: Measurement,
    pub cavity: Normal,
}

impl LeftOut {
    /// Its error over the std of that, under a normal noise.
    pub fn standardised_error(&self) -> f64 {
        (self.measurement.y - self.cavity.mean) / (self.cavity.variance + self.measurement.noise).sqrt()
    }
}

pub(super) struct Check {
    pub scores: ValidationScores,
    pub warning: Option<String>,
    pub note: Option<String>,
}

/// The prediction of each of these rows by the best constant for all the other rows: a normal distribution, a share of
/// ones, or a negative binomial with the counts' mean and variance.
fn constant(likelihood: Likelihood, all: &[Measurement], rows: &[u32]) -> Prediction {
    let model = likelihood.model();
    let n = all.len() as f64;
    let mean_weight = all.iter().map(|row| row.weight / n).sum::<f64>();
    let (mean, std) = moments(Array1::from_iter(all.iter().map(|row| row.y * row.weight / mean_weight)).view());
    let exposure: f64 = all.iter().map(|row| row.exposure * row.weight / mean_weight).sum();
    let expected = |row: &Measurement| row.exposure * n * mean / exposure;
    let excess: f64 = all.iter().map(|row| (row.y - expected(row)).powi(2) - expected(row)).sum();
    let dispersion = (excess / all.iter().map(|row| expected(row).powi(2)).sum::<f64>()).clamp(1e-8, 100.0);
    let of = |&row: &u32| {
        let row = all[row as usize];
        let others = (n * mean - row.y).clamp(0.0, if model.is_binary() { n - 1.0 } else { f64::MAX });
        let (mean, noise) = match () {
            _ if model.is_binary() => (((others + 0.5) / (n - 0.5 - others)).ln(), 0.0),
            _ if model.has_exposure() => (((others + 0.5) / (exposure - row.exposure)).ln(), dispersion),
            _ => (mean + (mean - row.y) / (n - 1.0), (std * n / (n - 1.0)).powi(2)),
        };
        Predictive { mean, std: 0.0, noise, exposure: row.exposure }
    };
    let likelihood = match () {
        _ if model.has_exposure() => Likelihood::NegativeBinomial,
        _ if model.has_noise() => Likelihood::Gaussian,
        _ => likelihood,
    };
    Prediction::new(WarpedLikelihood { likelihood, ..Default::default() }, rows.iter().map(of).collect(), 0.0)
}

/// `cavities` are those of the model's sites, if it has any. `None` if the targets are too few or all equal.
pub(super) fn check(
    context: &Context<'_>,
    model: &Model,
    cavities: &[Normal],
    fit: Circumstances,
) -> Result<Option<Check>> {
    let values = &model.values;
    let judged = model.best_rows().unwrap_or_else(|| (0..model.data.len() as u32).collect());
    let all = model.measured_observations();
    let measured = Vec::from_iter(judged.iter().map(|&row| all.measurement(row as usize, 0.0)));
    if measured.len() < 3 || measured.iter().all(|row| row.y == measured[0].y) {
        return Ok(None);
    }
    let count = SCORED_ROWS[if cavities.is_empty() { usize::from(fit.has_learned) } else { 2 }];
    // With each row go all its derivatives.
    let count = if model.whole().data.structure.has_derivatives() { SCORED_ROWS[0] } else { count };
    let generator = &mut Stream::Probes.generator(context.seed, 7);
    // Weighted classes and counts are judged on the population that the weights describe.
    let rows = match WeightedIndex::new(measured.iter().map(|row| row.weight)) {
        Ok(index) if measured.iter().any(|row| row.weight != 1.0) => {
            index.sample_iter(generator).take(count.min(measured.len())).map(|row| row as u32).collect()
        }
        _ => subset(generator, measured.len(), count),
    };
    let places = rows;
    let rows = Vec::from_iter(places.iter().map(|&at| judged[at as usize]));
    let cavities = match cavities {
        [] => model.left_out(context, &rows)?,
        all => rows.iter().map(|&row| all[row as usize]).collect(),
    };
    let transformed = model.transformed_observations();
    let of = |(&row, cavity): (&u32, Normal)| {
        let row = row as usize;
        LeftOut { row, measurement: transformed.measurement(row, values.noise_variance), cavity }
    };
    let rows: Vec<LeftOut> = rows.iter().zip(cavities).map(of).collect();

    let warped = model.warped();
    let y = Array1::from_iter(places.iter().map(|&at| measured[at as usize].y));
    let prediction =
        Prediction::new(warped, rows.iter().map(|row| row.cavity.predictive(row.measurement)).collect(), 0.0);
    let [(rmse, nll), (baseline_rmse, baseline_nll)] =
        [&prediction, &constant(warped.likelihood, &measured, &places)].map(|prediction| prediction.losses(&y));
    // A model file holds finite numbers alone.
    let finite = |value: f64| if value.is_finite() { value } else { f64::MAX };
    let scores = ValidationScores {
        rows: rows.len(),
        rmse: finite(rmse),
        nll: finite(nll.mean().unwrap_or(f64::NAN)),
        coverage95: prediction.coverage(&y).filter(|_| !warped.likelihood.model().is_binary()),
        baseline_rmse: finite(baseline_rmse),
        baseline_nll: finite(baseline_nll.mean().unwrap_or(f64::NAN)),
    };
    if rows.len() < LEAST_ROWS {
        return Ok(Some(Check { scores, warning: None, note: None }));
    }
    let diagnosis = diagnosis(model, &rows, fit);
    let largest = measured.iter().fold(0.0, |most: f64, row| most.max(row.y.abs()));
    let is_bent = model.target_options().is_plain() && interpolates(&rows) && has_outliers(&rows);
    let failure = failure(&scores, &prediction, largest, optimism(model)?)
        .or_else(|| is_bent.then(|| "this model misses some targets by far, and yet assumes next to no noise".into()));
    Ok(Some(match failure {
        Some(failure) => {
            let remedy = given_remedy(model, &rows, fit)
                .or(diagnosis.map(|(cause, option)| format!("{cause}; try {option}")))
                .unwrap_or_else(|| general_remedy(model, &scores, fit));
            Check { scores, warning: Some(format!("on rows that are left out, {failure}: {remedy}")), note: None }
        }
        None => {
            let note = diagnosis.map(|(cause, option)| format!("{cause}, so the intervals may mislead; try {option}"));
            let note = note.or_else(|| smoothness_note(model, fit));
            Check { scores, warning: None, note }
        }
    }))
}

/// The note for a plain fit to rows that have no noise and would gain from a smoother kernel.
fn smoothness_note(model: &Model, fit: Circumstances) -> Option<String> {
    let is_plain = fit.has_learned && !fit.is_auto && model.measured.is_none() && !model.is_together();
    (is_plain && is_too_rough(&model.data, &model.values)).then(|| {
        format!(
            "the targets have next to no noise, and a smoother kernel predicts them better; {} finds it",
            Note::Switch("auto")
        )
    })
}

/// How much too low the NLL of a left-out row is, since learning has seen that row.
///
/// Over all rows it is about 1 for each hyperparameter beyond a constant's two (Akaike 1974), where a period is the best
/// of many and counts more. Few rows raise that (Hurvich and Tsai 1989), though the priors undo about half of the rise.
/// Chance can add two stds of χ², which is held against a slight lead alone.
fn optimism(model: &Model) -> Result<f64> {
    // Stochastic steps leave no stds to count by.
    if model.data.structure.node.has_warp() {
        return learn::optimism(&model.transformed_observations(), &model.settings, &model.values);
    }
    let model = model.whole();
    let roles = model.data.structure.hyperparameters.iter().map(|of| Some(of.role)).chain([None; 3]);
    let learned = roles.zip(&model.values.stds).filter(|(_, std)| std.is_some());
    let count: f64 = learned.map(|(role, _)| if let Some(Role::Period(_)) = role { 5.0 } else { 1.0 }).sum();
    let freedom = (count - 2.0).max(0.0);
    let rows = model.data.len() as f64;
    Ok(freedom / (rows - 0.5 * freedom).max(1.0) + (2.0 * (2.0 * freedom).sqrt() / rows).min(SLIGHT_LEAD))
}

/// What is plainly wrong with these scores, given the size of the largest target.
fn failure(scores: &ValidationScores, prediction: &Prediction, largest: f64, optimism: f64) -> Option<String> {
    let ValidationScores { rows, rmse, nll, coverage95, baseline_rmse, baseline_nll } = *scores;
    let model = prediction.warped.likelihood.model();
    // A rare class or count has little entropy for any model to gain.
    let least_gain = 0.01 * if model.has_noise() { 1.0 } else { baseline_nll.min(1.0) };
    // Three standard errors below the 91% that is still near enough.
    let least_coverage = 0.91 - 3.0 * (0.95 * 0.05 / rows as f64).sqrt();
    if prediction.mean.iter().any(|mean| mean.abs() > 10.0 * largest) || prediction.has_absurd_means() {
        Some("some of this model's means are out of all proportion".into())
    } else if let Some(coverage) = coverage95.filter(|&coverage| coverage < least_coverage) {
        Some(format!("this model's 95% intervals hold only {:.0}% of the targets", 100.0 * coverage))
    } else if nll > baseline_nll - least_gain && rmse < 0.9 * baseline_rmse {
        Some("this model's intervals are worse than those of a constant".into())
    } else if nll > baseline_nll - least_gain {
        Some("this model predicts no better than a constant".into())
    } else if rmse > 1.1 * baseline_rmse {
        Some("this model's intervals beat those of a constant, but its means do not".into())
    } else if nll > baseline_nll - optimism {
        Some(
            "this model's lead over a constant may be chance, given how many hyperparameters it has for its rows"
                .into(),
        )
    } else {
        None
    }
}

/// The typical size of the errors, over what the model expects of them.
fn error_size(rows: &[LeftOut]) -> f64 {
    // The median absolute value of a standard normal variable.
    median(rows.iter().map(|row| row.standardised_error().abs())) / 0.6745
}

/// The remedy for a failure that given values may have caused.
fn given_remedy(model: &Model, rows: &[LeftOut], fit: Circumstances) -> Option<String> {
    let is_given = model.target_options().likelihood == Likelihood::Gaussian
        && model.measured_observations().noise.is_none()
        && model.settings.noise_variance.fixed().is_some();
    if is_given && error_size(rows) > 1.2 {
        let option = Note::Name("noise_variance");
        Some(format!("the errors are larger than the given noise variance allows; omit {option} to have it learned"))
    } else {
        (!fit.has_learned && model.data.noise.is_none()).then(|| GIVEN_VALUES.into())
    }
}

/// A cause of misfit that shows in the rows, and the option that addresses it.
fn diagnosis(model: &Model, rows: &[LeftOut], fit: Circumstances) -> Option<(&'static str, Note<'static>)> {
    let options = model.target_options();
    if let Some(found) = of_classes(&model.measured_observations().y).filter(|_| options.likelihood.model().has_noise())
    {
        return Some(found);
    }
    // Several outputs take none of the usual remedies.
    if model.is_together() || model.data.structure.outputs().is_some() {
        return None;
    }
    if options.likelihood == Likelihood::Poisson {
        // The kernel then stands in for a noise: rows say little of each other, and far less than each says of itself.
        // Zeros say too little of themselves to count.
        let telling = || rows.iter().filter(|row| row.cavity.variance * row.measurement.y > 1.0);
        let is_white = |row: &LeftOut| f64::from(row.cavity.variance > 0.5 * model.values.signal_variance);
        let cause = "the counts seem to vary more than Poisson's do";
        return (8 * telling().count() > rows.len() && median(telling().map(is_white)) > 0.0)
            .then_some((cause, Note::Choice("likelihood", "negative-binomial")));
    }
    if !options.is_plain() {
        return None;
    }
    let size = error_size(rows);
    let is_misscaled = size.ln().abs() > 0.3 + 3.5 / (rows.len() as f64).sqrt();
    if model.measured_observations().noise.is_some() {
        let cause = "the errors are larger than the rows' own noise variances allow";
        return (is_misscaled && size > 1.0).then_some((cause, Note::Choice("extra_noise_variance", "auto")));
    }
    let found = advice(&model.data, rows).filter(|_| !fit.is_auto || !fit.is_shared);
    // Another target's noise leaves this one's errors smooth and uneven, which looks like any other cause.
    if fit.is_shared && (is_misscaled || found.is_some_and(|found| matches!(found.1, Note::Choice("noise", _)))) {
        return Some((
            "the kernel and the noise that it shares with the other targets do not suit it",
            Note::Switch("separate_targets"),
        ));
    }
    // Under `auto`, a transform and a varying noise have been tried, and Student's noise against the wildest readings.
    found.filter(|found| !fit.is_auto || matches!(found.1, Note::Choice("likelihood", _)))
}

fn general_remedy(model: &Model, scores: &ValidationScores, fit: Circumstances) -> String {
    let options = model.target_options();
    let more = "add rows, or inputs that bear on the target";
    if !fit.has_learned {
        GIVEN_VALUES.into()
    } else if options.likelihood == Likelihood::Poisson && scores.coverage95 < Some(0.95) {
        format!("try {}, or {more}", Note::Choice("likelihood", "negative-binomial"))
    } else if model.whole().data.structure.has_derivatives() {
        format!("check each derivative's column, sign and unit, or {more}")
    } else if fit.is_auto || model.is_together() || model.data.structure.outputs().is_some() {
        more.into()
    } else if model.measured_observations().noise.is_some() && !options.has_extra_noise {
        format!("the rows' own noise variances may be too small; try {}", Note::Choice("extra_noise_variance", "auto"))
    } else if options.transform.is_some() || options.noise == Noise::Varying {
        format!("try {} in place of the given transform or noise, or {more}", Note::Switch("auto"))
    } else {
        format!("try {}, or {more}", Note::Switch("auto"))
    }
}
