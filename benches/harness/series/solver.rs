//! The state-space solver's speed, and a period that it must find.

use std::f64::consts::TAU;
use std::path::Path;
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis};
use dualgp::{Gp, LogLikelihood};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{normals, rms};
use crate::results::Results;
use crate::{Common, Result, child};

/// Times in days, a minute apart, with a function and its noisy measurements. The function has a daily and a weekly
/// season, and a Matérn-1/2 process of six hours.
fn minutes(rows: usize) -> (Array2<f64>, Array1<f64>, Array1<f64>) {
    let generator = &mut ChaCha8Rng::seed_from_u64(0);
    let t = Array1::from_shape_fn(rows, |i| i as f64 / 1440.0);
    let (mut level, decay) = (0.0, (-1.0f64 / 360.0).exp());
    let mut f = normals(generator, rows).mapv(|shock| {
        level = decay * level + 0.3 * (1.0 - decay * decay).sqrt() * shock;
        level
    });
    f +=
        &t.mapv(|t| (1.5 * (TAU * t).sin()).exp() + 0.4 * (3.0 * TAU * t).cos() + (2.0 * (TAU * t / 7.0).cos()).tanh());
    let y = &f + 0.2 * normals(generator, rows);
    (t.insert_axis(Axis(1)), f, y)
}

pub fn likelihood(common: &Common) -> Result {
    let columns = ["states", "times", "ms", "with the gradient, ms", "celerite2's ms", "relative gap"];
    let mut results = Results::new(common, "series-likelihood", &columns)?;
    let generator = &mut ChaCha8Rng::seed_from_u64(1);
    let (even, _, y) = minutes(100_000);
    let uneven = even.mapv(|t| t + generator.random::<f64>() / 1441.0);
    let folder = tempfile::tempdir()?;
    for (states, (spacing, t)) in [1, 2, 5, 8, 12]
        .into_iter()
        .flat_map(|states| [("even", &even), ("uneven", &uneven)].map(|times| (states, times)))
    {
        let oscillators = (0..states / 2).map(|k| vec![0.5, 1.0 / f64::from(k + 1), 3.0 + f64::from(k)]);
        let terms = Vec::from_iter(oscillators.chain((states % 2 == 1).then(|| vec![0.1, 0.25])));
        let kernel =
            Vec::from_iter(terms.iter().map(|term| if term.len() == 2 { "matern12" } else { "sho" })).join(" + ");
        // A leaf's variance is its last hyperparameter.
        let values = Vec::from_iter(terms.iter().flat_map(|term| [&term[1..], &term[..1]].concat()));
        let function = LogLikelihood::new(&Gp::new(kernel.parse()?).with_noise_variance(0.01).with_prior_mean(0.0), t)?;
        let timed = |work: &dyn Fn() -> dualgp::Result<f64>| -> Result<(f64, f64)> {
            let mut best = (work()?, f64::INFINITY);
            for _ in 0..15 {
                let start = Instant::now();
                best = (work()?, best.1.min(1e3 * start.elapsed().as_secs_f64()));
            }
            Ok(best)
        };
        let (value, plain) = timed(&|| Ok(function.evaluate(&values, &y)?.value))?;
        let with_gradient = timed(&|| Ok(function.with_gradient(&values, &y)?.value))?.1;
        let path = folder.path().join("rows");
        std::fs::write(&path, Vec::from_iter(t.iter().chain(&y).flat_map(|value| value.to_ne_bytes())))?;
        let arguments = ["celerite2".into(), path.display().to_string(), json!(terms).to_string()];
        let peer = child::peer(common, "forecasts", &arguments, 120.0)?.pop().unwrap_or_default();
        let gap = peer["value"].as_f64().map(|theirs| (value / theirs - 1.0).abs());
        results.add(json!([states, spacing, plain, with_gradient, peer["seconds"].as_f64().map(|s| 1e3 * s), gap]))?;
    }
    Ok(())
}

/// Learns a kernel, predicts the mean and the std at every row, and adds the figures to the results.
fn learn_and_predict(common: &Common, results: &mut Results, kernel: &str, rows: usize, samples: usize) -> Result {
    let (t, f, y) = minutes(rows);
    let start = Instant::now();
    let model = Gp::new(kernel.parse()?).with_samples(samples).with_device(common.device).fit(&t, &y)?;
    let prediction = model.predict(&t)?;
    let (seconds, report) = (start.elapsed().as_secs_f64(), model.report());
    let errors = &prediction.mean - &f;
    let calibration = rms(&(&errors / &prediction.latent_std));
    results.add(json!([
        kernel,
        rows,
        samples,
        report.solver,
        report.learning_seconds,
        seconds,
        rms(&errors),
        calibration
    ]))
}

const FIT_COLUMNS: [&str; 8] =
    ["kernel", "rows", "samples", "solver", "learning, s", "all, s", "RMSE", "RMS error in stds"];

pub fn seasons(common: &Common) -> Result {
    let mut results = Results::new(common, "series-seasons", &FIT_COLUMNS)?;
    let kernel = "matern12 + periodic(period=1) + periodic(period=7)";
    [0, 64].into_iter().try_for_each(|samples| learn_and_predict(common, &mut results, kernel, 500_000, samples))
}

pub fn growth(common: &Common, most_rows: usize) -> Result {
    let mut results = Results::new(common, "series-growth", &FIT_COLUMNS)?;
    let mut sizes = std::iter::successors(Some(100_000), |rows| Some(10 * rows)).take_while(|&rows| rows <= most_rows);
    sizes.try_for_each(|rows| learn_and_predict(common, &mut results, "matern32 + matern12", rows, 0))
}

pub fn kepler(common: &Common, files: &Path) -> Result {
    let mut results =
        Results::new(common, "series-kepler", &["kernel", "period", "its std", "log likelihood", "seconds"])?;
    let rows = super::read(files, "kepler", &["t", "y", "var"])?;
    let [t, y, noise] = [0, 1, 2].map(|k| Array1::from_iter(rows.iter().map(|row| row[k].parse().unwrap_or(f64::NAN))));
    let t = t.insert_axis(Axis(1));
    for kernel in
        ["sho + sho + matern12", "sho + sho + sho", "sho + matern12", "matern12 * periodic + matern12", "auto"]
    {
        let gp = Gp::new(kernel.parse()?)
            .with_noise_variances(noise.to_vec())
            .with_extra_noise_variance_bounds(0.0..=f64::INFINITY);
        let model = gp.with_device(common.device).fit(&t, &y)?;
        let periods = model.hyperparameters().into_iter().filter(|found| found.name.ends_with(".period"));
        let longest = periods.max_by(|a, b| a.value.total_cmp(&b.value));
        let (period, std) = (longest.as_ref().map(|found| found.value), longest.and_then(|found| found.std));
        results.add(json!([kernel, period, std, model.report().log_marginal_likelihood, model.report().seconds]))?;
    }
    Ok(())
}
