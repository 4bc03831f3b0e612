//! The predictive distribution: that of a new measurement, given a normal posterior of the latent function.

use super::quadrature::{log_normal_std, normal_moments};
use super::{Likelihood, Normal, Warp};

/// What fixes the predictive distribution at one query.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Predictive {
    /// The posterior of the latent function.
    pub mean: f64,
    pub std: f64,
    /// As in a [`Measurement`](super::Measurement).
    pub noise: f64,
    pub exposure: f64,
}

impl Predictive {
    pub fn latent(self) -> Normal {
        Normal { mean: self.mean, variance: self.std * self.std }
    }

    /// The std of the latent function plus a normal noise.
    pub fn total_std(self) -> f64 {
        self.std.hypot(self.noise.sqrt())
    }
}

/// A likelihood of the transformed target, seen in the target's own unit (Snelson, Rasmussen and Ghahramani 2004).
/// Only the Gaussian likelihood has a transform.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct WarpedLikelihood {
    pub likelihood: Likelihood,
    pub warp: Warp,
    /// The largest absolute value of a target over its exposure, for counts or under a transform.
    pub largest: f64,
}

impl WarpedLikelihood {
    /// Whether the mean of a measurement is the latent function itself.
    pub fn is_linear(self) -> bool {
        self.likelihood.model().has_noise() && self.warp == Warp::None
    }

    /// The mean of a measurement, if the latent function were known to be this.
    pub fn value(self, latent: f64, noise: f64, exposure: f64) -> f64 {
        match self.warp {
            Warp::None => exposure * self.likelihood.model().inverse_link(latent),
            Warp::Log => (latent + 0.5 * noise).exp(),
            warp => normal_moments(latent, noise.sqrt(), 0.5, |z| warp.invert(z)).0,
        }
    }

    /// The mean of a measurement, the std of [`Self::value`], and the std of a measurement.
    pub fn moments(self, at: Predictive) -> [f64; 3] {
        match self.warp {
            Warp::None => self.likelihood.model().moments(at, self.largest),
            Warp::Log => {
                let mean = (at.mean + 0.5 * at.total_std().powi(2)).exp();
                [mean, log_normal_std(mean, at.std), log_normal_std(mean, at.total_std())]
            }
            warp => {
                let (mean, variance) = normal_moments(at.mean, at.total_std(), 0.25, |z| warp.invert(z));
                let of_value = normal_moments(at.mean, at.std, 0.5, |latent| self.value(latent, at.noise, 1.0)).1;
                [mean, of_value.sqrt(), variance.sqrt()]
            }
        }
    }

    pub fn log_density(self, at: Predictive, y: f64) -> f64 {
        self.likelihood.model().log_density(at, self.warp.apply(y)) + self.warp.log_jacobian(y)
    }

    pub fn cdf(self, at: Predictive, y: f64) -> f64 {
        self.likelihood.model().cdf(at, self.warp.apply(y))
    }

    /// The probability of a measurement above y, which may be outside the transform's range.
    pub fn exceedance(self, at: Predictive, y: f64) -> f64 {
        match self.warp {
            Warp::Log | Warp::Logit if y <= 0.0 => 1.0,
            Warp::Logit if y >= 1.0 => 0.0,
            _ => {
                let at_most = self.cdf(at, y);
                // With no spread at all, a value that equals y is not above it.
                if at_most.is_nan() { 0.0 } else { (1.0 - at_most).clamp(0.0, 1.0) }
            }
        }
    }

    /// The probabilities of a measurement under y, and of one of at most y. They differ for classes and counts.
    pub fn ranks(self, at: Predictive, y: f64) -> [f64; 2] {
        let at_most = self.cdf(at, y);
        [if self.likelihood.model().has_noise() { at_most } else { self.cdf(at, y - 1.0) }, at_most]
    }

    pub fn quantile(self, at: Predictive, probability: f64) -> f64 {
        self.warp.invert(self.likelihood.model().quantile(at, probability))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::likelihood::quadrature::normal_quantile;

    #[test]
    fn normal_quantiles_are_those_of_the_tables() {
        for (probability, z) in [(0.5, 0.0), (0.975, 1.959964), (1e-9, -5.997807)] {
            assert!((normal_quantile(probability) - z).abs() < 1e-6, "{probability}");
        }
    }

    #[test]
    fn with_a_known_function_the_distributions_are_those_of_the_tables() {
        let of = |likelihood| WarpedLikelihood { likelihood, warp: Warp::None, largest: 100.0 };
        let student = Predictive { mean: 1.0, std: 0.0, noise: 4.0, exposure: 1.0 };
        assert!((of(Likelihood::StudentT).quantile(student, 0.975) - (1.0 + 2.0 * 2.776445)).abs() < 1e-4);
        assert!(
            (of(Likelihood::StudentT).log_density(student, 401.0) - (0.1875 * 10_001f64.powf(-2.5)).ln()).abs() < 1e-5
        );
        let count = Predictive { mean: 2f64.ln(), std: 0.0, noise: 0.0, exposure: 1.5 };
        assert!((of(Likelihood::Poisson).cdf(count, 2.0) - 8.5 * (-3f64).exp()).abs() < 1e-4);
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
        let others = [Likelihood::StudentT, Likelihood::Bernoulli, Likelihood::Poisson, Likelihood::NegativeBinomial]
            .map(|likelihood| WarpedLikelihood { likelihood, warp: Warp::None, largest: 100.0 });
        for warped in warps
            .map(|warp| WarpedLikelihood { likelihood: Likelihood::Gaussian, warp, largest: 0.0 })
            .into_iter()
            .chain(others)
        {
            let at = Predictive {
                mean: 0.4,
                std: 0.5,
                noise: if warped.likelihood == Likelihood::Poisson { 0.0 } else { 0.2 },
                exposure: if warped.likelihood.model().has_exposure() { 0.2 } else { 1.0 },
            };
            let (low, step, count) = match (warped.likelihood, warped.warp) {
                (Likelihood::Bernoulli, _) => (0.0, 1.0, 2),
                (Likelihood::Poisson | Likelihood::NegativeBinomial, _) => (0.0, 1.0, 40),
                (_, Warp::Logit) => (5e-4, 1e-3, 1000),
                (_, Warp::Log | Warp::BoxCox { .. }) => (2e-3, 4e-3, 20_000),
                _ => (-60.0, 0.01, 12_000),
            };
            let masses: Vec<_> = (0..count)
                .map(|i| low + step * f64::from(i))
                .map(|y| (y, step * warped.log_density(at, y).exp()))
                .collect();
            let mean_of =
                |function: &dyn Fn(f64) -> f64| masses.iter().map(|&(y, mass)| mass * function(y)).sum::<f64>();
            let [mean, _, std] = warped.moments(at);
            let quantile = warped.quantile(at, 0.8);
            let expected = [1.0, mean, std * std, warped.cdf(at, quantile)];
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
