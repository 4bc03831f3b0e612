//! Block descent on A = K + diag(λ). For each block I in turn:
//!
//! δ = A_II⁻¹ r_I,   α_I += δ,   r −= A[:, I] δ.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef2};
use rayon::prelude::*;

use super::{Coarse, Field, Matrix, Term};
use crate::columnwise::norms;
#[cfg(feature = "mpi")]
use crate::dense::Cholesky;
use crate::error::Result;
use crate::points::{Points, select_rows};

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
        Reading { norms: norms(&self.residual), probed: select_rows(&self.weights, probes), watched: None }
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
    /// K(watched points, X) · weights, from a device that keeps the weights from the host.
    pub watched: Option<Array2<f64>>,
}

/// How a descent is to run.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    /// The most rows in a block, to within a tile.
    pub block_rows: usize,
    /// The rows whose weights a reading holds.
    pub probes: &'a [u32],
    /// The points whose predictions it may hold.
    pub watched: &'a Points,
    /// A low-rank part to solve exactly, where the host makes the factors.
    pub coarse: Option<&'a Arc<Coarse>>,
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

#[cfg(feature = "mpi")]
pub(super) fn factor_on_host(matrix: Matrix<'_>, blocks: &[Vec<u32>]) -> Result<Vec<Cholesky>> {
    blocks.par_iter().map(|rows| matrix.factor(rows)).collect()
}

/// A way to step on the blocks of a pass, a group at a time. Each step's δ goes to its rows of `steps`.
pub(super) trait Stepper {
    fn begin(&mut self, residual: &ArrayRef2<f64>) -> Result<()>;

    fn step(&mut self, matrix: Matrix<'_>, blocks: &[Vec<u32>], steps: &mut ArrayRef2<f64>) -> Result<()>;

    /// Gives the residual, less K · steps.
    fn finish(&mut self, residual: &mut ArrayRef2<f64>, steps: &mut ArrayRef2<f64>) -> Result<()>;
}

/// The residual during a pass, which visits each row once at most.
pub(super) trait Residual {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()>;

    /// Has `solve` turn these rows' values into δ, and takes K[:, rows] δ from all.
    fn step(&mut self, matrix: Matrix<'_>, rows: &[u32], solve: &mut dyn FnMut(&mut Array2<f64>)) -> Result<()>;

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()>;
}

impl Residual for Box<dyn Field> {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        Field::write(&mut **self, values)
    }

    fn step(&mut self, matrix: Matrix<'_>, rows: &[u32], solve: &mut dyn FnMut(&mut Array2<f64>)) -> Result<()> {
        let mut step = self.gather(rows)?;
        solve(&mut step);
        self.add(Term::kernel(&matrix.points.select(rows), &step), -1.0)
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        Field::read(&mut **self, out)
    }
}

/// Steps with factors that the host makes.
struct OnHost<R> {
    residual: R,
    coarse: Arc<Coarse>,
    /// The u of [`Coarse`].
    pending: Array2<f64>,
}

pub(super) fn on_host<'a>(
    residual: impl Residual + 'a,
    matrix: Matrix<'a>,
    plan: Plan<'_>,
) -> Result<Box<dyn Descent + 'a>> {
    let coarse =
        plan.coarse.map_or_else(|| Coarse::new(matrix, Vec::new()).map(Arc::new), |coarse| Ok(coarse.clone()))?;
    let stepper = OnHost { residual, coarse, pending: Array2::zeros((0, 0)) };
    Ok(Box::new(Stepwise::new(stepper, matrix, plan, rayon::current_num_threads())))
}

impl<R: Residual> Stepper for OnHost<R> {
    fn begin(&mut self, residual: &ArrayRef2<f64>) -> Result<()> {
        self.pending = self.coarse.begin(residual);
        self.residual.write(residual)
    }

    fn step(&mut self, matrix: Matrix<'_>, blocks: &[Vec<u32>], steps: &mut ArrayRef2<f64>) -> Result<()> {
        let Self { residual, coarse, pending } = self;
        let blocks: Vec<_> = blocks.iter().map(|rows| coarse.exclude(rows)).filter(|rows| !rows.is_empty()).collect();
        let factors: Vec<_> = blocks.par_iter().map(|rows| coarse.block(matrix, rows)).collect::<Result<_>>()?;
        blocks.iter().zip(factors).try_for_each(|(rows, block)| {
            residual.step(matrix, rows, &mut |values| {
                block.solve(values, pending);
                crate::points::place_rows(values, rows, steps);
            })
        })
    }

    fn finish(&mut self, residual: &mut ArrayRef2<f64>, steps: &mut ArrayRef2<f64>) -> Result<()> {
        self.residual.read(residual)?;
        self.coarse.finish(std::mem::take(&mut self.pending), residual, steps);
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
        self.stepper.begin(&iterate.residual)?;
        for group in blocks.chunks(self.group) {
            self.stepper.step(self.matrix, group, &mut steps)?;
            if !go_on(group.iter().map(Vec::len).sum())? {
                break;
            }
        }
        self.stepper.finish(&mut iterate.residual, &mut steps)?;
        // A row is in one block of a pass, so its noise term can wait until the end.
        self.matrix.add_noise(&mut iterate.residual, -1.0, &steps);
        iterate.weights += &steps;
        Ok(iterate.reading(&self.probes))
    }
}
