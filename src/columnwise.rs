//! Vector operations on every column of a matrix at once, on all cores, in a fixed order of summation.
//!
//! Even a copy is worth sharing out: the first touch of new memory costs more than the copying.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, Zip};
use rayon::prelude::*;

/// Rows in one task. A fixed number keeps sums independent of the threads.
const RUN: usize = 1 << 13;

pub(crate) fn dots(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array1<f64> {
    let of_run = |(a, b): (ArrayView2<'_, f64>, ArrayView2<'_, f64>)| {
        if a.ncols() == 1 {
            return Array1::from_elem(1, a.column(0).iter().zip(b.column(0)).map(|(a, b)| a * b).sum());
        }
        let mut sums = Array1::zeros(a.ncols());
        for (a, b) in a.rows().into_iter().zip(b.rows()) {
            Zip::from(&mut sums).and(a).and(b).for_each(|sum, a, b| *sum += a * b);
        }
        sums
    };
    let runs: Vec<_> = a.axis_chunks_iter(Axis(0), RUN).zip(b.axis_chunks_iter(Axis(0), RUN)).collect();
    let sums: Vec<Array1<f64>> = runs.into_par_iter().map(of_run).collect();
    sums.iter().fold(Array1::zeros(a.ncols()), |total, sum| total + sum)
}

pub(crate) fn norms(a: &ArrayRef2<f64>) -> Array1<f64> {
    dots(a, a).mapv(f64::sqrt)
}

/// Calls `work` in parallel on chunks of a matrix's rows, each with its range of rows.
pub(crate) fn in_runs(out: &mut ArrayRef2<f64>, work: impl Fn(Range<usize>, ArrayViewMut2<'_, f64>) + Sync) {
    let each = run_rows(out);
    let runs: Vec<_> = out.axis_chunks_iter_mut(Axis(0), each).collect();
    runs.into_par_iter().enumerate().for_each(|(i, run)| work(i * each..i * each + run.nrows(), run));
}

pub(crate) fn assign(out: &mut ArrayRef2<f64>, values: &ArrayRef2<f64>) {
    in_runs(out, |rows, mut out| out.assign(&values.slice_axis(Axis(0), rows.into())));
}

/// A parallel copy, in standard layout.
pub(crate) fn copy(values: &ArrayRef2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros(values.dim());
    assign(&mut out, values);
    out
}

/// Maps `work` over chunks of a matrix's rows, in parallel.
pub(crate) fn of_runs<R: Send>(
    values: &ArrayRef2<f64>,
    work: impl Fn(ArrayView2<'_, f64>) -> R + Sync + Send,
) -> Vec<R> {
    let runs: Vec<_> = values.axis_chunks_iter(Axis(0), run_rows(values)).collect();
    runs.into_par_iter().map(work).collect()
}

/// Maps `work` over the columns, in parallel.
pub(crate) fn of_columns<R: Send>(values: &ArrayRef2<f64>, work: impl Fn(ArrayView1<'_, f64>) -> R + Sync) -> Vec<R> {
    let each = (8 * RUN).div_ceil(values.nrows().max(1));
    (0..values.ncols()).into_par_iter().with_min_len(each).map(|k| work(values.column(k))).collect()
}

/// Whether every entry passes the test.
pub(crate) fn all(values: &ArrayRef2<f64>, test: impl Fn(f64) -> bool + Sync) -> bool {
    let runs: Vec<_> = values.axis_chunks_iter(Axis(0), run_rows(values)).collect();
    runs.into_par_iter().all(|run| run.fold(true, |all, &value| all & test(value)))
}

/// The rows in a chunk, chosen so that chunks have about the same number of entries at any width.
fn run_rows(values: &ArrayRef2<f64>) -> usize {
    (RUN * 8 / values.ncols().max(8)).max(1)
}

/// Each column of `out` gains that column of `values` times its own scale.
pub(crate) fn add_scaled(out: &mut ArrayRef2<f64>, scales: &ArrayRef1<f64>, values: &ArrayRef2<f64>) {
    let runs: Vec<_> = out.axis_chunks_iter_mut(Axis(0), RUN).zip(values.axis_chunks_iter(Axis(0), RUN)).collect();
    runs.into_par_iter().for_each(|(mut out, values)| match scales.len() {
        1 => out.scaled_add(scales[0], &values),
        _ => Zip::from(out).and(values).and_broadcast(scales).for_each(|out, value, scale| *out += scale * value),
    });
}

/// a / b, or zero where b is not positive, as in a column that is already solved.
pub(crate) fn ratios(a: &ArrayRef1<f64>, b: &ArrayRef1<f64>) -> Array1<f64> {
    Zip::from(a).and(b).map_collect(|a, &b| if b > 0.0 { a / b } else { 0.0 })
}

/// The largest value and its index, where NaN counts as infinite.
pub(crate) fn largest(values: &ArrayRef1<f64>) -> (usize, f64) {
    let values = values.iter().map(|&value| if value.is_nan() { f64::INFINITY } else { value });
    values.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0))
}

/// The middle one of some values, or the upper of the two middle ones. Zero if there are none.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let middle = values.len() / 2;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

/// The median, and a robust standard deviation: the 90th percentile of the absolute deviations, scaled to match a
/// normal distribution.
pub(crate) fn robust_moments(values: &[f64]) -> (f64, f64) {
    let middle = median(values.iter().copied());
    let mut distances: Vec<f64> = values.iter().map(|value| (value - middle).abs()).collect();
    let rank = (distances.len() - 1) * 9 / 10;
    (middle, *distances.select_nth_unstable_by(rank, f64::total_cmp).1 / 1.645)
}

/// The mean and standard deviation, without overflow. Equal values give exactly themselves and zero.
pub(crate) fn moments(values: ArrayView1<'_, f64>) -> (f64, f64) {
    let first = values[0];
    let n = values.len() as f64;
    let column = values.insert_axis(Axis(1));
    let sum = |term: &(dyn Fn(f64) -> f64 + Sync)| {
        of_runs(&column, |run| run.fold(0.0, |sum, &value| sum + term(value))).iter().sum::<f64>()
    };
    let reaches = of_runs(&column, |run| run.fold(0.0, |most: f64, value| most.max((value - first).abs())));
    let scale = reaches.into_iter().fold(f64::MIN_POSITIVE, f64::max);
    let mean = sum(&|value| (value - first) / scale) / n;
    (first + scale * mean, scale * (sum(&|value| ((value - first) / scale - mean).powi(2)) / n).sqrt())
}
