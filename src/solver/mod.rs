//! Solvers of (K + λI)α = B, for many right-hand sides at once.

mod accuracy;
mod block;
mod builder;
mod cg;
pub(crate) mod checkpoint;
mod columns;
mod context;
mod driver;
mod gauge;
mod meter;
mod method;
mod monitor;
mod operator;
mod options;
mod precision;
mod preconditioner;
mod problem;
mod sdd;
mod system;

use ndarray::Array2;

pub use builder::Solver;
pub(crate) use columns::Columns;
pub(crate) use context::{Context, DENSE_ROWS};
pub(crate) use options::Algorithm;
pub use options::Options;
pub(crate) use problem::Problem;
pub(crate) use system::{Merge, NOISE_FLOOR, System};

use self::driver::Driver;
use crate::columnwise::{largest, norms, ratios};
use crate::error::Result;
use crate::progress::{Progress, Stage};
use crate::report::{Precision, Report, Stop};

impl Context<'_> {
    /// The weights, from `start` if one is given, and the report.
    pub fn solve(&self, problem: &Problem<'_>, start: Option<Array2<f64>>) -> Result<(Array2<f64>, Report)> {
        let (weights, report) = match self.algorithm(problem.system.len()) {
            Algorithm::Cholesky => self.solve_densely(problem)?,
            iterative => Driver::new(problem, start, iterative, self)?.solve()?,
        };
        Ok((weights, self.options.accept(report)?))
    }

    fn solve_densely(&self, problem: &Problem<'_>) -> Result<(Array2<f64>, Report)> {
        let Problem { system, rhs, .. } = problem;
        self.observer.tell(&Progress::new(Stage::Solving, 0.0))?;
        let mut weights = rhs.as_standard_layout().into_owned();
        let matrix = self.matrix(system);
        matrix.factor_whole()?.solve(&mut weights);
        let all: Vec<u32> = (0..system.len() as u32).collect();
        let residual = largest(&ratios(&norms(&matrix.residual_at(&all, rhs, &weights)?), &norms(rhs))).1;
        crate::error::require!(
            residual.is_finite(),
            "the targets are too large for the signal variance; check the units of both"
        );
        let tolerance = self.options.tolerance.unwrap_or(1e-3);
        let stop = if residual <= tolerance { Stop::Converged } else { Stop::Stalled };
        if self.engine.on_gpu() {
            self.engine.note("the Cholesky factorisation ran on the host".into());
        }
        // Half a pass fills the matrix, and one checks the answer.
        Ok((
            weights,
            Report { passes: 1.5, residual, tolerance, ..self.report(Algorithm::Cholesky, Precision::F64, stop) },
        ))
    }
}
