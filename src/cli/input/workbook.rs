//! A sheet of an Excel or OpenDocument workbook. It is turned into a text table with a line for each row, so
//! that titles, headers and comments follow the same rules.

use std::collections::HashSet;
use std::io::{Cursor, Read};
use std::path::Path;

use calamine::{Data, Reader, SheetType, SheetVisible, Sheets};

use super::header::clean;
use super::{ReadArgs, Record, Records, Source, Use, guarded, text, unreadable, whole};
use crate::cli::console;
use crate::names::find;
use crate::table::cell::{Cell, could_group};
use crate::text::{exact, listed};

/// The most bytes that a workbook may unpack to, and that a sheet may have as text.
const MOST_BYTES: u64 = 512 << 20;
/// The most cells from a sheet's first to its last row and column.
const MOST_CELLS: u64 = 50_000_000;

type Book<'a> = Sheets<Cursor<&'a [u8]>>;

pub fn open(stream: Box<dyn Read>, path: &Path, options: &ReadArgs, expects: &[&str]) -> Result<Source, String> {
    let bytes = whole(stream, MOST_BYTES)?;
    let (table, numbers) = guarded(|| {
        check_unpacked_size(&bytes)?;
        let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(&bytes[..])).map_err(|_| {
            "this is an archive, or a workbook that is damaged or locked by a password; save the data as CSV, or one array as .npy"
        })?;
        let (sheet, warning) = choose_sheet(&book, options.sheet.as_deref())?;
        warning.into_iter().for_each(|warning| console::warn(&format!("{}: {warning}", path.display())));
        let cells = Cells::of(&mut book, &sheet)?;
        if let Some((row, column)) = cells.unsaved {
            console::warn(&format!(
                "{}: formulas such as that in {} have no saved value, and count as empty; open the workbook in a spreadsheet program, and save it",
                path.display(),
                rust_xlsxwriter::utility::row_col_to_cell(row, column as u16)
            ));
        }
        Ok(cells.into_text(options.skip_lines))
    })?;
    let start = table[..table.len().min(1 << 20)].to_vec();
    let source = text::open(&start, Box::new(Cursor::new(table)), options, expects, Some(b'\t'))?;
    Ok(Source { records: Box::new(Typed { text: source.records, numbers }), ..source })
}

/// The row, the column and the value of each number whose text could be read in two ways, such as 2.698.
type Numbers = Vec<(u32, u32, f64)>;

/// The records of a sheet's text, in which such numbers keep their values.
struct Typed {
    text: Box<dyn Records>,
    numbers: Numbers,
}

impl Records for Typed {
    fn prepare(&mut self, wanted: Use) -> Result<(), String> {
        self.text.prepare(wanted)
    }

    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        record.typed.clear();
        let more = self.text.next(record)?;
        let line = |number: &(u32, u32, f64)| u64::from(number.0) + 1;
        let from_here = &self.numbers[self.numbers.partition_point(|number| line(number) < record.line)..];
        for &(_, column, value) in from_here.iter().take_while(|number| line(number) == record.line) {
            record.typed.resize(column as usize, None);
            record.typed.push(Some(Cell::Number(value)));
        }
        Ok(more)
    }
}

fn too_large() -> String {
    format!(
        "it unpacks past the limit of {} MiB or {MOST_CELLS} cells for a workbook; save the data as CSV or Parquet",
        MOST_BYTES >> 20
    )
}

/// Refuses an archive that says that it is too large, or that holds more than it says.
fn check_unpacked_size(bytes: &[u8]) -> Result<(), String> {
    let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(bytes)) else { return Ok(()) };
    let sizes = (0..archive.len()).map(|at| archive.by_index_raw(at).map(|part| part.size()));
    let sizes: Vec<u64> = sizes.collect::<Result<_, _>>().map_err(unreadable)?;
    if sizes.iter().copied().fold(0, u64::saturating_add) > MOST_BYTES {
        return Err(too_large());
    }
    for (at, size) in sizes.into_iter().enumerate() {
        let mut part = archive.by_index(at).map_err(unreadable)?.take(size + 1);
        if std::io::copy(&mut part, &mut std::io::sink()).map_err(unreadable)? > size {
            return Err(unreadable("a part is larger than it says"));
        }
    }
    Ok(())
}

/// Where a table lies in a workbook, with rows and columns from 0.
pub struct SheetLayout {
    pub sheet: String,
    pub header: u32,
    /// The name and the place of each of its columns. There is at least one.
    pub columns: Vec<(String, u16)>,
}

impl SheetLayout {
    /// That of the table which has been read from these bytes, and has these `names`.
    pub fn of(bytes: &[u8], options: &ReadArgs, names: &[String]) -> Result<Self, String> {
        let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(unreadable)?;
        let sheet = choose_sheet(&book, options.sheet.as_deref())?.0;
        let cells = Cells::of(&mut book, &sheet)?;
        let named = |(_, column, span): &(u32, u32, std::ops::Range<u32>)| {
            Some((clean(&cells.text[span.start as usize..span.end as usize]), *column as u16))
                .filter(|found| names.contains(&found.0))
        };
        let rows = cells.places.chunk_by(|a, b| a.0 == b.0).filter(|row| row[0].0 >= options.skip_lines);
        let mut headers = rows.map(|row| (row[0].0, Vec::from_iter(row.iter().filter_map(named))));
        let count = names.iter().filter(|name| !name.is_empty()).count().max(1);
        let (header, columns) =
            headers.find(|found| found.1.len() == count).ok_or("its header is not one plain row")?;
        Ok(Self { sheet, header, columns })
    }
}

