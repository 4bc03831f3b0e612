//! Campaigns: from a space and the results so far to the next experiments.
#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "reports and pictures need the command line")
)]

mod batch;
mod best;
mod candidates;
mod condition;
mod constraint;
mod experiment;
mod input;
mod outcome;
mod region;
mod runs;
mod scale;
mod search;
mod space;
mod spec;
mod standing;
mod study;
mod surrogate;

use std::collections::HashSet;
use std::ops::ControlFlow;

use batch::Basis;
pub(crate) use best::Mark;
pub use experiment::{Experiment, Predicted};
pub(crate) use input::text_of;
pub(crate) use outcome::{Aim, Outcome};
use runs::{Reading, Run};
use search::Search;
use space::{Key, ROUNDED, Space, key};
pub(crate) use spec::{ROUND, Spec};
pub use standing::Standing;
use study::Study;

use crate::backend::Device;
use crate::error::{Result, require};
use crate::model::Gp;
use crate::progress::Progress;
use crate::random::Stream;
use crate::table::Table;

const MOST_ASKED: usize = 10_000;
/// The initial design ends after twice as many results as there are inputs, clamped to this range. With earlier results it is the shortest.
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
    /// The runs of a related campaign.
    earlier: Vec<Run>,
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
            earlier: Vec::new(),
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
        let (runs, warnings) = runs::read(table, &mut space, Some(&self.runs))?;
        let mut pending: Vec<usize> = (0..self.runs.len()).filter(|&i| self.runs[i].is_open()).collect();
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

    /// Adds the results of a related campaign, such as another substrate's, with this one's inputs and at least one of its outcomes.
    /// They count as far as this campaign's own results agree with them, and their experiments may be suggested again.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let mut campaign = Campaign::new("[inputs]\nheat = { range = [20, 90] }\n[outcomes]\nyield = { goal = 'maximize' }")?;
    /// let heats = Array1::linspace(20.0, 90.0, 15);
    /// let yields = heats.mapv(|heat: f64| 80.0 - (heat - 70.0).abs());
    /// campaign.tell_earlier(&Table::new().with_numbers("heat", heats).with_numbers("yield", yields))?;
    /// assert!((campaign.ask(1)?[0].number("heat").unwrap() - 70.0).abs() < 5.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tell_earlier(&mut self, results: &Table<'_>) -> Result<()> {
        self.tell_earlier_titled(&results.titled("the earlier results")?)
    }

    pub(crate) fn tell_earlier_titled(&mut self, table: &Table<'_>) -> Result<()> {
        require!(
            self.space.inputs[0].fingerprints().is_none(),
            "earlier results do not go with fingerprints; omit them, or describe the molecules by numbers"
        );
        let mut space = self.space.clone();
        let (runs, warnings) = runs::read(table, &mut space, None)?;
        self.earlier.extend(runs.into_iter().filter(Run::is_measured));
        (self.space, self.warnings) = (space, warnings);
        Ok(())
    }

    /// Warnings about the rows that were last told, such as a level that the space lacks.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The next experiments. Each is valid, and none has been run or is pending. They are pending from now on.
    pub fn ask(&mut self, count: usize) -> Result<Vec<Experiment>> {
        require!(
            (1..=MOST_ASKED).contains(&count),
            "a batch of {count} was asked for; ask for 1 to {MOST_ASKED} experiments"
        );
        let mut search = Search { count, ..self.search() };
        let [measured, failed, _] = self.counts();
        let usual = if self.earlier.is_empty() { 2 * self.space.inputs.len() } else { 0 };
        let has_started = measured + failed >= usual.clamp(START.0, START.1);
        let mut study = if has_started { self.study()? } else { None };
        let mut related = if study.is_none() { Study::new(&self.gp, &self.space, &self.earlier, &[])? } else { None };
        let basis = study.as_mut().map(Basis::Results).or(related.as_mut().map(Basis::Earlier));
        let points = batch::choose(&mut search, basis.unwrap_or(Basis::Nothing), &self.runs)?;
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
        Study::new(&self.gp, &self.space, &self.runs, &self.earlier)
    }

    fn search(&self) -> Search<'_> {
        Search {
            space: &self.space,
            taken: self.runs.iter().map(|run| key(&run.point)).collect(),
            generator: Stream::Candidates.generator(self.seed, self.runs.len() as u64),
            count: 1,
            held: Vec::new(),
        }
    }
}
