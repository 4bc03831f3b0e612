//! The surrogate models of a campaign, one for each outcome and one for failures, and their acquisition function.

use ndarray::{Array1, Array2};
use rayon::prelude::*;

use super::input::Point;
use super::outcome::Aim;
use super::runs::Run;
use super::space::Space;
use super::surrogate::{MOST_DENSE, SUCCESS, Surrogate, can_learn};
use crate::acquire::improvement::{Gains, Normal, Objective, front, log_nearness, log_within};
use crate::error::Result;
use crate::model::Gp;
use crate::progress::{Observer, Progress, Stage};

/// The points of the space at which a goal of learning counts the variance.
const REFERENCE: usize = 512;
/// A row is of use to a boundary if it may lie within this many of its stds of it (Bichon et al. 2008).
const BAND: f64 = 2.0;
/// However good the results are, a range leaves this share of a goal's signal std to gain.
const LEAST_ROOM: f64 = 0.1;
/// The number of points that are predicted together, and the number of such chunks between progress reports.
const PIECE: (usize, usize) = (256, 32);
/// The default reference point lies this many of a goal's stds below the worst value on the Pareto front.
const MARGIN: f64 = 0.3;

/// A threshold and an exponent. Below this probability of success, the acquisition value is multiplied by
/// (probability / threshold)^exponent. Where all runs fail, no data corrects a goal's prediction, so its expected
/// improvement would otherwise keep beating the small improvements that remain elsewhere.
const FAILURE_PENALTY: (f64, f64) = (0.5, 20.0);

/// What one member of a batch is chosen for. Where a campaign has several, members take turns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// To improve on the objectives, or if there are none to keep the limits.
    Improve,
    /// To learn the outcome or the boundary of the model with this number.
    Explore(usize),
}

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
    /// The features of points all over the space, if an outcome is to be learned.
    reference: Array2<f64>,
    observer: Observer,
}

/// The features and the values of the runs that have one, in an order that does not depend on the table's.
fn readings(space: &Space, runs: &[Run], value: impl Fn(&Run) -> Option<f64>) -> (Array2<f64>, Array1<f64>) {
    let mut known: Vec<(&Point, f64)> = runs.iter().filter_map(|run| Some((&run.point, value(run)?))).collect();
    known.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let (points, y): (Vec<&Point>, Vec<f64>) = known.into_iter().unzip();
    (space.features(&points), y.into())
}

impl<'a> Study<'a> {
    /// Fits the models. `earlier` are the runs of a related campaign. Returns `None` if nothing that is asked for has a model.
    pub fn new(gp: &Gp, space: &'a Space, runs: &'a [Run], earlier: &[Run]) -> Result<Option<Self>> {
        let mut study = Self {
            space,
            models: Vec::new(),
            unknown: Vec::new(),
            leaders: Vec::new(),
            best: 0,
            gains: None,
            reference: Array2::zeros((0, 0)),
            observer: gp.observer(),
        };
        // Sort the runs, so that the order of the table does not matter.
        let mut sorted: Vec<&Run> = runs.iter().collect();
        sorted.sort_by(|a, b| a.point.partial_cmp(&b.point).unwrap_or(std::cmp::Ordering::Equal));
        for outcome in (0..space.outcomes.len()).map(Some).chain([None]) {
            let value = |run: &Run| match outcome {
                Some(k) => run.readings[k].value(),
                // From a few rows, regression on ±1 rules out a region that keeps failing much sooner than a classifier does.
                None => (!run.is_pending()).then(|| if run.has_failed() { -1.0 } else { 1.0 }),
            };
            let (x, y) = readings(space, earlier, value);
            let is_usable = outcome.is_some() && can_learn(&y);
            let related = if is_usable { Surrogate::fit(gp, space, outcome, (&x, &y), None)? } else { None };
            let (x, y) = readings(space, runs, value);
            if let Some(model) = Surrogate::fit(gp, space, outcome, (&x, &y), related)? {
                study.models.push(model);
                study.unknown.push(sorted.iter().filter(|run| value(run).is_none()).map(|run| &run.point).collect());
            }
        }
        if study.purposes().is_empty() {
            return Ok(None);
        }
        if study.models.iter().any(|model| model.aim == Aim::Learn) {
            study.reference = space.features(&space.spread(REFERENCE, 0));
        }
        study.rank(&sorted)?;
        Ok(Some(study))
    }

    pub fn purposes(&self) -> Vec<Purpose> {
        let has_limits_alone = self.space.outcomes.iter().all(|outcome| outcome.aim() == Aim::None);
        let improves = |model: &Surrogate| model.aim.is_objective() || (has_limits_alone && model.outcome.is_some());
        let explored = (0..self.models.len()).filter(|&at| self.models[at].aim.explores()).map(Purpose::Explore);
        self.models.iter().any(improves).then_some(Purpose::Improve).into_iter().chain(explored).collect()
    }

