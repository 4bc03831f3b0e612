//! Solvers of (K + λI)α = B, for many right-hand sides at once.

mod accuracy;
mod block;
mod builder;
mod cg;
pub(crate) mod checkpoint;
mod columns;
mod context;
mod dense;
mod driver;
mod gauge;
mod meter;
mod method;
mod monitor;
mod operator;
mod options;
mod pivoted;
mod planner;
mod pools;
mod precision;
mod preconditioner;
mod problem;
mod sdd;
mod system;
mod vecchia;
mod watch;

use ndarray::Array2;

pub(crate) use accuracy::{tolerance_of_forms, typical_queries};
pub use builder::Solver;
pub(crate) use columns::Columns;
pub(crate) use context::{Context, DENSE_ROWS, Identity};
pub(crate) use dense::FACTORED_ROWS;
pub(crate) use options::Algorithm;
pub use options::Options;
pub(crate) use pivoted::Pivoted;
pub(crate) use pools::Pools;
pub(crate) use problem::Problem;
pub(crate) use system::{Merge, NOISE_FLOOR, System};

use self::driver::Driver;
use crate::error::Result;
use crate::report::Report;

impl Context<'_> {
    /// The weights, from `start` if one is given, and the report.
    pub fn solve(&self, problem: &Problem<'_>, start: Option<Array2<f64>>) -> Result<(Array2<f64>, Report)> {
        let (weights, report) = match self.algorithm(problem.system.len()) {
            Algorithm::Cholesky => self.solve_densely(problem)?,
            iterative => Driver::new(problem, start, iterative, self)?.solve()?,
        };
        Ok((weights, self.options.accept(report)?))
    }
}
