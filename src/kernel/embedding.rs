//! From the data's units to the covariance's: z = (x − centre) / lengthscale, in f64, so that a large
//! offset is gone before anything is rounded to f32. Counts stay as they are.

use ndarray::ArrayView1;

use crate::columnwise::median;
use crate::error::{Result, require};
use crate::points::Points;

/// Coordinates are clamped here, where every kernel is zero and a square still fits f32.
const FARTHEST: f64 = 1e15;

/// Both lists have an entry for each coordinate.
#[derive(Clone, Debug)]
pub(crate) struct Embedding {
    pub centre: Vec<f64>,
    pub lengthscales: Vec<f64>,
}

impl Embedding {
    /// Centres each input on its median, which an outlier cannot drag away from the bulk.
    pub fn new(points: &Points, lengthscales: Vec<f64>) -> Self {
        let centre = points.coordinates.columns().into_iter().map(|column| median(column.iter().copied())).collect();
        Self { centre, lengthscales }
    }

    pub fn apply(&self, mut points: Points) -> Points {
        for mut row in points.coordinates.rows_mut() {
            for ((value, centre), lengthscale) in row.iter_mut().zip(&self.centre).zip(&self.lengthscales) {
                *value = ((*value - centre) / lengthscale).clamp(-FARTHEST, FARTHEST);
            }
        }
        points
    }

    /// Embeds training rows, which may not be clamped: that would merge distinct rows.
    pub fn apply_checked(&self, points: Points) -> Result<Points> {
        let embedded = self.apply(points);
        require!(
            embedded.reach() < FARTHEST,
            "the inputs span more than {FARTHEST:e} lengthscales; check the lengthscale's unit, and look for outliers"
        );
        Ok(embedded)
    }

    /// The value of input `k` at this coordinate.
    pub fn invert(&self, k: usize, coordinate: f64) -> f64 {
        self.centre[k] + coordinate * self.lengthscales[k]
    }

    /// ∂x/∂z of each of these many inputs, unless some have no coordinate.
    pub fn jacobian(&self, inputs: usize) -> Option<ArrayView1<'_, f64>> {
        (self.lengthscales.len() == inputs).then(|| ndarray::aview1(&self.lengthscales))
    }
}
