//! An ordered stream of dispatches, cut into submissions by estimated work.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_intrusive::channel::shared::oneshot_channel;

use super::Tuning;
use super::device::Gpu;
use super::jobs::JOB_BYTES;
use super::shader::Shader;
use super::timing::Timing;
use crate::error::Result;

/// Bytes staged before a submission. Running out of staging memory loses the device.
const UPLOAD_CHUNK: usize = 32 << 20;
/// Submissions that may be in flight, which bounds the memory that they hold.
const IN_FLIGHT: usize = 8;
/// Dispatches in one submission, whatever their work.
const MOST_DISPATCHES: usize = 2048;
/// The most workgroups on one axis of a grid.
pub(super) const AXIS: usize = 65_535;

pub(super) struct Dispatch<'a, Job> {
    pub shader: Shader,
    pub buffers: &'a [&'a wgpu::Buffer],
    pub job: Job,
    pub grid: [usize; 3],
    /// Estimated arithmetic instructions.
    pub work: f64,
}

/// Counts of what a stream has done.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub dispatches: usize,
    pub submissions: usize,
    pub read_backs: usize,
    /// Bytes that crossed the bus, either way.
    pub bytes: usize,
    /// The most estimated work in one dispatch.
    pub largest_work: f64,
}

#[derive(Default)]
struct Pending {
    /// The pass comes first, so that it ends before its encoder is dropped.
    open: Option<(wgpu::ComputePass<'static>, wgpu::CommandEncoder)>,
    bind_groups: HashMap<((usize, usize), Vec<wgpu::Buffer>), wgpu::BindGroup>,
    dispatches: usize,
    work: f64,
    staged: usize,
}

pub(super) struct Stream {
    pub gpu: Arc<Gpu>,
    pub tuning: Tuning,
    pub double: bool,
    pub traffic: RefCell<Traffic>,
    pending: RefCell<Pending>,
    in_flight: RefCell<VecDeque<wgpu::SubmissionIndex>>,
    finished: wgpu::Buffer,
    dispatched_groups: Cell<u32>,
    scratch: RefCell<HashMap<&'static str, wgpu::Buffer>>,
    timing: Option<RefCell<Timing>>,
}

fn storage(gpu: &Gpu, label: &str, bytes: usize) -> wgpu::Buffer {
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    gpu.buffer(Some(label), bytes.max(32) as u64, usage)
}

impl Drop for Stream {
    /// The queue keeps its order, so a later stream may use the scratch buffers at once.
    fn drop(&mut self) {
        self.gpu.spare().extend(self.scratch.take());
    }
}

impl Stream {
    pub fn new(gpu: Arc<Gpu>, tuning: Tuning, double: bool) -> Self {
        Self {
            finished: storage(&gpu, "finished workgroups", 4),
            scratch: RefCell::default(),
            timing: Timing::new(&gpu, MOST_DISPATCHES).map(RefCell::new),
            gpu,
            tuning,
            double,
            traffic: RefCell::default(),
            pending: RefCell::default(),
            in_flight: RefCell::default(),
            dispatched_groups: Cell::new(0),
        }
    }

    /// Compiles in parallel any of these shaders that are not yet compiled.
    pub fn prepare(&self, shaders: impl IntoIterator<Item = Shader>) {
        self.gpu.prepare(shaders, self.double);
    }

    /// A new buffer of zeros.
    pub fn buffer(&self, label: &str, bytes: usize) -> wgpu::Buffer {
        storage(&self.gpu, label, bytes)
    }

    /// At least this many bytes of any contents. Calls with one label share them, because allocating is slow.
    pub fn scratch(&self, label: &'static str, bytes: usize) -> wgpu::Buffer {
        let mut held = self.scratch.borrow_mut();
        if held.get(label).is_none_or(|buffer| buffer.size() < bytes as u64) {
            let spare = self.gpu.spare().remove(label).filter(|buffer| buffer.size() >= bytes as u64);
            // Sizes vary a little from one batch to the next, which must not mean a new buffer each time.
            let roomy = (bytes + bytes / 8).min(self.tuning.binding_bytes).max(bytes).next_multiple_of(32);
            held.insert(label, spare.unwrap_or_else(|| self.buffer(label, roomy)));
        }
        held[label].clone()
    }

    /// A new buffer with these contents.
    pub fn upload<T: bytemuck::Pod>(&self, label: &str, contents: &[T]) -> Result<wgpu::Buffer> {
        let buffer = self.buffer(label, size_of_val(contents));
        self.write(&buffer, 0, bytemuck::cast_slice(contents))?;
        Ok(buffer)
    }

    /// Replaces part of a buffer that is in use.
    pub fn overwrite(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        // A write lands before the whole of the next submission.
        if self.pending.borrow().open.is_some() {
            self.submit()?;
        }
        self.write(buffer, offset, bytes)
    }

    fn write(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        for (i, chunk) in bytes.chunks(UPLOAD_CHUNK).enumerate() {
            self.gpu.guarded(|| self.gpu.queue.write_buffer(buffer, (offset + i * UPLOAD_CHUNK) as u64, chunk))?;
            self.traffic.borrow_mut().bytes += chunk.len();
            self.pending.borrow_mut().staged += chunk.len();
            if self.pending.borrow().staged >= UPLOAD_CHUNK {
                self.submit()?;
            }
        }
        Ok(())
    }

