//! Writing workbooks: a new one with a table of results, or further rows in one that exists.

mod append;
mod sheet;

use ndarray::ArrayRef2;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

pub use self::append::WorkbookAppendix;
use super::input::Type;
use crate::error::invalid;
use crate::table::Cell;
use crate::{Error, Result};

/// The number of 1970-01-01 among a workbook's days, and the first of those that every program counts alike.
const EPOCH: f64 = 25_569.0;
const FIRST_DAY: f64 = 61.0;

/// A workbook of one sheet, which is held in memory until it is whole. Text is always text, and never a formula.
pub struct NewSheet {
    sheet: Worksheet,
    rows: u32,
}

fn failed(error: XlsxError) -> Error {
    let reason = match error {
        XlsxError::RowColumnLimitError => "a sheet has at most 1,048,576 rows and 16,384 columns".into(),
        other => other.to_string(),
    };
    invalid!("the workbook cannot be written: {reason}; write CSV or Parquet in its place")
}

impl NewSheet {
    pub fn new(names: impl Iterator<Item = String>) -> Result<Self> {
        let mut sheet = Worksheet::new();
        sheet.write_row_with_format(0, 0, names, &Format::new().set_bold()).map_err(failed)?;
        sheet.set_freeze_panes(1, 0).map_err(failed)?;
        Ok(Self { sheet, rows: 1 })
    }

    /// Adds rows: the cells that are passed through, of these types, and then the numbers. NaN is an empty cell.
    pub fn add(&mut self, types: &[Type], passed: &[Vec<String>], numbers: &ArrayRef2<f64>) -> Result<()> {
        let [date, time] = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"].map(|pattern| Format::new().set_num_format(pattern));
        for (cells, numbers) in passed.iter().zip(numbers.rows()) {
            let (sheet, row) = (&mut self.sheet, self.rows);
            for ((text, kind), column) in cells.iter().zip(types).zip(0..) {
                match (kind, Cell::Text(text).value()) {
                    // A long ID would lose digits as a number.
                    (Type::Number | Type::Whole, Cell::Number(value))
                        if value.abs() < 1e15 || matches!(kind, Type::Number) =>
                    {
                        sheet.write_number(row, column, value)
                    }
                    (Type::Date { zoned: false }, Cell::Date(days)) if days + EPOCH >= FIRST_DAY => sheet
                        .write_number_with_format(
                            row,
                            column,
                            days + EPOCH,
                            if days.fract() == 0.0 { &date } else { &time },
                        ),
                    _ => sheet.write_string(row, column, text),
                }
                .map_err(failed)?;
            }
            for (&value, column) in numbers.iter().zip(types.len() as u16..).filter(|pair| !pair.0.is_nan()) {
                sheet.write_number(row, column, value).map_err(failed)?;
            }
            self.rows += 1;
        }
        Ok(())
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        self.sheet.autofit();
        let mut book = Workbook::new();
        book.push_worksheet(self.sheet);
        book.save_to_buffer().map_err(failed)
    }
}
