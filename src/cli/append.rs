//! Appending suggestions to a results table, without reformatting what is there. A text table keeps its own dialect.

use std::io::Read;
use std::path::Path;

use super::input::header::clean;
use super::input::{Dialect, ReadArgs, Written};
use super::output::{Output, has_extension};
use super::results::as_text;
use super::workbook::{NewSheet, WorkbookAppendix};
use crate::campaign::{ROUND, text_of};
use crate::error::refuse;
use crate::names::find;
use crate::table::Table;
use crate::table::cell::number;
use crate::{Error, Experiment, Result};

/// A file's text, without a byte-order mark.
pub fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    let mut text = String::new();
    let mut reader = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    match reader.read_to_string(&mut text) {
        Ok(_) => Ok(text),
        Err(_) => refuse!("{} is not UTF-8 text; save it as plain text in UTF-8", path.display()),
    }
}

/// Encodes `text` with the encoding and byte-order mark of `bytes`.
fn encode_like(bytes: &[u8], text: &str) -> Vec<u8> {
    let marked = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
    match bytes {
        [0xff, 0xfe, ..] => marked().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => format!("\u{feff}{text}").into(),
        _ => text.into(),
    }
}

/// Reads a file. One that does not exist counts as empty.
pub fn bytes_of(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(Error::io(path)),
    }
}

/// A results file that rows can be added to.
pub struct Appendix<'a> {
    path: &'a Path,
    bytes: Vec<u8>,
    /// The columns of a new file.
    headings: Vec<String>,
    form: Form<'a>,
}

enum Form<'a> {
    Text(TextAppendix),
    NewWorkbook,
    Workbook(WorkbookAppendix<'a>),
}

impl<'a> Appendix<'a> {
    /// `bytes` is the content that `table` was read from, with these `options`. With no table, the file is new. `headings` are
    /// the columns of an experiment.
    pub fn new(
        path: &'a Path,
        bytes: Vec<u8>,
        options: &ReadArgs,
        table: Option<(Table<'static>, Option<Written>)>,
        headings: Vec<String>,
    ) -> Result<Self> {
        let form = match table {
            None if has_extension(path, "xlsx") => Form::NewWorkbook,
            Some((table, _))
                if bytes.starts_with(b"PK") && (has_extension(path, "xlsx") || has_extension(path, "xlsm")) =>
            {
                Form::Workbook(WorkbookAppendix::new(path, &bytes, options, &table, &headings[1..])?)
            }
            table => Form::Text(TextAppendix::new(path, &bytes, table)?),
        };
        Ok(Self { path, bytes, headings, form })
    }

    /// Replaces the file by one with the batch as pending rows, unless it has changed meanwhile.
    pub fn write(self, batch: &[Experiment], round: u64) -> Result<()> {
        let new = match self.form {
            Form::Text(text) => encode_like(&self.bytes, &text.with_rows(self.headings, batch, round)),
            Form::Workbook(book) => book.with_rows(&self.bytes, batch, round)?,
            Form::NewWorkbook => {
                let header = NewSheet::new(self.headings.iter().cloned())?.into_bytes()?;
                let table = self.headings.iter().fold(Table::new(), |table, name| table.with_text(name, [""; 0]));
                WorkbookAppendix::new(self.path, &header, &ReadArgs::default(), &table, &[])?
                    .with_rows(&header, batch, round)?
            }
        };
        let mut output = Output::open(Some(self.path), &[])?;
        output.write(&new)?;
        if bytes_of(self.path)? != self.bytes {
            refuse!(
                "{} changed while the batch was being chosen, and is left as it is; run the command again",
                self.path.display()
            );
        }
        output.finish()
    }
}

/// A text table that rows can be added to.
struct TextAppendix {
    /// The decoded file, with a column of rounds added if it had none.
    text: String,
    /// The name of each column, which is empty where the header has none.
    names: Vec<String>,
    delimiter: u8,
    line_end: &'static str,
    has_decimal_comma: bool,
}

impl TextAppendix {
    fn new(path: &Path, bytes: &[u8], table: Option<(Table<'static>, Option<Written>)>) -> Result<Self> {
        let mut appendix = Self {
            text: String::new(),
            names: Vec::new(),
            delimiter: if has_extension(path, "tsv") { b'\t' } else { b',' },
            line_end: "\n",
            has_decimal_comma: false,
        };
        let is_binary = ["xlsm", "xlsb", "xls", "ods", "parquet", "gz"].iter().any(|kind| has_extension(path, kind));
        let (results, written) = match table {
            None if !is_binary => return Ok(appendix),
            Some((results, Some(written))) if written.dialect.delimiter != b' ' => (results, written),
            _ => refuse!(
                "--append writes an .xlsx workbook, or text with commas, semicolons or tabs, which {} is not; save it as one of those, or omit --append and paste the rows in",
                path.display()
            ),
        };
        appendix.text = decode(bytes, path)?;
        appendix.delimiter = written.dialect.delimiter;
        appendix.line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| appendix.text.contains(end)).unwrap_or("\n");
        let numbers = || written.rows.iter().flatten().map(str::trim).filter(|cell| number(cell).is_some());
        let [points, commas] = ['.', ','].map(|mark| numbers().filter(|cell| cell.contains(mark)).count());
        appendix.has_decimal_comma = commas > points || (points == 0 && appendix.delimiter == b';');
        appendix.names = results.names;
        let ends = appendix.row_ends(path, written.dialect, &written.rows)?;
        let width = ends.iter().map(|end| end.1).max().unwrap_or(0);
        appendix.names.resize(width, String::new());
        if find(&appendix.names, ROUND).is_err() {
            appendix.add_rounds(&ends);
        }
        Ok(appendix)
    }