    pub fn dispatch<Job: bytemuck::Pod>(&self, dispatch: Dispatch<'_, Job>) -> Result<()> {
        let Dispatch { shader, buffers, job, grid, work } = dispatch;
        if grid.contains(&0) {
            return Ok(());
        }
        let device = &self.gpu.device;
        let compiled = self.gpu.pipeline(shader, self.double);
        self.gpu.healthy()?;
        let mut guard = self.pending.borrow_mut();
        let pending = &mut *guard;
        let (pass, _) = pending.open.get_or_insert_with(|| {
            let mut encoder = device.create_command_encoder(&Default::default());
            (encoder.begin_compute_pass(&Default::default()).forget_lifetime(), encoder)
        });
        let key = (shader.bindings(), buffers.iter().map(|&buffer| buffer.clone()).collect());
        let bind_group = pending.bind_groups.entry(key).or_insert_with(|| {
            let all = std::iter::once(&self.finished).chain(buffers.iter().copied());
            let entries: Vec<_> = (0..)
                .zip(all)
                .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
                .collect();
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some("operands"),
                layout: &compiled.layout,
                entries: &entries,
            })
        });
        let mut fields = [0; JOB_BYTES];
        fields[..size_of::<Job>()].copy_from_slice(bytemuck::bytes_of(&job));
        self.timing.iter().for_each(|timing| timing.borrow_mut().stamp(pass, shader.name(self.double)));
        pass.set_pipeline(&compiled.pipeline);
        pass.set_bind_group(0, &*bind_group, &[]);
        pass.set_immediates(0, &fields);
        pass.dispatch_workgroups(grid[0] as u32, grid[1] as u32, grid[2] as u32);

        self.dispatched_groups.update(|count| count.wrapping_add(grid.iter().product::<usize>() as u32));
        self.traffic.borrow_mut().dispatches += 1;
        let largest_work = self.traffic.borrow().largest_work.max(work);
        self.traffic.borrow_mut().largest_work = largest_work;
        pending.work += work;
        pending.dispatches += 1;
        let full = pending.work >= self.tuning.submission_work || pending.dispatches >= MOST_DISPATCHES;
        drop(guard);
        if full { self.submit() } else { Ok(()) }
    }

    /// Starts the recorded work, without waiting for it.
    pub fn submit(&self) -> Result<()> {
        self.submit_with(|_| ())
    }

    fn submit_with(&self, copies: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        let mut stamps = Vec::new();
        let mut encoder = match self.pending.take().open {
            Some((pass, mut encoder)) => {
                match &self.timing {
                    Some(timing) => stamps.resize(timing.borrow_mut().close(pass, &mut encoder), 0),
                    None => drop(pass),
                }
                encoder
            }
            None => self.gpu.device.create_command_encoder(&Default::default()),
        };
        copies(&mut encoder);
        let index = self.gpu.guarded(|| self.gpu.queue.submit([encoder.finish()]))?;
        self.traffic.borrow_mut().submissions += 1;
        if let Some(timing) = self.timing.as_ref().filter(|_| !stamps.is_empty()) {
            self.read(&mut [(&timing.borrow().resolved, bytemuck::cast_slice_mut(&mut stamps))])?;
            timing.borrow_mut().record(&self.gpu, &stamps);
        }
        let mut in_flight = self.in_flight.borrow_mut();
        in_flight.extend(index);
        if in_flight.len() > IN_FLIGHT { self.wait(in_flight.pop_front()) } else { Ok(()) }
    }

    fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let polled =
            self.gpu.guarded(|| self.gpu.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }))?;
        polled.map(drop).map_err(|error| self.gpu.fail(&error.to_string()))
    }

    /// Waits for all work, then copies each buffer's start to its slice.
    pub fn read(&self, parts: &mut [(&wgpu::Buffer, &mut [u8])]) -> Result<()> {
        let sized: Vec<_> = parts.iter().map(|(buffer, out)| (*buffer, out.len())).collect();
        self.read_with(&sized, |at, bytes| parts[at].1.copy_from_slice(bytes))
    }

    /// Waits for all work, then hands `take` the position and the first so many bytes of each buffer.
    pub fn read_with(&self, parts: &[(&wgpu::Buffer, usize)], mut take: impl FnMut(usize, &[u8])) -> Result<()> {
        let mut finished = [0; 4];
        let counter = [(&self.finished, finished.len())];
        let all: Vec<_> = parts.iter().chain(&counter).enumerate().filter(|(_, part)| part.1 > 0).collect();
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging: Vec<_> =
            all.iter().map(|(_, part)| self.gpu.buffer(Some("read-back"), part.1 as u64, usage)).collect();
        self.submit_with(|encoder| {
            all.iter()
                .zip(&staging)
                .for_each(|((_, (buffer, _)), stage)| encoder.copy_buffer_to_buffer(buffer, 0, stage, 0, stage.size()))
        })?;

        let map = |stage: &wgpu::Buffer| {
            let (sender, receiver) = oneshot_channel();
            stage.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
            receiver
        };
        let receivers: Vec<_> = staging.iter().map(map).collect();
        self.wait(None)?;
        for ((&(at, _), stage), receiver) in all.iter().zip(&staging).zip(receivers) {
            let mapped = pollster::block_on(receiver.receive()).is_some_and(|result| result.is_ok());
            let view = mapped.then(|| stage.get_mapped_range(..).ok()).flatten();
            let view = view.ok_or_else(|| self.gpu.fail("results could not be read back"))?;
            if at < parts.len() { take(at, &view) } else { finished.copy_from_slice(&view) }
        }
        self.traffic.borrow_mut().read_backs += 1;
        self.traffic.borrow_mut().bytes += all.iter().map(|(_, part)| part.1).sum::<usize>();
        if u32::from_ne_bytes(finished) != self.dispatched_groups.get() {
            return Err(self.gpu.fail("the driver dropped work, probably on a time-out"));
        }
        Ok(())
    }
}
