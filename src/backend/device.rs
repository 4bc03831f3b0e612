//! The devices that a caller can name.

use super::choice::{Description, Machine, Workload};
use super::visible::Visible;
use super::{cpu, gpu};
use crate::error::{Error, Result, invalid};
use crate::report::Precision;

/// Where kernel products run.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// let posterior = Gp::default().with_device(Device::Cpu).fit(&x, &y)?;
/// assert!(posterior.report().device.starts_with("cpu"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A hardware GPU where its kind, the model's size and the precision say that it beats the CPU.
    /// If that GPU fails or is too small, the CPU takes over with a warning. Under `CUDA_VISIBLE_DEVICES`, it is
    /// one of those that the variable lists.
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
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// for adapter in Device::adapters() {
///     println!("{}, f64: {}", adapter.name, adapter.supports_f64);
/// }
/// # Ok::<(), Error>(())
/// ```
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

impl Machine {
    /// Describes this machine, for the process at `position` among its job's processes on the host.
    pub fn at_hand(position: usize) -> Self {
        let adapters = gpu::adapters::adapters();
        Self { adapters, visible: Visible::from_env(), cores: rayon::current_num_threads(), position }
    }
}

impl Device {
    /// The device that the variable `DUALGP_DEVICE` names, or else [`Device::Auto`]. Work runs there unless it is
    /// given a device.
    pub fn from_env() -> Result<Self> {
        Ok(Self::named_in_env()?.unwrap_or_default())
    }

    pub(crate) fn named_in_env() -> Result<Option<Self>> {
        let name = std::env::var_os("DUALGP_DEVICE").unwrap_or_default();
        let named = Some(name.to_string_lossy().trim()).filter(|name| !name.is_empty()).map(str::parse).transpose();
        named.map_err(|error| invalid!("in DUALGP_DEVICE, {error}"))
    }

    /// Why [`Device::Auto`] takes the CPU for a large model, on a machine that seems to have a GPU.
    #[cfg(feature = "cli")]
    pub(crate) fn why_not_a_gpu() -> Option<String> {
        Machine::at_hand(0).choose(Workload::HUGE, Precision::F32).err().or_else(gpu::adapters::absence)
    }

    /// The adapter that this choice leads to for a large model.
    #[cfg(feature = "cli")]
    pub(crate) fn adapter(self) -> Option<Adapter> {
        let index = match self {
            Self::Gpu => Machine::at_hand(0).best(),
            Self::GpuAt(index) => Some(index),
            _ => None,
        };
        let is_it = |adapter: &Adapter| {
            self == Self::Auto || (adapter.index == index && (index.is_some() || adapter.device == self))
        };
        Self::adapters().into_iter().find(is_it)
    }

    /// Everything at hand. The first is what [`Device::Auto`] takes for a large model.
    pub fn adapters() -> Vec<Adapter> {
        let machine = Machine::at_hand(0);
        let host = |device, name| Adapter { device, name, supports_f64: true, index: None };
        let listed = |(index, gpu): (usize, &Description)| Adapter {
            device: Self::Gpu,
            name: format!("gpu ({})", gpu.name),
            supports_f64: gpu.double,
            index: Some(index),
        };
        let mut all: Vec<_> = machine.adapters.iter().enumerate().map(listed).collect();
        let taken = machine.choose(Workload::HUGE, Precision::F32).ok().flatten();
        // The GPUs that are like the one taken come before the CPU.
        let kind = taken.map(|index| machine.adapters[index].kind);
        let faster = machine.adapters.iter().filter(|gpu| Some(gpu.kind) <= kind).count();
        all[..taken.map_or(0, |index| index + 1)].rotate_right(usize::from(taken.is_some()));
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
            invalid!(
                "there is no device '{name}'; choose from auto, gpu, cpu, reference, or gpu:N for one of several GPUs"
            )
        })
    }
}
