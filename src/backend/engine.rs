//! Opening a call's device, and handing over to the CPU when an automatically chosen GPU cannot do the work.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::choice::{self, Machine, Workload};
use super::gpu::{self, Gpu, Shaders, Tuning, adapters};
use super::reference::Reference;
use super::team::{Solo, Team};
use super::{Backend, Device, Host, cpu};
use crate::error::{Error, Result};
use crate::limits;
use crate::report::Precision;

/// Where work in one precision runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Cpu,
    Reference,
    /// A GPU, identified by [`Gpu::serial`].
    Gpu(u64),
}

/// The device of one public call.
pub(crate) struct Engine {
    choice: Device,
    gpu: RefCell<Option<Arc<Gpu>>>,
    /// Why work in f64 does not go to the GPU too, if it does not.
    single_only: Option<String>,
    notes: RefCell<Vec<String>>,
    /// The notes that a caller must not miss.
    pub alarms: RefCell<Vec<String>>,
    pub team: Rc<dyn Team>,
}

impl Engine {
    pub fn open(choice: Device, workload: Workload) -> Result<Self> {
        Self::open_for(Rc::new(Solo), choice, workload)
    }

    /// Opens this rank's device. Ranks on one host take different GPUs.
    pub fn open_for(team: Rc<dyn Team>, choice: Device, workload: Workload) -> Result<Self> {
        let mut engine = Self {
            choice,
            gpu: RefCell::default(),
            single_only: None,
            notes: RefCell::default(),
            alarms: RefCell::default(),
            team,
        };
        match choice {
            Device::Auto => engine.open_by_size(workload),
            Device::Gpu => engine.open_named(None)?,
            Device::GpuAt(index) => engine.open_named(Some(index))?,
            Device::Cpu | Device::Reference => {}
        }
        Ok(engine)
    }

    fn open_named(&mut self, index: Option<usize>) -> Result<()> {
        let machine = Machine::at_hand(self.team.place_on_host());
        let Some(best) = machine.best() else {
            let reason = adapters::absence()
                .map_or("; install a Vulkan, Metal or DX12 driver".into(), |reason| format!(": {reason}"));
            return Err(Error::Device(format!("there is no usable GPU{reason}, or choose the cpu device")));
        };
        let all = machine.adapters;
        let index = index.unwrap_or(best);
        if index >= all.len() {
            let names: Vec<_> =
                all.iter().enumerate().map(|(i, adapter)| format!("gpu:{i} ({})", adapter.name)).collect();
            let is_from_env = Device::from_env().is_ok_and(|named| named == Device::GpuAt(index));
            let origin = if is_from_env { ", which DUALGP_DEVICE names" } else { "" };
            return Err(Error::Device(format!("there is no gpu:{index}{origin}; choose from {}", names.join(", "))));
        }
        self.gpu.replace(Some(adapters::open(index)?));
        Ok(())
    }

    fn open_by_size(&mut self, workload: Workload) {
        // Listing the adapters loads every driver, which a small job must not wait for.
        if !workload.may_gain_from_a_gpu(rayon::current_num_threads()) {
            return;
        }
        let machine = Machine::at_hand(self.team.place_on_host());
        self.single_only = machine.choose(workload, Precision::F64).err();
        let reason = match machine.choose(workload, Precision::F32) {
            Ok(Some(index)) => match adapters::open(index) {
                Ok(gpu) => return drop(self.gpu.replace(Some(gpu))),
                Err(error) => return self.hand_over(&error),
            },
            Ok(None) => adapters::absence(),
            Err(reason) => Some(reason),
        };
        self.notes.borrow_mut().extend(reason.map(|reason| format!("the CPU ran, because {reason}")));
    }

    /// An engine on a GPU of its own, with another description.
    #[cfg(test)]
    fn private(choice: Device, alter: impl FnOnce(choice::Description) -> choice::Description) -> Option<Self> {
        let mut engine = Self::open(Device::Cpu, Workload::HUGE).unwrap();
        engine.choice = choice;
        engine.gpu.replace(Some(adapters::private(alter)?));
        Some(engine)
    }

    /// An engine on a GPU of its own, and a function that breaks that GPU.
    #[cfg(test)]
    pub fn breakable(choice: Device) -> Option<(Self, impl Fn(bool) + Send + Sync)> {
        let engine = Self::private(choice, |description| description)?;
        let gpu = engine.gpu(Precision::F32)?;
        Some((engine, move |lose| gpu.sabotage(lose)))
    }

    /// The GPU, if work in this precision goes to one.
    pub(super) fn gpu(&self, precision: Precision) -> Option<Arc<Gpu>> {
        self.gpu
            .borrow()
            .clone()
            .filter(|gpu| precision == Precision::F32 || (self.single_only.is_none() && gpu.description.double))
    }

    pub fn on_gpu(&self) -> bool {
        self.gpu.borrow().is_some()
    }

    pub fn on_hardware_gpu(&self) -> bool {
        self.gpu(Precision::F32).is_some_and(|gpu| gpu.description.is_hardware())
    }

    /// About how many times as fast as the host the devices run kernel products. The host's own cores do not
    /// count, so that a plan does not depend on the number of threads.
    pub fn advantage(&self, precision: Precision) -> f64 {
        self.team.ranks() as f64 * self.gpu(precision).map_or(1.0, |gpu| gpu.description.kind.advantage(precision))
    }

    /// The precision that work gets when it asks for this one.
    pub fn granted(&self, precision: Precision) -> Precision {
        if self.choice == Device::Reference { Precision::F64 } else { precision }
    }

