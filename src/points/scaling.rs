//! From the data's units to the kernel's: (x − centre) / lengthscale, in f64, so that a large
//! offset is gone before anything is rounded to f32.

use super::Points;
use crate::error::{Result, require};

/// Coordinates are clamped here, where every kernel is zero and a square still fits f32.
const FARTHEST: f64 = 1e15;

/// Both lists are empty for fingerprints, which are not scaled.
#[derive(Clone, Debug)]
pub(crate) struct Scaling {
    pub centre: Vec<f64>,
    pub lengthscales: Vec<f64>,
}

impl Scaling {
    /// Centres each input on its median, which an outlier cannot drag away from the bulk.
    pub fn new(points: &Points, lengthscales: Vec<f64>) -> Self {
        let median = |k: usize| {
            let mut column = points.real().column(k).to_vec();
            if column.is_empty() { 0.0 } else { *column.select_nth_unstable_by(points.len() / 2, f64::total_cmp).1 }
        };
        Self { centre: (0..lengthscales.len()).map(median).collect(), lengthscales }
    }

    pub fn apply(&self, mut points: Points) -> Points {
        if let Points::Real(values) = &mut points {
            for mut row in values.rows_mut() {
                for ((value, centre), lengthscale) in row.iter_mut().zip(&self.centre).zip(&self.lengthscales) {
                    *value = ((*value - centre) / lengthscale).clamp(-FARTHEST, FARTHEST);
                }
            }
        }
        points
    }

    /// Scales training rows, which may not be clamped: that would merge distinct rows.
    pub fn apply_checked(&self, points: Points) -> Result<Points> {
        let scaled = self.apply(points);
        require!(
            scaled.reach() < FARTHEST,
            "the inputs span more than {FARTHEST:e} lengthscales; check the lengthscale's unit, and look for outliers"
        );
        Ok(scaled)
    }
}

impl Points {
    /// The largest coordinate's magnitude. f32 moves a point by up to 6e-8 of this.
    pub fn reach(&self) -> f64 {
        match self {
            Self::Real(values) => values.fold(0.0, |most, value| value.abs().max(most)),
            Self::Counts(_) => 0.0,
        }
    }
}
