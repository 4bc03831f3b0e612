//! Maps from a row's inputs to *features*. Each coordinate of a kernel is one feature over a scale.

use std::f64::consts::TAU;
use std::ops::Range;

use super::Embedding;
use crate::calendar::in_even_months;

/// Coordinates are clamped here, where every kernel is zero and a square still fits f32.
pub(super) const FARTHEST: f64 = 1e15;
/// The mean radius, in km.
pub(crate) const EARTH_RADIUS: f64 = 6371.0;

/// One treatment of inputs. `x` is a whole row of inputs, and `features` are this map's alone. `at` has the inputs'
/// centres and the hyperparameters' values.
pub(crate) trait InputMap: std::fmt::Debug + Send + Sync {
    fn apply(&self, at: &Embedding, x: &[f64], features: &mut [f64]);

    /// Adds Jᵀg to `out`, where J is the features' Jacobian in the inputs and g is a gradient in the features.
    fn pull_back(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]);

    /// The numbers of the hyperparameters that the features depend on.
    fn parameters(&self) -> Range<usize> {
        0..0
    }

    /// [`Self::pull_back`] to the hyperparameters, to the logarithms of the positive ones, or to an angle in radians. `out` has them all.
    fn pull_back_to_parameters(&self, _at: &Embedding, _x: &[f64], _gradient: &[f64], _out: &mut [f64]) {}

    /// Projects synthetic features onto the set that real inputs map to, and returns whether it did. A feature that no
    /// coordinate reads is NaN.
    fn project(&self, _features: &mut [f64]) -> bool {
        false
    }

    /// The typical size of the feature with this number before it is centred, which sets its rounding error.
    fn size(&self, at: &Embedding, feature: usize) -> f64;

    /// Whether distant rows can have the same features. Those are not centred, and no lattice divides them.
    fn wraps(&self) -> bool {
        false
    }
}

/// Every input as it is.
#[derive(Debug)]
pub(super) struct Identity;

impl InputMap for Identity {
    fn apply(&self, _: &Embedding, x: &[f64], features: &mut [f64]) {
        features.copy_from_slice(x);
    }

    fn pull_back(&self, _: &Embedding, _: &[f64], gradient: &[f64], out: &mut [f64]) {
        out.iter_mut().zip(gradient).for_each(|(out, gradient)| *out += gradient);
    }

    fn size(&self, at: &Embedding, feature: usize) -> f64 {
        at.centre[feature].abs()
    }
}

/// The cosine and the sine of an input's phase. An RBF of those is the periodic kernel (MacKay 1998).
#[derive(Debug)]
pub(super) struct Circle {
    pub input: usize,
    /// The number of a hyperparameter.
    pub period: usize,
    /// Whether every calendar month counts as equally long.
    pub is_monthly: bool,
}

impl Circle {
    /// The input on the clock that the phase follows, and the rate of that clock.
    fn clock(&self, at: &Embedding, x: &[f64]) -> (f64, f64) {
        let time = at.structure.inputs.wall_clock(self.input, x[self.input]);
        if self.is_monthly { in_even_months(time) } else { (time, 1.0) }
    }

    /// The phase in turns from the input's centre, and its sine and cosine.
    fn phase(&self, at: &Embedding, x: &[f64]) -> (f64, (f64, f64)) {
        let turns = ((self.clock(at, x).0 - at.centre[self.input]) / at.values[self.period]).clamp(-FARTHEST, FARTHEST);
        (turns, (TAU * (turns - turns.floor())).sin_cos())
    }
}

impl InputMap for Circle {
    fn apply(&self, at: &Embedding, x: &[f64], features: &mut [f64]) {
        (features[1], features[0]) = self.phase(at, x).1;
    }

    fn pull_back(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        let (sin, cos) = self.phase(at, x).1;
        out[self.input] += (gradient[1] * cos - gradient[0] * sin) * TAU * self.clock(at, x).1 / at.values[self.period];
    }

    fn parameters(&self) -> Range<usize> {
        self.period..self.period + 1
    }

    fn pull_back_to_parameters(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        let (turns, (sin, cos)) = self.phase(at, x);
        out[self.period] += TAU * turns * (gradient[0] * sin - gradient[1] * cos);
    }

    fn project(&self, features: &mut [f64]) -> bool {
        (features[1], features[0]) = features[1].atan2(features[0]).sin_cos();
        true
    }

    fn size(&self, _: &Embedding, _: usize) -> f64 {
        1.0
    }

    fn wraps(&self) -> bool {
        true
    }
}

/// The inputs of these numbers, a longitude and a latitude, as a point in space: two equatorial features and a polar one.
#[derive(Debug)]
pub(super) struct Globe(pub [usize; 2]);

/// The point at these degrees, in km. Each place has one, however its longitude is written.
pub(crate) fn on_globe(longitude: f64, latitude: f64) -> [f64; 3] {
    let (east, out) = longitude.rem_euclid(360.0).to_radians().sin_cos();
    let (across, _) = (90.0 - latitude.abs()).to_radians().sin_cos();
    [across * out, across * east, latitude.to_radians().sin()].map(|unit| EARTH_RADIUS * unit)
}

impl InputMap for Globe {
    fn apply(&self, _: &Embedding, x: &[f64], features: &mut [f64]) {
        features.copy_from_slice(&on_globe(x[self.0[0]], x[self.0[1]]));
    }

    fn pull_back(&self, _: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        let [(east, away), (up, across)] = self.0.map(|k| x[k].to_radians().sin_cos());
        let km = EARTH_RADIUS.to_radians();
        out[self.0[0]] += km * across * (away * gradient[1] - east * gradient[0]);
        out[self.0[1]] += km * (across * gradient[2] - up * (away * gradient[0] + east * gradient[1]));
    }

    /// Unless all three features are read, any point will do.
    fn project(&self, features: &mut [f64]) -> bool {
        let stretch = EARTH_RADIUS / features[0].hypot(features[1]).hypot(features[2]);
        features.iter_mut().for_each(|feature| *feature *= stretch);
        stretch.is_finite()
    }

    fn size(&self, _: &Embedding, _: usize) -> f64 {
        EARTH_RADIUS
    }
}
