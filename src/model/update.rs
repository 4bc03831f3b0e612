//! Adding observations to a fitted model.

use std::sync::Arc;

use ndarray::{ArrayRef1, ArrayRef2};

use super::Posterior;
use super::fit::check_targets;
use super::gp::mean_noise;
use super::job::Job;
use super::pipeline::run;
use super::posterior::Model;
use super::shared::Sharing;
use super::together::Gradients;
use crate::backend::Workload;
use crate::condition::Evidence;
use crate::error::{Result, require};
use crate::kernel::Setting;
use crate::likelihood::{check_exposures, check_weights};
use crate::limits;
use crate::observations::{check_groups, group_of};
use crate::table::Schema;

pub(super) const LATENT_VIEW: &str =
    "this is a model's latent view, which takes no measurements; update the model itself";

/// The options of [`Posterior::update_with`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let relearned = posterior.update_with(&array![[10.5]], &array![-0.9], &Update::new().with_relearn(true))?;
/// assert_ne!(relearned.lengthscales(), posterior.lengthscales());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Update {
    pub(super) noise_variances: Option<Vec<f64>>,
    pub(super) exposures: Option<Vec<f64>>,
    pub(super) weights: Option<Vec<f64>>,
    pub(super) groups: Option<Vec<f64>>,
    pub(super) gradients: Gradients,
    pub(super) relearn: bool,
}

impl Update {
    /// The options of a plain [`Posterior::update`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The new rows' known noise variances. A model whose rows have their own needs them.
    pub fn with_noise_variances(self, variances: impl IntoIterator<Item = f64>) -> Self {
        Self { noise_variances: Some(variances.into_iter().collect()), ..self }
    }

    /// The new rows' exposures. A model whose rows have them needs them.
    pub fn with_exposures(self, exposures: impl IntoIterator<Item = f64>) -> Self {
        Self { exposures: Some(exposures.into_iter().collect()), ..self }
    }

    /// The new rows' weights; by default 1.
    pub fn with_weights(self, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { weights: Some(weights.into_iter().collect()), ..self }
    }

    /// The new rows' groups, for a model that keeps them. By default the new rows are one further group.
    pub fn with_group(self, labels: impl IntoIterator<Item = impl ToString>) -> Self {
        self.with_group_keys(labels.into_iter().map(|label| group_of(&label.to_string())).collect())
    }

    pub(crate) fn with_group_keys(self, keys: Vec<f64>) -> Self {
        Self { groups: Some(keys), ..self }
    }

    /// The target's derivative in this input at each new row, or NaN. The first fit must have had some in that input.
    pub fn with_gradient(mut self, input: impl Into<String>, derivatives: impl IntoIterator<Item = f64>) -> Self {
        self.gradients.0.push((input.into(), derivatives.into_iter().collect()));
        self
    }

    /// Refuses lists that are not for this many rows.
    pub(super) fn check(&self, rows: usize) -> Result<()> {
        self.noise_variances.iter().try_for_each(|variances| mean_noise(variances, rows).map(drop))?;
        self.weights.iter().try_for_each(|weights| check_weights(weights, rows))?;
        self.groups.iter().try_for_each(|groups| check_groups(groups, rows))?;
        let fits = |(_, derivatives): &(String, Vec<f64>)| derivatives.len() == rows;
        require!(
            self.gradients.0.iter().all(fits),
            "a derivative needs a value or NaN for each of the {rows} new rows"
        );
        self.exposures
            .iter()
            .try_for_each(|exposures| check_exposures(crate::likelihood::Likelihood::Poisson, exposures, rows))
    }

    /// The options for a subset of the new rows.
    pub(super) fn on(&self, rows: &[usize]) -> Self {
        let pick = |all: &Vec<f64>| rows.iter().map(|&row| all[row]).collect();
        Self {
            noise_variances: self.noise_variances.as_ref().map(pick),
            exposures: self.exposures.as_ref().map(pick),
            weights: self.weights.as_ref().map(pick),
            groups: self.groups.as_ref().map(pick),
            gradients: self.gradients.on(rows),
            ..*self
        }
    }

