//! The one score by which models of a target are compared: the density of each row's target when that row is left out,
//! or on a map with wide gaps, when the rows around it are too.

use ndarray::Array1;

use super::Prediction;
use super::gaps::Gaps;
use super::posterior::Model;
use crate::condition::LocalBlocks;
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::learn::optimism;
use crate::likelihood::{Normal, WarpedLikelihood};
use crate::observations::Observations;
use crate::random::{Stream, subset};
use crate::solver::{Context, NOISE_FLOOR};

/// A model whose RMSE is this many times another's never wins, whatever its densities: its means cannot be used.
const WORST_RMSE: f64 = 1.25;
/// The same where one has a warp. A table is judged by its means, and its densities gain much from a transform.
const WORST_RMSE_OF_TABLES: f64 = 1.01;
/// More rows are thinned to about this many.
const MOST_ROWS: usize = 16_384;
/// A fitted model is scored on this many.
const SAMPLED_ROWS: usize = 1024;

pub(super) struct HeldOut {
    /// The distribution of f at each row without that row, or at each of the scored rows of some [`Gaps`].
    pub cavities: Vec<Normal>,
    pub rmse: f64,
    /// The most that its RMSE may be over that of a model which it beats.
    worst_rmse: f64,
    /// Negative log densities, in the target's own unit.
    losses: Array1<f64>,
}

impl HeldOut {
    /// `data` is on the latent scale of `warped`, and `y` is in the target's own unit.
    pub fn new(
        context: &Context<'_>,
        (data, values): (&Observations, &Hyperparameters),
        (warped, y): (WarpedLikelihood, &[f64]),
    ) -> Result<Self> {
        let cavities = LocalBlocks::linked(context, data, values)?.leave_one_out(context)?;
        Ok(Self::from_cavities(cavities, (data, values), (warped, y)))
    }

    pub fn from_cavities(
        cavities: Vec<Normal>,
        (data, values): (&Observations, &Hyperparameters),
        (warped, y): (WarpedLikelihood, &[f64]),
    ) -> Self {
        let scored = (0..y.len()).step_by(y.len().div_ceil(MOST_ROWS)).map(|row| (row, cavities[row]));
        let score = Self::of_rows(&Vec::from_iter(scored), (data, values), (warped, y));
        Self { cavities, ..score }
    }

    /// The score of a fitted model on a sample of its rows, made fair to one that has fewer hyperparameters.
    pub fn of_model(context: &Context<'_>, model: &Model) -> Result<Self> {
        let (data, y) = (model.transformed_observations(), model.measured_observations().y);
        let rows = subset(&mut Stream::Probes.generator(context.seed, 7), y.len(), SAMPLED_ROWS);
        let scored = Vec::from_iter(rows.iter().map(|&row| row as usize).zip(model.left_out(context, &rows)?));
        let score = Self::of_rows(&scored, (&data, &model.values), (model.warped(), &y));
        let whole = model.whole();
        let rows = whole.transformed_observations();
        Ok(score.less_optimistic(optimism(&rows, &whole.settings.under(&rows), &whole.values)?))
    }

    pub fn in_gaps(
        context: &Context<'_>,
        gaps: &Gaps,
        (data, values): (&Observations, &Hyperparameters),
        target: (WarpedLikelihood, &[f64]),
    ) -> Result<Self> {
        let cavities = gaps.predict(context, data, values)?;
        let scored = Vec::from_iter(gaps.rows.iter().copied().zip(cavities.iter().copied()));
        Ok(Self { cavities, ..Self::of_rows(&scored, (data, values), target) })
    }

    /// The score of some rows, each with its distribution of f.
    fn of_rows(
        pairs: &[(usize, Normal)],
        (data, values): (&Observations, &Hyperparameters),
        (warped, y): (WarpedLikelihood, &[f64]),
    ) -> Self {
        let rows = data.floored_measurements(values.noise_variance, NOISE_FLOOR * values.signal_variance);
        let scored = || pairs.iter().map(|pair| pair.0);
        let prediction =
            Prediction::new(warped, pairs.iter().map(|&(row, at)| at.predictive(rows[row])).collect(), 0.0);
        let (rmse, losses) = prediction.losses(&scored().map(|row| y[row]).collect());
        let weights = Array1::from_iter(scored().map(|row| rows[row].weight));
        let worst_rmse = if data.structure.node.has_warp() { WORST_RMSE_OF_TABLES } else { WORST_RMSE };
        Self { cavities: Vec::new(), rmse, worst_rmse, losses: losses * &weights / weights.mean().unwrap_or(1.0) }
    }

    /// Whether its RMSE is near enough to the other's for it to win.
    pub fn has_usable_means(&self, other: &Self) -> bool {
        self.rmse <= self.worst_rmse.min(other.worst_rmse) * other.rmse
    }

    /// The score with each row's loss raised by this much, for what learning has gained from seeing that row.
    pub fn less_optimistic(&self, optimism: f64) -> Self {
        Self { cavities: Vec::new(), rmse: self.rmse * optimism.exp(), losses: &self.losses + optimism, ..*self }
    }

    /// Whether its mean loss is below the other's by this many standard errors. All ranks take the root's answer.
    pub fn beats(&self, context: &Context<'_>, other: &Self, errors: f64) -> Result<bool> {
        let gains = &other.losses - &self.losses;
        let (gain, error) = (gains.sum(), gains.std(0.0) * (gains.len() as f64).sqrt());
        log::debug!(
            "left out, {} rows gain {gain:.1} ± {error:.1}, at an RMSE of {:.4} for {:.4}",
            gains.len(),
            self.rmse,
            other.rmse
        );
        // One row that the other model misses by far makes the standard error as large as the gain. Bounding what a row
        // can gain understates the gain, and mends that.
        let bounded = gains.mapv(|gain| gain.min(3.0));
        let is_clear = |gains: &Array1<f64>| gains.sum() > errors * gains.std(0.0) * (gains.len() as f64).sqrt();
        let wins = (is_clear(&gains) || is_clear(&bounded)) && self.has_usable_means(other);
        Ok(context.engine.team.of_root(&[f64::from(wins)])?[0] > 0.0)
    }
}
