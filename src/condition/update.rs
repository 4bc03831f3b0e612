//! Adding a few rows to a solved model, for far less than a solve of all its columns.
//!
//! The earlier weights leave a residual r on the changed rows J alone. So with U = A⁻¹[:, J], every column's
//! new weights are α + U r_J. U comes from a dense factor of the earlier rows, or from one small solve.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2};

use super::Exactness;
use crate::columnwise::{largest, norms, ratios};
use crate::dense::{Cholesky, add_product};
use crate::error::Result;
use crate::points::place_rows;
use crate::report::{Precision, Report};
use crate::solver::{Algorithm, Context, Options, Problem};

/// Rows that may border a dense factor before it is made again.
const BORDER_ROWS: usize = 64;
/// The residual that the small solve may leave, as a share of a row's typical error when it is left out.
const SHARE: f64 = 0.05;
/// Once updates have raised [`Report::estimated_gap`] above this, the mean's column is solved again.
const MOST_GAP: f64 = 0.009;

/// A dense factor of some of a model's rows.
#[derive(Clone)]
pub(super) struct Base {
    pub factor: Arc<Cholesky>,
    /// The data row for each row of the factor.
    pub support: Arc<[u32]>,
}

pub(super) struct Increment<'a> {
    pub context: &'a Context<'a>,
    pub problem: &'a Problem<'a>,
    /// The system's rows that are new, or have merged with a new one.
    pub changed: &'a [u32],
    /// The report on the earlier weights.
    pub earlier: &'a Report,
}

impl Increment<'_> {
    /// The residual r_J on the changed rows.
    fn residual(&self, weights: &Array2<f64>) -> Result<Array2<f64>> {
        self.context.matrix(self.problem.system).residual_at(self.changed, self.problem.rhs, weights)
    }

    /// Updates `weights` by bordering a Cholesky factor of the system's `inner` rows, and returns the report and log
    /// |A|. Returns `None` if the border is too large, an inner row has changed or the result is inaccurate. `weights`
    /// may then have been modified.
    pub fn border(&self, factor: &Cholesky, inner: &[u32], weights: &mut Array2<f64>) -> Result<Option<(Report, f64)>> {
        let Problem { system, rhs, columns, .. } = *self.problem;
        let matrix = self.context.matrix(system);
        let mut is_inner = vec![false; system.len()];
        inner.iter().for_each(|&row| is_inner[row as usize] = true);
        let outer: Vec<u32> = (0..system.len() as u32).filter(|&row| !is_inner[row as usize]).collect();
        if outer.len() > BORDER_ROWS || self.changed.iter().any(|&row| is_inner[row as usize]) {
            return Ok(None);
        }
        let points = matrix.points.select(&outer);
        let mut border = matrix.host.gram(system.covariance, &points, &matrix.points.select(inner)).reversed_axes();
        factor.whiten(&mut border);
        let mut corner = matrix.host.noisy_gram(system.covariance, &points, matrix.noise_at(&outer));
        add_product(&mut corner, -1.0, &border.t(), &border);
        let Some(corner) = Cholesky::new(corner) else { return Ok(None) };

        let mut on_outer =
            Array2::from_shape_fn((outer.len(), self.changed.len()), |(i, j)| f64::from(outer[i] == self.changed[j]));
        corner.solve(&mut on_outer);
        let mut on_inner = Array2::zeros((inner.len(), self.changed.len()));
        add_product(&mut on_inner, -1.0, &border, &on_outer);
        factor.whiten_transposed(&mut on_inner);
        let mut inverse = Array2::zeros((system.len(), self.changed.len()));
        place_rows(&on_outer, &outer, &mut inverse);
        place_rows(&on_inner, inner, &mut inverse);
        let residual = self.residual(weights)?;
        add_product(weights, 1.0, &inverse, &residual);
        let report = self.context.check_densely(
            system,
            &columns.outputs_of(rhs),
            &columns.outputs_of(weights),
            columns.outputs,
        )?;
        Ok(report.converged().then(|| (report, factor.log_determinant() + corner.log_determinant())))
    }

    /// Updates `weights` by an iterative solve for U, whose residual adds to the earlier one. Returns `None` if that
    /// would save no time or does not converge, or if the user set solver options.
    pub fn correct(&self, weights: &mut Array2<f64>) -> Result<Option<Report>> {
        let precision = self.earlier.precision;
        let Problem { system, rhs, columns, .. } = *self.problem;
        let given = self.context.options;
        let plain = Options { algorithm: given.algorithm, best_effort: given.best_effort, ..Options::default() };
        if *given != plain || given.algorithm != Algorithm::Auto || 4 * self.changed.len() > columns.draws {
            return Ok(None);
        }
        let residual = self.residual(weights)?;
        let rms = |values: ArrayView2<'_, f64>| values.pow2().mean().unwrap_or(0.0).sqrt();
        // A draw's weights have the covariance A⁻¹, which gives the variance of a row given the others.
        let variance = rms(columns.draws_of(weights)).powi(-2);
        let relative_residual = |residual: ArrayView2<'_, f64>, weights| {
            (self.changed.len() as f64).sqrt() * rms(residual) / (variance * rms(weights))
        };
        let of_outputs = relative_residual(columns.outputs_of(&residual), columns.outputs_of(weights));
        let of_draws = relative_residual(columns.draws_of(&residual), columns.draws_of(weights));
        let tolerance = (SHARE / of_outputs.max(of_draws).max(1.0)).max(1e-7);
        let needs_f64 = precision == Precision::F64 && self.earlier.tree_error.is_none();
        let options = Options { precision: needs_f64.then_some(precision), best_effort: true, ..plain };
        let units = Array2::from_shape_fn((system.len(), self.changed.len()), |(i, j)| {
            f64::from(i == self.changed[j] as usize)
        });
        let small = Context { options: &Options { tolerance: Some(tolerance), ..options.clone() }, ..*self.context };
        let (inverse, first) = small.solve(&Problem::new(system, &units), None)?;
        if !first.converged() {
            return Ok(None);
        }
        add_product(weights, 1.0, &inverse, &residual);

        let precision = precision.wider(first.precision);
        let gap = self
            .earlier
            .estimated_gap
            .map(|gap| gap.hypot(2.0 * first.residual * of_outputs / (system.len() as f64).sqrt()));
        if gap.is_some_and(|gap| gap <= MOST_GAP) {
            let added = first.residual * largest(&ratios(&norms(&residual), &norms(rhs))).1;
            let Report { residual, tolerance, .. } = *self.earlier;
            return Ok(Some(Report {
                residual: residual.hypot(added),
                tolerance: tolerance.hypot(added),
                estimated_gap: gap,
                precision,
                tree_error: Exactness::of(self.earlier).with(Exactness::of(&first)).tree_error,
                ..first
            }));
        }
        let outputs = columns.outputs_of(rhs);
        let problem = Problem::new(system, &outputs);
        let start = columns.outputs_of(weights).to_owned();
        let (finished, report) = Context { options: &options, ..*self.context }.solve(&problem, Some(start))?;
        columns.outputs_mut(weights).assign(&finished);
        let precision = precision.wider(report.precision);
        Ok(report.converged().then_some(Report { passes: first.passes + report.passes, precision, ..report }))
    }
}
