//! The factorisation A = K + diag(λ) = L D Lᵀ, where Lᵢⱼ = uᵢᵀ Φ wⱼ below the diagonal.
//!
//! Forward, S is the states' covariance that the rows so far explain: dᵢ = λᵢ + uᵢᵀ(vᵢ − S uᵢ), wᵢ = (vᵢ − S uᵢ)/dᵢ, and
//! S gains dᵢ wᵢ wᵢᵀ. Backward, N = Σ Φᵀuⱼ (A⁻¹)ⱼₖ uₖᵀΦ over the later rows, and (A⁻¹)ᵢᵢ = 1/dᵢ + wᵢᵀ N wᵢ.

use std::array::from_fn;
use std::sync::OnceLock;

use ndarray::{Array2, ArrayRef2};

use super::states::{States, add_scaled, dot};
use super::step::Direction::{Backward, Forward};
use super::step::Step;
use super::{Sequence, StateSpace};

pub(crate) struct Filter {
    pub sequence: Sequence,
    /// D and the gains w, in order of time.
    pivots: Vec<f64>,
    gains: Vec<f64>,
    /// S before each segment.
    pub(super) explained: Vec<States>,
    /// N after each segment, and A⁻¹'s diagonal, once they are asked for.
    backward: OnceLock<(Vec<States>, Vec<f64>)>,
}

/// Σ log d. Eight pivots multiply without overflow, which saves most of the logarithms.
pub(crate) fn log_determinant(pivots: &[f64]) -> f64 {
    pivots.chunks(8).map(|some| some.iter().product::<f64>().ln()).sum()
}

/// Replaces one row of some columns by its innovations, and updates each column's mean of the states.
#[inline]
fn innovate(step: &Step<'_>, gain: &[f64], means: &mut States, values: &mut [f64]) {
    step.apply(Forward, means);
    for (c, value) in values.iter_mut().enumerate() {
        *value -= dot(means.row(c), &step.u);
        add_scaled(means.row_mut(c), *value, gain);
    }
}

impl Sequence {
    /// Filters the columns into L⁻¹ times them. `visit` gets each row's number in time, the variance of its function
    /// value given the rows before it, its gain, and S after it.
    #[inline]
    fn sweep(&self, noise: &[f64], columns: &mut Array2<f64>, mut visit: impl FnMut(usize, f64, &[f64], &States)) {
        let (states, width) = (self.model.states, columns.ncols());
        let columns = columns.as_slice_mut().expect("in standard layout");
        let mut step = Step::new(&self.model);
        let (mut explained, mut means) = (States::zeros(states, states), States::zeros(width, states));
        let [mut left, mut gain] = [(); 2].map(|()| States::zeros(1, states));
        for i in 0..self.len() {
            let row = self.source(i);
            step.span(self.gap(i));
            step.load(self.row(i));
            step.carry(Forward, &mut explained, &step.u, &mut left);
            left.row_mut(0).iter_mut().zip(step.v.row(0)).for_each(|(left, v)| *left = v - *left);
            let latent = dot(left.row(0), &step.u).max(0.0);
            let precision = (latent + noise[row]).recip();
            gain.row_mut(0).iter_mut().zip(left.row(0)).for_each(|(gain, left)| *gain = left * precision);
            explained.add_outer([(&left, &gain)]);
            innovate(&step, gain.row(0), &mut means, &mut columns[row * width..][..width]);
            visit(i, latent, gain.row(0), &explained);
        }
    }

