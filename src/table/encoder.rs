//! Rows of cells to rows of codes, with the rules for missing values and for new levels.
//!
//! A missing number has the code NaN, which the schema turns into the column's median and an indicator. A missing
//! level is a level of its own, or a new one if training had none.

use std::sync::Arc;

use ndarray::Array2;

use super::cell::is_name;
use super::clocks::Clock;
use super::levels::MISSING;
use super::{ABSENT, Cell, Classes, Column, Kind, Schema, Unseen};
use crate::columnwise::median;
use crate::error::{Error, Result, require};
use crate::likelihood::TargetOptions;
use crate::note::Note;
use crate::points::MOST_LEVELS;
use crate::text::{label, listed};

/// The placeholder code of a cell that will change the schema: a new level, or the first cell of an undecided column.
const NEW: f64 = f64::INFINITY;

pub struct Encoder {
    pub schema: Arc<Schema>,
    /// Whether new levels may be added to the schema.
    pub(super) training: bool,
    pub drop_missing: bool,
    missing_values: Vec<Cell<'static>>,
    /// A plain numeric column, for parsing targets, noise variances, exposures and weights.
    pub(super) plain: Column,
    /// The likelihood and transform, which decide what targets are valid.
    pub(super) domain: TargetOptions,
    pub classes: Option<Classes>,
    codes: Vec<f64>,
    /// The number of missing cells in each column, and that of levels which training did not have.
    lacking: Vec<usize>,
    unseen: Vec<usize>,
    clocks: Vec<Clock>,
    /// The code of each column that the table does not have.
    absent: Vec<Option<f64>>,
    pub dropped: usize,
}

impl Encoder {
    /// An encoder for later tables of a fitted model. It adds no levels.
    pub fn new(schema: Arc<Schema>, drop_missing: bool) -> Self {
        Self {
            training: false,
            drop_missing,
            missing_values: schema.missing_values(),
            plain: Column::new(String::new(), Kind::Number),
            domain: TargetOptions::default(),
            classes: None,
            codes: vec![0.0; schema.columns.len()],
            lacking: vec![0; schema.columns.len()],
            unseen: vec![0; schema.columns.len()],
            clocks: vec![Clock::default(); schema.columns.len()],
            absent: vec![None; schema.columns.len()],
            dropped: 0,
            schema,
        }
    }

    pub fn training(schema: Schema, drop_missing: bool) -> Self {
        Self { training: true, ..Self::new(Arc::new(schema), drop_missing) }
    }

    pub fn with_schema(self, schema: Schema) -> Self {
        let Self { training, domain, classes, .. } = self;
        Self { training, domain, classes, ..Self::new(Arc::new(schema), self.drop_missing) }
    }

    /// `positions` are the places of its columns in the table.
    pub fn with_positions(self, positions: &[usize]) -> Self {
        let each = self.schema.columns.iter().zip(positions);
        Self { absent: each.map(|(column, &at)| column.when_absent.filter(|_| at == ABSENT)).collect(), ..self }
    }

    pub fn with_domain(self, domain: TargetOptions) -> Self {
        Self { domain, ..self }
    }

    pub fn with_classes(self, classes: Option<Classes>) -> Self {
        Self { classes, ..self }
    }

    /// Whether the cell is empty, or stands for an empty one. Among levels, `Na` is a name.
    pub(super) fn is_missing(&self, cell: Cell<'_>, among_levels: bool) -> bool {
        let value = cell.value();
        let is_named = |text| self.schema.missing.iter().any(|code| code.trim() == text);
        self.missing_values.contains(&value)
            || matches!(cell, Cell::Text(text) | Cell::Doubtful(text) if is_named(text))
            || (value == Cell::Missing && !matches!(cell, Cell::Text(text) if among_levels && is_name(text)))
    }

    /// A cell's code, or `None` if it is missing.
    #[inline]
    fn code(&self, column: &Column, cell: Cell<'_>) -> Result<Option<f64>, String> {
        Ok(match (&column.kind, cell.value()) {
            _ if self.is_missing(cell, column.levels().is_some()) => None,
            (Kind::Categories(levels), _) => {
                let found = levels.find(cell).or_else(|| levels.find_respelled(cell).filter(|_| !self.training));
                Some(found.map_or(NEW, |at| at as f64))
            }
            // The model knows nothing of a column that was empty in training.
            (Kind::Undecided, _) if !self.training => None,
            (Kind::Undecided, Cell::Text(text)) if text != "None" && !self.schema.counts => Some(NEW),
            (Kind::Undecided, value) => column.number(cell, value, self.training)?.map(|_| NEW),
            (Kind::Number | Kind::Date, value) => column.number(cell, value, self.training)?,
        })
    }

    /// Refuses a missing cell, unless its row is to be left out.
    fn unless_missing(&self, code: Option<f64>) -> Result<Option<f64>, String> {
        match code {
            None if !self.drop_missing => Err(format!(
                "the value is missing; fill it in, or pass {} to leave such rows out",
                Note::Switch("drop_missing")
            )),
            code => Ok(code),
        }
    }

