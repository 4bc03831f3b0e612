//! The options of a model.

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use super::auto::Open;
use super::runtime::Runtime;
use super::together::Gradients;
use crate::backend::Device;
use crate::error::{Result, require};
use crate::hyperparameters::Settings;
use crate::kernel::{Kernel, Setting, Trend, parse_trend};
use crate::likelihood::{Likelihood, Noise, TargetOptions, Transform, check_exposures, check_weights};
use crate::observations::group_of;
use crate::progress::{Observer, Progress};
use crate::solver::Solver;
use crate::table::{ReadOptions, Schema};

/// A Gaussian-process prior with its likelihood, and how to fit it.
///
/// A hyperparameter that is given stays fixed, and one that is omitted is learned. All are in the
/// data's own units. Setters cannot fail: [`Gp::fit`] checks everything once.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let gp = Gp::new(Kernel::matern52()).with_noise_variance(0.01).with_samples(16);
/// let posterior = gp.fit(&x, &y)?;
/// assert_eq!(posterior.noise_variance(), 0.01);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gp {
    pub(super) kernel: Kernel,
    pub(super) noise_variance: Setting,
    pub(super) noise_variances: Option<Vec<f64>>,
    pub(super) extra_noise_variance: Setting,
    pub(super) prior_mean: Setting,
    pub(super) target_options: TargetOptions,
    pub(super) exposures: Option<Vec<f64>>,
    pub(super) weights: Option<Vec<f64>>,
    pub(super) separate_targets: bool,
    pub(super) correlate_targets: bool,
    pub(super) fidelity: Option<String>,
    pub(super) gradients: Gradients,
    pub(super) groups: Option<Vec<f64>>,
    pub(super) trend: Option<Trend>,
    pub(super) trend_columns: Vec<String>,
    pub(super) sphere: Option<[String; 2]>,
    pub(super) samples: usize,
    pub(super) refinement: usize,
    pub(super) refine_likelihood: bool,
    pub(super) priors: bool,
    pub(super) auto: bool,
    pub(super) given: Given,
    /// Whether a fit checks itself. A campaign's many fits do not.
    pub(crate) checks: bool,
    pub(super) seed: u64,
    pub(super) runtime: Runtime,
    pub(super) reading: ReadOptions,
    /// The table that the inputs come from, and the names of its targets if they have any.
    pub(super) described: Option<(Arc<Schema>, Vec<String>)>,
    /// The names of an array's columns, if the caller gave any.
    pub(crate) names: Option<Vec<String>>,
}

/// Which of the options that have defaults the caller chose, so that `auto` must keep them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Given {
    kernel: bool,
    likelihood: bool,
    noise: bool,
    pub samples: bool,
}

impl Default for Gp {
    fn default() -> Self {
        let mut gp = Self::new(Kernel::default());
        gp.given.kernel = false;
        gp
    }
}

impl Gp {
    /// A model with this kernel, and everything else at its default.
    pub fn new(kernel: Kernel) -> Self {
        Self {
            kernel,
            noise_variance: Setting::Free,
            noise_variances: None,
            extra_noise_variance: Setting::Free,
            prior_mean: Setting::Free,
            target_options: TargetOptions::default(),
            exposures: None,
            weights: None,
            separate_targets: false,
            correlate_targets: false,
            fidelity: None,
            gradients: Gradients::default(),
            groups: None,
            trend: None,
            trend_columns: Vec::new(),
            sphere: None,
            samples: 64,
            refinement: 0,
            refine_likelihood: false,
            priors: true,
            auto: false,
            given: Given { kernel: true, ..Given::default() },
            checks: true,
            seed: 0,
            runtime: Runtime::default(),
            reading: ReadOptions::default(),
            described: None,
            names: None,
        }
    }

    /// Chooses whatever is not given, by how well it predicts rows that are left out: the kernel of [`Gp::default`], a
    /// trend, a transform, a varying or an extra noise, the Bernoulli likelihood for targets of 0 and 1, Student's for wild
    /// readings, and whether several targets share a kernel or are correlated. A note in the report has the choice. Unseen levels of a category get the prior.
    pub fn with_auto(self, auto: bool) -> Self {
        Self { auto, ..self }
    }

    /// Fixes one noise variance for all rows, in the target's unit squared. Zero is allowed.
    pub fn with_noise_variance(self, variance: f64) -> Self {
        self.with_noise_variance_bounds(variance..=variance)
    }

