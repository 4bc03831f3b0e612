//! A greedy search for the kernel's structure, from the default kernel on.
//!
//! A *scale* is a stationary summand on all inputs, and a *season* is a periodic kernel times an RBF envelope. The
//! search tries the strongest season, other smoothnesses, further scales and seasons, and a trend, and then drops
//! redundant scales. Each candidate starts from the best one's values, and takes a few Newton steps on rows that all
//! share. The lowest BIC wins: the negative log likelihood plus ½ log n for each fitted parameter (Schwarz 1978).
//!
//! A dated series also keeps a random walk and a line, whatever their score, and its seasons drift as a Matérn-1/2. The
//! likelihood of the past cannot tell how far the level may stray, and forecasts without those are far too sure.
//!
//! On two numbers it also tries one lengthscale for both, and an angle. [`stations`] has the moves for stations by days,
//! and [`tasks`] those for several outputs.
//!
//! In many inputs, a higher likelihood of blocks often predicts worse. So there the winner must also beat the default
//! kernel in leave-one-out loss, by more than the standard error.

mod directions;
mod stations;
mod tasks;

use std::borrow::Cow;
use std::sync::Arc;

use ndarray::Array1;

use self::directions::Axes;
pub(crate) use self::stations::station_kernel;
use super::block::Block;
use super::newton::Effort;
use super::objective::{leave_one_out_losses, profiled_value, weighted_rows};
use super::parameters::Parameters;
use super::periods::{Cycle, cycles};
use super::series::least_walk;
use super::{Learner, ROUNDS, learn};
use crate::condition::Conditioned;
use crate::error::{Error, Result};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Family, Inputs, Leaf, Nature, Node, Profile, Role, Setting, Structure, Trend};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::progress::Stage;
use crate::solver::Context;

/// Up to this many inputs, seasons and scales are cheap to tell apart, and more of them are tried.
const FEW_INPUTS: usize = 3;
/// Up to this many rows, candidates are compared on the exact likelihood. Beyond, they are compared on `BLOCKS`: (rows
/// in a block, number of blocks).
const EXACT_ROWS: usize = 1000;
const BLOCKS: (usize, usize) = (512, 8);
/// On large low-dimensional data, candidates are compared on this many Vecchia groups.
const GROUPS: usize = 300;
/// On a long series, they are compared on this many rows.
const FILTERED_ROWS: usize = 6000;
/// The size and number of the blocks for the final leave-one-out check.
const VALIDATION_BLOCKS: (usize, usize) = (768, 24);
/// The leave-one-out log density that each extra scale must gain per row, since it can slow the solve severalfold.
const SCALE_PRICE: f64 = 0.03;
const EFFORT: Effort = Effort { steps: 10, gain: 0.5 };
/// A candidate must improve the score by this much to replace the best one.
const MARGIN: f64 = 1.0;
const MOST_SEASONS: usize = 4;
/// A periodic leaf with a longer lengthscale is nearly constant, and its envelope takes over the trend.
const MOST_WIDTH: f64 = 4.0;
/// With many inputs, one needs this many distinct values to be searched for periods. With fewer, the effects of the
/// other inputs look like cycles.
const SEASON_VALUES: usize = 200;
/// The largest numbers of inputs for which a second scale, a linear trend and a quadratic trend are tried.
const SCALED_INPUTS: usize = 200;
const TRENDED_INPUTS: [usize; 2] = [12, 4];
const SMOOTHNESS: [Profile; 4] = [Profile::Matern12, Profile::Matern32, Profile::Matern52, Profile::Rbf];

/// A candidate kernel, with the values that its optimisation starts from.
#[derive(Clone)]
struct Proposal {
    /// Leaves on all inputs, from the longest scale to the shortest.
    scales: Vec<Leaf>,
    /// The leaves in space and in time of each product, or its scale and its leaf of tasks.
    products: Vec<[Leaf; 2]>,
    /// The envelope and the periodic leaf of each, and whether the period is known, as the calendar's are.
    seasons: Vec<([Leaf; 2], bool)>,
    walk: Option<Leaf>,
    axes: Axes,
    trend: Option<Trend>,
    noise_variance: f64,
    /// Each output's own, if they have those.
    noises: Vec<f64>,
    prior_mean: f64,
}

