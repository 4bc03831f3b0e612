//! From the data's units to the covariance's: z = (x − centre) / lengthscale, in f64, so that a large
//! offset is gone before anything is rounded to f32. Counts stay as they are, and the last inputs
//! may be level codes.

use ndarray::{Array1, Array2, s};

use crate::columnwise::median;
use crate::error::{Result, require};
use crate::points::{CODE_UNIT, Points, level_gap};

/// Coordinates are clamped here, where every kernel is zero and a square still fits f32.
const FARTHEST: f64 = 1e15;

/// Both lists have an entry for each input that is not a count.
#[derive(Clone, Debug)]
pub(crate) struct Embedding {
    pub centre: Vec<f64>,
    pub lengthscales: Vec<f64>,
    /// How many of the last inputs are level codes.
    pub levels: usize,
}

impl Embedding {
    /// Centres each input on its median, which an outlier cannot drag away from the bulk.
    pub fn new(points: &Points, lengthscales: Vec<f64>, levels: usize) -> Self {
        let centre = points.coordinates.columns().into_iter().map(|column| median(column.iter().copied())).collect();
        Self { centre, lengthscales, levels }
    }

    /// The number of inputs that are real numbers.
    fn reals(&self) -> usize {
        self.lengthscales.len() - self.levels
    }

    pub fn apply(&self, mut points: Points) -> Points {
        let (scales, of_levels) = self.lengthscales.split_at(self.reals());
        for mut row in points.coordinates.rows_mut() {
            for ((value, centre), lengthscale) in row.iter_mut().zip(&self.centre).zip(scales) {
                *value = ((*value - centre) / lengthscale).clamp(-FARTHEST, FARTHEST);
            }
        }
        if self.levels > 0 {
            let mut values = points.coordinates;
            values.slice_mut(s![.., self.reals()..]).mapv_inplace(|code| code * CODE_UNIT);
            let entry =
                |(i, k)| values.get((i, k)).copied().unwrap_or_else(|| level_gap(of_levels[k - values.ncols()]));
            points.coordinates = Array2::from_shape_fn((values.nrows(), values.ncols() + self.levels), entry);
        }
        Points { levels: self.levels, ..points }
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

    /// ∂x/∂z of each of these many inputs, unless some have no coordinate. That of a level code is infinite.
    pub fn jacobian(&self, inputs: usize) -> Option<Array1<f64>> {
        let entry = |k: usize| if k < self.reals() { self.lengthscales[k] } else { f64::INFINITY };
        (self.lengthscales.len() == inputs).then(|| (0..inputs).map(entry).collect())
    }
}