    /// Parses a noise variance, an exposure or a weight.
    #[cfg(feature = "cli")]
    pub fn number(&self, cell: Cell<'_>) -> Result<Option<f64>, String> {
        self.unless_missing(self.code(&self.plain, cell)?)
    }

    /// Parses a derivative, which may be missing.
    #[cfg(feature = "cli")]
    pub fn optional_number(&self, cell: Cell<'_>) -> Result<Option<f64>, String> {
        self.code(&self.plain, cell)
    }

    /// The code of one cell of column `at`, which may not be missing.
    #[cfg(feature = "cli")]
    pub fn single(&mut self, at: usize, cell: Cell<'_>) -> Result<f64, String> {
        match self.code(&self.schema.columns[at], cell)? {
            Some(NEW) => self.admit(at, cell),
            code => code.ok_or_else(|| "the value is missing; give one".into()),
        }
        .map(|code| self.on_clock(at, cell, code))
    }

    /// The code of a cell of column `at`, with a local time moved to its instant.
    #[inline]
    fn on_clock(&mut self, at: usize, cell: Cell<'_>, code: f64) -> f64 {
        let is_date = self.schema.columns[at].is_date() && code.is_finite();
        if is_date { self.clocks[at].instant(&self.schema, cell, code) } else { code }
    }

    /// Whether any finite number in this column is its own code, or will be once the column is decided.
    #[inline]
    pub fn is_plain(&self, at: usize) -> bool {
        let column = &self.schema.columns[at];
        matches!(column.kind, Kind::Number | Kind::Undecided) && !column.log && self.schema.missing.is_empty()
    }

