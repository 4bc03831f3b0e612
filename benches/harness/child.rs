//! Measurements in processes of their own, so that each has its own peak memory. They print JSON lines.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Common, Result};

/// The peers' scripts travel inside the binary, so that it runs anywhere.
const SCRIPTS: [(&str, &str); 15] = [
    ("campaigns", include_str!("../peers/campaigns.py")),
    ("clouds", include_str!("../peers/clouds.py")),
    ("problems", include_str!("../peers/problems.py")),
    ("laboratory", include_str!("../peers/laboratory.py")),
    ("measure", include_str!("../peers/measure.py")),
    ("versions", include_str!("../peers/versions.py")),
    ("throughput", include_str!("../peers/throughput.py")),
    ("emulators", include_str!("../peers/emulators.py")),
    ("exact", include_str!("../peers/exact.py")),
    ("forecasts", include_str!("../peers/forecasts.py")),
    ("series", include_str!("../peers/series.py")),
    ("spatial", include_str!("../peers/spatial.py")),
    ("tables", include_str!("../peers/tables.py")),
    ("targets", include_str!("../peers/targets.py")),
    ("thompson", include_str!("../peers/thompson.py")),
];

/// What the command printed before it ended, or was killed at the time limit.
fn lines(command: &mut Command, seconds: f64) -> Result<Vec<Value>> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let start = Instant::now();
    let mut pipe = child.stdout.take().ok_or("no pipe")?;
    let reader = std::thread::spawn(move || {
        let mut text = String::new();
        pipe.read_to_string(&mut text).map(|_| text)
    });
    while child.try_wait()?.is_none() {
        if start.elapsed().as_secs_f64() > seconds {
            child.kill()?;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    let text = reader.join().map_err(|_| "the reader of a child failed")??;
    Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

/// Runs a peer's script. Nothing runs if no Python was given.
pub fn peer(common: &Common, script: &str, arguments: &[String], seconds: f64) -> Result<Vec<Value>> {
    let Some(python) = &common.python else { return Ok(Vec::new()) };
    let folder = tempfile::tempdir()?;
    SCRIPTS.iter().try_for_each(|(name, source)| std::fs::write(folder.path().join(format!("{name}.py")), source))?;
    lines(Command::new(python).arg(folder.path().join(format!("{script}.py"))).args(arguments), seconds)
}

/// Runs this program again.
pub fn harness(common: &Common, arguments: &[String]) -> Result<Value> {
    let device = format!("--device={}", common.device);
    Ok(lines(Command::new(std::env::current_exe()?).args(arguments).arg(device), f64::INFINITY)?
        .pop()
        .ok_or("a measurement failed")?)
}

/// This process's peak resident memory in MB, on Linux.
pub fn peak_megabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: f64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1.024e-3)
}
