//! Forecasts of a table's series, with nothing to tune.
//!
//! [`series`] and [`times`] read the table, and [`grid`] finds each series' step, seasons and future times. [`problem`]
//! scales the values, [`recipe`] is their model, and [`inference`] learns it and forecasts.

mod backtest;
mod doubts;
mod grid;
mod inference;
mod problem;
mod recipe;
mod regressors;
mod results;
mod series;
mod times;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use ndarray::Axis;
use rayon::prelude::*;

pub use backtest::Backtest;
pub(crate) use results::History;
pub use results::{Forecast, SeriesForecast};

use self::grid::{Horizon, MOST_STEPS, Step, second_of_day};
use self::problem::Problem;
use self::recipe::Component;
use self::series::{Features, Series};
use self::times::{Style, Time};
use crate::calendar::Zone;
use crate::error::{Error, Result, invalid, require};
use crate::names::find_all;
use crate::note::Note;
use crate::progress::{Observer, Progress, Stage};
use crate::table::Table;
use crate::text::{label, short};

/// The first this many series keep their components, for a picture.
pub(crate) const PICTURED: usize = 6;
/// A series with fewer rows takes the table's usual step, if that fits its times.
const FEW_ROWS: usize = 6;

/// Forecasts every series of a table. It finds the step and the seasons from the times, and has nothing to tune.
///
/// ```
/// # use dualgp::*;
/// let months = (0..48).map(|i| format!("{}-{:02}", 2020 + i / 12, 1 + i % 12));
/// let sales = Vec::from_iter((0..48).map(|i| if i % 12 == 11 { 150.0 } else { 100.0 + f64::from(i % 5) }));
/// let table = Table::new().with_text("month", months).with_numbers("units", &sales[..]);
/// let future = &Forecaster::new("month", "units", "1y").forecast(&table)?.series[0];
/// assert_eq!(future.labels[11], "2024-12");
/// assert!(future.mean[11] > 140.0 && future.quantile(0.975)?[10] < 120.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Forecaster {
    time: String,
    target: String,
    horizon: String,
    series: Vec<String>,
    features: Vec<String>,
    time_zone: Option<String>,
    backtest: usize,
    is_pictured: bool,
    observer: Observer,
}

/// What all series of a table share.
struct Shared<'a> {
    style: Style,
    zone: Option<&'a Zone>,
    horizon: Horizon,
    features: Features,
    usual_step: Option<Step>,
}

impl Forecaster {
    /// A forecast of the column `target`. `time` holds dates, quarters such as `1998 Q1`, or numbers. The horizon is a
    /// number of each series' own steps from its last value, or a span such as `"6mo"`, `"2w"` or `"1y"`.
    pub fn new(time: impl Into<String>, target: impl Into<String>, horizon: impl ToString) -> Self {
        Self {
            time: time.into(),
            target: target.into(),
            horizon: horizon.to_string(),
            series: Vec::new(),
            features: Vec::new(),
            time_zone: None,
            backtest: 0,
            is_pictured: false,
            observer: Observer::default(),
        }
    }

