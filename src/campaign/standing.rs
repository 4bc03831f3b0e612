//! Where a campaign stands: its best rows, and what the models expect.

use std::collections::HashMap;

use serde_json::Value;

use super::batch::POOL;
use super::experiment::Experiment;
use super::input::Point;
use super::runs::{FAILED, Reading, Run};
use super::space::{Key, key};
use super::spec::{Outcome, ROUND};
use super::study::Study;
use super::{Campaign, region};
use crate::acquire::improvement::{Normal, front};
use crate::error::Result;

/// With one goal, this many of the best rows are listed.
const SHOWN: usize = 5;
/// The column that counts a row's replicates.
const REPLICATES: &str = "replicates";

/// A finished run for plotting: each outcome's value, and whether all are measured and within their limits.
pub(crate) type Mark = (Vec<Option<f64>>, bool);

impl Campaign {
    /// Experiments at these points, with their candidates' other columns and the models' predictions.
    pub(super) fn describe(&self, points: &[Point], study: Option<&Study<'_>>) -> Result<Vec<Experiment>> {
        let mut all: Vec<Experiment> = points.iter().map(|point| self.experiment(point)).collect();
        for model in study.iter().flat_map(|study| &study.models) {
            let Some(outcome) = model.outcome.filter(|_| !points.is_empty()) else { continue };
            for (experiment, predicted) in all.iter_mut().zip(model.predict(&self.space.features(points))?) {
                experiment.predicted.push((self.space.outcomes[outcome].name.clone(), predicted));
            }
        }
        Ok(all)
    }

    fn experiment(&self, point: &Point) -> Experiment {
        let inputs =
            self.space.inputs.iter().zip(point).map(|(input, &value)| (input.name.clone(), input.value(value)));
        let labels = self
            .space
            .labels
            .iter()
            .filter_map(|labels| Some(labels.names.iter().zip(labels.of_point.get(&key(point))?)));
        let labels = labels.flatten().map(|(name, cell)| (name.clone(), Value::from(&**cell)));
        Experiment { cells: labels.chain(inputs).collect(), predicted: Vec::new() }
    }

    /// A run as an experiment: its inputs, outcomes, round and other columns.
    fn experiment_of(&self, run: &Run) -> Experiment {
        let mut experiment = self.experiment(&run.point);
        let outcomes = self.space.outcomes.iter().zip(&run.readings).map(|(outcome, reading)| {
            (&*outcome.name, if *reading == Reading::Failed { FAILED.into() } else { reading.value().into() })
        });
        let notes = run.notes.iter().map(|(name, cell)| (&**name, Value::from(&**cell)));
        for (name, value) in outcomes.chain(run.round.map(|round| (ROUND, round.into()))).chain(notes) {
            experiment.add_if_absent(name, value);
        }
        experiment
    }

    /// Every row so far, pending ones included. Telling them to a new campaign restores this one.
    pub fn results(&self) -> Vec<Experiment> {
        self.runs.iter().map(|run| self.experiment_of(run)).collect()
    }

    /// The best distinct rows with their mean outcomes, and the number of replicates of each.
    pub(super) fn best_runs(&self) -> Vec<(Run, usize)> {
        let mut places: HashMap<Key, usize> = HashMap::new();
        let mut groups: Vec<Vec<&Run>> = Vec::new();
        for run in self.runs.iter().filter(|run| run.readings.iter().any(|reading| reading.value().is_some())) {
            let place = *places.entry(key(&run.point)).or_insert(groups.len());
            groups.resize(groups.len().max(place + 1), Vec::new());
            groups[place].push(run);
        }
        let merged = |group: &Vec<&Run>| {
            let mean = |k: usize| {
                let values: Vec<f64> = group.iter().filter_map(|run| run.readings[k].value()).collect();
                if values.is_empty() {
                    Reading::Pending
                } else {
                    Reading::Value(values.iter().sum::<f64>() / values.len() as f64)
                }
            };
            let run = Run { readings: (0..self.space.outcomes.len()).map(mean).collect(), ..group[0].clone() };
            run.objectives(&self.space.outcomes).map(|objectives| (objectives, (run, group.len())))
        };
        let (objectives, runs): (Vec<Vec<f64>>, Vec<(Run, usize)>) = groups.iter().filter_map(merged).unzip();
        let chosen = match objectives.first().map(Vec::len) {
            Some(1) => super::search::top(&objectives.concat(), SHOWN),
            _ => front(&objectives),
        };
        chosen.into_iter().map(|place| runs[place].clone()).collect()
    }

