//! Stated limits, and the check that a job fits in memory before it starts.

use crate::error::{Error, Result};

/// A size that a job may not pass.
pub(crate) struct Limit {
    what: &'static str,
    most: usize,
}

pub(crate) const ROWS: Limit = Limit { what: "rows", most: 1_000_000_000 };
/// One tile of this many inputs still fits a shader invocation's loop budget.
pub(crate) const INPUTS: Limit = Limit { what: "inputs", most: 16_384 };
pub(crate) const COLUMNS: Limit = Limit { what: "samples or right-hand sides", most: 65_000 };
pub(crate) const STEP_ROWS: Limit = Limit { what: "rows in a solver's batch", most: 16_384 };
pub(crate) const SUGGESTIONS: Limit = Limit { what: "suggestions in a batch", most: 16_384 };
pub(crate) const COVARIANCE_ROWS: Limit = Limit { what: "queries in a joint covariance", most: 16_384 };

impl Limit {
    pub fn check(&self, size: usize) -> Result<()> {
        if size <= self.most {
            return Ok(());
        }
        Err(Error::TooLarge(format!("{size} {} is past the limit of {}; use fewer", self.what, self.most)))
    }
}

/// Refuses a job that would hold this many f64 values at once, if they cannot be had.
pub(crate) fn check_memory(values: f64, job: &str, remedy: &str) -> Result<()> {
    let bytes = 8.0 * values;
    if bytes < 1e8 {
        return Ok(());
    }
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) as f64;
    // A reservation touches no page, and fails under an address-space cap.
    let obstacle = if total > 0.0 && bytes > total {
        format!("this machine has {:.1} GB", total / 1e9)
    } else if std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes as usize).is_err() {
        "this process may not allocate that much".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::TooLarge(format!("{job} needs about {:.1} GB of memory, and {obstacle}; {remedy}", bytes / 1e9)))
}
