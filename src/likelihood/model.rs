//! What the rest of the library needs to know of a likelihood p(y | f).

use super::Predictive;
use super::sites::{Normal, Schedule, Site, State};
use crate::columnwise::moments;

/// One row's target, and what is known of how it was measured.
#[derive(Clone, Copy)]
pub(crate) struct Measurement {
    pub y: f64,
    /// The square of the noise's scale, or the dispersion, under a likelihood that has one.
    pub noise: f64,
    /// What a count's rate is multiplied by. It is 1 where there is none.
    pub exposure: f64,
    /// How many rows it counts as. Where there is a noise, a weight divides that instead.
    pub weight: f64,
}

/// Rough figures for the latent function with its noise. Learning takes its units and bounds from them.
#[derive(Clone, Copy)]
pub(crate) struct LatentMoments {
    pub mean: f64,
    pub std: f64,
    /// The range that the prior mean could be in.
    pub range: (f64, f64),
    /// About as many Gaussian rows would say as much of the hyperparameters.
    pub informative_rows: f64,
}

impl LatentMoments {
    /// The moments of values that are already on the latent scale.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values = ndarray::Array1::from_iter(values);
        let (mean, std) = moments(values.view());
        let range = values.fold((mean, mean), |(low, high), &y| (y.min(low), y.max(high)));
        Self { mean, std, range, informative_rows: values.len() as f64 }
    }

    /// The moments of log odds or log rates, which the data bound only loosely.
    pub fn around(mean: f64, std: f64, informative_rows: f64) -> Self {
        Self { mean, std, range: (mean - 5.0 - 2.0 * std, mean + 5.0), informative_rows }
    }
}

/// One likelihood. [`Likelihood::model`](super::Likelihood::model) is the only place that tells them apart.
pub(crate) trait ObservationModel: Sync {
    /// The rule that this target breaks, with the remedy.
    fn refusal(&self, _y: f64) -> Option<&'static str> {
        None
    }

    /// Whether a measurement is f plus a noise, whose variance is a hyperparameter. The others take whole numbers.
    fn has_noise(&self) -> bool {
        false
    }

    /// Whether its noise has heavy tails, so that it can take a reading as an outlier.
    fn is_robust(&self) -> bool {
        false
    }

    /// Whether its targets are the classes 0 and 1.
    fn is_binary(&self) -> bool {
        false
    }

    fn has_exposure(&self) -> bool {
        false
    }

    /// Whether it learns a dispersion, which has no unit, in the place of a noise variance.
    fn has_dispersion(&self) -> bool {
        false
    }

    /// The prior variance of each coefficient of a trend, where a flat prior would let them grow without end, as it
    /// does when a line separates the classes. The std of 2.5 is that of Gelman et al. (2008).
    fn trend_variance(&self) -> Option<f64> {
        (!self.has_noise()).then_some(6.25)
    }

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments;

    /// The state of each row's site before any solve.
    fn first_states(&self, rows: &[Measurement]) -> Vec<State>;

    fn site(&self, row: Measurement, state: State) -> Site;

    /// Moves a site's state after a solve, damped by `step`, and returns the size of the undamped move.
    fn update(&self, row: Measurement, state: &mut State, cavity: Normal, step: f64) -> f64;

    /// What the row adds to the sites' Gaussian log marginal likelihood to give a variational lower bound on that of
    /// the observations.
    fn lower_bound(&self, row: Measurement, state: State, cavity: Normal) -> f64;

    /// The same for the approximation that learning maximises. The sites' fixed point is a stationary point of it, so
    /// its gradient in the kernel's hyperparameters is the Gaussian one with the sites held.
    fn objective(&self, row: Measurement, state: State, cavity: Normal) -> f64 {
        self.lower_bound(row, state, cavity)
    }

    /// The derivative of [`Self::objective`] in the log dispersion.
    fn dispersion_derivative(&self, _row: Measurement, _state: State, _cavity: Normal) -> f64 {
        0.0
    }

    fn schedule(&self) -> Schedule {
        Schedule::CONCAVE
    }

    /// The mean of a measurement given f, at an exposure of 1.
    fn inverse_link(&self, latent: f64) -> f64 {
        latent
    }

    /// The mean of a new measurement, the std of its mean given f, and its own std. `largest_rate` is the largest
    /// target over its exposure in the data.
    fn moments(&self, at: Predictive, largest_rate: f64) -> [f64; 3];

    /// The log density of a new measurement. For a class or a count it is a log probability.
    fn log_density(&self, at: Predictive, y: f64) -> f64;

    /// The probability of a new measurement of at most y.
    fn cdf(&self, at: Predictive, y: f64) -> f64;

    /// The least y at which [`Self::cdf`] reaches the probability.
    fn quantile(&self, at: Predictive, probability: f64) -> f64;

    /// A row's deviance, where that is a usual score.
    fn deviance(&self, _y: f64, _mean: f64) -> Option<f64> {
        None
    }
}