    /// Learns again, from all rows, the hyperparameters that the first fit learned. Given ones stay fixed,
    /// and so does the structure that a search chose.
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
    ///
    /// One of a few correlated targets keeps the others' rows. One of many leaves its principal components, and is learned
    /// again alone; [`Posteriors::update_with`](crate::Posteriors::update_with) keeps them together.
    pub fn update_with<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
        options: &Update,
    ) -> Result<Self> {
        self.model.read(x, "x")?;
        check_targets(x.nrows(), y)?;
        if let Some(member) = &self.model.joint {
            require!(!self.is_latent, "{LATENT_VIEW}");
            options.check(y.len()).and(self.domain().check(y))?;
            return Ok(self.replaced(member.update(self, &x.mapv(Into::into), y, options)?));
        }
        self.with_rows(x, y, &options.clone().with_relearn(options.relearn || self.model.reduced.is_some()), true)
    }

    /// An update of a process whose rows are not the user's own, with no check or remark.
    pub(super) fn update_quietly(&self, x: &ArrayRef2<f64>, y: &ArrayRef1<f64>, options: &Update) -> Result<Self> {
        check_targets(x.nrows(), y)?;
        self.with_rows(x, y, options, false)
    }

    /// This model with functions of its own, which a sum of principal components does not have. That is learned again alone.
    pub(crate) fn alone(&self) -> Result<Self> {
        if self.model.reduced.is_none() {
            return Ok(self.clone());
        }
        let (x, y) = (ndarray::Array2::<f64>::zeros((0, self.inputs())), ndarray::Array1::zeros(0));
        let alone =
            Self { is_latent: false, ..self.clone() }.with_rows(&x, &y, &Update::new().with_relearn(true), false)?;
        Ok(Self { is_latent: self.is_latent, ..alone })
    }

    fn with_rows<A: Copy + Into<f64>>(
        &self,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
        options: &Update,
        remarks: bool,
    ) -> Result<Self> {
        let schema = self.schema()?;
        let job = self.extended(&schema, x, y, options)?;
        let mut job = Job { checks: job.checks && remarks, remarks, ..job };
        let call = self.runtime.call(Workload { rows: job.data.len(), ..self.workload() })?;
        if options.relearn && job.is_fixed() {
            job.keep = true;
            call.engine.note("every hyperparameter was given to the first fit, so none was learned again".into());
        }
        Ok(self.replaced(run(vec![job], Sharing::Nothing, &call)?.swap_remove(0)))
    }

    /// The job of this model with further rows.
    pub(super) fn extended<'a, A: Copy + Into<f64>>(
        &'a self,
        schema: &'a Schema,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
        options: &Update,
    ) -> Result<Job<'a>> {
        let model = &*self.model;
        let target_options = model.target_options();
        require!(!self.is_latent, "{LATENT_VIEW}");
        require!(
            !options.gradients.are_observed(),
            "the first fit had no gradients; omit them, or fit again with them"
        );
        if options.relearn { target_options } else { self.domain() }.check(y)?;
        let rows = self.rows() + y.len();
        limits::ROWS.check(rows)?;
        let mut data = model.measured_observations();
        let mut settings = model.settings.clone();
        let old_weights = data.weights.take();
        if let Some(variances) = &options.noise_variances {
            require!(
                data.noise.is_some() || (target_options.is_plain() && data.structure.noises().is_empty()),
                "this model's rows have no noise variances of their own; omit those of the new rows, or fit again with them for all"
            );
            mean_noise(variances, y.len())?;
            let shared = if data.has_extra_noise { 0.0 } else { self.noise_variance() };
            let all: Vec<f64> = data.noise_or(shared).chain(variances.iter().copied()).collect();
            if !data.has_extra_noise {
                settings.noise_variance = Setting::at(mean_noise(&all, rows)?);
            }
            data.noise = Some(all);
        } else {
            require!(
                data.noise.is_none(),
                "this model's rows have their own noise variances; give those of the new rows too"
            );
        }
        if let Some(exposures) = &options.exposures {
            check_exposures(target_options.likelihood, exposures, y.len())?;
            data.exposures.get_or_insert_with(|| vec![1.0; self.rows()]).extend(exposures);
        } else if target_options.likelihood.model().has_noise() {
            let new = self.relative_noise(x)?;
            data.relative_noise =
                data.relative_noise.filter(|_| !options.relearn).map(|old| old.into_iter().chain(new).collect());
        } else {
            require!(data.exposures.is_none(), "this model's rows have exposures; give those of the new rows too");
        }
        options.weights.iter().try_for_each(|weights| check_weights(weights, y.len()))?;
        if old_weights.is_some() || options.weights.is_some() {
            let [old, new] = [(old_weights, self.rows()), (options.weights.clone(), y.len())];
            data.weights =
                Some([old, new].into_iter().flat_map(|(weights, rows)| weights.unwrap_or(vec![1.0; rows])).collect());
        }
        options.groups.iter().try_for_each(|groups| check_groups(groups, y.len()))?;
        require!(
            data.groups.is_some() || options.groups.is_none(),
            "this model's rows have no groups; omit those of the new rows, or fit again with them for all"
        );
        if let Some(groups) = &mut data.groups {
            // No label has a key above 1.
            groups.extend(options.groups.clone().unwrap_or(vec![rows as f64; y.len()]));
        }
        data.x.append(&model.read(x, "x")?);
        data.y.extend(y);
        Ok(Job {
            data,
            target_options,
            schema,
            target: self.target_name(),
            settings,
            samples: self.functions().draws(),
            refinement: model.refinement,
            seed: model.seed,
            searches: false,
            is_warp_open: false,
            open: None,
            chosen: None,
            gaps: None,
            evidence: Evidence::Quick,
            checks: options.relearn,
            remarks: true,
            measured: None,
            earlier: Some(model),
            keep: !options.relearn,
        })
    }

    /// This posterior's labels and runtime, with the updated model.
    pub(super) fn replaced(&self, model: Model) -> Self {
        let mut labels = self.labels.clone();
        // Where a new level lies depends on the lengthscales.
        labels.schema.take();
        Self { model: Arc::new(model), labels, ..self.clone() }.with_solver(self.runtime.solver.auxiliary().into())
    }
}
