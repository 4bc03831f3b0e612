//! Hyperparameters in the user's units, and the user's constraints on them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::kernel::{Role, Setting, Structure};
use crate::observations::Observations;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    /// In the order of [`Structure::hyperparameters`].
    pub kernel: Vec<f64>,
    /// σ². For a kernel that is not simple, it is the total over the terms.
    pub signal_variance: f64,
    /// The shared noise variance, or the mean of the rows' known ones or of the outputs' own. An extra noise or a dispersion takes its place.
    pub noise_variance: f64,
    /// The constant prior mean. Under a trend, it only centres the targets.
    pub prior_mean: f64,
    /// The std of each entry of [`Self::to_vec`] that was learned. It is empty if none is known.
    pub stds: Vec<Option<f64>>,
}

impl Hyperparameters {
    pub fn to_vec(&self) -> Vec<f64> {
        [&self.kernel[..], &[self.signal_variance, self.noise_variance, self.prior_mean]].concat()
    }

    /// The name of each entry of [`Self::to_vec`], given those of the inputs and of the noise's.
    pub fn names(structure: &Structure, inputs: &[String], noise: &str) -> Vec<String> {
        let output = |task: usize| match structure.fidelities() {
            Some(tasks) => format!("{}={}", inputs[tasks.places.start], crate::text::exact(tasks.values[task])),
            None => (task + 1).to_string(),
        };
        let kernel = structure.hyperparameters.iter().map(|of| {
            let name = match of.role {
                Role::Length(k) | Role::Chord(k) => format!("lengthscale[{}]", inputs[k]),
                Role::Direction(at) => format!("lengthscale[direction {}]", at + 1),
                Role::Rise(k, segment) => format!("warp[{}, {}]", inputs[k], segment + 1),
                Role::Loading(k, at) => format!("loading[{}, {}]", structure.inputs.owner(k).name, at + 1),
                Role::Gap(k) | Role::Warped(k) => format!("lengthscale[{}]", structure.inputs.owner(k).name),
                Role::Weight(task, column) => format!("weight[{}, {}]", task + 1, column + 1),
                Role::Diagonal(task) => format!("diagonal[{}]", task + 1),
                Role::Multiple(task) => return format!("multiple[{}]", output(task)),
                Role::Noise(task) => return format!("noise_variance[{}]", output(task)),
                Role::Width => "lengthscale".into(),
                Role::Angle => "angle".into(),
                Role::Period(_) => "period".into(),
                Role::Shape => "shape".into(),
                Role::Quality => "quality".into(),
                Role::Variance => "variance".into(),
            };
            let family = structure.parts[of.leaf].family.name();
            if structure.is_simple { name } else { format!("{family}_{}.{name}", of.leaf + 1) }
        });
        // A column may have the name of another's level, such as `soil=clay`.
        let mut uses = HashMap::new();
        let distinct =
            kernel.map(|name| match *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
                1 => name,
                count => format!("{name}#{count}"),
            });
        distinct.chain(["signal_variance", noise, "prior_mean"].map(String::from)).collect()
    }

    pub fn from_slice(structure: &Structure, values: &[f64]) -> Option<Self> {
        let (kernel, &[signal_variance, noise_variance, prior_mean]) = values.split_last_chunk()?;
        (kernel.len() == structure.hyperparameters.len()).then(|| Self {
            kernel: kernel.to_vec(),
            signal_variance: structure.total(kernel).unwrap_or(signal_variance),
            noise_variance: structure.mean_noise(kernel).unwrap_or(noise_variance),
            prior_mean,
            stds: Vec::new(),
        })
    }
}

/// The user's constraints on the hyperparameters outside the kernel.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub noise_variance: Setting,
    pub prior_mean: Setting,
    /// Whether free ones get weak priors where the data are few.
    pub priors: bool,
    /// Whether rough values will do, as for comparing candidates.
    pub is_draft: bool,
}

impl Settings {
    /// These settings for this data. A trend replaces the prior mean, which is then fixed at the targets' mean.
    pub fn under(&self, data: &Observations) -> Self {
        let structure = &data.structure;
        let mean = || Setting::at(data.latent_moments().mean);
        Self { prior_mean: structure.inputs.trend.map_or_else(|| self.prior_mean.clone(), |_| mean()), ..self.clone() }
    }

    /// The values, if nothing is left to learn.
    pub fn fixed(&self, structure: &Structure) -> Option<Hyperparameters> {
        let kernel = structure.hyperparameters.iter().map(|hyperparameter| hyperparameter.setting.fixed());
        let noise = if structure.noises().is_empty() { self.noise_variance.fixed() } else { Some(0.0) };
        let others = [structure.signal_variance().fixed(), noise, self.prior_mean.fixed()];
        let values: Option<Vec<f64>> = kernel.chain(others).collect();
        Hyperparameters::from_slice(structure, &values?)
    }
}
