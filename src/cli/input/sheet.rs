//! A whole table as the text of its cells, for a campaign.

use std::path::Path;

use csv::StringRecord;

use super::dialect::Dialect;
use super::{ReadArgs, Record, Source, Use};
use crate::Result;
use crate::campaign::Sheet;
use crate::table::Cell;

/// How a text table was written: its dialect, and each row's cells as they stand in the file.
pub struct Written {
    pub dialect: Dialect,
    pub rows: Vec<StringRecord>,
}

/// `expected` has the columns that are sought, each with whether it holds levels.
pub fn read_sheet(path: &Path, options: &ReadArgs, expected: &[(&str, bool)]) -> Result<(Sheet, Option<Written>)> {
    let mut source = Source::open(path, options, &expected.iter().map(|own| own.0).collect::<Vec<_>>())?;
    if source.names.is_empty() || !source.named {
        refuse!("{} has no header; give a table whose first row names the columns", source.name);
    }
    let columns = |levels: bool| {
        expected.iter().filter(|own| own.1 == levels).filter_map(|own| source.column(own.0).ok()).collect()
    };
    let wanted = Use { numbers: columns(false), levels: columns(true), streamed: true };
    source
        .records
        .prepare(wanted)
        .map_err(|reason| crate::Error::InvalidInput(format!("{}: {reason}", source.name)))?;
    let mut sheet = Sheet { name: source.name.clone(), names: source.names.clone(), ..Sheet::default() };
    let mut written = source.dialect.map(|dialect| Written { dialect, rows: Vec::new() });
    let mut record = Record::default();
    while source.next(&mut record)? {
        let mut cells = source.whole(&record);
        for (column, cell) in cells.iter_mut().enumerate() {
            *cell = if options.missing.contains(cell) { "" } else { cell.trim() }.into();
            let is_doubtful = source.width.is_none() && matches!(source.cell(&record, column), Cell::Doubtful(_));
            sheet.doubtful.extend(is_doubtful.then_some((sheet.rows.len(), column)));
        }
        sheet.rows.push(cells);
        sheet.lines.push(record.line);
        written.iter_mut().for_each(|own| own.rows.push(record.text.clone()));
    }
    Ok((sheet, written))
}
