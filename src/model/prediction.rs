//! Means, standard deviations, gradients and covariances at query points.

use ndarray::{Array1, Array2, ArrayRef2, ArrayViewMut3, Axis, NewAxis, s};

use super::Posterior;
use crate::error::{Result, require};
use crate::inference::{gradients, variance};
use crate::limits;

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
        // Each query costs a small factorisation, which on the host takes about a millisecond.
        self.in_chunks(functions, x, 1024, |call, rows, points| {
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
            variance.slice_mut(s![rows]).assign(&variance::exact(
                &call.context(model.seed),
                &functions.system,
                &points,
                x.nrows(),
            )?);
            Ok(())
        })?;
        Ok(self.prediction(mean, variance))
    }

    fn prediction(&self, mean: Array1<f64>, variance: Array1<f64>) -> Prediction {
        let scale = self.model.signal_std();
        let noise_std = self.noise_variance().sqrt();
        let latent_std = variance.mapv_into(|variance| scale * variance.sqrt());
        Prediction {
            mean: mean * scale + self.prior_mean(),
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
        Ok(mean * self.model.signal_std() + self.prior_mean())
    }

    /// The gradient of the mean in the inputs: queries × inputs. That of a level code is zero, and
    /// fingerprint kernels have none.
    pub fn predict_gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        let units = self.gradient_units()?;
        let functions = self.functions();
        let mut out = Array2::zeros((x.nrows(), self.inputs()));
        self.in_chunks(functions, x, usize::MAX, |call, rows, points| {
            let found = gradients(&points, 1, |at, chosen| functions.kernel_slopes(&call.engine, at, chosen))?;
            out.slice_mut(s![rows, ..]).assign(&found.index_axis(Axis(1), 0));
            Ok(())
        })?;
        self.divide_logged(x, out.view_mut().insert_axis(Axis(1)));
        Ok(out * units)
    }

    /// What turns a gradient in scaled coordinates into the user's units.
    pub(super) fn gradient_units(&self) -> Result<Array1<f64>> {
        Ok(self.model.signal_std() / self.model.jacobian("has no gradient; use a Matérn or RBF kernel for that")?)
    }

    /// Turns gradients in the logarithms of inputs into those in the inputs: queries × functions × inputs.
    pub(super) fn divide_logged<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, mut gradients: ArrayViewMut3<'_, f64>) {
        for &k in &self.model.data.coding.logs {
            let mut own = gradients.index_axis_mut(Axis(2), k);
            own /= &x.column(k).mapv(Into::into).insert_axis(Axis(1));
        }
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
        Ok(variance::covariance(&call.context(model.seed), &self.functions().system, &points)? * self.signal_variance())
    }
}
