//! The one reader of every command: text tables, workbooks, Parquet, GeoTIFF, `.npy` arrays and FPS fingerprints, as streams
//! of records.

mod arrow;
mod batch;
mod cells;
mod comments;
mod dialect;
mod fps;
mod grid;
mod gslib;
pub mod header;
mod matching;
mod npy;
mod observations;
mod parquet;
mod parts;
mod queries;
mod survey;
mod text;
mod whole;
mod workbook;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use csv::StringRecord;

pub use dialect::Dialect;
pub use grid::{GridArgs, Gridded};
pub use observations::{Expected, Matrix, Observations, TargetArgs};
pub use queries::{Chunk, Queries};
pub use whole::{Written, read_table};
pub use workbook::SheetLayout;

use super::raster::{Layout, is_tiff};
use crate::error::invalid;
use crate::names::find;
use crate::table::cell::Cell;
use crate::table::{Column, Encoder, Kind, Schema, cell};
use crate::text::exact;
use crate::{Error, Posterior, Result, Unseen};

/// The most bytes in one record.
const LINE_BYTES: u64 = 16 << 20;
/// The library's limit on inputs, known here so that a header cannot claim any amount of memory.
const MOST_COLUMNS: usize = 16_384;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Reading tables")]
pub struct ReadArgs {
    /// Leave out rows with an empty or NA input, which by default is unknown. In a query they get empty results
    #[arg(long)]
    pub drop_missing: bool,
    /// Treat this value as empty, such as -999. May be repeated. A fit keeps it for later files
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub missing: Vec<String>,
    /// A category that training did not have: an error, or with prior a new level. A fit keeps the choice
    #[arg(long, value_name = "error|prior")]
    pub unseen: Option<Unseen>,
    /// The sheet of a workbook. By default the first
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The first row holds column names, even if they are all numbers
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The first row is data. Columns are then named column_1, column_2, …
    #[arg(long)]
    no_header: bool,
    /// Pass over this many lines at the top of a table
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_lines: u32,
}

impl ReadArgs {
    /// The model's schema, with what these options add.
    pub fn schema(&self, model: &Posterior) -> Result<Arc<Schema>> {
        let mut schema = model.schema()?;
        if self.unseen.is_some() || !self.missing.is_empty() {
            let changed = Arc::make_mut(&mut schema);
            changed.unseen = self.unseen.unwrap_or(changed.unseen);
            changed.missing.extend(self.missing.iter().cloned());
        }
        Ok(schema)
    }
}

/// What a column holds, where its file says so.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Number,
    Whole,
    Truth,
    /// Unless it is `zoned`, its file does not say that it is in UTC.
    Date {
        zoned: bool,
    },
    Text,
    /// Something that cannot be read, such as a list.
    Other,
}

impl Type {
    /// The type of a model's column.
    pub fn of(column: &Column) -> Self {
        match column.kind {
            Kind::Number | Kind::Undecided => Self::Number,
            Kind::Date => Self::Date { zoned: true },
            Kind::Categories(_) => Self::Text,
        }
    }
}

/// One row of a file. A table has only text, an array only numbers, and an FPS file both.
#[derive(Clone, Default)]
pub struct Record {
    /// The line, or an array's row or a raster's cell, counting from 1.
    pub line: u64,
    /// The empty lines just above it.
    gap: u64,
    text: StringRecord,
    numbers: Vec<f64>,
    /// In a file with typed columns, each cell's value, or `None` if the cell is in `text`.
    typed: Vec<Option<Cell<'static>>>,
    /// For each cell of `text`, its value if it has been parsed ahead as a plain number, or else NaN.
    parsed: Vec<f64>,
    /// The cells of `text` that were not UTF-8.
    undecoded: Vec<usize>,
}

impl Record {
    fn is_blank(&self) -> bool {
        self.numbers.is_empty() && self.typed.is_empty() && self.text.iter().all(|cell| cell.trim().is_empty())
    }
}

/// The columns of a table that a command reads.
#[derive(Clone)]
struct Use {
    numbers: Vec<usize>,
    levels: Vec<usize>,
    /// Whether rows are streamed in chunks and any column may be read. Otherwise all rows are kept in memory.
    streamed: bool,
    /// Whether durations are read in their own ticks, as a model of an earlier release needs, and not in days.
    keeps_ticks: bool,
}

type Refusal = fn(f64) -> Option<String>;

trait Records {
    /// Reads the next record, or returns false at the end. Errors do not name the file.
    fn next(&mut self, record: &mut Record) -> Result<bool, String>;

    /// Declares which columns will be read. It is called before the first record.
    fn prepare(&mut self, _: Use) -> Result<(), String> {
        Ok(())
    }
}

