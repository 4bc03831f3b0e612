//! Whether rows without noise are smoother than the default kernel takes them to be, as a simulation's usually are.

use ndarray::{Array1, Array2, Axis};

use crate::dense::{Cholesky, multiply};
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Covariance, Embedding, Profile};
use crate::observations::Observations;
use crate::solver::NOISE_FLOOR;

/// The rows that are compared on, which are the nearest to the first among so many.
const ROWS: usize = 96;
const AMONG: usize = 8192;
/// A noise variance over this share of the signal's is a real one.
const SLIGHT_NOISE: f64 = 0.01;
const LEAST_ROWS: usize = 30;
/// The share of the model's left-out error that a smoother kernel must get under.
const GAIN: f64 = 0.85;

/// The RMS of the leave-one-out errors of an interpolant, given the rows' squared distances.
fn left_out_error(profile: Profile, squares: &Array2<f64>, y: &Array1<f64>) -> Option<f64> {
    let matrix = squares.mapv(|square| profile.at(square).0) + NOISE_FLOOR * Array2::eye(y.len());
    let inverse = Cholesky::new(matrix)?.inverse();
    (inverse.dot(y) / inverse.diag()).pow2().mean().map(f64::sqrt)
}

/// Whether a model with next to no noise has a Matérn-3/2 kernel, and a smoother one with the same shape would
/// clearly beat it.
pub(super) fn is_too_rough(data: &Observations, values: &Hyperparameters) -> bool {
    let is_default =
        data.structure.is_plain() && data.structure.covariance == Covariance::Stationary(Profile::Matern32);
    let is_noisy = values.noise_variance > SLIGHT_NOISE * values.signal_variance;
    if !is_default || is_noisy || data.coding.levels > 0 || data.len() < LEAST_ROWS {
        return false;
    }
    let all = Embedding::new(&data.structure, &data.x, values.kernel.clone())
        .apply(data.x.slice(0..data.len().min(AMONG)))
        .coordinates;
    let distances = (&all - &all.row(0)).pow2().sum_axis(Axis(1));
    let mut rows = Vec::from_iter(0..all.nrows());
    let count = ROWS.min(rows.len());
    rows.select_nth_unstable_by(count - 1, |&a, &b| distances[a].total_cmp(&distances[b]));
    rows.truncate(count);
    let (x, lengths) = (all.select(Axis(0), &rows) - all.row(0), distances.select(Axis(0), &rows));
    let squares =
        (&lengths + &lengths.view().insert_axis(Axis(1)) - 2.0 * multiply(&x, &x.t())).mapv(|square| square.max(0.0));
    let y = Array1::from_iter(rows.iter().map(|&row| data.y[row] - values.prior_mean));
    let own = left_out_error(Profile::Matern32, &squares, &y).unwrap_or(0.0);
    // A smoother kernel may need shorter lengthscales.
    let smoother = |shrinkage: f64| left_out_error(Profile::Matern52, &(&squares * shrinkage.powi(2)), &y);
    [1.0, 3.0].into_iter().filter_map(smoother).any(|error| error < GAIN * own)
}
