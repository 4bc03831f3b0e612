//! Time for a pass and peak memory as n grows, on points so close that no tile is skipped.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dualgp::{Solver, Stage};
use serde_json::json;

use crate::data::{Hyperparameters, drawn};
use crate::results::Results;
use crate::{Common, Result, child};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_value = "10000,30000,100000,300000,1000000")]
    rows: Vec<usize>,
    #[arg(long, default_value_t = 8)]
    inputs: usize,
    #[arg(long, default_value_t = 0.5)]
    lengthscale: f64,
    /// Seconds after which a solve is cut short, and only its time for a pass counts
    #[arg(long, default_value_t = 30.0)]
    limit: f64,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let mut results = Results::new(
            common,
            "scaling",
            &["rows", "converged", "seconds", "passes", "s a pass", "1e9 pairs/s", "peak MB"],
        )?;
        let [mut times, mut memory] = [Vec::new(), Vec::new()];
        for &rows in &self.rows {
            let line = child::harness(
                common,
                &[
                    "scaling-child".into(),
                    rows.to_string(),
                    self.inputs.to_string(),
                    self.limit.to_string(),
                    self.lengthscale.to_string(),
                ],
            )?;
            let n = rows as f64;
            let pass = line["pass"].as_f64().unwrap_or(f64::NAN);
            results.add(json!([
                rows,
                line["converged"],
                line["seconds"],
                line["passes"],
                pass,
                n * n / pass / 1e9,
                line["megabytes"]
            ]))?;
            times.push((n, pass));
            memory.extend(line["megabytes"].as_f64().map(|megabytes| (n, megabytes)));
        }
        let guide = |points: &[(f64, f64)], power: i32| {
            points.iter().map(|dot| (dot.0, points[0].1 * (dot.0 / points[0].0).powi(power))).collect()
        };
        results.plot(
            "time",
            "Time for a pass",
            [("rows", true), ("seconds", true)],
            &[("dualgp".into(), times.clone()), ("growth as n²".into(), guide(&times, 2))],
        )?;
        results.plot(
            "memory",
            "Peak memory",
            [("rows", true), ("MB", true)],
            &[("dualgp".into(), memory.clone()), ("growth as n".into(), guide(&memory, 1))],
        )
    }
}

#[derive(clap::Args)]
pub struct Child {
    rows: usize,
    inputs: usize,
    limit: f64,
    lengthscale: f64,
}

impl Child {
    pub fn run(&self, common: &Common) -> Result {
        let (x, y) = drawn(self.rows, self.inputs);
        let marks = Arc::new(Mutex::new(Vec::new()));
        let given = Hyperparameters { lengthscale: vec![self.lengthscale], signal_variance: 1.0, noise_variance: 0.01 };
        let shared = marks.clone();
        let solver = Solver::auto().with_best_effort(true).with_max_time(Duration::try_from_secs_f64(self.limit)?);
        let gp = given.gp(common).with_samples(0).with_solver(solver).with_progress(move |progress| {
            shared
                .lock()
                .expect("one thread")
                .extend((progress.stage == Stage::Solving).then(|| (Instant::now(), progress.passes)));
            ControlFlow::Continue(())
        });
        let report = gp.fit(&x, &y)?.report().clone();
        let marks = marks.lock().expect("one thread");
        let pass =
            marks.first().zip(marks.last()).map(|(first, last)| (last.0 - first.0).as_secs_f64() / (last.1 - first.1));
        println!(
            "{}",
            json!({"converged": report.converged(), "seconds": report.seconds, "passes": report.passes, "pass": pass, "megabytes": child::peak_megabytes()})
        );
        Ok(())
    }
}
