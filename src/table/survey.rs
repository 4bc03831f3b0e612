//! What a column of text holds, judged from its cells.

use super::cell::{is_grouped, is_local_date};
use super::{Cell, Column, Kind};

/// The distinct texts of a column, sorted by what they spell.
#[derive(Default)]
pub struct Survey<'a> {
    numbers: usize,
    dates: usize,
    /// Each other text that is not missing, with its number of rows.
    words: Vec<(&'a str, usize)>,
    /// The rows that are not missing.
    rows: usize,
}

impl<'a> Survey<'a> {
    /// `distinct` has each text with its number of rows, and `missing` the user's further codes for an empty cell.
    pub fn new(distinct: impl IntoIterator<Item = (&'a str, usize)>, missing: &[String]) -> Self {
        let mut survey = Self::default();
        for (text, rows) in distinct.into_iter().filter(|(text, _)| !missing.iter().any(|code| code == text)) {
            match Cell::Text(text).value() {
                Cell::Missing => continue,
                Cell::Number(_) => survey.numbers += 1,
                Cell::Date(_) => survey.dates += 1,
                _ if is_local_date(text) => survey.dates += 1,
                _ => survey.words.push((text, rows)),
            }
            survey.rows += rows;
        }
        survey
    }

    /// Whether it has words and nothing else, as a target of classes does.
    pub fn has_only_words(&self) -> bool {
        !self.words.is_empty() && self.numbers + self.dates == 0
    }

    /// The column of this name. Text is a category, unless it is numbers or dates with a few words, which are then taken
    /// for typos or for remarks such as `n.d.`. A `declared` category stays one if it has any word.
    pub fn column(&self, name: &str, declared: bool) -> Column {
        let values = self.numbers + self.dates;
        // Python's `None` is a missing number, and a number with marks of thousands is refused with its own remedy.
        let odd = Vec::from_iter(self.words.iter().filter(|(text, _)| *text != "None" && !is_grouped(text)));
        let odd_rows: usize = odd.iter().map(|word| word.1).sum();
        let is_mixed = 10 * odd.len() > values && odd_rows > (self.rows / 20).max(1);
        if !self.words.is_empty() && (declared || self.words.len() >= values || is_mixed) {
            return Column::new(name.into(), Kind::Categories(Box::default()));
        }
        let kind = match values {
            0 => Kind::Undecided,
            _ if self.dates > self.numbers => Kind::Date,
            _ => Kind::Number,
        };
        let mut unreadable = Vec::from_iter(odd.iter().map(|word| word.0.to_owned()));
        unreadable.sort();
        Column { unreadable, ..Column::new(name.into(), kind) }
    }
}