    /// Encodes a row whose cells are given by `cell(column)`. Returns `None`, and adds no level, if the row is dropped or
    /// is not `wanted`. The error has each faulty cell, with the index of its column.
    #[inline]
    pub fn row<'c>(
        &mut self,
        cell: impl Fn(usize) -> Cell<'c>,
        mut wanted: bool,
    ) -> Result<Option<&[f64]>, Vec<(usize, String)>> {
        let mut faults = Vec::new();
        for (at, column) in self.schema.columns.iter().enumerate() {
            if let Some(code) = self.absent[at] {
                self.codes[at] = code;
                continue;
            }
            let found = cell(at);
            // Nearly every cell is a plain number.
            if matches!(column.kind, Kind::Number) && self.is_plain(at) {
                let plain = match found {
                    Cell::Number(value) => value,
                    Cell::Text(text) => text.parse().unwrap_or(f64::NAN),
                    _ => f64::NAN,
                };
                if plain.is_finite() {
                    self.codes[at] = plain;
                    continue;
                }
            }
            let code = self.code(column, found);
            // A fingerprint has no way to say that a count is unknown.
            let code = if self.schema.counts { code.and_then(|code| self.unless_missing(code)) } else { code };
            self.codes[at] = f64::NAN;
            match code {
                Ok(Some(code)) => self.codes[at] = code,
                Ok(None) => {
                    self.lacking[at] += usize::from(wanted || self.drop_missing);
                    wanted &= !self.drop_missing;
                }
                Err(reason) => faults.push((at, reason)),
            }
        }
        for at in (0..self.codes.len()).filter(|_| wanted) {
            if self.absent[at].is_some() {
                continue;
            }
            if self.codes[at] == NEW {
                match self.admit(at, cell(at)) {
                    Ok(code) => self.codes[at] = code,
                    Err(reason) => faults.push((at, reason)),
                }
            }
            let code = self.on_clock(at, cell(at), self.codes[at]);
            self.codes[at] = code;
            if self.schema.counts && code.is_finite() && f64::from(code as u16) != code {
                let rule = "which fingerprint kernels need; correct it, or choose a Matérn or RBF kernel";
                faults.push((at, format!("{code} is not a whole count from 0 to 65535, {rule}")));
            }
        }
        self.dropped += usize::from(!wanted);
        if faults.is_empty() { Ok(wanted.then_some(&self.codes)) } else { Err(faults) }
    }

    /// The code of a cell that is new to column `at`.
    fn admit(&mut self, at: usize, cell: Cell<'_>) -> Result<f64, String> {
        match (self.schema.columns[at].levels(), cell.value()) {
            (Some(levels), _) if !self.training && self.schema.unseen == Unseen::Prior => {
                self.unseen[at] += 1;
                Ok(levels.names.len() as f64)
            }
            (Some(levels), _) if !self.training => Err(format!(
                "the model has not seen the category '{}'. It knows {}; correct the cell, or fit again with such rows. A query may have it with {}",
                label(&cell.text(), 40),
                listed(&levels.names),
                Note::Choice("unseen", "prior")
            )),
            (Some(levels), _) if levels.names.len() == MOST_LEVELS => {
                Err(format!("it has more than {MOST_LEVELS} categories; leave it out"))
            }
            (_, value) => Ok(match (&mut Arc::make_mut(&mut self.schema).columns[at].kind, value) {
                (Kind::Categories(levels), _) => levels.add(&cell.text()) as f64,
                (kind, Cell::Date(days)) => {
                    *kind = Kind::Date;
                    days
                }
                (kind, Cell::Number(number)) => {
                    *kind = Kind::Number;
                    number
                }
                (kind, _) => {
                    *kind = Kind::Categories(Box::new(vec![cell.text().into()].into()));
                    0.0
                }
            }),
        }
    }

    /// Gives each training column with missing cells its median, or its level for them, and notes local times. `codes` are those of all rows.
    pub fn admit_missing(&mut self, codes: &[f64]) {
        let width = self.codes.len();
        for at in (0..width).filter(|&at| self.training && self.clocks[at].is_local()) {
            Arc::make_mut(&mut self.schema).columns[at].has_offsets = true;
        }
        for at in (0..width).filter(|&at| self.training && !self.drop_missing && self.lacking[at] > 0) {
            let column = &mut Arc::make_mut(&mut self.schema).columns[at];
            match &mut column.kind {
                Kind::Categories(levels) if levels.find(Cell::Text(MISSING)).is_none() => drop(levels.add(MISSING)),
                Kind::Categories(_) | Kind::Undecided => {}
                Kind::Number | Kind::Date => {
                    let mut known =
                        codes.iter().copied().skip(at).step_by(width).filter(|code| !code.is_nan()).peekable();
                    column.fill = Some(if known.peek().is_some() { median(known) } else { 1.0 });
                }
            }
        }
    }

    /// The model's targets, from all that [`Self::target`] gave for this many columns.
    pub fn targets(&mut self, mut values: Vec<f64>, columns: usize) -> Result<Array2<f64>> {
        let Some(classes) = self.classes.as_mut().filter(|_| columns == 1) else {
            let rows = values.len().checked_div(columns).unwrap_or(0);
            return Ok(Array2::from_shape_vec((rows, columns), values).expect("whole rows"));
        };
        if self.training {
            classes.sort(&mut values)?;
            Arc::make_mut(&mut self.schema).classes = Some(classes.clone());
        }
        Ok(classes.indicators(&values))
    }

    fn names_where(&self, counts: &[usize], applies: impl Fn(&Column) -> bool) -> Option<String> {
        let columns = self.schema.columns.iter().zip(counts).filter(|&(column, &count)| count > 0 && applies(column));
        let names = Vec::from_iter(columns.map(|(column, _)| column.name.clone()));
        (!names.is_empty()).then(|| listed(&names))
    }

    /// Warnings of missing cells and of doubtful clocks.
    pub fn warnings(&self) -> Vec<String> {
        let clocks =
            self.clocks.iter().enumerate().filter_map(|(at, clock)| clock.warning(&self.schema, at, self.training));
        self.missing_warning().into_iter().chain(clocks).collect()
    }

    /// A warning of missing cells in columns that had none in training.
    fn missing_warning(&self) -> Option<String> {
        let names = self.names_where(&self.lacking, |column| {
            !self.training && !self.drop_missing && !column.knows_missing() && column.when_absent.is_none()
        })?;
        Some(format!(
            "cells are missing in {names}, and training had none there. Such a number was taken as the median, which the stds do not allow for, and such a level as a new one. {} gives those rows no result",
            Note::Switch("drop_missing")
        ))
    }

    /// A warning of levels that training did not have.
    pub fn unseen_warning(&self) -> Option<String> {
        let names = self.names_where(&self.unseen, |_| true)?;
        Some(format!(
            "there are levels in {names} that training did not have, and they were taken as new ones; check their spelling. {} allows them in silence",
            Note::Choice("unseen", "prior")
        ))
    }

    /// A warning of the rows that were dropped from the table called `name`, or an error if none was `kept`.
    pub fn conclude(&self, name: &str, kept: usize) -> Result<Option<String>> {
        let dropped = self.dropped;
        let lacking = self.schema.columns.iter().zip(&self.lacking).filter(|column| self.drop_missing && *column.1 > 0);
        let emptiest = lacking.max_by_key(|column| column.1);
        let cause =
            emptiest.map_or("the target".into(), |(column, count)| format!("'{}', which lacks {count}", column.name));
        require!(kept + dropped > 0, "{name} has no rows of data; give at least one");
        let remedy = match emptiest {
            Some(_) => format!("omit {} to take empty inputs as unknown", Note::Name("drop_missing")),
            None => "fill it in".into(),
        };
        require!(kept > 0, "all {dropped} rows of {name} have a missing value, as in {cause}; {remedy}");
        Ok((dropped > 0)
            .then(|| format!("{name}: dropped {dropped} of {} rows for missing values, as in {cause}", dropped + kept)))
    }
}

/// Makes room in a vector that may not fit in memory, for the table called `name`.
pub fn grow<T>(values: &mut Vec<T>, count: usize, name: &str) -> Result<()> {
    values.try_reserve(count).map_err(|_| {
        let size = size_of::<T>() as f64 * (values.len() as f64 + count as f64) / 1e9;
        Error::TooLarge(format!(
            "{name} needs more than {size:.1} GB of memory, which this process may not allocate; use fewer rows or inputs"
        ))
    })
}
