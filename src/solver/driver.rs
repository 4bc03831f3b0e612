//! The outer loop of every iterative method. It carries out the actions that the [`StoppingRule`] chooses.

use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::checkpoint::Checkpoint;
use super::context::Context;
use super::methods::block::BlockDescent;
use super::methods::cg::ConjugateGradients;
use super::methods::dense::Refinement;
use super::methods::sdd::StochasticDualDescent;
use super::methods::{Method, Workspace};
use super::operator::{Direct, Gridded, Hierarchical, Operator};
use super::options::Algorithm;
use super::planner::{Planner, Route};
use super::precondition::LowRank;
use super::precondition::vecchia::PooledVecchia;
use super::problem::Problem;
use super::stopping::held_out_error::HeldOutError;
use super::stopping::passes::{Halt, PassCounter};
use super::stopping::residual::ResidualCheck;
use super::stopping::rule::{Action, Ending, Event, Fallbacks, StoppingRule};
use crate::backend::{Backend, Iterate, Readout};
use crate::columnwise::{all, assign, ratios};
use crate::error::{Error, Result};
use crate::report::{Precision, Report, Stop};
use crate::tree::{Tree, few_axes};

/// The most times that a solve may replace its tree with a more accurate one.
const SHARPENINGS: usize = 3;

