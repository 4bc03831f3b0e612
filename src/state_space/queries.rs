//! Sums k(x, X) w and variances at new points. A query is slotted in among the rows by its time, and only the segment
//! around it is swept again, so its cost does not grow with the number of rows.

use ndarray::{Array2, ArrayRef2};
use rayon::prelude::*;

use super::filter::Smoother;
use super::states::{States, add_scaled, dot};
use super::step::Direction::{Backward, Forward};
use super::step::Step;
use super::{Filter, Sequence};

/// What the rows before and after each segment add to a sum over some weights: Σ Φ vⱼ wⱼ and Σ Φᵀuⱼ wⱼ.
pub(crate) struct Sums {
    earlier: Vec<States>,
    later: Vec<States>,
    columns: usize,
}

/// A query's place: the number of rows that are not after it, and the times from the last of those and to the next.
struct Slot {
    query: usize,
    place: usize,
    gaps: [f64; 2],
}

impl Sequence {
    /// Adds row `i` to each column's sum over the rows before it.
    #[inline]
    pub(super) fn add_earlier(&self, step: &mut Step<'_>, i: usize, weights: &ArrayRef2<f64>, sums: &mut States) {
        step.span(self.gap(i));
        step.load(self.row(i));
        step.apply(Forward, sums);
        (0..weights.ncols()).for_each(|c| add_scaled(sums.row_mut(c), weights[(self.source(i), c)], &step.v));
    }

    /// Adds row `i` to each column's sum over the rows after it.
    #[inline]
    fn add_later(&self, step: &mut Step<'_>, i: usize, weights: &ArrayRef2<f64>, sums: &mut States) {
        step.span(self.gap(i + 1));
        step.load(self.row(i));
        step.apply(Backward, sums);
        (0..weights.ncols()).for_each(|c| add_scaled(sums.row_mut(c), weights[(self.source(i), c)], &step.u));
    }

    /// The sums over the rows before each segment.
    pub(super) fn earlier_sums(&self, weights: &ArrayRef2<f64>) -> Vec<States> {
        let mut step = Step::new(&self.model);
        let mut kept = vec![States::zeros(weights.ncols(), self.model.states)];
        for segment in 0..self.segments() - 1 {
            let mut sums = kept[segment].clone();
            self.segment(segment).for_each(|i| self.add_earlier(&mut step, i, weights, &mut sums));
            kept.push(sums);
        }
        kept
    }

    /// Prepares [`Self::values`] for these weights.
    pub fn sums(&self, weights: &ArrayRef2<f64>) -> Sums {
        let mut step = Step::new(&self.model);
        let mut later = vec![States::zeros(weights.ncols(), self.model.states)];
        for segment in (1..self.segments()).rev() {
            let mut sums = later[later.len() - 1].clone();
            self.segment(segment).rev().for_each(|i| self.add_later(&mut step, i, weights, &mut sums));
            later.push(sums);
        }
        later.reverse();
        Sums { earlier: self.earlier_sums(weights), later, columns: weights.ncols() }
    }

    /// K times the columns.
    pub fn product(&self, weights: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros(weights.dim());
        let mut step = Step::new(&self.model);
        let mut sums = States::zeros(weights.ncols(), self.model.states);
        for i in 0..self.len() {
            self.add_earlier(&mut step, i, weights, &mut sums);
            (0..weights.ncols()).for_each(|c| out[(self.source(i), c)] = dot(sums.row(c), &step.u));
        }
        sums.fill(0.0);
        for i in (0..self.len()).rev() {
            step.span(self.gap(i + 1));
            step.load(self.row(i));
            step.apply(Backward, &mut sums);
            for c in 0..weights.ncols() {
                out[(self.source(i), c)] += dot(sums.row(c), &step.v);
                add_scaled(sums.row_mut(c), weights[(self.source(i), c)], &step.u);
            }
        }
        out
    }

    /// Calls `work` on each segment that has queries, with their slots in order, and gathers its rows of `width` results.
    fn by_segment(
        &self,
        queries: &ArrayRef2<f64>,
        width: usize,
        work: impl Fn(usize, &[Slot]) -> Vec<f64> + Sync,
    ) -> Array2<f64> {
        let slot = |query: usize| {
            let time = self.model.time.map_or(0.0, |k| queries[(query, k)]);
            let (mut place, mut end) = (0, self.len());
            while place < end {
                let middle = place.midpoint(end);
                (place, end) = if self.time(middle) <= time { (middle + 1, end) } else { (place, middle) };
            }
            let since = if place > 0 { time - self.time(place - 1) } else { 0.0 };
            Slot { query, place, gaps: [since, if place < self.len() { self.time(place) - time } else { 0.0 }] }
        };
        let mut slots = Vec::from_iter((0..queries.nrows()).map(slot));
        slots.sort_by_key(|slot| slot.place);
        let length = self.model.segment();
        let groups = slots.chunk_by(|a, b| a.place / length == b.place / length);
        let groups = Vec::from_iter(groups.flat_map(|group| group.chunks(32 * length)));
        let found: Vec<Vec<f64>> = groups.par_iter().map(|group| work(group[0].place / length, group)).collect();
        let mut out = Array2::zeros((queries.nrows(), width));
        for (slot, values) in slots.iter().zip(found.iter().flat_map(|values| values.chunks(width))) {
            out.row_mut(slot.query).assign(&ndarray::aview1(values));
        }
        out
    }

