//! A model in a few lines for people.

use crate::error::Result;
use crate::model::Posterior;
use crate::text::{label, printable, short};

/// The columns that a short summary names.
const MOST_COLUMNS: usize = 8;

/// Names and values. Unless it is `whole`, it has only the columns that matter most, and those come first.
pub fn summary(model: &Posterior, whole: bool) -> Result<Vec<(String, String)>> {
    let report = model.report();
    let outcome = if report.converged() { "converged".into() } else { format!("NOT converged ({})", report.stop) };
    let gap = report.estimated_gap.map_or(String::new(), |gap| format!(", about {:.2}% from exact", 100.0 * gap));
    let ranks = if report.ranks > 1 { format!(" on {} ranks", report.ranks) } else { String::new() };
    let per_row = if model.noise_variances().is_some() { " (the mean of the rows' own)" } else { "" };
    let target = model.target_name().unwrap_or("unnamed");
    let method = format!("{} in {}", report.solver, report.precision);
    let mut pairs: Vec<(String, String)> = [
        ("data", format!("{} rows, {} inputs, target {target}", model.rows(), model.inputs())),
        ("device", format!("{}{ranks}", report.device)),
        (
            "solver",
            format!("{method}: {outcome} after {:.1} passes, residual {:.1e}{gap}", report.passes, report.residual),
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
    pairs.extend(lengthscales(model, whole)?);
    // A short summary follows a fit, which has given its warnings already.
    let notes = report.notes.iter().filter(|note| whole || !report.alarms.contains(note));
    pairs.extend(notes.map(|note| ("note".into(), note.clone())));
    Ok(pairs.into_iter().map(|(name, value)| (printable(&name), printable(&value))).collect())
}

fn lengthscales(model: &Posterior, whole: bool) -> Result<Vec<(String, String)>> {
    let schema = model.schema()?;
    let values = model.lengthscales();
    let line = |name: &str, owner: usize, own: &[f64]| {
        let column = &schema.columns[owner];
        let [least, most] = [f64::min, f64::max].map(|pick| short(own.iter().copied().fold(own[0], pick)));
        let unit = match column.levels() {
            Some(levels) if !whole || levels.is_coded() => format!(" (levels: {})", levels.names.len()),
            None if column.is_date() => " days".into(),
            None if column.log => " (log scale)".into(),
            _ => String::new(),
        };
        (format!("lengthscale {name}"), if least == most { least } else { format!("{least} to {most}") } + &unit)
    };
    if whole || values.is_empty() {
        let inputs = schema.input_names().into_iter().zip(schema.owners()).zip(values);
        return Ok(inputs.map(|((name, owner), &value)| line(&name, owner, &[value])).collect());
    }
    let spreads = model.spreads();
    let places = schema.places();
    let weight = |at: usize| spreads[places[at].clone()].iter().map(|spread| spread * spread).sum::<f64>();
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by(|&a, &b| weight(b).total_cmp(&weight(a)));
    // A line about one more column might as well name it.
    let count = if order.len() > MOST_COLUMNS + 1 { MOST_COLUMNS } else { order.len() };
    let shown = order.iter().take(count);
    let mut lines: Vec<_> =
        shown.map(|&at| line(&label(&schema.columns[at].name, 32), at, &values[places[at].clone()])).collect();
    if order.len() > count {
        lines.push((format!("{} more columns", order.len() - count), "they matter less, and `info` lists them".into()));
    }
    Ok(lines)
}
