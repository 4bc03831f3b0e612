//! Block descent in which the host solves for each step, and the device only updates the residual.

use ndarray::{ArrayRef1, s};
use rayon::prelude::*;

use super::steps::Steps;
use super::{Block, Descent, GoOn, Iterate, Plan, Readout};
use crate::backend::{Backend, Field, Matrix, Term};
use crate::columnwise::add_scaled;
use crate::dense::Cholesky;
use crate::error::Result;
use crate::report::Precision;

/// Entries of the factors that the host makes at a time.
const FACTOR_VALUES: usize = 1 << 20;

/// The factors of some blocks.
#[cfg(feature = "mpi")]
pub(crate) trait Factors {
    /// values ← A_II⁻¹ values, for the block at this position.
    fn solve(&self, block: usize, values: &mut ndarray::ArrayRef2<f64>) -> Result<()>;
}

#[cfg(feature = "mpi")]
impl Factors for Vec<Cholesky> {
    fn solve(&self, block: usize, values: &mut ndarray::ArrayRef2<f64>) -> Result<()> {
        self[block].solve(values);
        Ok(())
    }
}

pub(in crate::backend) fn factor_on_host(matrix: Matrix<'_>, blocks: &[Vec<u32>]) -> Result<Vec<Cholesky>> {
    blocks.par_iter().with_max_len(1).map(|rows| matrix.factor(rows)).collect()
}

/// Who does the host's work of a sweep: one process, or several.
pub(in crate::backend) trait Stepper {
    fn residual(&mut self) -> &mut dyn Field;

    /// Steps on each block in turn.
    fn step(&mut self, blocks: &[Block], steps: &mut Steps<'_>) -> Result<()>;

    /// For each block, a value for each of its own rows. `work` is given the block's position.
    fn each(&self, blocks: &[Block], work: &(dyn Fn(usize) -> Result<Vec<f64>> + Sync)) -> Result<Vec<Vec<f64>>> {
        (0..blocks.len()).into_par_iter().with_max_len(1).map(work).collect()
    }
}

struct OneProcess(Box<dyn Field>);

/// [`Backend::descent`] with the host making and applying each factor.
pub(in crate::backend) fn on_host<'a>(
    backend: &(impl Backend + ?Sized),
    matrix: Matrix<'a>,
    start: &Iterate,
    plan: Plan<'_>,
) -> Result<Box<dyn Descent + 'a>> {
    let residual = backend.field(matrix.space, matrix.points, start.weights.ncols())?;
    Ok(Box::new(Stepwise::new(OneProcess(residual), matrix, plan, rayon::current_num_threads())))
}

impl Stepper for OneProcess {
    fn residual(&mut self) -> &mut dyn Field {
        &mut *self.0
    }

    fn step(&mut self, blocks: &[Block], steps: &mut Steps<'_>) -> Result<()> {
        let matrix = steps.matrix;
        let rows: Vec<_> = blocks.iter().map(|block| steps.rows(block)).collect();
        for ((block, rows), factor) in blocks.iter().zip(&rows).zip(factor_on_host(matrix, &rows)?) {
            let mut step = self.0.gather(rows)?;
            steps.correct(block, &mut step)?;
            factor.solve(&mut step);
            self.0.add(Term::kernel(&matrix.points.select(&block.rows), &steps.add(block, &step)), -1.0)?;
        }
        Ok(())
    }
}

pub(in crate::backend) struct Stepwise<'a, S> {
    stepper: S,
    matrix: Matrix<'a>,
    /// The steps of the current sweep.
    steps: Option<Steps<'a>>,
    probes: Vec<u32>,
    precision: Precision,
    /// Blocks that are factored together.
    group: usize,
}

impl<'a, S: Stepper> Stepwise<'a, S> {
    /// A group of blocks is a multiple of `workers`, where memory allows.
    pub fn new(stepper: S, matrix: Matrix<'a>, plan: Plan<'_>, workers: usize) -> Self {
        let fitting = |values: usize| (values / plan.block_rows.pow(2)).max(1);
        let group = fitting(FACTOR_VALUES).next_multiple_of(workers).min(fitting(1 << 29));
        Self { stepper, matrix, steps: None, probes: plan.probes.to_vec(), precision: plan.precision, group }
    }
}

impl<S: Stepper> Descent for Stepwise<'_, S> {
    fn begin(&mut self, shared: &[u32], iterate: &Iterate) -> Result<()> {
        self.steps = Some(Steps::new(self.matrix, self.precision, shared, iterate.weights.ncols()));
        self.stepper.residual().write(&iterate.residual)
    }

    fn gains(&mut self, blocks: &[Block], importance: &ArrayRef1<f64>) -> Result<Vec<Vec<f64>>> {
        let steps = self.steps.as_ref().expect("a sweep has begun");
        let mut rows = Vec::new();
        let mut starts = vec![0];
        for block in blocks {
            rows.extend(steps.rows(block));
            starts.push(rows.len());
        }
        let residual = self.stepper.residual().gather(&rows)?;
        self.stepper
            .each(blocks, &|i| steps.gains(&blocks[i], residual.slice(s![starts[i]..starts[i + 1], ..]), importance))
    }

    fn step(&mut self, blocks: &[Block], go_on: &mut GoOn<'_>) -> Result<bool> {
        let steps = self.steps.as_mut().expect("a sweep has begun");
        for group in blocks.chunks(self.group) {
            self.stepper.step(group, steps)?;
            if !go_on(group.iter().map(|block| block.rows.len()).sum())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn finish(&mut self, iterate: &mut Iterate) -> Result<Readout> {
        let steps = self.steps.take().expect("a sweep has begun");
        let residual = self.stepper.residual();
        residual.add(steps.pending(), -1.0)?;
        residual.read(&mut iterate.residual)?;
        let ones = ndarray::Array1::ones(steps.columns());
        let steps = steps.into_all();
        self.matrix.add_noise(&mut iterate.residual, -1.0, &steps);
        add_scaled(&mut iterate.weights, &ones, &steps);
        Ok(iterate.readout(&self.probes))
    }
}