    pub(super) fn place(&self, precision: Precision) -> Place {
        match self.gpu(precision) {
            Some(gpu) => Place::Gpu(gpu.serial),
            None if self.choice == Device::Reference => Place::Reference,
            None => Place::Cpu,
        }
    }

    pub fn name(&self, precision: Precision) -> String {
        match self.gpu(precision) {
            Some(gpu) => format!("gpu ({})", gpu.description.name),
            None if self.choice == Device::Reference => "reference".into(),
            None => cpu::name(),
        }
    }

    pub fn host(&self) -> Host {
        if self.choice == Device::Reference { Host::Reference } else { Host::Tuned }
    }

    pub fn backend(&self, precision: Precision) -> Box<dyn Backend> {
        self.team.clone().share(match self.gpu(precision) {
            Some(gpu) => Box::new(Shaders::new(gpu.clone(), Tuning::new(&gpu, precision), precision)),
            None if self.choice == Device::Reference => Box::new(Reference),
            None => {
                if let Some(reason) = self.single_only.as_ref().filter(|_| self.on_gpu()) {
                    self.note(format!("the work in f64 ran on the CPU, because {reason}"));
                }
                cpu::backend(precision)
            }
        })
    }

    /// Checks that a solve fits the GPU, beside these bytes on the host. Where it does not, `auto` goes on with the
    /// CPU.
    pub fn make_room(&self, workload: Workload, precision: Precision, host_bytes: f64, job: &str) -> Result<()> {
        let Some(gpu) = self.gpu(precision) else { return Ok(()) };
        let per_rank = Workload { rows: workload.rows.div_ceil(self.team.ranks()), ..workload };
        let bytes = gpu::solve_bytes(per_rank, precision);
        let remedy = "keep fewer samples, or choose the cpu device";
        let choice::Description { name, kind, memory, .. } = &gpu.description;
        let room = match *memory {
            _ if kind.shares_memory() => {
                limits::check_memory((host_bytes + bytes) / 8.0, &format!("with its buffers for {name}, {job}"), remedy)
            }
            Some(memory) if bytes > memory as f64 => Err(Error::TooLarge(format!(
                "{job} needs about {:.1} GB on the GPU, and {name} has {:.1} GB; {remedy}",
                bytes / 1e9,
                memory as f64 / 1e9
            ))),
            _ => Ok(()),
        };
        match room {
            Err(error) if self.choice == Device::Auto => self.hand_over(&error),
            other => other?,
        }
        Ok(())
    }

    /// Runs work that can simply be done again if the CPU has to take over.
    pub fn run<R>(&self, precision: Precision, mut work: impl FnMut(&dyn Backend) -> Result<R>) -> Result<R> {
        self.retry(|| work(&*self.backend(precision)))
    }

    pub(super) fn retry<R>(&self, mut work: impl FnMut() -> Result<R>) -> Result<R> {
        work().or_else(|error| self.recover(error).and_then(|()| work()))
    }

    /// Hands over to the CPU if the error allows it, and otherwise returns the error.
    pub fn recover(&self, error: Error) -> Result<()> {
        if !(matches!(error, Error::Device(_))
            && self.choice == Device::Auto
            && self.on_gpu()
            && self.team.ranks() == 1)
        {
            return Err(error);
        }
        self.hand_over(&error);
        Ok(())
    }

    fn hand_over(&self, error: &Error) {
        self.gpu.take();
        let message = error.to_string();
        self.warn(format!("{}; the CPU took over", message.rsplit_once(';').map_or(&*message, |parts| parts.0)));
    }

    /// Records an event that the caller must not miss, and logs it at once.
    pub fn warn(&self, note: String) {
        if !self.alarms.borrow().contains(&note) {
            log::warn!("{note}");
            self.alarms.borrow_mut().push(note.clone());
            self.note(note);
        }
    }

    /// Records an event for the report.
    pub fn note(&self, note: String) {
        if !self.notes.borrow().contains(&note) {
            self.notes.borrow_mut().push(note);
        }
    }

    /// Takes back the notes of work that was given up, and puts these in their place. Warnings have been seen, and stay.
    pub fn restore_notes(&self, notes: Vec<String>) {
        self.notes.replace(notes);
        self.alarms.borrow().iter().for_each(|alarm| self.note(alarm.clone()));
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.borrow().clone()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.gpu.get_mut().iter().for_each(|gpu| gpu.end_call());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::choice::Kind;

    #[test]
    fn a_job_past_the_gpus_memory_is_refused_with_the_limit_or_goes_to_the_cpu() {
        let small =
            |description| choice::Description { kind: Kind::Discrete, memory: Some(2_000_000_000), ..description };
        let fit =
            |engine: &Engine, rows| engine.make_room(Workload { rows, ..Workload::HUGE }, Precision::F32, 0.0, "this");
        let Some(named) = Engine::private(Device::Gpu, small) else { return };
        fit(&named, 1_000_000).unwrap();
        assert!(matches!(fit(&named, 2_000_000), Err(Error::TooLarge(message)) if message.contains("has 2.0 GB")));

        let auto = Engine::private(Device::Auto, small).unwrap();
        fit(&auto, 2_000_000).unwrap();
        assert!(auto.name(Precision::F32).starts_with("cpu") && auto.notes()[0].contains("has 2.0 GB"));

        let shared =
            Engine::private(Device::Gpu, |description| choice::Description { kind: Kind::Integrated, ..description })
                .unwrap();
        assert!(
            matches!(fit(&shared, 10_000_000_000), Err(Error::TooLarge(message)) if message.contains("its buffers"))
        );
    }
}