    /// Where the header and each row end in the text, and their numbers of cells.
    fn row_ends(&self, path: &Path, dialect: Dialect, rows: &[csv::StringRecord]) -> Result<Vec<(usize, usize)>> {
        let mut reader = dialect.reader(self.text.as_bytes());
        let mut record = csv::StringRecord::new();
        let mut ends = Vec::new();
        while ends.len() <= rows.len() && reader.read_record(&mut record).unwrap_or(false) {
            let is_next = match ends.len().checked_sub(1) {
                None => record.iter().map(clean).take(self.names.len()).eq(self.names.iter().cloned()),
                Some(row) => record == rows[row],
            };
            let end = self.text[..reader.position().byte() as usize].trim_end_matches(['\r', '\n']).len();
            ends.extend(is_next.then_some((end, record.len())));
        }
        if ends.len() <= rows.len() {
            refuse!("the rows of {} cannot be added to as they are laid out; save it as plain CSV", path.display());
        }
        Ok(ends)
    }

    /// Adds a column of rounds, in which the existing rows are round 0.
    fn add_rounds(&mut self, ends: &[(usize, usize)]) {
        let mut text = String::new();
        let mut done = 0;
        for (row, &(end, cells)) in ends.iter().enumerate() {
            text += &self.text[done..end];
            text.extend(std::iter::repeat_n(char::from(self.delimiter), self.names.len() + 1 - cells));
            text += if row == 0 { ROUND } else { "0" };
            done = end;
        }
        self.text = text + &self.text[done..];
        self.names.push(ROUND.into());
    }

    /// The table with the batch as pending rows. A new one gets the `headings`.
    fn with_rows(mut self, headings: Vec<String>, batch: &[Experiment], round: u64) -> String {
        let terminator = match self.line_end.as_bytes() {
            [only] => csv::Terminator::Any(*only),
            _ => csv::Terminator::CRLF,
        };
        let mut writer =
            csv::WriterBuilder::new().delimiter(self.delimiter).terminator(terminator).from_writer(Vec::new());
        let mut write = |cells: &[String]| {
            writer.write_record(cells.iter().map(|cell| cell.as_bytes())).expect("rows of one width, in memory");
        };
        if self.names.is_empty() {
            self.names = headings;
            write(&self.names.iter().map(|name| as_text(name).into()).collect::<Vec<_>>());
        } else if !self.text.ends_with(['\r', '\n']) {
            self.text += self.line_end;
        }
        for experiment in batch {
            let mut row = vec![String::new(); self.names.len()];
            for (name, value) in experiment.cells.iter().chain([&(ROUND.into(), round.into())]) {
                let Ok(column) = find(&self.names, name) else { continue };
                let text = as_text(&text_of(value)).into_owned();
                row[column] = if value.is_number() && self.has_decimal_comma { text.replace('.', ",") } else { text };
            }
            write(&row);
        }
        self.text + &String::from_utf8(writer.into_inner().expect("in memory")).expect("made of text")
    }
}
