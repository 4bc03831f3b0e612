//! Gradient ascent from many starts at once, so that each step evaluates the objective in one batch.
//!
//! Each climber tries a few steps along its gradient and moves to the best, if that is a gain. Where values come with
//! gradients, the next step has the length of Barzilai and Borwein (1988), which needs no tuning to the lengthscale.

use ndarray::Array1;

use crate::error::Result;

pub(crate) struct Climber {
    pub point: Vec<f64>,
    pub value: f64,
    /// In the landscape's units of length.
    pub gradient: Array1<f64>,
    /// The length of its next step.
    pub length: f64,
}

/// An objective over a space.
pub(crate) trait Landscape {
    /// The step lengths that are tried, as multiples of a climber's `length`.
    const STRIDES: &[f64];
    /// What the length is multiplied by when no step gains, and its bounds.
    const SHRINK: f64;
    const LENGTHS: (f64, f64) = (0.0, f64::INFINITY);

    /// The objective at some trial points, each with the number of its climber, and any gradient that comes with it.
    fn evaluate(&self, points: &[Vec<f64>], climbers: &[usize]) -> Result<Vec<(f64, Option<Array1<f64>>)>>;

    /// Called before each step, to find the gradients if [`Self::evaluate`] gives none.
    fn prepare(&mut self, climbers: &mut [Climber]) -> Result<()>;

    /// Where a step leads, if that point is allowed. It may shorten the step to stay within the space.
    fn stepped(&self, from: &[f64], step: &mut Array1<f64>) -> Option<Vec<f64>>;

    /// Further points to try, at about this distance.
    fn jumps(&mut self, _from: &[f64], _length: f64) -> Vec<Vec<f64>> {
        Vec::new()
    }
}

fn norm(vector: &Array1<f64>) -> f64 {
    vector.dot(vector).sqrt()
}

/// Moves each climber uphill, in this many steps.
pub(crate) fn climb<L: Landscape>(landscape: &mut L, climbers: &mut [Climber], steps: usize) -> Result<()> {
    for _ in 0..steps {
        landscape.prepare(climbers)?;
        let (mut points, mut owners, mut moves) = (Vec::new(), Vec::new(), Vec::new());
        for (owner, Climber { point, gradient, length, .. }) in climbers.iter_mut().enumerate() {
            let size = norm(gradient);
            for stride in L::STRIDES.iter().map(|stride| stride * *length).filter(|_| size.is_normal()) {
                let mut step = stride / size * &*gradient;
                points.extend(landscape.stepped(point, &mut step));
                moves.resize(points.len(), (stride, step));
            }
            points.extend(landscape.jumps(point, *length));
            moves.resize(points.len(), (*length, Array1::zeros(gradient.len())));
            owners.resize(points.len(), owner);
            *length *= L::SHRINK;
        }
        let found = if points.is_empty() { Vec::new() } else { landscape.evaluate(&points, &owners)? };
        for (((point, owner), (stride, step)), (value, gradient)) in
            points.into_iter().zip(owners).zip(moves).zip(found)
        {
            let climber = &mut climbers[owner];
            if value > climber.value {
                (climber.point, climber.value, climber.length) = (point, value, stride);
                let Some(gradient) = gradient else { continue };
                let rate = stride / norm(&climber.gradient);
                let curvature = step.dot(&(&climber.gradient - &gradient));
                let rate = if curvature > 0.0 { (step.dot(&step) / curvature).min(10.0 * rate) } else { 3.0 * rate };
                (climber.length, climber.gradient) = (rate * norm(&gradient), gradient);
            }
        }
        climbers.iter_mut().for_each(|climber| climber.length = climber.length.clamp(L::LENGTHS.0, L::LENGTHS.1));
    }
    Ok(())
}
