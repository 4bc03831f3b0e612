//! An opened adapter, and what is shared by all work on it: pipelines and failures.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::cache::Cache;
use super::jobs::JOB_BYTES;
use super::shader::Shader;
use crate::backend::choice::Description;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// The first thread to need a pipeline compiles it, and any other waits.
type Slot = Arc<OnceLock<Pipeline>>;

pub(crate) struct Gpu {
    pub description: Description,
    /// A unique number for each opened device, because buffers are valid on one device only.
    pub serial: u64,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    /// The pipelines, by shader and by whether it is in f64.
    pipelines: Mutex<HashMap<(Shader, bool), Slot>>,
    cache: Option<Cache>,
    /// Scratch buffers by label, which streams hand on until a call ends.
    spare: Mutex<HashMap<&'static str, wgpu::Buffer>>,
    /// Whether a shader has been compiled since the cache was saved.
    cache_is_stale: AtomicBool,
    /// The first error. wgpu's default handler would panic, and its error scopes are per thread.
    failure: Arc<OnceLock<String>>,
}

impl Gpu {
    /// Loses the device, or else asks it for more memory than it has.
    #[cfg(test)]
    pub fn sabotage(&self, lose: bool) {
        if lose {
            return self.device.destroy();
        }
        drop(self.buffer(Some("too large"), 1 << 50, wgpu::BufferUsages::STORAGE));
    }

    pub(super) fn open(adapter: &wgpu::Adapter, description: Description) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let wanted = wgpu::Features::IMMEDIATES | wgpu::Features::SHADER_F64 | wgpu::Features::PIPELINE_CACHE;
        let request = wgpu::DeviceDescriptor {
            label: Some("dualgp"),
            required_features: adapter.features() & (wanted | super::timing::features()),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request))
            .map_err(|error| failed(&description, &error.to_string()))?;
        let failure = Arc::new(OnceLock::new());
        let on_error = failure.clone();
        let on_loss = failure.clone();
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string().split_whitespace().collect::<Vec<_>>().join(" "));
        }));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| format!("the device was lost ({reason:?}) {message}"));
        });
        let serial = OPENED.fetch_add(1, Ordering::Relaxed);
        // Software drivers keep nothing in a cache.
        let cache = description.is_hardware().then(|| Cache::open(adapter, &device)).flatten();
        Ok(Self {
            description,
            serial,
            device,
            queue,
            pipelines: Mutex::default(),
            cache,
            spare: Mutex::default(),
            cache_is_stale: false.into(),
            failure,
        })
    }

    pub(super) fn buffer(&self, label: Option<&str>, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false })
    }

    pub(super) fn healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |reason| Err(failed(&self.description, reason)))
    }

    /// Records a failure, and returns the error for the first one.
    pub(super) fn fail(&self, reason: &str) -> Error {
        failed(&self.description, self.failure.get_or_init(|| reason.to_owned()))
    }

    /// Runs a wgpu call that panics on a lost device whatever the error handler.
    pub(super) fn guarded<R>(&self, call: impl FnOnce() -> R) -> Result<R> {
        self.healthy()?;
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call))
            .map_err(|_| self.fail("the device was lost"))?;
        self.healthy().map(|()| result)
    }

    fn slot(&self, shader: Shader, double: bool) -> Slot {
        self.pipelines.lock().unwrap_or_else(PoisonError::into_inner).entry((shader, double)).or_default().clone()
    }

    pub(super) fn pipeline(&self, shader: Shader, double: bool) -> Pipeline {
        self.slot(shader, double).get_or_init(|| self.compile(shader, double)).clone()
    }

    /// Compiles in parallel any of these shaders that are not yet compiled.
    pub(super) fn prepare(&self, shaders: impl IntoIterator<Item = Shader>, double: bool) {
        // A worker of the shared pool that waited here could be given a task that needs the same shader.
        std::thread::scope(|scope| {
            for shader in shaders.into_iter().filter(|&shader| self.slot(shader, double).get().is_none()) {
                // Compilers recurse deeply. A shader that gets no thread is compiled at its first dispatch.
                let thread = std::thread::Builder::new().stack_size(8 << 20);
                drop(thread.spawn_scoped(scope, move || self.pipeline(shader, double)));
            }
        });
    }

    pub(super) fn spare(&self) -> MutexGuard<'_, HashMap<&'static str, wgpu::Buffer>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the scratch buffers, and keeps the shaders that have been compiled for later processes.
    pub fn end_call(&self) {
        self.spare().clear();
        if self.cache_is_stale.swap(false, Ordering::Relaxed) && self.healthy().is_ok() {
            self.cache.iter().for_each(Cache::save);
        }
    }

    fn compile(&self, shader: Shader, double: bool) -> Pipeline {
        let start = std::time::Instant::now();
        let name = shader.name(double);
        let label = Some(name.as_str());
        let (reads, writes) = shader.bindings();
        let entry = |binding: usize| wgpu::BindGroupLayoutEntry {
            binding: binding as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: (1..=reads).contains(&binding) },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..=reads + writes).map(entry).collect();
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let pipeline_layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: JOB_BYTES as u32,
        });
        let source =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(shader.source(double).into()) };
        // Tests keep the checks, so that a stray index shows as a wrong answer.
        let checks =
            if cfg!(test) { wgpu::ShaderRuntimeChecks::checked() } else { wgpu::ShaderRuntimeChecks::unchecked() };
        // SAFETY: the source is this crate's own. Every loop has a finite bound, every integer divisor is a
        // non-zero constant, and every index is inside whole tiles that the host sized for the job.
        let module = unsafe { self.device.create_shader_module_trusted(source, checks) };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            // Shaders write workgroup memory before they read it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: self.cache.as_ref().map(|cache| &cache.pipelines),
        });
        self.cache_is_stale.store(true, Ordering::Relaxed);
        log::debug!("compiled {name} in {:.0?}", start.elapsed());
        Pipeline { pipeline, layout }
    }
}

fn failed(description: &Description, reason: &str) -> Error {
    Error::Device(format!(
        "the GPU ({}) failed: {}; try again, or choose the cpu device",
        description.name,
        reason.trim()
    ))
}
