//! The steps of every fit and update, for one target or several, on one rank or many: inspect, transform, learn, replace
//! the likelihood by its sites, solve, and check the result.

use super::auto::{Open, choose};
use super::check::{Circumstances, check};
use super::fit::digest;
use super::job::Job;
use super::measured::MeasuredTarget;
use super::posterior::Model;
use super::runtime::Call;
use super::shared::{Sharing, learn_shared};
use super::tabular::is_table;
use crate::condition::{Conditioned, SiteFit, Start, fit_sites};
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::learn::TIME_SHARE;
use crate::likelihood::{Likelihood, Normal};
use crate::random::mix;
use crate::report::{Report, Stop};
use crate::solver::{Context, Identity, Options, checkpoint};

/// The model of each job. Jobs differ in their rows and targets alone.
pub(super) fn run(mut jobs: Vec<Job<'_>>, sharing: Sharing, call: &Call) -> Result<Vec<Model>> {
    let context = call.context(jobs[0].seed);
    jobs.iter_mut().try_for_each(|job| job.data.drop_weightless())?;
    // On a table, the search for a kernel is a choice between candidates too.
    let is_choice = jobs[0].searches && sharing == Sharing::Nothing && is_table(&jobs[0]);
    let (jobs, sharing) = match jobs[0].open.or(is_choice.then(Open::default)) {
        Some(open) => choose(&context, jobs, open, sharing)?,
        None => (jobs, sharing),
    };
    let is_alone = jobs.len() == 1;
    // Targets that share a kernel, their rows and any known noise are columns of one solve.
    let system_of = |(k, Job { data, .. }): (usize, &Job<'_>)| match sharing {
        Sharing::Nothing => k as u64,
        _ => digest(&data.x, data.noise.iter().chain(&data.weights).flatten().copied(), &()),
    };
    let systems: Vec<u64> = jobs.iter().enumerate().map(system_of).collect();
    let mut options = context.options.clone();
    if systems.iter().any(|&system| system != systems[0]) && options.checkpoint.take().is_some() {
        context.engine.warn("these targets take a solve each, and a checkpoint holds one, so none is kept".into());
    }
    let context = Context { options: &options, ..context };
    if sharing != Sharing::Nothing {
        return run_together(context, jobs, &systems, sharing, is_alone);
    }
    let alone = |job: Job<'_>| run_together(Context { seed: job.seed, ..context }, vec![job], &[0], sharing, is_alone);
    jobs.into_iter().map(|job| Ok(alone(job)?.swap_remove(0))).collect()
}

