//! The choice of a kernel for a table, which starts from [`Kernel::tabular`](crate::Kernel::tabular).
//!
//! The transform and the likelihood are chosen between drafts of that kernel, and only the winner is learned in full. The
//! usual search, which costs several times as much, runs too only where it has a chance.

use std::sync::Arc;

use ndarray::aview1;

use super::auto::{Candidate, MARGIN, Open, with_form, with_kernel};
use super::held_out::HeldOut;
use super::job::{Job, agreed};
use super::smoothness::is_too_rough;
use crate::columnwise::moments;
use crate::error::Result;
use crate::kernel::{Family, Inputs, Leaf, Nature, Node, Profile, Setting, Structure, Warping};
use crate::learn::{Cycle, TIME_SHARE, finish, optimism, seasons, station_kernel};
use crate::likelihood::Likelihood;
use crate::solver::Context;

/// Up to three numbers are a series or a map, which the usual kernels and their fast solver suit.
const LEAST_NUMBERS: usize = 4;
/// Fewer rows seldom pay for a warp, unless they have many levels. More columns than these do not fit a sum of two kernels.
const LEAST_ROWS: usize = 100;
const MOST_COLUMNS: usize = 500;
/// With errors under this share of the targets' std, the rows may be a smooth function without noise.
const NEARLY_EXACT: f64 = 0.05;
/// With more inputs than these, as one-hot levels make, the search would take minutes.
const SEARCHED_INPUTS: usize = 50;
const ROWS_FOR_AN_INPUT: usize = 8;
/// The periodogram of one input among many has false peaks. So a cycle that is not the calendar's is tried only from this
/// share of the variance. Up to this many are tried, and each must win by this many standard errors.
const STRONG: f64 = 0.2;
const MOST_SEASONS: usize = 2;
const SEASON_MARGIN: f64 = 2.0;

/// Whether the usual search can be afforded and trusted. Its kernels give each level a lengthscale, and where those are
/// many for the rows, they fit single rows so well that left-out scores mean nothing.
fn has_rows_to_search(job: &Job<'_>) -> bool {
    job.data.x.dims() <= SEARCHED_INPUTS && job.data.len() >= ROWS_FOR_AN_INPUT * job.data.x.dims()
}

/// The default kernel, with one lengthscale for each category.
fn plain_kernel(inputs: &Inputs) -> Node {
    let matern = Leaf::new(Family::Stationary(Profile::Matern32));
    if inputs.columns.iter().all(|column| column.nature != Nature::OneHot) {
        return Node::Leaf(matern);
    }
    let numbers =
        inputs.columns.iter().filter(|column| !column.nature.is_category() && column.nature != Nature::Indicator);
    let numbers = matern.on(numbers.map(|column| &column.name));
    let levels = Node::Leaf(Leaf::new(Family::Categorical));
    if numbers.columns.is_empty() { levels } else { Node::Leaf(numbers).times(levels) }
}

pub(super) fn is_table(job: &Job<'_>) -> bool {
    let columns = &job.data.structure.inputs.columns;
    let count = columns.iter().filter(|column| column.nature != Nature::Indicator).count();
    let has_category = columns.iter().any(|column| column.nature.is_category());
    (count >= LEAST_NUMBERS || (has_category && count > 1))
        && columns.len() <= MOST_COLUMNS
        && (job.data.len() >= LEAST_ROWS
            || (has_category && !has_rows_to_search(job) && job.data.len() >= LEAST_ROWS / 5))
        && job.refinement == 0
        && job.data.structure.inputs.tasks.is_empty()
        && job.data.structure.node.leaves()[0].columns.is_empty()
        && job.data.y.iter().any(|&y| y != job.data.y[0])
        && station_kernel(&job.data).is_none()
}

impl<'a> Candidate<'a> {
    /// Its score, made fair to a model that has fewer hyperparameters.
    fn fair_score(&self) -> Result<HeldOut> {
        let Job { data, settings, .. } = &self.job;
        Ok(self.held_out.less_optimistic(optimism(data, &settings.under(data), &self.values)?))
    }

