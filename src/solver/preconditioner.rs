//! Roughly solving with A: by FFᵀ + D, where F is a randomly pivoted partial Cholesky factor of K
//! (Chen, Epperly, Tropp and Webber 2022).

use ndarray::{Array1, Array2, Axis, s};
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rayon::prelude::*;

use crate::backend::Matrix;
use crate::columnwise::dots;
use crate::dense::{Cholesky, add_product, multiply};
use crate::error::{Error, Result};
use crate::points::ranges;
use crate::random::Stream;

const RANK: usize = 512;
/// Pivots drawn at a time, so that the work is matrix products.
const ROUND: usize = 32;
/// Entries of F at most.
const FACTOR_VALUES: usize = 1 << 27;
/// Rows of F in each parallel piece.
const PIECE: usize = 4096;

pub(super) fn rank(rows: usize) -> usize {
    RANK.min(rows.div_ceil(4)).min((FACTOR_VALUES / rows).max(1))
}

pub(super) trait Preconditioner {
    /// About A⁻¹ · residual. The map is symmetric and positive definite.
    fn apply(&self, residual: &Array2<f64>) -> Array2<f64>;
}

pub(super) struct LowRank {
    /// D^(−1/2), as a column.
    scale: Array2<f64>,
    /// G = D^(−1/2) F, in pieces of rows.
    pieces: Vec<Array2<f64>>,
    /// The factor of I + GᵀG.
    core: Cholesky,
}

impl LowRank {
    pub fn new(matrix: Matrix<'_>, seed: u64) -> Result<Self> {
        let (mut pieces, left_over) = pivoted_factor(matrix, seed);
        // D holds the mean of what F misses. The floor keeps Woodbury's subtraction meaningful.
        let scale = Array1::from_iter(matrix.noise.iter().map(|noise| (noise + left_over).max(1e-9).sqrt().recip()))
            .insert_axis(Axis(1));
        pieces.iter_mut().zip(scale.axis_chunks_iter(Axis(0), PIECE)).for_each(|(piece, scale)| *piece *= &scale);
        let squares: Vec<_> = pieces.par_iter().map(|piece| multiply(&piece.t(), piece)).collect();
        let core = Cholesky::new(squares.iter().fold(Array2::eye(pieces[0].ncols()), |sum, square| sum + square));
        let core = core.ok_or_else(|| {
            Error::InvalidInput(
                "the preconditioner is singular in f64; raise the noise variance, or choose the block solver".into(),
            )
        })?;
        Ok(Self { scale, pieces, core })
    }
}

impl Preconditioner for LowRank {
    /// (FFᵀ + D)⁻¹ r, by Woodbury's identity.
    fn apply(&self, residual: &Array2<f64>) -> Array2<f64> {
        let mut out = residual * &self.scale;
        let mut parts: Vec<_> = out.axis_chunks_iter_mut(Axis(0), PIECE).zip(&self.pieces).collect();
        let projections: Vec<_> = parts.par_iter().map(|(part, piece)| multiply(&piece.t(), part)).collect();
        let mut projection = projections.iter().fold(Array2::zeros(projections[0].dim()), |sum, part| sum + part);
        self.core.solve(&mut projection);
        parts.par_iter_mut().for_each(|(part, piece)| add_product(part, -1.0, piece, &projection));
        out * &self.scale
    }
}

/// F in pieces of rows, and the mean diagonal entry of K − FFᵀ.
fn pivoted_factor(matrix: Matrix<'_>, seed: u64) -> (Vec<Array2<f64>>, f64) {
    let n = matrix.len();
    let rank = rank(matrix.len());
    let generator = &mut Stream::Pivots.generator(seed, 0);
    let mut pieces: Vec<_> = ranges(n, PIECE).map(|rows| Array2::zeros((rows.len(), rank))).collect();
    let mut diagonal = vec![1.0f64; n];
    let mut filled = 0;
    while filled < rank && diagonal.iter().any(|&entry| entry > 1e-9) {
        let Ok(odds) = WeightedIndex::new(&diagonal) else { break };
        let mut pivots: Vec<u32> =
            odds.sample_iter(&mut *generator).take(ROUND.min(rank - filled)).map(|row| row as u32).collect();
        pivots.sort_unstable();
        pivots.dedup();
        let points = matrix.points.select(&pivots);
        let known = Array2::from_shape_fn((pivots.len(), filled), |(i, j)| {
            pieces[pivots[i] as usize / PIECE][(pivots[i] as usize % PIECE, j)]
        });
        // The small shift lets pivots that nearly repeat each other share a round.
        let mut corner = matrix.host.noisy_gram(matrix.space.covariance, &points, std::iter::repeat(1e-11));
        add_product(&mut corner, -1.0, &known, &known.t());
        let Some(corner) = Cholesky::new(corner) else { break };
        pieces.par_iter_mut().zip(diagonal.par_chunks_mut(PIECE)).enumerate().for_each(|(i, (piece, diagonal))| {
            let mut new = matrix.host.gram(
                matrix.space.covariance,
                &points,
                &matrix.points.slice(i * PIECE..i * PIECE + piece.nrows()),
            );
            add_product(&mut new, -1.0, &known, &piece.slice(s![.., ..filled]).t());
            corner.whiten(&mut new);
            diagonal
                .iter_mut()
                .zip(&dots(&new, &new))
                .for_each(|(entry, explained)| *entry = (*entry - explained).max(0.0));
            piece.slice_mut(s![.., filled..filled + pivots.len()]).assign(&new.t());
        });
        filled += pivots.len();
    }
    (pieces, diagonal.iter().sum::<f64>() / n as f64)
}
