//! Rows of cells to rows of codes, with the rules for missing values and for new levels.

use std::sync::Arc;

use super::{Cell, Column, Kind, Schema, Unseen};
use crate::error::{Error, Result, invalid};
use crate::likelihood::TargetOptions;
use crate::note::Note;
use crate::points::MOST_LEVELS;
use crate::text::{label, listed};

/// The placeholder code of a cell that will change the schema: a new level, or the first cell of an undecided column.
const NEW: f64 = f64::INFINITY;

pub struct Encoder {
    pub schema: Arc<Schema>,
    /// Whether new levels may be added to the schema.
    training: bool,
    pub drop_missing: bool,
    missing_values: Vec<Cell<'static>>,
    /// A plain numeric column, for parsing targets, noise variances and exposures.
    plain: Column,
    /// The likelihood and transform, which decide what targets are valid.
    domain: TargetOptions,
    /// Whether a target may be yes or no though the likelihood is not yet binary.
    takes_yes_and_no: bool,
    codes: Vec<f64>,
    /// The number of missing cells in each column.
    lacking: Vec<usize>,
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
            takes_yes_and_no: false,
            codes: vec![0.0; schema.columns.len()],
            lacking: vec![0; schema.columns.len()],
            dropped: 0,
            schema,
        }
    }

    pub fn training(schema: Schema, drop_missing: bool) -> Self {
        Self { training: true, ..Self::new(Arc::new(schema), drop_missing) }
    }

    pub fn with_schema(self, schema: Schema) -> Self {
        let Self { training, domain, takes_yes_and_no, .. } = self;
        Self { training, domain, takes_yes_and_no, ..Self::new(Arc::new(schema), self.drop_missing) }
    }

    pub fn with_domain(self, domain: TargetOptions) -> Self {
        Self { domain, ..self }
    }

    pub fn with_yes_and_no(self, takes_yes_and_no: bool) -> Self {
        Self { takes_yes_and_no, ..self }
    }

    /// A cell's code. A missing cell is `None` if `may_lack` is set, and otherwise an error.
    #[inline]
    fn code(&self, column: &Column, cell: Cell<'_>, may_lack: bool) -> Result<Option<f64>, String> {
        let value = cell.value();
        let is_named = |text| self.schema.missing.iter().any(|code| code.trim() == text);
        let is_code = !self.schema.missing.is_empty()
            && (self.missing_values.contains(&value)
                || matches!(cell, Cell::Text(text) | Cell::Doubtful(text) if is_named(text)));
        let code = match &column.kind {
            _ if is_code || matches!(value, Cell::Missing) => None,
            Kind::Categories(levels) => {
                let found = levels.find(cell).or_else(|| levels.find_respelled(cell).filter(|_| !self.training));
                Some(found.map_or(NEW, |at| at as f64))
            }
            Kind::Undecided => column.number(cell, value, self.training)?.map(|_| NEW),
            Kind::Number | Kind::Date => column.number(cell, value, self.training)?,
        };
        if code.is_none() && !may_lack {
            let what = if is_code { cell.text() } else { "empty, NA or NaN".into() };
            let rename = if column.levels().is_some() { "rename it if it is a category, " } else { "" };
            return Err(format!(
                "the value is missing ({what}); fill it in, {rename}or pass {} to leave such rows out",
                Note::Switch("drop_missing")
            ));
        }
        Ok(code)
    }

    /// Parses a noise variance or an exposure.
    #[cfg(feature = "cli")]
    pub fn number(&self, cell: Cell<'_>) -> Result<Option<f64>, String> {
        self.code(&self.plain, cell, self.drop_missing)
    }

    /// Parses one of `count` targets. If there are several, any may be missing.
    pub fn target(&self, cell: Cell<'_>, count: usize) -> Result<Option<f64>, String> {
        let may_lack = self.drop_missing || count > 1;
        let word = |text: &str| ["no", "yes", "n", "y"].iter().position(|word| text.eq_ignore_ascii_case(word));
        if let Cell::Text(text) = cell.value()
            && (self.domain.likelihood.model().is_binary() || (self.takes_yes_and_no && word(text).is_some()))
            && !self.schema.missing.iter().any(|code| code.trim() == text)
        {
            let refusal = || {
                format!(
                    "the target is '{}', and the bernoulli likelihood takes 0 and 1, no and yes, or false and true; code the two classes so",
                    label(text, 40)
                )
            };
            return word(text).map(|at| Some((at % 2) as f64)).ok_or_else(refusal);
        }
        let value = self.code(&self.plain, cell, may_lack)?;
        value.and_then(|y| self.domain.refusal(y)).map_or(Ok(value), Err)
    }

    /// The code of one cell of column `at`, which may not be missing.
    #[cfg(feature = "cli")]
    pub fn single(&mut self, at: usize, cell: Cell<'_>) -> Result<f64, String> {
        match self.code(&self.schema.columns[at], cell, self.drop_missing)? {
            Some(NEW) | None => self.admit(at, cell),
            Some(code) => Ok(code),
        }
    }

    /// Whether any finite number in this column is its own code.
    #[inline]
    pub fn is_plain(&self, at: usize) -> bool {
        let column = &self.schema.columns[at];
        matches!(column.kind, Kind::Number) && !column.log && self.schema.missing.is_empty()
    }

    /// Encodes a row whose cells are given by `cell(column)`. Returns `None`, and adds no level, if a cell is missing
    /// or the row is not `wanted`. An error comes with the index of its column.
    #[inline]
    pub fn row<'c>(
        &mut self,
        cell: impl Fn(usize) -> Cell<'c>,
        mut wanted: bool,
    ) -> Result<Option<&[f64]>, (usize, String)> {
        for (at, column) in self.schema.columns.iter().enumerate() {
            let found = cell(at);
            // Nearly every cell is a plain number.
            if self.is_plain(at) {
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
            match self.code(column, found, self.drop_missing).map_err(|reason| (at, reason))? {
                Some(code) => self.codes[at] = code,
                None => {
                    self.lacking[at] += 1;
                    wanted = false;
                }
            }
        }
        if !wanted {
            self.dropped += 1;
            return Ok(None);
        }
        for at in 0..self.codes.len() {
            if self.codes[at] == NEW {
                self.codes[at] = self.admit(at, cell(at)).map_err(|reason| (at, reason))?;
            }
            let code = self.codes[at];
            if self.schema.counts && f64::from(code as u16) != code {
                let rule = "which fingerprint kernels need; correct it, or choose a Matérn or RBF kernel";
                return Err((at, format!("{code} is not a whole count from 0 to 65535, {rule}")));
            }
        }
        Ok(Some(&self.codes))
    }

    /// The code of a cell that is new to column `at`.
    fn admit(&mut self, at: usize, cell: Cell<'_>) -> Result<f64, String> {
        match (self.schema.columns[at].levels(), cell.value()) {
            (Some(levels), _) if !self.training && self.schema.unseen == Unseen::Prior => Ok(levels.names.len() as f64),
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
                _ => unreachable!("any other cell was refused"),
            }),
        }
    }

    /// A warning of the rows that were dropped from the table called `name`, or an error if none was `kept`.
    pub fn conclude(&self, name: &str, kept: usize) -> Result<Option<String>> {
        let dropped = self.dropped;
        let emptiest =
            self.schema.columns.iter().zip(&self.lacking).max_by_key(|column| column.1).filter(|column| *column.1 > 0);
        let cause =
            emptiest.map_or("the target".into(), |(column, count)| format!("'{}', which lacks {count}", column.name));
        match (kept, dropped) {
            (0, 0) => Err(invalid!("{name} has no rows of data; give at least one")),
            (0, _) => Err(invalid!(
                "all {dropped} rows of {name} have a missing value, as in {cause}; fill it in, or leave an empty input out"
            )),
            (_, 0) => Ok(None),
            _ => Ok(Some(format!(
                "{name}: dropped {dropped} of {} rows for missing values, as in {cause}",
                dropped + kept
            ))),
        }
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
