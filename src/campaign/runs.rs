//! Reading the rows of a results table.

use std::collections::BTreeMap;

use super::input::{Input, Kind, Point, is_rounding, text_of};
use super::outcome::Outcome;
use super::space::{Space, key};
use super::spec::ROUND;
use crate::error::Result;
use crate::table::Table;
use crate::table::cell::is_missing;
use crate::text::{label, listed, short};

pub(super) const FAILED: &str = "failed";
/// A reading is suspect if it lies this many times the others' span from them, and there are at least so many.
const STRAY: (f64, usize) = (3.0, 8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    Pending,
    Failed,
    Value(f64),
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub point: Point,
    /// One for each outcome.
    pub readings: Vec<Reading>,
    pub round: Option<u64>,
    /// The names and cells of its other columns.
    pub notes: Vec<(String, String)>,
}

impl Reading {
    pub fn value(self) -> Option<f64> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

impl Run {
    pub fn has_failed(&self) -> bool {
        self.readings.contains(&Reading::Failed)
    }

    pub fn is_measured(&self) -> bool {
        !self.has_failed() && self.readings.iter().any(|reading| reading.value().is_some())
    }

    /// Whether none of its results has come yet.
    pub fn is_pending(&self) -> bool {
        self.readings.iter().all(|&reading| reading == Reading::Pending)
    }

    /// Whether some result may still come.
    pub fn is_open(&self) -> bool {
        !self.has_failed() && self.readings.contains(&Reading::Pending)
    }

