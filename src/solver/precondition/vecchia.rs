//! A preconditioner for up to three input dimensions. The rows are pooled, and the pools' matrix gets Vecchia's sparse
//! inverse.

use ndarray::{Array2, ArrayRef2};

use super::Preconditioner;
use super::pools::Pools;
use crate::backend::{Matrix, singular};
use crate::dense::{Cholesky, OnProgress};
use crate::error::Result;
use crate::vecchia::{SparseInverse, Vecchia};

/// The accuracy of pooling: the `share` argument of [`Pools::new`].
const SHARE: f64 = 0.15;
/// The rows in a Vecchia group plus its conditioning set, by the number of axes. The group is an eighth of them.
const WIDTHS: [usize; 3] = [32, 64, 64];
/// Up to this many pooled points are factored whole, and more if that costs little beside the rest of the solve.
const WHOLE: usize = 1024;

enum Inverse {
    Whole(Cholesky),
    Sparse(SparseInverse),
}

pub(crate) struct PooledVecchia {
    pools: Pools,
    inverse: Inverse,
    /// The log determinant of the approximation to A, and the error that pooling brings to it.
    pub log_determinant: (f64, f64),
}

impl PooledVecchia {
    pub fn new(matrix: Matrix<'_>, axes: usize, on_progress: &mut OnProgress<'_>) -> Result<Self> {
        let pools = Pools::new(matrix, SHARE);
        let count = pools.points.len();
        let (of_pools, error) = pools.log_determinant();
        log::debug!("{} rows are pooled into {count}", matrix.len());
        if count <= WHOLE.max((3e4 * matrix.len() as f64).cbrt() as usize) {
            let factor = Cholesky::with_progress(pools.gram(matrix, &Vec::from_iter(0..count as u32)), on_progress)?
                .ok_or_else(singular)?;
            let log_determinant = (of_pools + factor.log_determinant(), error);
            return Ok(Self { pools, inverse: Inverse::Whole(factor), log_determinant });
        }
        // What pooling saves is spent on more predecessors.
        let growth = [4, 32].iter().filter(|&&ratio| matrix.len() >= ratio * count).count();
        let width = WIDTHS[axes - 1] << growth;
        let vecchia = Vecchia { points: &pools.points, group: width / 8, width };
        let inverse = vecchia.inverse(|rows| pools.gram(matrix, rows), on_progress)?;
        let log_determinant = (of_pools + inverse.log_determinant, error);
        Ok(Self { pools, inverse: Inverse::Sparse(inverse), log_determinant })
    }
}

impl Preconditioner for SparseInverse {
    fn apply(&self, residual: &ArrayRef2<f64>) -> Array2<f64> {
        Self::apply(self, residual)
    }
}

impl Inverse {
    fn apply(&self, values: &ArrayRef2<f64>) -> Array2<f64> {
        match self {
            Self::Whole(factor) => {
                let mut out = values.to_owned();
                factor.solve(&mut out);
                out
            }
            Self::Sparse(inverse) => inverse.apply(values),
        }
    }
}

impl Preconditioner for PooledVecchia {
    fn apply(&self, residual: &ArrayRef2<f64>) -> Array2<f64> {
        if self.pools.points.len() == residual.nrows() {
            return self.inverse.apply(residual);
        }
        let summaries = self.pools.summarise(residual);
        let solved = self.inverse.apply(&summaries);
        self.pools.spread(residual, summaries, solved)
    }
}
