//! Preconditioners for A. The general one is M = FᵀF + D. F is a partial Cholesky factor of K, and D holds the blocks
//! of A − FᵀF among neighbours. With D = LLᵀ and G = FL⁻ᵀ, Woodbury's identity gives
//!
//! M⁻¹ = L⁻ᵀ (I − Gᵀ(I + GGᵀ)⁻¹G) L⁻¹.

pub(super) mod pivoted;
pub(super) mod pools;
pub(super) mod vecchia;

use ndarray::{Array2, ArrayRef2};
use rayon::prelude::*;

use self::pivoted::{Piece, Pivoted};
use super::context::Context;
use super::system::NOISE_FLOOR;
use crate::backend::{Matrix, singular};
use crate::dense::{Cholesky, OnProgress, add_product, add_squares};
use crate::error::Result;
use crate::points::{partition, place_rows, select_rows};
use crate::random::Stream;

/// Rows in each of D's blocks.
pub(crate) const BLOCK_ROWS: usize = 256;
/// Partial sums over the pieces. A fixed number keeps results independent of the threads.
const PARTS: usize = 32;

pub(crate) trait Preconditioner {
    /// About A⁻¹ · residual. The map is symmetric and positive definite.
    fn apply(&self, residual: &ArrayRef2<f64>) -> Array2<f64>;
}

pub(crate) struct LowRank {
    /// The columns of G, in one piece for each block of D.
    pieces: Vec<Piece>,
    /// Each piece's L.
    blocks: Vec<Cholesky>,
    /// The factor of I + GGᵀ.
    core: Cholesky,
}

impl LowRank {
    /// `latent` is a row's typical latent variance given the others, which weights the choice of pivots. `on_progress`
    /// is told the rank so far.
    pub fn new(
        context: &Context<'_>,
        matrix: Matrix<'_>,
        rank: usize,
        latent: f64,
        on_progress: &mut OnProgress<'_>,
    ) -> Result<Self> {
        let size = context.options.batch_size.unwrap_or(BLOCK_ROWS.min(matrix.len().div_ceil(4)));
        let blocks = partition(matrix.points, size, 0.0, &mut Stream::Pivots.generator(context.seed, 2));
        let mut factor = Pivoted::new(matrix, blocks, latent, context.seed);
        factor.grow(rank, on_progress)?;
        let rank = factor.pivots.len();
        let mut pieces = factor.pieces;
        let whiten = |piece: &mut Piece| {
            let noise = matrix.noise_at(&piece.rows).into_iter().map(|noise| noise.max(NOISE_FLOOR));
            let mut block = matrix.host.noisy_gram(matrix.space.covariance, &piece.points, noise);
            add_squares(&mut block, -1.0, &[piece.factor().t()]);
            let block = Cholesky::new(block).ok_or_else(singular)?;
            block.whiten(&mut piece.factor_mut().reversed_axes());
            Ok(block)
        };
        let mut blocks = Vec::new();
        let mut core = Array2::eye(rank);
        for some in pieces.chunks_mut(64) {
            on_progress(rank as f64)?;
            blocks.extend(some.par_iter_mut().map(whiten).collect::<Result<Vec<_>>>()?);
            add_squares(&mut core, 1.0, &some.iter().map(Piece::factor).collect::<Vec<_>>());
        }
        Ok(Self { pieces, blocks, core: Cholesky::new(core).ok_or_else(singular)? })
    }

    /// L⁻¹ · values, in pieces.
    fn whiten(&self, values: &ArrayRef2<f64>) -> Vec<Array2<f64>> {
        let whiten = |(piece, block): (&Piece, &Cholesky)| {
            let mut part = select_rows(values, &piece.rows);
            block.whiten(&mut part);
            part
        };
        self.pieces.par_iter().zip(&self.blocks).map(whiten).collect()
    }

    /// L⁻ᵀ · parts, in the system's order.
    fn assemble(&self, mut parts: Vec<Array2<f64>>) -> Array2<f64> {
        parts.par_iter_mut().zip(&self.blocks).for_each(|(part, block)| block.whiten_transposed(part));
        let mut out = Array2::zeros((parts.iter().map(|part| part.nrows()).sum(), parts[0].ncols()));
        parts.iter().zip(&self.pieces).for_each(|(part, piece)| place_rows(part, &piece.rows, &mut out));
        out
    }

    /// G · parts.
    fn project(&self, parts: &[Array2<f64>]) -> Array2<f64> {
        let zeros = || Array2::zeros((self.core.len(), parts[0].ncols()));
        let sum = |(pieces, parts): (&[Piece], &[Array2<f64>])| {
            let mut sum = zeros();
            pieces.iter().zip(parts).for_each(|(piece, part)| add_product(&mut sum, 1.0, &piece.factor(), part));
            sum
        };
        let each = parts.len().div_ceil(PARTS);
        let sums: Vec<_> = self.pieces.par_chunks(each).zip(parts.par_chunks(each)).map(sum).collect();
        sums.iter().fold(zeros(), |total, sum| total + sum)
    }

    /// parts −= Gᵀ · projection.
    fn subtract(&self, parts: &mut [Array2<f64>], projection: &Array2<f64>) {
        parts
            .par_iter_mut()
            .zip(&self.pieces)
            .for_each(|(part, piece)| add_product(part, -1.0, &piece.factor().t(), projection));
    }

    /// parts ← (I + GᵀG)⁻¹ · parts.
    fn invert(&self, parts: &mut [Array2<f64>]) {
        let mut projection = self.project(parts);
        self.core.solve(&mut projection);
        self.subtract(parts, &projection);
    }

    /// M⁻¹ · rhs with one step of refinement. Under little noise, Woodbury's subtraction cancels most
    /// of the digits of a smooth right-hand side.
    pub fn solve(&self, rhs: &ArrayRef2<f64>) -> Array2<f64> {
        let mut rest = self.whiten(rhs);
        let mut parts = rest.clone();
        self.invert(&mut parts);
        self.subtract(&mut rest, &self.project(&parts));
        rest.iter_mut().zip(&parts).for_each(|(rest, part)| *rest -= part);
        self.invert(&mut rest);
        parts.iter_mut().zip(rest).for_each(|(part, rest)| *part += &rest);
        self.assemble(parts)
    }
}

impl Preconditioner for LowRank {
    fn apply(&self, residual: &ArrayRef2<f64>) -> Array2<f64> {
        let mut parts = self.whiten(residual);
        self.invert(&mut parts);
        self.assemble(parts)
    }
}
