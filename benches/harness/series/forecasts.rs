//! Forecasts of held-out futures. Every method is scored here, by the same code.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use dualgp::{Forecaster, Table};
use serde_json::json;

use super::read;
use crate::results::Results;
use crate::{Common, Result, child};

const ORIGINS: usize = 6;

/// One method's means and 95% intervals.
#[derive(serde::Deserialize)]
struct Answer {
    method: String,
    seconds: f64,
    columns: [Vec<f64>; 3],
}

impl Answer {
    /// The mean of the errors, each over its scale, and the percentage of the values within the intervals.
    fn scores(&self, truth: &[f64], scales: &[f64]) -> [f64; 2] {
        let [mean, low, high] = &self.columns;
        let of = |i: usize| {
            [(mean[i] - truth[i]).abs() / scales[i], 100.0 * f64::from((low[i]..=high[i]).contains(&truth[i]))]
        };
        [0, 1].map(|k| (0..truth.len()).map(|i| of(i)[k]).sum::<f64>() / truth.len() as f64)
    }

    fn select(self, places: &[usize]) -> Self {
        Self { columns: self.columns.map(|column| places.iter().map(|&at| column[at]).collect()), ..self }
    }
}

/// dualgp's answer on these rows, and each future time as text.
fn ours(forecaster: &Forecaster, names: &[&str], rows: &[Vec<String>]) -> Result<(Answer, Vec<String>)> {
    let start = Instant::now();
    let columns = names.iter().enumerate();
    let table = columns.fold(Table::new(), |table, (at, &name)| table.with_text(name, rows.iter().map(|row| &row[at])));
    let forecast = forecaster.forecast(&table)?;
    let seconds = start.elapsed().as_secs_f64();
    forecast.warnings.iter().for_each(|warning| eprintln!("{warning}"));
    let (mut columns, mut labels) = (<[Vec<f64>; 3]>::default(), Vec::new());
    for series in forecast.series {
        let found = [series.mean.clone(), series.quantile(0.025)?, series.quantile(0.975)?];
        columns.iter_mut().zip(found).for_each(|(column, found)| column.extend(found));
        labels.extend(series.labels);
    }
    Ok((Answer { method: "dualgp".into(), seconds, columns }, labels))
}

/// The answers of a peer on these rows. Its file comes after the first of its arguments.
fn peers(common: &Common, names: &[&str], rows: &[Vec<String>], arguments: &[&str]) -> Result<Vec<Answer>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("rows.csv");
    let mut writer = csv::Writer::from_path(&path)?;
    writer.write_record(names).and_then(|()| rows.iter().try_for_each(|row| writer.write_record(row)))?;
    writer.flush()?;
    let mut arguments = Vec::from_iter(arguments.iter().map(ToString::to_string));
    arguments.insert(1, path.display().to_string());
    child::peer(common, "forecasts", &arguments, 1800.0)?
        .into_iter()
        .map(|line| Ok(serde_json::from_value(line)?))
        .collect()
}

fn values(rows: &[Vec<String>], column: usize) -> Vec<f64> {
    rows.iter().map(|row| row[column].parse().unwrap_or(f64::NAN)).collect()
}

pub fn competitions(common: &Common, files: &Path) -> Result {
    let columns = ["set", "season", "series", "method", "MASE", "coverage %", "seconds"];
    let mut results = Results::new(common, "series-competitions", &columns)?;
    let names = ["series", "date", "value", "test"];
    for set in ["m1", "tourism"] {
        let all = read(files, set, &names)?;
        for (season, horizon) in [(12, if set == "m1" { 18 } else { 24 }), (4, 8)] {
            let (mut rows, mut truth, mut scales) = (Vec::new(), Vec::new(), Vec::new());
            for series in all.chunk_by(|a, b| a[0] == b[0]) {
                let (train, test) = series.split_at(series.partition_point(|row| row[3] == "0"));
                if test.len() == horizon {
                    let history = values(train, 2);
                    let changes = history.iter().zip(&history[season..]).map(|(a, b)| (a - b).abs());
                    scales.extend(vec![changes.sum::<f64>() / (history.len() - season) as f64; horizon]);
                    truth.extend(values(test, 2));
                    rows.extend_from_slice(train);
                }
            }
            let mut answers =
                peers(common, &names, &rows, &["statsforecast", &season.to_string(), &horizon.to_string()])?;
            answers.push(ours(&Forecaster::new("date", "value", horizon).with_series(["series"]), &names, &rows)?.0);
            for answer in answers {
                let [mase, coverage] = answer.scores(&truth, &scales);
                results.add(json!([
                    set,
                    season,
                    truth.len() / horizon,
                    answer.method,
                    mase,
                    coverage,
                    answer.seconds
                ]))?;
            }
        }
    }
    Ok(())
}

