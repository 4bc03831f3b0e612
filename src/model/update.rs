//! Adding observations to a fitted model.

use std::sync::Arc;

use ndarray::{ArrayRef1, ArrayRef2};

use super::Posterior;
use super::fit::{Job, check_targets};
use super::gp::mean_noise;
use crate::backend::Workload;
use crate::error::{Result, require};
use crate::kernel::Setting;
use crate::limits;

/// The options of [`Posterior::update_with`].
#[derive(Clone, Debug, Default)]
pub struct Update {
    noise_variances: Option<Vec<f64>>,
    relearn: bool,
}

impl Update {
    /// The options of a plain [`Posterior::update`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The new rows' known noise variances. A model whose rows have their own needs them.
    #[must_use]
    pub fn with_noise_variances(self, variances: impl IntoIterator<Item = f64>) -> Self {
        Self { noise_variances: Some(variances.into_iter().collect()), ..self }
    }

    /// Learns again, from all rows, the hyperparameters that the first fit learned. Given ones stay fixed,
    /// and so does the structure that a search chose.
    #[must_use]
    pub fn with_relearn(self, relearn: bool) -> Self {
        Self { relearn, ..self }
    }
}

impl Posterior {
    /// This model with more observations. Hyperparameters and prior draws are kept, and the solve
    /// starts from the present weights.
    pub fn update<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, y: &ArrayRef1<f64>) -> Result<Self> {
        self.update_with(x, y, &Update::new())
    }

    /// [`Posterior::update`] with options.
    pub fn update_with<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
        options: &Update,
    ) -> Result<Self> {
        let model = &*self.model;
        let rows = self.rows() + y.len();
        limits::ROWS.check(rows)?;
        let new = model.read(x, "x")?;
        check_targets(new.len(), y)?;
        let mut data = model.data.clone();
        let mut settings = model.settings.clone();
        if let Some(variances) = &options.noise_variances {
            mean_noise(variances, y.len())?;
            let all: Vec<f64> = data.noise_or(self.noise_variance()).chain(variances.iter().copied()).collect();
            (settings.noise_variance, data.noise) = (Setting::at(mean_noise(&all, rows)?), Some(all));
        } else {
            require!(
                data.noise.is_none(),
                "this model's rows have their own noise variances; give those of the new rows too"
            );
        }
        data.x.append(&new);
        data.y.extend(y);

        let call = self.runtime.call(Workload { rows, ..self.workload() })?;
        let keep = !options.relearn || settings.fixed(&data.structure).is_some();
        if keep && options.relearn {
            call.engine.note("every hyperparameter was given to the first fit, so none was learned again".into());
        }
        let schema = self.schema()?;
        let target = self.target_name();
        let job = Job {
            data,
            schema: &schema,
            target,
            settings,
            samples: self.functions().draws(),
            refinement: model.refinement,
            seed: model.seed,
            searches: false,
        };
        let model = Arc::new(job.run(&call, Some(model), keep)?);
        let mut labels = self.labels.clone();
        // Where a new level lies depends on the lengthscales.
        labels.schema.take();
        Ok(Self { model, labels, runtime: self.runtime.clone() }.with_solver(self.runtime.solver.auxiliary().into()))
    }
}
