//! The trust region: a box around the best row, which shrinks while results do not improve (Eriksson et al. 2019).
//! Its size is replayed from the results each time, so there is no state to keep.

use super::knob;
use super::merit::covers;
use super::runs::Run;
use super::space::Space;

/// The fewest numeric inputs that are searched in a region.
const FEWEST_INPUTS: usize = 8;

/// The region's reach from its centre, as a share of each range, if the space needs one.
pub(super) fn reach(space: &Space, runs: &[Run]) -> Option<f64> {
    let inputs = space.inputs.iter().filter(|input| input.levels().is_none() && input.choices() != Some(1)).count();
    if inputs < knob("TRD", FEWEST_INPUTS as f64) as usize || space.listed.is_some() {
        return None;
    }
    let finished = runs.iter().filter(|run| !run.is_pending());
    let mut results: Vec<_> = finished.map(|run| (run.round, run.merits(&space.outcomes))).collect();
    // The rows of a numbered round have no order, so the best goes first.
    let best_first = |a: &Option<Vec<f64>>, b: &Option<Vec<f64>>| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal);
    results
        .sort_by(|a, b| a.0.cmp(&b.0).then_with(|| a.0.map_or(std::cmp::Ordering::Equal, |_| best_first(&a.1, &b.1))));
    let widest = knob("WIDE", 0.4);
    let mut reach = widest;
    let mut front: Vec<Vec<f64>> = Vec::new();
    for (place, (_, merits)) in results.into_iter().enumerate() {
        let gain = merits.filter(|own| !front.iter().any(|other| covers(other, own)));
        if place >= 2 * inputs {
            let change =
                if gain.is_some() { knob("GROW", 1.2) } else { 0.5f64.powf(1.0 / (knob("HALF", 2.0) * inputs as f64)) };
            reach = (reach * change).min(widest);
        }
        if reach < 0.004 {
            reach = widest;
        }
        if let Some(gain) = gain {
            front.retain(|other| !covers(&gain, other));
            front.push(gain);
        }
    }
    Some(reach)
}
