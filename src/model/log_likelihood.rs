//! The log marginal likelihood as a function, for a caller's own sampler, optimiser or mean.

use ndarray::{Array1, ArrayRef1, ArrayRef2};

use super::Gp;
use super::fit::check_targets;
use crate::error::{Result, refuse, require};
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Embedding, Role, Setting};
use crate::learn::{Rows, has_idle_variance};
use crate::points::Points;
use crate::solver::{Algorithm, NOISE_FLOOR};
use crate::state_space::time_input;
use crate::table::{Encoder, Schema, Table};

/// log p(y) on fixed inputs, as a function of y and of the hyperparameters that a [`Gp`] leaves free. No prior is added.
///
/// It is exact for a kernel that the state-space solver takes, and for any other on up to 4,096 rows or under
/// [`Solver::cholesky`](crate::Solver::cholesky). Otherwise it is Vecchia's estimate, and [`Evaluation::is_exact`] says so.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let likelihood = LogLikelihood::new(&Gp::new(Kernel::matern32()).with_prior_mean(0.0), &x)?;
/// assert_eq!(likelihood.names(), ["lengthscale[column_1]", "signal_variance", "noise_variance"]);
/// let found = likelihood.with_gradient(&[0.1, 1.0, 0.01], &y)?;
/// assert!(found.is_exact && found.gradient[0] > 0.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LogLikelihood {
    embedding: Embedding,
    /// The rows, in order of time if they are a series. `order` then has the caller's number of each, unless that is the same.
    x: Points,
    order: Vec<u32>,
    /// Each row's known noise variance. The shared one is added to it.
    known_noise: Option<Vec<f64>>,
    /// In the order of [`Hyperparameters::to_vec`].
    settings: Vec<Setting>,
    free: Vec<usize>,
    names: Vec<String>,
    algorithm: Algorithm,
}

/// A [`LogLikelihood`] at one point.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// The log likelihood. It is −∞ where a hyperparameter is outside its bounds, or is not positive and must be.
    pub value: f64,
    /// Whether it is exact, and not an estimate.
    pub is_exact: bool,
    /// The derivative in each free hyperparameter, in its own unit. It is empty unless it was asked for.
    pub gradient: Array1<f64>,
    /// The derivative in each target, likewise. That in the values of a mean function is its negative.
    pub y_gradient: Array1<f64>,
}

impl LogLikelihood {
    /// The likelihood of this prior's kernel, noise and prior mean, on these inputs.
    pub fn new<A: Copy + Into<f64>>(gp: &Gp, x: &ArrayRef2<A>) -> Result<Self> {
        gp.require_no_table()?;
        Self::on(gp, &gp.schema(x.ncols()), gp.read(x, "x")?)
    }

    /// [`LogLikelihood::new`], with a table's columns as the inputs.
    pub fn of_table(gp: &Gp, inputs: &Table<'_>) -> Result<Self> {
        let mut reading = gp.reading.clone();
        reading.categorical.extend(gp.kernel.categories());
        let schema = Schema { counts: gp.kernel.takes_counts(), ..inputs.schema(&reading)? };
        let rows = inputs.encode(Encoder::training(schema, false), None)?;
        if let Some(column) = rows.schema.columns.iter().find(|column| column.fill.is_some()) {
            refuse!("'{}' has empty cells; leave those rows out of the inputs and of y", column.name);
        }
        Self::on(&gp.clone().describing(rows.schema.clone(), &[]), &rows.schema, gp.read(&rows.x, "x")?)
    }

    fn on(gp: &Gp, schema: &Schema, x: Points) -> Result<Self> {
        let algorithm = gp.runtime.solver.algorithm;
        let options = crate::likelihood::TargetOptions { has_extra_noise: false, ..gp.target_options };
        require!(
            options.is_plain() && gp.trend.is_none() && gp.weights.is_none() && !gp.auto && !gp.kernel.is_auto(),
            "a log likelihood takes a named kernel, Gaussian noise and a constant mean; omit auto, the likelihood, the transform, the varying noise, the weights and the trend, and subtract any mean of your own from y"
        );
        require!(
            matches!(algorithm, Algorithm::Auto | Algorithm::Cholesky | Algorithm::StateSpace),
            "the {algorithm} solver gives no determinant; choose auto, state-space or cholesky"
        );
        let n = x.len();
        require!(n > 0, "there are no rows; give at least one");
        let job = gp.job(schema, x, vec![0.0; n])?;
        let (data, structure) = (&job.data, &job.data.structure);
        let of_kernel = structure.hyperparameters.iter().map(|of| match &of.setting {
            Setting::Free if of.role == Role::Variance && has_idle_variance(structure, of.leaf) => Setting::at(1.0),
            setting => setting.clone(),
        });
        let has_extra = gp.target_options.has_extra_noise;
        let shared = if data.noise.is_some() && !has_extra { Setting::at(0.0) } else { job.settings.noise_variance };
        let settings = Vec::from_iter(of_kernel.chain([structure.signal_variance(), shared, job.settings.prior_mean]));
        require!(
            !structure.shares_lengthscale(),
            "a log likelihood has a lengthscale for each input; omit shared, and give them one value"
        );
        let free = Vec::from_iter((0..settings.len()).filter(|&at| settings[at].fixed().is_none()));
        let names = Hyperparameters::names(structure, &schema.input_names(), gp.target_options.noise_name());
        let mut order = Vec::from_iter(0..n as u32);
        if let Some(times) = time_input(structure).filter(|&k| k < data.x.dims()).map(|k| data.x.coordinates.column(k))
        {
            order.sort_by(|&a, &b| times[a as usize].total_cmp(&times[b as usize]));
        }
        let sorted = data.select(&order);
        Ok(Self {
            embedding: Embedding::new(structure, &data.x, Vec::new()),
            x: sorted.x,
            order: if order.is_sorted() { Vec::new() } else { order },
            known_noise: sorted.noise,
            names: free.iter().map(|&at| names[at].clone()).collect(),
            settings,
            free,
            algorithm,
        })
    }