/// The sheet's name, and a warning if it was one of several.
fn choose_sheet(book: &Book<'_>, wanted: Option<&str>) -> Result<(String, Option<String>), String> {
    let sheets = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let shown = sheets.filter(|sheet| wanted.is_some() || sheet.visible == SheetVisible::Visible);
    let mut names: Vec<String> = shown.map(|sheet| sheet.name.clone()).collect();
    let at = match (wanted, names.len()) {
        (_, 0) => return Err("it shows no sheet of cells; name a hidden one with --sheet".into()),
        (Some(name), _) => {
            find(&names, name).map_err(|_| format!("it has no sheet '{name}'; choose from {}", listed(&names)))?
        }
        (None, _) => 0,
    };
    let warning = (wanted.is_none() && names.len() > 1)
        .then(|| format!("the first of the sheets {} was read; --sheet picks another", listed(&names)));
    Ok((names.swap_remove(at), warning))
}

/// The cells that are not empty.
#[derive(Default)]
struct Cells {
    /// A row, a column, and where the cell is in `text`.
    places: Vec<(u32, u32, std::ops::Range<u32>)>,
    text: String,
    numbers: Numbers,
    rows: u32,
    columns: u32,
    /// The first formula that was never calculated, as a script leaves them.
    unsaved: Option<(u32, u32)>,
}

impl Cells {
    fn of(book: &mut Book<'_>, sheet: &str) -> Result<Self, String> {
        let mut cells = Self::default();
        if let Sheets::Xlsx(book) = book {
            // Cell by cell, so that two far corners do not make a dense range.
            let mut reader = book.worksheet_cells_reader(sheet).map_err(unreadable)?;
            let mut empty = HashSet::new();
            while let Some(cell) = reader.next_cell().map_err(unreadable)? {
                let value = Data::from(cell.get_value().clone());
                empty.extend((value == Data::Empty).then(|| cell.get_position()));
                cells.add(cell.get_position(), &value)?;
            }
            drop(reader);
            if !empty.is_empty() {
                let mut reader = book.worksheet_cells_reader(sheet).map_err(unreadable)?;
                let formulas = std::iter::from_fn(|| reader.next_formula().ok().flatten());
                let mut places = formulas.filter(|cell| !cell.get_value().is_empty()).map(|cell| cell.get_position());
                cells.unsaved = places.find(|place| empty.contains(place));
            }
        } else {
            let range = book.worksheet_range(sheet).map_err(unreadable)?;
            let (top, left) = range.start().unwrap_or_default();
            range
                .used_cells()
                .try_for_each(|(row, column, value)| cells.add((top + row as u32, left + column as u32), value))?;
        }
        cells.places.sort_by_key(|place| (place.0, place.1));
        Ok(cells)
    }

    fn add(&mut self, (row, column): (u32, u32), value: &Data) -> Result<(), String> {
        let start = self.text.len() as u32;
        self.text += &match value {
            Data::Empty => return Ok(()),
            Data::Float(value) => exact(*value),
            Data::DateTime(instant) if instant.is_duration() || instant.as_f64() < 1.0 => exact(instant.as_f64()),
            Data::DateTime(instant) => match instant.to_ymd_hms_milli() {
                (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
                (year, month, day, hour, minute, second, milli) => {
                    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}")
                        .trim_end_matches(".000")
                        .into()
                }
            },
            other => other.to_string().replace(['\n', '\r', '\0'], " "),
        };
        if !matches!(value, Data::String(_)) && could_group(&self.text[start as usize..], '.') {
            self.numbers.extend(self.text[start as usize..].parse().map(|value| (row, column, value)));
        }
        self.rows = self.rows.max(row.saturating_add(1));
        self.columns = self.columns.max(column.saturating_add(1));
        self.places.push((row, column, start..self.text.len() as u32));
        let fits = self.text.len() as u64 <= MOST_BYTES && u64::from(self.rows) * u64::from(self.columns) <= MOST_CELLS;
        if fits { Ok(()) } else { Err(too_large()) }
    }

    /// Tab-separated text, from the first column that is used. Empty and `skipped` rows are empty lines.
    fn into_text(mut self, skipped: u32) -> (Vec<u8>, Numbers) {
        let places = &self.places[self.places.partition_point(|place| place.0 < skipped)..];
        let left = places.iter().map(|place| place.1).min().unwrap_or(0);
        let mut out = Vec::new();
        let mut next = 0;
        for row in places.chunk_by(|a, b| a.0 == b.0) {
            out.resize(out.len() + (row[0].0 - next) as usize, b'\n');
            next = row[0].0 + 1;
            let mut cells = vec![""; (self.columns - left) as usize];
            row.iter().for_each(|(_, column, span)| {
                cells[(column - left) as usize] = &self.text[span.start as usize..span.end as usize]
            });
            let mut writer = csv::WriterBuilder::new().delimiter(b'\t').buffer_capacity(256).from_writer(&mut out);
            writer.write_record(cells).expect("in memory");
        }
        self.numbers.retain(|number| number.0 >= skipped);
        self.numbers.iter_mut().for_each(|number| number.1 -= left);
        self.numbers.sort_by_key(|number| (number.0, number.1));
        (out, self.numbers)
    }
}
