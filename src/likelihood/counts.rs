//! What the likelihoods of counts share: variational sites, and a mean that stays in proportion.
//!
//! A run of zeros bounds a log rate from one side only, so a normal fitted at the mode is far too wide. Variational
//! sites instead match the log likelihood's gradient and curvature *averaged* over the posterior N(m, u) at the row
//! (Opper and Archambeau 2009). A solve is then a Newton step in m, while u moves towards the posterior's variance in
//! damped steps. A state holds m, u and the next u.

use super::quadrature::{invert_cdf, normal_cdf, normal_quantile};
use super::sites::LEAST_PRECISION;
use super::{LatentMoments, Measurement, Normal, Predictive, Site, State};

/// The most that a log rate may rise and fall in one undamped round.
const LARGEST_MOVES: [f64; 2] = [2.0, 3.0];

/// The expectations of log p(y | f) and of its first three derivatives in f.
pub(super) type Expectations = [f64; 4];

pub(super) fn refusal(y: f64) -> Option<&'static str> {
    (y < 0.0 || y.fract() != 0.0 || y > 1e15).then_some(
        "this likelihood takes counts, which are whole and not negative; for a rate, give the count and its exposure",
    )
}

fn log_rate(row: &Measurement) -> f64 {
    ((row.y + 0.5) / row.exposure).ln()
}

fn mean_rate(rows: &[Measurement]) -> f64 {
    let total = |of: fn(&Measurement) -> f64| rows.iter().map(|row| row.weight * of(row)).sum::<f64>();
    (total(|row| row.y) + 0.5) / total(|row| row.exposure)
}

pub(super) fn latent_moments(rows: &[Measurement]) -> LatentMoments {
    let std = LatentMoments::of(rows.iter().map(log_rate)).std.max(1.0);
    LatentMoments::around(mean_rate(rows).ln(), std, rows.iter().map(|row| (0.5 * row.y).min(1.0)).sum())
}

/// Each row starts from its own rate, shrunk towards that of all.
pub(super) fn first_states(rows: &[Measurement]) -> Vec<State> {
    let prior_exposure = 0.5 / mean_rate(rows);
    let shrunk = |row: &Measurement| ((row.y + 0.5) / (row.exposure + prior_exposure.max(1e-3 * row.exposure))).ln();
    rows.iter().map(|row| [if row.y > 2.0 { log_rate(row) } else { shrunk(row) }, 0.0, 0.0]).collect()
}

/// The third derivative makes up in advance for what the coming change of u does to the gradient.
pub(super) fn site([mean, variance, next]: State, expect: impl Fn(Normal) -> Expectations) -> Site {
    let [_, first, second, third] = expect(Normal { mean, variance });
    let noise = (-second).max(LEAST_PRECISION).recip();
    Site { target: mean + (first + 0.5 * third * (next - variance)) * noise, noise }
}

/// Moves a state towards the posterior at its row, and returns the size of the undamped move.
pub(super) fn update(state: &mut State, marginal: Normal, step: f64) -> f64 {
    let [mean, before, variance] = *state;
    // The expected rate is exp(m + u/2), so this mean would leave it unchanged.
    let level = mean + 0.5 * (before - variance);
    let rise = marginal.mean - level;
    let widening = (marginal.variance - variance) / (1.0 + 0.2 * marginal.variance);
    let moved = level + rise.clamp(-step * LARGEST_MOVES[1], step * LARGEST_MOVES[0]);
    *state = [moved, variance, variance + step * widening];
    rise.hypot(0.5 * widening)
}

/// The probability that the log rate is below `peak` plus a random variable, whose log density is `log_weight` up to a
/// constant. That has its mode at zero and this `width`, and its two tails fall at least at these `slopes`.
pub(super) fn cdf(at: Predictive, peak: f64, (width, slopes): (f64, [f64; 2]), log_weight: impl Fn(f64) -> f64) -> f64 {
    let std = at.std.max(0.01 * width);
    let step = (0.4 * width.min(1.5)).min(0.9 * std);
    let [low, high] = slopes.map(|slope| ((7.0 * width + 14.0 / slope) / step) as i32);
    let gap = peak - at.mean - at.exposure.ln();
    let [mut total, mut sum] = [0.0; 2];
    for x in (-low..=high).map(|i| f64::from(i) * step) {
        let weight = log_weight(x).exp();
        total += weight;
        sum += weight * normal_cdf((gap + x) / std);
    }
    sum / total
}

pub(super) fn quantile(at: Predictive, probability: f64, cdf: impl Fn(f64) -> f64) -> f64 {
    let guess = (at.exposure * (at.mean + normal_quantile(probability) * at.std).exp()).floor();
    invert_cdf(probability, guess, guess.sqrt().ceil().max(1.0), true, cdf)
}

/// The expected count, the std of the expected count given f, and the count's own std.
///
/// Where f is very uncertain, the mean of e^f comes from rates far above any that was seen, in a tail where the normal
/// approximation says nothing. So the mean and the std are at most 1.5 times the mean and the RMS of a rate which is cut
/// off at a ceiling: twice the
/// `largest_rate` in the data, or ten times the median if that is more.
pub(super) fn moments(at: Predictive, largest_rate: f64) -> [f64; 3] {
    let variance = at.std * at.std;
    let log_mean = at.mean + 0.5 * variance;
    let ceiling = (2.0 * largest_rate).ln().max(at.mean + std::f64::consts::LN_10);
    let distance = (ceiling - at.mean) / at.std.max(1e-9);
    // The moment of this order of the rate that is cut off.
    let cut_off = |order: f64| {
        let below = order * (at.mean + 0.5 * order * variance) + normal_cdf(distance - order * at.std).ln();
        below.exp() + (order * ceiling).exp() * normal_cdf(-distance)
    };
    let count = at.exposure * log_mean.exp().min(1.5 * cut_off(1.0));
    let std = (count * variance.min(100.0).exp_m1().sqrt()).min(1.5 * at.exposure * cut_off(2.0).sqrt());
    [count, std, std.hypot((count + at.noise * (count * count + std * std)).sqrt())]
}

pub(super) fn deviance(y: f64, mean: f64) -> f64 {
    2.0 * (if y > 0.0 { y * (y / mean).ln() } else { 0.0 } - y + mean)
}
