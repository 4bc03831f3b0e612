//! Transforms of the target. Each maps onto the whole line, and its inverse of a normal variable has a mean: so no
//! power is negative, and Box and Cox's goes on through zero with the sign (Bickel and Doksum 1981).

use serde::{Deserialize, Serialize};

use super::Transform;
use crate::columnwise::{median, moments};
use crate::text::short;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Warp {
    #[default]
    None,
    Log,
    Logit,
    /// ((y/unit)^power − 1) / power, with a power above 0.
    BoxCox {
        power: f64,
        unit: f64,
    },
    /// With u = (y − centre)/unit, the Box–Cox transform of 1 + u. Below the centre it is mirrored, with 2 − power.
    YeoJohnson {
        power: f64,
        centre: f64,
        unit: f64,
    },
}

pub(super) fn logistic(z: f64) -> f64 {
    (1.0 + (-z).exp()).recip()
}

/// The power that applies on this side of zero.
fn side(power: f64, value: f64) -> f64 {
    if value >= 0.0 { power } else { 2.0 - power }
}

impl Warp {
    pub fn apply(self, y: f64) -> f64 {
        match self {
            Self::None => y,
            Self::Log => y.ln(),
            Self::Logit => y.ln() - (-y).ln_1p(),
            Self::BoxCox { power, unit } => ((y / unit).abs().powf(power).copysign(y) - 1.0) / power,
            Self::YeoJohnson { power, centre, unit } => {
                let u = (y - centre) / unit;
                let log = u.abs().ln_1p();
                let power = side(power, u);
                if power == 0.0 { log } else { (power * log).exp_m1() / power }.copysign(u)
            }
        }
    }

    pub fn invert(self, z: f64) -> f64 {
        match self {
            Self::None => z,
            Self::Log => z.exp(),
            Self::Logit => logistic(z),
            Self::BoxCox { power, unit } => {
                unit * (1.0 + power * z).abs().powf(power.recip()).copysign(1.0 + power * z)
            }
            Self::YeoJohnson { power, centre, unit } => {
                let power = side(power, z);
                centre
                    + unit * if power == 0.0 { z.abs() } else { (power * z.abs()).ln_1p() / power }.exp_m1().copysign(z)
            }
        }
    }

    /// The logarithm of the derivative of [`Self::apply`].
    pub fn log_jacobian(self, y: f64) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Log => -y.ln(),
            Self::Logit => -y.ln() - (-y).ln_1p(),
            Self::BoxCox { power, unit } => (power - 1.0) * (y / unit).abs().max(1e-300).ln() - unit.ln(),
            Self::YeoJohnson { power, centre, unit } => {
                (side(power, y - centre) - 1.0) * ((y - centre) / unit).abs().ln_1p() - unit.ln()
            }
        }
    }

    /// A noise variance at the target y, on the transformed scale.
    pub fn noise(self, variance: f64, y: f64) -> f64 {
        variance * (2.0 * self.log_jacobian(y)).exp()
    }

    /// The option that stands for it.
    pub fn transform(self) -> Option<Transform> {
        match self {
            Self::BoxCox { .. } | Self::YeoJohnson { .. } => Some(Transform::Power),
            warp => warp.domain(),
        }
    }

    /// The transform whose domain it has, if that is not the whole line.
    pub fn domain(self) -> Option<Transform> {
        match self {
            Self::Log => Some(Transform::Log),
            Self::Logit => Some(Transform::Logit),
            Self::None | Self::BoxCox { .. } | Self::YeoJohnson { .. } => None,
        }
    }

    #[cfg(feature = "cli")]
    pub fn power(self) -> Option<f64> {
        match self {
            Self::BoxCox { power, .. } | Self::YeoJohnson { power, .. } => Some(power),
            Self::None | Self::Log | Self::Logit => None,
        }
    }

    pub fn is_sound(self) -> bool {
        match self {
            Self::None | Self::Log | Self::Logit => true,
            Self::BoxCox { power, unit } => power > 0.0 && power <= 2.0 && unit > 0.0,
            Self::YeoJohnson { power, unit, .. } => (0.0..=2.0).contains(&power) && unit > 0.0,
        }
    }

    /// The warps that `transform` may choose for these targets, each with the log likelihood that it must gain over the
    /// first. A simpler one is preferred, and so is one that keeps a positive target positive.
    pub fn candidates(transform: Option<Transform>, y: &[f64], rows: usize) -> Vec<(Self, f64)> {
        let spread = moments(ndarray::aview1(y)).1;
        let least = y.iter().copied().fold(f64::INFINITY, f64::min);
        let mut all = match transform {
            Some(Transform::Log) => return vec![(Self::Log, 0.0)],
            Some(Transform::Logit) => return vec![(Self::Logit, 0.0)],
            Some(Transform::Power | Transform::Auto) if spread > 0.0 => vec![(Self::None, 0.0)],
            _ => return vec![(Self::None, 0.0)],
        };
        let price = if transform == Some(Transform::Auto) { 2.0 + 0.002 * rows as f64 } else { 0.0 };
        let powers = (0..=20).map(|tenths| f64::from(tenths) / 10.0);
        let middle = median(y.iter().copied());
        if least > 0.0 {
            all.push((Self::Log, 0.5 * price));
            all.extend(powers.clone().skip(1).map(|power| (Self::BoxCox { power, unit: middle }, price)));
            let is_share = transform == Some(Transform::Auto) && y.iter().all(|&y| y < 1.0);
            all.extend(is_share.then_some((Self::Logit, 0.5 * price)));
        }
        let centre = if least == 0.0 { 0.0 } else { middle };
        let unit = median(y.iter().map(|y| (y - centre).abs()).filter(|&gap| gap > 0.0));
        let price = price + if least > 0.0 { 2.0 + 0.03 * rows as f64 } else { 0.0 };
        all.extend(powers.map(|power| (Self::YeoJohnson { power, centre, unit }, price)));
        all
    }

    /// A short description, or `None` for the identity.
    pub fn describe(self) -> Option<String> {
        match self {
            Self::None => None,
            Self::Log => Some("log".into()),
            Self::Logit => Some("logit".into()),
            Self::BoxCox { power, unit } => Some(format!("power {power} (Box-Cox, in units of {})", short(unit))),
            Self::YeoJohnson { power, centre, unit } => {
                Some(format!("power {power} (Yeo-Johnson, about {} in units of {})", short(centre), short(unit)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_candidate_has_its_inverse_and_its_derivative() {
        let y = [0.02, 0.3, 0.41, 0.9];
        for (warp, _) in Warp::candidates(Some(Transform::Auto), &y, 4) {
            for y in [0.01, 0.35, 0.97].into_iter().chain(warp.domain().is_none().then_some(-0.4)) {
                assert!((warp.invert(warp.apply(y)) - y).abs() < 1e-12, "{warp:?} at {y}");
                let derivative = (warp.apply(y + 1e-7) - warp.apply(y - 1e-7)) / 2e-7;
                assert!((derivative.ln() - warp.log_jacobian(y)).abs() < 1e-6, "{warp:?} at {y}");
            }
        }
    }
}
