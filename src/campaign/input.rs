//! One input of a space: the values that it may take, and where each lies between 0 and 1.
//!
//! A point has one number for each input: its value, or the index of its level.

use std::collections::HashMap;

use serde_json::Value;

use crate::names::fold;
use crate::table::cell::number;
use crate::text::exact;

/// A suggestion within a range is rounded to this many decimal places of the range's width.
const PLACES: i32 = 4;

pub(super) type Point = Vec<f64>;

#[derive(Clone, Debug)]
pub(super) struct Input {
    pub name: String,
    pub kind: Kind,
    pub is_log: bool,
    /// Whether all the members of a batch have the same value.
    pub is_per_batch: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Range {
        low: f64,
        high: f64,
    },
    Steps {
        low: f64,
        step: f64,
        count: usize,
    },
    /// In ascending order.
    Numbers(Vec<f64>),
    Levels(Levels),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Levels {
    pub values: Vec<Value>,
    /// The number of leading levels that may be suggested. The others occur only in the results.
    pub allowed: usize,
    /// Each level's bytes, if the levels are fingerprints in hexadecimal.
    pub fingerprints: Option<Vec<Vec<u8>>>,
    places: HashMap<String, usize>,
}

/// Formats a value as the text of a table's cell.
pub(crate) fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().map(exact).unwrap_or_default(),
        other => other.to_string(),
    }
}

/// Rounds to a multiple of 10^`exponent`, so that the result prints as a short decimal.
pub(super) fn round_to(value: f64, exponent: i32) -> f64 {
    let unit = 10f64.powi(exponent.abs());
    let rounded = if exponent < 0 { (value * unit).round() / unit } else { (value / unit).round() * unit };
    // Adding zero turns −0 into 0.
    if rounded.is_finite() { rounded + 0.0 } else { value }
}

pub(super) fn magnitude(value: f64) -> i32 {
    value.abs().max(f64::MIN_POSITIVE).log10().floor() as i32
}

/// Whether `shown` is `value` with fewer decimal places.
pub(super) fn is_rounding(shown: f64, value: f64) -> bool {
    (shown - value).abs() <= 1e-6 * value.abs() || (-12..=0).any(|exponent| round_to(value, exponent) == shown)
}

impl Levels {
    pub fn of_fingerprints() -> Self {
        Self { fingerprints: Some(Vec::new()), ..Self::default() }
    }

    /// The index of the level with exactly this text. Fingerprints ignore letter case.
    pub fn place(&self, text: &str) -> Option<usize> {
        match self.fingerprints {
            Some(_) => self.places.get(&text.to_ascii_lowercase()).copied(),
            None => self.places.get(text).copied(),
        }
    }

    /// The index of the only allowed level that differs from this text just in case, spacing or number format.
    pub fn place_of_variant(&self, text: &str) -> Option<usize> {
        let is_alike = |name: &str| {
            fold(name) == fold(text) || number(name).is_some_and(|level_number| number(text) == Some(level_number))
        };
        let allowed = if self.fingerprints.is_some() { 0 } else { self.allowed };
        let mut alike = (0..allowed).filter(|&place| is_alike(&text_of(&self.values[place])));
        alike.next().filter(|_| alike.next().is_none())
    }

    /// The index of a level, which is added if it is new.
    pub fn add(&mut self, value: Value) -> Result<usize, String> {
        let mut text = text_of(&value).trim().to_owned();
        if let Some(place) = self.place(&text) {
            return Ok(place);
        }
        if let Some(all) = &mut self.fingerprints {
            let bytes =
                hex::decode(&text).ok().filter(|decoded| all.first().is_none_or(|first| first.len() == decoded.len()));
            all.push(bytes.ok_or(
                "this is no fingerprint in hexadecimal, of the size of the others. A spreadsheet may have taken it for a number; copy it again as text",
            )?);
            text.make_ascii_lowercase();
        }
        self.places.insert(text, self.values.len());
        self.values.push(value);
        Ok(self.values.len() - 1)
    }
}

impl Input {
    pub fn levels(&self) -> Option<&Levels> {
        if let Kind::Levels(levels) = &self.kind { Some(levels) } else { None }
    }

    pub fn fingerprints(&self) -> Option<&[Vec<u8>]> {
        self.levels()?.fingerprints.as_deref()
    }

    /// The number of values that the input may take, or `None` for a continuous range.
    pub fn choices(&self) -> Option<usize> {
        match &self.kind {
            Kind::Range { .. } => None,
            Kind::Steps { count, .. } => Some(*count),
            Kind::Numbers(values) => Some(values.len()),
            Kind::Levels(levels) => Some(levels.allowed),
        }
    }

    /// The value at this index among the [`Self::choices`]. For a range, 0 is the lower bound and 1 the upper.
    pub fn choice(&self, place: usize) -> f64 {
        match &self.kind {
            Kind::Range { low, high } => *if place == 0 { low } else { high },
            Kind::Steps { low, step, .. } => {
                let value = low + step * place as f64;
                round_to(value, (magnitude(value.abs().max(low.abs()).max(*step)) - 13).min(0))
            }
            Kind::Numbers(values) => values[place],
            Kind::Levels(_) => place as f64,
        }
    }

