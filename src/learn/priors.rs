//! Penalties on the negative log likelihood: weak priors where the data are few, and a restraint on long lengthscales
//! when learning from blocks.
//!
//! With few rows, the likelihood's maximum interpolates the noise and drops inputs that matter. The priors
//! act on hyperparameters that were given no bounds. A lengthscale's is log-normal, with a centre that grows
//! as the distance between rows does (Hvarfner, Hellsten and Nardi 2024). The noise's is flat above a tenth
//! of the targets' variance and falls as a power below, so that clear evidence of no noise still wins.
//!
//! Where the signal is plain, as a simulation's is, it is nearly linear in some inputs and flat in others. *Wide* priors
//! then allow the long lengthscales and the large variance that this takes, and the intervals allow for the closer fit.

use std::collections::BTreeSet;

use ndarray::ArrayRef1;

use super::objective::Evaluation;
use super::parameters::Parameters;
use super::rescaled;
use super::starts::lengthscale_slots;
use super::tasks::rows_of_levels;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Role, Setting};
use crate::observations::Observations;

/// The median lengthscale over the typical distance between rows, and the std of its logarithm.
const LENGTHSCALE: (f64, f64) = (1.5, 1.0);
/// The std of the logarithm of the signal variance over the targets' variance.
const SIGNAL_SPREAD: f64 = 1.5;
/// The stds of wide priors above their centres: that of a lengthscale, and that of a variance.
const WIDE: (f64, f64) = (3.0, 5.0);
/// The noise, over the targets' variance, below which its prior falls, and the power that it falls with.
const NOISE: (f64, f64) = (0.1, 1.0);
/// The priors fade out linearly between these numbers of informative rows per hyperparameter.
const FADE: (f64, f64) = (4.0, 20.0);
/// On blocks, a lengthscale e times the typical distance must gain this much log likelihood a row.
/// Very long ones make the solve slow, and unless they gain something they predict no better.
const RESTRAINT: f64 = 1e-4;
/// Beyond this many hyperparameters the total restraint stops growing, so that most inputs are free to drop out.
const RESTRAINED_INPUTS: f64 = 32.0;

/// The prior of an entry of θ.
#[derive(Clone, Copy)]
pub(super) enum Prior {
    Flat,
    /// The prior of one lengthscale in a leaf that has `axes` of them.
    Lengthscale {
        axes: f64,
    },
    /// Normal about zero, with one std below zero and one above.
    Normal(f64, f64),
    Noise,
}

impl Prior {
    pub const SHAPE: Self = Self::Normal(LENGTHSCALE.1, LENGTHSCALE.1);
    pub const QUALITY: Self = Self::Normal(1.0, 3.0);
    pub const SIGNAL: Self = Self::Normal(SIGNAL_SPREAD, SIGNAL_SPREAD);
    pub const RISE: Self = Self::Normal(0.3, 0.3);
    pub const LOADING: Self = Self::Normal(0.25, 0.25);
    /// Tasks are expected to share one function, and each to have some of its own.
    pub const WEIGHT: Self = Self::Normal(1.0, 1.0);
    pub const FURTHER_WEIGHT: Self = Self::Normal(0.4, 0.4);
    pub const DIAGONAL: Self = Self::Normal(2.0, 1.0);
    pub const MULTIPLE: Self = Self::Normal(2.0, 2.0);
    /// A summand may be small.
    pub const SUMMAND: Self = Self::Normal(3.0 * SIGNAL_SPREAD, SIGNAL_SPREAD);

    /// Its width. It is infinite where there is no centre.
    pub fn std(self) -> f64 {
        match self {
            Self::Flat | Self::Noise => f64::INFINITY,
            Self::Lengthscale { .. } => LENGTHSCALE.1,
            Self::Normal(below, above) => below.min(above),
        }
    }

    /// An entry's distance from the prior's centre, in its stds. It is 1 where there is no centre.
    pub fn surprise(self, entry: f64) -> f64 {
        match self {
            Self::Flat | Self::Noise => 1.0,
            // A long lengthscale leaves its input out, and so fits nothing.
            Self::Lengthscale { axes } => (entry - 0.5 * axes.ln() - LENGTHSCALE.0.ln()).min(0.0) / LENGTHSCALE.1,
            Self::Normal(below, above) => entry / if entry < 0.0 { below } else { above },
        }
    }
}

/// The weights, for each row, of the restraint and of the priors. By default both are zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Penalty {
    /// Whether the user allows priors.
    pub uses_priors: bool,
    pub is_wide: bool,
    pub restraint: f64,
    pub priors: f64,
    /// The weight of the priors that never fade.
    pub lasting: f64,
}

impl Penalty {
    pub fn new(parameters: &Parameters, rows: usize, on_blocks: bool) -> Self {
        let Self { uses_priors, is_wide, .. } = parameters.penalty;
        let each = parameters.informative_rows.min(rows as f64) / (parameters.low.len() - 1) as f64;
        let strength = ((FADE.1 - each) / (FADE.1 - FADE.0)).clamp(0.0, 1.0);
        let shared = (RESTRAINED_INPUTS / parameters.structure.hyperparameters.len() as f64).min(1.0);
        Self {
            uses_priors,
            is_wide,
            restraint: if on_blocks { RESTRAINT * shared } else { 0.0 },
            priors: if uses_priors { strength / rows as f64 } else { 0.0 },
            lasting: if uses_priors { 1.0 / rows as f64 } else { 0.0 },
        }
    }

