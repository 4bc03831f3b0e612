//! From options and data to a posterior.

use std::sync::Arc;

use ndarray::{ArrayRef1, ArrayRef2};

use super::binding::unused_note;
use super::posterior::{Labels, Model};
use super::runtime::Call;
use super::{Gp, Posterior};
use crate::backend::Workload;
use crate::error::{Result, require};
use crate::inference::{
    Conditioned, Data, Hyperparameters, Prior, Settings, Start, TIME_SHARE, bounds_note, learn, search,
};
use crate::kernel::Structure;
use crate::limits;
use crate::points::{Points, require_finite};
use crate::random::mix;
use crate::report::{Report, Stop};
use crate::solver::{Algorithm, Context, Identity, checkpoint};
use crate::summary::in_words;
use crate::table::{Reading, Schema, remarks};

/// Checks the targets of this many rows.
pub(super) fn check_targets(rows: usize, y: &ArrayRef1<f64>) -> Result<()> {
    require!(rows == y.len(), "x has {rows} rows and y has {} values; give one target for each row", y.len());
    require!(!y.is_empty(), "there are no rows to fit; give at least one");
    require_finite(&y.view().insert_axis(ndarray::Axis(1)), "y")
}

/// What identifies a job to a checkpoint and to other ranks.
pub(super) fn digest(x: &Points, values: impl Iterator<Item = f64>, settings: &impl std::fmt::Debug) -> u64 {
    let rows = (0..x.len()).map(|i| x.digest(i) as u64);
    rows.chain(values.map(f64::to_bits)).chain(format!("{settings:?}").bytes().map(u64::from)).fold(0, mix)
}

/// What tells one structure from another on the same data.
pub(super) fn identity(structure: &Structure) -> impl std::fmt::Debug {
    (structure.node.to_string(), structure.width(), structure.inputs.sphere, structure.inputs.trend)
}

/// Everything that a fit depends on.
pub(super) struct Job<'a> {
    pub data: Data,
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

