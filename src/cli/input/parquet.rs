//! Streaming the rows of a Parquet file, a batch of each wanted column at a time.

use std::fs::File;
use std::io::Read;

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::arrow::duration_ticks;
use super::{LINE_BYTES, Record, Records, Source, Type, Use, guarded, unreadable, whole};
use crate::cli::console;
use crate::limits;
use crate::table::Cell;
use crate::table::cell::DAY;

/// Cells that are decoded at a time.
const BATCH_CELLS: usize = 1 << 15;
/// The most bytes that a column of one row group may unpack to, and that a file in a pipe may have.
const MOST_BYTES: u64 = 1 << 30;

/// What a column's stored values stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Unsigned,
    /// With this many digits after the point.
    Decimal(i32),
    Half,
    Days,
    /// A timestamp with this many ticks in a second.
    Ticks(i64),
    /// A duration, likewise.
    Span(i64),
}

struct Column {
    /// The column's index among the file's top-level fields. `leaf` is its index among the leaf columns.
    place: usize,
    leaf: usize,
    meaning: Meaning,
    reader: Option<ColumnReader>,
    /// The decoded batch. `None` stands for the next entry of `texts`.
    cells: Vec<Option<Cell<'static>>>,
    texts: std::vec::IntoIter<ByteArray>,
}

struct Parquet {
    file: Box<dyn FileReader>,
    width: usize,
    columns: Vec<Column>,
    next_group: usize,
    /// The rows of the present group that are yet to be decoded.
    left: usize,
    /// The rows of the batch that are yet to be given.
    batch: std::ops::Range<usize>,
    row: u64,
}

fn reader(data: impl ChunkReader + 'static) -> Result<Box<dyn FileReader>, String> {
    Ok(Box::new(SerializedFileReader::new(data).map_err(unreadable)?))
}

/// Opens a Parquet stream. `file` is the same data if it is a plain file, which allows seeking.
pub fn open(stream: Box<dyn Read>, file: Option<File>) -> Result<Source, String> {
    let file = guarded(|| match file {
        Some(file) => reader(file),
        None => reader(bytes::Bytes::from(whole(stream, MOST_BYTES)?)),
    })?;
    let schema = file.metadata().file_metadata().schema_descr();
    let names: Vec<String> = schema.root_schema().get_fields().iter().map(|field| field.name().trim().into()).collect();
    if names.is_empty() {
        return Err("it has no columns; give a table with at least one".into());
    }
    let mut types = vec![Type::Other; names.len()];
    let mut metadata = file.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let of_arrow = metadata.find(|entry| entry.key == "ARROW:schema").and_then(|entry| entry.value.as_deref());
    let durations = duration_ticks(of_arrow.unwrap_or_default(), names.len());
    let mut columns = Vec::new();
    for (leaf, column) in schema.columns().iter().enumerate() {
        let is_flat = column.path().parts().len() == 1 && column.max_rep_level() == 0;
        if let Some((kind, meaning)) = describe(column).filter(|_| is_flat) {
            let place = schema.get_column_root_idx(leaf);
            let span = durations[place].filter(|_| kind == Type::Whole);
            let (kind, meaning) = span.map_or((kind, meaning), |ticks| (Type::Number, Meaning::Span(ticks)));
            types[place] = kind;
            columns.push(Column { place, leaf, meaning, reader: None, cells: Vec::new(), texts: Default::default() });
        }
    }
    let rows = Parquet { width: names.len(), columns, next_group: 0, left: 0, batch: 0..0, row: 0, file };
    Ok(Source { types, ..Source::new(names, None, rows) })
}