pub struct Source {
    /// The file, as messages name it.
    pub name: String,
    /// The names of the text cells.
    pub names: Vec<String>,
    /// The types of their columns, if the file has any.
    types: Vec<Type>,
    /// A column of hex fingerprints, whose bits are appended to each record as extra cells.
    hex: Option<fps::HexColumn>,
    /// Whether the names are the file's own.
    named: bool,
    /// For an array or fingerprints, the count of numbers in a record.
    pub width: Option<usize>,
    /// For a raster, where its cells lie, and the descriptions of its bands.
    pub layout: Option<Layout>,
    descriptions: Vec<String>,
    marks: cell::Marks,
    /// The dialect, if the file is an uncompressed text table.
    dialect: Option<Dialect>,
    /// The columns that are read, which must be UTF-8. `None` for all.
    used: Option<Vec<usize>>,
    records: Box<dyn Records>,
}

/// Returns the first bytes of a stream, and a stream that still starts with them.
fn peek(mut stream: Box<dyn Read>, most: u64) -> std::io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    stream.by_ref().take(most).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("it cannot be read: {error}; check the path, and that the file is whole")
}

/// Runs another library's decoder, which may panic on a damaged file.
pub(super) fn guarded<T>(decode: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    std::panic::set_hook(hook);
    outcome.unwrap_or_else(|_| Err(unreadable("its content is damaged")))
}

