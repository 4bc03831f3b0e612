//! A space that is a table of candidates.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::input::{Input, Kind, Levels, Point};
use super::outcome::{Aim, Outcome};
use super::space::{Key, key};
use super::spec::{Declared, MOST_LEVELS, ROUND, sorted};
use crate::error::{Result, require};
use crate::names::{find, fold};
use crate::table::Table;
use crate::table::cell::{is_missing, number};

/// The column that an FPS file has its fingerprints in.
const FINGERPRINT: &str = "fingerprint";
/// A limited outcome that this share of the candidates have is a known cost. With fewer, those are results.
const KNOWN: f64 = 0.8;

/// The candidates' columns that are neither inputs nor outcomes. They are copied to each suggestion.
#[derive(Debug)]
pub(super) struct Labels {
    pub names: Vec<String>,
    pub of_point: HashMap<Key, Vec<String>>,
    /// A column that names each candidate, and the point of each name.
    pub ids: Option<(String, HashMap<String, Point>)>,
    /// The candidates that a known cost or an input's range rules out.
    pub excluded: HashSet<Key>,
}

fn cells<'a>(table: &'a Table<'_>, column: usize) -> impl Iterator<Item = Cow<'a, str>> {
    (0..table.rows()).map(move |row| table.text(row, column))
}

/// Whether most cells are numbers or missing. One mistyped number must not turn a column into levels.
fn is_numeric(table: &Table<'_>, column: usize) -> bool {
    2 * cells(table, column).filter(|cell| number(cell).is_some() || is_missing(cell)).count() > table.rows()
}

fn names_each_row(table: &Table<'_>, column: usize) -> bool {
    let mut seen = HashSet::new();
    let is_id = ["", "id", "entry", "index", "unnamed: 0"].contains(&&*fold(&table.names[column]));
    (is_id || !is_numeric(table, column)) && cells(table, column).all(|cell| seen.insert(cell))
}

/// Infers the inputs from the candidates' `spare` columns, for a space with no `[inputs]`.
fn undeclared(table: &Table<'_>, spare: &[usize]) -> Vec<Declared> {
    let declared = |name: &str, kind| Declared { name: name.into(), kind, ..Declared::default() };
    if let Ok(column) = table.column(FINGERPRINT) {
        return vec![declared(&table.names[column], Some(Kind::Levels(Levels::of_fingerprints())))];
    }
    let inputs = spare.iter().filter(|&&column| spare.len() == 1 || !names_each_row(table, column));
    inputs.map(|&column| declared(&table.names[column], None)).collect()
}

/// Reads an input and each candidate's value of it. The value is NaN for a level that the space excludes.
fn read_input(table: &Table<'_>, declared: &Declared) -> Result<(Input, Vec<f64>)> {
    let column = table.column(&declared.name)?;
    let empty = |row| table.fault(row, column, "it is empty; fill it in, or remove the candidate");
    let rows = 0..table.rows();
    let mut levels = match &declared.kind {
        Some(Kind::Levels(levels)) => levels.clone(),
        None if !is_numeric(table, column) => Levels::default(),
        kind => {
            let value = |row| table.number(row, column, "correct it")?.ok_or_else(|| empty(row));
            let values: Vec<f64> = rows.map(value).collect::<Result<_>>()?;
            let input = declared.with_kind(kind.clone().unwrap_or_else(|| sorted(values.clone())))?;
            let values = values.into_iter().map(|value| input.recognise(value)).collect();
            return Ok((input, values));
        }
    };
    let is_open = levels.values.is_empty();
    let mut values = Vec::new();
    for row in rows {
        let cell = &*table.text(row, column);
        let place = match cell {
            "" => return Err(empty(row)),
            _ if is_open => Some(levels.add(cell.into()).map_err(|reason| table.fault(row, column, &reason))?),
            _ => levels.place(cell).or_else(|| levels.place_of_variant(cell)),
        };
        values.push(place.map_or(f64::NAN, |place| place as f64));
    }
    levels.allowed = levels.values.len();
    require!(
        levels.allowed <= MOST_LEVELS || levels.fingerprints.is_some(),
        "{}: '{}' has {} levels, and the limit is {MOST_LEVELS}; under [inputs], name columns that describe the candidates",
        table.title,
        declared.name,
        levels.allowed
    );
    Ok((declared.with_kind(Kind::Levels(levels))?, values))
}

