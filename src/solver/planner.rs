//! Chooses the method that finishes a solve most cheaply. Work is counted in the host's f64 multiply-adds and never
//! timed, so one seed gives one result.
//!
//! Block descent's progress can only be observed. That of conjugate gradients is predicted from the spectrum:
//! a factor of rank m that leaves t of the trace, in units of each row's variance given the others, gives a
//! condition number of about 1 + t/m.

use std::sync::Arc;

use super::context::Context;
use super::methods::block::{EntryWork, Shape};
use super::options::Algorithm;
use super::precondition::BLOCK_ROWS;
use super::precondition::pivoted::Pivoted;
use super::stopping::held_out_error::HeldOutError;
use super::stopping::passes::PassCounter;
use super::system::System;
use crate::backend::Matrix;
use crate::error::{Result, refuse};
use crate::report::Precision;
use crate::tree::{Tree, few_axes};

/// Another method is taken only if its predicted cost is under this share of the cost of continuing.
const MARGIN: f64 = 0.8;
/// Sweeps of block descent where a row's neighbours screen the others.
const USUAL_SWEEPS: f64 = 7.0;
/// Entries that the low-rank factor may have, unless that leaves a rank under 256.
const FACTOR_VALUES: usize = 3 << 26;
/// The values per row that the tree and its preconditioner store.
pub(super) const TREE_VALUES: usize = 70;
const TREE_SET_UP: f64 = 1e5;
const TREE_ITERATIONS: f64 = 16.0;
const KRONECKER_ITERATIONS: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Route {
    /// Conjugate gradients on [`Planner::tree`].
    Tree,
    /// Conjugate gradients on [`System::kronecker`].
    Kronecker,
    Block,
    Sdd,
    Cg {
        rank: usize,
        iterations: f64,
    },
    Dense,
}

impl Route {
    pub fn algorithm(self) -> Algorithm {
        match self {
            Self::Tree => Algorithm::Tree,
            Self::Kronecker => Algorithm::Kronecker,
            Self::Block => Algorithm::Block,
            Self::Sdd => Algorithm::Sdd,
            Self::Cg { .. } => Algorithm::Cg,
            Self::Dense => Algorithm::Cholesky,
        }
    }

    /// Whether its product costs far less than n², and is in f64 whatever the rows need.
    pub fn is_structured(self) -> bool {
        matches!(self, Self::Tree | Self::Kronecker)
    }
}

/// The work of each method, for one problem in one precision.
#[derive(Clone, Copy)]
struct Prices {
    rows: f64,
    columns: f64,
    /// The work of one entry of K on the host, and of a pass on the device.
    entry: f64,
    pass: f64,
    /// The work of a sweep of block descent.
    sweep: f64,
    /// The logarithm of the factor that the residual must fall by.
    depth: f64,
}

impl Prices {
    fn dense(self) -> f64 {
        let n = self.rows;
        n * n * (n / 5.0 + 0.5 * self.entry + 3.0 * self.columns + 20.0)
    }

    fn iteration(self, rank: usize) -> f64 {
        // With few columns, reading the factor takes longer than the arithmetic.
        self.pass + 2.0 * self.rows * (rank + BLOCK_ROWS) as f64 * self.columns.max(16.0)
    }

    /// The CG route and its work, for a factor of this rank whose [`Pivoted::relative_left`] is `relative_left`.
    fn low_rank(self, rank: usize, relative_left: f64) -> (Route, f64) {
        let m = rank.max(1) as f64;
        let block = BLOCK_ROWS as f64;
        let iterations = 1.0 + 0.67 * self.depth * (self.rows * relative_left / m).sqrt();
        let set_up = self.rows * (1.3 * m * m + m * (self.entry + 2.0 * block) + block * (block / 3.0 + self.entry));
        (Route::Cg { rank, iterations }, set_up + iterations * self.iteration(rank))
    }
}

pub(super) struct Planner<'a> {
    context: &'a Context<'a>,
    system: &'a System,
    matrix: Matrix<'a>,
    columns: usize,
    /// The tree that [`Route::Tree`] uses, if one has been built.
    pub tree: Option<Arc<Tree>>,
    /// The effort that the last [`Self::survey`] was allowed, and its result.
    surveyed: Option<(f64, (Route, f64))>,
}