/// All of a stream, for a format that cannot be read from front to back.
fn whole(stream: Box<dyn Read>, most: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    if stream.take(most + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > most {
        return Err(format!(
            "it is past the limit of {} MiB for a file that is held in memory; give a plain Parquet or CSV file",
            most >> 20
        ));
    }
    Ok(bytes)
}

impl Source {
    /// Opens a file, or standard input for `-`. Its kind comes from its bytes. Names that the caller
    /// `expects` help to tell the header from a title.
    pub fn open(path: &Path, options: &ReadArgs, expects: &[&str]) -> Result<Self> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let source = Self::recognise(path, options, expects).map_err(|reason| invalid!("{name}: {reason}"))?;
        Ok(Self { name, ..source })
    }

    fn recognise(path: &Path, options: &ReadArgs, expects: &[&str]) -> Result<Self, String> {
        if path.is_dir() {
            return parts::open(path);
        }
        let piped = path == Path::new("-");
        let raw: Box<dyn Read> =
            if piped { Box::new(std::io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
        let (mut start, mut stream) = peek(raw, 12).map_err(unreadable)?;
        let zipped = start.starts_with(&[0x1f, 0x8b]);
        if zipped {
            (start, stream) = peek(Box::new(flate2::read::MultiGzDecoder::new(stream)), 12).map_err(unreadable)?;
        }
        let file = || (!piped && !zipped && path.is_file()).then(|| File::open(path)).transpose().map_err(unreadable);
        if start.starts_with(b"\x93NUMPY") {
            return npy::open(&start, stream, file()?);
        }
        if is_tiff(&start) {
            return cells::open(stream, file()?);
        }
        // The first page or the footer of a Parquet file starts with a byte that a column's name would not have.
        if start.starts_with(b"PAR1")
            && start.get(4).is_none_or(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
        {
            return parquet::open(stream, file()?);
        }
        if start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xd0\xcf\x11\xe0") {
            return workbook::open(stream, path, options, expects);
        }
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream);
        let mut decoded = BufReader::new(decoded);
        let mut skipped = 0;
        while skipped < options.skip_lines && decoded.skip_until(b'\n').map_err(unreadable)? > 0 {
            skipped += 1;
        }
        // Empty lines replace the skipped ones, so that messages give the file's own line numbers.
        let decoded = std::io::repeat(b'\n').take(skipped.into()).chain(decoded);
        let (start, stream) = peek(Box::new(decoded), 1 << 20).map_err(unreadable)?;
        if start.starts_with(b"#FPS")
            || start.starts_with(b"#num_bits")
            || path.to_string_lossy().to_lowercase().trim_end_matches(".gz").ends_with(".fps")
        {
            return fps::open(stream);
        }
        match gslib::names(&start, expects).filter(|_| options.skip_lines == 0) {
            Some(names) => gslib::open(stream, names),
            None => text::open(&start, stream, options, expects, None)
                .map(|source| Self { dialect: source.dialect.filter(|_| !zipped), ..source }),
        }
    }

    fn new(names: Vec<String>, width: Option<usize>, records: impl Records + 'static) -> Self {
        Self {
            name: String::new(),
            names,
            types: Vec::new(),
            hex: None,
            named: true,
            width,
            layout: None,
            descriptions: Vec::new(),
            marks: Default::default(),
            dialect: None,
            used: None,
            records: Box::new(records),
        }
    }

    fn next(&mut self, record: &mut Record) -> Result<bool> {
        let more = self.records.next(record).and_then(|more| match &self.hex {
            Some(hex) if more => hex.unpack(record).map(|()| true),
            _ => Ok(more),
        });
        let more = more.map_err(|reason| self.error(&reason))?;
        if more { self.require_decoded(record).map(|()| true) } else { Ok(false) }
    }

    fn require_decoded(&self, record: &Record) -> Result<()> {
        let is_used = |at: &&usize| self.used.as_ref().is_none_or(|used| used.contains(at));
        let refusal =
            |at| self.error(&format!("line {} is not UTF-8 text in column {at}; save the file as UTF-8", record.line));
        record.undecoded.iter().find(is_used).map_or(Ok(()), |at| Err(refusal(at + 1)))
    }

    /// Passes over blank rows. In a table of one column, such a row is an empty cell.
    fn next_filled(&mut self, record: &mut Record) -> Result<bool> {
        record.parsed.clear();
        while self.next(record)? {
            if !record.is_blank() || self.names.len() == 1 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn cell<'a>(&self, record: &'a Record, at: usize) -> Cell<'a> {
        match record.typed.get(at) {
            _ if self.width.is_some() => Cell::Number(record.numbers[at]),
            Some(&Some(Cell::Date(days))) if self.types.get(at) == Some(&Type::Date { zoned: false }) => {
                Cell::WallClock(days)
            }
            Some(&Some(cell)) => cell,
            _ if record.parsed.get(at).is_some_and(|value| value.is_finite()) => Cell::Number(record.parsed[at]),
            _ => self.marks.cell(&record.text[at]),
        }
    }

    /// The codes of the columns at `positions`, as [`Encoder::row`] gives them.
    fn codes<'e>(
        &self,
        record: &Record,
        encoder: &'e mut Encoder,
        positions: &[usize],
        wanted: bool,
    ) -> Result<Option<&'e [f64]>> {
        encoder
            .row(|k| self.cell(record, positions[k]), wanted)
            .map_err(|faults| self.fault(record, positions[faults[0].0], &faults[0].1))
    }

    fn file_cells(&self) -> usize {
        self.hex.as_ref().map_or(self.names.len(), |hex| hex.file_cells)
    }

    /// The position of the column that the user means by this name, or by its number in a file without a header.
    pub fn column(&self, name: &str) -> Result<usize> {
        let number =
            name.trim().parse::<usize>().ok().filter(|number| !self.named && (1..=self.names.len()).contains(number));
        let hint = if self.named { "" } else { ". The file has no header; if its first row is one, pass --header" };
        let described = |reason| find(&self.descriptions, name).map(|band| 2 + band).map_err(|_| reason);
        number
            .map_or_else(|| find(&self.names, name).or_else(described), |number| Ok(number - 1))
            .map_err(|reason| self.error(&(reason + hint)))
    }

    /// An error about the whole file.
    fn error(&self, reason: &str) -> Error {
        invalid!("{}: {reason}", self.name)
    }

    /// Reads a noise variance, an exposure or a weight. `refusal` says why a value is invalid, if it is.
    fn checked_number(&self, record: &Record, at: usize, encoder: &Encoder, refusal: Refusal) -> Result<Option<f64>> {
        let value = encoder.number(self.cell(record, at));
        let checked = value.and_then(|value| value.and_then(refusal).map_or(Ok(value), Err));
        checked.map_err(|reason| self.fault(record, at, &reason))
    }

    /// An error about one cell.
    fn fault(&self, record: &Record, column: usize, reason: &str) -> Error {
        Error::InvalidInput(match self.width {
            Some(_) => format!("{}, row {}, column {} (counting from 1): {reason}", self.name, record.line, column + 1),
            None => format!(
                "{}, {} {}, column {} ('{}'): {reason}",
                self.name,
                if self.layout.is_some() {
                    "cell"
                } else if self.types.is_empty() {
                    "line"
                } else {
                    "row"
                },
                record.line,
                column + 1,
                self.names[column]
            ),
        })
    }

    /// A cell as it is passed through to the output.
    pub fn passed(&self, record: &Record, column: usize) -> String {
        match (record.typed.get(column), record.text.get(column).unwrap_or("")) {
            (Some(Some(_)), _) => self.cell(record, column).text().into(),
            (Some(None), text) => text.into(),
            (None, text) => self.marks.with_point(cell::plain(text)).into(),
        }
    }

    /// A whole row. An array has no IDs, so its row number, from 0, comes first.
    pub fn whole(&self, record: &Record) -> Vec<String> {
        if self.names.is_empty() {
            return [(record.line - 1).to_string()]
                .into_iter()
                .chain(record.numbers.iter().copied().map(exact))
                .collect();
        }
        (0..self.file_cells()).map(|column| self.passed(record, column)).collect()
    }
}
