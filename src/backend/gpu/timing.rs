//! The device's time in each shader, for tuning. `RUST_LOG=dualgp::timing=trace` turns it on.
//!
//! The host then waits for each submission, so a job takes longer than the sum of these times.

use std::collections::BTreeMap;

use super::device::Gpu;

const TARGET: &str = "dualgp::timing";
const FEATURES: wgpu::Features = wgpu::Features::TIMESTAMP_QUERY.union(wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES);

/// What a device must be opened with.
pub(super) fn features() -> wgpu::Features {
    if log::log_enabled!(target: TARGET, log::Level::Trace) { FEATURES } else { wgpu::Features::empty() }
}

pub(super) struct Timing {
    stamps: wgpu::QuerySet,
    pub resolved: wgpu::Buffer,
    /// The shader that follows each stamp of the open submission.
    names: Vec<String>,
    /// Each shader's dispatches and seconds.
    totals: BTreeMap<String, (usize, f64)>,
}

impl Timing {
    /// For submissions of up to this many dispatches.
    pub fn new(gpu: &Gpu, dispatches: usize) -> Option<Self> {
        let count = dispatches as u32 + 1;
        let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        gpu.device.features().contains(FEATURES).then(|| Self {
            stamps: gpu.device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count,
            }),
            resolved: gpu.buffer(None, 8 * u64::from(count), usage),
            names: Vec::new(),
            totals: BTreeMap::new(),
        })
    }

    /// Marks the start of a dispatch.
    pub fn stamp(&mut self, pass: &mut wgpu::ComputePass<'_>, name: String) {
        pass.write_timestamp(&self.stamps, self.names.len() as u32);
        self.names.push(name);
    }

    /// Marks the end of the last dispatch, and gives the number of stamps that `resolved` will hold.
    pub fn close(&mut self, mut pass: wgpu::ComputePass<'_>, encoder: &mut wgpu::CommandEncoder) -> usize {
        let count = self.names.len() as u32 + 1;
        pass.write_timestamp(&self.stamps, count - 1);
        drop(pass);
        encoder.resolve_query_set(&self.stamps, 0..count, &self.resolved, 0);
        count as usize
    }

    pub fn record(&mut self, gpu: &Gpu, stamps: &[u64]) {
        let tick = 1e-9 * f64::from(gpu.queue.get_timestamp_period());
        for (name, ends) in self.names.drain(..).zip(stamps.windows(2)) {
            let (dispatches, seconds) = self.totals.entry(name).or_default();
            *dispatches += 1;
            *seconds += tick * ends[1].saturating_sub(ends[0]) as f64;
        }
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        for (name, (dispatches, seconds)) in &self.totals {
            log::trace!(target: TARGET, "{seconds:9.4} s in {dispatches:6} dispatches of {name}");
        }
    }
}
