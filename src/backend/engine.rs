//! Choosing a device, and handing over to the CPU when an automatically chosen GPU fails.

use std::cell::RefCell;
use std::sync::Arc;

use super::gpu::{self, Gpu, Shaders, Tuning};
use super::reference::Reference;
use super::{Backend, cpu};
use crate::error::{Error, Result};
use crate::report::Precision;

/// Where kernel products run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A hardware GPU if there is one and the model is large enough to gain from it, else the CPU.
    /// If that GPU fails, the CPU takes over with a warning.
    #[default]
    Auto,
    /// The best wgpu adapter, a software one included. It is an error if there is none.
    Gpu,
    /// SIMD loops on all cores.
    Cpu,
    /// Plain f64 loops on one core, for checking the others.
    Reference,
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
}

impl Device {
    /// Everything at hand. The first is what [`Device::Auto`] takes for a large model.
    pub fn adapters() -> Vec<Adapter> {
        let host = |device, name| Adapter { device, name, supports_f64: true };
        let (hardware, software): (Vec<_>, Vec<_>) = gpu::adapters().into_iter().partition(|gpu| gpu.hardware);
        let listed = |gpu: gpu::Description| Adapter {
            device: Self::Gpu,
            name: format!("gpu ({})", gpu.name),
            supports_f64: gpu.double,
        };
        let mut all: Vec<_> = hardware.into_iter().map(listed).collect();
        all.push(host(Self::Cpu, cpu::name()));
        all.extend(software.into_iter().map(listed));
        all.push(host(Self::Reference, "reference".into()));
        all
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "gpu" => Ok(Self::Gpu),
            "cpu" => Ok(Self::Cpu),
            "reference" => Ok(Self::Reference),
            _ => {
                Err(Error::InvalidInput(format!("there is no device '{name}'; choose from auto, gpu, cpu, reference")))
            }
        }
    }
}

/// Up to this many rows, opening a GPU takes longer than the CPU needs for the whole job.
const SMALL_MODEL: usize = 2048;

/// The device of one public call.
pub(crate) struct Engine {
    choice: Device,
    gpu: RefCell<Option<Arc<Gpu>>>,
    notes: RefCell<Vec<String>>,
    #[cfg(feature = "mpi")]
    world: Option<std::rc::Rc<super::mpi::World>>,
}

impl Engine {
    /// Opens the device for a model of this many rows.
    pub fn open(choice: Device, rows: usize) -> Result<Self> {
        Self::open_at(choice, rows, 0)
    }

    /// As [`Self::open`], where `position` picks among GPUs that are alike.
    fn open_at(choice: Device, rows: usize, position: usize) -> Result<Self> {
        let engine = Self::with(choice, None);
        let absent = || {
            Error::Device(
                "there is no usable GPU; install a Vulkan, Metal or DX12 driver, or choose the cpu device".into(),
            )
        };
        match choice {
            Device::Gpu => *engine.gpu.borrow_mut() = Some(Gpu::shared(position, false)?.ok_or_else(absent)?),
            Device::Auto if rows > SMALL_MODEL => match Gpu::shared(position, true) {
                Ok(gpu) => *engine.gpu.borrow_mut() = gpu,
                Err(error) => engine.hand_over(&error),
            },
            _ => {}
        }
        Ok(engine)
    }

    pub(super) fn with(choice: Device, gpu: Option<Arc<Gpu>>) -> Self {
        Self {
            choice,
            gpu: RefCell::new(gpu),
            notes: RefCell::default(),
            #[cfg(feature = "mpi")]
            world: None,
        }
    }

    /// An engine on a GPU of its own, and a function that breaks that GPU.
    #[cfg(test)]
    pub fn breakable(choice: Device) -> Option<(Self, impl Fn(bool) + Send + Sync)> {
        let gpu = Gpu::private()?;
        Some((Self::with(choice, Some(gpu.clone())), move |lose| gpu.sabotage(lose)))
    }

