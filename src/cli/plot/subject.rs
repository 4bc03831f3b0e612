//! The model to be plotted, viewed by its table's columns. A row has one code for each column.

use std::cell::RefCell;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef2};

use super::axis::Axis;
use super::{Measured, View};
use crate::cli::settings::{self, thinned};
use crate::table::Schema;
use crate::{Posterior, Prediction, Result};

/// The most dots of one kind in a picture.
pub const DOTS: usize = 3000;

pub struct Subject<'a> {
    pub model: &'a Posterior,
    pub schema: Arc<Schema>,
    /// What the mean is, for an axis.
    pub target: String,
    pub test: Option<Measured>,
    /// The columns that the user fixed with `--at`. `held` has the fixed or typical code of every column.
    pub given: Vec<usize>,
    pub held: Vec<f64>,
    pub zooms: Vec<(usize, [f64; 2])>,
    pub warnings: RefCell<Vec<String>>,
}

/// Rows of codes, with their targets. Counts are divided by their exposures.
pub struct CodedRows {
    pub codes: Array2<f64>,
    pub y: Array1<f64>,
}

fn rates(y: &ndarray::ArrayRef1<f64>, exposures: Option<&[f64]>) -> Array1<f64> {
    exposures.map_or_else(|| y.to_owned(), |exposures| y.to_owned() / ndarray::aview1(exposures))
}

impl<'a> Subject<'a> {
    pub fn new(model: &'a Posterior, test: Option<Measured>, view: &View) -> Result<Self> {
        let schema = model.schema()?;
        let mut given = settings::by_column(&schema, "at", &view.at, |at, text| settings::value(&schema, at, text))?;
        // A fidelity is always held, by default at the best.
        for (at, column) in
            schema.columns.iter().enumerate().filter(|(_, column)| model.fidelity() == Some(&column.name))
        {
            let best = column.when_absent.filter(|_| given.iter().all(|setting| setting.0 != at));
            given.extend(best.map(|code| (at, code)));
        }
        let zooms =
            settings::by_column(&schema, "range", &view.range, |at, text| match settings::range(&schema, at, text)? {
                _ if given.iter().any(|setting| setting.0 == at) => {
                    Err("that input is held; give it a value or a range".into())
                }
                [low, high] if low < high => Ok([low, high]),
                _ => Err("write two different values as LOW:HIGH".into()),
            })?;
        Ok(Self {
            model,
            target: match model.class_names().filter(|_| !model.is_linear()) {
                Some(classes) if classes.names.names.len() == 2 => {
                    format!("{}={}", classes.target, classes.names.names[1])
                }
                _ => model.target_name().unwrap_or("y").into(),
            },
            test,
            held: if schema.counts { Vec::new() } else { settings::held(model, &schema, &given) },
            given: given.into_iter().map(|setting| setting.0).collect(),
            zooms,
            schema,
            warnings: RefCell::default(),
        })
    }

    /// The training rows, thinned to about `most`.
    pub fn training(&self, most: usize) -> CodedRows {
        let rows = thinned(self.model.rows(), most.min((1 << 25) / self.model.inputs()));
        CodedRows {
            codes: self.schema.codes(&self.model.inputs_of(&rows)),
            y: rates(&self.model.y(), self.model.exposures()).select(ndarray::Axis(0), &rows),
        }
    }

    pub fn test_rows(&self) -> Option<CodedRows> {
        self.test
            .as_ref()
            .map(|test| CodedRows { codes: self.schema.codes(&test.x), y: rates(&test.y, test.exposures.as_deref()) })
    }

    /// A column's axis: its zoom, or else the range of the data with this share added at each end.
    pub fn axis(&self, at: usize, margin: f64) -> Axis {
        let column = &self.schema.columns[at];
        let input = self.schema.places()[at].start;
        match self.zooms.iter().find(|zoom| zoom.0 == at) {
            Some(&(_, range)) => Axis::of(column, range, 0.0),
            None => {
                let tested = self.test.iter().flat_map(|test| test.x.column(input)).copied();
                Axis::of(column, self.model.range_of(input).into_iter().chain(tested), margin)
            }
        }
    }

    /// The columns that are held in a picture of these.
    pub fn others(&self, shown: &[usize]) -> Vec<usize> {
        (0..self.held.len()).filter(|at| !shown.contains(at)).collect()
    }

    /// Describes the values at which the other columns are held. It is empty if there are no others.
    pub fn position(&self, shown: &[usize]) -> String {
        let mut others = self.others(shown);
        others.sort_by_key(|at| !self.given.contains(at));
        let described = settings::describe(&self.schema, &self.held, others.into_iter());
        if described.is_empty() { described } else { format!("at {described}") }
    }

    /// Whether a row has the held codes in all of these columns.
    pub fn is_on_slice(&self, rows: &CodedRows, row: usize, others: &[usize]) -> bool {
        others.iter().all(|&at| rows.codes[(row, at)] == self.held[at])
    }

    /// The inputs of points whose codes in the `shown` columns are the rows of `codes`.
    pub fn slice(&self, shown: &[usize], codes: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        let code = |row: usize, at: usize| {
            shown.iter().position(|&column| column == at).map_or(self.held[at], |k| codes[(row, k)])
        };
        self.schema
            .expand((0..codes.nrows()).flat_map(|row| (0..self.held.len()).map(move |at| code(row, at))).collect())
    }

    /// Evenly spaced positions on column `at`'s axis, and the inputs of the slice at those positions.
    pub fn sweep(&self, at: usize, axis: &Axis, count: usize) -> Result<(Vec<f64>, Array2<f64>)> {
        let positions: Vec<f64> = (0..count).map(|i| axis.at(i as f64 / (count - 1) as f64)).collect();
        let x = self.slice(&[at], &Array2::from_shape_fn((count, 1), |(i, _)| axis.value(positions[i])))?;
        Ok((positions, x))
    }

    /// The prediction with its std, unless the model has none.
    pub fn predict(&self, x: &ArrayRef2<f64>) -> Result<Option<Prediction>> {
        let found = (!self.model.samples().is_empty()).then(|| self.model.predict(x)).transpose()?;
        self.warnings.borrow_mut().extend(found.iter().flat_map(|found| found.warnings()));
        Ok(found)
    }
}
