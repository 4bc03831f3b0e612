//! Sobol's indices: the shares of a function's variance that each input causes, when the inputs are independent and uniform.
//!
//! They are estimated by pick and freeze, with Saltelli's (2010) formula for the first order and Jansen's (1999) for the total,
//! on scrambled Sobol points. Each posterior sample has indices of its own, and their spread is the uncertainty (Marrel et al. 2009).

use std::ops::RangeInclusive;

use ndarray::{Array2, Array3, ArrayRef2, Axis, s};

use super::{Posterior, Posteriors};
use crate::error::{Result, invalid, require};
use crate::names::find;
use crate::random::mix;
use crate::table::{Column, Schema};
use crate::text::short;

/// The independent scramblings, whose spread is the error of the integrals.
const BATCHES: usize = 8;
/// The queries of one of those, and the least and the most of its base points.
const QUERIES: usize = 12_000;
const POINTS: (usize, usize) = (128, 1024);
/// The samples that are drawn for a model that kept fewer.
const LEAST_SAMPLES: usize = 16;
/// How far a bound may lie beyond the training range, in widths of that range.
const MOST_BEYOND: f64 = 1.0;

/// One column's Sobol indices, from [`Posterior::sobol`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// let x = Array2::from_shape_fn((61, 2), |(i, k)| (i * (7 + 6 * k) % 61) as f64 / 60.0);
/// let model = Gp::default().fit(&x, &(&x.column(0) + 2.0 * &x.column(1)))?;
/// assert!((model.sobol([("column_1", 0.0..=1.0)])?[1].first - 0.8).abs() < 0.01);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SobolIndex {
    /// The column's name.
    pub input: String,
    /// The share of the variance that it causes alone.
    pub first: f64,
    /// The std of that share.
    pub first_std: f64,
    /// The share that it causes alone or with others.
    pub total: f64,
    /// The std of that share.
    pub total_std: f64,
}

/// The codes that a column is uniform between.
#[derive(Clone, Copy)]
struct Span {
    low: f64,
    high: f64,
}

impl Span {
    /// The code at this share of the way.
    fn at(self, column: &Column, share: f64) -> f64 {
        match () {
            _ if self.low == self.high => self.low,
            _ if column.levels().is_some() => (self.low + share * (self.high - self.low + 1.0)).floor(),
            _ if column.log => self.low * (self.high / self.low).powf(share),
            _ => self.low + share * (self.high - self.low),
        }
    }
}

/// Each column's span: the given one, all its levels, the best fidelity, or else its range in training.
fn spans(targets: &[Posterior], schema: &Schema, bounds: Vec<(String, RangeInclusive<f64>)>) -> Result<Vec<Span>> {
    let usual = |(column, inputs): (&Column, std::ops::Range<usize>)| match (column.when_absent, column.levels()) {
        (Some(code), _) => Span { low: code, high: code },
        (_, Some(levels)) => Span { low: 0.0, high: levels.names.len() as f64 - 1.0 },
        _ => {
            let ranges = targets.iter().map(|target| target.range_of(inputs.start));
            let [low, high] = ranges.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).expect("one target at least");
            Span { low, high }
        }
    };
    let mut spans = Vec::from_iter(schema.columns.iter().zip(schema.places()).map(usual));
    let names = Vec::from_iter(schema.names().into_iter().map(String::from));
    for (name, range) in bounds {
        let (at, (low, high)) =
            (find(&names, &name).map_err(|reason| invalid!("among the bounds, {reason}"))?, range.into_inner());
        let column = &schema.columns[at];
        require!(
            low <= high && (high - low).is_finite() && (low > 0.0 || !column.log),
            "the bounds of '{name}' must be finite, in order, and on a log scale positive, not {low} and {high}"
        );
        let is_level = |count: usize| low.fract() == 0.0 && (0.0..count as f64).contains(&low);
        require!(
            column.levels().is_none_or(|levels| low == high && is_level(levels.names.len())),
            "'{name}' is a category; hold it at one of its levels, or omit it to have them all"
        );
        let (seen, width) = (spans[at], spans[at].high - spans[at].low);
        let [least, most] = [-MOST_BEYOND, 1.0 + MOST_BEYOND].map(|share| seen.at(column, share));
        require!(
            column.levels().is_some() || width == 0.0 || (least <= low && high <= most),
            "the bounds of '{name}' reach far beyond its training range of {} to {}, where the model knows nothing; narrow them, or add runs there",
            short(seen.low),
            short(seen.high)
        );
        spans[at] = Span { low, high };
    }
    Ok(spans)
}

/// The rows of codes of one batch: two sets A and B of `points` each, and then for each varied column A with that column of B.
fn design(schema: &Schema, spans: &[Span], varied: &[usize], points: usize, seed: u64) -> Vec<f64> {
    let share = |point: usize, axis: usize| {
        let (set, dimension) = (axis as u32 / sobol_burley::NUM_DIMENSIONS, axis as u32 % sobol_burley::NUM_DIMENSIONS);
        f64::from(sobol_burley::sample(point as u32, dimension, mix(seed, set.into()) as u32))
    };
    let code = |set: usize, point: usize, at: usize| {
        let Ok(axis) = varied.binary_search(&at) else { return spans[at].low };
        spans[at].at(&schema.columns[at], share(point, 2 * axis + usize::from(set == 1 || set == 2 + axis)))
    };
    let rows = (0..2 + varied.len()).flat_map(|set| (0..points).map(move |point| (set, point)));
    rows.flat_map(|(set, point)| (0..spans.len()).map(move |at| code(set, point, at))).collect()
}

