//! Leave-one-out prediction of each merged row. With P = A⁻¹, the row's error is αᵢ/Pᵢᵢ and its variance 1/Pᵢᵢ.
//!
//! For a large model, Pᵢᵢ is estimated as the variance of the samples' weights on row i. Conditioning on the row's
//! neighbours gives most of it exactly, so only the remainder is sampled. A trend subtracts U G⁻¹ Uᵀ from P.

use ndarray::{Array1, Array2, s};
use rayon::prelude::*;

use super::variance::{GOOD_ERROR, is_dense, is_exact, is_factorable};
use super::{Conditioned, row_squares};
use crate::backend::{Local, singular};
use crate::dense::{Cholesky, add_product, multiply};
use crate::error::{Result, require};
use crate::hyperparameters::Hyperparameters;
use crate::likelihood::Normal;
use crate::observations::Observations;
use crate::points::{ranges, select_rows};
use crate::progress::{Progress, Stage};
use crate::random::{Stream, subset};
use crate::report::Precision;
use crate::solver::{Context, NOISE_FLOOR, System};

/// The neighbourhood sizes that are tried in turn, counting the row itself.
const BLOCKS: [usize; 2] = [64, 256];
const PROBES: usize = 128;
/// The rows that a large model predicts a left-out group from.
const AROUND_A_GROUP: usize = 192;

/// With fewer samples than this, the neighbours alone give the better estimate for [`of_some`].
const LEAST_DRAWS: usize = 16;

/// For each of these rows, its nearest others, and its prediction from them.
fn from_neighbours(
    context: &Context<'_>,
    system: &System,
    rows: &[u32],
    block: usize,
) -> Result<(Vec<Vec<u32>>, Vec<Local>)> {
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
    Ok((near, found))
}

