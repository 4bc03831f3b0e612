//! y = f + ε, with Student's ε.
//!
//! That is normal noise whose precision is multiplied by a gamma variable, the row's *weight*. A site's state is the
//! variational mean of that weight (Tipping and Lawrence 2005), so an outlier gets a site with a large noise.

use super::quadrature::{invert_cdf, log_normal, normal_cdf};
use super::{LatentMoments, Measurement, Normal, ObservationModel, Predictive, Schedule, Site, State};
use crate::columnwise::robust_moments;

/// The degrees of freedom: heavy tails that still have a variance.
const FREEDOM: f64 = 4.0;
const HALF: f64 = FREEDOM / 2.0;

pub(super) struct StudentT;

/// The weight of a row, from its leave-one-out error and f's variance there, both in the noise's units. The fixed
/// point has two solutions, which keep the row or cast it out. The one with the higher variational bound wins.
fn best_weight(error: f64, variance: f64) -> f64 {
    let fixed_point = |start: f64| {
        (0..25).fold(start, |weight, _| {
            let share = (1.0 + weight * variance).recip();
            (FREEDOM + 1.0) / (FREEDOM + (error * share).powi(2) + variance * share)
        })
    };
    let bound = |weight: f64| {
        let total = variance + weight.recip();
        FREEDOM * (weight.ln() - weight) - total.ln() - error * error / total
    };
    let [kept, cast] = [1.0, (FREEDOM + 1.0) / (FREEDOM + error * error + variance)].map(fixed_point);
    if bound(kept) >= bound(cast) { kept } else { cast }.max(1e-20)
}

/// A new measurement as a mixture of normals, on a grid of the weight's logarithm: each one's log share and its std.
fn mixture(at: Predictive) -> impl Iterator<Item = (f64, f64)> {
    const STEP: f64 = 0.4;
    let constant = HALF * HALF.ln() - libm::lgamma(HALF) + STEP.ln();
    let logs = (-120..=8).map(|i| f64::from(i) * STEP);
    logs.map(move |log| (constant + HALF * (log - log.exp()), (at.std * at.std + at.noise / log.exp()).sqrt()))
}

fn median_and_spread(rows: &[Measurement]) -> (f64, f64) {
    robust_moments(&Vec::from_iter(rows.iter().map(|row| row.y)))
}

impl ObservationModel for StudentT {
    fn has_noise(&self) -> bool {
        true
    }

    fn is_robust(&self) -> bool {
        true
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments {
        let (median, spread) = median_and_spread(rows);
        let reach = if spread > 0.0 { 4.0 * spread } else { f64::INFINITY };
        LatentMoments::of(rows.iter().map(|row| row.y.clamp(median - reach, median + reach)))
    }

    /// A target beyond five robust stds from the median starts as an outlier.
    fn first_states(&self, rows: &[Measurement]) -> Vec<State> {
        let (median, spread) = median_and_spread(rows);
        let distance = |y: f64| if spread > 0.0 { (y - median).abs() / spread } else { 0.0 };
        rows.iter().map(|row| [(5.0 / distance(row.y)).powi(4).clamp(1e-20, 1.0), 0.0, 0.0]).collect()
    }

    fn site(&self, row: Measurement, [weight, ..]: State) -> Site {
        Site { target: row.y, noise: row.noise / weight }
    }

    fn lower_bound(&self, _: Measurement, [weight, ..]: State, _: Normal) -> f64 {
        let shape = HALF + 0.5;
        let constant = libm::lgamma(shape) - libm::lgamma(HALF) + HALF * HALF.ln() + shape * (1.0 - shape.ln());
        HALF * (weight.ln() - weight) + constant
    }

    /// Moves the log weight by the fraction `step` towards its optimum. Returns the change in the row's influence on f.
    fn update(&self, row: Measurement, [weight, ..]: &mut State, cavity: Normal, step: f64) -> f64 {
        let variance = cavity.variance / row.noise;
        let error = (row.y - cavity.mean) / row.noise.sqrt();
        let next = best_weight(error, variance);
        let [before, after] = [*weight, next].map(|weight| error / (variance + weight.recip()));
        *weight *= (next / *weight).powf(step);
        (after - before) * (1.0 + variance).sqrt()
    }

    /// A few rows may keep switching between inlier and outlier, so only the RMS change is tested, and `patience` is
    /// short.
    fn schedule(&self) -> Schedule {
        Schedule {
            first_step: 0.9,
            least_step: 0.3,
            block_rounds: 6,
            block_tolerance: [0.05, f64::INFINITY],
            tolerance: |_, _| [0.03, f64::INFINITY],
            patience: 8,
            ..Schedule::CONCAVE
        }
    }

    fn moments(&self, at: Predictive, _: f64) -> [f64; 3] {
        [at.mean, at.std, at.std.hypot((at.noise * FREEDOM / (FREEDOM - 2.0)).sqrt())]
    }

    fn log_density(&self, at: Predictive, y: f64) -> f64 {
        mixture(at).map(|(share, std)| (share + log_normal(y - at.mean, std)).exp()).sum::<f64>().ln()
    }

    /// The widest normals have too small a share to show in a probability.
    fn cdf(&self, at: Predictive, y: f64) -> f64 {
        mixture(at).skip(85).map(|(share, std)| share.exp() * normal_cdf((y - at.mean) / std)).sum()
    }

    fn quantile(&self, at: Predictive, probability: f64) -> f64 {
        invert_cdf(probability, at.mean, at.total_std(), false, |y| self.cdf(at, y))
    }
}
