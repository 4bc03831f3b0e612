//! The state that all solves of one public call share, and the choice of algorithm.

use super::methods::block::Shape;
use super::options::{Algorithm, Options};
use super::planner::TREE_VALUES;
use super::precondition::BLOCK_ROWS;
use super::stopping::passes::PassCounter;
use super::system::System;
use crate::backend::{Engine, Matrix, Workload};
use crate::dense::DENSE_ROWS;
use crate::error::Result;
use crate::limits;
use crate::points::Points;
use crate::progress::{Clock, Observer};
use crate::report::{Precision, Report, Stop};

/// Digests that identify the job that a checkpoint belongs to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Identity {
    /// The digest of the data and settings, which a checkpoint must match.
    pub whole: u64,
    pub data: u64,
    /// The digest of the data of the model that this job adds rows to. That model's own checkpoint is obsolete.
    pub earlier_data: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub options: &'a Options,
    pub observer: &'a Observer,
    pub clock: &'a Clock,
    pub seed: u64,
    pub job: Identity,
}

impl Context<'_> {
    pub fn matrix<'s>(&self, system: &'s System) -> Matrix<'s> {
        system.matrix(self.engine.host())
    }

    /// Lets the caller cancel the set-up of a solve, on all ranks at once.
    pub fn check_cancelled(&self) -> Result<()> {
        PassCounter::new(self).check_cancelled()
    }

    pub fn algorithm(&self, rows: usize) -> Algorithm {
        // A GPU wins from a smaller size, and ranks share only the iterative methods.
        let dense = if self.engine.team.ranks() > 1 {
            DENSE_ROWS / 4
        } else if self.engine.on_hardware_gpu() {
            DENSE_ROWS / 2
        } else {
            DENSE_ROWS
        };
        match self.options.algorithm {
            Algorithm::Auto if self.options.has_sdd_settings() => Algorithm::Sdd,
            Algorithm::Auto if rows <= dense && self.options.fixed_passes.is_none() => Algorithm::Cholesky,
            Algorithm::Auto => Algorithm::Block,
            chosen => chosen,
        }
    }

    /// Refuses a solve on `rows` rows like `points` that cannot fit in the host's memory or the device's, unless the
    /// CPU may take it over.
    pub fn check_memory(&self, points: &Points, rows: usize, columns: usize) -> Result<()> {
        let packed = (points.counts.dims() * points.counts.bits()).div_ceil(32);
        let workload = Workload { rows, inputs: points.coordinates.ncols() + packed, columns };
        let algorithm = self.algorithm(rows);
        let n = rows as f64;
        let batch = Shape::plain(self, rows);
        let batch = (batch.size + batch.shared).min(rows) as f64;
        let (extra, remedy) = match algorithm {
            Algorithm::Cholesky => (n * n, "choose the block solver, which does not store the kernel matrix"),
            Algorithm::Cg => {
                (n * (BLOCK_ROWS + 32 + 3 * columns) as f64, "keep fewer samples, or choose the block solver")
            }
            Algorithm::Tree | Algorithm::Kronecker => (n * (TREE_VALUES + 4 * columns) as f64, "keep fewer samples"),
            Algorithm::Sdd => (n * 3.0 * columns as f64, "keep fewer samples, or choose the block solver"),
            Algorithm::StateSpace => (0.0, "keep fewer samples"),
            _ => (batch * batch * rayon::current_num_threads() as f64, "keep fewer samples, or use smaller blocks"),
        };
        let job = format!("a {algorithm} solve of {rows} rows with {columns} right-hand sides");
        let values = n * (3 * points.weight() + 7 * columns + 16) as f64 + extra;
        limits::check_memory(values, &job, remedy)?;
        self.engine.make_room(workload, self.options.precision.unwrap_or(Precision::F32), 8.0 * values, &job)
    }

    pub(super) fn report(&self, algorithm: Algorithm, precision: Precision, stop: Stop) -> Report {
        Report {
            device: self.engine.name(precision),
            solver: algorithm.to_string(),
            precision,
            stop,
            passes: 0.0,
            residual: 0.0,
            tolerance: 0.0,
            estimated_gap: None,
            log_marginal_likelihood: None,
            log_marginal_likelihood_is_exact: None,
            log_marginal_likelihood_error: None,
            validation: None,
            seconds: self.clock.seconds(),
            learning_seconds: 0.0,
            ranks: self.engine.team.ranks(),
            tree_error: None,
            notes: self.engine.notes(),
            alarms: self.engine.alarms.borrow().clone(),
        }
    }
}
