//! A block of rows whose likelihood learning evaluates with one dense factorisation.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ndarray::{Array1, Array2, ArrayRef1, Axis};

use super::parameters::Parameters;
use crate::backend::Host;
use crate::condition::row_squares;
use crate::condition::trend::Basis;
use crate::dense::{Cholesky, add_squares};
use crate::error::Result;
use crate::kernel::{Covariance, Embedding, Role};
use crate::likelihood::{Likelihood, Measurement, Normal, Site, Sites, State};
use crate::observations::{Observations, Repeats};
use crate::points::Points;
use crate::solver::{NOISE_FLOOR, System};
use crate::vecchia::Group;

/// Under the Gaussian likelihood, targets are standardised, and rows with equal inputs are merged unless there is an
/// extra noise. Under any other, the rows are as they were measured. Learning keeps all rows in one block, and selects smaller ones from it.
pub(super) struct Block {
    pub host: Host,
    /// The inputs, before any embedding.
    pub points: Points,
    /// Each row's noise variance is its value at θ[noise] = 0. Other values of θ multiply it by [`Self::noise_factors`].
    rows: Vec<Measurement>,
    /// The known noise variance that each row has beside that.
    known_noise: Vec<f64>,
    pub repeats: Vec<Repeats>,
    /// In a Vecchia group, this many first rows are only conditioned on. The group's likelihood counts `weight` times.
    pub given: usize,
    pub weight: f64,
    pub likelihood: Likelihood,
    /// Whether a Kalman filter takes the place of the dense factorisation.
    pub is_filtered: bool,
    /// The most updates of the sites at one θ, where they need not converge.
    pub most_rounds: usize,
    /// The sites' states at the last gradient evaluation. They warm-start the sites at the next θ.
    states: Mutex<Vec<State>>,
}

/// A block at some θ, as Gaussian rows. Variances are over the signal variance σ², and targets over σ.
pub(super) struct ScaledBlock {
    pub embedding: Embedding,
    pub points: Points,
    /// σ², in standardised units.
    pub signal: f64,
    /// What is added to the kernel's diagonal: a jitter that grows with σ², and a noise, some of which θ[noise] scales.
    pub noise: Array1<f64>,
    pub jitter: f64,
    pub learned_noise: Array1<f64>,
    pub targets: Array1<f64>,
    /// The trend's basis at each row, if the likelihood is Gaussian. Otherwise the trend has a proper prior, and is part
    /// of the covariance, with these features.
    pub basis: Array2<f64>,
    pub trend_features: Array2<f64>,
    /// The sums over the rows' [`Repeats`], with the scatter over the noise variance.
    pub freedom: f64,
    pub scatter: f64,
    /// What θ multiplies each row's learned noise by, and the sum of its logarithm times the freedom of the row's repeats.
    pub noise_factors: Array1<f64>,
    pub log_noise: f64,
    /// Under a non-Gaussian likelihood: what the sites add to the log likelihood, each row's derivative of that in the
    /// log dispersion, and the sites' states.
    pub log_normaliser: f64,
    pub dispersion_derivatives: Array1<f64>,
    pub states: Vec<State>,
}

