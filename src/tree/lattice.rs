//! Space cut into equal cubes, level by level. A stationary kernel between two cubes depends on their offset alone.

use ndarray::{Array1, Array2, ArrayView1};
use rayon::prelude::*;

use crate::backend::Host;
use crate::kernel::{Covariance, Embedding, Structure};
use crate::points::Points;

/// The last level. Three axes of this many bits fit a [`Key`].
pub(super) const DEPTH: usize = 40;

/// A point's cube at every level: a bit for each axis and level, from the top.
pub(super) type Key = u128;
/// A cube's number along each axis. Axes beyond the lattice's have zero.
pub(super) type Place = [i64; 3];

/// The number of axes, if the kernel is a decaying function of a difference in three at most.
pub(crate) fn few_axes(structure: &Structure) -> Option<usize> {
    structure.few_axes().map(|axes| axes.len())
}

pub(super) struct Lattice {
    covariance: Covariance,
    host: Host,
    /// For each axis, its coordinates, with the change in each over the side of the whole lattice.
    axes: Vec<Vec<(usize, f64)>>,
    /// Where the lattice starts, in each axis's first coordinate.
    corner: Vec<f64>,
    /// One point, with every axis at zero.
    origin: Points,
}

impl Lattice {
    /// The points fill one cube of level 2, and the other cubes are there for queries.
    pub fn new(embedding: &Embedding, covariance: Covariance, points: &Points, host: Host) -> Option<Self> {
        let structure = &*embedding.structure;
        let weights = if structure.is_simple { vec![1.0] } else { structure.weights(&embedding.values) };
        // A coordinate's change for a unit of its axis, and the weight of the terms that read it.
        let describe = |at: usize| {
            let reads = |term: &Vec<usize>| term.contains(&structure.hyperparameters[at].leaf);
            let weight: f64 =
                structure.terms.iter().zip(&weights).filter(|term| reads(term.0)).map(|term| term.1).sum();
            (embedding.values[at].recip(), weight)
        };
        // Scale each axis by the RMS of its inverse lengthscales, weighted by the terms' variances, so that the kernel
        // varies about equally along every side of a cube.
        let scaled = |axis: Vec<(usize, usize)>| -> Vec<(usize, f64)> {
            let rates = axis.iter().map(|&(_, at)| describe(at));
            let rms_rate = rates.fold(0.0, |sum: f64, (rate, weight)| sum.hypot(rate * weight.sqrt()));
            axis.into_iter().map(|(k, at)| (k, describe(at).0 / rms_rate)).collect()
        };
        let mut axes: Vec<_> = structure.few_axes()?.into_iter().map(scaled).collect();
        let ranges = points.ranges();
        let extent =
            axes.iter().map(|axis| axis[0]).map(|(k, rate)| (ranges[k].1 - ranges[k].0) / rate).fold(0.0, f64::max);
        let mut origin = points.slice(0..1);
        for (k, rate) in axes.iter_mut().flatten() {
            *rate *= 4.0 * extent * (1.0 + 1e-6);
            origin.coordinates[(0, *k)] = 0.0;
        }
        let corner = axes.iter().map(|axis| ranges[axis[0].0].0 - (0.25 + 1e-7) * axis[0].1).collect();
        let is_sound = axes.iter().flatten().all(|coordinate| coordinate.1.is_normal());
        is_sound.then_some(Self { covariance, host, axes, corner, origin })
    }

    pub fn dims(&self) -> usize {
        self.axes.len()
    }

    /// The side of a cube, in the shortest lengthscale.
    pub fn side(&self, level: usize) -> f64 {
        self.axes.iter().flatten().fold(0.0, |most, coordinate| coordinate.1.max(most)) / (1u64 << level) as f64
    }

    /// Where a point is along an axis, in cubes of this level.
    #[inline(always)]
    pub fn position(&self, point: ArrayView1<'_, f64>, axis: usize, level: usize) -> f64 {
        let (k, rate) = self.axes[axis][0];
        (point[k] - self.corner[axis]) / rate * (1u64 << level) as f64
    }

    /// The keys of the points that are inside, with their rows, in order.
    pub fn sort(&self, points: &Points) -> (Vec<Key>, Vec<u32>) {
        let dims = self.dims();
        let key = |row: usize| {
            let mut key = 0;
            for axis in 0..dims {
                let position = self.position(points.coordinates.row(row), axis, DEPTH);
                let number = (0.0..(1u64 << DEPTH) as f64).contains(&position).then_some(position as u64)?;
                key |= (0..DEPTH).rev().fold(0, |bits: Key, bit| bits << dims | Key::from(number >> bit & 1)) << axis;
            }
            Some((key, row as u32))
        };
        let mut keyed: Vec<(Key, u32)> = (0..points.len()).into_par_iter().filter_map(key).collect();
        keyed.par_sort_unstable();
        keyed.into_iter().unzip()
    }

    /// Which part of its parent a key's cube of this level is: a bit for each axis.
    pub fn part(&self, key: Key, level: usize) -> usize {
        (key >> (self.dims() * (DEPTH - level))) as usize & ((1 << self.dims()) - 1)
    }

    /// The kernel at `count` differences. `difference` gives one along one axis, in cubes of this level.
    pub fn kernel(&self, level: usize, count: usize, difference: impl Fn(usize, usize) -> f64) -> Array1<f64> {
        let width = self.origin.coordinates.ncols();
        let mut coordinates = Array2::from_shape_fn((count, width), |(_, k)| self.origin.coordinates[(0, k)]);
        for (axis, rates) in self.axes.iter().enumerate() {
            for &(k, rate) in rates {
                let side = rate / (1u64 << level) as f64;
                coordinates.column_mut(k).indexed_iter_mut().for_each(|(i, z)| *z = side * difference(i, axis));
            }
        }
        self.host.gram(self.covariance, &self.origin, &coordinates.into()).remove_axis(ndarray::Axis(0))
    }
}
