//! Means, standard deviations, gradients and covariances at query points.

use ndarray::{Array1, Array2, Array3, ArrayRef2, Axis, NewAxis, s};

use super::Posterior;
use crate::backend::{Engine, Term, product};
use crate::dense::add_product;
use crate::error::{Result, require};
use crate::inference::{Functions, gradients, row_squares, variance};
use crate::limits;
use crate::points::Points;

/// The posterior at each query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// The posterior mean.
    pub mean: Array1<f64>,
    /// The standard deviation of the function's value.
    pub latent_std: Array1<f64>,
    /// The standard deviation of a new measurement, whose noise is [`Posterior::noise_variance`].
    pub observed_std: Array1<f64>,
    /// The estimated RMS relative error of `latent_std`: 0.02 is 2%. Zero where it is exact.
    pub latent_std_error: f64,
}

impl Posterior {
    /// The mean and standard deviations, in bounded memory. A query's result does not depend on the others.
    ///
    /// Standard deviations are exact for up to 4,096 distinct rows. Beyond that they are estimated
    /// from the model's samples, and [`Prediction::latent_std_error`] says how well. The first call picks the
    /// way, which for a very smooth kernel may mean factoring the matrix of up to 16,384 rows.
    pub fn predict<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Prediction> {
        let model = &*self.model;
        let functions = self.functions();
        if variance::is_dense(&functions.system) {
            return self.predict_exact(x);
        }
        require!(
            functions.draws() > 0,
            "this model kept no samples, which its standard deviations come from; fit it with samples, or ask for the mean alone or for exact ones"
        );
        let mut mean = Array1::zeros(x.nrows());
        let mut variance = Array1::zeros(x.nrows());
        let mut squared_error = 0.0;
        // Each query costs a small factorisation, which on the host takes about a millisecond, and on a map far less.
        let most = if functions.care().tree_error.is_some() { 16_384 } else { 1024 };
        self.in_chunks(functions, x, most, |call, rows, points| {
            let (outputs, variances, error) =
                model.variance.estimate(&call.context(model.seed), &model.conditioned, &points)?;
            mean.slice_mut(s![rows.clone(), NewAxis]).assign(&outputs);
            variance.slice_mut(s![rows]).assign(&variances);
            squared_error += error * error * points.len() as f64 / x.nrows() as f64;
            Ok(())
        })?;
        Ok(Prediction { latent_std_error: squared_error.sqrt(), ..self.prediction(mean, variance) })
    }

    /// [`Posterior::predict`] with exact standard deviations. A large model solves once for each query.
    pub fn predict_exact<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Prediction> {
        let model = &*self.model;
        let functions = self.functions();
        let mut mean = Array1::zeros(x.nrows());
        let mut variance = Array1::zeros(x.nrows());
        self.in_chunks(functions, x, ((1 << 34) / functions.system.len().pow(2)).max(128), |call, rows, points| {
            mean.slice_mut(s![rows.clone(), NewAxis]).assign(&functions.mean(&call.engine, &points)?);
            let own = variance::exact(&call.context(model.seed), &functions.system, &points, x.nrows())?;
            variance.slice_mut(s![rows]).assign(&(own + row_squares(&functions.doubts(&call.engine, &points)?)));
            Ok(())
        })?;
        Ok(self.prediction(mean, variance))
    }

    fn prediction(&self, mean: Array1<f64>, variance: Array1<f64>) -> Prediction {
        let scale = self.model.signal_std();
        let noise_std = self.noise_variance().sqrt();
        let latent_std = variance.mapv_into(|variance| scale * variance.sqrt());
        Prediction {
            mean: self.model.in_units(mean),
            observed_std: latent_std.mapv(|std| std.hypot(noise_std)),
            latent_std,
            latent_std_error: 0.0,
        }
    }