    /// [`Self::sweep`] of one column under one or two states. Each row then waits on the last one's few operations, and
    /// keeping those in registers halves the time.
    fn short_sweep<const J: usize>(&self, noise: &[f64], column: &mut [f64], latent: &mut [f64]) {
        let times = |a: &[f64; J], b: &[f64; J]| (1..J).fold(a[0] * b[0], |sum, k| sum + a[k] * b[k]);
        let mut step = Step::new(&self.model);
        let (mut explained, mut mean) = ([[0.0; J]; J], [0.0; J]);
        for i in 0..self.len() {
            let row = self.source(i);
            step.span(self.gap(i));
            step.load(self.row(i));
            let (transition, u): (_, [f64; J]) = (step.matrix::<J>(), from_fn(|a| step.u[a]));
            let half: [[f64; J]; J] = from_fn(|a| from_fn(|b| times(&transition[a], &explained[b])));
            let carried: [[f64; J]; J] = from_fn(|a| from_fn(|b| times(&half[a], &transition[b])));
            let left: [f64; J] = from_fn(|a| step.v[a] - times(&carried[a], &u));
            let predicted: [f64; J] = from_fn(|a| times(&transition[a], &mean));
            latent[row] = times(&left, &u).max(0.0);
            column[row] -= times(&predicted, &u);
            let precision = (latent[row] + noise[row]).recip();
            explained = from_fn(|a| from_fn(|b| carried[a][b] + left[a] * left[b] * precision));
            mean = from_fn(|a| predicted[a] + left[a] * column[row] * precision);
        }
    }

    /// Replaces each entry of the columns by its error when predicted from the earlier rows, and returns the variance
    /// of each row's function value given those. Nothing else is kept.
    pub fn innovations(&self, noise: &[f64], columns: &mut Array2<f64>) -> Vec<f64> {
        let mut latent = vec![0.0; self.len()];
        match (self.model.states, columns.ncols(), columns.as_slice_mut()) {
            (1, 1, Some(column)) => self.short_sweep::<1>(noise, column, &mut latent),
            (2, 1, Some(column)) => self.short_sweep::<2>(noise, column, &mut latent),
            _ => self.sweep(noise, columns, |i, variance, _, _| latent[self.source(i)] = variance),
        }
        latent
    }
}

/// The backward sweep of N, from some row down.
pub(super) struct Smoother {
    /// N over the rows after the present one.
    pub information: States,
    pub gain: States,
    /// N w, whose negative is Σ Φᵀuⱼ (A⁻¹)ⱼᵢ over the later rows j.
    pub pull: States,
}

impl Smoother {
    pub fn new(information: States, states: usize) -> Self {
        Self { information, gain: States::zeros(1, states), pull: States::zeros(1, states) }
    }

    /// Moves N from row i + 1 to row i, loads that row, and returns (A⁻¹)ᵢᵢ.
    #[inline]
    pub fn reach(&mut self, filter: &Filter, step: &mut Step<'_>, i: usize) -> f64 {
        step.span(filter.sequence.gap(i + 1));
        step.load(filter.sequence.row(i));
        self.gain.row_mut(0).copy_from_slice(filter.gain(i));
        step.carry(Backward, &mut self.information, &self.gain, &mut self.pull);
        filter.pivots[i].recip() + dot(filter.gain(i), &self.pull)
    }

    /// Adds the row that has been reached to N.
    #[inline]
    pub fn absorb(&mut self, step: &Step<'_>, precision: f64) {
        self.pull.row_mut(0).iter_mut().zip(step.u.row(0)).for_each(|(pull, u)| *pull = 0.5 * precision * u - *pull);
        self.information.add_outer([(&step.u, &self.pull), (&self.pull, &step.u)]);
    }
}

impl Filter {
    /// The numbers that a filter of this many rows holds.
    pub fn values(rows: usize, model: &StateSpace) -> f64 {
        let states = model.states;
        rows as f64 * (3 + states + 2 * states * states.next_multiple_of(8) / model.segment()) as f64
    }

    /// Factors A, and replaces the columns by L⁻¹ times them.
    pub fn new(sequence: Sequence, noise: &[f64], columns: &mut Array2<f64>) -> Self {
        let (n, states) = (sequence.len(), sequence.model.states);
        let (mut pivots, mut gains) = (Vec::with_capacity(n), Vec::with_capacity(n * states));
        let mut explained = vec![States::zeros(states, states)];
        sequence.sweep(noise, columns, |i, latent, gain, so_far| {
            pivots.push(latent + noise[sequence.source(i)]);
            gains.extend_from_slice(gain);
            if (i + 1) % sequence.model.segment() == 0 {
                explained.push(so_far.clone());
            }
        });
        Self { sequence, pivots, gains, explained, backward: OnceLock::new() }
    }

