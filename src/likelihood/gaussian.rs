//! y = f + ε, with normal ε. A row is its own site, so the posterior is exact.

use super::quadrature::{log_normal, normal_cdf, normal_quantile};
use super::{LatentMoments, Measurement, Normal, ObservationModel, Predictive, Site, State};

pub(super) struct Gaussian;

impl ObservationModel for Gaussian {
    fn has_noise(&self) -> bool {
        true
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments {
        LatentMoments::of(rows.iter().map(|row| row.y))
    }

    fn first_states(&self, rows: &[Measurement]) -> Vec<State> {
        vec![State::default(); rows.len()]
    }

    fn site(&self, row: Measurement, _: State) -> Site {
        Site { target: row.y, noise: row.noise }
    }

    fn update(&self, _: Measurement, _: &mut State, _: Normal, _: f64) -> f64 {
        0.0
    }

    fn lower_bound(&self, _: Measurement, _: State, _: Normal) -> f64 {
        0.0
    }

    fn moments(&self, at: Predictive, _: f64) -> [f64; 3] {
        [at.mean, at.std, at.total_std()]
    }

    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        log_normal(y - at.mean, at.total_std())
    }

    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        normal_cdf((y - at.mean) / at.total_std().max(f64::MIN_POSITIVE))
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        at.mean + normal_quantile(probability) * at.total_std()
    }
}
