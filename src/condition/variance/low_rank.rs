//! Conditioning through a few pivots S, which suits smooth kernels (FITC: Snelson and Ghahramani 2006).
//!
//! With K_SS = LLᵀ, a point has the features φ = L⁻¹k(S, x), and what they leave of a row's variance joins its
//! noise in D. With RRᵀ = I + Σ φφᵀ/D, the variance is 1 − ‖φ‖² + ‖R⁻¹φ‖². Both vectors, and the samples'
//! updates, are columns of one kernel product with S, which a device evaluates.

use ndarray::{Array1, Array2, Axis, concatenate, s};
use rayon::prelude::*;

use super::Approximation;
use crate::backend::{Matrix, Resident, Space, Term};
use crate::columnwise::dots;
use crate::condition::Conditioned;
use crate::dense::{Cholesky, OnProgress, add_squares, multiply};
use crate::error::Result;
use crate::points::{Points, ranges};
use crate::progress::{Progress, Stage};
use crate::report::Precision;
use crate::solver::{Context, Pivoted};

const MOST_RANK: usize = 2048;
/// Pivots come from this many rows at most.
const SAMPLE_ROWS: usize = 8192;

pub(super) struct LowRank {
    pivots: Points,
    /// Rank × the columns of φ, of R⁻¹φ and of the updates.
    weights: Array2<f64>,
    resident: Resident,
}

/// Chooses pivots until the residual variance is small beside the typical latent `variance`. `None` if no affordable
/// rank comes close.
fn choose_pivots(
    matrix: Matrix<'_>,
    variance: f64,
    seed: u64,
    on_progress: &mut OnProgress<'_>,
) -> Result<Option<Points>> {
    let most = MOST_RANK.min(matrix.len() / 5);
    let mut factor = Pivoted::on_sample(matrix, SAMPLE_ROWS, variance, seed);
    let mut rank = 0;
    while rank < most && factor.left() > 0.05 * variance {
        let before = factor.left();
        let next = (rank + rank / 2).max(32).min(most);
        factor.grow(next, on_progress)?;
        // Extrapolate at twice the last rate of decay, since a smooth kernel's spectrum steepens.
        let steps = (most as f64 / next as f64).log(1.5);
        if next >= 256 && factor.left() * (factor.left() / before).powf(2.0 * steps) > variance {
            return Ok(None);
        }
        rank = next;
    }
    Ok(Some(matrix.points.select(&factor.pivots)))
}

impl LowRank {
    pub fn new(context: &Context<'_>, model: &Conditioned, variance: f64) -> Result<Option<Self>> {
        let matrix = context.matrix(&model.functions.system);
        let Matrix { space, points, noise, host } = matrix;
        let on_progress = &mut |_| context.observer.tell(&Progress::new(Stage::Evaluating, 0.0));
        let Some(pivots) = choose_pivots(matrix, variance, context.seed, on_progress)? else { return Ok(None) };
        let Some(lower) = Cholesky::new(host.noisy_gram(space.covariance, &pivots, [])) else { return Ok(None) };

        // Φ/√D on some rows, and its product with their right-hand sides over √D.
        let piece = |rows: &std::ops::Range<usize>| {
            let mut features = host.gram(space.covariance, &pivots, &points.slice(rows.clone()));
            lower.whiten(&mut features);
            let left = Array1::from_iter(
                rows.clone()
                    .zip(dots(&features, &features))
                    .map(|(i, explained)| space.covariance.left(points, i, explained)),
            );
            let scales = (left + ndarray::aview1(&noise[rows.clone()])).powf(-0.5);
            features *= &scales;
            let projection =
                multiply(&features, &(&model.rhs.slice(s![rows.clone(), ..]) * &scales.insert_axis(Axis(1))));
            (features, projection)
        };
        let mut core = Array2::eye(pivots.len());
        let mut updates = Array2::zeros((pivots.len(), model.rhs.ncols()));
        for some in ranges(points.len(), 256).collect::<Vec<_>>().chunks(32) {
            on_progress(0.0)?;
            let pieces: Vec<_> = some.par_iter().map(piece).collect();
            add_squares(&mut core, 1.0, &pieces.iter().map(|piece| piece.0.view()).collect::<Vec<_>>());
            pieces.iter().for_each(|piece| updates += &piece.1);
        }
        let Some(core) = Cholesky::new(core) else { return Ok(None) };
        core.solve(&mut updates);
        lower.whiten_transposed(&mut updates);
        let inverse = lower.inverse_factor();
        let mut whitened = inverse.clone();
        core.whiten(&mut whitened);
        let weights = concatenate![Axis(1), inverse.t(), whitened.t(), updates];
        Ok(Some(Self { pivots, weights, resident: Resident::default() }))
    }

    pub fn at(&self, context: &Context<'_>, model: &Conditioned, queries: &Points) -> Result<Approximation> {
        let rank = self.pivots.len();
        let space = Space::of(model.functions.system.covariance, &self.pivots, [queries]);
        let term = Term::kernel(&self.pivots, &self.weights);
        let mut variances = Array1::zeros(queries.len());
        let mut updates = Array2::zeros((queries.len(), model.rhs.ncols()));
        for rows in ranges(queries.len(), 1024) {
            let some = queries.slice(rows.clone());
            // The weights are large and cancel.
            let values = self
                .resident
                .with(context.engine, Precision::F64, space, term, |held| held.values(&some, self.weights.ncols()))?;
            for (i, row) in rows.clone().zip(values.rows()) {
                let [explained, uncertain] =
                    [0, rank].map(|first| row.slice(s![first..first + rank])).map(|part| part.dot(&part));
                variances[i] = (space.covariance.left(queries, i, explained) + uncertain)
                    .min(space.covariance.variance(queries, i));
            }
            updates.slice_mut(s![rows, ..]).assign(&values.slice(s![.., 2 * rank..]));
        }
        Ok(Approximation { variances, updates })
    }
}