    #[inline]
    pub(super) fn gain(&self, i: usize) -> &[f64] {
        let states = self.sequence.model.states;
        &self.gains[i * states..][..states]
    }

    #[inline]
    pub(super) fn pivot(&self, i: usize) -> f64 {
        self.pivots[i]
    }

    pub fn log_determinant(&self) -> f64 {
        log_determinant(&self.pivots)
    }

    /// Repeats the forward sweep over row `i`: S after row i − 1 becomes S after row i.
    #[inline]
    pub(super) fn explain(
        &self,
        step: &mut Step<'_>,
        i: usize,
        explained: &mut States,
        [left, gain]: &mut [States; 2],
    ) {
        step.span(self.sequence.gap(i));
        gain.row_mut(0).copy_from_slice(self.gain(i));
        step.carry(Forward, explained, gain, left);
        left.row_mut(0).iter_mut().zip(gain.row(0)).for_each(|(left, gain)| *left = gain * self.pivots[i]);
        explained.add_outer([(left, gain)]);
    }

    /// L⁻¹ times the columns.
    pub fn innovations(&self, columns: &ArrayRef2<f64>) -> Array2<f64> {
        let (sequence, width) = (&self.sequence, columns.ncols());
        let mut out = columns.as_standard_layout().into_owned();
        let values = out.as_slice_mut().expect("a new array");
        let mut step = Step::new(&sequence.model);
        let mut means = States::zeros(width, sequence.model.states);
        for i in 0..sequence.len() {
            step.span(sequence.gap(i));
            step.load(sequence.row(i));
            innovate(&step, self.gain(i), &mut means, &mut values[sequence.source(i) * width..][..width]);
        }
        out
    }

    /// Turns L⁻¹B into D^−½ L⁻¹B, whose columns' products are BᵀA⁻¹B.
    pub fn whiten(&self, mut innovations: Array2<f64>) -> Array2<f64> {
        for (i, pivot) in self.pivots.iter().enumerate() {
            let scale = pivot.sqrt().recip();
            innovations.row_mut(self.sequence.source(i)).mapv_inplace(|value| value * scale);
        }
        innovations
    }

    /// Turns L⁻¹B into A⁻¹B.
    pub fn finish_solve(&self, mut innovations: Array2<f64>) -> Array2<f64> {
        let (sequence, width) = (&self.sequence, innovations.ncols());
        let values = innovations.as_slice_mut().expect("in standard layout");
        let mut step = Step::new(&sequence.model);
        let mut later = States::zeros(width, sequence.model.states);
        for i in (0..sequence.len()).rev() {
            step.span(sequence.gap(i + 1));
            step.load(sequence.row(i));
            step.apply(Backward, &mut later);
            for (c, value) in values[sequence.source(i) * width..][..width].iter_mut().enumerate() {
                *value = *value / self.pivots[i] - dot(self.gain(i), later.row(c));
                add_scaled(later.row_mut(c), *value, &step.u);
            }
        }
        innovations
    }

    /// A⁻¹ times the columns.
    pub fn solve(&self, columns: &ArrayRef2<f64>) -> Array2<f64> {
        self.finish_solve(self.innovations(columns))
    }

    pub(super) fn backward(&self) -> &(Vec<States>, Vec<f64>) {
        self.backward.get_or_init(|| {
            let (sequence, states) = (&self.sequence, self.sequence.model.states);
            let mut step = Step::new(&sequence.model);
            let mut smoother = Smoother::new(States::zeros(states, states), states);
            let (mut kept, mut diagonal) = (Vec::new(), vec![0.0; sequence.len()]);
            for segment in (0..sequence.segments()).rev() {
                kept.push(smoother.information.clone());
                for i in sequence.segment(segment).rev() {
                    let precision = smoother.reach(self, &mut step, i);
                    smoother.absorb(&step, precision);
                    diagonal[sequence.source(i)] = precision;
                }
            }
            kept.reverse();
            (kept, diagonal)
        })
    }

    /// The diagonal of A⁻¹.
    pub fn inverse_diagonal(&self) -> &[f64] {
        &self.backward().1
    }
}