    /// The cycles that are worth a try, with their inputs: those of the left-out errors, and then those of the targets.
    fn cycles(&self, context: &Context<'_>) -> Result<Vec<(usize, Cycle)>> {
        let data = &self.job.data;
        let errors = data.y.iter().zip(&self.held_out.cavities).map(|(y, cavity)| y - cavity.mean);
        let of_errors = data.likelihood.model().has_noise().then(|| data.with_targets(errors.collect()));
        let mut found: Vec<(usize, Cycle)> = Vec::new();
        for rows in of_errors.iter().chain([data]) {
            let strong = STRONG * moments(aview1(&rows.y)).1.powi(2);
            for (input, cycle) in seasons(context, rows)? {
                let is_known =
                    found.iter().any(|other| other.0 == input && (other.1.period / cycle.period - 1.0).abs() < 0.05);
                found.extend(((cycle.is_calendar || cycle.variance > strong) && !is_known).then_some((input, cycle)));
            }
        }
        found.truncate(MOST_SEASONS);
        Ok(found)
    }

    /// The better of this draft and one with a further summand, which repeats along this input.
    fn or_with_season(self, context: &Context<'_>, input: usize, period: f64) -> Result<Self> {
        let Structure { node, inputs, .. } = &*self.job.data.structure;
        let periodic =
            Leaf { period: Setting::at(period), ..Leaf::new(Family::Periodic).on([&inputs.owner(input).name]) };
        let envelope = Leaf { warping: Warping::Shared, ..Leaf::new(Family::Stationary(Profile::Matern32)) };
        let seasonal = node.clone().plus(Node::Leaf(envelope).times(Node::Leaf(periodic)));
        // A very wide table has no room for a third scale.
        let Ok(structure) = Structure::new(seasonal, inputs.clone()) else { return Ok(self) };
        let mut job = self.job.clone();
        job.data.structure = Arc::new(structure);
        self.or(context, job, SEASON_MARGIN)
    }
}

/// The best model of a table, with a constant noise. `job` has the default kernel. A plain kernel that wins stays a draft.
pub(super) fn of_table<'a>(context: &Context<'_>, job: Job<'a>, open: Open) -> Result<Candidate<'a>> {
    let team = &context.engine.team;
    let inputs = job.data.structure.inputs.clone().with_knots(&job.data.x.coordinates);
    let mut warped = job.clone();
    warped.data.structure = Arc::new(Structure::new(Node::tabular(&[]), inputs)?);
    warped.settings.is_draft = true;
    let mut draft = with_form(context, warped, open)?;
    // A plain kernel, with the transform and the likelihood that were chosen.
    let mut rival = draft.job.clone();
    rival.data.structure =
        Arc::new(Structure::new(plain_kernel(&job.data.structure.inputs), job.data.structure.inputs.clone())?);

    let is_gaussian = draft.job.data.likelihood == Likelihood::Gaussian;
    let mut has_other_period = false;
    for (input, cycle) in draft.cycles(context)? {
        let leaves = draft.job.data.structure.parts.len();
        draft = draft.or_with_season(context, input, cycle.period)?;
        has_other_period |= !cycle.is_calendar && draft.job.data.structure.parts.len() > leaves;
    }

    let Candidate { job: mut warped, values, .. } = draft;
    warped.settings.is_draft = false;
    let values = finish(context, &warped.data, &warped.settings.under(&warped.data), &values)?;
    let values = agreed(context, &warped.data.structure, &values)?;
    let tabular = Candidate::scored(context, warped, values)?;
    if team.any(context.clock.past(TIME_SHARE))? {
        return Ok(tabular);
    }
    let score = tabular.fair_score()?;
    let is_nearly_exact = is_gaussian
        && job.data.x.dims() <= SEARCHED_INPUTS
        && score.rmse < NEARLY_EXACT * moments(aview1(&job.data.y)).1;
    let has_levels = job.data.structure.inputs.columns.iter().any(|column| column.nature == Nature::OneHot);
    let rival = Candidate::learn(context, rival)?;
    let is_plain = rival.fair_score()?.beats(context, &score, MARGIN)?;
    // Numbers that need no warp may well be smoother or rougher than the default kernel.
    let is_smooth = is_gaussian && job.data.x.dims() <= SEARCHED_INPUTS && is_too_rough(&rival.job.data, &rival.values);
    let has_chance =
        is_nearly_exact || is_smooth || has_other_period || (is_plain && !has_levels && has_rows_to_search(&job));
    if team.any(has_chance && (has_rows_to_search(&job) || !has_levels))? {
        let usual = with_kernel(context, with_form(context, job, open)?, open)?;
        if usual.fair_score()?.beats(context, &score, 0.0)? {
            return Ok(usual);
        }
    }
    Ok(if is_plain { rival } else { tabular })
}