fn describe(column: &ColumnDescriptor) -> Option<(Type, Meaning)> {
    use ConvertedType::*;
    Some(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
        (Some(LogicalType::Timestamp(stamp)), ..) => {
            let ticks = match stamp.unit {
                TimeUnit::MILLIS => 1_000,
                TimeUnit::MICROS => 1_000_000,
                TimeUnit::NANOS => 1_000_000_000,
            };
            (Type::Date { zoned: stamp.is_adjusted_to_u_t_c }, Meaning::Ticks(ticks))
        }
        (Some(LogicalType::Float16), ..) => (Type::Number, Meaning::Half),
        (Some(LogicalType::Time(_)), ..) | (_, TIME_MILLIS | TIME_MICROS, _) => return None,
        (_, TIMESTAMP_MILLIS, _) => (Type::Date { zoned: true }, Meaning::Ticks(1_000)),
        (_, TIMESTAMP_MICROS, _) => (Type::Date { zoned: true }, Meaning::Ticks(1_000_000)),
        (_, DATE, _) => (Type::Date { zoned: false }, Meaning::Days),
        (_, DECIMAL, _) => (Type::Number, Meaning::Decimal(column.type_scale())),
        (_, UINT_32 | UINT_64, _) => (Type::Whole, Meaning::Unsigned),
        (.., Physical::INT96) => (Type::Date { zoned: false }, Meaning::Plain),
        (.., Physical::BOOLEAN) => (Type::Truth, Meaning::Plain),
        (.., Physical::INT32 | Physical::INT64) => (Type::Whole, Meaning::Plain),
        (.., Physical::FLOAT | Physical::DOUBLE) => (Type::Number, Meaning::Plain),
        (_, UTF8 | ENUM | JSON, _) => (Type::Text, Meaning::Plain),
        _ => return None,
    })
}

impl Meaning {
    /// The cell of an integer that was stored in this many bits.
    fn whole(self, value: i128, bits: u32) -> Cell<'static> {
        let days = |each: i64| ((value as i64 / each) as f64 + (value as i64 % each) as f64 / each as f64) / DAY;
        match self {
            Self::Unsigned if value < 0 => Self::Plain.whole(value + (1 << bits), bits),
            Self::Decimal(digits) => Cell::Number(value as f64 / 10f64.powi(digits)),
            Self::Days => Cell::Date(value as f64),
            Self::Ticks(each) => Cell::Date(days(each)),
            Self::Span(each) => Cell::Number(days(each)),
            _ => i64::try_from(value).map_or(Cell::Number(value as f64), Cell::Whole),
        }
    }

    /// The cell of some bytes, unless they are text.
    fn bytes(self, bytes: &[u8]) -> Option<Cell<'static>> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Some(Cell::Number(half::f16::from_le_bytes([low, high]).into())),
            (Self::Decimal(digits), [first, rest @ ..]) => {
                let sign = *first as i8;
                let exact = rest
                    .iter()
                    .try_fold(i128::from(sign), |value, &byte| Some(value.checked_mul(256)? + i128::from(byte)));
                // Over 38 digits do not fit 128 bits.
                let rounded = || rest.iter().fold(f64::from(sign), |value, &byte| 256.0 * value + f64::from(byte));
                Some(exact.map_or_else(|| Cell::Number(rounded() / 10f64.powi(digits)), |value| self.whole(value, 0)))
            }
            _ => None,
        }
    }
}

/// Replaces `cells` with this many rows of a column.
fn decode<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
    cells: &mut Vec<Option<Cell<'static>>>,
    mut convert: impl FnMut(T::T) -> Option<Cell<'static>>,
) -> Result<(), String> {
    let mut present = Vec::with_capacity(rows);
    let mut values = Vec::with_capacity(rows);
    reader.read_records(rows, Some(&mut present), None, &mut values).map_err(unreadable)?;
    cells.clear();
    if values.len() == rows {
        cells.extend(values.into_iter().map(convert));
    } else {
        let mut values = values.into_iter();
        cells.extend(
            present
                .iter()
                .map(|&level| (level > 0).then(|| values.next()).flatten().map_or(Some(Cell::Missing), &mut convert)),
        );
    }
    if cells.len() == rows { Ok(()) } else { Err(unreadable("a column is shorter than its row group")) }
}

impl Column {
    fn refill(&mut self, rows: usize) -> Result<(), String> {
        let Self { meaning, cells, .. } = self;
        let mut texts = Vec::new();
        match self.reader.as_mut().expect("a row group is open") {
            ColumnReader::BoolColumnReader(typed) => decode(typed, rows, cells, |value| Some(Cell::Truth(value))),
            ColumnReader::Int32ColumnReader(typed) => {
                decode(typed, rows, cells, |value| Some(meaning.whole(value.into(), 32)))
            }
            ColumnReader::Int64ColumnReader(typed) => {
                decode(typed, rows, cells, |value| Some(meaning.whole(value.into(), 64)))
            }
            ColumnReader::Int96ColumnReader(typed) => {
                decode(typed, rows, cells, |value| Some(Meaning::Ticks(1_000_000).whole(value.to_micros().into(), 64)))
            }
            ColumnReader::FloatColumnReader(typed) => {
                decode(typed, rows, cells, |value| Some(Cell::Number(value.into())))
            }
            ColumnReader::DoubleColumnReader(typed) => decode(typed, rows, cells, |value| Some(Cell::Number(value))),
            ColumnReader::FixedLenByteArrayColumnReader(typed) => {
                decode(typed, rows, cells, |value| meaning.bytes(value.data()).or(Some(Cell::Missing)))
            }
            ColumnReader::ByteArrayColumnReader(typed) => decode(typed, rows, cells, |value| {
                let cell = meaning.bytes(value.data());
                texts.extend(cell.is_none().then_some(value));
                cell
            }),
        }?;
        self.texts = texts.into_iter();
        Ok(())
    }
}

