//! Emulators of simulations and correlated targets, beside SMT, scikit-learn and GPyTorch's multitask model.

pub mod simulators;
mod targets;

use std::time::Instant;

use dualgp::Gp;
use dualgp::ndarray::{Array1, Array2, Axis, array, concatenate, s};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use self::simulators::{
    BOREHOLE, CHEAP_BOREHOLE, CHEAP_FORRESTER, FORRESTER, ISHIGAMI, ISHIGAMI_INDICES, PHYSICAL, Simulator,
};
use crate::data::rms;
use crate::results::Results;
use crate::{Common, Result, child};

const QUERIES: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Four simulators from 20, 80 and 400 runs, under auto
    Runs,
    /// The same from 20 runs with their gradients
    Gradients,
    /// Forrester's function and the borehole with a cheap version each
    Fidelities,
    /// Ishigami's Sobol indices from 400 runs
    Sobol,
    /// A field of 200 outputs
    Field,
    /// Cadmium in the Jura, given nickel and zinc. It needs --files
    Jura,
    /// Three partly observed targets at 100,000 sites
    Sites,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_value = "runs,gradients,fidelities,sobol,field,sites")]
    parts: Vec<Part>,
    /// The folder of jura_train.csv and jura_test.csv
    #[arg(long)]
    files: Option<std::path::PathBuf>,
    /// Random designs for each problem
    #[arg(long, default_value_t = 5)]
    designs: u64,
    /// The numbers of runs
    #[arg(long, value_delimiter = ',', default_value = "20,80,400")]
    runs: Vec<usize>,
}

/// One method on one design. The error is the RMSE in percent of the output's std, unless a job says otherwise.
fn figures(method: &str, start: Instant, errors: &Array1<f64>, stds: &Array1<f64>, truth: &Array1<f64>) -> Value {
    let coverage = (errors / stds).mapv(|z| 100.0 * f64::from(z.abs() < 1.96)).mean();
    json!({ "method": method, "seconds": start.elapsed().as_secs_f64(), "error": 100.0 * rms(errors) / truth.std(0.0), "coverage": coverage })
}

/// The peers' figures for a kind of job. They get the arrays as JSON.
fn peers(common: &Common, kind: &str, arrays: &[(&str, &Array2<f64>)]) -> Result<Vec<Value>> {
    let rows = |array: &Array2<f64>| json!(Vec::from_iter(array.rows().into_iter().map(|row| row.to_vec())));
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(
        std::io::BufWriter::new(&file),
        &serde_json::Map::from_iter(arrays.iter().map(|(name, array)| (name.to_string(), rows(array)))),
    )?;
    child::peer(common, "emulators", &[kind.into(), file.path().display().to_string()], 300.0)
}

fn with_last(x: &Array2<f64>, last: Array1<f64>) -> Array2<f64> {
    concatenate![Axis(1), x.view(), last.insert_axis(Axis(1))]
}

/// A model's figures at the queries.
fn emulate(
    method: &str,
    gp: &Gp,
    (x, y): (&Array2<f64>, &Array1<f64>),
    (queries, truth): (&Array2<f64>, &Array1<f64>),
) -> Result<Value> {
    let start = Instant::now();
    let model = gp.fit(x, y)?;
    let found = model.predict(queries)?;
    let figures = figures(method, start, &(found.mean - truth), &found.observed_std, truth);
    log::info!("{figures} {} {:?}", model.kernel(), model.report().notes);
    Ok(figures)
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let results = &mut Results::new(common, "emulators", &["job", "method", "error", "coverage %", "seconds"])?;
        let gp = &Gp::default().with_device(common.device);
        let mut job = |name: String, designs: u64, measure: &dyn Fn(&mut ChaCha8Rng) -> Result<Vec<Value>>| {
            let all: Vec<_> =
                (0..designs).map(|seed| measure(&mut ChaCha8Rng::seed_from_u64(seed))).collect::<Result<_>>()?;
            all[0].iter().try_for_each(|first| {
                let mean = |key: &str| {
                    let alike = all.iter().flatten().filter(|line| line["method"] == first["method"]);
                    Array1::from_iter(alike.filter_map(|line| line[key].as_f64())).mean()
                };
                results.add(json!([name, first["method"], mean("error"), mean("coverage"), mean("seconds")]))
            })
        };
        for part in &self.parts {
            match part {
                Part::Runs => {
                    for (simulator, &runs) in
                        PHYSICAL.iter().flat_map(|simulator| self.runs.iter().map(move |runs| (simulator, runs)))
                    {
                        job(format!("{}, {runs} runs", simulator.name), self.designs, &|generator| {
                            from_runs(common, simulator, runs, generator)
                        })?;
                    }
                }
                Part::Gradients => {
                    for simulator in &PHYSICAL {
                        job(format!("{}, 20 runs with gradients", simulator.name), self.designs, &|generator| {
                            with_gradients(gp, simulator, generator)
                        })?;
                    }
                }
                Part::Fidelities => {
                    let (cheap, costly) =
                        (Array1::linspace(0.0, 1.0, 11).insert_axis(Axis(1)), array![[0.0], [0.4], [0.6], [1.0]]);
                    job("Forrester, 11 and 4 runs".into(), 1, &|generator| {
                        with_fidelities(common, [(CHEAP_FORRESTER, &cheap), (FORRESTER, &costly)], generator)
                    })?;
                    job("borehole, 80 and 10 runs".into(), self.designs, &|generator| {
                        let cheap = BOREHOLE.design(generator, 80);
                        with_fidelities(
                            common,
                            [(CHEAP_BOREHOLE, &cheap), (BOREHOLE, &cheap.slice(s![..10, ..]).to_owned())],
                            generator,
                        )
                    })?;
                }
                Part::Sobol => {
                    job("Ishigami: the worst Sobol index".into(), self.designs, &|generator| sobol(gp, generator))?
                }
                Part::Field => job("200 outputs, 100 runs: sums of ten".into(), self.designs, &|generator| {
                    targets::field(gp, generator)
                })?,
                Part::Jura => {
                    let files = self.files.as_deref().ok_or("this part needs its data; give --files")?;
                    job("Jura: the MAE of cadmium".into(), 1, &|_| targets::jura(common, files))?;
                }
                Part::Sites => job("3 targets at 100,000 sites".into(), 1, &|generator| targets::sites(gp, generator))?,
            }
        }
        Ok(())
    }
}

