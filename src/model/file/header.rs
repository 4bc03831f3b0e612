//! The JSON header of a model file, and the structure and hyperparameters that it describes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::condition::{Exactness, Functions};
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Family, Inputs, Leaf, Node, Role, Setting, Structure, parse};
use crate::likelihood::{TargetOptions, Warp};
use crate::limits;
use crate::model::Posterior;
use crate::model::heteroscedastic::NoiseLimits;
use crate::model::posterior::{Labels, Model};
use crate::points::Coding;
use crate::report::{Precision, Report};
use crate::storage::Reader;

/// Far more features than any release draws. The count of hashes is the one size that no tensor bounds.
const MOST_FEATURES: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub rows: usize,
    pub inputs: usize,
    kernel: KernelNode,
    pub mean: MeanNode,
    noise_variance: Value,
    pub samples: usize,
    pub features: usize,
    /// Hash features' scale. Fourier features have none.
    pub typical_size: Option<f64>,
    pub seed: u64,
    pub refinement: usize,
    #[serde(default)]
    no_priors: bool,
    /// From format 2.
    #[serde(default, skip_serializing_if = "Coding::is_plain")]
    pub coding: Coding,
    /// From format 4.
    #[serde(rename = "response", default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<TargetNode>,
    /// From format 4: the cyclic shift of the samples' columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    /// The std of each hyperparameter that has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stds: Vec<Option<f64>>,
    /// Whether each row's group is kept. A reader that does not know of groups loses nothing else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_groups: bool,
    pub labels: Labels,
    pub report: Report,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct TargetNode {
    #[serde(flatten)]
    pub target_options: TargetOptions,
    pub warp: Warp,
    /// Whether the file holds a latent view.
    pub latent: bool,
    /// From format 5: those of a varying noise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise_limits: Option<NoiseLimits>,
    /// From format 6.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_weights: bool,
}

