//! A table of results, written a chunk at a time as CSV, Parquet or a workbook.

use std::borrow::Cow;

use ndarray::ArrayRef2;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as Field;

use super::input::Type;
use super::output::{Output, has_extension};
use super::workbook::NewSheet;
use crate::error::invalid;
use crate::table::Cell;
use crate::table::cell::{DAY, FORMULA_STARTS};
use crate::text::exact;
use crate::{Error, Result};

/// A writer of results. The first columns are passed through as text, and the rest are computed numbers.
pub struct Results {
    output: Output,
    types: Vec<Type>,
    format: Format,
}

enum Format {
    /// The header waits for the first rows, so that an early error leaves no output at all.
    Csv(Option<Vec<String>>),
    Parquet(Box<SerializedFileWriter<Vec<u8>>>),
    Workbook(Box<NewSheet>),
}

fn failed(error: impl std::fmt::Display) -> Error {
    invalid!("the Parquet file cannot be written: {error}; write CSV in its place")
}

impl Results {
    /// The extension of the output's path picks the format.
    pub fn new(output: Output, passed: Vec<(String, Type)>, numbers: &[String]) -> Result<Self> {
        let types = passed.iter().map(|column| column.1).collect();
        let columns = passed.into_iter().chain(numbers.iter().map(|name| (name.clone(), Type::Number)));
        let format = if has_extension(&output.path, "parquet") {
            Format::Parquet(Box::new(parquet_writer(columns).map_err(failed)?))
        } else if has_extension(&output.path, "xlsx") {
            Format::Workbook(Box::new(NewSheet::new(columns.map(|column| column.0))?))
        } else {
            Format::Csv(Some(columns.map(|column| column.0).collect()))
        };
        Ok(Self { output, types, format })
    }

    /// Writes rows. NaN is an empty cell.
    pub fn write(&mut self, passed: &[Vec<String>], numbers: &ArrayRef2<f64>) -> Result<()> {
        let bytes = match &mut self.format {
            Format::Csv(header) => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                let mut write = |cells: &mut dyn Iterator<Item = Cow<'_, str>>| {
                    writer.write_record(cells.map(Cow::into_owned)).expect("rows of one width, in memory");
                };
                header.take().iter().for_each(|names| write(&mut names.iter().map(as_text)));
                for (cells, numbers) in passed.iter().zip(numbers.rows()) {
                    let numbers =
                        numbers.into_iter().map(|&value| if value.is_nan() { "".into() } else { exact(value).into() });
                    write(&mut cells.iter().map(as_text).chain(numbers));
                }
                writer.into_inner().expect("in memory")
            }
            Format::Workbook(sheet) => return sheet.add(&self.types, passed, numbers),
            Format::Parquet(_) if passed.is_empty() => Vec::new(),
            Format::Parquet(writer) => row_group(writer, &self.types, passed, numbers).map_err(failed)?,
        };
        self.output.write(&bytes)
    }

    pub fn finish(mut self) -> Result<()> {
        self.write(&[], &ndarray::Array2::zeros((0, 0)))?;
        match self.format {
            Format::Csv(_) => {}
            Format::Parquet(writer) => self.output.write(&writer.into_inner().map_err(failed)?)?,
            Format::Workbook(sheet) => self.output.write(&sheet.into_bytes()?)?,
        }
        self.output.finish()
    }
}

/// Prefixes an apostrophe to a cell that a spreadsheet would run as a formula. The reader removes it again.
pub fn as_text(cell: &impl AsRef<str>) -> Cow<'_, str> {
    let cell = cell.as_ref();
    if cell.starts_with(FORMULA_STARTS) && !cell.parse::<f64>().is_ok_and(f64::is_finite) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

fn parquet_writer(
    columns: impl Iterator<Item = (String, Type)>,
) -> parquet::errors::Result<SerializedFileWriter<Vec<u8>>> {
    let field = |(name, kind): (String, Type)| {
        let (physical, logical) = match kind {
            Type::Number => (Physical::DOUBLE, None),
            Type::Whole => (Physical::INT64, None),
            Type::Truth => (Physical::BOOLEAN, None),
            Type::Date { zoned } => (Physical::INT64, Some(LogicalType::timestamp(zoned, TimeUnit::MICROS))),
            Type::Text | Type::Other => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let builder = Field::primitive_type_builder(&name, physical).with_repetition(Repetition::OPTIONAL);
        builder.with_logical_type(logical).build().map(Into::into)
    };
    let schema =
        Field::group_type_builder("schema").with_fields(columns.map(field).collect::<Result<_, _>>()?).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false);
    SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())
}

/// Writes a row group, and drains the bytes that the writer has produced so far.
fn row_group(
    writer: &mut SerializedFileWriter<Vec<u8>>,
    types: &[Type],
    passed: &[Vec<String>],
    numbers: &ArrayRef2<f64>,
) -> parquet::errors::Result<Vec<u8>> {
    let mut group = writer.next_row_group()?;
    let mut at = 0;
    while let Some(mut column) = group.next_column()? {
        let texts = passed.iter().map(|row| &*row[at]);
        let number = |text| {
            if let Cell::Number(value) | Cell::Date(value) = Cell::Text(text).value() { Some(value) } else { None }
        };
        match types.get(at) {
            Some(Type::Number) => put::<DoubleType>(&mut column, texts.map(number)),
            Some(Type::Whole) => put::<Int64Type>(&mut column, texts.map(|text| text.parse().ok())),
            Some(Type::Truth) => put::<BoolType>(&mut column, texts.map(|text| text.parse().ok())),
            Some(Type::Date { .. }) => put::<Int64Type>(
                &mut column,
                texts.map(|text| number(text).map(|days| (days * DAY * 1e6).round() as i64)),
            ),
            Some(Type::Text | Type::Other) => {
                put::<ByteArrayType>(&mut column, texts.map(|text| (!text.is_empty()).then(|| text.into())))
            }
            None => {
                let values = numbers.column(at - types.len());
                put::<DoubleType>(&mut column, values.iter().map(|&value| (!value.is_nan()).then_some(value)))
            }
        }?;
        column.close()?;
        at += 1;
    }
    group.close()?;
    writer.flush()?;
    Ok(std::mem::take(writer.inner_mut()))
}

fn put<T: DataType>(
    column: &mut SerializedColumnWriter<'_>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> parquet::errors::Result<()> {
    let mut present = Vec::new();
    let values: Vec<_> = cells.inspect(|cell| present.push(i16::from(cell.is_some()))).flatten().collect();
    column.typed::<T>().write_batch(&values, Some(&present), None).map(drop)
}
