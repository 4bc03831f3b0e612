//! Residual diagnostics: leave-one-out errors show when constant Gaussian noise does not suit a target.

use super::check::LeftOut;
use crate::columnwise::{median, robust_moments};
use crate::note::Note;
use crate::observations::Observations;

const LEAST_ROWS: usize = 60;
const MOST_INPUTS: usize = 32;

/// Splits the rows into quartiles of `key`, and returns the log ratio of the largest median absolute error to the
/// smallest.
fn unevenness(errors: &[f64], key: impl Fn(usize) -> f64) -> f64 {
    let mut order: Vec<usize> = (0..errors.len()).collect();
    // Equal keys must not leave the rows in the order of their blocks.
    order.sort_by(|&a, &b| {
        key(a).total_cmp(&key(b)).then(crate::random::mix(0, a as u64).cmp(&crate::random::mix(0, b as u64)))
    });
    let sizes = order.chunks_exact(errors.len() / 4).map(|rows| median(rows.iter().map(|&row| errors[row].abs())).ln());
    let (low, high) =
        sizes.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), size| (low.min(size), high.max(size)));
    high - low
}

/// Whether some targets lie far from all the others, and their predictions without them do not follow. The model's own
/// stds play no part, because it may have bent to pass through such rows.
pub(super) fn has_wild_readings(y: &[f64], predicted: impl Iterator<Item = f64>) -> bool {
    let errors: Vec<f64> = y.iter().zip(predicted).map(|(y, predicted)| y - predicted).collect();
    let [(middle, spread), (_, usual)] = [y, &errors].map(robust_moments);
    let is_wild =
        |(y, error): (&f64, &f64)| error.abs() > (4.0 * spread).max(8.0 * usual).max(0.5 * (y - middle).abs());
    spread > 0.0 && y.iter().zip(&errors).any(is_wild)
}

/// Whether the noise is so small beside the function's uncertainty that the model passes through its rows.
pub(super) fn interpolates(rows: &[LeftOut]) -> bool {
    median(rows.iter().map(|row| row.measurement.noise / (row.cavity.variance + row.measurement.noise))) < 0.05
}

/// Whether the rows have wild readings, and not merely positive targets whose errors grow with them.
pub(super) fn has_outliers(rows: &[LeftOut]) -> bool {
    let y = Vec::from_iter(rows.iter().map(|row| row.measurement.y));
    let is_wild = |scale: fn(f64) -> f64| {
        let least = y.iter().copied().fold(f64::INFINITY, f64::min);
        let scaled = Vec::from_iter(y.iter().copied().map(scale));
        has_wild_readings(&scaled, rows.iter().map(|row| scale(row.cavity.mean.max(least))))
    };
    is_wild(|y| y) && (y.iter().any(|&y| y < 0.0) || y.iter().all(|&y| y > 0.0) && is_wild(f64::ln))
}

/// The advice for a target that has only two values.
pub(super) fn of_classes(y: &[f64]) -> Option<(&'static str, Note<'static>)> {
    let other = *y.iter().find(|&&value| value != y[0])?;
    let finding = if y[0] + other == 1.0 && y[0] * other == 0.0 {
        "every target is 0 or 1, and this model's mean is no probability"
    } else {
        "the target has only two values, which as classes would be 0 and 1"
    };
    (y.len() >= 10 && y.iter().all(|&value| value == y[0] || value == other))
        .then_some((finding, Note::Choice("likelihood", "bernoulli")))
}

/// What is amiss and the option that would help, if the misfit is plain.
pub(super) fn advice(data: &Observations, rows: &[LeftOut]) -> Option<(&'static str, Note<'static>)> {
    let y = &data.y;
    let outliers = ("a few errors are far larger than the rest", Note::Choice("likelihood", "student-t"));
    if has_outliers(rows) {
        return Some(outliers);
    }
    if rows.len() < LEAST_ROWS {
        return None;
    }
    let errors: Vec<f64> = rows.iter().map(LeftOut::standardised_error).collect();
    let mut sorted = errors.clone();
    sorted.sort_by(f64::total_cmp);
    let count = rows.len() as f64;
    let [low, middle, high] = [0.05, 0.5, 0.95].map(|share| sorted[(share * count) as usize]);
    // Where there is next to no noise, the errors are the kernel's.
    if interpolates(rows) || high - low < 0.05 {
        return None;
    }
    let chance = count.sqrt().recip();
    let is_uneven = |key: &dyn Fn(usize) -> f64| unevenness(&errors, key) > 0.45 + 9.0 * chance;
    let skew = (high + low - 2.0 * middle) / (high - low);
    let is_skewed = skew.abs() > 0.12 + 2.5 * chance;
    let outlier_count = errors.iter().filter(|&error| (error - middle).abs() > 2.5 * (high - low)).count() as f64;
    let grows = || y.iter().all(|&y| y > 0.0) && is_uneven(&|i| rows[i].cavity.mean);
    let x = &data.x.coordinates;
    Some(if outlier_count > 0.012 * count {
        outliers
    } else if grows() {
        ("the errors' size depends on the target's level", Note::Choice("transform", "auto"))
    } else if is_skewed {
        ("the errors are skewed", Note::Choice("transform", "auto"))
    } else if (0..x.ncols().min(MOST_INPUTS)).any(|k| is_uneven(&|i| x[(rows[i].row, k)])) {
        ("the errors are larger at some inputs than at others", Note::Choice("noise", "varying"))
    } else if outlier_count > (0.003 * count).max(0.9) {
        outliers
    } else {
        return None;
    })
}
