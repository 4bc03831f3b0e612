//! The steps of one sweep, where the host sees each of them.

use ndarray::{Array2, ArrayRef1, ArrayRef2, ArrayView2, Axis, s};

use super::{Block, PROBING_VECTORS};
use crate::backend::{Matrix, Term, product};
use crate::error::Result;
use crate::points::{Points, place_rows};
use crate::report::Precision;

pub(in crate::backend) struct Steps<'a> {
    pub matrix: Matrix<'a>,
    precision: Precision,
    /// Each own row's step. The device's residual lacks λ times these until the sweep's end.
    change: Array2<f64>,
    shared: Vec<u32>,
    shared_points: Points,
    /// The sum of the shared rows' steps, of which the device knows nothing until the sweep's end.
    pending: Array2<f64>,
}

impl<'a> Steps<'a> {
    pub fn new(matrix: Matrix<'a>, precision: Precision, shared: &[u32], columns: usize) -> Self {
        Self {
            matrix,
            precision,
            change: Array2::zeros((matrix.len(), columns)),
            shared: shared.to_vec(),
            shared_points: matrix.points.select(shared),
            pending: Array2::zeros((shared.len(), columns)),
        }
    }

    pub fn columns(&self) -> usize {
        self.change.ncols()
    }

    pub fn rows(&self, block: &Block) -> Vec<u32> {
        block.all_rows(&self.shared)
    }

    pub fn pending(&self) -> Term<'_> {
        Term::kernel(&self.shared_points, &self.pending)
    }

    /// Subtracts the effect of the shared rows' pending steps from a block's residual, as read from the device.
    pub fn correct(&self, block: &Block, residual: &mut ArrayRef2<f64>) -> Result<()> {
        if self.shared.is_empty() {
            return Ok(());
        }
        let Matrix { space, points, host, .. } = self.matrix;
        let points = &points.select(&self.rows(block));
        *residual -= &*product(&*host.backend(self.precision), space.covariance, points, self.pending())?;
        for (mut row, &place) in residual.rows_mut().into_iter().zip(&block.shared) {
            let noise = self.matrix.noise[self.shared[place as usize] as usize];
            row.scaled_add(-noise, &self.pending.row(place as usize));
        }
        Ok(())
    }

    /// Records a block's step, and gives the part of it on the own rows.
    pub fn add<'s>(&mut self, block: &Block, step: &'s ArrayRef2<f64>) -> ArrayView2<'s, f64> {
        let (shared, unshared) = step.view().split_at(Axis(0), block.shared.len());
        for (row, &place) in shared.rows().into_iter().zip(&block.shared) {
            self.pending.row_mut(place as usize).scaled_add(1.0, &row);
        }
        place_rows(&unshared, &block.rows, &mut self.change);
        unshared
    }

    /// [`Descent::gains`](super::Descent::gains) of one block, from its residual as the device has it.
    pub fn gains(&self, block: &Block, residual: ArrayView2<'_, f64>, importance: &ArrayRef1<f64>) -> Result<Vec<f64>> {
        let factor = self.matrix.factor(&self.rows(block))?;
        let columns = residual.ncols();
        let mark = |(row, column): (usize, usize)| f64::from(column == columns + row % PROBING_VECTORS);
        let mut solved = Array2::from_shape_fn((residual.nrows(), columns + PROBING_VECTORS), mark);
        let mut step = solved.slice_mut(s![.., ..columns]);
        step.assign(&residual);
        self.correct(block, &mut step)?;
        factor.whiten(&mut step);
        factor.whiten_transposed(&mut solved);
        let squares = solved.slice(s![block.shared.len().., ..]).pow2();
        let (steps, probed) = squares.view().split_at(Axis(1), columns);
        Ok((steps.dot(importance) / probed.sum_axis(Axis(1))).to_vec())
    }

    /// The step of every row.
    pub fn into_all(mut self) -> Array2<f64> {
        place_rows(&self.pending, &self.shared, &mut self.change);
        self.change
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Host;
    use crate::kernel::{Covariance, Profile};
    use crate::random::{Stream, normal};

    /// With up to 16 rows, probing gives the diagonal exactly.
    #[test]
    fn a_gain_is_what_the_objective_loses_without_that_row() {
        let generator = &mut Stream::Check.generator(0, 0);
        let points = &Points::from(Array2::from_shape_simple_fn((12, 2), || normal(generator)));
        let residual = Array2::from_shape_simple_fn((12, 2), || normal(generator));
        let matrix = Matrix::new(Covariance::Stationary(Profile::Matern52), points, &[0.05; 12], Host::Reference);
        let importance = ndarray::array![1.0, 3.0];
        let fall = |rows: &[u32]| {
            let mut whitened = crate::points::select_rows(&residual, rows);
            matrix.factor(rows).unwrap().whiten(&mut whitened);
            whitened.pow2().dot(&importance).sum()
        };
        let all = Vec::from_iter(0..12);
        let block = Block { shared: vec![0, 1, 2], rows: all[3..].to_vec() };
        let gains =
            Steps::new(matrix, Precision::F64, &all[..3], 2).gains(&block, residual.view(), &importance).unwrap();
        for (&row, gain) in block.rows.iter().zip(gains) {
            let others: Vec<u32> = all.iter().copied().filter(|&other| other != row).collect();
            assert!((fall(&all) - fall(&others) - gain).abs() < 1e-9 * fall(&all), "row {row}");
        }
    }
}