    /// Ranks the rows and finds the region of improvement. It uses posterior means, which are less noisy than the data.
    fn rank(&mut self, runs: &[&'a Run]) -> Result<()> {
        let mut points: Vec<&Point> = runs.iter().filter(|run| run.is_measured()).map(|run| &run.point).collect();
        points.dedup();
        points.retain(|point| self.space.contains(point));
        let found = self.each(&points, |predictions| {
            (self.objectives(predictions), self.log_feasible(predictions), self.is_feasible(predictions))
        })?;
        let mut order: Vec<usize> = (0..points.len()).collect();
        let standing =
            |&i: &usize| (found[i].2, found[i].0.first().filter(|_| found[i].2).copied().unwrap_or(found[i].1));
        order.sort_by(|a, b| standing(b).partial_cmp(&standing(a)).unwrap_or(std::cmp::Ordering::Equal));
        let results: Vec<Vec<f64>> = order.iter().filter(|&&i| found[i].2).map(|&i| found[i].0.clone()).collect();
        let front = front(&results);
        let rest = (0..order.len()).filter(|place| !front.contains(place));
        self.leaders = front.iter().copied().chain(rest).map(|place| points[order[place]]).collect();
        self.best = front.len().max(1);
        if results.first().is_some_and(|objectives| !objectives.is_empty()) {
            let goals = self.models.iter().filter(|model| model.aim.is_objective());
            let ends = goals.enumerate().map(|(k, model)| {
                let given =
                    model.outcome.filter(|_| results[0].len() > 1).and_then(|at| self.space.outcomes[at].reference);
                let [worst, best] = [f64::min, f64::max]
                    .map(|extreme| front.iter().map(|&row| results[row][k]).reduce(extreme).expect("a row"));
                let spread = model.posterior.y().std(0.0).min(model.signal_std());
                let reference = given.and_then(|given| model.aim.objective(given)).unwrap_or(worst - MARGIN * spread);
                let at_ends = model.scale.range.map(|end| model.aim.objective(model.scale.latent(end)).unwrap_or(0.0));
                let most = if let Aim::Extreme(_) = model.aim { at_ends[0].max(at_ends[1]) } else { f64::INFINITY };
                [reference, most.max(best.max(reference) + LEAST_ROOM * model.signal_std())]
            });
            let mut gains = Gains::within(ends.collect());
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

    fn goals<'s>(&'s self, predictions: &'s [Normal]) -> impl Iterator<Item = Objective> + 's {
        self.models.iter().zip(predictions).filter_map(|(model, &prediction)| model.objective(prediction))
    }

    /// The signed objectives: the goals' predicted means, with larger being better.
    pub fn objectives(&self, predictions: &[Normal]) -> Vec<f64> {
        self.goals(predictions).map(Objective::mean).collect()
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

    /// The log of the expected (hypervolume) improvement. Until a row is within the limits, there is none to count.
    fn log_improvement(&self, predictions: &[Normal]) -> f64 {
        let goals = Vec::from_iter(self.goals(predictions));
        let limited = || self.models.iter().zip(predictions).filter(|(model, _)| model.limits.is_some());
        match &self.gains {
            Some(gains) => gains.log_expected(&goals),
            // With limits alone, a feasible row is worth more the less is known of it.
            None if goals.is_empty() => limited()
                .map(|(model, [_, std])| (std / model.signal_std()).sqrt().ln())
                .fold(f64::NEG_INFINITY, f64::max),
            None if limited().count() > 0 => 0.0,
            // Every row lies outside the space.
            None => goals.iter().map(|goal| goal.mean() + goal.std()).sum(),
        }
    }

    /// The log acquisition value: what the purpose expects to gain times the probability of feasibility, with a penalty for
    /// likely failure. It leaves out the gain of learning an outcome, which depends on more than a point's own predictions.
    pub fn log_acquisition(&self, purpose: Purpose, predictions: &[Normal]) -> f64 {
        let gain = match purpose {
            Purpose::Improve => self.log_improvement(predictions),
            Purpose::Explore(at) => self.models[at]
                .aim
                .level()
                .map_or(0.0, |level| log_nearness(predictions[at], level, BAND * predictions[at][1])),
        };
        let success_model = self.models.iter().position(|model| model.outcome.is_none());
        let success = success_model.map(|k| log_within(predictions[k], SUCCESS));
        gain + self.log_feasible(predictions)
            + success.map_or(0.0, |chance| FAILURE_PENALTY.1 * (chance - FAILURE_PENALTY.0.ln()).min(0.0))
    }

    /// The whole log acquisition value at each point.
    pub fn acquisitions(&self, purpose: Purpose, points: &[Point]) -> Result<Vec<f64>> {
        let mut values = self.each(points, |predictions| self.log_acquisition(purpose, predictions))?;
        if let Some(model) = self.learned(purpose) {
            for (values, points) in values.chunks_mut(PIECE.0).zip(points.chunks(PIECE.0)) {
                let reductions = model.variance_reductions(&self.space.features(points), &self.reference)?;
                values.iter_mut().zip(reductions).for_each(|(value, reduction)| *value += reduction.ln());
            }
        }
        Ok(values)
    }

    /// The model whose outcome this purpose is to learn everywhere.
    pub fn learned(&self, purpose: Purpose) -> Option<&Surrogate> {
        let Purpose::Explore(at) = purpose else { return None };
        Some(&self.models[at]).filter(|model| model.aim == Aim::Learn)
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
