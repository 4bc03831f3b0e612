//! The generators at one row, u and v, and the transition Φ over one gap.

use super::model::{MOST_ORDER, StateSpace, Term};
use super::states::States;

/// Whether a transition acts as Φ or as Φᵀ.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forward,
    Backward,
}

/// Φ is a diagonal `scale` for the terms of order 1, and a small matrix for each of the others.
pub(super) struct Step<'a> {
    model: &'a StateSpace,
    pub u: States,
    pub v: States,
    loadings: Vec<f64>,
    features: Vec<f64>,
    gap: f64,
    scale: States,
    is_scaled: bool,
    matrices: Vec<(&'a Term, Vec<f64>)>,
}

impl<'a> Step<'a> {
    pub fn new(model: &'a StateSpace) -> Self {
        let [mut u, mut v, mut scale] = [(); 3].map(|()| States::zeros(1, model.states));
        let loadings = model.loadings();
        model.terms.iter().for_each(|term| u[term.first] = 1.0);
        v.row_mut(0).copy_from_slice(&loadings);
        scale.fill(1.0);
        let mixing = model.terms.iter().filter(|term| term.order > 1);
        Self {
            model,
            u,
            v,
            loadings,
            features: vec![0.0; model.states],
            gap: f64::NAN,
            scale,
            is_scaled: model.terms.iter().any(|term| term.order == 1 && !term.dynamic.is_empty()),
            matrices: mixing.map(|term| (term, vec![0.0; term.order * term.order])).collect(),
        }
    }

    /// Sets u and v to those of a row with these coordinates.
    #[inline(always)]
    pub fn load(&mut self, row: &[f64]) {
        for term in self.model.terms.iter().filter(|term| !term.fixed.is_empty()) {
            let u = &mut self.u[term.first..][..term.copies];
            let (mut len, mut of_v) = (1, 1.0);
            u[0] = 1.0;
            for factor in term.fixed.iter().map(|&f| &self.model.factors[f]) {
                let size = factor.size();
                let features = &mut self.features[..size];
                of_v *= factor.features(row, features);
                for i in (0..len).rev() {
                    let slow = u[i];
                    u[i * size..][..size].iter_mut().zip(&*features).for_each(|(u, fast)| *u = slow * fast);
                }
                len *= size;
            }
            for first in (0..term.order).map(|run| term.first + run * len) {
                let each = self.v[first..][..len].iter_mut().zip(&self.loadings[first..]).zip(&*u);
                each.for_each(|((v, loading), u)| *v = of_v * loading * u);
            }
        }
    }

    /// Sets Φ to the transition over this gap.
    #[inline(always)]
    pub fn span(&mut self, gap: f64) {
        if gap == self.gap {
            return;
        }
        self.gap = gap;
        let factors = &self.model.factors;
        for term in self.model.terms.iter().filter(|term| term.order == 1 && !term.dynamic.is_empty()) {
            let decay = |&f: &usize| {
                let mut out = [0.0];
                factors[f].transition(gap, &mut out);
                out[0]
            };
            self.scale[term.states()].fill(term.dynamic.iter().map(decay).product());
        }
        for (term, matrix) in &mut self.matrices {
            if let [only] = term.dynamic[..] {
                factors[only].transition(gap, matrix);
                continue;
            }
            matrix.fill(1.0);
            for (f, stride) in self.model.axes(term).take(term.dynamic.len()) {
                let (mut small, size) = ([0.0; 9], factors[f].size());
                factors[f].transition(gap, &mut small);
                let place = |run: usize| run * term.copies / stride % size;
                for (i, row) in matrix.chunks_mut(term.order).enumerate() {
                    row.iter_mut().enumerate().for_each(|(j, entry)| *entry *= small[place(i) * size + place(j)]);
                }
            }
        }
    }

    /// Φ as a matrix, if the model has just these J ≤ 2 states.
    #[inline]
    pub fn matrix<const J: usize>(&self) -> [[f64; J]; J] {
        let entry = |i: usize, j: usize| match self.matrices.first() {
            Some((_, matrix)) => matrix[i * J + j],
            None if i == j => self.scale[i],
            None => 0.0,
        };
        std::array::from_fn(|i| std::array::from_fn(|j| entry(i, j)))
    }

    /// Multiplies each vector of a stack by Φ or Φᵀ.
    #[inline]
    pub fn apply(&self, direction: Direction, vectors: &mut States) {
        let stride = vectors.stride;
        for (term, matrix) in &self.matrices {
            mix(matrix, term.order, direction, vectors.chunks_exact_mut(stride).map(|row| &mut row[term.states()]));
        }
        if self.is_scaled {
            for row in vectors.chunks_exact_mut(stride) {
                row.iter_mut().zip(self.scale.row(0)).for_each(|(entry, scale)| *entry *= scale);
            }
        }
    }

    /// Replaces a symmetric matrix M by ΦMΦᵀ or ΦᵀMΦ, and writes that times x to `out`.
    #[inline]
    pub fn carry(&self, direction: Direction, matrix: &mut States, x: &States, out: &mut States) {
        let stride = matrix.stride;
        for (term, small) in &self.matrices {
            let states = term.states();
            mix(small, term.order, direction, std::iter::once(&mut matrix[states.start * stride..states.end * stride]));
        }
        for (term, small) in &self.matrices {
            mix(small, term.order, direction, matrix.chunks_exact_mut(stride).map(|row| &mut row[term.states()]));
        }
        matrix.multiply(self.is_scaled.then_some(&self.scale), x, out);
    }
}

/// Each slice is `order` runs of one length. They are multiplied, as rows, by a small matrix or by its transpose.
#[inline]
fn mix<'s>(matrix: &[f64], order: usize, direction: Direction, slices: impl Iterator<Item = &'s mut [f64]>) {
    let at = |i: usize, j: usize| matrix[if direction == Direction::Forward { i * order + j } else { j * order + i }];
    if order == 2 {
        let [a, b, c, d] = [at(0, 0), at(0, 1), at(1, 0), at(1, 1)];
        let turn = |x: &mut f64, y: &mut f64| (*x, *y) = (a * *x + b * *y, c * *x + d * *y);
        for slice in slices {
            if let [x, y] = slice {
                turn(x, y);
            } else {
                let (first, second) = slice.split_at_mut(slice.len() / 2);
                first.iter_mut().zip(second).for_each(|(x, y)| turn(x, y));
            }
        }
    } else if order == 3 {
        let rows = [0, 1, 2].map(|i| [0, 1, 2].map(|j| at(i, j)));
        for slice in slices {
            let (first, rest) = slice.split_at_mut(slice.len() / 3);
            let (second, third) = rest.split_at_mut(first.len());
            for ((x, y), z) in first.iter_mut().zip(second).zip(third) {
                let times = |[a, b, c]: [f64; 3]| a * *x + b * *y + c * *z;
                (*x, *y, *z) = (times(rows[0]), times(rows[1]), times(rows[2]));
            }
        }
    } else {
        let mut old = [0.0; MOST_ORDER];
        for slice in slices {
            let len = slice.len() / order;
            for k in 0..len {
                (0..order).for_each(|j| old[j] = slice[j * len + k]);
                (0..order).for_each(|i| slice[i * len + k] = (0..order).map(|j| at(i, j) * old[j]).sum());
            }
        }
    }
}
