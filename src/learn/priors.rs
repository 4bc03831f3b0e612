//! What learning adds to the negative log likelihood: weak priors where the data are few, and a restraint on blocks.
//!
//! With few rows, the likelihood's maximum interpolates the noise and drops inputs that matter. The priors
//! act on hyperparameters that were given no bounds. A lengthscale's is log-normal, with a centre that grows
//! as the distance between rows does (Hvarfner, Hellsten and Nardi 2024). The noise's is flat above a tenth
//! of the targets' variance and falls as a power below, so that clear evidence of no noise still wins.

use ndarray::ArrayRef1;

use super::objective::Evaluation;
use super::parameters::Parameters;
use crate::kernel::{Role, Setting};

/// The median lengthscale over the typical distance between rows, and the std of its logarithm.
const LENGTHSCALE: (f64, f64) = (1.5, 1.0);
/// The std of the logarithm of the signal variance over the targets' variance.
const SIGNAL_SPREAD: f64 = 1.5;
/// The noise, over the targets' variance, below which its prior falls, and the power that it falls with.
const NOISE: (f64, f64) = (0.1, 1.0);
/// The rows for each hyperparameter between which the priors fade out.
const FADE: (f64, f64) = (4.0, 20.0);
/// On blocks, a lengthscale e times the typical distance must gain this much log likelihood a row.
/// Very long ones make the solve slow, and unless they gain something they predict no better.
const RESTRAINT: f64 = 1e-4;
/// Beyond this many inputs, they share the restraint of this many. Most of them must be free to drop out.
const RESTRAINED_INPUTS: f64 = 32.0;

/// The weight of each part, for each row.
#[derive(Clone, Copy, Default)]
pub(super) struct Penalty {
    restraint: f64,
    priors: f64,
}

impl Penalty {
    pub fn new(parameters: &Parameters, rows: usize, on_blocks: bool) -> Self {
        let each = rows as f64 / (parameters.low.len() - 1) as f64;
        let strength = ((FADE.1 - each) / (FADE.1 - FADE.0)).clamp(0.0, 1.0);
        let shared = (RESTRAINED_INPUTS / parameters.slots.len() as f64).min(1.0);
        Self {
            restraint: if on_blocks { RESTRAINT * shared } else { 0.0 },
            priors: if parameters.settings.priors { strength / rows as f64 } else { 0.0 },
        }
    }

    /// Adds the share of this many rows.
    pub fn add_to(self, total: &mut Evaluation, parameters: &Parameters, theta: &ArrayRef1<f64>, rows: usize) {
        let mut add = |i: usize, weight: f64, [value, gradient, curvature]: [f64; 3]| {
            total.value += weight * rows as f64 * value;
            total.gradient[i] += weight * rows as f64 * gradient;
            total.curvature.added[i] += weight * rows as f64 * curvature;
        };
        let square = |gap: f64, spread: f64| [0.5 * gap * gap, gap, 1.0].map(|part| part / (spread * spread));
        let Parameters { structure, settings, slots, .. } = parameters;
        for (at, (own, &i)) in structure.hyperparameters.iter().zip(slots).enumerate().filter(|(_, (_, i))| **i > 0) {
            let priors = if own.setting == Setting::Free { self.priors } else { 0.0 };
            match own.role {
                Role::Length(_) | Role::Chord(_) | Role::Gap(_) => {
                    let typical = 0.5 * parameters.axes(at).ln();
                    if theta[i] > typical {
                        add(i, 2.0 * self.restraint, square(theta[i] - typical, 1.0));
                    }
                    // With many inputs, most are irrelevant, and the prior must not hold them back.
                    let gap = theta[i] - typical - LENGTHSCALE.0.ln();
                    let weight = if gap > 0.0 { (8.0 / parameters.axes(at)).powi(2).min(1.0) } else { 1.0 };
                    add(i, weight * priors, square(gap, LENGTHSCALE.1));
                }
                Role::Width | Role::Shape => add(i, priors, square(theta[i], LENGTHSCALE.1)),
                // A summand may be small.
                Role::Variance => {
                    add(i, priors, square(theta[i], SIGNAL_SPREAD * if theta[i] < 0.0 { 3.0 } else { 1.0 }))
                }
                Role::Period(_) => {}
            }
        }
        let [signal, noise, _] = parameters.tail();
        if structure.signal_variance() == Setting::Free {
            add(signal, self.priors, square(theta[signal], SIGNAL_SPREAD));
        }
        if settings.noise_variance == Setting::Free {
            // ln(1 + knee / noise).
            let odds = NOISE.0 * (-theta[noise]).exp();
            add(noise, NOISE.1 * self.priors, [odds.ln_1p(), -odds / (1.0 + odds), odds / (1.0 + odds).powi(2)]);
        }
    }
}
