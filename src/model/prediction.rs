//! Means, standard deviations and covariances at query points.

use ndarray::{Array1, Array2, ArrayRef2, Axis, NewAxis, s};

use rayon::prelude::*;

use super::Posterior;
use crate::backend::{Term, product};
use crate::condition::{row_squares, variance};
use crate::dense::add_product;
use crate::error::{Result, require};
use crate::likelihood::{Predictive, TargetOptions, Warp, WarpedLikelihood, check_exposures};
use crate::limits;

/// The posterior at each query.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let prediction = posterior.predict(&array![[1.6], [30.0]])?;
/// assert!(prediction.latent_std[0] < prediction.latent_std[1]);
/// assert!(prediction.quantile(0.95)?[0] > prediction.mean[0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// The posterior mean: of a class its probability, and of a count its expected value.
    pub mean: Array1<f64>,
    /// The standard deviation of the function's value, which is the mean of a measurement.
    pub latent_std: Array1<f64>,
    /// The standard deviation of a new measurement, with the noise that the model expects there.
    pub observed_std: Array1<f64>,
    /// The estimated RMS relative error of `latent_std`: 0.02 is 2%. Zero where it is exact.
    pub latent_std_error: f64,
    pub(crate) warped: WarpedLikelihood,
    pub(crate) predictives: Vec<Predictive>,
    /// What the model adds to a query's own noise variance.
    extra_noise: f64,
}

/// The latent function's mean and variance at some queries, in units of σ, and the error of the variance's root.
#[derive(Clone)]
pub(super) struct LatentMarginals {
    pub mean: Array1<f64>,
    pub variance: Array1<f64>,
    pub error: f64,
}

impl Prediction {
    pub(super) fn new(warped: WarpedLikelihood, predictives: Vec<Predictive>, latent_std_error: f64) -> Self {
        let summaries: Vec<_> = predictives.par_iter().with_min_len(64).map(|&at| warped.moments(at)).collect();
        let [mean, latent_std, observed_std] = [0, 1, 2].map(|k| summaries.iter().map(|summary| summary[k]).collect());
        Self { mean, latent_std, observed_std, latent_std_error, warped, predictives, extra_noise: 0.0 }
    }

    /// Whether a mean is not finite, or comes from a tail that no data supports, as under a transform where the latent
    /// function is very uncertain. It is then below its std, and above its own 99.9% quantile or ten times every target.
    fn is_absurd(&self, row: usize, at: Predictive) -> bool {
        let mean = self.mean[row];
        let is_far = || mean.abs() > 10.0 * self.warped.largest || self.warped.cdf(at, mean) > 0.999;
        !mean.is_finite()
            || (self.warped.warp != Warp::None
                && at.total_std() > 0.0
                && self.observed_std[row] > mean.abs()
                && is_far())
    }

    pub(super) fn has_absurd_means(&self) -> bool {
        self.each(|row, at| self.is_absurd(row, at)).iter().any(|&is_absurd| is_absurd)
    }

    /// What to tell a user of these results.
    #[doc(hidden)]
    pub fn warnings(&self) -> Vec<String> {
        let of_means = self.has_absurd_means().then(|| {
            "some means are out of all proportion to their quantiles, or too large to hold, as happens far from the data under a transform; use the 50% quantile there, or stay nearer to the data".into()
        });
        variance::std_warning(self.latent_std_error).into_iter().chain(of_means).collect()
    }

    pub(crate) fn each<T: Send>(&self, of: impl Fn(usize, Predictive) -> T + Sync) -> Array1<T> {
        self.predictives
            .par_iter()
            .with_min_len(64)
            .enumerate()
            .map(|(row, &at)| of(row, at))
            .collect::<Vec<_>>()
            .into()
    }

    /// For each query, the value that a new measurement is at or under with this probability.
    pub fn quantile(&self, probability: f64) -> Result<Array1<f64>> {
        require!(
            probability > 0.0 && probability < 1.0,
            "a quantile's probability is strictly between 0 and 1, not {probability}; write 5% as 0.05"
        );
        Ok(self.each(|_, at| self.warped.quantile(at, probability)))
    }

    /// For each query, the probability that a new measurement is above this threshold, in the target's own unit.
    pub fn exceedance(&self, threshold: f64) -> Result<Array1<f64>> {
        require!(threshold.is_finite(), "the threshold is {threshold}; give a finite number");
        Ok(self.each(|_, at| self.warped.exceedance(at, threshold)))
    }

    /// The log density of each query's measurement, in the target's own unit. For a class or a count it is a log
    /// probability.
    pub fn log_density(&self, y: &ndarray::ArrayRef1<f64>) -> Result<Array1<f64>> {
        self.check_targets(y)?;
        Ok(self.each(|row, at| self.warped.log_density(at, y[row])))
    }

