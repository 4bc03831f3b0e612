//! The hyperparameters of several targets under one kernel, where each has its own mean and scale.

use ndarray::aview1;
use serde::{Deserialize, Serialize};

use super::job::{Job, agreed};
use crate::columnwise::moments;
use crate::condition::LocalBlocks;
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::Setting;
use crate::learn::rescaled;
use crate::observations::Observations;
use crate::solver::Context;

/// What several targets have in common.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sharing {
    Nothing,
    /// The kernel, with each target's own scale.
    Kernel,
    /// The kernel, with variances that were given.
    Variances,
}

/// Learns one kernel from the standardised targets, and then fits each target's mean and scale under it.
pub(super) fn learn_shared(
    context: &Context<'_>,
    jobs: &mut [Job<'_>],
    sharing: Sharing,
) -> Result<Vec<Hyperparameters>> {
    let prior_mean = jobs[0].settings.prior_mean.clone();
    let unit = |spread: f64| (sharing == Sharing::Kernel && spread > 0.0).then_some(spread);
    let standardised = |Job { data, .. }: &Job<'_>| {
        let (mean, spread) = moments(aview1(&data.y));
        let y = (&aview1(&data.y) - prior_mean.clamp(mean)) / unit(spread).unwrap_or(1.0);
        Observations { y: y.to_vec(), ..data.clone() }
    };
    // The first target sets the units of learning, so it must not be constant.
    let is_constant = |data: &Observations| data.y.iter().all(|&y| y == data.y[0]);
    let mut peers: Vec<Observations> = jobs.iter().map(standardised).collect();
    peers.sort_by_key(|data| (is_constant(data), std::cmp::Reverse(data.len())));
    let mut lead = Job {
        data: peers.remove(0),
        measured: None,
        chosen: None,
        gaps: None,
        settings: jobs[0].settings.clone(),
        ..jobs[0]
    };
    lead.settings.prior_mean = Setting::at(0.0);
    peers.retain(|data| !is_constant(data));
    let (shared, _) = lead.learn(context, &peers)?;

    let structure = &lead.data.structure;
    let of_target = |Job { data, settings, .. }: &mut Job<'_>| {
        data.structure = structure.clone();
        let mut values = shared.clone();
        values.noise_variance = settings.noise_variance.clamp(shared.noise_variance);
        if sharing == Sharing::Kernel || prior_mean.fixed().is_none() {
            let y = &data.y;
            let blocks = LocalBlocks::new(context, data, &values, 512, 6)?;
            let (likeliest_mean, variance) = blocks.profiles(context, 1, |row, _| y[row])?[0];
            let (mean, spread) = moments(aview1(y));
            // With very few rows the sample std is the better scale, and with many rows the sample mean is the better
            // mean.
            let scale = unit(spread).map(|unit| if y.len() >= 10 { variance.sqrt().max(1e-3 * unit) } else { unit });
            values =
                rescaled(structure, &values, if y.len() <= 512 { likeliest_mean } else { mean }, scale.unwrap_or(1.0));
        }
        values.prior_mean = prior_mean.clamp(values.prior_mean);
        agreed(context, structure, &values)
    };
    jobs.iter_mut().map(of_target).collect()
}
