//! The paper's experiment: maximise a draw from a Matérn-3/2 prior on the unit cube, in large batches.

use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis};
use dualgp::{Solver, Thompson};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{Hyperparameters, PriorDraw, normals, uniform, write_csv};
use crate::results::{Results, Series};
use crate::{Common, Result, child};

const NOISE: f64 = 1e-6;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 50_000)]
    initial: usize,
    #[arg(long, default_value_t = 30)]
    rounds: usize,
    #[arg(long, default_value_t = 1000)]
    batch: usize,
    #[arg(long, default_value_t = 8)]
    inputs: usize,
    #[arg(long, default_value_t = 0.3)]
    lengthscale: f64,
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Solvers, random, or botorch:POINTS:STARTS:STEPS
    #[arg(long, value_delimiter = ',', default_value = "auto,sdd,cg,random")]
    methods: Vec<String>,
    /// The relative residual at which sdd and cg stop. With so little noise they are slow to go further
    #[arg(long, default_value_t = 0.03)]
    tolerance: f64,
}

/// The seconds spent and the best value found, at the start and after each round.
type Trace = Vec<(f64, f64)>;

fn largest(values: &Array1<f64>) -> f64 {
    values.fold(f64::NEG_INFINITY, |most, &value| most.max(value))
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let mut results = Results::new(
            common,
            "thompson",
            &["method", "first best", "last best", "gain", "gain by seed", "seconds", "peak MB so far"],
        )?;
        let (mut by_round, mut by_time): (Vec<Series>, Vec<Series>) = Default::default();
        for method in &self.methods {
            let traces: Vec<Trace> =
                (0..self.seeds).map(|seed| self.trace(common, method, seed)).collect::<Result<_>>()?;
            let mean = |round: usize| {
                traces.iter().fold((0.0, 0.0), |sum, trace| {
                    (sum.0 + trace[round].0 / self.seeds as f64, sum.1 + trace[round].1 / self.seeds as f64)
                })
            };
            let first = mean(0);
            let last = mean(self.rounds);
            let gains: Vec<String> =
                traces.iter().map(|trace| format!("{:.2}", trace[self.rounds].1 - trace[0].1)).collect();
            results.add(json!([
                method,
                first.1,
                last.1,
                last.1 - first.1,
                gains.join(" "),
                last.0,
                child::peak_megabytes()
            ]))?;
            by_round.push((method.clone(), (0..=self.rounds).map(|round| (round as f64, mean(round).1)).collect()));
            by_time.push((method.clone(), (0..=self.rounds).map(mean).collect()));
        }
        results.plot("rounds", "Thompson sampling", [("rounds", false), ("best value", false)], &by_round)?;
        results.plot("time", "Thompson sampling", [("seconds", false), ("best value", false)], &by_time)
    }

    fn trace(&self, common: &Common, method: &str, seed: u64) -> Result<Trace> {
        let generator = &mut ChaCha8Rng::seed_from_u64(seed);
        let target = PriorDraw::new(generator, self.inputs, self.lengthscale, 5000);
        let x = uniform(generator, (self.initial, self.inputs));
        let values = target.at(&x);
        let mut trace = vec![(0.0, largest(&values))];
        let y = values + NOISE.sqrt() * normals(generator, self.initial);
        if method.starts_with("botorch") {
            return Ok([
                trace,
                self.peer(
                    common,
                    method,
                    seed,
                    &target,
                    dualgp::ndarray::concatenate![Axis(1), x, y.insert_axis(Axis(1))],
                )?,
            ]
            .concat());
        }
        let solver = (method != "random").then(|| method.parse::<Solver>()).transpose()?;
        let solver = solver
            .map(|solver| if matches!(method, "sdd" | "cg") { solver.with_tolerance(self.tolerance) } else { solver });
        let gp = Hyperparameters { lengthscale: vec![self.lengthscale], signal_variance: 1.0, noise_variance: NOISE }
            .gp(common)
            .with_samples(0)
            .with_seed(seed);
        let mut model = None::<dualgp::Posterior>;
        let mut latest = (x, y);
        for round in 0..self.rounds {
            // Evaluating the target is the experiment, and is not timed.
            let start = Instant::now();
            if let Some(solver) = &solver {
                model = Some(model.map_or_else(
                    || gp.clone().with_solver(solver.clone()).fit(&latest.0, &latest.1),
                    |model| model.update(&latest.0, &latest.1),
                )?);
            }
            let batch = match &model {
                Some(model) => Thompson::maximize()
                    .with_batch_size(self.batch)
                    .with_seed(seed)
                    .suggest(model, vec![0.0..=1.0; self.inputs])?,
                None => uniform(generator, (self.batch, self.inputs)),
            };
            let seconds = start.elapsed().as_secs_f64();
            let values = target.at(&batch);
            trace.push((trace[round].0 + seconds, trace[round].1.max(largest(&values))));
            latest = (batch, values + NOISE.sqrt() * normals(generator, self.batch));
        }
        Ok(trace)
    }

    fn peer(&self, common: &Common, setting: &str, seed: u64, target: &PriorDraw, rows: Array2<f64>) -> Result<Trace> {
        let folder = tempfile::tempdir()?;
        write_csv(&folder.path().join("target.csv"), &target.features)?;
        write_csv(&folder.path().join("train.csv"), &rows)?;
        let job = json!({"setting": setting, "seed": seed, "rounds": self.rounds, "batch": self.batch, "lengthscale": self.lengthscale, "noise_variance": NOISE});
        let lines =
            child::peer(common, "thompson", &[folder.path().display().to_string(), job.to_string()], f64::INFINITY)?;
        let trace: Trace =
            lines.iter().filter_map(|line| line["seconds"].as_f64().zip(line["best"].as_f64())).collect();
        if trace.len() == self.rounds {
            Ok(trace)
        } else {
            Err("BoTorch did not finish; give --python a Python that has it".into())
        }
    }
}
