//! The latent variance 1 − kᵀ(K + λI)⁻¹k: exactly, or from a query's neighbours and the samples.
//!
//! Conditioning on the neighbours alone gives an upper bound v. The same prior draw and noise,
//! conditioned on those rows, give a local sample e + δ, where e is the full sample's zero-mean part.
//! e and δ are independent and their variances add up to v. So the estimate is v · Σe² / (Σe² + Σδ²),
//! whose sampling error shrinks with the share that the other rows explain.

use std::sync::OnceLock;

use ndarray::{Array1, Array2, ArrayRef2, Axis, s};
use rayon::prelude::*;

use super::Conditioned;
use crate::backend::{self, Matrix, Term};
use crate::columnwise::{dots, norms};
use crate::dense::{Cholesky, add_product, in_panels};
use crate::error::Result;
use crate::limits;
use crate::points::{Points, ranges};
use crate::report::Precision;
use crate::solver::{Algorithm, Context, DENSE_ROWS, Options, Problem, System};

const NEIGHBOURS: usize = 256;
/// Fewer samples than this could make the estimate far too small, so the bound stands in for those that lack.
const LEAST_SAMPLES: usize = 32;
/// Up to this many rows, many exact variances come sooner from one factorisation than from solves.
const FACTORED_ROWS: usize = 16_384;

/// What variances need beyond the model. Each is made on first use.
#[derive(Default)]
pub(crate) struct Variance {
    factor: OnceLock<Cholesky>,
}

/// A query's neighbours, the weights that it gives them, and its variance given them alone.
struct Local {
    rows: Vec<u32>,
    weights: Array2<f64>,
    variance: f64,
}

impl Variance {
    /// Whether a model of this system always gets exact variances.
    pub fn is_dense(system: &System) -> bool {
        system.len() <= DENSE_ROWS
    }

    fn factor(&self, matrix: Matrix<'_>) -> Result<&Cholesky> {
        // No lock is held while the factor is made, because a waiting thread could be one of its workers.
        if self.factor.get().is_none() {
            let _ = self.factor.set(matrix.factor_whole()?);
        }
        Ok(self.factor.get().expect("set above"))
    }

    /// The whole factor, if that is the way to these many exact variances.
    fn chosen_factor(&self, context: &Context<'_>, system: &System, queries: usize) -> Result<Option<&Cholesky>> {
        let n = system.len();
        let room = || {
            limits::check_memory(
                (n as f64).powi(2),
                &format!("a Cholesky factor of {n} rows"),
                "choose the block solver",
            )
        };
        let dense = match context.options.algorithm {
            _ if Self::is_dense(system) => true,
            Algorithm::Cholesky => self.factor.get().is_some() || room().map(|()| true)?,
            Algorithm::Auto => {
                self.factor.get().is_some() || (n <= FACTORED_ROWS && 100 * queries > n && room().is_ok())
            }
            _ => false,
        };
        dense.then(|| self.factor(context.matrix(system))).transpose()
    }

    fn locals<T: Send>(
        &self,
        context: &Context<'_>,
        system: &System,
        queries: &Points,
        each: impl Fn(usize, Local) -> T + Sync,
    ) -> Result<Vec<T>> {
        let matrix = context.matrix(system);
        let condition = |i| {
            let rows = system.geometry.nearest(queries, i, NEIGHBOURS);
            let kernel = matrix
                .host
                .gram(system.covariance, &queries.slice(i..i + 1), &system.points().select(&rows))
                .reversed_axes();
            let mut weights = kernel.clone();
            matrix.factor(&rows)?.solve(&mut weights);
            Ok(each(i, Local { variance: (1.0 - dots(&kernel, &weights)[0]).clamp(0.0, 1.0), rows, weights }))
        };
        (0..queries.len()).into_par_iter().map(condition).collect()
    }

    /// The estimate, from [`super::Functions::parts`] at the queries.
    pub fn estimate(
        &self,
        context: &Context<'_>,
        model: &Conditioned,
        queries: &Points,
        parts: &ArrayRef2<f64>,
        prior: &ArrayRef2<f64>,
    ) -> Result<Array1<f64>> {
        let columns = model.functions.columns();
        let scale = |i: usize, local: Local| {
            let mut gap = &prior.row(i) - &parts.row(i);
            local
                .rows
                .iter()
                .zip(&local.weights)
                .for_each(|(&row, &weight)| gap.scaled_add(weight, &model.rhs.row(row as usize)));
            let [own, rest] = [parts.row(i), gap.view()]
                .map(|values| values.iter().skip(columns.outputs).map(|value| value * value).sum::<f64>());
            let own = own + LEAST_SAMPLES.saturating_sub(columns.draws) as f64 * local.variance;
            if own > 0.0 { local.variance * own / (own + rest) } else { local.variance }
        };
        self.locals(context, &model.functions.system, queries, scale).map(Array1::from)
    }