impl<'a> Planner<'a> {
    pub fn new(context: &'a Context<'a>, system: &'a System, columns: usize) -> Self {
        Self { context, system, matrix: context.matrix(system), columns, tree: None, surveyed: None }
    }

    fn tree_iteration(&self, tree: &Tree) -> f64 {
        tree.cost(self.columns) + (self.matrix.len() * (1500 + 300 * self.columns)) as f64
    }

    fn kronecker_iteration(&self, prices: Prices) -> Option<f64> {
        let preconditioner = (self.matrix.len() * (1500 + 400 * self.columns)) as f64;
        Some(self.system.kronecker()?.cost(self.columns, prices.entry) + preconditioner)
    }

    /// Whether the options and the memory leave room for a structured product and Vecchia's preconditioner.
    fn may_structure(&self) -> Result<bool> {
        let Context { engine, options, .. } = *self.context;
        let is_free =
            engine.team.ranks() == 1 && options.batch_size.is_none() && options.precision != Some(Precision::F32);
        Ok(is_free && self.has_room((self.matrix.len() * (TREE_VALUES + 2 * self.columns)) as f64)?)
    }

    /// The work of the route on sites by times, if it may be taken and is less than the `rival`'s.
    fn try_kronecker(&self, accuracy: &HeldOutError, prices: Prices, rival: f64) -> Result<Option<f64>> {
        let Some(iteration) = self.kronecker_iteration(prices) else { return Ok(None) };
        let iterations = KRONECKER_ITERATIONS * accuracy.smoothness.sqrt().min(3.0);
        let work = TREE_SET_UP * self.matrix.len() as f64 + iterations * iteration;
        Ok((work < rival && self.may_structure()?).then_some(work))
    }

    /// The work of the tree's route, if it may be taken and is less than the `rival`'s.
    fn try_tree(&mut self, accuracy: &HeldOutError, rival: f64) -> Result<Option<f64>> {
        let Context { engine, options, .. } = *self.context;
        let set_up = TREE_SET_UP * self.matrix.len() as f64;
        if set_up > rival || !self.may_structure()? {
            return Ok(None);
        }
        let tree = self.system.tree(engine, options.error_of_tree(accuracy), 0.1 * rival);
        let work = tree
            .as_ref()
            .map(|tree| set_up + TREE_ITERATIONS * accuracy.smoothness.sqrt().min(3.0) * self.tree_iteration(tree));
        let work = work.filter(|&work| work < rival);
        self.tree = work.and(tree);
        Ok(work)
    }

    /// Replaces the tree by a more accurate one, and says whether there is one.
    pub fn sharpen(&mut self) -> bool {
        let error = self.tree.as_ref().map(|tree| tree.error / 8.0).filter(|&error| error > 1e-16);
        let tree = error.and_then(|error| self.system.tree(self.context.engine, error, f64::INFINITY));
        tree.map(|tree| self.tree = Some(tree)).is_some()
    }

    fn prices(&self, accuracy: &HeldOutError, precision: Precision) -> Prices {
        let n = self.matrix.len() as f64;
        let columns = self.columns as f64;
        let entry = EntryWork::new(self.matrix, self.columns, precision);
        let shape = Shape::new(self.context, self.matrix, self.columns, precision);
        let speed = self.context.engine.advantage(precision);
        let depth = -(0.005 * accuracy.variance.min(1.0).sqrt()).ln();
        let depth = self.context.options.tolerance.map_or(depth, |tolerance| (-tolerance.ln()).max(1.0));
        Prices {
            rows: n,
            columns,
            entry: entry.dense,
            pass: n * n * entry.product / speed,
            sweep: shape.work(self.matrix.len(), self.columns, entry) / speed,
            depth,
        }
    }

    /// Whether the host can hold this many values beside the solve's own, with as much again to spare.
    fn has_room(&self, values: f64) -> Result<bool> {
        let team = &self.context.engine.team;
        let solve_values = (self.matrix.len() * (6 * self.columns + 3 * self.matrix.points.weight())) as f64;
        Ok(!team.any(!crate::limits::has_room(team.ranks() as f64 * (1.5 * values + solve_values)))?)
    }

