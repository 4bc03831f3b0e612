//! Classification: y is 1 with the probability 1 / (1 + e^−f).
//!
//! The sites are those of expectation propagation (Minka 2001), all updated at once: each gives f at its row the mean
//! and variance that it has under the cavity times the true likelihood. A state holds the site's target and log noise.

use super::quadrature::{normal_moments, normal_nodes, softplus, tilt};
use super::sites::{ITERATED_ROWS, LEAST_PRECISION};
use super::transform::logistic;
use super::{LatentMoments, Measurement, Normal, ObservationModel, Predictive, Schedule, Site, State};

pub(super) struct Bernoulli;

/// The log probability of the class y with f integrated out, and its first two derivatives in f's mean.
fn log_probability(y: f64, at: Normal) -> [f64; 3] {
    let sign = 2.0 * y - 1.0;
    tilt(at, 1.0, |latent| {
        let miss = logistic(-sign * latent);
        [-softplus(-sign * latent), sign * miss, -miss * (1.0 - miss), 0.0]
    })
}

fn probability_of_zero(at: Predictive) -> f64 {
    log_probability(0.0, at.latent())[0].exp()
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
        let ones = rows.iter().map(|row| row.weight * row.y).sum::<f64>() + 0.5;
        let zeros = rows.iter().map(|row| row.weight).sum::<f64>() + 1.0 - ones;
        LatentMoments::around((ones / zeros).ln(), 1.5, ones * zeros / (ones + zeros))
    }

    /// Those of Newton's method at the log odds of all rows.
    fn first_states(&self, rows: &[Measurement]) -> Vec<State> {
        let latent = self.latent_moments(rows).mean;
        let share = logistic(latent);
        let noise = (share * (1.0 - share)).recip();
        // A rare class starts with a nearer target and a smaller noise, which pull as hard and overshoot less.
        let state = |row: &Measurement| {
            let pull = row.y - share;
            let noise = noise.min(4.0 / pull.abs());
            [latent + pull * noise, noise.ln(), 0.0]
        };
        rows.iter().map(state).collect()
    }

    fn site(&self, _: Measurement, [target, log_noise, _]: State) -> Site {
        Site { target, noise: log_noise.exp() }
    }

    fn update(&self, row: Measurement, state: &mut State, cavity: Normal, step: f64) -> f64 {
        let old = self.site(row, *state);
        let [_, slope, second] = log_probability(row.y, cavity);
        let noise = (-second / (1.0 + cavity.variance * second)).max(LEAST_PRECISION).recip();
        let target = cavity.mean + slope * (cavity.variance + noise);
        let widening = (noise / old.noise).ln();
        let log_noise = state[1] + step * widening;
        // The true likelihood never pulls f with a slope above 1, so a damped site must not either.
        let reach = cavity.variance + log_noise.exp();
        let damped = (old.target + step * (target - old.target)).clamp(cavity.mean - reach, cavity.mean + reach);
        *state = [damped, log_noise, 0.0];
        let old_slope = (old.target - cavity.mean) / (cavity.variance + old.noise);
        // The noise of a row that is far on one side changes much and matters little.
        let least = noise.min(old.noise);
        (widening * (100.0 / least).sqrt().min(1.0)).hypot((slope - old_slope) * least.min(100.0).sqrt())
    }

    fn lower_bound(&self, row: Measurement, state: State, cavity: Normal) -> f64 {
        let site = self.site(row, state);
        let marginal = site.marginal(cavity);
        let terms = normal_nodes(marginal).map(|(latent, weight)| -weight * softplus((1.0 - 2.0 * row.y) * latent));
        terms.sum::<f64>() - site.expected_log_density(marginal)
    }

    fn objective(&self, row: Measurement, state: State, cavity: Normal) -> f64 {
        log_probability(row.y, cavity)[0] - self.site(row, state).log_density(cavity)
    }

    /// Classes have so much noise that iterating is soon quicker than factoring.
    fn schedule(&self) -> Schedule {
        Schedule { first_step: 0.8, iterates_from: ITERATED_ROWS + 1, ..Schedule::CONCAVE }
    }

    fn inverse_link(&self, latent: f64) -> f64 {
        logistic(latent)
    }

    fn moments(&self, at: Predictive, _: f64) -> [f64; 3] {
        let (probability, variance) = normal_moments(at.mean, at.std, 1.0, logistic);
        [probability, variance.sqrt(), (probability * (1.0 - probability)).max(0.0).sqrt()]
    }

    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        log_probability(y, at.latent())[0]
    }

    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        if (0.0..1.0).contains(&y) { probability_of_zero(at) } else { f64::from(y >= 1.0) }
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        f64::from(probability_of_zero(at) < probability)
    }
}
