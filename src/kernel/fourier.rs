//! Random Fourier features (Rahimi and Recht 2007): k(x, x′) ≈ Σⱼ aⱼ² cos 2π(ωⱼ·x + φⱼ) cos 2π(ωⱼ·x′ + φⱼ).
//!
//! The RBF spectrum is ω ~ N(0, I). That of Matérn-ν is z √(2ν/u), with z ~ N(0, I) and one u ~ χ²(2ν) for all
//! coordinates. Plain sampling hardly visits two parts of it that a posterior depends on. On dense data the variance at a
//! point lives in the far tail, and the variance of an average over many lengthscales lives near zero. So frequencies
//! come from a mixture of [`Proposal`]s. The amplitudes carry the importance weights, which are at most 4 and depend
//! on |ω| alone: weights by u would be up to eleven times less efficient.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayRef2, ArrayView1, s};
use rand::RngExt;
use rayon::prelude::*;

use super::Profile;
use crate::columnwise::{median, of_columns};
use crate::points::CODE_UNIT;
use crate::random::{Generator, normal};

/// The greatest v = 2νd/|ω|² of the wide proposal.
const MOST_WIDE: f64 = 4.0;
/// Averages are over a span, an area or a volume. With more coordinates, low frequencies would be wasted.
const MOST_AVERAGED: usize = 3;

/// cos 2πx to 10⁻¹³, by Taylor's series. Unlike the standard library's, a loop over it is vectorised.
#[inline(always)]
pub(super) fn cos_turns(turns: f64) -> f64 {
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let fraction = turns - ((turns + ROUNDER) - ROUNDER);
    let square = TAU * TAU * (fraction * fraction).min(0.25);
    let mut sum = 1.0;
    for k in (1..13).rev() {
        sum = 1.0 - square * sum * f64::from(2 * k * (2 * k - 1)).recip();
    }
    sum
}

/// The least and the greatest distance that matter in some data, in lengthscales.
#[derive(Clone, Copy)]
pub(super) struct Distances {
    /// From a typical row to the nearest other input.
    spacing: f64,
    extent: f64,
}

impl Distances {
    pub fn of(coordinates: &ArrayRef2<f64>) -> Self {
        let width = |column: ArrayView1<'_, f64>| {
            let centre = median(column.iter().copied());
            4.0 * median(column.iter().map(|x| (x - centre).abs()))
        };
        let to_nearest = |probe: usize| {
            let x = coordinates.row(probe);
            let squared = |row: ArrayView1<'_, f64>| row.iter().zip(x).map(|(a, b)| (a - b) * (a - b)).sum::<f64>();
            coordinates.rows().into_iter().map(squared).filter(|&squared| squared > 0.0).fold(1.0, f64::min).sqrt()
        };
        let probes = (0..coordinates.nrows()).into_par_iter().step_by(coordinates.nrows().div_ceil(16).max(1));
        let spacing = median(probes.map(to_nearest).collect::<Vec<_>>());
        Self { spacing, extent: of_columns(coordinates, width).into_iter().fold(0.0, f64::max) }
    }
}

/// A distribution of s = |ω|², with ω in radians.
#[derive(Clone, Copy)]
enum Proposal {
    /// The spectrum of the kernel, stretched by this factor.
    Spectrum(f64),
    /// Even in log s, between these two.
    Even(f64, f64),
}

/// The spectrum of a kernel in this many coordinates.
#[derive(Clone, Copy)]
struct Spectrum {
    profile: Profile,
    dims: usize,
}

impl Spectrum {
    /// Four proposals, which each give a quarter of the frequencies, and the greatest s.
    fn proposals(self, Distances { spacing, extent }: Distances) -> ([Proposal; 4], f64) {
        let dims = self.dims as f64;
        let (wide, most) = match self.profile.freedom() {
            None => (Proposal::Spectrum(1.0 + 1.5 / dims.sqrt()), f64::INFINITY),
            Some(freedom) => {
                // Below the least v lies about v^ν of the variance. That is less than the least noise, or with a kink a
                // small share of the variance close to a row.
                let least = match freedom {
                    1 => (5e-4 * spacing).powi(2).clamp(1e-22, 1e-8),
                    3 => 1e-8,
                    _ => 1e-6,
                };
                let size = freedom as f64 * dims;
                (Proposal::Even(size / MOST_WIDE, size / least), size / least)
            }
        };
        let plain = Proposal::Spectrum(1.0);
        let has_averages = self.dims <= MOST_AVERAGED && extent > 2.0;
        ([plain, wide, if has_averages { Proposal::Even(extent.powi(-2), dims) } else { plain }, wide], most)
    }

