//! Working out a text table's delimiter and header from its first lines.

use std::collections::BTreeMap;
use std::io::Read;

use super::ReadArgs;
use super::comments::opens_prose;
use super::header::clean;
use crate::names::fold;
use crate::table::cell::{Marks, date, is_missing, number, plain};

/// The number of records that detection reads.
const SAMPLE: usize = 2000;
/// The number of leading records that are searched for the header.
const TITLES: usize = 200;

#[derive(Clone, Copy)]
pub struct Dialect {
    /// A space stands for any run of spaces.
    pub delimiter: u8,
    pub terminator: u8,
}

pub struct Layout {
    pub dialect: Dialect,
    pub marks: Marks,
    /// Records before the data: titles and the header. Blank ones do not count.
    pub skip: usize,
    pub header: Option<Vec<String>>,
    /// The usual number of fields.
    pub width: usize,
    /// The columns that are mostly words.
    pub wordy: Vec<usize>,
}

impl Dialect {
    pub fn reader<R: Read>(self, stream: R) -> csv::Reader<R> {
        csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .terminator(csv::Terminator::Any(self.terminator))
            .from_reader(stream)
    }

    /// The first records that are not blank, with `NA` for the user's `missing` values that are no numbers.
    fn sample(self, text: &str, missing: &[String]) -> Vec<Vec<String>> {
        let fields = |record: csv::StringRecord| {
            record
                .iter()
                .map(plain)
                .map(|cell| if missing.iter().any(|code| code == cell) && !is_value(cell) { "NA" } else { cell })
                .filter(|cell| self.delimiter != b' ' || !cell.is_empty())
                .map(String::from)
                .collect::<Vec<_>>()
        };
        self.reader(text.as_bytes())
            .into_records()
            .flatten()
            .map(fields)
            .filter(|row| filled(row) > 0)
            .take(SAMPLE)
            .collect()
    }
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

fn is_value(cell: &str) -> bool {
    number(cell).is_some() || date(cell).is_some()
}

/// The rows that are likely to be data: the later half of those that are not comments, since titles come first.
fn body(rows: &[Vec<String>]) -> Vec<&Vec<String>> {
    let has_value = |row: &Vec<String>| row.iter().any(|cell| is_value(cell));
    let is_comment = |row: &Vec<String>| opens_prose(&row[0]) || (row[0].starts_with('#') && !has_value(row));
    let mut kept: Vec<_> = rows.iter().filter(|row| !is_comment(row)).collect();
    if !kept.iter().any(|row| has_value(row)) {
        kept = rows.iter().collect();
    }
    kept.split_off(kept.len() / 2)
}

/// The commonest number of fields in the body, and how many of all rows have it.
fn usual_width(rows: &[Vec<String>]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    body(rows).iter().for_each(|row| *counts.entry(row.len()).or_insert(0) += 1);
    let width = counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(width, _)| width);
    (width, rows.iter().filter(|row| row.len() == width).count())
}

/// How many of the expected names a row has.
fn matches(row: &[String], expects: &[&str]) -> usize {
    let names: std::collections::HashSet<String> = row.iter().map(|cell| fold(&clean(cell))).collect();
    expects.iter().filter(|name| names.contains(&fold(name))).count()
}

/// The best of the dialects and samples that `tried` gives for a delimiter.
fn choose_delimiter(
    tried: impl Fn(u8) -> (Dialect, Vec<Vec<String>>),
    expects: &[&str],
) -> (Dialect, Vec<Vec<String>>) {
    let single = tried(b';');
    // Under a header that is one expected name, a comma can only be a decimal mark.
    let alone = |row: &Vec<String>| row.len() == 1 && matches(row, expects) == 1;
    if let Some(header) = single.1.iter().take(TITLES).position(alone)
        && single.1[header + 1..]
            .iter()
            .all(|row| row[0].starts_with('#') || (row.len() == 1 && (is_value(&row[0]) || is_missing(&row[0]))))
    {
        return single;
    }
    // Of equally good ones the last wins: a comma may be a decimal mark, and a space is in much text.
    let scored = [b' ', b',', b'|', b';', b'\t'].map(tried).into_iter().map(|(dialect, rows)| {
        let (width, agreeing) = usual_width(&rows);
        let later = body(&rows);
        let values = later.iter().copied().flatten().filter(|cell| is_value(cell)).count();
        let cells = later.iter().map(|row| row.len()).sum::<usize>();
        let splits = width > 1
            && (dialect.delimiter != b' '
                || later.iter().copied().flatten().all(|cell| number(cell).is_some() || is_missing(cell)));
        let named = rows.iter().take(TITLES).map(|row| matches(row, expects)).max();
        // Text in the cells of a wrong split counts against it, in coarse steps.
        ((splits, values > 0, named, dialect.delimiter != b' ', 4 * values / cells.max(1), agreeing), (dialect, rows))
    });
    scored.filter(|(score, _)| score.0).max_by_key(|(score, _)| *score).map_or(single, |(_, best)| best)
}

