//! The distribution of a new measurement, given a normal belief about the latent function.
//!
//! Integrals use the trapezoid rule, which converges geometrically on smooth integrands that die away.

use std::f64::consts::{SQRT_2, TAU};

use super::sites::{FREEDOM, log_poisson};
use super::transform::logistic;
use super::{Likelihood, Warp};

/// From the latent function to a measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct WarpedLikelihood {
    pub likelihood: Likelihood,
    pub warp: Warp,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Predictive {
    /// Of the latent function.
    pub mean: f64,
    pub std: f64,
    /// The square of the noise's scale, or the exposure.
    pub scale: f64,
}

fn normal_below(z: f64) -> f64 {
    0.5 * libm::erfc(-z / SQRT_2)
}

fn log_normal(gap: f64, std: f64) -> f64 {
    -0.5 * (gap / std).powi(2) - (std * TAU.sqrt()).ln()
}

/// The z with this probability below it, under the standard normal distribution.
pub(crate) fn normal_quantile(probability: f64) -> f64 {
    // The logarithm is concave, so Newton's steps approach it from one side.
    let tail = probability.min(1.0 - probability).max(1e-300);
    let step = |z: f64, _| z - (normal_below(z) / tail).ln() * normal_below(z) / log_normal(z, 1.0).exp();
    (0..8).fold(-(-2.0 * tail.ln()).sqrt(), step) * (0.5 - probability).signum()
}

/// The mean and variance of a function of a normal variable. The function may bend within `width`, and grow no faster than e^x.
fn moments(mean: f64, std: f64, width: f64, function: impl Fn(f64) -> f64) -> (f64, f64) {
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

/// The least x from `start` outward at which a rising function reaches the probability.
fn solve(probability: f64, start: f64, width: f64, is_whole: bool, below: impl Fn(f64) -> f64) -> f64 {
    let outward = |sign: f64| (0..1000).map(move |doublings| start + sign * width * f64::from(doublings).exp2());
    let mut low = outward(-1.0).find(|&x| below(x) < probability).unwrap_or(f64::MIN);
    let mut high = outward(1.0).find(|&x| below(x) >= probability).unwrap_or(f64::MAX);
    for _ in 0..if is_whole { 64 } else { 30 } {
        let middle = if is_whole { (0.5 * (low + high)).floor() } else { 0.5 * (low + high) };
        if middle <= low {
            break;
        }
        *if below(middle) < probability { &mut low } else { &mut high } = middle;
    }
    high
}

impl Predictive {
    fn total_std(self) -> f64 {
        self.std.hypot(self.scale.sqrt())
    }

    /// Student's noise as a mixture: each part's log weight, and the std of a measurement under it.
    fn mixture(self) -> impl Iterator<Item = (f64, f64)> {
        const STEP: f64 = 0.4;
        let half = FREEDOM / 2.0;
        let constant = half * half.ln() - libm::lgamma(half) + STEP.ln();
        let part = move |log: f64| {
            (constant + half * (log - log.exp()), (self.std * self.std + self.scale / log.exp()).sqrt())
        };
        (-120..=8).map(move |i| part(f64::from(i) * STEP))
    }

    /// The probability of a count of at most y: that of the rate being under a gamma variable with the shape y + 1.
    fn count_at_most(self, y: f64) -> f64 {
        if y < 0.0 {
            return 0.0;
        }
        let shape = y.floor() + 1.0;
        let width = shape.sqrt().recip();
        let std = self.std.max(0.01 * width);
        let step = (0.4 * width).min(0.9 * std);
        let [low, high] = [-7.0 * width - 14.0 / shape, 7.0 * width].map(|end| (end / step) as i32);
        let gap = shape.ln() - self.mean - self.scale.ln();
        let node = |x: f64| ((shape * (x - x.exp_m1())).exp(), normal_below((gap + x) / std));
        let sums = (low..=high)
            .map(|i| node(f64::from(i) * step))
            .fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.0 * own.1));
        sums.1 / sums.0
    }

    fn log_count(self, y: f64) -> f64 {
        let mean = self.mean + self.scale.ln();
        let precision = self.std.max(1e-9).powi(-2);
        // The slope is concave, so Newton's steps from above approach the peak from one side.
        let step = |at: f64, _| at + (y - at.exp() - precision * (at - mean)) / (at.exp() + precision);
        let peak = (0..60).fold(mean.max(y.max(1e-300).ln()).min(700.0), step);
        let width = (0.5 / (peak.exp() + precision).sqrt()).min(0.5);
        let at = |log_rate: f64| log_poisson(y, log_rate) + log_normal(log_rate - mean, precision.powf(-0.5));
        let top = at(peak);
        let side = |sign: f64| {
            (1..2000).map(move |i| (at(peak + sign * f64::from(i) * width) - top).exp()).take_while(|&own| own > 1e-14)
        };
        top + (width * (1.0 + side(1.0).chain(side(-1.0)).sum::<f64>())).ln()
    }
}

