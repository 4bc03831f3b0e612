//! The steps of every fit and update, for one target or several, on one rank or many: check, transform, learn, replace
//! the likelihood by its sites, and solve.

use super::fit::digest;
use super::job::Job;
use super::measured::MeasuredTarget;
use super::posterior::Model;
use super::runtime::Call;
use super::shared::{Sharing, learn_shared};
use crate::condition::{Conditioned, SiteFit, Start, fit_sites};
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::learn::{TIME_SHARE, advice};
use crate::likelihood::Likelihood;
use crate::random::mix;
use crate::report::{Report, Stop};
use crate::solver::{Context, Identity, Options, checkpoint};

/// The model of each job. Jobs differ in their rows and targets alone.
pub(super) fn run(jobs: Vec<Job<'_>>, sharing: Sharing, call: &Call) -> Result<Vec<Model>> {
    let context = call.context(jobs[0].seed);
    // Targets that share a kernel, their rows and any known noise are columns of one solve.
    let system_of = |(k, Job { data, .. }): (usize, &Job<'_>)| match sharing {
        Sharing::Nothing => k as u64,
        _ => digest(&data.x, data.noise.iter().flatten().copied(), &()),
    };
    let systems: Vec<u64> = jobs.iter().enumerate().map(system_of).collect();
    let mut options = context.options.clone();
    if systems.iter().any(|&system| system != systems[0]) && options.checkpoint.take().is_some() {
        context.engine.warn("these targets take a solve each, and a checkpoint holds one, so none is kept".into());
    }
    let context = Context { options: &options, ..context };
    if sharing != Sharing::Nothing {
        return run_together(context, jobs, &systems, sharing);
    }
    let alone = |job: Job<'_>| run_together(Context { seed: job.seed, ..context }, vec![job], &[0], sharing);
    jobs.into_iter().map(|job| Ok(alone(job)?.swap_remove(0))).collect()
}

/// One job, or several that share a kernel. Those with equal `systems` share a solve.
fn run_together(context: Context<'_>, mut jobs: Vec<Job<'_>>, systems: &[u64], sharing: Sharing) -> Result<Vec<Model>> {
    let digests: Vec<u64> = jobs.iter().map(|job| job.data.digest()).collect();
    let job = Identity {
        whole: jobs.iter().map(Job::digest).fold(0, mix),
        data: digests[0],
        earlier_data: jobs[0].earlier.map(|model| model.measured_observations().digest()),
    };
    let context = &Context { job, ..context };
    let engine = context.engine;
    let is_fixed = jobs[0].is_fixed();
    jobs.iter().try_for_each(|job| job.inspect(context))?;
    jobs.iter_mut().for_each(|job| job.transform(context));

    // A checkpoint has one target's hyperparameters. A fit that learns more than those repeats its learning, which is
    // deterministic.
    let lead = &jobs[0];
    let resumed = checkpoint::hyperparameters(context)?
        .filter(|_| jobs.len() == 1 && !lead.searches && !lead.target_options.learns())
        .and_then(|values| Hyperparameters::from_slice(&lead.data.structure, &values));
    let known = resumed.or(lead.kept().map(|model| model.values.clone()));
    let learns = known.is_none() && !is_fixed;
    let (mut values, refined) = match (known, &mut jobs[..]) {
        (Some(values), _) => (vec![values], None),
        (None, [job]) => job.learn(context, &[]).map(|(values, refined)| (vec![values], refined))?,
        (None, jobs) => (learn_shared(context, jobs, sharing)?, None),
    };
    for (job, values) in jobs.iter_mut().zip(&mut values) {
        if !job.keep {
            job.settings = job.settings.under(&job.data);
        }
        values.noise_variance = job.settings.noise_variance.clamp(values.noise_variance);
    }
    let learning_seconds = if learns { context.clock.seconds() } else { 0.0 };

    // A checkpoint would pass half-learned values on to a run that has the time to finish them.
    let cut_short = engine.team.any(learns && context.clock.past(TIME_SHARE))?;
    let options: &Options = &if cut_short { context.options.auxiliary() } else { context.options.clone() };
    let context = &Context { options, ..*context };
    if cut_short {
        engine.note("learning was cut short by the time limit, so another run starts afresh".into());
    }
    let is_alone = jobs.len() == 1;
    let advises = jobs[0].target_options.is_plain() && jobs[0].earlier.is_none() && options.fixed_passes.is_none();
    for (job, values) in jobs.iter().zip(&values).filter(|_| advises && (learns || is_alone)) {
        if let Some(note) = advice(context, &job.data, values)? {
            engine.note(if is_alone { note } else { format!("for '{}', {note}", job.target.unwrap_or("a target")) });
            break;
        }
    }

    let mut fits: Vec<SiteFit> = Vec::new();
    for (job, values) in jobs.iter_mut().zip(&values) {
        let kept = job.kept().map(|model| &model.conditioned);
        fits.push(fit_sites(context, &mut job.data, values, kept)?);
    }
    let mut solved: Vec<Option<(Conditioned, Report)>> = jobs.iter().map(|_| None).collect();
    while let Some(first) = solved.iter().position(Option::is_none) {
        let alike: Vec<usize> = (first..jobs.len()).filter(|&k| systems[k] == systems[first]).collect();
        let targets: Vec<_> = alike.iter().map(|&k| (&jobs[k].data, &values[k])).collect();
        let prior = jobs[first].prior(&values[first], digests[first]);
        let start = fits[first].near.as_ref().or(refined.as_ref()).map(Start::Near).or(jobs[first].start(context));
        let found = Conditioned::solve(context, &targets, prior, start, true)?;
        alike.into_iter().zip(found).for_each(|(k, pair)| solved[k] = Some(pair));
    }

    let each = jobs.into_iter().zip(values).zip(fits).zip(solved.into_iter().flatten());
    each.map(|(((job, values), sites), (conditioned, mut report))| {
        let Job { data, measured, settings, refinement, target_options, .. } = job;
        let beyond_gaussian = sites.log_normaliser + measured.as_ref().map_or(0.0, MeasuredTarget::log_jacobian);
        report.log_marginal_likelihood.iter_mut().for_each(|value| *value += beyond_gaussian);
        let is_gaussian = target_options.likelihood == Likelihood::Gaussian;
        report.log_marginal_likelihood_is_exact.iter_mut().for_each(|is_exact| *is_exact &= is_gaussian);
        let stop = if sites.stop == Stop::Converged { report.stop } else { sites.stop };
        let stop = if cut_short { Stop::Time } else { stop };
        let report =
            options.accept(Report { learning_seconds, stop, passes: sites.passes + report.passes, ..report })?;
        Ok(Model { measured, refinement, ..Model::new(data, settings, values, conditioned, report) })
    })
    .collect()
}
