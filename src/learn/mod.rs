//! Learning hyperparameters by maximising the marginal likelihood.
//!
//! Small data uses the exact likelihood. Large data uses Vecchia's approximation, in which rows are ordered from coarse
//! to fine, so that it sees every scale. It is a sum over groups of rows, and a bounded sample of those stands for all,
//! so the cost barely grows with n. They are redrawn as the lengthscales change.
//!
//! A series with a state-space form uses the exact likelihood at any size, as `series` describes.
//! A kernel with a warp is learned otherwise, as `stochastic` describes.

mod adjoint;
mod batch;
mod block;
mod calibration;
mod curvature;
mod derivatives;
mod evidence;
mod newton;
mod objective;
mod parameters;
mod periods;
mod priors;
mod refinement;
mod search;
mod series;
mod starts;
mod stochastic;
mod tasks;
mod variances;

pub(crate) use calibration::{calibrated, optimism};
pub(crate) use evidence::{Rows, has_idle_variance};
pub(crate) use periods::{Cycle, cycles_of};
pub(crate) use search::{search, seasons, station_kernel};
pub(crate) use variances::{idle_variance_note, rescaled};

use std::ops::Range;
use std::rc::Rc;

use ndarray::Array1;

use self::block::{Block, jitter};
use self::newton::{Effort, Optimum, minimise, step};
use self::objective::evaluate_while;
use self::parameters::Parameters;
use self::priors::Penalty;
use self::refinement::refine;
use self::starts::{lengthscale_slots, starts};
pub(crate) use self::tasks::{reversed_levels_warning, scarce_level_note};
use crate::condition::Conditioned;
use crate::dense::DENSE_ROWS;
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Family, Setting};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::points::{Panel, partition};
use crate::progress::{Progress, Stage};
use crate::random::Stream;
use crate::solver::{Context, NOISE_FLOOR};
use crate::state_space::has_state_space;
use crate::tree::few_axes;
use crate::vecchia::{Boxes, Vecchia, sample_blocks};

/// Up to this many distinct rows, the starts are optimised on the exact likelihood. The second limit is for kernels
/// that are not simple.
const SEARCH_ROWS: usize = 384;
const COMPOSITE_SEARCH_ROWS: usize = 800;
/// Up to this many distinct rows, the last Newton steps use the exact likelihood.
const EXACT_ROWS: usize = 1536;
/// A noise variance below this share of the targets' may be none at all.
const TINY_NOISE: f64 = 1e-4;
/// Beyond a lengthscale of this many of its stds, an input acts as a straight line.
const LONG: f64 = 10.0;
const BLOCK_ROWS: usize = 256;
/// The rows in a block, and the number of blocks and of Newton steps, in each round. Small blocks cannot
/// tell how smooth a function is over long distances, so the last round's are larger.
pub(super) const ROUNDS: [(usize, usize, usize); 4] =
    [(BLOCK_ROWS, 12, 6), (BLOCK_ROWS, 24, 5), (BLOCK_ROWS, 64, 8), (768, 14, 3)];

/// The numbers of Vecchia groups and of Newton steps in each round on low-dimensional data. A last step uses
/// `LAST_GROUPS`, which covers all groups up to a million rows.
const VECCHIA_ROUNDS: [(usize, usize); 2] = [(96, 10), (400, 6)];
const LAST_GROUPS: usize = 56_000;
/// The rows in a box of sites by times, the number of groups that one is worth, and the most boxes in a round.
const BOXES: (usize, usize, usize) = (160, 4, 600);

/// The share of a time limit after which learning stops.
pub(crate) const TIME_SHARE: f64 = 0.5;

#[derive(Clone)]
struct Learner<'a> {
    context: &'a Context<'a>,
    parameters: Parameters,
    rows: Rc<Block>,
    /// The rows of further targets that share the hyperparameters. The blocks are divided evenly among all targets.
    peers: Rc<[Block]>,
    /// If the rows are sites by times under the kernel that the learner began with: the input of the time, and its mean step.
    steps: Option<(usize, f64)>,
    /// The stage that progress is reported under, and the fraction of that stage which this learner covers.
    progress: (Stage, Range<f64>),
}

