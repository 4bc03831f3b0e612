//! The one loop around every iterative method. It carries out what the monitor decides.

use ndarray::{Array1, Array2};

use super::accuracy::Accuracy;
use super::block::BlockDescent;
use super::cg::ConjugateGradients;
use super::checkpoint::Checkpoint;
use super::context::Context;
use super::gauge::Gauge;
use super::meter::{Halt, Meter};
use super::method::{Method, Workspace};
use super::monitor::{Action, Ending, Event, Fallbacks, Monitor};
use super::operator::Direct;
use super::options::Algorithm;
use super::preconditioner::{self, LowRank};
use super::problem::Problem;
use super::sdd::StochasticDualDescent;
use crate::backend::{Backend, Iterate, Reading};
use crate::columnwise::ratios;
use crate::error::{Error, Result};
use crate::report::{Precision, Report, Stop};

pub(super) struct Driver<'a> {
    problem: &'a Problem<'a>,
    context: &'a Context<'a>,
    algorithm: Algorithm,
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
        let mut precision = context.options.precision_of_solve(system, accuracy.typical_variance());
        if precision == Precision::F64 && context.options.precision.is_none() {
            context.engine.note(
                "solved in f64: the noise is too small, or the inputs span too many lengthscales, for f32".into(),
            );
        }
        let mut meter = Meter::new(context);
        let checkpoint = Checkpoint::new(context, problem);
        let mut weights = start.unwrap_or_else(|| Array2::zeros(rhs.dim()));
        if let Some((header, saved)) = checkpoint.load()? {
            context.engine.note(format!("resumed from a checkpoint after {:.1} passes", header.passes));
            weights = saved;
            precision = header.precision;
            meter.progress.passes = header.passes;
        }
        Ok(Self {
            precision: context.engine.granted(context.options.precision.unwrap_or(precision)),
            iterate: Iterate::new(weights, Array2::zeros(rhs.dim())),
            gauge: Gauge::new(problem, context.matrix(system), accuracy, context.options.tolerance),
            problem,
            context,
            algorithm,
            meter,
            checkpoint,
        })
    }

    pub fn solve(mut self) -> Result<(Array2<f64>, Report)> {
        let outcome = match self.context.options.fixed_passes {
            Some(passes) => self.run_fixed(passes),
            None => self.run(),
        };
        if matches!(outcome, Ok(_) | Err(Error::Cancelled | Error::Device(_))) {
            let Iterate { weights, kept, .. } = &self.iterate;
            let sound = weights.iter().all(|weight| weight.is_finite());
            self.checkpoint.save(if sound { weights } else { kept }, self.meter.progress.passes, self.precision)?;
        }
        let (residual, tolerance) = self.gauge.residual_and_tolerance();
        let report = self.context.report(self.algorithm, self.precision, outcome?);
        Ok((self.iterate.weights, Report { passes: self.meter.progress.passes, residual, tolerance, ..report }))
    }

    /// Iterates, changing precision, device or method for as long as that may help.
    fn run(&mut self) -> Result<Stop> {
        let Context { engine, options, .. } = self.context;
        // The last check is part of the budget, unless that would leave under one pass for the work.
        let budget = options.max_passes.unwrap_or(self.algorithm.usual_budget());
        self.meter.budget = self.meter.progress.passes + (budget - 1.0).max(budget.min(1.0));
        let mut method = self.method()?;
        loop {
            let fallbacks = Fallbacks {
                widen: options.may_widen(self.precision),
                change_method: self.algorithm == Algorithm::Block && options.algorithm == Algorithm::Auto,
            };
            let mut monitor = Monitor::new(method.temperament(), fallbacks);
            let ending = self
                .attempt(&mut *method, &mut monitor)
                .map(Some)
                .or_else(|error| engine.recover(error).map(|()| None))?;
            let passes = self.meter.progress.passes;
            match ending {
                Some(Ending::Stop(Stop::Converged)) => return Ok(Stop::Converged),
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
                Some(Ending::Widen) => {
                    engine.note(format!(
                        "f32 was not accurate enough, so the solve went on in f64 after {passes:.1} passes"
                    ));
                    self.precision = Precision::F64;
                    self.gauge.verified = false;
                    if monitor.best() >= 1.0 {
                        self.iterate.weights.fill(0.0);
                    }
                }
                Some(Ending::ChangeMethod) => {
                    engine
                        .note(format!("block descent slowed, so conjugate gradients went on after {passes:.1} passes"));
                    self.algorithm = Algorithm::Cg;
                    method = self.method()?;
                }
                Some(Ending::Cancel) | None => {}
            }
        }
    }

    fn method(&mut self) -> Result<Box<dyn Method + 'a>> {
        let system = self.problem.system;
        Ok(match self.algorithm {
            Algorithm::Sdd => Box::new(StochasticDualDescent::new(system, self.context)),
            Algorithm::Cg => {
                self.meter.progress.passes += preconditioner::rank(system.len()) as f64 / system.len() as f64;
                Box::new(ConjugateGradients::new(Box::new(LowRank::new(
                    self.context.matrix(system),
                    self.context.seed,
                )?)))
            }
            Algorithm::Auto | Algorithm::Block | Algorithm::Cholesky => {
                Box::new(BlockDescent::new(self.context.matrix(system), self.context))
            }
        })
    }

    /// Iterates with one method, device and precision.
    fn attempt(&mut self, method: &mut dyn Method, monitor: &mut Monitor) -> Result<Ending> {
        let backend = &*self.context.engine.backend(self.precision);
        self.verify(backend)?;
        self.iterate.keep();
        // What verification has shown of how far estimates fall short.
        let mut calibration = Array1::<f64>::ones(self.problem.rhs.ncols());
        let mut event = Event::Began { standing: self.gauge.standing(), cold: self.iterate.is_cold() };
        loop {
            let action = monitor.next(event, self.meter.halt);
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
                    self.record(method, monitor.best())?
                }
                Action::Probe => Event::Probed(self.gauge.probe(&self.iterate, &mut self.meter)?),
                Action::Verify => {
                    if method.temperament().tracks_residual {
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
        self.gauge.verified = false;
        let operator = &Direct { backend, matrix: self.context.matrix(self.problem.system) };
        let work = &mut Workspace { backend, operator, meter: &mut self.meter, probes: self.gauge.probes() };
        method.advance(&mut self.iterate, work)
    }

    fn estimate(&mut self, calibration: &Array1<f64>) -> Result<Reading> {
        let Reading { norms, probed } = self.gauge.estimate(&self.iterate, &mut self.meter)?;
        Ok(Reading { norms: norms * calibration, probed })
    }

    fn verify(&mut self, backend: &dyn Backend) -> Result<()> {
        if self.gauge.verified {
            return Ok(());
        }
        let operator = Direct { backend, matrix: self.context.matrix(self.problem.system) };
        self.gauge.verify(&mut self.iterate, &operator, self.precision, &mut self.meter)
    }

    /// Updates the progress. Weights that beat the `best` residual are kept, and go to the checkpoint.
    fn record(&mut self, method: &mut dyn Method, best: f64) -> Result<Event> {
        let standing = self.gauge.standing();
        let (residual, tolerance) = self.gauge.residual_and_tolerance();
        let progress = &mut self.meter.progress;
        log::debug!("{:.1} passes in {}: residual {residual:.2e} of {tolerance:.2e}", progress.passes, self.precision);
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
        self.iterate.weights.assign(&self.iterate.kept);
        self.gauge.verified = false;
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
