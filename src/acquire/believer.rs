//! A small model's exact latent mean and std, as they will be once more rows have been measured.
//!
//! This is the kriging believer heuristic: a pending row is assigned its predicted mean, which leaves the mean as it
//! is, and lowers the std around it (Ginsbourger, Le Riche and Carraro 2010).

use ndarray::{Array1, Array2, ArrayRef2, Axis, s};

use crate::backend::Host;
use crate::dense::{Cholesky, multiply};
use crate::error::{Result, invalid};
use crate::model::Posterior;
use crate::points::Points;

/// The least noise of a pending row, over the signal variance. It keeps the matrix positive definite when two are
/// close.
const LEAST_NOISE: f64 = 1e-10;

pub(crate) struct KrigingBeliever {
    posterior: Posterior,
    /// The measured rows, and then the pending ones.
    points: Points,
    noise: Vec<f64>,
    factor: Cholesky,
    /// L⁻¹y of the measured rows. The entries of pending rows would be zero, and are not stored.
    whitened: Array1<f64>,
}

fn factor(posterior: &Posterior, points: &Points, noise: &[f64]) -> Result<Cholesky> {
    let covariance = posterior.functions().system.covariance;
    Cholesky::new(Host::Tuned.noisy_gram(covariance, points, noise.iter().copied()))
        .ok_or_else(|| invalid!("the rows lie too close together to be told apart; round the inputs"))
}

impl KrigingBeliever {
    pub fn new(posterior: &Posterior) -> Result<Self> {
        let functions = posterior.functions();
        let points = Points::clone(functions.system.points());
        let noise = functions.system.noise.to_vec();
        let factor = factor(posterior, &points, &noise)?;
        let mut whitened = functions.columns().outputs_of(&posterior.model.conditioned.rhs).to_owned();
        factor.whiten(&mut whitened);
        Ok(Self { posterior: posterior.clone(), points, noise, factor, whitened: whitened.column(0).to_owned() })
    }

    /// Adds rows that will be measured with this share of the model's noise.
    pub fn add_pending(&mut self, x: &ArrayRef2<f64>, share: f64) -> Result<()> {
        let noise = share * self.posterior.noise_variance() / self.posterior.signal_variance();
        self.points.append(&self.posterior.model.embed(x, "an experiment")?);
        self.noise.resize(self.points.len(), noise.max(LEAST_NOISE));
        self.factor = factor(&self.posterior, &self.points, &self.noise)?;
        Ok(())
    }

    /// The embedded queries, and L⁻¹ times their covariances with the rows.
    fn whitened(&self, x: &ArrayRef2<f64>) -> Result<(Points, Array2<f64>)> {
        let queries = self.posterior.model.embed(x, "an experiment")?;
        let mut cross =
            Host::Tuned.gram(self.posterior.functions().system.covariance, &queries, &self.points).reversed_axes();
        self.factor.whiten(&mut cross);
        Ok((queries, cross))
    }

    /// How much a measurement at each query would lower the mean variance at the `reference` points, over the signal
    /// variance (Cohn 1996).
    pub fn variance_reductions(&self, x: &ArrayRef2<f64>, reference: &ArrayRef2<f64>) -> Result<Vec<f64>> {
        let covariance = self.posterior.functions().system.covariance;
        let ((queries, cross), (others, theirs)) = (self.whitened(x)?, self.whitened(reference)?);
        let between = Host::Tuned.gram(covariance, &queries, &others) - multiply(&cross.t(), &theirs);
        let noise = (self.posterior.noise_variance() / self.posterior.signal_variance()).max(LEAST_NOISE);
        let each = between.rows().into_iter().zip(cross.columns()).enumerate().map(|(i, (between, column))| {
            let variance = (covariance.variance(&queries, i) - column.dot(&column)).max(0.0);
            between.dot(&between) / between.len() as f64 / (variance + noise)
        });
        Ok(each.collect())
    }

    /// Each query's mean and std.
    pub fn at(&self, x: &ArrayRef2<f64>) -> Result<Vec<[f64; 2]>> {
        let model = &*self.posterior.model;
        let covariance = self.posterior.functions().system.covariance;
        let (queries, cross) = self.whitened(x)?;
        let each = cross.axis_iter(Axis(1)).enumerate().map(|(i, column)| {
            let mean = column.slice(s![..self.whitened.len()]).dot(&self.whitened);
            let variance = (covariance.variance(&queries, i) - column.dot(&column)).max(1e-14);
            [model.values.prior_mean + model.signal_std() * mean, model.signal_std() * variance.sqrt()]
        });
        Ok(each.collect())
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, array};

    use super::*;
    use crate::{Gp, Kernel};

    #[test]
    fn believing_is_an_update_with_the_mean() {
        let x = Array2::from_shape_fn((300, 2), |(i, k)| ((i % 290 * (3 + 4 * k)) as f64).sin());
        let y = x.map_axis(Axis(1), |row| 5.0 + (3.0 * row[0]).sin() * row[1]);
        let model = Gp::new(Kernel::matern52()).with_noise_variance(0.01).fit(&x, &y).unwrap();
        let pending = array![[1.5, 0.2], [-1.3, 1.4]];
        let queries = array![[1.4, 0.3], [0.0, 0.1], [-2.0, 2.0]];
        let mut believer = KrigingBeliever::new(&model).unwrap();
        let first = pending.slice(s![..1, ..]);
        let [before, after] = [&model, &model.update(&first, &array![5.0]).unwrap()]
            .map(|model| model.predict(&queries).unwrap().latent_std.pow2().sum() / 3.0 / model.signal_variance());
        assert!((believer.variance_reductions(&first, &queries).unwrap()[0] / (before - after) - 1.0).abs() < 1e-5);
        believer.add_pending(&pending, 1.0).unwrap();
        let wanted = model.update(&pending, &model.predict_mean(&pending).unwrap()).unwrap().predict(&queries).unwrap();
        for (i, [mean, std]) in believer.at(&queries).unwrap().into_iter().enumerate() {
            assert!((mean - wanted.mean[i]).abs() < 1e-5, "{mean} against {}", wanted.mean[i]);
            assert!((std / wanted.latent_std[i] - 1.0).abs() < 1e-5, "{std} against {}", wanted.latent_std[i]);
        }
    }
}