impl Block {
    pub fn new(host: Host, data: &Observations, parameters: &Parameters) -> Result<Self> {
        if data.relative_noise.is_some() && !data.structure.noises().is_empty() {
            return Self::new(host, &Observations { relative_noise: None, ..data.clone() }, parameters);
        }
        let variance = parameters.scale.powi(2);
        let model = data.likelihood.model();
        let block = |points, rows: Vec<Measurement>, repeats| {
            let (states, known_noise) = (model.first_states(&rows).into(), vec![0.0; rows.len()]);
            Self {
                host,
                points,
                rows,
                known_noise,
                repeats,
                given: 0,
                weight: 1.0,
                likelihood: data.likelihood,
                is_filtered: false,
                most_rounds: usize::MAX,
                states,
            }
        };
        let is_gaussian = data.likelihood == Likelihood::Gaussian;
        if !is_gaussian || data.has_extra_noise {
            let mut data = data.without_copies();
            let (origin, scale) = if is_gaussian { (parameters.origin, parameters.scale) } else { (0.0, 1.0) };
            let known_noise = data.noise.take_if(|_| data.has_extra_noise).unwrap_or(vec![0.0; data.len()]);
            let rows = data.measurements(parameters.all[parameters.all.len() - 2].unit).into_iter();
            let rows =
                rows.map(|row| Measurement { y: (row.y - origin) / scale, noise: row.noise / scale / scale, ..row });
            return Ok(Self {
                known_noise: (0..data.len()).map(|row| known_noise[row] / data.weight(row) / scale / scale).collect(),
                ..block(data.x.clone(), rows.collect(), vec![Repeats::default(); data.len()])
            });
        }
        // Rows that are a period apart must not merge, so each period that is learned here exceeds the data's range.
        let values = data.structure.hyperparameters.iter().zip(&parameters.all).map(|(of, parameter)| match of.role {
            Role::Period(_) if of.setting.fixed().is_none() => 1e5 * parameter.unit,
            _ => parameter.unit,
        });
        let embedding = Embedding::new(&data.structure, &data.x, values.collect());
        let points = embedding.apply_checked(data.x.clone())?;
        let mean_weight = data.mean_weight();
        let (system, merge) = System::new(&embedding, &points, data.noise_or(variance * mean_weight), variance);
        let targets = merge.average(&((&data.targets() - parameters.origin) / parameters.scale))?;
        let mut weights = vec![0.0; merge.support.len()];
        merge.position.iter().enumerate().for_each(|(row, &at)| weights[at as usize] += data.weight(row) / mean_weight);
        let rows = targets.iter().zip(&system.noise).zip(weights);
        let rows = rows.map(|((&y, &noise), weight)| Measurement { y, noise, exposure: 1.0, weight });
        let mut repeats = data.repeats(&merge.support, &merge.position);
        repeats.iter_mut().for_each(|row| row.scatter /= variance * mean_weight);
        Ok(block(data.x.select(&merge.support), rows.collect(), repeats))
    }

