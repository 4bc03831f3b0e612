//! The levels of a category, and finding the one that a cell means.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::Cell;

/// Up to this many levels are one-hot inputs, each with a lengthscale. More are one input of level codes.
pub const MOST_ONE_HOT: usize = 1000;

/// The name of the level that missing cells have.
pub const MISSING: &str = "(missing)";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Levels {
    pub names: Vec<String>,
    by_text: HashMap<String, usize>,
    /// The level for the bits of each number or date that a name parses to. `None` if several names parse to that
    /// value.
    by_value: HashMap<u64, Option<usize>>,
    /// The one-hot inputs that stand for a new level, once the lengthscales are known.
    pub new_level: Vec<f64>,
}

/// 2 and 2.0 are one level: a program that meets a gap in a column of whole numbers writes the latter.
/// So are the composed and the decomposed form of é.
fn key(text: &str) -> Cow<'_, str> {
    let text = text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text);
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

fn value_key(cell: Cell<'_>) -> Option<u64> {
    if let Cell::Number(value) | Cell::Date(value) = cell.value() { Some(value.to_bits()) } else { None }
}

impl Levels {
    pub fn is_coded(&self) -> bool {
        self.names.len() > MOST_ONE_HOT
    }

    pub fn add(&mut self, name: &str) -> usize {
        let at = self.names.len();
        self.names.push(name.into());
        self.by_text.entry(key(name).into()).or_insert(at);
        if let Some(bits) = value_key(Cell::Text(name)) {
            self.by_value.entry(bits).and_modify(|place| *place = None).or_insert(Some(at));
        }
        at
    }

    pub fn find(&self, cell: Cell<'_>) -> Option<usize> {
        self.by_text.get(&*key(&cell.text())).copied()
    }

    /// The level that another program has spelled otherwise: 7 for `007`, or `TRUE` for `true`. Digits that are
    /// still text have to match, because 1.1 and 1.10 may be two versions.
    pub fn find_respelled(&self, cell: Cell<'_>) -> Option<usize> {
        let is_digits = matches!(cell, Cell::Text(text) if text.parse::<f64>().is_ok());
        let is_rounded = matches!(cell, Cell::Whole(value) if value.unsigned_abs() >= 1 << 53);
        *self.by_value.get(&value_key(cell).filter(|_| !is_digits && !is_rounded)?)?
    }

    /// Finds the inputs x that put a new level where a one-hot input of its own would.
    ///
    /// That is at the squared distance 1/ℓₐ² + c from each level a, where c is the mean of 1/ℓₐ². The levels lie
    /// in a hyperplane, which leaves room for one such point: xₐ = tℓₐ², with t² Σℓₐ² − 2t = c.
    pub fn place_new_level(&mut self, lengthscales: &[f64]) {
        let total: f64 = lengthscales.iter().map(|lengthscale| lengthscale * lengthscale).sum();
        let gap = lengthscales.iter().map(|lengthscale| lengthscale.powi(-2)).sum::<f64>() / lengthscales.len() as f64;
        let t = (1.0 - (1.0 + total * gap).sqrt()) / total;
        self.new_level = lengthscales.iter().map(|lengthscale| t * lengthscale * lengthscale).collect();
    }
}

impl From<Vec<String>> for Levels {
    fn from(names: Vec<String>) -> Self {
        let mut levels = Self::default();
        for name in &names {
            levels.add(name);
        }
        levels
    }
}

impl From<Levels> for Vec<String> {
    fn from(levels: Levels) -> Self {
        levels.names
    }
}
