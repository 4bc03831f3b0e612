//! The interface between solvers and devices: block operations on state that stays on the device.
//!
//! Kernels have unit variance here, or that on average, and points are already scaled. Operations may run later
//! than they are called; those that return numbers wait, and report any deferred error. No back end
//! stores K.

mod check;
mod choice;
mod cpu;
mod descent;
mod device;
mod engine;
mod gpu;
mod host;
mod matrix;
#[cfg(feature = "mpi")]
mod mpi;
mod patches;
mod reference;
mod resident;
mod series;
mod team;
mod tiles;
mod visible;

use std::sync::Arc;

use ndarray::{Array2, ArrayRef2, ArrayView2};
use rayon::prelude::*;

pub use check::Check;
pub(crate) use choice::Workload;
pub(crate) use descent::{Block, Descent, Iterate, Plan, Readout};
pub use device::{Adapter, Device};
pub(crate) use engine::Engine;
#[cfg(feature = "cli")]
pub(crate) use gpu::shader_sources;
pub(crate) use host::Host;
pub(crate) use matrix::{Local, Matrix, Neighbourhood, singular};
#[cfg(feature = "mpi")]
pub use mpi::Cluster;
pub(crate) use patches::{Patch, Patches};
pub(crate) use resident::Resident;
pub(crate) use tiles::TILE;

use crate::error::Result;
use crate::kernel::{Covariance, Profile};
use crate::points::Points;

/// What every point set of one operation has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Space {
    pub covariance: Covariance,
    pub dims: usize,
    /// See [`crate::points::Counts::bits`].
    pub count_bits: usize,
    /// See [`Points::levels`].
    pub levels: usize,
}

impl Space {
    /// The space of these sets and their subsets.
    pub fn of<'a>(covariance: Covariance, points: &Points, others: impl IntoIterator<Item = &'a Points>) -> Self {
        let count_bits = others.into_iter().map(|set| set.counts.bits()).fold(points.counts.bits(), usize::max);
        Self { covariance, dims: points.dims(), count_bits, levels: points.levels }
    }

    /// The space of Fourier features in `dims` coordinates. Its covariance is a placeholder.
    pub fn of_waves(dims: usize) -> Self {
        Self { covariance: Covariance::Stationary(Profile::Rbf), dims, count_bits: 0, levels: 0 }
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

pub(crate) trait Backend {
    /// A matrix of zeros with a row for each point.
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>>;

    /// The state of stochastic dual descent on these points, at zero.
    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>>;

    /// A copy of the term, kept ready for repeated evaluation.
    fn expansion(&self, space: Space, term: Term<'_>) -> Result<Arc<dyn Expansion>>;

    /// Each patch's sums: its targets × columns. A row's result does not depend on the other rows.
    fn patches(&self, patches: Patches<'_>) -> Result<Vec<Array2<f64>>>;

    /// Block descent from this iterate.
    fn descent<'a>(&self, matrix: Matrix<'a>, start: &Iterate, plan: Plan<'_>) -> Result<Box<dyn Descent + 'a>> {
        descent::on_host(self, matrix, start, plan)
    }

    /// Conditions each query on its own rows. All have equally many.
    fn condition(&self, matrix: Matrix<'_>, queries: &Points, rows: &[Vec<u32>]) -> Result<Vec<Local>> {
        condition_on_host(matrix, queries, rows)
    }

    /// Factors these blocks, for right-hand sides of this many columns.
    #[cfg(feature = "mpi")]
    fn factors(&self, matrix: Matrix<'_>, blocks: &[Vec<u32>], _columns: usize) -> Result<Box<dyn descent::Factors>> {
        Ok(Box::new(descent::factor_on_host(matrix, blocks)?))
    }
}

/// A matrix on the device, with a row for each of a set of points.
pub(crate) trait Field {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()>;

    /// values += sign · term(points), with a sign of ±1. A row's result does not depend on the other rows.
    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()>;

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()>;

    /// Reads some rows.
    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>>;
}

/// The state of stochastic dual descent: the look-ahead point w = α + ρv, the momentum term m = ρv (`push`), and the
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

/// The functions of one [`Term`], on the device.
pub(crate) trait Expansion: Send + Sync {
    /// The first `columns` functions at the points. A row's result does not depend on the other rows.
    fn values(&self, points: &Points, columns: usize) -> Result<Array2<f64>>;

    /// Row i is the gradient at point i, followed by the value, of function `chosen[i]` plus `common`
    /// times function 0. Points must be all coordinates.
    fn derivatives(&self, points: &Points, chosen: &[u32], common: f64) -> Result<Array2<f64>>;

    /// Finds about the `count` nearest rows of each query, and conditions it on those, or returns `None` to leave that
    /// to the host. The term's sources must be the matrix's points, and its weights the noise.
    fn neighbourhoods(&self, _: Matrix<'_>, _queries: &Points, _count: usize) -> Result<Option<Vec<Neighbourhood>>> {
        Ok(None)
    }
}

fn condition_on_host(matrix: Matrix<'_>, queries: &Points, rows: &[Vec<u32>]) -> Result<Vec<Local>> {
    rows.par_iter().enumerate().map(|(i, rows)| matrix.condition(queries, i, rows)).collect()
}

/// [`Iterates::steps`] with the host reading each image.
fn steps_on_host(iterates: &mut (impl Iterates + ?Sized), batches: Vec<Batch>, rule: Rule) -> Result<()> {
    for mut batch in batches {
        batch.offsets += &iterates.image(&batch.points)?;
        iterates.update(&batch, rule)?;
    }
    Ok(())
}

/// A term that is needed once, at the points: rows × columns.
pub(crate) fn product(
    backend: &dyn Backend,
    covariance: Covariance,
    points: &Points,
    term: Term<'_>,
) -> Result<Array2<f64>> {
    let mut out = Array2::zeros((points.len(), term.weights.ncols()));
    if !out.is_empty() {
        let mut field = backend.field(Space::of(covariance, points, [term.sources]), points, out.ncols())?;
        field.add(term, 1.0)?;
        field.read(&mut out)?;
    }
    Ok(out)
}
