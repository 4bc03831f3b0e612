//! Where learning starts. Data is often explained both as a slow trend with noise and as fast wiggles without, and
//! a sum's parts can trade places. So each start is the best guess of one kind.

use ndarray::Array1;
use rayon::prelude::*;

use super::block::Block;
use super::objective::evaluate;
use super::parameters::Parameters;
use super::periods::cycles;
use super::tasks;
use crate::error::Result;
use crate::kernel::{Family, Role};
use crate::observations::Observations;

type Scored = (Array1<f64>, f64);

/// The lengthscales to start from, in units of the typical distance between rows.
const REACHES: [f64; 6] = [1.0, 0.3, 3.0, 0.1, 0.02, 0.003];
/// Up to this many lengthscales, each also starts short while the others are long, as that of time is at weather
/// stations. A start with all of them short would stay there, since the likelihood is flat in a very short one.
const UNEVEN_AXES: usize = 6;
/// The starting lengthscale, in the same units, of a season's envelope.
const SEASON_REACH: f64 = 3.0;

/// Groups of guesses in which a sum's terms range from a long lengthscale with a large variance to a short one with a
/// small variance.
fn graded_starts(parameters: &Parameters) -> Vec<Vec<Array1<f64>>> {
    let structure = &parameters.structure;
    let has = |term: &[usize], family| term.iter().any(|&leaf| structure.parts[leaf].family == family);
    let roughness = |term: &[usize]| {
        let ranks = term.iter().filter_map(|&leaf| match structure.parts[leaf].family {
            Family::Stationary(profile) => Some(profile.freedom().map_or(0, |freedom| 8 - freedom)),
            Family::Rational => Some(1),
            Family::Similarity(_)
            | Family::Periodic
            | Family::Oscillator
            | Family::Walk
            | Family::Linear
            | Family::Categorical
            | Family::Coregion
            | Family::Fidelity => None,
        });
        ranks.max().filter(|_| !has(term, Family::Periodic))
    };
    let mut rungs: Vec<&Vec<usize>> = structure.terms.iter().filter(|term| roughness(term).is_some()).collect();
    rungs.sort_by_key(|term| roughness(term));
    let is_mixed = rungs.first().map(|term| roughness(term)) != rungs.last().map(|term| roughness(term));
    let guess = |top: f64, bottom: f64, drop: f64, reversed: bool| {
        let of_leaf = |leaf: usize| {
            let Some(rung) = rungs.iter().position(|term| term.contains(&leaf)) else {
                return (SEASON_REACH, drop.sqrt());
            };
            let depth = if rungs.len() == 1 { 1.0 } else { rung as f64 / (rungs.len() - 1) as f64 };
            let depth = if reversed { 1.0 - depth } else { depth };
            (top * (bottom / top).powf(depth), if rungs.len() == 1 { 1.0 } else { drop.powf(depth) })
        };
        parameters.guess_by_leaf(of_leaf, 0.2 * drop)
    };
    let kind = |bottom: f64, reversed: bool| {
        [3.0, 0.7]
            .into_iter()
            .flat_map(|top| [0.3, 0.02, 1e-3].map(|drop| guess(top, bottom, drop, reversed)))
            .collect()
    };
    let orders = [false, true].into_iter().take(1 + usize::from(is_mixed));
    orders.flat_map(|reversed| [0.3, 0.05, 0.008].map(|bottom| kind(bottom, reversed))).collect()
}

/// Groups of guesses for sites by times, where the input `time` moves in this `step`. A memory of some steps is far shorter
/// than any share of the whole span would suggest. Each further term lasts longer, and is more local or wider.
fn panel_starts(parameters: &Parameters, (time, step): (usize, f64)) -> Vec<Vec<Array1<f64>>> {
    let structure = &parameters.structure;
    let rank = |leaf: usize| structure.terms.iter().position(|term| term.contains(&leaf)).unwrap_or(0) as i32;
    let guess = |steps: f64, (reach, widening): (f64, f64)| {
        let mut theta =
            parameters.guess_by_leaf(|leaf| (reach * widening.powi(rank(leaf)), 0.3f64.powi(rank(leaf))), 0.1);
        for (at, _, slot) in parameters.of_kernel().filter(|&(_, role, _)| role == Role::Length(time)) {
            theta[slot] =
                (steps * step * 10f64.powi(rank(structure.hyperparameters[at].leaf)) / parameters.all[at].unit).ln();
        }
        parameters.clamp(theta)
    };
    [2.0, 20.0].map(|steps| [(1.0, 1.0), (1.0, 0.2), (0.2, 2.0)].map(|space| guess(steps, space)).into()).into()
}

/// The entries of θ that are lengthscales of a distance.
pub(super) fn lengthscale_slots(parameters: &Parameters) -> Vec<usize> {
    let lengths = parameters.of_kernel().filter(|(_, role, _)| matches!(role, Role::Length(_) | Role::Chord(_)));
    let mut slots: Vec<usize> = lengths.map(|(.., slot)| slot).collect();
    slots.dedup();
    slots
}

