//! The devices that a caller can name.

use super::choice::{self, Workload};
use super::{cpu, gpu};
use crate::error::{Error, Result};
use crate::report::Precision;

/// Where kernel products run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A hardware GPU where its kind, the model's size and the precision say that it beats the CPU.
    /// If that GPU fails or is too small, the CPU takes over with a warning.
    #[default]
    Auto,
    /// The best wgpu adapter, a software one included. It is an error if there is none.
    Gpu,
    /// SIMD loops on all cores.
    Cpu,
    /// Plain f64 loops on one core, for checking the others.
    Reference,
    /// The wgpu adapter with this [`Adapter::index`]. Its name is `gpu:N`.
    GpuAt(usize),
}

/// One piece of hardware, or a driver, that dualgp can run on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Adapter {
    /// The choice that leads to adapters of this kind.
    pub device: Device,
    /// A description, as reports give it.
    pub name: String,
    /// Whether it computes in f64 as well as f32.
    pub supports_f64: bool,
    /// For a wgpu adapter, the number that [`Device::GpuAt`] picks it by. The best is 0.
    pub index: Option<usize>,
}

impl Device {
    /// Everything at hand. The first is what [`Device::Auto`] takes for a large model.
    pub fn adapters() -> Vec<Adapter> {
        let gpus = gpu::adapters::adapters();
        let host = |device, name| Adapter { device, name, supports_f64: true, index: None };
        let listed = |(index, gpu): (usize, &choice::Description)| Adapter {
            device: Self::Gpu,
            name: format!("gpu ({})", gpu.name),
            supports_f64: gpu.double,
            index: Some(index),
        };
        let cores = rayon::current_num_threads();
        let faster = gpus.iter().filter(|gpu| Workload::HUGE.gains_from(gpu.kind, Precision::F32, cores)).count();
        let mut all: Vec<_> = gpus.iter().enumerate().map(listed).collect();
        all.insert(faster, host(Self::Cpu, cpu::name()));
        all.push(host(Self::Reference, "reference".into()));
        all
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Gpu => f.write_str("gpu"),
            Self::Cpu => f.write_str("cpu"),
            Self::Reference => f.write_str("reference"),
            Self::GpuAt(index) => write!(f, "gpu:{index}"),
        }
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let index = name.rsplit_once(':').and_then(|(_, index)| index.parse().ok());
        let mut known = [Self::Auto, Self::Gpu, Self::Cpu, Self::Reference].into_iter().chain(index.map(Self::GpuAt));
        known.find(|device| device.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::InvalidInput(format!(
                "there is no device '{name}'; choose from auto, gpu, cpu, reference, or gpu:N for one of several GPUs"
            ))
        })
    }
}
