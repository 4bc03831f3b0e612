//! What the command line and the Python binding share, so that neither keeps a copy. It is not part of
//! the stable API.

use serde_json::{Map, Value, json};

pub use crate::inference::std_warning;
use crate::model::Posterior;
use crate::report::Report;
pub use crate::solver::Options as SolverOptions;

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
    fields
}

/// A model's size and hyperparameters.
pub fn model(model: &Posterior) -> Map<String, Value> {
    fields(json!({
        "rows": model.rows(),
        "target": model.target_name(),
        "samples": model.samples().len(),
        "kernel": model.kernel().name(),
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
    shortfall.into_iter().chain(report.alarms.clone().into_iter().map(Warning::Alarm))
}
