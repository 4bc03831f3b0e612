//! Random features of fingerprint kernels, as pure functions of a seed. Model files store that
//! seed, so the hashes here must never change.
//!
//! **minmax.** A count c of feature j stands for the items (j, 1) … (j, c). Two rows share their
//! least hashed item with probability Σ min / Σ max (Broder 1997), and that item picks a sign.
//! This is consistent weighted sampling for whole counts. Past `DIRECT_LEVELS`, the search jumps
//! from one record low to the next (Gollapudi and Panigrahy 2006), so a count costs its logarithm.
//!
//! **tanimoto.** With a = ‖x‖² and b = ‖y‖², the kernel is x·y ∫ e^(−ta/2) e^(−tb/2) e^(−t‖x − y‖²/2) dt.
//! Each feature draws t, a sign projection for x·y, and a Fourier feature for the last factor.

use std::f64::consts::TAU;
use std::sync::OnceLock;

use crate::points::{Overlap, SparseRow};
use crate::random::{gaussian, mix, uniform};

const DIRECT_LEVELS: u16 = 16;

pub(crate) struct Hashes {
    overlap: Overlap,
    seed: u64,
    /// The ‖x‖² near which tanimoto features are most accurate.
    pub typical_size: f64,
    /// One salt for each feature.
    salts: Vec<u32>,
    /// tanimoto: (t, phase, 1/√density of t) for each feature.
    scales: Vec<[f32; 3]>,
    /// tanimoto: each input's signs, then its frequencies, drawn on first use.
    projections: Vec<OnceLock<Vec<f32>>>,
}

#[inline(always)]
fn scramble(mut z: u32) -> u32 {
    z = (z ^ (z >> 16)).wrapping_mul(0x85eb_ca6b);
    z = (z ^ (z >> 13)).wrapping_mul(0xc2b2_ae35);
    z ^ (z >> 16)
}

impl Hashes {
    pub fn new(overlap: Overlap, dims: usize, count: usize, seed: u64, typical_size: f64) -> Self {
        let salts = (0..count as u64).map(|m| mix(mix(seed, 0), m) as u32).collect();
        let scales = (0..count).map(|m| {
            // Stratified draws of a logistic log t, whose tails reach rows of every size.
            let p = (m as f64 + uniform(mix(mix(seed, 1), m as u64))) / count as f64;
            let t = (p / (1.0 - p)).powf(1.25) / (2.0 * typical_size);
            let density = p * (1.0 - p) / (1.25 * t);
            [t as f32, uniform(mix(mix(seed, 2), m as u64)) as f32, density.sqrt().recip() as f32]
        });
        Self { overlap, seed, typical_size, salts, scales: scales.collect(), projections: vec![OnceLock::new(); dims] }
    }

    pub fn count(&self) -> usize {
        self.salts.len()
    }

    /// Fills `out` with the row's features, which have unit norm.
    pub fn features(&self, row: SparseRow<'_>, out: &mut [f64]) {
        crate::simd::vectorised(
            pulp::Arch::new(),
            #[inline(always)]
            || match self.overlap {
                Overlap::Tanimoto if !row.indices.is_empty() => self.damped_waves(row, out),
                Overlap::Tanimoto | Overlap::Minmax => self.least_item_signs(row, out),
            },
        );
    }

    #[inline(always)]
    fn least_item_signs(&self, row: SparseRow<'_>, out: &mut [f64]) {
        let mut least = vec![u32::MAX; out.len()];
        let mut lowest = least.clone();
        for (input, count) in row.entries() {
            let key = mix(mix(self.seed, 3), input as u64);
            let lows = if count > DIRECT_LEVELS { &mut lowest } else { &mut least };
            for level in 0..count.min(DIRECT_LEVELS) {
                let item = mix(key, level.into()) as u32;
                for (low, salt) in lows.iter_mut().zip(&self.salts) {
                    *low = (*low).min(scramble(item ^ salt));
                }
            }
            if count > DIRECT_LEVELS {
                for ((least, input_low), &salt) in least.iter_mut().zip(&mut lowest).zip(&self.salts) {
                    *least = (*least).min(record_low(mix(!key, salt.into()), *input_low, count));
                    *input_low = u32::MAX;
                }
            }
        }
        let size = (out.len() as f64).sqrt().recip();
        for ((out, least), salt) in out.iter_mut().zip(least).zip(&self.salts) {
            *out = if scramble(least.wrapping_add(*salt)) & 1 == 0 { size } else { -size };
        }
    }

    #[inline(always)]
    fn damped_waves(&self, row: SparseRow<'_>, out: &mut [f64]) {
        let count = out.len();
        let mut sums = vec![0f32; 2 * count];
        for (input, value) in row.entries() {
            let projection = self.projections[input].get_or_init(|| self.projection(input));
            for (sum, entry) in sums.iter_mut().zip(projection) {
                *sum += f32::from(value) * entry;
            }
        }
        let size = self.overlap.size(row) as f32;
        let (linear, turns) = sums.split_at(count);
        for (((out, linear), turn), [t, phase, weight]) in out.iter_mut().zip(linear).zip(turns).zip(&self.scales) {
            let wave = (TAU as f32 * (t.sqrt() * turn + phase)).cos();
            *out = f64::from(linear * weight * wave) * f64::from((-0.5 * t * size).max(-80.0).exp());
        }
        let norm = out.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        out.iter_mut().for_each(|value| *value /= norm);
    }

    fn projection(&self, input: usize) -> Vec<f32> {
        let key = mix(mix(self.seed, 4), input as u64);
        let bits = |m: usize, draw: u64| mix(mix(key, draw), m as u64);
        let signs = (0..self.salts.len()).map(|m| if bits(m, 0) & 1 == 0 { 1.0 } else { -1.0 });
        let normals = (0..self.salts.len()).map(|m| gaussian(bits(m, 1)));
        signs.chain(normals.map(|z| (z / TAU) as f32)).collect()
    }
}

/// The least hash of levels 1 to `count`, given that of the direct levels.
fn record_low(key: u64, mut low: u32, count: u16) -> u32 {
    let mut level = f64::from(DIRECT_LEVELS);
    while low > 0 {
        let chance = f64::from(low) / 2f64.powi(32);
        let draw = mix(key, level as u64);
        level += (uniform(draw).ln() / (-chance).ln_1p()).floor() + 1.0;
        if level > f64::from(count) {
            break;
        }
        low = (f64::from(low) * uniform(mix(draw, 0))) as u32;
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::points::Counts;
    use ndarray::array;

    #[test]
    fn features_have_the_kernel_as_their_covariance() {
        let rows = array![
            [2., 1., 0., 0.],
            [1., 1., 1., 0.],
            [0., 0., 0., 0.],
            [300., 40., 0., 1.],
            [120., 90., 3., 0.],
            [0., 0., 0., 1.]
        ];
        for overlap in Overlap::ALL {
            let counts = Counts::read(&rows, "x").unwrap();
            let hashes = Hashes::new(overlap, 4, 400_000, 5, 100.0);
            let mut features = ndarray::Array2::zeros((6, 400_000));
            for i in 0..6 {
                hashes.features(counts.row(i), features.row_mut(i).as_slice_mut().unwrap());
            }
            for ((i, j), estimate) in features.dot(&features.t()).indexed_iter() {
                let exact = overlap.between(counts.row(i), counts.row(j));
                assert!((estimate - exact).abs() < 0.015, "{overlap:?} ({i}, {j}): {estimate} against {exact}");
            }
        }
    }
}
