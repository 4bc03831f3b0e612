//! The size of the variances under a kernel with a warp, which the leave-one-out error leaves open.

use super::parameters::Parameters;
use super::variances::rescaled;
use crate::condition::LocalBlocks;
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Role, Setting};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::solver::Context;

/// How much too low the loss of a left-out row is under these values, since learning has seen that row.
///
/// Over all rows it is 1 for each hyperparameter that the data have determined (Akaike 1974). Stochastic steps stop short of
/// the optimum, so their distance from the priors shows only about half of them.
pub(crate) fn optimism(data: &Observations, settings: &Settings, values: &Hyperparameters) -> Result<f64> {
    let parameters = Parameters::new(data, settings)?;
    let is_stochastic = data.structure.node.has_warp() || settings.is_draft;
    let shown = parameters.effective_freedom(&parameters.theta(values));
    let count = if is_stochastic { 2.0 * shown } else { parameters.freedom() as f64 };
    Ok((count / data.len() as f64).min(1.0))
}

/// The values with every variance scaled alike, which leaves the mean as it is, so that the errors of new rows will have the
/// size that the model expects. Given variances stay, and so do those of a likelihood that is not Gaussian.
pub(crate) fn calibrated(
    context: &Context<'_>,
    data: &Observations,
    settings: &Settings,
    values: Hyperparameters,
) -> Result<Hyperparameters> {
    let variances = data.structure.hyperparameters.iter().filter(|of| of.role == Role::Variance);
    let is_free = variances.map(|of| &of.setting).chain([&settings.noise_variance]).all(|one| *one == Setting::Free);
    if data.likelihood != Likelihood::Gaussian || data.noise.is_some() || !is_free {
        return Ok(values);
    }
    let cavities = LocalBlocks::linked(context, data, &values)?.leave_one_out(context)?;
    let each = cavities.iter().zip(&data.y).zip(data.noise_or(values.noise_variance));
    let mut squares =
        Vec::from_iter(each.map(|((cavity, y), noise)| (y - cavity.mean).powi(2) / (cavity.variance + noise)));
    // The errors are seldom normal, so both the variance and the 95% interval must be wide enough.
    let mean = squares.iter().sum::<f64>() / data.len() as f64;
    let tail = *squares.select_nth_unstable_by(data.len() * 95 / 100, f64::total_cmp).1 / 1.96f64.powi(2);
    let factor = mean.max(tail) * (2.0 * optimism(data, settings, &values)?).exp();
    Ok(rescaled(&data.structure, &values, values.prior_mean, factor.clamp(1e-6, 1e6).sqrt()))
}
