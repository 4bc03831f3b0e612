//! What one public call runs with, and the choice of method that follows from it.

use super::options::{Algorithm, Options};
use super::preconditioner;
use super::system::System;
use crate::backend::{Engine, Matrix, Workload};
use crate::error::Result;
use crate::limits;
use crate::progress::{Clock, Observer};
use crate::report::{Precision, Report, Stop};

/// The most rows for which dense Cholesky is the default on the CPU.
pub(crate) const DENSE_ROWS: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub options: &'a Options,
    pub observer: &'a Observer,
    pub clock: &'a Clock,
    pub seed: u64,
    /// The digest of the data and settings, which a checkpoint must match.
    pub job: u64,
}

impl Context<'_> {
    pub fn matrix<'s>(&self, system: &'s System) -> Matrix<'s> {
        system.matrix(self.engine.host())
    }

    pub(super) fn algorithm(&self, rows: usize) -> Algorithm {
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

    /// Refuses a solve that cannot fit in the host's memory or the device's, unless the CPU may take it over.
    pub fn check_memory(&self, workload: Workload) -> Result<()> {
        let Workload { rows, inputs, columns } = workload;
        let algorithm = self.algorithm(rows);
        let n = rows as f64;
        let batch = self.options.batch_size.unwrap_or(512).min(rows) as f64;
        let (extra, remedy) = match algorithm {
            Algorithm::Cholesky => (n * n, "choose the block solver, which does not store the kernel matrix"),
            Algorithm::Cg => (
                n * (preconditioner::rank(rows) + 3 * columns) as f64,
                "keep fewer samples, or choose the block solver",
            ),
            Algorithm::Sdd => (n * 3.0 * columns as f64, "keep fewer samples, or choose the block solver"),
            _ => (batch * batch * rayon::current_num_threads() as f64, "keep fewer samples, or use smaller blocks"),
        };
        let job = format!("a {} solve of {rows} rows with {columns} right-hand sides", algorithm.name());
        let values = n * (3 * inputs + 6 * columns + 16) as f64 + extra;
        limits::check_memory(values, &job, remedy)?;
        self.engine.make_room(workload, self.options.precision.unwrap_or(Precision::F32), 8.0 * values, &job)
    }

    pub(super) fn report(&self, algorithm: Algorithm, precision: Precision, stop: Stop) -> Report {
        Report {
            device: self.engine.name(precision),
            solver: algorithm.name().into(),
            precision,
            stop,
            passes: 0.0,
            residual: 0.0,
            tolerance: 0.0,
            seconds: self.clock.seconds(),
            learning_seconds: 0.0,
            ranks: self.engine.team.ranks(),
            notes: self.engine.notes(),
            hand_over: self.engine.handed_over.get().cloned(),
        }
    }
}