fn from_runs(common: &Common, simulator: &Simulator, runs: usize, generator: &mut ChaCha8Rng) -> Result<Vec<Value>> {
    let [x, queries] = [runs, QUERIES].map(|rows| simulator.design(generator, rows));
    let (y, truth) = (simulator.at(&x), simulator.at(&queries));
    let own = emulate(
        "dualgp --auto",
        &Gp::default().with_auto(true).with_device(common.device),
        (&x, &y),
        (&queries, &truth),
    )?;
    Ok([vec![own], peers(common, "runs", &[("train", &with_last(&x, y)), ("test", &with_last(&queries, truth))])?]
        .concat())
}

fn with_gradients(gp: &Gp, simulator: &Simulator, generator: &mut ChaCha8Rng) -> Result<Vec<Value>> {
    let [x, queries] = [20, QUERIES].map(|rows| simulator.design(generator, rows));
    let gp = (0..x.ncols())
        .fold(gp.clone(), |gp, k| gp.with_gradient(format!("column_{}", k + 1), simulator.derivative(&x, k)));
    Ok(vec![emulate("dualgp", &gp, (&x, &simulator.at(&x)), (&queries, &simulator.at(&queries)))?])
}

/// `levels` are the cheap and the costly simulator, with their designs.
fn with_fidelities(
    common: &Common,
    levels: [(Simulator, &Array2<f64>); 2],
    generator: &mut ChaCha8Rng,
) -> Result<Vec<Value>> {
    let queries = levels[1].0.design(generator, QUERIES);
    let truth = levels[1].0.at(&queries);
    let at_level = |x: &Array2<f64>, level: f64| with_last(x, Array1::from_elem(x.nrows(), level));
    let x = concatenate![Axis(0), at_level(levels[0].1, 1.0), at_level(levels[1].1, 2.0)];
    let y = Array1::from_iter(levels.iter().flat_map(|(simulator, x)| simulator.at(x)));
    let gp = Gp::default().with_fidelity(format!("column_{}", x.ncols())).with_device(common.device);
    let own = emulate("dualgp", &gp, (&x, &y), (&at_level(&queries, 2.0), &truth))?;
    let [cheap, costly] = levels.map(|(simulator, x)| with_last(x, simulator.at(x)));
    Ok([
        vec![own],
        peers(common, "fidelities", &[("cheap", &cheap), ("train", &costly), ("test", &with_last(&queries, truth))])?,
    ]
    .concat())
}

/// The largest error of an index, and how many lie within two of their stds.
fn sobol(gp: &Gp, generator: &mut ChaCha8Rng) -> Result<Vec<Value>> {
    let (x, start) = (ISHIGAMI.design(generator, 400), Instant::now());
    let bounds = ["column_1", "column_2", "column_3"]
        .into_iter()
        .zip(ISHIGAMI.bounds)
        .map(|(name, [low, high])| (name, *low..=*high));
    let found = gp.clone().with_auto(true).fit(&x, &ISHIGAMI.at(&x))?.sobol(bounds)?;
    let [first, total] = ISHIGAMI_INDICES;
    let pairs = found
        .iter()
        .enumerate()
        .flat_map(|(k, of)| [(of.first - first[k], of.first_std), (of.total - total[k], of.total_std)]);
    let (errors, covered): (Vec<f64>, Vec<f64>) =
        pairs.map(|(error, std)| (error.abs(), 100.0 * f64::from(error.abs() < 1.96 * std))).unzip();
    let (error, coverage) = (errors.into_iter().fold(0.0, f64::max), Array1::from(covered).mean());
    Ok(vec![
        json!({ "method": "dualgp --auto", "error": error, "coverage": coverage, "seconds": start.elapsed().as_secs_f64() }),
    ])
}
