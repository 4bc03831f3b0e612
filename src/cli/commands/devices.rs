//! `dualgp devices`.

use crate::{Adapter, Device, Result};

use crate::cli::console;
use crate::cli::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let adapters = Device::adapters();
        // A wrong value is only noted, since this is the command that tells the right ones.
        match Device::named_in_env() {
            Ok(None) => {}
            Ok(Some(device)) if device.adapter().is_some() => {
                console::note(&format!("DUALGP_DEVICE makes {device} the default device"));
            }
            Ok(Some(device)) => console::note(&format!("DUALGP_DEVICE names {device}, which is not in this list")),
            Err(error) => console::note(&error.to_string()),
        }
        if self.json {
            let entry = |(i, adapter): (usize, &Adapter)| serde_json::json!({"name": adapter.name, "f64": adapter.supports_f64, "auto": i == 0, "device": flag(adapter)});
            return print(&adapters.iter().enumerate().map(entry).collect::<serde_json::Value>().to_string());
        }
        adapters.iter().enumerate().try_for_each(|(i, adapter)| {
            print(&format!(
                "{}: {}{}{}",
                adapter.name,
                if adapter.supports_f64 { "f32 and f64" } else { "f32" },
                adapter.index.map_or(String::new(), |_| format!("; --device {}", flag(adapter))),
                if i == 0 { "; auto takes this for a large model" } else { "" }
            ))
        })?;
        Device::why_not_a_gpu()
            .iter()
            .for_each(|reason| console::note(&format!("auto takes no GPU, because {reason}")));
        Ok(())
    }
}

/// The value of `--device` that picks this adapter.
fn flag(adapter: &Adapter) -> String {
    adapter.index.map_or(adapter.device, Device::GpuAt).to_string()
}
