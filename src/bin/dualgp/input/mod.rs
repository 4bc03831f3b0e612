//! The one reader of every command: text tables, `.npy` arrays and FPS fingerprints, as streams of records.

mod cell;
mod dialect;
mod fps;
mod names;
mod npy;
mod observations;
mod queries;
mod schema;
mod text;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use csv::StringRecord;
use dualgp::{Error, Result};

pub use cell::{date, format_date};
pub use names::find;
pub use observations::{Matrix, Observations, TargetArgs};
pub use queries::Queries;
pub use schema::{Column, Kind, Schema};

/// The most bytes in one record.
const LINE_BYTES: u64 = 16 << 20;
/// The library's limit on inputs, known here so that a header cannot claim any amount of memory.
const MOST_COLUMNS: usize = 16_384;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Reading tables")]
pub struct ReadArgs {
    /// Leave out rows with an empty or NA cell, and say how many. In a query they get empty results
    #[arg(long)]
    pub drop_missing: bool,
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

/// One row of a file. A table has only text, an array only numbers, and an FPS file both.
#[derive(Clone, Default)]
pub struct Record {
    /// The line, or for an array the row, counting from 1.
    line: u64,
    /// The empty lines just above it.
    gap: u64,
    text: StringRecord,
    numbers: Vec<f64>,
}

trait Records {
    /// Reads the next record, or returns false at the end. Errors do not name the file.
    fn next(&mut self, record: &mut Record) -> Result<bool, String>;
}

pub struct Source {
    /// The file, as messages name it.
    pub name: String,
    /// The names of the text cells.
    pub names: Vec<String>,
    /// A column whose bits follow the file's own cells.
    hex: Option<fps::HexColumn>,
    /// Whether the names are the file's own.
    named: bool,
    /// For an array or fingerprints, the count of numbers in a record.
    pub width: Option<usize>,
    marks: cell::Marks,
    drop_missing: bool,
    records: Box<dyn Records>,
}

/// The first bytes of a stream, and the whole stream again.
fn peek(mut stream: Box<dyn Read>, most: u64) -> std::io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    stream.by_ref().take(most).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("it cannot be read: {error}; check the path, and that the file is whole")
}

impl Source {
    /// Opens a file, or standard input for `-`. Its kind comes from its bytes. Names that the caller
    /// `expects` help to tell the header from a title.
    pub fn open(path: &Path, options: &ReadArgs, expects: &[&str]) -> Result<Self> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let source = Self::recognise(path, options, expects)
            .map_err(|reason| Error::InvalidInput(format!("{name}: {reason}")))?;
        Ok(Self { name, drop_missing: options.drop_missing, ..source })
    }

    fn recognise(path: &Path, options: &ReadArgs, expects: &[&str]) -> Result<Self, String> {
        let piped = path == Path::new("-");
        let raw: Box<dyn Read> =
            if piped { Box::new(std::io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
        let (mut start, mut stream) = peek(raw, 12).map_err(unreadable)?;
        let zipped = start.starts_with(&[0x1f, 0x8b]);
        if zipped {
            (start, stream) = peek(Box::new(flate2::read::MultiGzDecoder::new(stream)), 12).map_err(unreadable)?;
        }
        if start.starts_with(b"\x93NUMPY") {
            let file =
                (!piped && !zipped && path.is_file()).then(|| File::open(path)).transpose().map_err(unreadable)?;
            return npy::open(&start, stream, file);
        }
        if [&b"PK\x03\x04"[..], b"\xd0\xcf\x11\xe0", b"PAR1"].iter().any(|magic| start.starts_with(magic)) {
            return Err(
                "this is a spreadsheet, a Parquet file or an archive; save the data as CSV, or one array as .npy"
                    .into(),
            );
        }
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream);
        let mut decoded = BufReader::new(decoded);
        let mut skipped = 0;
        while skipped < options.skip_lines && decoded.skip_until(b'\n').map_err(unreadable)? > 0 {
            skipped += 1;
        }
        // Empty lines take their place, so that messages give the file's own line numbers.
        let decoded = std::io::repeat(b'\n').take(skipped.into()).chain(decoded);
        let (start, stream) = peek(Box::new(decoded), 1 << 20).map_err(unreadable)?;
        if start.starts_with(b"#FPS")
            || start.starts_with(b"#num_bits")
            || path.to_string_lossy().to_lowercase().trim_end_matches(".gz").ends_with(".fps")
        {
            return fps::open(stream);
        }
        text::open(&start, stream, options, expects)
    }

    fn new(names: Vec<String>, width: Option<usize>, records: impl Records + 'static) -> Self {
        Self {
            name: String::new(),
            names,
            hex: None,
            named: true,
            width,
            marks: Default::default(),
            drop_missing: false,
            records: Box::new(records),
        }
    }

    fn next(&mut self, record: &mut Record) -> Result<bool> {
        let more = self.records.next(record).and_then(|more| match &self.hex {
            Some(hex) if more => hex.unpack(record).map(|()| true),
            _ => Ok(more),
        });
        more.map_err(|reason| Error::InvalidInput(format!("{}: {reason}", self.name)))
    }

    fn own_cells(&self) -> usize {
        self.hex.as_ref().map_or(self.names.len(), |hex| hex.own)
    }

    /// The position of the column that the user means by this name, or by its number in a file without a header.
    pub fn column(&self, name: &str) -> Result<usize> {
        let number =
            name.trim().parse::<usize>().ok().filter(|number| !self.named && (1..=self.names.len()).contains(number));
        let hint = if self.named { "" } else { ". The file has no header; if its first row is one, pass --header" };
        number
            .map_or_else(|| find(&self.names, name), |number| Ok(number - 1))
            .map_err(|reason| Error::InvalidInput(format!("{}: {reason}{hint}", self.name)))
    }

    /// An error about one cell.
    fn fault(&self, record: &Record, column: usize, reason: &str) -> Error {
        Error::InvalidInput(match self.width {
            Some(_) => format!("{}, row {}, column {} (counting from 1): {reason}", self.name, record.line, column + 1),
            None => format!(
                "{}, line {}, column {} ('{}'): {reason}",
                self.name,
                record.line,
                column + 1,
                self.names[column]
            ),
        })
    }

    /// A text cell as it is passed through to the output.
    pub fn passed(&self, record: &Record, column: usize) -> String {
        self.marks.with_point(cell::plain(record.text.get(column).unwrap_or(""))).into_owned()
    }

    /// The header of whole rows. An array has no names or IDs, so its row numbers, from 0, come first.
    pub fn whole_names(&self) -> Vec<String> {
        match self.width {
            Some(width) if self.names.is_empty() => ["row".into()].into_iter().chain(names::numbered(width)).collect(),
            _ => self.names[..self.own_cells()].to_vec(),
        }
    }

    pub fn whole(&self, record: &Record) -> Vec<String> {
        if self.names.is_empty() {
            return [(record.line - 1).to_string()]
                .into_iter()
                .chain(record.numbers.iter().copied().map(crate::output::number))
                .collect();
        }
        (0..self.own_cells()).map(|column| self.passed(record, column)).collect()
    }
}
