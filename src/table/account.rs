//! The one note on how a training table was read.

use ndarray::{ArrayRef2, ArrayView1};

use super::levels::MISSING;
use super::{Column, Kind, Schema};
use crate::names::fold;
use crate::note::Note;
use crate::text::{label, listed};

const MOST_NAMED: usize = 8;

/// Columns with a figure each, such as `'deck' (7), 'port' (3)`.
fn with_counts(columns: &[(&Column, usize)]) -> Option<String> {
    let named =
        columns.iter().take(MOST_NAMED).map(|(column, count)| format!("'{}' ({count})", label(&column.name, 32)));
    let more =
        if columns.len() > MOST_NAMED { format!(" and {} more", columns.len() - MOST_NAMED) } else { String::new() };
    (!columns.is_empty()).then(|| Vec::from_iter(named).join(", ") + &more)
}

/// Whether a column of numbers is named like an ID, and has another whole number in every row.
fn is_numeric_id(name: &str, values: ArrayView1<'_, f64>) -> bool {
    let words = fold(&name.replace(['.', '-'], " "));
    let is_named = name.ends_with("ID")
        || name.ends_with("Id")
        || words.split(' ').any(|word| ["id", "index", "key", "no", "order", "row", "rownames"].contains(&word));
    is_named && values.iter().all(|value| value.fract() == 0.0) && {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted.windows(2).all(|pair| pair[0] != pair[1])
    }
}

/// The note, if there is anything to say, and whether it tells of cells that could not be read. `x` has the schema's inputs.
pub(crate) fn account(schema: &Schema, x: &ArrayRef2<f64>) -> Option<(String, bool)> {
    let (mut categories, mut gaps, mut ids, mut empty, mut typos) = Default::default();
    let rows = x.nrows();
    for (column, inputs) in schema.columns.iter().zip(schema.places()).filter(|_| x.ncols() > 0) {
        let count = |k: usize, code: f64| x.column(k).iter().filter(|&&value| value == code).count();
        let missing = match &column.kind {
            Kind::Categories(levels) => {
                Vec::push(&mut categories, (column, levels.names.len()));
                if rows >= 20 && (9 * rows / 10..rows).contains(&levels.names.len()) {
                    Vec::push(&mut ids, column.name.clone());
                }
                levels.names.iter().position(|name| name == MISSING).map_or(0, |at| match levels.is_coded() {
                    true => count(inputs.start, at as f64),
                    false => count(inputs.start + at, 1.0),
                })
            }
            Kind::Undecided => {
                Vec::push(&mut empty, column.name.clone());
                0
            }
            Kind::Number | Kind::Date => {
                if rows >= 20 && schema.columns.len() > 1 && is_numeric_id(&column.name, x.column(inputs.start)) {
                    Vec::push(&mut ids, column.name.clone());
                }
                column.fill.map_or(0, |_| count(inputs.start + 1, 1.0))
            }
        };
        Vec::extend(&mut gaps, (missing > 0).then_some((column, missing)));
        Vec::extend(&mut typos, (!column.unreadable.is_empty()).then_some(column));
    }
    let classes = schema.classes.as_ref().map(|classes| match &classes.names.names[..] {
        [first, second] => {
            let [first, second] = [first, second].map(|name| label(name, 40));
            format!("the target has two classes, and the mean is the probability of '{second}' against '{first}'")
        }
        all => format!("the target has the classes {}, and each was learned against the rest", listed(all)),
    });
    let typo = |column: &&Column| {
        format!(
            "'{}' looks like {} with a typo, and {} was taken as missing; correct that, or name the column with {}",
            label(&column.name, 32),
            if column.is_date() { "dates" } else { "numbers" },
            listed(&column.unreadable),
            Note::Name("categorical")
        )
    };
    let parts = [
        classes,
        with_counts(&categories).map(|named| format!("categories, with their numbers of levels: {named}")),
        with_counts(&gaps).map(|named| format!("missing cells, which were taken as unknown: {named}")),
        (!empty.is_empty()).then(|| format!("empty, and so not used: {}", listed(&empty))),
        (!ids.is_empty()).then(|| format!("like an ID, which is best left out: {}", listed(&ids))),
    ];
    let parts = Vec::from_iter(typos.iter().take(MOST_NAMED).map(typo).chain(parts.into_iter().flatten()));
    (!parts.is_empty()).then(|| (format!("in the table, {}", parts.join("; ")), !typos.is_empty()))
}
