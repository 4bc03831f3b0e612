//! Where and how work runs: the options that a model file does not keep.

use std::rc::Rc;

use crate::backend::{Device, Engine, Workload};
use crate::error::Result;
use crate::progress::{Clock, Observer};
use crate::solver::{Context, Options};

#[derive(Clone, Debug, Default)]
pub(crate) struct Runtime {
    pub solver: Options,
    /// Without one, the environment's.
    pub device: Option<Device>,
    pub observer: Observer,
}

/// The device and clock of one public call.
pub(crate) struct Call {
    pub engine: Rc<Engine>,
    runtime: Runtime,
    clock: Clock,
}

impl Runtime {
    /// Starts a call on a model of this size.
    pub fn call(&self, workload: Workload) -> Result<Call> {
        self.call_on(|| Engine::open(self.device()?, workload))
    }

    pub fn device(&self) -> Result<Device> {
        self.device.map_or_else(Device::from_env, Ok)
    }

    pub fn call_on(&self, open: impl FnOnce() -> Result<Engine>) -> Result<Call> {
        self.solver.validate()?;
        Ok(Call { clock: Clock::start(self.solver.max_time), engine: open()?.into(), runtime: self.clone() })
    }

    /// For solves whose result comes without a report: they must converge, and keep no checkpoint.
    pub fn strict(&self) -> Self {
        Self { solver: Options { best_effort: false, ..self.solver.auxiliary() }, ..self.clone() }
    }
}

impl Call {
    pub fn context(&self, seed: u64) -> Context<'_> {
        Context {
            engine: &self.engine,
            options: &self.runtime.solver,
            observer: &self.runtime.observer,
            clock: &self.clock,
            seed,
            job: Default::default(),
        }
    }
}
