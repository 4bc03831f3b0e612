//! Block descent on A = K + diag(λ). For each block I in turn:
//!
//! δ = A_II⁻¹ r_I,   α_I += δ,   r −= A[:, I] δ.

use ndarray::{Array1, Array2, ArrayRef2};
use rayon::prelude::*;

use super::{Field, Matrix, Term};
use crate::columnwise::norms;
use crate::dense::Cholesky;
use crate::error::Result;
use crate::points::select_rows;

/// Entries of the factors that the host makes at a time.
const FACTOR_VALUES: usize = 1 << 20;

/// The host's copy of a solve's state. While a device works, it is only as recent as the last [`Descent::settle`].
pub(crate) struct Iterate {
    pub weights: Array2<f64>,
    /// B − A · weights.
    pub residual: Array2<f64>,
    /// Earlier weights to fall back on.
    pub kept: Array2<f64>,
}

impl Iterate {
    pub fn new(weights: Array2<f64>, residual: Array2<f64>) -> Self {
        Self { kept: weights.clone(), weights, residual }
    }

    pub fn is_cold(&self) -> bool {
        self.weights.iter().all(|&weight| weight == 0.0)
    }

    pub fn reading(&self, probes: &[u32]) -> Reading {
        Reading { norms: norms(&self.residual), probed: select_rows(&self.weights, probes) }
    }

    pub fn keep(&mut self) {
        self.kept.assign(&self.weights);
    }
}

/// The few numbers that say how a solve stands.
pub(crate) struct Reading {
    /// Each column's residual norm.
    pub norms: Array1<f64>,
    /// The weights of the probe rows.
    pub probed: Array2<f64>,
}

/// How a descent is to run.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    /// The most rows in a block, to within a tile.
    pub block_rows: usize,
    /// The rows whose weights a reading holds.
    pub probes: &'a [u32],
}

/// Is told the number of rows that have had their step, and says whether to go on.
pub(crate) type GoOn<'a> = dyn FnMut(usize) -> Result<bool> + 'a;

pub(crate) trait Descent {
    /// Steps on blocks that share no row.
    fn pass(&mut self, blocks: &[Vec<u32>], iterate: &mut Iterate, go_on: &mut GoOn<'_>) -> Result<Reading>;

    /// Makes the present weights the kept ones.
    fn keep(&mut self, iterate: &mut Iterate) -> Result<()> {
        iterate.keep();
        Ok(())
    }

    /// Brings the host's copy up to date. It changes nothing in later passes.
    fn settle(&mut self, _iterate: &mut Iterate) -> Result<()> {
        Ok(())
    }

    /// Whether the host's cores are free during a pass.
    fn frees_host(&self) -> bool {
        false
    }
}

/// The factors of some blocks.
#[cfg(feature = "mpi")]
pub(crate) trait Factors {
    /// values ← A_II⁻¹ values, for the block at this position.
    fn solve(&self, block: usize, values: &mut ArrayRef2<f64>) -> Result<()>;
}

#[cfg(feature = "mpi")]
impl Factors for Vec<Cholesky> {
    fn solve(&self, block: usize, values: &mut ArrayRef2<f64>) -> Result<()> {
        self[block].solve(values);
        Ok(())
    }
}

pub(super) fn factor_on_host(matrix: Matrix<'_>, blocks: &[Vec<u32>]) -> Result<Vec<Cholesky>> {
    blocks.par_iter().map(|rows| matrix.factor(rows)).collect()
}

/// The residual as a field, and a way to step on a group of blocks.
pub(super) trait Stepper {
    fn field(&mut self) -> &mut dyn Field;

    /// Takes K[:, I] δ from the field for each block in turn, and writes δ to its rows of `steps`.
    fn step(&mut self, matrix: Matrix<'_>, blocks: &[Vec<u32>], steps: &mut ArrayRef2<f64>) -> Result<()>;
}

impl Stepper for Box<dyn Field> {
    fn field(&mut self) -> &mut dyn Field {
        &mut **self
    }

    fn step(&mut self, matrix: Matrix<'_>, blocks: &[Vec<u32>], steps: &mut ArrayRef2<f64>) -> Result<()> {
        for (rows, factor) in blocks.iter().zip(factor_on_host(matrix, blocks)?) {
            let mut step = self.gather(rows)?;
            factor.solve(&mut step);
            crate::points::place_rows(&step, rows, steps);
            self.add(Term::kernel(&matrix.points.select(rows), &step), -1.0)?;
        }
        Ok(())
    }
}

/// A descent in which the host sees every step.
pub(super) struct Stepwise<'a, S> {
    stepper: S,
    matrix: Matrix<'a>,
    probes: Vec<u32>,
    /// Blocks that are factored together.
    group: usize,
}

impl<'a, S: Stepper> Stepwise<'a, S> {
    /// A group of blocks is a multiple of `workers`, where memory allows.
    pub fn new(stepper: S, matrix: Matrix<'a>, plan: Plan<'_>, workers: usize) -> Self {
        let fitting = |values: usize| (values / plan.block_rows.pow(2)).max(1);
        let group = fitting(FACTOR_VALUES).next_multiple_of(workers).min(fitting(1 << 29));
        Self { stepper, matrix, probes: plan.probes.to_vec(), group }
    }
}

impl<S: Stepper> Descent for Stepwise<'_, S> {
    fn pass(&mut self, blocks: &[Vec<u32>], iterate: &mut Iterate, go_on: &mut GoOn<'_>) -> Result<Reading> {
        let mut steps = Array2::zeros(iterate.weights.dim());
        self.stepper.field().write(&iterate.residual)?;
        for group in blocks.chunks(self.group) {
            self.stepper.step(self.matrix, group, &mut steps)?;
            if !go_on(group.iter().map(Vec::len).sum())? {
                break;
            }
        }
        self.stepper.field().read(&mut iterate.residual)?;
        // A row is in one block of a pass, so its noise term can wait until the end.
        self.matrix.add_noise(&mut iterate.residual, -1.0, &steps);
        iterate.weights += &steps;
        Ok(iterate.reading(&self.probes))
    }
}
