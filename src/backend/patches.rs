//! Many small products, each of a few targets with the sources around them.

use std::ops::Range;

use ndarray::{Array2, s};

use super::{Space, Term};
use crate::kernel::Covariance;
use crate::points::{Points, select_rows};

pub(crate) struct Patch {
    pub targets: Range<usize>,
    pub sources: Vec<Range<usize>>,
}

/// The points are all real coordinates, and the covariance depends on their differences alone.
#[derive(Clone, Copy)]
pub(crate) struct Patches<'a> {
    pub space: Space,
    pub targets: &'a Points,
    pub term: Term<'a>,
    pub list: &'a [Patch],
}

impl Patch {
    pub(super) fn source_rows(&self) -> Vec<u32> {
        self.sources.iter().flat_map(|rows| rows.start as u32..rows.end as u32).collect()
    }
}

impl Patches<'_> {
    /// A patch's targets and these of its sources, with the first of those as the origin. f32 then resolves them,
    /// however many lengthscales the data span.
    pub(super) fn centred(&self, patch: &Patch, rows: &[u32]) -> [Points; 2] {
        let mut origin = self.term.sources.coordinates.row(rows[0] as usize).to_vec();
        if let Covariance::Sum(sum) = self.space.covariance {
            let constants = sum.factors.iter().map(|factor| factor.reals.end).max().unwrap_or(0);
            origin[constants..].fill(0.0);
        }
        let targets = self.targets.coordinates.slice(s![patch.targets.clone(), ..]).to_owned();
        [targets, select_rows(&self.term.sources.coordinates, rows)].map(|mut values| {
            let points = values.as_slice_mut().expect("a new array").chunks_exact_mut(origin.len());
            points.for_each(|point| point.iter_mut().zip(&origin).for_each(|(value, origin)| *value -= origin));
            values.into()
        })
    }

    pub(super) fn zeros(&self, patch: &Patch) -> Array2<f64> {
        Array2::zeros((patch.targets.len(), self.term.weights.ncols()))
    }
}
