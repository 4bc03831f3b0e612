//! Arguments that several commands share.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::{Device, Posterior, Result};

use crate::cli::console;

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
