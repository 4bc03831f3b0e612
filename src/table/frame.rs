//! A table in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ndarray::{Array2, ArrayView1, CowArray, Ix1};

use super::cell::{Marks, plain};
use super::{Cell, Classes, Column, Encoder, Faults, Kind, Schema, Survey, grow};
use crate::calendar::Zone;
use crate::error::{Error, Result, invalid, refuse, require};
use crate::names;

/// Named columns of numbers, dates and text, for [`Gp::fit_table`](crate::Gp::fit_table) and
/// [`Posterior::encode`](crate::Posterior::encode). Numbers are borrowed. Setters cannot fail.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// let table = Table::new().with_text("soil", ["clay", "sand", "clay"]).with_numbers("crop", &[4.1, 2.3, 4.4]);
/// let posterior = Gp::default().fit_table(&table, "crop")?;
/// let query = posterior.encode(&Table::new().with_text("soil", ["clay"]))?;
/// assert!(posterior.predict_mean(&query)?[0] > 3.6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Table<'a> {
    pub(crate) names: Vec<String>,
    columns: Vec<Values<'a>>,
    /// Whether the names were made up, for the columns of a bare array.
    pub(crate) unnamed: bool,
    /// The table's name in messages, and each row's line number if it comes from a file.
    pub(crate) title: String,
    pub(crate) lines: Vec<u64>,
}

#[derive(Clone, Debug)]
enum Values<'a> {
    Numbers(CowArray<'a, f64, Ix1>),
    Singles(ArrayView1<'a, f32>),
    /// With whether they are instants, and not the readings of some local clock.
    Dates(CowArray<'a, f64, Ix1>, bool),
    Text(Arc<Texts>),
}

#[derive(Debug)]
struct Texts {
    /// Each text, and whether its mark could as well be a decimal mark as separate thousands.
    distinct: Vec<(String, bool)>,
    /// Each row's place in `distinct`. Any other number is a missing cell.
    places: Vec<u32>,
    /// Whether the caller declared the column categorical.
    declared: bool,
}

/// The options of reading a training table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReadOptions {
    pub categorical: Vec<String>,
    pub log: Vec<String>,
    pub missing: Vec<String>,
    pub drop_missing: bool,
    pub time_zone: Option<String>,
}

/// The rows of a table that were not dropped.
pub struct Encoded {
    pub(crate) schema: Arc<Schema>,
    pub x: Array2<f64>,
    /// A column for each target. Where there are several, NaN is a missing value.
    pub y: Array2<f64>,
    /// For each of the table's rows.
    pub complete: Vec<bool>,
    pub warnings: Vec<String>,
    /// For a caller who allows new levels without having asked for that.
    pub unseen_warning: Option<String>,
}

impl Encoded {
    /// Keeps the entries of `all` that belong to complete rows. `name` is what an error calls the list.
    pub(crate) fn select(&self, all: &[f64], name: &str) -> Result<Vec<f64>> {
        let rows = self.complete.len();
        require!(all.len() == rows, "there are {} {name} for {rows} rows; give one for each row", all.len());
        Ok(all.iter().zip(&self.complete).filter(|pair| *pair.1).map(|pair| *pair.0).collect())
    }
}

impl Values<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Numbers(values) | Self::Dates(values, _) => values.len(),
            Self::Singles(values) => values.len(),
            Self::Text(texts) => texts.places.len(),
        }
    }

    #[inline]
    fn cell(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Numbers(values) => Cell::Number(values[row]),
            Self::Singles(values) => Cell::Number(values[row].into()),
            Self::Dates(days, true) => Cell::Date(days[row]),
            Self::Dates(days, false) => Cell::WallClock(days[row]),
            Self::Text(texts) => match texts.distinct.get(texts.places[row] as usize) {
                Some((text, true)) => Cell::Doubtful(text),
                Some((text, false)) => Cell::Text(text),
                None => Cell::Missing,
            },
        }
    }

    fn view(&self) -> Values<'_> {
        match self {
            Self::Numbers(values) => Values::Numbers(values.view().into()),
            Self::Singles(values) => Values::Singles(values.view()),
            Self::Dates(days, is_zoned) => Values::Dates(days.view().into(), *is_zoned),
            Self::Text(texts) => Values::Text(texts.clone()),
        }
    }

    /// What its text spells, and whether it was declared a category.
    fn survey(&self, missing: &[String]) -> Option<(Survey<'_>, bool)> {
        let Self::Text(texts) = self else { return None };
        let mut rows = vec![0; texts.distinct.len()];
        texts.places.iter().for_each(|&place| rows.get_mut(place as usize).into_iter().for_each(|count| *count += 1));
        Some((Survey::new(texts.distinct.iter().map(|text| &*text.0).zip(rows), missing), texts.declared))
    }

    fn column(&self, name: &str, missing: &[String]) -> Column {
        let kind = match self {
            _ if (0..self.len()).all(|row| self.cell(row).text().is_empty()) => Kind::Undecided,
            Self::Dates(..) => Kind::Date,
            _ => Kind::Number,
        };
        self.survey(missing)
            .map_or_else(|| Column::new(name.into(), kind), |(survey, declared)| survey.column(name, declared))
    }
}

