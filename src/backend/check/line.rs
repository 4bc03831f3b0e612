//! One result of the device check.

/// One line of [`Device::check`](crate::Device::check): a comparison with the reference, or a measurement.
///
/// ```no_run
/// # use dualgp::{*, ndarray::*};
/// Device::Gpu.check(|check| println!("{}: {}", check.name, if check.passed() { "ok" } else { "FAILED" }))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// What was run.
    pub name: String,
    /// The figure.
    pub value: f64,
    /// The figure's unit, such as `relative error` or `evaluations/s`.
    pub unit: &'static str,
    /// For a comparison, the largest value that passes.
    pub limit: Option<f64>,
}

impl Check {
    pub(super) fn measured(name: String, value: f64, unit: &'static str) -> Self {
        Self { name, value, unit, limit: None }
    }

    /// Whether the value is within its limit. A measurement always passes.
    pub fn passed(&self) -> bool {
        self.limit.is_none_or(|limit| self.value <= limit)
    }
}
