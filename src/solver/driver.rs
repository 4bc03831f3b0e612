//! The one loop around every iterative method. It carries out what the monitor decides.

use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::checkpoint::Checkpoint;
use super::context::Context;
use super::methods::block::BlockDescent;
use super::methods::cg::ConjugateGradients;
use super::methods::dense::Refinement;
use super::methods::sdd::StochasticDualDescent;
use super::methods::{Method, Workspace};
use super::operator::{Direct, Hierarchical, Operator};
use super::options::Algorithm;
use super::planner::{Planner, Route};
use super::precondition::LowRank;
use super::precondition::vecchia::Vecchia;
use super::problem::Problem;
use super::stopping::held_out_error::Accuracy;
use super::stopping::passes::{Halt, Meter};
use super::stopping::residual::Gauge;
use super::stopping::rule::{Action, Ending, Event, Fallbacks, Monitor};
use crate::backend::{Backend, Iterate, Reading};
use crate::columnwise::{all, assign, ratios};
use crate::error::{Error, Result};
use crate::report::{Precision, Report, Stop};
use crate::tree::{Tree, few_axes};

/// How often a tree may give way to a more accurate one.
const SHARPENINGS: usize = 3;

pub(super) struct Driver<'a> {
    problem: &'a Problem<'a>,
    context: &'a Context<'a>,
    planner: Planner<'a>,
    route: Route,
    /// The route that the planner has asked for.
    next_route: Option<Route>,
    precision: Precision,
    gauge: Gauge<'a>,
    meter: Meter<'a>,
    checkpoint: Checkpoint<'a>,
    iterate: Iterate,
}

impl<'a> Driver<'a> {
    pub fn new(
        problem: &'a Problem<'a>,
        start: Option<Array2<f64>>,
        algorithm: Algorithm,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let Problem { system, rhs, .. } = problem;
        let accuracy = Accuracy::new(context, system)?;
        let mut precision = context.options.precision_of_solve(system, &accuracy);
        let starts_wide = precision == Precision::F64 && context.options.precision.is_none();
        let mut meter = Meter::new(context);
        let checkpoint = Checkpoint::new(context, problem);
        let mut weights = start.unwrap_or_else(|| Array2::zeros(rhs.dim()));
        if let Some((header, saved)) = checkpoint.load()? {
            context.engine.note(format!("resumed from a checkpoint after {:.1} passes", header.passes));
            weights = saved;
            precision = header.precision;
            meter.progress.passes = header.passes;
        }
        let options = context.options;
        let matrix = context.matrix(system);
        let precision = context.engine.granted(options.precision.unwrap_or(precision));
        // The last check is part of the budget, unless that would leave under one pass for the work.
        let budget = options.max_passes.unwrap_or(algorithm.usual_budget());
        meter.budget = meter.progress.passes + (budget - 1.0).max(budget.min(1.0));
        let iterate = Iterate::new(weights, Array2::zeros(rhs.dim()));
        let mut planner = Planner::new(context, system, rhs.ncols());
        let likely = precision.wider(options.precision_to_finish(&accuracy));
        let route = planner.first(algorithm, iterate.is_cold(), &accuracy, likely, &mut meter)?;
        if starts_wide && route != Route::Tree {
            context.engine.note(
                "solved in f64: the noise is too small, or the inputs span too many lengthscales, for f32".into(),
            );
        }
        let precision = if route == Route::Tree { Precision::F64 } else { precision };
        let gauge = Gauge::new(problem, matrix, accuracy, options)?;
        Ok(Self { problem, context, planner, route, next_route: None, precision, gauge, meter, checkpoint, iterate })
    }

    pub fn solve(mut self) -> Result<(Array2<f64>, Report)> {
        let outcome = match self.context.options.fixed_passes {
            Some(passes) => self.run_fixed(passes),
            None => self.run(),
        };
        if matches!(outcome, Ok(_) | Err(Error::Cancelled | Error::Device(_))) {
            let Iterate { weights, kept, .. } = &self.iterate;
            let sound = all(weights, f64::is_finite);
            self.checkpoint.save(if sound { weights } else { kept }, self.meter.progress.passes, self.precision)?;
        }
        let (residual, tolerance) = self.gauge.residual_and_tolerance();
        let mut report = self.context.report(self.route.algorithm(), self.precision, outcome?);
        if let Some(tree) = self.tree() {
            report.device = self.context.engine.name(tree.precision);
            report.tree_error = Some(tree.error);
        }
        let estimated_gap =
            Some(self.gauge.gap()).filter(|gap| gap.is_finite() && self.context.options.fixed_passes.is_none());
        Ok((
            self.iterate.weights,
            Report { passes: self.meter.progress.passes, residual, tolerance, estimated_gap, ..report },
        ))
    }

