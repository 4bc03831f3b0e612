//! The exact posterior of an RBF kernel with few inputs and any number of rows, by its Taylor series:
//!
//! k(z, z′) = Σₐ φₐ(z) φₐ(z′),   φₐ(z) = Πₖ exp(−zₖ²/2) zₖ^aₖ / √aₖ!.
//!
//! The terms of one total degree add up to a Poisson probability at most, which bounds what is left out.

use dualgp::ndarray::{Array1, Array2, ArrayRef2, Axis};
use faer::linalg::solvers::Solve;
use faer::{Mat, Side};
use rayon::prelude::*;

use super::problems::Problem;
use crate::Result;

/// The powers of every term that matters in the unit cube.
fn powers(dims: usize, lengthscale: f64) -> Vec<Vec<usize>> {
    let rate = dims as f64 * (0.5 / lengthscale).powi(2);
    let mut term = (-rate).exp();
    let mut degree = 0;
    while (degree as f64) < rate || term > 1e-14 {
        degree += 1;
        term *= rate / degree as f64;
    }
    let extend = |powers: Vec<usize>| {
        (0..=degree - powers.iter().sum::<usize>()).map(move |next| [&powers[..], &[next]].concat())
    };
    (0..dims).fold(vec![Vec::new()], |all, _| all.into_iter().flat_map(extend).collect())
}

fn features(x: &ArrayRef2<f64>, lengthscale: f64, powers: &[Vec<usize>]) -> Array2<f64> {
    let degree = powers.iter().flatten().copied().max().unwrap_or(0);
    let ladders = x.mapv(|x| {
        let z = (x - 0.5) / lengthscale;
        let mut ladder = vec![(-0.5 * z * z).exp()];
        (1..=degree).for_each(|a| ladder.push(ladder[a - 1] * z / (a as f64).sqrt()));
        ladder
    });
    Array2::from_shape_fn((x.nrows(), powers.len()), |(i, j)| {
        ladders.row(i).iter().zip(&powers[j]).map(|(ladder, &a)| ladder[a]).product()
    })
}

/// The mean and the latent std at the queries.
pub fn exact(problem: &Problem, lengthscale: f64, noise: f64) -> Result<(Array1<f64>, Array1<f64>)> {
    let powers = powers(problem.x.ncols(), lengthscale);
    let size = powers.len();
    let chunks: Vec<_> =
        problem.x.axis_chunks_iter(Axis(0), 2048).zip(problem.y.axis_chunks_iter(Axis(0), 2048)).collect();
    let sums = chunks.into_par_iter().map(|(x, y)| {
        let features = features(&x, lengthscale, &powers);
        (features.t().dot(&features), y.dot(&features))
    });
    let (square, projection) = sums.reduce_with(|a, b| (a.0 + b.0, a.1 + b.1)).ok_or("no rows")?;
    let factor = Mat::from_fn(size, size, |i, j| square[(i, j)] + f64::from(i == j) * noise).llt(Side::Lower)?;
    let at = features(&problem.queries, lengthscale, &powers);
    let solved = factor.solve(Mat::from_fn(size, at.nrows(), |j, i| at[(i, j)]));
    let solved = Array2::from_shape_fn(at.dim(), |(i, j)| solved[(j, i)]);
    Ok((solved.dot(&projection), (noise * (solved * at).sum_axis(Axis(1))).sqrt()))
}
