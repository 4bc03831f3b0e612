//! One target's way from checked data to a model: learning, the rounds of its likelihood, and the solve.

use super::binding::unused_note;
use super::fit::{digest, identity};
use super::heteroscedastic::learn_noise_model;
use super::measured::MeasuredTarget;
use super::posterior::Model;
use super::runtime::Call;
use super::summary::in_words;
use crate::condition::{Conditioned, Prior, SiteFit, Start, fit_sites};
use crate::error::{Result, require};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::Setting;
use crate::learn::{TIME_SHARE, advice, bounds_note, learn, search};
use crate::likelihood::{Likelihood, Noise, TargetOptions};
use crate::limits;
use crate::observations::Observations;
use crate::random::mix;
use crate::report::{Report, Stop};
use crate::solver::{Algorithm, Context, DENSE_ROWS, Identity, checkpoint};
use crate::table::{Schema, remarks};

/// A large model whose mean needs the latent variance keeps at least this many samples.
const LEAST_SAMPLES: usize = 32;

/// Everything that a fit depends on.
pub(super) struct Job<'a> {
    /// As it was measured.
    pub data: Observations,
    pub target_options: TargetOptions,
    /// With the target's name, it puts the user's words in notes.
    pub schema: &'a Schema,
    pub target: Option<&'a str>,
    pub settings: Settings,
    pub samples: usize,
    pub refinement: usize,
    pub seed: u64,
    /// Whether the structure is only where a search starts.
    pub searches: bool,
}

/// Hyperparameters, and the last solve of their refinement.
type Learned = (Hyperparameters, Option<Conditioned>);

