//! Kernels: the public options value, the covariance that it stands for, and its random features.

mod covariance;
mod embedding;
mod features;
mod fourier;
mod hashed;
mod profile;

use std::ops::RangeInclusive;

pub(crate) use covariance::{Covariance, Factor};
pub(crate) use embedding::Embedding;
pub(crate) use features::{Features, Stored};
pub(crate) use profile::Profile;

use crate::error::{Error, Result};
use crate::points::Overlap;

/// A covariance function. A hyperparameter that is given stays fixed, and one that is omitted is learned.
///
/// Hyperparameters are in the data's own units. Below, r = ‖(x − x′)/ℓ‖ and σ² is the signal variance.
#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    pub(crate) covariance: Covariance,
    /// Empty, one for all inputs, or one for each.
    pub(crate) lengthscales: Vec<Setting>,
    pub(crate) signal_variance: Setting,
}

/// What the user said of one hyperparameter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Setting {
    Free,
    /// Fixed when the two ends are equal.
    Within(f64, f64),
}

impl Setting {
    pub fn at(value: f64) -> Self {
        Self::Within(value, value)
    }

    /// An open end becomes the largest finite number, which a model file can hold.
    pub fn between(bounds: RangeInclusive<f64>) -> Self {
        let (low, high) = bounds.into_inner();
        if low < high { Self::Within(low.max(f64::MIN), high.min(f64::MAX)) } else { Self::Within(low, high) }
    }

    /// [`Setting::between`], for a value that cannot be negative.
    pub fn within(bounds: RangeInclusive<f64>) -> Self {
        if bounds == (0.0..=f64::INFINITY) { Self::Free } else { Self::between(bounds) }
    }

    pub fn fixed(&self) -> Option<f64> {
        match *self {
            Self::Within(low, high) if low == high => Some(low),
            _ => None,
        }
    }

    /// The allowed value nearest to this one.
    pub fn clamp(&self, value: f64) -> f64 {
        if let Self::Within(low, high) = *self { value.clamp(low, high) } else { value }
    }

    /// Checks that both ends are finite, ordered and `allowed`, which `rule` puts in words.
    pub fn validate(&self, name: &str, rule: &str, allowed: impl Fn(f64) -> bool) -> Result<()> {
        let Self::Within(low, high) = *self else { return Ok(()) };
        let open = |end: f64| low < high && (end == 0.0 || end == f64::MAX);
        if let Some(bad) = [low, high].into_iter().find(|&end| !(open(end) || end.is_finite() && allowed(end))) {
            let bad = if bad == f64::MIN { f64::NEG_INFINITY } else { bad };
            return Err(Error::InvalidInput(format!(
                "the {name} must be {rule}, not {bad:?}; omit it to have it learned"
            )));
        }
        crate::error::require!(low <= high, "the bounds of the {name} are reversed: {low} is above {high}");
        Ok(())
    }
}

impl Kernel {
    pub(crate) fn new(covariance: Covariance) -> Self {
        Self { covariance, lengthscales: Vec::new(), signal_variance: Setting::Free }
    }

    /// σ² exp(−r²/2), also called squared exponential.
    pub fn rbf() -> Self {
        Self::new(Covariance::stationary(Profile::Rbf))
    }

    /// σ² exp(−r).
    pub fn matern12() -> Self {
        Self::new(Covariance::stationary(Profile::Matern12))
    }

    /// σ² (1 + √3 r) exp(−√3 r). The default.
    pub fn matern32() -> Self {
        Self::new(Covariance::stationary(Profile::Matern32))
    }

    /// σ² (1 + √5 r + 5r²/3) exp(−√5 r).
    pub fn matern52() -> Self {
        Self::new(Covariance::stationary(Profile::Matern52))
    }

    /// σ² x·x′ / (‖x‖² + ‖x′‖² − x·x′), on fingerprints of bits or counts.
    pub fn tanimoto() -> Self {
        Self::new(Covariance::similarity(Overlap::Tanimoto))
    }

    /// σ² Σ min(x, x′) / Σ max(x, x′), on fingerprints. On bits it equals [`Kernel::tanimoto`].
    pub fn minmax() -> Self {
        Self::new(Covariance::similarity(Overlap::Minmax))
    }

    /// Fixes one lengthscale for all inputs.
    #[must_use]
    pub fn with_lengthscale(self, lengthscale: f64) -> Self {
        self.with_lengthscales([lengthscale])
    }

    /// Fixes a lengthscale for each input.
    #[must_use]
    pub fn with_lengthscales(mut self, lengthscales: impl IntoIterator<Item = f64>) -> Self {
        self.lengthscales = lengthscales.into_iter().map(Setting::at).collect();
        self
    }

    /// Learns the lengthscales within bounds: one range for all inputs, or one for each.
    /// A range with equal ends fixes that input's lengthscale, and an end at zero or infinity is open.
    #[must_use]
    pub fn with_lengthscale_bounds(mut self, bounds: impl IntoIterator<Item = RangeInclusive<f64>>) -> Self {
        self.lengthscales = bounds.into_iter().map(Setting::within).collect();
        self
    }

    /// Fixes σ², in the target's unit squared.
    #[must_use]
    pub fn with_signal_variance(self, variance: f64) -> Self {
        self.with_signal_variance_bounds(variance..=variance)
    }

    /// Learns σ² within bounds.
    #[must_use]
    pub fn with_signal_variance_bounds(mut self, bounds: RangeInclusive<f64>) -> Self {
        self.signal_variance = Setting::within(bounds);
        self
    }

    /// The name that [`str::parse`] accepts, such as `matern32`.
    pub fn name(&self) -> &str {
        self.covariance.name()
    }

    /// The lengthscales, if all are fixed. A fitted model's kernel has one for each input.
    /// Fingerprint kernels have none, and give an empty list.
    pub fn lengthscales(&self) -> Option<Vec<f64>> {
        let unset = self.lengthscales.is_empty() && self.covariance.coordinates(1) > 0;
        self.lengthscales.iter().map(Setting::fixed).collect::<Option<_>>().filter(|_| !unset)
    }

    /// σ², if it is fixed.
    pub fn signal_variance(&self) -> Option<f64> {
        self.signal_variance.fixed()
    }

    /// One setting for each of these inputs that has a lengthscale, after checking every hyperparameter.
    pub(crate) fn validate(&self, inputs: usize) -> Result<Vec<Setting>> {
        let positive = |value: f64| (1e-300..=1e300).contains(&value);
        self.signal_variance.validate("signal variance", "positive and finite", positive)?;
        for setting in &self.lengthscales {
            setting.validate("lengthscale", "positive and finite", positive)?;
        }
        let dims = self.covariance.coordinates(inputs);
        match &self.lengthscales[..] {
            [_, ..] if dims < inputs => {
                Err(Error::InvalidInput(format!("the {} kernel has no lengthscale; omit it", self.name())))
            }
            [] => Ok(vec![Setting::Free; dims]),
            [one] => Ok(vec![one.clone(); dims]),
            each if each.len() == dims => Ok(each.to_vec()),
            other => Err(Error::InvalidInput(format!(
                "{} lengthscales were given for {dims} inputs; give one for all, or one for each",
                other.len()
            ))),
        }
    }
}

impl Default for Kernel {
    fn default() -> Self {
        Self::matern32()
    }
}

impl std::str::FromStr for Kernel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.parse().map(Self::new)
    }
}
