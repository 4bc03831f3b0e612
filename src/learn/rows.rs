//! The rows that learning works on, and a block of them at some θ.

use std::sync::{Mutex, PoisonError};

use ndarray::{Array1, Array2, ArrayRef1};

use super::parameters::Parameters;
use crate::backend::Host;
use crate::error::Result;
use crate::kernel::{Embedding, Role};
use crate::likelihood::{Likelihood, Measurement};
use crate::local::{Group, converge_sites};
use crate::observations::Observations;
use crate::points::{Points, first_occurrences};
use crate::solver::{NOISE_FLOOR, System};

/// Distinct rows, with their inputs as the model holds them and their targets in standard units. Under a likelihood
/// that is not Gaussian they are all the rows, with their targets as measured.
pub(super) struct Block {
    pub host: Host,
    pub points: Points,
    pub targets: Vec<f64>,
    /// Each row's noise over exp(θ): one over its number of repeats, or its own variance.
    pub noise: Vec<f64>,
    /// Repeats beyond the first and their squared deviations, which inform on a shared noise alone.
    pub repeats: Vec<(f64, f64)>,
    /// How many rows of a shared noise each stands for.
    pub counts: Vec<f64>,
    /// The first rows, which the others are conditioned on, and what its likelihood counts for.
    pub given: usize,
    pub weight: f64,
    pub likelihood: Likelihood,
    /// Those of the sites, where the last gradient was taken.
    states: Mutex<Vec<f64>>,
}

/// A block at some θ. From here on, A and its derivatives are over σ², and the targets over σ.
pub(super) struct ScaledBlock {
    pub embedding: Embedding,
    pub points: Points,
    pub signal: f64,
    pub noise: Array1<f64>,
    pub targets: Array1<f64>,
    pub basis: Array2<f64>,
    /// The number of repeats, and their squared deviations over the noise.
    pub repeats: f64,
    pub scatter: f64,
    /// The sum of the sites' gains, and each one's bend in units of σ and its state.
    pub log_normaliser: f64,
    pub log_curvature_derivatives: Array1<f64>,
    pub states: Vec<f64>,
}

impl Block {
    pub fn new(host: Host, data: &Observations, parameters: &Parameters) -> Result<Self> {
        let variance = parameters.scale.powi(2);
        if data.likelihood != Likelihood::Gaussian {
            return Ok(Self::unmerged(host, data, variance));
        }
        let structure = &data.structure;
        // Rows that are a period apart must not merge, so the periods here exceed the data's range.
        let units = structure.hyperparameters.iter().zip(&parameters.units);
        let units =
            units.map(
                |(own, unit)| {
                    if let (Role::Period(_), None) = (own.role, own.setting.fixed()) { 1e5 * unit } else { *unit }
                },
            );
        let embedding = Embedding::new(structure, &data.x, units.collect());
        let points = embedding.apply_checked(data.x.clone())?;
        let (system, merge) = System::new(&embedding, &points, data.noise_or(variance), variance);
        let y = (&data.targets() - parameters.origin) / parameters.scale;
        let targets: Vec<f64> = merge.average(&y)?.into_iter().collect();
        let mut repeats = vec![(0.0, 0.0); targets.len()];
        let mut varied = vec![false; targets.len()];
        for (row, (&i, y)) in merge.position.iter().zip(&y).enumerate().filter(|_| data.noise.is_none()) {
            let i = i as usize;
            repeats[i].0 += f64::from(merge.support[i] as usize != row);
            repeats[i].1 += (y - targets[i]).powi(2) / data.scale(row);
            varied[i] |= data.y[row] != data.y[merge.support[i] as usize];
        }
        let counts = repeats.iter().map(|own| 1.0 + own.0).collect();
        // Copies of a row are no evidence of low noise: their likelihood has no maximum short of zero noise.
        repeats.iter_mut().zip(varied).filter(|(_, varied)| !varied).for_each(|(own, _)| *own = (0.0, 0.0));
        let points = data.x.select(&merge.support);
        Ok(Self { repeats, counts, ..Self::single(host, points, targets, system.noise) })
    }

    fn single(host: Host, points: Points, targets: Vec<f64>, noise: Vec<f64>) -> Self {
        let repeats = vec![(0.0, 0.0); targets.len()];
        let counts = vec![1.0; targets.len()];
        Self {
            host,
            points,
            targets,
            noise,
            repeats,
            counts,
            given: 0,
            weight: 1.0,
            likelihood: Likelihood::Gaussian,
            states: Mutex::default(),
        }
    }

