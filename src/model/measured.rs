//! The target of a model that is not plain: what was measured, and how it became the Gaussian data that the model holds.

use ndarray::{Array1, ArrayRef2, ArrayView1};

use super::Posterior;
use super::heteroscedastic::NoiseModel;
use super::posterior::Model;
use crate::condition::LocalBlocks;
use crate::error::{Result, require};
use crate::hyperparameters::Hyperparameters;
use crate::likelihood::{Likelihood, Measurement, Noise, TargetOptions, Transform, Warp, WarpedLikelihood};
use crate::observations::Observations;
use crate::solver::{Context, NOISE_FLOOR};

/// Student's weight under which a row is called an outlier. Its error is then over five of the noise's scales.
const OUTLIER_WEIGHT: f64 = 0.17;

#[derive(Clone)]
pub(crate) struct MeasuredTarget {
    pub target_options: TargetOptions,
    pub warp: Warp,
    /// The targets and any known noise variances, in the target's own unit.
    pub y: Vec<f64>,
    pub noise: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    pub weights: Option<Vec<f64>>,
    /// Under heteroscedastic noise, each row's variance over the shared one, and the model of its logarithm.
    pub relative_noise: Option<Vec<f64>>,
    pub noise_model: Option<NoiseModel>,
}

impl MeasuredTarget {
    /// Records the untransformed data. A transform that is to be learned starts as the one that suits the targets
    /// alone.
    pub fn new(target_options: TargetOptions, data: &Observations) -> Self {
        let y = &data.y;
        let some: Vec<f64> = y.iter().copied().step_by(y.len().div_ceil(4096)).collect();
        let misfit = |&(warp, price): &(Warp, f64)| {
            let spread = crate::columnwise::moments(Array1::from_iter(some.iter().map(|&y| warp.apply(y))).view()).1;
            some.iter().map(|&y| spread.ln() - warp.log_jacobian(y)).sum::<f64>() + price
        };
        let scored = Warp::candidates(target_options.transform, y, some.len())
            .into_iter()
            .map(|candidate| (candidate.0, misfit(&candidate)));
        Self::under(scored.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Warp::None, |best| best.0), target_options, data)
    }

    /// Records the untransformed data of a known transform.
    pub fn under(warp: Warp, target_options: TargetOptions, data: &Observations) -> Self {
        let Observations { y, noise, relative_noise, exposures, weights, .. } = data;
        let [noise, relative_noise, exposures, weights] = [noise, relative_noise, exposures, weights].map(Clone::clone);
        Self { target_options, warp, y: y.clone(), noise, exposures, weights, relative_noise, noise_model: None }
    }

    pub fn warped(&self) -> WarpedLikelihood {
        let likelihood = self.target_options.likelihood;
        let rate = |row: usize| self.y[row].abs() / self.exposures.as_ref().map_or(1.0, |exposures| exposures[row]);
        let rows = if likelihood.model().has_exposure() || self.warp != Warp::None { self.y.len() } else { 0 };
        WarpedLikelihood { likelihood, warp: self.warp, largest: (0..rows).map(rate).fold(0.0, f64::max) }
    }

    /// Writes the measurements, transformed by `warp`, into `data`, which must have the same inputs.
    pub fn fill(&self, data: &mut Observations, warp: Warp) {
        data.y = self.y.iter().map(|&y| warp.apply(y)).collect();
        data.noise =
            self.noise.as_ref().map(|all| all.iter().zip(&self.y).map(|(&noise, &y)| warp.noise(noise, y)).collect());
        data.relative_noise.clone_from(&self.relative_noise);
        data.exposures.clone_from(&self.exposures);
        data.weights.clone_from(&self.weights);
        data.likelihood = self.target_options.likelihood;
        data.has_extra_noise = self.target_options.has_extra_noise;
        data.trend_variance = None;
    }

    /// What the transform adds to the log likelihood.
    pub fn log_jacobian(&self) -> f64 {
        self.y.iter().map(|&y| self.warp.log_jacobian(y)).sum()
    }

    /// The transform under which these correlations make the targets likeliest.
    pub fn likeliest_warp(&self, context: &Context<'_>, data: &Observations, values: &Hyperparameters) -> Result<Warp> {
        let blocks = LocalBlocks::new(context, data, values, if data.y.len() <= 1024 { 1024 } else { 256 }, 32)?;
        let rows = blocks.rows();
        let candidates = Warp::candidates(self.target_options.transform, &self.y, rows.len());
        let profiles = blocks.profiles(context, candidates.len(), |row, k| candidates[k].0.apply(self.y[row]))?;
        let misfit = |((warp, price), (_, variance)): ((Warp, f64), (f64, f64))| {
            let each = rows.iter().map(|&row| 0.5 * variance.ln() - warp.log_jacobian(self.y[row as usize]));
            (warp, each.sum::<f64>() + price - f64::from(warp == self.warp))
        };
        let scored = candidates.into_iter().zip(profiles).map(misfit).filter(|candidate| candidate.1.is_finite());
        Ok(scored.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(self.warp, |best| best.0))
    }
}