/// From the samples' values on a design: for each varied column and each sample, the variance that it causes alone and in all,
/// and the whole variance.
fn variances(values: &ArrayRef2<f64>, points: usize) -> Array3<f64> {
    let both = values.slice(s![..2 * points, ..]);
    let (centred, whole) =
        (&values.view() - &both.mean_axis(Axis(0)).expect("some points"), both.var_axis(Axis(0), 0.0));
    let sets = Vec::from_iter(centred.axis_chunks_iter(Axis(0), points));
    let mut out = Array3::zeros((sets.len() - 2, 3, values.ncols()));
    for (mut out, picked) in out.outer_iter_mut().zip(&sets[2..]) {
        let change = picked - &sets[0];
        out.row_mut(0).assign(&((&change * &sets[1]).sum_axis(Axis(0)) / points as f64));
        out.row_mut(1).assign(&(change.pow2().sum_axis(Axis(0)) / (2 * points) as f64));
        out.row_mut(2).assign(&whole);
    }
    out
}

/// One index and its std, from each batch's [`variances`]. `kind` is 0 for the first order and 1 for the total.
fn index(batches: &[Array3<f64>], axis: usize, kind: usize) -> (f64, f64) {
    let of = |kind: usize| {
        Array2::from_shape_fn((batches.len(), batches[0].dim().2), |(batch, sample)| {
            batches[batch][(axis, kind, sample)]
        })
    };
    let (caused, whole) = (of(kind), of(2).mapv(|variance| variance.max(f64::MIN_POSITIVE)));
    let of_samples = caused.sum_axis(Axis(0)) / whole.sum_axis(Axis(0));
    let of_batches = (caused / whole).mean_axis(Axis(1)).expect("some samples");
    let std = (of_samples.var(1.0) + of_batches.var(1.0) / batches.len() as f64).sqrt();
    (of_samples.mean().unwrap_or(0.0).clamp(0.0, 1.0), std)
}

fn sobol(targets: &[Posterior], bounds: Vec<(String, RangeInclusive<f64>)>) -> Result<Vec<Vec<SobolIndex>>> {
    let first = &targets[0];
    first.model.require_gradients("has no box for Sobol's indices; use the importances")?;
    let schema = first.schema()?;
    let spans = spans(targets, &schema, bounds)?;
    let varied = Vec::from_iter((0..spans.len()).filter(|&at| spans[at].low < spans[at].high));
    require!(!varied.is_empty(), "every input is held, so nothing varies; give one a range");
    let points = 1 << (QUERIES / (2 + varied.len())).clamp(POINTS.0, POINTS.1).ilog2();
    let samples = |target: &Posterior| match target.samples() {
        own if own.len() >= LEAST_SAMPLES => Ok(own),
        _ => target.draw_samples(LEAST_SAMPLES, 0),
    };
    let samples: Vec<_> = targets.iter().map(samples).collect::<Result<_>>()?;
    let mut found = vec![Vec::new(); targets.len()];
    for batch in 0..BATCHES {
        let x = schema.expand(design(&schema, &spans, &varied, points, mix(first.model.seed, batch as u64)))?;
        for (found, samples) in found.iter_mut().zip(&samples) {
            found.push(variances(&samples.evaluate(&x)?, points));
        }
    }
    let of_target = |batches: Vec<Array3<f64>>| {
        let of_column = |(axis, &at): (usize, &usize)| {
            let [(first, first_std), (total, total_std)] = [0, 1].map(|kind| index(&batches, axis, kind));
            SobolIndex { input: schema.columns[at].name.clone(), first: first.min(total), first_std, total, total_std }
        };
        varied.iter().enumerate().map(of_column).collect()
    };
    Ok(found.into_iter().map(of_target).collect())
}

fn owned<S: Into<String>>(
    bounds: impl IntoIterator<Item = (S, RangeInclusive<f64>)>,
) -> Vec<(String, RangeInclusive<f64>)> {
    bounds.into_iter().map(|(name, range)| (name.into(), range)).collect()
}

impl Posterior {
    /// The Sobol indices of each column that varies, in the order of the fit. They are the means over the posterior's samples, and
    /// their stds hold both the model's uncertainty and that of the integrals.
    ///
    /// The columns are independent and uniform, on a log scale in their logarithm. One without bounds spans its training range or
    /// all its levels, and a fidelity is held at the best. Equal bounds hold a column, which for a category are its level's number from 0.
    pub fn sobol<'a>(
        &self,
        bounds: impl IntoIterator<Item = (&'a str, RangeInclusive<f64>)>,
    ) -> Result<Vec<SobolIndex>> {
        Ok(sobol(std::slice::from_ref(self), owned(bounds))?.swap_remove(0))
    }
}

impl Posteriors {
    /// [`Posterior::sobol`] for each target, over the same box.
    pub fn sobol<'a>(
        &self,
        bounds: impl IntoIterator<Item = (&'a str, RangeInclusive<f64>)>,
    ) -> Result<Vec<Vec<SobolIndex>>> {
        sobol(&self.targets, owned(bounds))
    }
}
