//! Arguments that several commands share.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use dualgp::{Device, Posterior, Precision, Result, Solver};

use crate::console;

#[derive(clap::Args)]
pub struct DeviceArgs {
    /// auto, gpu, gpu:N, cpu or reference. gpu takes a software adapter too, and `dualgp devices` lists each N
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// The seed of new random draws. An update keeps the model's own
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
}

/// A model file, and where to use it.
#[derive(clap::Args)]
pub struct ModelArgs {
    /// A model file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    #[command(flatten)]
    pub on: DeviceArgs,
}

impl ModelArgs {
    pub fn load(&self) -> Result<Posterior> {
        let model = Posterior::load(&self.path)?;
        if !model.report().converged() {
            console::warn(&format!(
                "the fit of {} did not converge (stop: {}, residual {:.1e}), so its results may be far off",
                self.path.display(),
                model.report().stop,
                model.report().residual
            ));
        }
        Ok(model.with_device(self.on.device).with_progress(console::progress))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Solver")]
pub struct SolverArgs {
    /// auto, block, sdd, cg or cholesky
    #[arg(long, default_value = "auto")]
    solver: Solver,
    /// Stop at this relative residual. By default, stop when predictions are within 1% of exact
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    tolerance: Option<f64>,
    /// Stop after about this many passes. A pass is n² kernel evaluations
    #[arg(long, value_name = "P", allow_hyphen_values = true)]
    max_passes: Option<f64>,
    /// Run exactly this many passes and check nothing, to time a pass
    #[arg(long, value_name = "P")]
    pub fixed_passes: Option<usize>,
    /// Stop after about this long: seconds, or a span such as 90s, 10m or 2h
    #[arg(long, value_name = "TIME", value_parser = duration, allow_hyphen_values = true)]
    max_time: Option<Duration>,
    /// Keep to f32 or f64. By default f32 is used for as long as it is accurate enough
    #[arg(long, value_parser = precision)]
    precision: Option<Precision>,
    /// Rows in each block, or in each of SDD's batches
    #[arg(long, value_name = "B")]
    batch_size: Option<usize>,
    /// SDD's step βn. By default automatic
    #[arg(long, allow_hyphen_values = true)]
    step_size: Option<f64>,
    /// SDD's momentum ρ. By default 0.9
    #[arg(long, allow_hyphen_values = true)]
    momentum: Option<f64>,
    /// SDD's averaging rate r. By default 100/T
    #[arg(long, allow_hyphen_values = true)]
    averaging: Option<f64>,
    /// The most steps T that SDD takes
    #[arg(long, value_name = "T")]
    steps: Option<usize>,
}

/// Calls a setter if there is a value for it.
pub fn maybe<T, V>(target: T, value: Option<V>, setter: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => setter(target, value),
        None => target,
    }
}

impl SolverArgs {
    pub fn solver(&self) -> Solver {
        let solver = maybe(self.solver.clone(), self.tolerance, Solver::with_tolerance);
        let solver = maybe(solver, self.max_passes, Solver::with_max_passes);
        let solver = maybe(solver, self.fixed_passes, Solver::with_fixed_passes);
        let solver = maybe(solver, self.max_time, Solver::with_max_time);
        let solver = maybe(solver, self.precision, Solver::with_precision);
        let solver = maybe(solver, self.batch_size, Solver::with_batch_size);
        let solver = maybe(solver, self.step_size, Solver::with_step_size);
        let solver = maybe(solver, self.momentum, Solver::with_momentum);
        let solver = maybe(solver, self.averaging, Solver::with_averaging);
        maybe(solver, self.steps, Solver::with_steps)
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.parse().ok().or_else(|| text.parse::<jiff::SignedDuration>().ok().map(|span| span.as_secs_f64()));
    seconds
        .filter(|&seconds| seconds > 0.0)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a positive number of seconds, or a span such as 90s, 10m or 2h")
}

fn precision(text: &str) -> Result<Precision, &'static str> {
    [Precision::F32, Precision::F64]
        .into_iter()
        .find(|precision| precision.to_string().eq_ignore_ascii_case(text))
        .ok_or("choose f32 or f64")
}

/// `V` to fix a hyperparameter, or `LOW:HIGH` to bound it.
pub fn setting(text: &str) -> Result<RangeInclusive<f64>, &'static str> {
    let (low, high) = text.split_once(':').unwrap_or((text, text));
    let [low, high] = [low, high].map(|end| {
        end.trim().parse().map_err(|_| "give a number with a decimal point, or LOW:HIGH to learn it within bounds")
    });
    Ok(low?..=high?)
}

/// As [`setting`], or `auto` to leave one input's lengthscale free.
pub fn lengthscale(text: &str) -> Result<RangeInclusive<f64>, &'static str> {
    if text.trim().eq_ignore_ascii_case("auto") { Ok(0.0..=f64::INFINITY) } else { setting(text) }
}
