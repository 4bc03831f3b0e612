//! Choosing whatever the user left open. From the plainest model on, each change is kept only if it predicts left-out
//! rows better: an extra noise, a transform or Student's noise, then the kernel's structure and a trend, and then a varying noise.
//! `tabular` has the order for a table, and `gaps` the score for a map.

use std::sync::Arc;

use super::advice::has_wild_readings;
use super::gaps::Gaps;
use super::held_out::HeldOut;
use super::job::Job;
use super::shared::{Sharing, learn_shared};
use super::summary::in_words;
use super::tabular::{is_table, of_table};
use crate::columnwise::median;
use crate::condition::LocalBlocks;
use crate::error::{Error, Result};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Family, Inputs, Profile, Setting, Structure, Trend};
use crate::learn::{TIME_SHARE, station_kernel};
use crate::likelihood::{Likelihood, Noise, Transform};
use crate::note::Note;
use crate::solver::Context;
use crate::state_space::has_state_space;
use crate::tree::few_axes;

/// The standard errors by which a change must win. A search has already paid for its parameters, so it must only not lose.
pub(super) const MARGIN: f64 = 1.0;
/// On a map, neighbours give nearly all of the std, while samples take most of the solve's time. So a large one keeps few.
const MANY_ROWS: usize = 1 << 16;
const FEW_SAMPLES: usize = 16;

/// What is left to choose.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Open {
    pub likelihood: bool,
    pub transform: bool,
    pub kernel: bool,
    pub trend: bool,
    pub noise: bool,
    pub extra_noise: bool,
    pub samples: bool,
}

pub(super) struct Candidate<'a> {
    pub job: Job<'a>,
    pub values: Hyperparameters,
    pub held_out: HeldOut,
}

impl<'a> Candidate<'a> {
    pub fn scored(context: &Context<'_>, mut job: Job<'a>, values: Hyperparameters) -> Result<Self> {
        job.follow_noises(&values);
        let held_out = match &job.gaps {
            Some(gaps) => HeldOut::in_gaps(context, gaps, (&job.data, &values), job.target()),
            None => HeldOut::new(context, (&job.data, &values), job.target()),
        }?;
        Ok(Self { job, values, held_out })
    }

    /// The mean at each row without that row.
    fn left_out_means(&self, context: &Context<'_>) -> Result<Vec<f64>> {
        let blocks = self.job.gaps.as_ref().map(|_| LocalBlocks::coarse(context, &self.job.data, &self.values));
        let cavities = blocks.map(|blocks| blocks?.leave_one_out(context)).transpose()?;
        Ok(cavities.as_ref().unwrap_or(&self.held_out.cavities).iter().map(|cavity| cavity.mean).collect())
    }

    /// Whether the noise is too small a part of the errors in a map's gaps for its variation to matter.
    fn hides_noise(&self) -> bool {
        let latent = || median(self.held_out.cavities.iter().map(|cavity| cavity.variance));
        self.job.gaps.is_some() && latent() > 2.0 * self.values.noise_variance
    }

    /// Learns a job that is on its latent scale, with a constant noise.
    pub fn learn(context: &Context<'_>, mut job: Job<'a>) -> Result<Self> {
        let values = job.learn_kernel(context, &[], 0)?.0;
        // Later changes start from the transform and the kernel that this found.
        job.searches = false;
        job.is_warp_open = false;
        Self::scored(context, job, values)
    }

    /// The better of this and another job, which must win by `margin` standard errors. One that the data refuse loses.
    pub fn or(self, context: &Context<'_>, other: Job<'a>, margin: f64) -> Result<Self> {
        if context.engine.team.any(context.clock.past(TIME_SHARE))? {
            return Ok(self);
        }
        match Self::learn(context, other) {
            Ok(other) if other.held_out.beats(context, &self.held_out, margin)? => Ok(other),
            Ok(_) | Err(Error::InvalidInput(_)) => Ok(self),
            Err(error) => Err(error),
        }
    }
}

/// The least or the greatest target, if over a tenth of the rows have it. A transform or a varying noise could gain any
/// density at all by shrinking onto it.
fn point_mass(y: &[f64]) -> Option<f64> {
    let ends = [f64::min, f64::max].map(|extreme| y.iter().copied().reduce(extreme));
    ends.into_iter().flatten().find(|end| y.iter().filter(|&y| y == end).count() > (y.len() / 10).max(4))
}