/// A hyperparameter's value, and the bounds that the user gave it.
#[derive(Serialize, Deserialize)]
pub(super) struct Value {
    value: f64,
    bounds: Option<(f64, f64)>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum KernelNode {
    Base {
        family: String,
        lengthscales: Vec<Value>,
        centre: Vec<f64>,
        signal_variance: Value,
    },
    /// From format 3. The text is the user's, with its fixed values and bounds.
    Expression {
        text: String,
        inputs: Box<Inputs>,
        values: Vec<f64>,
        centre: Vec<f64>,
        signal_variance: f64,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum MeanNode {
    Constant {
        constant: Value,
    },
    /// From format 3.
    Trend {
        constant: Value,
        polynomials: usize,
        precision: Precision,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tree_error: Option<f64>,
        /// From format 5: that of each coefficient, in units of σ, unless the prior is flat.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prior_precision: Option<f64>,
    },
}

impl Value {
    fn new(value: f64, setting: &Setting) -> Self {
        Self { value, bounds: if let Setting::Within(low, high) = *setting { Some((low, high)) } else { None } }
    }

    fn setting(&self) -> Setting {
        self.bounds.map_or(Setting::Free, |(low, high)| Setting::Within(low, high))
    }
}

impl Header {
    /// The header of this model, with `functions` as its mean and samples.
    pub fn new(posterior: &Posterior, functions: &Functions) -> Self {
        let Model { data, settings, values, conditioned, refinement, report, .. } = &*posterior.model;
        let structure = &data.structure;
        let centre = conditioned.embedding.centre.clone();
        let kernel = if structure.is_plain() {
            let each = values.kernel.iter().zip(&structure.hyperparameters);
            KernelNode::Base {
                family: structure.covariance.name().into(),
                lengthscales: each.map(|(&value, of)| Value::new(value, &of.setting)).collect(),
                centre,
                signal_variance: Value::new(values.signal_variance, &structure.signal_variance()),
            }
        } else {
            KernelNode::Expression {
                text: structure.node.to_string(),
                inputs: structure.inputs.clone().into(),
                values: values.kernel.clone(),
                centre,
                signal_variance: values.signal_variance,
            }
        };
        let constant = Value::new(values.prior_mean, &settings.prior_mean);
        Self {
            rows: posterior.rows(),
            inputs: posterior.inputs(),
            kernel,
            mean: match &functions.trend {
                Some((trend, _)) => {
                    let Exactness { precision, tree_error } = trend.evaluator.exactness;
                    let prior_precision = Some(trend.prior_precision).filter(|&value| value > 0.0);
                    MeanNode::Trend { constant, polynomials: trend.basis.len(), precision, tree_error, prior_precision }
                }
                None => MeanNode::Constant { constant },
            },
            noise_variance: Value::new(values.noise_variance, &settings.noise_variance),
            samples: functions.draws(),
            features: functions.prior.weights.nrows(),
            typical_size: functions.prior.features.typical_size(),
            seed: functions.prior.seed,
            refinement: *refinement,
            no_priors: !settings.priors,
            coding: data.coding.clone(),
            measured: posterior.model.measured.as_ref().map(|measured| TargetNode {
                target_options: measured.target_options,
                warp: measured.warp,
                latent: posterior.is_latent,
                has_weights: measured.weights.is_some(),
                noise_limits: measured.noise_model.as_ref().and_then(|noise_model| noise_model.limits),
            }),
            turn: Some(functions.prior.turn as u32).filter(|&turn| turn > 0),
            stds: values.stds.clone(),
            has_groups: data.groups.is_some(),
            labels: posterior.labels.clone(),
            report: Report {
                precision: functions.exactness().precision,
                tree_error: functions.exactness().tree_error,
                ..report.clone()
            },
        }
    }

    /// Whether a reader of format 4 would misread its target or its trend.
    pub fn needs_format_5(&self) -> bool {
        let is_new = |TargetNode { target_options, noise_limits, .. }| {
            noise_limits.is_some()
                || target_options.has_extra_noise
                || target_options.likelihood.model().has_dispersion()
        };
        self.measured.is_some_and(is_new) || matches!(self.mean, MeanNode::Trend { prior_precision: Some(_), .. })
    }

    pub fn centre(&self) -> &[f64] {
        let (KernelNode::Base { centre, .. } | KernelNode::Expression { centre, .. }) = &self.kernel;
        centre
    }

    /// The structure, once the sizes are known to agree.
    pub fn structure(&self, reader: &Reader<'_>) -> Result<Arc<Structure>> {
        let Self { rows, inputs, samples, features, .. } = *self;
        let damaged = |error: crate::error::Error| reader.damaged(&error.to_string());
        limits::ROWS
            .check(rows)
            .and(limits::INPUTS.check(inputs))
            .and(limits::COLUMNS.check(samples))
            .map_err(damaged)?;
        let named = self.labels.inputs.as_ref().is_none_or(|names| names.len() == inputs);
        let sound =
            rows > 0 && inputs > 0 && features <= MOST_FEATURES && named && self.coding.suits(self.centre().len());
        reader.require(sound && self.centre().len() <= inputs, "its sizes disagree")?;
        let (node, described) = match &self.kernel {
            KernelNode::Base { family, lengthscales, signal_variance, .. } => {
                let known = Family::all().find(|known_family| known_family.name() == family);
                let Some(family @ (Family::Stationary(_) | Family::Similarity(_))) = known else {
                    return Err(reader.damaged("its kernel is unknown"));
                };
                let lengthscales = lengthscales.iter().map(Value::setting).collect();
                let leaf = Leaf { lengthscales, variance: signal_variance.setting(), ..Leaf::new(family) };
                (Node::Leaf(leaf), Inputs::numbered(inputs, self.coding.levels))
            }
            KernelNode::Expression { text, inputs, .. } => (parse(text).map_err(damaged)?, Inputs::clone(inputs)),
        };
        let trended = described.trend.is_some() == matches!(self.mean, MeanNode::Trend { .. });
        reader.require(described.is_sound(inputs) && trended, "its inputs are malformed")?;
        let structure = Structure::new(node, described).map_err(damaged)?;
        reader
            .require(self.centre().len() == if structure.holds_counts() { 0 } else { inputs }, "its sizes disagree")?;
        Ok(structure.into())
    }

    pub fn hyperparameters(&self, reader: &Reader<'_>, structure: &Structure) -> Result<(Settings, Hyperparameters)> {
        let (MeanNode::Constant { constant } | MeanNode::Trend { constant, .. }) = &self.mean;
        let (kernel, signal_variance) = match &self.kernel {
            KernelNode::Base { lengthscales, signal_variance, .. } => {
                (lengthscales.iter().map(|lengthscale| lengthscale.value).collect(), signal_variance.value)
            }
            KernelNode::Expression { values, signal_variance, .. } => (values.clone(), *signal_variance),
        };
        let all = [kernel, vec![signal_variance, self.noise_variance.value, constant.value]].concat();
        let ordered =
            [&self.noise_variance, constant].iter().all(|value| value.bounds.is_none_or(|(low, high)| low <= high));
        let is_sound = |values: &Hyperparameters| {
            let is_allowed = |value: f64, role: Role| match role {
                Role::Noise(_) => value >= 0.0,
                _ => role.is_signed() || (1e-300..=1e300).contains(&value),
            };
            let mut kernel = values.kernel.iter().zip(&structure.hyperparameters);
            kernel.all(|(&value, of)| is_allowed(value, of.role))
                && is_allowed(values.signal_variance, Role::Variance)
                && values.noise_variance >= 0.0
                && ordered
        };
        let values = Hyperparameters::from_slice(structure, &all).filter(is_sound);
        let values = values.map(|values| Hyperparameters { stds: self.stds.clone(), ..values });
        let settings = Settings {
            noise_variance: self.noise_variance.setting(),
            prior_mean: constant.setting(),
            priors: !self.no_priors,
            is_draft: false,
        };
        Ok((settings, values.ok_or_else(|| reader.damaged("its hyperparameters are invalid"))?))
    }
}
