//! Results as JSON. `--json` and Python's attributes both come from here, so they have the same fields.

use serde_json::{Map, Value, json};

use crate::{Experiment, Hyperparameter, Posterior, Posteriors, Report, Result};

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
    let hyperparameter = |one: Hyperparameter| json!({ "name": one.name, "value": one.value, "std": one.std });
    fields(json!({
        "rows": model.rows(),
        "target": model.target_name(),
        "classes": model.classes(),
        "samples": model.samples().len(),
        "kernel": model.kernel_text(),
        "trend": model.structure().inputs.trend_text(),
        "trend_coefficients": Vec::from_iter(model.trend_coefficients().into_iter().map(hyperparameter)),
        "fidelity": model.fidelity(),
        "sphere": model.sphere(),
        "crs": model.schema().ok().and_then(|schema| schema.crs.as_ref()?.code()).map(|code| format!("EPSG:{code}")),
        "likelihood": model.likelihood(),
        "transform": model.transform(),
        "power": model.warped().warp.power(),
        "noise": model.noise(),
        "outliers": model.likelihood().model().is_robust().then(|| model.outliers()),
        "lengthscale": model.lengthscales(),
        "signal_variance": model.signal_variance(),
        "noise_variance": model.noise_variance(),
        "prior_mean": model.prior_mean(),
        "extra_noise_variance": model.extra_noise_variance(),
        "dispersion": model.dispersion(),
        "hyperparameters": Vec::from_iter(model.hyperparameters().into_iter().map(hyperparameter)),
    }))
}

/// The rows of the targets' correlations, if they are correlated.
pub fn correlation(models: &Posteriors) -> Option<Value> {
    models.target_correlation().map(|matrix| matrix.rows().into_iter().map(|row| json!(row.to_vec())).collect())
}

/// The names of a model's inputs, and how it takes tables. `columns` is null unless it was fitted to one.
pub fn table(model: &Posterior) -> Result<Map<String, Value>> {
    let schema = model.schema()?;
    let structure = model.structure();
    Ok(fields(json!({
        "compass": model.compass(),
        "inputs": schema.input_names(),
        "kernel_as_given": if structure.is_simple && !structure.node.has_angle() { model.kernel().name().into() } else { structure.node.to_string() },
        "named": model.input_names().is_some(),
        "columns": model.has_schema().then(|| schema.names()),
        "optional": Vec::from_iter(schema.columns.iter().filter(|column| column.when_absent.is_some()).map(|column| &column.name)),
        "owners": schema.owners(),
        "missing": schema.missing,
        "unseen": schema.unseen,
    })))
}

/// Experiments as `--json` gives them.
pub fn experiments(all: &[Experiment]) -> Value {
    let each = all.iter().map(|Experiment { cells, predicted }| {
        let predicted: Map<_, _> = predicted.iter().map(|(name, outcome)| (name.clone(), json!(outcome))).collect();
        json!({ "row": Map::from_iter(cells.clone()), "predicted": predicted })
    });
    each.collect()
}