fn best<'a>(context: &Context<'_>, mut job: Job<'a>, mut open: Open) -> Result<Candidate<'a>> {
    let y = &job.data.y;
    if open.likelihood && y.iter().all(|&y| y == 0.0 || y == 1.0) && y.contains(&0.0) && y.contains(&1.0) {
        job.target_options.likelihood = Likelihood::Bernoulli;
        job.settings.noise_variance = Setting::at(0.0);
        open = Open { likelihood: false, transform: false, noise: false, ..open };
    }
    if let Some(value) = point_mass(y)
        .filter(|_| job.target_options.likelihood == Likelihood::Gaussian && (open.transform || open.noise))
    {
        context.engine.note(format!("over a tenth of the targets are exactly {value}, which a continuous model cannot match, so its intervals are rough"));
        open = Open { likelihood: false, transform: false, noise: false, ..open };
    }
    if let Some(structure) = (open.kernel || job.searches).then(|| station_kernel(&job.data)).flatten() {
        job.data.structure = structure;
    }
    let best = if (open.kernel || job.searches) && is_table(&job) {
        of_table(context, Job { searches: false, ..job }, Open { kernel: true, ..open })?
    } else {
        with_kernel(context, with_form(context, job, open)?, open)?
    };
    let tries_noise = open.noise && !context.engine.team.any(context.clock.past(TIME_SHARE) || best.hides_noise())?;
    let Candidate { mut job, mut values, held_out } = best;
    // On a table, a varying noise must also be seen to keep the means.
    let constant = (tries_noise && (job.settings.is_draft || job.data.structure.node.has_warp()))
        .then(|| (job.clone(), values.clone()));
    if (tries_noise || job.target_options.noise == Noise::Varying) && job.learn_noise(context, &mut values)? {
        let varying = Candidate::scored(context, job, values)?;
        let is_worse = context.engine.team.any(!varying.held_out.has_usable_means(&held_out))?;
        return Ok(match constant {
            Some((job, values)) if is_worse => Candidate { job, values, held_out },
            _ => varying,
        });
    }
    if job.refinement > 0 {
        values = job.learn_kernel(context, &[], job.refinement)?.0;
    }
    Ok(Candidate { job, values, held_out })
}

/// The job's kernel with the best of the extra noise, the transform and Student's noise.
pub(super) fn with_form<'a>(context: &Context<'_>, mut job: Job<'a>, open: Open) -> Result<Candidate<'a>> {
    let on_latent_scale = |job: &Job<'a>| {
        let mut job = job.clone();
        job.transform();
        job
    };
    let mut best = Candidate::learn(context, on_latent_scale(&job))?;
    let is_wild = open.likelihood
        && job.data.noise.is_none()
        && has_wild_readings(&job.data.y, best.left_out_means(context)?.into_iter());
    let mut robust = job.clone();
    robust.target_options.likelihood = Likelihood::StudentT;
    if open.extra_noise {
        let mut noisier = job.clone();
        (noisier.target_options.has_extra_noise, noisier.settings.noise_variance) = (true, Setting::Free);
        best = best.or(context, on_latent_scale(&noisier), MARGIN)?;
        if best.job.target_options.has_extra_noise {
            job = noisier;
        }
    }
    if open.transform {
        job.target_options.transform = Some(Transform::Auto);
        best = best.or(context, on_latent_scale(&job), MARGIN)?;
    }
    if is_wild {
        best = best.or(context, on_latent_scale(&robust), MARGIN)?;
    }
    Ok(best)
}

/// The job with a Matérn-1/2 in place of its kernel. That reaches across gaps, though a smoother one may be likelier.
fn roughened<'a>(job: &Job<'a>) -> Result<Job<'a>> {
    let mut node = job.data.structure.node.clone();
    node.leaves_mut().into_iter().for_each(|leaf| leaf.family = Family::Stationary(Profile::Matern12));
    let mut rough = Job { searches: false, ..job.clone() };
    rough.data.structure = Arc::new(Structure::new(node, job.data.structure.inputs.clone())?);
    Ok(rough)
}

/// The better of this and the kernel that a search finds from it, or under a given kernel of a linear trend.
pub(super) fn with_kernel<'a>(context: &Context<'_>, best: Candidate<'a>, open: Open) -> Result<Candidate<'a>> {
    let mut other = Job { searches: open.kernel, ..best.job.clone() };
    if open.kernel {
        let rough = other.gaps.is_some().then(|| roughened(&other)).transpose()?;
        let best = best.or(context, other, 0.0)?;
        return rough.into_iter().try_fold(best, |best, rough| best.or(context, rough, MARGIN));
    }
    let Structure { node, inputs, .. } = &*other.data.structure;
    match Structure::new(node.clone(), Inputs { trend: Some(Trend::Linear), ..inputs.clone() }) {
        Ok(structure) if open.trend && inputs.trend.is_none() => {
            other.data.structure = Arc::new(structure);
            best.or(context, other, MARGIN)
        }
        _ => Ok(best),
    }
}

