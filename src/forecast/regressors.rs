//! The columns that a series is regressed on: its known inputs, and what the calendar adds.

use ndarray::{Array1, Array2, ArrayView1, Axis, s};

use super::grid::{Step, weekday};
use super::times::Time;
use crate::calendar::civil;

/// The knots of a continuous input's curve, as shares of its distinct values.
const KNOTS: [f64; 5] = [0.1, 0.3, 0.5, 0.7, 0.9];
/// The most flags that give the day a shape of its own. Each costs the filter some twenty states.
const MOST_DAY_TYPES: usize = 3;

pub(super) struct Regressors {
    /// Each group has one variance: the inputs themselves, the bends in their curves, and the days of the month.
    pub groups: [Array2<f64>; 3],
    /// Flags, such as that of the weekend, under which a day has another shape.
    pub day_types: Array2<f64>,
}

fn side_by_side(rows: usize, columns: Vec<Array1<f64>>) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns.len()), |(row, k)| columns[k][row])
}

/// A day's number in its month from 0, with the last days counted from the end, as for pay and bills.
fn day_of_month(time: Time) -> usize {
    civil(time.wall_clock).map_or(
        0,
        |at| if at.day() < 27 { at.day() - 1 } else { (30 - at.days_in_month() + at.day()).max(26) } as usize,
    )
}

/// Whether the day of the month explains daily values far beyond chance, by an analysis of variance of what is left
/// after the neighbouring days and the day of the week.
fn has_monthly_pattern(times: &[Time], targets: &[f64]) -> bool {
    let mut left = Vec::from_iter(targets.windows(3).map(|three| three[1] - 0.5 * (three[0] + three[2])));
    let mut explain = |group: &dyn Fn(Time) -> usize| {
        let mut sums = [(0.0, 0.0); 31];
        let groups = Vec::from_iter(times[1..].iter().map(|&time| group(time)));
        left.iter().zip(&groups).for_each(|(value, &at)| sums[at] = (sums[at].0 + value, sums[at].1 + 1.0));
        left.iter_mut().zip(&groups).for_each(|(value, &at)| *value -= sums[at].0 / sums[at].1);
        left.iter().map(|value| value * value).sum::<f64>()
    };
    let (before, after) = (explain(&|time| weekday(time.wall_clock) as usize), explain(&day_of_month));
    targets.len() >= 90 && (before - after) / 30.0 > 3.5 * after / (targets.len() - 39) as f64
}

impl Regressors {
    /// `times` and `features` have the rows of `targets`, and then those of the future.
    pub fn new(step: Step, times: &[Time], features: &Array2<f64>, targets: &[f64]) -> Self {
        let (rows, seen) = (times.len(), targets.len());
        let (mut lines, mut bends, mut day_types) = (Vec::new(), Vec::new(), Vec::new());
        let is_within_days = matches!(step, Step::Elapsed(_));
        if is_within_days && times[seen - 1].instant - times[0].instant >= 7.0 {
            day_types.push(times.iter().map(|time| f64::from(weekday(time.wall_clock) >= 5)).collect());
        }
        for column in features.columns() {
            let history: ArrayView1<'_, f64> = column.slice(s![..seen]);
            let mut distinct = history.to_vec();
            distinct.sort_by(f64::total_cmp);
            distinct.dedup();
            // A flag counts from its commoner value, so that its coefficient is its whole effect, however rare it is. One
            // that never varied keeps its prior, which widens the forecast where it first does.
            let (origin, unit) = match distinct[..] {
                [only] => (only, column.fold(f64::MIN_POSITIVE, |most, value| most.max((value - only).abs()))),
                [low, high] if history.mean() < Some(low.midpoint(high)) => (low, high - low),
                [low, high] => (high, low - high),
                _ => (history.sum() / seen as f64, history.std(0.0)),
            };
            let scaled = (&column - origin) / unit;
            if distinct.len() == 2 && is_within_days && day_types.len() < MOST_DAY_TYPES {
                day_types.push(scaled.clone());
            }
            if distinct.len() >= 4 * KNOTS.len() {
                let knots = KNOTS.map(|share| (distinct[(share * distinct.len() as f64) as usize] - origin) / unit);
                bends.extend(knots.map(|knot| scaled.mapv(|value| 0.5 * (value - knot).abs())));
            }
            lines.extend(scaled.iter().any(|&value| value != 0.0).then_some(scaled));
        }
        let days = if step == Step::Days(1) && has_monthly_pattern(times, targets) { 31 } else { 0 };
        let mut of_month = Array2::zeros((rows, days));
        for (mut row, &time) in of_month.axis_iter_mut(Axis(0)).zip(times).filter(|_| days > 0) {
            row[day_of_month(time)] = 1.0;
        }
        Self {
            groups: [side_by_side(rows, lines), side_by_side(rows, bends), of_month],
            day_types: side_by_side(rows, day_types),
        }
    }
}
