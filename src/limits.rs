//! Stated limits, and the check that a job fits in memory before it starts.

use std::path::Path;

use crate::error::{Error, Result};

/// An upper limit on one size of a job.
pub(crate) struct Limit {
    what: &'static str,
    most: usize,
}

pub(crate) const ROWS: Limit = Limit { what: "rows", most: 1_000_000_000 };
/// With this many inputs, one tile still fits within the loop limit of a shader invocation.
pub(crate) const INPUTS: Limit = Limit { what: "inputs", most: 16_384 };
pub(crate) const COLUMNS: Limit = Limit { what: "samples or right-hand sides", most: 65_000 };
pub(crate) const STEP_ROWS: Limit = Limit { what: "rows in a solver's batch", most: 16_384 };
pub(crate) const SUGGESTIONS: Limit = Limit { what: "suggestions in a batch", most: 16_384 };
pub(crate) const DERIVATIVE_ROWS: Limit = Limit { what: "values and derivatives", most: 16_384 };
pub(crate) const COVARIANCE_ROWS: Limit = Limit { what: "queries in a joint covariance", most: 16_384 };

impl Limit {
    pub fn check(&self, size: usize) -> Result<()> {
        if size <= self.most {
            return Ok(());
        }
        Err(Error::TooLarge(format!("{size} {} is past the limit of {}; use fewer", self.what, self.most)))
    }
}

/// Whether this many f64 values fit in memory.
pub(crate) fn has_room(values: f64) -> bool {
    check_memory(values, "", "").is_ok()
}

/// Returns an error that names the `job` and the `remedy` unless this many f64 values fit in memory.
pub(crate) fn check_memory(values: f64, job: &str, remedy: &str) -> Result<()> {
    let bytes = 8.0 * values;
    if bytes < 1e8 {
        return Ok(());
    }
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let total = system.total_memory() as f64;
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = group_limit(Path::new("/sys/fs/cgroup"), &membership);
    // A reservation touches no page, and fails under an address-space cap.
    let obstacle = if let Some((limit, group)) = group.filter(|&(limit, _)| limit < bytes.min(total)) {
        format!("the control group {group} allows {:.1} GB", limit / 1e9)
    } else if total > 0.0 && bytes > total {
        format!("this machine has {:.1} GB", total / 1e9)
    } else if std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes as usize).is_err() {
        "this process may not allocate that much".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::TooLarge(format!("{job} needs about {:.1} GB of memory, and {obstacle}; {remedy}", bytes / 1e9)))
}

/// The lowest memory limit on a process's control group or on one above it, and that group. Slurm and
/// containers set theirs below the root. `membership` is the text of /proc/self/cgroup, of either version.
fn group_limit(mount: &Path, membership: &str) -> Option<(f64, String)> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|name| name == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        Some(Path::new(path).ancestors().filter_map(move |group| {
            let path = mount.join(controllers).join(group.strip_prefix("/").ok()?).join(file);
            Some((std::fs::read_to_string(path).ok()?.trim().parse::<u64>().ok()?, group))
        }))
    });
    limits.flatten().min().map(|(limit, group)| (limit as f64, group.display().to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_control_group_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slurm/memory.max", "8000000000"),
            ("slurm/job_7/memory.max", "2000000000"),
            ("slurm/job_7/step_0/memory.max", "max"),
            ("slurm/job_8/memory.max", "1000"),
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/old/memory.limit_in_bytes", "3000000000"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{limit}\n")).unwrap();
        }
        let limit = |membership| group_limit(mount.path(), membership);
        assert_eq!(limit("0::/slurm/job_7/step_0\n"), Some((2e9, "/slurm/job_7".into())));
        assert_eq!(limit("5:cpu:/slurm/job_8\n4:memory:/old/task\n0::/\n"), Some((3e9, "/old".into())));
        assert_eq!(limit("0::/elsewhere\n"), None);
    }
}
