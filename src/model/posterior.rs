//! A fitted model: what it holds, and how queries reach it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, OnceLock};

use ndarray::{Array, Array2, ArrayRef2, Dimension};
use serde::{Deserialize, Serialize};

use super::measured::MeasuredTarget;
use super::runtime::{Call, Runtime};
use super::together::{Joint, Member, Reduced};
use crate::backend::{Device, Workload};
use crate::condition::{Conditioned, Functions, Prior, Variance, leave_one_out};
use crate::error::{Result, invalid, require};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Family, Kernel, Leaf, Structure, Trend};
use crate::likelihood::Normal;
use crate::observations::Observations;
use crate::points::{Points, ranges};
use crate::progress::{Observer, Progress, Stage};
use crate::report::Report;
use crate::solver::{Context, Solver};
use crate::table::Schema;

/// A Gaussian process conditioned on data. It owns that data on the host, so it outlives a lost GPU.
/// Cloning it is cheap.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let posterior = Gp::default().fit(&x, &y)?;
/// let updated = posterior.update(&array![[10.5]], &array![-0.9])?;
/// assert_eq!(Posterior::from_bytes(&updated.to_bytes()?)?.rows(), 41);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Posterior {
    pub(crate) model: Arc<Model>,
    pub(crate) labels: Labels,
    pub(crate) runtime: Runtime,
    /// Whether it gives results on the latent scale, where that is not the target's.
    pub(crate) is_latent: bool,
}

/// A given or learned hyperparameter, from [`Posterior::hyperparameters`], or one of the
/// [`Posterior::trend_coefficients`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let posterior = Gp::new(Kernel::rbf() + Kernel::matern12()).fit(&x, &y)?;
/// let all = posterior.hyperparameters();
/// assert_eq!(all[0].name, "rbf_1.lengthscale[column_1]");
/// assert!(all[0].value > 0.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hyperparameter {
    /// Such as `lengthscale[time]` or `noise_variance`. Unless the kernel is one RBF or Matérn leaf on all inputs, a
    /// leaf's are named after its family and
    /// its place from 1, as in `periodic_3.period`.
    pub name: String,
    /// In the data's own units, on the latent scale.
    pub value: f64,
    /// Its standard error, from the likelihood's curvature. `None` if it was given or is on a bound, or with over 500
    /// hyperparameters. A positive one's is that of its logarithm times the value: half the value means a factor of e^½.
    pub std: Option<f64>,
}

pub(crate) struct Model {
    /// Gaussian rows. Where the target is not plain, `measured` has what was measured.
    pub data: Observations,
    pub measured: Option<MeasuredTarget>,
    pub settings: Settings,
    pub values: Hyperparameters,
    pub conditioned: Conditioned,
    pub refinement: usize,
    pub seed: u64,
    pub report: Report,
    pub variance: Variance,
    /// The samples that the stds of averages come from, once they have been drawn.
    pub further_samples: OnceLock<Vec<Functions>>,
    /// The least and the greatest training value of each coordinate, once they have been asked for.
    pub ranges: OnceLock<Vec<(f64, f64)>>,
    /// If it is one output of a larger process, `conditioned` is that process, and its rows are not those of `data`.
    pub joint: Option<Member<Joint>>,
    /// If it is a sum of principal components, every result comes from those. `conditioned` is the first's, for its sizes alone.
    pub reduced: Option<Member<Reduced>>,
}

/// Text that travels with a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Labels {
    pub inputs: Option<Vec<String>>,
    pub target: Option<String>,
    pub metadata: BTreeMap<String, String>,
    /// The schema that the other fields describe, cached on first use. `None` if it cannot be read.
    #[serde(skip)]
    pub schema: OnceLock<Option<Arc<Schema>>>,
}

impl Model {
    /// A model with a plain target and no refinement, whose seed is that of its prior draws.
    pub fn new(
        data: Observations,
        settings: Settings,
        values: Hyperparameters,
        conditioned: Conditioned,
        report: Report,
    ) -> Self {
        let seed = conditioned.functions.prior.seed;
        Self {
            data,
            measured: None,
            settings,
            values,
            conditioned,
            refinement: 0,
            seed,
            report,
            variance: Variance::default(),
            further_samples: OnceLock::new(),
            ranges: OnceLock::new(),
            joint: None,
            reduced: None,
        }
    }