    /// The rank that makes conjugate gradients cheapest, and their work. It is found on a sample of the rows, for about
    /// the work of `effort`. Beyond the ranks tried, the residual trace is extrapolated as a power of the rank.
    fn survey(
        &self,
        accuracy: &HeldOutError,
        prices: Prices,
        effort: f64,
        rival: f64,
        counter: &mut PassCounter<'_>,
    ) -> Result<(Route, f64)> {
        let n = self.matrix.len();
        let mut most = n.div_ceil(4).min((FACTOR_VALUES / n).max(256));
        let tried = ((effort / 2.0).cbrt() as usize).max(16).min(most);
        let mut factor = Pivoted::on_sample(self.matrix, 4 * tried, accuracy.latent, self.context.seed);
        let mut ranks = Vec::new();
        let mut last = (1, factor.relative_left());
        for rank in ladder(0, tried) {
            factor.grow(rank, &mut |_| counter.check_cancelled())?;
            let left = factor.relative_left();
            let exponent = (last.1 / left).ln().max(0.0) / (rank as f64 / last.0 as f64).ln().max(0.1);
            ranks.retain(|&(other_rank, _)| other_rank < rank);
            ranks.push((rank, left));
            ranks.extend(
                ladder(rank, most).map(|more| (more, left * (rank as f64 / more as f64).powf(exponent.min(20.0)))),
            );
            let (best, work) = cheapest(prices, &ranks, most);
            let passed = matches!(best, Route::Cg { rank: best, .. } if best <= rank);
            if (rank >= 128 && work > rival) || (passed && prices.low_rank(rank, 0.0).1 > 0.8 * work) {
                break;
            }
            last = (rank, left);
        }
        loop {
            let best = cheapest(prices, &ranks, most);
            match best.0 {
                Route::Cg { rank, .. } if rank > ranks[0].0 && !self.has_room((n * (rank + BLOCK_ROWS)) as f64)? => {
                    most = rank - 1
                }
                _ => return Ok(best),
            }
        }
    }

    /// The route that a solve starts on.
    pub fn first(
        &mut self,
        algorithm: Algorithm,
        cold: bool,
        accuracy: &HeldOutError,
        precision: Precision,
        counter: &mut PassCounter<'_>,
    ) -> Result<Route> {
        let options = self.context.options;
        let prices = self.prices(accuracy, precision);
        Ok(match algorithm {
            Algorithm::Sdd => Route::Sdd,
            Algorithm::Cholesky => Route::Dense,
            Algorithm::Cg => self.survey(accuracy, prices, 2.0 * prices.sweep, f64::INFINITY, counter)?.0,
            Algorithm::Tree => {
                let engine = self.context.engine;
                let tree = self.system.tree(engine, options.error_of_tree(accuracy), f64::INFINITY);
                let cause = match few_axes(&self.system.embedding.structure) {
                    _ if engine.team.ranks() > 1 => Some("runs on one rank"),
                    None => Some("takes RBF, Matérn and rq kernels of up to three inputs, with the globe as three"),
                    Some(_) => tree.is_none().then_some("cannot expand this kernel accurately enough on these rows"),
                };
                if let Some(cause) = cause {
                    refuse!("the tree solver {cause}; choose auto or block");
                }
                self.tree = tree;
                Route::Tree
            }
            Algorithm::Kronecker if self.context.engine.team.ranks() > 1 => {
                refuse!("the kronecker solver runs on one rank; choose auto or block")
            }
            Algorithm::Kronecker if self.system.kronecker().is_none() => refuse!(
                "the kronecker solver takes sums of products such as matern32(x, y) * matern12(t), on rows that fill at least an eighth of a grid of sites by times, and correlated targets on over three inputs; choose auto or block"
            ),
            Algorithm::Kronecker => Route::Kronecker,
            Algorithm::Block if options.algorithm == Algorithm::Auto && options.fixed_passes.is_none() => {
                let block_work = USUAL_SWEEPS * accuracy.smoothness.sqrt().min(3.0) * prices.sweep;
                let gridded = self.try_kronecker(accuracy, prices, block_work)?;
                // The tree's preconditioner does poorly on a product kernel, so there it must promise far less work.
                let tree = self.try_tree(accuracy, gridded.map_or(block_work, |work| 0.2 * work))?;
                let (usual, expected) = match (tree, gridded) {
                    (Some(work), _) => (Route::Tree, work),
                    (None, Some(work)) => (Route::Kronecker, work),
                    (None, None) => (Route::Block, block_work),
                };
                if !cold || expected < prices.pass {
                    return Ok(usual);
                }
                let found = self.survey(accuracy, prices, 0.02 * expected, 2.0 * expected, counter)?;
                self.cheaper(prices, expected, Some(found), counter)?.unwrap_or(usual)
            }
            Algorithm::Auto | Algorithm::Block | Algorithm::StateSpace => Route::Block,
        })
    }