    /// Copies of a row are left out, as no evidence of low noise.
    fn unmerged(host: Host, data: &Observations, variance: f64) -> Self {
        let drops = data.likelihood.has_noise() || (data.likelihood == Likelihood::Poisson && data.has_copies());
        let is_copy = |row: u32, first: u32| drops && row != first && data.y[row as usize] == data.y[first as usize];
        let kept = (0..).zip(first_occurrences(&data.x)).filter(|&(row, first)| !is_copy(row, first));
        let data = data.select(&kept.map(|own| own.0).collect::<Vec<_>>());
        let states = data.first_states().into();
        let scales = data.measurements(variance).iter().map(|own| own.scale).collect();
        Self { likelihood: data.likelihood, states, ..Self::single(host, data.x, data.y, scales) }
    }

    fn states(&self) -> Vec<f64> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Lets the sites start from these states at the next θ.
    pub fn remember(&self, states: &[f64]) {
        *self.states.lock().unwrap_or_else(PoisonError::into_inner) = states.to_vec();
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// The rows of the data that they stand for.
    pub fn observations(&self) -> f64 {
        self.counts.iter().sum()
    }

    /// Lets each input's repeats count as one, so that a few much-repeated inputs do not set the noise of all.
    pub fn cap_repeats(&mut self) {
        self.repeats.iter_mut().for_each(|own| *own = (own.0.min(1.0), own.1 / own.0.max(1.0)));
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        fn pick<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        Self {
            host: self.host,
            points: self.points.select(rows),
            targets: pick(&self.targets, rows),
            noise: pick(&self.noise, rows),
            repeats: pick(&self.repeats, rows),
            counts: pick(&self.counts, rows),
            given: 0,
            weight: 1.0,
            likelihood: self.likelihood,
            states: {
                let all = self.states.lock().unwrap_or_else(PoisonError::into_inner);
                rows.iter().filter_map(|&row| all.get(row as usize).copied()).collect::<Vec<_>>().into()
            },
        }
    }

    pub fn conditional(&self, group: &Group, weight: f64) -> Self {
        let mut rows = Self { given: group.given, weight, ..self.select(&group.rows) };
        rows.repeats[..group.given].fill((0.0, 0.0));
        rows
    }

    /// Squares of coordinates are subtracted later, so the centre is one of the rows.
    fn embedding(&self, parameters: &Parameters, values: Vec<f64>) -> Embedding {
        Embedding {
            structure: parameters.structure.clone(),
            centre: self.points.coordinates.row(self.len() / 2).to_vec(),
            values,
        }
    }

    pub fn embedded(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Points {
        self.embedding(parameters, parameters.values(theta).kernel).apply(self.points.clone())
    }

    pub fn scaled(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> ScaledBlock {
        let [_, at_noise, at_mean] = parameters.tail();
        let values = parameters.values(theta);
        let signal = values.signal_variance / parameters.scale.powi(2);
        let noise_factor = theta[at_noise].exp();
        let embedding = self.embedding(parameters, values.kernel);
        let mut scaled = ScaledBlock {
            points: embedding.apply(self.points.clone()),
            embedding,
            signal,
            noise: self.noise.iter().map(|own| (own * noise_factor / signal).max(0.01 * NOISE_FLOOR)).collect(),
            targets: self.targets.iter().map(|y| (y - theta[at_mean]) / signal.sqrt()).collect(),
            basis: match &parameters.trend {
                Some((basis, embedding)) => basis.at(&embedding.apply(self.points.clone())),
                None => Array2::zeros((self.len(), 0)),
            },
            repeats: self.repeats.iter().map(|own| own.0).sum(),
            scatter: self.repeats.iter().map(|own| own.1 / noise_factor).sum(),
            log_normaliser: 0.0,
            log_curvature_derivatives: Array1::zeros(0),
            states: self.states(),
        };
        if self.likelihood != Likelihood::Gaussian {
            let measure = |(&y, scale)| Measurement { y, scale: scale * noise_factor };
            let measurements: Vec<_> = self.targets.iter().zip(&self.noise).map(measure).collect();
            let gram =
                self.host.noisy_gram(parameters.structure.covariance, &scaled.points, []) * values.signal_variance;
            converge_sites(self.likelihood, &gram, values.prior_mean, &measurements, &mut scaled.states);
            let sites: Vec<_> = measurements
                .iter()
                .zip(&scaled.states)
                .map(|(&own, &state)| self.likelihood.site(own, state))
                .collect();
            let std = values.signal_variance.sqrt();
            scaled.targets = sites.iter().map(|site| (site.target - values.prior_mean) / std).collect();
            scaled.noise = sites.iter().map(|site| (site.noise / values.signal_variance).max(NOISE_FLOOR)).collect();
            scaled.log_normaliser = sites.iter().map(|site| site.log_normaliser).sum();
            scaled.log_curvature_derivatives = sites.iter().map(|site| site.log_curvature_derivative * std).collect();
        }
        scaled
    }
}
