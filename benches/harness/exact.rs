//! Time and memory until the mean is within 1% of exact, from a CSV file to predictions.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dualgp::Solver;
use dualgp::ndarray::Array1;
use serde_json::{Value, json};

use crate::data::{Hyperparameters, read_csv, sets, split, write_csv};
use crate::results::Results;
use crate::{Common, Result, child};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_value = "auto,cg,sdd,cholesky")]
    solvers: Vec<String>,
    /// Settings of benches/peers/exact.py: LIBRARY:METHOD:PRECISION, and for CG then :RANK:TOLERANCE
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "gpytorch:cholesky:f32,gpytorch:cholesky:f64,gpytorch:cg:f32:15:0.01,gpytorch:cg:f32:500:0.003,gpytorch:cg:f64:500:0.001,rlaopt:cg:f32:500:0.001,sklearn:cholesky:f64"
    )]
    peers: Vec<String>,
    /// Seconds that one run may take
    #[arg(long, default_value_t = 60.0)]
    limit: f64,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let mut results =
            Results::new(common, "exact", &["set", "method", "seconds", "passes", "gap %", "within 1%", "peak MB"])?;
        for set in sets(common)? {
            let set = set?;
            let folder = tempfile::tempdir()?;
            write_csv(&folder.path().join("train.csv"), &set.train)?;
            write_csv(&folder.path().join("test.csv"), &set.test)?;
            std::fs::write(folder.path().join("given.json"), serde_json::to_string(&set.given)?)?;
            let path = folder.path().display().to_string();
            let mut series = Vec::new();
            let mut record = |method: String, line: Option<Value>| {
                let Some(line) = line else {
                    return results.add(json!([set.name, method, "failed or over the limit", null, null, false, null]));
                };
                let gap = set.gap_percent(
                    &serde_json::from_value::<Vec<Option<f64>>>(line["mean"].clone())?
                        .into_iter()
                        .map(|mean| mean.unwrap_or(f64::NAN))
                        .collect::<Array1<_>>(),
                );
                series.push((method.clone(), vec![(line["seconds"].as_f64().unwrap_or(f64::NAN), gap.max(1e-3))]));
                results.add(json!([
                    set.name,
                    method,
                    line["seconds"],
                    line["passes"],
                    gap,
                    gap <= 1.0,
                    line["megabytes"]
                ]))
            };
            for solver in self.solvers.iter().filter(|&solver| solver != "cholesky" || set.train.nrows() <= 20_000) {
                record(
                    format!("dualgp:{solver}"),
                    child::harness(
                        common,
                        &["exact-child".into(), path.clone(), solver.clone(), self.limit.to_string()],
                    )
                    .ok(),
                )?;
            }
            for setting in self.peers.iter().filter(|_| common.python.is_some()) {
                record(
                    setting.clone(),
                    child::peer(common, "exact", &[path.clone(), setting.clone()], self.limit)?.pop(),
                )?;
            }
            results.plot(
                &set.name,
                &format!("Time and accuracy on {}", set.name),
                [("seconds", true), ("gap to exact, %", true)],
                &series,
            )?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Child {
    folder: PathBuf,
    solver: Solver,
    limit: f64,
}

impl Child {
    pub fn run(self, common: &Common) -> Result {
        let start = Instant::now();
        let given: Hyperparameters = serde_json::from_slice(&std::fs::read(self.folder.join("given.json"))?)?;
        let (x, y) = split(&read_csv(&self.folder.join("train.csv"), false)?);
        let solver = self.solver.with_best_effort(true).with_max_time(Duration::try_from_secs_f64(self.limit)?);
        let model = given.gp(common).with_samples(0).with_solver(solver).fit(&x, &y)?;
        let mean = model.predict_mean(&split(&read_csv(&self.folder.join("test.csv"), false)?).0)?;
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "{}",
            json!({"seconds": seconds, "passes": model.report().passes, "megabytes": child::peak_megabytes(), "mean": mean.to_vec()})
        );
        Ok(())
    }
}
