//! The rows that a model is fitted to.

use crate::kernel::Structure;
use crate::likelihood::{Likelihood, Measurement};
use crate::points::{Coding, Points, first_occurrences};

/// Observations, in the user's order, and in the user's units or those of a transform.
#[derive(Clone, Debug)]
pub(crate) struct Observations {
    pub structure: std::sync::Arc<Structure>,
    pub coding: Coding,
    pub x: Points,
    pub y: Vec<f64>,
    /// Each row's known noise variance.
    pub noise: Option<Vec<f64>>,
    /// A model is conditioned on Gaussian data alone. Any other is first turned into that.
    pub likelihood: Likelihood,
    /// Each row's noise variance over the shared one, or its exposure.
    pub scales: Option<Vec<f64>>,
    /// Further targets that the same hyperparameters are to be learned from.
    pub peers: Vec<Observations>,
}

impl Observations {
    /// With one Gaussian noise.
    pub fn new(structure: std::sync::Arc<Structure>, coding: Coding, x: Points, y: Vec<f64>) -> Self {
        Self { structure, coding, x, y, noise: None, likelihood: Likelihood::Gaussian, scales: None, peers: Vec::new() }
    }

    /// Other Gaussian targets at the same inputs.
    pub fn with_targets(&self, y: Vec<f64>) -> Self {
        Self::new(self.structure.clone(), self.coding.clone(), self.x.clone(), y)
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let pick = |all: &Vec<f64>| rows.iter().map(|&row| all[row as usize]).collect();
        Self {
            noise: self.noise.as_ref().map(pick),
            likelihood: self.likelihood,
            scales: self.scales.as_ref().map(pick),
            ..Self::new(self.structure.clone(), self.coding.clone(), self.x.select(rows), pick(&self.y))
        }
    }

    pub fn scale(&self, row: usize) -> f64 {
        self.scales.as_ref().map_or(1.0, |scales| scales[row])
    }

    /// Each row's, given the shared noise variance.
    pub fn measurements(&self, shared: f64) -> Vec<Measurement> {
        let shared = if self.likelihood.has_noise() { shared } else { 1.0 };
        self.y.iter().zip(self.noise_or(shared)).map(|(&y, scale)| Measurement { y, scale }).collect()
    }

    /// The states of the rows' sites before any solve.
    pub fn first_states(&self) -> Vec<f64> {
        let (middle, spread) = crate::columnwise::robust_moments(&self.y);
        let oddness = |y: f64| if spread > 0.0 { (y - middle).abs() / spread } else { 0.0 };
        self.measurements(1.0).into_iter().map(|own| self.likelihood.first_state(own, oddness(own.y))).collect()
    }

    /// Each row's noise variance: its own, or else the shared one.
    pub fn noise_or(&self, shared: f64) -> impl Iterator<Item = f64> {
        (0..self.y.len()).map(move |row| self.noise.as_ref().map_or(shared * self.scale(row), |noise| noise[row]))
    }

    /// Whether repeated inputs are common and all but always repeat their target too, as copies of a record do and
    /// new measurements do not.
    pub fn has_copies(&self) -> bool {
        let firsts = first_occurrences(&self.x).into_iter().map(|first| first as usize).enumerate();
        let agree: Vec<bool> =
            firsts.filter(|(row, first)| row != first).map(|(row, first)| self.y[row] == self.y[first]).collect();
        50 * agree.len() >= self.y.len() && 50 * agree.iter().filter(|&&own| !own).count() < agree.len()
    }

    /// What tells these observations from others.
    pub fn digest(&self) -> u64 {
        let rows = self.x.digests().into_iter().map(|digest| digest as u64);
        rows.chain(self.y.iter().map(|y| (y + 0.0).to_bits())).fold(0, crate::random::mix)
    }

    /// The targets as a matrix of one column.
    pub fn targets(&self) -> ndarray::ArrayView2<'_, f64> {
        ndarray::aview1(&self.y).insert_axis(ndarray::Axis(1))
    }
}
