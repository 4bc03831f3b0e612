//! Counts that vary more than Poisson's: y has the mean μ = e^f times the row's exposure, and the variance μ + dμ².
//!
//! The *dispersion* d stands where other likelihoods have their noise variance. With the size r = 1/d and x = ln(dμ),
//! log p(y | f) = ln C(y + r − 1, y) − y softplus(−x) − r softplus(x).

use super::counts::{self, Expectations};
use super::quadrature::{normal_nodes, softplus, tilt};
use super::transform::logistic;
use super::{LatentMoments, Measurement, Normal, ObservationModel, Predictive, Site, State};

pub(super) struct NegativeBinomial;

/// With less dispersion than this, the size would lose the precision of the log density.
const LEAST_DISPERSION: f64 = 1e-8;

/// log p(y | f) and its first three derivatives, as a function of f.
fn derivatives(Measurement { y, noise, exposure, .. }: Measurement) -> impl Fn(f64) -> Expectations {
    let size = noise.max(LEAST_DISPERSION).recip();
    // Two huge log gamma functions would cancel.
    let rising = if y > 1e6 * size.max(1.0) {
        (size - 1.0) * (y + 0.5 * size).ln()
    } else {
        libm::lgamma(y + size) - libm::lgamma(y + 1.0)
    };
    let (constant, offset) = (rising - libm::lgamma(size), (exposure / size).ln());
    move |latent| {
        let x = latent + offset;
        let [up, down] = [x, -x].map(logistic);
        let second = -(y + size) * up * down;
        [constant - y * softplus(-x) - size * softplus(x), y * down - size * up, second, second * (down - up)]
    }
}

fn expect(row: Measurement, at: Normal) -> Expectations {
    let of = derivatives(row);
    let mut sums = [0.0; 4];
    for (latent, weight) in normal_nodes(at) {
        sums.iter_mut().zip(of(latent)).for_each(|(sum, value)| *sum += weight * value);
    }
    sums
}

impl ObservationModel for NegativeBinomial {
    fn refusal(&self, y: f64) -> Option<&'static str> {
        counts::refusal(y)
    }

    fn has_exposure(&self) -> bool {
        true
    }

    fn has_dispersion(&self) -> bool {
        true
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments {
        counts::latent_moments(rows)
    }

    fn first_states(&self, rows: &[Measurement]) -> Vec<State> {
        counts::first_states(rows)
    }

    fn site(&self, row: Measurement, state: State) -> Site {
        counts::site(state, |at| expect(row, at))
    }

    fn update(&self, row: Measurement, state: &mut State, cavity: Normal, step: f64) -> f64 {
        // The curvature vanishes on both sides of the mode, so a long Newton step overshoots.
        counts::update(state, self.site(row, *state).marginal(cavity), 0.7 * step)
    }

    fn lower_bound(&self, row: Measurement, state: State, cavity: Normal) -> f64 {
        let site = self.site(row, state);
        let marginal = site.marginal(cavity);
        expect(row, marginal)[0] - site.expected_log_density(marginal)
    }

    /// By a central difference, with the posterior held.
    fn dispersion_derivative(&self, row: Measurement, state: State, cavity: Normal) -> f64 {
        const STEP: f64 = 0.01;
        let marginal = self.site(row, state).marginal(cavity);
        let at = |step: f64| expect(Measurement { noise: row.noise * step.exp(), ..row }, marginal)[0];
        (at(STEP) - at(-STEP)) / (2.0 * STEP)
    }

    fn inverse_link(&self, latent: f64) -> f64 {
        latent.exp()
    }

    fn moments(&self, at: Predictive, largest_rate: f64) -> [f64; 3] {
        counts::moments(at, largest_rate)
    }

    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        tilt(at.latent(), 0.5, derivatives(Measurement { y, noise: at.noise, exposure: at.exposure, weight: 1.0 }))[0]
    }

    /// A count is at most y just when dμ is under the ratio of two gamma variables, with the shapes y + 1 and r.
    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        if y < 0.0 {
            return 0.0;
        }
        let (shape, size) = (y.floor() + 1.0, at.noise.max(LEAST_DISPERSION).recip());
        let mode = (shape / size).ln();
        let log_weight = |x: f64| -shape * softplus(-x) - size * softplus(x);
        let (width, top) = ((shape.recip() + size.recip()).sqrt(), log_weight(mode));
        counts::cdf(at, shape.ln(), (width, [shape, size]), |x| log_weight(mode + x) - top)
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        counts::quantile(at, probability, |y| self.cdf(at, y))
    }

    fn deviance(&self, y: f64, mean: f64) -> Option<f64> {
        Some(counts::deviance(y, mean))
    }
}
