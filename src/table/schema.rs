//! How a table's columns become a model's inputs. It is saved in the model.
//!
//! Inputs are in the order of the columns, except that those of level codes come last.

use std::ops::Range;

use ndarray::{Array2, ArrayViewMut1};
use serde::{Deserialize, Serialize};

use super::levels::MISSING;
use super::{Cell, Classes, Column, Crs, Kind};
use crate::calendar::Zone;
use crate::choice::named;
use crate::error::Result;
use crate::kernel::{Input, Nature};
use crate::points::Coding;
use crate::{limits, names};

/// The place of a column that a table does not have.
pub const ABSENT: usize = usize::MAX;

named! {
    /// What a level that training did not have means in a later table.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let table = Table::new().with_text("soil", ["clay", "sand", "clay"]).with_numbers("crop", &[4.1, 2.3, 4.4]);
    /// let posterior = Gp::default().fit_table(&table, "crop")?;
    /// let query = Table::new().with_text("soil", ["peat"]);
    /// assert!(posterior.encode(&query).is_err());
    /// assert!(posterior.with_unseen(Unseen::Prior).encode(&query).is_ok());
    /// # Ok::<(), Error>(())
    /// ```
    #[derive(Default)]
    Unseen, "treatment of unseen levels" {
        /// It is refused.
        #[default]
        Error = "error",
        /// It is a new level, as far from the known ones as they are from each other. The other inputs still count.
        Prior = "prior"
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// The column of the rows' own noise variances.
    pub noise: Option<String>,
    /// The column of exposures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposure: Option<String>,
    /// The column of weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<String>,
    /// The column of the rows' groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The inputs that the target has observed derivatives in, each with the column of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gradients: Vec<(String, String)>,
    /// The system that a map's coordinates are in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crs: Option<Crs>,
    /// Whether a Parquet file's durations were read as days. An earlier release's command line read their ticks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_days: bool,
    /// The zone of the times that have no offset, and of the seasons.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<Zone>,
    /// The target's classes, on their way from the table to the model, which keeps them apart from its schema.
    #[serde(skip)]
    pub classes: Option<Classes>,
    /// Every name of the training file, for later files of that shape without a header.
    pub header: Vec<String>,
    /// The values that the user has declared to mean a missing cell.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    #[serde(default)]
    pub unseen: Unseen,
    /// Whether the columns are those of a bare array, whose names were made up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unnamed: bool,
    /// Whether inputs must be whole counts.
    #[serde(skip)]
    pub counts: bool,
}

impl Schema {
    /// Inputs that are plain numbers.
    pub fn numeric(names: impl IntoIterator<Item = String>) -> Self {
        Self { columns: names.into_iter().map(|name| Column::new(name, Kind::Number)).collect(), ..Self::default() }
    }

    pub fn numbered(inputs: usize) -> Self {
        Self { unnamed: true, ..Self::numeric(names::numbered(inputs)) }
    }

    /// The schema of rows that have been encoded already, so that they have a column for each input.
    pub fn encoded(&self) -> Self {
        let input = |(name, owner): (String, usize)| match &self.columns[owner] {
            column if column.levels().is_some() || name != column.name => Column::new(name, Kind::Number),
            column => Column { fill: None, ..column.clone() },
        };
        let columns = self.input_names().into_iter().zip(self.owners()).map(input).collect();
        Self { columns, header: Vec::new(), ..self.clone() }
    }

    /// Sets the fields that depend on a fitted model's lengthscales and on its inputs' medians, as it holds them. A
    /// model with none has a fingerprint kernel.
    pub fn adapt(&mut self, lengthscales: &[f64], medians: &[f64]) {
        self.counts = lengthscales.is_empty();
        for (inputs, column) in self.places().into_iter().zip(&mut self.columns) {
            column.median = medians.get(inputs.start).map(|&held| if column.log { held.exp() } else { held });
            if let Kind::Categories(levels) = &mut column.kind {
                match lengthscales.get(inputs.clone()) {
                    Some(lengthscales) => levels.place_new_level(lengthscales),
                    None => levels.new_level = vec![0.0; inputs.len()],
                }
            }
        }
    }

    pub fn inputs(&self) -> usize {
        self.columns.iter().map(Column::width).sum()
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| &*column.name).collect()
    }

    /// The place of each column among these names. One that a query may omit, and does, is at [`ABSENT`].
    pub fn places_among(&self, names: &[String]) -> Result<Vec<usize>, String> {
        names::find_all(names, &self.names()).or_else(|_| {
            let is_absent = |column: &Column| {
                column.when_absent.is_some() && names.iter().all(|name| names::fold(name) != names::fold(&column.name))
            };
            let place = |column: &Column| if is_absent(column) { Ok(ABSENT) } else { names::find(names, &column.name) };
            self.columns.iter().map(place).collect()
        })
    }

    /// The schema of new observations, which must have every column.
    pub fn of_observations(&self) -> Self {
        let columns = self.columns.iter().map(|column| Column { when_absent: None, ..column.clone() }).collect();
        Self { columns, unseen: Unseen::Error, ..self.clone() }
    }

    /// The columns in the order of their inputs.
    fn order(&self) -> impl Iterator<Item = usize> {
        let those = |coded| (0..self.columns.len()).filter(move |&at| self.columns[at].is_coded() == coded);
        those(false).chain(those(true))
    }

    /// The column of each input.
    pub fn owners(&self) -> Vec<usize> {
        self.order().flat_map(|at| std::iter::repeat_n(at, self.columns[at].width())).collect()
    }

    /// The inputs of each column.
    pub fn places(&self) -> Vec<Range<usize>> {
        let mut places = vec![0..0; self.columns.len()];
        let mut next = 0;
        for at in self.order() {
            places[at] = next..next + self.columns[at].width();
            next = places[at].end;
        }
        places
    }

    pub fn input_names(&self) -> Vec<String> {
        let of = |column: &Column| match column.one_hot() {
            Some(levels) => levels.names.iter().map(|name| format!("{}={name}", column.name)).collect(),
            None if column.fill.is_some() => vec![column.name.clone(), format!("{}={MISSING}", column.name)],
            None => vec![column.name.clone()],
        };
        self.order().flat_map(|at| of(&self.columns[at])).collect()
    }

    /// The columns as a kernel names them, in the order of their inputs.
    pub fn for_kernels(&self) -> Vec<Input> {
        let places = self.places();
        let input = |at: usize| {
            let column = &self.columns[at];
            let nature = match column.kind {
                Kind::Categories(_) if column.is_coded() => Nature::Code,
                Kind::Categories(_) => Nature::OneHot,
                Kind::Date => Nature::Date,
                Kind::Number | Kind::Undecided if column.log => Nature::Logarithm,
                Kind::Number | Kind::Undecided => Nature::Number,
            };
            let (name, places) = (column.name.clone(), places[at].clone());
            let Some(next) = column.fill.map(|_| places.start + 1) else { return vec![Input { name, places, nature }] };
            let indicator =
                Input { name: format!("{name}={MISSING}"), places: next..places.end, nature: Nature::Indicator };
            vec![Input { name, places: places.start..next, nature }, indicator]
        };
        self.order().flat_map(input).collect()
    }

    pub fn coding(&self) -> Coding {
        let logged = self.columns.iter().zip(self.places()).filter(|(column, _)| column.log);
        let levels = self.columns.iter().filter(|column| column.is_coded()).count();
        Coding { logs: logged.map(|(_, inputs)| inputs.start).collect(), levels }
    }

    /// The user's missing values that are numbers or dates.
    pub fn missing_values(&self) -> Vec<Cell<'static>> {
        let values = self.missing.iter().flat_map(|text| match Cell::Text(text.trim()).value() {
            // A file of f32 has the code rounded.
            Cell::Number(value) => vec![Cell::Number(value), Cell::Number(f64::from(value as f32))],
            Cell::Date(days) => vec![Cell::Date(days)],
            _ => Vec::new(),
        });
        values.collect()
    }

    /// Expands rows of codes, one for each column, into rows of model inputs.
    pub fn expand<T: Code>(&self, mut codes: Vec<T>) -> Result<Array2<T>> {
        let shape = (codes.len() / self.columns.len(), self.inputs());
        if self.columns.iter().all(|column| column.levels().is_none() && column.fill.is_none()) {
            for (code, column) in codes.iter_mut().zip(self.columns.iter().cycle()) {
                if (*code).into().is_nan() {
                    *code = T::of(column.stand_in());
                }
            }
            return Ok(Array2::from_shape_vec(shape, codes).expect("whole rows"));
        }
        limits::INPUTS.check(shape.1)?;
        limits::check_memory((shape.0 * shape.1) as f64, "encoding these categories", "use fewer rows or levels")?;
        let places = self.places();
        let mut x = Array2::from_elem(shape, T::of(0.0));
        for (codes, mut row) in codes.chunks(self.columns.len()).zip(x.rows_mut()) {
            for ((column, inputs), &code) in self.columns.iter().zip(&places).zip(codes) {
                column.write(code.into(), row.slice_mut(ndarray::s![inputs.clone()]));
            }
        }
        Ok(x)
    }

    /// The inverse of [`Self::expand`], with the median for a missing number.
    #[cfg(feature = "cli")]
    pub fn codes(&self, x: &ndarray::ArrayRef2<f64>) -> Array2<f64> {
        let places = self.places();
        Array2::from_shape_fn((x.nrows(), self.columns.len()), |(row, at)| match self.columns[at].one_hot() {
            Some(_) => places[at].clone().take_while(|&k| x[(row, k)] != 1.0).count() as f64,
            None => x[(row, places[at].start)],
        })
    }
}