    /// K(queries, X) times the weights that `sums` is of.
    pub fn values(&self, sums: &Sums, weights: &ArrayRef2<f64>, queries: &ArrayRef2<f64>) -> Array2<f64> {
        let (width, queries) = (sums.columns, queries.as_standard_layout());
        self.by_segment(&queries, width, |segment, slots| {
            let mut out = vec![0.0; slots.len() * width];
            let mut step = Step::new(&self.model);
            let mut moved = States::zeros(1, self.model.states);
            let mut add = |step: &mut Step<'_>, slot: &Slot, direction, sums: &States, out: &mut [f64]| {
                step.load(queries.row(slot.query).as_slice().expect("in standard layout"));
                step.span(slot.gaps[usize::from(direction == Forward)]);
                moved.copy_from_slice(if direction == Forward { &step.v } else { &step.u });
                step.apply(direction, &mut moved);
                out.iter_mut().enumerate().for_each(|(c, out)| *out += dot(sums.row(c), &moved));
            };
            let (mut so_far, mut next) = (sums.earlier[segment].clone(), self.segment(segment).start);
            for (slot, out) in slots.iter().zip(out.chunks_mut(width)) {
                (next..slot.place).for_each(|i| self.add_earlier(&mut step, i, weights, &mut so_far));
                next = slot.place;
                add(&mut step, slot, Backward, &so_far, out);
            }
            (so_far, next) = (sums.later[segment].clone(), self.segment(segment).end);
            for (slot, out) in slots.iter().zip(out.chunks_mut(width)).rev() {
                (slot.place..next).rev().for_each(|i| self.add_later(&mut step, i, weights, &mut so_far));
                next = slot.place;
                add(&mut step, slot, Forward, &so_far, out);
            }
            out
        })
    }
}

impl Filter {
    /// kᵀA⁻¹k at each query: uᵀSu from the rows before it, and then (v − Su)ᵀ N (v − Su) from those after it.
    pub fn explained(&self, queries: &ArrayRef2<f64>) -> Vec<f64> {
        let (sequence, states) = (&self.sequence, self.sequence.model.states);
        let (information, queries) = (&self.backward().0, queries.as_standard_layout());
        let found = sequence.by_segment(&queries, 1, |segment, slots| {
            let mut step = Step::new(&sequence.model);
            let mut work = [(); 2].map(|()| States::zeros(1, states));
            let (mut explained, mut next) = (self.explained[segment].clone(), sequence.segment(segment).start);
            let mut from_earlier = |slot: &Slot| {
                (next..slot.place).for_each(|i| self.explain(&mut step, i, &mut explained, &mut work));
                next = slot.place;
                step.load(queries.row(slot.query).as_slice().expect("in standard layout"));
                step.span(slot.gaps[0]);
                let (moved, mut left) = (&mut work[0], States::zeros(1, states));
                moved.copy_from_slice(&step.u);
                step.apply(Backward, moved);
                explained.multiply(None, moved, &mut left);
                let variance = dot(moved, &left);
                step.apply(Forward, &mut left);
                left.iter_mut().zip(step.v.iter()).for_each(|(left, v)| *left = v - *left);
                step.span(slot.gaps[1]);
                step.apply(Forward, &mut left);
                (variance, left)
            };
            let (mut out, left): (Vec<f64>, Vec<States>) = slots.iter().map(&mut from_earlier).unzip();
            let mut smoother = Smoother::new(information[segment].clone(), states);
            next = sequence.segment(segment).end;
            for ((slot, left), out) in slots.iter().zip(&left).zip(&mut out).rev() {
                for i in (slot.place..next).rev() {
                    let precision = smoother.reach(self, &mut step, i);
                    smoother.absorb(&step, precision);
                }
                next = slot.place;
                smoother.information.multiply(None, left, &mut work[0]);
                *out += dot(left, &work[0]);
            }
            out
        });
        found.into_iter().collect()
    }
}
