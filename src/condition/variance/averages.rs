//! The posterior of weighted sums aᵀf over groups of queries, as in block kriging.
//!
//! With k̄ = K(X, queries) a and w = A⁻¹k̄, the mean is wᵀb and the variance aᵀKa − wᵀk̄. A trend adds to both. The variance
//! of a wide average is a tiny difference, so an iterative solve is used in forms whose error is of second order.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView1, Axis, aview1, s};
use rayon::prelude::*;

use super::exact::{chosen_factor, image};
use crate::backend::Term;
use crate::columnwise::dots;
use crate::condition::Conditioned;
use crate::error::Result;
use crate::points::{Points, ranges};
use crate::progress::{Progress, Stage};
use crate::solver::{Context, Options, Problem, System, tolerance_of_forms};

/// An iterative solve is made ten times as accurate until no variance changes by this share.
const SETTLED: f64 = 0.02;
const LEAST_TOLERANCE: f64 = 1e-9;

pub(crate) struct WeightedSums<'a> {
    /// Embedded, with each group's rows together.
    pub points: &'a Points,
    pub weights: &'a [f64],
    pub groups: &'a [Range<usize>],
}

/// One for each group, in units of σ.
#[derive(Default)]
pub(crate) struct Moments {
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
    /// The largest relative error that a solve may have left in a std.
    pub error: f64,
}

/// W ≈ A⁻¹k̄, the residual k̄ − AW, and the error of the stds that follow from them and from the `prior` variances.
fn solve(
    context: &Context<'_>,
    system: &System,
    kernel: &Array2<f64>,
    prior: &Array1<f64>,
    total: usize,
) -> Result<(Array2<f64>, Array2<f64>, f64)> {
    let exactly = |weights| Ok((weights, Array2::zeros(kernel.dim()), 0.0));
    if let Some(filter) = system.filter() {
        return exactly(filter.solve(kernel));
    }
    if let Some(factor) = chosen_factor(context, system, total)? {
        let mut weights = kernel.clone();
        factor.solve(&mut weights);
        return exactly(weights);
    }
    context.check_memory(system.points(), system.len(), kernel.ncols())?;
    let mut tolerance = tolerance_of_forms(context, system)?;
    let (mut start, mut earlier) = (None, Array1::from_elem(prior.len(), f64::INFINITY));
    loop {
        // The change from one round to the next shows what a solve that stalls has left.
        let options =
            Options { tolerance: Some(tolerance), best_effort: start.is_some(), ..context.options.auxiliary() };
        let (weights, report) =
            Context { options: &options, ..*context }.solve(&Problem::new(system, kernel), start)?;
        let mut residual = kernel - image(context, system, &weights, &report)?;
        context.matrix(system).add_noise(&mut residual, -1.0, &weights);
        let variances = prior - dots(&weights, kernel) - dots(&weights, &residual);
        let change = ((&earlier - &variances) / &variances).fold(0.0, |most: f64, change| most.max(change.abs()));
        if change < SETTLED || tolerance < LEAST_TOLERANCE || (!report.converged() && change.is_finite()) {
            return Ok((weights, residual, 0.5 * change.min(2.0)));
        }
        (tolerance, start, earlier) = (0.1 * tolerance, Some(weights), variances);
    }
}

impl WeightedSums<'_> {
    /// The kernel values that the groups' prior variances take.
    pub fn pairs(&self) -> f64 {
        self.groups.iter().map(|rows| (rows.len() as f64).powi(2)).sum()
    }

    /// Each group's weighted sum of the trend, and of its factor.
    fn of_trend(&self, context: &Context<'_>, model: &Conditioned) -> Result<(Array1<f64>, Array2<f64>)> {
        let functions = &model.functions;
        let mut levels = Array1::zeros(self.groups.len());
        let Some((trend, coefficients)) = &functions.trend else {
            return Ok((levels, Array2::zeros((self.groups.len(), 0))));
        };
        let mut factors = Array2::zeros((self.groups.len(), trend.basis.len()));
        for rows in ranges(self.points.len(), functions.chunk_rows(context.engine)) {
            context.check_cancelled()?;
            let points = self.points.slice(rows.clone());
            let level = trend.basis.times(&points, &coefficients.slice(s![.., ..1]));
            let factor = functions.trend_factor(context.engine, &points)?;
            for (i, row) in rows.enumerate() {
                let group = self.groups.partition_point(|rows| rows.end <= row);
                levels[group] += self.weights[row] * level[(i, 0)];
                factors.row_mut(group).scaled_add(self.weights[row], &factor.row(i));
            }
        }
        Ok((levels, factors))
    }

    /// The exact moments. A large model takes a solve with a column for each group.
    pub fn moments(&self, context: &Context<'_>, model: &Conditioned) -> Result<Moments> {
        let functions = &model.functions;
        let system = &*functions.system;
        let matrix = context.matrix(system);
        let mut targets = model.rhs.column(0).to_owned();
        if let Some((trend, coefficients)) = &functions.trend {
            targets -= &trend.basis.times(system.points(), &coefficients.slice(s![.., ..1])).column(0);
        }
        let (levels, factors) = self.of_trend(context, model)?;
        let of_group = |rows: &Range<usize>| {
            let (points, weights) = (self.points.slice(rows.clone()), aview1(&self.weights[rows.clone()]));
            let column = weights.insert_axis(Axis(1));
            let term = Term::kernel(&points, &column);
            Ok((matrix.image(&points, term)?.column(0).dot(&weights), matrix.image(system.points(), term)?))
        };
        let mut out = Moments::default();
        for some in ranges(self.groups.len(), ((1 << 24) / system.len()).clamp(8, 256)) {
            context.observer.tell(&Progress::new(Stage::Evaluating, some.start as f64 / self.groups.len() as f64))?;
            let (prior, columns): (Vec<f64>, Vec<Array2<f64>>) =
                self.groups[some.clone()].par_iter().map(of_group).collect::<Result<_>>()?;
            let kernel = Array2::from_shape_fn((system.len(), columns.len()), |(row, group)| columns[group][(row, 0)]);
            let prior = Array1::from(prior);
            let (weights, residual, error) = solve(context, system, &kernel, &prior, self.groups.len())?;
            let variances = prior - dots(&weights, &kernel) - dots(&weights, &residual);
            let means = targets.dot(&weights) + functions.weights.column(0).dot(&residual);
            let square = |row: ArrayView1<'_, f64>| row.dot(&row);
            out.means.extend(some.clone().zip(means).map(|(group, mean)| mean + levels[group]));
            out.variances.extend(some.zip(variances).map(|(group, left)| left.max(0.0) + square(factors.row(group))));
            out.error = out.error.max(error);
        }
        Ok(out)
    }
}