    /// Learns one noise variance within bounds.
    pub fn with_noise_variance_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        Self { noise_variance: Setting::within(bounds), noise_variances: None, ..self }
    }

    /// Gives each row its own known noise variance.
    pub fn with_noise_variances(self, variances: impl IntoIterator<Item = f64>) -> Self {
        Self { noise_variance: Setting::Free, noise_variances: Some(variances.into_iter().collect()), ..self }
    }

    /// Adds this to each row's own noise variance, for the scatter that those leave out.
    pub fn with_extra_noise_variance(self, variance: f64) -> Self {
        self.with_extra_noise_variance_bounds(variance..=variance)
    }

    /// Learns such an extra noise variance within bounds. `0.0..=f64::INFINITY` leaves it free.
    pub fn with_extra_noise_variance_bounds(mut self, bounds: RangeInclusive<f64>) -> Self {
        self.target_options.has_extra_noise = true;
        Self { extra_noise_variance: Setting::within(bounds), ..self }
    }

    /// The distribution of a measurement; by default Gaussian.
    pub fn with_likelihood(mut self, likelihood: Likelihood) -> Self {
        self.given.likelihood = true;
        Self { target_options: TargetOptions { likelihood, ..self.target_options }, ..self }
    }

    /// Models a transformed target. Hyperparameters are then on its scale, and results in the target's own unit.
    pub fn with_transform(self, transform: Transform) -> Self {
        Self { target_options: TargetOptions { transform: Some(transform), ..self.target_options }, ..self }
    }

    /// Whether the noise variance depends on the inputs; by default it does not.
    pub fn with_noise(mut self, noise: Noise) -> Self {
        self.given.noise = true;
        Self { target_options: TargetOptions { noise, ..self.target_options }, ..self }
    }

    /// Gives each row's count its exposure, such as a time or a population, which multiplies its rate.
    pub fn with_exposures(self, exposures: impl IntoIterator<Item = f64>) -> Self {
        Self { exposures: Some(exposures.into_iter().collect()), ..self }
    }

    /// Gives each row a weight. One of weight 2 counts as two such rows, and one of weight 0 is left out. The noise
    /// variance, and so `observed_std`, is that of a row of weight 1.
    pub fn with_weights(self, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { weights: Some(weights.into_iter().collect()), ..self }
    }

    /// Keeps each row's group, such as its station or its track, for [`Posterior::groups`](crate::Posterior::groups). The
    /// group is no input. On a map, [`Gp::with_auto`] then judges a model by rows whose whole group is left out.
    pub fn with_group(self, labels: impl IntoIterator<Item = impl ToString>) -> Self {
        self.with_group_keys(labels.into_iter().map(|label| group_of(&label.to_string())).collect())
    }

    pub(crate) fn with_group_keys(self, keys: Vec<f64>) -> Self {
        Self { groups: Some(keys), ..self }
    }

    /// Whether the caller left the kernel at its default, or to a search.
    pub(super) fn chooses_kernel(&self) -> bool {
        !self.given.kernel || self.kernel.is_auto()
    }

    /// Whether a target of words may be taken as classes.
    pub(super) fn takes_classes(&self) -> bool {
        !self.given.likelihood || self.target_options.likelihood == Likelihood::Bernoulli
    }

    /// Whether [`Gp::fit_targets`] learns a kernel for each target. By default they share one.
    pub fn with_separate_targets(self, separate_targets: bool) -> Self {
        Self { separate_targets, ..self }
    }

    /// Whether the targets of [`Gp::fit_targets`] inform each other. They learn their correlations, of either sign, and each has
    /// its own mean and noise. Over twelve that have most of their cells are modelled by their principal components. Unless a
    /// kernel is given, one is chosen.
    pub fn with_correlate_targets(self, correlate_targets: bool) -> Self {
        Self { correlate_targets, ..self }
    }

    /// Takes this input as each row's fidelity, where a higher number is a better one. Each level is a learned multiple of the one
    /// below plus a function of its own, and has its own mean and noise. A table of queries without the column gets the best.
    /// Unless a kernel is given, each level's smoothness is chosen. The columns of an array are `column_1`, `column_2`, …
    pub fn with_fidelity(self, column: impl Into<String>) -> Self {
        Self { fidelity: Some(column.into()), ..self }
    }

    /// Gives the target's observed derivative in this input at each row, or NaN where there is none. Call it for each such input.
    /// The kernel is one RBF, Matérn-5/2 or Matérn-3/2 leaf, which is chosen unless it is given, and there may be 16,384 values and
    /// derivatives in all. Each derivative learns a noise of its own, unless the noise variance is given as zero.
    pub fn with_gradient(mut self, input: impl Into<String>, derivatives: impl IntoIterator<Item = f64>) -> Self {
        self.gradients.0.push((input.into(), derivatives.into_iter().collect()));
        self
    }

    pub(crate) fn with_kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    pub(crate) fn observer(&self) -> Observer {
        self.runtime.observer.clone()
    }

    /// Fixes the constant prior mean.
    pub fn with_prior_mean(self, mean: f64) -> Self {
        self.with_prior_mean_bounds(mean..=mean)
    }

    /// Learns the prior mean within bounds.
    pub fn with_prior_mean_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        Self { prior_mean: Setting::between(bounds), ..self }
    }

    /// Estimates a polynomial mean with the rest, in place of the constant prior mean. It is a polynomial in every
    /// input that is no category or fingerprint, whether or not the kernel names it.
    pub fn with_trend(self, trend: Trend) -> Self {
        Self { trend: Some(trend), ..self }
    }

    /// Puts a linear or quadratic trend on these columns alone. A category among them gets a coefficient for each level
    /// after its first.
    pub fn with_trend_columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { trend_columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// A trend as a flag or a keyword gives it, such as `linear(height)`.
    #[doc(hidden)]
    pub fn with_trend_text(self, text: &str) -> Result<Self> {
        parse_trend(text).map(|(trend, columns)| self.with_trend(trend).with_trend_columns(columns))
    }

    /// Takes these columns as degrees on the globe. Distance is then the chord, in km. In one region, learned lengthscales
    /// are those east and north, and the kernel says so by `angle=0`. Without an angle, the longitude's lengthscale
    /// scales the two equatorial coordinates, and the latitude's the polar one.
    /// The columns of an array are `column_1`, `column_2`, …
    pub fn with_sphere(self, longitude: impl Into<String>, latitude: impl Into<String>) -> Self {
        Self { sphere: Some([longitude.into(), latitude.into()]), ..self }
    }

    /// The number of posterior function samples to keep; by default 64. A large model's standard
    /// deviations come from them, so with none it predicts only the mean, several times sooner.
    pub fn with_samples(mut self, samples: usize) -> Self {
        self.given.samples = true;
        Self { samples, ..self }
    }

    /// Refines learned hyperparameters on all the data, in this many steps of about one solve each.
    /// By default none: large data is learned from blocks of rows.
    pub fn with_refinement(self, steps: usize) -> Self {
        Self { refinement: steps, ..self }
    }

    /// Whether a large model's log marginal likelihood is refined, at the cost of a few solves. By default it is a
    /// quick estimate. [`Gp::with_refinement`] implies it.
    pub fn with_refine_likelihood(self, refine_likelihood: bool) -> Self {
        Self { refine_likelihood, ..self }
    }

    /// Whether learning uses weak priors where the data are few, as it does by default. Without them it
    /// is plain maximum likelihood, whose intervals from a few dozen rows are too narrow.
    pub fn with_priors(self, priors: bool) -> Self {
        Self { priors, ..self }
    }

    /// The seed of all randomness; by default 0. One seed on one device gives one result.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The method of solving, and when it stops.
    pub fn with_solver(mut self, solver: Solver) -> Self {
        self.runtime.solver = solver.0;
        self
    }

    /// Where kernel products run; by default [`Device::from_env`].
    pub fn with_device(mut self, device: Device) -> Self {
        self.runtime.device = Some(device);
        self
    }

    /// Calls this often during long work, on the caller's thread. `Break` ends the call with
    /// [`Error::Cancelled`](crate::Error::Cancelled). The fitted model keeps the callback.
    pub fn with_progress(mut self, callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.runtime.observer = Observer::new(callback);
        self
    }

    /// Whether the noise variance and every kernel variance are free and unbounded.
    pub(super) fn has_free_variances(&self) -> Result<bool> {
        let leaves = self.kernel.node()?.leaves();
        Ok(self.noise_variance == Setting::Free
            && self.noise_variances.is_none()
            && leaves.iter().all(|leaf| leaf.variance == Setting::Free))
    }

    /// What is left for `auto` to choose, if it is on. A given value rules out whatever would change its meaning.
    pub(super) fn open(&self) -> Result<Option<Open>> {
        let [kernel, likelihood, noise] = [!self.given.kernel, !self.given.likelihood, !self.given.noise];
        // Each level of fidelity has a noise of its own already.
        let [likelihood, noise] = [likelihood, noise].map(|is_open| is_open && self.fidelity.is_none());
        let options = self.target_options;
        let is_unscaled = self.has_free_variances()? && self.prior_mean == Setting::Free;
        let has_shared_noise = options.likelihood.model().has_noise() && self.noise_variances.is_none();
        Ok(self.auto.then_some(Open {
            likelihood: likelihood && options.is_plain() && is_unscaled && self.refinement == 0,
            transform: options.transform.is_none() && options.likelihood == Likelihood::Gaussian && is_unscaled,
            extra_noise: noise && self.noise_variances.is_some() && !options.has_extra_noise && self.refinement == 0,
            kernel,
            samples: !self.given.samples,
            trend: self.trend.is_none() && self.prior_mean == Setting::Free,
            noise: noise && has_shared_noise && self.noise_variance == Setting::Free && self.refinement == 0,
        }))
    }

    fn check_target_options(&self, rows: usize) -> Result<()> {
        let TargetOptions { likelihood, transform, noise, has_extra_noise } = self.target_options;
        require!(
            !has_extra_noise || self.noise_variances.is_some(),
            "an extra noise variance is added to each row's own, and the rows have none; give those, or omit it"
        );
        self.weights.iter().try_for_each(|weights| check_weights(weights, rows))?;
        self.exposures.iter().try_for_each(|exposures| check_exposures(likelihood, exposures, rows))?;
        require!(
            transform.is_none() || likelihood == Likelihood::Gaussian,
            "a transform goes with the gaussian likelihood alone: under {likelihood} the target would have no mean, or has its own link; omit one of them"
        );
        require!(
            likelihood.model().has_noise()
                || (self.noise_variance == Setting::Free && self.noise_variances.is_none() && noise == Noise::Constant),
            "the {likelihood} likelihood has no noise variance to give or to vary; omit it"
        );
        require!(
            noise == Noise::Constant || self.noise_variances.is_none(),
            "each row's noise variance was given, so none is left to learn; omit them, or the varying noise"
        );
        require!(
            !self.target_options.learns_transform() || (self.has_free_variances()? && self.prior_mean == Setting::Free),
            "variances and the prior mean are on the transformed scale, which a learned transform leaves open; omit them, or choose log or logit"
        );
        require!(
            self.refinement == 0
                || (likelihood == Likelihood::Gaussian && noise == Noise::Constant && !has_extra_noise),
            "refinement needs the gaussian likelihood with constant noise and no extra one; omit it"
        );
        Ok(())
    }

    /// Checks the hyperparameters outside the kernel, for this many rows.
    pub(super) fn settings(&self, rows: usize) -> Result<Settings> {
        self.noise_variance.validate("noise variance", "finite and not negative", |value| value >= 0.0)?;
        self.prior_mean.validate("prior mean", "finite", |_| true)?;
        self.check_target_options(rows)?;
        self.extra_noise_variance.validate("extra noise variance", "finite and not negative", |value| value >= 0.0)?;
        let noise_variance = match &self.noise_variances {
            _ if self.target_options.likelihood.model().has_dispersion() => Setting::Free,
            _ if !self.target_options.likelihood.model().has_noise() => Setting::at(0.0),
            Some(variances) if self.target_options.has_extra_noise => {
                mean_noise(variances, rows).map(|_| self.extra_noise_variance.clone())?
            }
            Some(variances) => mean_noise(variances, rows).map(Setting::at)?,
            None => self.noise_variance.clone(),
        };
        Ok(Settings { noise_variance, prior_mean: self.prior_mean.clone(), priors: self.priors, is_draft: false })
    }
}

/// The mean of the rows' own noise variances, after checking them.
pub(super) fn mean_noise(variances: &[f64], rows: usize) -> Result<f64> {
    require!(
        variances.len() == rows,
        "there are {} noise variances for {rows} rows; give one for each row",
        variances.len()
    );
    for (row, &variance) in variances.iter().enumerate() {
        require!(
            variance >= 0.0 && variance.is_finite(),
            "the noise variance is {variance} at row {row} (counting from 0); it must be finite and not negative"
        );
    }
    Ok(variances.iter().map(|variance| variance / rows as f64).sum())
}
