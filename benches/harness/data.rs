//! Data sets: generated ones, and split 0 of a folder in the layout of the uci_datasets repository.

use std::io::Read;
use std::path::Path;

use dualgp::ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Axis, s};
use dualgp::{Gp, Kernel, Precision, Solver};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use crate::{Common, Result};

/// Those of a Matérn-3/2 kernel with a prior mean of zero.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hyperparameters {
    pub lengthscale: Vec<f64>,
    pub signal_variance: f64,
    pub noise_variance: f64,
}

impl Hyperparameters {
    pub fn gp(&self, common: &Common) -> Gp {
        let kernel =
            Kernel::matern32().with_lengthscales(self.lengthscale.clone()).with_signal_variance(self.signal_variance);
        Gp::new(kernel).with_noise_variance(self.noise_variance).with_prior_mean(0.0).with_device(common.device)
    }
}

pub struct Set {
    pub name: String,
    /// Standardised rows, with the target last.
    pub train: Array2<f64>,
    pub test: Array2<f64>,
    pub given: Hyperparameters,
    /// The exact posterior's mean and latent variance at the test rows.
    pub exact: Array2<f64>,
}

/// Inputs and targets.
pub fn split(rows: &ArrayRef2<f64>) -> (Array2<f64>, Array1<f64>) {
    (rows.slice(s![.., ..-1]).to_owned(), rows.column(rows.ncols() - 1).to_owned())
}

pub fn rms(values: &ArrayRef1<f64>) -> f64 {
    (values.dot(values) / values.len() as f64).sqrt()
}

pub fn uniform(generator: &mut ChaCha8Rng, shape: (usize, usize)) -> Array2<f64> {
    Array2::from_shape_simple_fn(shape, || generator.random())
}

pub fn normals(generator: &mut ChaCha8Rng, count: usize) -> Array1<f64> {
    Array1::from_shape_simple_fn(count, || generator.sample(StandardNormal))
}

/// Six plane waves, with about unit variance.
pub fn waves(generator: &mut ChaCha8Rng, x: &ArrayRef2<f64>) -> Array1<f64> {
    let dims = x.ncols() as f64;
    let wave = |j: usize| (x.dot(&(normals(generator, x.ncols()) * 4.0 / dims.sqrt())) + j as f64).sin() / 1.7;
    (0..6).map(wave).fold(Array1::zeros(x.nrows()), |sum, wave| sum + wave)
}

/// A draw from a Matérn-3/2 prior of unit variance, by random Fourier features.
pub struct PriorDraw {
    /// For each feature: its frequencies, its phase and its weight.
    pub features: Array2<f64>,
}

impl PriorDraw {
    pub fn new(generator: &mut ChaCha8Rng, dims: usize, lengthscale: f64, count: usize) -> Self {
        let mut features = Array2::zeros((count, dims + 2));
        for mut row in features.rows_mut() {
            row.assign(&(normals(generator, dims + 2) / (lengthscale * rms(&normals(generator, 3)))));
            row[dims] = std::f64::consts::TAU * generator.random::<f64>();
            row[dims + 1] = (2.0 / count as f64).sqrt() * normals(generator, 1)[0];
        }
        Self { features }
    }

    /// cos(ω·x + φ): points × features.
    pub fn waves(&self, x: &ArrayRef2<f64>) -> Array2<f64> {
        (x.dot(&self.features.slice(s![.., ..-2]).t()) + self.features.column(x.ncols())).mapv_into(f64::cos)
    }

    pub fn at(&self, x: &ArrayRef2<f64>) -> Array1<f64> {
        x.axis_chunks_iter(Axis(0), 256)
            .flat_map(|x| self.waves(&x).dot(&self.features.column(x.ncols() + 1)))
            .collect()
    }
}

/// Points in the unit cube, with a draw of lengthscale 0.5 and noise of variance 0.01.
pub fn drawn(rows: usize, inputs: usize) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut ChaCha8Rng::seed_from_u64(0);
    let x = uniform(generator, (rows, inputs));
    let y = PriorDraw::new(generator, inputs, 0.5, 64).at(&x) + 0.1 * normals(generator, rows);
    (x, y)
}

fn open(path: &Path) -> Result<Box<dyn Read>> {
    let file = std::fs::File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let is_zipped = path.extension().is_some_and(|end| end == "gz");
    Ok(if is_zipped { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) })
}

pub fn read_csv(path: &Path, header: bool) -> Result<Array2<f64>> {
    let mut values = Vec::new();
    let mut rows = 0;
    for record in csv::ReaderBuilder::new().has_headers(header).from_reader(open(path)?).records() {
        record?.iter().try_for_each(|cell| cell.trim().parse().map(|value: f64| values.push(value)))?;
        rows += 1;
    }
    Ok(Array2::from_shape_vec((rows, values.len() / rows.max(1)), values)?)
}

