//! The one loop around every iterative method: stopping, precision, recovery and checkpoints.
//!
//! A method's own residual only proposes that the solve is done. The driver then computes it
//! afresh, and in f32 also compares some rows with f64, because rounding K or the inputs gives a
//! nearby problem whose residual looks perfect.

use ndarray::{Array1, Array2, Zip};

use super::accuracy::{Accuracy, SAMPLE_SLACK};
use super::block::BlockDescent;
use super::cg::{self, ConjugateGradients};
use super::checkpoint::Checkpoint;
use super::columns::{norms, ratios};
use super::meter::{Halt, Meter};
use super::options::Algorithm;
use super::sdd::StochasticDualDescent;
use super::{Context, Problem, System};
use crate::backend::{Backend, Field};
use crate::error::{Error, Result};
use crate::points::select_rows;
use crate::report::{Precision, Report, Stop};

/// A residual this many times the best so far has diverged.
const BLOW_UP: f64 = 1e3;

#[derive(Clone)]
pub(super) struct Iterate {
    pub weights: Array2<f64>,
    /// B − A · weights.
    pub residual: Array2<f64>,
}

pub(super) struct Workspace<'a, 'b> {
    pub system: &'a System,
    pub backend: &'a dyn Backend,
    /// Scratch space with the shape of the weights.
    pub field: &'a mut dyn Field,
    pub meter: &'a mut Meter<'b>,
}

pub(super) trait Method {
    /// Works until the next check, or until the meter says to pause.
    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<()>;

    /// Forgets all state, because the iterate or the device has changed.
    fn restart(&mut self);

    /// Checks without progress that count as a stall.
    fn patience(&self) -> usize;

    /// Whether `advance` keeps the residual up to date.
    fn tracks_residual(&self) -> bool {
        true
    }

    /// After divergence: whether the method has become more careful, and should try again.
    fn back_off(&mut self) -> bool {
        false
    }
}

pub(super) struct Driver<'a> {
    problem: &'a Problem<'a>,
    context: &'a Context<'a>,
    algorithm: Algorithm,
    precision: Precision,
    accuracy: Accuracy,
    meter: Meter<'a>,
    checkpoint: Checkpoint<'a>,
    iterate: Iterate,
    rhs_norms: Array1<f64>,
    /// Each column's residual norm, as last measured.
    norms: Array1<f64>,
    /// Whether `norms` was computed afresh from the present weights.
    verified: bool,
    /// The weights with the least relative residual so far, and that residual.
    best: (Array2<f64>, f64),
}

impl<'a> Driver<'a> {
    pub fn new(
        problem: &'a Problem<'a>,
        start: Option<Array2<f64>>,
        algorithm: Algorithm,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        let Problem { system, rhs, .. } = problem;
        let accuracy = Accuracy::new(system, context.seed)?;
        let mut precision = Precision::F32;
        if context.options.precision.is_none()
            && (accuracy.typical_variance() < 3e-6 || system.points.reach() > super::F32_REACH)
        {
            context.engine.note(
                "solved in f64: the noise is too small, or the inputs span too many lengthscales, for f32".into(),
            );
            precision = Precision::F64;
        }
        let (mut meter, checkpoint) = (Meter::new(context), Checkpoint::new(context, problem));
        let mut weights = start.unwrap_or_else(|| Array2::zeros(rhs.dim()));
        if let Some((header, saved)) = checkpoint.load(rhs.dim())? {
            context.engine.note(format!("resumed from a checkpoint after {:.1} passes", header.passes));
            (weights, precision, meter.progress.passes) = (saved, header.precision, header.passes);
        }
        // The last check is part of the budget, unless that would leave under one pass for the work.
        let budget = context.options.max_passes.unwrap_or([300.0, 300.0, f64::INFINITY, 1000.0][algorithm as usize]);
        meter.budget = meter.progress.passes + (budget - 1.0).max(budget.min(1.0));
        Ok(Self {
            precision: context.engine.granted(context.options.precision.unwrap_or(precision)),
            best: (weights.clone(), f64::INFINITY),
            iterate: Iterate { weights, residual: Array2::zeros(rhs.dim()) },
            rhs_norms: norms(rhs),
            norms: norms(rhs),
            verified: false,
            problem,
            context,
            algorithm,
            accuracy,
            meter,
            checkpoint,
        })
    }

