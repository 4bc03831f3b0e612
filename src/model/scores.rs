//! How well predictions meet known targets.

use ndarray::{Array1, ArrayRef1, ArrayRef2, Axis};

use super::{Posteriors, Prediction};
use crate::condition::variance::{POOR_ERROR, is_dense};
use crate::error::{Result, require};
use crate::likelihood::Likelihood;

/// Each score's name, and its value if it has one.
pub type Scores = Vec<(&'static str, Option<f64>)>;

/// The chance that a random 1 has a higher score than a random 0, with half for a tie.
fn area_under_curve(y: &ArrayRef1<f64>, scores: &ArrayRef1<f64>) -> f64 {
    let mut pairs: Vec<(f64, f64)> = scores.iter().copied().zip(y.iter().copied()).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [mut zeros, mut wins] = [0.0; 2];
    for tied in pairs.chunk_by(|a, b| a.0 == b.0) {
        let ones: f64 = tied.iter().map(|own| own.1).sum();
        wins += ones * (zeros + 0.5 * (tied.len() as f64 - ones));
        zeros += tied.len() as f64 - ones;
    }
    wins / (zeros * y.sum())
}

/// Without a `prediction`, only those of the mean have a value.
pub fn scores(y: &ArrayRef1<f64>, mean: &ArrayRef1<f64>, prediction: Option<&Prediction>) -> Result<Scores> {
    let errors: Array1<f64> = mean - y;
    let squared = errors.pow2().mean();
    let nll = prediction.map(|own| own.log_density(y)).transpose()?.and_then(|each| (-each).mean());
    let likelihood = prediction.map_or(Likelihood::Gaussian, |own| own.warped.likelihood).model();
    let over_rows = |score: &dyn Fn(f64, f64) -> Option<f64>| {
        y.iter().zip(mean).map(|(&y, &mean)| score(y, mean)).collect::<Option<Array1<f64>>>()?.mean()
    };
    let covered = |own: &Prediction| {
        let ranks = own.each(|row, predictive| own.warped.ranks(predictive, y[row]));
        ranks.mapv(|[under, at_most]| f64::from(at_most >= 0.025 && under <= 0.975)).mean()
    };
    let mut all = if likelihood.is_binary() {
        vec![
            ("accuracy", over_rows(&|y, mean| Some(f64::from((mean > 0.5) == (y > 0.5))))),
            ("auc", Some(area_under_curve(y, mean))),
            ("brier", squared),
            ("nll", nll),
        ]
    } else {
        vec![
            ("rmse", squared.map(f64::sqrt)),
            ("mae", errors.abs().mean()),
            ("r2", squared.map(|squared| 1.0 - squared / y.var(0.0))),
            ("nll", nll),
            ("coverage95", prediction.and_then(covered)),
        ]
    };
    all.extend(over_rows(&|y, mean| likelihood.deviance(y, mean)).map(|deviance| ("deviance", Some(deviance))));
    Ok(all.into_iter().map(|(name, score)| (name, score.filter(|score| score.is_finite()))).collect())
}

/// For each target, the number of rows at which it has a value and its scores there. With them comes the error of the stds.
pub fn evaluate<A: Copy + Into<f64>>(
    models: &Posteriors,
    (x, y): (&ArrayRef2<A>, &ArrayRef2<f64>),
    [noise, exposures]: [Option<&[f64]>; 2],
    exact: bool,
) -> Result<(Vec<(usize, Scores)>, f64)> {
    let targets = models.targets();
    require!(
        y.dim() == (x.nrows(), targets.len()),
        "y has {} rows of {} targets; give the model's {} for each row of x",
        y.nrows(),
        y.ncols(),
        targets.len()
    );
    let has_spread = exact
        || targets.iter().any(|model| {
            is_dense(&model.functions().system) || !model.samples().is_empty() || !model.warped().is_linear()
        });
    let predictions = if has_spread { models.predict_with(x, exact)? } else { Vec::new() };
    let error = predictions.iter().fold(0.0, |most, own| own.latent_std_error.max(most));
    let mut predictions = predictions.into_iter();
    let mut found = Vec::new();
    for (model, y) in targets.iter().zip(y.columns()) {
        let rows: Vec<usize> = (0..y.len()).filter(|&row| !y[row].is_nan()).collect();
        let prediction =
            predictions.next().map(|own| own.of_rows(&y, noise, exposures)).transpose()?.map(|own| own.select(&rows));
        let mean = match &prediction {
            Some(own) => own.mean.clone(),
            None => model.predict_mean(x)?.select(Axis(0), &rows),
        };
        found.push((
            rows.len(),
            if rows.is_empty() { Vec::new() } else { scores(&y.select(Axis(0), &rows), &mean, prediction.as_ref())? },
        ));
    }
    Ok((found, error))
}

/// What to tell a user of a validation with this estimated error.
pub fn validation_warning(error: f64) -> Option<String> {
    (error > POOR_ERROR).then(|| {
        format!(
            "each row's figures are uncertain by about {:.0}%; fit with more samples (four times as many halve that)",
            100.0 * error
        )
    })
}