impl Parquet {
    /// Decodes the next batch, or returns false at the end.
    fn refill(&mut self) -> Result<bool, String> {
        while self.left == 0 {
            if self.next_group == self.file.num_row_groups() {
                return Ok(false);
            }
            let group = self.file.get_row_group(self.next_group).map_err(unreadable)?;
            for column in &mut self.columns {
                column.reader = Some(group.get_column_reader(column.leaf).map_err(unreadable)?);
            }
            self.left = group.metadata().num_rows().try_into().map_err(unreadable)?;
            self.next_group += 1;
        }
        let rows = self.left.min((BATCH_CELLS / self.columns.len().max(1)).max(64));
        self.columns.iter_mut().try_for_each(|column| column.refill(rows))?;
        self.left -= rows;
        self.batch = 0..rows;
        Ok(true)
    }
}

impl Records for Parquet {
    /// Leaves out the columns that are not needed, and refuses what would unpack past a limit.
    fn prepare(&mut self, wanted: Use) -> Result<(), String> {
        let used: std::collections::HashSet<_> = wanted.numbers.iter().chain(&wanted.levels).collect();
        self.columns.retain(|column| wanted.streamed || used.contains(&column.place));
        for column in self.columns.iter_mut().filter(|column| wanted.keeps_ticks && used.contains(&column.place)) {
            if let Meaning::Span(_) = column.meaning {
                console::warn(
                    "this model is from an earlier release, so durations count in the ticks of their own unit, and another unit gives another answer; fit it again",
                );
                column.meaning = Meaning::Plain;
            }
        }
        let groups = self.file.metadata().row_groups();
        let rows = groups.iter().map(|group| group.num_rows() as usize).fold(0, usize::saturating_add);
        let mut chunks =
            groups.iter().flat_map(|group| self.columns.iter().filter_map(|column| group.columns().get(column.leaf)));
        if chunks.any(|chunk| chunk.uncompressed_size() as u64 > MOST_BYTES) {
            return Err(format!(
                "a column unpacks past the limit of {} MiB for one row group; save it with smaller row groups",
                MOST_BYTES >> 20
            ));
        }
        // Fingerprints are held as two bytes a count, and a fit needs some values for each row.
        let values =
            if wanted.streamed { 0.0 } else { rows as f64 * (used.len().min(64 + used.len() / 4) + 24) as f64 };
        let fits = limits::ROWS
            .check(rows)
            .and_then(|()| limits::check_memory(values, &format!("using its {rows} rows"), "use fewer"));
        fits.map_err(|error| error.to_string())
    }

    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        if self.batch.is_empty() && !guarded(|| self.refill())? {
            return Ok(false);
        }
        let at = self.batch.next().expect("a batch has rows");
        self.row += 1;
        record.line = self.row;
        record.text.clear();
        record.typed.clear();
        record.typed.resize(self.width, Some(Cell::Missing));
        for column in &mut self.columns {
            record.typed[column.place] = column.cells[at];
            if column.cells[at].is_none() {
                let bytes = column.texts.next().expect("one for each such cell");
                if (record.text.as_slice().len() + bytes.len()) as u64 > LINE_BYTES {
                    return Err(format!(
                        "row {} is longer than the limit of {} MiB; leave out its longest text",
                        self.row,
                        LINE_BYTES >> 20
                    ));
                }
                let text = str::from_utf8(bytes.data()).map_err(|_| {
                    format!("row {}, column {}: it is not UTF-8 text; leave the column out", self.row, column.place + 1)
                })?;
                record.text.extend(std::iter::repeat_n("", column.place - record.text.len()).chain([text]));
            }
        }
        Ok(true)
    }
}
