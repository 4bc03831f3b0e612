//! Shaders as wgpu hands them to drivers, for compilers that do not read WGSL.

use std::path::PathBuf;

use naga::back::{hlsl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::Result;

#[derive(clap::Args)]
pub struct Args {
    /// What `dualgp check --dump-shaders` wrote
    folder: PathBuf,
}

impl Args {
    pub fn run(&self) -> Result {
        for entry in std::fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != "wgsl") {
                continue;
            }
            let module = naga::front::wgsl::parse_str(&std::fs::read_to_string(&path)?)?;
            let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;

            // As the library asks: no checks on loops or indices, and no zeroing of workgroup memory.
            let options = spv::Options {
                lang_version: (1, 3),
                force_loop_bounding: false,
                zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
                ..Default::default()
            };
            let words = spv::write_vec(&module, &info, &options, None)?;
            std::fs::write(path.with_extension("spv"), bytemuck::cast_slice(&words))?;

            let options = hlsl::Options {
                immediates_target: Some(hlsl::BindTarget::default()),
                force_loop_bounding: false,
                restrict_indexing: false,
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            };
            let mut text = String::new();
            hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None)?;
            std::fs::write(path.with_extension("hlsl"), text)?;
        }
        Ok(())
    }
}