    /// Iterates, changing precision, device or method for as long as that may help.
    fn run(&mut self) -> Result<Stop> {
        let Context { engine, options, .. } = self.context;
        let mut method = self.method()?;
        let mut sharpenings = 0;
        loop {
            let fallbacks = Fallbacks {
                widen: options.may_widen(self.precision) || (self.route == Route::Tree && sharpenings < SHARPENINGS),
                suspect: options.may_widen(self.precision) && self.likely_precision() == Precision::F64,
                change_method: self.may_change_route(),
                trusts_probe: self.route == Route::Block && options.tolerance.is_none(),
            };
            let mut monitor = Monitor::new(method.temperament(), fallbacks);
            let ending = self
                .attempt(&mut *method, &mut monitor)
                .map(Some)
                .or_else(|error| engine.recover(error).map(|()| None))?;
            let passes = self.meter.progress.passes;
            match ending {
                Some(Ending::Stop(Stop::Converged)) => {
                    self.gauge.add_rounding();
                    return Ok(Stop::Converged);
                }
                Some(Ending::Cancel) => return Err(Error::Cancelled),
                Some(_) if self.gauge.standing().residual <= monitor.best() => {}
                _ => self.fall_back(),
            }
            method.restart();
            match ending {
                Some(Ending::Stop(stop)) => return self.conclude(stop),
                Some(Ending::BackOff) => {
                    engine.note("the step size was lowered after the iterates grew".into());
                    method.back_off();
                }
                Some(Ending::Widen) if self.route == Route::Tree => {
                    sharpenings = if self.planner.sharpen() { sharpenings + 1 } else { SHARPENINGS };
                    self.gauge.forget();
                }
                Some(Ending::Widen) => {
                    engine.note(format!(
                        "f32 was not accurate enough, so the solve went on in f64 after {passes:.1} passes"
                    ));
                    self.widen_to(Precision::F64);
                    if monitor.best() >= 1.0 {
                        self.iterate.weights.fill(0.0);
                        self.gauge.forget();
                    }
                }
                Some(Ending::ChangeMethod) => {
                    let Some(route) =
                        self.next_route.take().map_or_else(|| self.review(f64::INFINITY), |route| Ok(Some(route)))?
                    else {
                        return self.conclude(Stop::Stalled);
                    };
                    let [slow, next] = [self.route, route].map(|route| route.algorithm().name());
                    engine.note(format!("{slow} was slow, so {next} went on after {passes:.1} passes"));
                    self.route = route;
                    drop(method);
                    method = self.method()?;
                }
                Some(Ending::Cancel) | None => {}
            }
        }
    }

    fn likely_precision(&self) -> Precision {
        self.precision.wider(self.context.options.precision_to_finish(&self.gauge.accuracy))
    }

    fn may_change_route(&self) -> bool {
        self.context.options.algorithm == Algorithm::Auto && matches!(self.route, Route::Block | Route::Tree)
    }

    fn tree(&self) -> Option<Arc<Tree>> {
        self.planner.tree.clone().filter(|_| self.route == Route::Tree)
    }

    /// Does some work with the route's operator.
    fn with_operator<R>(&mut self, backend: &dyn Backend, work: impl FnOnce(&mut Self, &dyn Operator) -> R) -> R {
        let matrix = self.context.matrix(self.problem.system);
        let engine = self.context.engine;
        match &self.tree() {
            Some(tree) => work(self, &Hierarchical { engine, tree, matrix }),
            None => work(self, &Direct { backend, matrix }),
        }
    }

    fn watch(&mut self, backend: &dyn Backend) -> Result<()> {
        self.with_operator(backend, |own, operator| own.gauge.watch(&own.iterate, operator, &mut own.meter))
    }

    /// Conjugate gradients get more passes than block descent, unless a number was given.
    fn extend_budget(&mut self) {
        if self.context.options.max_passes.is_none() {
            self.meter.budget = self.meter.budget.max(Algorithm::Cg.usual_budget() - 1.0);
        }
    }