/// One note on the learned values that ended on a bound, given their names.
pub(crate) fn bounds_note(
    data: &Observations,
    settings: &Settings,
    values: &Hyperparameters,
    names: &[String],
) -> Result<Option<String>> {
    let parameters = Parameters::new(data, settings)?;
    let mut ends: Vec<_> =
        parameters.on_bounds(values).map(|(at, end)| format!("{} ended on its {end} bound", names[at])).collect();
    let more = if ends.len() > 3 { format!(", and {} more did too", ends.len() - 3) } else { String::new() };
    ends.truncate(3);
    Ok((!ends.is_empty()).then(|| format!("{}{more}; wider bounds may fit the data better", ends.join(", "))))
}

/// The hyperparameters, after this many steps of refinement on all the data. The last of those
/// steps' solves is returned as a start for the next. `peers` are further targets that share the hyperparameters.
pub(crate) fn learn(
    context: &Context<'_>,
    data: &Observations,
    peers: &[Observations],
    settings: &Settings,
    refinement: usize,
) -> Result<(Hyperparameters, Option<Conditioned>)> {
    if let Some(values) = settings.fixed(&data.structure) {
        return Ok((values, None));
    }
    let reweighted =
        data.for_learning(if data.structure.node.has_warp() { 0 } else { SEARCH_ROWS }).filter(|_| peers.is_empty());
    let data = reweighted.as_ref().unwrap_or(data);
    let parameters = Parameters::new(data, settings)?;
    if parameters.flat {
        context
            .engine
            .note("every target is the same, so the hyperparameters are defaults and were not learned".into());
        return Ok((parameters.values(&parameters.guess(1.0, 1.0, 0.01)), None));
    }
    let learner = Learner::new(context, data, peers, parameters)?;
    if settings.is_draft {
        return Ok((learner.parameters.values(&learner.draft()?), None));
    }
    if data.structure.node.has_warp() {
        let values = learner.parameters.values(&learner.tune(learner.draft()?)?);
        return Ok((calibrated(context, data, settings, values)?, None));
    }
    learner.conclude(data, learner.learn(data)?, refinement)
}

/// The values that a draft of a kernel with a warp leads to.
pub(crate) fn finish(
    context: &Context<'_>,
    data: &Observations,
    settings: &Settings,
    draft: &Hyperparameters,
) -> Result<Hyperparameters> {
    let reweighted = data.for_learning(0);
    let rows = reweighted.as_ref().unwrap_or(data);
    let learner = Learner::new(context, rows, &[], Parameters::new(rows, settings)?)?;
    let theta = learner.tune(learner.parameters.theta(draft))?;
    calibrated(context, data, settings, learner.parameters.values(&theta))
}

impl<'a> Learner<'a> {
    fn new(
        context: &'a Context<'a>,
        data: &Observations,
        peers: &[Observations],
        parameters: Parameters,
    ) -> Result<Self> {
        let rows_of = |data: &Observations| {
            let mut rows = Block::new(context.engine.host(), data, &parameters)?;
            if rows.len() > EXACT_ROWS {
                rows.cap_repeats();
            }
            Ok(rows)
        };
        let peers = peers.iter().map(rows_of).collect::<Result<_>>()?;
        let mut learner = Self {
            steps: None,
            context,
            parameters: parameters.clone(),
            rows: rows_of(data)?.into(),
            peers,
            progress: (Stage::Learning, 0.0..1.0),
        };
        let may_be_panel = learner.rows.len() > EXACT_ROWS && learner.rows.likelihood == Likelihood::Gaussian;
        let guess = &parameters.guess(1.0, 1.0, 0.01);
        let panels = || learner.targets().map(|rows| learner.panel(rows, guess)).collect::<Option<Vec<_>>>();
        learner.steps = may_be_panel.then(panels).flatten().map(|panels| {
            let time = data.structure.splits()[panels[0].split].input;
            let (first, last) = data.x.ranges()[time];
            (time, (last - first) / panels[0].times.len() as f64)
        });
        Ok(learner.with(parameters))
    }