impl Job<'_> {
    /// The digest of all that the result depends on.
    pub fn digest(&self, keep: bool) -> u64 {
        let Self { data, target_options, settings, samples, refinement, seed, searches, .. } = self;
        let columns = data.y.iter().chain(data.noise.iter().flatten()).chain(data.scales.iter().flatten()).copied();
        digest(
            &data.x,
            columns,
            &(identity(&data.structure), target_options, settings, samples, refinement, seed, keep, searches),
        )
    }

    /// Refuses a job that cannot succeed, before any long work, and remarks on the rows from `first_new` on.
    pub fn inspect(&self, context: &Context<'_>, learns: bool, first_new: usize) -> Result<()> {
        let Self { data, samples, .. } = self;
        let engine = context.engine;
        // Ranks with different solvers would wait for each other in different places.
        let own = format!("{:?}", context.options).bytes().map(u64::from).fold(context.job.whole, mix);
        require!(
            engine.team.all_have(own)?,
            "the ranks were given different data or settings; give every rank the same"
        );
        limits::COLUMNS.check(*samples)?;
        // The solve checks again, but a refusal must not wait for the learning.
        if learns {
            let rows = (0..).zip(crate::points::first_occurrences(&data.x)).filter(|(row, first)| row == first).count();
            context.check_memory(&data.x, rows, 1 + samples)?;
        }
        limits::check_memory(
            3.0 * (Prior::FEATURES * samples) as f64,
            &format!("a prior of {samples} samples"),
            "keep fewer samples",
        )?;
        remarks(self.schema, &data.x.coordinates, (self.target, &data.y), first_new)
            .into_iter()
            .for_each(|text| engine.warn(text));
        unused_note(&data.structure)?.into_iter().for_each(|note| engine.note(note));
        Ok(())
    }

    /// Puts the data on the latent scale, with the transform and the noise of a model that is `kept`.
    pub fn transform(&mut self, context: &Context<'_>, kept: Option<&MeasuredTarget>) -> Option<MeasuredTarget> {
        let mut measured =
            (!self.target_options.is_plain()).then(|| MeasuredTarget::new(self.target_options, &self.data))?;
        if let Some(kept) = kept {
            measured.warp = kept.warp;
            measured.noise_model.clone_from(&kept.noise_model);
        }
        measured.fill(&mut self.data);
        if let Some(noise) = &self.data.noise {
            self.settings.noise_variance = Setting::at(noise.iter().map(|own| own / noise.len() as f64).sum());
        }
        let needs_variances = self.target_options.transform.is_some() || !self.target_options.likelihood.has_noise();
        if needs_variances && self.samples == 0 && self.data.y.len() > DENSE_ROWS && kept.is_none() {
            self.samples = LEAST_SAMPLES;
            context.engine.note(format!(
                "{LEAST_SAMPLES} samples were kept, because this target's mean depends on the latent variance"
            ));
        }
        Some(measured)
    }

    /// Learns the hyperparameters, and whatever else the response leaves open.
    pub fn learn(&mut self, context: &Context<'_>, measured: &mut Option<MeasuredTarget>) -> Result<Learned> {
        let Self { data, settings, refinement, .. } = self;
        let plainly = |data: &Observations, refinement| learn(context, data, &settings.under(data), refinement);
        let mut known = None;
        if let Some(measured) = measured.as_mut().filter(|own| own.target_options.learns_transform()) {
            let first = plainly(data, 0)?;
            let warp = measured.likeliest_warp(context, data, &first.0)?;
            known = (warp == measured.warp && *refinement == 0).then_some(first);
            measured.warp = warp;
            measured.fill(data);
        }
        let mut learned = match known {
            _ if self.searches => search(context, data, settings, *refinement)?,
            Some(first) => first,
            None => plainly(data, *refinement)?,
        };
        require!(
            !self.searches
                || context.engine.team.all_have(digest(
                    &data.x.slice(0..0),
                    std::iter::empty(),
                    &identity(&data.structure)
                ))?,
            "the ranks' searches chose different kernels, as a time limit or unlike processors can cause; search on one rank, and give its kernel to all"
        );
        let agreed = |data: &Observations, values: &Hyperparameters| {
            let all = context.engine.team.of_root(&values.to_vec())?;
            Ok(Hyperparameters::from_slice(&data.structure, &all).expect("the same layout"))
        };
        learned.0 = agreed(data, &learned.0)?;
        if let Some(measured) = measured.as_mut().filter(|own| own.target_options.noise == Noise::Varying) {
            measured.noise_model =
                Some(learn_noise_model(context, data, &mut learned.0, &|data| agreed(data, &plainly(data, 0)?.0))?);
            measured.scales.clone_from(&data.scales);
        }
        Ok(learned)
    }

    /// Notes on what was learned.
    pub fn remark(&self, context: &Context<'_>, settings: &Settings, values: &Hyperparameters) -> Result<()> {
        if self.searches {
            context.engine.note(format!("auto chose {}", in_words(&self.data, values)));
        }
        bounds_note(&self.data, settings, values, &self.schema.input_names())?
            .into_iter()
            .for_each(|note| context.engine.note(note));
        Ok(())
    }

    /// Learns what the settings leave free and solves. With `earlier`, whose rows come first, the
    /// prior draws are kept, and so are its hyperparameters if `keep` says so.
    pub fn run(mut self, call: &Call, earlier: Option<&Model>, keep: bool) -> Result<Model> {
        let engine = &call.engine;
        let job = Identity {
            whole: self.digest(keep),
            data: self.data.digest(),
            earlier_data: earlier.map(|model| model.measured_observations().digest()),
        };
        let context = &Context { job, ..call.context(self.seed) };
        let is_fixed =
            self.settings.under(&self.data).fixed(&self.data.structure).is_some() && !self.target_options.learns();
        self.inspect(context, !is_fixed && !keep, earlier.map_or(0, |model| model.data.y.len()))?;
        let kept = earlier.filter(|_| keep);
        let mut measured = self.transform(context, kept.and_then(|model| model.measured.as_ref()));

        // A checkpoint has only hyperparameters. What learns more than those runs again, and comes to the same.
        let resumed = checkpoint::hyperparameters(context)?.filter(|_| !self.searches && !self.target_options.learns());
        let known = resumed
            .and_then(|values| Hyperparameters::from_slice(&self.data.structure, &values))
            .or(kept.map(|model| model.values.clone()));
        let learns = known.is_none() && !is_fixed;
        let (mut values, refined) =
            known.map_or_else(|| self.learn(context, &mut measured), |values| Ok((values, None)))?;
        let settings = if keep { self.settings.clone() } else { self.settings.under(&self.data) };
        values.noise_variance = settings.noise_variance.clamp(values.noise_variance);
        let learning_seconds = if keep || is_fixed { 0.0 } else { context.clock.seconds() };

        // A checkpoint would pass half-learned values on to a run that has the time to finish them.
        let cut_short = engine.team.any(learns && context.clock.past(TIME_SHARE))?;
        let options = &if cut_short { context.options.auxiliary() } else { context.options.clone() };
        let context = &Context { options, ..*context };
        if cut_short {
            engine.note("learning was cut short by the time limit, so another run starts afresh".into());
        }
        if learns {
            self.remark(context, &settings, &values)?;
        }
        if self.target_options.is_plain() && earlier.is_none() && options.fixed_passes.is_none() {
            advice(context, &self.data, &values)?.into_iter().for_each(|note| engine.note(note));
        }

        let Self { data, samples, refinement, seed, .. } = self;
        let prior = match earlier {
            // Features depend on the lengthscales of levels, and on a sum's weights and shapes.
            Some(model)
                if !keep
                    && (data.coding.levels > 0
                        || !data.structure.is_simple
                        || samples != model.conditioned.functions.draws()) =>
            {
                Prior::draw(&data, &values, Prior::FEATURES, samples, model.seed)
            }
            Some(model) => model.conditioned.functions.prior.clone(),
            // Models of different data get independent draws from one seed.
            None => Prior::draw(&data, &values, Prior::FEATURES, samples, mix(seed, context.job.data)),
        };
        let is_gaussian = data.likelihood == Likelihood::Gaussian;
        let SiteFit { data, near, log_normaliser, passes, stop } =
            fit_sites(context, data, &values, kept.map(|model| &model.conditioned))?;
        // Weights solved under other lengthscales are a worse start than zero.
        let from_kept = kept.map(|model| {
            // A factorisation promises more than an iterative solve has left.
            let is_dense = |solver: &str| solver == Algorithm::Cholesky.name();
            let alike =
                is_dense(&model.report.solver) || !is_dense(context.algorithm(model.conditioned.support.len()).name());
            if model.report.converged() && alike && is_gaussian {
                Start::Solved(&model.conditioned, model.data.y.len(), &model.report)
            } else {
                Start::Near(&model.conditioned)
            }
        });
        let start = near.as_ref().or(refined.as_ref()).map(Start::Near).or(from_kept);
        let (conditioned, report) = Conditioned::new(context, &data, &values, prior, start)?;
        let log_normaliser = log_normaliser + measured.as_ref().map_or(0.0, MeasuredTarget::log_jacobian);
        let report = options.accept(Report {
            learning_seconds,
            stop: if cut_short {
                Stop::Time
            } else if stop == Stop::Converged {
                report.stop
            } else {
                stop
            },
            passes: passes + report.passes,
            log_marginal_likelihood: report.log_marginal_likelihood.map(|value| value + log_normaliser),
            log_marginal_likelihood_is_exact: report.log_marginal_likelihood_is_exact.map(|exact| exact && is_gaussian),
            ..report
        })?;
        Ok(Model { measured, refinement, ..Model::new(data, settings, values, conditioned, report) })
    }
}
