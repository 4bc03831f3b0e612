//! Streaming the records of a text table.

use std::io::{Cursor, Read, Take};

use csv::StringRecord;

use super::comments::is_comment;
use super::dialect::{Dialect, Layout, detect};
use super::{LINE_BYTES, ReadArgs, Record, Records, Source, Use, unreadable};
use crate::names;

struct Text {
    reader: csv::Reader<Take<Box<dyn Read>>>,
    dialect: Dialect,
    /// The number of fields that a record must have.
    width: usize,
    named: bool,
    records: u64,
    /// The line of the last row, or of the header.
    last: u64,
    /// The columns that are read as numbers or dates.
    numbers: Vec<usize>,
    /// The columns whose first cells are mostly words.
    wordy: Vec<usize>,
}

/// `start` is the stream's first MiB. The `delimiter` is detected, unless it is given.
pub fn open(
    start: &[u8],
    stream: Box<dyn Read>,
    options: &ReadArgs,
    expects: &[&str],
    delimiter: Option<u8>,
) -> Result<Source, String> {
    let layout = detect(start, start.len() < 1 << 20, options, expects, delimiter)?;
    let dialect = delimiter.is_none().then_some(layout.dialect);
    Ok(Source { dialect, ..with_layout(stream, layout, options.skip_lines.into())? })
}

/// Opens a stream whose layout is known. Its first `emptied` lines have been replaced by empty ones.
pub fn with_layout(stream: Box<dyn Read>, layout: Layout, emptied: u64) -> Result<Source, String> {
    let named = layout.header.is_some();
    let mut names = layout.header.unwrap_or_else(|| names::numbered(layout.width).collect());
    // A delimiter at the end of each line makes a last column with no name.
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
    // With a line end after every record, the reader's count of lines is always one past it.
    // The NUL comes back as a record of its own, unless an open quote has swallowed it.
    let ended: Box<dyn Read> =
        Box::new(stream.chain(Cursor::new([layout.dialect.terminator, 0, layout.dialect.terminator])));
    let mut text = Text {
        reader: layout.dialect.reader(ended.take(0)),
        dialect: layout.dialect,
        width: names.len(),
        named,
        records: 0,
        last: emptied,
        numbers: Vec::new(),
        wordy: layout.wordy,
    };
    let mut record = Record::default();
    let mut skipped = 0;
    while skipped < layout.skip && text.read(&mut record)? {
        (skipped, text.last) = (skipped + usize::from(!record.is_blank()), record.line);
    }
    Ok(Source { named, marks: layout.marks, ..Source::new(names, None, text) })
}

impl Text {
    fn read(&mut self, record: &mut Record) -> Result<bool, String> {
        self.reader.get_mut().set_limit(LINE_BYTES);
        let first = self.reader.position().line();
        let mut bytes = std::mem::take(&mut record.text).into_byte_record();
        let outcome = self.reader.read_byte_record(&mut bytes);
        record.undecoded.clear();
        record.text = StringRecord::from_byte_record(bytes).unwrap_or_else(|error| {
            let bytes = error.into_byte_record();
            record.undecoded.extend((0..bytes.len()).filter(|&at| str::from_utf8(&bytes[at]).is_err()));
            StringRecord::from_byte_record_lossy(bytes)
        });
        self.records += 1;
        record.numbers.clear();
        let inner = if self.reader.position().line() > first + 1 {
            record.text.as_slice().matches('\n').count() as u64
        } else {
            0
        };
        record.line = if self.dialect.terminator == b'\n' {
            (self.reader.position().line() - inner).saturating_sub(1).max(first)
        } else {
            self.records
        };
        if self.reader.get_ref().limit() == 0 {
            return Err(format!(
                "line {first} is longer than the limit of {} MiB; look for a quote that is never closed",
                LINE_BYTES >> 20
            ));
        }
        let more = outcome.map_err(unreadable)?;
        if record.text.as_slice() == "\0" {
            record.text.clear();
        } else if record.text.as_slice().trim_end().ends_with('\0')
            && record.text.as_slice().ends_with(char::from(self.dialect.terminator))
        {
            return Err(format!("the quote that opens on line {first} or just after it is never closed; close it"));
        }
        if self.dialect.delimiter == b' ' {
            // Runs of spaces shift the fields, so a fault in any counts for the first.
            record.undecoded.iter_mut().for_each(|at| *at = 0);
            record.text =
                record.text.iter().flat_map(|cell| cell.split('\t')).filter(|cell| !cell.trim().is_empty()).collect();
        }
        Ok(more)
    }
}

impl Records for Text {
    fn prepare(&mut self, wanted: Use) -> Result<(), String> {
        self.numbers = wanted.numbers.into_iter().filter(|at| !self.wordy.contains(at)).collect();
        Ok(())
    }

    /// Empty lines are passed over. A row of empty cells is not: in a query, it may stand for a row.
    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        loop {
            if !self.read(record)? {
                return Ok(false);
            }
            let fields = record.text.len();
            let width = self.width;
            if record.is_blank() && (fields < width || (width == 1 && !record.text[0].is_empty())) {
                continue;
            }
            if is_comment(&record.text, width, &self.numbers) {
                if record.text.as_slice().contains('\n') {
                    return Err(format!(
                        "the comment on line {} opens a quote that runs on; remove the quote",
                        record.line
                    ));
                }
                self.last += 1;
                continue;
            }
            if fields < width || record.text.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
                let others = if self.named {
                    format!("the header has {width} names")
                } else {
                    format!("the other rows have {width}")
                };
                let remedy = if fields < width {
                    "fill the row in or remove it, or if it is above the data use --skip-lines"
                } else {
                    "put quotes around cells that hold the delimiter. If the header lacks a name, add it, or pass over the header with --skip-lines and name columns by number"
                };
                return Err(format!("line {} has {fields} fields, and {others}; {remedy}", record.line));
            }
            (record.gap, self.last) = (record.line.saturating_sub(self.last + 1), record.line);
            return Ok(true);
        }
    }
}
