//! Reports for people and, with `--json`, for programs.

use ndarray::ArrayRef1;

use super::output::print;
use crate::text::{printable, short};
use crate::{Posterior, Result, front};

/// Prints names and values in two columns.
pub fn print_pairs(pairs: &[(String, String)]) -> Result<()> {
    let width = pairs.iter().map(|pair| pair.0.chars().count()).max().unwrap_or(0);
    pairs.iter().try_for_each(|(name, value)| print(&printable(&format!("{name:width$}  {value}"))))
}

pub fn print_json(model: &Posterior) -> Result<()> {
    let mut fields = front::report(model.report());
    fields.extend(front::model(model));
    fields.insert("inputs".into(), model.schema()?.input_names().into());
    print(&serde_json::Value::from(fields).to_string())
}

/// Prints what a model is and how its solve went: `whole`, or on one screen.
pub fn print_model(model: &Posterior, whole: bool) -> Result<()> {
    print_pairs(&front::summary(model, whole)?)
}

/// Prints how well a mean, and the standard deviation of a measurement, meet these targets.
pub fn print_scores(y: &ArrayRef1<f64>, mean: &ArrayRef1<f64>, std: Option<&ArrayRef1<f64>>, json: bool) -> Result<()> {
    let scores = front::scores(y, mean, std);
    if json {
        let fields = scores.iter().map(|&(name, score)| (name.to_owned(), score.into()));
        return print(
            &serde_json::Value::Object(fields.chain([("rows".into(), y.len().into())]).collect()).to_string(),
        );
    }
    let lines = scores.map(|(name, score)| (name.to_owned(), score.map_or("undefined".into(), short)));
    print_pairs(&[&[("rows".into(), y.len().to_string())], &lines[..]].concat())
}
