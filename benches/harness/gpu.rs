//! One GPU against the project's targets, as a table to paste into a report.

use dualgp::{Check, Device, Gp, Report, Solver};
use serde_json::json;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::data::{Hyperparameters, drawn};
use crate::results::Results;
use crate::throughput::product_operations;
use crate::{Common, Result, child};

/// A pass's cost is the difference between fits of these many.
const PASSES: [usize; 2] = [1, 5];

#[derive(clap::Args)]
pub struct Args {
    /// Rows of the timed passes, with 8 inputs
    #[arg(long, default_value_t = 250_000)]
    pass_rows: usize,
    /// Rows of the whole solve, with 11 inputs
    #[arg(long, default_value_t = 2_000_000)]
    rows: usize,
}

/// The processor time of all this process's threads.
fn cpu_seconds() -> Result<f64> {
    let own = sysinfo::get_current_pid()?;
    let mut system = System::new();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().with_cpu(),
    );
    Ok(system.process(own).ok_or("this process is not listed")?.accumulated_cpu_time() as f64 / 1e3)
}

/// The report of a fit to generated rows, and its processor time.
fn timed(gp: Gp, rows: usize, inputs: usize) -> Result<(Report, f64)> {
    let (x, y) = drawn(rows, inputs);
    let start = cpu_seconds()?;
    let model = gp.fit(&x, &y)?;
    Ok((model.report().clone(), cpu_seconds()? - start))
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let device = if common.device == Device::Auto { Device::Gpu } else { common.device };
        let results = &mut Results::new(common, "gpu", &["measure", "value", "target"])?;
        let given = Hyperparameters { lengthscale: vec![0.5], signal_variance: 1.0, noise_variance: 0.01 };
        let gp = given.gp(common).with_device(device);
        let fixed =
            |samples, passes| gp.clone().with_samples(samples).with_solver(Solver::block().with_fixed_passes(passes));
        results.add(json!(["device", timed(fixed(0, 1), 100, 8)?.0.device, null]))?;

        let mut failed = Vec::new();
        device.check(|check| failed.extend((!check.passed()).then_some(check.name)))?;
        results.add(json!(["failed comparisons with the reference", failed.len(), 0]))?;
        failed.iter().try_for_each(|name| results.add(json!(["failed", name, null])))?;
        add_throughput(common, device, results)?;

        for samples in [0, 64] {
            // The first fit compiles the shaders.
            timed(fixed(samples, 1), self.pass_rows, 8)?;
            let (short, short_cpu) = timed(fixed(samples, PASSES[0]), self.pass_rows, 8)?;
            let (long, long_cpu) = timed(fixed(samples, PASSES[1]), self.pass_rows, 8)?;
            let passes = (PASSES[1] - PASSES[0]) as f64;
            let name = format!("a pass over {} × 8 with {samples} samples", self.pass_rows);
            results.add(json!([format!("{name}, s"), (long.seconds - short.seconds) / passes, null]))?;
            results.add(json!([format!("{name}, s of host CPU"), (long_cpu - short_cpu) / passes, "0.5 at 250000"]))?;
        }
        let (report, _) = timed(gp.with_samples(0).with_solver(Solver::block().with_best_effort(true)), self.rows, 11)?;
        let name = format!("the mean of {} × 11 ({}, {:.1} passes), s", self.rows, report.stop, report.passes);
        results.add(json!([name, report.seconds, "60 at 2000000, on an H100"]))?;
        println!("\n{}", results.table());
        Ok(())
    }
}

fn add_throughput(common: &Common, device: Device, results: &mut Results) -> Result {
    let mut checks = Vec::<Check>::new();
    device.measure(false, |check| checks.push(check))?;
    let peak = checks.iter().find(|check| check.unit == "operations/s").ok_or("this suite needs a GPU")?.value;
    results.add(json!(["f32 peak, 1e12 operations/s", peak / 1e12, null]))?;
    for (columns, share, lead) in [(1, Some(50), Some(3)), (64, Some(50), None)] {
        let named = |check: &&Check| {
            check.name.starts_with("product") && check.name.ends_with(&format!(" d=8 columns={columns}"))
        };
        let Check { name, value, .. } = checks.iter().find(named).ok_or("a product was not measured")?;
        let found = 100.0 * value * product_operations(8.0, columns.into()) / peak;
        results.add(json!([format!("{name}, % of the peak"), found, share]))?;
        for peer in ["torch", "jax"] {
            let lines = child::peer(common, "throughput", &[peer.into(), name.clone()], 300.0)?;
            let rate = lines.iter().find(|line| line["name"] == **name).and_then(|line| line["rate"].as_f64());
            results.add(json!([format!("{name}, × {peer}"), rate.map(|rate| value / rate), lead]))?;
        }
    }
    for check in checks.iter().filter(|check| check.unit == "bytes copied") {
        results.add(json!([format!("{}, MB copied", check.name), check.value / 1e6, "10 at 250000"]))?;
    }
    Ok(())
}
