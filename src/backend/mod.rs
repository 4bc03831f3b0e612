//! The seam between solvers and devices: block operations on state that stays on the device.
//!
//! Kernels have unit signal variance here, and points are already scaled. Operations may run later
//! than they are called; those that return numbers wait, and report any deferred error. No back end
//! stores K.

mod check;
pub(crate) mod cpu;
mod engine;
mod gpu;
#[cfg(feature = "mpi")]
mod mpi;
mod reference;
mod series;
mod throughput;
mod tiles;

use ndarray::{Array2, ArrayRef2, ArrayView2};
use rayon::prelude::*;

pub use check::Check;
pub(crate) use engine::Engine;
pub use engine::{Adapter, Device};
#[cfg(feature = "mpi")]
pub use mpi::Cluster;

use crate::dense::Cholesky;
use crate::error::Result;
use crate::kernel::Family;
use crate::points::Points;

/// What every point set of one operation has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Space {
    pub family: Family,
    pub dims: usize,
    /// See [`Points::count_bits`].
    pub count_bits: usize,
}

impl Space {
    /// The space of these sets and their subsets.
    pub fn of<'a>(family: Family, points: &Points, others: impl IntoIterator<Item = &'a Points>) -> Self {
        let count_bits = others.into_iter().map(Points::count_bits).fold(points.count_bits(), usize::max);
        Self { family, dims: points.dims(), count_bits }
    }
}

/// The function φ(x, s) of a point and a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Basis {
    /// The kernel k(x, s).
    Kernel,
    /// cos 2π(ω·x + φ), where the source's row is (ω, φ).
    Cosine,
}

/// The functions Σⱼ φ(·, sⱼ) Wⱼ꜀, one for each column c of the weights.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    pub basis: Basis,
    pub sources: &'a Points,
    pub weights: ArrayView2<'a, f64>,
}

impl<'a> Term<'a> {
    pub fn kernel(sources: &'a Points, weights: &'a ArrayRef2<f64>) -> Self {
        Self { basis: Basis::Kernel, sources, weights: weights.view() }
    }
}

/// Rows I of a system, for one step of block descent.
pub(crate) struct Block<'a> {
    pub rows: &'a [u32],
    pub points: Points,
}

/// Distinct rows I of a system, for one step of stochastic dual descent.
pub(crate) struct Batch {
    pub rows: Vec<u32>,
    pub points: Points,
    pub noise: Vec<f64>,
    /// The part of the gradient that the device does not compute: −b_I.
    pub offsets: Array2<f64>,
}

/// The constants of the momentum and averaging update.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    /// βn/B.
    pub step: f64,
    pub momentum: f64,
    pub averaging: f64,
}

/// Factors a block's K_II + λI.
pub(crate) type Factoriser<'a> = dyn Fn(&Block<'_>) -> Result<Cholesky> + Sync + 'a;

pub(crate) trait Backend {
    /// A matrix of zeros with a row for each point.
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>>;

    /// The state of stochastic dual descent on these points, at zero.
    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>>;

    /// The sum of the terms, kept ready for repeated evaluation. Stationary kernels only.
    fn paths(&self, space: Space, terms: &[Term<'_>]) -> Result<Box<dyn Paths>>;
}

/// A matrix on the device, with a row for each of a set of points.
pub(crate) trait Field {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()>;

    /// values += sign · term(points), with a sign of ±1. A row's result does not depend on the other rows.
    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()>;

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()>;

    /// Reads some rows.
    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>>;

    /// For each block in turn: δ = (K_II + λI)⁻¹ values_I, then values −= K(points, X_I) δ.
    /// Each δ is in its rows of `steps` once [`Self::settle`] has returned.
    fn descend(&mut self, blocks: &[Block<'_>], factoriser: &Factoriser<'_>, steps: &mut ArrayRef2<f64>) -> Result<()> {
        descend_on_host(self, blocks, factoriser, steps)
    }

    fn settle(&mut self, _steps: &mut ArrayRef2<f64>) -> Result<()> {
        Ok(())
    }
}

/// The state of stochastic dual descent: the look-ahead point w = α + ρv, the push m = ρv, and the
/// gap e = ᾱ − α. Holding the gap, which tends to zero, keeps a slow average from stalling in f32.
pub(crate) trait Iterates {
    /// K(points, X) w.
    fn image(&mut self, points: &Points) -> Result<Array2<f64>>;

    /// With g = offsets + noise · w on the batch's rows and zero elsewhere:
    /// v = m − step · g, then e ← (1 − r)(e − v), m ← ρv and w ← w − step · g + m.
    fn update(&mut self, batch: &Batch, rule: Rule) -> Result<()>;

    /// One step for each batch.
    fn steps(&mut self, batches: Vec<Batch>, rule: Rule) -> Result<()> {
        steps_on_host(self, batches, rule)
    }

    /// The average ᾱ = w − m + e.
    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()>;
}

pub(crate) trait Paths {
    /// Row i is the gradient of function `columns[i]` at point i, followed by its value.
    fn evaluate(&mut self, points: &Points, columns: &[u32]) -> Result<Array2<f64>>;
}

/// [`Field::descend`] with the host applying each factor.
fn descend_on_host(
    field: &mut (impl Field + ?Sized),
    blocks: &[Block<'_>],
    factoriser: &Factoriser<'_>,
    steps: &mut ArrayRef2<f64>,
) -> Result<()> {
    let factors: Vec<_> = blocks.par_iter().map(factoriser).collect::<Result<_>>()?;
    blocks.iter().zip(factors).try_for_each(|(block, factor)| {
        let mut step = field.gather(block.rows)?;
        factor.solve(&mut step);
        block.take(&step, field, steps)
    })
}

impl Block<'_> {
    /// Records this block's step, and takes its image from the field.
    fn take(&self, step: &ArrayRef2<f64>, field: &mut (impl Field + ?Sized), steps: &mut ArrayRef2<f64>) -> Result<()> {
        self.rows.iter().zip(step.rows()).for_each(|(&row, step)| steps.row_mut(row as usize).assign(&step));
        field.add(Term::kernel(&self.points, step), -1.0)
    }
}

/// [`Iterates::steps`] with the host reading each image.
fn steps_on_host(iterates: &mut (impl Iterates + ?Sized), batches: Vec<Batch>, rule: Rule) -> Result<()> {
    for mut batch in batches {
        batch.offsets += &iterates.image(&batch.points)?;
        iterates.update(&batch, rule)?;
    }
    Ok(())
}

/// The sum of the terms at the points: rows × columns.
pub(crate) fn product(
    backend: &dyn Backend,
    family: Family,
    points: &Points,
    terms: &[Term<'_>],
) -> Result<Array2<f64>> {
    let mut out = Array2::zeros((points.len(), terms[0].weights.ncols()));
    if !out.is_empty() {
        let mut field =
            backend.field(Space::of(family, points, terms.iter().map(|term| term.sources)), points, out.ncols())?;
        terms.iter().try_for_each(|&term| field.add(term, 1.0))?;
        field.read(&mut out)?;
    }
    Ok(out)
}