    /// The mean alone, which is much quicker.
    pub fn predict_mean<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        let mut mean = Array1::zeros(x.nrows());
        self.in_chunks(self.functions(), x, usize::MAX, |call, rows, points| {
            mean.slice_mut(s![rows, NewAxis]).assign(&self.functions().mean(&call.engine, &points)?);
            Ok(())
        })?;
        Ok(self.model.in_units(mean))
    }

    /// Each summand's share of the mean, in the kernel's order: queries × summands. With the prior mean or the
    /// trend, they add up to the mean.
    pub fn predict_components<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        let functions = self.functions();
        let summands = self.structure().summands();
        let weights = functions.columns().outputs_of(&functions.weights);
        let term = Term::kernel(functions.system.points(), &weights);
        let mut out = Array2::zeros((x.nrows(), summands.len()));
        self.in_chunks(functions, x, functions.direct_rows(), |call, rows, points| {
            for (at, terms) in summands.iter().enumerate() {
                let part = functions.system.covariance.part(terms.clone());
                let share =
                    call.engine.run(functions.care().precision, |backend| product(backend, part, &points, term))?;
                out.slice_mut(s![rows.clone(), at..=at]).assign(&share);
            }
            Ok(())
        })?;
        Ok(out * self.model.signal_std())
    }

    /// The trend at each query, or without one the prior mean.
    pub fn predict_trend<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array1<f64>> {
        let points = self.model.conditioned.embedding.apply(self.model.read(x, "the query")?);
        Ok(self.model.in_units(match &self.functions().trend {
            Some((trend, coefficients)) => {
                trend.basis.times(&points, &coefficients.slice(s![.., ..1])).remove_axis(Axis(1))
            }
            None => Array1::zeros(points.len()),
        }))
    }

    /// The gradient of the mean in the inputs: queries × inputs. That of a level is zero, and
    /// fingerprint kernels have none.
    pub fn predict_gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        let functions = self.functions();
        let slopes = |engine: &Engine, points: &Points, _: &[u32]| functions.mean_slopes(engine, points);
        Ok(self.gradients(functions, x, 1, slopes)?.remove_axis(Axis(1)))
    }

    /// Those of the first `count` functions that `slopes` evaluates, in the user's units: queries × functions × inputs.
    pub(super) fn gradients<A: Copy + Into<f64>>(
        &self,
        functions: &Functions,
        x: &ArrayRef2<A>,
        count: usize,
        slopes: impl Fn(&Engine, &Points, &[u32]) -> Result<Array2<f64>>,
    ) -> Result<Array3<f64>> {
        let model = &*self.model;
        model.require_slopes("has no gradient; use a Matérn or RBF kernel for that")?;
        let values = x.nrows() as f64 * (count * self.inputs()) as f64;
        limits::check_memory(values, "these gradients", "evaluate fewer queries at a time")?;
        let mut out = Array3::zeros((x.nrows(), count, self.inputs()));
        self.in_chunks(
            functions,
            x,
            ((1 << 16) / count.max(1)).clamp(1, functions.direct_rows()),
            |call, rows, points| {
                let held = model.read(&x.slice(s![rows.clone(), ..]), "the query")?.coordinates;
                let found = gradients(&points, count, |at, chosen| slopes(&call.engine, at, chosen))?;
                for ((row, held), found) in rows.zip(held.rows()).zip(found.outer_iter()) {
                    for (function, own) in found.rows().into_iter().enumerate() {
                        out.slice_mut(s![row, function, ..]).assign(&model.conditioned.embedding.pull_back(held, &own));
                    }
                }
                Ok(())
            },
        )?;
        for &k in &model.data.coding.logs {
            let mut own = out.index_axis_mut(Axis(2), k);
            own /= &x.column(k).mapv(Into::into).insert_axis(Axis(1));
        }
        Ok(out * model.signal_std())
    }

    /// The exact joint covariance of the function's values at a modest number of queries.
    pub fn predict_covariance<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        limits::COVARIANCE_ROWS.check(x.nrows())?;
        let model = &*self.model;
        let call = self.runtime.strict().call(self.workload())?;
        let points = model.conditioned.embedding.apply(model.read(x, "the query")?);
        if points.len() == 0 {
            return Ok(Array2::zeros((0, 0)));
        }
        let mut covariance = variance::covariance(&call.context(model.seed), &self.functions().system, &points)?;
        let doubts = self.functions().doubts(&call.engine, &points)?;
        add_product(&mut covariance, 1.0, &doubts, &doubts.t());
        Ok(covariance * self.signal_variance())
    }
}