impl Job<'_> {
    /// Learns what the settings leave free and solves. With `earlier`, whose rows come first, the
    /// prior draws are kept, and so are its hyperparameters if `keep` says so.
    pub fn run(self, call: &Call, earlier: Option<&Model>, keep: bool) -> Result<Model> {
        let Self { mut data, schema, target, settings, samples, refinement, seed, searches } = self;
        let is_fixed = settings.under(&data.structure, &data.y).fixed(&data.structure).is_some();
        let engine = &call.engine;
        let columns = data.y.iter().chain(data.noise.iter().flatten()).copied();
        let context = &Context {
            job: Identity {
                whole: digest(
                    &data.x,
                    columns,
                    &(identity(&data.structure), &settings, samples, refinement, seed, keep, searches),
                ),
                data: data.digest(),
                earlier_data: earlier.map(|model| model.data.digest()),
            },
            ..call.context(seed)
        };
        // Ranks with different solvers would wait for each other in different places.
        let own = format!("{:?}", context.options).bytes().map(u64::from).fold(context.job.whole, mix);
        require!(
            engine.team.all_have(own)?,
            "the ranks were given different data or settings; give every rank the same"
        );
        limits::COLUMNS.check(samples)?;
        // The solve checks again, but a refusal must not wait for the learning.
        if !is_fixed && !keep {
            let rows = (0..).zip(crate::points::first_occurrences(&data.x)).filter(|(row, first)| row == first).count();
            context.check_memory(&data.x, rows, 1 + samples)?;
        }
        limits::check_memory(
            3.0 * (Prior::FEATURES * samples) as f64,
            &format!("a prior of {samples} samples"),
            "keep fewer samples",
        )?;

        let first_new = earlier.map_or(0, |model| model.data.y.len());
        remarks(schema, &data.x.coordinates, (target, &data.y), first_new)
            .into_iter()
            .for_each(|text| engine.warn(text));
        unused_note(&data.structure)?.into_iter().for_each(|note| engine.note(note));
        // A checkpoint has no structure, so a search runs again, and comes to the same one.
        let resumed = checkpoint::hyperparameters(context)?.filter(|_| !searches);
        let known = resumed
            .and_then(|values| Hyperparameters::from_slice(&data.structure, &values))
            .or(earlier.filter(|_| keep).map(|model| model.values.clone()));
        let learns = known.is_none() && !is_fixed;
        let (mut values, refined) = match known {
            Some(values) => (values, None),
            None if searches => search(context, &mut data, &settings, refinement)?,
            None => learn(context, &data, &settings.under(&data.structure, &data.y), refinement)?,
        };
        require!(
            !searches
                || engine.team.all_have(digest(&data.x.slice(0..0), std::iter::empty(), &identity(&data.structure)))?,
            "the ranks' searches chose different kernels, as a time limit or unlike processors can cause; search on one rank, and give its kernel to all"
        );
        let settings = if keep { settings } else { settings.under(&data.structure, &data.y) };
        values.noise_variance = settings.noise_variance.clamp(values.noise_variance);
        let values = Hyperparameters::from_slice(&data.structure, &engine.team.of_root(&values.to_vec())?)
            .expect("the same layout");
        let learning_seconds = if keep || is_fixed { 0.0 } else { context.clock.seconds() };
        if searches {
            engine.note(format!("auto chose {}", in_words(&data, &values)));
        }

        // A checkpoint would pass half-learned values on to a run that has the time to finish them.
        let cut_short = engine.team.any(learns && context.clock.past(TIME_SHARE))?;
        let options = &if cut_short { context.options.auxiliary() } else { context.options.clone() };
        let context = &Context { options, ..*context };
        if cut_short {
            engine.note("learning was cut short by the time limit, so another run starts afresh".into());
        }

        if learns && let Some(note) = bounds_note(&data, &settings, &values, &schema.input_names())? {
            engine.note(note);
        }

        let prior = match earlier {
            // Features depend on the lengthscales of levels, and on a sum's weights and shapes.
            Some(model) if !keep && (data.coding.levels > 0 || !data.structure.is_simple) => {
                Prior::draw(&data, &values, Prior::FEATURES, samples, model.seed)
            }
            Some(model) => model.conditioned.functions.prior.clone(),
            // Models of different data get independent draws from one seed.
            None => Prior::draw(&data, &values, Prior::FEATURES, samples, mix(seed, context.job.data)),
        };
        let seed = prior.seed;
        // Weights solved under other lengthscales are a worse start than zero.
        let kept = earlier.filter(|_| keep).map(|model| {
            // A factorisation promises more than an iterative solve has left.
            let is_dense = |solver: &str| solver == Algorithm::Cholesky.name();
            let alike =
                is_dense(&model.report.solver) || !is_dense(context.algorithm(model.conditioned.support.len()).name());
            if model.report.converged() && alike {
                Start::Solved(&model.conditioned, model.data.y.len(), &model.report)
            } else {
                Start::Near(&model.conditioned)
            }
        });
        let start = refined.as_ref().map(Start::Near).or(kept);
        let (conditioned, report) = Conditioned::new(context, &data, &values, prior, start)?;
        let report = Report { learning_seconds, stop: if cut_short { Stop::Time } else { report.stop }, ..report };
        let report = options.accept(report)?;
        Ok(Model {
            data,
            settings,
            values,
            conditioned,
            refinement,
            seed,
            report,
            variance: Default::default(),
            ranges: Default::default(),
        })
    }
}

impl Gp {
    /// Learns the omitted hyperparameters, and solves for the posterior mean and samples.
    ///
    /// # Errors
    /// Invalid input, a job past a limit, a failed device, cancellation, or a solve that misses its
    /// tolerance (see [`Solver::with_best_effort`](crate::Solver::with_best_effort)).
    pub fn fit<A: Copy + Into<f64>>(&self, x: &ArrayRef2<A>, y: &ArrayRef1<f64>) -> Result<Posterior> {
        require!(
            self.reading == Reading::default(),
            "categories, log scales and missing values are options of tables; put the data in a Table, and call fit_table"
        );
        self.fit_in(&self.runtime.call(self.workload(x.dim()))?, x, y)
    }

    /// [`Gp::fit`], shared between the ranks of a cluster. Every rank must call it with the same
    /// options and all the data, and every rank gets the same model, or an error.
    #[cfg(feature = "mpi")]
    pub fn fit_distributed<A: Copy + Into<f64>>(
        &self,
        cluster: &crate::Cluster,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
    ) -> Result<Posterior> {
        let open = || cluster.engine(self.runtime.device, self.workload(x.dim()));
        cluster.together(|| self.fit_in(&self.runtime.call_on(open)?, x, y))
    }

