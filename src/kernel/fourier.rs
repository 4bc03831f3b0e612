//! Random Fourier features (Rahimi and Recht 2007): k(x, x′) ≈ Σⱼ aⱼ² cos 2π(ωⱼ·x + φⱼ) cos 2π(ωⱼ·x′ + φⱼ).
//!
//! The RBF spectrum is ω ~ N(0, I). That of Matérn-ν is z √(2ν/u), with z ~ N(0, I) and one
//! u ~ χ²(2ν) for all coordinates. On dense data the posterior variance lives in the spectrum's far
//! tail, which plain sampling hardly visits. So half of the frequencies come from a wider proposal, which for
//! Matérn kernels is even in log v, where v = 2νd/|ω|². The amplitudes carry the importance weights, which
//! are at most 2 and depend on |ω| alone: weights by u would be up to eleven times less efficient.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayRef2, ArrayView1, s};
use rand::RngExt;

use super::Profile;
use crate::columnwise::{median, of_columns};
use crate::points::CODE_UNIT;
use crate::random::{Generator, normal};

/// The greatest v of the wide proposal.
const MOST_WIDE: f64 = 4.0;

/// Draws `count` rows of (ω, φ), both in turns, and their amplitudes, for data this far apart.
pub(super) fn draw_frequencies(
    profile: Profile,
    dims: usize,
    spacing: f64,
    count: usize,
    generator: &mut Generator,
) -> (Array2<f64>, Vec<f64>) {
    let mut frequencies = Array2::zeros((count, dims + 1));
    let mut weights = Vec::with_capacity(count);
    for (j, mut row) in frequencies.rows_mut().into_iter().enumerate() {
        let z: Vec<f64> = (0..dims).map(|_| normal(generator)).collect();
        let (scale, odds) =
            radial_scale(profile, spacing, &z, (j % 2 == 1).then(|| j as f64 / count as f64), generator);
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

/// Rows of (ω, φ) for points of `reals` coordinates that go on with level codes and these gaps.
///
/// Each profile is a mixture of RBFs. Under one of scale s, different levels have the correlation
/// exp(−s² gap / 2). So with that probability a feature ignores the code, and otherwise its frequency in
/// the code is uniform, which leaves different levels uncorrelated. s is drawn given the other frequencies.
pub(super) fn with_levels(
    profile: Profile,
    waves: &Array2<f64>,
    reals: usize,
    gaps: &[f64],
    generator: &mut Generator,
) -> Array2<f64> {
    let drawn = waves.ncols() - 1;
    let mut out = Array2::zeros((waves.nrows(), reals + 2 * gaps.len() + 1));
    out.slice_mut(s![.., ..reals]).assign(&waves.slice(s![.., ..reals]));
    out.slice_mut(s![.., -1]).assign(&waves.column(drawn));
    for (wave, mut row) in waves.rows().into_iter().zip(out.rows_mut()) {
        let squared_scale = profile.freedom().map_or(1.0, |freedom| {
            let size = TAU * TAU * wave.slice(s![..drawn]).pow2().sum();
            (freedom as f64 + size) / (0..freedom + drawn).map(|_| normal(generator).powi(2)).sum::<f64>()
        });
        for (frequency, gap) in row.iter_mut().skip(reals).zip(gaps) {
            *frequency = level_frequency(squared_scale * gap, generator);
        }
    }
    out
}

/// The frequency in a level code of an RBF with this gap.
pub(super) fn level_frequency(gap: f64, generator: &mut Generator) -> f64 {
    let turns = f64::from(generator.random::<f32>() - 0.5);
    let ignored = generator.random::<f64>() < (-0.5 * gap).exp();
    if ignored { 0.0 } else { turns / CODE_UNIT }
}

/// About the distance between neighbours in these coordinates. Coordinates with a smaller spread than that are ignored.
pub(super) fn spacing(coordinates: &ArrayRef2<f64>) -> f64 {
    let width = |column: ArrayView1<'_, f64>| {
        let centre = median(column.iter().copied());
        2.0 * median(column.iter().map(|x| (x - centre).abs()))
    };
    let mut widths: Vec<f64> = of_columns(coordinates, width);
    widths.sort_by(|a, b| b.total_cmp(a));
    let mut log_volume = -(coordinates.nrows() as f64).ln();
    let spacings = (1..).zip(widths).map(|(dims, width)| {
        log_volume += width.ln();
        (log_volume / f64::from(dims)).exp()
    });
    spacings.fold(0.0, f64::max)
}

/// The factor that turns `z` into a frequency, and the wide proposal's density there over the spectrum's.
/// `wide` is the quantile of a draw from that proposal.
fn radial_scale(profile: Profile, spacing: f64, z: &[f64], wide: Option<f64>, generator: &mut Generator) -> (f64, f64) {
    let dims = z.len() as f64;
    let squared = z.iter().map(|z| z * z).sum::<f64>();
    let Some(freedom) = profile.freedom() else {
        let width = 1.0 + 1.5 / dims.sqrt();
        let scale = if wide.is_some() { width } else { 1.0 };
        return (scale, (0.5 * scale * scale * squared * (1.0 - width.powi(-2)) - dims * width.ln()).exp());
    };
    // Below the least v lies about v^ν of the variance. That is less than the least noise, or with a kink a
    // fiftieth of the variance between neighbours.
    let least = match freedom {
        1 => (0.02 * spacing).powi(2).clamp(1e-22, 1e-8),
        3 => 1e-8,
        _ => 1e-6,
    };
    let span = (MOST_WIDE / least).ln();
    let v = match wide {
        Some(quantile) => least * (span * quantile).exp(),
        None => ((0..freedom).map(|_| normal(generator).powi(2)).sum::<f64>() * dims / squared).max(least),
    };
    // The density of log v, where d/v = |z|²/u has the beta prime distribution with shapes d/2 and ν.
    let log_gamma_of_half = |k: usize| libm::lgamma(0.5 * k as f64);
    let beta = log_gamma_of_half(z.len()) + log_gamma_of_half(freedom) - log_gamma_of_half(z.len() + freedom);
    let density = (-0.5 * (dims * (v / dims).ln_1p() + freedom as f64 * (dims / v).ln_1p()) - beta).exp();
    ((freedom as f64 * dims / (v * squared)).sqrt(), if v <= MOST_WIDE { (span * density).recip() } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    #[test]
    fn different_levels_are_their_gap_apart() {
        for (profile, reals) in Profile::ALL.into_iter().flat_map(|profile| [(profile, 0), (profile, 1)]) {
            let generator = &mut Stream::Check.generator(0, 0);
            let (waves, amplitudes) = draw_frequencies(profile, 1, 1e-4, 200_000, generator);
            let frequencies = with_levels(profile, &waves, reals, &[0.6, 1.5], generator);
            for (codes, gap) in [([0.0, 0.0], 0.0), ([1.0, 0.0], 0.6), ([4000.0, -3.0], 2.1)] {
                let offset = [&[0.5][..reals], &codes.map(|code| code * CODE_UNIT)].concat();
                let turn = |row: ndarray::ArrayView1<'_, f64>| row.iter().zip(&offset).map(|(a, b)| a * b).sum::<f64>();
                let terms = frequencies.rows().into_iter().zip(&amplitudes);
                let estimate: f64 = terms.map(|(row, a)| 0.5 * a * a * (TAU * turn(row)).cos()).sum();
                let exact = profile.at(0.25 * reals as f64 + gap).0;
                assert!((estimate - exact).abs() < 0.01, "{profile:?}, {codes:?}: {estimate} against {exact}");
            }
        }
    }

    #[test]
    fn features_have_the_kernel_as_their_covariance() {
        for (profile, dims) in Profile::ALL.into_iter().flat_map(|profile| [1, 2, 3, 20].map(|dims| (profile, dims))) {
            let (frequencies, amplitudes) =
                draw_frequencies(profile, dims, 1e-4, 200_000, &mut Stream::Check.generator(0, 0));
            for offset in [[0.2, 0.1, -0.1], [0.7, 0.7, 0.7], [2.0, 0.0, 0.0]] {
                let offset = &offset[..dims.min(3)];
                let terms = frequencies.rows().into_iter().zip(&amplitudes).map(|(row, a)| {
                    let turn: f64 = row.iter().zip(offset).map(|(omega, x)| omega * x).sum();
                    a * a * (TAU * row[dims]).cos() * (TAU * (turn + row[dims])).cos()
                });
                let estimate = terms.sum::<f64>();
                let exact = profile.at(offset.iter().map(|x| x * x).sum()).0;
                assert!(
                    (estimate - exact).abs() < 0.01,
                    "{profile:?}, d = {dims}, at {offset:?}: {estimate} against {exact}"
                );
            }
        }
    }
}