/// These columns of a table with a header, by rows.
pub fn read_columns(path: &Path, columns: &[&str]) -> Result<Vec<Vec<String>>> {
    let mut reader = csv::Reader::from_reader(open(path)?);
    let header = reader.headers()?.clone();
    let places = columns.iter().map(|&name| header.iter().position(|other| other == name).ok_or("a column is missing"));
    let places: Vec<usize> = places.collect::<std::result::Result<_, _>>()?;
    reader.records().map(|row| Ok(row.map(|row| places.iter().map(|&at| row[at].into()).collect())?)).collect()
}

pub fn write_csv(path: &Path, rows: &ArrayRef2<f64>) -> Result {
    let mut writer = csv::Writer::from_path(path)?;
    rows.rows().into_iter().try_for_each(|row| writer.write_record(row.iter().map(f64::to_string)))?;
    Ok(writer.flush()?)
}

/// The sets to run on, each read when its turn comes.
pub fn sets(common: &Common) -> Result<impl Iterator<Item = Result<Set>>> {
    let mut names = common.sets.clone();
    match &common.data {
        None => names = vec!["generated".into()],
        Some(folder) if names.is_empty() => {
            let entries = std::fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
            names.extend(
                entries
                    .flatten()
                    .filter(|entry| entry.path().join("data.csv.gz").exists())
                    .map(|entry| entry.file_name().to_string_lossy().into_owned()),
            );
            names.sort();
        }
        Some(_) => {}
    }
    Ok(names.into_iter().map(|name| load(common, name)))
}

fn load(common: &Common, name: String) -> Result<Set> {
    let (rows, is_test): (Array2<f64>, Vec<bool>) = match &common.data {
        Some(folder) => {
            let mask = read_csv(&folder.join(&name).join("test_mask.csv.gz"), false)?;
            (
                read_csv(&folder.join(&name).join("data.csv.gz"), false)?,
                mask.column(0).iter().map(|&flag| flag > 0.0).collect(),
            )
        }
        None => {
            let generator = &mut ChaCha8Rng::seed_from_u64(0);
            let mut rows = uniform(generator, (11_000, 8));
            let y = PriorDraw::new(generator, 8, 1.0, 2000).at(&rows) + 0.05 * normals(generator, 11_000);
            rows.push_column(y.view())?;
            (rows, (0..11_000).map(|row| row >= 10_000).collect())
        }
    };
    let [train, test] = [false, true].map(|wanted| {
        rows.select(Axis(0), &(0..rows.nrows()).filter(|&row| is_test[row] == wanted).collect::<Vec<_>>())
    });
    let mean = train.mean_axis(Axis(0)).ok_or("no rows")?;
    let std = train.std_axis(Axis(0), 0.0).mapv(|std| if std > 0.0 { std } else { 1.0 });
    let [train, test] = [train, test].map(|rows| (rows - &mean) / &std);
    let (x, y) = split(&train);

    // A folder may bring hyperparameters and exact answers. Otherwise they are learned, and solved for in f64.
    let listed = common.data.as_ref().and_then(|folder| std::fs::read(folder.join("hyperparameters.json")).ok());
    let listed = listed
        .map(|json| serde_json::from_slice::<std::collections::HashMap<String, Hyperparameters>>(&json))
        .transpose()?
        .and_then(|mut all| all.remove(&name));
    let answers = common
        .data
        .as_ref()
        .map(|folder| folder.join(&name).join("exact_split0.csv.gz"))
        .filter(|path| path.exists() && listed.is_some());
    let given = listed.map(dualgp::Result::Ok).unwrap_or_else(|| -> dualgp::Result<_> {
        let model = Gp::default().with_prior_mean(0.0).with_samples(0).with_device(common.device).fit(&x, &y)?;
        Ok(Hyperparameters {
            lengthscale: model.lengthscales().into(),
            signal_variance: model.signal_variance(),
            noise_variance: model.noise_variance(),
        })
    })?;
    let exact = match answers {
        Some(path) => read_csv(&path, true)?,
        None => {
            let solver = if y.len() <= 20_000 {
                Solver::cholesky()
            } else {
                Solver::auto().with_tolerance(1e-7).with_precision(Precision::F64)
            };
            let model = given.gp(common).with_samples(0).with_solver(solver).fit(&x, &y)?;
            let queries = split(&test).0;
            let variance = if y.len() <= 20_000 {
                model.predict_exact(&queries)?.latent_std.pow2()
            } else {
                Array1::from_elem(test.nrows(), f64::NAN)
            };
            dualgp::ndarray::stack![Axis(1), model.predict_mean(&queries)?, variance]
        }
    };
    Ok(Set { name, train, test, given, exact })
}

impl Set {
    /// How far a mean is from exact, in percent of the exact posterior's test RMSE.
    pub fn gap_percent(&self, mean: &ArrayRef1<f64>) -> f64 {
        100.0 * rms(&(mean.to_owned() - self.exact.column(0))) / rms(&(split(&self.test).1 - self.exact.column(0)))
    }
}