impl Column {
    /// The code that a missing cell is given.
    fn stand_in(&self) -> f64 {
        match self.levels() {
            Some(levels) => levels.find(Cell::Text(MISSING)).unwrap_or(levels.names.len()) as f64,
            None => self.fill.or(self.median).unwrap_or(0.0),
        }
    }

    /// Writes the column's model inputs for this code.
    pub(crate) fn write<T: Code>(&self, code: f64, mut inputs: ArrayViewMut1<'_, T>) {
        let (is_missing, code) = if code.is_nan() { (true, self.stand_in()) } else { (false, code) };
        let entry = |at: usize| match self.one_hot() {
            Some(levels) if code == levels.names.len() as f64 => levels.new_level[at],
            Some(_) => f64::from(at as f64 == code),
            None if at == 1 => f64::from(is_missing),
            None => code,
        };
        inputs.iter_mut().enumerate().for_each(|(at, input)| *input = T::of(entry(at)));
    }
}

/// The type that stores a code: f64, or u16 for the counts of fingerprints.
pub trait Code: Copy + Into<f64> {
    fn of(value: f64) -> Self;
}

impl Code for f64 {
    fn of(value: f64) -> Self {
        value
    }
}

impl Code for u16 {
    fn of(value: f64) -> Self {
        value as u16
    }
}
