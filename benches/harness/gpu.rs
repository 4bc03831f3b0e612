//! One GPU against the project's targets, as a table to paste into a report.

use dualgp::ndarray::Axis;
use dualgp::{Check, Device, Gp, Report, Solver};
use serde_json::json;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::data::{Hyperparameters, drawn, rms};
use crate::results::Results;
use crate::throughput::product_operations;
use crate::{Common, Result, child};

/// A pass's cost is the difference between fits of these many.
const PASSES: [usize; 2] = [1, 5];
/// The new rows that a gap is measured on.
const QUERIES: usize = 10_000;
/// The peers' product has fewer sources than ours, since each of their forms is tried. That still fills a GPU.
const PEER_SHAPE: &str = "16384x200000";

#[derive(clap::Args)]
pub struct Args {
    /// Rows of the timed passes, with 8 inputs
    #[arg(long, default_value_t = 250_000)]
    pass_rows: usize,
    /// Rows of the whole solve, with 11 inputs
    #[arg(long, default_value_t = 2_000_000)]
    rows: usize,
    /// Rows of a solve with 8 inputs, whose gap is measured against a far more accurate one
    #[arg(long, default_value_t = 1_000_000)]
    confirmed_rows: usize,
}

/// The processor time of all this process's threads.
fn cpu_seconds() -> Result<f64> {
    let process = sysinfo::get_current_pid()?;
    let mut system = System::new();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[process]),
        false,
        ProcessRefreshKind::nothing().with_cpu(),
    );
    Ok(system.process(process).ok_or("this process is not listed")?.accumulated_cpu_time() as f64 / 1e3)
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
        let gp = gp.with_samples(0).with_solver(Solver::block().with_best_effort(true));
        add_confirmed(&gp, self.confirmed_rows, results)?;
        let (report, _) = timed(gp, self.rows, 11)?;
        let name = format!("the mean of {} × 11 ({}, {:.1} passes), s", self.rows, report.stop, report.passes);
        results.add(json!([name, report.seconds, "60 at 2000000, on an H100"]))?;
        println!("\n{}", results.table());
        Ok(())
    }
}

/// The mean of this many rows, and its distance from that of a solve with a tenth of its residual.
fn add_confirmed(gp: &Gp, rows: usize, results: &mut Results) -> Result {
    let (x, y) = drawn(rows + QUERIES, 8);
    let (x, queries) = x.view().split_at(Axis(0), rows);
    let (y, measured) = y.view().split_at(Axis(0), rows);
    let model = gp.fit(&x, &y)?;
    let Report { stop, passes, seconds, residual, estimated_gap, .. } = *model.report();
    let name = format!("the mean of {rows} × 8");
    results.add(json!([format!("{name} ({stop}), s"), seconds, null]))?;
    results.add(json!([format!("{name}, passes"), passes, "8 at 1000000"]))?;
    results.add(json!([format!("{name}, stated gap, %"), estimated_gap.map(|gap| 100.0 * gap), 1]))?;
    let exact = gp.clone().with_seed(1).with_solver(Solver::block().with_tolerance(0.1 * residual)).fit(&x, &y)?;
    let exact = exact.predict_mean(&queries)?;
    let gap = rms(&(model.predict_mean(&queries)? - &exact)) / rms(&(&measured - &exact));
    results.add(json!([format!("{name}, measured gap, %"), 100.0 * gap, 1]))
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
        results.add(json!([format!("{name}, 1e9 evaluations/s"), value / 1e9, null]))?;
        results.add(json!([format!("{name}, % of the peak"), found, share]))?;
        for peer in ["torch", "jax"] {
            let theirs = format!("product {PEER_SHAPE} d=8 columns={columns}");
            let lines = child::peer(common, "throughput", &[peer.into(), theirs.clone()], 300.0)?;
            let rate = lines.iter().find(|line| line["name"] == theirs).and_then(|line| line["rate"].as_f64());
            results.add(json!([format!("{name}, × {peer}"), rate.map(|rate| value / rate), lead]))?;
        }
    }
    for check in checks.iter().filter(|check| check.unit == "bytes copied") {
        results.add(json!([format!("{}, MB copied", check.name), check.value / 1e6, "10 at 250000"]))?;
    }
    Ok(())
}