    pub fn states(&self) -> MutexGuard<'_, Vec<State>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// A row, with its learned noise times this factor.
    pub fn measurement(&self, row: usize, noise_factor: f64) -> Measurement {
        Measurement { noise: self.rows[row].noise * noise_factor + self.known_noise[row], ..self.rows[row] }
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
            known_noise: pick(&self.known_noise, rows),
            repeats: pick(&self.repeats, rows),
            states,
            ..*self
        }
    }

    /// The blocks whose likelihoods add up to that of a group's rows given its first ones. A site depends on all the rows
    /// of its block, so unless the likelihood is Gaussian the first rows are a block of their own, with a negative weight.
    pub fn group(&self, group: &Group, weight: f64) -> Vec<Self> {
        let mut block = Self { weight, ..self.select(&group.rows) };
        if self.likelihood != Likelihood::Gaussian && group.given > 0 {
            return vec![block, Self { weight: -weight, ..self.select(&group.rows[..group.given]) }];
        }
        block.given = group.given;
        block.repeats[..group.given].iter_mut().for_each(|row| (row.freedom, row.scatter) = (0.0, 0.0));
        vec![block]
    }

    /// The embedding at θ. It is centred on one of the block's rows, because the gradient subtracts squared coordinates
    /// and a far centre would lose precision.
    pub fn embedding(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Embedding {
        let centre = self.points.coordinates.row(self.len() / 2).to_vec();
        Embedding {
            structure: parameters.structure.clone(),
            centre,
            values: parameters.values(theta).kernel,
            output: None,
        }
    }

    pub fn embedded(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Points {
        self.embedding(parameters, theta).apply(self.points.clone())
    }

    /// For each row, the number of the hyperparameter that is its noise variance: its output's, or the shared one.
    pub fn noises(&self, parameters: &Parameters) -> Vec<usize> {
        let (structure, shared) = (&parameters.structure, parameters.all.len() - 2);
        match structure.outputs().filter(|_| !structure.noises().is_empty()) {
            Some(tasks) => {
                tasks.of_rows(&self.points.coordinates).iter().map(|task| structure.noises().start + task).collect()
            }
            None => vec![shared; self.len()],
        }
    }

    fn noise_factors(&self, parameters: &Parameters, theta: &ArrayRef1<f64>, kernel: &[f64]) -> Array1<f64> {
        let (shared, unit) = (theta[parameters.noise].exp(), parameters.all[parameters.all.len() - 2].unit);
        self.noises(parameters)
            .into_iter()
            .map(|at| kernel.get(at).map_or(shared, |own| (own / unit).max(1e-100)))
            .collect()
    }

    /// `None` if the sites' matrix is singular in f64.
    pub fn scaled(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Option<ScaledBlock> {
        let values = parameters.values(theta);
        let signal = values.signal_variance / parameters.scale.powi(2);
        let noise_factors = self.noise_factors(parameters, theta, &values.kernel);
        let learned = Array1::from_iter(self.rows.iter().map(|row| row.noise)) * &noise_factors;
        let repeats = || self.repeats.iter().zip(&noise_factors).filter(|(row, _)| row.freedom > 0.0);
        let noise = &learned + &ndarray::aview1(&self.known_noise);
        let embedding = self.embedding(parameters, theta);
        let none = || Array2::zeros((self.len(), 0));
        let at_rows = |(basis, embedding): &(Basis, Embedding)| basis.at(&embedding.apply(self.points.clone()));
        let jitter = jitter(parameters.structure.covariance);
        let mut scaled = ScaledBlock {
            points: embedding.apply(self.points.clone()),
            embedding,
            signal,
            noise: &noise / signal + jitter,
            jitter,
            learned_noise: &learned / signal,
            targets: self.rows.iter().map(|row| (row.y - theta[parameters.mean]) / signal.sqrt()).collect(),
            basis: parameters.trend.as_ref().map_or_else(none, at_rows),
            trend_features: none(),
            freedom: self.repeats.iter().map(|row| row.freedom).sum(),
            scatter: repeats().map(|(row, factor)| row.scatter / factor).sum(),
            log_noise: repeats().map(|(row, factor)| row.freedom * factor.ln()).sum(),
            noise_factors,
            log_normaliser: 0.0,
            dispersion_derivatives: Array1::zeros(0),
            states: self.states().clone(),
        };
        if self.likelihood == Likelihood::Gaussian {
            return Some(scaled);
        }
        let model = self.likelihood.model();
        let (variance, std) = (values.signal_variance, values.signal_variance.sqrt());
        scaled.trend_features =
            std::mem::replace(&mut scaled.basis, none()) * (parameters.trend_variance / variance).sqrt();
        let rows = Vec::from_iter(self.rows.iter().zip(&noise).map(|(&row, &noise)| Measurement { noise, ..row }));
        let mut gram = self.host.noisy_gram(parameters.structure.covariance, &scaled.points, []);
        add_squares(&mut gram, 1.0, &[scaled.trend_features.view()]);
        let mut sites = Sites::new(model, &rows, std::mem::take(&mut scaled.states));
        sites.schedule.block_rounds = sites.schedule.block_rounds.min(self.most_rounds);
        let solve = |sites: &[Site]| {
            scaled.targets = sites.iter().map(|site| (site.target - values.prior_mean) / std).collect();
            scaled.noise = sites.iter().map(|site| site.noise / variance + jitter).collect();
            let mut matrix = gram.clone();
            matrix.diag_mut().scaled_add(1.0, &scaled.noise);
            let factor = Cholesky::new(matrix).ok_or(())?;
            let mut weights = scaled.targets.clone().insert_axis(Axis(1));
            factor.solve(&mut weights);
            let precisions = row_squares(&factor.inverse_factor().t());
            let cavity = |i: usize| {
                sites[i].cavity_of(
                    std * weights[(i, 0)] / precisions[i],
                    variance * (precisions[i].recip() - scaled.noise[i]),
                )
            };
            Ok::<Vec<Normal>, ()>((0..sites.len()).map(cavity).collect())
        };
        let cavities = sites.converge(sites.schedule.block_tolerance, solve).ok()?;
        scaled.log_normaliser = sites.objective(&cavities);
        if model.has_noise() {
            scaled.learned_noise =
                (&scaled.noise - jitter) * learned / noise.mapv(|noise| noise.max(f64::MIN_POSITIVE));
        } else {
            scaled.learned_noise.fill(0.0);
            scaled.dispersion_derivatives = sites.dispersion_derivatives(&cavities).into();
        }
        // The next θ starts one update further on.
        sites.update(&cavities, [0.0; 2]);
        Some(ScaledBlock { states: sites.states, ..scaled })
    }
}

/// What the objective adds to each row's λ/σ². The derivatives of a sum leave it out, so there it is too small to matter.
pub(super) fn jitter(covariance: Covariance) -> f64 {
    if matches!(covariance, Covariance::Sum(_)) { 0.01 * NOISE_FLOOR } else { NOISE_FLOOR }
}

impl ScaledBlock {
    /// The factor of A, given the kernel matrix. `None` if it is singular in f64.
    pub fn factor(&self, mut matrix: Array2<f64>) -> Option<Cholesky> {
        matrix.diag_mut().scaled_add(1.0, &self.noise);
        add_squares(&mut matrix, 1.0, &[self.trend_features.view()]);
        Cholesky::new(matrix)
    }
}
