//! Site updates on all rows, which turn observations of any likelihood into Gaussian ones with nearly the same posterior.
//!
//! The sites start from their fixed point in linked blocks of neighbours, which also give the variance of each
//! cavity. Each round then solves for the mean alone, with
//! the sites' noise on the diagonal and from the last round's weights, and updates every site.

use super::{Conditioned, LocalBlocks, Start};
use crate::dense::DENSE_ROWS;
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::likelihood::{Likelihood, Normal, Site};
use crate::observations::Observations;
use crate::report::Stop;
use crate::solver::{Algorithm, Context, NOISE_FLOOR, Options};

const MOST_ROUNDS: usize = 40;
/// After [`Schedule::patience`](crate::likelihood::Schedule::patience) rounds, an RMS change below this counts as
/// converged.
const SMALL_MOVE: f64 = 0.3;

pub(crate) struct SiteFit {
    /// The last round's solve, as a start for the model's.
    pub near: Option<Conditioned>,
    /// The term to add to the sites' Gaussian log marginal likelihood to approximate that of the observations.
    pub log_normaliser: f64,
    pub log_normaliser_error: f64,
    /// Each row's cavity, unless the likelihood is Gaussian.
    pub cavities: Vec<Normal>,
    pub passes: f64,
    pub stop: Stop,
}

/// Replaces the observations by their sites. `earlier` is a model of some first rows, with these hyperparameters.
pub(crate) fn fit_sites(
    context: &Context<'_>,
    data: &mut Observations,
    values: &Hyperparameters,
    earlier: Option<&Conditioned>,
) -> Result<SiteFit> {
    let likelihood = data.likelihood;
    let mut found = SiteFit {
        near: None,
        log_normaliser: 0.0,
        log_normaliser_error: 0.0,
        cavities: Vec::new(),
        passes: 0.0,
        stop: Stop::Converged,
    };
    if likelihood == Likelihood::Gaussian {
        data.fix_noise(values.noise_variance);
        return Ok(found);
    }
    let model = likelihood.model();
    let schedule = model.schedule();
    let floor = NOISE_FLOOR * values.signal_variance;
    let rows = data.floored_measurements(values.noise_variance, floor);
    let blocks = LocalBlocks::linked(context, data, values)?;
    let is_filtered = blocks.is_filtered();
    let (mut sites, mut cavities) = blocks.converge_sites(context, &rows)?;
    drop(blocks);
    let as_gaussian = |sites: &[Site]| Observations {
        noise: Some(sites.iter().map(|site| site.noise).collect()),
        trend_variance: model.trend_variance(),
        groups: data.groups.clone(),
        ..data.with_targets(sites.iter().map(|site| site.target).collect())
    };

    let given = context.options;
    let mut options = Options { best_effort: true, ..given.auxiliary() };
    if given.algorithm == Algorithm::Auto
        && !given.has_sdd_settings()
        && !is_filtered
        && (schedule.iterates_from..=DENSE_ROWS).contains(&rows.len())
    {
        options = Options { algorithm: Algorithm::Cg, tolerance: Some(2e-3), ..options };
    }
    let tolerance = (schedule.tolerance)(rows.len(), given.tolerance);
    found.stop = Stop::Stalled;
    for round in 1..=MOST_ROUNDS {
        let current = sites.current();
        let gaussian = as_gaussian(&current);
        let start = found.near.as_ref().or(earlier).map(Start::Near);
        let (solved, report) = Conditioned::mean(&Context { options: &options, ..*context }, &gaussian, values, start)?;
        for ((cavity, site), fitted) in cavities.iter_mut().zip(current).zip(solved.fitted(&gaussian, values)) {
            *cavity = Site { noise: site.noise.max(floor), ..site }.cavity(fitted, cavity.variance);
        }
        let is_settled = sites.update(&cavities, tolerance);
        log::debug!("round {round} of the site updates moves by {:.3?}", sites.moves);
        found.near = Some(solved);
        found.passes += report.passes;
        if !report.converged() && (report.stop != Stop::Stalled || is_settled) && given.fixed_passes.is_none() {
            found.stop = report.stop;
        } else if is_settled || (round >= schedule.patience && sites.moves[0] < SMALL_MOVE) {
            found.stop = Stop::Converged;
        } else if context.engine.team.any(context.clock.past(1.0))? {
            found.stop = Stop::Time;
        } else {
            continue;
        }
        break;
    }
    if found.stop == Stop::Stalled {
        context.engine.warn(format!("the rounds of the {likelihood} likelihood did not settle; bound the signal variance, or choose a rougher kernel"));
    }
    (found.log_normaliser, found.log_normaliser_error) = sites.log_normaliser(&cavities);
    *data = as_gaussian(&sites.current());
    Ok(SiteFit { cavities, ..found })
}
