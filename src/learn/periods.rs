//! Periods worth trying. A period's likelihood has many narrow peaks, so learning must start on the right one.
//!
//! They are the peaks of a periodogram that stand out from their surroundings, and on dates the day, the week
//! and the year.

use std::f64::consts::{LN_2, PI};

use ndarray::{Array1, Array2, ArrayView1};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex;

use crate::calendar::YEAR;
use crate::columnwise::median;
use crate::kernel::Nature;
use crate::observations::Observations;

const MOST_CYCLES: usize = 5;
/// The largest number of grid cells over the input's range, and the FFT's zero-padding factor.
const MOST_CELLS: usize = 1 << 19;
const PADDING: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cycle {
    pub period: f64,
    /// The variance of its sine wave, in the target's unit squared.
    pub variance: f64,
    /// Whether the period is a day, a week or a year, and whether its peak is statistically significant.
    pub is_calendar: bool,
    pub is_clear: bool,
}

/// The residuals of `y` after a least-squares cubic in `t`.
fn detrended(t: &Array1<f64>, y: ArrayView1<'_, f64>) -> Array1<f64> {
    let mut powers = Array2::from_shape_fn((4, t.len()), |(power, i)| (t[i] - 0.5).powi(power as i32));
    let mut rest = y.to_owned();
    for power in 0..4 {
        let row = powers.row(power).to_owned();
        let square = row.dot(&row).max(f64::MIN_POSITIVE);
        rest -= &(rest.dot(&row) / square * &row);
        powers.rows_mut().into_iter().for_each(|mut other| other -= &(other.dot(&row) / square * &row));
    }
    rest
}

/// The variance of the sine wave at each frequency, in steps of one cycle in `cells / length` of the range.
fn periodogram(t: &Array1<f64>, y: &Array1<f64>, cells: usize, length: usize) -> Vec<f64> {
    let mut grid = vec![Complex::new(0.0, 0.0); length];
    // The taper keeps strong, slow variation from leaking into weak, fast cycles.
    let taper = t.mapv(|t| (PI * t).sin());
    for ((t, y), weight) in t.iter().zip(y).zip(&taper) {
        grid[(t * cells as f64).round() as usize].re += weight * y;
    }
    FftPlanner::new().plan_fft_forward(length).process(&mut grid);
    let total = taper.sum();
    grid[..length / 2].iter().map(|value| 2.0 * (value / total).norm_sqr()).collect()
}

/// Cycles of the targets along input `k` whose periods are within the bounds: the clear ones first, and then by strength.
/// An input with fewer distinct values than asked for has none.
pub(super) fn cycles(data: &Observations, k: usize, bounds: [f64; 2], least_values: usize) -> Vec<Cycle> {
    let is_dated = data.structure.inputs.owner(k).nature == Nature::Date;
    cycles_of(data.x.coordinates.column(k), &data.y, is_dated, bounds, least_values)
}