/// Detects the layout from `start`, which is the beginning of the text, or all of it if `whole`.
pub fn detect(
    start: &[u8],
    whole: bool,
    options: &ReadArgs,
    expects: &[&str],
    delimiter: Option<u8>,
) -> Result<Layout, String> {
    let terminator = if start.contains(&b'\n') || !start.contains(&b'\r') { b'\n' } else { b'\r' };
    let end = start.iter().rposition(|&byte| byte == terminator).filter(|_| !whole).unwrap_or(start.len());
    if start.contains(&0) {
        return Err(
            "this is not UTF-8 text, a workbook, Parquet, a .npy array or an FPS file; save it as CSV in UTF-8".into(),
        );
    }
    let text = String::from_utf8_lossy(&start[..end]);
    let tried = |delimiter| {
        (Dialect { delimiter, terminator }, Dialect { delimiter, terminator }.sample(&text, &options.missing))
    };
    let (dialect, rows) = delimiter.map_or_else(|| choose_delimiter(tried, expects), tried);
    if rows.is_empty() {
        return Err("it is empty; give a table with a header and at least one row".into());
    }
    let width = usual_width(&rows).0;
    let later = body(&rows);
    let cells = |k: usize| later.iter().filter_map(move |row| row.get(k)).filter(|cell| !is_missing(cell));
    let numeric: Vec<bool> =
        (0..width).map(|k| 2 * cells(k).filter(|cell| is_value(cell)).count() > cells(k).count()).collect();
    let wordy = (0..width).filter(|&k| !numeric[k] && cells(k).next().is_some()).collect();
    let is_data = |row: &Vec<String>| {
        let mut texts = row.iter().zip(&numeric).filter(|&(cell, &numeric)| numeric && !is_missing(cell)).peekable();
        2 * row.len() > width && texts.peek().is_some() && texts.all(|(cell, _)| is_value(cell))
    };
    let first_data = rows.iter().position(is_data).unwrap_or(rows.len());

    // A header has the most expected names. Failing that, it is the first row above the data that is nearly full.
    let above = &rows[..first_data.min(TITLES)];
    // A saved index has no name.
    let names_in = |row: &Vec<String>| filled(row) + usize::from(row.len() == width && row[0].is_empty());
    let is_full = |row: &Vec<String>| names_in(row) >= width.min(2) && 2 * names_in(row) > width;
    let rank = |&at: &usize| (matches(&above[at], expects), is_full(&above[at]), std::cmp::Reverse(at));
    let mut header = (0..above.len()).max_by_key(rank).filter(|at| rank(at).0 > 0 || rank(at).1);
    if options.no_header {
        header = None;
    } else if header.is_none() && first_data < rows.len() {
        let first = &rows[first_data];
        if options.header || (expects.len() > 1 && matches(first, expects) == expects.len()) {
            header = Some(first_data);
        } else if first.len() > 2 && first.iter().enumerate().all(|(k, cell)| *cell == k.to_string()) {
            return Err(
                "its first row is 0, 1, 2, …, which could be names or data; pass --header or --no-header".into()
            );
        }
    }
    let skip =
        header.map_or_else(|| above.iter().take_while(|row| !options.no_header && !is_full(row)).count(), |at| at + 1);
    let marks = Marks::observe(
        rows[skip..].iter().filter(|row| !opens_prose(&row[0])).flatten().map(String::as_str),
        dialect.delimiter == b';',
    );
    let names = |at: usize| {
        rows[at].iter().filter(|&cell| dialect.delimiter != b' ' || cell != "#").map(|cell| clean(cell)).collect()
    };
    Ok(Layout { dialect, marks, skip, header: header.map(names), width, wordy })
}
