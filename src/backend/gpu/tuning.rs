//! Work sizes for one adapter. The GPU check sweeps over them.

use super::device::Gpu;
use super::product::MEMORY_WORK;
use crate::report::Precision;

/// The time that a submission may take, by the estimated rates.
const SECONDS: f64 = 0.03;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The most words of each point that a thread of the product keeps in registers, if not the usual number.
    pub held_words: Option<usize>,
    /// A product with fewer workgroups than this also splits its sources.
    pub filling_groups: usize,
    /// Instructions in a submission: tens of milliseconds on a slow GPU, far from any watchdog.
    pub submission_work: f64,
    pub binding_bytes: usize,
}

impl Tuning {
    pub fn new(gpu: &Gpu, precision: Precision) -> Self {
        let limits = gpu.device.limits();
        let largest_binding = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        // The heaviest sweep over a shard moves six quads for each that a binding holds, and is one dispatch.
        let swept = 16.0 * SECONDS * gpu.description.kind.rate(Precision::F32) / (6 * MEMORY_WORK) as f64;
        Self {
            held_words: None,
            filling_groups: 1024,
            submission_work: SECONDS * gpu.description.kind.rate(precision),
            binding_bytes: largest_binding.min(1 << 30).min(swept as u64 / 32 * 32) as usize,
        }
    }
}
