//! Finding and opening adapters, and what is shared by all work on one: pipelines and failures.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use super::shader::Shader;
use crate::error::{Error, Result};

/// Bytes of immediates that the largest job needs.
pub(super) const JOB_BYTES: usize = 48;

/// One instance for the process, behind a lock: NVIDIA's drivers crash when instances or devices
/// are created concurrently.
struct Registry {
    adapters: Vec<wgpu::Adapter>,
    opened: HashMap<usize, Arc<Gpu>>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.retain(|adapter| {
        let limits = adapter.limits();
        adapter.features().contains(wgpu::Features::IMMEDIATES)
            && limits.max_compute_invocations_per_workgroup >= 256
            && limits.max_compute_workgroup_storage_size >= 24 << 10
    });
    adapters.sort_by_key(|adapter| rank(adapter.get_info().device_type));
    Mutex::new(Registry { adapters, opened: HashMap::new() })
});

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn rank(kind: wgpu::DeviceType) -> u8 {
    match kind {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::Cpu => 3,
        _ => 2,
    }
}

/// What is known of an adapter before it is opened.
pub(crate) struct Description {
    pub name: String,
    pub hardware: bool,
    pub double: bool,
}

fn describe(adapter: &wgpu::Adapter) -> Description {
    let info = adapter.get_info();
    let hardware = info.device_type != wgpu::DeviceType::Cpu;
    Description {
        name: format!("{}, {}{}", info.name, info.backend, if hardware { "" } else { ", software" }),
        hardware,
        double: adapter.features().contains(wgpu::Features::SHADER_F64)
            && adapter.limits().max_compute_workgroup_storage_size >= 32 << 10,
    }
}

/// The usable adapters, best first.
pub(crate) fn adapters() -> Vec<Description> {
    lock(&REGISTRY).adapters.iter().map(describe).collect()
}

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

pub(crate) struct Gpu {
    pub description: Description,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pipelines: Mutex<HashMap<(Shader, bool), Arc<Pipeline>>>,
    /// The first error. wgpu's default handler would panic, and its error scopes are per thread.
    failure: Arc<OnceLock<String>>,
}

impl Gpu {
    /// The best adapter, or with several alike, the one at `position` in rotation. `None` if there
    /// is none, or only a software one where `hardware` is wanted.
    pub fn shared(position: usize, hardware: bool) -> Result<Option<Arc<Self>>> {
        let mut registry = lock(&REGISTRY);
        let Some(best) = registry.adapters.first().filter(|best| !hardware || describe(best).hardware) else {
            return Ok(None);
        };
        let class = |adapter: &wgpu::Adapter| (adapter.get_info().device_type, adapter.get_info().backend);
        let alike: Vec<usize> =
            (0..registry.adapters.len()).filter(|&i| class(&registry.adapters[i]) == class(best)).collect();
        let index = alike[position % alike.len()];
        if registry.opened.get(&index).is_none_or(|gpu| gpu.failure.get().is_some()) {
            let gpu = Self::open(&registry.adapters[index])?;
            registry.opened.insert(index, Arc::new(gpu));
        }
        Ok(registry.opened.get(&index).cloned())
    }

    /// A device of its own, which a test may break.
    #[cfg(test)]
    pub fn private() -> Option<Arc<Self>> {
        let gpu = lock(&REGISTRY).adapters.first().map(|adapter| Arc::new(Self::open(adapter).unwrap()));
        if gpu.is_none() {
            use std::io::Write;
            assert!(std::env::var_os("CI").is_none(), "CI needs a Vulkan driver");
            writeln!(std::io::stderr(), "skipped a shader test: there is no GPU adapter").unwrap();
        }
        gpu
    }

    /// Loses the device, or else asks it for more memory than it has.
    #[cfg(test)]
    pub fn sabotage(&self, lose: bool) {
        if lose {
            return self.device.destroy();
        }
        let (size, usage) = (1 << 50, wgpu::BufferUsages::STORAGE);
        drop(self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("too large"),
            size,
            usage,
            mapped_at_creation: false,
        }));
    }

    fn open(adapter: &wgpu::Adapter) -> Result<Self> {
        let description = describe(adapter);
        let request = wgpu::DeviceDescriptor {
            label: Some("dualgp"),
            required_features: adapter.features() & (wgpu::Features::IMMEDIATES | wgpu::Features::SHADER_F64),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request))
            .map_err(|error| failed(&description, &error.to_string()))?;
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string().split_whitespace().collect::<Vec<_>>().join(" "));
        }));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| format!("the device was lost ({reason:?}) {message}"));
        });
        Ok(Self { description, device, queue, pipelines: Mutex::default(), failure })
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

    pub(super) fn pipeline(&self, shader: Shader, double: bool) -> Arc<Pipeline> {
        lock(&self.pipelines).entry((shader, double)).or_insert_with(|| Arc::new(self.compile(shader, double))).clone()
    }

    fn compile(&self, shader: Shader, double: bool) -> Pipeline {
        let name = format!("{shader:?}");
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
        // SAFETY: the source is this crate's own. Every loop has a finite bound, every divisor is a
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
            cache: None,
        });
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
