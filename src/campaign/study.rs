//! The surrogate models of a campaign, one for each outcome and one for failures, and their acquisition function.

use ndarray::Array1;
use rayon::prelude::*;

use super::input::Point;
use super::runs::{Reading, Run};
use super::space::Space;
use super::surrogate::{MOST_DENSE, SUCCESS, Surrogate};
use crate::acquire::improvement::{Gains, Normal, front, log_within};
use crate::error::Result;
use crate::model::Gp;
use crate::progress::{Observer, Progress, Stage};

/// The fewest rows that an outcome is modelled from.
const FEWEST: usize = 3;
/// The number of points that are predicted together, and the number of such chunks between progress reports.
const PIECE: (usize, usize) = (256, 32);
/// The default reference point lies this many of a goal's stds below the worst value on the Pareto front.
const MARGIN: f64 = 0.3;

/// A threshold and an exponent. Below this probability of success, the acquisition value is multiplied by
/// (probability / threshold)^exponent. Where all runs fail, no data corrects a goal's prediction, so its expected
/// improvement would otherwise keep beating the small improvements that remain elsewhere.
const FAILURE_PENALTY: (f64, f64) = (0.5, 20.0);

pub(super) struct Study<'a> {
    pub space: &'a Space,
    pub models: Vec<Surrogate>,
    /// For each model, the rows that were or are being run, and have no value for it.
    pub unknown: Vec<Vec<&'a Point>>,
    /// The rows in the space that gave a result, best first.
    pub leaders: Vec<&'a Point>,
    /// How many of the `leaders` are on the Pareto front or tied for best. It is at least 1.
    pub best: usize,
    /// The region of objective space that would be an improvement. `None` until a row is within the limits.
    gains: Option<Gains>,
    observer: Observer,
}

impl<'a> Study<'a> {
    /// Fits the models. Returns `None` if no goal has enough results that differ.
    pub fn new(gp: &Gp, space: &'a Space, runs: &'a [Run]) -> Result<Option<Self>> {
        let mut study = Self {
            space,
            models: Vec::new(),
            unknown: Vec::new(),
            leaders: Vec::new(),
            best: 0,
            gains: None,
            observer: gp.observer(),
        };
        // Sort the runs, so that the order of the table does not matter.
        let mut runs: Vec<&Run> = runs.iter().collect();
        runs.sort_by(|a, b| a.point.partial_cmp(&b.point).unwrap_or(std::cmp::Ordering::Equal));
        for k in 0..space.outcomes.len() {
            study.add(gp, &runs, Some(k), |run| run.readings[k].value())?;
        }
        if study.models.iter().all(|model| model.sign.is_none()) {
            return Ok(None);
        }
        // From a few rows, regression on ±1 rules out a region that keeps failing much sooner than a classifier does.
        let has_run = |run: &Run| run.readings.iter().any(|&reading| reading != Reading::Pending);
        let success = |run: &Run| has_run(run).then(|| if run.has_failed() { -1.0 } else { 1.0 });
        study.add(gp, &runs, None, success)?;
        study.rank(&runs)?;
        Ok(Some(study))
    }