    /// Refuses targets that are not one for each query, or that the likelihood cannot have.
    pub(super) fn check_targets(&self, y: &ndarray::ArrayRef1<f64>) -> Result<()> {
        require!(
            y.len() == self.predictives.len(),
            "there are {} targets for {} queries; give one for each",
            y.len(),
            self.predictives.len()
        );
        TargetOptions {
            likelihood: self.warped.likelihood,
            transform: self.warped.warp.domain(),
            ..TargetOptions::default()
        }
        .check(y)
    }

    /// For counts at these exposures, one for each query, in place of an exposure of 1.
    pub fn with_exposures(self, exposures: &[f64]) -> Result<Self> {
        check_exposures(self.warped.likelihood, exposures, self.predictives.len())?;
        Ok(self.changed(|row, at| Predictive { exposure: exposures[row], ..at }))
    }

    /// Gives each query its known exposure or noise variance. The variances are in the target's unit, and are
    /// transformed at `y`.
    pub(crate) fn of_rows(
        self,
        y: &ndarray::ArrayRef1<f64>,
        noise: Option<&[f64]>,
        exposures: Option<&[f64]>,
    ) -> Result<Self> {
        let WarpedLikelihood { likelihood, warp, .. } = self.warped;
        require!(
            noise.is_none() || likelihood.model().has_noise(),
            "the {likelihood} likelihood has no noise variance; omit its column"
        );
        match (noise, exposures) {
            (_, Some(exposures)) => self.with_exposures(exposures),
            (Some(noise), _) => {
                Ok(self
                    .changed(|row, at| Predictive { noise: warp.noise(noise[row], y[row]) + self.extra_noise, ..at }))
            }
            (None, None) => Ok(self),
        }
    }

    pub(crate) fn select(self, rows: &[usize]) -> Self {
        let [mean, latent_std, observed_std] =
            [self.mean, self.latent_std, self.observed_std].map(|column| column.select(Axis(0), rows));
        Self {
            mean,
            latent_std,
            observed_std,
            predictives: rows.iter().map(|&row| self.predictives[row]).collect(),
            ..self
        }
    }

    /// The ends of the central 95% of the function's value.
    #[cfg(feature = "cli")]
    pub(crate) fn latent_band(&self) -> [Array1<f64>; 2] {
        [-1.96, 1.96].map(|reach| self.each(|_, at| self.warped.value(at.mean + reach * at.std, at.noise, at.exposure)))
    }

    fn changed(&self, change: impl Fn(usize, Predictive) -> Predictive + Sync) -> Self {
        Self {
            extra_noise: self.extra_noise,
            ..Self::new(self.warped, self.each(change).to_vec(), self.latent_std_error)
        }
    }
}

impl Posterior {
    /// The mean and standard deviations, in bounded memory. A query's result does not depend on the others.
    ///
    /// Standard deviations are exact for up to 4,096 distinct rows, and under the state-space solver. Beyond that they are estimated from the model's
    /// samples, and [`Prediction::latent_std_error`] says how well. The first call picks the method, which for a very
    /// smooth kernel may mean factoring the matrix of up to 16,384 rows.
    pub fn predict<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Prediction> {
        self.prediction(x, &self.marginals(x, variance::is_exact(&self.functions().system))?)
    }