pub(super) struct Driver<'a> {
    problem: &'a Problem<'a>,
    context: &'a Context<'a>,
    planner: Planner<'a>,
    route: Route,
    /// The route to switch to, once the planner has found a cheaper one.
    next_route: Option<Route>,
    precision: Precision,
    residual_check: ResidualCheck<'a>,
    counter: PassCounter<'a>,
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
        let accuracy = HeldOutError::new(context, system)?;
        let mut precision = context.options.precision_of_solve(system, &accuracy);
        let starts_wide = precision == Precision::F64 && context.options.precision.is_none();
        let mut counter = PassCounter::new(context);
        let checkpoint = Checkpoint::new(context, problem);
        let mut weights = start.unwrap_or_else(|| Array2::zeros(rhs.dim()));
        if let Some((header, saved)) = checkpoint.load()? {
            context.engine.note(format!("resumed from a checkpoint after {:.1} passes", header.passes));
            weights = saved;
            precision = header.precision;
            counter.progress.passes = header.passes;
        }
        let options = context.options;
        let matrix = context.matrix(system);
        let precision = context.engine.granted(options.precision.unwrap_or(precision));
        // Reserve one pass of the budget for the final residual, unless that leaves under one pass to iterate.
        let budget = options.max_passes.unwrap_or(algorithm.usual_budget());
        counter.budget = counter.progress.passes + (budget - 1.0).max(budget.min(1.0));
        let iterate = Iterate::new(weights, Array2::zeros(rhs.dim()));
        let mut planner = Planner::new(context, system, rhs.ncols());
        let likely = precision.wider(options.precision_to_finish(&accuracy));
        let route = planner.first(algorithm, iterate.is_cold(), &accuracy, likely, &mut counter)?;
        if starts_wide && !route.is_structured() {
            context.engine.note(
                "solved in f64: the noise is too small, or the inputs span too many lengthscales, for f32".into(),
            );
        }
        let precision = if route.is_structured() { Precision::F64 } else { precision };
        let residual_check = ResidualCheck::new(problem, matrix, accuracy, options)?;
        Ok(Self {
            problem,
            context,
            planner,
            route,
            next_route: None,
            precision,
            residual_check,
            counter,
            checkpoint,
            iterate,
        })
    }

    pub fn solve(mut self) -> Result<(Array2<f64>, Report)> {
        let outcome = match self.context.options.fixed_passes {
            Some(passes) => self.run_fixed(passes),
            None => self.run(),
        };
        if matches!(outcome, Ok(_) | Err(Error::Cancelled | Error::Device(_))) {
            let Iterate { weights, kept, .. } = &self.iterate;
            let sound = all(weights, f64::is_finite);
            self.checkpoint.save(if sound { weights } else { kept }, self.counter.progress.passes, self.precision)?;
        }
        let (residual, tolerance) = self.residual_check.residual_and_tolerance();
        let mut report = self.context.report(self.route.algorithm(), self.precision, outcome?);
        if let Some(tree) = self.tree() {
            report.device = self.context.engine.name(tree.precision);
            report.tree_error = Some(tree.error);
        }
        let estimated_gap = Some(self.residual_check.gap())
            .filter(|gap| gap.is_finite() && self.context.options.fixed_passes.is_none());
        Ok((
            self.iterate.weights,
            Report { passes: self.counter.progress.passes, residual, tolerance, estimated_gap, ..report },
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
                change_method: options.algorithm == Algorithm::Auto
                    && (self.route == Route::Block || self.route.is_structured()),
                trusts_probe: self.route == Route::Block && options.tolerance.is_none(),
            };
            let mut rule = StoppingRule::new(method.temperament(), fallbacks);
            let ending = self
                .attempt(&mut *method, &mut rule)
                .map(Some)
                .or_else(|error| engine.recover(error).map(|()| None))?;
            let passes = self.counter.progress.passes;
            match ending {
                Some(Ending::Stop(Stop::Converged)) => {
                    self.residual_check.add_rounding();
                    return Ok(Stop::Converged);
                }
                Some(Ending::Cancel) => return Err(Error::Cancelled),
                Some(_) if self.residual_check.standing().residual <= rule.best() => {}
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
                    self.residual_check.forget();
                }
                Some(Ending::Widen) => {
                    engine.note(format!(
                        "f32 was not accurate enough, so the solve went on in f64 after {passes:.1} passes"
                    ));
                    self.widen_to(Precision::F64);
                    if rule.best() >= 1.0 {
                        self.iterate.weights.fill(0.0);
                        self.residual_check.forget();
                    }
                }
                Some(Ending::ChangeMethod) => {
                    let Some(route) =
                        self.next_route.take().map_or_else(|| self.review(f64::INFINITY), |route| Ok(Some(route)))?
                    else {
                        return self.conclude(Stop::Stalled);
                    };
                    let [slow, next] = [self.route, route].map(|route| route.algorithm());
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
        self.precision.wider(self.context.options.precision_to_finish(&self.residual_check.accuracy))
    }

    fn tree(&self) -> Option<Arc<Tree>> {
        self.planner.tree.clone().filter(|_| self.route == Route::Tree)
    }

    /// Calls `work` with the operator of the current route: the tree, the Kronecker product or the direct one.
    fn with_operator<R>(&mut self, backend: &dyn Backend, work: impl FnOnce(&mut Self, &dyn Operator) -> R) -> R {
        let matrix = self.context.matrix(self.problem.system);
        let engine = self.context.engine;
        let system = self.problem.system;
        match (&self.tree(), (self.route == Route::Kronecker).then(|| system.kronecker()).flatten()) {
            (Some(tree), _) => work(self, &Hierarchical { engine, tree, matrix }),
            (None, Some(kronecker)) => work(self, &Gridded { engine, kronecker, matrix }),
            (None, None) => work(self, &Direct { backend, matrix }),
        }
    }

    fn measure_sensitivity(&mut self, backend: &dyn Backend) -> Result<()> {
        self.with_operator(backend, |driver, operator| {
            driver.residual_check.measure_sensitivity(&driver.iterate, operator, &mut driver.counter)
        })
    }

    /// Raises the pass budget to the default for conjugate gradients, unless the caller set one.
    fn extend_budget(&mut self) {
        if self.context.options.max_passes.is_none() {
            self.counter.budget = self.counter.budget.max(Algorithm::Cg.usual_budget() - 1.0);
        }
    }

    /// Asks the planner for a cheaper route, given that the current one needs `checks` more iterations. Only the `auto`
    /// solver changes route.
    fn review(&mut self, checks: f64) -> Result<Option<Route>> {
        if self.context.options.algorithm != Algorithm::Auto {
            return Ok(None);
        }
        let likely = self.likely_precision();
        self.planner.review(self.route, checks, &self.residual_check.accuracy, likely, &mut self.counter)
    }

    /// Sets up the route's method.
    fn method(&mut self) -> Result<Box<dyn Method + 'a>> {
        let Self { context, problem, .. } = *self;
        let options = context.options;
        let matrix = context.matrix(problem.system);
        log::debug!(
            "{:?} after {:.1} passes and {:.2} s",
            self.route,
            self.counter.progress.passes,
            context.clock.seconds()
        );
        Ok(match self.route {
            Route::Block => Box::new(BlockDescent::new(matrix, context, self.counter.progress.passes)),
            Route::Tree => {
                let axes = few_axes(&problem.system.embedding.structure).expect("a tree has few axes");
                let preconditioner = PooledVecchia::new(matrix, axes, &mut |_| self.counter.check_cancelled())?;
                problem.system.log_determinant.get_or_init(|| preconditioner.log_determinant);
                self.extend_budget();
                Box::new(ConjugateGradients::new(Box::new(preconditioner)))
            }
            Route::Kronecker => {
                let kronecker = problem.system.kronecker().expect("the planner has found it");
                let preconditioner = kronecker.preconditioner(context, problem.system, problem.rhs)?;
                self.extend_budget();
                Box::new(ConjugateGradients::new(preconditioner))
            }
            Route::Sdd => Box::new(StochasticDualDescent::new(problem.system, context)),
            Route::Dense => {
                self.widen_to(options.precision_of_refinement());
                Box::new(Refinement { matrix, system: problem.system, factor: problem.system.factor.get().cloned() })
            }
            Route::Cg { rank, iterations } => {
                let latent = self.residual_check.accuracy.latent;
                let preconditioner =
                    LowRank::new(context, matrix, rank, latent, &mut |_| self.counter.check_cancelled())?;
                self.counter.progress.passes += rank as f64 / matrix.len() as f64;
                if options.fixed_passes.is_none() {
                    // Widen now, because a later change of precision would restart CG and lose its search directions.
                    self.widen_to(self.likely_precision());
                    self.extend_budget();
                    // The preconditioner is nearly exact, so start from its solution. One residual check may then be
                    // enough.
                    if iterations < 2.5 && self.iterate.is_cold() {
                        self.iterate.weights = preconditioner.solve(problem.rhs);
                        self.residual_check.forget();
                    }
                }
                Box::new(ConjugateGradients::new(Box::new(preconditioner)))
            }
        })
    }

    fn widen_to(&mut self, precision: Precision) {
        if self.precision.wider(precision) != self.precision {
            self.precision = precision;
            self.residual_check.forget();
        }
    }

    /// Iterates with one method, device and precision.
    fn attempt(&mut self, method: &mut dyn Method, rule: &mut StoppingRule) -> Result<Ending> {
        let backend = &*self.context.engine.backend(self.precision);
        self.verify(backend)?;
        self.measure_sensitivity(backend)?;
        self.iterate.keep();
        // Each column's correction factor for estimated residual norms, learned from the recomputed ones.
        let mut calibration = Array1::<f64>::ones(self.problem.rhs.ncols());
        let mut event = Event::Began { standing: self.residual_check.standing(), cold: self.iterate.is_cold() };
        loop {
            let mut action = rule.next(event, self.counter.halt);
            if let Some(checks) = rule.forecast().filter(|_| action == Action::Advance) {
                self.next_route = self.review(checks)?;
                action = self.next_route.map_or(action, |_| Action::End(Ending::ChangeMethod));
            }
            if action != Action::Advance {
                method.settle(&mut self.iterate)?;
            }
            if matches!(event, Event::Verified(standing) if standing.residual == rule.best()) {
                self.iterate.keep();
            }
            event = match action {
                Action::Advance => {
                    self.residual_check.readout = match self.advance(method, backend)? {
                        Some(readout) => readout,
                        None => self.estimate(&calibration)?,
                    };
                    self.measure_sensitivity(backend)?;
                    self.record(method, rule.best())?
                }
                Action::Probe => Event::Probed(self.residual_check.probe(&self.iterate, &mut self.counter)?),
                Action::Verify => {
                    // With a structured product, the recomputed residual equals the recursive one, so CG need not restart.
                    if method.temperament().tracks_residual && !self.route.is_structured() {
                        method.restart();
                    }
                    let proposed = self.residual_check.readout.norms.clone();
                    self.verify(backend)?;
                    calibration *=
                        &ratios(&self.residual_check.readout.norms, &proposed).mapv(|ratio| 1.1 * ratio.max(1.0));
                    Event::Verified(self.residual_check.standing())
                }
                Action::End(ending) => return Ok(ending),
            };
        }
    }

    fn advance(&mut self, method: &mut dyn Method, backend: &dyn Backend) -> Result<Option<Readout>> {
        self.residual_check.forget();
        let readout =
            self.with_operator(backend, |Self { counter, residual_check, iterate, precision, .. }, operator| {
                let work = &mut Workspace {
                    backend,
                    operator,
                    counter,
                    probes: residual_check.probes(),
                    watched: residual_check.watched(),
                    precision: *precision,
                    norms: residual_check.readout.norms.clone(),
                    allowed: residual_check.allowed(),
                };
                method.advance(iterate, work)
            });
        self.residual_check.active = method.active().map(<[_]>::to_vec);
        readout
    }

    fn estimate(&mut self, calibration: &Array1<f64>) -> Result<Readout> {
        let readout = self.residual_check.estimate(&self.iterate, &mut self.counter)?;
        Ok(Readout { norms: readout.norms * calibration, ..readout })
    }

    fn verify(&mut self, backend: &dyn Backend) -> Result<()> {
        if self.residual_check.verified {
            return Ok(());
        }
        let is_rough = self.precision == Precision::F32 || self.route == Route::Tree;
        self.with_operator(backend, |driver, operator| {
            driver.residual_check.verify(&mut driver.iterate, operator, is_rough, &mut driver.counter)
        })
    }

    /// Updates the progress. Weights that beat the `best` residual are kept, and go to the checkpoint.
    fn record(&mut self, method: &mut dyn Method, best: f64) -> Result<Event> {
        let standing = self.residual_check.standing();
        let (residual, tolerance) = self.residual_check.residual_and_tolerance();
        let progress = &mut self.counter.progress;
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

    /// Restores the best weights so far.
    fn fall_back(&mut self) {
        assign(&mut self.iterate.weights, &self.iterate.kept);
        self.residual_check.forget();
    }

    /// Measures the final residual of a solve that stopped before it converged.
    fn conclude(&mut self, stop: Stop) -> Result<Stop> {
        let engine = self.context.engine;
        if !self.residual_check.verified && stop == Stop::Time {
            let rows = self.residual_check.probes().len();
            engine.note(format!("to keep to the time limit, the residual was estimated on {rows} rows"));
            self.residual_check.readout = self.residual_check.estimate(&self.iterate, &mut self.counter)?;
            return Ok(stop);
        }
        engine.run(self.precision, |backend| self.verify(backend))?;
        Ok(if self.residual_check.standing().excess <= 1.0 { Stop::Converged } else { stop })
    }

    /// Runs exactly `passes` passes, with no stopping rule. The result is discarded only if it is not finite.
    fn run_fixed(&mut self, passes: usize) -> Result<Stop> {
        let engine = self.context.engine;
        engine.note("the number of passes was fixed, so the residual was not verified".into());
        engine.run(self.precision, |backend| {
            let mut method = self.method()?;
            self.fall_back();
            self.verify(backend)?;
            self.counter.budget = self.counter.progress.passes + passes as f64;
            self.counter.halt.take_if(|halt| *halt == Halt::Budget);
            let mut readout = None;
            while self.counter.halt.is_none() {
                readout = self.advance(&mut *method, backend)?;
            }
            method.settle(&mut self.iterate)?;
            self.residual_check.readout =
                readout.map_or_else(|| self.residual_check.estimate(&self.iterate, &mut self.counter), Ok)?;
            Ok(())
        })?;
        if self.counter.halt == Some(Halt::Cancelled) {
            Err(Error::Cancelled)
        } else if self.residual_check.standing().residual.is_finite() {
            Ok(Stop::Budget)
        } else {
            self.fall_back();
            self.conclude(Stop::Diverged)
        }
    }
}
