//! A hyperparameter that is free, bounded or fixed.

use std::ops::RangeInclusive;

use crate::error::{Result, refuse};

/// The user's constraint on one hyperparameter.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setting {
    #[default]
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

    /// The setting of a value that is this many times as large. An open end stays open.
    pub fn scaled(&self, factor: f64) -> Self {
        let Self::Within(low, high) = *self else { return Self::Free };
        Self::Within(low * factor, if high == f64::MAX { high } else { high * factor })
    }

    /// The allowed value nearest to this one.
    pub fn clamp(&self, value: f64) -> f64 {
        if let Self::Within(low, high) = *self { value.clamp(low, high) } else { value }
    }

    pub fn validate_positive(&self, name: &str) -> Result<()> {
        self.validate(name, "positive and finite", |value| (1e-300..=1e300).contains(&value))
    }

    pub fn validate_angle(&self) -> Result<()> {
        let is_open = matches!(*self, Self::Within(_, f64::MAX));
        crate::error::require!(!is_open, "an angle's bounds are from −360 to 360 degrees; omit them to leave it free");
        self.validate("angle", "from −360 to 360 degrees", |value| value.abs() <= 360.0)
    }

    /// Checks that both ends are finite, ordered and `allowed`, which `rule` puts in words.
    pub fn validate(&self, name: &str, rule: &str, allowed: impl Fn(f64) -> bool) -> Result<()> {
        let Self::Within(low, high) = *self else { return Ok(()) };
        let open = |end: f64| low < high && (end == 0.0 || end == f64::MAX);
        if let Some(bad) = [low, high].into_iter().find(|&end| !(open(end) || end.is_finite() && allowed(end))) {
            let bad = if bad == f64::MIN { f64::NEG_INFINITY } else { bad };
            refuse!("the {name} must be {rule}, not {bad:?}; omit it to have it learned");
        }
        crate::error::require!(low <= high, "the bounds of the {name} are reversed: {low} is above {high}");
        Ok(())
    }
}
