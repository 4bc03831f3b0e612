//! What looks like a mistake in training data, although it can be fitted.

use std::collections::HashMap;

use ndarray::{ArrayRef2, ArrayView1};
use rayon::prelude::*;

use super::Schema;
use super::cell::number;
use super::levels::MISSING;
use crate::names::fold;
use crate::note::Note;
use crate::text::{exact, label};

/// Warnings about the rows from `first_new` on. `x` has the schema's inputs, or none for fingerprints.
pub(crate) fn remarks(
    schema: &Schema,
    x: &ArrayRef2<f64>,
    (target, y): (Option<&str>, &[f64]),
    first_new: usize,
) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(classes) = schema.classes.as_ref().filter(|_| first_new == 0) {
        found.extend(odd_levels(&classes.target, &classes.names.names, usize::MAX));
        if y.len() >= 20 && [0.0, 1.0].iter().any(|class| y.iter().filter(|&y| y == class).count() == 1) {
            found.push(format!(
                "in '{}', a class has a single row; check its spelling",
                target.unwrap_or(&classes.target)
            ));
        }
    }
    if is_total(y) {
        found.push("the last row's target is the sum of all the others; if that row holds totals, remove it".into());
    }
    let mut numbers = vec![(target.map_or("the target".into(), |name| format!("'{name}'")), ndarray::aview1(y))];
    for (column, inputs) in schema.columns.iter().zip(schema.places()) {
        match column.levels() {
            Some(levels) if first_new == 0 => found.extend(odd_levels(&column.name, &levels.names, y.len())),
            None if !column.log && inputs.start < x.ncols() => {
                numbers.push((format!("'{}'", column.name), x.column(inputs.start)))
            }
            _ => {}
        }
    }
    let coded = numbers.into_par_iter().with_min_len((1 << 16) / y.len().max(1)).filter_map(|(name, values)| {
        let code = missing_code(values).filter(|code| values.iter().skip(first_new).any(|value| value == code))?;
        let count = values.iter().filter(|&&value| value == code).count();
        // A code that was held in f32 is shown as it was typed.
        let typed =
            if f64::from(code as f32) == code { (code as f32).to_string().parse().unwrap_or(code) } else { code };
        Some(format!(
            "{name} is {0} in {count} of {1} rows, far from its other values. If that marks a missing value, pass {2}",
            exact(typed),
            values.len(),
            Note::Item("missing", &exact(typed))
        ))
    });
    found.extend(coded.collect::<Vec<_>>().into_iter().take(3));
    found
}

/// Whether the last value is the sum of the others, as under a spreadsheet's column.
fn is_total(values: &[f64]) -> bool {
    let Some((&last, others)) = values.split_last() else { return false };
    let is_sum = (others.iter().sum::<f64>() - last).abs() < 1e-9 * last.abs();
    is_sum
        && others.iter().filter(|&&value| value != 0.0).count() >= 5
        && others.iter().all(|value| value.abs() < last.abs())
}

/// Whether the text has a month's English name and a year, as 5 Jan 2024 does.
fn is_written_date(text: &str) -> bool {
    const MONTHS: &str = "january february march april may june july august september october november december";
    let folded = text.to_lowercase();
    let words = || folded.split(|c: char| !c.is_alphanumeric());
    words().any(|word| word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(word)))
        && words().any(|word| word.len() == 4 && word.parse::<u16>().is_ok())
}

fn odd_levels(name: &str, levels: &[String], rows: usize) -> Option<String> {
    let dates = Vec::from_iter(levels.iter().filter(|level| is_written_date(level)));
    if 2 * dates.len() > levels.len() {
        return Some(format!(
            "'{name}' looks like dates, such as '{}', but was taken as a category; write dates as YYYY-MM-DD",
            label(dates[0], 40)
        ));
    }
    if rows >= 20 && levels.len() == rows {
        return Some(format!(
            "'{name}' has another level in every row, as an ID has, so nothing can be learned from it; leave it out"
        ));
    }
    // A unit, a currency or a mark of thousands keeps a number from being read as one.
    let bare = |level: &str| {
        let digits = level.trim_start_matches(['$', '€', '£', '¥', '<', '>', '~', ' ']).replace([',', '\''], "");
        digits.split([' ', '%', '€']).next().is_some_and(|first| first.parse::<f64>().is_ok())
    };
    let mut texts = levels.iter().filter(|level| number(level).is_none() && *level != MISSING);
    if let Some(text) = texts
        .next()
        .filter(|_| levels.len() > 12 && 2 * levels.iter().filter(|level| bare(level)).count() > levels.len())
    {
        return Some(format!(
            "'{name}' looks like numbers, but has text such as '{}', so it was taken as a category of {} levels. If it is numbers, remove that text, or name it with {}",
            label(text, 40),
            levels.len(),
            Note::Name("missing")
        ));
    }
    let mut seen = HashMap::new();
    let [first, second] = levels
        .iter()
        .find_map(|level| Some([seen.insert(fold(level.trim_end_matches('.')), level)?, level]))?
        .map(|level| label(level, 40));
    Some(format!(
        "'{name}' has the levels '{first}' and '{second}', which differ only in case, spacing or a full stop. They were kept apart; if they are one, spell them alike"
    ))
}

/// The least or the greatest value, if it looks like a code for a missing one and stands apart from the others.
fn missing_code(values: ArrayView1<'_, f64>) -> Option<f64> {
    let range = |without: f64| {
        let others = values.iter().filter(|&&value| value != without);
        others.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &value| (low.min(value), high.max(value)))
    };
    let (least, greatest) = range(f64::NAN);
    [least, greatest].into_iter().filter(|&value| looks_like_code(value)).find(|&code| {
        let (low, high) = range(code);
        let gap = (low - code).max(code - high);
        let apart = if code.abs() >= 1e20 { gap > 1e6 * low.abs().max(high.abs()) } else { gap > high - low };
        low < high && (apart || (code < 0.0 && low >= 0.0))
    })
}

/// Nines such as −99.99 and 9999, well logs' −999.25, the least 16-bit integer, and the huge fill values of grids.
fn looks_like_code(value: f64) -> bool {
    let text = (value.abs() as f32).to_string();
    let nines = text.matches('9').count() >= 2 && text.bytes().all(|byte| byte == b'9' || byte == b'.');
    nines || [-999.25, -32768.0].contains(&value) || value.abs() >= 1e20
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_told_from_an_extreme_value() {
        for (values, expected) in [
            (&[315.7, 317.4, -99.99, 317.1, -99.99][..], Some(-99.99)),
            (&[0.0, 4000.0, -999.0], Some(-999.0)),
            (&[1.0, 5.0, 9999.0], Some(9999.0)),
            (&[280.0, 290.0, 9.969209968386869e36], Some(9.969209968386869e36)),
            (&[0.0, 50.0, 98.0, 99.0], None),
            (&[-99.0, -60.0, 10.0], None),
            (&[1e21, 2e21, 9e22], None),
            (&[0.0, 0.0, 99.0], None),
            (&[315.7, 317.4, -98.7], None),
        ] {
            assert_eq!(missing_code(ndarray::aview1(values)), expected, "{values:?}");
        }
    }
}