/// [`cycles`] of bare columns.
pub(crate) fn cycles_of(
    x: ArrayView1<'_, f64>,
    y: &[f64],
    is_dated: bool,
    [shortest, longest]: [f64; 2],
    least_values: usize,
) -> Vec<Cycle> {
    let mut sorted = x.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.dedup();
    let range = sorted[sorted.len() - 1] - sorted[0];
    if sorted.len() < least_values.max(6) || !range.is_normal() {
        return Vec::new();
    }
    // Evenly spaced inputs alias periods under two steps. Uneven ones can show periods below their usual spacing, so the
    // step is the gap that a tenth of them are under, within reason.
    let mut gaps: Vec<f64> = sorted.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_by(f64::total_cmp);
    let step = gaps[gaps.len() / 10].max(0.25 * gaps[gaps.len() / 2]);
    let cells = ((8.0 * range / step).round() as usize).min(MOST_CELLS);
    let length = (PADDING * cells).next_power_of_two();
    let t = x.mapv(|x| (x - sorted[0]) / range);
    let power = periodogram(&t, &detrended(&t, ndarray::aview1(y)), cells, length);
    let per_cycle = length as f64 / cells as f64;
    let place = |period: f64| per_cycle * range / period;
    let last = (place(2.0 * step) as usize).min(length / 8);
    let first = place(longest.min(range)) as usize;

    let surroundings = |at: usize| {
        let reach = (at / 3).clamp((8.0 * per_cycle) as usize, (200.0 * per_cycle) as usize);
        median(power[at.saturating_sub(reach)..(at + reach).min(last + 1)].iter().copied().step_by(PADDING / 2))
    };
    let bar = ((last as f64 / per_cycle).max(1.0).ln() + 4.0) / LN_2;
    let is_peak = |&at: &usize| power[at] > power[at - 1] && power[at] >= power[at + 1];
    let mut peaks: Vec<usize> = (first..=last.min(place(shortest) as usize)).filter(is_peak).collect();
    peaks.sort_by(|&a, &b| power[b].total_cmp(&power[a]));
    peaks.truncate(2000);
    let calendar: Vec<f64> = [1.0, 7.0, YEAR]
        .into_iter()
        .filter(|&period| is_dated && (shortest.max(2.5 * step)..=longest.min(range / 1.5)).contains(&period))
        .filter(|&period| place(period) < last as f64)
        .collect();
    let of_calendar = calendar.iter().map(|&period| {
        let variance = power[place(period).round() as usize];
        Cycle { period, variance, is_calendar: true, is_clear: true }
    });
    let of_peak = |&at: &usize| {
        let [before, top, after] = [at - 1, at, at + 1].map(|at| power[at].sqrt());
        let summit = at as f64 + 0.5 * (before - after) / (before - 2.0 * top + after);
        let is_clear = at as f64 >= 2.5 * per_cycle && power[at] > bar * surroundings(at);
        Cycle { period: per_cycle * range / summit, variance: power[at], is_calendar: false, is_clear }
    };
    let mut others: Vec<Cycle> = peaks.iter().map(of_peak).collect();
    others.sort_by_key(|cycle| !cycle.is_clear);
    let mut found: Vec<Cycle> = of_calendar.collect();
    for cycle in others {
        // A clear cycle covers its harmonics, and the side lobes of each.
        let is_covered = found.iter().any(|known| {
            let harmonic = if known.is_clear { (known.period / cycle.period).round().clamp(1.0, 8.0) } else { 1.0 };
            (range / cycle.period - harmonic * range / known.period).abs() < if known.is_clear { 2.5 } else { 0.5 }
        });
        if !is_covered && found.len() < MOST_CYCLES + calendar.len() {
            found.push(cycle);
        }
    }
    found.sort_by(|a, b| b.is_clear.cmp(&a.is_clear).then(b.variance.total_cmp(&a.variance)));
    found
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::kernel::Inputs;
    use crate::learn::objective::tests::example;
    use crate::random::{Stream, normal};

    #[test]
    fn weak_cycles_are_found_under_a_strong_trend_and_seldom_in_a_random_walk() {
        let mut false_alarms = 0;
        for (seed, even) in (0..8).zip([true, false].into_iter().cycle()) {
            let generator = &mut Stream::Check.generator(seed, 0);
            let x: Vec<f64> =
                (0..900).map(|i| 1e4 + f64::from(i) + if even { 0.0 } else { generator.random() }).collect();
            let wave = |x: f64, period: f64| (2.0 * PI * x / period).sin();
            let level =
                |x: &f64| 1e-3 * (x - 1e4).powi(2) + wave(*x, 37.3) + 0.7 * wave(*x, 18.65) + 0.5 * wave(*x, 11.0);
            let y = x.iter().map(|x| level(x) + 0.3 * normal(generator)).collect();
            let x = Array2::from_shape_fn((900, 3), |(i, _)| x[i]).into();
            let mut data = Observations { x, y, ..example("rbf", Inputs::numbered(3, 0), 5).0 };
            let clear = |data: &Observations| {
                cycles(data, 0, [1e-3, 1e6], 0).into_iter().filter(|cycle| cycle.is_clear).collect::<Vec<_>>()
            };
            let found = clear(&data);
            assert!((found[0].period - 37.3).abs() < 0.2 && (found[1].period - 11.0).abs() < 0.02, "{found:?}");
            assert!((found[0].variance - 0.5).abs() < 0.1, "{found:?}");

            data.y = (0..900).scan(0.0, |sum, _| Some(std::mem::replace(sum, *sum + normal(generator)))).collect();
            false_alarms += clear(&data).len();
        }
        assert!(false_alarms <= 2, "{false_alarms}");
    }
}
