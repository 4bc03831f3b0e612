//! One column of a schema, and the code that it gives a cell: a number, a day, or a level's position.

use serde::{Deserialize, Serialize};

use super::Cell;
use super::cell::{format_date, is_grouped, is_local_date};
use super::levels::{Levels, MISSING};
use crate::note::Note;
use crate::text::label;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Every cell so far was missing, or none has been read. The next one decides.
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
    /// The median that stands in for a missing number, if training had any. The column then has a second input, which is 1 there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<f64>,
    /// The median of a fitted model's column, for a missing number where training had none.
    #[serde(skip)]
    pub median: Option<f64>,
    /// The code that a fitted model takes where a query has no such column, if it can do without.
    #[serde(skip)]
    pub when_absent: Option<f64>,
    /// The few words among its numbers in training, in order. They are missing values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<String>,
    /// Whether its times in training were written with offsets from UTC.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_offsets: bool,
}

impl Column {
    pub fn new(name: String, kind: Kind) -> Self {
        let (fill, median, when_absent) = (None, None, None);
        Self { name, kind, log: false, fill, median, when_absent, unreadable: Vec::new(), has_offsets: false }
    }

    /// This training column under the user's `categorical` and `log` options.
    pub fn chosen(self, categorical: bool, log: bool) -> Result<Self, String> {
        let column = if categorical { Self::new(self.name, Kind::Categories(Box::default())) } else { self };
        match column.kind {
            Kind::Categories(_) | Kind::Date if log => Err(format!(
                "'{}' does not hold numbers, so it has no log scale; leave it out of {}",
                column.name,
                Note::Name("log")
            )),
            _ if log => Ok(Self { kind: Kind::Number, log, ..column }),
            _ => Ok(column),
        }
    }

    /// Whether training had missing cells in it.
    pub fn knows_missing(&self) -> bool {
        match &self.kind {
            Kind::Categories(levels) => levels.find(Cell::Text(MISSING)).is_some(),
            Kind::Undecided => true,
            Kind::Number | Kind::Date => self.fill.is_some(),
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
        self.one_hot().map_or(1 + usize::from(self.fill.is_some()), |levels| levels.names.len())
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
            (Cell::Text(text), _) if self.unreadable.binary_search_by(|word| word.as_str().cmp(text)).is_ok() => {
                Ok(None)
            }
            _ => Err(self.complaint(&cell.text(), value, training)),
        }
    }

    /// The value of a target that is to be a number.
    pub fn target(&self, cell: Cell<'_>) -> Result<Option<f64>, String> {
        match cell.value() {
            Cell::Text(text) if text != "None" && !is_grouped(text) && !is_local_date(text) => Err(format!(
                "'{}' is not a number; correct the cell, or name it with {}. If this row holds units, remove it, and if the target is a class, name it with {}",
                label(text, 40),
                Note::Name("missing"),
                Note::Name("categorical")
            )),
            value => self.number(cell, value, false),
        }
    }

    #[cold]
    fn complaint(&self, text: &str, value: Cell<'_>, training: bool) -> String {
        let shown = label(text, 40);
        let may_be_date = !matches!(self.kind, Kind::Number) && is_local_date(text);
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
            _ if is_grouped(text) => {
                format!("'{shown}' is not a plain number; remove its thousands separators")
            }
            _ if training => format!(
                "'{shown}' is not a number; correct the cell, or name it with {}. If the column is text, leave it out or use {}",
                Note::Name("missing"),
                Note::Name("categorical")
            ),
            _ => format!("'{shown}' is not a number; correct the cell"),
        }
    }
}
