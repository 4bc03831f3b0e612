//! Multiplying by A = K + diag(λ).

use ndarray::{ArrayRef2, s};

use super::meter::{Halt, Meter};
use crate::backend::{Backend, Matrix, Term};
use crate::error::{Error, Result};
use crate::points::ranges;

/// Multiply-adds between two looks at the meter: under a second of a CPU's work.
const RUN: usize = 1 << 35;

pub(super) trait Operator {
    /// out −= A · values. It spends its passes on the meter, and only cancelling interrupts it.
    fn subtract_image(&self, values: &ArrayRef2<f64>, out: &mut ArrayRef2<f64>, meter: &mut Meter<'_>) -> Result<()>;
}

/// Every pair of rows, on a device: one pass.
pub(super) struct Direct<'a> {
    pub backend: &'a dyn Backend,
    pub matrix: Matrix<'a>,
}

impl Operator for Direct<'_> {
    fn subtract_image(&self, values: &ArrayRef2<f64>, out: &mut ArrayRef2<f64>, meter: &mut Meter<'_>) -> Result<()> {
        let Matrix { space, points, .. } = self.matrix;
        let mut field = self.backend.field(space, points, values.ncols())?;
        field.write(out)?;
        let sources = RUN / (points.len() * (values.ncols() + 15));
        for rows in ranges(points.len(), 1024 * (sources / 1024).clamp(1, 16)) {
            field.add(Term::kernel(&points.slice(rows.clone()), &values.slice(s![rows.clone(), ..])), -1.0)?;
            meter.spend(rows.len() as f64 / points.len() as f64)?;
            if meter.halt == Some(Halt::Cancelled) {
                return Err(Error::Cancelled);
            }
        }
        field.read(out)?;
        self.matrix.add_noise(out, -1.0, values);
        Ok(())
    }
}
