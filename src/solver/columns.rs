//! Which right-hand sides are which. Outputs come first, and the zero-mean parts of samples follow.

use std::ops::Range;

use ndarray::{ArrayRef2, ArrayView2, ArrayViewMut2, s};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Columns {
    pub outputs: usize,
    pub draws: usize,
}

impl Columns {
    /// Columns that each need full accuracy.
    pub fn of_outputs(outputs: usize) -> Self {
        Self { outputs, draws: 0 }
    }

    /// The columns of a model: one for its mean, and one for each sample.
    pub fn of_model(draws: usize) -> Self {
        Self { outputs: 1, draws }
    }

    pub fn len(self) -> usize {
        self.outputs + self.draws
    }

    pub fn draw_range(self) -> Range<usize> {
        self.outputs..self.len()
    }

    pub fn is_draw(self, column: usize) -> bool {
        self.draw_range().contains(&column)
    }

    pub fn outputs_of(self, matrix: &ArrayRef2<f64>) -> ArrayView2<'_, f64> {
        matrix.slice(s![.., ..self.outputs])
    }

    pub fn outputs_mut(self, matrix: &mut ArrayRef2<f64>) -> ArrayViewMut2<'_, f64> {
        matrix.slice_mut(s![.., ..self.outputs])
    }

    pub fn draws_of(self, matrix: &ArrayRef2<f64>) -> ArrayView2<'_, f64> {
        matrix.slice(s![.., self.draw_range()])
    }
}
