//! Exact variances and covariances, from a dense factor or from a solve for each query.

use std::sync::Arc;

use ndarray::{Array1, Array2};
use rayon::prelude::*;

use super::local::NEIGHBOURS;
use crate::backend::{self, Matrix, Term};
use crate::columnwise::{dots, norms};
use crate::dense::{Cholesky, DENSE_ROWS, add_product};
use crate::error::Result;
use crate::limits;
use crate::points::{Points, ranges};
use crate::progress::Stage;
use crate::report::{Precision, Report};
use crate::solver::{Algorithm, Context, FACTORED_ROWS, Options, Problem, System};

/// Whether a model of this system always gets exact variances.
pub(crate) fn is_exact(system: &System) -> bool {
    is_dense(system) || system.sequence.get().is_some()
}

/// Whether a dense factor of the system costs little.
pub(crate) fn is_dense(system: &System) -> bool {
    system.len() <= DENSE_ROWS || system.embedding.structure.has_derivatives()
}

/// Whether a factor of the whole system is within reach.
pub(crate) fn is_factorable(system: &System) -> bool {
    system.len() <= FACTORED_ROWS && limits::has_room((system.len() as f64).powi(2))
}

/// The dense Cholesky factor, unless iterative solves are to be used for this many queries.
pub(super) fn chosen_factor(context: &Context<'_>, system: &System, queries: usize) -> Result<Option<Arc<Cholesky>>> {
    let n = system.len();
    let held = system.factor.get().is_some();
    let dense = match context.options.algorithm {
        _ if is_dense(system) => true,
        Algorithm::Cholesky if !held => {
            let job = format!("a Cholesky factor of {n} rows");
            limits::check_memory((n as f64).powi(2), &job, "choose the block solver").map(|()| true)?
        }
        Algorithm::Auto | Algorithm::Cholesky => held || (100 * queries > n && is_factorable(system)),
        Algorithm::Block
        | Algorithm::Sdd
        | Algorithm::Cg
        | Algorithm::Tree
        | Algorithm::Kronecker
        | Algorithm::StateSpace => false,
    };
    dense.then(|| context.factor(system, Stage::Evaluating, true)).transpose()
}

pub(super) fn from_factor(factor: &Cholesky, matrix: Matrix<'_>, queries: &Points) -> Array1<f64> {
    let piece = |rows: std::ops::Range<usize>| {
        let mut kernel = matrix.host.gram(matrix.space.covariance, &queries.slice(rows.clone()), matrix.points);
        factor.whiten_rows(&mut kernel);
        rows.zip(kernel.rows())
            .map(|(i, row)| matrix.space.covariance.left(queries, i, row.dot(&row)))
            .collect::<Vec<_>>()
    };
    let pieces: Vec<_> = ranges(queries.len(), 32).collect();
    pieces.into_par_iter().map(piece).collect::<Vec<_>>().into_iter().flatten().collect()
}

/// Exact variances. `total` is the number of queries that the caller will ask for in all.
pub(crate) fn exact(context: &Context<'_>, system: &System, queries: &Points, total: usize) -> Result<Array1<f64>> {
    if let Some(filter) = system.filter() {
        let explained = filter.explained(&queries.coordinates).into_iter().enumerate();
        return Ok(explained.map(|(i, explained)| system.covariance.left(queries, i, explained)).collect());
    }
    if let Some(factor) = chosen_factor(context, system, total)? {
        return Ok(from_factor(&factor, context.matrix(system), queries));
    }
    let mut variances = Array1::zeros(queries.len());
    for rows in ranges(queries.len(), ((1 << 23) / system.len()).clamp(16, 256)) {
        let (weights, image) = solve(context, system, &queries.slice(rows.clone()))?;
        rows.zip(dots(&weights, &image))
            .for_each(|(i, explained)| variances[i] = system.covariance.left(queries, i, explained));
    }
    Ok(variances)
}