/// One job, or several that share a kernel. Those with equal `systems` share a solve. `is_alone` says that the
/// fit has no other target.
fn run_together(
    context: Context<'_>,
    mut jobs: Vec<Job<'_>>,
    systems: &[u64],
    sharing: Sharing,
    is_alone: bool,
) -> Result<Vec<Model>> {
    let digests: Vec<u64> = jobs.iter().map(|job| job.data.digest()).collect();
    let job = Identity {
        whole: jobs.iter().map(Job::digest).fold(0, mix),
        data: digests[0],
        earlier_data: jobs[0].earlier.map(|model| model.measured_observations().digest()),
    };
    let context = &Context { job, ..context };
    let engine = context.engine;
    let is_fixed = jobs[0].is_fixed();
    for job in &mut jobs {
        if job.chosen.is_none() {
            job.inspect(context)?;
        }
        job.transform();
        job.keep_needed_samples(context);
    }

    // A checkpoint has one target's hyperparameters. A fit that learns more than those repeats its learning, which is
    // deterministic.
    let lead = &jobs[0];
    let resumed = checkpoint::hyperparameters(context)?
        .filter(|_| jobs.len() == 1 && !lead.searches && lead.chosen.is_none() && !lead.target_options.learns())
        .and_then(|values| Hyperparameters::from_slice(&lead.data.structure, &values));
    let known = resumed.or(lead.kept().map(|model| model.values.clone()));
    let learns = known.is_none() && !is_fixed;
    let (mut values, refined) = match (known, &mut jobs[..]) {
        (Some(values), _) => (vec![values], None),
        (None, [Job { chosen: Some(_), .. }, ..]) => (jobs.iter().filter_map(|job| job.chosen.clone()).collect(), None),
        (None, [job]) => job.learn(context, &[]).map(|(values, refined)| (vec![values], refined))?,
        (None, jobs) => (learn_shared(context, jobs, sharing)?, None),
    };
    for (job, values) in jobs.iter_mut().zip(&mut values) {
        if !job.keep {
            job.settings = job.settings.under(&job.data);
        }
        values.noise_variance = job.settings.noise_variance.clamp(values.noise_variance);
        job.follow_noises(values);
    }
    let learning_seconds = if learns { context.clock.seconds() } else { 0.0 };

    // A checkpoint would pass half-learned values on to a run that has the time to finish them.
    let cut_short = engine.team.any(learns && context.clock.past(TIME_SHARE))?;
    let options: &Options = &if cut_short { context.options.auxiliary() } else { context.options.clone() };
    let context = &Context { options, ..*context };
    if cut_short {
        engine.note("learning was cut short by the time limit, so another run starts afresh".into());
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
        let found = Conditioned::solve(context, &targets, prior, start, jobs[first].evidence)?;
        alike.into_iter().zip(found).for_each(|(k, pair)| solved[k] = Some(pair));
    }

    let each = jobs.into_iter().zip(values).zip(fits).zip(solved.into_iter().flatten());
    each.map(|(((job, values), sites), (conditioned, mut report))| {
        let Job { data, measured, settings, refinement, target_options, target, open, checks, .. } = job;
        let beyond_gaussian = sites.log_normaliser + measured.as_ref().map_or(0.0, MeasuredTarget::log_jacobian);
        report.log_marginal_likelihood.iter_mut().for_each(|value| *value += beyond_gaussian);
        let is_gaussian = target_options.likelihood == Likelihood::Gaussian;
        report.log_marginal_likelihood_is_exact.iter_mut().for_each(|is_exact| *is_exact &= is_gaussian);
        report
            .log_marginal_likelihood_error
            .iter_mut()
            .for_each(|error| *error = error.hypot(sites.log_normaliser_error));
        // A model file holds finite numbers alone.
        report.log_marginal_likelihood.take_if(|value| !value.is_finite());
        report.log_marginal_likelihood_error.take_if(|error| !error.is_finite());
        let stop = if sites.stop == Stop::Converged { report.stop } else { sites.stop };
        let stop = if cut_short { Stop::Time } else { stop };
        let report =
            options.accept(Report { learning_seconds, stop, passes: sites.passes + report.passes, ..report })?;
        let model = Model { measured, refinement, ..Model::new(data, settings, values, conditioned, report) };
        let fit =
            Circumstances { has_learned: !is_fixed, is_auto: open.is_some(), is_shared: sharing == Sharing::Kernel };
        let name = (!is_alone).then(|| target.unwrap_or("a target"));
        if checks { checked(context, model, &sites.cavities, fit, name) } else { Ok(model) }
    })
    .collect::<Result<_>>()
    .map(with_last_notes)
}

/// The model with its scores on left-out rows, and with any remarks on those. `name` is its target's, if there are several.
pub(super) fn checked(
    context: &Context<'_>,
    mut model: Model,
    cavities: &[Normal],
    fit: Circumstances,
    name: Option<&str>,
) -> Result<Model> {
    let engine = context.engine;
    if model.report.converged()
        && let Some(found) = check(context, &model, cavities, fit)?
    {
        let named = |text: String| name.map_or(text.clone(), |name| format!("for '{name}', {text}"));
        found.warning.into_iter().for_each(|warning| engine.warn(named(warning)));
        found.note.into_iter().for_each(|note| engine.note(named(note)));
        let (notes, alarms, seconds) = (engine.notes(), engine.alarms.borrow().clone(), context.clock.seconds());
        model.report = Report { validation: Some(found.scores), notes, alarms, seconds, ..model.report };
    }
    Ok(model)
}

/// Targets that were fitted together have the same notes, and the last has them all.
pub(super) fn with_last_notes(mut models: Vec<Model>) -> Vec<Model> {
    if let [earlier @ .., last] = &mut models[..] {
        for Model { report, .. } in earlier.iter_mut().filter(|_| last.report.validation.is_some()) {
            (report.notes, report.alarms) = (last.report.notes.clone(), last.report.alarms.clone());
        }
    }
    models
}
