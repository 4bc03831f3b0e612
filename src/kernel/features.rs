//! Random features φ of a covariance, with E[Σⱼ φⱼ(x) φⱼ(x′)] = k(x, x′).

use std::sync::Arc;

use ndarray::{Array2, ArrayRef2, ArrayView1};

use super::fourier::{draw_frequencies, with_levels};
use super::hashed::Hashes;
use super::{Covariance, Factor};
use crate::columnwise::median;
use crate::dense::{in_panels, multiply};
use crate::points::{Points, level_gap};
use crate::random::Stream;

#[derive(Clone)]
pub(crate) enum Features {
    /// Rows of (ω, φ), and their amplitudes. A device evaluates them.
    Fourier(Points, Vec<f64>),
    /// The host evaluates them.
    Hashed(Arc<Hashes>),
}

/// What a model file holds of features, beside their seed.
pub(crate) struct Stored {
    pub count: usize,
    pub typical_size: Option<f64>,
    /// The rows of (ω, φ), and their amplitudes.
    pub waves: Option<(Array2<f64>, Vec<f64>)>,
}

impl Features {
    /// Draws `count` features suited to these points, which are not yet embedded, and end with `levels` codes.
    pub fn draw(
        covariance: Covariance,
        points: &Points,
        lengthscales: &[f64],
        levels: usize,
        count: usize,
        seed: u64,
    ) -> Self {
        match covariance.factor {
            Factor::Stationary(profile) => {
                let generator = &mut Stream::Features.generator(seed, 0);
                let (scales, of_levels) = lengthscales.split_at(lengthscales.len() - levels);
                let (mut frequencies, amplitudes) =
                    draw_frequencies(profile, scales.len().max(1), spacing(points, scales), count, generator);
                if levels > 0 {
                    let gaps: Vec<f64> = of_levels.iter().copied().map(level_gap).collect();
                    frequencies = with_levels(profile, &frequencies, scales.len(), &gaps, generator);
                }
                Self::Fourier(frequencies.into(), amplitudes)
            }
            Factor::Similarity(overlap) => {
                let logs = (0..points.len()).map(|i| overlap.size(points.counts.row(i)).max(1.0).ln());
                let typical_size = (logs.sum::<f64>() / points.len() as f64).exp();
                Self::Hashed(Arc::new(Hashes::new(overlap, points.dims(), count, seed, typical_size)))
            }
        }
    }

    /// The features of a model file, if they are sound and of this covariance.
    pub fn restore(covariance: Covariance, inputs: usize, stored: Stored, seed: u64) -> Option<Self> {
        match covariance.factor {
            Factor::Stationary(_) => {
                let (frequencies, amplitudes) = stored.waves?;
                let sound = amplitudes.len() == stored.count && amplitudes.iter().all(|size| size.abs() <= 2.0);
                sound.then(|| Self::Fourier(frequencies.into(), amplitudes))
            }
            Factor::Similarity(overlap) => {
                let typical_size = stored.typical_size.filter(|&size| size >= 1.0)?;
                Some(Self::Hashed(Arc::new(Hashes::new(overlap, inputs, stored.count, seed, typical_size))))
            }
        }
    }

    pub fn amplitudes(&self) -> Vec<f64> {
        match self {
            Self::Fourier(_, amplitudes) => amplitudes.clone(),
            Self::Hashed(hashes) => vec![1.0; hashes.count()],
        }
    }

    /// The rows of (ω, φ) of the features that are waves, and their amplitudes.
    pub fn waves(&self) -> Option<(&Points, &[f64])> {
        match self {
            Self::Fourier(frequencies, amplitudes) => Some((frequencies, amplitudes)),
            Self::Hashed(_) => None,
        }
    }

    /// The scale of the features that are hashes.
    pub fn typical_size(&self) -> Option<f64> {
        match self {
            Self::Fourier(..) => None,
            Self::Hashed(hashes) => Some(hashes.typical_size),
        }
    }

    /// Φ(points) · weights, over the features that are not waves.
    pub fn host_values(&self, points: &Points, weights: &ArrayRef2<f64>) -> Array2<f64> {
        let shape = (points.len(), weights.ncols());
        match self {
            Self::Hashed(hashes) if hashes.count() > 0 => in_panels(shape, |rows| {
                let mut features = Array2::zeros((rows.len(), hashes.count()));
                for (&row, mut out) in rows.iter().zip(features.rows_mut()) {
                    hashes.features(points.counts.row(row as usize), out.as_slice_mut().expect("a new array"));
                }
                multiply(&features, weights)
            }),
            Self::Hashed(_) | Self::Fourier(..) => Array2::zeros(shape),
        }
    }
}

/// About the distance between neighbours, in lengthscales. An input narrower than that distance adds no room.
fn spacing(points: &Points, lengthscales: &[f64]) -> f64 {
    let width = |(column, lengthscale): (ArrayView1<'_, f64>, &f64)| {
        let centre = median(column.iter().copied());
        2.0 * median(column.iter().map(|x| (x - centre).abs())) / lengthscale
    };
    let mut widths: Vec<f64> = points.coordinates.columns().into_iter().zip(lengthscales).map(width).collect();
    widths.sort_by(|a, b| b.total_cmp(a));
    let mut log_volume = -(points.len() as f64).ln();
    let spacings = (1..).zip(widths).map(|(dims, width)| {
        log_volume += width.ln();
        (log_volume / f64::from(dims)).exp()
    });
    spacings.fold(0.0, f64::max)
}
