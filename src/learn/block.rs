//! A block of rows whose likelihood learning evaluates with one dense factorisation.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ndarray::{Array1, Array2, ArrayRef1};

use super::parameters::Parameters;
use crate::backend::Host;
use crate::condition::converge_sites;
use crate::error::Result;
use crate::kernel::{Embedding, Role};
use crate::likelihood::{Likelihood, Measurement, Sites};
use crate::observations::{Observations, Repeats};
use crate::points::Points;
use crate::solver::{NOISE_FLOOR, System};
use crate::vecchia::Group;

/// Under the Gaussian likelihood, rows with equal inputs are merged, and targets are standardised. Under any other,
/// the rows are as they were measured. Learning keeps all rows in one block, and selects smaller ones from it.
pub(super) struct Block {
    pub host: Host,
    /// The inputs, before any embedding.
    pub points: Points,
    /// Each row's noise variance is its value at θ[noise] = 0. Other values of θ multiply it by exp(θ[noise]).
    rows: Vec<Measurement>,
    pub repeats: Vec<Repeats>,
    /// In a Vecchia group, this many first rows are only conditioned on. The group's likelihood counts `weight` times.
    pub given: usize,
    pub weight: f64,
    pub likelihood: Likelihood,
    /// The sites' states at the last gradient evaluation. They warm-start the sites at the next θ.
    states: Mutex<Vec<f64>>,
}

/// A block at some θ, as Gaussian rows. Variances are over the signal variance σ², and targets over σ.
pub(super) struct ScaledBlock {
    pub embedding: Embedding,
    pub points: Points,
    /// σ², in standardised units.
    pub signal: f64,
    pub noise: Array1<f64>,
    pub targets: Array1<f64>,
    /// The trend's basis at each row.
    pub basis: Array2<f64>,
    /// The sums over the rows' [`Repeats`], with the scatter over the noise variance.
    pub freedom: f64,
    pub scatter: f64,
    /// Under a non-Gaussian likelihood: the sum of the sites' log normalisers, each site's σ · d log W / df, and the
    /// sites' states.
    pub log_normaliser: f64,
    pub log_curvature_derivatives: Array1<f64>,
    pub states: Vec<f64>,
}

impl Block {
    pub fn new(host: Host, data: &Observations, parameters: &Parameters) -> Result<Self> {
        let variance = parameters.scale.powi(2);
        let block = |points, rows: Vec<_>, repeats| {
            let states = data.likelihood.model().first_states(&rows).into();
            Self { host, points, rows, repeats, given: 0, weight: 1.0, likelihood: data.likelihood, states }
        };
        if data.likelihood != Likelihood::Gaussian {
            let data = data.without_copies();
            return Ok(block(data.x.clone(), data.measurements(variance), vec![Repeats::default(); data.len()]));
        }
        // Rows that are a period apart must not merge, so each period that is learned here exceeds the data's range.
        let values = data.structure.hyperparameters.iter().zip(&parameters.all).map(|(of, parameter)| match of.role {
            Role::Period(_) if of.setting.fixed().is_none() => 1e5 * parameter.unit,
            _ => parameter.unit,
        });
        let embedding = Embedding::new(&data.structure, &data.x, values.collect());
        let points = embedding.apply_checked(data.x.clone())?;
        let (system, merge) = System::new(&embedding, &points, data.noise_or(variance), variance);
        let targets = merge.average(&((&data.targets() - parameters.origin) / parameters.scale))?;
        let rows = targets.iter().zip(&system.noise).map(|(&y, &noise)| Measurement { y, noise, exposure: 1.0 });
        let mut repeats = data.repeats(&merge.support, &merge.position);
        repeats.iter_mut().for_each(|row| row.scatter /= variance);
        Ok(block(data.x.select(&merge.support), rows.collect(), repeats))
    }

    pub fn states(&self) -> MutexGuard<'_, Vec<f64>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The number of observations in the block, counting repeated inputs.
    pub fn observations(&self) -> f64 {
        self.repeats.iter().map(|row| 1.0 + row.twins).sum()
    }

    /// Caps each input's repeats at one degree of freedom, so that a few much-repeated inputs do not set the noise of
    /// all.
    pub fn cap_repeats(&mut self) {
        for row in &mut self.repeats {
            (row.freedom, row.scatter) = (row.freedom.min(1.0), row.scatter / row.freedom.max(1.0));
        }
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        fn pick<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        let states = pick(&self.states(), rows).into();
        Self {
            points: self.points.select(rows),
            rows: pick(&self.rows, rows),
            repeats: pick(&self.repeats, rows),
            states,
            ..*self
        }
    }

    pub fn group(&self, group: &Group, weight: f64) -> Self {
        let mut block = Self { given: group.given, weight, ..self.select(&group.rows) };
        block.repeats[..group.given].iter_mut().for_each(|row| (row.freedom, row.scatter) = (0.0, 0.0));
        block
    }

    /// The embedding at θ. It is centred on one of the block's rows, because the gradient subtracts squared coordinates
    /// and a far centre would lose precision.
    pub fn embedding(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Embedding {
        let centre = self.points.coordinates.row(self.len() / 2).to_vec();
        Embedding { structure: parameters.structure.clone(), centre, values: parameters.values(theta).kernel }
    }

    pub fn embedded(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Points {
        self.embedding(parameters, theta).apply(self.points.clone())
    }

    pub fn scaled(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> ScaledBlock {
        let values = parameters.values(theta);
        let signal = values.signal_variance / parameters.scale.powi(2);
        let noise_factor = theta[parameters.noise].exp();
        let rows = Vec::from_iter(self.rows.iter().map(|&row| Measurement { noise: row.noise * noise_factor, ..row }));
        let embedding = self.embedding(parameters, theta);
        let mut scaled = ScaledBlock {
            points: embedding.apply(self.points.clone()),
            embedding,
            signal,
            noise: rows.iter().map(|row| (row.noise / signal).max(0.01 * NOISE_FLOOR)).collect(),
            targets: rows.iter().map(|row| (row.y - theta[parameters.mean]) / signal.sqrt()).collect(),
            basis: match &parameters.trend {
                Some((basis, embedding)) => basis.at(&embedding.apply(self.points.clone())),
                None => Array2::zeros((self.len(), 0)),
            },
            freedom: self.repeats.iter().map(|row| row.freedom).sum(),
            scatter: self.repeats.iter().map(|row| row.scatter / noise_factor).sum(),
            log_normaliser: 0.0,
            log_curvature_derivatives: Array1::zeros(0),
            states: self.states().clone(),
        };
        if self.likelihood != Likelihood::Gaussian {
            let gram = self.host.noisy_gram(parameters.structure.covariance, &scaled.points, []);
            let mut sites = Sites::new(self.likelihood.model(), &rows, &mut scaled.states);
            converge_sites(&mut sites, &(gram * values.signal_variance), values.prior_mean);
            let sites = sites.current();
            let std = values.signal_variance.sqrt();
            scaled.targets = sites.iter().map(|site| (site.target - values.prior_mean) / std).collect();
            scaled.noise = sites.iter().map(|site| (site.noise / values.signal_variance).max(NOISE_FLOOR)).collect();
            scaled.log_normaliser = sites.iter().map(|site| site.log_normaliser).sum();
            scaled.log_curvature_derivatives = sites.iter().map(|site| site.log_curvature_derivative * std).collect();
        }
        scaled
    }
}
