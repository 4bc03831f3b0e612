//! Telling a comment between a table's rows from a row whose first cell starts with `#`, such as `#12` or `#N/A`.

use csv::StringRecord;

use crate::table::Cell;

/// Whether the cell is a spreadsheet's error value for a failed formula.
fn is_failed_formula(cell: &str) -> bool {
    let marks = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"];
    marks.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Whether a first cell starts like a comment (`# text`), and not like an ID (`#12`).
pub fn opens_prose(first: &str) -> bool {
    first.strip_prefix('#').is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

/// Whether the record is a comment, in a table of this width whose columns at `numbers` are read as numbers or dates.
/// A line that can be read as a row is one.
pub fn is_comment(record: &StringRecord, width: usize, numbers: &[usize]) -> bool {
    let first = record.get(0).unwrap_or("").trim();
    if !first.starts_with('#') || is_failed_formula(first) {
        return false;
    }
    let cell = |at: usize| Cell::Text(record.get(at).unwrap_or("").trim()).value();
    let fits = record.len() >= width && record.iter().skip(width).all(|cell| cell.trim().is_empty());
    if numbers.contains(&0) {
        true
    } else if fits {
        let is_value = |&at: &usize| matches!(cell(at), Cell::Number(_) | Cell::Date(_));
        opens_prose(first) && !numbers.is_empty() && !numbers.iter().any(is_value)
    } else {
        // A row with an ID and a cell too few must not be lost in silence.
        opens_prose(first) || record.len() == 1 || !(1..record.len()).any(|at| matches!(cell(at), Cell::Number(_)))
    }
}
