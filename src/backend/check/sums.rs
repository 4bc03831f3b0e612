//! Sums of products for the device check, with points that suit them.

use std::sync::Arc;

use ndarray::Array2;
use rand::RngExt;

use crate::error::Result;
use crate::kernel::{Covariance, Embedding, Family, Inputs, Structure, Tasks, parse};
use crate::points::{Points, spatial_order};
use crate::random::Stream;

/// Between them they have every form of factor. Each comes with its number of inputs.
pub(in crate::backend) const SUMS: [(&str, usize); 4] = [
    (
        "matern12(column_1, lengthscale=0.05) + (rq(column_1, column_2, shape=0.75) + linear(column_2)) * matern52(column_2) * categorical(column_3)",
        3,
    ),
    ("matern32(lengthscale=8) * rq(column_4, shape=256) + rbf(column_1) * periodic(column_1)", 11),
    ("minmax(column_3..column_40) * rbf(column_1) + tanimoto(column_3..column_40)", 40),
    (
        "sho(column_1, quality=3, period=4) * walk(column_2) + sho(column_2, quality=0.25, period=4) * coregion(column_3, rank=1)",
        3,
    ),
];

/// Points that f32 holds exactly. The first two inputs are real, and the others are small counts.
pub(in crate::backend) fn sum_points(text: &str, dims: usize, rows: usize, seed: u64) -> Result<(Covariance, Points)> {
    let generator = &mut Stream::Check.generator(seed, 1);
    let entry =
        |(_, k)| if k < 2 { generator.random_range(-2.0..2.0) } else { f64::from(generator.random_range(0..3)) };
    let x = Array2::from_shape_fn((rows, dims), entry);
    let node = parse(text)?;
    let tasks = node.has(Family::Coregion).then(|| Tasks { places: 2..3, values: vec![0.0, 1.0, 2.0] });
    let inputs =
        Inputs { starts: vec![[-1.0, 2.0]; dims], tasks: tasks.into_iter().collect(), ..Inputs::numbered(dims, 0) };
    let structure = Arc::new(Structure::new(node, inputs)?);
    let values =
        structure.hyperparameters.iter().map(|hyperparameter| hyperparameter.setting.fixed().unwrap_or(1.25)).collect();
    let mut points =
        Embedding { structure: structure.clone(), centre: vec![0.0; dims], values, output: None }.apply(x.into());
    points.coordinates.mapv_inplace(|value| f64::from(value as f32));
    Ok((structure.covariance, points.select(&spatial_order(&points))))
}