    pub(super) fn marginals<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, exact: bool) -> Result<LatentMarginals> {
        let model = &*self.model;
        if let Some(member) = &model.reduced {
            return member.marginals(self, x, exact);
        }
        let functions = self.functions();
        require!(
            exact || functions.draws() > 0,
            "this model kept no samples, which its standard deviations come from; fit it with samples, or ask for the mean alone or for exact ones"
        );
        let mut mean = Array1::zeros(x.nrows());
        let mut variance = Array1::zeros(x.nrows());
        let mut squared_error = 0.0;
        // An estimate costs a small factorisation for each query: about a millisecond on the host, and far less on
        // low-dimensional data.
        let most = match functions.is_near_linear() {
            _ if functions.system.sequence.get().is_some() => usize::MAX,
            _ if exact => ((1 << 34) / functions.system.len().pow(2)).max(128),
            true => 16_384,
            false => 1024,
        };
        self.in_chunks(functions, x, most, |call, rows, points| {
            let context = &call.context(model.seed);
            let (outputs, variances, error) = if exact {
                let outputs = functions.mean(&call.engine, &points)?;
                let of_kernel = variance::exact(context, &functions.system, &points, x.nrows())?;
                (outputs, of_kernel + row_squares(&functions.trend_factor(&call.engine, &points)?), 0.0)
            } else {
                model.variance.estimate(context, &model.conditioned, &points)?
            };
            mean.slice_mut(s![rows.clone(), NewAxis]).assign(&outputs);
            variance.slice_mut(s![rows]).assign(&variances);
            squared_error += error * error * points.len() as f64 / x.nrows() as f64;
            Ok(())
        })?;
        Ok(LatentMarginals { mean, variance, error: squared_error.sqrt() })
    }

    /// [`Posterior::predict`] with exact standard deviations. A large model solves once for each query.
    pub fn predict_exact<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Prediction> {
        self.prediction(x, &self.marginals(x, true)?)
    }

    /// The noise variance or the dispersion of a new measurement at each query.
    pub(super) fn noise_at<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        Ok(self.relative_noise(x)? * self.dispersion().filter(|_| !self.is_latent).unwrap_or(self.noise_variance()))
    }

    pub(super) fn prediction<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        marginals: &LatentMarginals,
    ) -> Result<Prediction> {
        let (signal_std, prior_mean) = (self.model.signal_std(), self.model.origin());
        let noise = self.noise_at(x)?;
        let at = |row: usize| Predictive {
            mean: marginals.mean[row] * signal_std + prior_mean,
            std: signal_std * marginals.variance[row].sqrt(),
            noise: noise[row],
            exposure: 1.0,
        };
        let prediction = Prediction::new(self.warped(), (0..x.nrows()).map(at).collect(), marginals.error);
        Ok(Prediction { extra_noise: self.extra_noise_variance().unwrap_or(0.0), ..prediction })
    }

    /// The mean alone. That is much quicker, unless the target is transformed, a class or a count, whose mean depends on the variance.
    pub fn predict_mean<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        Ok(if self.is_linear() { self.model.in_units(self.unit_mean(x)?) } else { self.predict(x)?.mean })
    }

    /// The latent mean minus the prior mean, in units of σ.
    pub(super) fn unit_mean<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        if let Some(member) = &self.model.reduced {
            return member.mean(self, x);
        }
        let mut mean = Array1::zeros(x.nrows());
        self.in_chunks(self.functions(), x, usize::MAX, |call, rows, points| {
            mean.slice_mut(s![rows, NewAxis]).assign(&self.functions().mean(&call.engine, &points)?);
            Ok(())
        })?;
        Ok(mean)
    }

    /// Each summand's share of the mean, in the kernel's order: queries × summands. With the prior mean or the
    /// trend, they add up to the mean.
    pub fn predict_components<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        let functions = self.functions();
        self.require_linear("components")?;
        if let Some(member) = &self.model.reduced {
            return member.linear(self, ("summands", x), |model| model.predict_components(x));
        }
        let summands = self.structure().summands();
        let weights = functions.columns().outputs_of(&functions.weights);
        let term = Term::kernel(functions.system.points(), &weights);
        let mut out = Array2::zeros((x.nrows(), summands.len()));
        if let Some(sequence) = functions.system.sequence.get() {
            let points = self.model.embed(x, "the query")?;
            for (terms, out) in summands.iter().zip(out.axis_chunks_iter_mut(Axis(1), 1)) {
                let part = sequence.with_model(sequence.model.part(|term| terms.contains(&term)));
                part.values(&part.sums(&weights), &weights, &points.coordinates).assign_to(out);
            }
            return Ok(out * self.model.signal_std());
        }
        self.in_chunks(functions, x, functions.direct_rows(), |call, rows, points| {
            for (at, terms) in summands.iter().enumerate() {
                let part = functions.system.covariance.part(terms.clone());
                let share = call
                    .engine
                    .run(functions.exactness().precision, |backend| product(backend, part, &points, term))?;
                out.slice_mut(s![rows.clone(), at..=at]).assign(&share);
            }
            Ok(())
        })?;
        Ok(out * self.model.signal_std())
    }

    /// The trend at each query, or without one the prior mean.
    pub fn predict_trend<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        self.require_linear("a trend")?;
        if let Some(member) = &self.model.reduced {
            return member.trend(self, x);
        }
        let points = self.model.embed(x, "the query")?;
        Ok(self.model.in_units(match &self.functions().trend {
            Some((trend, coefficients)) => {
                trend.basis.times(&points, &coefficients.slice(s![.., ..1])).remove_axis(Axis(1))
            }
            None => Array1::zeros(points.len()),
        }))
    }

    /// The exact joint covariance of the function's values at a modest number of queries.
    pub fn predict_covariance<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        self.require_linear("a joint covariance")?;
        limits::COVARIANCE_ROWS.check(x.nrows())?;
        let model = &*self.model;
        if let Some(member) = &model.reduced {
            return member.covariance(self, x);
        }
        let call = self.runtime.strict().call(self.workload())?;
        let points = model.embed(x, "the query")?;
        if points.len() == 0 {
            return Ok(Array2::zeros((0, 0)));
        }
        let mut covariance = variance::covariance(&call.context(model.seed), &self.functions().system, &points)?;
        let trend_factor = self.functions().trend_factor(&call.engine, &points)?;
        add_product(&mut covariance, 1.0, &trend_factor, &trend_factor.t());
        Ok(covariance * model.signal_std().powi(2))
    }
}
