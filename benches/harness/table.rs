//! The paper's table: test RMSE, NLL and time, with given and with learned hyperparameters.

use dualgp::ndarray::{Array1, Zip};
use dualgp::{Gp, Kernel, Solver};
use serde_json::json;

use crate::data::{rms, sets, split};
use crate::results::Results;
use crate::{Common, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Rows for each set, of: mean, given, learned, auto, refined, and paper (SDD at the paper's settings, the mean alone)
    #[arg(long, value_delimiter = ',', default_value = "mean,given,learned")]
    runs: Vec<String>,
    /// βn for the paper run. By default automatic
    #[arg(long)]
    step_size: Option<f64>,
}

/// NLL and the coverage of 95% intervals, in percent.
fn scores(errors: &Array1<f64>, std: &Array1<f64>) -> (Option<f64>, Option<f64>) {
    let mean =
        |score: fn(f64, f64) -> f64| Zip::from(errors).and(std).map_collect(|&error, &std| score(error, std)).mean();
    (
        mean(|error, std| 0.5 * (error / std).powi(2) + (std * std::f64::consts::TAU.sqrt()).ln()),
        mean(|error, std| 100.0 * f64::from(error.abs() <= 1.96 * std)),
    )
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let mut results = Results::new(
            common,
            "table",
            &[
                "set",
                "run",
                "RMSE",
                "NLL",
                "coverage %",
                "gap %",
                "std error %",
                "passes",
                "precision",
                "learning s",
                "solve s",
            ],
        )?;
        for set in sets(common)? {
            let set = set?;
            let (x, y) = split(&set.train);
            let (queries, truth) = split(&set.test);
            let given = set.given.gp(common);
            let errors = &truth - &set.exact.column(0);
            let (nll, coverage) = scores(&errors, &(&set.exact.column(1) + set.given.noise_variance).sqrt());
            results.add(json!([set.name, "exact", rms(&errors), nll, coverage, null, null, null, null, null, null]))?;
            for run in &self.runs {
                let paper = Solver::sdd()
                    .with_batch_size(512)
                    .with_momentum(0.9)
                    .with_steps(100_000)
                    .with_averaging(1e-3)
                    .with_best_effort(true);
                let gp = match run.as_str() {
                    "mean" => given.clone().with_samples(0),
                    "given" => given.clone(),
                    "learned" => Gp::default().with_device(common.device),
                    "auto" => Gp::new(Kernel::auto()).with_device(common.device),
                    "refined" => Gp::default().with_device(common.device).with_refinement(10),
                    "paper" => given
                        .clone()
                        .with_samples(0)
                        .with_solver(self.step_size.map_or(paper.clone(), |step| paper.with_step_size(step))),
                    other => return Err(format!("there is no run '{other}'").into()),
                };
                let model = gp.fit(&x, &y)?;
                let mean = model.predict_mean(&queries)?;
                let report = model.report();
                let same = model.report().learning_seconds == 0.0;
                let prediction = (!model.samples().is_empty()).then(|| model.predict(&queries)).transpose()?;
                let errors = &truth - &mean;
                let gap = same.then(|| set.gap_percent(&mean));
                let (nll, coverage) =
                    prediction.as_ref().map_or((None, None), |prediction| scores(&errors, &prediction.observed_std));
                let std_error = prediction
                    .filter(|_| same)
                    .map(|prediction| 100.0 * rms(&(prediction.latent_std / set.exact.column(1).sqrt() - 1.0)));
                let learning = (!same).then_some(report.learning_seconds);
                let solve = report.seconds - report.learning_seconds;
                results.add(json!([
                    set.name,
                    run,
                    rms(&errors),
                    nll,
                    coverage,
                    gap,
                    std_error,
                    report.passes,
                    report.precision.to_string(),
                    learning,
                    solve
                ]))?;
            }
        }
        Ok(())
    }
}
