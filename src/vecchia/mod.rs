//! Vecchia's (1988) approximation. A joint density is the product of each row's density given all earlier rows. Here
//! each row is conditioned only on its few most informative predecessors.
//!
//! In a few inputs those are its nearest, in the order of [`layers`]. That serves learning, the tree's preconditioner
//! and its log determinant. In many inputs, learning takes them from [`blocks`] of neighbours, and
//! [`log_determinant`] picks them by their covariance. Sites by times have [`boxes`].

mod blocks;
mod boxes;
mod determinant;
mod layers;

use ndarray::{Array2, ArrayRef2};
use rayon::prelude::*;

pub(crate) use blocks::sample_blocks;
pub(crate) use boxes::Boxes;
pub(crate) use determinant::log_determinant;
pub(crate) use layers::{Group, Layer};

use crate::backend::singular;
use crate::dense::{Cholesky, OnProgress, multiply};
use crate::error::Result;
use crate::points::{Points, ranges, select_rows};
use crate::random::{Generator, subset};

/// An order of embedded points, and the sets that its groups are conditioned on.
#[derive(Clone, Copy)]
pub(crate) struct Vecchia<'a> {
    pub points: &'a Points,
    /// The number of rows in a group (a power of two), and the largest number including its conditioning rows.
    pub group: usize,
    pub width: usize,
}

/// A⁻¹ ≈ UUᵀ, where U's columns are the standardised errors of predicting each row from its predecessors.
#[derive(Default)]
pub(crate) struct SparseInverse {
    /// Each group's rows, and U there.
    groups: Vec<(Vec<u32>, Array2<f32>)>,
    /// log |(UUᵀ)⁻¹|, which approximates log |A|.
    pub log_determinant: f64,
}

impl Vecchia<'_> {
    /// About `count` groups that stand for all, each made into a `T` with its weight. The heaviest weighs 1.
    ///
    /// Coarse layers have few groups and say most of the long scales, so they are sampled more densely and weigh less.
    pub fn sample<T: Send>(
        self,
        count: usize,
        generator: &mut Generator,
        on_progress: &mut OnProgress<'_>,
        make: impl Fn(&Group, f64) -> T + Sync,
    ) -> Result<Vec<T>> {
        // Each layer's sample size is proportional to the square root of its number of groups. This is the first
        // layer's.
        let first = (1.0 - 0.5f64.sqrt()) * count as f64;
        let mut heaviest = None;
        let mut all = Vec::new();
        for (depth, layer) in self.layers().enumerate() {
            on_progress(0.0)?;
            let chosen = subset(generator, layer.groups(), (first * 0.5f64.sqrt().powi(depth as i32)).ceil() as usize);
            let weight = layer.groups() as f64 / chosen.len() as f64;
            let weight = weight / *heaviest.get_or_insert(weight);
            all.par_extend(chosen.par_iter().map(|&number| make(&layer.group(number as usize), weight)));
        }
        Ok(all)
    }

    /// The sparse approximate inverse of A, where `gram(rows)` returns A's submatrix on those rows.
    pub fn inverse(
        self,
        gram: impl Fn(&[u32]) -> Array2<f64> + Sync,
        on_progress: &mut OnProgress<'_>,
    ) -> Result<SparseInverse> {
        let mut inverse = SparseInverse::default();
        for layer in self.layers() {
            inverse.extend(layer.groups(), self.width, |number| layer.group(number), &gram, on_progress)?;
        }
        Ok(inverse)
    }
}

impl SparseInverse {
    /// Factors `count` further groups of about `width` rows.
    fn extend(
        &mut self,
        count: usize,
        width: usize,
        group: impl Fn(usize) -> Group + Sync,
        gram: &(impl Fn(&[u32]) -> Array2<f64> + Sync),
        on_progress: &mut OnProgress<'_>,
    ) -> Result<()> {
        let factor = |Group { rows, given }| {
            let factor = Cholesky::new(gram(&rows)).ok_or_else(singular)?;
            Ok(((rows, factor.innovations(given).mapv(|value| value as f32)), factor.log_determinant_given(given)))
        };
        for some in ranges(count, ((1 << 26) / width.pow(2)).max(1)) {
            on_progress(0.0)?;
            let filled = some.into_par_iter().map(&group).filter(|group| group.given < group.rows.len());
            let (groups, parts): (Vec<_>, Vec<f64>) = filled.map(factor).collect::<Result<_>>()?;
            self.groups.extend(groups);
            self.log_determinant += parts.iter().sum::<f64>();
        }
        Ok(())
    }

    pub fn apply(&self, values: &ArrayRef2<f64>) -> Array2<f64> {
        let width = values.ncols();
        let image = |(rows, factor): &(Vec<u32>, Array2<f32>)| {
            let factor = factor.mapv(f64::from);
            multiply(&factor, &multiply(&factor.t(), &select_rows(values, rows)))
        };
        let mut out = vec![0.0; values.len()];
        for some in self.groups.chunks((4096 / width).max(64)) {
            let images: Vec<_> = some.par_iter().map(image).collect();
            for ((rows, _), image) in some.iter().zip(images) {
                for (&row, image) in rows.iter().zip(image.as_slice().expect("a new array").chunks_exact(width)) {
                    out[row as usize * width..][..width].iter_mut().zip(image).for_each(|(out, value)| *out += value);
                }
            }
        }
        Array2::from_shape_vec(values.dim(), out).expect("sized above")
    }
}
