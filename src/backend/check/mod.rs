//! The device check: every operation against the reference, and its speed, on the hardware at hand.

mod cases;
mod line;
mod sums;
mod throughput;

use ndarray::Array2;

pub use line::Check;
#[cfg(any(test, feature = "cli"))]
pub(super) use sums::{SUMS, sum_points};

use super::gpu::{Shaders, Tuning};
use super::reference::Reference;
use super::{Backend, Device, Engine, Workload, cpu};
use crate::error::Result;
use crate::report::Precision;

impl Device {
    /// Compares every operation on this device with the reference, in each precision that it has.
    /// Use it to validate a driver. Each result goes to `each` as soon as it is known.
    pub fn check(self, mut each: impl FnMut(Check)) -> Result<()> {
        let engine = Engine::open(self, Workload::HUGE)?;
        let precisions = [Precision::F32, Precision::F64].map(|precision| (precision, variants(&engine, precision)));
        for case in cases::all() {
            let exact = case.run(&Reference)?;
            for (precision, variants) in &precisions {
                let Some(limit) = case.limit(*precision) else { continue };
                for (variant, backend) in variants {
                    each(Check {
                        name: format!("{case}, {precision}, {variant}"),
                        value: relative_error(&case.run(&**backend)?, &exact),
                        unit: "relative error",
                        limit: Some(limit),
                    });
                }
            }
        }
        Ok(())
    }

    /// Measures each operation's throughput in f32. With `sweep`, a GPU also tries other work sizes.
    pub fn measure(self, sweep: bool, mut each: impl FnMut(Check)) -> Result<()> {
        throughput::measure(&Engine::open(self, Workload::HUGE)?, sweep, &mut each)
    }
}

/// The named back ends to check for the engine's device in this precision.
fn variants(engine: &Engine, precision: Precision) -> Vec<(&'static str, Box<dyn Backend>)> {
    let Some(gpu) = engine.gpu(precision) else {
        return if engine.on_gpu() { Vec::new() } else { cpu::variants(precision) };
    };
    let usual = Tuning::new(&gpu, precision);
    // Small enough to cut every operation into pieces, and just large enough for two blocks of 128 rows.
    let binding_bytes = if precision == Precision::F64 { 3 << 17 } else { 3 << 16 };
    let tiny = Tuning { binding_bytes, submission_work: 2e6, filling_groups: 2, ..usual };
    let shaders = |tuning| -> Box<dyn Backend> { Box::new(Shaders::new(gpu.clone(), tuning, precision)) };
    vec![("adapter's limits", shaders(usual)), ("tiny limits", shaders(tiny))]
}

fn relative_error(found: &Array2<f64>, exact: &Array2<f64>) -> f64 {
    let largest = |values: &Array2<f64>| {
        values.fold(0.0, |most: f64, value| if value.is_nan() { f64::INFINITY } else { most.max(value.abs()) })
    };
    largest(&(found - exact)) / largest(exact)
}
