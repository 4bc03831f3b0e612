//! Compresses dense, noisy rows into pseudo-observations at a few pivots.
//!
//! In a pool of neighbours the function is about Wf, for its values f at a few pivots. With the noise D, the rows then
//! have the sufficient statistic z = NWᵀD⁻¹y: an observation of f with the noise N = (WᵀD⁻¹W)⁻¹. That noise is small
//! beside the function's own variation, as conditioning on neighbours needs.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::pivoted::LEAST_PIVOT;
use crate::backend::Matrix;
use crate::columnwise::dots;
use crate::dense::{Cholesky, add_product, multiply};
use crate::points::{LEAF, Points, split_point};

const MOST_ROWS: usize = 16_384;
const MOST_PIVOTS: usize = 28;

struct Pool {
    rows: Range<usize>,
    /// The rows that represent the pool. Without a summary, these are all its rows.
    pivots: Vec<u32>,
    summary: Option<Summary>,
}

struct Summary {
    /// Wᵀ. N is computed from these rounded values, so their rounding cannot make a preconditioner indefinite.
    weights: Array2<f32>,
    /// D⁻¹. D also has the variance that the pivots leave.
    precisions: Array1<f64>,
    noise: Array2<f64>,
    /// log |D| − log |N|.
    log_determinant: f64,
    /// What the variance that the pivots leave adds to log |D|.
    unexplained: f64,
}

pub(crate) struct Pools {
    pools: Vec<Pool>,
    /// The pivots of every pool in turn, with each one's pool and place in it.
    pub points: Points,
    places: Vec<(u32, u32)>,
}

/// Picks pivots greedily from a sample of the rows, until the sum over the rows of unexplained variance divided by
/// noise is at most `share` per pivot. `None` if that takes too many.
fn pivots(matrix: Matrix<'_>, rows: &Range<usize>, share: f64) -> Option<Vec<u32>> {
    let count = rows.len().min(LEAF);
    let sample: Vec<u32> = (0..count).map(|i| (rows.start + i * rows.len() / count) as u32).collect();
    let points = matrix.points.select(&sample);
    let gram = matrix.host.gram(matrix.space.covariance, &points, &points);
    let precisions = Array1::from(matrix.noise_at(&sample)).recip();
    let mut left = gram.diag().to_owned();
    let mut columns: Vec<Array1<f64>> = Vec::new();
    let mut pivots = Vec::new();
    while pivots.len() < MOST_PIVOTS.min(count / 2) {
        let (at, _) = crate::columnwise::largest(&(&left * &precisions));
        let mut column = gram.row(at).to_owned();
        columns.iter().for_each(|earlier| column.scaled_add(-earlier[at], earlier));
        column /= left[at].sqrt();
        left.zip_mut_with(&column, |left, entry| {
            *left = if *left - entry * entry > LEAST_PIVOT { *left - entry * entry } else { 0.0 }
        });
        columns.push(column);
        pivots.push(sample[at]);
        let scale = (rows.len() - pivots.len()) as f64 / (count - pivots.len()) as f64;
        if scale * left.dot(&precisions) <= share * pivots.len() as f64 {
            return Some(pivots);
        }
    }
    None
}

impl Pool {
    fn summarised(matrix: Matrix<'_>, rows: Range<usize>, share: f64) -> Option<Self> {
        let Matrix { space, points, noise, host } = matrix;
        let pivots = pivots(matrix, &rows, share)?;
        let chosen = points.select(&pivots);
        let factor = Cholesky::new(host.noisy_gram(space.covariance, &chosen, []))?;
        let mut weights = host.gram(space.covariance, &chosen, &points.slice(rows.clone()));
        factor.whiten(&mut weights);
        let left = Array1::from_iter(
            rows.clone()
                .zip(dots(&weights, &weights))
                .map(|(i, explained)| space.covariance.left(points, i, explained)),
        );
        let noise = ndarray::aview1(&noise[rows.clone()]);
        if (&left / &noise).sum() > 3.0 * share * pivots.len() as f64 {
            return None;
        }
        factor.whiten_transposed(&mut weights);
        weights.mapv_inplace(|weight| f64::from(weight as f32));
        let unexplained = (&left / &noise).ln_1p().sum();
        let precisions = (left + noise).recip();
        let information = Cholesky::new(multiply(&(&weights * &precisions), &weights.t()))?;
        let log_determinant = information.log_determinant() - precisions.ln().sum();
        let weights = weights.mapv(|weight| weight as f32);
        let summary = Summary { weights, precisions, noise: information.inverse(), log_determinant, unexplained };
        Some(Self { rows, pivots, summary: Some(summary) })
    }