impl WarpedLikelihood {
    /// Whether the mean of a measurement is the latent function itself.
    pub fn is_linear(self) -> bool {
        self.likelihood.has_noise() && self.warp == Warp::None
    }

    /// The mean of a measurement, if the latent function were known to be this.
    pub fn value(self, latent: f64, scale: f64) -> f64 {
        match (self.likelihood, self.warp) {
            (Likelihood::Bernoulli, _) => logistic(latent),
            (Likelihood::Poisson, _) => scale * latent.exp(),
            (_, Warp::None) => latent,
            (_, Warp::Log) => (latent + 0.5 * scale).exp(),
            (_, warp) => moments(latent, scale.sqrt(), 0.5, |z| warp.invert(z)).0,
        }
    }

    /// The mean, the std of [`Self::value`], and the std of a measurement.
    pub fn summary(self, own: Predictive) -> [f64; 3] {
        let Predictive { mean, std, scale } = own;
        let of_logarithm = |mean: f64, total: f64| mean * (total * total).exp_m1().sqrt();
        match (self.likelihood, self.warp) {
            (Likelihood::StudentT, _) => [mean, std, std.hypot((scale * FREEDOM / (FREEDOM - 2.0)).sqrt())],
            (Likelihood::Bernoulli, _) => {
                let (probability, variance) = moments(mean, std, 1.0, logistic);
                [probability, variance.sqrt(), (probability * (1.0 - probability)).max(0.0).sqrt()]
            }
            (Likelihood::Poisson, _) => {
                let count = scale * (mean + 0.5 * std * std).exp();
                [count, of_logarithm(count, std), of_logarithm(count, std).hypot(count.sqrt())]
            }
            (Likelihood::Gaussian, Warp::None) => [mean, std, own.total_std()],
            (Likelihood::Gaussian, Warp::Log) => {
                let level = (mean + 0.5 * own.total_std().powi(2)).exp();
                [level, of_logarithm(level, std), of_logarithm(level, own.total_std())]
            }
            (Likelihood::Gaussian, warp) => {
                let (level, variance) = moments(mean, own.total_std(), 0.25, |z| warp.invert(z));
                [level, moments(mean, std, 0.5, |latent| self.value(latent, scale)).1.sqrt(), variance.sqrt()]
            }
        }
    }

    /// Of a measurement in its own unit. For a class or a count it is a probability.
    pub fn log_density(self, own: Predictive, y: f64) -> f64 {
        match self.likelihood {
            Likelihood::Gaussian => {
                log_normal(self.warp.apply(y) - own.mean, own.total_std()) + self.warp.log_jacobian(y)
            }
            Likelihood::StudentT => {
                own.mixture().map(|(weight, std)| (weight + log_normal(y - own.mean, std)).exp()).sum::<f64>().ln()
            }
            Likelihood::Bernoulli => moments((2.0 * y - 1.0) * own.mean, own.std, 1.0, logistic).0.ln(),
            Likelihood::Poisson => own.log_count(y),
        }
    }

    /// The probability of a measurement of at most y.
    pub fn at_most(self, own: Predictive, y: f64) -> f64 {
        match self.likelihood {
            Likelihood::Gaussian => {
                normal_below((self.warp.apply(y) - own.mean) / own.total_std().max(f64::MIN_POSITIVE))
            }
            Likelihood::StudentT => {
                own.mixture().skip(85).map(|(weight, std)| weight.exp() * normal_below((y - own.mean) / std)).sum()
            }
            Likelihood::Bernoulli if (0.0..1.0).contains(&y) => moments(-own.mean, own.std, 1.0, logistic).0,
            Likelihood::Bernoulli => f64::from(y >= 1.0),
            Likelihood::Poisson => own.count_at_most(y),
        }
    }