    /// Fits a model of `value`, unless too few runs have one or all have the same.
    fn add(
        &mut self,
        gp: &Gp,
        runs: &[&'a Run],
        outcome: Option<usize>,
        value: impl Fn(&Run) -> Option<f64>,
    ) -> Result<()> {
        let mut known: Vec<(&Point, f64)> = runs.iter().filter_map(|run| Some((&run.point, value(run)?))).collect();
        if known.len() < FEWEST || known.iter().all(|reading| reading.1 == known[0].1) {
            return Ok(());
        }
        known.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        let (points, y): (Vec<&Point>, Vec<f64>) = known.into_iter().unzip();
        self.models.push(Surrogate::fit(gp, self.space, outcome, &self.space.features(&points), &Array1::from(y))?);
        self.unknown.push(runs.iter().filter(|run| value(run).is_none()).map(|run| &run.point).collect());
        Ok(())
    }

    /// Ranks the rows and finds the region of improvement. It uses posterior means, which are less noisy than the data.
    fn rank(&mut self, runs: &[&'a Run]) -> Result<()> {
        let has_result =
            |run: &&&Run| !run.has_failed() && run.readings.iter().any(|reading| reading.value().is_some());
        let mut points: Vec<&Point> = runs.iter().filter(has_result).map(|run| &run.point).collect();
        points.dedup();
        points.retain(|point| self.space.labels.is_some() || self.space.contains(point));
        let found = self.each(&points, |predictions| {
            (self.objectives(predictions), self.log_feasible(predictions), self.is_feasible(predictions))
        })?;
        let mut order: Vec<usize> = (0..points.len()).collect();
        let standing = |&i: &usize| (found[i].2, if found[i].2 { found[i].0[0] } else { found[i].1 });
        order.sort_by(|a, b| standing(b).partial_cmp(&standing(a)).unwrap_or(std::cmp::Ordering::Equal));
        let results: Vec<Vec<f64>> = order.iter().filter(|&&i| found[i].2).map(|&i| found[i].0.clone()).collect();
        let front = front(&results);
        let rest = (0..order.len()).filter(|place| !front.contains(place));
        self.leaders = front.iter().copied().chain(rest).map(|place| points[order[place]]).collect();
        self.best = front.len().max(1);
        if !front.is_empty() {
            let goals = self.models.iter().filter(|model| model.sign.is_some());
            let reference = goals.enumerate().map(|(k, model)| {
                let given =
                    model.outcome.filter(|_| results[0].len() > 1).and_then(|at| self.space.outcomes[at].reference);
                let worst = front.iter().map(|&row| results[row][k]).fold(f64::INFINITY, f64::min);
                let spread = model.posterior.y().std(0.0).min(model.signal_std());
                given.zip(model.sign).map_or(worst - MARGIN * spread, |(given, sign)| sign * given)
            });
            let mut gains = Gains::above(&reference.collect::<Vec<_>>());
            front.iter().for_each(|&row| gains.reach(&results[row]));
            self.gains = Some(gains);
        }
        Ok(())
    }

    /// Whether every model stays small enough for a dense Cholesky factor after `more` rows are added.
    pub fn is_dense(&self, more: usize) -> bool {
        self.models
            .iter()
            .zip(&self.unknown)
            .all(|(model, unknown)| model.posterior.rows() + unknown.len() + more <= MOST_DENSE)
    }

    /// Applies `of` to each point's predictions, of which there is one for each model.
    pub fn each<P: AsRef<[f64]> + Sync, T: Send>(
        &self,
        points: &[P],
        of: impl Fn(&[Normal]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let piece = |points: &[P]| -> Result<Vec<T>> {
            let x = self.space.features(points);
            let all: Vec<Vec<Normal>> =
                self.models.iter().map(|model| model.predict_latent(&x)).collect::<Result<_>>()?;
            Ok((0..points.len()).map(|i| of(&all.iter().map(|of_model| of_model[i]).collect::<Vec<_>>())).collect())
        };
        let mut found = Vec::with_capacity(points.len());
        for run in points.chunks(PIECE.0 * PIECE.1) {
            self.observer.tell(&Progress::new(Stage::Evaluating, found.len() as f64 / points.len() as f64))?;
            if self.is_dense(0) && run.len() > PIECE.0 {
                found.extend(run.par_chunks(PIECE.0).map(piece).collect::<Result<Vec<_>>>()?.into_iter().flatten());
            } else {
                found.extend(piece(run)?);
            }
        }
        Ok(found)
    }

    fn goals<'s>(&'s self, predictions: &'s [Normal]) -> impl Iterator<Item = Normal> + 's {
        self.models.iter().zip(predictions).filter_map(|(model, &[mean, std])| Some([model.sign? * mean, std]))
    }

    /// The signed objectives: the goals' predicted means, with larger being better.
    pub fn objectives(&self, predictions: &[Normal]) -> Vec<f64> {
        self.goals(predictions).map(|goal| goal[0]).collect()
    }

    pub fn log_feasible(&self, predictions: &[Normal]) -> f64 {
        self.models
            .iter()
            .zip(predictions)
            .filter_map(|(model, &prediction)| Some(log_within(prediction, model.limits?)))
            .sum()
    }

    /// Whether the means are within the limits.
    pub fn is_feasible(&self, predictions: &[Normal]) -> bool {
        let mut each = self.models.iter().zip(predictions);
        each.all(|(model, prediction)| model.limits.is_none_or(|[low, high]| (low..=high).contains(&prediction[0])))
    }

    /// The log acquisition value: expected (hypervolume) improvement times the probability of feasibility, with a
    /// penalty for likely failure. Until a row is within the limits, the improvement is left out.
    pub fn log_acquisition(&self, predictions: &[Normal]) -> f64 {
        let goals: Vec<Normal> = self.goals(predictions).collect();
        let gain = match &self.gains {
            Some(gains) => gains.log_expected(&goals),
            None if self.models.iter().any(|model| model.limits.is_some()) => 0.0,
            // Every row lies outside the space.
            None => goals.iter().map(|[mean, std]| mean + std).sum(),
        };
        let success_model = self.models.iter().position(|model| model.outcome.is_none());
        let success = success_model.map(|k| log_within(predictions[k], SUCCESS));
        gain + self.log_feasible(predictions)
            + success.map_or(0.0, |chance| FAILURE_PENALTY.1 * (chance - FAILURE_PENALTY.0.ln()).min(0.0))
    }

    /// [`Self::log_acquisition`] at each point.
    pub fn acquisitions(&self, points: &[Point]) -> Result<Vec<f64>> {
        self.each(points, |predictions| self.log_acquisition(predictions))
    }

    /// Adds these predicted means to the Pareto front, if they are within the limits.
    pub fn add_to_front(&mut self, predictions: &[Normal]) {
        let objectives = self.is_feasible(predictions).then(|| self.objectives(predictions));
        if let Some((gains, objectives)) = self.gains.as_mut().zip(objectives) {
            gains.reach(&objectives);
        }
    }

    /// Adds the predicted means at these points to the Pareto front, as the kriging believer assumes.
    pub fn assume_predicted(&mut self, points: &[&Point]) -> Result<()> {
        self.each(points, <[Normal]>::to_vec)?.iter().for_each(|predictions| self.add_to_front(predictions));
        Ok(())
    }
}
