//! The product with hundreds of columns, as sites by times need. Vectors then run along the columns, and not the few states.

use ndarray::{Array2, ArrayRef2};
use pulp::Arch;

use super::Sequence;
use super::states::States;
use super::step::Direction::{Backward, Forward};
use super::step::Step;
use crate::simd::vectorised;

#[inline(always)]
fn add_scaled(out: &mut [f64], scale: f64, values: &[f64]) {
    if scale != 0.0 {
        out.iter_mut().zip(values).for_each(|(out, value)| *out += scale * value);
    }
}

impl Sequence {
    /// K times the columns, at the caller's rows from `first` on. Rows beyond those of the weights have none.
    pub fn wide_product(&self, weights: &ArrayRef2<f64>, first: usize) -> Array2<f64> {
        let (states, width, n) = (self.model.states, weights.ncols(), self.len());
        let mut out = Array2::zeros((n - first, width));
        let flat = out.as_slice_mut().expect("a new array");
        let mut step = Step::new(&self.model);
        let mut transition = States::zeros(states, states);
        for direction in [Forward, Backward] {
            let [mut sums, mut moved] = [(); 2].map(|()| vec![0.0; states * width]);
            for i in (0..n).map(|i| if direction == Forward { i } else { n - 1 - i }) {
                step.span(self.gap(if direction == Forward { i } else { i + 1 }));
                step.load(self.row(i));
                transition.fill(0.0);
                (0..states).for_each(|a| transition.row_mut(a)[a] = 1.0);
                step.apply(direction, &mut transition);
                let row = self.source(i);
                let weights =
                    (row < weights.nrows()).then(|| weights.row(row).to_slice().expect("rows are contiguous"));
                let out = row.checked_sub(first).map_or(&mut [][..], |row| &mut flat[row * width..][..width]);
                vectorised(
                    Arch::new(),
                    #[inline(always)]
                    || {
                        for (b, state) in moved.chunks_exact_mut(width).enumerate() {
                            state.fill(0.0);
                            for (a, earlier) in sums.chunks_exact(width).enumerate() {
                                add_scaled(state, transition.row(a)[b], earlier);
                            }
                            // A row's own entry counts on the way forward alone.
                            if direction == Forward {
                                add_scaled(state, step.v[b], weights.unwrap_or_default());
                                add_scaled(out, step.u[b], state);
                            } else {
                                add_scaled(out, step.v[b], state);
                                add_scaled(state, step.u[b], weights.unwrap_or_default());
                            }
                        }
                    },
                );
                std::mem::swap(&mut sums, &mut moved);
            }
        }
        out
    }
}