    /// The signed objectives, so that larger is better, and the worst there is where one is not measured. `None` if none is,
    /// or if a reading misses a limit or has failed.
    pub fn objectives(&self, outcomes: &[Outcome]) -> Option<Vec<f64>> {
        let each = || outcomes.iter().zip(self.readings.iter().map(|reading| reading.value()));
        let goals = each().filter(|(outcome, _)| outcome.aim().is_objective());
        let objectives =
            Vec::from_iter(goals.map(|(outcome, value)| value.and_then(|value| outcome.aim().objective(value))));
        let is_within = each().all(|(outcome, value)| value.is_none_or(|value| outcome.allows(value)));
        // With limits alone, a row is of interest only once it is known to keep them.
        let is_known = match objectives[..] {
            [] => each().all(|(outcome, value)| outcome.limits().is_none() || value.is_some()),
            _ => objectives.iter().any(Option::is_some),
        };
        let objectives = objectives.into_iter().map(|objective| objective.unwrap_or(f64::NEG_INFINITY));
        (self.is_measured() && is_within && is_known).then(|| objectives.collect())
    }
}

/// Adds the levels that the space lacks, in sorted order so that the order of the rows does not matter.
fn admit(
    table: &Table<'_>,
    rows: &[usize],
    column: usize,
    input: &mut Input,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let Kind::Levels(levels) = &mut input.kind else { return Ok(()) };
    let cells: BTreeMap<_, usize> = rows.iter().rev().map(|&row| (table.text(row, column), row)).collect();
    for (cell, &row) in &cells {
        let cell: &str = cell;
        if cell.is_empty() || levels.place(cell).is_some() {
            continue;
        }
        let place = format!("{}, {}: '{}'", table.title, table.place(row), label(cell, 40));
        if let Some(alike) = levels.place_of_variant(cell) {
            let level = text_of(&levels.values[alike]);
            warnings.extend(
                (!levels.values[alike].is_boolean()).then(|| format!("{place} is read as '{}'", label(&level, 40))),
            );
        } else if !is_missing(cell) {
            levels.add(cell.into()).map_err(|reason| table.fault(row, column, &reason))?;
            let known: Vec<String> = levels.values[..levels.allowed].iter().map(text_of).collect();
            warnings.extend(levels.fingerprints.is_none().then(|| {
                format!(
                    "{place} is no level of '{}', which has {}; if it is mistyped, correct it",
                    input.name,
                    listed(&known)
                )
            }));
        }
    }
    Ok(())
}

fn value(table: &Table<'_>, row: usize, column: usize, input: &Input) -> Result<f64> {
    let cell = &table.text(row, column);
    let value = match input.levels() {
        Some(levels) => levels.place(cell).or_else(|| levels.place_of_variant(cell)).map(|place| place as f64),
        None => table
            .number(row, column, "write the number alone, and put remarks in another column")?
            .map(|value| input.recognise(value)),
    };
    match value {
        None => Err(table.fault(row, column, "this input is missing; fill it in, or remove the row")),
        Some(..=0.0) if input.is_log => {
            Err(table.fault(row, column, "a log scale needs a number above zero; correct it, or omit the scale"))
        }
        Some(value) => Ok(value),
    }
}

fn reading(table: &Table<'_>, row: usize, column: usize) -> Result<Reading> {
    if table.text(row, column).eq_ignore_ascii_case(FAILED) {
        return Ok(Reading::Failed);
    }
    let remedy = "write the result, failed for a run that gave none, or nothing while it is pending";
    Ok(table.number(row, column, remedy)?.map_or(Reading::Pending, Reading::Value))
}

fn round(table: &Table<'_>, row: usize, column: usize) -> Result<u64> {
    let remedy = "number the rounds 0, 1, 2, …";
    match table.number(row, column, remedy)?.unwrap_or(0.0) {
        round @ 0.0..1e15 if round.fract() == 0.0 => Ok(round as u64),
        round => Err(table.fault(row, column, &format!("{round} is no round; {remedy}"))),
    }
}

/// The only candidate that this point is a rounding of, or else the point itself.
fn candidate(space: &Space, point: Point) -> Point {
    let (Some(labels), Some(all)) = (&space.labels, &space.listed) else { return point };
    if labels.of_point.contains_key(&key(&point)) {
        return point;
    }
    let is_alike = |listed: &&Point| {
        point.iter().zip(*listed).all(|(&shown, &value)| (shown - value).abs() <= 0.5 && is_rounding(shown, value))
    };
    let mut alike = all.iter().filter(is_alike);
    alike.next().filter(|_| alike.next().is_none()).cloned().unwrap_or(point)
}

/// Warns of outcome k's readings that look mistyped, and leaves out those that are impossible. `rows` are the runs' own in
/// the table, and `known` are the runs from before it.
fn doubt(
    table: &Table<'_>,
    rows: &[usize],
    runs: &mut [Run],
    known: &[Run],
    (k, outcome): (usize, &Outcome),
) -> Vec<String> {
    let mut all = Vec::from_iter(runs.iter().chain(known).filter_map(|run| run.readings[k].value()));
    all.sort_by(f64::total_cmp);
    let spread = all.get(all.len() * 3 / 4).map_or(0.0, |upper| upper.abs().max(upper - all[all.len() / 4]));
    let is_stray = |value: f64| {
        let rest = if value == all[0] { &all[1..] } else { &all[..all.len() - 1] };
        let (low, high) = (rest[0], rest[rest.len() - 1]);
        // A goal's range vouches for a lucky hit within it, and a huge value is a penalty.
        let is_bounded = outcome.range().iter().all(|end| end.is_finite());
        let is_hit = outcome.aim().objective(value) > outcome.aim().objective(low);
        let is_meant = (is_bounded && is_hit) || value.abs() > 1e100;
        !is_meant && high > low && (low - value).max(value - high) > STRAY.0 * (high - low)
    };
    let mut warnings = Vec::new();
    for (run, &row) in runs.iter_mut().zip(rows) {
        let Some(value) = run.readings[k].value() else { continue };
        let subject =
            || format!("{}, {}: {} = {}", table.title, table.place(row), label(&outcome.name, 40), short(value));
        if !outcome.is_possible(value, spread) {
            run.readings[k] = Reading::Pending;
            warnings.push(format!("{} lies far outside its range, and is left out until it is corrected", subject()));
        } else if all.len() > STRAY.1 && is_stray(value) {
            warnings.push(format!("{} lies far from all the other readings; if it is mistyped, correct it", subject()));
        }
    }
    // A cell that a spreadsheet shows as 97% holds 0.97.
    let are_shares = all.len() > STRAY.1 && all[0] >= 0.0 && (0.1..=1.0).contains(&all[all.len() - 1]);
    if are_shares && outcome.range()[1] == 100.0 {
        warnings.push(format!(
            "{}: every {} is between 0 and 1, and its range reaches 100; if the cells are formatted as percentages, give the space in shares too",
            table.title,
            label(&outcome.name, 40)
        ));
    }
    warnings
}

/// Reads the runs, and warnings about them. Levels that occur only in the runs are added to the space. `known` are the runs so
/// far. Without those, the table is another campaign's, which may lack some outcomes and lie outside the space.
pub(super) fn read(table: &Table<'_>, space: &mut Space, known: Option<&[Run]>) -> Result<(Vec<Run>, Vec<String>)> {
    let mut warnings = Vec::new();
    if table.names.is_empty() {
        return Ok((Vec::new(), warnings));
    }
    let labels = space.labels.clone();
    let ids = labels
        .as_ref()
        .and_then(|labels| labels.ids.as_ref())
        .and_then(|(name, points)| Some((table.column(name).ok()?, points)));
    let of_outcomes = Vec::from_iter(space.outcomes.iter().map(|outcome| table.column(&outcome.name).ok()));
    let outcomes = Vec::from_iter(of_outcomes.iter().copied().flatten());
    for outcome in space.outcomes.iter().filter(|_| known.is_some() || outcomes.is_empty()) {
        table.column(&outcome.name)?;
    }
    let columns =
        |space: &Space| space.inputs.iter().map(|input| table.column(&input.name)).collect::<Result<Vec<usize>>>();
    let inputs = if ids.is_some() { columns(space).unwrap_or_default() } else { columns(space)? };
    let rounds = table.column(ROUND).ok();
    // An ID identifies its candidate if the input columns are absent, or hold a fingerprint that a spreadsheet may have
    // changed.
    let trusts_ids = inputs.is_empty() || space.inputs[0].fingerprints().is_some();
    let ids = ids.filter(|_| trusts_ids);
    let named = |row: usize| ids.and_then(|(column, points)| points.get(&*table.text(row, column)));
    let id_column = ids.map(|(column, _)| column);
    let used: Vec<usize> = inputs.iter().chain(&outcomes).copied().chain(id_column).collect();
    let rows: Vec<usize> =
        (0..table.rows()).filter(|&row| used.iter().any(|&column| !table.text(row, column).is_empty())).collect();
    let unnamed: Vec<usize> = rows.iter().copied().filter(|&row| named(row).is_none()).collect();
    for (input, &column) in space.inputs.iter_mut().zip(&inputs) {
        admit(table, &unnamed, column, input, &mut warnings)?;
    }
    let is_note = |column: &usize| {
        !(inputs.contains(column)
            || outcomes.contains(column)
            || rounds == Some(*column)
            || table.names[*column].is_empty())
    };
    let notes: Vec<usize> = (0..table.names.len()).filter(is_note).collect();
    let mut runs = Vec::new();
    let mut outside = Vec::new();
    for &row in &rows {
        let point = match (named(row), ids) {
            (Some(point), _) => point.clone(),
            (None, Some((column, _))) if inputs.is_empty() => {
                return Err(table.fault(
                    row,
                    column,
                    "no candidate has this name; correct it, or give the table the inputs' columns",
                ));
            }
            _ => {
                let mut point = Vec::new();
                for (k, (input, &column)) in space.inputs.iter().zip(&inputs).enumerate() {
                    point.push(if space.applies(&point, k) { value(table, row, column, input)? } else { input.idle() });
                }
                candidate(space, point)
            }
        };
        outside.extend(known.and(space.why_outside(&point)).map(|reason| (row, reason)));
        runs.push(Run {
            point,
            readings: of_outcomes
                .iter()
                .map(|column| column.map_or(Ok(Reading::Pending), |column| reading(table, row, column)))
                .collect::<Result<_>>()?,
            round: rounds.map(|column| round(table, row, column)).transpose()?,
            notes: notes
                .iter()
                .map(|&column| (table.names[column].clone(), table.text(row, column).into_owned()))
                .collect(),
        });
    }
    warnings.extend(outside.first().map(|(row, reason)| {
        let others = if outside.len() > 1 { format!(". So do {} more", outside.len() - 1) } else { String::new() };
        format!(
            "{}: {} lies outside the space, since {reason}{others}. Such rows are learned from, and never suggested or counted as the best",
            table.title,
            table.place(*row)
        )
    }));
    for outcome in space.outcomes.iter().enumerate() {
        warnings.extend(doubt(table, &rows, &mut runs, known.unwrap_or_default(), outcome));
    }
    Ok((runs, warnings))
}
