//! Small steps on a fitted model, and learning from few rows or among many inputs.

use std::time::Instant;

use dualgp::ndarray::{Axis, s};
use dualgp::{Gp, Posterior};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{Hyperparameters, drawn, normals, rms, uniform, waves};
use crate::results::Results;
use crate::{Common, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Any of: steps, coverage, inputs
    #[arg(long, value_delimiter = ',', default_value = "steps,coverage,inputs")]
    parts: Vec<String>,
    /// Rows of the models that take the small steps, with 8 inputs
    #[arg(long, value_delimiter = ',', default_value = "1000,4000,12000,40000")]
    rows: Vec<usize>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// The median time of some runs.
fn median_seconds(runs: usize, mut work: impl FnMut(usize) -> dualgp::Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for run in 0..runs {
        let start = Instant::now();
        work(run)?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let results = &mut Results::new(common, "small", &["measure", "value"])?;
        self.parts.iter().try_for_each(|part| match part.as_str() {
            "steps" => self.rows.iter().try_for_each(|&rows| steps(common, rows, results)),
            "coverage" => self.coverage(results),
            "inputs" => self.inputs(results),
            other => Err(format!("there is no part '{other}'").into()),
        })
    }

    /// Of 95% intervals on new measurements, over 300 functions of 3 to 5 inputs with a noise std of 0.1 to 0.3.
    fn coverage(&self, results: &mut Results) -> Result {
        for (rows, priors) in [(10, true), (20, true), (10, false), (20, false)] {
            let generator = &mut ChaCha8Rng::seed_from_u64(self.seed);
            let mut scores = [0.0; 2];
            for trial in 0..300 {
                let x = uniform(generator, (rows + 200, 3 + trial % 3));
                let y = waves(generator, &x) + 0.1 * (1 + trial / 100) as f64 * normals(generator, x.nrows());
                let gp = Gp::default().with_samples(0).with_priors(priors);
                let found =
                    gp.fit(&x.slice(s![..rows, ..]), &y.slice(s![..rows]))?.predict(&x.slice(s![rows.., ..]))?;
                let errors = found.mean - y.slice(s![rows..]);
                scores[0] += (&errors / found.observed_std).iter().filter(|z| z.abs() < 1.96).count() as f64 / 2.0;
                scores[1] += rms(&errors);
            }
            let name = format!("{rows} rows {} priors", if priors { "with" } else { "without" });
            results.add(json!([format!("coverage % from {name}"), scores[0] / 300.0]))?;
            results.add(json!([format!("RMSE from {name}"), scores[1] / 300.0]))?;
        }
        Ok(())
    }

    /// 1,000 rows, of whose inputs four matter.
    fn inputs(&self, results: &mut Results) -> Result {
        for dims in [400, 2000] {
            let generator = &mut ChaCha8Rng::seed_from_u64(self.seed);
            let x = uniform(generator, (2000, dims));
            let signal = x.map_axis(Axis(1), |x| (5.0 * x[0]).sin() + 2.0 * x[1] * x[2] + (2.0 * x[3] - 1.0).powi(2));
            let y = signal + 0.1 * normals(generator, 2000);
            let model = Gp::default().with_samples(0).fit(&x.slice(s![..1000, ..]), &y.slice(s![..1000]))?;
            let errors = model.predict_mean(&x.slice(s![1000.., ..]))? - y.slice(s![1000..]);
            results.add(json!([format!("R² among {dims} inputs"), 1.0 - rms(&errors).powi(2) / y.var(0.0)]))?;
            results.add(json!(["its fit, s", model.report().seconds]))?;
        }
        Ok(())
    }
}

fn steps(common: &Common, rows: usize, results: &mut Results) -> Result {
    let (x, y) = drawn(rows + 41, 8);
    let gp = Hyperparameters { lengthscale: vec![0.5], signal_variance: 1.0, noise_variance: 0.01 }.gp(common);
    let mut model = gp.fit(&x.slice(s![..rows, ..]), &y.slice(s![..rows]))?;
    results.add(json!([format!("the fit of {rows} rows, s"), model.report().seconds]))?;
    let loaded = Posterior::from_bytes(&model.to_bytes()?)?.with_device(common.device);
    let one = |run: usize| x.slice(s![rows + run..=rows + run, ..]);
    let query = median_seconds(41, |run| loaded.predict(&one(run)).map(drop))?;
    results.add(json!(["one query with its std, ms", 1e3 * query]))?;
    let update =
        median_seconds(3, |run| model.update(&one(run), &y.slice(s![rows + run..=rows + run])).map(|new| model = new))?;
    results.add(json!(["an update by one row, s", update]))
}
