//! The covariance of embedded points, with unit variance. Above the back ends, all that depends on
//! the kind of kernel is asked of it.

use ndarray::ArrayRef2;
use serde::{Deserialize, Serialize};

use super::Profile;
use crate::error::{Error, Result, require};
use crate::limits;
use crate::points::{Counts, Metric, Overlap, Points, require_finite};

/// A function of two points that is 1 where they are equal. Each back end has it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Factor {
    /// Of the distance between their coordinates.
    Stationary(Profile),
    /// Of the overlap of their counts.
    Similarity(Overlap),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub(crate) struct Covariance {
    pub factor: Factor,
}

impl Covariance {
    pub const fn stationary(profile: Profile) -> Self {
        Self { factor: Factor::Stationary(profile) }
    }

    pub const fn similarity(overlap: Overlap) -> Self {
        Self { factor: Factor::Similarity(overlap) }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Profile::ALL.map(Self::stationary).into_iter().chain(Overlap::ALL.map(Self::similarity))
    }

    pub fn name(self) -> &'static str {
        match self.factor {
            Factor::Stationary(profile) => profile.name(),
            Factor::Similarity(overlap) => overlap.name(),
        }
    }

    /// How many of these inputs become coordinates, each with a lengthscale. The others are counts.
    pub fn coordinates(self, inputs: usize) -> usize {
        match self.factor {
            Factor::Stationary(_) => inputs,
            Factor::Similarity(_) => 0,
        }
    }

    /// Checks and copies a caller's matrix, called `name` in messages.
    pub fn read<A: Copy + Into<f64>>(self, x: &ArrayRef2<A>, name: &str) -> Result<Points> {
        require!(x.ncols() > 0, "{name} has no columns; give at least one input");
        limits::ROWS.check(x.nrows())?;
        limits::INPUTS.check(x.ncols())?;
        match self.factor {
            Factor::Stationary(_) => {
                limits::check_memory(x.len() as f64, &format!("a copy of {name}"), "use fewer rows")?;
                let values = ndarray::Array2::from_shape_fn(x.dim(), |index| x[index].into());
                require_finite(&values, name)?;
                Ok(values.into())
            }
            Factor::Similarity(_) => Counts::read(x, name).map(Points::from),
        }
    }

    /// What makes two points neighbours.
    pub fn metric(self) -> Metric {
        match self.factor {
            Factor::Stationary(_) => Metric::Distance,
            Factor::Similarity(overlap) => Metric::Overlap(overlap),
        }
    }

    /// The squared distance from which a value is exactly zero, in f32 or in f64.
    pub fn cutoff(self, single: bool) -> f64 {
        match self.factor {
            Factor::Stationary(profile) => profile.cutoff(single),
            Factor::Similarity(_) => f64::INFINITY,
        }
    }

    /// The value between row `i` of `a` and row `j` of `b` in plain f64, and the slope g for which its
    /// gradient in a's coordinates is g · (aᵢ − bⱼ).
    pub fn pair(self, a: &Points, i: usize, b: &Points, j: usize) -> (f64, f64) {
        match self.factor {
            Factor::Stationary(profile) => {
                let pairs = a.coordinates.row(i).into_iter().zip(b.coordinates.row(j));
                profile.at(pairs.map(|(a, b)| (a - b) * (a - b)).sum::<f64>() + a.level_gaps(i, b, j))
            }
            Factor::Similarity(overlap) => (overlap.between(a.counts.row(i), b.counts.row(j)), 0.0),
        }
    }
}

impl std::str::FromStr for Covariance {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all().find(|covariance| covariance.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(Self::name).collect();
            Error::InvalidInput(format!("there is no kernel '{name}'; choose from {}", names.join(", ")))
        })
    }
}

impl TryFrom<String> for Covariance {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<Covariance> for &str {
    fn from(covariance: Covariance) -> Self {
        covariance.name()
    }
}
