//! Conditioning each query on a few pooled rows, near and far, which suits low-dimensional data such as spatial fields
//! and time series.

use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::Approximation;
use crate::backend::singular;
use crate::condition::Conditioned;
use crate::dense::Cholesky;
use crate::error::Result;
use crate::points::Points;
use crate::solver::{Context, Pools};
use crate::vecchia::{Layer, Vecchia};

/// The `share` argument of [`Pools::new`]. The samples cannot detect the error of pooling, so it must be small.
const SHARE: f64 = 0.002;
/// The approximate largest relative error that pooling causes in a std.
pub(super) const POOLING_ERROR: f64 = 0.007;
/// The numbers of pooled rows per query that are tried in turn.
pub(super) const WIDTHS: [usize; 3] = [48, 96, 192];

pub(super) struct Pooled {
    pools: Pools,
    /// The model's right-hand sides, pooled.
    summaries: Array2<f64>,
    /// All the points, an 8th of them and a 64th. The thinner ones reach around a gap in the data.
    layers: Vec<Layer>,
}

impl Pooled {
    pub fn new(context: &Context<'_>, model: &Conditioned) -> Self {
        let pools = Pools::new(context.matrix(&model.functions.system), SHARE);
        let layers = Vecchia { points: &pools.points, group: 1, width: 8 }.layers().step_by(3).take(3).collect();
        Self { summaries: pools.summarise(&model.rhs), pools, layers }
    }

    pub fn at(
        &self,
        context: &Context<'_>,
        model: &Conditioned,
        queries: &Points,
        width: usize,
    ) -> Result<Approximation> {
        let matrix = context.matrix(&model.functions.system);
        let covariance = matrix.space.covariance;
        let mut updates = Array2::zeros((queries.len(), model.rhs.ncols()));
        let each: Vec<_> = updates.axis_iter_mut(Axis(0)).collect();
        let variances = each.into_par_iter().enumerate().map(|(i, mut update)| {
            let mut rows: Vec<u32> = Vec::new();
            for (layer, sixths) in self.layers.iter().zip([4, 1, 1]) {
                let more = layer.nearest(queries, i, width * sixths / 6, |row| !rows.contains(&row));
                rows.extend(more);
            }
            let kernel = matrix.host.gram(covariance, &queries.slice(i..i + 1), &self.pools.points.select(&rows));
            let mut weights = kernel.t().to_owned();
            Cholesky::new(self.pools.gram(matrix, &rows)).ok_or_else(singular)?.solve(&mut weights);
            rows.iter()
                .zip(&weights)
                .for_each(|(&row, &weight)| update.scaled_add(weight, &self.summaries.row(row as usize)));
            Ok(covariance.left(queries, i, kernel.row(0).dot(&weights.column(0))))
        });
        Ok(Approximation { variances: Array1::from(variances.collect::<Result<Vec<_>>>()?), updates })
    }
}
