//! The GPU back end: wgpu compute shaders in f32, and in f64 where the adapter has it.

mod device;
mod field;
mod layout;
mod paths;
mod product;
mod shader;
mod stream;
mod update;

use std::rc::Rc;
use std::sync::Arc;

pub(super) use device::{Description, Gpu, adapters};
pub(super) use stream::Traffic;

use self::stream::Stream;
use super::{Backend, Field, Iterates, Paths, Space, Term};
use crate::error::Result;
use crate::points::Points;
use crate::report::Precision;

/// Tile shapes and work sizes. The GPU check sweeps over them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// The narrow product shader serves up to this many inputs,
    pub narrow_dims: usize,
    /// and up to this many columns,
    pub narrow_columns: usize,
    /// in workgroups of this size.
    pub narrow_threads: usize,
    /// The most columns that a thread of the general product shader holds.
    pub thread_columns: usize,
    /// A product with fewer workgroups than this also splits its sources.
    pub filling_groups: usize,
    /// Instructions in a submission: tens of milliseconds on a slow GPU, far from any watchdog.
    pub submission_work: f64,
    pub binding_bytes: usize,
}

impl Tuning {
    pub fn new(gpu: &Gpu, precision: Precision) -> Self {
        let limits = gpu.device.limits();
        let discrete = gpu.device.adapter_info().device_type == wgpu::DeviceType::DiscreteGpu;
        // Most GPUs run f64 at 1/32 of their f32 rate or less.
        let slowdown = if precision == Precision::F64 { 32.0 } else { 1.0 };
        Self {
            narrow_dims: 24,
            narrow_columns: 8,
            narrow_threads: 128,
            thread_columns: 8,
            filling_groups: 1024,
            submission_work: if discrete { 6e10 } else { 1e10 } / slowdown,
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 30) as usize,
        }
    }
}

pub(super) struct Shaders(Rc<Stream>);

impl Shaders {
    pub fn new(gpu: Arc<Gpu>, tuning: Tuning, precision: Precision) -> Self {
        Self(Rc::new(Stream::new(gpu, tuning, precision == Precision::F64)))
    }

    pub fn traffic(&self) -> Traffic {
        self.0.traffic.get()
    }
}

/// Boxes `$kind::new(stream, …)` in the stream's precision.
macro_rules! in_precision {
    ($stream:expr, $module:ident::$kind:ident($($argument:expr),*)) => {
        Ok(if $stream.double {
            Box::new($module::$kind::<f64>::new($stream.clone(), $($argument),*)?)
        } else {
            Box::new($module::$kind::<f32>::new($stream.clone(), $($argument),*)?)
        })
    };
}

impl Backend for Shaders {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        in_precision!(self.0, field::Values(space, points, columns))
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        in_precision!(self.0, update::State(space, points, columns))
    }

    fn paths(&self, space: Space, terms: &[Term<'_>]) -> Result<Box<dyn Paths>> {
        in_precision!(self.0, paths::Sums(space, terms))
    }
}