impl Model {
    pub fn target_options(&self) -> TargetOptions {
        self.measured.as_ref().map_or(TargetOptions::default(), |measured| measured.target_options)
    }

    pub fn warped(&self) -> WarpedLikelihood {
        self.measured.as_ref().map_or(WarpedLikelihood::default(), MeasuredTarget::warped)
    }

    /// The rows as they were measured.
    pub fn measured_observations(&self) -> Observations {
        let mut data = self.data.clone();
        self.measured.iter().for_each(|measured| measured.fill(&mut data, Warp::None));
        data
    }

    /// The rows after any transform, and before they were replaced by their sites.
    pub fn transformed_observations(&self) -> Observations {
        let mut data = self.data.clone();
        self.measured.iter().for_each(|measured| measured.fill(&mut data, measured.warp));
        data
    }
}

impl Posterior {
    pub(super) fn measured(&self) -> Option<&MeasuredTarget> {
        self.model.measured.as_ref().filter(|_| !self.is_latent)
    }

    pub(crate) fn warped(&self) -> WarpedLikelihood {
        self.measured().map_or(WarpedLikelihood::default(), MeasuredTarget::warped)
    }

    /// The options that new targets are checked against. A learned transform restricts them to its domain.
    pub(crate) fn domain(&self) -> TargetOptions {
        TargetOptions { transform: self.warped().warp.domain(), ..self.model.target_options() }
    }

    /// The observations' targets.
    pub fn y(&self) -> ArrayView1<'_, f64> {
        ndarray::aview1(self.measured().map_or(&self.model.data.y, |measured| &measured.y))
    }

    /// The rows' own noise variances, if they were given.
    pub fn noise_variances(&self) -> Option<&[f64]> {
        self.measured().map_or(&self.model.data.noise, |measured| &measured.noise).as_deref()
    }

    /// The rows' exposures, if they were given.
    pub fn exposures(&self) -> Option<&[f64]> {
        self.measured()?.exposures.as_deref()
    }

    /// The rows' weights, if they were given. Rows of weight 0 are not part of the model.
    pub fn weights(&self) -> Option<&[f64]> {
        self.model.measured.as_ref()?.weights.as_deref()
    }

    /// The likelihood.
    pub fn likelihood(&self) -> Likelihood {
        self.warped().likelihood
    }

    /// The transform that is in use. Under [`Transform::Auto`] it is the one that was chosen.
    pub fn transform(&self) -> Option<Transform> {
        self.warped().warp.transform()
    }

    /// How the noise variance depends on the inputs.
    pub fn noise(&self) -> Noise {
        self.model.target_options().noise
    }

    /// The rows that Student's noise takes as wild readings, by their place in [`Posterior::y`].
    pub fn outliers(&self) -> Vec<usize> {
        if !self.likelihood().model().is_robust() {
            return Vec::new();
        }
        let floor = NOISE_FLOOR * self.signal_variance();
        let each = self.training_rows().into_iter().zip(self.model.data.noise_or(0.0)).enumerate();
        each.filter(|(_, (row, of_site))| row.noise.max(floor) / of_site < OUTLIER_WEIGHT).map(|(row, _)| row).collect()
    }

    /// This model on the scale of its latent function, where it is Gaussian: the transformed target, the log odds or
    /// the log rate. Gradients, components and covariances are to be had there.
    #[must_use]
    pub fn latent(&self) -> Self {
        Self { is_latent: !self.is_linear() || self.is_latent, ..self.clone() }
    }

    /// Whether the mean is the latent function.
    #[doc(hidden)]
    pub fn is_linear(&self) -> bool {
        self.warped().is_linear()
    }

    /// Refuses a model whose mean is not its latent function.
    pub(super) fn require_linear(&self, what: &str) -> Result<()> {
        require!(
            self.is_linear(),
            "this model's target is transformed, a class or a count, so it has {what} only on its latent scale; ask `latent()` for it"
        );
        Ok(())
    }

    /// The training rows on this model's scale. On the latent scale of classes or counts, those are their sites.
    pub(crate) fn training_rows(&self) -> Vec<Measurement> {
        let likelihood = self.model.target_options().likelihood.model();
        if self.model.measured.is_none() || (self.is_latent && !likelihood.has_noise()) {
            return self.model.data.measurements(self.model.values.noise_variance);
        }
        self.model.transformed_observations().measurements(self.model.values.noise_variance)
    }

    /// Each query's noise variance over the shared one.
    pub(super) fn relative_noise<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        let structure = self.structure();
        if !structure.noises().is_empty() {
            let ratios =
                structure.relative_noise(&self.model.values.kernel, &self.model.read(x, "the query")?.coordinates);
            return Ok(ratios.unwrap_or_default().into());
        }
        let Some(NoiseModel { model, limits }) =
            self.model.measured.as_ref().and_then(|measured| measured.noise_model.clone())
        else {
            return Ok(Array1::ones(x.nrows()));
        };
        Ok(self
            .beside(&model)
            .predict_mean(x)?
            .mapv(|logarithm| limits.map_or(logarithm.exp(), |limits| limits.ratio(logarithm))))
    }
}
