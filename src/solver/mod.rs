//! Solvers of (K + λI)α = B, for many right-hand sides at once.

mod accuracy;
mod block;
mod cg;
pub(crate) mod checkpoint;
pub(crate) mod columns;
mod driver;
mod meter;
mod options;
mod sdd;
mod system;

use ndarray::{Array2, ArrayRef2};

pub(crate) use options::Algorithm;
pub use options::Solver;
pub(crate) use system::{Merge, NOISE_FLOOR, System};

use self::columns::{norms, ratios};
use self::driver::{Driver, largest};
use crate::backend::Engine;
use crate::error::{Error, Result};
use crate::limits;
use crate::progress::{Clock, Observer, Progress, Stage};
use crate::random::mix;
use crate::report::{Precision, Report, Stop};

/// The most rows for which dense Cholesky is the default on the CPU.
pub(crate) const DENSE_ROWS: usize = 4096;
/// Beyond this many lengthscales from the centre, f32 moves a point by over 1e-4 of one.
pub(crate) const F32_REACH: f64 = 2000.0;

/// What one public call runs with.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub options: &'a Solver,
    pub observer: &'a Observer,
    pub clock: &'a Clock,
    pub seed: u64,
    /// The digest of the data and settings, which a checkpoint must match.
    pub job: u64,
}

pub(crate) struct Problem<'a> {
    pub system: &'a System,
    pub rhs: &'a ArrayRef2<f64>,
    /// Columns from this one on are posterior samples, which need less accuracy than a mean.
    pub first_sample: usize,
    /// The digest of the order of the system's rows, which a checkpoint must match.
    pub order: u64,
    /// What a checkpoint keeps beside the weights.
    pub hyperparameters: Vec<f64>,
}

impl<'a> Problem<'a> {
    /// A problem whose columns all need full accuracy.
    pub fn new(system: &'a System, rhs: &'a ArrayRef2<f64>) -> Self {
        let order = (0..system.len()).step_by(7).fold(0, |digest, i| mix(digest, system.points.digest(i) as u64));
        Self { system, rhs, first_sample: usize::MAX, order, hyperparameters: Vec::new() }
    }
}

impl Context<'_> {
    fn algorithm(&self, rows: usize) -> Algorithm {
        // A GPU wins from a smaller size, and ranks share only the iterative methods.
        let dense = if self.engine.ranks() > 1 {
            DENSE_ROWS / 4
        } else if self.engine.on_hardware_gpu() {
            DENSE_ROWS / 2
        } else {
            DENSE_ROWS
        };
        match self.options.algorithm {
            Algorithm::Auto if self.options.has_sdd_settings() => Algorithm::Sdd,
            Algorithm::Auto if rows <= dense => Algorithm::Cholesky,
            Algorithm::Auto => Algorithm::Block,
            chosen => chosen,
        }
    }

    /// Refuses a solve that cannot fit in memory.
    pub fn check_memory(&self, rows: usize, dims: usize, columns: usize) -> Result<()> {
        let algorithm = self.algorithm(rows);
        let (n, batch) = (rows as f64, self.options.batch_size.unwrap_or(512).min(rows) as f64);
        let (extra, remedy) = match algorithm {
            Algorithm::Cholesky => (n * n, "choose the block solver, which does not store the kernel matrix"),
            Algorithm::Cg => {
                (n * (cg::rank(rows) + 3 * columns) as f64, "keep fewer samples, or choose the block solver")
            }
            Algorithm::Sdd => (n * 3.0 * columns as f64, "keep fewer samples, or choose the block solver"),
            _ => (batch * batch * rayon::current_num_threads() as f64, "keep fewer samples, or use smaller blocks"),
        };
        let job = format!("a {} solve of {rows} rows with {columns} right-hand sides", algorithm.name());
        limits::check_memory(n * (3 * dims + 6 * columns + 16) as f64 + extra, &job, remedy)
    }

    fn report(&self, algorithm: Algorithm, precision: Precision, stop: Stop) -> Report {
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
            ranks: self.engine.ranks(),
            notes: self.engine.notes(),
        }
    }

    /// The weights, from `start` if one is given, and the report.
    pub fn solve(&self, problem: &Problem<'_>, start: Option<Array2<f64>>) -> Result<(Array2<f64>, Report)> {
        let (weights, report) = match self.algorithm(problem.system.len()) {
            Algorithm::Cholesky => self.solve_densely(problem)?,
            iterative => Driver::new(problem, start, iterative, self)?.solve()?,
        };
        if report.converged() || self.options.best_effort {
            Ok((weights, report))
        } else {
            Err(Error::NotConverged(Box::new(report)))
        }
    }

    fn solve_densely(&self, problem: &Problem<'_>) -> Result<(Array2<f64>, Report)> {
        let Problem { system, rhs, .. } = problem;
        self.observer.tell(&Progress::new(Stage::Solving, 0.0))?;
        let mut weights = rhs.as_standard_layout().into_owned();
        system.factor_whole()?.solve(&mut weights);
        let all: Vec<u32> = (0..system.len() as u32).collect();
        let residual = largest(&ratios(&norms(&system.residual_at(&all, rhs, &weights)?), &norms(rhs))).1;
        crate::error::require!(
            residual.is_finite(),
            "the targets are too large for the signal variance; check the units of both"
        );
        let tolerance = self.options.tolerance.unwrap_or(1e-3);
        let stop = if residual <= tolerance { Stop::Converged } else { Stop::Stalled };
        if self.engine.name(Precision::F32).starts_with("gpu") {
            self.engine.note("the Cholesky factorisation ran on the host".into());
        }
        // Half a pass fills the matrix, and one checks the answer.
        Ok((
            weights,
            Report { passes: 1.5, residual, tolerance, ..self.report(Algorithm::Cholesky, Precision::F64, stop) },
        ))
    }
}