    /// The unit σ that its functions' values are in.
    pub fn signal_std(&self) -> f64 {
        match (&self.joint, &self.reduced) {
            (Some(Member { of, target, .. }), _) => of.units[*target].scale * of.whole.signal_std(),
            (_, Some(_)) => 1.0,
            _ => self.values.signal_variance.sqrt(),
        }
    }

    /// What those values are counted from.
    pub fn origin(&self) -> f64 {
        match (&self.joint, &self.reduced) {
            (Some(Member { of, target, .. }), _) => {
                of.units[*target].origin + of.units[*target].scale * of.whole.origin()
            }
            (_, Some(_)) => 0.0,
            _ => self.values.prior_mean,
        }
    }

    /// [`Posterior::prior_mean`].
    pub fn prior_mean(&self) -> f64 {
        let trend = self.conditioned.functions.trend.as_ref().filter(|_| !self.is_together());
        self.values.prior_mean + self.signal_std() * trend.map_or(0.0, |trend| trend.1[(0, 0)])
    }

    /// The model that has all the rows that its functions are conditioned on.
    pub fn whole(&self) -> &Self {
        self.joint.as_ref().map_or(self, |member| &member.of.whole)
    }

    /// New draws from the prior, with this many features.
    pub fn prior(&self, features: usize, draws: usize, seed: u64) -> Prior {
        Prior::draw(&self.whole().data, &self.whole().values, features, draws, seed)
    }

    /// The distribution of f at some of its rows, each when it is left out, for a small share of a solve's cost.
    pub fn left_out(&self, context: &Context<'_>, rows: &[u32]) -> Result<Vec<Normal>> {
        match (&self.joint, &self.reduced) {
            (Some(member), _) => member.left_out(context, rows),
            (_, Some(member)) => member.left_out(context, rows),
            _ => leave_one_out::of_some(context, (&self.conditioned, &self.data, &self.values), rows),
        }
    }

    /// The rows of the best fidelity, if it has fidelities. Those alone say how good it is.
    pub fn best_rows(&self) -> Option<Vec<u32>> {
        let tasks = self.data.structure.fidelities()?;
        let each = (0..).zip(tasks.of_rows(&self.data.x.coordinates));
        Some(each.filter(|pair| pair.1 + 1 == tasks.len()).map(|pair| pair.0).collect())
    }

    /// Refuses a model of fingerprints, with the `consequence` of that.
    pub fn require_gradients(&self, consequence: &str) -> Result<()> {
        let mut families = self.data.structure.parts.iter().map(|part| part.family);
        families.find(|family| matches!(family, Family::Similarity(_))).map_or(Ok(()), |family| {
            Err(invalid!("the {} kernel compares fingerprints, so it {consequence}", family.name()))
        })
    }

    /// Converts function values from units of σ about the prior mean to the latent scale.
    pub fn in_units<D: Dimension>(&self, values: Array<f64, D>) -> Array<f64, D> {
        values * self.signal_std() + self.origin()
    }

    /// Checks a caller's queries, called `name` in messages, and copies them unscaled.
    pub fn read<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, name: &str) -> Result<Points> {
        let inputs = self.data.x.dims();
        require!(
            x.ncols() == inputs,
            "{name} has {} columns, and the model has {inputs} inputs; give the same inputs as for the fit",
            x.ncols()
        );
        let points = self.data.coding.hold(Points::read(x, self.data.structure.holds_counts(), name)?, name)?;
        self.data.structure.check(&points.coordinates, name)?;
        Ok(points)
    }

    /// Reads queries as [`Self::read`] does, and maps them to the kernel's coordinates.
    pub fn embed<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, name: &str) -> Result<Points> {
        Ok(self.conditioned.embedding.apply(self.read(x, name)?))
    }
}

impl Posterior {
    pub(crate) fn functions(&self) -> &Functions {
        &self.model.conditioned.functions
    }

