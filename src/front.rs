//! What the command line and the Python binding share, so that neither keeps a copy. It is not part of
//! the stable API.

use ndarray::{Array2, ArrayView1};
use serde_json::{Map, Value, json};

use crate::campaign::{Campaign, Experiment, Predicted};
pub use crate::condition::std_warning;
use crate::error::Result;
pub use crate::model::scores::{Scores, evaluate, scores, validation_warning};
pub use crate::model::summary::summary;
use crate::model::{Gp, Posterior, Posteriors, Prediction, Samples};
use crate::report::Report;
pub use crate::solver::Options as SolverOptions;
use crate::table::{Encoder, Schema, Table, Unseen, without_flags};

/// Calls a setter if there is a value for it.
pub fn maybe<T, V>(target: T, value: Option<V>, setter: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => setter(target, value),
        None => target,
    }
}

fn fields(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object { fields } else { Map::new() }
}

/// A report's fields, as `--json` and `report_` give them.
pub fn report(report: &Report) -> Map<String, Value> {
    let mut fields = fields(json!(report));
    fields.insert("converged".into(), report.converged().into());
    fields.remove("tree_error");
    fields
}

/// A model's size and hyperparameters.
pub fn model(model: &Posterior) -> Map<String, Value> {
    fields(json!({
        "rows": model.rows(),
        "target": model.target_name(),
        "samples": model.samples().len(),
        "kernel": if model.structure().is_simple { model.kernel().name().into() } else { model.kernel().to_string() },
        "trend": model.trend(),
        "sphere": model.sphere(),
        "likelihood": model.likelihood(),
        "transform": model.transform(),
        "power": model.warped().warp.power(),
        "noise": model.noise(),
        "outliers": model.likelihood().model().is_robust().then(|| model.outliers()),
        "lengthscale": model.lengthscales(),
        "signal_variance": model.signal_variance(),
        "noise_variance": model.noise_variance(),
        "prior_mean": model.prior_mean(),
    }))
}

/// What the caller of a solve must not miss.
pub enum Warning {
    /// It missed its tolerance.
    NotConverged(String),
    /// It went on in spite of a failure, such as that of a GPU.
    Alarm(String),
}

/// The warnings that a report calls for.
pub fn warnings(report: &Report) -> impl Iterator<Item = Warning> {
    let shortfall = (!report.converged()).then(|| Warning::NotConverged(report.shortfall()));
    shortfall.into_iter().chain(report.alarms.iter().map(|text| Warning::Alarm(without_flags(text))))
}

/// A model file whose own samples are these.
pub fn samples_to_bytes(samples: &Samples) -> Result<Vec<u8>> {
    samples.to_bytes()
}

/// Adds a column of text, as its distinct values and each row's place among them. Any other place is a missing
/// cell. A `declared` category stays one if only some of its levels spell numbers.
pub fn with_distinct<'a>(
    table: Table<'a>,
    name: String,
    distinct: Vec<String>,
    places: Vec<u32>,
    declared: bool,
) -> Table<'a> {
    table.with_distinct(name, distinct, places, declared)
}

/// Adds a column of f32, which is not copied.
pub fn with_singles<'a>(table: Table<'a>, name: String, values: ArrayView1<'a, f32>) -> Table<'a> {
    table.with_singles(name, values)
}

/// Marks the columns as those of a bare array, which are matched by position.
pub fn unnamed(mut table: Table<'_>) -> Table<'_> {
    table.unnamed = true;
    table
}

/// [`Posteriors::predict`], with exact standard deviations on request.
pub fn predict<A: Copy + Into<f64>>(
    models: &Posteriors,
    x: &ndarray::ArrayRef2<A>,
    exact: bool,
) -> Result<Vec<Prediction>> {
    models.predict_with(x, exact)
}

/// Whether the mean is the latent function.
pub fn is_linear(model: &Posterior) -> bool {
    model.warped().is_linear()
}

/// Names an array's columns, for a kernel or a sphere to refer to.
pub fn naming(mut gp: Gp, names: Vec<String>) -> Gp {
    gp.names = Some(names);
    gp
}

/// [`Gp::fit_table`], with the targets in a table of their own.
pub fn fit_columns(gp: &Gp, inputs: &Table<'_>, targets: &Table<'_>, unseen: Unseen) -> Result<Posteriors> {
    gp.fit_columns(inputs, targets, unseen)
}

/// The names of a model's inputs, and how it takes tables. `columns` is null unless it was fitted to one.
pub fn table(model: &Posterior) -> Result<Map<String, Value>> {
    let schema = model.schema()?;
    Ok(fields(json!({
        "inputs": schema.input_names(),
        "kernel_as_given": if model.structure().is_simple { model.kernel().name().into() } else { model.structure().node.to_string() },
        "named": model.input_names().is_some(),
        "columns": model.has_schema().then(|| schema.names()),
        "missing": schema.missing,
        "unseen": schema.unseen,
    })))
}

/// The complete rows of a table: their inputs and targets, which rows they are, and a warning about the others.
pub type Encoded = (Array2<f64>, Array2<f64>, Vec<bool>, Option<String>);

/// A table for a fitted model. Rows that are `observed` may have no new level, since the model has no input for it.
pub fn encode(
    model: &Posterior,
    table: &Table<'_>,
    targets: Option<&Table<'_>>,
    drop_missing: bool,
    observed: bool,
) -> Result<Encoded> {
    let schema = model.schema()?;
    let schema = if observed { Schema { unseen: Unseen::Error, ..(*schema).clone() }.into() } else { schema };
    let rows = table.encode(Encoder::new(schema, drop_missing).with_domain(model.domain()), targets)?;
    Ok((rows.x, rows.y, rows.complete, rows.warning))
}

/// Named values, in order.
pub type Named<T> = [(String, T)];

/// An experiment's cells and predictions.
pub fn experiment_parts(experiment: &Experiment) -> (&Named<Value>, &Named<Predicted>) {
    (&experiment.cells, &experiment.predicted)
}

/// Experiments as `--json` gives them.
pub fn experiments(all: &[Experiment]) -> Value {
    let each = all.iter().map(|own| {
        let predicted: Map<_, _> = own.predicted.iter().map(|(name, own)| (name.clone(), json!(own))).collect();
        json!({ "row": Map::from_iter(own.cells.clone()), "predicted": predicted })
    });
    each.collect()
}

/// In the space's order.
pub fn outcome_names(campaign: &Campaign) -> Vec<String> {
    campaign.outcomes().iter().map(|own| own.name.clone()).collect()
}
