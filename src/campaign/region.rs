//! The trust region: a box around the best row, which shrinks while results do not improve (Eriksson et al. 2019).
//! Its size is replayed from the results each time, so there is no state to keep.

use super::outcome::Aim;
use super::runs::Run;
use super::space::Space;
use crate::acquire::improvement::covers;

/// A trust region is used only with at least this many numeric inputs.
const FEWEST_INPUTS: usize = 8;
/// The least and greatest half-width. A region that shrinks below the least restarts at the greatest.
const REACH: (f64, f64) = (0.004, 0.4);
/// The growth factor after a round that improves. Otherwise the half-width halves over as many rows as there are
/// inputs.
const GROWTH: f64 = 1.2;

fn numeric_inputs(space: &Space) -> usize {
    space.inputs.iter().filter(|input| input.levels().is_none() && input.choices() != Some(1)).count()
}

pub(super) fn has_region(space: &Space) -> bool {
    let aims = || space.outcomes.iter().map(|outcome| outcome.aim());
    let is_local = aims().any(Aim::is_objective) && !aims().any(Aim::explores);
    is_local && numeric_inputs(space) >= FEWEST_INPUTS && space.listed.is_none()
}

/// The trust region's half-width as a fraction of each range, or `None` if the space has no trust region.
pub(super) fn reach(space: &Space, runs: &[Run]) -> Option<f64> {
    if !has_region(space) {
        return None;
    }
    let inputs = numeric_inputs(space);
    let finished = runs.iter().filter(|run| !run.is_pending());
    let mut results: Vec<_> = finished
        .map(|run| (run.round, run.objectives(&space.outcomes).filter(|_| space.contains(&run.point))))
        .collect();
    results.sort_by_key(|result| result.0);
    let mut reach = REACH.1;
    let mut front: Vec<Vec<f64>> = Vec::new();
    let mut rows = 0;
    // A row with no round, or of round 0, is a round of its own.
    for round in results.chunk_by(|a, b| a.0 == b.0 && a.0 > Some(0)) {
        let mut has_gained = false;
        for objectives in round.iter().filter_map(|result| result.1.as_ref()) {
            if !front.iter().any(|other| covers(other, objectives)) {
                front.retain(|other| !covers(objectives, other));
                front.push(objectives.clone());
                has_gained = true;
            }
        }
        if rows >= inputs {
            let share = (round.len() as f64 / inputs as f64).min(1.0);
            reach *= if has_gained { GROWTH } else { 0.5f64.powf(share) };
            reach = reach.min(REACH.1);
        }
        if reach < REACH.0 {
            reach = REACH.1;
        }
        rows += round.len();
    }
    Some(reach)
}
