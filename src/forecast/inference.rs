//! The posterior of a recipe's hyperparameters, and the forecast that averages over it.
//!
//! The mode is found by Fisher scoring. A filter gives each row's error e and its variance d, differences give their
//! derivatives, and the information is Σ (∂d ∂dᵀ/2d² + ∂e ∂eᵀ/d) (Harvey 1989). Forecasts are then pooled over the 2p
//! points that have the mean and the covariance of Laplace's approximation (Julier and Uhlmann 1997).

use ndarray::{Array1, Array2, Axis, concatenate, s};
use rayon::prelude::*;

use super::recipe::{Candidate, Component, Recipe};
use crate::dense::Cholesky;
use crate::random::{Stream, subset};
use crate::state_space::{Filter, Sequence, log_determinant};

/// The noise variance of a future row, which so tells nothing.
const UNSEEN: f64 = 1e30;
/// Hyperparameters are learned from the latest of this many rows, and from as many earlier ones.
const LEARNED_ROWS: usize = 2000;
const MOST_STEPS: usize = 30;
/// In prior stds: the step of a difference, the longest step of a search, and the farthest that it goes.
const DIFFERENCE: f64 = 1e-3;
const LONGEST_STEP: f64 = 2.0;
const FARTHEST: f64 = 8.0;

/// A recipe with the targets of its first rows.
pub(super) struct Inference<'a> {
    recipe: &'a Recipe,
    targets: &'a [f64],
    /// All rows, with the future's.
    sequence: Sequence,
    mode: Array1<f64>,
    /// A square root of the hyperparameters' covariance, by rows.
    axes: Array2<f64>,
}

/// Each row's error given those before it, and the variance of that error.
struct Innovations {
    errors: Array1<f64>,
    variances: Array1<f64>,
}

/// The noise variances and the targets of this many rows, of which those past the targets are the future's.
fn with_future(targets: &[f64], noise_variance: f64, rows: usize) -> (Vec<f64>, Array2<f64>) {
    let mut noise = vec![UNSEEN; rows];
    noise[..targets.len()].fill(noise_variance);
    (noise, Array2::from_shape_fn((rows, 1), |(row, _)| targets.get(row).copied().unwrap_or(0.0)))
}

/// The error of a future row is the negative of its forecast.
fn innovations(recipe: &Recipe, sequence: &Sequence, targets: &[f64], normals: &Array1<f64>) -> Innovations {
    let candidate = recipe.at(normals.as_slice().expect("a new array")).0;
    let (noise, mut column) = with_future(targets, candidate.noise_variance, sequence.len());
    let latent = sequence.with_model(candidate.model).innovations(&noise, &mut column);
    Innovations { errors: column.remove_axis(Axis(1)), variances: Array1::from(latent) + candidate.noise_variance }
}

/// The mode of the hyperparameters given some rows, and the factor of their information there.
fn learn(recipe: &Recipe, sequence: &Sequence, targets: &[f64], count: usize) -> Option<(Array1<f64>, Cholesky)> {
    let at = |normals: &Array1<f64>| innovations(recipe, sequence, targets, normals);
    let loss = |normals: &Array1<f64>, Innovations { errors, variances }: &Innovations| {
        let of_variances = log_determinant(variances.as_slice().expect("a new array"));
        0.5 * (of_variances + (errors * errors / variances).sum() + normals.dot(normals))
    };
    let mut normals = Array1::zeros(count);
    let mut best = at(&normals);
    for step in 0.. {
        let stds = best.variances.sqrt();
        let derivative = |k: usize| {
            let moved = at(&(&normals + Array1::from_shape_fn(count, |j| if j == k { DIFFERENCE } else { 0.0 })));
            let of_variances = (moved.variances / &best.variances).ln() * 0.5f64.sqrt();
            concatenate![Axis(0), of_variances, (moved.errors - &best.errors) / &stds] / DIFFERENCE
        };
        let rows: Vec<Array1<f64>> =
            (0..count).into_par_iter().with_min_len(2000 / targets.len()).map(derivative).collect();
        let scores = &best.errors / &stds;
        let residuals = concatenate![Axis(0), (1.0 - scores.pow2()) * 0.5f64.sqrt(), scores];
        let gradient = Array1::from_iter(rows.iter().map(|row| row.dot(&residuals))) + &normals;
        let information = Array2::from_shape_fn((count, count), |(i, j)| rows[i].dot(&rows[j]) + f64::from(i == j));
        let factor = Cholesky::new(information)?;
        let mut direction = gradient.clone().insert_axis(Axis(1));
        factor.solve(&mut direction);
        let direction = direction.remove_axis(Axis(1));
        let is_near = gradient.dot(&direction) < 0.5 + 1e-3 * targets.len() as f64;
        let longest = direction.fold(LONGEST_STEP, |most, change| most.max(change.abs()));
        let before = loss(&normals, &best);
        let better = [1.0, 0.4, 0.1].into_iter().find_map(|share| {
            let next = (&normals - share * LONGEST_STEP / longest * &direction).clamp(-FARTHEST, FARTHEST);
            Some(at(&next)).filter(|found| loss(&next, found) < before).map(|found| (next, found))
        });
        let is_done = is_near || step == MOST_STEPS || better.is_none();
        (normals, best) = better.unwrap_or((normals, best));
        if is_done {
            return Some((normals, factor));
        }
    }
    None
}