    pub fn ends(&self) -> [f64; 2] {
        [0, self.choices().map_or(1, |count| count - 1)].map(|place| self.choice(place))
    }

    /// The index of the nearest choice.
    pub fn nearest(&self, value: f64) -> usize {
        let place = match &self.kind {
            Kind::Range { .. } => 0,
            Kind::Steps { low, step, .. } => ((value - low) / step).round() as usize,
            Kind::Numbers(values) => {
                let above = values.partition_point(|&step| step < value).min(values.len() - 1);
                above - usize::from(above > 0 && value - values[above - 1] < values[above] - value)
            }
            Kind::Levels(_) => value as usize,
        };
        place.min(self.choices().unwrap_or(1) - 1)
    }

    /// The spacing of the rounded values that a range suggests near this value.
    pub fn resolution(&self, value: f64) -> f64 {
        10f64.powi(self.last_place(value))
    }

    fn last_place(&self, value: f64) -> i32 {
        let [low, high] = self.ends();
        magnitude(if self.is_log { value * (high / low).ln().min(1.0) } else { high - low }) - PLACES
    }

    /// The nearest value that may be suggested.
    pub fn snap(&self, value: f64) -> f64 {
        let Kind::Range { low, high } = self.kind else { return self.choice(self.nearest(value)) };
        if value <= low || value >= high { value } else { round_to(value, self.last_place(value)) }.clamp(low, high)
    }

    /// The value that a point has where this input does not apply.
    pub fn idle(&self) -> f64 {
        if self.levels().is_some() { 0.0 } else { self.snap(self.at(0.5)) }
    }

    /// The choice that `shown` is a rounding of, or `shown` itself if there is none.
    pub fn recognise(&self, shown: f64) -> f64 {
        let Some(count) = self.choices() else { return shown };
        let place = self.nearest(shown);
        let value = self.choice(place);
        let others = [place.wrapping_sub(1), place + 1].into_iter().filter(|&other| other < count);
        let gap = others.map(|other| (self.choice(other) - value).abs()).fold(value.abs().max(1e-300), f64::min);
        if (shown - value).abs() <= 0.25 * gap && is_rounding(shown, value) { value } else { shown }
    }

    pub fn allows(&self, value: f64) -> bool {
        match self.kind {
            Kind::Range { low, high } => (low..=high).contains(&value),
            _ => self.snap(value) == value,
        }
    }

    /// The lower bound and the width of the input's range, as logarithms on a log scale.
    fn span(&self) -> (f64, f64) {
        let [low, high] = self.ends().map(|end| if self.is_log { end.ln() } else { end });
        (low, if high > low { high - low } else { low.abs().max(1.0) })
    }

    /// Where a number lies, from 0 at the least value to 1 at the greatest.
    pub fn share(&self, value: f64) -> f64 {
        let (start, width) = self.span();
        (if self.is_log { value.ln() } else { value } - start) / width
    }

    /// The inverse of [`Self::share`]. It gives the ends exactly.
    pub fn at(&self, share: f64) -> f64 {
        let (start, width) = self.span();
        let [low, high] = self.ends();
        match share {
            0.0 => low,
            1.0 if high > low => high,
            _ if self.is_log => (start + share * width).exp(),
            _ => start + share * width,
        }
    }

    /// Maps a uniform random number between 0 and 1 to a value of the input.
    pub fn draw(&self, uniform: f64) -> f64 {
        match (&self.kind, self.choices()) {
            (Kind::Steps { .. }, _) if self.is_log => self.at(uniform),
            (_, Some(count)) => self.choice(((uniform * count as f64) as usize).min(count - 1)),
            (_, None) => self.at(uniform),
        }
    }

    /// The distance between two values, from 0 if they are equal to about 1. Fingerprints use the Tanimoto distance.
    pub fn gap(&self, a: f64, b: f64) -> f64 {
        match (self.levels(), self.fingerprints()) {
            (_, Some(all)) => {
                let pairs = || all[a as usize].iter().zip(&all[b as usize]);
                let differing: u32 = pairs().map(|(a, b)| (a ^ b).count_ones()).sum();
                f64::from(differing) / f64::from(pairs().map(|(a, b)| (a | b).count_ones()).sum::<u32>().max(1))
            }
            (Some(_), None) => f64::from(a != b),
            (None, None) => (self.share(a) - self.share(b)).abs(),
        }
    }

    /// A point's coordinate as it is shown to the user: a level, a number, or an integer if all choices are whole.
    pub fn value(&self, value: f64) -> Value {
        let is_whole = |value: f64| value.fract() == 0.0 && value.abs() < 9e15;
        match &self.kind {
            Kind::Levels(levels) => levels.values[value as usize].clone(),
            Kind::Steps { low, step, .. } if [*low, *step, value].into_iter().all(is_whole) => (value as i64).into(),
            Kind::Numbers(values) if values.iter().copied().chain([value]).all(is_whole) => (value as i64).into(),
            _ => value.into(),
        }
    }
}
