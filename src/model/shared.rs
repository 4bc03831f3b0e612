//! Several targets under one kernel. Each has its own mean and scale, and those that have the same rows are columns of
//! one solve.

use super::job::Job;
use super::measured::MeasuredTarget;
use super::posterior::Model;
use super::runtime::Call;
use crate::columnwise::moments;
use crate::condition::{Conditioned, Prior};
use crate::error::Result;
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::Setting;
use crate::learn::{TIME_SHARE, advice, rescaled};
use crate::local::LocalBlocks;
use crate::observations::Observations;
use crate::random::mix;
use crate::report::{Report, Stop};
use crate::solver::{Context, Identity};

/// Jobs that differ in their rows and targets alone. Unless they are `scaled`, the variances were given, and hold for each.
pub(super) fn run(mut jobs: Vec<Job<'_>>, scaled: bool, call: &Call) -> Result<Vec<Model>> {
    let rows_of = |data: &Observations| super::fit::digest(&data.x, data.noise.iter().flatten().copied(), &());
    let patterns: Vec<u64> = jobs.iter().map(|job| rows_of(&job.data)).collect();
    let is_one_solve = patterns.iter().all(|&pattern| pattern == patterns[0]);
    let whole = jobs.iter().map(|job| job.digest(false)).fold(0, mix);
    let context = call.context(jobs[0].seed);
    let options = &if is_one_solve { context.options.clone() } else { super::posteriors::without_checkpoint(&context) };
    let context = &Context { job: Identity { whole, data: whole, earlier_data: None }, options, ..context };
    let settings = jobs[0].settings.clone();
    jobs.iter().try_for_each(|job| job.inspect(context, false, 0))?;
    let responses: Vec<_> = jobs.iter_mut().map(|job| job.transform(context, None)).collect();

    let standard = |data: &Observations| {
        let (mean, spread) = moments(ndarray::aview1(&data.y));
        let mean = settings.prior_mean.clamp(mean);
        let scale = if scaled && spread > 0.0 { spread } else { 1.0 };
        Observations {
            noise: data.noise.clone(),
            ..data.with_targets(data.y.iter().map(|y| (y - mean) / scale).collect())
        }
    };
    // The target that leads must have something to learn from.
    let mut peers: Vec<Observations> = jobs.iter().map(|job| standard(&job.data)).collect();
    peers.sort_by_key(|data| (data.y.iter().all(|&y| y == data.y[0]), std::cmp::Reverse(data.y.len())));
    let mut data = peers.remove(0);
    data.peers = peers.into_iter().filter(|data| data.y.iter().any(|&y| y != data.y[0])).collect();
    let mut all =
        Job { data, settings: Settings { prior_mean: Setting::at(0.0), ..jobs[0].settings.clone() }, ..jobs[0] };
    let learns = all.settings.fixed(&all.data.structure).is_none();
    let shared = all.learn(context, &mut None)?.0;
    let cut_short = context.engine.team.any(learns && context.clock.past(TIME_SHARE))?;
    let learning_seconds = if learns { context.clock.seconds() } else { 0.0 };
    if learns {
        all.remark(context, &all.settings, &shared)?;
    }

    let structure = all.data.structure;
    let mut values = Vec::new();
    for job in &mut jobs {
        job.data.structure = structure.clone();
        let mut own = Hyperparameters {
            noise_variance: job.settings.noise_variance.clamp(shared.noise_variance),
            ..shared.clone()
        };
        if scaled || settings.prior_mean.fixed().is_none() {
            let y = &job.data.y;
            let (mean, variance) =
                LocalBlocks::new(context, &job.data, &own, 512, 6)?.profiles(context, 1, |row, _| y[row])?[0];
            let (plain, spread) = moments(ndarray::aview1(y));
            // Few rows, or few blocks of many, say little beside the plain moments.
            let scale = if scaled && spread > 0.0 && y.len() >= 10 {
                variance.sqrt().max(1e-3 * spread)
            } else if scaled && spread > 0.0 {
                spread
            } else {
                1.0
            };
            own = rescaled(&structure, &own, if y.len() <= 512 { mean } else { plain }, scale);
        }
        own.prior_mean = settings.prior_mean.clamp(own.prior_mean);
        values.push(
            Hyperparameters::from_slice(&structure, &context.engine.team.of_root(&own.to_vec())?)
                .expect("the same layout"),
        );
    }
    for (job, values) in jobs.iter().zip(&values).filter(|own| own.0.target_options.is_plain() && learns) {
        if let Some(note) = advice(context, &job.data, values)? {
            context.engine.note(format!("for '{}', {note}", job.target.unwrap_or("a target")));
            break;
        }
    }

    let mut solved: Vec<Option<(Conditioned, Report)>> = jobs.iter().map(|_| None).collect();
    while let Some(first) = solved.iter().position(Option::is_none) {
        let alike: Vec<usize> = (first..jobs.len()).filter(|&k| patterns[k] == patterns[first]).collect();
        let targets: Vec<_> = alike.iter().map(|&k| (&jobs[k].data, &values[k])).collect();
        let Job { data, samples, seed, .. } = &jobs[first];
        let prior = Prior::draw(data, &values[first], Prior::FEATURES, *samples, mix(*seed, data.digest()));
        alike
            .into_iter()
            .zip(Conditioned::several(context, &targets, prior)?)
            .for_each(|(k, own)| solved[k] = Some(own));
    }
    let each = jobs.into_iter().zip(responses).zip(values).zip(solved.into_iter().flatten());
    each.map(|(((job, measured), values), (conditioned, report))| {
        let log_normaliser = measured.as_ref().map_or(0.0, MeasuredTarget::log_jacobian);
        let log_marginal_likelihood = report.log_marginal_likelihood.map(|value| value + log_normaliser);
        let stop = if cut_short { Stop::Time } else { report.stop };
        let report = options.accept(Report { learning_seconds, log_marginal_likelihood, stop, ..report })?;
        Ok(Model { measured, ..Model::new(job.data, job.settings, values, conditioned, report) })
    })
    .collect()
}
