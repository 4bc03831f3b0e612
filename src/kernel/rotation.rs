//! Geometric anisotropy: a leaf's axes turned by an angle, on the plane or on the globe.
//!
//! On the globe the axes are east, north and up at one central place. They are a rotation of space, so the kernel is valid
//! everywhere, and its directions are those of the compass near that place.

use std::ops::Range;

use ndarray::ArrayRef2;

use super::maps::{Globe, InputMap};
use super::{Angle, EARTH_RADIUS, Embedding, Family, Inputs, Node, Setting, Warping, on_globe};

/// One radian in degrees. An angle's value is in degrees, and its derivatives are for each radian.
pub(crate) const RADIAN: f64 = 180.0 / std::f64::consts::PI;

/// The components of a vector along the angle with this sine and cosine, and across it.
fn turned([east, north]: [f64; 2], (sin, cos): (f64, f64)) -> [f64; 2] {
    [cos * east + sin * north, cos * north - sin * east]
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// Two inputs as the features along an angle and across it. On the globe, the one that points up comes before them.
#[derive(Debug)]
pub(super) struct Rotation {
    inputs: [usize; 2],
    /// The angle's number among the hyperparameters, and whether it is fixed.
    angle: usize,
    is_fixed: bool,
    /// On the globe, the unit vectors up, east and north.
    frame: Option<[[f64; 3]; 3]>,
}

impl Rotation {
    /// `centre` is the longitude and the latitude at which the globe's axes are east and north.
    pub fn new(inputs: [usize; 2], angle: usize, is_fixed: bool, centre: Option<[f64; 2]>) -> Self {
        let frame = centre.map(|centre| {
            let [(sin, cos), (rise, run)] = centre.map(|degrees| degrees.to_radians().sin_cos());
            [[run * cos, run * sin, rise], [-sin, cos, 0.0], [-rise * cos, -rise * sin, run]]
        });
        Self { inputs, angle, is_fixed, frame }
    }

    pub fn features(&self) -> usize {
        2 + usize::from(self.frame.is_some())
    }

    fn sin_cos(&self, at: &Embedding) -> (f64, f64) {
        at.values[self.angle].to_radians().sin_cos()
    }
}

impl InputMap for Rotation {
    fn apply(&self, at: &Embedding, x: &[f64], features: &mut [f64]) {
        let Some(frame) = self.frame else {
            return features.copy_from_slice(&turned(self.inputs.map(|k| x[k] - at.centre[k]), self.sin_cos(at)));
        };
        let point = on_globe(x[self.inputs[0]], x[self.inputs[1]]);
        let [up, east, north] = frame.map(|axis| dot(axis, point));
        let [along, across] = turned([east, north], self.sin_cos(at));
        features.copy_from_slice(&[up, along, across]);
    }

    fn pull_back(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        let (sin, cos) = self.sin_cos(at);
        let [east, north] = turned(*gradient.last_chunk().expect("two axes"), (-sin, cos));
        let Some(frame) = self.frame else {
            out[self.inputs[0]] += east;
            out[self.inputs[1]] += north;
            return;
        };
        let in_space = [0, 1, 2].map(|k| dot(frame.map(|axis| axis[k]), [gradient[0], east, north]));
        Globe(self.inputs).pull_back(at, x, &in_space, out);
    }

    fn parameters(&self) -> Range<usize> {
        self.angle..self.angle + usize::from(!self.is_fixed)
    }

    fn pull_back_to_parameters(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        let mut features = [0.0; 3];
        self.apply(at, x, &mut features[3 - self.features()..]);
        let [along, across] = *gradient.last_chunk().expect("two axes");
        out[self.angle] += along * features[2] - across * features[1];
    }

    fn project(&self, features: &mut [f64]) -> bool {
        self.frame.is_some() && Globe(self.inputs).project(features)
    }

    fn size(&self, at: &Embedding, _: usize) -> f64 {
        if self.frame.is_some() { EARTH_RADIUS } else { at.centre[self.inputs[0]].hypot(at.centre[self.inputs[1]]) }
    }
}

/// The place whose north is the mean of the rows' own, and how alike their easts are, from 0 to 1. For rows all round the
/// globe, that north is the polar axis.
fn central_place(x: &ArrayRef2<f64>, [longitude, latitude]: [usize; 2]) -> ([f64; 2], f64) {
    let rows = || x.rows().into_iter().map(|x| (x[longitude].to_radians(), x[latitude].to_radians()));
    let (sin, cos) = rows().fold((0.0, 0.0), |sum, (lon, _)| (sum.0 + lon.sin(), sum.1 + lon.cos()));
    let middle = f64::atan2(sin, cos);
    let (rise, run) =
        rows().fold((0.0, 0.0), |sum, (lon, lat)| (sum.0 + lat.sin() * (lon - middle).cos(), sum.1 + lat.cos()));
    ([middle, f64::atan2(rise, run)].map(f64::to_degrees), f64::hypot(sin, cos) / x.nrows().max(1) as f64)
}

/// Places the globe's axes among these rows. If those lie in one region, lengthscales that are left to be learned become the
/// ones east and north there. Given ones keep their meaning, which is about the polar axis.
pub(crate) fn eastward(node: &mut Node, inputs: &mut Inputs, x: &ArrayRef2<f64>) {
    let Some(both) = inputs.sphere else { return };
    let (centre, agreement) = central_place(x, both);
    let mut leaves = node.leaves_mut();
    leaves.retain(|leaf| {
        let on_globe = inputs.of(leaf).unwrap_or_default().into_iter().filter(|of| inputs.is_on_globe(of.places.start));
        matches!(leaf.family, Family::Stationary(_) | Family::Rational) && on_globe.count() == 2
    });
    let is_open = leaves.iter().all(|leaf| {
        leaf.lengthscales.is_empty()
            && !leaf.shares_lengthscale
            && leaf.angle == Angle::None
            && leaf.warping == Warping::None
    });
    if is_open && agreement > 0.5 {
        leaves.into_iter().for_each(|leaf| leaf.angle = Angle::Own(Setting::at(0.0)));
    }
    inputs.frame = Some(centre);
}
