//! A cheap stand-in for the kernel matrix that keeps both its long and its short scales: K ≈ FFᵀ + B.
//!
//! FFᵀ is the covariance that a few random *inducing* rows explain, and B is what they leave, within blocks of
//! neighbours alone. This is the partially independent conditional approximation (Snelson and Ghahramani 2007). With the
//! noise added to B, W = B⁻¹F and G = I + FᵀW, Woodbury's identity gives the inverse B⁻¹ − W G⁻¹ Wᵀ.

use ndarray::{Array1, Array2, ArrayRef2, Axis, concatenate};
use rand::RngExt;
use rayon::prelude::*;

use super::row_squares;
use crate::backend::{Host, singular};
use crate::dense::{Cholesky, DENSE_ROWS, add_product, add_squares, multiply};
use crate::error::Result;
use crate::kernel::{Covariance, Structure};
use crate::points::{Points, partition, place_rows, select_rows};
use crate::random::{Generator, subset};
use crate::solver::{Context, NOISE_FLOOR};

/// Up to this many rows are one block, so that the sketch is exact.
pub(super) const EXACT_ROWS: usize = 1024;
const BLOCK_ROWS: usize = 256;
/// The most inducing rows, and the most entries of F.
const RANK: usize = 256;
const MOST_ENTRIES: usize = 1 << 26;
/// The noise of an inducing row, over its variance. It keeps B positive definite in f64.
const JITTER: f64 = 1e-6;

pub(super) struct Sketch {
    host: Host,
    covariance: Covariance,
    points: Points,
    pub blocks: Vec<Vec<u32>>,
    /// Each block's rows of F. Its first `rank` columns are the inducing rows'.
    features: Vec<Array2<f64>>,
    rank: usize,
}

/// A sketch with a noise, in which each block has been reduced to a `T`.
pub(super) struct Eliminated<T> {
    pub parts: Vec<T>,
    /// Each block's rows of W.
    solved: Vec<Array2<f64>>,
    core: Cholesky,
}

impl Sketch {
    /// These blocks of the points, independent of each other.
    pub fn independent(host: Host, covariance: Covariance, points: Points, blocks: Vec<Vec<u32>>) -> Self {
        let features = blocks.iter().map(|rows| Array2::zeros((rows.len(), 0))).collect();
        Self { host, covariance, points, blocks, features, rank: 0 }
    }

    /// Blocks of all the points, linked through inducing rows.
    pub fn linked(host: Host, structure: &Structure, points: Points, generator: &mut Generator) -> Result<Self> {
        Self::coarser(1, host, structure, points, generator)
    }

    /// [`Self::linked`], with its blocks and its rank smaller by this factor.
    pub fn coarser(
        factor: usize,
        host: Host,
        structure: &Structure,
        points: Points,
        generator: &mut Generator,
    ) -> Result<Self> {
        let (n, covariance) = (points.len(), structure.covariance);
        if n <= EXACT_ROWS / factor.pow(2) {
            return Ok(Self::independent(host, covariance, points, vec![Vec::from_iter(0..n as u32)]));
        }
        // Among sites by times, distance would follow whichever term is the most local, and few rows stand for many others.
        let (blocks, rank) = match (n > DENSE_ROWS).then(|| structure.panel(&points)).flatten() {
            Some(panel) => (panel.blocks(BLOCK_ROWS / factor), RANK / 8),
            None => (partition(&points, BLOCK_ROWS / factor, 0.0, generator), RANK),
        };
        let inducing = points.select(&subset(generator, n, (MOST_ENTRIES / n).max(16).min(rank / factor)));
        let mut matrix = host.noisy_gram(covariance, &inducing, []);
        matrix.diag_mut().mapv_inplace(|variance| variance + JITTER * variance.max(JITTER));
        let factor = Cholesky::new(matrix).ok_or_else(singular)?;
        let of_block = |rows: &Vec<u32>| {
            let mut features = host.gram(covariance, &inducing, &points.select(rows));
            factor.whiten(&mut features);
            features.reversed_axes()
        };
        let features = blocks.par_iter().map(of_block).collect();
        Ok(Self { host, covariance, points, blocks, features, rank: inducing.len() })
    }

    /// Adds a covariance of low rank, such as a trend's, given its features at some points.
    pub fn add_features(&mut self, at: impl Fn(&Points) -> Array2<f64>) {
        for (features, rows) in self.features.iter_mut().zip(&self.blocks) {
            *features = concatenate![Axis(1), *features, at(&self.points.select(rows))];
        }
    }

