//! The normal distribution, and integrals over it.
//!
//! They use the trapezoid rule, which converges geometrically on smooth integrands that die away.

use std::f64::consts::{SQRT_2, TAU};

pub(super) fn normal_cdf(z: f64) -> f64 {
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
