//! Work sizes for one adapter. The GPU check sweeps over them.

use super::device::Gpu;
use crate::report::Precision;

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
        Self {
            held_words: None,
            filling_groups: 1024,
            submission_work: 0.03 * gpu.description.kind.rate(precision),
            binding_bytes: largest_binding.min(1 << 30) as usize,
        }
    }
}
