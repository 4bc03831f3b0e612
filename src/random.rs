//! Named random streams. The host draws all randomness, so every device follows one trajectory.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

pub(crate) type Generator = rand_chacha::ChaCha8Rng;

/// What a stream is for. Streams are independent, so one use never shifts another's draws.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Blocks,
    Batches,
    Pivots,
    Probes,
    Features,
    Noise,
    Learning,
    Candidates,
    Check,
    Evidence,
    Folds,
}

impl Stream {
    /// The `index`-th generator of this stream.
    pub fn generator(self, seed: u64, index: u64) -> Generator {
        let mut key = [0; 32];
        key[..8].copy_from_slice(&seed.to_le_bytes());
        key[8..16].copy_from_slice(&index.to_le_bytes());
        key[16] = self as u8;
        Generator::from_seed(key)
    }
}

pub(crate) fn normal(generator: &mut Generator) -> f64 {
    generator.sample(StandardNormal)
}

/// `count` distinct indices below `n`, or all of them if there are fewer, in ascending order.
pub(crate) fn subset(generator: &mut Generator, n: usize, count: usize) -> Vec<u32> {
    let mut rows: Vec<u32> = rand::seq::index::sample(generator, n, count.min(n)).iter().map(|i| i as u32).collect();
    rows.sort_unstable();
    rows
}

/// Derives one 64-bit value from two, by the SplitMix64 finaliser.
/// Model files store seeds that pass through this function, so it must never change.
pub(crate) fn mix(seed: u64, value: u64) -> u64 {
    let mut z = seed.wrapping_add(value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// A number strictly between 0 and 1 from mixed bits. Like [`mix`], it must never change.
pub(crate) fn uniform(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

/// A standard normal number from mixed bits, by Box and Muller's method. It must never change.
pub(crate) fn gaussian(bits: u64) -> f64 {
    (-2.0 * uniform(bits).ln()).sqrt() * (std::f64::consts::TAU * uniform(mix(bits, 0))).cos()
}
