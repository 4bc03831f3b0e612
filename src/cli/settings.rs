//! Values and ranges of a model's columns, as people type them: `NAME=VALUE` and `NAME=LOW:HIGH`.

use std::sync::Arc;

use crate::columnwise::median;
use crate::error::invalid;
use crate::names::find;
use crate::table::{Cell, Encoder, Schema};
use crate::{Posterior, Result};

/// The most training rows that medians and commonest levels are computed from.
const TYPICAL_ROWS: usize = 5000;

/// Parses what each use of a flag says after `NAME=`. Each result comes with its column.
pub fn by_column<T>(
    schema: &Schema,
    flag: &str,
    settings: &[String],
    mut parse: impl FnMut(usize, &str) -> Result<T, String>,
) -> Result<Vec<(usize, T)>> {
    let names: Vec<String> = schema.names().into_iter().map(String::from).collect();
    let mut found: Vec<(usize, T)> = Vec::new();
    for setting in settings {
        let fault = |reason: String| invalid!("{flag} {setting}: {reason}");
        // A name or a level may itself contain `=`, so every split is tried.
        let splits = setting.match_indices('=').map(|(at, _)| (&setting[..at], &setting[at + 1..]));
        let tried = splits.chain([(&**setting, "")]).map(|(name, value)| find(&names, name).map(|at| (at, value)));
        let (at, value) = tried
            .reduce(|first, next| first.or_else(|reason| next.map_err(|_| reason)))
            .expect("one split at least")
            .map_err(fault)?;
        if found.iter().any(|setting| setting.0 == at) {
            return Err(fault("that input has been given already; give it once".into()));
        }
        found.push((at, parse(at, value.trim()).map_err(fault)?));
    }
    Ok(found)
}

/// The code of one value of column `at`.
pub fn value(schema: &Arc<Schema>, at: usize, text: &str) -> Result<f64, String> {
    if Cell::Text(text).value() == Cell::Missing {
        return Err("a value is missing; write it after NAME=".into());
    }
    Encoder::new(schema.clone(), false).single(at, Cell::Text(text))
}

/// The codes of `LOW:HIGH` or of one `VALUE`. A timestamp has colons of its own, so each is tried.
pub fn range(schema: &Arc<Schema>, at: usize, text: &str) -> Result<[f64; 2], String> {
    if schema.columns[at].levels().is_some() {
        return value(schema, at, text).map(|code| [code; 2]);
    }
    if text.contains(',') && !text.contains(':') {
        return Err("a comma could part two bounds or be a decimal mark; write LOW:HIGH, or use a decimal point".into());
    }
    let end = |text: &str| value(schema, at, text.trim()).ok();
    let mut splits = text.match_indices(':').map(|(at, _)| [&text[..at], &text[at + 1..]]).chain([[text; 2]]);
    match splits.find_map(|[low, high]| Some([end(low)?, end(high)?])) {
        Some([low, high]) if low > high => Err("the bounds are reversed; put the lower one first".into()),
        Some(range) => Ok(range),
        None if schema.columns[at].log => {
            Err("write two positive values of that input as LOW:HIGH, for it is on a log scale".into())
        }
        None => Err("write two finite values of that input as LOW:HIGH".into()),
    }
}

/// The indices of about `most` rows, spread by the golden ratio so that they cannot alias with a period in the data.
pub fn thinned(rows: usize, most: usize) -> Vec<usize> {
    (0..rows).filter(|&row| (row as f64 * 0.618_033_988_749_895).fract() * (rows as f64) < most as f64).collect()
}

/// A code for each column: the given one, the best fidelity, or else its median or commonest level in training.
pub fn held(model: &Posterior, schema: &Schema, given: &[(usize, f64)]) -> Vec<f64> {
    let codes = schema.codes(&model.inputs_of(&thinned(model.rows(), TYPICAL_ROWS)));
    let typical = |at: usize| match (schema.columns[at].when_absent, schema.columns[at].levels()) {
        (Some(code), _) => code,
        (_, Some(_)) => commonest(codes.column(at).iter().copied())[0],
        _ => median(codes.column(at).iter().copied()),
    };
    (0..schema.columns.len())
        .map(|at| given.iter().find(|setting| setting.0 == at).map_or_else(|| typical(at), |setting| setting.1))
        .collect()
}

/// The distinct codes, the commonest first.
pub fn commonest(codes: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut counts = std::collections::BTreeMap::new();
    codes.for_each(|code| *counts.entry(code as usize).or_insert(0) += 1);
    let mut counted: Vec<_> = counts.into_iter().collect();
    counted.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counted.into_iter().map(|(code, _)| code as f64).collect()
}

/// These columns' codes in words, such as `depth = 10, site = north`.
pub fn describe(schema: &Schema, codes: &[f64], columns: impl Iterator<Item = usize>) -> String {
    // A coordinate or a day's number has many digits that matter.
    let number = |value: f64| crate::text::exact(format!("{value:.7e}").parse().unwrap_or(value));
    let each =
        columns.map(|at| format!("{} = {}", schema.columns[at].name, schema.columns[at].show(codes[at], number)));
    each.collect::<Vec<_>>().join(", ")
}