    pub fn solve(mut self) -> Result<(Array2<f64>, Report)> {
        let outcome = self.run();
        if matches!(outcome, Ok(_) | Err(Error::Cancelled | Error::Device(_))) {
            let sound = self.iterate.weights.iter().all(|weight| weight.is_finite());
            self.checkpoint.save(
                if sound { &self.iterate.weights } else { &self.best.0 },
                self.meter.progress.passes,
                self.precision,
            )?;
        }
        let (stop, (worst, _)) = (outcome?, self.excess());
        let relative = |norms: &Array1<f64>| ratios(norms, &self.rhs_norms)[worst];
        let report = Report {
            passes: self.meter.progress.passes,
            residual: relative(&self.norms),
            tolerance: relative(&self.allowed()),
            ..self.context.report(self.algorithm, self.precision, stop)
        };
        Ok((self.iterate.weights, report))
    }

    /// Iterates, changing precision, device or method for as long as that may help.
    fn run(&mut self) -> Result<Stop> {
        let (context, mut back_offs) = (self.context, 0);
        let mut method = self.method()?;
        loop {
            let stop = match self.iterate_with(&mut *method) {
                Ok(Stop::Converged) => return Ok(Stop::Converged),
                Ok(stop) => Some(stop),
                Err(error) => context.engine.recover(error).map(|()| None)?,
            };
            method.restart();
            if self.worst_residual() > self.best.1 || stop.is_none() {
                self.iterate.weights.assign(&self.best.0);
                self.verified = false;
            }
            match stop {
                None => {}
                Some(Stop::Diverged) if back_offs < 8 && method.back_off() => {
                    back_offs += 1;
                    context.engine.note("the step size was lowered after the iterates grew".into());
                }
                Some(stop @ (Stop::Stalled | Stop::Diverged))
                    if self.can_widen() && (stop == Stop::Stalled || method.tracks_residual()) =>
                {
                    context.engine.note(format!(
                        "f32 was not accurate enough, so the solve went on in f64 after {:.1} passes",
                        self.meter.progress.passes
                    ));
                    (self.precision, self.verified) = (Precision::F64, false);
                    if self.best.1 >= 1.0 {
                        self.iterate.weights.fill(0.0);
                    }
                }
                Some(Stop::Stalled) if self.has_finisher() => {
                    context.engine.note(format!(
                        "block descent slowed, so conjugate gradients went on after {:.1} passes",
                        self.meter.progress.passes
                    ));
                    self.algorithm = Algorithm::Cg;
                    method = self.method()?;
                }
                Some(stop) => return self.conclude(stop),
            }
        }
    }

    fn can_widen(&self) -> bool {
        self.precision == Precision::F32 && self.context.options.precision.is_none()
    }

    fn has_finisher(&self) -> bool {
        self.algorithm == Algorithm::Block && self.context.options.algorithm == Algorithm::Auto
    }

    fn method(&mut self) -> Result<Box<dyn Method>> {
        let system = self.problem.system;
        Ok(match self.algorithm {
            Algorithm::Sdd => Box::new(StochasticDualDescent::new(system, self.context)),
            Algorithm::Cg => {
                self.meter.progress.passes += cg::rank(system.len()) as f64 / system.len() as f64;
                Box::new(ConjugateGradients::new(system, self.context.seed)?)
            }
            _ => Box::new(BlockDescent::new(system, self.context)?),
        })
    }

