//! `dualgp devices`.

use dualgp::{Device, Result};

use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let adapters = Device::adapters();
        if self.json {
            let entry = |(i, adapter): (usize, &dualgp::Adapter)| serde_json::json!({"name": adapter.name, "f64": adapter.supports_f64, "auto": i == 0});
            return print(&adapters.iter().enumerate().map(entry).collect::<serde_json::Value>().to_string());
        }
        adapters.iter().enumerate().try_for_each(|(i, adapter)| {
            print(&format!(
                "{}: {}{}",
                adapter.name,
                if adapter.supports_f64 { "f32 and f64" } else { "f32" },
                if i == 0 { "; auto takes this" } else { "" }
            ))
        })
    }
}
