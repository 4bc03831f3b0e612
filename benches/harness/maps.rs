//! An earth scientist's jobs: block kriging, filling a cloudy raster beside GDAL, and stations by days.

use std::path::{Path, PathBuf};
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis};
use dualgp::{Gp, Kernel, Prediction, Solver};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{PriorDraw, normals, read_columns, rms, split, uniform};
use crate::results::Results;
use crate::{Common, Result, child};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Walker Lake's 780 blocks
    Walker,
    /// Rasters with a fifth of their cells under clouds. It needs --python
    Clouds,
    /// Irish wind, with gaps of a month
    Wind,
    /// 200 stations by 1,500 days with given values, beside block descent
    Given,
    /// 1,000 stations by 3,650 days, learned
    Learned,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_value = "walker,clouds,wind,given,learned")]
    parts: Vec<Part>,
    /// The folder of walker.csv, walker_truth.csv.gz, wind_train.csv.gz, wind_test.csv.gz and landsat.tif
    #[arg(long)]
    files: Option<PathBuf>,
    /// The samples that the largest model keeps
    #[arg(long, default_value_t = 12)]
    samples: usize,
}

pub fn numbers(path: &Path, columns: &[&str]) -> Result<Array2<f64>> {
    let cells = read_columns(path, columns)?.concat();
    let values: Vec<f64> = cells.iter().map(|cell| cell.parse()).collect::<std::result::Result<_, _>>()?;
    Ok(Array2::from_shape_vec((values.len() / columns.len(), columns.len()), values)?)
}

/// The RMSE, and the share of 95% intervals that cover, in percent.
fn scores(errors: &Array1<f64>, stds: &Array1<f64>) -> (f64, Option<f64>) {
    (rms(errors), (errors / stds).mapv(|z| 100.0 * f64::from(z.abs() < 1.96)).mean())
}

/// Weather at random sites of the unit square: a smooth field that lasts some days, and a noise of variance 0.04. A random
/// tenth is missing, of which about 10,000 rows come second.
fn weather(sites: usize, days: usize) -> [(Array2<f64>, Array1<f64>); 2] {
    const WAVES: usize = 512;
    let generator = &mut ChaCha8Rng::seed_from_u64(0);
    let places = uniform(generator, (sites, 2));
    let waves = PriorDraw::new(generator, 2, 0.3, WAVES).waves(&places) * (2.0 / WAVES as f64).sqrt();
    let (memory, mut state) = ((-0.2f64).exp(), normals(generator, WAVES));
    let mut rows = [Vec::new(), Vec::new()];
    for day in 0..days {
        state = memory * state + (1.0 - memory * memory).sqrt() * normals(generator, WAVES);
        for (place, value) in places.rows().into_iter().zip(waves.dot(&state) + 0.2 * normals(generator, sites)) {
            let share: f64 = generator.random();
            if share >= 0.1 || share < 1e4 / (sites * days) as f64 {
                rows[usize::from(share < 0.1)].push([place[0], place[1], day as f64, value]);
            }
        }
    }
    rows.map(|rows| split(&Array2::from(rows)))
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let columns = ["job", "method", "seconds", "RMSE", "coverage %", "peak MB"];
        let results = &mut Results::new(common, "maps", &columns)?;
        let files = || self.files.as_deref().ok_or("this part needs its data; give --files");
        self.parts.iter().try_for_each(|part| match part {
            Part::Walker => walker(common, results, files()?),
            Part::Clouds => clouds(common, results, files()?),
            Part::Wind => wind(common, results, files()?),
            Part::Given => given(common, results),
            Part::Learned => results.add(child::harness(common, &["maps-child".into(), self.samples.to_string()])?),
        })
    }
}

