//! Solvers of (K + λI)α = B, for many right-hand sides at once.

mod builder;
pub(crate) mod checkpoint;
mod columns;
mod context;
mod driver;
mod kronecker;
mod methods;
mod operator;
mod options;
mod planner;
mod precision;
mod precondition;
mod problem;
mod stopping;
mod system;

use ndarray::Array2;

pub use builder::Solver;
pub(crate) use columns::Columns;
pub(crate) use context::{Context, Identity};
pub(crate) use kronecker::Kronecker;
pub(crate) use methods::dense::FACTORED_ROWS;
pub(crate) use methods::state_space::{FILTERED_ROWS, filter_pays};
pub(crate) use options::Algorithm;
pub use options::Options;
pub(crate) use precondition::pivoted::Pivoted;
pub(crate) use precondition::pools::Pools;
pub(crate) use problem::Problem;
pub(crate) use stopping::held_out_error::{tolerance_of_forms, typical_queries};
pub(crate) use system::{Merge, NOISE_FLOOR, System};

use self::driver::Driver;
use crate::error::Result;
use crate::report::Report;

impl Context<'_> {
    /// Solves the problem, from `start` if one is given. Returns the weights and the report.
    pub fn solve(&self, problem: &Problem<'_>, start: Option<Array2<f64>>) -> Result<(Array2<f64>, Report)> {
        let has_derivatives = problem.system.embedding.structure.has_derivatives();
        let algorithm = if has_derivatives { Algorithm::Cholesky } else { self.algorithm(problem.system.len()) };
        let (weights, report) = match (self.filter(problem.system)?, algorithm) {
            (Some(filter), _) => self.solve_by_filter(problem, filter)?,
            (None, Algorithm::Cholesky) => self.solve_densely(problem)?,
            (None, iterative) => Driver::new(problem, start, iterative, self)?.solve()?,
        };
        Ok((weights, self.options.accept(report)?))
    }
}
