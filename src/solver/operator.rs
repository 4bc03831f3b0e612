//! Multiplying by A = K + diag(λ).

use ndarray::{Array2, ArrayRef2, s};

use super::kronecker::Kronecker;
use super::stopping::passes::{Halt, PassCounter};
use crate::backend;
use crate::backend::{Backend, Engine, Matrix, Term};
use crate::error::{Error, Result};
use crate::points::{Points, ranges};
use crate::tree::Tree;

/// Multiply-adds between two updates of the pass counter: under a second of a CPU's work.
const RUN: usize = 1 << 35;

pub(super) trait Operator {
    /// out −= A · values. The work is added to `counter`. Only cancellation interrupts it.
    fn subtract_image(
        &self,
        values: &ArrayRef2<f64>,
        out: &mut ArrayRef2<f64>,
        counter: &mut PassCounter<'_>,
    ) -> Result<()>;

    /// K(points, X) · values.
    fn at(&self, points: &Points, values: &ArrayRef2<f64>) -> Result<Array2<f64>>;
}

/// The product by the fast multipole tree. A product counts as one pass.
pub(super) struct Hierarchical<'a> {
    pub engine: &'a Engine,
    pub tree: &'a Tree,
    pub matrix: Matrix<'a>,
}

impl Operator for Hierarchical<'_> {
    fn subtract_image(
        &self,
        values: &ArrayRef2<f64>,
        out: &mut ArrayRef2<f64>,
        counter: &mut PassCounter<'_>,
    ) -> Result<()> {
        let mut unseen = 0;
        self.tree.multiply(self.engine, values, &mut |rows, sums| {
            for (&row, sums) in rows.iter().zip(sums.rows()) {
                out.row_mut(row as usize).iter_mut().zip(sums).for_each(|(out, sum)| *out -= sum);
            }
            unseen += rows.len();
            if rows.is_empty() || unseen >= 1 << 14 {
                unseen = 0;
                counter.check_cancelled()?;
            }
            Ok(())
        })?;
        self.matrix.add_noise(out, -1.0, values);
        counter.spend(1.0).map(drop)
    }

    fn at(&self, points: &Points, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        self.tree.once(self.engine, points, Term::kernel(self.matrix.points, values))
    }
}

/// The product on sites by times, in f64. It counts as one pass.
pub(super) struct Gridded<'a> {
    pub engine: &'a Engine,
    pub kronecker: &'a Kronecker,
    pub matrix: Matrix<'a>,
}

impl Operator for Gridded<'_> {
    fn subtract_image(
        &self,
        values: &ArrayRef2<f64>,
        out: &mut ArrayRef2<f64>,
        counter: &mut PassCounter<'_>,
    ) -> Result<()> {
        self.kronecker.add_image(self.engine, (-1.0, values), out, &mut || counter.check_cancelled())?;
        self.matrix.add_noise(out, -1.0, values);
        counter.spend(1.0).map(drop)
    }

    fn at(&self, points: &Points, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        self.kronecker.at(self.engine, points, values)
    }
}

/// The direct product over every pair of rows, on a device. It counts as one pass.
pub(super) struct Direct<'a> {
    pub backend: &'a dyn Backend,
    pub matrix: Matrix<'a>,
}

impl Operator for Direct<'_> {
    fn subtract_image(
        &self,
        values: &ArrayRef2<f64>,
        out: &mut ArrayRef2<f64>,
        counter: &mut PassCounter<'_>,
    ) -> Result<()> {
        let Matrix { space, points, .. } = self.matrix;
        let mut field = self.backend.field(space, points, values.ncols())?;
        field.write(out)?;
        let sources = RUN / (points.len() * (values.ncols() + 15));
        for rows in ranges(points.len(), 1024 * (sources / 1024).clamp(1, 16)) {
            field.add(Term::kernel(&points.slice(rows.clone()), &values.slice(s![rows.clone(), ..])), -1.0)?;
            counter.spend(rows.len() as f64 / points.len() as f64)?;
            if counter.halt == Some(Halt::Cancelled) {
                return Err(Error::Cancelled);
            }
        }
        field.read(out)?;
        self.matrix.add_noise(out, -1.0, values);
        Ok(())
    }

    fn at(&self, points: &Points, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        backend::product(self.backend, self.matrix.space.covariance, points, Term::kernel(self.matrix.points, values))
    }
}
