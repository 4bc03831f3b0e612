//! Finding adapters, describing them, and opening each once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use super::device::Gpu;
use crate::backend::choice::{Description, Kind};
use crate::error::Result;

/// One instance for the process, behind a lock: NVIDIA's drivers crash when instances or devices
/// are created concurrently.
struct Registry {
    usable: Vec<(wgpu::Adapter, Description)>,
    unusable: Vec<Description>,
    opened: HashMap<usize, Arc<Gpu>>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let all = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    let described = all.into_iter().map(|adapter| (describe(&adapter), adapter));
    let (mut usable, unusable): (Vec<_>, Vec<_>) =
        described.map(|(description, adapter)| (adapter, description)).partition(|(adapter, _)| is_usable(adapter));
    usable.sort_by_key(|(_, description)| description.kind);
    let unusable = unusable.into_iter().map(|(_, description)| description).collect();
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
        wgpu::DeviceType::IntegratedGpu if info.name.starts_with("Apple") => Kind::AppleSilicon,
        wgpu::DeviceType::Cpu => Kind::Software,
        wgpu::DeviceType::IntegratedGpu | wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => Kind::Integrated,
    };
    Description {
        name: format!("{}, {}{}", info.name, info.backend, if kind == Kind::Software { ", software" } else { "" }),
        kind,
        double: adapter.features().contains(wgpu::Features::SHADER_F64)
            && adapter.limits().max_compute_workgroup_storage_size >= 32 << 10,
        memory: own_memory(adapter),
    }
}

/// The largest heap on the device. wgpu does not tell, so only Vulkan's is known.
#[cfg(any(windows, target_os = "linux"))]
fn own_memory(adapter: &wgpu::Adapter) -> Option<u64> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handle is only borrowed for the query below, and nothing is destroyed through it.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = vulkan.shared_instance().raw_instance();
    // SAFETY: the physical device belongs to this instance, and the adapter keeps both alive.
    let memory = unsafe { instance.get_physical_device_memory_properties(vulkan.raw_physical_device()) };
    let own = memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    own.map(|heap| heap.size).max()
}

#[cfg(not(any(windows, target_os = "linux")))]
fn own_memory(_: &wgpu::Adapter) -> Option<u64> {
    None
}

/// The usable adapters, fastest kind first. `gpu:N` counts them from 0.
pub(crate) fn adapters() -> Vec<Description> {
    if is_inherited() {
        return Vec::new();
    }
    registry().usable.iter().map(|(_, description)| description.clone()).collect()
}

/// The adapter at this place in [`adapters`]. One that has failed is opened afresh.
pub(crate) fn open(index: usize) -> Result<Arc<Gpu>> {
    let mut registry = registry();
    if registry.opened.get(&index).is_none_or(|gpu| gpu.healthy().is_err()) {
        let (adapter, description) = &registry.usable[index];
        let gpu = Gpu::open(adapter, description.clone())?;
        registry.opened.insert(index, Arc::new(gpu));
    }
    Ok(registry.opened[&index].clone())
}

/// A device of its own, which a test may break, or may describe as another.
#[cfg(test)]
pub(crate) fn private(alter: impl FnOnce(Description) -> Description) -> Option<Arc<Gpu>> {
    use std::io::Write;
    let opened = registry().usable.first().map(|(adapter, own)| Gpu::open(adapter, alter(own.clone())).unwrap());
    if opened.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI needs a Vulkan driver");
        writeln!(std::io::stderr(), "skipped a shader test: there is no GPU adapter").unwrap();
    }
    opened.map(Arc::new)
}

/// Why there is no hardware adapter, on a machine that seems to have a GPU.
pub(crate) fn absence() -> Option<String> {
    if is_inherited() {
        return Some("a GPU does not survive fork, so workers that need one must be started by spawn".into());
    }
    let registry = registry();
    if registry.usable.iter().any(|(_, description)| description.kind != Kind::Software) {
        return None;
    }
    if let Some(lacking) = registry.unusable.iter().find(|description| description.kind != Kind::Software) {
        return Some(format!("the driver of {} lacks features that the shaders need", lacking.name));
    }
    let named = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find(|name| std::env::var_os(name).is_some());
    if let Some(variable) = named.filter(|_| registry.usable.is_empty()) {
        return Some(format!("no Vulkan driver that {variable} names could be loaded"));
    }
    let vendor = vendor_on_bus(std::path::Path::new("/sys/bus/pci/devices"))?;
    Some(format!("this machine has an {vendor} GPU, but no Vulkan driver for it could be loaded"))
}

/// The maker of a GPU among the PCI devices that Linux lists in this folder.
fn vendor_on_bus(folder: &std::path::Path) -> Option<&'static str> {
    const DISPLAY_CLASS: &str = "0x03";
    std::fs::read_dir(folder).ok()?.flatten().find_map(|device| {
        let read = |name| std::fs::read_to_string(device.path().join(name)).ok();
        let vendor = match read("vendor")?.trim() {
            "0x10de" => "NVIDIA",
            "0x1002" => "AMD",
            "0x8086" => "Intel",
            _ => return None,
        };
        read("class")?.starts_with(DISPLAY_CLASS).then_some(vendor)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_told_from_other_devices_on_the_bus() {
        let bus = tempfile::tempdir().unwrap();
        let plug = |slot: &str, vendor: &str, class: &str| {
            let folder = bus.path().join(slot);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("vendor"), format!("{vendor}\n")).unwrap();
            std::fs::write(folder.join("class"), format!("{class}\n")).unwrap();
        };
        plug("network card", "0x8086", "0x020000");
        plug("server console", "0x1a03", "0x030000");
        assert_eq!(vendor_on_bus(bus.path()), None);
        plug("accelerator", "0x10de", "0x030200");
        assert_eq!(vendor_on_bus(bus.path()), Some("NVIDIA"));
    }
}
