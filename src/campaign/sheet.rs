//! A table of results or candidates, as the text of its cells.

use std::collections::HashSet;

use crate::error::{Error, Result, require};
use crate::names;
use crate::table::cell::{is_missing, number};
use crate::table::{Cell, Table};
use crate::text::label;

#[derive(Default)]
pub(crate) struct Sheet {
    /// As messages name it.
    pub name: String,
    pub names: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Each row's line, if it comes from a file.
    pub lines: Vec<u64>,
    /// The rows and columns of numbers whose mark may be a decimal mark, or may separate thousands.
    pub doubtful: HashSet<(usize, usize)>,
}

impl Sheet {
    pub fn of_table(table: &Table<'_>, name: &str) -> Result<Self> {
        let mut sheet = Self { name: name.into(), ..Self::default() };
        for (column, (name, cells)) in table.columns().enumerate() {
            require!(
                column == 0 || cells.len() == sheet.rows.len(),
                "'{name}' has {} rows, and '{}' has {}; give each column one value for each row",
                cells.len(),
                sheet.names[0],
                sheet.rows.len()
            );
            sheet.names.push(name.into());
            sheet.rows.resize(cells.len(), Vec::new());
            for (row, cell) in cells.enumerate() {
                sheet.doubtful.extend(matches!(cell, Cell::Doubtful(_)).then_some((row, column)));
                sheet.rows[row].push(cell.text().into());
            }
        }
        Ok(sheet)
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        names::find(&self.names, name).map_err(|reason| Error::InvalidInput(format!("{}: {reason}", self.name)))
    }

    pub fn place(&self, row: usize) -> String {
        self.lines.get(row).map_or_else(|| format!("row {row} (counting from 0)"), |line| format!("line {line}"))
    }

    pub fn fault(&self, row: usize, column: usize, reason: &str) -> Error {
        Error::InvalidInput(format!("{}, {}, column '{}': {reason}", self.name, self.place(row), self.names[column]))
    }

    /// A finite number, unless the cell is missing. Anything else is an error with this `remedy`.
    pub fn number(&self, row: usize, column: usize, remedy: &str) -> Result<Option<f64>> {
        let text = &self.rows[row][column];
        let refuse = |reason: &str| Err(self.fault(row, column, &format!("'{}' {reason}", label(text, 40))));
        match number(text).filter(|value| value.is_finite()) {
            _ if is_missing(text) => Ok(None),
            _ if self.doubtful.contains(&(row, column)) => {
                refuse("may have a decimal mark or a mark of thousands; use one decimal mark, and none for thousands")
            }
            None => refuse(&format!("is not a finite number; {remedy}")),
            found => Ok(found.map(|value| value + 0.0)),
        }
    }
}
