//! A campaign's rows as it reports them, and the best of those that were run or are predicted.

use std::collections::HashMap;

use serde_json::Value;

use super::batch::POOL;
use super::experiment::Experiment;
use super::input::Point;
use super::outcome::{Aim, Outcome};
use super::runs::{FAILED, Reading, Run};
use super::space::{Key, key};
use super::spec::ROUND;
use super::standing::Standing;
use super::study::Study;
use super::{Campaign, region};
use crate::acquire::improvement::{Normal, front};
use crate::error::Result;

/// With one goal, this many of the best rows are listed.
const SHOWN: usize = 5;
/// The column that counts a row's replicates.
const REPLICATES: &str = "replicates";

/// A finished run for plotting: each outcome's value, and whether it counts as within the limits.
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
        let inputs = self.space.inputs.iter().zip(point).enumerate().map(|(k, (input, &value))| {
            (input.name.clone(), if self.space.applies(point, k) { input.value(value) } else { Value::Null })
        });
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
        for run in self.runs.iter().filter(|run| run.is_measured() && self.space.contains(&run.point)) {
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
                    Reading::Value(values.iter().map(|value| value / values.len() as f64).sum())
                }
            };
            let run = Run { readings: (0..self.space.outcomes.len()).map(mean).collect(), ..group[0].clone() };
            run.objectives(&self.space.outcomes).map(|objectives| (objectives, (run, group.len())))
        };
        let (objectives, runs): (Vec<Vec<f64>>, Vec<(Run, usize)>) = groups.iter().filter_map(merged).unzip();
        let chosen = match objectives.first().map(Vec::len) {
            Some(0) if self.outcomes().iter().all(|outcome| outcome.limits().is_none()) => Vec::new(),
            Some(1) => {
                // Rows whose limits are not measured yet must not hide the best that is known to keep them.
                let order = super::search::top(&objectives.concat(), runs.len());
                let complete = order.iter().position(|&place| !runs[place].0.is_open());
                let shown = (0..SHOWN.min(order.len())).chain(complete.filter(|&rank| rank >= SHOWN));
                shown.map(|rank| order[rank]).collect()
            }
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

    /// The best rows of the space that miss no limit: with one goal the top five from the best, with several the Pareto
    /// front, and with limits alone all that keep those. A row counts before all its outcomes are measured.
    /// Replicates count as one row, with their mean outcomes and their number as `replicates`.
    pub fn best(&self) -> Result<Vec<Experiment>> {
        self.best_in(self.study()?.as_ref())
    }

    fn best_in(&self, study: Option<&Study<'_>>) -> Result<Vec<Experiment>> {
        let points: Vec<Point> = self.best_runs().into_iter().map(|(run, _)| run.point).collect();
        let both = self.best_observed().into_iter().zip(self.describe(&points, study)?);
        Ok(both.map(|(observed, Experiment { predicted, .. })| Experiment { predicted, ..observed }).collect())
    }

    /// For each goal, the experiment whose predicted value is best among those with an even chance or better of keeping each limit,
    /// whether it has been run or not. With limits alone, it is the likeliest to keep them. There is none until the results allow a model.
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
        pool.extend(leaders.filter_map(|&point| self.space.settle(point.clone(), &[])));
        let mut points = Vec::new();
        let has_limits_alone = self.outcomes().iter().all(|outcome| outcome.aim() == Aim::None);
        for goal in 0..study.models.iter().filter(|model| model.aim.is_objective()).count().max(has_limits_alone.into())
        {
            let objective = |predictions: &[Normal]| match study.is_feasible(predictions) {
                false => f64::NEG_INFINITY,
                true if has_limits_alone => study.log_feasible(predictions),
                true => study.objectives(predictions)[goal],
            };
            let Some(point) = search.best(&pool, &|points| study.each(points, objective), region)? else { continue };
            if study.each(&[&point], objective)?[0].is_finite() && !points.contains(&point) {
                points.push(point);
            }
        }
        self.describe(&points, Some(study))
    }

    /// [`Self::best`], [`Self::best_predicted`] and [`Self::standing`] from one fit.
    pub(crate) fn overview(&self) -> Result<([Vec<Experiment>; 2], Vec<Standing>)> {
        let study = self.study()?;
        let study = study.as_ref();
        Ok(([self.best_in(study)?, self.best_predicted_in(study)?], self.standing_in(study)?))
    }

    /// The numbers of rows that are measured, have failed and are pending.
    pub(crate) fn counts(&self) -> [usize; 3] {
        let [failed, pending] =
            [Run::has_failed, Run::is_pending].map(|is| self.runs.iter().filter(|run| is(run)).count());
        [self.runs.len() - failed - pending, failed, pending]
    }

    /// The number of measured rows that lack some outcome.
    pub(crate) fn partly_measured(&self) -> usize {
        self.runs.iter().filter(|run| run.is_measured() && run.is_open()).count()
    }

    /// The columns of a new table of results, after that of the rounds.
    pub(crate) fn headings(&self) -> Vec<String> {
        let labels = self.space.labels.iter().flat_map(|labels| labels.names.clone());
        labels.chain(self.inputs().map(|input| input.0.into())).chain(self.outcome_names()).collect()
    }

    pub(crate) fn has_earlier(&self) -> bool {
        !self.earlier.is_empty()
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
