//! One column of a schema, and the code that it gives a cell: a number, a day, or a level's position.

use serde::{Deserialize, Serialize};

use super::Cell;
use super::cell::{format_date, is_local_date};
use super::levels::Levels;
use crate::note::Note;
use crate::text::label;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A number or a date: the first cell decides.
    Undecided,
    Number,
    /// In days since 1970-01-01 UTC.
    Date,
    Categories(Box<Levels>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub log: bool,
}

impl Column {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, log: false }
    }

    /// A training column under the user's `categorical` and `log` options. Without either, it has the `usual` kind.
    pub fn chosen(name: &str, usual: Kind, categorical: bool, log: bool) -> Result<Self, String> {
        let kind = if categorical { Kind::Categories(Box::default()) } else { usual };
        match kind {
            Kind::Categories(_) | Kind::Date if log => Err(format!(
                "'{name}' does not hold numbers, so it has no log scale; leave it out of {}",
                Note::Name("log")
            )),
            _ => Ok(Self { name: name.into(), kind: if log { Kind::Number } else { kind }, log }),
        }
    }

    pub fn levels(&self) -> Option<&Levels> {
        if let Kind::Categories(levels) = &self.kind { Some(levels) } else { None }
    }

    pub fn is_date(&self) -> bool {
        matches!(self.kind, Kind::Date)
    }

    pub fn is_coded(&self) -> bool {
        self.levels().is_some_and(Levels::is_coded)
    }

    /// The column's levels, if they are one-hot encoded.
    pub fn one_hot(&self) -> Option<&Levels> {
        self.levels().filter(|levels| !levels.is_coded())
    }

    /// The number of model inputs that the column becomes.
    pub fn width(&self) -> usize {
        self.one_hot().map_or(1, |levels| levels.names.len())
    }

    /// The cell that has this code.
    pub fn cell(&self, code: f64) -> Cell<'_> {
        match &self.kind {
            Kind::Categories(levels) => Cell::Text(levels.names.get(code as usize).map_or("a new level", |name| name)),
            Kind::Date => Cell::Date(code),
            Kind::Number | Kind::Undecided => Cell::Number(code),
        }
    }

    /// Formats a code for display, with `number` as the format of numbers.
    pub fn show(&self, code: f64, number: fn(f64) -> String) -> String {
        if let Cell::Number(value) = self.cell(code) { number(value) } else { label(&self.cell(code).text(), 40) }
    }

    /// The code of a cell in a numeric or date column, or `None` if it is missing. `value` is its [`Cell::value`]. A
    /// date column takes a typed number as days, but refuses a number in text.
    #[inline]
    pub fn number(&self, cell: Cell<'_>, value: Cell<'_>, training: bool) -> Result<Option<f64>, String> {
        match (value, &self.kind) {
            (Cell::Missing | Cell::Text("None"), _) => Ok(None),
            (Cell::Number(value), Kind::Number | Kind::Undecided)
                if value.is_finite() && (value > 0.0 || !self.log) =>
            {
                Ok(Some(value))
            }
            (Cell::Number(days), Kind::Date) if days.is_finite() && cell == value => Ok(Some(days)),
            (Cell::Date(days), Kind::Date | Kind::Undecided) if days.is_finite() => Ok(Some(days)),
            _ => Err(self.complaint(&cell.text(), value, training)),
        }
    }

    #[cold]
    fn complaint(&self, text: &str, value: Cell<'_>, training: bool) -> String {
        let shown = label(text, 40);
        let name = &self.name;
        let may_be_date = !matches!(self.kind, Kind::Number) && is_local_date(text);
        let is_grouped = |c: char| c.is_ascii_digit() || " .,'\u{a0}\u{202f}".contains(c);
        match value {
            Cell::Doubtful(_) => format!(
                "in '{shown}' the mark could be a decimal mark or separate thousands; write decimal points and no separators"
            ),
            Cell::Number(value) | Cell::Date(value) if value.is_infinite() => {
                format!("'{shown}' is infinite; correct the cell, or remove the row")
            }
            Cell::Number(_) if self.log => {
                format!(
                    "{shown} is not positive, and this column is on a log scale; correct the cell, or fit without {}",
                    Note::Name("log")
                )
            }
            Cell::Date(days) => {
                format!("{} is a date, and this column holds numbers; give a number", format_date(days))
            }
            _ if may_be_date && text.find('-') == Some(4) => {
                format!("'{shown}' is not a valid date; write a day that exists as YYYY-MM-DD")
            }
            _ if may_be_date => {
                format!("'{shown}' is not an ISO date, and day and month are never guessed; write dates as YYYY-MM-DD")
            }
            _ if self.is_date() => {
                format!("'{shown}' is not an ISO date, as this column's other cells are; write it as YYYY-MM-DD")
            }
            _ if text.len() > 4 && text.trim_start_matches('-').chars().all(is_grouped) => {
                format!("'{shown}' is not a plain number; remove its thousands separators")
            }
            // Only a file, which is read as a stream, has columns whose kind is not known beforehand.
            _ if matches!(self.kind, Kind::Undecided) => format!(
                "'{shown}' is text. Leave the column out with --ignore '{name}', or encode it with --categorical '{name}'. If this row holds units, remove it"
            ),
            _ if training => format!(
                "'{shown}' is not a number; correct the cell, or name it with {}. If the column is text, leave it out or use {}",
                Note::Name("missing"),
                Note::Name("categorical")
            ),
            _ => format!("'{shown}' is not a number; correct the cell"),
        }
    }
}