    /// Adds the penalty for this many rows to the value, the gradient and the curvature.
    pub fn add_to(self, total: &mut Evaluation, parameters: &Parameters, theta: &ArrayRef1<f64>, rows: usize) {
        // A normal's negative log density, with its gradient and curvature.
        let normal = |gap: f64, std: f64| [0.5 * gap * gap, gap, 1.0].map(|part| part / (std * std));
        for parameter in parameters.all.iter().filter(|parameter| parameter.slot > 0) {
            let mut add = |weight: f64, [value, gradient, curvature]: [f64; 3]| {
                total.value += weight * rows as f64 * value;
                total.gradient[parameter.slot] += weight * rows as f64 * gradient;
                total.curvature.added[parameter.slot] += weight * rows as f64 * curvature;
            };
            let entry = theta[parameter.slot];
            let priors = if parameter.is_of_task { self.lasting } else { self.priors };
            let priors = if parameter.setting == Setting::Free { priors } else { 0.0 };
            match parameter.prior {
                Prior::Flat => {}
                Prior::Lengthscale { axes } => {
                    // The logarithm of its ratio to the typical distance, which grows as the root of the axes.
                    let excess = entry - 0.5 * axes.ln();
                    if excess > 0.0 {
                        add(2.0 * self.restraint, normal(excess, 1.0));
                    }
                    // With many inputs, most are irrelevant, and the prior must not hold them back.
                    let gap = excess - LENGTHSCALE.0.ln();
                    let weight: f64 = if gap > 0.0 { (8.0 / axes).powi(2).min(1.0) } else { 1.0 };
                    let weight = if gap > 0.0 && self.is_wide { weight.min(WIDE.0.powi(-2)) } else { weight };
                    add(weight * priors, normal(gap, LENGTHSCALE.1));
                }
                Prior::Normal(..) if self.is_wide && parameter.is_variance() && entry > 0.0 => {
                    add(priors, normal(entry, WIDE.1));
                }
                Prior::Normal(below, above) => add(priors, normal(entry, if entry < 0.0 { below } else { above })),
                Prior::Noise => {
                    // ln(1 + knee / noise).
                    let odds = NOISE.0 * (-entry).exp();
                    add(NOISE.1 * priors, [odds.ln_1p(), -odds / (1.0 + odds), odds / (1.0 + odds).powi(2)]);
                }
            }
        }
    }
}

/// Values that were learned under wide priors or with tasks, with every variance times 1 + 2p/n for p lengthscales and
/// entries of W and κ, and n rows. That is
/// how much larger the errors at new rows are than those that were fitted (Akaike 1970). The mean stays as it is.
pub(super) fn with_allowance(parameters: &Parameters, data: &Observations, values: Hyperparameters) -> Hyperparameters {
    let structure = &parameters.structure;
    let count = structure.hyperparameters.len();
    let variances =
        (0..count).filter(|&at| matches!(structure.hyperparameters[at].role, Role::Variance | Role::Noise(_)));
    let is_open = |at: usize| [Setting::Free, Setting::at(0.0)].contains(&parameters.all[at].setting);
    // The signal variance of a sum or a product follows from its leaves'.
    let signal = structure.total(&values.kernel).is_none().then_some(count);
    if data.noise.is_some() || !variances.chain(signal).chain([count + 1]).all(is_open) {
        return values;
    }
    let factor = |fitted: usize, rows: usize| 1.0 + 2.0 * fitted as f64 / rows.max(1) as f64;
    let levels = rows_of_levels(data);
    if levels.is_empty() {
        let of_tasks = parameters.of_kernel().filter(|entry| matches!(entry.1, Role::Weight(..) | Role::Diagonal(_)));
        let factor = factor(lengthscale_slots(parameters).len() + of_tasks.count(), data.len());
        let mut raised = rescaled(structure, &values, values.prior_mean, factor.sqrt());
        raised.kernel[structure.noises()].iter_mut().for_each(|noise| *noise *= factor);
        raised.stds.extend(values.stds.iter().skip(count + 2));
        return raised;
    }
    // Each level of fidelity is fitted to its own rows. Its variance and its noise count too, and so does a multiple.
    let mut kernel = values.kernel.clone();
    for (level, &rows) in levels.iter().enumerate() {
        let is_own =
            |at: usize| structure.level_of(structure.hyperparameters[at].leaf).is_some_and(|found| found.1 == level);
        let own = Vec::from_iter(parameters.of_kernel().filter(|&(at, role, _)| match role {
            Role::Noise(task) | Role::Multiple(task) => task == level,
            _ => is_own(at),
        }));
        let factor = factor(BTreeSet::from_iter(own.iter().map(|entry| entry.2)).len(), rows);
        own.iter()
            .filter(|entry| matches!(entry.1, Role::Variance | Role::Noise(_)))
            .for_each(|entry| kernel[entry.0] *= factor);
    }
    let signal_variance = structure.total(&kernel).unwrap_or(values.signal_variance);
    let noise_variance = structure.mean_noise(&kernel).unwrap_or(values.noise_variance);
    Hyperparameters { kernel, signal_variance, noise_variance, ..values }
}
