//! Turning data of any likelihood into Gaussian data with nearly the same posterior. Each round is a solve of the mean
//! alone, with the sites' noise on the diagonal, from the last round's weights.

use super::{Conditioned, Prior, Start};
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::likelihood::{Likelihood, SiteUpdates};
use crate::local::LocalBlocks;
use crate::observations::Observations;
use crate::report::Stop;
use crate::solver::{Algorithm, Context, DENSE_ROWS, Options};

const MOST_ROUNDS: usize = 40;
/// Under Student's noise, a few rows may go on changing sides. They are not waited for beyond this.
const STUDENT_ROUNDS: usize = 8;
/// From this many rows, classes have so much noise that iterating is quicker than factoring.
const ITERATED_ROWS: usize = 700;

pub(crate) struct SiteFit {
    pub data: Observations,
    /// The last round's solve, as a start for the model's.
    pub near: Option<Conditioned>,
    /// What the log marginal likelihood has beyond that of the Gaussian data.
    pub log_normaliser: f64,
    pub passes: f64,
    pub stop: Stop,
}

/// `earlier` is a model of some first rows, with these hyperparameters.
pub(crate) fn fit_sites(
    context: &Context<'_>,
    data: Observations,
    values: &Hyperparameters,
    earlier: Option<&Conditioned>,
) -> Result<SiteFit> {
    let likelihood = data.likelihood;
    let mut found = SiteFit { data, near: None, log_normaliser: 0.0, passes: 0.0, stop: Stop::Converged };
    if likelihood == Likelihood::Gaussian {
        let data = &mut found.data;
        data.noise = data
            .noise
            .take()
            .or_else(|| Some(data.scales.as_ref()?.iter().map(|own| own * values.noise_variance).collect()));
        data.scales = None;
        return Ok(found);
    }
    let data = &found.data;
    let rows = data.y.len();
    let mut measurements = data.measurements(values.noise_variance);
    measurements
        .iter_mut()
        .filter(|_| likelihood.has_noise())
        .for_each(|own| own.scale = own.scale.max(1e-10 * values.signal_variance));
    let mut states = data.first_states();
    let size = match likelihood {
        Likelihood::StudentT if rows <= 1024 => 1024,
        Likelihood::StudentT => 256,
        _ => 128,
    };
    let variances = LocalBlocks::new(context, data, values, size, usize::MAX)?.converge_sites(
        context,
        &measurements,
        &mut states,
    )?;

    let given = context.options;
    let mut options = Options { best_effort: true, ..given.auxiliary() };
    if likelihood == Likelihood::Bernoulli
        && given.algorithm == Algorithm::Auto
        && !given.has_sdd_settings()
        && (ITERATED_ROWS..=DENSE_ROWS).contains(&rows)
    {
        options = Options { algorithm: Algorithm::Cg, tolerance: Some(2e-3), ..options };
    }
    // The model's own solve is one more step, and Newton's steps square the error. Iterative solves leave some of their own.
    let enough = match (likelihood, given.tolerance) {
        (Likelihood::StudentT, _) => [0.03, f64::INFINITY],
        (_, Some(tolerance)) => [1.0, 5.0].map(|slack| slack * tolerance.sqrt().clamp(0.01, 0.05)),
        _ if rows <= ITERATED_ROWS => [1e-3; 2],
        _ if rows <= DENSE_ROWS => [0.1; 2],
        _ => [0.08, 0.8],
    };
    let gaussian = |states: &[f64]| {
        let sites: Vec<_> = measurements.iter().zip(states).map(|(&own, &state)| likelihood.site(own, state)).collect();
        let noise = Some(sites.iter().map(|site| site.noise).collect());
        (
            Observations { noise, ..data.with_targets(sites.iter().map(|site| site.target).collect()) },
            sites.iter().map(|site| site.log_normaliser).sum(),
        )
    };
    let mut updates = SiteUpdates::new(likelihood);
    found.stop = Stop::Stalled;
    for round in 1..=MOST_ROUNDS {
        let own = gaussian(&states).0;
        let prior = Prior::draw(&own, values, 0, 0, 0);
        let start = found.near.as_ref().or(earlier).map(Start::Near);
        let (solved, report) =
            Conditioned::plain(&Context { options: &options, ..*context }, &own, values, prior, start)?;
        updates.advance(&measurements, &mut states, &solved.fitted(&own, values), &variances);
        log::debug!("round {round} of the likelihood moves by {:.3?}", updates.moves);
        found.near = Some(solved);
        found.passes += report.passes;
        let is_settled = updates.moves[0] <= enough[0] && updates.moves[1] <= enough[1];
        if !report.converged() && (report.stop != Stop::Stalled || is_settled) && given.fixed_passes.is_none() {
            found.stop = report.stop;
        } else if is_settled
            || (likelihood == Likelihood::StudentT && round >= STUDENT_ROUNDS && updates.moves[0] < 0.3)
        {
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
    (found.data, found.log_normaliser) = gaussian(&states);
    Ok(found)
}
