//! One target's part in a fit: its checks, its transform, its hyperparameters, and what it takes from an earlier model.

use std::sync::Arc;

use super::auto::Open;
use super::binding::unused_note;
use super::fit::{digest, identity};
use super::gaps::Gaps;
use super::heteroscedastic::learn_noise_model;
use super::measured::MeasuredTarget;
use super::posterior::Model;
use super::summary::in_words;
use crate::condition::{Conditioned, Evidence, Prior, Start};
use crate::dense::DENSE_ROWS;
use crate::error::{Result, require};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{Family, Role, Setting, Structure};
use crate::learn::{
    bounds_note, calibrated, idle_variance_note, learn, reversed_levels_warning, scarce_level_note, search,
};
use crate::likelihood::{Likelihood, Noise, TargetOptions, WarpedLikelihood};
use crate::limits;
use crate::note::Note;
use crate::observations::Observations;
use crate::random::mix;
use crate::solver::{Algorithm, Context};
use crate::table::{Schema, account, remarks};

/// A large model whose mean needs the latent variance keeps at least this many samples.
const LEAST_SAMPLES: usize = 32;

/// Everything that one target's model depends on.
#[derive(Clone)]
pub(super) struct Job<'a> {
    /// The observations. [`Job::transform`] puts them on the latent scale, and keeps the originals in `measured`.
    pub data: Observations,
    pub measured: Option<MeasuredTarget>,
    pub target_options: TargetOptions,
    /// The schema and the target's name, for the wording of notes.
    pub schema: &'a Schema,
    pub target: Option<&'a str>,
    pub settings: Settings,
    pub samples: usize,
    pub refinement: usize,
    pub seed: u64,
    /// Whether the structure is only where a search starts.
    pub searches: bool,
    /// Whether a learned transform is still to be found.
    pub is_warp_open: bool,
    /// What `auto` has to choose, and the values that it ends with. It leaves the job on its latent scale.
    pub open: Option<Open>,
    pub chosen: Option<Hyperparameters>,
    /// What `auto` judges a map by, in place of single rows.
    pub gaps: Option<Arc<Gaps>>,
    /// How much the log marginal likelihood may cost, and whether the fit checks itself.
    pub evidence: Evidence,
    pub checks: bool,
    /// Whether its rows and its target are the user's own, so that remarks on them make sense.
    pub remarks: bool,
    /// The model of the first rows, if this is an update, and whether its hyperparameters are kept.
    pub earlier: Option<&'a Model>,
    pub keep: bool,
}

/// The root rank's values. Rounding may differ between processors, and ranks must solve one system.
pub(super) fn agreed(
    context: &Context<'_>,
    structure: &Structure,
    values: &Hyperparameters,
) -> Result<Hyperparameters> {
    let all = context.engine.team.of_root(&values.to_vec())?;
    Ok(Hyperparameters {
        stds: values.stds.clone(),
        ..Hyperparameters::from_slice(structure, &all).expect("the same layout")
    })
}

/// A note on a learned period whose product has an envelope on the same input that dies within one cycle.
fn fleeting_season_note(structure: &Structure, values: &Hyperparameters, names: &[String]) -> Option<String> {
    let all = || structure.hyperparameters.iter().zip(&values.kernel).zip(names);
    let ((_, period), name) = all().find(|&((of, period), _)| {
        let Role::Period(input) = of.role else { return false };
        let is_factor = |leaf| structure.terms.iter().all(|term| !term.contains(&of.leaf) || term.contains(&leaf));
        let mut envelopes = all().filter(|((other, _), _)| other.role == Role::Length(input) && is_factor(other.leaf));
        of.setting.fixed().is_none() && envelopes.any(|((_, lengthscale), _)| lengthscale < period)
    })?;
    Some(format!(
        "{name} is {}, but its envelope is shorter than one cycle, so it is no evidence of a cycle; bound the period or the envelope's lengthscale",
        crate::text::short(*period)
    ))
}

/// A warning of a category whose levels each learn a lengthscale from a handful of rows.
fn thin_levels_warning(structure: &Structure, rows: usize) -> Option<String> {
    let is_learned = |k: usize| {
        structure.hyperparameters.iter().any(|of| of.role == Role::Length(k) && of.setting.fixed().is_none())
    };
    let is_thin = |levels: usize| levels >= 20 && rows < 15 * levels;
    let mut columns = structure.inputs.columns.iter().filter(|_| !structure.shares_lengthscale());
    let column = columns.find(|column| is_thin(column.places.len()) && is_learned(column.places.start))?;
    Some(format!(
        "'{}' has {} levels in {rows} rows, and each level learns a lengthscale of its own, which fits noise. The intervals and the left-out scores will be too good; use {}, or leave the column out",
        crate::text::label(&column.name, 40),
        column.places.len(),
        Note::Kernel("tabular")
    ))
}

