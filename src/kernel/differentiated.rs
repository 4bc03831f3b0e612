//! The covariance between a function's values and its partial derivatives (Solak et al. 2003).
//!
//! A row's last two coordinates say what it measures: the number, from 1, of the coordinate that it is a derivative in, or 0
//! for a value; and a gain that multiplies it. Both are scaled down as level codes are, so that they add nothing to a distance.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayRef2};

use super::maps::InputMap;
use super::{Embedding, Profile, Tasks};
use crate::dense::multiply;
use crate::points::{CODE_UNIT, Points};

/// What a row measures, as its two features.
#[derive(Debug)]
pub(super) struct Functionals {
    pub tasks: Tasks,
    /// For each derivative: its coordinate, that coordinate's lengthscale, and the change in its input that it is for.
    pub derivatives: Vec<(usize, usize, f64)>,
}

impl InputMap for Functionals {
    fn apply(&self, at: &Embedding, x: &[f64], features: &mut [f64]) {
        let derivative = self.tasks.of(x.into()).checked_sub(1).and_then(|task| self.derivatives.get(task));
        let of =
            |&(axis, lengthscale, change): &(usize, usize, f64)| [axis as f64 + 1.0, change / at.values[lengthscale]];
        features.copy_from_slice(&derivative.map_or([0.0, 1.0], of));
    }

    fn pull_back(&self, _: &Embedding, _: &[f64], _: &[f64], _: &mut [f64]) {}

    fn size(&self, _: &Embedding, _: usize) -> f64 {
        1.0
    }
}

/// A row's place, the coordinate that it is a derivative in if it is one, and its gain.
#[inline]
pub(crate) fn functional(points: &Points, row: usize) -> (&[f64], Option<usize>, f64) {
    let all = points.coordinates.row(row).to_slice().expect("in standard layout");
    let (place, [axis, gain]) = all.split_last_chunk().expect("two coordinates say what a row is");
    (place, ((axis / CODE_UNIT) as usize).checked_sub(1), gain / CODE_UNIT)
}

/// The kernel at r², and then three further functions. Each one's gradient is the next times x − x′. Where one has a pole it
/// is taken as zero, since it is only ever multiplied by higher powers of x − x′.
#[inline]
fn chain(profile: Profile, squared: f64) -> [f64; 4] {
    let r = squared.sqrt();
    let over_r = if r > 1e-100 { r.recip() } else { 0.0 };
    let (value, slope) = profile.at(squared);
    match profile {
        Profile::Rbf => [value, slope, value, slope],
        Profile::Matern52 => {
            let second = -5.0 * slope / (1.0 + 5f64.sqrt() * r);
            [value, slope, second, -5f64.sqrt() * second * over_r]
        }
        Profile::Matern32 => {
            let second = -3f64.sqrt() * slope * over_r;
            [value, slope, second, -second * (3f64.sqrt() + over_r) * over_r]
        }
        Profile::Matern12 => unreachable!("it has no derivatives, and has been refused"),
    }
}

/// The covariance V of two rows, and the S and E of its derivative in a log lengthscale ℓₖ. With d their difference, that is
/// −S dₖ², less E for each of the two rows that is a derivative in coordinate k.
#[inline]
pub(crate) fn between(profile: Profile, a: &Points, i: usize, b: &Points, j: usize) -> [f64; 3] {
    let ((x, along_x, gain_x), (s, along_s, gain_s)) = (functional(a, i), functional(b, j));
    let [value, first, second, third] = chain(profile, x.iter().zip(s).map(|(x, s)| (x - s) * (x - s)).sum());
    let mixed = |difference: f64| [first * difference, second * difference, 2.0 * first * difference];
    let unscaled = match (along_x, along_s) {
        (None, None) => [value, first, 0.0],
        (Some(k), None) => mixed(x[k] - s[k]),
        (None, Some(l)) => mixed(s[l] - x[l]),
        (Some(k), Some(l)) => {
            let (same, product) = (f64::from(k == l), (x[k] - s[k]) * (x[l] - s[l]));
            [-first * same - second * product, -second * same - third * product, -first * same - 2.0 * second * product]
        }
    };
    unscaled.map(|entry| entry * gain_x * gain_s)
}

/// The gradient of that covariance in the coordinates of row `i`, which must be a value.
pub(super) fn gradient(profile: Profile, a: &Points, i: usize, b: &Points, j: usize) -> Array1<f64> {
    let (x, (s, along, gain)) = (functional(a, i).0, functional(b, j));
    let slope = between(profile, a, i, b, j)[1];
    let mut gradient = Array1::from_iter(x.iter().zip(s).map(|(x, s)| slope * (x - s)).chain([0.0; 2]));
    if let Some(l) = along {
        gradient[l] -= gain * profile.at(x.iter().zip(s).map(|(x, s)| (x - s) * (x - s)).sum()).1;
    }
    gradient
}

/// What each row measures of each wave cos 2π(ω·x + φ), whose row is (ω, φ): rows × waves.
pub(crate) fn of_waves(points: &Points, waves: &ArrayRef2<f64>) -> Array2<f64> {
    let width = points.coordinates.ncols();
    let mut out = multiply(&points.coordinates, &waves.slice(ndarray::s![.., ..width]).t());
    for (row, mut values) in out.rows_mut().into_iter().enumerate() {
        let (_, along, gain) = functional(points, row);
        for (value, wave) in values.iter_mut().zip(waves.rows()) {
            let angle = TAU * (*value + wave[width]).fract();
            *value = along.map_or_else(|| angle.cos(), |k| -TAU * gain * wave[k] * angle.sin());
        }
    }
    out
}
