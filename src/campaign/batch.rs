//! Choosing a batch one member at a time: by a space-filling design, the kriging believer or Thompson sampling.

use ndarray::Array2;
use rand::RngExt;

use super::input::Point;
use super::region;
use super::runs::Run;
use super::search::{Region, Search, top};
use super::space::key;
use super::study::{Purpose, Study};
use super::surrogate::Surrogate;
use crate::acquire::improvement::Normal;
use crate::error::Result;
use crate::model::Posterior;
use crate::random::subset;

/// The number of proposals that each member is chosen from.
pub(super) const POOL: usize = 2048;
/// The largest batch for the kriging believer. A larger one is chosen by Thompson sampling, unless it explores.
const MOST_FOR_BELIEVER: usize = 64;
/// Under Thompson sampling: how many members share one pool of proposals, and the size of that pool.
const GROUP: (usize, usize) = (128, 8192);
/// The std given to a Thompson sample's values, as a fraction of the signal std. It keeps expected improvement
/// positive, so that proposals are still ranked when none improves on the best.
const SAMPLE_STD: f64 = 0.01;

/// The floor of a continuous input in the design's criterion, as a share of its range.
const LEAST_GAP: f64 = 0.05;

/// Spreads points out in every input at once, and away from the rows so far. Each is the proposal with the least
/// Σ rows Π inputs (gap + floor)⁻², the criterion of maximum projection (Joseph, Gul and Ba 2020).
fn fill(search: &mut Search<'_>, runs: &[Run], batch: &mut Vec<Point>, count: usize) -> Result<()> {
    let space = search.space;
    let size = 256 + 2 * count;
    let all = search.pool(size, &[], None);
    let mut pool: Vec<Point> =
        subset(&mut search.generator, all.len(), size).iter().map(|&i| all[i as usize].clone()).collect();
    if pool.len() < count {
        return Err(space.exhausted_error(batch.len() + pool.len(), search.count));
    }
    let floors: Vec<f64> = space
        .inputs
        .iter()
        .map(|input| input.choices().map_or(0.0, |count| 1.0 / count as f64).max(LEAST_GAP))
        .collect();
    // An inequality's sum is spread out as well. Otherwise the inputs' own spread would push all points to its bound.
    let sums = space.constraints.iter().filter(|constraint| !constraint.is_equality).map(|constraint| {
        let [low, high] =
            [f64::min, f64::max].map(|extreme| pool.iter().map(|point| constraint.sum(point)).reduce(extreme));
        (constraint, high.zip(low).map_or(0.0, |(high, low)| high - low))
    });
    let sums = Vec::from_iter(sums.filter(|sum| sum.1 > 0.0));
    let closeness = |a: &Point, b: &Point| -> f64 {
        let of_inputs = (0..a.len()).map(|k| (space.inputs[k].gap(a[k], b[k]), floors[k]));
        let of_sums =
            sums.iter().map(|(constraint, span)| ((constraint.sum(a) - constraint.sum(b)).abs() / span, LEAST_GAP));
        of_inputs.chain(of_sums).map(|(gap, floor)| (floor / (gap + floor)).powi(2)).product()
    };
    let mut rows: Vec<&Point> = runs.iter().map(|run| &run.point).chain(&*batch).collect();
    rows.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let mut crowding: Vec<f64> =
        pool.iter().map(|candidate| rows.iter().map(|row| closeness(candidate, row)).sum()).collect();
    for _ in 0..count {
        // Start at a random index, so that ties are broken at random.
        let start = search.generator.random_range(0..pool.len());
        let order = (start..pool.len()).chain(0..start);
        let chosen = order.min_by(|&a, &b| crowding[a].total_cmp(&crowding[b])).expect("enough proposals");
        let point = pool.swap_remove(chosen);
        crowding.swap_remove(chosen);
        crowding.iter_mut().zip(&pool).for_each(|(sum, candidate)| *sum += closeness(candidate, &point));
        search.taken.insert(key(&point));
        batch.push(point);
    }
    Ok(())
}

/// What a batch is chosen from.
pub(super) enum Basis<'s, 'a> {
    Nothing,
    /// The models of a related campaign. Half of the members go where those are best, and the others fill the space.
    Earlier(&'s mut Study<'a>),
    Results(&'s mut Study<'a>),
}

/// Chooses the whole batch. Its first member sets any inputs that are per batch.
pub(super) fn choose(search: &mut Search<'_>, mut basis: Basis<'_, '_>, runs: &[Run]) -> Result<Vec<Point>> {
    let (space, count) = (search.space, search.count);
    let reach = region::reach(space, runs);
    let mut believes = false;
    if let Basis::Results(study) = &mut basis {
        study.assume_predicted(&Vec::from_iter(runs.iter().filter(|run| run.is_pending()).map(|run| &run.point)))?;
        let explores = study.purposes() != [Purpose::Improve];
        believes = (count <= MOST_FOR_BELIEVER || explores) && study.is_dense(count);
        for (model, unknown) in
            study.models.iter_mut().zip(&study.unknown).filter(|pair| believes && !pair.1.is_empty())
        {
            model.add_pending(&space.features(unknown))?;
        }
    }
    let mut batch: Vec<Point> = Vec::new();
    let first = if space.inputs.iter().any(|input| input.is_per_batch) { 1 } else { count };
    for members in [first, count - first].into_iter().filter(|&members| members > 0) {
        match &mut basis {
            Basis::Nothing => fill(search, runs, &mut batch, members)?,
            Basis::Earlier(study) => {
                let led = (members + usize::from((runs.len() + batch.len()).is_multiple_of(2))) / 2;
                by_thompson_sampling(search, study, None, &mut batch, led)?;
                fill(search, runs, &mut batch, members - led)?;
            }
            Basis::Results(study) if believes => by_kriging_believer(search, study, reach, &mut batch, members)?,
            Basis::Results(study) => by_thompson_sampling(search, study, reach, &mut batch, members)?,
        }
        search.held = search.setting(&batch[0]);
    }
    Ok(batch)
}

