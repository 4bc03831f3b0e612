//! A system's matrix, as the back ends see it.

use ndarray::{Array2, ArrayRef2};

use super::{Host, Space, Term};
use crate::dense::Cholesky;
use crate::error::{Error, Result};
use crate::points::{Points, select_rows};

/// A = K + diag(λ).
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub space: Space,
    pub points: &'a Points,
    pub noise: &'a [f64],
    pub host: Host,
}

impl Matrix<'_> {
    pub fn noise_at(&self, rows: &[u32]) -> Vec<f64> {
        rows.iter().map(|&row| self.noise[row as usize]).collect()
    }

    pub fn len(&self) -> usize {
        self.noise.len()
    }

    pub fn factor_whole(&self) -> Result<Cholesky> {
        self.factor(&(0..self.len() as u32).collect::<Vec<_>>())
    }

    /// The factor of A on these rows, in f64 on the host.
    pub fn factor(&self, rows: &[u32]) -> Result<Cholesky> {
        let singular = "the kernel matrix is singular in f64: the noise variance is too small for so smooth a \
                        kernel; raise it, or choose a rougher kernel";
        let block = self.host.noisy_gram(self.space.covariance, &self.points.select(rows), self.noise_at(rows));
        Cholesky::new(block).ok_or_else(|| Error::InvalidInput(singular.into()))
    }

    /// K(X, others), in f64 on the host.
    pub fn against(&self, others: &Points) -> Array2<f64> {
        self.host.gram(self.space.covariance, self.points, others)
    }

    /// K(points, sources) · weights, in f64 on the host.
    pub fn image(&self, points: &Points, term: Term<'_>) -> Result<Array2<f64>> {
        super::product(&*self.host.backend(), self.space.covariance, points, term)
    }

    /// B − A · weights on some rows, in f64 on the host.
    pub fn residual_at(&self, rows: &[u32], rhs: &ArrayRef2<f64>, weights: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        let image = self.image(&self.points.select(rows), Term::kernel(self.points, weights))?;
        let mut residual = select_rows(rhs, rows) - image;
        for (mut residual, &row) in residual.rows_mut().into_iter().zip(rows) {
            residual.scaled_add(-self.noise[row as usize], &weights.row(row as usize));
        }
        Ok(residual)
    }

    /// out += scale · diag(λ) · values.
    pub fn add_noise(&self, out: &mut ArrayRef2<f64>, scale: f64, values: &ArrayRef2<f64>) {
        for ((mut out, values), noise) in out.rows_mut().into_iter().zip(values.rows()).zip(self.noise) {
            out.scaled_add(scale * noise, &values);
        }
    }
}
