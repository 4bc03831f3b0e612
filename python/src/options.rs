//! The estimator's parameters as the library's options. python/dualgp/_options.py builds the dictionary.

use std::path::PathBuf;
use std::time::Duration;

use dualgp::{Device, Gp, Kernel, Posterior, Precision, Solver};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{raise, watch_signals};

type Bounds = (f64, f64);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    kernel: String,
    lengthscale: Vec<Bounds>,
    signal_variance: Option<Bounds>,
    noise_variance: Option<Bounds>,
    noise_variances: Option<Vec<f64>>,
    prior_mean: Option<Bounds>,
    samples: usize,
    refinement: usize,
    seed: u64,
    runtime: Runtime,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Runtime {
    device: String,
    solver: String,
    tolerance: Option<f64>,
    max_passes: Option<f64>,
    fixed_passes: Option<usize>,
    max_time: Option<f64>,
    precision: Option<String>,
    checkpoint: Option<PathBuf>,
    batch_size: Option<usize>,
    step_size: Option<f64>,
    momentum: Option<f64>,
    averaging: Option<f64>,
    steps: Option<usize>,
}

/// Calls a setter if there is a value for it.
pub fn maybe<T, V>(target: T, value: Option<V>, setter: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => setter(target, value),
        None => target,
    }
}

impl Runtime {
    fn parts(self) -> PyResult<(Device, Solver)> {
        let time = self
            .max_time
            .map(Duration::try_from_secs_f64)
            .transpose()
            .map_err(|_| PyValueError::new_err("max_time must be a finite number of seconds, and not negative"))?;
        let named = |name: String| {
            [Precision::F32, Precision::F64]
                .into_iter()
                .find(|precision| precision.to_string() == name)
                .ok_or_else(|| PyValueError::new_err("precision must be 'f32' or 'f64'"))
        };
        let solver = self.solver.parse::<Solver>().map_err(raise)?.with_best_effort(true);
        let solver =
            maybe(maybe(solver, self.tolerance, Solver::with_tolerance), self.max_passes, Solver::with_max_passes);
        let solver = maybe(
            maybe(solver, time, Solver::with_max_time),
            self.precision.map(named).transpose()?,
            Solver::with_precision,
        );
        let solver =
            maybe(maybe(solver, self.checkpoint, Solver::with_checkpoint), self.batch_size, Solver::with_batch_size);
        let solver = maybe(solver, self.fixed_passes, Solver::with_fixed_passes);
        let solver = maybe(maybe(solver, self.step_size, Solver::with_step_size), self.momentum, Solver::with_momentum);
        Ok((
            self.device.parse().map_err(raise)?,
            maybe(maybe(solver, self.averaging, Solver::with_averaging), self.steps, Solver::with_steps),
        ))
    }

    pub fn apply(self, model: Posterior) -> PyResult<Posterior> {
        self.parts().map(|(device, solver)| model.with_device(device).with_solver(solver).with_progress(watch_signals))
    }
}

impl Options {
    pub fn gp(self) -> PyResult<Gp> {
        let (range, (device, solver)) = (|(low, high): Bounds| low..=high, self.runtime.parts()?);
        let kernel = self
            .kernel
            .parse::<Kernel>()
            .map_err(raise)?
            .with_lengthscale_bounds(self.lengthscale.into_iter().map(range));
        let gp = Gp::new(maybe(kernel, self.signal_variance.map(range), Kernel::with_signal_variance_bounds));
        let gp = maybe(
            maybe(gp, self.noise_variance.map(range), Gp::with_noise_variance_bounds),
            self.noise_variances,
            Gp::with_noise_variances,
        );
        let gp = maybe(gp, self.prior_mean.map(range), Gp::with_prior_mean_bounds)
            .with_samples(self.samples)
            .with_refinement(self.refinement);
        Ok(gp.with_seed(self.seed).with_device(device).with_solver(solver).with_progress(watch_signals))
    }
}