    pub(super) fn workload(&self, (rows, inputs): (usize, usize)) -> Workload {
        Workload { rows, inputs, columns: self.samples.saturating_add(1) }
    }

    pub(super) fn fit_in<A: Copy + Into<f64>>(
        &self,
        call: &Call,
        x: &ArrayRef2<A>,
        y: &ArrayRef1<f64>,
    ) -> Result<Posterior> {
        self.fit_points(call, Points::read(x, self.kernel.takes_counts(), "x")?, y)
    }

    pub(super) fn fit_points(&self, call: &Call, x: Points, y: &ArrayRef1<f64>) -> Result<Posterior> {
        check_targets(x.len(), y)?;
        let schema = self.schema(x.dims());
        let target = self.described.as_ref().and_then(|described| described.1.as_deref());
        let settings = self.settings(x.len())?;
        let coding = schema.coding();
        require!(
            coding.suits(x.coordinates.ncols()),
            "the {} kernel compares counts, so it takes no log scale and no category of over 1,000 levels; choose a Matérn or RBF kernel",
            self.kernel.name()
        );
        let x = coding.hold(x, "x")?;
        let data = Data {
            structure: self.structure(&schema, &x)?,
            coding,
            x,
            y: y.to_vec(),
            noise: self.noise_variances.clone(),
        };
        let job = Job {
            data,
            schema: &schema,
            target,
            settings,
            samples: self.samples,
            refinement: self.refinement,
            seed: self.seed,
            searches: self.kernel.is_auto(),
        };
        let mut runtime = self.runtime.clone();
        runtime.solver = runtime.solver.auxiliary();
        let labels = Labels { target: target.map(String::from), ..Labels::default() };
        let posterior = Posterior { model: Arc::new(job.run(call, None, false)?), labels, runtime };
        Ok(if self.described.is_some() { posterior.with_schema(schema) } else { posterior })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use ndarray::Array2;

    use crate::backend::Engine;
    use crate::{Device, Error, Gp, Kernel, Solver};

    #[test]
    fn a_failed_gpu_hands_over_under_auto_and_is_an_error_when_it_was_asked_for() {
        let x = Array2::from_shape_fn((900, 2), |(i, k)| (i * (7 + 4 * k) % 101) as f64 / 10.0 + i as f64 / 1e3);
        let y = x.column(0).mapv(f64::sin) + x.column(1).mapv(f64::cos);
        let gp = Gp::new(Kernel::matern32().with_lengthscale(1.0).with_signal_variance(1.0))
            .with_noise_variance(0.01)
            .with_prior_mean(0.0)
            .with_samples(2);
        let exact = gp.clone().with_device(Device::Cpu).fit(&x, &y).unwrap().predict_mean(&x).unwrap();
        for solver in [Solver::block(), Solver::cg(), Solver::sdd()] {
            for (choice, lose) in
                [(Device::Auto, true), (Device::Auto, false), (Device::Gpu, true), (Device::Gpu, false)]
            {
                let Some((engine, sabotage)) = Engine::breakable(choice) else { return };
                let gp =
                    gp.clone().with_device(Device::Cpu).with_solver(solver.clone().with_tolerance(1e-3)).with_progress(
                        move |progress| {
                            if progress.passes > 1.5 {
                                sabotage(lose);
                            }
                            ControlFlow::Continue(())
                        },
                    );
                match gp.fit_in(&gp.runtime.call_on(|| Ok(engine)).unwrap(), &x, &y) {
                    Ok(posterior) if choice == Device::Auto => {
                        let report = posterior.report();
                        assert!(
                            report.device.starts_with("cpu")
                                && report.notes.iter().any(|note| note.contains("the CPU took over")),
                            "{report:?}"
                        );
                        assert!((posterior.predict_mean(&x).unwrap() - &exact).iter().all(|gap| gap.abs() < 0.01));
                    }
                    other => assert!(
                        choice == Device::Gpu && matches!(other, Err(Error::Device(_))),
                        "{solver:?} {choice:?}: {other:?}"
                    ),
                }
            }
        }
    }
}
