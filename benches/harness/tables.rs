//! Real tables under `auto`, beside CatBoost and scikit-learn's boosting on the same rows.

use std::path::{Path, PathBuf};
use std::time::Instant;

use dualgp::ndarray::Array1;
use dualgp::{Gp, Likelihood, Prediction, Table};
use serde_json::{Value, json};

use crate::results::Results;
use crate::{Common, Result, child};

/// The tables that ISLP, statsmodels and scikit-learn ship. Nothing in dualgp was tuned on them.
const SHIPPED: &str =
    "auto,bikeshare,boston,breast_cancer,caravan,carseats,college,credit,default,diabetes,fair,hitters,juice,wage";
/// The CRPS is twice the mean pinball loss of this many evenly spaced quantiles.
const QUANTILES: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The tables. benches/peers/tables.py has their names, and the files of those that no package ships
    #[arg(long, value_delimiter = ',', default_value = SHIPPED)]
    tables: Vec<String>,
    /// The folder of those files
    #[arg(long)]
    files: Option<PathBuf>,
    /// Random splits, each with a quarter of the rows for the test
    #[arg(long, default_value_t = 3)]
    splits: usize,
}

/// A file's columns as text, and the name of the last.
fn read(path: &Path) -> Result<(Table<'static>, String)> {
    let mut reader = csv::Reader::from_path(path)?;
    let names = reader.headers()?.clone();
    let rows: Vec<_> = reader.records().collect::<std::result::Result<_, _>>()?;
    let columns = names.iter().enumerate();
    let table = columns.fold(Table::new(), |table, (at, name)| table.with_text(name, rows.iter().map(|row| &row[at])));
    Ok((table, names[names.len() - 1].into()))
}

fn crps(prediction: &Prediction, y: &Array1<f64>) -> Result<f64> {
    let mut sum = 0.0;
    for probability in (0..QUANTILES).map(|k| (k as f64 + 0.5) / QUANTILES as f64) {
        let errors = y - prediction.quantile(probability)?;
        sum += errors.mapv(|error| error * (probability - f64::from(error < 0.0))).sum();
    }
    Ok(2.0 * sum / (QUANTILES * y.len()) as f64)
}

/// dualgp's figures on the split whose files start with `stem`.
fn measure(common: &Common, stem: &str) -> Result<Value> {
    let (train, target) = read(Path::new(&format!("{stem}-train.csv")))?;
    let test = read(Path::new(&format!("{stem}-test.csv")))?.0;
    let start = Instant::now();
    let model = Gp::default().with_auto(true).with_device(common.device).fit_table(&train, &target)?;
    let (queries, truth) = test.split([&target])?;
    let rows = model.encode_with(&queries, Some(&truth), false, (false, 1))?;
    let prediction = model.predict(&rows.x)?;
    let seconds = start.elapsed().as_secs_f64();
    model.report().notes.iter().for_each(|note| log::info!("{stem}: {note}"));
    let y = rows.y.column(0).to_owned();
    let scores = prediction.scores(&y)?;
    Ok(if model.likelihood() == Likelihood::Bernoulli {
        json!({ "method": "dualgp", "seconds": seconds, "error": scores.get("nll") })
    } else {
        let coverage = scores.get("coverage95").map(|share| 100.0 * share);
        let (error, crps) = (scores.get("rmse"), crps(&prediction, &y)?);
        json!({ "method": "dualgp", "seconds": seconds, "error": error, "crps": crps, "coverage": coverage })
    })
}

impl Args {
    /// Every method's figures on one split. Without a Python, the split and the peers' figures are the last run's.
    fn split(&self, common: &Common, table: &str, split: usize) -> Result<Vec<Value>> {
        let folder = common.out.join("tables");
        let stem = folder.join(format!("{table}-{split}")).display().to_string();
        let kept = format!("{stem}-peers.json");
        if common.python.is_some() {
            std::fs::create_dir_all(&folder)?;
            let paths = [&folder].into_iter().chain(&self.files).map(|path| path.display().to_string());
            let arguments = Vec::from_iter([table.into(), split.to_string()].into_iter().chain(paths));
            std::fs::write(&kept, json!(child::peer(common, "tables", &arguments, 1800.0)?).to_string())?;
        }
        let text =
            std::fs::read_to_string(&kept).map_err(|_| "the tables come from the peers' Python; give --python")?;
        Ok([serde_json::from_str(&text)?, vec![measure(common, &stem)?]].concat())
    }

    pub fn run(&self, common: &Common) -> Result {
        let columns = [
            "table",
            "method",
            "RMSE or log loss",
            "over CatBoost's",
            "CRPS",
            "coverage %",
            "seconds",
            "over CatBoost's time",
        ];
        let mut results = Results::new(common, "tables", &columns)?;
        let mut logarithms = [0.0; 2];
        for table in &self.tables {
            let splits: Vec<_> = (0..self.splits).map(|k| self.split(common, table, k)).collect::<Result<_>>()?;
            let mean = |method: usize, key: &str| {
                splits.iter().map(|split| Some(split[method][key].as_f64()? / splits.len() as f64)).sum::<Option<f64>>()
            };
            for (method, figures) in splits.first().into_iter().flatten().enumerate() {
                let ratios = ["error", "seconds"].map(|key| Some(mean(method, key)? / mean(0, key)?));
                let [error, crps, coverage, seconds] =
                    ["error", "crps", "coverage", "seconds"].map(|key| mean(method, key));
                let name = &figures["method"];
                results.add(json!([table, name, error, ratios[0], crps, coverage, seconds, ratios[1]]))?;
                for (sum, ratio) in logarithms.iter_mut().zip(ratios).filter(|_| name == "dualgp") {
                    *sum += ratio.map_or(f64::NAN, f64::ln);
                }
            }
        }
        let [error, time] = logarithms.map(|sum| (sum / self.tables.len() as f64).exp());
        results.add(json!(["geometric mean", "dualgp", null, error, null, null, null, time]))
    }
}