    /// The columns that tell one series from another. By default the table is one series.
    pub fn with_series(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { series: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Inputs whose future is known, such as a holiday flag or a price. Their future values are in rows with no target.
    pub fn with_features(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { features: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Seasons follow the clock of this zone, such as `"Europe/Berlin"`, and times with no offset are in it.
    pub fn with_time_zone(self, name: impl Into<String>) -> Self {
        Self { time_zone: Some(name.into()), ..self }
    }

    /// Also scores forecasts from this many earlier origins, one horizon apart, beside the seasonal naive forecast.
    pub fn with_backtest(self, origins: usize) -> Self {
        Self { backtest: origins, ..self }
    }

    /// Calls this between batches of series. `Break` ends the call with [`Error::Cancelled`].
    pub fn with_progress(self, callback: impl Fn(&Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(callback), ..self }
    }

    /// Whether the first few series keep what a picture needs.
    #[doc(hidden)]
    pub fn with_picture(self, is_pictured: bool) -> Self {
        Self { is_pictured, ..self }
    }

    /// Forecasts the series side by side. One that cannot be forecast does not stop the others.
    ///
    /// # Errors
    /// An option that is invalid, a column that the table lacks, or no series that can be forecast.
    pub fn forecast(&self, table: &Table<'_>) -> Result<Forecast> {
        let table = &table.titled(if table.title.is_empty() { "the table" } else { &table.title })?;
        let horizon = Horizon::parse(&self.horizon).ok_or_else(|| {
            let given = label(&self.horizon, 40);
            invalid!("the horizon '{given}' is neither from 1 to {MOST_STEPS} steps nor a span; give one such as 12, 48h, 2w, 6mo or 1y")
        })?;
        let zone = self.time_zone.clone().map(Zone::try_from).transpose()?;
        let wanted = [&[self.time.clone(), self.target.clone()], &self.series[..], &self.features].concat();
        let places = find_all(&table.names, &wanted).map_err(Error::InvalidInput)?;
        if let Some(at) = (0..places.len()).find(|&at| places[..at].contains(&places[at])) {
            return Err(invalid!(
                "'{}' is named twice among the time, the target, the series and the features; name it once",
                wanted[at]
            ));
        }
        let style = Style::of(table, places[0]);
        require!(
            zone.is_none() || style != Style::Number,
            "'{}' holds numbers, so it has no time zone; omit it, or write ISO dates",
            self.time
        );
        let keys = &places[2..2 + self.series.len()];
        let all = Series::read(table, ([places[0], places[1]], keys), &style, zone.as_ref());
        require!(!all.is_empty(), "{} has no rows of data; give at least two", table.title);
        let mut shared = Shared {
            usual_step: None,
            features: Features::read(table, &self.features)?,
            zone: zone.as_ref(),
            horizon,
            style,
        };
        shared.usual_step = shared.usual_step(&all);

        let mut forecast = Forecast {
            series: Vec::new(),
            failures: Vec::new(),
            warnings: shared.clock_warning(&all).into_iter().collect(),
            notes: Vec::new(),
            names: places[..2 + keys.len()].iter().map(|&at| table.names[at].clone()).collect(),
            is_zoned: (shared.style != Style::Number).then_some(shared.style == Style::Zoned),
        };
        let size = 64 * rayon::current_num_threads();
        for (first, batch) in (0..).step_by(size).zip(all.chunks(size)) {
            self.observer.tell(&Progress::new(Stage::Learning, first as f64 / all.len() as f64))?;
            let of = |(at, series)| shared.forecast(series, self.backtest, self.is_pictured && first + at < PICTURED);
            let found: Vec<_> = batch.par_iter().with_max_len(1).enumerate().map(of).collect();
            for (series, found) in batch.iter().zip(found) {
                match found {
                    Ok(found) => forecast.series.push(found),
                    Err(cause) => forecast
                        .failures
                        .push((series.key.clone(), format!("{} has no forecast: {cause}", series.title()))),
                }
            }
        }
        require!(!forecast.series.is_empty(), "{}", forecast.failures[0].1);
        require!(
            self.backtest == 0
                || forecast.series.iter().flat_map(|series| &series.backtest).any(|scores| scores.origins > 0),
            "no series is long enough for a backtest, which cuts one horizon off its end; shorten the horizon"
        );
        if shared.style == Style::Zoned
            && zone.is_none()
            && all.iter().flat_map(|series| &series.times).all(|time| time.instant == time.wall_clock)
        {
            let advice = Note::Text("time_zone", "Europe/Berlin");
            forecast.notes.push(format!(
                "the times are in UTC; if the series follows a local clock, name its zone, as in {advice}"
            ));
        }
        forecast.remark(self.backtest);
        Ok(forecast)
    }
}

impl Shared<'_> {
    fn step(&self, series: &Series) -> Option<Step> {
        Step::of(&series.times, self.style != Style::Number)
    }

    /// The commonest step among some of the longer series.
    fn usual_step(&self, all: &[Series]) -> Option<Step> {
        all.iter().any(|series| series.len() < FEW_ROWS).then_some(())?;
        let long = all.iter().filter(|series| series.len() >= FEW_ROWS).take(100);
        let steps = Vec::from_iter(long.filter_map(|series| self.step(series)));
        steps.iter().copied().max_by_key(|step| steps.iter().filter(|&other| other == step).count())
    }

    /// A warning of a clock that changes its offset, if its zone is unknown.
    fn clock_warning(&self, all: &[Series]) -> Option<String> {
        let offset = |time: &Time| ((time.wall_clock - time.instant) * 1440.0).round();
        let changes = |series: &Series| series.times.iter().any(|time| offset(time) != offset(&series.times[0]));
        // Local days that are written in UTC fall at two times of day, an hour apart.
        let shifts = |series: &Series| {
            let seconds = BTreeSet::from_iter(series.times.iter().map(|time| second_of_day(time.wall_clock)));
            let is_daily = || self.step(series).is_some_and(|step| step.length() >= 1.0);
            matches!(Vec::from_iter(seconds)[..], [a, b] if [3600, 82_800].contains(&(b - a))) && is_daily()
        };
        let is_local = self.style == Style::Zoned && all.iter().any(|series| changes(series) || shifts(series));
        (self.zone.is_none() && is_local).then(|| {
            format!(
                "the times follow a clock that changes its offset, and the forecast keeps the last one; name their zone, as in {}",
                Note::Text("time_zone", "Europe/Berlin")
            )
        })
    }

    /// The table's row of each future time, which has its features.
    fn future_rows(&self, series: &Series, step: Step, future: &[Time]) -> Result<Vec<usize>, String> {
        let row = |&time: &Time| {
            if self.features.values.ncols() == 0 {
                return Ok(0);
            }
            let position = step.position(time);
            let at = series.times.partition_point(|&other| step.position(other) <= position - 0.5);
            let row =
                series.times.get(at).filter(|&&found| step.position(found) < position + 0.5).map(|_| series.rows[at]);
            match row.map(|row| (row, &self.features.lacking[row])) {
                Some((row, None)) => Ok(row),
                Some((_, Some(name))) => {
                    Err(format!("'{name}' is empty at {}; give each feature's future values", self.style.write(time)))
                }
                None => Err(format!(
                    "its features are unknown at {}; add a row with them and an empty target for each future time, or shorten the horizon",
                    self.style.write(time)
                )),
            }
        };
        future.iter().map(row).collect()
    }

    fn forecast(&self, series: &Series, origins: usize, is_pictured: bool) -> Result<SeriesForecast, String> {
        series.fault.clone().map_or(Ok(()), Err)?;
        let observed = series.observed();
        if observed.len() == 0 {
            return Err("it has no values; give at least one".into());
        }
        observed.check_repeats(&self.style)?;
        let fits = |step: &Step| {
            let apart = |pair: &[Time]| step.position(pair[1]) - step.position(pair[0]);
            series.len() < FEW_ROWS
                && series.times.windows(2).map(apart).all(|steps| steps > 0.5 && (steps - steps.round()).abs() < 0.01)
        };
        let step = self.usual_step.filter(fits).or_else(|| self.step(series));
        let step = step.ok_or("it has one time alone, so its step is unknown; give at least two")?;
        observed.check_numbering(step)?;
        let mut future = step.future(&observed.times, self.horizon, self.zone)?;
        let backtest = (origins > 0).then(|| backtest::backtest(&observed, &self.features, (step, &future), origins));
        let future_rows = match self.future_rows(series, step, &future) {
            // A backtest needs no future features.
            Err(_) if origins > 0 => {
                future.clear();
                Vec::new()
            }
            rows => rows?,
        };

        let times = &[&observed.times[..], &future].concat();
        let features = &self.features.values.select(Axis(0), &[&observed.rows[..], &future_rows].concat());
        let found = Problem { step, times, values: &observed.values, features }.solve(is_pictured)?;
        let doubts = [
            observed.wild_doubt(&found.wild, &self.style),
            observed.time_doubt(step, &self.style),
            observed.zeros_doubt(),
            doubts::feature_doubt(features, &self.features.names, observed.len()),
        ];
        let kept = || (0..times.len()).filter(|row| !found.wild.contains(row));
        let (mean, observed_std) = found.marginals.moments();
        let seasons = found.seasons.iter().map(|season| match season.name {
            "cycle" => format!("{} steps", short(season.steps)),
            name => format!("a {name}"),
        });
        let seasons = match &Vec::from_iter(seasons)[..] {
            [] => "no season".into(),
            [only] => format!("a season of {only}"),
            [others @ .., last] => format!("seasons of {} and {last}", others.join(", ")),
        };
        let named = |(component, share)| match component {
            Component::Trend => ("the level and the trend".into(), share),
            Component::Season(name) => (format!("the season of the {name}"), share),
            Component::Features => ("the features and the calendar".into(), share),
        };
        Ok(SeriesForecast {
            key: series.key.clone(),
            last_row: observed.rows[observed.len() - 1],
            times: future.iter().map(|&time| self.style.value(time)).collect(),
            labels: future.iter().map(|&time| self.style.write(time)).collect(),
            mean,
            observed_std,
            backtest: backtest.transpose()?,
            doubts: doubts.map(|doubt| doubt.map(|text| format!("{} {text}", series.title()))),
            rhythm: format!("a step of {}, and {seasons}", step.in_words()),
            history: is_pictured.then(|| History {
                times: kept().map(|row| times[row].wall_clock).collect(),
                values: kept().filter_map(|row| observed.values.get(row).copied()).collect(),
                components: found.components.into_iter().map(named).collect(),
                is_root: found.marginals.is_root,
            }),
            marginals: found.marginals,
        })
    }
}
