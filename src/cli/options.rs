//! Arguments that several commands share.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::error::refuse;
use crate::{Device, Kernel, Posterior, Posteriors, Result};

use crate::cli::console;

#[derive(clap::Args)]
pub struct DeviceArgs {
    /// auto, gpu, gpu:N, cpu or reference [default: DUALGP_DEVICE, or auto]
    ///
    /// gpu takes a software adapter too, and `dualgp devices` lists each N.
    #[arg(long)]
    device: Option<Device>,
    /// The seed of new random draws. An update keeps the model's own
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
}

impl DeviceArgs {
    pub fn device(&self) -> Result<Device> {
        self.device.map_or_else(Device::from_env, Ok)
    }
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
    pub fn load(&self) -> Result<Posteriors> {
        let device = self.on.device()?;
        let models = Posteriors::load(&self.path)?;
        if let Some(report) = models.targets().iter().map(Posterior::report).find(|report| !report.converged()) {
            console::warn(&format!(
                "the fit of {} did not converge (stop: {}, residual {:.1e}), so its results may be far off",
                self.path.display(),
                report.stop,
                report.residual
            ));
        }
        Ok(models.map(|model| model.with_device(device).with_progress(console::progress)))
    }

    /// Loads the models, and sets the solver options for their later solves.
    pub fn load_with(&self, solver: &crate::solver::Options) -> Result<Posteriors> {
        Ok(self.load()?.map(|model| model.with_solver(solver.clone().into())))
    }
}

/// The model of the only target, or of the one that is named if there are several.
pub fn one_target(models: &Posteriors, names: &[String]) -> Result<Posterior> {
    match (models.targets(), names) {
        ([only], _) => Ok(only.clone()),
        (_, [name]) => models.target(name).cloned(),
        _ => refuse!("the model's targets are {}; choose one with --target", crate::text::listed(&models.names())),
    }
}

/// The names of results, for each target in turn. Where there are several, the target's name comes first.
pub fn for_each_target(models: &Posteriors, names: impl Fn(&Posterior) -> Result<Vec<String>>) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for (model, target) in models.targets().iter().zip(models.names()) {
        let prefix = if models.targets().len() > 1 { target + "_" } else { String::new() };
        all.extend(names(model)?.into_iter().map(|name| format!("{prefix}{name}")));
    }
    Ok(all)
}

/// `V` to fix a hyperparameter, or `LOW:HIGH` to bound it.
pub fn setting(text: &str) -> Result<RangeInclusive<f64>, &'static str> {
    let (low, high) = text.split_once(':').unwrap_or((text, text));
    let [low, high] = [low, high].map(|end| {
        end.trim().parse().map_err(|_| "give a number with a decimal point, or LOW:HIGH to learn it within bounds")
    });
    Ok(low?..=high?)
}

/// Parses a [`setting`], or `auto` to leave it free.
pub fn setting_or_auto(text: &str) -> Result<RangeInclusive<f64>, &'static str> {
    if text.trim().eq_ignore_ascii_case("auto") { Ok(0.0..=f64::INFINITY) } else { setting(text) }
}

#[derive(Clone)]
pub enum Lengthscale {
    Within(RangeInclusive<f64>),
    Shared,
}

pub fn lengthscale(text: &str) -> Result<Lengthscale, &'static str> {
    if text.trim().eq_ignore_ascii_case("shared") {
        Ok(Lengthscale::Shared)
    } else {
        setting_or_auto(text).map(Lengthscale::Within)
    }
}

/// Parses a kernel. Its own message shows the place of a mistake, so clap need not repeat the whole text.
#[derive(Clone)]
pub struct KernelParser;

impl clap::builder::TypedValueParser for KernelParser {
    type Value = Kernel;

    fn parse_ref(&self, command: &clap::Command, _: Option<&clap::Arg>, text: &OsStr) -> Result<Kernel, clap::Error> {
        let refuse = |error| clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("--kernel: {error}\n"));
        text.to_string_lossy().parse().map_err(|error: crate::Error| refuse(error).with_cmd(command))
    }
}

/// Calls a setter if there is a value for it.
pub fn maybe<T, V>(target: T, value: Option<V>, setter: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => setter(target, value),
        None => target,
    }
}