impl Proposal {
    /// The kernel expression: with every value fixed if `valued`, and otherwise with only known periods fixed.
    fn node(&self, valued: bool) -> Node {
        let leaf = |original: &Leaf| if valued { original.clone() } else { original.bare() };
        let season = |([envelope, periodic], is_known): &([Leaf; 2], bool)| {
            let period = if *is_known || valued { periodic.period.clone() } else { Setting::Free };
            Node::Leaf(leaf(envelope)).times(Node::Leaf(Leaf { period, ..leaf(periodic) }))
        };
        let scales = self.scales.iter().map(|scale| Node::Leaf(leaf(scale)));
        let walk = self.walk.iter().map(|walk| Node::Leaf(leaf(walk)));
        let products = self.products.iter().map(|[space, time]| Node::Leaf(leaf(space)).times(Node::Leaf(leaf(time))));
        let summands = scales.chain(products).chain(self.seasons.iter().map(season)).chain(walk);
        self.axes.applied(summands.reduce(Node::plus).expect("one summand at least"), valued)
    }

    /// The leaves in the order of [`Self::node`]. The first are the scales, and then come those of the products.
    fn leaves_mut(&mut self) -> impl Iterator<Item = &mut Leaf> {
        let seasons = self.seasons.iter_mut().flat_map(|season| &mut season.0);
        self.scales.iter_mut().chain(self.products.iter_mut().flatten()).chain(seasons).chain(&mut self.walk)
    }

    fn moved_to(mut self, structure: &Structure, values: &Hyperparameters) -> Self {
        let node = structure.fixed_at(&values.kernel, values.signal_variance);
        self.leaves_mut().zip(node.leaves()).for_each(|(proposed, leaf)| proposed.clone_from(leaf));
        self.axes.follow(&node);
        let noises = values.kernel[structure.noises()].to_vec();
        Self { noises, noise_variance: values.noise_variance, prior_mean: values.prior_mean, ..self }
    }
}

/// A copy of the leaf with this profile, its lengthscales times `stretch` and its variance times `growth`.
fn stretched(leaf: &Leaf, profile: Profile, stretch: f64, growth: f64) -> Leaf {
    let times = |setting: &Setting, factor: f64| Setting::at(factor * setting.clamp(1.0));
    Leaf {
        family: Family::Stationary(profile),
        lengthscales: leaf.lengthscales.iter().map(|lengthscale| times(lengthscale, stretch)).collect(),
        variance: times(&leaf.variance, growth),
        ..leaf.clone()
    }
}

fn profile_of(leaf: &Leaf) -> Profile {
    if let Family::Stationary(profile) = leaf.family { profile } else { Profile::Rbf }
}

struct Candidate<'a> {
    proposal: Proposal,
    learner: Learner<'a>,
    theta: Array1<f64>,
    score: f64,
}

struct Searcher<'a> {
    /// The observations. Each candidate overwrites their structure with its own.
    data: Observations,
    settings: &'a Settings,
    blocks: Vec<Block>,
    best: Candidate<'a>,
    changes: usize,
    /// The profile of a season's envelope.
    envelope: Profile,
    least_walk: f64,
    has_wide_priors: bool,
}

