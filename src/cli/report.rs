//! Reports for people and, with `--json`, for programs.

use super::output::print;
use crate::text::{label, printable, short};
use crate::{Posterior, Posteriors, Result, Scores};

/// Prints names and values in two columns.
pub fn print_pairs(pairs: &[(String, String)]) -> Result<()> {
    let width = pairs.iter().map(|pair| pair.0.chars().count()).max().unwrap_or(0);
    pairs.iter().try_for_each(|(name, value)| print(&printable(&format!("{name:width$}  {value}"))))
}

/// Prints the report and the model as JSON. With several targets, `targets` holds each one's fields, and the top level
/// repeats those of the first target that did not converge, or else of the first target.
pub fn print_json(models: &Posteriors) -> Result<()> {
    let of = |model: &Posterior| {
        let mut fields = crate::cli::json::report(model.report());
        fields.extend(crate::cli::json::model(model));
        fields.insert("inputs".into(), model.schema()?.input_names().into());
        Ok(fields)
    };
    let all: Vec<_> = models.targets().iter().map(of).collect::<Result<_>>()?;
    let mut fields = all.iter().find(|target| target["converged"] == false).unwrap_or(&all[0]).clone();
    if all.len() > 1 {
        fields.insert("targets".into(), all.into());
    }
    fields.extend(crate::cli::json::correlation(models).map(|rows| ("target_correlation".into(), rows)));
    print(&serde_json::Value::from(fields).to_string())
}

/// Prints a summary of each target's model and solve. It fits one screen unless `whole` is set.
pub fn print_model(models: &Posteriors, whole: bool) -> Result<()> {
    let mut said = Vec::new();
    // Of many correlated targets, the one that varies most stands for all.
    let largest = models.targets().iter().max_by(|a, b| a.signal_variance().total_cmp(&b.signal_variance()));
    let targets = largest.filter(|_| models.reduced().is_some()).map_or(models.targets(), std::slice::from_ref);
    let shown = targets.len();
    for model in targets {
        let mut pairs = model.summary(whole)?;
        pairs.retain(|pair| pair.0 != "note" || !said.contains(pair));
        if !said.is_empty() {
            print("")?;
        }
        print_pairs(&pairs)?;
        said.extend(pairs);
    }
    let Some(correlation) = models.target_correlation() else { return Ok(()) };
    print("")?;
    if shown < models.targets().len() {
        return print(&format!(
            "--json has the other {} targets, and their correlations",
            models.targets().len() - shown
        ));
    }
    let line = |(name, row): (String, ndarray::ArrayView1<'_, f64>)| {
        (
            format!("correlation of {}", label(&name, 32)),
            Vec::from_iter(row.iter().map(|value| format!("{value:5.2}"))).join("  "),
        )
    };
    print_pairs(&Vec::from_iter(models.names().into_iter().zip(correlation.rows()).map(line)))
}

/// Prints the number of rows and the scores, of each target or of the classes that they make up.
pub fn print_scores(models: &Posteriors, found: Vec<Scores>, json: bool) -> Result<()> {
    let mut fields = serde_json::Map::new();
    let mut lines = Vec::new();
    let is_several = found.len() > 1;
    for (scores, target) in found.into_iter().zip(models.names()) {
        let rows = scores.rows();
        let named = |name: &str| if is_several { format!("{target}_{name}") } else { name.into() };
        fields.insert(named("rows"), rows.into());
        lines.push((named("rows"), rows.to_string()));
        for (name, score) in scores.iter() {
            fields.insert(named(name), score.into());
            lines.push((named(name), score.map_or("undefined".into(), short)));
        }
    }
    if json { print(&serde_json::Value::Object(fields).to_string()) } else { print_pairs(&lines) }
}
