//! A system's matrix, as the back ends see it.

use ndarray::{Array1, Array2, ArrayRef2, Axis, Zip, s};
use rayon::prelude::*;

use super::{Host, Space, Term};
use crate::columnwise::in_runs;
use crate::dense::{Cholesky, OnProgress};
use crate::error::{Error, Result, invalid};
use crate::kernel::Covariance;
use crate::points::{Points, ranges, select_rows, subranges};
use crate::report::Precision;

/// A = K + diag(λ).
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub space: Space,
    pub points: &'a Points,
    pub noise: &'a [f64],
    pub host: Host,
}

/// The prediction at a query from a subset of the rows: its kriging weights and its latent variance.
pub(crate) struct Local {
    pub weights: Array1<f64>,
    pub variance: f64,
}

/// A query's nearest rows, and the prediction from them.
pub(crate) struct Neighbourhood {
    pub rows: Vec<u32>,
    pub local: Local,
}

pub(crate) fn singular() -> Error {
    let cause = "the kernel matrix is singular in f64: the noise variance is too small for so smooth a kernel";
    invalid!("{cause}; raise it, or choose a rougher kernel")
}

impl<'a> Matrix<'a> {
    pub fn new(covariance: Covariance, points: &'a Points, noise: &'a [f64], host: Host) -> Self {
        Self { space: Space::of(covariance, points, []), points, noise, host }
    }

    pub fn noise_at(&self, rows: &[u32]) -> Vec<f64> {
        rows.iter().map(|&row| self.noise[row as usize]).collect()
    }

    pub fn len(&self) -> usize {
        self.noise.len()
    }

    /// The factor of all of A, in f64 on the host.
    pub fn factor_whole(&self, on_progress: &mut OnProgress<'_>) -> Result<Cholesky> {
        const ROWS: usize = 128;
        let n = self.len();
        let mut whole = Array2::zeros((n, n));
        let mut panels: Vec<_> = whole.axis_chunks_iter_mut(Axis(0), ROWS).zip(ranges(n, ROWS)).collect();
        for some in panels.chunks_mut(4 * rayon::current_num_threads()) {
            on_progress(0.0)?;
            some.par_iter_mut().for_each(|(panel, rows)| {
                let part = self.points.slice(rows.clone());
                for columns in subranges(rows.start..n, 4 * ROWS) {
                    let values = self.host.gram(self.space.covariance, &part, &self.points.slice(columns.clone()));
                    panel.slice_mut(s![.., columns]).assign(&values);
                }
            });
        }
        whole.diag_mut().scaled_add(1.0, &ndarray::aview1(self.noise));
        Cholesky::with_progress(whole, on_progress)?.ok_or_else(singular)
    }

    /// The factor of A on these rows, in f64 on the host.
    pub fn factor(&self, rows: &[u32]) -> Result<Cholesky> {
        let block = self.host.noisy_gram(self.space.covariance, &self.points.select(rows), self.noise_at(rows));
        Cholesky::new(block).ok_or_else(singular)
    }

    /// Conditions point `i` of the queries on these rows alone, in f64 on the host.
    pub fn condition(&self, queries: &Points, i: usize, rows: &[u32]) -> Result<Local> {
        let kernel = self.host.gram(self.space.covariance, &queries.slice(i..i + 1), &self.points.select(rows));
        let mut weights = kernel.t().to_owned();
        self.factor(rows)?.solve(&mut weights);
        let weights = weights.remove_axis(Axis(1));
        Ok(Local { variance: self.space.covariance.left(queries, i, kernel.row(0).dot(&weights)), weights })
    }

    /// K(X, others), in f64 on the host.
    pub fn against(&self, others: &Points) -> Array2<f64> {
        self.host.gram(self.space.covariance, self.points, others)
    }

    /// K(points, sources) · weights, in f64 on the host.
    pub fn image(&self, points: &Points, term: Term<'_>) -> Result<Array2<f64>> {
        super::product(&*self.host.backend(Precision::F64), self.space.covariance, points, term)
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
        in_runs(out, |rows, out| {
            let noise = ndarray::aview1(&self.noise[rows.clone()]).insert_axis(Axis(1));
            let entries = Zip::from(out).and(values.slice(s![rows, ..])).and_broadcast(noise);
            entries.for_each(|out, value, noise| *out += scale * noise * value);
        });
    }
}
