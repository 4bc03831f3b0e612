//! A space that is a table of candidates.

use std::collections::{HashMap, HashSet};

use super::input::{Input, Kind, Levels, Point};
use super::sheet::Sheet;
use super::space::{Key, key};
use super::spec::{Declared, MOST_LEVELS, Outcome, ROUND, sorted};
use crate::error::{Result, require};
use crate::names::{find, fold};
use crate::table::cell::{is_missing, number};

/// The column that an FPS file has its fingerprints in.
const FINGERPRINT: &str = "fingerprint";

/// The candidates' columns that are neither inputs nor outcomes. They go along with a suggestion.
#[derive(Debug, Default)]
pub(super) struct Labels {
    pub names: Vec<String>,
    pub of_point: HashMap<Key, Vec<String>>,
    /// A column that names each candidate, and the point of each name.
    pub ids: Option<(String, HashMap<String, Point>)>,
}

fn cells(sheet: &Sheet, column: usize) -> impl Iterator<Item = &str> {
    sheet.rows.iter().map(move |row| &*row[column])
}

/// As elsewhere, one mistyped number does not make a column of levels.
fn is_numeric(sheet: &Sheet, column: usize) -> bool {
    2 * cells(sheet, column).filter(|cell| number(cell).is_some() || is_missing(cell)).count() > sheet.rows.len()
}

fn names_each_row(sheet: &Sheet, column: usize) -> bool {
    let mut seen = HashSet::new();
    let is_id = ["", "id", "entry", "index", "unnamed: 0"].contains(&&*fold(&sheet.names[column]));
    (is_id || !is_numeric(sheet, column)) && cells(sheet, column).all(|cell| seen.insert(cell))
}

/// The inputs of candidates that come with no `[inputs]`.
fn undeclared(sheet: &Sheet, spare: &[usize]) -> Vec<Declared> {
    let declared = |name: &str, kind| Declared { name: name.into(), kind, is_log: false };
    if let Ok(column) = sheet.column(FINGERPRINT) {
        return vec![declared(&sheet.names[column], Some(Kind::Levels(Levels::of_fingerprints())))];
    }
    let inputs = spare.iter().filter(|&&column| spare.len() == 1 || !names_each_row(sheet, column));
    inputs.map(|&column| declared(&sheet.names[column], None)).collect()
}

/// An input, and each candidate's value of it. That is NaN for a level which the space leaves out.
fn read_input(sheet: &Sheet, declared: &Declared) -> Result<(Input, Vec<f64>)> {
    let column = sheet.column(&declared.name)?;
    let empty = |row| sheet.fault(row, column, "it is empty; fill it in, or remove the candidate");
    let rows = 0..sheet.rows.len();
    let mut levels = match &declared.kind {
        Some(Kind::Levels(levels)) => levels.clone(),
        None if !is_numeric(sheet, column) => Levels::default(),
        kind => {
            let value = |row| sheet.number(row, column, "correct it")?.ok_or_else(|| empty(row));
            let values: Vec<f64> = rows.map(value).collect::<Result<_>>()?;
            let input = declared.with_kind(kind.clone().unwrap_or_else(|| sorted(values.clone())))?;
            let values = values.into_iter().map(|value| input.recognise(value)).collect();
            return Ok((input, values));
        }
    };
    let is_open = levels.values.is_empty();
    let mut values = Vec::new();
    for (row, cell) in rows.zip(cells(sheet, column)) {
        let place = match cell {
            "" => return Err(empty(row)),
            _ if is_open => Some(levels.add(cell.into()).map_err(|reason| sheet.fault(row, column, &reason))?),
            _ => levels.place(cell).or_else(|| levels.place_of_variant(cell)),
        };
        values.push(place.map_or(f64::NAN, |place| place as f64));
    }
    levels.allowed = levels.values.len();
    require!(
        levels.allowed <= MOST_LEVELS || levels.fingerprints.is_some(),
        "{}: '{}' has {} levels, and the limit is {MOST_LEVELS}; under [inputs], name columns that describe the candidates",
        sheet.name,
        declared.name,
        levels.allowed
    );
    Ok((declared.with_kind(Kind::Levels(levels))?, values))
}

/// The inputs, and the distinct candidates that they allow.
pub(super) fn read(
    sheet: &Sheet,
    declared: Vec<Declared>,
    outcomes: &[Outcome],
) -> Result<(Vec<Input>, Vec<Point>, Labels)> {
    require!(!sheet.rows.is_empty(), "{} has no rows; give a row for each candidate", sheet.name);
    let reserved = outcomes.iter().map(|own| &*own.name).chain([ROUND]);
    let reserved: Vec<usize> = reserved.filter_map(|name| find(&sheet.names, name).ok()).collect();
    let mut spare: Vec<usize> = (0..sheet.names.len()).filter(|column| !reserved.contains(column)).collect();
    let declared = if declared.is_empty() { undeclared(sheet, &spare) } else { declared };
    require!(
        !declared.is_empty(),
        "{} has no column that describes the candidates; name some under [inputs]",
        sheet.name
    );
    let (inputs, values): (Vec<Input>, Vec<Vec<f64>>) =
        declared.iter().map(|own| read_input(sheet, own)).collect::<Result<_>>()?;
    let mut rows: Vec<usize> = (0..sheet.rows.len()).collect();
    for (input, values) in inputs.iter().zip(&values) {
        rows.retain(|&row| !values[row].is_nan() && input.allows(values[row]));
        require!(!rows.is_empty(), "the space is empty: no candidate is left that '{}' allows; widen it", input.name);
        let column = sheet.column(&input.name)?;
        spare.retain(|&own| own != column && !sheet.names[own].is_empty());
    }
    let point = |row: usize| -> Point { values.iter().map(|own| own[row]).collect() };
    let mut labels = Labels { names: spare.iter().map(|&own| sheet.names[own].clone()).collect(), ..Labels::default() };
    labels.ids = spare.iter().find(|&&column| names_each_row(sheet, column)).map(|&column| {
        (sheet.names[column].clone(), rows.iter().map(|&row| (sheet.rows[row][column].clone(), point(row))).collect())
    });
    let mut points = Vec::new();
    for row in rows {
        labels.of_point.entry(key(&point(row))).or_insert_with(|| {
            points.push(point(row));
            spare.iter().map(|&column| sheet.rows[row][column].clone()).collect()
        });
    }
    Ok((inputs, points, labels))
}
