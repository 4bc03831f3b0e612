//! Inputs that a model holds in another form than as plain numbers.

use serde::{Deserialize, Serialize};

use super::{MOST_LEVELS, Points};
use crate::error::{Result, require};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Coding {
    /// The inputs that are held as their natural logarithms, in ascending order.
    pub logs: Vec<usize>,
    /// How many of the last inputs are level codes.
    pub levels: usize,
}

impl Coding {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it can describe this many coordinates.
    pub fn suits(&self, coordinates: usize) -> bool {
        let reals = coordinates.checked_sub(self.levels);
        reals.is_some_and(|reals| self.logs.is_sorted_by(|a, b| a < b) && self.logs.iter().all(|&k| k < reals))
    }

    /// Checks a caller's points, called `name` in messages, and takes their logarithms.
    pub fn hold(&self, mut points: Points, name: &str) -> Result<Points> {
        let values = &mut points.coordinates;
        for &k in &self.logs {
            for (row, value) in values.column_mut(k).iter_mut().enumerate() {
                require!(
                    *value > 0.0,
                    "{name} is {value} at row {row}, column {k} (counting from 0), and that input is on a log scale; give a positive value"
                );
                *value = value.ln();
            }
        }
        for k in values.ncols() - self.levels..values.ncols() {
            for (row, &code) in values.column(k).iter().enumerate() {
                require!(
                    code.fract() == 0.0 && (0.0..=MOST_LEVELS as f64).contains(&code),
                    "{name} is {code} at row {row}, column {k} (counting from 0), and that input is the number of a level; give a table with the level's name"
                );
            }
        }
        Ok(points)
    }

    /// The caller's value of input `k`, from the one that is held.
    pub fn release(&self, k: usize, held: f64) -> f64 {
        if self.logs.contains(&k) { held.exp() } else { held }
    }
}
