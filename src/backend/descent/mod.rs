//! Block descent on A = K + diag(λ). For each block I in turn:
//!
//! δ = A_II⁻¹ r_I,   α_I += δ,   r −= A[:, I] δ.
//!
//! A sweep is a run of blocks, in which no row is the own row of two. Each block also has some of the sweep's shared
//! rows S. Their steps add up in a pending δ_S, and K[:, S] δ_S is taken from all rows once, at the sweep's end. Until
//! then it is taken only from the rows of the block at hand, so a shared row costs no more than any other.

mod steps;
mod stepwise;

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2};

#[cfg(feature = "mpi")]
pub(super) use steps::Steps;
pub(super) use stepwise::on_host;
#[cfg(feature = "mpi")]
pub(super) use stepwise::{Factors, Stepper, Stepwise, factor_on_host};

use crate::columnwise::{self, norms};
use crate::error::Result;
use crate::points::{Points, select_rows};
use crate::report::Precision;

/// The probing vectors that estimate the diagonal of A_II⁻¹. gains.wgsl has a lane for each.
const PROBING_VECTORS: usize = 16;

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
        Self { kept: columnwise::copy(&weights), weights, residual }
    }

    pub fn is_cold(&self) -> bool {
        columnwise::all(&self.weights, |weight| weight == 0.0)
    }

    pub fn readout(&self, probes: &[u32]) -> Readout {
        Readout { norms: norms(&self.residual), probed: select_rows(&self.weights, probes), watched: None }
    }

    pub fn keep(&mut self) {
        columnwise::assign(&mut self.kept, &self.weights);
    }
}

/// The summary of an iterate that the stopping rule reads.
#[derive(Clone)]
pub(crate) struct Readout {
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
    /// The most rows in a block, with its shared ones, to within a tile.
    pub block_rows: usize,
    /// The sampled rows whose weights a [`Readout`] holds.
    pub probes: &'a [u32],
    /// The points at which a [`Readout`] may hold predictions.
    pub watched: &'a Points,
    /// Those predictions at the start, if an earlier descent has given them.
    pub predictions: Option<&'a ArrayRef2<f64>>,
    /// The precision of the device's products, which the host's own need not exceed.
    pub precision: Precision,
}

/// The rows of one step.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// Indices into the sweep's shared rows. The blocks of one call have equally many, which fill whole tiles.
    pub shared: Vec<u32>,
    /// Its own rows.
    pub rows: Vec<u32>,
}

impl Block {
    /// The shared rows and then its own, in the order of its matrix.
    pub(super) fn all_rows(&self, shared: &[u32]) -> Vec<u32> {
        self.shared.iter().map(|&place| shared[place as usize]).chain(self.rows.iter().copied()).collect()
    }
}

impl From<Vec<u32>> for Block {
    fn from(rows: Vec<u32>) -> Self {
        Self { shared: Vec::new(), rows }
    }
}

/// A callback that receives the number of non-shared rows just updated, and returns whether to continue.
pub(crate) type GoOn<'a> = dyn FnMut(usize) -> Result<bool> + 'a;

pub(crate) trait Descent {
    /// Starts a sweep with these shared rows.
    fn begin(&mut self, shared: &[u32], iterate: &Iterate) -> Result<()>;

    /// What each own row of each block would add to a step on that block now: Σ꜀ importance꜀ δᵢ꜀² / (A_II⁻¹)ᵢᵢ. The
    /// dual objective falls by half of that less if the row is left out.
    ///
    /// The diagonal is estimated by probing. With A_II⁻¹ = UUᵀ, it is Σₖ (U zₖ)ᵢ², where zₖ marks every 16th row from k.
    fn gains(&mut self, blocks: &[Block], importance: &ArrayRef1<f64>) -> Result<Vec<Vec<f64>>>;

    /// Steps on each block in turn, and says whether it was told to go on.
    fn step(&mut self, blocks: &[Block], go_on: &mut GoOn<'_>) -> Result<bool>;

    /// Ends the sweep.
    fn finish(&mut self, iterate: &mut Iterate) -> Result<Readout>;

    /// Saves the current weights as the fallback.
    fn keep(&mut self, iterate: &mut Iterate) -> Result<()> {
        iterate.keep();
        Ok(())
    }

    /// Brings the host's copy up to date. It changes nothing in later sweeps.
    fn settle(&mut self, _iterate: &mut Iterate) -> Result<()> {
        Ok(())
    }

    /// Whether the host's cores are free during a sweep.
    fn frees_host(&self) -> bool {
        false
    }
}