    /// Factors each block of B with the rows' noise, and keeps what `reduce` makes of its rows and its factor.
    pub fn eliminate<T: Send>(
        &self,
        context: &Context<'_>,
        noise: &[f64],
        reduce: impl Fn(&[u32], Cholesky) -> T + Sync,
    ) -> Result<Eliminated<T>> {
        let of_block = |(rows, features): (&Vec<u32>, &Array2<f64>)| {
            let mut matrix = self.host.noisy_gram(self.covariance, &self.points.select(rows), []);
            for (entry, &row) in matrix.diag_mut().iter_mut().zip(rows) {
                *entry += noise[row as usize].max(NOISE_FLOOR * entry.max(1.0));
            }
            add_squares(&mut matrix, -1.0, &[features.slice(ndarray::s![.., ..self.rank])]);
            let factor = Cholesky::new(matrix).ok_or_else(singular)?;
            let mut solved = features.clone();
            factor.solve(&mut solved);
            Ok((multiply(&features.t(), &solved), solved, reduce(rows, factor)))
        };
        let mut core = Array2::eye(self.features[0].ncols());
        let (mut parts, mut solved) = (Vec::new(), Vec::new());
        for (blocks, features) in self.blocks.chunks(32).zip(self.features.chunks(32)) {
            context.check_cancelled()?;
            for (information, of_features, part) in
                blocks.par_iter().zip(features).map(of_block).collect::<Result<Vec<_>>>()?
            {
                core += &information;
                solved.push(of_features);
                parts.push(part);
            }
        }
        Ok(Eliminated { parts, solved, core: Cholesky::new(core).ok_or_else(singular)? })
    }

    /// G⁻¹WᵀV.
    fn coefficients<T>(&self, system: &Eliminated<T>, values: &ArrayRef2<f64>) -> Array2<f64> {
        let mut sum = Array2::zeros((system.core.len(), values.ncols()));
        for (rows, solved) in self.blocks.iter().zip(&system.solved) {
            add_product(&mut sum, 1.0, &solved.t(), &select_rows(values, rows));
        }
        system.core.solve(&mut sum);
        sum
    }

    /// For each row of each block in turn, the error of predicting its target from all the others, and that error's
    /// variance.
    pub fn leave_one_out(&self, context: &Context<'_>, targets: &[f64], noise: &[f64]) -> Result<Vec<(f64, f64)>> {
        let targets = ndarray::aview1(targets).insert_axis(Axis(1));
        let system = self.eliminate(context, noise, |rows, factor| {
            let mut weights = select_rows(&targets, rows);
            factor.solve(&mut weights);
            (weights, row_squares(&factor.inverse_factor().t()))
        })?;
        let coefficients = self.coefficients(&system, &targets);
        let of_block = |((weights, precisions), solved): (&(Array2<f64>, Array1<f64>), &Array2<f64>)| {
            let mut whitened = solved.t().to_owned();
            system.core.whiten(&mut whitened);
            let each = (weights - multiply(solved, &coefficients)).into_iter().zip(row_squares(&whitened.t()));
            let left_out = |((weight, shared), precision): ((f64, f64), &f64)| {
                let variance = (precision - shared).max(1e-12 * precision).recip();
                (weight * variance, variance)
            };
            each.zip(precisions).map(left_out).collect::<Vec<_>>()
        };
        Ok(system.parts.par_iter().zip(&system.solved).flat_map_iter(of_block).collect())
    }

    /// The inverse times these columns.
    pub fn solve(&self, system: &Eliminated<Cholesky>, values: &ArrayRef2<f64>) -> Array2<f64> {
        let coefficients = self.coefficients(system, values);
        let of_block = |(k, rows): (usize, &Vec<u32>)| {
            let mut part = select_rows(values, rows);
            system.parts[k].solve(&mut part);
            part - multiply(&system.solved[k], &coefficients)
        };
        let parts: Vec<_> = self.blocks.par_iter().enumerate().map(of_block).collect();
        let mut out = Array2::zeros(values.dim());
        parts.iter().zip(&self.blocks).for_each(|(part, rows)| place_rows(part, rows, &mut out));
        out
    }

    /// Random columns whose covariance is the sketch with its noise.
    pub fn draw(&self, system: &Eliminated<Cholesky>, count: usize, generator: &mut Generator) -> Array2<f64> {
        let mut signs =
            |rows: usize| Array2::from_shape_simple_fn((rows, count), || if generator.random() { 1.0 } else { -1.0 });
        let shared = signs(system.core.len());
        let mut out = Array2::zeros((self.points.len(), count));
        for ((rows, features), factor) in self.blocks.iter().zip(&self.features).zip(&system.parts) {
            place_rows(&(multiply(features, &shared) + multiply(&factor.lower(), &signs(rows.len()))), rows, &mut out);
        }
        out
    }
}

impl Eliminated<Cholesky> {
    pub fn log_determinant(&self) -> f64 {
        self.parts.iter().chain([&self.core]).map(Cholesky::log_determinant).sum()
    }
}
