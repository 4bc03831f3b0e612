//! Noticing a GPU that no driver shows, and what to do about it.

use std::path::Path;

/// Why there is no adapter for a GPU that Linux knows of, with the remedy. `root` is that of the file system.
pub(super) fn missing_driver(root: &Path) -> Option<String> {
    // A sandbox may show the card's device file and hide the bus.
    let vendor = if root.join("dev/nvidiactl").exists() { "NVIDIA" } else { vendor_on_bus(root)? };
    let remedy = match vendor {
        "NVIDIA" => {
            "install the Vulkan loader and EGL (on Debian and Ubuntu: libvulkan1 and libegl1), and start a container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics"
        }
        _ => "install one (on Debian and Ubuntu: libvulkan1 and mesa-vulkan-drivers), and give a container /dev/dri",
    };
    Some(format!("this machine has an {vendor} GPU, but no Vulkan driver for it could be loaded; {remedy}"))
}

/// The maker of a GPU among the PCI devices. A discrete card's comes before Intel, which makes most built-in ones.
fn vendor_on_bus(root: &Path) -> Option<&'static str> {
    const DISPLAY_CLASS: &str = "0x03";
    const VENDORS: [(&str, &str); 3] = [("0x10de", "NVIDIA"), ("0x1002", "AMD"), ("0x8086", "Intel")];
    let places = std::fs::read_dir(root.join("sys/bus/pci/devices")).ok()?.flatten().filter_map(|device| {
        let read = |name| std::fs::read_to_string(device.path().join(name)).ok();
        let number = read("vendor").filter(|_| read("class").is_some_and(|class| class.starts_with(DISPLAY_CLASS)))?;
        VENDORS.iter().position(|vendor| vendor.0 == number.trim())
    });
    places.min().map(|place| VENDORS[place].1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_told_from_other_devices_and_gets_its_makers_remedy() {
        let root = tempfile::tempdir().unwrap();
        let plug = |slot: &str, vendor: &str, class: &str| {
            let folder = root.path().join("sys/bus/pci/devices").join(slot);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("vendor"), format!("{vendor}\n")).unwrap();
            std::fs::write(folder.join("class"), format!("{class}\n")).unwrap();
        };
        plug("network card", "0x8086", "0x020000");
        plug("server console", "0x1a03", "0x030000");
        assert_eq!(missing_driver(root.path()), None);
        plug("built in", "0x8086", "0x030000");
        assert!(missing_driver(root.path()).unwrap().contains("mesa-vulkan-drivers"));
        plug("accelerator", "0x10de", "0x030200");
        assert!(missing_driver(root.path()).unwrap().contains("NVIDIA_DRIVER_CAPABILITIES"));
    }

    #[test]
    fn a_sandbox_with_no_bus_shows_its_card_by_the_device_file() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("dev")).unwrap();
        std::fs::write(root.path().join("dev/nvidiactl"), "").unwrap();
        assert!(missing_driver(root.path()).unwrap().contains("NVIDIA GPU"));
    }
}
