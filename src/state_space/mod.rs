//! Exact algebra in linear time for kernels on one ordered input.
//!
//! With the rows in order of time, such a kernel's matrix is semiseparable: for i ≥ j,
//!
//! Kᵢⱼ = uᵢᵀ Φ(tᵢ − tⱼ) vⱼ,
//!
//! where u and v have one entry for each of J *states*, and Φ(a + b) = Φ(a) Φ(b). Factoring K plus a diagonal is then a
//! Kalman filter, and takes O(nJ²) (Hartikainen and Särkkä 2010; Foreman-Mackey et al. 2017). The filter here tracks
//! the covariance that earlier rows explain, and not what they leave, so it needs no process noise and no stationarity.
//!
//! [`model`] turns factors into generators, [`filter`] factors and solves, [`queries`] predicts, and [`gradient`]
//! differentiates. Arguments and results are in the caller's order of rows.

mod binding;
mod filter;
mod gradient;
mod model;
mod modes;
mod queries;
mod spectrum;
mod states;
mod step;
mod wide;

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, Axis};

pub(crate) use binding::{MOST_STATES, has_state_space, time_input};
pub(crate) use filter::{Filter, log_determinant};
pub(crate) use gradient::Gradient;
pub(crate) use model::{Factor, StateSpace};
pub(crate) use queries::Sums;
pub(crate) use spectrum::{Harmonic, spectrum};

/// A model on some rows. Cloning it does not copy them.
#[derive(Clone)]
pub(crate) struct Sequence {
    pub model: StateSpace,
    /// In order of time, and in standard layout.
    coordinates: Arc<Array2<f64>>,
    /// The caller's number of each row. It is empty if the caller's rows were in order.
    order: Arc<[u32]>,
}

impl Sequence {
    pub fn new(model: StateSpace, coordinates: Array2<f64>) -> Self {
        let unordered = model.time.map(|k| coordinates.column(k)).filter(|times| !times.iter().is_sorted());
        let order = unordered.map_or_else(Vec::new, |times| {
            let mut timed = Vec::from_iter(times.iter().copied().zip(0u32..));
            timed.sort_by(|a, b| a.0.total_cmp(&b.0));
            timed.into_iter().map(|pair| pair.1).collect()
        });
        let mut coordinates = match order.is_empty() {
            true => coordinates,
            false => coordinates.select(Axis(0), &Vec::from_iter(order.iter().map(|&row| row as usize))),
        };
        if !coordinates.is_standard_layout() {
            coordinates = coordinates.as_standard_layout().into_owned();
        }
        Self { model, coordinates: coordinates.into(), order: order.into() }
    }

    /// Another model with the same time, on these rows.
    pub fn with_model(&self, model: StateSpace) -> Self {
        Self { model, coordinates: self.coordinates.clone(), order: self.order.clone() }
    }

    pub fn len(&self) -> usize {
        self.coordinates.nrows()
    }

    /// The caller's number of the row that is `i`th in time.
    #[inline]
    fn source(&self, i: usize) -> usize {
        self.order.get(i).map_or(i, |&row| row as usize)
    }

    #[inline]
    fn row(&self, i: usize) -> &[f64] {
        let width = self.coordinates.ncols();
        &self.coordinates.as_slice().expect("in standard layout")[i * width..][..width]
    }

    #[inline]
    fn time(&self, i: usize) -> f64 {
        self.model.time.map_or(0.0, |k| self.coordinates[(i, k)])
    }

    /// The time from row `i - 1` to row `i`, or zero if either does not exist.
    #[inline]
    fn gap(&self, i: usize) -> f64 {
        if i == 0 || i == self.len() { 0.0 } else { self.time(i) - self.time(i - 1) }
    }

    /// The number of segments. The last may be empty, so that every place between rows has one.
    fn segments(&self) -> usize {
        self.len() / self.model.segment() + 1
    }

    fn segment(&self, number: usize) -> Range<usize> {
        let length = self.model.segment();
        number * length..self.len().min((number + 1) * length)
    }
}

#[cfg(test)]
mod tests;