    /// Iterates with one method, device and precision.
    fn iterate_with(&mut self, method: &mut dyn Method) -> Result<Stop> {
        let (system, backend) = (self.problem.system, self.context.engine.backend(self.precision));
        let field = &mut *backend.field(system.space(), &system.points, self.rhs_norms.len())?;
        if !self.verified {
            self.verify(field)?;
        }
        // From zero, the residual of a descent on the dual objective may rise before it falls.
        let cold = method.tracks_residual() && self.iterate.weights.iter().all(|&weight| weight == 0.0);
        self.best.0.assign(&self.iterate.weights);
        self.best.1 = if cold { BLOW_UP } else { self.worst_residual() };
        // Where nothing else is left to try, a stall is only declared after a long wait.
        let patience = method.patience()
            * if self.can_widen() {
                1
            } else if self.has_finisher() {
                2
            } else {
                8
            };
        let gain = if self.algorithm == Algorithm::Block { 0.7 } else { 0.99 };
        let (mut mark, mut idle, mut refuted, mut calibration) =
            (self.best.1, 0, f64::INFINITY, Array1::<f64>::ones(self.norms.len()));

        while !(self.verified && self.excess().1 <= 1.0) {
            if self.meter.halt.is_none() {
                self.verified = false;
                method.advance(
                    &mut self.iterate,
                    &mut Workspace { system, backend: &*backend, field, meter: &mut self.meter },
                )?;
                self.norms = if method.tracks_residual() {
                    norms(&self.iterate.residual)
                } else {
                    self.estimate()? * &calibration
                };
                self.record()?;
            }
            let residual = self.worst_residual();
            if residual > (BLOW_UP * self.best.1).min(1e6).max(if method.tracks_residual() { 0.0 } else { 10.0 }) {
                return Ok(Stop::Diverged);
            }
            let mut promising = self.excess().1 <= 1.0 && self.meter.halt != Some(Halt::Time);
            if promising && method.tracks_residual() && self.can_widen() {
                // A few rows show how much rounding will add, and save the pass of a check that must fail.
                let rounding = self.rounding()?;
                let rounding = self.beyond_allowed(&rounding).1;
                if rounding > if refuted.is_finite() { 0.7 } else { 2.0 } {
                    return Ok(Stop::Stalled);
                }
                promising = self.excess().1.hypot((1.5 * rounding).min(0.9)) <= 1.0;
            }
            if promising {
                let proposed = self.norms.clone();
                self.verify(field)?;
                let excess = self.excess().1;
                if excess <= 1.0 {
                    break;
                } else if excess > 0.9 * refuted && method.tracks_residual() {
                    return Ok(Stop::Stalled);
                }
                (refuted, calibration) =
                    (excess, calibration * ratios(&self.norms, &proposed).mapv(|ratio| 1.1 * ratio.max(1.0)));
                self.best.0.assign(&self.iterate.weights);
                (self.best.1, mark) = (self.worst_residual(), f64::INFINITY);
                if method.tracks_residual() {
                    method.restart();
                }
            }
            (mark, idle) = if residual < gain * mark { (residual, 0) } else { (mark, idle + 1) };
            match self.meter.halt {
                Some(Halt::Cancelled) => return Err(Error::Cancelled),
                Some(Halt::Time) => return Ok(Stop::Time),
                Some(Halt::Budget) => return Ok(Stop::Budget),
                None if idle >= patience => return Ok(Stop::Stalled),
                None => {}
            }
        }
        Ok(Stop::Converged)
    }

    /// Keeps the best weights, and updates the progress and the checkpoint.
    fn record(&mut self) -> Result<()> {
        let (residual, (worst, excess)) = (self.worst_residual(), self.excess());
        let relative = ratios(&self.norms, &self.rhs_norms)[worst];
        log::debug!(
            "{:.1} passes in {}: residual {relative:.2e}, {excess:.2} times the tolerance",
            self.meter.progress.passes,
            self.precision
        );
        let progress = &mut self.meter.progress;
        progress.residual = Some(relative);
        progress.fraction =
            progress.fraction.max((relative.ln() / (relative / excess).ln()).min(0.95) * f64::from(excess.is_finite()));
        if residual < self.best.1 {
            self.best.0.assign(&self.iterate.weights);
            self.best.1 = residual;
            if self.checkpoint.due() {
                self.checkpoint.save(&self.best.0, progress.passes, self.precision)?;
            }
        }
        Ok(())
    }