    /// The GPU, if there is one that has this precision.
    pub(super) fn gpu(&self, precision: Precision) -> Option<Arc<Gpu>> {
        self.gpu.borrow().clone().filter(|gpu| precision == Precision::F32 || gpu.description.double)
    }

    pub fn on_hardware_gpu(&self) -> bool {
        self.gpu(Precision::F32).is_some_and(|gpu| gpu.description.hardware)
    }

    /// The precision that work gets when it asks for this one.
    pub fn granted(&self, precision: Precision) -> Precision {
        if self.choice == Device::Reference { Precision::F64 } else { precision }
    }

    pub fn name(&self, precision: Precision) -> String {
        match self.gpu(precision) {
            Some(gpu) => format!("gpu ({})", gpu.description.name),
            None if self.choice == Device::Reference => "reference".into(),
            None => cpu::name(),
        }
    }

    pub fn backend(&self, precision: Precision) -> Box<dyn Backend> {
        let local: Box<dyn Backend> = match self.gpu(precision) {
            Some(gpu) => Box::new(Shaders::new(gpu.clone(), Tuning::new(&gpu, precision), precision)),
            None if self.choice == Device::Reference => Box::new(Reference),
            None => cpu::backend(precision),
        };
        #[cfg(feature = "mpi")]
        if let Some(world) = &self.world {
            return Box::new(super::mpi::Distributed { world: world.clone(), local });
        }
        local
    }

    /// Runs work that can simply be done again if the CPU has to take over.
    pub fn run<R>(&self, precision: Precision, mut work: impl FnMut(&dyn Backend) -> Result<R>) -> Result<R> {
        work(&*self.backend(precision)).or_else(|error| {
            self.recover(error)?;
            work(&*self.backend(precision))
        })
    }

    /// Hands over to the CPU if the error allows it, and otherwise returns the error.
    pub fn recover(&self, error: Error) -> Result<()> {
        if !(matches!(error, Error::Device(_))
            && self.choice == Device::Auto
            && self.gpu.borrow().is_some()
            && self.ranks() == 1)
        {
            return Err(error);
        }
        self.hand_over(&error);
        Ok(())
    }

    fn hand_over(&self, error: &Error) {
        self.gpu.take();
        let message = error.to_string();
        let note = format!("{}; the CPU took over", message.rsplit_once(';').map_or(&*message, |parts| parts.0));
        log::warn!("{note}");
        self.note(note);
    }

    /// Rank 0's values, on every rank. All ranks give equally many.
    pub fn of_root(&self, values: Vec<f64>) -> Result<Vec<f64>> {
        values
            .iter()
            .map(|value| self.largest(if self.is_root() { value.to_bits() } else { 0 }).map(f64::from_bits))
            .collect()
    }

    /// Records an event for the report.
    pub fn note(&self, note: String) {
        if !self.notes.borrow().contains(&note) {
            self.notes.borrow_mut().push(note);
        }
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.borrow().clone()
    }
}

#[cfg(not(feature = "mpi"))]
impl Engine {
    pub fn ranks(&self) -> usize {
        1
    }

    pub fn is_root(&self) -> bool {
        true
    }

    pub fn largest(&self, value: u64) -> Result<u64> {
        Ok(value)
    }
}

#[cfg(feature = "mpi")]
impl Engine {
    /// Opens this rank's device. Ranks on one host take different GPUs.
    pub fn open_on(cluster: &super::Cluster, choice: Device, rows: usize) -> Result<Self> {
        Ok(Self { world: Some(cluster.world.clone()), ..Self::open_at(choice, rows, cluster.world.place_on_host)? })
    }

    pub fn ranks(&self) -> usize {
        self.world.as_ref().map_or(1, |world| world.size)
    }

    /// Whether this rank is the one that writes files.
    pub fn is_root(&self) -> bool {
        self.world.as_ref().is_none_or(|world| world.rank == 0)
    }

    /// The largest of the ranks' values, so that a decision made by the clock is made by all.
    pub fn largest(&self, value: u64) -> Result<u64> {
        self.world.as_ref().map_or(Ok(value), |world| world.meet(value, None))
    }
}