    /// The largest nodes of the k-d tree that have a summary, and the leaves that have none.
    fn cover(matrix: Matrix<'_>, rows: Range<usize>, share: f64) -> Vec<Self> {
        if let Some(pool) = (rows.len() <= MOST_ROWS).then(|| Self::summarised(matrix, rows.clone(), share)).flatten() {
            return vec![pool];
        }
        if rows.len() <= LEAF {
            return vec![Self { pivots: (rows.start as u32..rows.end as u32).collect(), rows, summary: None }];
        }
        let middle = rows.start + split_point(rows.len());
        let (mut pools, more) = rayon::join(
            || Self::cover(matrix, rows.start..middle, share),
            || Self::cover(matrix, middle..rows.end, share),
        );
        pools.extend(more);
        pools
    }
}

impl Pools {
    /// A smaller `share` gives more pivots, and is closer to exact.
    pub fn new(matrix: Matrix<'_>, share: f64) -> Self {
        let pools = Pool::cover(matrix, 0..matrix.len(), share);
        let pivots: Vec<u32> = pools.iter().flat_map(|pool| &pool.pivots).copied().collect();
        let places =
            (0..).zip(&pools).flat_map(|(i, pool)| (0..pool.pivots.len() as u32).map(move |j| (i, j))).collect();
        Self { points: matrix.points.select(&pivots), pools, places }
    }

    /// K + N on these of its points, for the entries with column ≥ row.
    pub fn gram(&self, matrix: Matrix<'_>, rows: &[u32]) -> Array2<f64> {
        let mut gram = matrix.host.noisy_gram(matrix.space.covariance, &self.points.select(rows), []);
        let places: Vec<_> = rows.iter().map(|&row| self.places[row as usize]).collect();
        for (i, &(number, place)) in places.iter().enumerate() {
            let pool = &self.pools[number as usize];
            let Some(Summary { noise, .. }) = &pool.summary else {
                gram[(i, i)] += matrix.noise[pool.pivots[place as usize] as usize];
                continue;
            };
            gram[(i, i)] += LEAST_PIVOT;
            for (j, other) in places.iter().enumerate().skip(i).filter(|place| place.1.0 == number) {
                gram[(i, j)] += noise[(place as usize, other.1 as usize)];
            }
        }
        gram
    }

    /// log |A| − log |K + N|, and its error. What a pool's pivots leave counts as noise, though other pools' pivots
    /// explain a part of it: none under a rough kernel, and most under a smooth one.
    pub fn log_determinant(&self) -> (f64, f64) {
        let summaries = || self.pools.iter().filter_map(|pool| pool.summary.as_ref());
        let error = 0.5 * summaries().map(|summary| summary.unexplained).sum::<f64>();
        (summaries().map(|summary| summary.log_determinant).sum(), error)
    }

    /// Splits a matrix into one view for each pool, of `count(pool)` rows.
    fn cut<'a>(&self, matrix: &'a mut Array2<f64>, count: impl Fn(&Pool) -> usize) -> Vec<ArrayViewMut2<'a, f64>> {
        let mut rest = matrix.view_mut();
        let mut parts = Vec::new();
        for pool in &self.pools {
            let part;
            (part, rest) = rest.split_at(Axis(0), count(pool));
            parts.push(part);
        }
        parts
    }

    /// z, for each column of values on the system's rows.
    pub fn summarise(&self, values: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros((self.points.len(), values.ncols()));
        self.cut(&mut out, |pool| pool.pivots.len()).into_par_iter().zip(&self.pools).for_each(|(mut out, pool)| {
            let pool_values = values.slice(s![pool.rows.clone(), ..]);
            let Some(Summary { weights, precisions, noise, .. }) = &pool.summary else {
                return out.assign(&pool_values);
            };
            let weighted = &pool_values * &precisions.view().insert_axis(Axis(1));
            add_product(&mut out, 1.0, noise, &multiply(&weights.mapv(f64::from), &weighted));
        });
        out
    }

    /// A⁻¹ · values = D⁻¹(values + W(Nu − z)), given their z and u = (K + N)⁻¹z.
    pub fn spread(&self, values: &ArrayRef2<f64>, mut summaries: Array2<f64>, mut solved: Array2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros(values.dim());
        let [summaries, solved] =
            [&mut summaries, &mut solved].map(|matrix| self.cut(matrix, |pool| pool.pivots.len()));
        let each = (self.cut(&mut out, |pool| pool.rows.len()), summaries, solved, &self.pools);
        each.into_par_iter().for_each(|(mut out, mut summary, solved, pool)| {
            let Some(Summary { weights, precisions, noise, .. }) = &pool.summary else { return out.assign(&solved) };
            add_product(&mut summary, -1.0, noise, &solved);
            out.assign(&values.slice(s![pool.rows.clone(), ..]));
            add_product(&mut out, -1.0, &weights.mapv(f64::from).t(), &summary);
            out *= &precisions.view().insert_axis(Axis(1));
        });
        out
    }
}
