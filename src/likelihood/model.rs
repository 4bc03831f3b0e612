//! What the rest of the library needs to know of a likelihood p(y | f).

use super::Predictive;
use super::sites::{Schedule, Site};
use crate::columnwise::moments;

/// One row's target, and what is known of how it was measured.
#[derive(Clone, Copy)]
pub(crate) struct Measurement {
    pub y: f64,
    /// The square of the noise's scale, under a likelihood that has a noise.
    pub noise: f64,
    /// What a count's rate is multiplied by. It is 1 where there is none.
    pub exposure: f64,
}

/// Rough figures for the latent function with its noise. Learning takes its units and bounds from them.
#[derive(Clone, Copy)]
pub(crate) struct LatentMoments {
    pub mean: f64,
    pub std: f64,
    /// The range that the prior mean could be in.
    pub range: (f64, f64),
}

impl LatentMoments {
    /// The moments of values that are already on the latent scale.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let values = ndarray::Array1::from_iter(values);
        let (mean, std) = moments(values.view());
        Self { mean, std, range: values.fold((mean, mean), |(low, high), &y| (y.min(low), y.max(high))) }
    }

    /// The moments of log odds or log rates, which the data bound only loosely.
    pub fn around(mean: f64, std: f64) -> Self {
        Self { mean, std, range: (mean - 5.0 - 2.0 * std, mean + 5.0) }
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

    fn latent_moments(&self, rows: &[Measurement]) -> LatentMoments;

    /// Copies of a record look like evidence of a function that is known exactly. Learning leaves them out, unless it
    /// can keep them under this bound on the signal variance.
    fn variance_cap_for_copies(&self) -> Option<f64> {
        None
    }

    /// The state of each row's site before any solve.
    fn first_states(&self, rows: &[Measurement]) -> Vec<f64>;

    fn site(&self, row: Measurement, state: f64) -> Site;

    /// Moves a site's state after a solve, and returns the size of the undamped move. `fitted` is the posterior mean of
    /// f at the row, and `cavity` is f's variance without the row, if the [`Schedule`] asks for it. By default the
    /// state is f, and this is a Newton step of at most `step`.
    fn update(&self, _row: Measurement, state: &mut f64, fitted: f64, _cavity: f64, step: f64) -> f64 {
        let wanted = fitted - *state;
        *state += wanted.clamp(-step, step);
        wanted
    }

    fn schedule(&self) -> Schedule {
        Schedule::LAPLACE
    }

    /// The mean of a measurement given f, at an exposure of 1.
    fn inverse_link(&self, latent: f64) -> f64 {
        latent
    }

    /// The mean of a new measurement, the std of its mean given f, and its own std.
    fn moments(&self, at: Predictive) -> [f64; 3];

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