/// The options that give this job's model.
fn options(job: &Job<'_>) -> Vec<String> {
    let structure = &job.data.structure;
    let (warped, options) = (job.target().0, job.target_options);
    let choice = |name, value: &dyn ToString| Note::Choice(name, &value.to_string()).to_string();
    let all = [
        Some(Note::Kernel(&structure.node.to_string()).to_string()),
        structure.inputs.trend_text().map(|text| Note::Trend(&text).to_string()),
        (options.likelihood != Likelihood::Gaussian).then(|| choice("likelihood", &options.likelihood)),
        warped.warp.transform().map(|transform| choice("transform", &transform)),
        (options.noise != Noise::Constant).then(|| choice("noise", &options.noise)),
        options.has_extra_noise.then(|| choice("extra_noise_variance", &"auto")),
    ];
    all.into_iter().flatten().collect()
}

/// Lowers the number of samples if these jobs are all maps or stations, and their solves have this many rows or more.
pub(super) fn keeps_few_samples<'j, 'a: 'j>(
    context: &Context<'_>,
    jobs: impl IntoIterator<Item = &'j mut Job<'a>>,
    rows: usize,
) {
    let jobs = Vec::from_iter(jobs);
    let is_map = |Job { data, .. }: &Job<'_>| {
        !has_state_space(&data.structure) && (few_axes(&data.structure).is_some() || station_kernel(data).is_some())
    };
    if rows > MANY_ROWS && jobs.iter().all(|job| is_map(job)) {
        jobs.into_iter().for_each(|job| job.samples = FEW_SAMPLES);
        context.engine.note(format!(
            "{FEW_SAMPLES} samples were kept, which is enough for a large map's std; for more, use {}",
            Note::Name("samples")
        ));
    }
}

/// The jobs with everything chosen and learned, and what they share. They keep a shared kernel only if no target is
/// clearly better off alone.
pub(super) fn choose<'a>(
    context: &Context<'_>,
    mut jobs: Vec<Job<'a>>,
    open: Open,
    mut sharing: Sharing,
) -> Result<(Vec<Job<'a>>, Sharing)> {
    jobs.iter().try_for_each(|job| job.inspect(context))?;
    for job in jobs
        .iter_mut()
        .filter(|job| job.refinement == 0 && !job.is_fixed() && job.data.structure.inputs.tasks.is_empty())
    {
        job.gaps = Gaps::of(&job.data, job.seed).map(Arc::new);
    }
    if let Some(job) = jobs.iter().find(|job| job.gaps.is_some()) {
        let way = if job.data.groups.is_some() {
            "with their whole group left out"
        } else {
            "across gaps as wide as the map's own"
        };
        context.engine.note(format!(
            "models were compared by how they predict rows {way}. The report's scores are of single rows beside known ones, which are far easier"
        ));
    }
    let alone = |job: &Job<'a>| best(&Context { seed: job.seed, ..*context }, job.clone(), open);
    let mut chosen: Vec<Candidate<'a>> = jobs.iter().map(alone).collect::<Result<_>>()?;
    let may_share =
        |Candidate { job, .. }: &Candidate<'_>| job.target_options.is_plain() && !job.data.structure.node.has_warp();
    if sharing != Sharing::Nothing && chosen.iter().all(may_share) {
        let values = learn_shared(context, &mut jobs, sharing)?;
        let shared = jobs.into_iter().zip(values).map(|(job, values)| Candidate::scored(context, job, values));
        let shared: Vec<_> = shared.collect::<Result<_>>()?;
        let wins =
            chosen.iter().zip(&shared).map(|(alone, shared)| alone.held_out.beats(context, &shared.held_out, MARGIN));
        if wins.collect::<Result<Vec<bool>>>()?.contains(&true) {
            sharing = Sharing::Nothing;
        } else {
            chosen = shared;
        }
    } else {
        sharing = Sharing::Nothing;
    }
    if open.samples {
        let rows = chosen.iter().map(|candidate| candidate.job.data.len()).min().unwrap_or(0);
        keeps_few_samples(context, chosen.iter_mut().map(|candidate| &mut candidate.job), rows);
    }
    let is_alone = chosen.len() == 1;
    let finish = |Candidate { job, values, .. }: Candidate<'a>| {
        let mut options = options(&job);
        options
            .extend((!is_alone && sharing == Sharing::Nothing).then(|| Note::Switch("separate_targets").to_string()));
        let whose = job.target.filter(|_| !is_alone).map_or(String::new(), |name| format!(" for '{name}'"));
        let who = if job.open.is_some() { Note::Name("auto").to_string() } else { "auto".into() };
        let structure = &job.data.structure;
        let is_searched = !structure.node.has_warp()
            && structure.outputs().is_none()
            && structure.parts.iter().all(|part| part.family != Family::Categorical);
        let choice = if job.open.is_none() && is_searched { in_words(&job.data, &values) } else { options.join(" ") };
        context.engine.note(format!("{who} chose{whose}: {choice}"));
        job.remark(context, &values)?;
        let settings = Settings { is_draft: false, ..job.settings.clone() };
        Ok(Job { chosen: Some(values), searches: false, settings, ..job })
    };
    Ok((chosen.into_iter().map(finish).collect::<Result<_>>()?, sharing))
}
