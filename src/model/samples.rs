//! Posterior function samples.

use std::sync::Arc;

use ndarray::{Array1, Array2, Array3, ArrayRef2, s};

use rayon::prelude::*;

use super::posterior::Model;
use super::{Posterior, together};
use crate::backend::Workload;
use crate::condition::{Functions, Prior, draw};
use crate::error::{Result, require};
use crate::likelihood::{Predictive, check_exposures};
use crate::limits;
use crate::random::{mix, uniform};
use crate::storage::Writer;

/// Functions drawn from a posterior. Each gives the same values wherever and whenever it is evaluated.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let samples = posterior.draw_samples(8, 0)?;
/// assert_eq!(samples.evaluate(&array![[1.0], [2.0]])?.dim(), (2, 8));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Samples {
    pub(super) posterior: Posterior,
    /// One, or one for each principal component.
    pub(super) functions: Vec<Arc<Functions>>,
}

impl Posterior {
    /// The samples that were drawn with the fit, and that are saved with the model.
    pub fn samples(&self) -> Samples {
        let own = |model: &Model| model.conditioned.functions.clone();
        let of_components =
            self.model.reduced.as_ref().map(|member| member.of.components.iter().map(|model| own(model)).collect());
        Samples { posterior: self.clone(), functions: of_components.unwrap_or_else(|| vec![own(&self.model)]) }
    }

    /// New samples, independent of the model's own, for the price of one solve. It must converge. Under one count and
    /// seed, the samples of correlated targets are joint ones, as their own are.
    pub fn draw_samples(&self, count: usize, seed: u64) -> Result<Samples> {
        require!(count > 0, "no samples were asked for; ask for at least one");
        limits::COLUMNS.check(count)?;
        let draw = || self.draw(count, Prior::features_for(count), mix(seed, 0));
        let functions = match (&self.model.joint, &self.model.reduced) {
            (Some(member), _) => vec![member.of.latest.get("draws", mix(seed, count as u64), draw)?],
            (_, Some(member)) => member.draw(self, count, seed)?,
            _ => vec![Arc::new(draw()?)],
        };
        Ok(Samples { posterior: self.clone(), functions })
    }

    pub(crate) fn draw(&self, count: usize, features: usize, seed: u64) -> Result<Functions> {
        let call = self.runtime.strict().call(Workload { columns: count, ..self.workload() })?;
        limits::check_memory(
            3.0 * (features * count) as f64,
            &format!("a prior of {count} samples"),
            "draw fewer at a time",
        )?;
        let seed = mix(seed, self.model.whole().data.digest());
        let prior = self.model.prior(features, count, seed);
        Ok(draw(&call.context(seed), &self.model.conditioned, prior)?.0)
    }
}

impl Samples {
    /// A model file whose own samples are these. It serves for nothing else.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if self.posterior.model.is_together() {
            return together::writer(std::slice::from_ref(&self.posterior), Some(&self.functions))
                .map(Writer::into_bytes);
        }
        let rhs = Array2::zeros(self.functions[0].weights.dim());
        self.posterior.writer_with(&self.functions[0], &rhs).map(Writer::into_bytes)
    }

    /// The number of functions.
    pub fn len(&self) -> usize {
        self.functions[0].draws()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The functions' values, without noise: queries × samples. Each is the mean of a measurement, were the sample true.
    pub fn evaluate<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        let mut out = self.latent(x)?;
        let warped = self.posterior.warped();
        if !warped.is_linear() {
            let noise = self.posterior.relative_noise(x)? * self.posterior.noise_variance();
            Vec::from_iter(out.rows_mut().into_iter().zip(noise))
                .into_par_iter()
                .for_each(|(mut row, noise)| row.mapv_inplace(|latent| warped.value(latent, noise, 1.0)));
        }
        Ok(out)
    }

    /// Simulated measurements: queries × samples. Each value has a noise of its own, or is a class or a count, drawn from
    /// this seed. Counts are for an exposure of 1.
    pub fn observed<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, seed: u64) -> Result<Array2<f64>> {
        self.observed_with(x, None, seed)
    }

    /// [`Self::observed`], with an exposure for each query.
    #[doc(hidden)]
    pub fn observed_with<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        exposures: Option<&[f64]>,
        seed: u64,
    ) -> Result<Array2<f64>> {
        let (model, warped) = (&*self.posterior.model, self.posterior.warped());
        exposures.iter().try_for_each(|exposures| check_exposures(warped.likelihood, exposures, x.nrows()))?;
        let (mut out, noise) = match &model.reduced {
            // Each component's noise is common to all targets.
            Some(member) => {
                let noisy = member.of_samples(self, ("observed", x, seed), |samples| samples.observed(x, seed))?;
                (noisy + member.sample_offsets(self)?, Array1::from_elem(x.nrows(), member.own_noise()))
            }
            None => (self.latent(x)?, self.posterior.noise_at(x)?),
        };
        let prior = &self.functions[0].prior;
        let seed = mix(seed, prior.seed ^ prior.turn as u64);
        let seed = if model.is_together() { mix(seed, model.target() as u64) } else { seed };
        Vec::from_iter(out.rows_mut()).into_par_iter().enumerate().for_each(|(row, mut values)| {
            let (key, exposure) = (mix(seed, row as u64), exposures.map_or(1.0, |exposures| exposures[row]));
            for (sample, value) in values.indexed_iter_mut() {
                let at = Predictive { mean: *value, std: 0.0, noise: noise[row], exposure };
                *value = warped.quantile(at, uniform(mix(key, sample as u64)));
            }
        });
        Ok(out)
    }

    /// The values on the latent scale.
    fn latent<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array2<f64>> {
        limits::check_memory(
            x.nrows() as f64 * self.len() as f64,
            "these sample values",
            "evaluate fewer queries at a time",
        )?;
        if let Some(member) = &self.posterior.model.reduced {
            return Ok(member.of_samples(self, ("samples", x, 0), |samples| samples.latent(x))?
                + member.sample_offsets(self)?);
        }
        let mut out = Array2::zeros((x.nrows(), self.len()));
        self.posterior.in_chunks(&self.functions[0], x, usize::MAX, |call, rows, points| {
            out.slice_mut(s![rows, ..]).assign(&self.functions[0].samples(&call.engine, &points)?);
            Ok(())
        })?;
        Ok(self.posterior.model.in_units(out))
    }

    /// The functions' gradients in the inputs: queries × samples × inputs.
    pub fn gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array3<f64>> {
        if let Some(member) = &self.posterior.model.reduced {
            self.posterior.require_linear("gradients")?;
            return member.of_samples(self, ("sample gradients", x, 0), |samples| samples.gradient(x));
        }
        let functions = &self.functions[0];
        self.posterior.gradients(functions, x, [self.len(), usize::MAX], |call, at, chosen| {
            functions.sample_derivatives(&call.engine, at, chosen)
        })
    }
}

impl std::fmt::Debug for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Samples").field("len", &self.len()).finish_non_exhaustive()
    }
}