/// Takes the known costs out of the outcomes, with their columns. A cost has only limits, and values among the candidates.
fn take_costs(table: &Table<'_>, outcomes: &mut Vec<Outcome>) -> Vec<(Outcome, usize)> {
    let column = |outcome: &Outcome| {
        let is_filled = |&column: &usize| {
            cells(table, column).filter(|cell| !is_missing(cell)).count() as f64 >= KNOWN * table.rows() as f64
        };
        find(&table.names, &outcome.name).ok().filter(is_filled).filter(|_| outcome.aim() == Aim::None)
    };
    let costs = Vec::from_iter(outcomes.iter().filter_map(|outcome| Some((outcome.clone(), column(outcome)?))));
    outcomes.retain(|outcome| column(outcome).is_none());
    costs
}

/// Reads the inputs, the distinct candidates that they and any known costs allow, and those candidates' labels.
pub(super) fn read(
    table: &Table<'_>,
    declared: Vec<Declared>,
    outcomes: &mut Vec<Outcome>,
) -> Result<(Vec<Input>, Vec<Point>, Labels)> {
    require!(table.rows() > 0, "{} has no rows; give a row for each candidate", table.title);
    let costs = take_costs(table, outcomes);
    let reserved = outcomes.iter().map(|outcome| &*outcome.name).chain([ROUND]);
    let reserved: Vec<usize> = reserved.filter_map(|name| find(&table.names, name).ok()).collect();
    let mut spare: Vec<usize> = (0..table.names.len()).filter(|column| !reserved.contains(column)).collect();
    let described = Vec::from_iter(spare.iter().copied().filter(|&column| costs.iter().all(|cost| cost.1 != column)));
    let declared = if declared.is_empty() { undeclared(table, &described) } else { declared };
    require!(
        !declared.is_empty(),
        "{} has no column that describes the candidates; name some under [inputs]",
        table.title
    );
    let (inputs, values): (Vec<Input>, Vec<Vec<f64>>) =
        declared.iter().map(|declaration| read_input(table, declaration)).collect::<Result<_>>()?;
    let mut rows: Vec<usize> = (0..table.rows()).collect();
    for (input, values) in inputs.iter().zip(&values) {
        rows.retain(|&row| !values[row].is_nan() && input.allows(values[row]));
        require!(!rows.is_empty(), "the space is empty: no candidate is left that '{}' allows; widen it", input.name);
        let column = table.column(&input.name)?;
        spare.retain(|&other| other != column && !table.names[other].is_empty());
    }
    let point = |row: usize| -> Point { values.iter().map(|value| value[row]).collect() };
    for (cost, column) in &costs {
        let empty = |row| {
            table.fault(row, *column, "it is empty, and this is a known cost; fill it in, or remove the candidate")
        };
        let price = |row| table.number(row, *column, "correct it")?.ok_or_else(|| empty(row));
        let prices: Vec<f64> = (0..table.rows()).map(price).collect::<Result<_>>()?;
        rows.retain(|&row| cost.allows(prices[row]));
        require!(!rows.is_empty(), "the space is empty: no candidate keeps the limit on '{}'; loosen it", cost.name);
    }
    let readable = Vec::from_iter((0..table.rows()).filter(|&row| values.iter().all(|values| !values[row].is_nan())));
    let names = spare.iter().map(|&column| table.names[column].clone()).collect();
    let ids = spare.iter().find(|&&column| names_each_row(table, column)).map(|&column| {
        let points = readable.iter().map(|&row| (table.text(row, column).into_owned(), point(row)));
        (table.names[column].clone(), points.collect())
    });
    let mut of_point = HashMap::new();
    let mut points = Vec::new();
    for row in rows {
        of_point.entry(key(&point(row))).or_insert_with(|| {
            points.push(point(row));
            spare.iter().map(|&column| table.text(row, column).into_owned()).collect()
        });
    }
    let excluded = readable.into_iter().map(|row| key(&point(row))).filter(|key| !of_point.contains_key(key)).collect();
    Ok((inputs, points, Labels { names, of_point, ids, excluded }))
}
