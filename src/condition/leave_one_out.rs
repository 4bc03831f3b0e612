//! Leave-one-out prediction of each merged row. With P = A⁻¹, the row's error is αᵢ/Pᵢᵢ and its variance 1/Pᵢᵢ.
//!
//! For a large model, Pᵢᵢ is estimated as the variance of the samples' weights on row i. Conditioning on the row's
//! neighbours gives most of it exactly, so only the remainder is sampled. A trend subtracts U G⁻¹ Uᵀ from P.

use ndarray::{Array1, Array2, s};
use rayon::prelude::*;

use super::variance::{GOOD_ERROR, is_dense, is_factorable};
use super::{Conditioned, row_squares};
use crate::dense::multiply;
use crate::error::{Result, require};
use crate::points::ranges;
use crate::progress::{Progress, Stage};
use crate::random::{Stream, subset};
use crate::report::Precision;
use crate::solver::Context;

/// The neighbourhood sizes that are tried in turn, counting the row itself.
const BLOCKS: [usize; 2] = [64, 256];
const PROBES: usize = 128;

/// A⁻¹'s diagonal on these rows, and the sum of its squared relative errors.
fn estimate(context: &Context<'_>, model: &Conditioned, rows: &[u32], block: usize) -> Result<(Vec<f64>, f64)> {
    let functions = &model.functions;
    let system = &functions.system;
    let draws = functions.columns().draw_range();
    let index = system.geometry.index();
    let others = |&row: &u32| {
        let mut near = index.nearest(system.points(), row as usize, block);
        near.remove(near.binary_search(&row).unwrap_or(0));
        near
    };
    let near: Vec<Vec<u32>> = rows.par_iter().map(others).collect();
    let points = system.points().select(rows);
    let found =
        context.engine.run(Precision::F64, |backend| backend.condition(context.matrix(system), &points, &near))?;
    let mut weights: Array2<f64> = crate::points::select_rows(&functions.weights, rows);
    if let Some((trend, coefficients)) = &functions.trend {
        weights += &multiply(&crate::points::select_rows(&trend.weights, rows), &trend.whiten(coefficients));
    }
    let mut squared_error = 0.0;
    let each = rows.iter().zip(&near).zip(&found).zip(weights.rows()).map(|(((&row, near), local), weights)| {
        let variance = local.variance + system.noise[row as usize];
        let mut errors = model.rhs.row(row as usize).to_owned();
        near.iter()
            .zip(&local.weights)
            .for_each(|(&other, &weight)| errors.scaled_add(-weight, &model.rhs.row(other as usize)));
        let rest = (errors / variance - weights).slice(s![draws.clone()]).pow2().sum() / draws.len() as f64;
        squared_error += 2.0 * (rest / (variance.recip() + rest)).powi(2) / draws.len() as f64;
        variance.recip() + rest
    });
    Ok((each.collect(), squared_error))
}

/// P's diagonal, and its estimated RMS relative error.
pub(crate) fn precisions(context: &Context<'_>, model: &Conditioned) -> Result<(Array1<f64>, f64)> {
    let functions = &model.functions;
    let system = &functions.system;
    let n = system.len();
    let mut best = (0, f64::INFINITY);
    if !is_dense(system) && functions.draws() > 0 {
        let probes = subset(&mut Stream::Probes.generator(context.seed, 0), n, PROBES);
        for block in BLOCKS {
            if best.1 > 0.5 * GOOD_ERROR {
                best = (block, (estimate(context, model, &probes, block)?.1 / PROBES as f64).sqrt());
            }
        }
    }
    let on_progress = &mut |share| context.observer.tell(&Progress::new(Stage::Evaluating, share));
    let mut diagonal = Vec::with_capacity(n);
    let mut squared_error = 0.0;
    if is_dense(system) || (best.1 > GOOD_ERROR && is_factorable(system)) {
        diagonal = context.factor(system, Stage::Evaluating, true)?.inverse_diagonal(on_progress)?;
    } else {
        require!(
            functions.draws() > 0,
            "this model kept no samples, which leaving out each of so many rows needs; fit it with samples, or validate by folds"
        );
        for rows in ranges(n, 1024) {
            on_progress(rows.start as f64 / n as f64)?;
            let (found, error) = estimate(context, model, &Vec::from_iter(rows.map(|row| row as u32)), best.0)?;
            diagonal.extend(found);
            squared_error += error;
        }
    }
    let mut diagonal = Array1::from(diagonal);
    functions.trend.iter().for_each(|trend| diagonal -= &row_squares(&trend.0.weights));
    Ok((diagonal, (squared_error / n as f64).sqrt()))
}