/// Copies of θ whose axes are stretched along each of four directions, for the angle with this entry. With equal
/// lengthscales the likelihood is flat in the angle.
pub(super) fn directions(parameters: &Parameters, theta: &Array1<f64>, slot: usize) -> Vec<Array1<f64>> {
    let turned = |eighths: u8| {
        let mut theta = theta.clone();
        // Bounds on the angle may lie in any half of the circle.
        let low = parameters.low[slot].max(-std::f64::consts::TAU);
        theta[slot] = low + f64::from(eighths) * std::f64::consts::FRAC_PI_4;
        for axes in parameters.structure.parts.iter().filter_map(|part| part.axes) {
            let [along, across] = axes.map(|at| parameters.all[at].slot);
            let middle = 0.5 * (theta[along] + theta[across]);
            if along != across && along.min(across) > 0 {
                (theta[along], theta[across]) = (middle + 0.4, middle - 0.4);
            }
        }
        parameters.clamp(theta)
    };
    (0..4).map(turned).collect()
}

/// The entry of θ of each period that is learned, with the values worth trying, likeliest first.
fn periods(data: &Observations, parameters: &Parameters) -> Vec<(usize, Vec<f64>)> {
    let of = |(at, role, slot): (usize, Role, usize)| {
        let Role::Period(k) = role else { return None };
        let unit = parameters.all[at].unit;
        let bounds = [&parameters.low, &parameters.high].map(|bound| unit * bound[slot].exp());
        let found = cycles(data, k, bounds, 0);
        // A cycle's second harmonic may be stronger than itself.
        let doubled = found.iter().take(2).map(|cycle| 2.0 * cycle.period);
        let values = found.iter().map(|cycle| cycle.period).chain(doubled).chain([unit]);
        let entry = |period: f64| (period / unit).ln().clamp(parameters.low[slot], parameters.high[slot]);
        Some((slot, values.map(entry).collect()))
    };
    parameters.of_kernel().filter_map(of).collect()
}

/// Distinct starts with their values, the best first. `steps` are those of [`panel_starts`], if the rows are sites by
/// times. `has_time` is called only to allow cancellation.
pub(super) fn starts(
    data: &Observations,
    parameters: &Parameters,
    blocks: &[Block],
    steps: Option<(usize, f64)>,
    has_time: &dyn Fn() -> Result<bool>,
) -> Result<Vec<Scored>> {
    let ranked = |guesses: Vec<Array1<f64>>| -> Result<Vec<Scored>> {
        has_time()?;
        let score = |theta: Array1<f64>| {
            let value = evaluate(blocks, parameters, &theta, false).map_or(f64::INFINITY, |at| at.value);
            (theta, value)
        };
        let mut scored: Vec<Scored> = guesses.into_par_iter().map(score).collect();
        scored.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(scored)
    };
    let level = |reach| {
        [(0.5, 0.5), (1.0, 0.03), (1.0, 1e-3)].map(|(signal, noise)| parameters.guess(reach, signal, noise)).to_vec()
    };
    let mut kinds: Vec<_> = REACHES.map(level).into();
    let lengthscales = lengthscale_slots(parameters);
    if (2..=UNEVEN_AXES).contains(&lengthscales.len()) {
        let uneven = |slot: usize, reach: f64| {
            let mut theta = parameters.guess(1.0, 1.0, 0.1);
            theta[slot] += reach.ln();
            parameters.clamp(theta)
        };
        kinds.push(lengthscales.iter().flat_map(|&slot| [0.05, 0.003].map(|reach| uneven(slot, reach))).collect());
    }
    if parameters.structure.node.has(Family::Fidelity) {
        kinds.extend(tasks::fidelity_starts(data, parameters));
    } else if parameters.structure.terms.len() > 1 {
        kinds.extend(graded_starts(parameters));
    }
    kinds.extend(steps.into_iter().flat_map(|steps| panel_starts(parameters, steps)));
    for (slot, entry) in tasks::first_entries(data, parameters) {
        kinds.iter_mut().flatten().for_each(|theta| theta[slot] = entry);
    }
    let periods = periods(data, parameters);
    let mut best = Vec::new();
    for mut kind in kinds {
        for (rank, (slot, values)) in periods.iter().enumerate() {
            kind.iter_mut().for_each(|theta| theta[*slot] = values[rank % values.len()]);
        }
        best.push(ranked(kind)?.swap_remove(0));
    }
    best.sort_by(|a, b| a.1.total_cmp(&b.1));
    best.dedup_by(|a, b| a.0 == b.0);
    for (.., slot) in parameters.of_kernel().filter(|&(_, role, _)| role == Role::Angle) {
        best.truncate(5);
        for start in &mut best {
            *start = ranked(directions(parameters, &start.0, slot))?.swap_remove(0);
        }
        best.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    if periods.is_empty() {
        return Ok(best);
    }
    best.truncate(5);
    for (slot, values) in &periods {
        for start in &mut best {
            let with =
                |&value: &f64| Array1::from_shape_fn(start.0.len(), |i| if i == *slot { value } else { start.0[i] });
            *start = ranked(values.iter().map(with).collect())?.swap_remove(0);
        }
    }
    best.sort_by(|a, b| a.1.total_cmp(&b.1));
    Ok(best)
}