/// The next member's purpose.
fn purpose(search: &Search<'_>, study: &Study<'_>) -> Purpose {
    let purposes = study.purposes();
    purposes[search.taken.len() % purposes.len()]
}

/// The trust region for one member. With several goals, its centre is a random row of the Pareto front.
fn region<'a>(search: &mut Search<'_>, study: &Study<'a>, reach: Option<f64>) -> Option<Region<'a>> {
    let centre = study.leaders.get(search.generator.random_range(0..study.best))?;
    Some(Region { centre, reach: reach? })
}

/// Up to `size` proposals. For a listed space, these are the points with the highest acquisition values.
fn shortlist(
    search: &mut Search<'_>,
    study: &Study<'_>,
    region: Option<Region<'_>>,
    size: usize,
) -> Result<Vec<Point>> {
    let purpose = purpose(search, study);
    let pool = search.pool(size, if purpose == Purpose::Improve { &study.leaders } else { &[] }, region);
    if pool.len() <= size {
        return Ok(pool);
    }
    Ok(top(&study.acquisitions(purpose, &pool)?, size).into_iter().map(|i| pool[i].clone()).collect())
}

/// The kriging believer: each member maximises the acquisition function, given that the pending rows and the earlier
/// members come out as predicted.
fn by_kriging_believer(
    search: &mut Search<'_>,
    study: &mut Study<'_>,
    reach: Option<f64>,
    batch: &mut Vec<Point>,
    count: usize,
) -> Result<()> {
    let space = study.space;
    let mut pool = Vec::new();
    for member in 0..count {
        let (region, purpose) = (region(search, study, reach), purpose(search, study));
        if member == 0 || (region.is_some() && study.best > 1) || study.purposes().len() > 1 {
            pool = shortlist(search, study, region, POOL)?;
        }
        let point = search.best(&pool, &|points| study.acquisitions(purpose, points), region)?;
        let point = point.ok_or_else(|| space.exhausted_error(batch.len(), search.count))?;
        search.taken.insert(key(&point));
        study.assume_predicted(&[&point])?;
        study.models.iter_mut().try_for_each(|model| model.add_pending(&space.features(&[&point])))?;
        batch.push(point);
    }
    Ok(())
}

/// Thompson sampling: each member maximises the acquisition function under one posterior sample of every model. One that is
/// to learn an outcome is drawn by the variance.
fn by_thompson_sampling(
    search: &mut Search<'_>,
    study: &mut Study<'_>,
    reach: Option<f64>,
    batch: &mut Vec<Point>,
    count: usize,
) -> Result<()> {
    let space = study.space;
    let models = study
        .models
        .iter()
        .zip(&study.unknown)
        .map(|(model, unknown)| model.conditioned_on_pending(&space.features(unknown)));
    let models: Vec<_> = models.collect::<Result<_>>()?;
    let end = batch.len() + count;
    while batch.len() < end {
        let members = GROUP.0.min(end - batch.len());
        let region = region(search, study, reach);
        let pool = shortlist(search, study, region, GROUP.1)?;
        if pool.len() < members {
            return Err(space.exhausted_error(batch.len() + pool.len(), search.count));
        }
        let x = space.features(&pool);
        let draw = |(posterior, model): (&Posterior, &Surrogate)| {
            posterior.draw_samples(members, search.generator.random())?.evaluate(&model.inputs(&x)?)
        };
        let draws: Vec<Array2<f64>> = models.iter().zip(&study.models).map(draw).collect::<Result<_>>()?;
        let explores = study.purposes().into_iter().any(|purpose| study.learned(purpose).is_some());
        let predictions = if explores { study.each(&pool, <[Normal]>::to_vec)? } else { Vec::new() };
        for member in 0..members {
            let purpose = purpose(search, study);
            let sample = |i: usize| -> Vec<Normal> {
                draws
                    .iter()
                    .zip(&study.models)
                    .map(|(draw, model)| [draw[(i, member)], SAMPLE_STD * model.signal_std()])
                    .collect()
            };
            let noises = Vec::from_iter((0..predictions.len()).map(|_| -(-search.generator.random::<f64>().ln()).ln()));
            // With Gumbel's noise, the highest log variance is a draw by the variance.
            let novelty = |i: usize| match (purpose, study.learned(purpose)) {
                (Purpose::Explore(at), Some(_)) => 2.0 * predictions[i][at][1].ln() + noises[i],
                _ => 0.0,
            };
            let acquisitions =
                Vec::from_iter((0..pool.len()).map(|i| study.log_acquisition(purpose, &sample(i)) + novelty(i)));
            let chosen = top(&acquisitions, pool.len()).into_iter().find(|&i| search.taken.insert(key(&pool[i])));
            let chosen = chosen.expect("enough proposals");
            study.add_to_front(&sample(chosen));
            batch.push(pool[chosen].clone());
        }
    }
    Ok(())
}
