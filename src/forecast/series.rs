//! A table's rows, sorted into series.

use std::collections::HashMap;

use ndarray::Array2;

use super::times::{Style, Time};
use crate::calendar::Zone;
use crate::error::Result;
use crate::note::Note;
use crate::table::{Column, Encoder, Kind, ReadOptions, Table};
use crate::text::label;

/// One series, in order of time.
#[derive(Clone, Default)]
pub(super) struct Series {
    pub key: Vec<String>,
    pub times: Vec<Time>,
    /// NaN where there is none: in a gap, or in the future.
    pub values: Vec<f64>,
    /// Each row's number in the table.
    pub rows: Vec<usize>,
    /// Why it cannot be forecast.
    pub fault: Option<String>,
}

/// The known inputs of every row of a table. A category has a column for each level.
pub(super) struct Features {
    pub values: Array2<f64>,
    pub names: Vec<String>,
    /// For each row, the name of a column whose cell is empty.
    pub lacking: Vec<Option<String>>,
}

impl Features {
    pub fn read(table: &Table<'_>, names: &[String]) -> Result<Self> {
        if names.is_empty() {
            return Ok(Self {
                values: Array2::zeros((table.rows(), 0)),
                names: Vec::new(),
                lacking: vec![None; table.rows()],
            });
        }
        let mut columns = table.split(names)?.1;
        (columns.title, columns.lines) = (table.title.clone(), table.lines.clone());
        let encoded = columns.encode(Encoder::training(columns.schema(&ReadOptions::default())?, false), None)?;
        let lacks = |row: usize| {
            let is_empty = |&at: &usize| columns.cell(row, at).value() == crate::table::Cell::Missing;
            // A level may well be left empty, as for days that are no holiday.
            let mut numbers = (0..names.len()).filter(|&at| encoded.schema.columns[at].levels().is_none());
            numbers.find(is_empty).map(|at| columns.names[at].clone())
        };
        Ok(Self {
            lacking: (0..table.rows()).map(lacks).collect(),
            names: encoded.schema.input_names(),
            values: encoded.x,
        })
    }
}

impl Series {
    /// The series of a table, in the order that they first appear. The columns are given by their places.
    pub fn read(
        table: &Table<'_>,
        ([time, target], keys): ([usize; 2], &[usize]),
        style: &Style,
        zone: Option<&Zone>,
    ) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        let mut places = HashMap::new();
        let numbers = Column::new(String::new(), Kind::Number);
        for row in 0..table.rows() {
            let fault =
                |at: usize, reason: &str| format!("{}, column '{}': {reason}", table.place(row), table.names[at]);
            let cell = table.cell(row, target);
            let value = numbers.number(cell, cell.value(), false).map_err(|reason| fault(target, &reason));
            let found = match (style.read(table.cell(row, time), zone), value) {
                (Ok(None), Ok(None)) => continue,
                (Ok(Some(time)), Ok(value)) => Ok((time, value.unwrap_or(f64::NAN))),
                (Ok(None), _) => Err(fault(time, "the time is missing; fill it in, or remove the row")),
                (Err(reason), _) => Err(fault(time, &reason)),
                (_, Err(fault)) => Err(fault),
            };
            let key = Vec::from_iter(keys.iter().map(|&at| table.cell(row, at).text()));
            let place = *places.entry(key).or_insert_with_key(|key| {
                all.push(Self { key: key.iter().map(ToString::to_string).collect(), ..Self::default() });
                all.len() - 1
            });
            let series = &mut all[place];
            match found {
                Ok((time, value)) => {
                    series.times.push(time);
                    series.values.push(value);
                    series.rows.push(row);
                }
                Err(fault) => drop(series.fault.get_or_insert(fault)),
            }
        }
        all.iter().map(Self::sorted).collect()
    }

    fn sorted(&self) -> Self {
        let mut order = Vec::from_iter(0..self.times.len());
        order.sort_by(|&a, &b| self.times[a].instant.total_cmp(&self.times[b].instant));
        self.select(order)
    }

    pub fn select(&self, places: impl IntoIterator<Item = usize>) -> Self {
        let mut some = Self { key: self.key.clone(), fault: self.fault.clone(), ..Self::default() };
        for at in places {
            some.times.push(self.times[at]);
            some.values.push(self.values[at]);
            some.rows.push(self.rows[at]);
        }
        some
    }

    /// The rows that have a value.
    pub fn observed(&self) -> Self {
        self.select((0..self.len()).filter(|&at| !self.values[at].is_nan()))
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// How messages begin.
    pub fn title(&self) -> String {
        if self.key.is_empty() {
            "the series".into()
        } else {
            format!("the series '{}'", label(&self.key.join(", "), 60))
        }
    }

    /// Refuses repeated times, unless they are so few that they are second readings, or a clock's repeated hour.
    pub fn check_repeats(&self, style: &Style) -> Result<(), String> {
        let repeats = Vec::from_iter(self.times.windows(2).filter(|pair| pair[0].instant == pair[1].instant));
        if repeats.len() <= self.len() / 20 {
            return Ok(());
        }
        Err(format!(
            "{} of its {} rows repeat a time, such as {}; name the columns that tell series apart with {}, or add up each time's rows",
            repeats.len(),
            self.len(),
            style.write(repeats[0][0]),
            Note::Name("series")
        ))
    }
}
