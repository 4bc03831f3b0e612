//! Reading a table cell by cell, with messages that say where a fault is.

use std::borrow::Cow;

use super::cell::{is_missing, number};
use super::{Cell, Table};
use crate::error::{Error, Result, invalid};
use crate::names;
use crate::text::label;

impl Table<'_> {
    pub(crate) fn column(&self, name: &str) -> Result<usize> {
        names::find(&self.names, name).map_err(|reason| invalid!("{}: {reason}", self.title))
    }

    pub(crate) fn text(&self, row: usize, column: usize) -> Cow<'_, str> {
        self.cell(row, column).text()
    }

    pub(crate) fn place(&self, row: usize) -> String {
        self.lines.get(row).map_or_else(|| format!("row {row} (counting from 0)"), |line| format!("line {line}"))
    }

    pub(crate) fn fault(&self, row: usize, column: usize, reason: &str) -> Error {
        invalid!("{}, {}, column '{}': {reason}", self.title, self.place(row), self.names[column])
    }

    /// A finite number, unless the cell is missing. Anything else is an error with this `remedy`.
    pub(crate) fn number(&self, row: usize, column: usize, remedy: &str) -> Result<Option<f64>> {
        let text = &self.text(row, column);
        let refuse = |reason: &str| Err(self.fault(row, column, &format!("'{}' {reason}", label(text, 40))));
        match number(text).filter(|value| value.is_finite()) {
            _ if is_missing(text) => Ok(None),
            _ if matches!(self.cell(row, column), Cell::Doubtful(_)) => {
                refuse("may have a decimal mark or a mark of thousands; use one decimal mark, and none for thousands")
            }
            None => refuse(&format!("is not a finite number; {remedy}")),
            found => Ok(found.map(|value| value + 0.0)),
        }
    }
}