    pub(crate) fn workload(&self) -> Workload {
        Workload {
            rows: self.model.whole().data.len(),
            inputs: self.inputs(),
            columns: self.functions().weights.ncols(),
        }
    }

    /// Hands `each` the scaled queries, a bounded number at a time.
    pub(crate) fn in_chunks<A: Copy + Into<f64>>(
        &self,
        functions: &Functions,
        x: &ArrayRef2<A>,
        most: usize,
        mut each: impl FnMut(&Call, Range<usize>, Points) -> Result<()>,
    ) -> Result<()> {
        let points = self.model.read(x, "the query")?;
        let call = self.runtime.strict().call(self.workload())?;
        for rows in ranges(points.len(), functions.chunk_rows(&call.engine).min(most)) {
            self.runtime.observer.tell(&Progress::new(Stage::Evaluating, rows.start as f64 / points.len() as f64))?;
            each(&call, rows.clone(), self.model.conditioned.embedding.apply(points.slice(rows)))?;
        }
        Ok(())
    }

    /// The number of observations.
    pub fn rows(&self) -> usize {
        self.model.data.y.len()
    }

    /// The number of inputs.
    pub fn inputs(&self) -> usize {
        self.model.data.x.dims()
    }

    /// A copy of the observations' inputs.
    pub fn x(&self) -> Array2<f64> {
        self.inputs_of(&Vec::from_iter(0..self.rows()))
    }

    /// The inputs of some observations.
    pub(crate) fn inputs_of(&self, rows: &[usize]) -> Array2<f64> {
        let data = &self.model.data;
        let mut x = Array2::zeros((rows.len(), self.inputs()));
        for (&row, mut out) in rows.iter().zip(x.rows_mut()) {
            out.assign(&ndarray::aview1(&data.x.dense_row(row)));
            data.coding.logs.iter().for_each(|&k| out[k] = out[k].exp());
        }
        x
    }

    /// The kernel, with every hyperparameter fixed at its given or learned value.
    pub fn kernel(&self) -> Kernel {
        let values = &self.model.values;
        Kernel::new(self.structure().fixed_at(&values.kernel, values.signal_variance))
    }

    /// The kernel as a report gives it. A simple one's lengthscales and variance stand apart, so it has only any angle.
    pub(crate) fn kernel_text(&self) -> String {
        let is_simple = self.structure().is_simple;
        let kernel = self.kernel().map(|leaf| {
            if is_simple {
                *leaf = Leaf { angle: leaf.angle.clone(), ..Leaf::new(leaf.family) };
            }
        });
        kernel.to_string()
    }

    /// The kernel's hyperparameters in its own order, and then `signal_variance`, `noise_variance` and `prior_mean`.
    /// A `dispersion` or an `extra_noise_variance` takes the noise variance's place.
    pub fn hyperparameters(&self) -> Vec<Hyperparameter> {
        let inputs = self.schema().unwrap_or_else(|_| Schema::numbered(self.inputs()).into()).input_names();
        let values = Hyperparameters { prior_mean: self.prior_mean(), ..self.model.values.clone() };
        let names = Hyperparameters::names(self.structure(), &inputs, self.model.target_options().noise_name());
        let stds = values.stds.iter().copied().chain(std::iter::repeat(None));
        let each = names.into_iter().zip(values.to_vec()).zip(stds);
        each.map(|((name, value), std)| Hyperparameter { name, value, std }).collect()
    }

    pub(crate) fn structure(&self) -> &Structure {
        &self.model.data.structure
    }

    /// The trend that was given, or that a search chose.
    pub fn trend(&self) -> Option<Trend> {
        self.structure().inputs.trend
    }

    /// The name of the input that is its fidelity, if it has one.
    pub fn fidelity(&self) -> Option<&str> {
        let structure = self.structure();
        structure.fidelities().map(|tasks| &*structure.inputs.owner(tasks.places.start).name)
    }

    /// The names of the longitude and the latitude, if the model is on the globe.
    pub fn sphere(&self) -> Option<[&str; 2]> {
        let inputs = &self.structure().inputs;
        inputs.sphere.map(|both| both.map(|k| &*inputs.owner(k).name))
    }

