//! Solving by a dense Cholesky factorisation in f64: on its own, or to finish what another method began.

use std::sync::Arc;

use ndarray::{Array2, ArrayRef1, ArrayRef2};

use super::{Method, Temperament, Workspace};
use crate::backend::{Iterate, Matrix, Readout};
use crate::columnwise::{largest, norms, ratios};
use crate::dense::Cholesky;
use crate::error::{Error, Result, require};
use crate::progress::{Progress, Stage};
use crate::report::{Precision, Report, Stop};
use crate::solver::context::Context;
use crate::solver::options::Algorithm;
use crate::solver::problem::Problem;
use crate::solver::system::System;

/// Up to this many rows, variances use a dense factorisation by default, and the factor is cached for later work.
pub(crate) const FACTORED_ROWS: usize = 16_384;

impl Context<'_> {
    /// The Cholesky factor of the whole system. With `keep`, it is cached in the system.
    pub fn factor(&self, system: &System, stage: Stage, keep: bool) -> Result<Arc<Cholesky>> {
        if let Some(factor) = system.factor.get() {
            return Ok(factor.clone());
        }
        // No lock is held while the factor is made, because a waiting thread could be one of its workers.
        let factor =
            Arc::new(self.matrix(system).factor_whole(&mut |share| self.observer.tell(&Progress::new(stage, share)))?);
        system.exact_log_determinant.get_or_init(|| factor.log_determinant());
        Ok(if keep { system.factor.get_or_init(|| factor).clone() } else { factor })
    }

    pub(crate) fn solve_densely(&self, problem: &Problem<'_>) -> Result<(Array2<f64>, Report)> {
        let Problem { system, rhs, .. } = problem;
        self.observer.tell(&Progress::new(Stage::Solving, 0.0))?;
        let mut weights = rhs.as_standard_layout().into_owned();
        self.factor(system, Stage::Solving, system.len() <= FACTORED_ROWS)?.solve(&mut weights);
        let report = self.check_densely(system, rhs, &weights, problem.columns.outputs)?;
        // Half a pass fills the matrix.
        Ok((weights, Report { passes: 0.5 + report.passes, ..report }))
    }

    /// Checks the residual of weights from a factorisation, and builds the report. The first `outputs` columns are
    /// outputs, not draws.
    pub fn check_densely(
        &self,
        system: &System,
        rhs: &ArrayRef2<f64>,
        weights: &ArrayRef2<f64>,
        outputs: usize,
    ) -> Result<Report> {
        let matrix = self.matrix(system);
        let all: Vec<u32> = (0..system.len() as u32).collect();
        let left = norms(&matrix.residual_at(&all, rhs, weights)?);
        // The error on the training rows, λα, is less than that on unseen ones.
        let mut errors = Array2::zeros(weights.dim());
        matrix.add_noise(&mut errors, 1.0, weights);
        let gaps = ratios(&left, &norms(&errors));
        self.report_direct(Algorithm::Cholesky, &ratios(&left, &norms(rhs)), &gaps.slice(ndarray::s![..outputs]))
    }

    /// The report of a factorisation, given its residuals over the right-hand sides and over the outputs' errors.
    pub(super) fn report_direct(
        &self,
        algorithm: Algorithm,
        residuals: &ArrayRef1<f64>,
        gaps: &ArrayRef1<f64>,
    ) -> Result<Report> {
        let (residual, gap) = (largest(residuals).1, largest(gaps).1);
        require!(residual.is_finite(), "the targets are too large for the signal variance; check the units of both");
        let tolerance = self.options.tolerance.unwrap_or(1e-3);
        let stop = if residual <= tolerance { Stop::Converged } else { Stop::Stalled };
        if self.engine.on_gpu() {
            let method = if algorithm == Algorithm::Cholesky { "Cholesky factorisation" } else { "Kalman filter" };
            self.engine.note(format!("the {method} ran on the host"));
        }
        let report = self.report(algorithm, Precision::F64, stop);
        Ok(Report { passes: 1.0, residual, tolerance, estimated_gap: gap.is_finite().then_some(gap), ..report })
    }
}

/// Iterative refinement: α ← α + A⁻¹r.
pub(crate) struct Refinement<'a> {
    pub matrix: Matrix<'a>,
    pub system: &'a System,
    pub factor: Option<Arc<Cholesky>>,
}

impl Method for Refinement<'_> {
    fn temperament(&self) -> Temperament {
        Temperament { gain: 0.7, patience: 1, tracks_residual: true, can_back_off: false }
    }

    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<Option<Readout>> {
        if self.factor.is_none() {
            let counter = &mut *work.counter;
            match self.matrix.factor_whole(&mut |_| if counter.spend(0.0)? { Ok(()) } else { Err(Error::Cancelled) }) {
                // The stopping rule handles the halt, which the counter has recorded.
                Err(Error::Cancelled) => return Ok(Some(iterate.readout(work.probes))),
                factor => self.factor = Some(Arc::new(factor?)),
            }
            if let Some(factor) = self.factor.clone().filter(|factor| factor.len() <= FACTORED_ROWS) {
                self.system.factor.get_or_init(|| factor);
            }
        }
        work.counter.spend(0.5)?;
        self.factor.iter().for_each(|factor| factor.solve(&mut iterate.residual));
        iterate.weights += &iterate.residual;
        iterate.residual.fill(0.0);
        Ok(Some(iterate.readout(work.probes)))
    }

    fn restart(&mut self) {}
}
