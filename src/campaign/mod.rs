//! Campaigns: from a space and the results so far to the next experiments.
#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "reports and pictures need the command line")
)]

mod batch;
mod candidates;
mod constraint;
mod experiment;
mod input;
mod region;
mod runs;
mod search;
mod space;
mod spec;
mod standing;
mod study;
mod surrogate;

use std::collections::HashSet;
use std::ops::ControlFlow;

pub use experiment::{Experiment, Predicted};
pub(crate) use input::text_of;
use runs::{Reading, Run};
use search::Search;
use space::{Key, ROUNDED, Space, key};
pub(crate) use spec::{Outcome, ROUND, Spec};
pub(crate) use standing::Mark;
use study::Study;

use crate::backend::Device;
use crate::error::{Result, require};
use crate::model::Gp;
use crate::progress::Progress;
use crate::random::Stream;
use crate::table::Table;

const MOST_ASKED: usize = 10_000;
/// The initial design ends after twice as many results as there are inputs, clamped to this range.
const START: (usize, usize) = (5, 10);

/// A series of experiments, each batch of which is chosen from the results so far.
///
/// It starts with a space-filling design, and then learns its models anew for each batch. Its whole state is its rows:
/// the same space, rows and seed give the same batch. The manual's page on campaigns describes the space.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// let space = "[inputs]\nheat = { range = [20, 90] }\n[outcomes]\nyield = { goal = 'maximize' }";
/// let mut campaign = Campaign::new(space)?;
/// campaign.tell(&Table::new().with_numbers("heat", &[30.0, 60.0]).with_numbers("yield", &[41.0, 73.0]))?;
/// assert_eq!(campaign.ask(3)?.len(), 3);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Campaign {
    space: Space,
    runs: Vec<Run>,
    /// The points that [`Campaign::ask`] has returned.
    asked: HashSet<Key>,
    warnings: Vec<String>,
    seed: u64,
    gp: Gp,
}

impl Campaign {
    /// A campaign with no rows, from the text of a space file.
    pub fn new(space: &str) -> Result<Self> {
        Self::of(&Spec::from_toml(space)?, None)
    }

    /// A campaign that chooses among the rows of a table of candidates.
    pub fn among(space: &str, candidates: &Table<'_>) -> Result<Self> {
        Self::of(&Spec::from_toml(space)?, Some(&candidates.titled("the candidates")?))
    }

    pub(crate) fn of(spec: &Spec, candidates: Option<&Table<'_>>) -> Result<Self> {
        Ok(Self {
            space: Space::new(spec, candidates)?,
            runs: Vec::new(),
            asked: HashSet::new(),
            warnings: Vec::new(),
            seed: 0,
            gp: Gp::default(),
        })
    }

    /// The seed; by default 0. One seed serves a whole campaign.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, gp: self.gp.with_seed(seed), ..self }
    }

    /// Where the models are fitted; by default [`Device::from_env`].
    pub fn with_device(self, device: Device) -> Self {
        Self { gp: self.gp.with_device(device), ..self }
    }

    /// Sets a callback that receives progress reports and can cancel the work. See [`Gp::with_progress`].
    pub fn with_progress(self, callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self { gp: self.gp.with_progress(callback), ..self }
    }

    /// Adds rows, with a column for each input and outcome. An outcome that is missing is pending, and the text `failed`
    /// is a run that gave no result. A row takes the place of an earlier, pending one with about the same inputs.
    pub fn tell(&mut self, results: &Table<'_>) -> Result<()> {
        self.tell_titled(&results.titled("the results")?)
    }

    pub(crate) fn tell_titled(&mut self, table: &Table<'_>) -> Result<()> {
        let mut space = self.space.clone();
        let (runs, warnings) = runs::read(table, &mut space)?;
        let mut pending: Vec<usize> = (0..self.runs.len()).filter(|&i| self.runs[i].is_pending()).collect();
        for mut run in runs {
            let gaps = |i: usize| {
                space.inputs.iter().zip(&self.runs[i].point).zip(&run.point).map(|((input, &a), &b)| input.gap(a, b))
            };
            let most = if space.listed.is_some() { 0.0 } else { ROUNDED };
            // A suggested point may have been run with slightly different inputs. Two rows from the user can be as
            // close and still be distinct, so they match only if one is a rounding of the other.
            let is_same = |i: usize| {
                let point = &self.runs[i].point;
                self.asked.contains(&key(point))
                    || run.point.iter().zip(point).all(|(&shown, &value)| input::is_rounding(shown, value))
            };
            let distances = pending.iter().map(|&i| gaps(i).fold(0.0, f64::max)).enumerate();
            let matches = distances.filter(|&(place, distance)| distance <= most && is_same(pending[place]));
            let Some((place, _)) = matches.min_by(|a, b| a.1.total_cmp(&b.1)) else {
                self.runs.push(run);
                continue;
            };
            let earlier = &mut self.runs[pending.remove(place)];
            run.round = earlier.round.or(run.round);
            for (reading, before) in
                run.readings.iter_mut().zip(&earlier.readings).filter(|pair| *pair.0 == Reading::Pending)
            {
                *reading = *before;
            }
            *earlier = run;
        }
        self.space = space;
        self.warnings = warnings;
        Ok(())
    }

    /// Warnings about the rows of the last [`Campaign::tell`], such as a level that the space lacks.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The next experiments. Each is valid, and none has been run or is pending. They are pending from now on.
    pub fn ask(&mut self, count: usize) -> Result<Vec<Experiment>> {
        require!(
            (1..=MOST_ASKED).contains(&count),
            "a batch of {count} was asked for; ask for 1 to {MOST_ASKED} experiments"
        );
        let mut search = self.search();
        let [measured, failed, _] = self.counts();
        let has_started = measured + failed >= (2 * self.space.inputs.len()).clamp(START.0, START.1);
        let mut study = if has_started { self.study()? } else { None };
        let points = match &mut study {
            Some(study) => {
                batch::choose(&mut search, study, &self.runs, region::reach(&self.space, &self.runs), count)?
            }
            None => batch::fill(&mut search, &self.runs, count)?,
        };
        let batch = self.describe(&points, study.as_ref())?;
        self.asked.extend(points.iter().map(|point| key(point)));
        let round = Some(self.next_round());
        let readings = vec![Reading::Pending; self.space.outcomes.len()];
        self.runs.extend(points.into_iter().map(|point| Run {
            point,
            readings: readings.clone(),
            round,
            notes: Vec::new(),
        }));
        Ok(batch)
    }

    pub(crate) fn next_round(&self) -> u64 {
        self.runs.iter().filter_map(|run| run.round).max().unwrap_or(0) + 1
    }

    /// The inputs' names, and whether each has levels that are not numbers.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&str, bool)> {
        self.space.inputs.iter().map(|input| (&*input.name, input.levels().is_some()))
    }

    fn study(&self) -> Result<Option<Study<'_>>> {
        Study::new(&self.gp, &self.space, &self.runs)
    }

    fn search(&self) -> Search<'_> {
        Search {
            space: &self.space,
            taken: self.runs.iter().map(|run| key(&run.point)).collect(),
            generator: Stream::Candidates.generator(self.seed, self.runs.len() as u64),
        }
    }
}