pub fn origins(common: &Common, files: &Path) -> Result {
    let columns = ["set", "features", "method", "MAE", "coverage %", "origins won against dualgp", "seconds for each"];
    let mut results = Results::new(common, "series-origins", &columns)?;
    let load = ["Time", "Demand", "Temperature", "Holiday"];
    // With each: its zone, its horizon in rows, and the rows between origins.
    for (set, names, zone, horizon, apart) in [
        ("peyton", &["ds", "y"][..], "UTC", 365, 200),
        ("vic_elec", &load[..2], "Australia/Melbourne", 336, 2977),
        ("vic_elec", &load[..], "Australia/Melbourne", 336, 2977),
    ] {
        let all = read(files, set, names)?;
        let mut totals: BTreeMap<String, [f64; 4]> = BTreeMap::new();
        for end in (0..ORIGINS).map(|origin| all.len() - origin * apart) {
            let (mut rows, first) = (all[..end].to_vec(), end - horizon);
            rows[first..].iter_mut().for_each(|row| row[1].clear());
            // peyton has gaps, so its rows reach a little further than as many days.
            let steps = if set == "peyton" { horizon + 60 } else { horizon };
            let forecaster =
                Forecaster::new(names[0], names[1], steps).with_features(names[2..].to_vec()).with_time_zone(zone);
            let (answer, labels) = ours(&forecaster, names, &rows)?;
            let place = |i: usize| {
                if set == "peyton" { labels.iter().position(|label| *label == all[first + i][0]) } else { Some(i) }
            };
            let answer =
                answer.select(&(0..horizon).map(place).collect::<Option<Vec<_>>>().ok_or("a date is missing")?);
            let truth = values(&all[first..end], 1);
            let naive = Answer {
                method: "seasonal naive".into(),
                seconds: 0.0,
                columns: [(); 3].map(|()| naive(set, &all[..end], first)),
            };
            let bar = answer.scores(&truth, &vec![1.0; horizon])[0];
            for answer in peers(common, names, &rows, &["prophet", zone])?.into_iter().chain([naive, answer]) {
                let [mae, coverage] = answer.scores(&truth, &vec![1.0; horizon]);
                let figures = [mae, coverage, f64::from(mae < bar) * ORIGINS as f64, answer.seconds];
                let total = totals.entry(answer.method).or_default();
                total.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure / ORIGINS as f64);
            }
        }
        for (method, [mae, coverage, wins, seconds]) in totals {
            let coverage = (method != "seasonal naive").then_some(coverage);
            results.add(json!([set, names[2..].join(", "), method, mae, coverage, wins, seconds]))?;
        }
    }
    Ok(())
}

/// For each row from `first` on, the last known value a whole number of seasons before: 52 weeks for peyton, and one
/// week for vic_elec.
fn naive(set: &str, rows: &[Vec<String>], first: usize) -> Vec<f64> {
    let known = values(&rows[..first], 1);
    let day = |row: &Vec<String>| row[0].parse::<jiff::civil::Date>().ok();
    let of = |i: usize| match day(&rows[i]).filter(|_| set == "peyton") {
        Some(date) => {
            let earlier = (1..).map(|years| date - jiff::Span::new().days(364 * years));
            let mut places =
                earlier.take(4).filter_map(|date| rows[..first].binary_search_by_key(&Some(date), day).ok());
            known[places.next().unwrap_or(first - 1)]
        }
        None => known[i - 336],
    };
    (first..rows.len()).map(of).collect()
}
