//! Reports for people and, with `--json`, for programs.

use dualgp::{Posterior, Result, front};

use crate::console::{printable, short};
use crate::input::Schema;
use crate::output::print;

/// Prints names and values in two columns.
pub fn print_pairs(pairs: &[(String, String)]) -> Result<()> {
    let width = pairs.iter().map(|pair| pair.0.chars().count()).max().unwrap_or(0);
    pairs.iter().try_for_each(|(name, value)| print(&printable(&format!("{name:width$}  {value}"))))
}

/// Prints what a model is, and how its solve went.
pub fn print_model(model: &Posterior, json: bool) -> Result<()> {
    let report = model.report();
    let names = Schema::of(model)?.input_names();
    if json {
        let mut fields = front::report(report);
        fields.extend(front::model(model));
        fields.insert("inputs".into(), names.into());
        return print(&serde_json::Value::from(fields).to_string());
    }
    let outcome = if report.converged() { "converged".into() } else { format!("NOT converged ({})", report.stop) };
    let gap = report.estimated_gap.map_or(String::new(), |gap| format!(", about {:.2}% from exact", 100.0 * gap));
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
                "{} in {}: {outcome} after {:.1} passes, residual {:.1e}{gap}",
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
