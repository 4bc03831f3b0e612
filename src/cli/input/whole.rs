//! A whole table as the text of its cells, for a campaign.

use std::path::Path;

use csv::StringRecord;

use super::dialect::Dialect;
use super::{ReadArgs, Record, Source, Use};
use crate::Result;
use crate::error::refuse;
use crate::table::{Cell, Table};

/// How a text table was written: its dialect, and each row's cells as they stand in the file.
pub struct Written {
    pub dialect: Dialect,
    pub rows: Vec<StringRecord>,
}

/// Reads a whole table. `expected` names the columns to look for, each with whether it holds levels.
pub fn read_table<'a>(
    path: &Path,
    options: &ReadArgs,
    expected: &[(&str, bool)],
) -> Result<(Table<'a>, Option<Written>)> {
    let mut source = Source::open(path, options, &expected.iter().map(|sought| sought.0).collect::<Vec<_>>())?;
    if source.names.is_empty() || !source.named {
        refuse!("{} has no header; give a table whose first row names the columns", source.name);
    }
    let columns = |levels: bool| {
        expected.iter().filter(|sought| sought.1 == levels).filter_map(|sought| source.column(sought.0).ok()).collect()
    };
    let wanted = Use { numbers: columns(false), levels: columns(true), streamed: true, keeps_ticks: false };
    source.records.prepare(wanted).map_err(|reason| source.error(&reason))?;
    let mut columns = vec![Vec::new(); source.names.len()];
    let mut lines = Vec::new();
    let mut written = source.dialect.map(|dialect| Written { dialect, rows: Vec::new() });
    let mut record = Record::default();
    while source.next(&mut record)? {
        for (column, text) in source.whole(&record).into_iter().enumerate() {
            let is_doubtful = source.width.is_none() && matches!(source.cell(&record, column), Cell::Doubtful(_));
            columns[column].push((if options.missing.contains(&text) { "" } else { text.trim() }.into(), is_doubtful));
        }
        lines.push(record.line);
        written.iter_mut().for_each(|written| written.rows.push(record.text.clone()));
    }
    let named = source.names.iter().zip(columns);
    let mut table = named.fold(Table::new(), |table, (name, cells)| table.with_read_cells(name, cells));
    (table.title, table.lines) = (source.name, lines);
    Ok((table, written))
}
