//! Random Fourier features (Rahimi and Recht 2007): k(x, x′) ≈ Σⱼ aⱼ² cos 2π(ωⱼ·x + φⱼ) cos 2π(ωⱼ·x′ + φⱼ).
//!
//! The RBF spectrum is ω ~ N(0, I). That of Matérn-ν is z √(2ν/u), with z ~ N(0, I) and one
//! u ~ χ²(2ν) for all coordinates. On dense data the posterior variance lives in the spectrum's far
//! tail, which plain sampling hardly visits. So half of the frequencies come from a wider proposal, which for
//! Matérn kernels is even in log u, and the amplitudes carry the importance weights, which are at most 2.

use std::f64::consts::TAU;

use ndarray::Array2;
use rand::RngExt;

use super::Family;
use crate::random::{Generator, normal};

/// The greatest u of the wide proposal.
const MOST_WIDE: f64 = 4.0;

/// Draws `count` rows of (ω, φ), both in turns, and their amplitudes.
pub(crate) fn draw_frequencies(
    family: Family,
    dims: usize,
    count: usize,
    generator: &mut Generator,
) -> (Array2<f64>, Vec<f64>) {
    let mut frequencies = Array2::zeros((count, dims + 1));
    let mut weights = Vec::with_capacity(count);
    for (j, mut row) in frequencies.rows_mut().into_iter().enumerate() {
        let z: Vec<f64> = (0..dims).map(|_| normal(generator)).collect();
        let (scale, odds) = radial_scale(family, &z, (j % 2 == 1).then(|| j as f64 / count as f64), generator);
        for (target, z) in row.iter_mut().zip(&z) {
            *target = z * scale / TAU;
        }
        row[dims] = generator.random();
        weights.push(2.0 / (1.0 + odds));
    }
    // Values that f32 holds exactly define the same function in both precisions.
    frequencies.mapv_inplace(|value| f64::from(value as f32));
    let total: f64 = weights.iter().sum();
    (frequencies, weights.iter().map(|weight| (2.0 * weight / total).sqrt()).collect())
}

/// The factor that turns `z` into a frequency, and the wide proposal's density there over the spectrum's.
/// `wide` is the quantile of a draw from that proposal.
fn radial_scale(family: Family, z: &[f64], wide: Option<f64>, generator: &mut Generator) -> (f64, f64) {
    // Below the least u lies less variance than the least noise, or a phase that f32 cannot resolve.
    let (freedom, constant, least): (i32, f64, f64) = match family {
        Family::Matern12 => (1, 1.0, 1e-8),
        Family::Matern32 => (3, 1.0, 1e-8),
        Family::Matern52 => (5, 3.0, 1e-6),
        _ => {
            let dims = z.len() as f64;
            let width = 1.0 + 1.5 / dims.sqrt();
            let scale = if wide.is_some() { width } else { 1.0 };
            let squared = scale * scale * z.iter().map(|z| z * z).sum::<f64>();
            return (scale, (0.5 * squared * (1.0 - width.powi(-2)) - dims * width.ln()).exp());
        }
    };
    let span = (MOST_WIDE / least).ln();
    let u = match wide {
        Some(quantile) => least * (span * quantile).exp(),
        None => (0..freedom).map(|_| normal(generator).powi(2)).sum::<f64>().max(least),
    };
    // The density of log u, where u ~ χ²(freedom).
    let density = u.sqrt().powi(freedom) * (-0.5 * u).exp() / (constant * TAU.sqrt());
    ((f64::from(freedom) / u).sqrt(), if u <= MOST_WIDE { (span * density).recip() } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn features_have_the_kernel_as_their_covariance_in_three_dimensions() {
        for family in Family::ALL.into_iter().filter(|family| family.is_stationary()) {
            let (frequencies, amplitudes) = draw_frequencies(family, 3, 200_000, &mut Stream::Check.generator(0, 0));
            for offset in [[0.2, 0.1, -0.1], [0.7, 0.7, 0.7], [2.0, 0.0, 0.0]] {
                let terms = frequencies.rows().into_iter().zip(&amplitudes).map(|(row, a)| {
                    let turn: f64 = (0..3).map(|k| row[k] * offset[k]).sum();
                    a * a * (TAU * row[3]).cos() * (TAU * (turn + row[3])).cos()
                });
                let (estimate, exact) = (terms.sum::<f64>(), family.profile(offset.iter().map(|x| x * x).sum()).0);
                assert!((estimate - exact).abs() < 0.01, "{family:?} at {offset:?}: {estimate} against {exact}");
            }
        }
    }
}
