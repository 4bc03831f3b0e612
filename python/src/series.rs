//! Forecasts, and the log likelihood as a function.

use dualgp::cli::{maybe, plot};
use dualgp::{Backtest, Forecaster};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::call::{detached, raise, watch_signals};
use crate::options::Options;
use crate::table::Frame;

type Floats<'py> = Bound<'py, PyArray1<f64>>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Request {
    time: String,
    target: String,
    horizon: String,
    series: Vec<String>,
    features: Vec<String>,
    quantiles: Vec<f64>,
    backtest: usize,
    time_zone: Option<String>,
    plot: bool,
}

/// A forecast as the columns of one long table, or of a table of scores.
#[derive(IntoPyObject)]
pub struct Answer<'py> {
    /// Those of the time, the target and the series.
    names: Vec<String>,
    /// One of each series' rows in the frame, and its number of rows here.
    rows: Vec<usize>,
    lengths: Vec<usize>,
    times: Floats<'py>,
    labels: Vec<String>,
    numbers: Vec<(String, Floats<'py>)>,
    warnings: Vec<String>,
    notes: Vec<String>,
    svg: Option<String>,
}

#[pyfunction]
pub fn forecast<'py>(py: Python<'py>, frame: Frame<'py>, request: Request) -> PyResult<Answer<'py>> {
    let forecaster = Forecaster::new(request.time, request.target, request.horizon)
        .with_series(request.series)
        .with_features(request.features)
        .with_backtest(request.backtest)
        .with_picture(request.plot)
        .with_progress(watch_signals);
    let forecaster = maybe(forecaster, request.time_zone, Forecaster::with_time_zone);
    let table = frame.table();
    let found = detached(py, || forecaster.forecast(&table))?;
    let all = || found.series.iter();
    let mut numbers: Vec<(String, Vec<f64>)> = Vec::new();
    if request.backtest > 0 {
        let scores = Vec::from_iter(all().flat_map(|series| &series.backtest).map(Backtest::all));
        let names = Backtest::default().all().into_iter().enumerate();
        numbers.extend(names.map(|(at, (name, _))| (name.into(), scores.iter().map(|row| row[at].1).collect())));
    } else {
        numbers.push(("mean".into(), all().flat_map(|series| series.mean.to_vec()).collect()));
        numbers.push(("observed_std".into(), all().flat_map(|series| series.observed_std.to_vec()).collect()));
        for probability in request.quantiles {
            let each: Vec<_> =
                all().map(|series| series.quantile(probability)).collect::<Result<_, _>>().map_err(raise)?;
            numbers.push((format!("q_{probability}"), each.into_iter().flatten().collect()));
        }
    }
    Ok(Answer {
        names: found.columns().into(),
        rows: all().map(|series| series.last_row).collect(),
        lengths: all().map(|series| if request.backtest > 0 { 1 } else { series.mean.len() }).collect(),
        times: Vec::from_iter(all().flat_map(|series| series.times.clone())).into_pyarray(py),
        labels: all().flat_map(|series| series.labels.clone()).collect(),
        numbers: numbers.into_iter().map(|(name, column)| (name, column.into_pyarray(py))).collect(),
        svg: request.plot.then(|| plot::forecast(&found)).transpose().map_err(raise)?,
        warnings: found.warnings,
        notes: found.notes,
    })
}

#[pyclass(frozen, module = "dualgp._core")]
pub struct LogLikelihood(dualgp::LogLikelihood);

#[pymethods]
impl LogLikelihood {
    #[new]
    fn new(py: Python<'_>, options: Options, x: Frame<'_>) -> PyResult<Self> {
        let (gp, table) = (options.gp()?, x.table());
        detached(py, || dualgp::LogLikelihood::of_table(&gp, &table)).map(Self)
    }

    fn names(&self) -> Vec<String> {
        self.0.names().into()
    }

    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        values: Vec<f64>,
        y: PyReadonlyArray1<'py, f64>,
        gradient: bool,
    ) -> PyResult<(f64, bool, Floats<'py>, Floats<'py>)> {
        let y = y.as_array();
        let found =
            detached(py, || if gradient { self.0.with_gradient(&values, &y) } else { self.0.evaluate(&values, &y) })?;
        Ok((found.value, found.is_exact, found.gradient.into_pyarray(py), found.y_gradient.into_pyarray(py)))
    }
}