impl<'a> Searcher<'a> {
    /// Optimises a proposal. `None` if it is invalid, has too many parameters for the data, or time has run out.
    fn fit(&mut self, proposal: Proposal, fraction: f64) -> Result<Option<Candidate<'a>>> {
        let inputs = Inputs { trend: proposal.trend, ..self.data.structure.inputs.clone() };
        let inputs = if proposal.walk.is_some() { inputs.with_starts(&self.data.x.coordinates) } else { inputs };
        let mut prepare = || -> Result<_> {
            let mut given = inputs.clone();
            given
                .outputs
                .iter_mut()
                .for_each(|outputs| outputs.noises = proposal.noises.iter().copied().map(Setting::at).collect());
            let valued = Structure::new(proposal.node(true), given)?;
            self.data.structure = Arc::new(Structure::new(proposal.node(false), inputs.clone())?);
            let mut parameters = Parameters::new(&self.data, &self.settings.under(&self.data))?;
            parameters.penalty.is_wide |= self.has_wide_priors;
            let widths: Vec<_> = parameters.of_kernel().filter(|&(_, role, _)| role == Role::Width).collect();
            widths.into_iter().for_each(|(.., slot)| parameters.high[slot] = MOST_WIDTH.ln());
            // The walk is the last leaf, and has one hyperparameter.
            if let Some((at, _, slot)) = parameters.of_kernel().last().filter(|_| proposal.walk.is_some()) {
                let least = (self.least_walk / parameters.all[at].unit).ln();
                parameters.low[slot] = least.clamp(parameters.low[slot], parameters.high[slot]);
            }
            let Proposal { noise_variance, prior_mean, .. } = proposal;
            let rest = Settings {
                noise_variance: Setting::at(noise_variance),
                prior_mean: Setting::at(prior_mean),
                priors: false,
                is_draft: false,
            };
            let start = parameters.theta(&rest.fixed(&valued).expect("a proposal has every value"));
            Ok((self.best.learner.with(parameters), start))
        };
        let (learner, start) = match prepare() {
            Err(Error::InvalidInput(_)) => return Ok(None),
            other => other?,
        };
        let rows = weighted_rows(&self.blocks);
        let parameters = &learner.parameters;
        let is_too_free =
            2 * parameters.freedom() > rows && parameters.freedom() > self.best.learner.parameters.freedom();
        if self.best.score.is_finite() && (is_too_free || !learner.has_time(fraction)?) {
            return Ok(None);
        }
        let start = if self.best.proposal.axes.is_learned() { start } else { self.turned(parameters, start) };
        let theta = learner.minimise(&self.blocks, start, EFFORT, fraction)?.theta;
        let Some(value) = profiled_value(&self.blocks, parameters, &theta) else { return Ok(None) };
        let score = value + tasks::price(&learner).unwrap_or(0.5 * (rows as f64).ln() * parameters.freedom() as f64);
        log::debug!("{} with the trend {:?} scores {score:.1}", parameters.structure.node, proposal.trend);
        let proposal = proposal.moved_to(&parameters.structure, &parameters.values(&theta));
        Ok(Some(Candidate { proposal, learner, theta, score }))
    }

    /// Fits each proposal, keeps any that beats the best so far, and returns whether one did.
    fn offer(&mut self, proposals: impl IntoIterator<Item = Proposal>, fraction: f64) -> Result<bool> {
        let before = self.changes;
        for proposal in proposals {
            if let Some(found) = self.fit(proposal, fraction)?.filter(|found| found.score < self.best.score - MARGIN) {
                self.best = found;
                self.changes += 1;
            }
        }
        Ok(self.changes > before)
    }

    fn season(&self, k: usize, cycle: Cycle) -> Proposal {
        let name = &self.data.structure.inputs.owner(k).name;
        let spread = self.data.x.coordinates.column(k).std(0.0);
        let leaf = |family, lengthscale, variance| Leaf {
            lengthscales: vec![Setting::at(lengthscale)],
            variance: Setting::at(variance),
            ..Leaf::new(family).on([name])
        };
        // A rough envelope needs a longer lengthscale to change as little from one cycle to the next.
        let reach = if self.envelope == Profile::Rbf { 3.0 } else { 30.0 };
        let envelope = leaf(Family::Stationary(self.envelope), reach * spread, (3.0 * cycle.variance).max(1e-290));
        let periodic = Leaf { period: Setting::at(cycle.period), ..leaf(Family::Periodic, 1.0, 1.0) };
        let mut proposal = self.best.proposal.clone();
        proposal.seasons.push(([envelope, periodic], cycle.is_calendar));
        proposal
    }

    /// The best proposal with a random walk that is a tenth of the signal, and a line if `has_line`.
    fn with_walk(&self, has_line: bool) -> Proposal {
        let best = &self.best.proposal;
        let elapsed = self.data.x.coordinates.column(0).std(0.0);
        let variance = Setting::at((0.05 * best.scales[0].variance.clamp(1.0) / elapsed).clamp(1e-290, 1e290));
        let trend = if has_line { Some(Trend::Linear) } else { best.trend };
        Proposal { walk: Some(Leaf { variance, ..Leaf::new(Family::Walk) }), trend, ..best.clone() }
    }

    /// Two proposals: one adds a longer and smoother scale, and the other a shorter one.
    fn further_scales(&self) -> [Proposal; 2] {
        let best = &self.best.proposal;
        let [mut longer, mut shorter] = [best.clone(), best.clone()];
        let first = &best.scales[0];
        let is_alone = best.scales.len() == 1;
        longer.scales[0] = stretched(first, profile_of(first), 0.5, 0.2);
        longer.scales.insert(0, stretched(first, Profile::Matern52, if is_alone { 4.0 } else { 16.0 }, 1.0));
        let last = &best.scales[best.scales.len() - 1];
        let share = (best.noise_variance / last.variance.clamp(1.0)).clamp(1e-4, 0.2);
        shorter.scales.push(stretched(last, Profile::Matern32, if is_alone { 0.05 } else { 0.2 }, share));
        [longer, shorter]
    }

    /// Proposals that each drop one scale, since a later change may have made it redundant.
    fn fewer_scales(&self) -> Vec<Proposal> {
        let best = &self.best.proposal;
        let without = |at| {
            let mut proposal = best.clone();
            proposal.scales.remove(at);
            proposal
        };
        (0..best.scales.len()).filter(|_| best.scales.len() + best.seasons.len() > 1).map(without).collect()
    }

    /// Raises or lowers the smoothness of each scale and of each leaf of a product, a step at a time, while the score improves.
    fn try_smoothness(&mut self, fraction: f64) -> Result<()> {
        for at in 0..self.best.proposal.scales.len() + 2 * self.best.proposal.products.len() {
            for step in [1, -1] {
                let before = self.changes;
                loop {
                    let mut proposal = self.best.proposal.clone();
                    let leaf = proposal.leaves_mut().nth(at).expect("one of its leaves");
                    let place = SMOOTHNESS.iter().position(|&profile| leaf.family == Family::Stationary(profile));
                    let Some(&next) = place.and_then(|place| SMOOTHNESS.get(place.wrapping_add_signed(step))) else {
                        break;
                    };
                    // A rougher kernel needs a longer lengthscale for the same variance between neighbours.
                    *leaf = stretched(leaf, next, if step > 0 { 0.6 } else { 2.0 }, 1.0);
                    if !self.offer([proposal], fraction)? {
                        break;
                    }
                }
                if self.changes > before {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Proposals with each allowed trend, both added to the scales and in place of the longest.
    fn trends(&self) -> Vec<Proposal> {
        let inputs = self.data.structure.numbers().len();
        let best = &self.best.proposal;
        let allowed =
            [Trend::Linear, Trend::Quadratic].into_iter().zip(TRENDED_INPUTS).filter(|limit| inputs <= limit.1);
        let all = allowed.map(|limit| Some(limit.0));
        let with = |trend| {
            let firsts = 0..best.scales.len().min(2);
            firsts.map(move |first| Proposal { trend, scales: best.scales[first..].to_vec(), ..best.clone() })
        };
        all.flat_map(with).collect()
    }

    /// The moves for any rows but stations by days.
    fn try_sums(
        &mut self,
        mut seasons: impl Iterator<Item = (usize, Cycle)>,
        is_trend_open: bool,
        is_exact: bool,
    ) -> Result<()> {
        let is_few = self.data.structure.numbers().len() <= FEW_INPUTS;
        let mut is_seasonal = is_few;
        if let Some((k, cycle)) = seasons.next() {
            is_seasonal |= self.offer([self.season(k, cycle)], 0.05)?;
        }
        self.try_smoothness(0.15)?;
        self.try_directions(0.2)?;
        let scaled = self.data.x.dims() <= SCALED_INPUTS && self.offer(self.further_scales(), 0.25)?;
        if scaled && is_few {
            self.offer(self.further_scales(), 0.4)?;
        }
        for (k, cycle) in seasons.filter(|season| is_seasonal || season.1.is_calendar) {
            self.offer([self.season(k, cycle)], 0.55)?;
        }
        if scaled {
            self.try_smoothness(0.7)?;
        }
        if is_trend_open && self.best.proposal.walk.is_none() && self.offer(self.trends(), 0.85)? {
            self.try_smoothness(0.9)?;
        }
        if (is_few || is_exact) && self.best.proposal.walk.is_none() {
            self.offer(self.fewer_scales(), 0.95)?;
        }
        Ok(())
    }
}

/// The cycles worth trying, with their inputs: the strongest first.
pub(crate) fn seasons(context: &Context<'_>, data: &Observations) -> Result<Vec<(usize, Cycle)>> {
    let inputs = &data.structure.inputs;
    let numbers = data.structure.numbers();
    let mut found = Vec::new();
    for &k in numbers.iter().filter(|&&k| !inputs.is_on_globe(k)).take(SCALED_INPUTS) {
        context.check_cancelled()?;
        let least =
            if numbers.len() <= FEW_INPUTS || inputs.owner(k).nature == Nature::Date { 0 } else { SEASON_VALUES };
        let all = cycles(data, k, [0.0, f64::INFINITY], least);
        found.extend(all.into_iter().filter(|cycle| cycle.is_clear).map(|cycle| (k, cycle)));
    }
    found.sort_by(|a, b| b.1.is_calendar.cmp(&a.1.is_calendar).then(b.1.variance.total_cmp(&a.1.variance)));
    found.truncate(MOST_SEASONS);
    Ok(found)
}

/// Whether rows that are few for their inputs are predicted with half a constant's error or less, when each is left out.
fn has_plain_signal(learner: &Learner<'_>, blocks: &[Block], theta: &Array1<f64>) -> bool {
    let Learner { parameters, rows, .. } = learner;
    let is_short = parameters.penalty.priors > 0.0 && parameters.structure.numbers().len() > 1;
    // On standardised targets, a constant's loss is a half.
    let least = (0.5 - std::f64::consts::LN_2) * blocks.iter().map(Block::observations).sum::<f64>();
    is_short
        && rows.likelihood == Likelihood::Gaussian
        && leave_one_out_losses(blocks, parameters, theta).is_some_and(|losses| losses.sum() < least)
}

/// Like [`learn`], but also chooses the kernel's structure and stores it in `data`. Trends are tried only if the user
/// gave neither a trend nor a prior mean, and seasons only if `has_seasons`.
pub(crate) fn search(
    context: &Context<'_>,
    data: &mut Observations,
    peers: &[Observations],
    settings: &Settings,
    (refinement, has_seasons): (usize, bool),
) -> Result<(Hyperparameters, Option<Conditioned>)> {
    let mut peers = Cow::Borrowed(peers);
    if let Some(structure) = station_kernel(data) {
        peers.to_mut().iter_mut().chain([&mut *data]).for_each(|data| data.structure = structure.clone());
    }
    if let Some(mut reweighted) = data.for_learning(0) {
        let found = search_rows(context, &mut reweighted, &peers, settings, (refinement, has_seasons))?;
        data.structure = reweighted.structure;
        return Ok(found);
    }
    search_rows(context, data, &peers, settings, (refinement, has_seasons))
}

fn search_rows(
    context: &Context<'_>,
    data: &mut Observations,
    peers: &[Observations],
    settings: &Settings,
    (refinement, has_seasons): (usize, bool),
) -> Result<(Hyperparameters, Option<Conditioned>)> {
    let under_trend = &settings.under(data);
    let parameters = Parameters::new(data, under_trend)?;
    if parameters.flat {
        return learn(context, data, peers, under_trend, refinement);
    }
    let structure = data.structure.clone();
    let mut plain = Learner::new(context, data, peers, parameters)?;
    plain.progress = (Stage::Searching, 0.0..0.2);
    let optimum = plain.learn(data)?;
    let theta = optimum.theta.clone();
    plain.progress.1 = 0.2..1.0;
    let is_exact = plain.rows.len() <= EXACT_ROWS;
    let is_few = structure.numbers().len() <= FEW_INPUTS;
    let has_outputs = structure.outputs().is_some();
    let mut seasons =
        if has_seasons && !has_outputs { seasons(context, data)? } else { Vec::new() }.into_iter().peekable();
    let is_series = data.x.dims() == 1 && data.likelihood == Likelihood::Gaussian && peers.is_empty();
    let is_dated = is_series && structure.inputs.owner(0).nature == Nature::Date;
    // A filter scores a long series exactly, but takes no RBF.
    let is_filtered = is_series && plain.is_series(&theta) && (is_dated || (!is_exact && seasons.peek().is_some()));
    let envelope = if is_dated || is_filtered { Profile::Matern12 } else { Profile::Rbf };
    let blocks = if is_filtered {
        plain.series_sample(FILTERED_ROWS)
    } else if is_exact {
        plain.dense_whole()
    } else if plain.is_panel() {
        plain.vecchia_groups(&theta, stations::GROUPS, 0.0)?
    } else if plain.is_low_dimensional()
        && seasons.peek().is_none_or(|season| !season.1.is_calendar && structure.numbers().len() > 1)
    {
        plain.vecchia_groups(&theta, GROUPS, 0.0)?
    } else {
        plain.blocks(&theta, BLOCKS.0, BLOCKS.1, 8)
    };
    let (scales, products) = match structure.node.leaves()[..] {
        [scale] => (vec![scale.clone()], Vec::new()),
        ref leaves => (Vec::new(), leaves.as_chunks().0.iter().map(|pair| pair.map(Leaf::clone)).collect()),
    };
    let is_stations = !products.is_empty() && !has_outputs;
    let proposal = Proposal {
        scales,
        products,
        axes: Axes::of(data),
        seasons: Vec::new(),
        walk: None,
        trend: structure.inputs.trend,
        noise_variance: 0.0,
        noises: Vec::new(),
        prior_mean: 0.0,
    }
    .moved_to(&structure, &plain.parameters.values(&theta));
    let best =
        Candidate { proposal: proposal.clone(), learner: plain.clone(), theta: theta.clone(), score: f64::INFINITY };
    let least_walk = if is_dated { least_walk(data) } else { 0.0 };
    let has_wide_priors = is_exact && has_plain_signal(&plain, &blocks, &theta);
    let mut searcher =
        Searcher { data: data.clone(), settings, blocks, best, changes: 0, envelope, least_walk, has_wide_priors };
    searcher.offer([proposal], 0.0)?;
    searcher.changes = usize::from(has_wide_priors && searcher.best.score.is_finite());
    let is_trend_open = structure.inputs.trend.is_none() && settings.prior_mean == Setting::Free;
    if is_dated && let Some(found) = searcher.fit(searcher.with_walk(is_trend_open), 0.0)? {
        (searcher.best, searcher.changes) = (found, 1);
    }

    if has_outputs {
        searcher.try_tasks()?;
    } else if is_stations {
        searcher.try_products(seasons)?;
    } else {
        searcher.try_sums(seasons, is_trend_open, is_exact)?;
    }
    if searcher.changes == 0 {
        return plain.conclude(data, optimum, refinement);
    }
    let Candidate { mut learner, theta: start, proposal, .. } = searcher.best;
    learner.progress = (Stage::Learning, 0.0..1.0);
    let found = learner.polish(start, if is_exact { ROUNDS.len() } else { 2 })?;
    let is_plain = !is_stations && !has_outputs;
    if !is_exact && !is_few && is_plain && proposal.seasons.is_empty() && data.likelihood == Likelihood::Gaussian {
        let validation = plain.neighbourhoods(&theta, VALIDATION_BLOCKS.0, VALIDATION_BLOCKS.1);
        let before = leave_one_out_losses(&validation, &plain.parameters, &theta);
        let after = leave_one_out_losses(&validation, &learner.parameters, &found.theta);
        let gains = before.zip(after).map(|(before, after)| before - after);
        log::debug!("at rows that are left out, the blocks gain {gains:.0?}");
        let price =
            SCALE_PRICE * (proposal.scales.len() - 1) as f64 * validation.iter().map(Block::observations).sum::<f64>();
        if gains.is_none_or(|gains| gains.sum() <= price.max(gains.std(0.0) * (gains.len() as f64).sqrt())) {
            return plain.conclude(data, optimum, refinement);
        }
    }
    data.structure = learner.parameters.structure.clone();
    learner.conclude(data, found, refinement)
}
