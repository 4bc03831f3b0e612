//! `dualgp check`.

use std::path::{Path, PathBuf};

use crate::backend::shader_sources;
use crate::error::require;
use crate::{Check, Device, Error, Result};

use crate::cli::output::print;
use crate::text::short;

#[derive(clap::Args)]
pub struct Args {
    /// gpu, gpu:N, cpu or auto. gpu takes a software adapter too [default: DUALGP_DEVICE, or gpu]
    #[arg(long)]
    device: Option<Device>,
    /// Only write each shader variant's WGSL to this folder, as NAME.wgsl. That needs no device
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["sweep", "json"])]
    dump_shaders: Option<PathBuf>,
    /// On a GPU, also time other work sizes
    #[arg(long)]
    sweep: bool,
    /// Print one JSON object on each line
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        if let Some(folder) = &self.dump_shaders {
            return dump_shaders(folder);
        }
        let device = self.device.map_or_else(Device::named_in_env, |device| Ok(Some(device)))?.unwrap_or(Device::Gpu);
        let name = device.adapter().map(|adapter| adapter.name).unwrap_or_default();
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
        device.check(&mut show)?;
        device.measure(self.sweep, &mut show)?;
        if failures > 0 {
            return Err(Error::Device(format!(
                "{failures} comparisons failed on {name}; update its driver, and use --device cpu until they pass"
            )));
        }
        printed
    }
}

fn dump_shaders(folder: &Path) -> Result<()> {
    require!(!folder.is_file(), "{} is a file; give --dump-shaders a folder", folder.display());
    std::fs::create_dir_all(folder).map_err(Error::io(folder))?;
    let sources = shader_sources()?;
    for (name, source) in &sources {
        let path = folder.join(format!("{name}.wgsl"));
        std::fs::write(&path, source).map_err(Error::io(&path))?;
    }
    print(&format!("wrote {} shaders to {}", sources.len(), folder.display()))
}
