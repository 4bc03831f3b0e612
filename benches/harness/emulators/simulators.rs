//! Test functions of computer experiments, as Surjanovic and Bingham's library has them, and designs for them.

use std::f64::consts::{PI, TAU};

use dualgp::ndarray::{Array1, Array2, Axis};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy)]
pub struct Simulator {
    pub name: &'static str,
    pub bounds: &'static [[f64; 2]],
    pub run: fn(&[f64]) -> f64,
}

/// The flow through a borehole, with the two constants that its cheap version changes.
fn borehole(x: &[f64], [factor, offset]: [f64; 2]) -> f64 {
    let log = (x[1] / x[0]).ln();
    factor * x[2] * (x[3] - x[5]) / (log * (offset + 2.0 * x[6] * x[2] / (log * x[0] * x[0] * x[7]) + x[2] / x[4]))
}

fn wing(x: &[f64]) -> f64 {
    let cos = x[3].to_radians().cos();
    let bases = [x[0], x[1], x[2] / (cos * cos), x[4], x[5], 100.0 * x[6] / cos, x[7] * x[8]];
    let product: f64 =
        bases.iter().zip([0.758, 0.0035, 0.6, 0.006, 0.04, -0.3, 0.49]).map(|(base, power)| base.powf(power)).product();
    0.036 * product + x[0] * x[9]
}

fn piston(x: &[f64]) -> f64 {
    let force = x[4] * x[1] + 19.62 * x[0] - x[3] * x[2] / x[1];
    let energy = x[4] * x[2] * x[5] / x[6];
    let volume = x[1] / (2.0 * x[3]) * ((force * force + 4.0 * x[3] * energy).sqrt() - force);
    TAU * (x[0] / (x[3] + x[1] * x[1] * energy / (volume * volume))).sqrt()
}

fn circuit(x: &[f64]) -> f64 {
    let gain = x[5] * (x[4] + 9.0);
    ((12.0 * x[1] / (x[0] + x[1]) + 0.74) * gain + 11.35 * x[2] + 0.74 * x[2] * gain / x[3]) / (gain + x[2])
}

fn forrester(x: &[f64]) -> f64 {
    (6.0 * x[0] - 2.0).powi(2) * (12.0 * x[0] - 4.0).sin()
}

pub const BOREHOLE: Simulator = Simulator {
    name: "borehole",
    bounds: &[
        [0.05, 0.15],
        [100.0, 5e4],
        [63_070.0, 115_600.0],
        [990.0, 1110.0],
        [63.1, 116.0],
        [700.0, 820.0],
        [1120.0, 1680.0],
        [9855.0, 12_045.0],
    ],
    run: |x| borehole(x, [TAU, 1.0]),
};
const WING: Simulator = Simulator {
    name: "wing",
    bounds: &[
        [150.0, 200.0],
        [220.0, 300.0],
        [6.0, 10.0],
        [-10.0, 10.0],
        [16.0, 45.0],
        [0.5, 1.0],
        [0.08, 0.18],
        [2.5, 6.0],
        [1700.0, 2500.0],
        [0.025, 0.08],
    ],
    run: wing,
};
const PISTON: Simulator = Simulator {
    name: "piston",
    bounds: &[
        [30.0, 60.0],
        [0.005, 0.02],
        [0.002, 0.01],
        [1000.0, 5000.0],
        [9e4, 11e4],
        [290.0, 296.0],
        [340.0, 360.0],
    ],
    run: piston,
};
const CIRCUIT: Simulator = Simulator {
    name: "OTL",
    bounds: &[[50.0, 150.0], [25.0, 70.0], [0.5, 3.0], [1.2, 2.5], [0.25, 1.2], [50.0, 300.0]],
    run: circuit,
};
pub const PHYSICAL: [Simulator; 4] = [BOREHOLE, WING, PISTON, CIRCUIT];
pub const FORRESTER: Simulator = Simulator { name: "Forrester", bounds: &[[0.0, 1.0]], run: forrester };
pub const CHEAP_FORRESTER: Simulator = Simulator { run: |x| 0.5 * forrester(x) + 10.0 * x[0] - 10.0, ..FORRESTER };
pub const CHEAP_BOREHOLE: Simulator = Simulator { run: |x| borehole(x, [5.0, 1.5]), ..BOREHOLE };
pub const ISHIGAMI: Simulator = Simulator {
    name: "Ishigami",
    bounds: &[[-PI, PI]; 3],
    run: |x| x[0].sin() * (1.0 + 0.1 * x[2].powi(4)) + 7.0 * x[1].sin().powi(2),
};
/// Its first-order indices, and its total ones.
pub const ISHIGAMI_INDICES: [[f64; 3]; 2] = [[0.3139, 0.4424, 0.0], [0.5576, 0.4424, 0.2437]];
/// The mass, the diffusion, the place and the time of a second spill in a channel (Bliznyuk et al. 2008).
pub const SPILL: Simulator =
    Simulator { name: "spill", bounds: &[[7.0, 13.0], [0.02, 0.12], [0.01, 3.0], [30.01, 30.295]], run: |_| f64::NAN };

/// The concentrations after [`SPILL`] at 4 places and 50 times.
pub fn concentrations(x: &Array2<f64>) -> Array2<f64> {
    Array2::from_shape_fn((x.nrows(), 200), |(row, output)| {
        let (x, place, time) = (x.row(row), 0.5 * (1 + output / 50) as f64, 1.2 * (1 + output % 50) as f64);
        let spill = |distance: f64, age: f64| {
            if age > 0.0 { x[0] / (x[1] * age).sqrt() * (-distance * distance / (4.0 * x[1] * age)).exp() } else { 0.0 }
        };
        spill(place, time) + spill(place - x[2], time - x[3])
    })
}

impl Simulator {
    /// A Latin hypercube.
    pub fn design(&self, generator: &mut ChaCha8Rng, rows: usize) -> Array2<f64> {
        let mut x = Array2::zeros((rows, self.bounds.len()));
        for (mut column, [low, high]) in x.columns_mut().into_iter().zip(self.bounds) {
            let mut strata = Vec::from_iter(0..rows);
            strata.shuffle(generator);
            for (value, stratum) in column.iter_mut().zip(strata) {
                *value = low + (high - low) * (stratum as f64 + generator.random::<f64>()) / rows as f64;
            }
        }
        x
    }

    pub fn at(&self, x: &Array2<f64>) -> Array1<f64> {
        x.map_axis(Axis(1), |row| (self.run)(&row.to_vec()))
    }

    /// The derivative in one input, by central differences.
    pub fn derivative(&self, x: &Array2<f64>, input: usize) -> Array1<f64> {
        let step = 1e-6 * (self.bounds[input][1] - self.bounds[input][0]);
        let moved = |by: f64| self.at(&Array2::from_shape_fn(x.dim(), |at| x[at] + by * f64::from(at.1 == input)));
        (moved(step) - moved(-step)) / (2.0 * step)
    }
}
