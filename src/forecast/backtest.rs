//! Scores of forecasts from earlier origins, beside those of the seasonal naive forecast.

use ndarray::Axis;

use super::grid::{Season, Step};
use super::problem::{Problem, changes, usual};
use super::series::{Features, Series};
use super::times::Time;

/// An origin has at least this many rows before it.
const LEAST_ROWS: usize = 4;

/// The scores of one series' forecasts from rolling origins. Each forecast is of a model that was learned from the rows
/// before its origin alone.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Backtest {
    /// The origins that the series was long enough for, and the values that were forecast from them.
    pub origins: usize,
    #[allow(missing_docs)]
    pub rows: usize,
    /// The mean absolute error.
    pub mae: f64,
    /// The root mean squared error.
    pub rmse: f64,
    /// The mean absolute scaled error: the MAE over the mean absolute change in the shortest season, before the origin.
    /// It is NaN if the values never changed.
    pub mase: f64,
    /// The share of the values that lie within their central 95% intervals.
    pub coverage: f64,
    /// The MAE of the seasonal naive forecast, which repeats the last season.
    pub naive_mae: f64,
    /// Its RMSE.
    pub naive_rmse: f64,
    /// Its MASE.
    pub naive_mase: f64,
}

impl Backtest {
    /// Each score with its name.
    pub fn all(&self) -> [(&'static str, f64); 9] {
        let Self { origins, rows, mae, rmse, mase, coverage, naive_mae, naive_rmse, naive_mase } = *self;
        [
            ("origins", origins as f64),
            ("rows", rows as f64),
            ("mae", mae),
            ("rmse", rmse),
            ("mase", mase),
            ("coverage", coverage),
            ("naive_mae", naive_mae),
            ("naive_rmse", naive_rmse),
            ("naive_mase", naive_mase),
        ]
    }
}

/// The lag of the naive forecast, in steps: the week where there is one, unless the year is needed to cover the horizon.
/// A year then has 52 weeks, so that the day of the week is kept.
fn naive_lag(seasons: &[Season], reach: f64) -> f64 {
    match (seasons.iter().find(|season| season.name == "week"), seasons.last()) {
        (Some(week), Some(year)) if year.name == "year" && reach > 13.0 * week.steps => 52.0 * week.steps,
        (Some(season), _) | (None, Some(season)) => season.steps.round(),
        (None, None) => 1.0,
    }
}

/// The latest value at a whole number of lags before a position, or else the last of all.
fn naive(positions: &[f64], values: &[f64], lag: f64, position: f64) -> f64 {
    let first = ((position - positions[positions.len() - 1] - 0.5) / lag).ceil().max(1.0);
    let at_lag = |count: u32| {
        let wanted = position - (first + f64::from(count)) * lag;
        let at = positions.partition_point(|&other| other <= wanted - 0.5);
        positions.get(at).filter(|&&found| found < wanted + 0.5).map(|_| values[at])
    };
    (0..4).find_map(at_lag).unwrap_or(values[values.len() - 1])
}

/// The scores from up to `origins` origins, which lie one horizon apart. `series` has only rows with values, and
/// `future` is its forecast's times.
pub(super) fn backtest(
    series: &Series,
    features: &Features,
    (step, future): (Step, &[Time]),
    origins: usize,
) -> Result<Backtest, String> {
    let positions = Vec::from_iter(series.times.iter().map(|&time| step.position(time)));
    let last = positions[positions.len() - 1];
    let reach = (step.position(future[future.len() - 1]) - last).round();
    let rows_until = |origin: usize| positions.partition_point(|&at| at < last - origin as f64 * reach + 0.5);
    let mut scores = Backtest::default();
    let mut scaled_rows = 0.0;
    for (seen, end) in
        (1..=origins).map(|origin| (rows_until(origin), rows_until(origin - 1))).take_while(|cut| cut.0 >= LEAST_ROWS)
    {
        if seen == end {
            continue;
        }
        let (history, values) = (&positions[..seen], &series.values[..seen]);
        let features = &features.values.select(Axis(0), &series.rows[..end]);
        let found = Problem { step, times: &series.times[..end], values, features }.solve(false)?;
        let (mean, [low, high]) = (found.marginals.moments().0, [0.025, 0.975].map(|at| found.marginals.quantile(at)));
        let shortest = found.seasons.first().map_or(1.0, |season| season.steps.round());
        let scale = usual(changes(history, values, shortest)).or_else(|| usual(changes(history, values, 1.0)));
        let lag = naive_lag(&found.seasons, reach);
        for (k, (&position, &value)) in positions[seen..end].iter().zip(&series.values[seen..end]).enumerate() {
            let [error, of_naive] = [mean[k], naive(history, values, lag, position)].map(|guess| (guess - value).abs());
            scores.mae += error;
            scores.rmse += error * error;
            scores.naive_mae += of_naive;
            scores.naive_rmse += of_naive * of_naive;
            scores.coverage += f64::from((low[k]..=high[k]).contains(&value));
            if let Some(scale) = scale {
                (scores.mase, scores.naive_mase) = (scores.mase + error / scale, scores.naive_mase + of_naive / scale);
                scaled_rows += 1.0;
            }
        }
        (scores.origins, scores.rows) = (scores.origins + 1, scores.rows + end - seen);
    }
    let rows = scores.rows as f64;
    Ok(Backtest {
        mae: scores.mae / rows,
        rmse: (scores.rmse / rows).sqrt(),
        mase: scores.mase / scaled_rows,
        coverage: scores.coverage / rows,
        naive_mae: scores.naive_mae / rows,
        naive_rmse: (scores.naive_rmse / rows).sqrt(),
        naive_mase: scores.naive_mase / scaled_rows,
        ..scores
    })
}