    /// A learner with other parameters on the same rows.
    fn with(&self, mut parameters: Parameters) -> Self {
        let is_filtered = self.rows.likelihood == Likelihood::Gaussian && has_state_space(&parameters.structure);
        parameters.penalty = Penalty::new(&parameters, self.rows.len(), self.rows.len() > EXACT_ROWS && !is_filtered);
        // Boxes see changes from day to day and hardly the level, of which the mean of so many rows says far more.
        if self.is_panel() {
            (parameters.low[parameters.mean], parameters.high[parameters.mean]) = (0.0, 0.0);
        }
        Self { parameters, ..self.clone() }
    }

    fn is_panel(&self) -> bool {
        self.steps.is_some()
    }

    /// Some rows as sites by times, if they and the kernel have that form.
    fn panel(&self, rows: &Block, theta: &Array1<f64>) -> Option<Panel> {
        let structure = &self.parameters.structure;
        let splits = structure.splits();
        let panel = (!splits.is_empty()).then(|| structure.panel(&rows.embedded(&self.parameters, theta))).flatten();
        // Tasks have no order, so boxes do not suit them.
        panel.filter(|panel| !structure.inputs.is_task(splits[panel.split].input))
    }

    fn targets(&self) -> impl Iterator<Item = &Block> {
        std::iter::once(&*self.rows).chain(&*self.peers)
    }

    /// Each target's rows as one block.
    fn whole(&self, theta: &Array1<f64>) -> Vec<Block> {
        if self.is_series(theta) {
            return self.series_sample(self.rows.len());
        }
        self.dense_whole()
    }

    /// [`Self::whole`], for any kernel.
    fn dense_whole(&self) -> Vec<Block> {
        self.targets().map(|rows| rows.select(&Vec::from_iter(0..rows.len() as u32))).collect()
    }

    /// Learns θ from scratch.
    fn learn(&self, data: &Observations) -> Result<Optimum> {
        let found = self.optimum(data)?;
        // A tiny noise may stand for the curvature in an input that matters little, and no small step can tell. So such
        // a fit starts again with no noise at all, and with its long lengthscales cut short.
        let Parameters { noise, ref low, .. } = self.parameters;
        let is_tiny = (low[noise] + 1.0..TINY_NOISE.ln()).contains(&found.theta[noise]);
        if !is_tiny || self.rows.len() > EXACT_ROWS || self.rows.likelihood != Likelihood::Gaussian {
            return Ok(found);
        }
        let mut start = found.theta.clone();
        start[noise] = low[noise];
        lengthscale_slots(&self.parameters).into_iter().for_each(|slot| start[slot] = start[slot].min(LONG.ln()));
        let start = self.parameters.clamp(start);
        let other = self.minimise(&self.whole(&start), start, Effort { steps: 50, gain: 1e-2 }, 0.95)?;
        Ok(if other.value < found.value - 0.01 { other } else { found })
    }

    /// The best of several starts, polished.
    fn optimum(&self, data: &Observations) -> Result<Optimum> {
        let n = self.rows.len();
        let is_simple = self.parameters.structure.is_simple;
        let guess = &self.parameters.guess(1.0, 1.0, 0.01);
        if self.is_series(guess) {
            let sample = self.series_sample(series::FIRST_ROWS);
            return self.polish(self.multistart(data, &sample, 5, Effort { steps: 25, gain: 0.1 })?.theta, 0);
        }
        if n <= SEARCH_ROWS {
            return self.multistart(data, &self.whole(guess), 5, Effort { steps: 100, gain: 1e-5 });
        }
        if n <= COMPOSITE_SEARCH_ROWS && !is_simple {
            return self.polish(
                self.multistart(data, &self.whole(guess), 3, Effort { steps: 12, gain: 0.3 })?.theta,
                ROUNDS.len(),
            );
        }
        let blocks =
            if self.is_panel() { self.vecchia_groups(guess, 32, 0.0)? } else { self.blocks(guess, BLOCK_ROWS, 3, 0) };
        self.polish(
            self.multistart(data, &blocks, 3, Effort { steps: if is_simple { 8 } else { 12 }, gain: 1.0 })?.theta,
            0,
        )
    }

