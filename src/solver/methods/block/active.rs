//! The columns that are still being solved. A column that has met its tolerance is deactivated, and costs nothing.

use ndarray::{Array2, ArrayRef1, ArrayRef2, Axis, Zip};

use crate::backend::{Iterate, Readout};
use crate::columnwise::in_runs;

/// A column is deactivated once its residual is under this share of its tolerance. The margin allows for drift in the
/// tolerance.
pub(super) const RESTING: f64 = 0.9;

pub(super) struct Active {
    pub columns: Vec<usize>,
    /// The active columns of the full iterate.
    pub iterate: Iterate,
}

/// The new set of active columns, or `None` to keep the `present` one. `excess` is each column's residual norm divided
/// by its tolerance.
///
/// A change means a new descent, and on a GPU new shaders. So it waits until a third of the columns can be deactivated.
pub(super) fn revise(present: &[usize], excess: &ArrayRef1<f64>) -> Option<Vec<usize>> {
    let over = |bar: f64| (0..excess.len()).filter(move |&column| excess[column] > bar || excess[column].is_nan());
    let wanted: Vec<usize> = over(RESTING).collect();
    let has_woken = over(1.0).any(|column| present.binary_search(&column).is_err());
    (has_woken || (!wanted.is_empty() && 3 * wanted.len() <= 2 * present.len())).then_some(wanted)
}

impl Active {
    /// Extracts `columns` from the iterate. The other columns' weights are final, so they become its fallback weights.
    pub fn new(columns: Vec<usize>, whole: &mut Iterate) -> Self {
        let [weights, residual, kept] = [&whole.weights, &whole.residual, &whole.kept].map(|all| select(all, &columns));
        whole.keep();
        place(&kept, &columns, &mut whole.kept);
        Self { columns, iterate: Iterate { weights, residual, kept } }
    }

    pub fn copy_weights(&self, whole: &mut Iterate) {
        place(&self.iterate.weights, &self.columns, &mut whole.weights);
    }

    pub fn copy_all(&self, whole: &mut Iterate) {
        self.copy_weights(whole);
        place(&self.iterate.residual, &self.columns, &mut whole.residual);
        place(&self.iterate.kept, &self.columns, &mut whole.kept);
    }

    /// Writes the readout of the active columns into an earlier readout of all columns.
    pub fn complete(&self, part: Readout, mut whole: Readout) -> Readout {
        self.columns.iter().zip(part.norms).for_each(|(&column, norm)| whole.norms[column] = norm);
        place(&part.probed, &self.columns, &mut whole.probed);
        whole.watched = whole.watched.zip(part.watched).map(|(mut watched, part)| {
            place(&part, &self.columns, &mut watched);
            watched
        });
        whole
    }
}

pub(super) fn select(whole: &ArrayRef2<f64>, columns: &[usize]) -> Array2<f64> {
    let mut part = Array2::zeros((whole.nrows(), columns.len()));
    in_runs(&mut part, |rows, mut part| {
        Zip::from(part.rows_mut()).and(whole.slice_axis(Axis(0), rows.into()).rows()).for_each(|mut part, whole| {
            part.iter_mut().zip(columns).for_each(|(value, &column)| *value = whole[column]);
        });
    });
    part
}

fn place(part: &ArrayRef2<f64>, columns: &[usize], whole: &mut ArrayRef2<f64>) {
    in_runs(whole, |rows, mut whole| {
        Zip::from(whole.rows_mut()).and(part.slice_axis(Axis(0), rows.into()).rows()).for_each(|mut whole, part| {
            part.iter().zip(columns).for_each(|(&value, &column)| whole[column] = value);
        });
    });
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn columns_rest_together_and_any_one_wakes() {
        assert_eq!(revise(&[0, 1, 2, 3], &array![5.0, 0.5, 2.0, 0.95]), None);
        assert_eq!(revise(&[0, 1, 2, 3], &array![5.0, 0.5, 0.8, 0.95]), Some(vec![0, 3]));
        assert_eq!(revise(&[0], &array![5.0, 0.95, 0.5]), None);
        assert_eq!(revise(&[0], &array![5.0, 1.01, 0.5]), Some(vec![0, 1]));
        assert_eq!(revise(&[0], &array![0.1, f64::NAN, 0.5]), Some(vec![1]));
        assert_eq!(revise(&[0, 1], &array![0.1, 0.1]), None);
    }
}
