//! Composite kernels: the cost of a product of factors, a forecast of CO2, and weeks of missing temperatures.

use std::path::{Path, PathBuf};
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis, s};
use dualgp::{Gp, Kernel, Table};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{rms, uniform, write_csv};
use crate::results::Results;
use crate::{Common, Result, child};

#[derive(clap::Args)]
pub struct Args {
    /// co2-mm-mlo.csv, the monthly means of Mauna Loa
    #[arg(long)]
    co2: Option<PathBuf>,
    /// The weather table of nycflights13
    #[arg(long)]
    weather: Option<PathBuf>,
}

const COLUMNS: [&str; 7] = ["work", "method", "RMSE", "coverage %", "log likelihood", "s", "choice"];

/// A series, and which of its rows are held out.
struct Split {
    name: String,
    /// In days if it is `dated`.
    times: Array1<f64>,
    dated: bool,
    values: Array1<f64>,
    train: Vec<usize>,
    test: Vec<usize>,
}

impl Split {
    fn table(&self, rows: &[usize]) -> Table<'static> {
        let [times, values] = [&self.times, &self.values].map(|all| all.select(Axis(0), rows));
        let table =
            if self.dated { Table::new().with_dates("t", times) } else { Table::new().with_numbers("t", times) };
        table.with_numbers("y", values)
    }

    fn fit(&self, common: &Common, kernel: &str, results: &mut Results) -> Result {
        let start = Instant::now();
        let model = Gp::new(kernel.parse()?).with_device(common.device).fit_table(&self.table(&self.train), "y")?;
        let found = model.predict(&model.encode(&self.table(&self.test))?)?;
        let seconds = start.elapsed().as_secs_f64();
        let errors = found.mean - self.values.select(Axis(0), &self.test);
        let covered = (&errors / found.observed_std).mapv(|z| 100.0 * f64::from(z.abs() < 1.96)).mean();
        let report = model.report();
        let choice = report.notes.iter().find_map(|note| note.strip_prefix("auto chose ")?.split(':').next());
        results.add(json!([self.name, kernel, rms(&errors), covered, report.log_marginal_likelihood, seconds, choice]))
    }

    fn peer(&self, common: &Common, library: &str, results: &mut Results) -> Result {
        let folder = tempfile::tempdir()?;
        let all = dualgp::ndarray::stack![Axis(1), self.times, self.values];
        for (name, rows) in [("train.csv", &self.train), ("test.csv", &self.test)] {
            write_csv(&folder.path().join(name), &all.select(Axis(0), rows))?;
        }
        for peer in child::peer(common, "series", &[folder.path().display().to_string(), library.into()], 900.0)? {
            results.add(json!([
                self.name,
                peer["method"],
                peer["rmse"],
                null,
                peer["log_likelihood"],
                peer["seconds"],
                null
            ]))?;
        }
        Ok(())
    }
}

fn records(path: &Path) -> Result<Vec<csv::StringRecord>> {
    Ok(csv::ReaderBuilder::new().flexible(true).from_path(path)?.records().collect::<std::result::Result<_, _>>()?)
}

/// The ten years after each of several cuts.
fn co2(common: &Common, path: &Path, results: &mut Results) -> Result {
    let rows = records(path)?;
    let [times, values] =
        [1, 2].map(|at| rows.iter().map(|row| row[at].parse()).collect::<std::result::Result<Array1<f64>, _>>());
    let mut split = Split {
        name: String::new(),
        times: times?,
        dated: false,
        values: values?,
        train: Vec::new(),
        test: Vec::new(),
    };
    for months in [700, 640, 580, 500, 400] {
        split.name = format!("CO2 from {months} months");
        split.train = (0..months).collect();
        split.test = (months..rows.len().min(months + 120)).collect();
        split.fit(common, "rbf + rbf * periodic + matern32", results)?;
        split.fit(common, "auto", results)?;
        if months == 700 {
            split.fit(common, "matern32", results)?;
            split.peer(common, "sklearn", results)?;
        }
    }
    Ok(())
}

/// JFK's hourly temperature, with every fifth week held out, at three offsets.
fn weather(common: &Common, path: &Path, results: &mut Results) -> Result {
    let rows: Vec<_> = records(path)?.into_iter().filter(|row| &row[0] == "JFK" && &row[5] != "NA").collect();
    let days = |row: &csv::StringRecord| Ok(row[14].parse::<jiff::Timestamp>()?.as_second() as f64 / 86_400.0);
    let times = rows.iter().map(days).collect::<Result<Array1<f64>>>()?;
    let values = rows.iter().map(|row| Ok(row[5].parse()?)).collect::<Result<Array1<f64>>>()?;
    for offset in [1, 2, 3] {
        let (test, train) = (0..rows.len()).partition(|&row| ((times[row] - times[0]) / 7.0) as usize % 5 == offset);
        let name = format!("JFK without weeks {offset}, {}, …", offset + 5);
        let split = Split { name, times: times.clone(), dated: true, values: values.clone(), train, test };
        ["auto", "matern32"].into_iter().try_for_each(|kernel| split.fit(common, kernel, results))?;
        split.peer(common, "gpboost", results)?;
    }
    Ok(())
}

/// Products of Matérn factors, each on its own inputs, with no tile skipped.
fn products(common: &Common, results: &mut Results) -> Result {
    for (inputs, columns) in [(1, 1), (4, 1), (4, 65)] {
        let x = uniform(&mut ChaCha8Rng::seed_from_u64(0), (16_384, 4 * inputs));
        let weights = Array2::ones((x.nrows(), columns));
        for factors in 1..=4 {
            let factor = |f: usize| {
                let names = (1..=inputs).map(|k| format!("column_{}", f * inputs + k));
                Kernel::matern32().with_columns(names).with_lengthscale(1.0).with_signal_variance(1.0)
            };
            let gp = Gp::new((1..factors).map(factor).fold(factor(0), |product, next| product * next))
                .with_device(common.device);
            let x = x.slice(s![.., ..factors * inputs]);
            let mut best = f64::INFINITY;
            for _ in 0..5 {
                let start = Instant::now();
                gp.product(&x, &x, &weights)?;
                best = best.min(start.elapsed().as_secs_f64());
            }
            let work = format!("a product of {columns} columns, {inputs} inputs a factor");
            results.add(json!([work, format!("{factors} factors"), null, null, null, best, null]))?;
        }
    }
    Ok(())
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let results = &mut Results::new(common, "kernels", &COLUMNS)?;
        products(common, results)?;
        self.co2.iter().try_for_each(|path| co2(common, path, results))?;
        self.weather.iter().try_for_each(|path| weather(common, path, results))
    }
}
