//! The formulas in plain f64, with unit signal variance: the specification of every tuned loop.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Family {
    Rbf,
    Matern12,
    Matern32,
    Matern52,
    Tanimoto,
    Minmax,
}

impl Family {
    pub const ALL: [Self; 6] =
        [Self::Rbf, Self::Matern12, Self::Matern32, Self::Matern52, Self::Tanimoto, Self::Minmax];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rbf => "rbf",
            Self::Matern12 => "matern12",
            Self::Matern32 => "matern32",
            Self::Matern52 => "matern52",
            Self::Tanimoto => "tanimoto",
            Self::Minmax => "minmax",
        }
    }

    /// Whether the kernel is a function of scaled distance. The others compare fingerprints.
    pub fn is_stationary(self) -> bool {
        !matches!(self, Self::Tanimoto | Self::Minmax)
    }

    /// k(r²) of a stationary family, and its slope g, where ∇ₓk(x, x′) = g · (x − x′).
    /// Matérn-1/2 has a kink at r = 0, where the slope is taken as zero.
    pub fn profile(self, squared: f64) -> (f64, f64) {
        let r = squared.sqrt();
        match self {
            Self::Matern12 => ((-r).exp(), if r > 0.0 { -(-r).exp() / r } else { 0.0 }),
            Self::Matern32 => {
                let s = 3f64.sqrt() * r;
                ((1.0 + s) * (-s).exp(), -3.0 * (-s).exp())
            }
            Self::Matern52 => {
                let s = 5f64.sqrt() * r;
                ((1.0 + s + s * s / 3.0) * (-s).exp(), -5.0 / 3.0 * (1.0 + s) * (-s).exp())
            }
            _ => ((-0.5 * squared).exp(), -(-0.5 * squared).exp()),
        }
    }

    /// The r² from which a stationary kernel is below rounding (1e-8 in f32, 1e-18 in f64), and is taken as
    /// exactly zero. Skipping a far source therefore changes no bit of a result.
    pub const fn cutoff(self, single: bool) -> f64 {
        let [in_f32, in_f64] = match self {
            Self::Rbf => [37.0, 83.0],
            Self::Matern12 => [340.0, 1720.0],
            Self::Matern32 => [155.0, 690.0],
            Self::Matern52 => [115.0, 465.0],
            Self::Tanimoto | Self::Minmax => [f64::INFINITY; 2],
        };
        if single { in_f32 } else { in_f64 }
    }

    /// One feature's share of the overlap of two fingerprints.
    pub fn overlap(self, a: f64, b: f64) -> f64 {
        if self == Self::Minmax { a.min(b) } else { a * b }
    }

    /// A fingerprint kernel, from the overlap of two rows and each row's overlap with itself.
    /// Two empty rows are identical, so their similarity is 1.
    pub fn similarity(shared: f64, size_a: f64, size_b: f64) -> f64 {
        let union = size_a + size_b - shared;
        if union > 0.0 { shared / union } else { 1.0 }
    }
}