    /// Each input's lengthscale: in its own unit, on a log scale in that of its natural logarithm, and on the globe
    /// in km. Under an angle, two of them are along it and across it. It is empty unless the kernel is one RBF or Matérn leaf on all inputs; [`Posterior::kernel`] has any other's.
    pub fn lengthscales(&self) -> &[f64] {
        let structure = self.structure();
        if structure.is_simple { &self.model.values.kernel[structure.parts[0].lengthscales.clone()] } else { &[] }
    }

    /// σ², in the target's unit squared. Of a sum it is the total, and with a linear leaf its mean over the first fit's rows.
    pub fn signal_variance(&self) -> f64 {
        self.model.values.signal_variance
    }

    /// The shared noise variance, or the mean of the rows' own with any extra noise. Of Student's noise it is the square of the scale, and
    /// classes and counts have none. Like the other hyperparameters, it is on the latent scale.
    pub fn noise_variance(&self) -> f64 {
        match self.extra_noise_variance() {
            Some(extra) => self.model.transformed_observations().noise_or(extra).sum::<f64>() / self.rows() as f64,
            None if self.dispersion().is_some() => 0.0,
            None => self.model.values.noise_variance,
        }
    }

    /// What is added to each row's own noise variance, if that was asked for.
    pub fn extra_noise_variance(&self) -> Option<f64> {
        self.model.target_options().has_extra_noise.then_some(self.model.values.noise_variance)
    }

    /// The d of negative binomial counts, whose variance is μ + dμ² at the mean μ.
    pub fn dispersion(&self) -> Option<f64> {
        self.model.target_options().likelihood.model().has_dispersion().then_some(self.model.values.noise_variance)
    }

    /// The constant prior mean. Under a trend, it is that trend's mean over the distinct training rows.
    pub fn prior_mean(&self) -> f64 {
        self.model.prior_mean()
    }

    /// The record of the solve that gave this model.
    pub fn report(&self) -> &Report {
        &self.model.report
    }

    /// Sets where later work runs. A fitted model starts with its [`Gp`](crate::Gp)'s device, a loaded one with the default.
    #[must_use]
    pub fn with_device(mut self, device: Device) -> Self {
        self.runtime.device = Some(device);
        self
    }

    /// Sets the solver of later work: updates, more samples, exact variances and suggestions.
    #[must_use]
    pub fn with_solver(mut self, solver: Solver) -> Self {
        self.runtime.solver = solver.0;
        self
    }

    /// Sets the callback of later work, as [`Gp::with_progress`](crate::Gp::with_progress) does.
    #[must_use]
    pub fn with_progress(mut self, callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.runtime.observer = Observer::new(callback);
        self
    }

    /// Names the inputs, so that the command line can match a table's columns to them.
    /// Saving fails unless there is one name for each.
    #[must_use]
    pub fn with_input_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.labels.inputs = Some(names.into_iter().map(Into::into).collect());
        self.labels.schema.take();
        self
    }

    /// The inputs' names, if they were given.
    pub fn input_names(&self) -> Option<&[String]> {
        self.labels.inputs.as_deref()
    }

    /// Names the target.
    #[must_use]
    pub fn with_target_name(mut self, name: impl Into<String>) -> Self {
        self.labels.target = Some(name.into());
        self
    }

    /// The target's name, if it was given.
    pub fn target_name(&self) -> Option<&str> {
        self.labels.target.as_deref()
    }

    /// Attaches text that is saved with the model and kept by updates. Keys that start with `dualgp.` are reserved.
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.metadata.insert(key.into(), value.into());
        self.labels.schema.take();
        self
    }

    /// The text attached under this key.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.labels.metadata.get(key).map(String::as_str)
    }
}

impl std::fmt::Debug for Posterior {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Posterior");
        fields
            .field("rows", &self.rows())
            .field("kernel", &self.kernel().name())
            .field("hyperparameters", &self.model.values);
        fields.field("report", self.report()).finish_non_exhaustive()
    }
}