    /// A draw of s, given the squared length of a normal vector. An even proposal is stratified by `quantile`.
    fn draw(self, proposal: Proposal, squared: f64, quantile: f64, generator: &mut Generator) -> f64 {
        match proposal {
            Proposal::Even(low, high) => low * (high / low).powf(quantile),
            Proposal::Spectrum(stretch) => {
                let mixing = self.profile.freedom().map_or(1.0, |freedom| {
                    freedom as f64 / (0..freedom).map(|_| normal(generator).powi(2)).sum::<f64>()
                });
                stretch * stretch * squared * mixing
            }
        }
    }

    /// The log density of log s. For an RBF s is χ²(d), and otherwise s/2ν is beta prime with shapes d/2 and ν.
    fn log_density(self, proposal: Proposal, s: f64) -> f64 {
        let half = 0.5 * self.dims as f64;
        match (proposal, self.profile.freedom()) {
            (Proposal::Even(low, high), _) if (low..=high).contains(&s) => -(high / low).ln().ln(),
            (Proposal::Even(..), _) => f64::NEG_INFINITY,
            (Proposal::Spectrum(stretch), None) => {
                let x = 0.5 * s / (stretch * stretch);
                half * x.ln() - x - libm::lgamma(half)
            }
            (Proposal::Spectrum(stretch), Some(freedom)) => {
                let (nu, x) = (0.5 * freedom as f64, s / (freedom as f64 * stretch * stretch));
                let beta = libm::lgamma(half) + libm::lgamma(nu) - libm::lgamma(half + nu);
                -half * x.recip().ln_1p() - nu * x.ln_1p() - beta
            }
        }
    }
}

/// Draws `count` rows of (ω, φ), both in turns, and their amplitudes.
pub(super) fn draw_frequencies(
    profile: Profile,
    dims: usize,
    distances: Distances,
    count: usize,
    generator: &mut Generator,
) -> (Array2<f64>, Vec<f64>) {
    let spectrum = Spectrum { profile, dims };
    let (proposals, most) = spectrum.proposals(distances);
    let mut frequencies = Array2::zeros((count, dims + 1));
    let mut weights = Vec::with_capacity(count);
    for (j, mut row) in frequencies.rows_mut().into_iter().enumerate() {
        let z: Vec<f64> = (0..dims).map(|_| normal(generator)).collect();
        let squared = z.iter().map(|z| z * z).sum::<f64>();
        let s = spectrum.draw(proposals[j % 4], squared, (j as f64 + 0.5) / count as f64, generator).min(most);
        for (target, z) in row.iter_mut().zip(&z) {
            *target = z * (s / squared).sqrt() / TAU;
        }
        row[dims] = generator.random();
        let wanted = spectrum.log_density(Proposal::Spectrum(1.0), s);
        let odds = proposals.map(|proposal| (spectrum.log_density(proposal, s) - wanted).exp());
        weights.push(odds.iter().sum::<f64>().recip());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;

    const DISTANCES: Distances = Distances { spacing: 1e-3, extent: 50.0 };

    #[test]
    fn different_levels_are_their_gap_apart() {
        for (profile, reals) in Profile::ALL.into_iter().flat_map(|profile| [(profile, 0), (profile, 1)]) {
            let generator = &mut Stream::Check.generator(0, 0);
            let (waves, amplitudes) = draw_frequencies(profile, 1, DISTANCES, 200_000, generator);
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
                draw_frequencies(profile, dims, DISTANCES, 200_000, &mut Stream::Check.generator(0, 0));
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
