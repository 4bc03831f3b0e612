//! One row of what a campaign reports.

use serde_json::Value;

use super::input::text_of;
use crate::table::Table;

/// An experiment that is suggested or has been run: its inputs, what was measured, and what the models predict.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let mut campaign = Campaign::new("[inputs]\nheat = { range = [20, 90] }\n[outcomes]\nyield = { goal = 'maximize' }")?;
/// let experiment = campaign.ask(1)?.remove(0);
/// assert!(experiment.number("heat") >= Some(20.0));
/// campaign.tell(&experiment.to_table().with_numbers("yield", &[64.0]))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Experiment {
    #[doc(hidden)]
    pub cells: Vec<(String, Value)>,
    #[doc(hidden)]
    pub predicted: Vec<(String, Predicted)>,
}

/// An outcome as its model predicts it, in its own unit.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let mut campaign = Campaign::new("[inputs]\nheat = { range = [20, 90] }\n[outcomes]\nyield = { goal = 'maximize' }")?;
/// let results = Table::new().with_numbers("heat", &[20.0, 40.0, 60.0, 80.0]);
/// campaign.tell(&results.with_numbers("yield", &[31.0, 58.0, 73.0, 66.0]))?;
/// let predicted = campaign.best()?[0].predicted("yield").expect("four rows allow a model");
/// assert!(predicted.low < predicted.mean && predicted.mean < predicted.high);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Predicted {
    /// The mean of a measurement.
    pub mean: f64,
    /// The lower end of the interval that holds 95% of measurements.
    pub low: f64,
    /// The upper end of that interval.
    pub high: f64,
}

impl Experiment {
    pub(crate) fn cell(&self, name: &str) -> Option<&Value> {
        self.cells.iter().find(|cell| cell.0 == name).map(|cell| &cell.1)
    }

    pub(super) fn add_if_absent(&mut self, name: &str, value: Value) {
        if self.cell(name).is_none() {
            self.cells.push((name.into(), value));
        }
    }

    /// The value of a numeric input or of a measured outcome.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.cell(name)?.as_f64()
    }

    /// Any of its columns as text, such as a level or a candidate's ID.
    pub fn text(&self, name: &str) -> Option<String> {
        self.cell(name).map(text_of)
    }

    /// The prediction of an outcome, or `None` while that outcome has no model.
    pub fn predicted(&self, outcome: &str) -> Option<Predicted> {
        self.predicted.iter().find(|entry| entry.0 == outcome).map(|entry| entry.1)
    }

    /// A table of this one row, to which its outcomes can be added for [`Campaign::tell`](crate::Campaign::tell).
    pub fn to_table<'a>(&self) -> Table<'a> {
        self.cells.iter().fold(Table::new(), |table, (name, value)| table.with_text(name, [text_of(value)]))
    }
}
