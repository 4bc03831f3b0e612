//! Damped Newton steps within bounds.

use ndarray::Array1;

use super::block::Block;
use super::curvature::Curvature;
use super::objective::{Evaluation, evaluate, weighted_rows};
use super::parameters::Parameters;
use crate::error::Result;

/// The next θ. Adding |gᵢ|/radius to the curvature keeps each entry's step to about the radius,
/// where the likelihood is flat, and vanishes at the optimum.
pub(super) fn step(parameters: &Parameters, theta: &Array1<f64>, at: &Evaluation, radius: f64) -> Array1<f64> {
    let Evaluation { gradient, curvature, .. } = at;
    let can_move =
        |&i: &usize| if gradient[i] > 0.0 { theta[i] > parameters.low[i] } else { theta[i] < parameters.high[i] };
    let free: Vec<usize> = (0..theta.len()).filter(can_move).collect();
    let damping = gradient.abs() / radius + 1e-8 * (1.0 + curvature.diagonal());
    let next = theta - curvature.solve(&damping, gradient, &free).clamp(-2.0 * radius, 2.0 * radius);
    parameters.clamp(next)
}

/// The stopping rule of [`minimise`].
#[derive(Clone, Copy)]
pub(super) struct Effort {
    pub steps: usize,
    /// Stop when the next step is predicted to gain less log likelihood than this.
    pub gain: f64,
}

/// The best θ found on some blocks, with the objective there and its curvature for each of the blocks' rows.
#[derive(Clone)]
pub(super) struct Optimum {
    pub theta: Array1<f64>,
    pub value: f64,
    pub curvature: Curvature,
    /// Where the step that was too small to be worth evaluating would have led, if the search ended so.
    pub next: Option<Array1<f64>>,
}

impl Optimum {
    pub fn new(theta: Array1<f64>, Evaluation { value, mut curvature, .. }: Evaluation, blocks: &[Block]) -> Self {
        curvature.scale((weighted_rows(blocks).max(1) as f64).recip());
        Self { theta, value, curvature, next: None }
    }
}

/// The best θ found from `start`. `has_time` is asked before each step.
pub(super) fn minimise(
    blocks: &[Block],
    parameters: &Parameters,
    start: Array1<f64>,
    effort: Effort,
    has_time: &dyn Fn() -> Result<bool>,
) -> Result<Optimum> {
    let Some(mut best) = evaluate(blocks, parameters, &start, true) else {
        return Ok(Optimum {
            curvature: Curvature::zeros(start.len()),
            theta: start,
            value: f64::INFINITY,
            next: None,
        });
    };
    let mut theta = start;
    let mut radius = 1.5;
    for _ in 0..effort.steps {
        let next = step(parameters, &theta, &best, radius);
        let predicted_gain = best.gradient.dot(&(&theta - &next));
        if predicted_gain.abs() < effort.gain {
            let next = step(parameters, &theta, &best, radius.min(0.15));
            return Ok(Optimum { next: Some(next), ..Optimum::new(theta, best, blocks) });
        }
        if !has_time()? {
            break;
        }
        let length = (&next - &theta).fold(0.0, |most: f64, change| most.max(change.abs()));
        match evaluate(blocks, parameters, &next, true).filter(|found| found.value < best.value) {
            Some(found) => {
                radius = if best.value - found.value > 0.25 * predicted_gain {
                    (2.0 * radius).min(2.0)
                } else {
                    radius.min(length) / 2.0
                };
                (theta, best) = (next, found);
            }
            None => radius = radius.min(length) / 4.0,
        }
    }
    Ok(Optimum::new(theta, best, blocks))
}
