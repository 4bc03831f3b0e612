//! Reports for people and, with `--json`, for programs.

use dualgp::{Posterior, Result};
use serde_json::{Value, json};

use crate::console::printable;
use crate::input::Schema;
use crate::output::print;

/// Four significant digits.
pub fn short(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-3..1e7).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// Prints names and values in two columns.
pub fn print_pairs(pairs: &[(String, String)]) -> Result<()> {
    let width = pairs.iter().map(|pair| pair.0.chars().count()).max().unwrap_or(0);
    pairs.iter().try_for_each(|(name, value)| print(&printable(&format!("{name:width$}  {value}"))))
}

fn as_json(model: &Posterior, names: &[String]) -> Value {
    let report = model.report();
    json!({
        "device": report.device,
        "solver": report.solver,
        "precision": report.precision.to_string(),
        "converged": report.converged(),
        "stop": report.stop.to_string(),
        "passes": report.passes,
        "residual": report.residual,
        "tolerance": report.tolerance,
        "seconds": report.seconds,
        "learning_seconds": report.learning_seconds,
        "ranks": report.ranks,
        "notes": report.notes,
        "rows": model.rows(),
        "inputs": names,
        "target": model.target_name(),
        "samples": model.samples().len(),
        "kernel": model.kernel().name(),
        "lengthscale": model.lengthscales(),
        "signal_variance": model.signal_variance(),
        "noise_variance": model.noise_variance(),
        "prior_mean": model.prior_mean(),
    })
}

/// Prints what a model is, and how its solve went.
pub fn print_model(model: &Posterior, json: bool) -> Result<()> {
    let (report, names) = (model.report(), Schema::of(model)?.input_names());
    if json {
        return print(&as_json(model, &names).to_string());
    }
    let outcome = if report.converged() { "converged".into() } else { format!("NOT converged ({})", report.stop) };
    let per_row = if model.noise_variances().is_some() { " (the mean of the rows' own)" } else { "" };
    let mut pairs: Vec<(String, String)> = [
        (
            "data",
            format!(
                "{} rows, {} inputs, target {}",
                model.rows(),
                model.inputs(),
                model.target_name().unwrap_or("unnamed")
            ),
        ),
        (
            "device",
            format!(
                "{}{}",
                report.device,
                if report.ranks > 1 { format!(" on {} ranks", report.ranks) } else { String::new() }
            ),
        ),
        (
            "solver",
            format!(
                "{} in {}: {outcome} after {:.1} passes, residual {:.1e}",
                report.solver, report.precision, report.passes, report.residual
            ),
        ),
        ("time", format!("{:.2} s, of which learning {:.2} s", report.seconds, report.learning_seconds)),
        ("samples", model.samples().len().to_string()),
        ("kernel", model.kernel().name().into()),
        ("signal variance", short(model.signal_variance())),
        ("noise variance", short(model.noise_variance()) + per_row),
        ("prior mean", short(model.prior_mean())),
    ]
    .map(|(name, value)| (name.into(), value))
    .into();
    pairs.extend(
        names.iter().zip(model.lengthscales()).map(|(name, &value)| (format!("lengthscale {name}"), short(value))),
    );
    pairs.extend(report.notes.iter().map(|note| ("note".into(), note.clone())));
    print_pairs(&pairs)
}
