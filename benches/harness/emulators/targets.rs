//! The jobs of correlated targets: a field of outputs, metals in soil, and a large map.

use std::path::Path;
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis, array, concatenate, s};
use dualgp::{Gp, Posteriors, Solver, Transform};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::simulators::{SPILL, concentrations};
use super::{figures, peers};
use crate::data::{PriorDraw, normals, rms, uniform};
use crate::maps::numbers;
use crate::{Common, Result};

/// Sums of ten neighbouring outputs, with their stds from the models' joint samples. The time is the fit's.
pub fn field(gp: &Gp, generator: &mut ChaCha8Rng) -> Result<Vec<Value>> {
    let [x, queries] = [100, 200].map(|rows| SPILL.design(generator, rows));
    let (y, truth) = (concentrations(&x), concentrations(&queries));
    let measure = |correlates: bool| {
        let start = Instant::now();
        let models = gp.clone().with_correlate_targets(correlates).fit_targets(&x, &y)?;
        let (seconds, megabytes) = (start.elapsed().as_secs_f64(), models.to_bytes()?.len() as f64 / 1e6);
        let (mut errors, mut stds, mut sums) = (Vec::new(), Vec::new(), Vec::new());
        for (some, truth) in models.targets().chunks(10).zip(truth.axis_chunks_iter(Axis(1), 10)) {
            let (mut mean, mut samples) =
                (Array1::<f64>::zeros(queries.nrows()), Array2::<f64>::zeros((queries.nrows(), 64)));
            for model in some {
                mean += &model.predict_mean(&queries)?;
                samples += &model.samples().observed(&queries, 0)?;
            }
            let sum = truth.sum_axis(Axis(1));
            errors.extend(mean - &sum);
            stds.extend(samples.std_axis(Axis(1), 1.0));
            sums.extend(&sum - sum.mean().unwrap_or(0.0));
        }
        log::info!("{:?}", models.targets()[0].report().notes);
        let method = if correlates { "dualgp --correlate-targets" } else { "dualgp" };
        let mut found = figures(method, start, &errors.into(), &stds.into(), &sums.into());
        found["seconds"] = seconds.into();
        Ok([found, json!({ "method": format!("{method}: the file in MB"), "error": megabytes })])
    };
    Ok([true, false].map(measure).into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// Cadmium at the test sites, where nickel and zinc are known.
pub fn jura(common: &Common, files: &Path) -> Result<Vec<Value>> {
    let read = |name: &str| numbers(&files.join(name), &["Xloc", "Yloc", "Cd", "Ni", "Zn"]);
    let (train, test) = (read("jura_train.csv")?, read("jura_test.csv")?);
    let mut rows = concatenate![Axis(0), train, test];
    rows.slice_mut(s![train.nrows().., 2]).fill(f64::NAN);
    let plain = Gp::default().with_device(common.device);
    let correlated = plain.clone().with_correlate_targets(true);
    let mut found = Vec::new();
    for (method, gp) in [
        ("dualgp", plain.clone()),
        ("dualgp --correlate-targets", correlated.clone()),
        ("dualgp --correlate-targets --transform log", correlated.with_transform(Transform::Log)),
        ("dualgp --auto", plain.with_auto(true)),
    ] {
        let start = Instant::now();
        let models = gp.fit_targets(&rows.slice(s![.., ..2]), &rows.slice(s![.., 2..]))?;
        let cadmium = &models.targets()[0];
        log::info!("{} {:?}", cadmium.kernel(), cadmium.report().notes);
        let scores = cadmium.evaluate(&test.slice(s![.., ..2]), &test.column(2))?;
        let of_median = (cadmium.predict(&test.slice(s![.., ..2]))?.quantile(0.5)? - test.column(2)).abs().mean();
        let coverage = scores.get("coverage95").map(|share| 100.0 * share);
        found.push(json!({ "method": method, "error": scores.get("mae"), "coverage": coverage, "seconds": start.elapsed().as_secs_f64() }));
        if cadmium.transform().is_some() {
            found.push(json!({ "method": format!("{method}: its median"), "error": of_median }));
        }
    }
    Ok([found, peers(common, "targets", &[("train", &rows), ("test", &test)])?].concat())
}

/// Three mixtures of three fields, each with a noise, of which 50%, 80% and 100% are observed. The first is predicted where it is
/// not. The second line has the gap from a far tighter solve with the same hyperparameters, in percent of the error.
pub fn sites(gp: &Gp, generator: &mut ChaCha8Rng) -> Result<Vec<Value>> {
    const SITES: usize = 100_000;
    let x = uniform(generator, (SITES, 2));
    let fields = Vec::from_iter((0..3).map(|_| PriorDraw::new(generator, 2, 0.02, 1024).at(&x)));
    let mixing = array![[1.0, 0.0, 0.3], [-8.0, 5.0, 0.0], [0.09, 0.02, 0.0]];
    let entry = |(site, target): (usize, usize)| (0..3).map(|k| mixing[(target, k)] * fields[k][site]).sum::<f64>();
    let noises = normals(generator, 3 * SITES).into_shape_with_order((SITES, 3))? * array![0.2, 1.0, 0.005];
    let truth = Array2::from_shape_fn((SITES, 3), entry) + noises;
    let y = Array2::from_shape_fn(truth.dim(), |at| {
        if generator.random_bool([0.5, 0.8, 1.0][at.1]) { truth[at] } else { f64::NAN }
    });
    let gaps = Vec::from_iter((0..SITES).filter(|&site| y[(site, 0)].is_nan()).take(5000));
    let (queries, truth) = (x.select(Axis(0), &gaps), truth.column(0).select(Axis(0), &gaps));

    let start = Instant::now();
    let models = gp.clone().with_correlate_targets(true).fit_targets(&x, &y)?;
    let found = models.targets()[0].predict(&queries)?;
    let own = figures("dualgp --correlate-targets", start, &(&found.mean - &truth), &found.observed_std, &truth);
    log::info!("{own} {:?}", models.targets()[0]);

    // One further row, far away, makes an update solve again.
    let tightened = |models: Posteriors| {
        let models = models.map(|model| model.with_solver(Solver::auto().with_tolerance(1e-5)));
        models.update_with(&array![[2.0, 2.0]], &array![[0.0, 0.0, 0.0]], &Default::default())
    };
    let exact = tightened(models)?.targets()[0].predict_mean(&queries)?;
    let gap = 100.0 * rms(&(found.mean - &exact)) / rms(&(exact - truth));
    Ok(vec![own, json!({ "method": "its gap from exact, in % of the error", "error": gap })])
}
