//! Random features φ of a covariance, with E[Σⱼ φⱼ(x) φⱼ(x′)] = k(x, x′).

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef2, ArrayView1, s};

use super::fourier::{Distances, draw_frequencies, with_levels};
use super::hashed::Hashes;
use super::summed::Summed;
use super::{Covariance, Structure};
use crate::dense::{in_panels, multiply};
use crate::points::{Overlap, Points};
use crate::random::Stream;

#[derive(Clone)]
pub(crate) enum Features {
    /// Rows of (ω, φ), and their amplitudes. A device evaluates them.
    Fourier(Points, Vec<f64>),
    /// The host evaluates them.
    Hashed(Arc<Hashes>),
    Summed(Arc<Summed>),
}

/// What a model file holds of features, beside their seed.
pub(crate) struct Stored {
    pub count: usize,
    pub typical_size: Option<f64>,
    /// The rows of (ω, φ), and their amplitudes.
    pub waves: Option<(Array2<f64>, Vec<f64>)>,
}

fn typical_size(overlap: Overlap, points: &Points) -> f64 {
    let logs = (0..points.len()).map(|i| overlap.size(points.counts.row(i)).max(1.0).ln());
    (logs.sum::<f64>() / points.len() as f64).exp()
}

impl Features {
    /// Draws `count` features suited to these embedded points, or for a sum some more.
    pub fn draw(covariance: Covariance, points: &Points, count: usize, seed: u64) -> Self {
        match covariance {
            Covariance::Stationary(profile) => {
                let generator = &mut Stream::Features.generator(seed, 0);
                let codes = points.codes();
                let distances = Distances::of(&points.coordinates.slice(s![.., ..codes.start]));
                let (mut frequencies, amplitudes) =
                    draw_frequencies(profile, codes.start.max(1), distances, count, generator);
                if points.levels > 0 {
                    let gaps = points.coordinates.slice(s![0, codes.end..]).to_vec();
                    frequencies = with_levels(profile, &frequencies, codes.start, &gaps, generator);
                }
                Self::Fourier(frequencies.into(), amplitudes)
            }
            Covariance::Differentiated(profile) => {
                let places = points.coordinates.ncols() - 2;
                let distances = Distances::of(&points.coordinates.slice(s![.., ..places]));
                let (waves, amplitudes) =
                    draw_frequencies(profile, places, distances, count, &mut Stream::Features.generator(seed, 0));
                // The two coordinates that say what a row measures have no frequency.
                let entry = |(j, k): (usize, usize)| {
                    if (places..places + 2).contains(&k) { 0.0 } else { waves[(j, k.min(places))] }
                };
                Self::Fourier(Array2::from_shape_fn((waves.nrows(), places + 3), entry).into(), amplitudes)
            }
            Covariance::Similarity(overlap) => {
                Self::Hashed(Arc::new(Hashes::new(overlap, points.dims(), count, seed, typical_size(overlap, points))))
            }
            Covariance::Sum(sum) => {
                Self::Summed(Arc::new(Summed::draw(sum, points, count, seed, typical_size(Overlap::Tanimoto, points))))
            }
        }
    }

    /// The features of a model file, if they are sound and of this structure.
    pub fn restore(structure: &Structure, stored: Stored, seed: u64) -> Option<Self> {
        let Stored { count, typical_size, waves } = stored;
        let typical_size = typical_size.filter(|&size| size >= 1.0);
        let waves = waves.filter(|(_, sizes)| sizes.len() == count && sizes.iter().all(|size| size.abs() <= 2.0));
        Some(match structure.covariance {
            Covariance::Stationary(_) | Covariance::Differentiated(_) => {
                waves.map(|(frequencies, amplitudes)| Self::Fourier(frequencies.into(), amplitudes))?
            }
            Covariance::Similarity(overlap) => {
                Self::Hashed(Arc::new(Hashes::new(overlap, structure.inputs.len(), count, seed, typical_size?)))
            }
            Covariance::Sum(sum) => {
                let (frequencies, amplitudes) = waves.filter(|_| count % sum.terms.len() == 0)?;
                let counts = structure.counted.len();
                Self::Summed(Arc::new(Summed::new(sum, counts, frequencies, amplitudes, seed, typical_size?)))
            }
        })
    }

    pub fn amplitudes(&self) -> Vec<f64> {
        match self {
            Self::Fourier(_, amplitudes) => amplitudes.clone(),
            Self::Hashed(hashes) => vec![1.0; hashes.count()],
            Self::Summed(summed) => summed.amplitudes.clone(),
        }
    }

    /// The rows of (ω, φ) that a model file holds, and their amplitudes.
    pub fn stored_waves(&self) -> Option<(&Array2<f64>, &[f64])> {
        match self {
            Self::Fourier(frequencies, amplitudes) => Some((&frequencies.coordinates, amplitudes)),
            Self::Hashed(_) => None,
            Self::Summed(summed) => Some((&summed.frequencies, &summed.amplitudes)),
        }
    }

    /// The rows of (ω, φ) of the features that a device evaluates, which come first.
    pub fn waves(&self) -> Option<&Points> {
        match self {
            Self::Fourier(frequencies, _) => Some(frequencies),
            Self::Hashed(_) => None,
            Self::Summed(summed) => Some(&summed.waves),
        }
    }

    /// The scale of the features that are hashes.
    pub fn typical_size(&self) -> Option<f64> {
        match self {
            Self::Fourier(..) => None,
            Self::Hashed(hashes) => Some(hashes.typical_size),
            Self::Summed(summed) => Some(summed.typical_size),
        }
    }

    /// Φ(points) · weights over the features that the host evaluates, if there are any.
    pub fn host_values(&self, points: &Points, weights: &ArrayRef2<f64>) -> Option<Array2<f64>> {
        let shape = (points.len(), weights.ncols());
        match self {
            Self::Hashed(hashes) if hashes.count() > 0 => Some(in_panels(shape, |rows| {
                let mut features = Array2::zeros((rows.len(), hashes.count()));
                for (&row, mut out) in rows.iter().zip(features.rows_mut()) {
                    hashes.features(points.counts.row(row as usize), out.as_slice_mut().expect("a new array"));
                }
                multiply(&features, weights)
            })),
            Self::Summed(summed) if summed.has_hosted() => {
                Some(in_panels(shape, |rows| summed.values(&points.select(rows), weights)))
            }
            Self::Hashed(_) | Self::Fourier(..) | Self::Summed(_) => None,
        }
    }

    /// The gradient of [`Self::host_values`] at one point with no counts, followed by its value.
    pub fn host_derivatives(&self, x: ArrayView1<'_, f64>, weights: ArrayView1<'_, f64>) -> Option<Array1<f64>> {
        match self {
            Self::Summed(summed) if summed.has_hosted() => Some(summed.derivatives(x, weights)),
            Self::Hashed(_) | Self::Fourier(..) | Self::Summed(_) => None,
        }
    }
}