impl<'a> Job<'a> {
    /// The digest of all that the result depends on.
    pub fn digest(&self) -> u64 {
        let Self { data, target_options, settings, samples, refinement, seed, searches, keep, .. } = self;
        let columns =
            [&data.noise, &data.relative_noise, &data.exposures, &data.weights].into_iter().flatten().flatten();
        let options = (identity(&data.structure), target_options, settings, samples, refinement, seed, keep, searches);
        digest(&data.x, data.y.iter().chain(columns).copied(), &options)
    }

    /// Whether the user left nothing to learn.
    pub fn is_fixed(&self) -> bool {
        self.settings.under(&self.data).fixed(&self.data.structure).is_some() && !self.target_options.learns()
    }

    /// Whether the model's own rows are the measured ones.
    fn is_plain(&self) -> bool {
        self.target_options.is_plain() && self.data.weights.is_none() && self.data.structure.noises().is_empty()
    }

    /// The earlier model, if its hyperparameters are kept.
    pub fn kept(&self) -> Option<&'a Model> {
        self.earlier.filter(|_| self.keep)
    }

    /// Refuses a job that cannot succeed, before any long work, and remarks on its new rows.
    pub fn inspect(&self, context: &Context<'_>) -> Result<()> {
        let Self { data, samples, .. } = self;
        let engine = context.engine;
        // Ranks with different solvers would wait for each other in different places.
        let digest = format!("{:?}", context.options).bytes().map(u64::from).fold(context.job.whole, mix);
        require!(
            engine.team.all_have(digest)?,
            "the ranks were given different data or settings; give every rank the same"
        );
        limits::COLUMNS.check(*samples)?;
        // The solve checks again, but a refusal must not wait for the learning.
        if !self.is_fixed() && !self.keep {
            let rows = (0..).zip(crate::points::first_occurrences(&data.x)).filter(|(row, first)| row == first).count();
            context.check_memory(&data.x, rows, 1 + samples)?;
        }
        limits::check_memory(
            3.0 * (Prior::features_for(*samples) * samples) as f64,
            &format!("a prior of {samples} samples"),
            "keep fewer samples",
        )?;
        if self.remarks { self.remark_on_rows(context) } else { Ok(()) }
    }

    fn remark_on_rows(&self, context: &Context<'_>) -> Result<()> {
        let (data, engine) = (&self.data, context.engine);
        let spread = crate::columnwise::moments(ndarray::aview1(&data.y)).1;
        require!(
            spread < 1e140 || !self.target_options.learns_transform(),
            "the targets vary by about {spread:e}, whose square is beyond f64; rescale them"
        );
        let first_new = self.earlier.map_or(0, |model| model.data.len());
        remarks(self.schema, &data.x.coordinates, (self.target, &data.y), first_new)
            .into_iter()
            .for_each(|text| engine.warn(text));
        match account(self.schema, &data.x.coordinates).filter(|_| first_new == 0) {
            Some((text, true)) => engine.warn(text),
            Some((text, false)) => engine.note(text),
            None => {}
        }
        let mean_weight = data.mean_weight();
        if !(0.8..=1.25).contains(&mean_weight)
            && self.target_options.likelihood.model().has_noise()
            && !self.is_fixed()
        {
            engine.note(format!(
                "the weights average {}, and the noise and observed_std are those of a row of weight 1; for those of a typical row, divide the weights by their average",
                crate::text::short(mean_weight)
            ));
        }
        unused_note(&data.structure).into_iter().for_each(|note| engine.note(note));
        Ok(())
    }

    /// Puts the data on the latent scale. An update that keeps its hyperparameters reuses the earlier transform and
    /// noise model.
    pub fn transform(&mut self) {
        if self.is_plain() || self.measured.is_some() {
            return;
        }
        let mut measured = MeasuredTarget::new(self.target_options, &self.data);
        if let Some(kept) = self.kept().and_then(|model| model.measured.as_ref()) {
            measured.warp = kept.warp;
            measured.noise_model.clone_from(&kept.noise_model);
        }
        measured.fill(&mut self.data, measured.warp);
        self.measured = Some(measured);
        self.is_warp_open = self.target_options.learns_transform();
        if let Some(all) = self.data.noise.as_ref().filter(|_| !self.data.has_extra_noise) {
            self.settings.noise_variance = Setting::at(all.iter().map(|noise| noise / all.len() as f64).sum());
        }
    }

    /// Gives each row the noise of its output under these values, if outputs have their own.
    pub fn follow_noises(&mut self, values: &Hyperparameters) {
        if let Some(ratios) = self.data.structure.relative_noise(&values.kernel, &self.data.x.coordinates) {
            self.measured.iter_mut().for_each(|measured| measured.relative_noise = Some(ratios.clone()));
            self.data.relative_noise = Some(ratios);
        }
    }

    /// Keeps a few samples of a large model whose mean depends on the latent variance.
    pub fn keep_needed_samples(&mut self, context: &Context<'_>) {
        let needs_variances = self.target_options.transform.is_some() || !self.data.likelihood.model().has_noise();
        if needs_variances && self.samples == 0 && self.data.len() > DENSE_ROWS && !self.keep {
            self.samples = LEAST_SAMPLES;
            context.engine.note(format!(
                "{LEAST_SAMPLES} samples were kept, because this target's mean depends on the latent variance"
            ));
        }
    }

    /// The likelihood in the target's own unit, and the targets in that unit.
    pub fn target(&self) -> (WarpedLikelihood, &[f64]) {
        self.measured.as_ref().map_or((WarpedLikelihood::default(), &self.data.y), |of| (of.warped(), &of.y))
    }

    /// Learns the hyperparameters, and any transform, structure or noise model. `peers` are further targets that share
    /// them. It also returns the last solve of any refinement.
    pub fn learn(
        &mut self,
        context: &Context<'_>,
        peers: &[Observations],
    ) -> Result<(Hyperparameters, Option<Conditioned>)> {
        // On all rows of a large map, the likelihood prefers kernels that cannot bridge its gaps.
        let is_plain_search = self.searches && self.refinement == 0 && peers.is_empty();
        if is_plain_search && self.gaps.is_none() && self.data.structure.inputs.tasks.is_empty() {
            self.gaps = Gaps::of_large(&self.data, self.seed).map(Arc::new);
        }
        let (mut values, refined) = self.learn_kernel(context, peers, self.refinement)?;
        if self.target_options.noise == Noise::Varying {
            self.learn_noise(context, &mut values)?;
        }
        if self.searches && self.data.structure.outputs().is_some() {
            context.engine.note(format!("the kernel that was chosen is {}", self.data.structure.node));
        } else if self.searches {
            context.engine.note(format!("auto chose {}", in_words(&self.data, &values)));
        }
        self.remark(context, &values)?;
        Ok((values, refined))
    }

    /// [`Self::learn`] under a constant noise, with this many steps of refinement.
    pub fn learn_kernel(
        &mut self,
        context: &Context<'_>,
        peers: &[Observations],
        refinement: usize,
    ) -> Result<(Hyperparameters, Option<Conditioned>)> {
        let Self { data, measured, settings, gaps, .. } = self;
        let sample = gaps.as_ref().and_then(|gaps| gaps.sample.as_deref());
        let plainly = |data: &Observations, refinement| {
            let sampled = sample.map(|rows| data.select(rows));
            learn(context, sampled.as_ref().unwrap_or(data), peers, &settings.under(data), refinement)
        };
        let mut known = None;
        if let Some(measured) = measured.as_mut().filter(|_| self.is_warp_open) {
            let first = plainly(data, 0)?;
            let warp = measured.likeliest_warp(context, data, &first.0)?;
            known = (warp == measured.warp && refinement == 0).then_some(first);
            measured.warp = warp;
            measured.fill(data, warp);
        }
        let (values, refined) = match (known, sample) {
            (_, Some(rows)) if self.searches => {
                // A periodogram would find the patches.
                let mut sampled = data.select(rows);
                let found = search(context, &mut sampled, peers, settings, (refinement, false))?;
                data.structure = sampled.structure;
                found
            }
            _ if self.searches => search(context, data, peers, settings, (refinement, true))?,
            (Some(first), _) => first,
            (None, _) => plainly(data, refinement)?,
        };
        let chosen = || digest(&data.x.slice(0..0), std::iter::empty(), &identity(&data.structure));
        require!(
            !self.searches || context.engine.team.all_have(chosen())?,
            "the ranks' searches chose different kernels, as a time limit or unlike processors can cause; search on one rank, and give its kernel to all"
        );
        Ok((agreed(context, &data.structure, &values)?, refined))
    }

    /// Tries a varying noise from these values, and says whether it won. Otherwise the job's noise is constant.
    pub fn learn_noise(&mut self, context: &Context<'_>, values: &mut Hyperparameters) -> Result<bool> {
        let (warped, y) = self.target();
        let y = y.to_vec();
        let Self { data, settings, target_options, .. } = self;
        let is_quick = settings.is_draft || data.structure.node.has_warp();
        let relearn = |data: &Observations, present: Hyperparameters| {
            let settings = &settings.under(data);
            // A warp was learned for the mean, which a varying noise hardly changes.
            let values = match data.structure.node.has_warp() {
                true => calibrated(context, data, settings, present)?,
                false => learn(context, data, &[], settings, 0)?.0,
            };
            agreed(context, &data.structure, &values)
        };
        let found = learn_noise_model(context, (data, values), (warped, &y), is_quick, &relearn)?;
        let wins = found.is_some();
        if !wins && target_options.noise == Noise::Varying {
            context.engine.note("a varying noise predicted left-out rows no better, so the noise is constant".into());
        }
        target_options.noise = if wins { Noise::Varying } else { Noise::Constant };
        if wins || self.measured.is_some() {
            let measured = self.measured.get_or_insert_with(|| MeasuredTarget::new(*target_options, data));
            (measured.target_options, measured.noise_model) = (*target_options, found);
            measured.relative_noise.clone_from(&data.relative_noise);
        }
        if self.is_plain() {
            self.measured = None;
        }
        Ok(wins)
    }

    /// Whether the kernel was left to `auto` on a dated series, as it is by someone who wants its future.
    fn forecasts(&self) -> bool {
        (self.searches || self.open.is_some_and(|open| open.kernel)) && self.data.structure.node.has(Family::Walk)
    }

    /// Notes on learned values that do not mean what a user would take them to.
    pub fn remark(&self, context: &Context<'_>, values: &Hyperparameters) -> Result<()> {
        if self.is_fixed() {
            return Ok(());
        }
        let structure = &self.data.structure;
        let names = Hyperparameters::names(structure, &self.schema.input_names(), self.target_options.noise_name());
        let notes = [
            bounds_note(&self.data, &self.settings.under(&self.data), values, &names)?,
            idle_variance_note(structure, &names),
            scarce_level_note(&self.data),
            fleeting_season_note(structure, values, &names),
        ];
        if self.forecasts() {
            context.engine.note(format!(
                "for a forecast, {} is more accurate, and its intervals allow for the doubt in the hyperparameters",
                Note::Forecast
            ));
        }
        notes.into_iter().flatten().for_each(|note| context.engine.note(note));
        thin_levels_warning(structure, self.data.len())
            .into_iter()
            .chain(reversed_levels_warning(&self.data))
            .for_each(|warning| context.engine.warn(warning));
        Ok(())
    }

    /// The draws from the prior. An update keeps them where it can. Models of data with another `digest` get
    /// independent draws from one seed.
    pub fn prior(&self, values: &Hyperparameters, digest: u64) -> Prior {
        let draw = |seed| Prior::draw(&self.data, values, Prior::features_for(self.samples), self.samples, seed);
        let Some(model) = self.earlier else { return draw(mix(self.seed, digest)) };
        let functions = &model.conditioned.functions;
        // Features depend on the lengthscales of levels, and on a sum's weights and shapes.
        let still_holds =
            self.data.coding.levels == 0 && self.data.structure.is_simple && self.samples == functions.draws();
        if self.keep || (still_holds && !model.is_together()) { functions.prior.clone() } else { draw(model.seed) }
    }

    /// What the solve can take from an earlier model. Weights under other lengthscales are a worse start than zero.
    pub fn start(&self, context: &Context<'_>) -> Option<Start<'a>> {
        let Model { conditioned, report, data, .. } = self.kept()?;
        if data.structure.has_derivatives() {
            return None;
        }
        // Weights from an iterative solve are not accurate enough to extend when the new solve is a Cholesky
        // factorisation.
        let is_as_exact = report.solver == Algorithm::Cholesky.to_string()
            || context.algorithm(conditioned.support.len()) != Algorithm::Cholesky;
        let is_solved = report.converged() && is_as_exact && self.target_options.likelihood == Likelihood::Gaussian;
        Some(if is_solved { Start::Solved(conditioned, data.len(), report) } else { Start::Near(conditioned) })
    }
}
