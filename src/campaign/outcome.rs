//! One outcome of a space: what is wanted of it, its limits, and the values that it can have.

use serde::Deserialize;

use crate::error::{Result, invalid, require};

/// A reading that lies this share of the range's width outside it is a mistake, and not noise.
const LEEWAY: f64 = 0.1;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Goal {
    #[serde(alias = "maximise")]
    Maximize,
    #[serde(alias = "minimise")]
    Minimize,
    Learn,
    Boundary,
}

/// What is wanted of an outcome, beside its limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aim {
    None,
    /// As much as can be of the outcome times this sign.
    Extreme(f64),
    /// As near to this value as can be.
    Target(f64),
    /// A low error everywhere.
    Learn,
    /// To know where it crosses this value.
    Boundary(f64),
}

impl Aim {
    /// Whether some rows are better than others by it.
    pub fn is_objective(self) -> bool {
        matches!(self, Self::Extreme(_) | Self::Target(_))
    }

    pub fn explores(self) -> bool {
        matches!(self, Self::Learn | Self::Boundary(_))
    }

    /// The objective of a value. Larger is better.
    pub fn objective(self, value: f64) -> Option<f64> {
        match self {
            Self::Extreme(sign) => Some(sign * value),
            Self::Target(target) => Some(-(value - target).abs()),
            Self::None | Self::Learn | Self::Boundary(_) => None,
        }
    }

    /// The value that it is about.
    pub fn level(self) -> Option<f64> {
        if let Self::Target(level) | Self::Boundary(level) = self { Some(level) } else { None }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { goal = \"maximize\" } or { at_most = 0.5 }")]
pub(crate) struct Outcome {
    #[serde(skip)]
    pub name: String,
    goal: Option<Goal>,
    target: Option<f64>,
    at: Option<f64>,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
    /// With several goals, the worst value that is still of interest.
    pub reference: Option<f64>,
    range: Option<[f64; 2]>,
}

impl Outcome {
    /// The outcome with its name, if what it asks for makes sense.
    pub(super) fn named(self, name: &str) -> Result<Self> {
        let fault = match (self.goal, self.target, self.at) {
            (Some(_), Some(_), _) => Some("a target is a goal of its own; give only one of the two"),
            (Some(Goal::Boundary), _, None) => Some("a boundary needs the value that is crossed; add it, as in at = 0"),
            (goal, _, Some(_)) if goal != Some(Goal::Boundary) => {
                Some("at goes with goal = \"boundary\"; add that, or write target")
            }
            (_, Some(target), _) if target.is_finite() && !self.allows(target) => {
                Some("its target lies outside its limits; correct one of them")
            }
            (None, None, _) if self.limits().is_none() => Some("give it a goal, a target, at_most or at_least"),
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(invalid!("outcome '{name}': {fault}")))?;
        require!(
            [self.at_least, self.at_most, self.reference, self.target, self.at]
                .into_iter()
                .flatten()
                .all(f64::is_finite)
                && self.limits().is_none_or(|[low, high]| low < high),
            "outcome '{name}': its limits, target and reference must be finite, with at_least under at_most"
        );
        require!(
            self.aim().is_objective() || self.reference.is_none(),
            "outcome '{name}': a reference needs a goal to maximize or minimize, or a target; add one"
        );
        let [low, high] = self.range();
        require!(low < high, "outcome '{name}': its range is empty; give the lower end first, as in range = [0, 100]");
        require!(
            self.aim().level().is_none_or(|level| (low..=high).contains(&level))
                && self.limits().is_none_or(|limits| limits[0] <= high && low <= limits[1]),
            "outcome '{name}': what is asked of it lies outside its range; correct one of them"
        );
        Ok(Self { name: name.trim().into(), ..self })
    }

    pub fn aim(&self) -> Aim {
        match (self.goal, self.target.or(self.at)) {
            (Some(Goal::Maximize), _) => Aim::Extreme(1.0),
            (Some(Goal::Minimize), _) => Aim::Extreme(-1.0),
            (Some(Goal::Learn), _) => Aim::Learn,
            (Some(Goal::Boundary), Some(at)) => Aim::Boundary(at),
            (None, Some(target)) => Aim::Target(target),
            (_, None) => Aim::None,
        }
    }

    pub fn limits(&self) -> Option<[f64; 2]> {
        let limits = [self.at_least.unwrap_or(f64::NEG_INFINITY), self.at_most.unwrap_or(f64::INFINITY)];
        self.at_least.or(self.at_most).map(|_| limits)
    }

    pub fn allows(&self, value: f64) -> bool {
        self.limits().is_none_or(|[low, high]| (low..=high).contains(&value))
    }

    /// The values that are physically possible. JSON has no infinity, so a huge end stands for that.
    pub fn range(&self) -> [f64; 2] {
        let ends = self.range.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
        ends.map(|end| if end.abs() > 1e300 { f64::INFINITY.copysign(end) } else { end })
    }

    /// Whether noise could explain this reading. `spread` stands for the width of an open range.
    pub fn is_possible(&self, value: f64, spread: f64) -> bool {
        let [low, high] = self.range();
        let leeway = LEEWAY * if (high - low).is_finite() { high - low } else { spread };
        (low - leeway..=high + leeway).contains(&value)
    }
}
