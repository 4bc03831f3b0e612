//! Maps and time series: the MODIS temperatures beside GPBoost, and time and memory as n grows.

use std::path::{Path, PathBuf};
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2};
use dualgp::{Gp, Kernel, Solver};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{PriorDraw, drawn, normals, read_csv, rms, split, write_csv};
use crate::results::Results;
use crate::{Common, Result, child};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with train.csv.gz and test.csv.gz of Heaton et al.'s MODIS data. Without it, that part is left out
    #[arg(long)]
    modis: Option<PathBuf>,
    /// GPBoost's numbers of neighbours
    #[arg(long, value_delimiter = ',', default_value = "20,60")]
    neighbours: Vec<String>,
    /// Generated problems, as SHAPE:ROWS[:SAMPLES]. The shapes are line, plane, cube and globe
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "plane:100000,plane:1000000,line:1000000,cube:1000000,globe:1000000"
    )]
    sizes: Vec<String>,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        self.modis.iter().try_for_each(|folder| self.modis(common, folder))?;
        let columns = ["problem", "solver", "converged", "passes", "stated gap %", "fit s", "1e6 queries s", "peak MB"];
        let mut results = Results::new(common, "spatial-sizes", &columns)?;
        for size in self.sizes.iter().filter(|size| !size.is_empty()) {
            let arguments: Vec<String> = ["spatial-child"].into_iter().chain(size.split(':')).map(Into::into).collect();
            results.add(child::harness(common, &arguments)?)?;
        }
        Ok(())
    }

    fn modis(&self, common: &Common, folder: &Path) -> Result {
        let mut results = Results::new(common, "spatial", &["method", "seconds", "RMSE", "gap %", "coverage %"])?;
        let train = read_csv(&folder.join("train.csv.gz"), true)?;
        let test = read_csv(&folder.join("test.csv.gz"), true)?;
        let (x, y) = split(&train);
        let (queries, measured) = split(&test);
        let given = Gp::new(Kernel::matern12().with_lengthscale(0.3).with_signal_variance(14.0))
            .with_noise_variance(0.001)
            .with_prior_mean(y.mean().ok_or("no rows")?)
            .with_samples(0)
            .with_device(common.device);
        // It shares no code with the tree.
        let exact =
            given.clone().with_solver(Solver::block().with_tolerance(1e-5)).fit(&x, &y)?.predict_mean(&queries)?;
        let mut add = |method: &str, seconds: f64, mean: Array1<f64>| {
            let gap = 100.0 * rms(&(&mean - &exact)) / rms(&(&measured - &exact));
            results.add(json!([method, seconds, rms(&(mean - &measured)), gap, null]))
        };
        for solver in ["auto", "block"] {
            let start = Instant::now();
            let mean = given.clone().with_solver(solver.parse()?).fit(&x, &y)?.predict_mean(&queries)?;
            add(&format!("dualgp {solver}, given values"), start.elapsed().as_secs_f64(), mean)?;
        }
        let files = tempfile::tempdir()?;
        write_csv(&files.path().join("train.csv"), &train)?;
        write_csv(&files.path().join("test.csv"), &test)?;
        let arguments = [&[files.path().display().to_string()], &self.neighbours[..]].concat();
        for line in child::peer(common, "spatial", &arguments, 900.0)? {
            let mean: Vec<f64> = serde_json::from_value(line["mean"].clone())?;
            add(line["method"].as_str().unwrap_or("?"), line["seconds"].as_f64().unwrap_or(f64::NAN), mean.into())?;
        }
        let learned = [
            ("--kernel matern12", Gp::new(Kernel::matern12())),
            ("--kernel auto", Gp::new("auto".parse()?)),
            ("--auto", Gp::default().with_auto(true)),
        ];
        for (options, gp) in learned {
            let start = Instant::now();
            let found = gp.with_device(common.device).fit(&x, &y)?.predict(&queries)?;
            let seconds = start.elapsed().as_secs_f64();
            let errors = found.mean - &measured;
            let covered = (&errors / found.observed_std).mapv(|z| f64::from(z.abs() < 1.96)).mean().unwrap_or(f64::NAN);
            results.add(json!([
                format!("dualgp {options}, with stds"),
                seconds,
                rms(&errors),
                null,
                100.0 * covered
            ]))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Shape {
    Line,
    Plane,
    Cube,
    Globe,
}

/// Matérn-3/2 with a lengthscale of half the side, or of 3,000 km, and a noise variance of 0.01.
#[derive(clap::Args)]
pub struct Child {
    shape: Shape,
    rows: usize,
    #[arg(default_value_t = 0)]
    samples: usize,
}

impl Child {
    pub fn run(&self, common: &Common) -> Result {
        let dims = [1, 2, 3, 2][self.shape as usize];
        let (mut x, mut y) = drawn(self.rows, dims);
        let steps = 1e6f64.powf((dims as f64).recip()).round() as usize;
        let mut grid =
            Array2::from_shape_fn((1_000_000, dims), |(i, k)| (i / steps.pow(k as u32) % steps) as f64 / steps as f64);
        let kernel = Kernel::matern32().with_signal_variance(1.0);
        let gp = if self.shape == Shape::Globe {
            for mut point in x.rows_mut().into_iter().chain(grid.rows_mut()) {
                point[0] *= 360.0;
                point[1] = (2.0 * point[1] - 1.0).asin().to_degrees();
            }
            let on_globe = Array2::from_shape_fn((self.rows, 3), |(i, k)| {
                let [(east, out), (up, across)] = [0, 1].map(|angle| x[(i, angle)].to_radians().sin_cos());
                [across * out, across * east, up][k]
            });
            let generator = &mut ChaCha8Rng::seed_from_u64(0);
            y = PriorDraw::new(generator, 3, 0.5, 64).at(&on_globe) + 0.1 * normals(generator, self.rows);
            Gp::new(kernel.with_lengthscale(3000.0)).with_sphere("column_1", "column_2")
        } else {
            Gp::new(kernel.with_lengthscale(0.5))
        };
        let gp =
            gp.with_noise_variance(0.01).with_prior_mean(0.0).with_samples(self.samples).with_device(common.device);
        let model = gp.with_solver(Solver::auto().with_best_effort(true)).fit(&x, &y)?;
        let start = Instant::now();
        if self.samples > 0 {
            model.predict(&grid)?;
        } else {
            model.predict_mean(&grid)?;
        }
        let report = model.report();
        let row = json!([
            format!("{:?}, {} rows, {} samples", self.shape, self.rows, self.samples),
            report.solver,
            report.converged(),
            report.passes,
            report.estimated_gap.map(|gap| 100.0 * gap),
            report.seconds,
            start.elapsed().as_secs_f64(),
            child::peak_megabytes()
        ]);
        println!("{row}");
        Ok(())
    }
}