fn walker(common: &Common, results: &mut Results, files: &Path) -> Result {
    let (x, y) = split(&numbers(&files.join("walker.csv"), &["X", "Y", "V"])?);
    let (cells, truth) = split(&numbers(&files.join("walker_truth.csv.gz"), &["X", "Y", "V"])?);
    let block_of =
        |cell: dualgp::ndarray::ArrayView1<'_, f64>| (cell[0] as usize - 1) / 10 * 30 + (cell[1] as usize - 1) / 10;
    let blocks = Vec::from_iter(cells.rows().into_iter().map(block_of));
    let mut averages = Array1::<f64>::zeros(780);
    blocks.iter().zip(truth).for_each(|(&block, value)| averages[block] += value / 100.0);
    let centres = Array2::from_shape_fn((780, 2), |(block, k)| 10.0 * [block / 30, block % 30][k] as f64 + 5.5);
    let kernel = Kernel::matern12().with_lengthscale(12.5).with_signal_variance(9e4);
    let gp = Gp::new(kernel).with_noise_variance(4e3).with_trend(dualgp::Trend::Constant).with_samples(0);
    for is_by_cells in [false, true] {
        let start = Instant::now();
        let model = gp.clone().with_device(common.device).fit(&x, &y)?;
        let found = if is_by_cells {
            model.predict_average_by(&cells, &blocks)
        } else {
            model.predict_block(&centres, &[10.0; 2])
        }?;
        let (seconds, (rmse, coverage)) =
            (start.elapsed().as_secs_f64(), scores(&(found.mean - &averages), &found.latent_std));
        let method = if is_by_cells { "averages of 100 cells each" } else { "blocks" };
        results.add(json!(["Walker's 780 blocks", method, seconds, rmse, coverage, null]))?;
    }
    Ok(())
}

fn clouds(common: &Common, results: &mut Results, files: &Path) -> Result {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    for source in ["generated".into(), files.join("landsat.tif").display().to_string()] {
        let script = |step: &str| child::peer(common, "clouds", &[step.into(), source.clone(), path("")], 600.0);
        let made = script("make")?.pop().ok_or("this part needs rasterio; give --python")?;
        let (cloudy, model, map) = (path("cloudy.tif"), path("model"), path("map.tif"));
        let device = &format!("--device={}", common.device);
        let start = Instant::now();
        for line in [
            ["dualgp", "fit", &cloudy, "--target=band_1", "--auto", device, "-o", &model],
            ["dualgp", "predict", &model, "--like", &cloudy, device, "-o", &map],
        ] {
            (dualgp::cli::run(line.map(Into::into)) == 0).then_some(()).ok_or("the command failed")?;
        }
        let seconds = json!(start.elapsed().as_secs_f64());
        for line in script("score")? {
            let seconds = line.get("seconds").unwrap_or(&seconds);
            results.add(json!([made["job"], line["method"], seconds, line["rmse"], line["coverage"], null]))?;
        }
    }
    Ok(())
}

fn row(job: &str, method: &str, start: Instant, found: &Prediction, truth: &Array1<f64>) -> serde_json::Value {
    let (rmse, coverage) = scores(&(&found.mean - truth), &found.observed_std);
    json!([job, method, start.elapsed().as_secs_f64(), rmse, coverage, child::peak_megabytes()])
}

fn wind(common: &Common, results: &mut Results, files: &Path) -> Result {
    let read = |name: &str| numbers(&files.join(name), &["x", "y", "t", "v"]).map(|rows| split(&rows));
    let ((x, y), (queries, truth)) = (read("wind_train.csv.gz")?, read("wind_test.csv.gz")?);
    let start = Instant::now();
    let model = Gp::default()
        .with_auto(true)
        .with_names(["x", "y", "t"].map(String::from).into())
        .with_device(common.device)
        .fit(&x, &y)?;
    let mut row = row("wind", "auto", start, &model.predict(&queries)?, &truth);
    row[5] = json!(null);
    results.add(row)
}

fn given(common: &Common, results: &mut Results) -> Result {
    let [(x, y), (queries, truth)] = weather(200, 1500);
    let kernel =
        "matern32(column_1, column_2, lengthscale=0.3, variance=1) * matern12(column_3, lengthscale=5, variance=1)";
    let gp = Gp::new(kernel.parse()?).with_noise_variance(0.04).with_prior_mean(0.0).with_samples(0);
    for solver in [Solver::auto(), Solver::block()] {
        let start = Instant::now();
        let model = gp.clone().with_solver(solver).with_device(common.device).fit(&x, &y)?;
        let rmse = rms(&(model.predict_mean(&queries)? - &truth));
        let seconds = start.elapsed().as_secs_f64();
        results.add(json!(["200 × 1,500, the mean", model.report().solver, seconds, rmse, null, null]))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Child {
    samples: usize,
}

impl Child {
    pub fn run(&self, common: &Common) -> Result {
        let [(x, y), (queries, truth)] = weather(1000, 3650);
        let gp = Gp::new("matern32(column_1, column_2) * matern12(column_3)".parse()?).with_samples(self.samples);
        let start = Instant::now();
        let found = gp.with_device(common.device).fit(&x, &y)?.predict(&queries)?;
        let method = format!("learned, {} samples, {} queries", self.samples, queries.len_of(Axis(0)));
        println!("{}", row("1,000 × 3,650", &method, start, &found, &truth));
        Ok(())
    }
}
