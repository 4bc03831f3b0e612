//! `dualgp check`.

use crate::{Check, Device, Error, Result};

use crate::cli::output::print;
use crate::text::short;

#[derive(clap::Args)]
pub struct Args {
    /// gpu, gpu:N, cpu or auto. gpu takes a software adapter too
    #[arg(long, default_value = "gpu")]
    device: Device,
    /// On a GPU, also time other work sizes
    #[arg(long)]
    sweep: bool,
    /// Print one JSON object on each line
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let adapter = Device::adapters().into_iter().find(|adapter| {
            [Some(Device::Auto), Some(adapter.device), adapter.index.map(Device::GpuAt)].contains(&Some(self.device))
        });
        let name = adapter.map(|adapter| adapter.name).unwrap_or_default();
        let mut failures = 0;
        let mut printed = if self.json || name.is_empty() { Ok(()) } else { print(&name) };
        let mut show = |check: Check| {
            failures += usize::from(!check.passed());
            let verdict = check.limit.map_or("", |_| if check.passed() { "ok" } else { "FAIL" });
            let json = serde_json::json!({"device": name, "name": check.name, "value": check.value, "unit": check.unit, "limit": check.limit, "passed": check.passed()});
            let line = if self.json {
                json.to_string()
            } else {
                format!("{verdict:4} {:72} {:>9} {}", check.name, short(check.value), check.unit)
            };
            printed = std::mem::replace(&mut printed, Ok(())).and_then(|()| print(&line));
        };
        self.device.check(&mut show)?;
        self.device.measure(self.sweep, &mut show)?;
        if failures > 0 {
            return Err(Error::Device(format!(
                "{failures} comparisons failed on {name}; update its driver, and use --device cpu until they pass"
            )));
        }
        printed
    }
}
