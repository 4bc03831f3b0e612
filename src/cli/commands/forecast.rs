//! `dualgp forecast`.

use std::path::PathBuf;

use ndarray::{Array2, Axis, stack};

use super::predict::probability;
use crate::cli::input::{ReadArgs, Type, read_table};
use crate::cli::output::Output;
use crate::cli::results::Results;
use crate::cli::{console, maybe, plot};
use crate::{Backtest, Forecast, Forecaster, Result};

#[derive(clap::Args)]
#[command(mut_arg("drop_missing", |arg| arg.hide(true)), mut_arg("unseen", |arg| arg.hide(true)))]
pub struct Args {
    /// A text table, a workbook or Parquet, with a row for each series and time. - is standard input
    table: PathBuf,
    /// The column of dates, timestamps, quarters such as 1998 Q1, or numbers
    #[arg(long, value_name = "COLUMN")]
    time: String,
    /// The column to forecast. An empty cell is a gap
    #[arg(long, value_name = "COLUMN")]
    target: String,
    /// A number of each series' own steps after its last value, or a span such as 48h, 2w, 6mo or 1y
    #[arg(long, value_name = "STEPS|SPAN", allow_hyphen_values = true)]
    horizon: String,
    /// The columns that tell one series from another
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    series: Vec<String>,
    /// Inputs whose future is known, such as a holiday flag. Their future values are rows with an empty target
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    features: Vec<String>,
    /// The quantiles to write, as columns q_P
    #[arg(long, value_name = "P,P", value_delimiter = ',', value_parser = probability, default_value = "0.025,0.5,0.975")]
    quantiles: Vec<f64>,
    /// In place of the forecast, write the scores of this many earlier ones, beside the seasonal naive forecast's
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    backtest: Option<u32>,
    /// Seasons follow this clock, such as Europe/Berlin, and times with no offset are in it
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Draw the forecast and its components as SVG or PNG, or of several series the first six forecasts
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Write here, and not to standard output: Parquet or a workbook if the name ends in .parquet or .xlsx, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let output = Output::for_table(self.output.as_deref(), &[&self.table])?;
        let open =
            |path: &PathBuf| -> Result<_> { Ok((plot::is_png(path)?, Output::open(Some(path), &[&self.table])?)) };
        let picture = self.plot.as_ref().map(open).transpose()?;
        let numbers = [&self.time, &self.target].map(|name| (&**name, false));
        let levels = self.series.iter().chain(&self.features).map(|name| (&**name, true));
        let table = read_table(&self.table, &self.read, &Vec::from_iter(numbers.into_iter().chain(levels)))?.0;
        let forecaster = Forecaster::new(&self.time, &self.target, &self.horizon)
            .with_series(&self.series)
            .with_features(&self.features)
            .with_backtest(self.backtest.unwrap_or(0) as usize)
            .with_picture(picture.is_some())
            .with_progress(console::progress);
        let forecast = maybe(forecaster, self.time_zone.as_ref(), Forecaster::with_time_zone).forecast(&table)?;
        forecast.notes.iter().for_each(|note| console::note(note));
        forecast.warnings.iter().for_each(|warning| console::warn(warning));
        self.write(&forecast, output)?;
        let Some((is_png, mut file)) = picture else { return Ok(()) };
        let svg = plot::forecast(&forecast)?;
        file.write(&if is_png { plot::png(&svg)? } else { svg.into_bytes() })?;
        file.finish()
    }

    fn write(&self, forecast: &Forecast, output: Output) -> Result<()> {
        let mut passed = Vec::from_iter(forecast.names[2..].iter().map(|name| (name.clone(), Type::Text)));
        let (mut cells, mut numbers) = (Vec::new(), Vec::new());
        let names: Vec<String> = if self.backtest.is_some() {
            for series in &forecast.series {
                cells.push(series.key.clone());
                numbers.extend(series.backtest.iter().flat_map(Backtest::all).map(|score| score.1));
            }
            Backtest::default().all().map(|score| score.0.into()).into()
        } else {
            let is_iso = |label: &String| crate::table::cell::date(label).is_some();
            let kind = match forecast.is_zoned {
                None => Type::Number,
                Some(zoned) if forecast.series[0].labels.iter().all(is_iso) => Type::Date { zoned },
                Some(_) => Type::Text,
            };
            passed.push((forecast.names[0].clone(), kind));
            for series in &forecast.series {
                cells.extend(series.labels.iter().map(|label| [&series.key[..], std::slice::from_ref(label)].concat()));
                let quantiles: Vec<_> = self.quantiles.iter().map(|&at| series.quantile(at)).collect::<Result<_>>()?;
                let columns =
                    [&series.mean, &series.observed_std].into_iter().chain(&quantiles).map(|column| column.view());
                numbers.extend(stack(Axis(1), &Vec::from_iter(columns)).expect("one value for each time").iter());
            }
            let quantiles = self.quantiles.iter().map(|probability| format!("q_{probability}"));
            ["mean".into(), "observed_std".into()].into_iter().chain(quantiles).collect()
        };
        let mut results = Results::new(output, passed, &names)?;
        results.write(&cells, &Array2::from_shape_vec((cells.len(), names.len()), numbers).expect("whole rows"))?;
        results.finish()
    }
}
