//! The estimator's parameters as the library's options. python/dualgp/_options.py builds the dictionary.

use dualgp::cli::maybe;
use dualgp::internal::SolverOptions;
use dualgp::{Device, Gp, Kernel, Posteriors, Solver, Unseen};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{raise, watch_signals};

type Bounds = (f64, f64);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    auto: bool,
    /// These three, and `samples`, are `None` where they are left at their defaults.
    kernel: Option<String>,
    likelihood: Option<String>,
    noise: Option<String>,
    trend: Option<String>,
    sphere: Option<(String, String)>,
    lengthscale: Vec<Bounds>,
    shares_lengthscale: bool,
    signal_variance: Option<Bounds>,
    noise_variance: Option<Bounds>,
    noise_variances: Option<Vec<f64>>,
    extra_noise_variance: Option<Bounds>,
    prior_mean: Option<Bounds>,
    transform: Option<String>,
    exposures: Option<Vec<f64>>,
    weights: Option<Vec<f64>>,
    group: Option<Vec<String>>,
    separate_targets: bool,
    correlate_targets: bool,
    fidelity: Option<String>,
    gradient: Vec<(String, Vec<f64>)>,
    samples: Option<usize>,
    refinement: usize,
    refine_likelihood: bool,
    priors: bool,
    seed: u64,
    categorical: Vec<String>,
    log: Vec<String>,
    missing: Vec<String>,
    drop_missing: bool,
    time_zone: Option<String>,
    pub runtime: Runtime,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Runtime {
    device: String,
    unseen: String,
    #[pyo3(from_py_with = solver)]
    solver: PyResult<Solver>,
}

/// A solver that gives its best result whatever happens. A refusal is kept for later, because one raised
/// here would reach Python as a `TypeError`.
fn solver(options: &Bound<'_, PyAny>) -> PyResult<PyResult<Solver>> {
    let refuse = |error| PyValueError::new_err(format!("the solver's options cannot be used: {error}"));
    let options = pythonize::depythonize::<SolverOptions>(options).map_err(refuse);
    Ok(options.map(|options| Solver::from(options).with_best_effort(true)))
}

/// The default, `auto`, gives way to the environment's device.
pub fn device(name: &str) -> PyResult<Device> {
    name.parse().and_then(|device| if device == Device::Auto { Device::from_env() } else { Ok(device) }).map_err(raise)
}

impl Runtime {
    pub fn unseen(&self) -> PyResult<Unseen> {
        self.unseen.parse().map_err(raise)
    }

    fn parts(self) -> PyResult<(Device, Solver)> {
        Ok((device(&self.device)?, self.solver?))
    }

    pub fn apply(self, models: Posteriors) -> PyResult<Posteriors> {
        let unseen = self.unseen()?;
        let (device, solver) = self.parts()?;
        Ok(models.map(|model| {
            model.with_unseen(unseen).with_progress(watch_signals).with_device(device).with_solver(solver.clone())
        }))
    }
}

impl Options {
    pub fn gp(self) -> PyResult<Gp> {
        let range = |(low, high): Bounds| low..=high;
        let (device, solver) = self.runtime.parts()?;
        let lengthscale = (!self.lengthscale.is_empty()).then(|| self.lengthscale.into_iter().map(range));
        let given = self.kernel.map(|text| text.parse::<Kernel>()).transpose().map_err(raise)?;
        let kernel = maybe(given.clone().unwrap_or_default(), lengthscale, Kernel::with_lengthscale_bounds);
        let kernel = if self.shares_lengthscale { kernel.with_shared_lengthscale() } else { kernel };
        let kernel = maybe(kernel, self.signal_variance.map(range), Kernel::with_signal_variance_bounds);
        let gp = if given.is_none() && kernel == Kernel::default() { Gp::default() } else { Gp::new(kernel) };
        let gp = maybe(gp, self.extra_noise_variance.map(range), Gp::with_extra_noise_variance_bounds);
        let gp = maybe(gp, self.likelihood.map(|name| name.parse()).transpose().map_err(raise)?, Gp::with_likelihood);
        let gp = maybe(gp, self.noise.map(|name| name.parse()).transpose().map_err(raise)?, Gp::with_noise);
        let gp = maybe(
            maybe(gp, self.noise_variance.map(range), Gp::with_noise_variance_bounds),
            self.noise_variances,
            Gp::with_noise_variances,
        );
        let gp = self.trend.iter().try_fold(gp, |gp, text| gp.with_trend_text(text)).map_err(raise)?;
        let gp = maybe(gp, self.group, Gp::with_group);
        let gp = maybe(gp, self.transform.map(|name| name.parse()).transpose().map_err(raise)?, Gp::with_transform);
        let gp = maybe(maybe(gp, self.weights, Gp::with_weights), self.exposures, Gp::with_exposures)
            .with_auto(self.auto)
            .with_separate_targets(self.separate_targets);
        let gp = maybe(gp.with_correlate_targets(self.correlate_targets), self.fidelity, Gp::with_fidelity);
        let gp = self.gradient.into_iter().fold(gp, |gp, (input, derivatives)| gp.with_gradient(input, derivatives));
        let gp = maybe(gp, self.sphere, |gp, (longitude, latitude)| gp.with_sphere(longitude, latitude));
        let gp = maybe(gp, self.samples, Gp::with_samples);
        let gp = maybe(gp, self.prior_mean.map(range), Gp::with_prior_mean_bounds)
            .with_refinement(self.refinement)
            .with_refine_likelihood(self.refine_likelihood)
            .with_priors(self.priors);
        let gp = maybe(gp, self.time_zone, Gp::with_time_zone)
            .with_categorical(self.categorical)
            .with_log(self.log)
            .with_missing(self.missing)
            .with_drop_missing(self.drop_missing);
        Ok(gp.with_seed(self.seed).with_device(device).with_solver(solver).with_progress(watch_signals))
    }
}