    /// A cheaper route, if there is one, given that the `present` route needs `checks` more iterations.
    pub fn review(
        &mut self,
        present: Route,
        checks: f64,
        accuracy: &HeldOutError,
        precision: Precision,
        counter: &mut PassCounter<'_>,
    ) -> Result<Option<Route>> {
        let prices = self.prices(accuracy, precision);
        match present {
            Route::Block if checks > USUAL_SWEEPS => {
                let rest = checks * prices.sweep;
                let rival = if self.has_room(prices.rows.powi(2))? { rest.min(prices.dense()) } else { rest };
                let effort = 0.06 * rival.min(300.0 * prices.sweep);
                let found = match self.surveyed {
                    Some((spent, found)) if effort < 3.0 * spent => found,
                    _ => self.surveyed.insert((effort, self.survey(accuracy, prices, effort, 4.0 * rival, counter)?)).1,
                };
                self.cheaper(prices, rest, Some(found), counter)
            }
            Route::Cg { rank, .. } => self.cheaper(prices, checks * prices.iteration(rank), None, counter),
            Route::Tree | Route::Kronecker => {
                let of_tree = self.tree.as_ref().map(|tree| self.tree_iteration(tree));
                let rest = checks * of_tree.or_else(|| self.kronecker_iteration(prices)).unwrap_or(0.0);
                // What is hard for these is hard for block descent too.
                self.cheaper(prices, rest, Some((Route::Block, 10.0 * USUAL_SWEEPS * prices.sweep)), counter)
            }
            Route::Block | Route::Sdd | Route::Dense => Ok(None),
        }
    }

    /// Dense Cholesky or the `other` route, if either is clearly cheaper than the remaining work `rest`.
    fn cheaper(
        &self,
        prices: Prices,
        rest: f64,
        other: Option<(Route, f64)>,
        counter: &PassCounter<'_>,
    ) -> Result<Option<Route>> {
        let other = other.filter(|other| other.1 < MARGIN * rest);
        // A caller's budget of passes bounds the work, which a factorisation must not get around.
        let budget = self.context.options.max_passes.map(|_| (counter.budget - counter.progress.passes) * prices.sweep);
        let bar = other.map_or(MARGIN * rest, |other| other.1).min(budget.unwrap_or(f64::INFINITY));
        if prices.dense() < bar && self.has_room(prices.rows.powi(2))? {
            return Ok(Some(Route::Dense));
        }
        Ok(other.map(|other| other.0))
    }
}

/// Ranks above `after` that grow by about half each time, up to and including `most`.
fn ladder(after: usize, most: usize) -> impl Iterator<Item = usize> {
    let next = move |&rank: &usize| (rank < most).then(|| (rank + rank / 2).max(rank + 32).min(most));
    std::iter::successors(Some(after), next).skip(1)
}

/// The cheapest of these pairs of a rank and its relative residual trace. The least rank is allowed even above `most`.
fn cheapest(prices: Prices, ranks: &[(usize, f64)], most: usize) -> (Route, f64) {
    let priced = ranks.iter().filter(|option| option.0 <= most).map(|&(rank, left)| prices.low_rank(rank, left));
    priced.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_else(|| prices.low_rank(ranks[0].0, ranks[0].1))
}