/// A⁻¹k for each query: rows × queries. `total` is the number of queries that the caller will ask for in all.
pub(super) fn kriging_weights(
    context: &Context<'_>,
    system: &System,
    queries: &Points,
    total: usize,
) -> Result<Array2<f64>> {
    if let Some(filter) = system.filter() {
        return Ok(filter.solve(&context.matrix(system).against(queries)));
    }
    let Some(factor) = chosen_factor(context, system, total)? else { return Ok(solve(context, system, queries)?.0) };
    let mut weights = context.matrix(system).against(queries);
    factor.solve(&mut weights);
    Ok(weights)
}

/// The exact joint covariance.
pub(crate) fn covariance(context: &Context<'_>, system: &System, queries: &Points) -> Result<Array2<f64>> {
    let n = system.len() as f64;
    let q = queries.len() as f64;
    limits::check_memory(3.0 * q * q + 2.0 * n * q, "this joint covariance", "ask for fewer queries, or use samples")?;
    let mut covariance = context.engine.host().gram(system.covariance, queries, queries);
    if let Some(filter) = system.filter() {
        let whitened = filter.whiten(filter.innovations(&context.matrix(system).against(queries)));
        add_product(&mut covariance, -1.0, &whitened.t(), &whitened);
    } else if let Some(factor) = chosen_factor(context, system, queries.len())? {
        let mut whitened = context.matrix(system).against(queries);
        factor.whiten(&mut whitened);
        add_product(&mut covariance, -1.0, &whitened.t(), &whitened);
    } else {
        let (weights, image) = solve(context, system, queries)?;
        add_product(&mut covariance, -1.0, &weights.t(), &image);
    }
    covariance = 0.5 * (&covariance + &covariance.t());
    covariance
        .diag_mut()
        .zip_mut_with(&system.covariance.variances(queries), |variance, &prior| *variance = variance.clamp(0.0, prior));
    Ok(covariance)
}

/// W ≈ A⁻¹k and 2k − AW. Their product errs by rᵀA⁻¹r, which is of second order in the residual.
fn solve(context: &Context<'_>, system: &System, queries: &Points) -> Result<(Array2<f64>, Array2<f64>)> {
    context.check_memory(system.points(), system.len(), queries.len())?;
    let matrix = context.matrix(system);
    let mut kernel = matrix.against(queries);
    // That error is at most ‖r‖²/λ, which this keeps under 1% of the neighbours' bound.
    let index = system.geometry.index();
    let allowed = |i| {
        let rows = index.nearest(queries, i, NEIGHBOURS);
        let noise = matrix.noise_at(&rows).into_iter().fold(1.0, f64::min);
        Ok(0.1 * (matrix.condition(queries, i, &rows)?.variance * noise).sqrt())
    };
    let allowed: Vec<f64> = (0..queries.len()).into_par_iter().map(allowed).collect::<Result<_>>()?;
    let needed =
        allowed.iter().zip(&norms(&kernel)).map(|(allowed, norm)| allowed / norm).fold(1e-3, f64::min).max(1e-7);
    let options = Options {
        tolerance: context.options.tolerance.or(Some(needed)),
        best_effort: false,
        ..context.options.auxiliary()
    };
    let (weights, report) = Context { options: &options, ..*context }.solve(&Problem::new(system, &kernel), None)?;
    let image = image(context, system, &weights, &report)?;
    kernel.zip_mut_with(&image, |kernel, image| *kernel = 2.0 * *kernel - image);
    matrix.add_noise(&mut kernel, -1.0, &weights);
    Ok((weights, kernel))
}

/// K times the weights, by the product that the solve of this report used.
pub(super) fn image(
    context: &Context<'_>,
    system: &System,
    weights: &Array2<f64>,
    report: &Report,
) -> Result<Array2<f64>> {
    let (engine, term) = (context.engine, Term::kernel(system.points(), weights));
    if let Some(tree) = report.tree_error.and_then(|error| system.tree(engine, error, f64::INFINITY)) {
        return tree.once(engine, system.points(), term);
    }
    let Some(kronecker) = system.kronecker() else {
        return engine
            .run(Precision::F64, |backend| backend::product(backend, system.covariance, system.points(), term));
    };
    let mut image = Array2::zeros(weights.dim());
    kronecker.add_image(engine, (1.0, weights), &mut image, &mut || context.check_cancelled()).map(|()| image)
}