    /// Improves θ through [`ROUNDS`] from `first_round` on, and then on the exact likelihood if that is affordable.
    fn polish(&self, mut theta: Array1<f64>, first_round: usize) -> Result<Optimum> {
        if self.is_series(&theta) {
            let found = self.polish_series(theta)?;
            if !self.is_hemmed_in(&found.theta) {
                return Ok(found);
            }
            theta = found.theta;
        }
        if self.is_panel() || self.is_low_dimensional() {
            return self.polish_by_vecchia(theta);
        }
        let is_exact = self.rows.len() <= EXACT_ROWS;
        for (round, (rows, count, steps)) in ROUNDS.into_iter().enumerate().skip(first_round) {
            let blocks = self.blocks(&theta, rows, count, 1 + round as u64);
            let found = self.minimise(&blocks, theta, Effort { steps, gain: 1.0 }, 0.2 * (1 + round) as f64)?;
            if round + 1 == ROUNDS.len() && !is_exact {
                return Ok(found);
            }
            theta = found.theta;
        }
        self.minimise(&self.whole(&theta), theta, Effort { steps: 30, gain: 1e-3 }, 0.9)
    }

    fn is_low_dimensional(&self) -> bool {
        self.rows.len() > DENSE_ROWS
            && self.rows.likelihood == Likelihood::Gaussian
            && few_axes(&self.parameters.structure).is_some()
    }

    fn vecchia_groups(&self, theta: &Array1<f64>, count: usize, fraction: f64) -> Result<Vec<Block>> {
        let generator = &mut Stream::Learning.generator(self.context.seed, count as u64);
        let count = count.div_ceil(1 + self.peers.len());
        let of = |rows: &Block| {
            if let Some(panel) = self.is_panel().then(|| self.panel(rows, theta)).flatten() {
                let boxes = Boxes::new(&panel, BOXES.0).sample(count.div_ceil(BOXES.1).min(BOXES.2), generator)?;
                return Ok(boxes.iter().map(|(group, weight)| rows.group(group, *weight)).collect());
            }
            let vecchia = Vecchia { points: &rows.embedded(&self.parameters, theta), group: 32, width: 96 };
            vecchia.sample(count, generator, &mut |_| self.has_time(fraction).map(drop), |group, weight| {
                rows.group(group, weight)
            })
        };
        Ok(self.targets().map(of).collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten().collect())
    }

    /// From near the optimum, one Newton step on all the rows is as good as many.
    fn polish_by_vecchia(&self, theta: Array1<f64>) -> Result<Optimum> {
        let round = |theta: Array1<f64>, (count, steps): (usize, usize), fraction: f64| {
            self.minimise(&self.vecchia_groups(&theta, count, fraction)?, theta, Effort { steps, gain: 0.2 }, fraction)
        };
        let mut best = round(round(theta, VECCHIA_ROUNDS[0], 0.2)?.theta, VECCHIA_ROUNDS[1], 0.4)?;
        if self.has_time(0.6)? {
            let all = self.vecchia_groups(&best.theta, LAST_GROUPS, 0.6)?;
            let mut going = Ok(true);
            let has_time = &mut || {
                going = self.has_time(0.7);
                matches!(going, Ok(true))
            };
            let found = evaluate_while(&all, &self.parameters, &best.theta, true, has_time);
            going?;
            found.iter().for_each(|at| best.theta = step(&self.parameters, &best.theta, at, 0.15));
        }
        Ok(best)
    }