/// The number of rows, which every column must have.
fn common_length<'a>(mut columns: impl Iterator<Item = (&'a String, usize)>) -> Result<usize> {
    let Some((first, count)) = columns.next() else { return Ok(0) };
    for (name, rows) in columns {
        require!(
            rows == count,
            "'{name}' has {rows} rows, and '{first}' has {count}; give each column one value for each row"
        );
    }
    Ok(count)
}

impl<'a> Table<'a> {
    /// A table with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, name: impl Into<String>, values: Values<'a>) -> Self {
        self.names.push(name.into());
        self.columns.push(values);
        self
    }

    /// Adds a column of numbers, from a slice, a view or an array. NaN is missing.
    pub fn with_numbers(self, name: impl Into<String>, values: impl Into<CowArray<'a, f64, Ix1>>) -> Self {
        self.with(name, Values::Numbers(values.into()))
    }

    /// Adds a column of instants, in days since 1970-01-01 UTC. NaN is missing.
    pub fn with_dates(self, name: impl Into<String>, days: impl Into<CowArray<'a, f64, Ix1>>) -> Self {
        self.with(name, Values::Dates(days.into(), true))
    }

    /// Adds a column of dates that have no zone, in the same unit.
    #[doc(hidden)]
    pub fn with_wall_clocks(self, name: impl Into<String>, days: impl Into<CowArray<'a, f64, Ix1>>) -> Self {
        self.with(name, Values::Dates(days.into(), false))
    }

    /// Adds a column of text: the levels of a category, ISO dates, or numbers. Empty text and `NA` are missing.
    pub fn with_text(self, name: impl Into<String>, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut known = HashMap::new();
        let mut distinct = Vec::new();
        let mut place = |text: &str| {
            known.get(text).copied().unwrap_or_else(|| {
                distinct.push(text.to_owned());
                *known.entry(text.to_owned()).or_insert(distinct.len() as u32 - 1)
            })
        };
        let places = cells.into_iter().map(|cell| place(cell.as_ref())).collect();
        self.with_distinct(name, distinct, places, false)
    }

    /// Adds a column of f32, which is not copied.
    #[doc(hidden)]
    pub fn with_singles(self, name: impl Into<String>, values: ArrayView1<'a, f32>) -> Self {
        self.with(name, Values::Singles(values))
    }

    /// Adds a column of text, as its distinct values and each row's place among them. Any other place is a missing
    /// cell. A `declared` category stays one if only some of its levels spell numbers.
    #[doc(hidden)]
    pub fn with_distinct(
        self,
        name: impl Into<String>,
        distinct: Vec<String>,
        places: Vec<u32>,
        declared: bool,
    ) -> Self {
        let marks = Marks::observe(distinct.iter().map(String::as_str), false);
        let read = |text: &String| (plain(text).into(), matches!(marks.cell(text), Cell::Doubtful(_)));
        let distinct = distinct.iter().map(read).collect();
        self.with(name, Values::Text(Arc::new(Texts { distinct, places, declared })))
    }

    /// Adds a column of a file, whose reader has found which cells are doubtful.
    #[cfg(feature = "cli")]
    pub(crate) fn with_read_cells(self, name: &str, cells: Vec<(String, bool)>) -> Self {
        let places = (0..cells.len() as u32).collect();
        self.with(name, Values::Text(Arc::new(Texts { distinct: cells, places, declared: false })))
    }

    /// The column names that the user gave, which are none for a bare array.
    pub(crate) fn given_names(&self) -> &[String] {
        if self.unnamed { &[] } else { &self.names }
    }

    /// Marks the columns as those of a bare array, which are matched by position.
    #[doc(hidden)]
    pub fn unnamed(self) -> Self {
        Self { unnamed: true, ..self }
    }

    /// A copy with this name for messages. It is an error if the columns differ in length.
    pub(crate) fn titled(&self, title: &str) -> Result<Self> {
        common_length(self.names.iter().zip(self.columns.iter().map(Values::len)))?;
        Ok(Self { title: title.into(), ..self.clone() })
    }

    pub(crate) fn rows(&self) -> usize {
        self.columns.first().map_or(0, Values::len)
    }

    pub(crate) fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        self.columns[column].cell(row)
    }

    /// Splits the table into the remaining columns and the named ones, in that order.
    #[doc(hidden)]
    pub fn split(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(Table<'_>, Table<'_>)> {
        let places: Vec<usize> = names
            .into_iter()
            .map(|name| names::find(&self.names, name.as_ref()))
            .collect::<Result<_, _>>()
            .map_err(Error::InvalidInput)?;
        require!(
            !places.is_empty() && places.iter().collect::<HashSet<_>>().len() == places.len(),
            "name at least one target, and each once"
        );
        let part = |chosen: Vec<usize>| {
            chosen.into_iter().fold(Table::new(), |table, k| table.with(&self.names[k], self.columns[k].view()))
        };
        Ok((part((0..self.names.len()).filter(|k| !places.contains(k)).collect()), part(places)))
    }

    /// The schema of these columns as inputs, before any level is known.
    pub(crate) fn schema(&self, reading: &ReadOptions) -> Result<Schema> {
        require!(!self.names.is_empty(), "the table has no input column; give at least one");
        let mut seen = HashSet::new();
        if let Some(name) = self.names.iter().find(|name| !seen.insert(name.trim())) {
            refuse!("two inputs are both named '{name}'; rename one");
        }
        let find = |listed: &[String]| names::find_all(&self.names, listed).map_err(Error::InvalidInput);
        let categorical = find(&reading.categorical)?;
        let log = find(&reading.log)?;
        let column = |(at, values): (usize, &Values<'_>)| {
            values.column(&self.names[at], &reading.missing).chosen(categorical.contains(&at), log.contains(&at))
        };
        let columns =
            self.columns.iter().enumerate().map(column).collect::<Result<_, _>>().map_err(Error::InvalidInput)?;
        let time_zone = reading.time_zone.clone().map(Zone::try_from).transpose()?;
        Ok(Schema { columns, time_zone, missing: reading.missing.clone(), unnamed: self.unnamed, ..Schema::default() })
    }

    /// Adapts the encoder to this table, and finds the position of each of its schema's columns.
    fn locate(&self, mut encoder: Encoder) -> Result<(Encoder, Vec<usize>)> {
        let schema = encoder.schema.clone();
        let count = self.names.len();
        if self.unnamed || (schema.unnamed && names::find_all(&self.names, &schema.names()).is_err()) {
            // A numeric array with a column for each model input is taken as already encoded.
            let is_encoded = count == schema.inputs()
                && self.columns.iter().all(|column| matches!(column, Values::Numbers(_) | Values::Singles(_)));
            if is_encoded && count != schema.columns.len() {
                encoder = encoder.with_schema(schema.encoded());
            }
            let wanted = encoder.schema.columns.len();
            require!(
                count == wanted,
                "X has {count} features, but the model is expecting {wanted} features as input; give the columns of the fit"
            );
            return Ok((encoder, (0..count).collect()));
        }
        match schema.places_among(&self.names) {
            Ok(positions) => Ok((encoder.with_positions(&positions), positions)),
            Err(reason) => {
                let encoded = schema.encoded();
                let positions =
                    names::find_all(&self.names, &encoded.names()).map_err(|_| Error::InvalidInput(reason))?;
                Ok((encoder.with_schema(encoded), positions))
            }
        }
    }

    /// Encodes the complete rows as model inputs, together with their `targets`.
    pub(crate) fn encode(&self, encoder: Encoder, targets: Option<&Table<'_>>) -> Result<Encoded> {
        let (mut encoder, positions) = self.locate(encoder)?;
        let targets: Vec<_> = targets.iter().flat_map(|table| table.names.iter().zip(&table.columns)).collect();
        let lengths = positions.iter().filter_map(|&at| Some((self.names.get(at)?, self.columns[at].len())));
        let count = common_length(lengths.chain(targets.iter().map(|&(name, values)| (name, values.len()))))?;
        let fault = |row: usize, name: &str, reason: String| invalid!("{}, column '{name}': {reason}", self.place(row));
        let mut codes = Vec::new();
        grow(&mut codes, count * positions.len(), "the table")?;
        let mut y = Vec::new();
        let mut measured = Vec::new();
        let mut complete = Vec::with_capacity(count);
        let mut faults = Faults::default();
        for row in 0..count {
            measured.clear();
            for (name, values) in &targets {
                match encoder.target(values.cell(row)) {
                    Ok(value) => measured.push(value),
                    Err(reason) => faults.add(name, || fault(row, name, reason))?,
                }
            }
            let is_wanted = targets.is_empty() || measured.iter().any(Option::is_some);
            match encoder.row(|k| self.cell(row, positions[k]), is_wanted) {
                Ok(found) => {
                    codes.extend_from_slice(found.unwrap_or_default());
                    y.extend(measured.iter().filter(|_| found.is_some()).map(|value| value.unwrap_or(f64::NAN)));
                    complete.push(found.is_some());
                }
                Err(found) => found.into_iter().try_for_each(|(k, reason)| {
                    let name = &self.names[positions[k]];
                    faults.add(name, || fault(row, name, reason))
                })?,
            }
        }
        faults.conclude()?;
        let kept = complete.iter().filter(|&&is_complete| is_complete).count();
        let dropped = if targets.is_empty() { None } else { encoder.conclude("the table", kept)? };
        let warnings = dropped.into_iter().chain(encoder.warnings()).collect();
        encoder.admit_missing(&codes);
        let y = encoder.targets(y, targets.len())?;
        let unseen_warning = encoder.unseen_warning();
        Ok(Encoded { x: encoder.schema.expand(codes)?, schema: encoder.schema, y, complete, warnings, unseen_warning })
    }

    /// The classes of this table of targets, before any is known, if it is one column that is `declared` to hold classes
    /// or has only words.
    pub(crate) fn classes(&self, declared: bool, missing: &[String]) -> Option<Classes> {
        let [only] = &self.columns[..] else { return None };
        let has_words = || only.survey(missing).is_some_and(|(survey, _)| survey.has_only_words());
        (declared || has_words()).then(|| Classes::new(&self.names[0], Vec::new()))
    }
}
