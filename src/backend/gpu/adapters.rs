//! Finding adapters, describing them, and opening each once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use super::device::Gpu;
use crate::backend::choice::{Description, Kind};
use crate::error::Result;

/// One instance for the process, behind a lock: NVIDIA's drivers crash when instances or devices
/// are created concurrently.
struct Registry {
    usable: Vec<(Description, wgpu::Adapter)>,
    unusable: Vec<Description>,
    opened: HashMap<usize, Arc<Gpu>>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let all = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    let described = all.into_iter().map(|adapter| (describe(&adapter), adapter));
    let (mut usable, unusable): (Vec<_>, Vec<_>) = described.partition(|(_, adapter)| is_usable(adapter));
    usable.sort_by_key(|(description, _)| description.kind);
    let unusable = unusable.into_iter().map(|(description, _)| description).collect();
    Mutex::new(Registry { usable, unusable, opened: HashMap::new() })
});

/// Whether the drivers were loaded by a parent that forked this process. Their threads did not come along.
fn is_inherited() -> bool {
    static OWNER: OnceLock<u32> = OnceLock::new();
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_usable(adapter: &wgpu::Adapter) -> bool {
    let limits = adapter.limits();
    adapter.features().contains(wgpu::Features::IMMEDIATES)
        && limits.max_compute_invocations_per_workgroup >= 256
        && limits.max_compute_workgroup_storage_size >= 16 << 10
}

fn describe(adapter: &wgpu::Adapter) -> Description {
    let info = adapter.get_info();
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => Kind::of_discrete(&info.name),
        wgpu::DeviceType::IntegratedGpu => Kind::of_integrated(&info.name),
        wgpu::DeviceType::Cpu => Kind::Software,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => Kind::Integrated,
    };
    let (memory, uuid) = memory_and_uuid(adapter).unzip();
    Description {
        name: format!("{}, {}{}", info.name, info.backend, if kind == Kind::Software { ", software" } else { "" }),
        kind,
        double: adapter.features().contains(wgpu::Features::SHADER_F64)
            && adapter.limits().max_compute_workgroup_storage_size >= 32 << 10,
        memory,
        api: info.backend.to_str(),
        vendor: info.vendor,
        bus: info.device_pci_bus_id,
        uuid,
    }
}

/// The largest heap on the device, and its UUID. wgpu tells neither, so only Vulkan's are known.
#[cfg(any(windows, target_os = "linux"))]
fn memory_and_uuid(adapter: &wgpu::Adapter) -> Option<(u64, String)> {
    use ash::vk;
    // SAFETY: the handle is only borrowed for the queries below, and nothing is destroyed through it.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = vulkan.shared_instance().raw_instance();
    // SAFETY: the physical device belongs to this instance, and the adapter keeps both alive.
    let memory = unsafe { instance.get_physical_device_memory_properties(vulkan.raw_physical_device()) };
    let heaps = memory.memory_heaps_as_slice().iter();
    let largest =
        heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)).map(|heap| heap.size).max();
    let mut identity = vk::PhysicalDeviceIDProperties::default();
    let versions = [
        vulkan.shared_instance().instance_api_version(),
        vulkan.physical_device_capabilities().properties().api_version,
    ];
    if versions.iter().all(|&version| version >= vk::API_VERSION_1_1) {
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut identity);
        // SAFETY: as above, and Vulkan 1.1 has this query and this structure.
        unsafe { instance.get_physical_device_properties2(vulkan.raw_physical_device(), &mut properties) };
    }
    Some((largest?, hex::encode(identity.device_uuid)))
}

#[cfg(not(any(windows, target_os = "linux")))]
fn memory_and_uuid(_: &wgpu::Adapter) -> Option<(u64, String)> {
    None
}

/// The usable adapters, fastest kind first. `gpu:N` counts them from 0.
pub(crate) fn adapters() -> Vec<Description> {
    if is_inherited() {
        return Vec::new();
    }
    registry().usable.iter().map(|(description, _)| description.clone()).collect()
}

/// The adapter at this place in [`adapters`]. One that has failed is opened afresh.
pub(crate) fn open(index: usize) -> Result<Arc<Gpu>> {
    let mut registry = registry();
    if registry.opened.get(&index).is_none_or(|gpu| gpu.healthy().is_err()) {
        let (description, adapter) = &registry.usable[index];
        let gpu = Gpu::open(adapter, description.clone())?;
        registry.opened.insert(index, Arc::new(gpu));
    }
    Ok(registry.opened[&index].clone())
}

/// A device of its own, which a test may break, or may describe as another.
#[cfg(test)]
pub(crate) fn private(alter: impl FnOnce(Description) -> Description) -> Option<Arc<Gpu>> {
    use std::io::Write;
    let opened =
        registry().usable.first().map(|(description, adapter)| Gpu::open(adapter, alter(description.clone())).unwrap());
    if opened.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI needs a Vulkan driver");
        writeln!(std::io::stderr(), "skipped a shader test: there is no GPU adapter").unwrap();
    }
    opened.map(Arc::new)
}

/// Why there is no hardware adapter, on a machine that seems to have a GPU, with the remedy.
pub(crate) fn absence() -> Option<String> {
    if is_inherited() {
        return Some("a GPU does not survive fork, so workers that need one must be started by spawn".into());
    }
    let registry = registry();
    if registry.usable.iter().any(|(description, _)| description.is_hardware()) {
        return None;
    }
    if let Some(lacking) = registry.unusable.iter().find(|description| description.is_hardware()) {
        return Some(format!("the driver of {} lacks features that the shaders need; update it", lacking.name));
    }
    let named = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find(|name| std::env::var_os(name).is_some());
    if let Some(variable) = named.filter(|_| registry.usable.is_empty()) {
        return Some(format!("no Vulkan driver that {variable} names could be loaded; correct it, or unset it"));
    }
    super::absence::missing_driver(std::path::Path::new("/"))
}
