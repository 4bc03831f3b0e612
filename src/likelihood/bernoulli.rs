//! Classification: y is 1 with the probability 1 / (1 + e^−f), under Laplace's approximation.

use super::quadrature::normal_moments;
use super::sites::ITERATED_ROWS;
use super::transform::logistic;
use super::{LatentMoments, Measurement, ObservationModel, Predictive, Schedule, Site};

pub(super) struct Bernoulli;

/// The probability of the class y, with f integrated out.
fn probability_of(y: f64, at: Predictive) -> f64 {
    normal_moments((2.0 * y - 1.0) * at.mean, at.std, 1.0, logistic).0
}

impl ObservationModel for Bernoulli {
    fn refusal(&self, y: f64) -> Option<&'static str> {
        (y != 0.0 && y != 1.0).then_some(
            "the bernoulli likelihood takes 0 and 1; code the two classes so, or give each of several classes a 0/1 target of its own",
        )
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments {
        let ones = rows.iter().map(|row| row.y).sum::<f64>() + 0.5;
        LatentMoments::around((ones / (rows.len() as f64 + 1.0 - ones)).ln(), 1.5)
    }

    /// Duplicated labels drive the signal variance to infinity, where Laplace's method puts every probability near ½.
    fn variance_cap_for_copies(&self) -> Option<f64> {
        Some(16.0)
    }

    fn first_states(&self, rows: &[Measurement]) -> Vec<f64> {
        rows.iter().map(|row| 2.0 * row.y - 1.0).collect()
    }

    fn site(&self, row: Measurement, latent: f64) -> Site {
        let [one, zero] = [latent, -latent].map(logistic);
        Site::laplace(latent, if row.y > 0.0 { one } else { zero }.ln(), row.y - one, one * zero, zero - one)
    }

    /// Classes have so much noise that iterating is soon quicker than factoring.
    fn schedule(&self) -> Schedule {
        Schedule { iterates_from: ITERATED_ROWS, ..Schedule::LAPLACE }
    }

    fn inverse_link(&self, latent: f64) -> f64 {
        logistic(latent)
    }

    fn moments(&self, at: Predictive) -> [f64; 3] {
        let (probability, variance) = normal_moments(at.mean, at.std, 1.0, logistic);
        [probability, variance.sqrt(), (probability * (1.0 - probability)).max(0.0).sqrt()]
    }

    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        probability_of(y, at).ln()
    }

    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        if (0.0..1.0).contains(&y) { probability_of(0.0, at) } else { f64::from(y >= 1.0) }
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        f64::from(probability_of(0.0, at) < probability)
    }
}