impl<'a> Inference<'a> {
    /// `None` if the numbers leave f64's range.
    pub fn new(recipe: &'a Recipe, targets: &'a [f64]) -> Option<Self> {
        let (candidate, count) = recipe.at(&[]);
        let sequence = Sequence::new(candidate.model.clone(), recipe.coordinates.clone());
        let earlier = targets.len().saturating_sub(LEARNED_ROWS);
        let mut rows = Vec::from_iter(earlier..targets.len());
        if earlier > 0 {
            let some = subset(&mut Stream::Learning.generator(0, 0), earlier, earlier.min(LEARNED_ROWS));
            rows.extend(some.into_iter().map(|row| row as usize));
            rows.sort_unstable();
        }
        let learned = Sequence::new(candidate.model, recipe.coordinates.select(Axis(0), &rows));
        let (mode, factor) = learn(recipe, &learned, &Vec::from_iter(rows.iter().map(|&row| targets[row])), count)?;
        // So many rows leave the hyperparameters no doubt that a forecast would feel.
        let axes = factor.inverse_factor().slice_move(s![..if earlier > 0 { 0 } else { count }, ..]);
        Some(Self { recipe, targets, sequence, mode, axes })
    }

    /// The mean and the variance of each future row's target.
    pub fn forecast(&self) -> (Array1<f64>, Array1<f64>) {
        let reach = (self.axes.nrows() as f64).sqrt();
        let both = |axis: ndarray::ArrayView1<'_, f64>| [-reach, reach].map(|reach| &self.mode + reach * &axis);
        let mut points = Vec::from_iter(self.axes.rows().into_iter().flat_map(both));
        points.extend(points.is_empty().then(|| self.mode.clone()));
        let future = s![self.targets.len()..];
        let of_point = |normals: &Array1<f64>| {
            let Innovations { errors, variances } = innovations(self.recipe, &self.sequence, self.targets, normals);
            (-&errors.slice(future), variances.slice(future).to_owned())
        };
        let (means, variances): (Vec<_>, Vec<_>) = points.iter().map(of_point).unzip();
        let average = |all: Vec<Array1<f64>>| {
            all.into_iter().reduce(|sum, part| sum + part).expect("one point at least") / points.len() as f64
        };
        let mean = average(means.clone());
        let spread = average(means.into_iter().map(|of_point| (of_point - &mean).pow2()).collect());
        (mean, average(variances) + spread)
    }

    /// The model at the mode, its filter, and the weights of all rows.
    fn solved(&self) -> (Candidate, Filter, Array2<f64>) {
        let candidate = self.recipe.at(self.mode.as_slice().expect("a new array")).0;
        let (noise, mut column) = with_future(self.targets, candidate.noise_variance, self.sequence.len());
        let filter = Filter::new(self.sequence.with_model(candidate.model.clone()), &noise, &mut column);
        let weights = filter.finish_solve(column);
        (candidate, filter, weights)
    }

    /// Each target's error when it is predicted from all the others, and the std of that error.
    pub fn left_out(&self) -> Vec<(f64, f64)> {
        let (_, filter, weights) = self.solved();
        let each = weights.iter().zip(filter.inverse_diagonal()).take(self.targets.len());
        each.map(|(weight, precision)| (weight / precision, precision.sqrt().recip())).collect()
    }

    /// Each component's share of the mean at every row, at the mode.
    pub fn components(&self) -> Vec<(Component, Array1<f64>)> {
        let (candidate, _, weights) = self.solved();
        let all = &candidate.components;
        let distinct = (0..all.len()).filter(|&at| !all[..at].contains(&all[at]));
        let share = |at: usize| {
            let part = self.sequence.with_model(candidate.model.part(|term| all[term] == all[at]));
            (all[at], part.product(&weights).remove_axis(Axis(1)))
        };
        distinct.map(share).collect()
    }
}