    /// Exact variances. `total` is the number of queries that the caller will ask for in all.
    pub fn exact(&self, context: &Context<'_>, system: &System, queries: &Points, total: usize) -> Result<Array1<f64>> {
        let mut explained = Array1::zeros(queries.len());
        if let Some(factor) = self.chosen_factor(context, system, total)? {
            let matrix = context.matrix(system);
            let panel = |rows: &[u32]| {
                let whitened = whiten(factor, matrix, &queries.select(rows));
                dots(&whitened, &whitened).insert_axis(Axis(1))
            };
            explained = in_panels((queries.len(), 1), panel).remove_axis(Axis(1));
        } else {
            for rows in ranges(queries.len(), ((1 << 23) / system.len()).clamp(16, 256)) {
                let (weights, image) = self.solve(context, system, &queries.slice(rows.clone()))?;
                explained.slice_mut(s![rows]).assign(&dots(&weights, &image));
            }
        }
        Ok(explained.mapv(|explained: f64| (1.0 - explained).clamp(0.0, 1.0)))
    }

    /// The exact joint covariance.
    pub fn covariance(&self, context: &Context<'_>, system: &System, queries: &Points) -> Result<Array2<f64>> {
        let n = system.len() as f64;
        let q = queries.len() as f64;
        limits::check_memory(
            3.0 * q * q + 2.0 * n * q,
            "this joint covariance",
            "ask for fewer queries, or use samples",
        )?;
        let mut covariance = context.engine.host().gram(system.covariance, queries, queries);
        if let Some(factor) = self.chosen_factor(context, system, queries.len())? {
            let whitened = whiten(factor, context.matrix(system), queries);
            add_product(&mut covariance, -1.0, &whitened.t(), &whitened);
        } else {
            let (weights, image) = self.solve(context, system, queries)?;
            add_product(&mut covariance, -1.0, &weights.t(), &image);
        }
        covariance = 0.5 * (&covariance + &covariance.t());
        covariance.diag_mut().mapv_inplace(|variance| variance.clamp(0.0, 1.0));
        Ok(covariance)
    }

    /// W ≈ A⁻¹k and 2k − AW. Their product errs by rᵀA⁻¹r, which is of second order in the residual.
    fn solve(&self, context: &Context<'_>, system: &System, queries: &Points) -> Result<(Array2<f64>, Array2<f64>)> {
        context.check_memory(system.workload(queries.len()))?;
        let matrix = context.matrix(system);
        let mut kernel = matrix.against(queries);
        // That error is at most ‖r‖²/λ, which this keeps under 1% of the neighbours' bound.
        let allowed = self.locals(context, system, queries, |_, local| {
            0.1 * (local.variance * matrix.noise_at(&local.rows).into_iter().fold(1.0, f64::min)).sqrt()
        })?;
        let needed =
            allowed.iter().zip(&norms(&kernel)).map(|(allowed, norm)| allowed / norm).fold(1e-3, f64::min).max(1e-7);
        let options = Options {
            tolerance: context.options.tolerance.or(Some(needed)),
            best_effort: false,
            ..context.options.auxiliary()
        };
        let (weights, _) = Context { options: &options, ..*context }.solve(&Problem::new(system, &kernel), None)?;
        let term = Term::kernel(system.points(), &weights);
        let image = context
            .engine
            .run(Precision::F64, |backend| backend::product(backend, system.covariance, system.points(), term))?;
        kernel.zip_mut_with(&image, |kernel, image| *kernel = 2.0 * *kernel - image);
        matrix.add_noise(&mut kernel, -1.0, &weights);
        Ok((weights, kernel))
    }
}

/// L⁻¹K(X, queries).
fn whiten(factor: &Cholesky, matrix: Matrix<'_>, queries: &Points) -> Array2<f64> {
    let mut kernel = matrix.against(queries);
    factor.whiten(&mut kernel);
    kernel
}
