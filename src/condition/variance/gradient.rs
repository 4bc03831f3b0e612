//! The gradient of the exact variance k(x, x) − kᵀA⁻¹k + rᵀr, where r is the trend's factor.

use ndarray::{Array1, Array2, s};
use rayon::prelude::*;

use super::exact::kriging_weights;
use crate::backend::Term;
use crate::condition::Functions;
use crate::dense::add_product;
use crate::error::Result;
use crate::points::Points;
use crate::report::Precision;
use crate::solver::Context;

/// Queries × coordinates. `total` is the number of queries that the caller will ask for in all.
pub(crate) fn gradient(
    context: &Context<'_>,
    functions: &Functions,
    queries: &Points,
    total: usize,
) -> Result<Array2<f64>> {
    let (system, engine) = (&*functions.system, context.engine);
    let mut weights = kriging_weights(context, system, queries, total)?;
    let trend_factor = functions.trend_factor(engine, queries)?;
    functions.trend.iter().for_each(|(trend, _)| add_product(&mut weights, 1.0, &trend.weights, &trend_factor.t()));
    let own = Vec::from_iter(0..queries.len() as u32);
    let explained = engine.run(Precision::F64, |backend| {
        backend.expansion(system.space(), Term::kernel(system.points(), &weights))?.derivatives(queries, &own, 0.0)
    })?;
    let of_query = |i: usize| {
        let mut half = system.covariance.gradient(queries, i, queries, i) - explained.slice(s![i, ..-1]);
        if let Some((trend, _)) = &functions.trend {
            let coefficients = trend.root.dot(&trend_factor.row(i));
            half += &trend.basis.derivatives(queries.coordinates.row(i), &coefficients).slice(s![..-1]);
        }
        2.0 * half
    };
    let rows: Vec<Array1<f64>> = (0..queries.len()).into_par_iter().map(of_query).collect();
    Ok(Array2::from_shape_fn(queries.coordinates.dim(), |(i, k)| rows[i][k]))
}
