//! Draws from the prior, f₀(x) = Σⱼ wⱼ φⱼ(x), with standard normal w. The features are never stored.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use crate::backend::{Basis, Resident, Term};
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Embedding, Features};
use crate::observations::Observations;
use crate::random::{gaussian, mix};
use crate::solver::Columns;

#[derive(Clone)]
pub(crate) struct Prior {
    pub features: Features,
    /// It fixes the weights and the hashes. Model files store it.
    pub seed: u64,
    pub columns: Columns,
    /// The cyclic shift of the draws' columns. Targets that share a solve use the same draws with different shifts.
    pub turn: usize,
    /// Features × columns. The outputs' are zero.
    pub weights: Array2<f64>,
    /// The device's copy of [`Self::term`].
    pub resident: Arc<Resident>,
}

impl Prior {
    /// The number of random features for this many samples. All samples share the features' error, which more samples
    /// do not average away, so the features grow with them. Beyond 1,024 samples they would take too much memory.
    pub fn features_for(draws: usize) -> usize {
        (32 * draws).min((1 << 25) / draws.max(1)).max(4096)
    }

    /// Draws `count` features suited to these rows, and `draws` functions of them.
    pub fn draw(data: &Observations, values: &Hyperparameters, count: usize, draws: usize, seed: u64) -> Self {
        let count = if draws == 0 { 0 } else { count };
        let rows = data.x.slice(0..if count == 0 { 1 } else { data.x.len() });
        let points = Embedding::new(&data.structure, &rows, values.kernel.clone()).apply(rows);
        Self::new(Features::draw(data.structure.covariance, &points, count, seed), draws, seed, 0)
    }

    /// A draw depends on its column and not on the number of columns.
    pub fn new(features: Features, draws: usize, seed: u64, turn: usize) -> Self {
        let amplitudes = features.amplitudes();
        let columns = Columns::of_model(draws);
        let mut weights = Array2::zeros((amplitudes.len(), columns.len()));
        let rows: Vec<_> = weights.axis_iter_mut(Axis(0)).zip(amplitudes).collect();
        rows.into_par_iter().enumerate().for_each(|(j, (mut row, amplitude))| {
            let key = mix(!seed, j as u64);
            // Values that f32 holds exactly define the same function in both precisions.
            columns.draw_range().for_each(|c| {
                row[c] = f64::from((amplitude * gaussian(mix(key, (1 + (c - 1 + turn) % draws) as u64))) as f32)
            });
        });
        Self { features, seed, columns, turn, weights, resident: Arc::default() }
    }

    pub fn draws(&self) -> usize {
        self.columns.draws
    }

    /// The part of the draws that a back end evaluates, if any features are plain waves.
    pub fn term(&self) -> Option<Term<'_>> {
        let sources = self.features.waves()?;
        (sources.len() > 0).then(|| Term {
            basis: Basis::Cosine,
            sources,
            weights: self.weights.slice(ndarray::s![..sources.len(), ..]),
        })
    }
}