    /// The probabilities of one under y, and of one of at most y.
    pub fn ranks(self, own: Predictive, y: f64) -> [f64; 2] {
        let at_most = self.at_most(own, y);
        [if self.likelihood.has_noise() { at_most } else { self.at_most(own, y - 1.0) }, at_most]
    }

    /// The least y with this probability of a measurement of at most y.
    pub fn quantile(self, own: Predictive, probability: f64) -> f64 {
        let below = |y| self.at_most(own, y);
        match self.likelihood {
            Likelihood::Gaussian => self.warp.invert(own.mean + normal_quantile(probability) * own.total_std()),
            Likelihood::StudentT => solve(probability, own.mean, own.total_std(), false, below),
            Likelihood::Bernoulli => f64::from(below(0.0) < probability),
            Likelihood::Poisson => {
                let guess = self.value(own.mean + normal_quantile(probability) * own.std, own.scale).floor();
                solve(probability, guess, guess.sqrt().ceil().max(1.0), true, below)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normal_quantiles_are_those_of_the_tables() {
        for (probability, z) in [(0.5, 0.0), (0.975, 1.959964), (1e-9, -5.997807)] {
            assert!((normal_quantile(probability) - z).abs() < 1e-6, "{probability}");
        }
    }

    #[test]
    fn with_a_known_function_the_distributions_are_those_of_the_tables() {
        let of = |likelihood| WarpedLikelihood { likelihood, warp: Warp::None };
        let student = Predictive { mean: 1.0, std: 0.0, scale: 4.0 };
        assert!((of(Likelihood::StudentT).quantile(student, 0.975) - (1.0 + 2.0 * 2.776445)).abs() < 1e-4);
        assert!(
            (of(Likelihood::StudentT).log_density(student, 401.0) - (0.1875 * 10_001f64.powf(-2.5)).ln()).abs() < 1e-5
        );
        let count = Predictive { mean: 2f64.ln(), std: 0.0, scale: 1.5 };
        assert!((of(Likelihood::Poisson).at_most(count, 2.0) - 8.5 * (-3f64).exp()).abs() < 1e-4);
        assert_eq!(
            [0.04, 0.5, 0.99].map(|probability| of(Likelihood::Poisson).quantile(count, probability)),
            [0.0, 3.0, 8.0]
        );
    }

    #[test]
    fn densities_add_up_to_the_moments_and_the_quantiles() {
        let warps = [
            Warp::None,
            Warp::Log,
            Warp::Logit,
            Warp::BoxCox { power: 0.3, unit: 1.0 },
            Warp::YeoJohnson { power: 0.2, centre: 0.0, unit: 1.0 },
        ];
        let others = [Likelihood::StudentT, Likelihood::Bernoulli, Likelihood::Poisson]
            .map(|likelihood| WarpedLikelihood { likelihood, warp: Warp::None });
        for warped in
            warps.map(|warp| WarpedLikelihood { likelihood: Likelihood::Gaussian, warp }).into_iter().chain(others)
        {
            let own = Predictive { mean: 0.4, std: 0.5, scale: 0.2 };
            let (low, step, count) = match (warped.likelihood, warped.warp) {
                (Likelihood::Bernoulli, _) => (0.0, 1.0, 2),
                (Likelihood::Poisson, _) => (0.0, 1.0, 40),
                (_, Warp::Logit) => (5e-4, 1e-3, 1000),
                (_, Warp::Log | Warp::BoxCox { .. }) => (2e-3, 4e-3, 20_000),
                _ => (-60.0, 0.01, 12_000),
            };
            let masses: Vec<_> = (0..count)
                .map(|i| low + step * f64::from(i))
                .map(|y| (y, step * warped.log_density(own, y).exp()))
                .collect();
            let mean_of =
                |function: &dyn Fn(f64) -> f64| masses.iter().map(|&(y, mass)| mass * function(y)).sum::<f64>();
            let [mean, _, std] = warped.summary(own);
            let quantile = warped.quantile(own, 0.8);
            let expected = [1.0, mean, std * std, warped.at_most(own, quantile)];
            let found = [
                mean_of(&|_| 1.0),
                mean_of(&|y| y),
                mean_of(&|y| (y - mean).powi(2)),
                mean_of(&|y| f64::from(y <= quantile)),
            ];
            assert!(
                expected.iter().zip(found).all(|(a, b)| (a - b).abs() < 3e-3) && expected[3] > 0.7999,
                "{warped:?}: {found:?} {expected:?}"
            );
        }
    }
}