    /// The free hyperparameters, in the order that they are taken in. They are named as in
    /// [`Posterior::hyperparameters`](crate::Posterior::hyperparameters). Of the variances in a product, only one is free.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The value at these hyperparameters, in their own units.
    pub fn evaluate(&self, hyperparameters: &[f64], y: &ArrayRef1<f64>) -> Result<Evaluation> {
        self.at(hyperparameters, y, false)
    }

    /// The value with its derivatives, which take a few times as long.
    pub fn with_gradient(&self, hyperparameters: &[f64], y: &ArrayRef1<f64>) -> Result<Evaluation> {
        self.at(hyperparameters, y, true)
    }

    /// All the hyperparameters, unless one of these is outside its domain.
    fn values(&self, given: &[f64]) -> Result<Option<Hyperparameters>> {
        let structure = &self.embedding.structure;
        require!(
            given.len() == self.free.len(),
            "{} hyperparameters were given, and {} are free; give one for each of: {}",
            given.len(),
            self.free.len(),
            self.names.join(", ")
        );
        let mut all = Vec::from_iter(self.settings.iter().map(|setting| setting.clamp(0.0)));
        let mut is_inside = true;
        for ((&at, &value), name) in self.free.iter().zip(given).zip(&self.names) {
            require!(!value.is_nan(), "{name} is NaN; give a number");
            let least = match structure.hyperparameters.get(at).map(|of| of.role) {
                Some(role) if role.is_signed() => -1e100,
                None if at + 1 == all.len() => -1e100,
                None if at + 2 == all.len() => 0.0,
                _ => 1e-100,
            };
            is_inside &= (least..=1e100).contains(&value) && self.settings[at].clamp(value) == value;
            all[at] = value;
        }
        Ok(Hyperparameters::from_slice(structure, &all).filter(|_| is_inside))
    }

    fn at(&self, given: &[f64], y: &ArrayRef1<f64>, derivatives: bool) -> Result<Evaluation> {
        let n = self.x.len();
        check_targets(n, y)?;
        let wanted = |count: usize| Array1::zeros(if derivatives { count } else { 0 });
        let mut out = Evaluation {
            value: f64::NEG_INFINITY,
            is_exact: true,
            gradient: wanted(given.len()),
            y_gradient: wanted(n),
        };
        let Some(Hyperparameters { kernel, signal_variance, noise_variance, prior_mean, .. }) = self.values(given)?
        else {
            return Ok(out);
        };
        let (scale, std) = (signal_variance.recip(), signal_variance.sqrt());
        let source = |i: usize| self.order.get(i).map_or(i, |&row| row as usize);
        let targets = Array1::from_shape_fn(n, |i| (y[source(i)] - prior_mean) * std.recip());
        let relative = |known: f64| ((known + noise_variance) * scale).clamp(NOISE_FLOOR, 1e30);
        let noise = match &self.known_noise {
            Some(known) => known.iter().copied().map(relative).collect(),
            None => vec![relative(0.0); n],
        };
        let embedding = &Embedding { values: kernel, ..self.embedding.clone() };
        let is_free: &dyn Fn(usize) -> bool = &|at| self.free.contains(&at);
        let rows = Rows { embedding, x: &self.x, noise: &noise, targets: &targets };
        let (found, exact) = rows.surprise(self.algorithm, derivatives.then_some(is_free))?;
        require!(!found.value.is_nan(), "the targets are too large for the signal variance; check the units of both");
        (out.value, out.is_exact) = (-found.value - n as f64 * std.ln(), exact.is_some());
        if derivatives {
            found.of_targets.iter().enumerate().for_each(|(i, alpha)| out.y_gradient[source(i)] = -alpha / std);
            let count = embedding.values.len();
            let of = |(&at, &value): (&usize, &f64)| match embedding.structure.hyperparameters.get(at).map(|of| of.role)
            {
                Some(Role::Angle) => -found.of_kernel[at] / crate::kernel::RADIAN,
                Some(role) if role.is_signed() => -found.of_kernel[at],
                _ if at <= count => -found.of_kernel[at] / value,
                _ if at == count + 1 => -found.of_noise.sum() * scale,
                _ => found.of_targets.sum() / std,
            };
            out.gradient = self.free.iter().zip(given).map(of).collect();
        }
        Ok(out)
    }
}
