//! A *site* is a Gaussian measurement, with a target and a noise, that stands in for a row's true likelihood. One number
//! for each row, its *state*, fixes it. Solves and site updates take turns until the states stop moving.

use std::f64::consts::TAU;

use super::{Measurement, ObservationModel};
use crate::dense::DENSE_ROWS;

/// A floor on the curvature damps the step of a row that says next to nothing, and leaves the mode where it is.
const LEAST_CURVATURE: f64 = 1e-5;
/// Beyond this many rows, a round's solve may be iterative.
pub(super) const ITERATED_ROWS: usize = 700;

#[derive(Clone, Copy, Default)]
pub(crate) struct Site {
    pub target: f64,
    pub noise: f64,
    /// What the row adds to the approximate log marginal likelihood, beyond the log density of its site.
    pub log_normaliser: f64,
    /// d log W / df, where the site's precision W depends on f.
    pub log_curvature_derivative: f64,
}

impl Site {
    /// Under Laplace's method, from log p(y | f), its gradient g, its curvature W and d log W / df at `latent`. The
    /// target is f + g/W and the noise 1/W, so that a solve is a Newton step (Rasmussen and Williams 2006, chapter 3).
    pub fn laplace(latent: f64, log_density: f64, gradient: f64, curvature: f64, derivative: f64) -> Self {
        let noise = curvature.max(LEAST_CURVATURE).recip();
        Self {
            target: latent + gradient * noise,
            noise,
            log_normaliser: log_density + 0.5 * ((TAU * noise).ln() + gradient * gradient * noise),
            log_curvature_derivative: if curvature > LEAST_CURVATURE { derivative } else { 0.0 },
        }
    }
}

/// Bounds on the RMS and on the greatest of a round's moves.
type Tolerance = [f64; 2];

/// How sites are brought to their fixed point: first within blocks of neighbouring rows, and then on all rows.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    /// Whether an update needs f's variance at a row when that row is left out.
    pub needs_cavity: bool,
    /// The `step` of [`ObservationModel::update`], before any damping.
    pub first_step: f64,
    /// The block size, as a function of the number of rows.
    pub block_rows: fn(usize) -> usize,
    pub block_rounds: usize,
    pub block_tolerance: Tolerance,
    /// The tolerance of the rounds on all rows, as a function of their number and of the user's tolerance.
    pub tolerance: fn(usize, Option<f64>) -> Tolerance,
    /// After this many rounds on all rows, a looser tolerance applies.
    pub patience: usize,
    /// From this many rows, those rounds use conjugate gradients in place of a dense solve.
    pub iterates_from: usize,
}

impl Schedule {
    pub const LAPLACE: Self = Self {
        needs_cavity: false,
        first_step: 3.0,
        block_rows: |_| 128,
        block_rounds: 25,
        block_tolerance: [f64::INFINITY, 0.03],
        // The model's final solve is one more Newton step, which squares the error. An iterative solve leaves some.
        tolerance: |rows, given| match given {
            Some(tolerance) => [1.0, 5.0].map(|slack| slack * tolerance.sqrt().clamp(0.01, 0.05)),
            None if rows <= ITERATED_ROWS => [1e-3; 2],
            None if rows <= DENSE_ROWS => [0.1; 2],
            None => [0.08, 0.8],
        },
        patience: usize::MAX,
        iterates_from: usize::MAX,
    };
}

/// The sites of some rows, on their way to the fixed point. Steps are damped whenever the moves stop shrinking.
pub(crate) struct Sites<'a> {
    model: &'a dyn ObservationModel,
    rows: &'a [Measurement],
    states: &'a mut [f64],
    pub schedule: Schedule,
    step: f64,
    /// The RMS and the greatest of the last round's undamped moves.
    pub moves: [f64; 2],
}

impl<'a> Sites<'a> {
    pub fn new(model: &'a dyn ObservationModel, rows: &'a [Measurement], states: &'a mut [f64]) -> Self {
        let schedule = model.schedule();
        Self { model, rows, states, schedule, step: schedule.first_step, moves: [f64::INFINITY; 2] }
    }

    pub fn current(&self) -> Vec<Site> {
        self.rows.iter().zip(&*self.states).map(|(&row, &state)| self.model.site(row, state)).collect()
    }

    /// [`ObservationModel::update`] of each row. It says whether the moves were within the tolerance.
    pub fn update(&mut self, fitted: &[f64], cavities: &[f64], tolerance: Tolerance) -> bool {
        let [mut squares, mut most] = [0.0f64; 2];
        for (i, (&row, state)) in self.rows.iter().zip(&mut *self.states).enumerate() {
            let moved = self.model.update(row, state, fitted[i], cavities[i], self.step);
            squares += moved * moved;
            most = most.max(moved.abs());
        }
        let rms = (squares / self.rows.len() as f64).sqrt();
        if rms >= self.moves[0] {
            self.step = (0.6 * self.step).max(0.3);
        }
        self.moves = [rms, most];
        rms <= tolerance[0] && most <= tolerance[1]
    }
}
