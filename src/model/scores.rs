//! How well predictions meet known targets.

use ndarray::{Array1, ArrayRef1, ArrayRef2, ArrayView1, Axis};

use super::{Posterior, Posteriors, Prediction};
use crate::condition::variance::is_exact;
use crate::error::{Result, refuse, require};
use crate::likelihood::Likelihood;

/// How well predictions meet known targets.
///
/// Classes get `accuracy`, `auc`, `brier` and `nll`. Other targets get `rmse`, `mae`, `r2`, `nll` and `coverage95`, and
/// counts also `deviance`.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let test = array![[0.6], [3.1], [4.9]];
/// let scores = posterior.evaluate(&test, &test.column(0).mapv(f64::sin))?;
/// assert!(scores.get("rmse").is_some_and(|rmse| rmse < 0.2));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scores {
    pub(super) rows: usize,
    pub(super) values: Vec<(&'static str, Option<f64>)>,
}

impl Scores {
    /// The number of rows that were scored.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The score of this name, if the target has it and it is defined. R² is not, for one, where all targets are equal.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter().find(|score| score.0 == name)?.1
    }

    /// Each score's name, and its value if it is defined.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Option<f64>)> {
        self.values.iter().copied()
    }
}

/// The chance that a random 1 has a higher score than a random 0, with half for a tie.
pub(crate) fn area_under_curve(y: &ArrayRef1<f64>, scores: &ArrayRef1<f64>) -> f64 {
    let mut pairs: Vec<(f64, f64)> = scores.iter().copied().zip(y.iter().copied()).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [mut zeros, mut wins] = [0.0; 2];
    for tied in pairs.chunk_by(|a, b| a.0 == b.0) {
        let ones: f64 = tied.iter().map(|pair| pair.1).sum();
        wins += ones * (zeros + 0.5 * (tied.len() as f64 - ones));
        zeros += tied.len() as f64 - ones;
    }
    wins / (zeros * y.sum())
}

/// Without a `prediction`, only the scores that need just the mean have a value.
fn scores(y: &ArrayRef1<f64>, mean: &ArrayRef1<f64>, prediction: Option<&Prediction>) -> Result<Scores> {
    let nll = prediction.map(|prediction| prediction.log_density(y)).transpose()?.and_then(|each| (-each).mean());
    let errors: Array1<f64> = mean - y;
    let squared = errors.pow2().mean();
    let likelihood = prediction.map_or(Likelihood::Gaussian, |prediction| prediction.warped.likelihood).model();
    let over_rows = |score: &dyn Fn(f64, f64) -> Option<f64>| {
        y.iter().zip(mean).map(|(&y, &mean)| score(y, mean)).collect::<Option<Array1<f64>>>()?.mean()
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
            ("coverage95", prediction.and_then(|prediction| prediction.coverage(y))),
        ]
    };
    all.extend(over_rows(&|y, mean| likelihood.deviance(y, mean)).map(|deviance| ("deviance", Some(deviance))));
    let values = all.into_iter().map(|(name, score)| (name, score.filter(|score| score.is_finite()))).collect();
    Ok(Scores { rows: y.len(), values })
}

impl Prediction {
    /// The RMSE at these targets, and the negative log density of each.
    pub(super) fn losses(&self, y: &Array1<f64>) -> (f64, Array1<f64>) {
        let (mean, std) = crate::columnwise::moments((&self.mean - y).view());
        (mean.hypot(std), self.each(|row, at| -self.warped.log_density(at, y[row])))
    }

    /// The share of these targets that are in their central 95% intervals.
    pub(super) fn coverage(&self, y: &ArrayRef1<f64>) -> Option<f64> {
        let ranks = self.each(|row, at| self.warped.ranks(at, y[row]));
        ranks.mapv(|[under, at_most]| f64::from(at_most >= 0.025 && under <= 0.975)).mean()
    }

    /// The scores at these targets, one for each query. NaN is a missing target.
    pub fn scores(&self, y: &ArrayRef1<f64>) -> Result<Scores> {
        self.check_targets(y)?;
        let rows = known_rows(y)?;
        scores(&y.select(Axis(0), &rows), &self.mean.select(Axis(0), &rows), Some(&self.clone().select(&rows)))
    }
}

/// The rows that have a target.
fn known_rows(y: &ArrayRef1<f64>) -> Result<Vec<usize>> {
    if let Some(row) = y.iter().position(|y| y.is_infinite()) {
        refuse!(
            "y is {} at row {row} (counting from 0); remove that row, or mark the value as missing with NaN",
            y[row]
        );
    }
    let rows: Vec<usize> = (0..y.len()).filter(|&row| !y[row].is_nan()).collect();
    require!(!rows.is_empty(), "no row has a target to score; give at least one");
    Ok(rows)
}

impl Posterior {
    /// The scores on test rows. NaN is a missing target. A large model with no samples has no `nll` or `coverage95`.
    pub fn evaluate<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, y: &ArrayRef1<f64>) -> Result<Scores> {
        Ok(Posteriors::from(self.clone()).evaluate(x, &y.view().insert_axis(Axis(1)))?.swap_remove(0))
    }
}

impl Posteriors {
    /// [`Posterior::evaluate`] for each target, with a column of `y` for each.
    pub fn evaluate<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, y: &ArrayRef2<f64>) -> Result<Vec<Scores>> {
        require!(
            self.targets[0].exposures().is_none(),
            "this model's rows have exposures; predict, give those of the test rows to with_exposures, and ask that for its scores"
        );
        Ok(self.evaluate_with((x, y), [None; 2], false)?.0)
    }

    /// Like [`Self::evaluate`], for rows with known noise variances or exposures. It also returns any warnings.
    #[doc(hidden)]
    pub fn evaluate_with<A: Copy + Into<f64>>(
        &self,
        (x, y): (&ArrayRef2<A>, &ArrayRef2<f64>),
        [noise, exposures]: [Option<&[f64]>; 2],
        exact: bool,
    ) -> Result<(Vec<Scores>, Vec<String>)> {
        require!(
            y.dim() == (x.nrows(), self.targets.len()),
            "y is {} × {}, and must be {} × {}; give a row for each row of x, and a column for each target",
            y.nrows(),
            y.ncols(),
            x.nrows(),
            self.targets.len()
        );
        let has_stds = |model: &Posterior| {
            is_exact(&model.functions().system) || !model.samples().is_empty() || !model.is_linear()
        };
        let predictions =
            if exact || self.targets.iter().all(has_stds) { self.predict_with(x, exact)? } else { Vec::new() };
        let mut warnings: Vec<_> = predictions.iter().flat_map(Prediction::warnings).collect();
        warnings.dedup();
        let mut predictions = predictions.into_iter();
        let is_missing = |y: &f64| y.is_nan();
        let has_any = !y.iter().all(is_missing);
        let of_target = |(model, y): (&Posterior, ArrayView1<'_, f64>)| match predictions.next() {
            // One of several targets may have no test rows.
            _ if has_any && y.iter().all(is_missing) => Ok(Scores::default()),
            Some(prediction) => prediction.of_rows(&y, noise, exposures)?.scores(&y),
            None => {
                let rows = known_rows(&y)?;
                scores(&y.select(Axis(0), &rows), &model.predict_mean(x)?.select(Axis(0), &rows), None)
            }
        };
        Ok((self.targets.iter().zip(y.columns()).map(of_target).collect::<Result<_>>()?, warnings))
    }
}
