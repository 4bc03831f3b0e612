//! Cross-validation on the training rows.

use std::sync::Arc;

use ndarray::Array1;
use rand::seq::SliceRandom;

use super::posterior::Model;
use super::{Posterior, Prediction};
use crate::condition::variance::POOR_ERROR;
use crate::condition::{Conditioned, Prior, fit_sites, leave_one_out};
use crate::dense::DENSE_ROWS;
use crate::error::{Result, require};
use crate::likelihood::Normal;
use crate::random::Stream;

/// Samples that a large fold's standard deviations come from, if the model has none.
const SAMPLES: usize = 64;

/// What the model says of each training row when it has not seen it. Rows are in the order of [`Posterior::y`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let left_out = posterior.validate()?;
/// assert!(left_out.prediction.scores(&posterior.y())?.get("r2") > Some(0.9));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Validation {
    /// The mean.
    pub mean: Array1<f64>,
    /// The standard deviation of the row's measurement, with its own noise if it has one.
    pub observed_std: Array1<f64>,
    /// The estimated RMS relative error that sampling leaves in those: 0.02 is 2%. Zero where they are exact.
    pub error: f64,
    /// The same in full, with quantiles and densities.
    pub prediction: Prediction,
}

impl Validation {
    /// What to tell a user of its estimated error.
    #[doc(hidden)]
    pub fn warning(&self) -> Option<String> {
        let percent = 100.0 * self.error;
        (self.error > POOR_ERROR).then(|| {
            format!("each row's figures are uncertain by about {percent:.0}%; fit with more samples (four times as many halve that)")
        })
    }
}

impl Posterior {
    /// Builds the result from the latent function's distribution at each training row.
    fn validation(&self, latent: Vec<Normal>, error: f64) -> Validation {
        let predictives = latent.iter().zip(self.training_rows()).map(|(at, row)| at.predictive(row)).collect();
        let prediction = Prediction::new(self.warped(), predictives, error);
        Validation { mean: prediction.mean.clone(), observed_std: prediction.observed_std.clone(), error, prediction }
    }

    /// Leaves out each row in turn, with the hyperparameters kept and no new solve. It is exact for up to 4,096
    /// distinct rows, and beyond that it is estimated from the model's samples. Under a likelihood that is not
    /// Gaussian, the other rows keep the sites that they have.
    pub fn validate(&self) -> Result<Validation> {
        let Model { data, values, conditioned, seed, .. } = &*self.model;
        let call = self.runtime.strict().call(self.workload())?;
        let (cavities, error) = leave_one_out::of_all(&call.context(*seed), (conditioned, data, values))?;
        Ok(self.validation(cavities, error))
    }

    /// Deals the rows at random into folds, and predicts each from the others. The hyperparameters are kept,
    /// and each fold takes a solve, which must converge.
    pub fn validate_folds(&self, folds: usize, seed: u64) -> Result<Validation> {
        let rows = self.rows();
        require!(
            (2..=rows).contains(&folds),
            "{folds} folds were asked of {rows} rows; ask for at least 2, and at most one for each row"
        );
        let mut places = Vec::from_iter(0..rows);
        places.shuffle(&mut Stream::Folds.generator(seed, 0));
        let mut latent = vec![Normal::default(); rows];
        let mut error: f64 = 0.0;
        for fold in 0..folds {
            let (held, kept): (Vec<usize>, Vec<usize>) = (0..rows).partition(|&row| places[row] % folds == fold);
            let prediction = self.on_rows(&kept)?.predict(&self.inputs_of(&held))?;
            held.iter().zip(prediction.predictives).for_each(|(&row, at)| latent[row] = at.latent());
            error = error.hypot(prediction.latent_std_error / (folds as f64).sqrt());
        }
        Ok(self.validation(latent, error))
    }

    /// The latent function with these hyperparameters, given some of the rows.
    fn on_rows(&self, rows: &[usize]) -> Result<Self> {
        let Model { settings, values, seed, .. } = &*self.model;
        let call = self.runtime.strict().call(self.workload())?;
        let context = &call.context(*seed);
        let mut data =
            self.model.transformed_observations().select(&rows.iter().map(|&row| row as u32).collect::<Vec<_>>());
        let found = fit_sites(context, &mut data, values, None)?;
        let draws = if rows.len() <= DENSE_ROWS { 0 } else { self.functions().draws().max(SAMPLES) };
        let prior = Prior::draw(&data, values, Prior::features_for(draws), draws, *seed);
        let (conditioned, report) = Conditioned::new(context, &data, values, prior, None)?;
        let stop = if report.converged() { found.stop } else { report.stop };
        let report = context.options.accept(crate::report::Report { stop, ..report })?;
        Ok(Self {
            model: Arc::new(Model::new(data, settings.clone(), values.clone(), conditioned, report)),
            ..self.clone()
        })
    }
}