/// A⁻¹'s diagonal on these rows, and the sum of its squared relative errors.
fn estimate(context: &Context<'_>, model: &Conditioned, rows: &[u32], block: usize) -> Result<(Vec<f64>, f64)> {
    let functions = &model.functions;
    let system = &functions.system;
    let draws = functions.columns().draw_range();
    let (near, found) = from_neighbours(context, system, rows, block)?;
    let mut weights: Array2<f64> = select_rows(&functions.weights, rows);
    if let Some((trend, coefficients)) = &functions.trend {
        weights += &multiply(&select_rows(&trend.weights, rows), &trend.whiten(coefficients));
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
fn precisions(context: &Context<'_>, model: &Conditioned) -> Result<(Array1<f64>, f64)> {
    let functions = &model.functions;
    let system = &functions.system;
    let n = system.len();
    let mut best = (0, f64::INFINITY);
    if !is_exact(system) && functions.draws() > 0 {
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
    if let Some(filter) = system.filter() {
        diagonal.extend(filter.inverse_diagonal());
    } else if is_dense(system) || (best.1 > GOOD_ERROR && is_factorable(system)) {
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

/// A merged row's leave-one-out error and the variance of that, from its entry of P.
fn left_out(model: &Conditioned, row: usize, precision: f64) -> (f64, f64) {
    let variance = precision.max(f64::EPSILON / model.functions.system.noise[row].max(1.0)).recip();
    (model.functions.weights[(row, 0)] * variance, variance)
}

/// The distribution of f at some rows of the data, each without itself. `merged` gives [`left_out`] of the merged row
/// at a place in that list. Such a row is left out as a whole, and then its other observations are put back.
fn cavities(
    (model, data, values): Fitted<'_>,
    rows: impl IntoIterator<Item = usize>,
    merged: impl Fn(usize, usize) -> (f64, f64),
) -> Vec<Normal> {
    let Hyperparameters { signal_variance, noise_variance, prior_mean, .. } = *values;
    let position = model.position(data);
    let noise: Vec<f64> =
        data.noise_or(noise_variance).map(|noise| (noise / signal_variance).max(NOISE_FLOOR)).collect();
    let targets = (&ndarray::aview1(&data.y) - prior_mean) / signal_variance.sqrt();
    let mut groups = vec![(0.0, 0.0); model.support.len()];
    for row in 0..data.len() {
        let group = &mut groups[position[row] as usize];
        *group = (group.0 + noise[row].recip(), group.1 + targets[row] / noise[row]);
    }
    let cavity = |(place, row): (usize, usize)| {
        let i = position[row] as usize;
        let (precision, sum) = groups[i];
        let (error, variance) = merged(place, i);
        let mean = sum / precision - error;
        let latent = (variance - model.functions.system.noise[i]).max(0.0);
        let others = (precision - noise[row].recip()).max(0.0);
        let left = latent / (1.0 + latent * others);
        let pull = sum - targets[row] / noise[row] - others * mean;
        Normal { mean: (mean + left * pull) * signal_variance.sqrt() + prior_mean, variance: signal_variance * left }
    };
    rows.into_iter().enumerate().map(cavity).collect()
}

/// A model with the data and the hyperparameters that it was conditioned on.
pub(crate) type Fitted<'a> = (&'a Conditioned, &'a Observations, &'a Hyperparameters);

/// The distribution of f at each row of the data without that row, and the RMS relative error of its precision.
pub(crate) fn of_all(context: &Context<'_>, fitted: Fitted<'_>) -> Result<(Vec<Normal>, f64)> {
    let (precisions, error) = precisions(context, fitted.0)?;
    Ok((cavities(fitted, 0..fitted.1.len(), |_, i| left_out(fitted.0, i, precisions[i])), error))
}

/// The same at some rows, for a small share of a solve's cost. A large model without samples predicts each from its
/// neighbours alone, which is a little worse than the model itself does.
pub(crate) fn of_some(context: &Context<'_>, fitted: Fitted<'_>, rows: &[u32]) -> Result<Vec<Normal>> {
    let (model, data, _) = fitted;
    let functions = &model.functions;
    let system = &functions.system;
    let position = model.position(data);
    let merged = Vec::from_iter(rows.iter().map(|&row| position[row as usize]));
    let from_precisions = |mut precisions: Array1<f64>| {
        functions.trend.iter().for_each(|trend| precisions -= &row_squares(&select_rows(&trend.0.weights, &merged)));
        Vec::from_iter(merged.iter().zip(precisions).map(|(&i, precision)| left_out(model, i as usize, precision)))
    };
    let found = if let Some(filter) = system.filter() {
        from_precisions(merged.iter().map(|&i| filter.inverse_diagonal()[i as usize]).collect())
    } else if let Some(factor) = system.factor.get() {
        let mut units = Array2::zeros((system.len(), merged.len()));
        merged.iter().enumerate().for_each(|(k, &i)| units[(i as usize, k)] = 1.0);
        factor.whiten(&mut units);
        from_precisions(crate::columnwise::dots(&units, &units))
    } else if functions.draws() >= LEAST_DRAWS {
        from_precisions(estimate(context, model, &merged, BLOCKS[0])?.0.into())
    } else {
        let mut targets = model.rhs.column(0).to_owned();
        if let Some((trend, coefficients)) = &functions.trend {
            targets -= &trend.basis.times(system.points(), &coefficients.slice(s![.., ..1])).column(0);
        }
        let (near, found) = from_neighbours(context, system, &merged, BLOCKS[0])?;
        let local = |((&i, near), local): ((&u32, Vec<u32>), Local)| {
            let mean: f64 = near.iter().zip(&local.weights).map(|(&row, weight)| weight * targets[row as usize]).sum();
            (targets[i as usize] - mean, local.variance + system.noise[i as usize])
        };
        merged.iter().zip(near).zip(found).map(local).collect()
    };
    Ok(cavities(fitted, rows.iter().map(|&row| row as usize), |place, _| found[place]))
}

/// The distribution of f at the first of each group of the system's rows, when that whole group is left out. It is in units
/// of σ about the prior mean. It is exact for a dense model, and a large one predicts from the nearest other rows alone.
pub(crate) fn of_groups(context: &Context<'_>, model: &Conditioned, groups: &[Vec<u32>]) -> Result<Vec<Normal>> {
    let system = &model.functions.system;
    let mut found = Vec::with_capacity(groups.len());
    let largest = groups.iter().map(Vec::len).max().unwrap_or(1);
    for some in groups.chunks(1024usize.div_ceil(largest)) {
        context.check_cancelled()?;
        found.extend(if is_dense(system) {
            groups_by_factor(context, model, some)?
        } else {
            groups_by_neighbours(context, model, some)?
        });
    }
    Ok(found)
}

/// With P's block on a group I, the errors are P_II⁻¹ α_I, and their covariance is P_II⁻¹.
fn groups_by_factor(context: &Context<'_>, model: &Conditioned, groups: &[Vec<u32>]) -> Result<Vec<Normal>> {
    let functions = &model.functions;
    let rows = groups.concat();
    let mut units = Array2::zeros((functions.system.len(), rows.len()));
    rows.iter().enumerate().for_each(|(k, &i)| units[(i as usize, k)] = 1.0);
    context.factor(&functions.system, Stage::Evaluating, true)?.whiten(&mut units);
    let mut next = 0;
    let of_group = |group: &Vec<u32>| {
        let whitened = units.slice(s![.., next..next + group.len()]);
        next += group.len();
        let mut block = multiply(&whitened.t(), &whitened);
        // A trend can leave the block singular, where a group has all the rows of one output.
        block.diag_mut().mapv_inplace(|entry| entry * (1.0 + 1e-12));
        if let Some((trend, _)) = &functions.trend {
            let factor = select_rows(&trend.weights, group);
            add_product(&mut block, -1.0, &factor, &factor.t());
        }
        let inverse = Cholesky::new(block).ok_or_else(singular)?.inverse();
        let error = inverse.row(0).dot(&select_rows(&functions.weights, group).column(0));
        let first = group[0] as usize;
        Ok(Normal {
            mean: model.rhs[(first, 0)] - error,
            variance: (inverse[(0, 0)] - functions.system.noise[first]).max(0.0),
        })
    };
    groups.iter().map(of_group).collect()
}

fn groups_by_neighbours(context: &Context<'_>, model: &Conditioned, groups: &[Vec<u32>]) -> Result<Vec<Normal>> {
    let (system, matrix) = (&model.functions.system, context.matrix(&model.functions.system));
    let index = system.geometry.index();
    let level = |rows: &[u32]| match &model.functions.trend {
        Some((trend, all)) => {
            trend.basis.times(&system.points().select(rows), &all.slice(s![.., ..1])).column(0).to_owned()
        }
        None => Array1::zeros(rows.len()),
    };
    let of_group = |group: &Vec<u32>| {
        let mut near = index.nearest(system.points(), group[0] as usize, AROUND_A_GROUP + group.len());
        near.retain(|row| !group.contains(row));
        let local = matrix.condition(system.points(), group[0] as usize, &near)?;
        let targets = Array1::from_iter(near.iter().map(|&row| model.rhs[(row as usize, 0)])) - level(&near);
        let mean: f64 = local.weights.iter().zip(targets).map(|(weight, target)| weight * target).sum();
        Ok(Normal { mean: mean + level(&group[..1])[0], variance: local.variance })
    };
    groups.par_iter().map(of_group).collect()
}