    /// The values at an optimum with their stds, after any refinement.
    fn conclude(
        &self,
        data: &Observations,
        Optimum { theta, value, mut curvature, .. }: Optimum,
        refinement: usize,
    ) -> Result<(Hyperparameters, Option<Conditioned>)> {
        let plain = &Parameters { penalty: Penalty::default(), ..self.parameters.clone() };
        curvature.scale(self.targets().map(Block::len).sum::<usize>() as f64);
        let (mut values, refined) =
            if refinement > 0 && self.rows.len() > EXACT_ROWS && !self.is_series(&theta) && value.is_finite() {
                refine(self.context, data, plain, theta, curvature.clone(), refinement)?
            } else {
                (plain.values(&theta), None)
            };
        values.stds = plain.stds(&values, &curvature);
        // The objective's jitter is part of the noise that was learned.
        let (structure, signal_variance) = (&plain.structure, values.signal_variance);
        let raised =
            |noise: f64| (noise + jitter(structure.covariance) * signal_variance).max(NOISE_FLOOR * signal_variance);
        if plain.all[plain.all.len() - 2].setting == Setting::Free {
            values.noise_variance = raised(values.noise_variance);
        }
        for at in structure.noises().filter(|&at| plain.all[at].setting == Setting::Free) {
            values.kernel[at] = raised(values.kernel[at]);
        }
        values.noise_variance = structure.mean_noise(&values.kernel).unwrap_or(values.noise_variance);
        if (self.parameters.penalty.is_wide || structure.node.has(Family::Coregion))
            && self.parameters.penalty.uses_priors
            && refined.is_none()
        {
            values = priors::with_allowance(plain, data, values);
        }
        Ok((values, refined))
    }

    /// About `count` of Vecchia's groups, each of this many rows.
    fn blocks(&self, theta: &Array1<f64>, size: usize, count: usize, round: u64) -> Vec<Block> {
        let generator = &mut Stream::Learning.generator(self.context.seed, round);
        let count = count.div_ceil(1 + self.peers.len());
        let of = |rows: &Block| {
            let groups = sample_blocks(&rows.embedded(&self.parameters, theta), size, count, generator);
            groups.iter().flat_map(|(group, weight)| rows.group(group, *weight)).collect::<Vec<_>>()
        };
        self.targets().flat_map(of).collect()
    }

    /// Up to `count` independent blocks of this many neighbours.
    fn neighbourhoods(&self, theta: &Array1<f64>, size: usize, count: usize) -> Vec<Block> {
        let generator = &mut Stream::Learning.generator(self.context.seed, 9);
        let of = |rows: &Block| {
            let all = partition(&rows.embedded(&self.parameters, theta), size, 0.0, generator);
            all.iter().take(count.div_ceil(1 + self.peers.len())).map(|some| rows.select(some)).collect::<Vec<_>>()
        };
        self.targets().flat_map(of).collect()
    }

    /// Reports progress, and says whether there is time to go on.
    fn has_time(&self, fraction: f64) -> Result<bool> {
        let (stage, span) = &self.progress;
        self.context.observer.tell(&Progress::new(*stage, span.start + fraction * (span.end - span.start)))?;
        Ok(!self.context.clock.past(TIME_SHARE))
    }

    fn minimise(&self, blocks: &[Block], start: Array1<f64>, effort: Effort, fraction: f64) -> Result<Optimum> {
        let found = minimise(blocks, &self.parameters, start, effort, &|| self.has_time(fraction))?;
        log::debug!(
            "learning on {} blocks: {:.2} after {:.2} s",
            blocks.len(),
            found.value,
            self.context.clock.seconds()
        );
        Ok(found)
    }

    /// The best of the optima reached from several starts.
    fn multistart(&self, data: &Observations, blocks: &[Block], count: usize, effort: Effort) -> Result<Optimum> {
        let mut guesses =
            starts(data, &self.parameters, blocks, self.steps, &|| self.has_time(0.0))?.into_iter().take(count);
        let mut best = self.minimise(blocks, guesses.next().expect("one start at least").0, effort, 0.0)?;
        for (i, (start, _)) in guesses.enumerate() {
            let found = self.minimise(blocks, start, effort, 0.05 * (1 + i) as f64)?;
            // A later start must be clearly better, so that rounding never picks between equal optima.
            if found.value < best.value - 0.01 {
                best = found;
            }
        }
        Ok(best)
    }
}
