//! Roughly solving with A in up to three axes. The rows are pooled, and the pools' K + N is inverted as UUᵀ, where
//! U's columns are the errors of predicting each point from its nearest predecessors (Vecchia 1988).

use ndarray::{Array2, ArrayRef2};
use rayon::prelude::*;

use super::Preconditioner;
use super::pools::Pools;
use crate::backend::{Matrix, singular};
use crate::dense::{Cholesky, OnProgress, multiply};
use crate::error::Result;
use crate::points::{ranges, select_rows};
use crate::vecchia::{Group, layers};

/// That of [`Pools::new`].
const SHARE: f64 = 0.15;
/// The rows of a group with its predecessors, by the number of axes. An eighth are its own.
const WIDTHS: [usize; 3] = [32, 64, 64];
/// Up to this many pooled points are factored whole, and more where that is little beside the rest.
const WHOLE: usize = 1024;

enum Inverse {
    Whole(Cholesky),
    /// Each group's rows, and U there.
    Sparse(Vec<(Vec<u32>, Array2<f32>)>),
}

pub(crate) struct Vecchia {
    pools: Pools,
    inverse: Inverse,
    /// That of the matrix that it inverts.
    pub log_determinant: f64,
}

impl Vecchia {
    pub fn new(matrix: Matrix<'_>, axes: usize, on_progress: &mut OnProgress<'_>) -> Result<Self> {
        let pools = Pools::new(matrix, SHARE);
        let count = pools.points.len();
        let mut log_determinant = pools.log_determinant();
        log::debug!("{} rows are pooled into {count}", matrix.len());
        if count <= WHOLE.max((3e4 * matrix.len() as f64).cbrt() as usize) {
            let factor = Cholesky::with_progress(pools.gram(matrix, &Vec::from_iter(0..count as u32)), on_progress)?
                .ok_or_else(singular)?;
            return Ok(Self {
                log_determinant: log_determinant + factor.log_determinant(),
                pools,
                inverse: Inverse::Whole(factor),
            });
        }
        // What pooling saves is spent on more predecessors.
        let growth = [4, 32].iter().filter(|&&ratio| matrix.len() >= ratio * count).count();
        let width = WIDTHS[axes - 1] << growth;
        let factor = |Group { rows, given }| {
            let factor = Cholesky::new(pools.gram(matrix, &rows)).ok_or_else(singular)?;
            Ok(((rows, factor.innovations(given).mapv(|value| value as f32)), factor.log_determinant_given(given)))
        };
        let mut groups = Vec::new();
        for layer in layers(&pools.points, width / 8, width) {
            for some in ranges(layer.groups(), (1 << 26) / (width * width)) {
                on_progress(0.0)?;
                let found: Vec<_> =
                    some.into_par_iter().map(|number| factor(layer.group(number))).collect::<Result<_>>()?;
                log_determinant += found.iter().map(|own| own.1).sum::<f64>();
                groups.extend(found.into_iter().map(|own| own.0));
            }
        }
        Ok(Self { pools, inverse: Inverse::Sparse(groups), log_determinant })
    }
}

impl Inverse {
    fn apply(&self, values: &ArrayRef2<f64>) -> Array2<f64> {
        let width = values.ncols();
        match self {
            Self::Whole(factor) => {
                let mut out = values.to_owned();
                factor.solve(&mut out);
                out
            }
            Self::Sparse(groups) => {
                let image = |(rows, factor): &(Vec<u32>, Array2<f32>)| {
                    let factor = factor.mapv(f64::from);
                    multiply(&factor, &multiply(&factor.t(), &select_rows(values, rows)))
                };
                let mut out = vec![0.0; values.len()];
                for some in groups.chunks((4096 / width).max(64)) {
                    let images: Vec<_> = some.par_iter().map(image).collect();
                    for ((rows, _), image) in some.iter().zip(images) {
                        for (&row, image) in rows.iter().zip(image.as_slice().expect("a new array").chunks_exact(width))
                        {
                            out[row as usize * width..][..width]
                                .iter_mut()
                                .zip(image)
                                .for_each(|(out, value)| *out += value);
                        }
                    }
                }
                Array2::from_shape_vec(values.dim(), out).expect("sized above")
            }
        }
    }
}

impl Preconditioner for Vecchia {
    fn apply(&self, residual: &ArrayRef2<f64>) -> Array2<f64> {
        if self.pools.points.len() == residual.nrows() {
            return self.inverse.apply(residual);
        }
        let summaries = self.pools.summarise(residual);
        let solved = self.inverse.apply(&summaries);
        self.pools.spread(residual, summaries, solved)
    }
}
