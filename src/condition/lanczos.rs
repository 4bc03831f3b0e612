//! log |A| by stochastic Lanczos quadrature (Ubaru, Chen and Saad 2017), with a [`Sketch`] P as the preconditioner.
//!
//! log |A| = log |P| + tr log(P⁻¹A). Conjugate gradients on a random z ~ (0, P) yield a tridiagonal matrix T, and
//! (zᵀP⁻¹z) · e₁ᵀ log(T) e₁ estimates that trace (Gardner et al. 2018). Each step is one pass over the kernel matrix.

use ndarray::{Array1, Array2};

use super::sketch::Sketch;
use crate::backend::{Term, product};
use crate::columnwise::{add_scaled, dots, ratios};
use crate::error::Result;
use crate::random::Stream;
use crate::report::Precision;
use crate::solver::{Context, System};

const PROBES: usize = 16;
const MOST_STEPS: usize = 300;
/// The steps end when the last quarter of them changed the estimate by less than this for each row, and the squared
/// residual is as small. The estimate can pause while a few large eigenvalues are still to be found, but the residual cannot.
const SETTLED: f64 = 3e-4;
/// With this much noise, the rounding of f32 products is far below the least eigenvalue.
const F32_NOISE: f64 = 1e-3;

/// e₁ᵀ log(T) e₁ = ∫ (1/(1 + s) − e₁ᵀ(T + sI)⁻¹e₁) ds, by the trapezoid rule in log s. Each step of conjugate
/// gradients gives its length α and the factor β of the next direction.
fn quadrature(steps: &[[f64; 2]]) -> f64 {
    const STEP: f64 = 0.5;
    let resolvent = |shift: f64| {
        (0..steps.len()).rev().fold(0.0, |tail, j| {
            let [length, factor] = steps[j];
            let carried = j.checked_sub(1).map_or(0.0, |last| steps[last][1] / steps[last][0]);
            (length.recip() + carried + shift - factor / (length * length) * tail).recip()
        })
    };
    let shifts = (-90..90).map(|i| (f64::from(i) * STEP).exp());
    shifts.map(|shift| STEP * shift * ((1.0 + shift).recip() - resolvent(shift))).sum()
}

/// The estimate and its standard error.
pub(super) fn log_determinant(context: &Context<'_>, system: &System) -> Result<(f64, f64)> {
    let generator = &mut Stream::Evidence.generator(0, 1);
    let points = system.points();
    let sketch = Sketch::linked(context.engine.host(), &system.embedding.structure, points.clone(), generator)?;
    let preconditioner = sketch.eliminate(context, &system.noise, |_, factor| factor)?;
    let precision = if system.noise.iter().all(|&noise| noise >= F32_NOISE) { Precision::F32 } else { Precision::F64 };
    let times = |columns: &Array2<f64>| -> Result<_> {
        context.check_cancelled()?;
        let term = Term::kernel(points, columns);
        let mut image = context.engine.run(precision, |backend| product(backend, system.covariance, points, term))?;
        context.matrix(system).add_noise(&mut image, 1.0, columns);
        Ok(image)
    };

    let mut residual = sketch.draw(&preconditioner, PROBES, generator);
    let mut direction = sketch.solve(&preconditioner, &residual);
    let first = dots(&residual, &direction);
    let mut sizes = first.clone();
    let mut steps = vec![Vec::new(); PROBES];
    let (mut traces, mut means, mut change) = (Array1::zeros(PROBES), vec![f64::INFINITY], f64::INFINITY);
    while change > SETTLED * system.len() as f64 && means.len() <= MOST_STEPS {
        let image = times(&direction)?;
        let lengths = ratios(&sizes, &dots(&direction, &image));
        add_scaled(&mut residual, &-&lengths, &image);
        let mut next = sketch.solve(&preconditioner, &residual);
        let next_sizes = dots(&residual, &next);
        let factors = ratios(&next_sizes, &sizes);
        add_scaled(&mut next, &factors, &direction);
        // A column that is solved has its answer, and further steps would be rounding alone.
        for k in (0..PROBES).filter(|&k| sizes[k] > 1e-20 * first[k] && lengths[k] > 0.0) {
            steps[k].push([lengths[k], factors[k]]);
            traces[k] = first[k] * quadrature(&steps[k]);
        }
        (direction, sizes) = (next, next_sizes);
        means.push(traces.sum() / PROBES as f64);
        change = (means[3 * (means.len() - 1) / 4] - means[means.len() - 1]).abs().max(sizes.sum() / PROBES as f64);
    }
    let sampling = traces.std(1.0) / (PROBES as f64).sqrt();
    Ok((preconditioner.log_determinant() + means[means.len() - 1], sampling.hypot(2.0 * change)))
}

#[cfg(test)]
mod tests {
    use super::quadrature;

    #[test]
    fn the_quadrature_is_that_of_the_tridiagonal_matrix() {
        // These steps give T = [[2, 1], [1, 2]], whose eigenvalues 1 and 3 each have half of e₁.
        assert!((quadrature(&[[0.5, 0.25], [2.0 / 3.0, 0.0]]) - 0.5 * 3f64.ln()).abs() < 1e-9);
    }
}