    /// Measures the final residual of a solve that ended short.
    fn conclude(&mut self, stop: Stop) -> Result<Stop> {
        let (system, engine) = (self.problem.system, self.context.engine);
        if !self.verified && stop == Stop::Time {
            engine.note(format!(
                "to keep to the time limit, the residual was estimated on {} rows",
                self.accuracy.probes.len()
            ));
            self.norms = self.estimate()?;
        } else if !self.verified {
            engine.run(self.precision, |backend| {
                self.verify(&mut *backend.field(system.space(), &system.points, self.rhs_norms.len())?)
            })?;
        }
        Ok(if self.verified && self.excess().1 <= 1.0 { Stop::Converged } else { stop })
    }

    /// Computes the residual afresh. In f32, the norms then include the error of doing so.
    fn verify(&mut self, field: &mut dyn Field) -> Result<()> {
        self.iterate.residual.assign(self.problem.rhs);
        self.norms = self.rhs_norms.clone();
        if self.iterate.weights.iter().any(|&weight| weight != 0.0) {
            self.meter.subtract_image(self.problem.system, field, &self.iterate.weights, &mut self.iterate.residual)?;
            self.norms = norms(&self.iterate.residual);
            if self.precision == Precision::F32 {
                let rounding = self.rounding()?;
                self.norms.zip_mut_with(&rounding, |norm, rounding| *norm = norm.hypot(*rounding));
            }
        }
        self.verified = true;
        Ok(())
    }

    /// The true residual on the probe rows.
    fn sample(&mut self) -> Result<Array2<f64>> {
        self.meter.progress.passes += self.accuracy.probes.len() as f64 / self.problem.system.len() as f64;
        self.problem.system.residual_at(&self.accuracy.probes, self.problem.rhs, &self.iterate.weights)
    }

    /// The residual's norms, from the probe rows alone.
    fn estimate(&mut self) -> Result<Array1<f64>> {
        self.sample().map(|sample| self.scale_up(&sample))
    }

    /// Norms over all rows, from the probe rows.
    fn scale_up(&self, sample: &Array2<f64>) -> Array1<f64> {
        norms(sample) * (self.problem.system.len() as f64 / sample.nrows() as f64).sqrt()
    }

    /// How far the held residual is from the true one.
    fn rounding(&mut self) -> Result<Array1<f64>> {
        let difference = self.sample()? - select_rows(&self.iterate.residual, &self.accuracy.probes);
        Ok(self.scale_up(&difference))
    }

    /// The residual norm that each column may have.
    fn allowed(&self) -> Array1<f64> {
        if let Some(tolerance) = self.context.options.tolerance {
            return tolerance * &self.rhs_norms;
        }
        let mut allowed = self.accuracy.allowed(&self.iterate.weights);
        Zip::indexed(&mut allowed).and(&self.rhs_norms).for_each(|column, allowed, norm| {
            let slack = if column < self.problem.first_sample { 1.0 } else { SAMPLE_SLACK };
            *allowed = slack * allowed.max(1e-9 * norm).min(5e-3 * norm);
        });
        allowed
    }

    /// The column whose norm is furthest beyond what is allowed, and by what factor.
    fn beyond_allowed(&self, norms: &Array1<f64>) -> (usize, f64) {
        largest(&ratios(norms, &self.allowed()))
    }

    fn excess(&self) -> (usize, f64) {
        self.beyond_allowed(&self.norms)
    }

    fn worst_residual(&self) -> f64 {
        largest(&ratios(&self.norms, &self.rhs_norms)).1
    }
}

/// The largest value and its index, where NaN counts as infinite.
pub(super) fn largest(values: &Array1<f64>) -> (usize, f64) {
    let values = values.iter().map(|&value| if value.is_nan() { f64::INFINITY } else { value });
    values.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0))
}
