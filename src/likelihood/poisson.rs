//! Counts: y is Poisson with the mean e^f times the row's exposure.

use std::f64::consts::TAU;

use super::counts::{self, Expectations};
use super::quadrature::tilt;
use super::{LatentMoments, Measurement, Normal, ObservationModel, Predictive, Site, State};

pub(super) struct Poisson;

/// They have closed forms.
fn expect(y: f64, exposure: f64, at: Normal) -> Expectations {
    let log_rate = at.mean + exposure.ln();
    let rate = (log_rate + 0.5 * at.variance).min(690.0).exp();
    let log_density = if y < 1e4 {
        y * log_rate - rate - libm::lgamma(y + 1.0)
    } else {
        // Those three terms would cancel. Stirling's series, expanded about ln y, does not.
        let gap = log_rate - y.ln();
        y * (gap - (gap + 0.5 * at.variance).exp_m1()) - 0.5 * (TAU * y).ln() - 1.0 / (12.0 * y)
    };
    [log_density, y - rate, -rate, -rate]
}

impl ObservationModel for Poisson {
    fn refusal(&self, y: f64) -> Option<&'static str> {
        counts::refusal(y)
    }

    fn has_exposure(&self) -> bool {
        true
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments {
        counts::latent_moments(rows)
    }

    fn first_states(&self, rows: &[Measurement]) -> Vec<State> {
        counts::first_states(rows)
    }

    fn site(&self, row: Measurement, state: State) -> Site {
        counts::site(state, |at| expect(row.y, row.exposure, at))
    }

    fn update(&self, row: Measurement, state: &mut State, cavity: Normal, step: f64) -> f64 {
        counts::update(state, self.site(row, *state).marginal(cavity), step)
    }

    fn lower_bound(&self, row: Measurement, state: State, cavity: Normal) -> f64 {
        let site = self.site(row, state);
        let marginal = site.marginal(cavity);
        expect(row.y, row.exposure, marginal)[0] - site.expected_log_density(marginal)
    }

    fn inverse_link(&self, latent: f64) -> f64 {
        latent.exp()
    }

    fn moments(&self, at: Predictive, largest_rate: f64) -> [f64; 3] {
        counts::moments(at, largest_rate)
    }

    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        tilt(at.latent(), 0.5, |mean| expect(y, at.exposure, Normal { mean, variance: 0.0 }))[0]
    }

    /// A count is at most y just when its rate is under a gamma variable with the shape y + 1.
    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        if y < 0.0 {
            return 0.0;
        }
        let shape = y.floor() + 1.0;
        counts::cdf(at, shape.ln(), (shape.sqrt().recip(), [shape, f64::INFINITY]), |x| shape * (x - x.exp_m1()))
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        counts::quantile(at, probability, |y| self.cdf(at, y))
    }

    fn deviance(&self, y: f64, mean: f64) -> Option<f64> {
        Some(counts::deviance(y, mean))
    }
}
