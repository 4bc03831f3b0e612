//! Draws from the prior, f₀(x) = Σⱼ wⱼ φⱼ(x), with standard normal w. The features are never stored.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use rayon::prelude::*;

use crate::backend::{Basis, Resident, Term};
use crate::dense::{in_panels, multiply};
use crate::kernel::{Family, Hashes, draw_frequencies};
use crate::points::Points;
use crate::random::{Stream, gaussian, mix};

#[derive(Clone)]
pub(crate) enum Features {
    /// Rows of (ω, φ), and their amplitudes.
    Fourier(Points, Vec<f64>),
    /// `typical_size` is that of [`Hashes::new`].
    Hashed { count: usize, typical_size: f64 },
}

#[derive(Clone)]
pub(crate) struct Prior {
    pub features: Features,
    /// It fixes the weights and the hashes. Model files store it.
    pub seed: u64,
    /// Features × (1 + draws). Column 0 is zero: it goes with the posterior mean.
    pub weights: Array2<f64>,
    hashes: Option<Arc<Hashes>>,
    /// The device's copy of [`Self::term`].
    pub resident: Arc<Resident>,
}

impl Prior {
    /// Features of a model's samples.
    pub const FEATURES: usize = 4096;

    /// Draws `count` features suited to these points, and `draws` functions of them.
    pub fn draw(family: Family, points: &Points, count: usize, draws: usize, seed: u64) -> Self {
        let count = if draws == 0 { 0 } else { count };
        let features = match points {
            Points::Real(_) => {
                let (frequencies, amplitudes) =
                    draw_frequencies(family, points.dims(), count, &mut Stream::Features.generator(seed, 0));
                Features::Fourier(Points::Real(frequencies), amplitudes)
            }
            Points::Counts(counts) => {
                let logs = (0..counts.len()).map(|i| counts.row(i).size(family).max(1.0).ln());
                Features::Hashed { count, typical_size: (logs.sum::<f64>() / counts.len() as f64).exp() }
            }
        };
        Self::new(family, points.dims(), features, draws, seed)
    }

    /// A draw depends on its column and not on the number of columns.
    pub fn new(family: Family, dims: usize, features: Features, draws: usize, seed: u64) -> Self {
        let (amplitudes, hashes) = match features {
            Features::Fourier(_, ref amplitudes) => (amplitudes.clone(), None),
            Features::Hashed { count, typical_size } => {
                (vec![1.0; count], Some(Arc::new(Hashes::new(family, dims, count, seed, typical_size))))
            }
        };
        let mut weights = Array2::zeros((amplitudes.len(), 1 + draws));
        let rows: Vec<_> = weights.axis_iter_mut(Axis(0)).zip(amplitudes).collect();
        rows.into_par_iter().enumerate().for_each(|(j, (mut row, amplitude))| {
            let key = mix(!seed, j as u64);
            // Values that f32 holds exactly define the same function in both precisions.
            (1..=draws).for_each(|c| row[c] = f64::from((amplitude * gaussian(mix(key, c as u64))) as f32));
        });
        Self { features, seed, weights, hashes, resident: Arc::default() }
    }

    pub fn draws(&self) -> usize {
        self.weights.ncols() - 1
    }

    /// The draws as a term that a back end evaluates, if the features are Fourier features.
    pub fn term(&self) -> Option<Term<'_>> {
        let Features::Fourier(sources, _) = &self.features else { return None };
        (sources.len() > 0).then(|| Term { basis: Basis::Cosine, sources, weights: self.weights.view() })
    }

    /// The draws' values, if the features are hashes, which the host evaluates.
    pub fn hashed_values(&self, points: &Points) -> Option<Array2<f64>> {
        let (Some(hashes), Points::Counts(counts), 1..) = (&self.hashes, points, self.weights.nrows()) else {
            return None;
        };
        Some(in_panels((points.len(), self.weights.ncols()), |rows| {
            let mut features = Array2::zeros((rows.len(), self.weights.nrows()));
            for (&row, mut out) in rows.iter().zip(features.rows_mut()) {
                hashes.features(counts.row(row as usize), out.as_slice_mut().expect("a new array"));
            }
            multiply(&features, &self.weights)
        }))
    }
}
