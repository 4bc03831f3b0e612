//! The model of one outcome, on the scale that its transform gives it.

use ndarray::{Array1, Array2, ArrayRef2};

use super::knob;
use super::merit::Normal;
use super::space::Space;
use crate::error::Result;
use crate::front::maybe;
use crate::model::Outlook;
use crate::{Gp, Kernel, Posterior, Transform};

/// Up to this many rows, every forecast is exact and takes pending rows into account.
pub(super) const MOST_DENSE: usize = 1024;

pub(super) struct Surrogate {
    pub posterior: Posterior,
    outlook: Option<Outlook>,
    /// As [`Outcome::sign`](super::spec::Outcome::sign), if it is a goal.
    pub sign: Option<f64>,
    pub limits: Option<[f64; 2]>,
}

impl Surrogate {
    /// `base` has the seed, the device and the progress callback.
    pub fn fit(base: &Gp, space: &Space, x: &Array2<f64>, y: &Array1<f64>, transforms: bool) -> Result<Self> {
        let mut kernel = if space.inputs[0].fingerprints().is_some() { Kernel::tanimoto() } else { Kernel::matern52() };
        if knob("CAT", 0.0) > 0.0 {
            let names = |is: bool| -> Vec<String> {
                (0..space.inputs.len())
                    .filter(|&k| space.inputs[k].levels().is_some() == is)
                    .map(|k| format!("column_{}", k + 1))
                    .collect()
            };
            kernel = Kernel::matern52().with_columns(names(false)) * Kernel::categorical().with_columns(names(true));
        }
        let gp = maybe(base.clone().with_kernel(kernel), transforms.then_some(Transform::Auto), Gp::with_transform);
        let is_dense = y.len() <= MOST_DENSE;
        let posterior = maybe(gp, is_dense.then_some(0), Gp::with_samples).fit(x, y)?;
        let outlook = is_dense.then(|| Outlook::new(&posterior)).transpose()?;
        Ok(Self { posterior, outlook, sign: None, limits: None })
    }

    /// A value of the outcome on the model's scale. One that the transform cannot reach is infinite.
    pub fn scaled(&self, value: f64) -> f64 {
        let scaled = if value.is_finite() { self.posterior.link().warp.apply(value) } else { value };
        if scaled.is_nan() { f64::INFINITY.copysign(value) } else { scaled }
    }

    pub fn forecast(&self, x: &ArrayRef2<f64>) -> Result<Vec<Normal>> {
        if let Some(outlook) = &self.outlook {
            return outlook.at(x);
        }
        let found = self.posterior.latent().predict(x)?;
        Ok(found
            .mean
            .iter()
            .zip(&found.latent_std)
            .map(|(&mean, &std)| [mean, std.max(1e-7 * self.signal_std())])
            .collect())
    }

    pub fn signal_std(&self) -> f64 {
        self.posterior.signal_variance().sqrt()
    }

    /// Lowers the std around rows whose result is not known.
    pub fn believe(&mut self, x: &ArrayRef2<f64>) -> Result<()> {
        self.outlook.as_mut().map_or(Ok(()), |outlook| outlook.believe(x, knob("BELIEF", 0.1)))
    }

    /// The latent model, had these rows come out at their median.
    pub fn believing(&self, x: &ArrayRef2<f64>) -> Result<Posterior> {
        if x.nrows() == 0 {
            return Ok(self.posterior.latent());
        }
        let warp = self.posterior.link().warp;
        let medians = self.posterior.latent().predict_mean(x)?.mapv(|mean| warp.invert(mean));
        Ok(self.posterior.update(x, &medians)?.latent())
    }
}
