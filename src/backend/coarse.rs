//! A low-rank part that block descent solves exactly: every step is also a step on some pivot rows S
//! (Lok and Rebrova 2025).
//!
//! With A_SS = LLᵀ and F = A[:, S] L⁻ᵀ, a block is solved with A_II − F_I F_Iᵀ. The pivots' own steps are kept as
//! u = −Lᵀδ_S, which adds Fu to the residual, and they are applied once, at the end of a pass.

use ndarray::{Array2, ArrayRef2, Axis};
use rayon::prelude::*;

use super::{Matrix, singular};
use crate::dense::{Cholesky, add_product, add_squares};
use crate::error::Result;
use crate::points::{ranges, select_rows};

/// Rows of F in each parallel piece.
const PIECE: usize = 256;

pub(crate) struct Coarse {
    /// In ascending order.
    pivots: Vec<u32>,
    lower: Cholesky,
    /// F, without the pivots' own noise.
    factor: Array2<f64>,
}

/// What a step on one block needs.
pub(super) struct Block {
    factor: Cholesky,
    /// F_I.
    part: Array2<f64>,
}

impl Coarse {
    /// With no pivots it changes nothing.
    pub fn new(matrix: Matrix<'_>, mut pivots: Vec<u32>) -> Result<Self> {
        pivots.sort_unstable();
        let lower = matrix.factor(&pivots)?;
        let points = matrix.points.select(&pivots);
        let mut factor = Array2::zeros((matrix.len(), pivots.len()));
        let pieces: Vec<_> = factor.axis_chunks_iter_mut(Axis(0), PIECE).zip(ranges(matrix.len(), PIECE)).collect();
        pieces.into_par_iter().filter(|_| !pivots.is_empty()).for_each(|(mut piece, rows)| {
            piece.assign(&matrix.host.gram(matrix.space.covariance, &matrix.points.slice(rows), &points));
            lower.whiten(&mut piece.reversed_axes());
        });
        Ok(Self { pivots, lower, factor })
    }

    /// The rows of a block that are no pivots.
    pub(super) fn exclude(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().copied().filter(|row| self.pivots.binary_search(row).is_err()).collect()
    }

    pub(super) fn block(&self, matrix: Matrix<'_>, rows: &[u32]) -> Result<Block> {
        let part = select_rows(&self.factor, rows);
        let mut block =
            matrix.host.noisy_gram(matrix.space.covariance, &matrix.points.select(rows), matrix.noise_at(rows));
        add_squares(&mut block, -1.0, &[part.view()]);
        Ok(Block { factor: Cholesky::new(block).ok_or_else(singular)?, part })
    }

    /// The u that solves the pivots' rows.
    pub(super) fn begin(&self, residual: &ArrayRef2<f64>) -> Array2<f64> {
        let mut pending = -select_rows(residual, &self.pivots);
        self.lower.whiten(&mut pending);
        pending
    }

    /// Takes K[:, S] δ_S from the residual, and writes δ_S to its rows of `steps`.
    pub(super) fn finish(&self, mut pending: Array2<f64>, residual: &mut ArrayRef2<f64>, steps: &mut ArrayRef2<f64>) {
        let pieces: Vec<_> =
            residual.axis_chunks_iter_mut(Axis(0), PIECE).zip(self.factor.axis_chunks_iter(Axis(0), PIECE)).collect();
        pieces.into_par_iter().for_each(|(mut residual, factor)| add_product(&mut residual, 1.0, &factor, &pending));
        self.lower.whiten_transposed(&mut pending);
        crate::points::place_rows(&-pending, &self.pivots, steps);
    }
}

impl Block {
    /// Turns the block's residual, which lacks the `pending` u, into its step, and adds to that u.
    pub fn solve(&self, residual: &mut Array2<f64>, pending: &mut Array2<f64>) {
        add_product(residual, 1.0, &self.part, pending);
        self.factor.solve(residual);
        add_product(pending, 1.0, &self.part.t(), residual);
    }
}
