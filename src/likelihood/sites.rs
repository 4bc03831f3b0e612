//! A measurement as a Gaussian one with a target and a noise of its own: a *site*. One number, its state, fixes it.
//!
//! Under Laplace's method the state is f. With g and −W the derivatives of log p(y | f), the site has the target
//! f + g/W and the noise 1/W, and a solve is a Newton step (Rasmussen and Williams 2006, chapter 3). Student's noise is
//! normal noise over a gamma variable, and the state is that variable's variational mean (Tipping and Lawrence 2005).

use std::f64::consts::TAU;

use super::Likelihood;
use super::transform::logistic;

/// Student's degrees of freedom: heavy tails that still have a variance.
pub(super) const FREEDOM: f64 = 4.0;
/// A floor on W damps the step of a row that says next to nothing, and leaves the mode where it is.
const LEAST_CURVATURE: f64 = 1e-5;

#[derive(Clone, Copy)]
pub(crate) struct Measurement {
    pub y: f64,
    /// The square of the noise's scale, or the exposure.
    pub scale: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub target: f64,
    pub noise: f64,
    /// log p(y) less the log density of the site, in the approximation to the marginal likelihood.
    pub log_normaliser: f64,
    /// d log W / df.
    pub log_curvature_derivative: f64,
}

pub(super) fn log_poisson(y: f64, log_rate: f64) -> f64 {
    // About ln y, the terms do not cancel.
    let gap = log_rate - y.max(1.0).ln();
    if y < 1e4 {
        y * log_rate - log_rate.exp() - libm::lgamma(y + 1.0)
    } else {
        y * (gap - gap.exp_m1()) - 0.5 * (TAU * y).ln() - 1.0 / (12.0 * y)
    }
}

/// The weight of a reading whose error, when it is left out, is this many of the noise's scales, where the function
/// then has this variance in those units. It may be taken in or cast out, and the better bound decides.
fn student_weight(error: f64, variance: f64) -> f64 {
    let converge_sites = |start: f64| {
        (0..25).fold(start, |weight, _| {
            let share = (1.0 + weight * variance).recip();
            (FREEDOM + 1.0) / (FREEDOM + (error * share).powi(2) + variance * share)
        })
    };
    let bound = |weight: f64| {
        let total = variance + weight.recip();
        FREEDOM * (weight.ln() - weight) - total.ln() - error * error / total
    };
    let [kept, cast] = [1.0, (FREEDOM + 1.0) / (FREEDOM + error * error + variance)].map(converge_sites);
    if bound(kept) >= bound(cast) { kept } else { cast }.max(1e-20)
}

impl Likelihood {
    /// The state before any solve. `oddness` is the target's distance from the median, in robust standard deviations.
    pub(crate) fn first_state(self, Measurement { y, scale }: Measurement, oddness: f64) -> f64 {
        match self {
            Self::Gaussian => 1.0,
            Self::StudentT => (5.0 / oddness).powi(4).clamp(1e-20, 1.0),
            Self::Bernoulli => 2.0 * y - 1.0,
            Self::Poisson => ((y + 0.5) / scale).ln(),
        }
    }

    pub(crate) fn site(self, Measurement { y, scale }: Measurement, state: f64) -> Site {
        let (log_density, derivative, curvature, log_curvature_derivative) = match self {
            Self::Gaussian => {
                return Site { target: y, noise: scale, log_normaliser: 0.0, log_curvature_derivative: 0.0 };
            }
            Self::StudentT => {
                let [half, shape] = [FREEDOM / 2.0, (FREEDOM + 1.0) / 2.0];
                let constant = libm::lgamma(shape) - libm::lgamma(half) + half * half.ln() + shape * (1.0 - shape.ln());
                return Site {
                    target: y,
                    noise: scale / state,
                    log_normaliser: half * (state.ln() - state) + constant,
                    log_curvature_derivative: 0.0,
                };
            }
            Self::Bernoulli => {
                let [one, zero] = [state, -state].map(logistic);
                (if y > 0.0 { one } else { zero }.ln(), y - one, one * zero, zero - one)
            }
            Self::Poisson => {
                let log_rate = state + scale.ln();
                (log_poisson(y, log_rate), y - log_rate.exp(), log_rate.exp(), 1.0)
            }
        };
        let noise = curvature.max(LEAST_CURVATURE).recip();
        Site {
            target: state + derivative * noise,
            noise,
            log_normaliser: log_density + 0.5 * ((TAU * noise).ln() + derivative * derivative * noise),
            log_curvature_derivative: if curvature > LEAST_CURVATURE { log_curvature_derivative } else { 0.0 },
        }
    }
}

/// Moves the states from one solve to the next, in steps that shorten when they stop gaining.
pub(crate) struct SiteUpdates {
    likelihood: Likelihood,
    reach: f64,
    /// The RMS and the greatest of the last moves that were called for: of f, or for Student's of the pull on f.
    pub moves: [f64; 2],
}

impl SiteUpdates {
    pub fn new(likelihood: Likelihood) -> Self {
        Self {
            likelihood,
            reach: if likelihood == Likelihood::StudentT { 0.9 } else { 3.0 },
            moves: [f64::INFINITY; 2],
        }
    }

    /// `fitted` is f after a solve with the states' sites. Student's also needs f's variance with each row left out.
    pub fn advance(&mut self, measurements: &[Measurement], states: &mut [f64], fitted: &[f64], variances: &[f64]) {
        let mut squares = 0.0;
        let mut most: f64 = 0.0;
        for (i, (own, state)) in measurements.iter().zip(states).enumerate() {
            let moved = if self.likelihood == Likelihood::StudentT {
                let variance = variances[i] / own.scale;
                let error = (own.y - fitted[i]) / own.scale.sqrt() * (1.0 + *state * variance);
                let next = student_weight(error, variance);
                let [before, after] = [*state, next].map(|weight| error / (variance + weight.recip()));
                *state *= (next / *state).powf(self.reach);
                (after - before) * (1.0 + variance).sqrt()
            } else {
                let step = fitted[i] - *state;
                *state += step.clamp(-self.reach, self.reach);
                step
            };
            squares += moved * moved;
            most = most.max(moved.abs());
        }
        let moves = [(squares / measurements.len() as f64).sqrt(), most];
        if moves[0] >= self.moves[0] {
            self.reach = (0.6 * self.reach).max(0.3);
        }
        self.moves = moves;
    }
}