    pub(crate) fn best_observed(&self) -> Vec<Experiment> {
        let row = |(run, replicates): (Run, usize)| {
            let mut experiment = self.experiment_of(&run);
            experiment.add_if_absent(REPLICATES, replicates.into());
            experiment
        };
        self.best_runs().into_iter().map(row).collect()
    }

    /// The best rows that keep the limits: with one goal the top five from the best, and with several the Pareto
    /// front. Replicates count as one row, with their mean outcomes and their number as `replicates`.
    pub fn best(&self) -> Result<Vec<Experiment>> {
        self.best_in(self.study()?.as_ref())
    }

    fn best_in(&self, study: Option<&Study<'_>>) -> Result<Vec<Experiment>> {
        let points: Vec<Point> = self.best_runs().into_iter().map(|(run, _)| run.point).collect();
        let both = self.best_observed().into_iter().zip(self.describe(&points, study)?);
        Ok(both.map(|(observed, Experiment { predicted, .. })| Experiment { predicted, ..observed }).collect())
    }

    /// For each goal, the experiment whose predicted value is best among those that are expected to keep the limits,
    /// whether it has been run or not. There is none until the results allow a model.
    pub fn best_predicted(&self) -> Result<Vec<Experiment>> {
        self.best_predicted_in(self.study()?.as_ref())
    }

    fn best_predicted_in(&self, study: Option<&Study<'_>>) -> Result<Vec<Experiment>> {
        let Some(study) = study else { return Ok(Vec::new()) };
        let mut search = self.search();
        search.taken.clear();
        let region = region::reach(&self.space, &self.runs).zip(study.leaders.first());
        let region = region.filter(|_| study.best == 1).map(|(reach, centre)| super::search::Region { centre, reach });
        let mut pool = search.pool(POOL, &study.leaders, region);
        let leaders = study.leaders.iter().filter(|_| self.space.listed.is_none()).take(POOL);
        pool.extend(leaders.filter_map(|&point| self.space.settle(point.clone())));
        let mut points = Vec::new();
        for goal in 0..study.models.iter().filter(|model| model.sign.is_some()).count() {
            let objective = |predictions: &[Normal]| {
                if study.is_feasible(predictions) { study.objectives(predictions)[goal] } else { f64::NEG_INFINITY }
            };
            let Some(point) = search.best(&pool, &|points| study.each(points, objective), region)? else { continue };
            if study.each(&[&point], objective)?[0].is_finite() && !points.contains(&point) {
                points.push(point);
            }
        }
        self.describe(&points, Some(study))
    }

    /// [`Self::best`] and [`Self::best_predicted`] from one fit.
    pub(crate) fn standing(&self) -> Result<[Vec<Experiment>; 2]> {
        let study = self.study()?;
        Ok([self.best_in(study.as_ref())?, self.best_predicted_in(study.as_ref())?])
    }

    /// The numbers of rows that are measured, have failed and are pending.
    pub(crate) fn counts(&self) -> [usize; 3] {
        let [failed, pending] =
            [Run::has_failed, Run::is_pending].map(|is| self.runs.iter().filter(|run| is(run)).count());
        [self.runs.len() - failed - pending, failed, pending]
    }

    /// The outcomes' names, in the order of the space.
    #[doc(hidden)]
    pub fn outcome_names(&self) -> Vec<String> {
        self.outcomes().iter().map(|outcome| outcome.name.clone()).collect()
    }

    pub(crate) fn outcomes(&self) -> &[Outcome] {
        &self.space.outcomes
    }

    /// The finished runs, in the order in which they were run.
    pub(crate) fn history(&self) -> Vec<Mark> {
        let mut runs: Vec<&Run> = self.runs.iter().filter(|run| !run.is_pending()).collect();
        runs.sort_by_key(|run| run.round);
        let mark = |run: &Run| {
            (run.readings.iter().map(|reading| reading.value()).collect(), run.objectives(self.outcomes()).is_some())
        };
        runs.into_iter().map(mark).collect()
    }
}