    /// A cheaper route, if the present one needs this many more checks and may be left.
    fn review(&mut self, checks: f64) -> Result<Option<Route>> {
        if self.context.options.algorithm != Algorithm::Auto {
            return Ok(None);
        }
        let likely = self.likely_precision();
        self.planner.review(self.route, checks, &self.gauge.accuracy, likely, &mut self.meter)
    }

    /// Sets up the route's method.
    fn method(&mut self) -> Result<Box<dyn Method + 'a>> {
        let Self { context, problem, .. } = *self;
        let options = context.options;
        let matrix = context.matrix(problem.system);
        log::debug!(
            "{:?} after {:.1} passes and {:.2} s",
            self.route,
            self.meter.progress.passes,
            context.clock.seconds()
        );
        Ok(match self.route {
            Route::Block => Box::new(BlockDescent::new(matrix, context, self.meter.progress.passes)),
            Route::Tree => {
                let axes = few_axes(&problem.system.embedding.structure).expect("a tree has few axes");
                let preconditioner = Vecchia::new(matrix, axes, &mut |_| self.meter.breathe())?;
                problem.system.log_determinant.get_or_init(|| preconditioner.log_determinant);
                self.extend_budget();
                Box::new(ConjugateGradients::new(Box::new(preconditioner)))
            }
            Route::Sdd => Box::new(StochasticDualDescent::new(problem.system, context)),
            Route::Dense => {
                self.widen_to(options.precision_of_refinement());
                Box::new(Refinement { matrix, system: problem.system, factor: problem.system.factor.get().cloned() })
            }
            Route::Cg { rank, iterations } => {
                let latent = self.gauge.accuracy.latent;
                let preconditioner = LowRank::new(context, matrix, rank, latent, &mut |_| self.meter.breathe())?;
                self.meter.progress.passes += rank as f64 / matrix.len() as f64;
                if options.fixed_passes.is_none() {
                    // A change of precision on the way would lose the directions found so far.
                    self.widen_to(self.likely_precision());
                    self.extend_budget();
                    // The check of this start may be the only pass.
                    if iterations < 2.5 && self.iterate.is_cold() {
                        self.iterate.weights = preconditioner.solve(problem.rhs);
                        self.gauge.forget();
                    }
                }
                Box::new(ConjugateGradients::new(Box::new(preconditioner)))
            }
        })
    }

    fn widen_to(&mut self, precision: Precision) {
        if self.precision.wider(precision) != self.precision {
            self.precision = precision;
            self.gauge.forget();
        }
    }

    /// Iterates with one method, device and precision.
    fn attempt(&mut self, method: &mut dyn Method, monitor: &mut Monitor) -> Result<Ending> {
        let backend = &*self.context.engine.backend(self.precision);
        self.verify(backend)?;
        self.watch(backend)?;
        self.iterate.keep();
        // What verification has shown of how far estimates fall short.
        let mut calibration = Array1::<f64>::ones(self.problem.rhs.ncols());
        let mut event = Event::Began { standing: self.gauge.standing(), cold: self.iterate.is_cold() };
        loop {
            let mut action = monitor.next(event, self.meter.halt);
            if let Some(checks) = monitor.forecast().filter(|_| action == Action::Advance) {
                self.next_route = self.review(checks)?;
                action = self.next_route.map_or(action, |_| Action::End(Ending::ChangeMethod));
            }
            if action != Action::Advance {
                method.settle(&mut self.iterate)?;
            }
            if matches!(event, Event::Verified(standing) if standing.residual == monitor.best()) {
                self.iterate.keep();
            }
            event = match action {
                Action::Advance => {
                    self.gauge.reading = match self.advance(method, backend)? {
                        Some(reading) => reading,
                        None => self.estimate(&calibration)?,
                    };
                    self.watch(backend)?;
                    self.record(method, monitor.best())?
                }
                Action::Probe => Event::Probed(self.gauge.probe(&self.iterate, &mut self.meter)?),
                Action::Verify => {
                    // A tree's fresh residual is the running one again, so its directions still serve.
                    if method.temperament().tracks_residual && self.route != Route::Tree {
                        method.restart();
                    }
                    let proposed = self.gauge.reading.norms.clone();
                    self.verify(backend)?;
                    calibration *= &ratios(&self.gauge.reading.norms, &proposed).mapv(|ratio| 1.1 * ratio.max(1.0));
                    Event::Verified(self.gauge.standing())
                }
                Action::End(ending) => return Ok(ending),
            };
        }
    }

    fn advance(&mut self, method: &mut dyn Method, backend: &dyn Backend) -> Result<Option<Reading>> {
        self.gauge.forget();
        let reading = self.with_operator(backend, |Self { meter, gauge, iterate, precision, .. }, operator| {
            let work = &mut Workspace {
                backend,
                operator,
                meter,
                probes: gauge.probes(),
                watched: gauge.watched(),
                precision: *precision,
                norms: gauge.reading.norms.clone(),
                allowed: gauge.allowed(),
            };
            method.advance(iterate, work)
        });
        self.gauge.active = method.active().map(<[_]>::to_vec);
        reading
    }

    fn estimate(&mut self, calibration: &Array1<f64>) -> Result<Reading> {
        let reading = self.gauge.estimate(&self.iterate, &mut self.meter)?;
        Ok(Reading { norms: reading.norms * calibration, ..reading })
    }

    fn verify(&mut self, backend: &dyn Backend) -> Result<()> {
        if self.gauge.verified {
            return Ok(());
        }
        let is_rough = self.precision == Precision::F32 || self.route == Route::Tree;
        self.with_operator(backend, |own, operator| {
            own.gauge.verify(&mut own.iterate, operator, is_rough, &mut own.meter)
        })
    }

    /// Updates the progress. Weights that beat the `best` residual are kept, and go to the checkpoint.
    fn record(&mut self, method: &mut dyn Method, best: f64) -> Result<Event> {
        let standing = self.gauge.standing();
        let (residual, tolerance) = self.gauge.residual_and_tolerance();
        let progress = &mut self.meter.progress;
        let seconds = self.context.clock.seconds();
        log::debug!(
            "{:.1} passes in {} and {seconds:.2} s: residual {residual:.2e} of {tolerance:.2e}",
            progress.passes,
            self.precision
        );
        progress.residual = Some(residual);
        if standing.excess.is_finite() {
            progress.fraction = progress.fraction.max((residual.ln() / tolerance.ln()).min(0.95));
        }
        if standing.residual < best {
            method.keep(&mut self.iterate)?;
            if self.checkpoint.due() {
                method.settle(&mut self.iterate)?;
                self.checkpoint.save(&self.iterate.kept, progress.passes, self.precision)?;
            }
        }
        Ok(Event::Advanced(standing))
    }

    /// Returns to the kept weights.
    fn fall_back(&mut self) {
        assign(&mut self.iterate.weights, &self.iterate.kept);
        self.gauge.forget();
    }

    /// Measures the final residual of a solve that ended short.
    fn conclude(&mut self, stop: Stop) -> Result<Stop> {
        let engine = self.context.engine;
        if !self.gauge.verified && stop == Stop::Time {
            let rows = self.gauge.probes().len();
            engine.note(format!("to keep to the time limit, the residual was estimated on {rows} rows"));
            self.gauge.reading = self.gauge.estimate(&self.iterate, &mut self.meter)?;
            return Ok(stop);
        }
        engine.run(self.precision, |backend| self.verify(backend))?;
        Ok(if self.gauge.standing().excess <= 1.0 { Stop::Converged } else { stop })
    }

    /// Runs this many passes with no monitor. Only weights that are no longer numbers are given up.
    fn run_fixed(&mut self, passes: usize) -> Result<Stop> {
        let engine = self.context.engine;
        engine.note("the number of passes was fixed, so the residual was not verified".into());
        engine.run(self.precision, |backend| {
            let mut method = self.method()?;
            self.fall_back();
            self.verify(backend)?;
            self.meter.budget = self.meter.progress.passes + passes as f64;
            self.meter.halt.take_if(|halt| *halt == Halt::Budget);
            let mut reading = None;
            while self.meter.halt.is_none() {
                reading = self.advance(&mut *method, backend)?;
            }
            method.settle(&mut self.iterate)?;
            self.gauge.reading = reading.map_or_else(|| self.gauge.estimate(&self.iterate, &mut self.meter), Ok)?;
            Ok(())
        })?;
        if self.meter.halt == Some(Halt::Cancelled) {
            Err(Error::Cancelled)
        } else if self.gauge.standing().residual.is_finite() {
            Ok(Stop::Budget)
        } else {
            self.fall_back();
            self.conclude(Stop::Diverged)
        }
    }
}
