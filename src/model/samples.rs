//! Posterior function samples.

use std::sync::Arc;

use ndarray::{Array2, Array3, ArrayRef2, s};

use rayon::prelude::*;

use super::Posterior;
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
    posterior: Posterior,
    functions: Arc<Functions>,
}

impl Posterior {
    /// The samples that were drawn with the fit, and that are saved with the model.
    pub fn samples(&self) -> Samples {
        Samples { posterior: self.clone(), functions: self.model.conditioned.functions.clone() }
    }

    /// New samples, independent of the model's own, for the price of one solve. It must converge.
    pub fn draw_samples(&self, count: usize, seed: u64) -> Result<Samples> {
        require!(count > 0, "no samples were asked for; ask for at least one");
        limits::COLUMNS.check(count)?;
        Ok(Samples {
            posterior: self.clone(),
            functions: Arc::new(self.draw(count, Prior::features_for(count), mix(seed, 0))?),
        })
    }

    pub(crate) fn draw(&self, count: usize, features: usize, seed: u64) -> Result<Functions> {
        let call = self.runtime.strict().call(Workload { columns: count, ..self.workload() })?;
        let data = &self.model.data;
        limits::check_memory(
            3.0 * (features * count) as f64,
            &format!("a prior of {count} samples"),
            "draw fewer at a time",
        )?;
        let seed = mix(seed, data.digest());
        let prior = Prior::draw(data, &self.model.values, features, count, seed);
        Ok(draw(&call.context(seed), &self.model.conditioned, prior)?.0)
    }
}

impl Samples {
    /// A model file whose own samples are these. It serves for nothing else.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let rhs = Array2::zeros(self.functions.weights.dim());
        self.posterior.writer(&self.functions, &rhs).map(Writer::into_bytes)
    }

    /// The number of functions.
    pub fn len(&self) -> usize {
        self.functions.draws()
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
        let (warped, noise) = (self.posterior.warped(), self.posterior.noise_at(x)?);
        exposures.iter().try_for_each(|exposures| check_exposures(warped.likelihood, exposures, x.nrows()))?;
        let mut out = self.latent(x)?;
        let seed = mix(seed, self.functions.prior.seed ^ self.functions.prior.turn as u64);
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
        let mut out = Array2::zeros((x.nrows(), self.len()));
        self.posterior.in_chunks(&self.functions, x, usize::MAX, |call, rows, points| {
            out.slice_mut(s![rows, ..]).assign(&self.functions.samples(&call.engine, &points)?);
            Ok(())
        })?;
        Ok(self.posterior.model.in_units(out))
    }

    /// The functions' gradients in the inputs: queries × samples × inputs.
    pub fn gradient<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>) -> Result<Array3<f64>> {
        let functions = &self.functions;
        self.posterior
            .gradients(functions, x, self.len(), |engine, at, chosen| functions.sample_derivatives(engine, at, chosen))
    }
}

impl std::fmt::Debug for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Samples").field("len", &self.len()).finish_non_exhaustive()
    }
}
