//! The normal distribution, and integrals over it.
//!
//! They use the trapezoid rule, which converges geometrically on smooth integrands that die away.

use std::f64::consts::{SQRT_2, TAU};

use super::Normal;

/// ln(1 + e^x).
pub(super) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub(crate) fn normal_cdf(z: f64) -> f64 {
    0.5 * libm::erfc(-z / SQRT_2)
}

/// The log density of a normal variable, this far from its mean.
pub(super) fn log_normal(gap: f64, std: f64) -> f64 {
    -0.5 * (gap / std).powi(2) - (std * TAU.sqrt()).ln()
}

/// The z with this probability below it, under the standard normal distribution.
pub(crate) fn normal_quantile(probability: f64) -> f64 {
    // The logarithm is concave, so Newton's steps approach it from one side.
    let tail = probability.min(1.0 - probability).max(1e-300);
    let step = |z: f64, _| z - (normal_cdf(z) / tail).ln() * normal_cdf(z) / log_normal(z, 1.0).exp();
    (0..8).fold(-(-2.0 * tail.ln()).sqrt(), step) * (0.5 - probability).signum()
}

/// The mean and variance of a function of a normal variable. The function must be smooth on the scale of `width`, and
/// grow no faster than e^x.
pub(super) fn normal_moments(mean: f64, std: f64, width: f64, function: impl Fn(f64) -> f64) -> (f64, f64) {
    let step = (width / std).clamp(0.01, 0.7);
    let reach = ((6.0 + 2.0 * std.min(4.0)) / step) as i32;
    let middle = function(mean);
    let [mut total, mut sum, mut squares] = [0.0; 3];
    for z in (-reach..=reach).map(|i| f64::from(i) * step) {
        let weight = (-0.5 * z * z).exp();
        let gap = function(mean + std * z) - middle;
        total += weight;
        sum += weight * gap;
        squares += weight * gap * gap;
    }
    (middle + sum / total, (squares / total - (sum / total).powi(2)).max(0.0))
}

/// Nodes and weights for the expectation of a function that is as smooth as the logistic, and grows no faster than e^x.
pub(super) fn normal_nodes(at: Normal) -> impl Iterator<Item = (f64, f64)> {
    let std = at.variance.sqrt();
    let step = (1.2 / std).clamp(0.02, 1.0);
    let reach = ((6.0 + std.min(6.0)) / step) as i32;
    let nodes = (-reach..=reach).map(move |i| f64::from(i) * step);
    nodes.map(move |z| (at.mean + std * z, step * (-0.5 * z * z).exp() / TAU.sqrt()))
}

/// The mode of a normal density times a log-concave likelihood, by Newton's steps within a shrinking bracket.
fn tilted_mode(prior: Normal, likelihood: &impl Fn(f64) -> [f64; 4]) -> f64 {
    // The likelihood's slope only falls, so its slope at the prior mean bounds how far it can pull.
    let furthest = prior.mean + (prior.variance * likelihood(prior.mean)[1]).clamp(-2e3, 2e3);
    let (mut low, mut high) = (furthest.min(prior.mean), furthest.max(prior.mean));
    let (mut x, mut last_step) = (prior.mean, f64::INFINITY);
    for _ in 0..100 {
        let [_, first, second, _] = likelihood(x);
        let (slope, curvature) = (first - (x - prior.mean) / prior.variance, prior.variance.recip() - second);
        if slope * slope < 1e-4 * curvature {
            break;
        }
        *if slope > 0.0 { &mut low } else { &mut high } = x;
        let newton = x + slope / curvature;
        let is_quick = (low..=high).contains(&newton) && (newton - x).abs() < 0.5 * last_step;
        let next = if is_quick { newton } else { 0.5 * (low + high) };
        (x, last_step) = (next, (next - x).abs());
    }
    x
}

/// log ∫ p(y | f) N(f) df, and its first two derivatives in the normal's mean. `likelihood` gives log p(y | f), which
/// must be concave and smooth on the scale of `width`, and its derivatives. The sum runs outward from the mode.
pub(super) fn tilt(prior: Normal, width: f64, likelihood: impl Fn(f64) -> [f64; 4]) -> [f64; 3] {
    let prior = Normal { variance: prior.variance.max(1e-18), ..prior };
    let mode = tilted_mode(prior, &likelihood);
    let [at_mode, slope, second, _] = likelihood(mode);
    let step = (0.7 / (prior.variance.recip() - second).sqrt()).min(width);
    let exponent = |offset: f64| -0.5 * (mode - prior.mean + offset).powi(2) / prior.variance;
    let top = at_mode + exponent(0.0);
    let [mut total, mut firsts, mut seconds] = [1.0, 0.0, second];
    for sign in [1.0, -1.0] {
        for offset in (1..4000).map(|i| sign * f64::from(i) * step) {
            let [value, first, second, _] = likelihood(mode + offset);
            let weight = (value + exponent(offset) - top).exp();
            if weight < 1e-11 || weight.is_nan() {
                break;
            }
            total += weight;
            firsts += weight * (first - slope);
            seconds += weight * (second + (first - slope).powi(2));
        }
    }
    let shift = firsts / total;
    [top + (step * total / (TAU * prior.variance).sqrt()).ln(), slope + shift, seconds / total - shift * shift]
}

/// The least x at which the cdf reaches the probability, by doubling outward from `start` and then bisecting.
pub(super) fn invert_cdf(probability: f64, start: f64, width: f64, is_whole: bool, cdf: impl Fn(f64) -> f64) -> f64 {
    let outward = |sign: f64| (0..1000).map(move |doublings| start + sign * width * f64::from(doublings).exp2());
    let mut low = outward(-1.0).find(|&x| cdf(x) < probability).unwrap_or(f64::MIN);
    let mut high = outward(1.0).find(|&x| cdf(x) >= probability).unwrap_or(f64::MAX);
    for _ in 0..if is_whole { 64 } else { 30 } {
        let middle = if is_whole { (0.5 * (low + high)).floor() } else { 0.5 * (low + high) };
        if middle <= low {
            break;
        }
        *if cdf(middle) < probability { &mut low } else { &mut high } = middle;
    }
    high
}

/// The std of a log-normal variable, from its mean and the std of its logarithm.
pub(super) fn log_normal_std(mean: f64, log_std: f64) -> f64 {
    mean * (log_std * log_std).exp_m1().sqrt()
}
