//! The matrix A = K + diag(λ), with unit signal variance, on distinct rows in spatial order.
//!
//! Rows with equal inputs merge exactly: they act as one observation, their precision-weighted
//! mean, whose precision is their sum. That shrinks n and removes the worst of the conditioning.

use std::collections::HashMap;

use ndarray::{Array2, ArrayRef2};

use crate::backend::{self, Matrix, Space, Term, Workload, cpu};
use crate::dense::Cholesky;
use crate::error::{Result, require};
use crate::kernel::Family;
use crate::points::{Points, first_occurrences, select_rows, spatial_order};
use crate::report::Precision;

/// The least λ/σ² of a row. Below it, f64 cannot keep a smooth kernel's matrix positive definite.
pub(crate) const NOISE_FLOOR: f64 = 1e-10;
/// The least λ/σ² of merged rows.
const MERGED_FLOOR: f64 = 1e-12;

#[derive(Clone, Debug)]
pub(crate) struct System {
    pub family: Family,
    pub points: Points,
    /// λ/σ² of each row.
    pub noise: Vec<f64>,
    /// σ², which settings in the user's units are converted by.
    pub signal_variance: f64,
}

/// How a caller's rows map to those of a system.
pub(crate) struct Merge {
    /// For each of the system's rows, the first of the caller's that it stands for.
    pub support: Vec<u32>,
    /// For each of the caller's rows, the system's.
    pub position: Vec<u32>,
    /// For each of the caller's rows, its share of the merged row's precision.
    pub share: Vec<f64>,
    /// The caller's λ/σ², before the floor.
    noise: Vec<f64>,
}

impl System {
    /// `points` are scaled, and `noise` is each row's variance in the target's unit.
    pub fn new(
        family: Family,
        points: &Points,
        noise: impl Iterator<Item = f64>,
        signal_variance: f64,
    ) -> (Self, Merge) {
        let first = first_occurrences(points);
        let distinct: Vec<u32> = (0..).zip(&first).filter(|&(row, &first)| row == first).map(|(row, _)| row).collect();
        let support: Vec<u32> =
            spatial_order(&points.select(&distinct)).iter().map(|&i| distinct[i as usize]).collect();
        let mut place = vec![0; points.len()];
        (0..).zip(&support).for_each(|(i, &row)| place[row as usize] = i);
        let position: Vec<u32> = first.iter().map(|&row| place[row as usize]).collect();

        // The ceiling keeps a row that is all noise within f32's range.
        let noise: Vec<f64> = noise.map(|variance| (variance / signal_variance).min(1e30)).collect();
        let mut precision = vec![0.0; support.len()];
        position.iter().zip(&noise).for_each(|(&i, noise)| precision[i as usize] += noise.max(NOISE_FLOOR).recip());
        let share = position
            .iter()
            .zip(&noise)
            .map(|(&i, noise)| noise.max(NOISE_FLOOR).recip() / precision[i as usize])
            .collect();
        let merged = precision.iter().map(|total| total.recip().max(MERGED_FLOOR)).collect();
        (
            Self { family, points: points.select(&support), noise: merged, signal_variance },
            Merge { support, position, share, noise },
        )
    }

    pub fn len(&self) -> usize {
        self.noise.len()
    }

    pub fn space(&self) -> Space {
        Space::of(self.family, &self.points, [])
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix { space: self.space(), points: &self.points, noise: &self.noise }
    }

    /// The size of a solve with this many right-hand sides.
    pub fn workload(&self, columns: usize) -> Workload {
        Workload { rows: self.len(), inputs: self.points.dims(), columns }
    }

    pub fn factor_whole(&self) -> Result<Cholesky> {
        self.matrix().factor(&(0..self.len() as u32).collect::<Vec<_>>())
    }

    /// B − Aα on some rows, in f64 on the host.
    pub fn residual_at(&self, rows: &[u32], rhs: &ArrayRef2<f64>, weights: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        let image = backend::product(
            &*cpu::backend(Precision::F64),
            self.family,
            &self.points.select(rows),
            Term::kernel(&self.points, weights),
        )?;
        let mut residual = select_rows(rhs, rows) - image;
        for (mut residual, &row) in residual.rows_mut().into_iter().zip(rows) {
            residual.scaled_add(-self.noise[row as usize], &weights.row(row as usize));
        }
        Ok(residual)
    }
}

impl Merge {
    /// A line for the report, if any row's noise was raised to the floor.
    pub fn note(&self) -> Option<String> {
        let raised = self.noise.iter().any(|&noise| noise < 0.99 * NOISE_FLOOR);
        raised.then(|| {
            format!(
                "the noise variance was raised to {NOISE_FLOOR:e} of the signal variance, the least that f64 resolves"
            )
        })
    }

    /// The precision-weighted mean of each merged row's values.
    pub fn average(&self, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        let (mut out, mut exact) = (Array2::zeros((self.support.len(), values.ncols())), HashMap::new());
        for (row, own) in values.rows().into_iter().enumerate() {
            out.row_mut(self.position[row] as usize).scaled_add(self.share[row], &own);
            if self.noise[row] == 0.0 {
                let earlier = *exact.entry(self.position[row]).or_insert(row);
                require!(
                    values.row(earlier) == own,
                    "rows {earlier} and {row} (counting from 0) repeat the same inputs with different targets, which zero noise cannot fit; give a positive noise variance, or omit it to have it learned"
                );
            }
        }
        Ok(out)
    }

    /// The sum of each merged row's weights.
    pub fn total(&self, weights: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros((self.support.len(), weights.ncols()));
        self.position.iter().zip(weights.rows()).for_each(|(&i, own)| out.row_mut(i as usize).scaled_add(1.0, &own));
        out
    }

    /// The unmerged system's solution: αᵢ = (bᵢ − b̄)/λᵢ + shareᵢ · ᾱ.
    pub fn expand(&self, rhs: &ArrayRef2<f64>, averaged: &ArrayRef2<f64>, weights: &ArrayRef2<f64>) -> Array2<f64> {
        Array2::from_shape_fn(rhs.dim(), |(row, column)| {
            let merged = (self.position[row] as usize, column);
            (rhs[(row, column)] - averaged[merged]) / self.noise[row].max(NOISE_FLOOR)
                + self.share[row] * weights[merged]
        })
    }
}
