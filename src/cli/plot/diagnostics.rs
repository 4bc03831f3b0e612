//! Any inputs: predicted against actual, residuals, their quantiles, calibration, and the inputs' importance.

use ndarray::{Array1, Axis as Dimension};
use plotters::prelude::*;

use super::Measured;
use super::axis::{Axis, chart};
use super::canvas::{Area, Drawn, INK, MODEL, canvas};
use super::subject::{DOTS, Subject};
use crate::cli::settings::thinned;
use crate::likelihood::normal_quantile;
use crate::random::{mix, uniform};
use crate::text::label;
use crate::{Prediction, Result};

/// The probabilities of the central intervals whose coverage is drawn.
const INTERVALS: [f64; 12] = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99];
const MOST_BARS: usize = 20;

type Panel<'a> = Box<dyn Fn(&Area<'_>) -> Drawn + 'a>;

pub fn diagnostics(subject: &Subject<'_>) -> Result<String> {
    let model = subject.model;
    let training;
    let (data, which, found) = match &subject.test {
        Some(test) => {
            let found = subject.predict(&test.x)?;
            let of_rows = |found: Prediction| found.of_rows(&test.y, test.noise.as_deref(), test.exposures.as_deref());
            (test, "test rows", found.map(of_rows).transpose()?)
        }
        None => {
            let rows = thinned(model.rows(), DOTS);
            training = Measured {
                x: model.inputs_of(&rows),
                y: model.y().select(Dimension(0), &rows),
                noise: None,
                exposures: None,
            };
            (&training, "left-out rows", Some(model.left_out(&rows)?))
        }
    };
    let mean = &match (&found, &data.exposures) {
        (Some(found), _) => found.mean.clone(),
        (None, Some(exposures)) => model.predict_mean(&data.x)? * ndarray::aview1(exposures),
        (None, None) => model.predict_mean(&data.x)?,
    };
    let residuals = &(&data.y - mean);
    // Quantile residuals: each target's predictive CDF value, as a normal score. For a class or a count, the value is
    // drawn at random within the CDF's step.
    let scores = found.map(|found| {
        found.each(|row, at| {
            let y = data.y[row];
            if found.warped.likelihood == crate::Likelihood::Gaussian {
                return (found.warped.warp.apply(y) - at.mean) / at.total_std();
            }
            let [under, at_most] = found.warped.ranks(at, y);
            normal_quantile((under + uniform(mix(0, row as u64)) * (at_most - under)).clamp(1e-15, 1.0 - 1e-15))
        })
    });
    let scores = scores.map(|scores| scores.mapv(|score| if score.is_finite() { score } else { 0.0 }));
    let target = &subject.target;
    let mut panels: Vec<Panel<'_>> = vec![
        Box::new(|area| agreement(area, which, target, &data.y, mean)),
        Box::new(|area| scatter(area, which, target, mean, residuals)),
    ];
    if !subject.schema.counts {
        let importances = model.explain()?;
        panels.push(Box::new(move |area| bars(area, &importances)));
    }
    if let Some(scores) = &scores {
        panels.push(Box::new(|area| quantiles(area, which, scores)));
        panels.push(Box::new(|area| calibration(area, which, scores)));
    }
    let across = if panels.len() == 4 { 2 } else { panels.len().min(3) };
    let down = panels.len().div_ceil(across);
    canvas((440 * across as u32, 410 * down as u32), |area, _| {
        panels.iter().zip(&area.split_evenly((down, across))).try_for_each(|(panel, area)| panel(area))
    })
}

/// A scatter plot, and the line y = `slope` × x that the dots should follow.
fn cloud(area: &Area<'_>, title: &str, [across, up]: [&Axis; 2], dots: Vec<(f64, f64)>, slope: f64) -> Drawn {
    let mut plot = chart(area, title, across, up)?;
    let style = MODEL.mix(if dots.len() > 300 { 0.3 } else { 0.8 }).filled();
    plot.draw_series(dots.into_iter().map(|dot| Circle::new(dot, 2, style)))?;
    plot.draw_series([PathElement::new([across.low, across.high].map(|x| (x, slope * x)), INK)]).map(drop)
}

fn some_pairs(a: &Array1<f64>, b: &Array1<f64>) -> Vec<(f64, f64)> {
    thinned(a.len(), DOTS).into_iter().map(|row| (a[row], b[row])).collect()
}

fn agreement(area: &Area<'_>, which: &str, target: &str, actual: &Array1<f64>, mean: &Array1<f64>) -> Drawn {
    let [across, up] = ["actual", "predicted"]
        .map(|kind| Axis::over(&format!("{kind} {target}"), actual.iter().chain(mean).copied(), 0.04));
    cloud(area, &format!("Predictions on {which}"), [&across, &up], some_pairs(actual, mean), 1.0)
}

fn scatter(area: &Area<'_>, which: &str, target: &str, mean: &Array1<f64>, residuals: &Array1<f64>) -> Drawn {
    let dots = some_pairs(mean, residuals);
    let across = Axis::over(&format!("predicted {target}"), dots.iter().map(|dot| dot.0), 0.04);
    let up = Axis::over("actual − predicted", dots.iter().flat_map(|dot| [dot.1, -dot.1]), 0.04);
    cloud(area, &format!("Residuals on {which}"), [&across, &up], dots, 0.0)
}

fn quantiles(area: &Area<'_>, which: &str, scores: &Array1<f64>) -> Drawn {
    let mut sorted = scores.to_vec();
    sorted.sort_by(f64::total_cmp);
    let n = sorted.len();
    // The tails matter most in a QQ plot, so they are not thinned.
    let ranks = (0..n).filter(|&rank| rank.min(n - 1 - rank) < 200 || rank % n.div_ceil(1000) == 0);
    let dots: Vec<_> = ranks.map(|rank| (normal_quantile((rank as f64 + 0.5) / n as f64), sorted[rank])).collect();
    let across = Axis::over("quantile of a normal distribution", dots.iter().map(|dot| dot.0).chain([-2.0, 2.0]), 0.04);
    let up =
        Axis::over("residual, in predicted stds", dots.iter().map(|dot| dot.1).chain([across.low, across.high]), 0.04);
    cloud(area, &format!("QQ plot on {which}"), [&across, &up], dots, 1.0)
}

fn calibration(area: &Area<'_>, which: &str, scores: &Array1<f64>) -> Drawn {
    let [across, up] = ["stated probability of the interval", "share of targets inside it"]
        .map(|name| Axis::over(name, [0.0, 1.0], 0.02));
    let mut plot = chart(area, &format!("Calibration on {which}"), &across, &up)?;
    let dots = INTERVALS.map(|stated| {
        let width = normal_quantile(0.5 + 0.5 * stated);
        (stated, scores.iter().filter(|score| score.abs() < width).count() as f64 / scores.len() as f64)
    });
    plot.draw_series([PathElement::new([(0.0, 0.0), (1.0, 1.0)], INK), PathElement::new(dots, MODEL.stroke_width(2))])?;
    plot.draw_series(dots.map(|dot| Circle::new(dot, 3, MODEL.filled()))).map(drop)
}

/// The greatest of these inputs' importances.
pub fn bars(area: &Area<'_>, importances: &[(String, f64)]) -> Drawn {
    let mut sorted = Vec::from_iter(importances);
    sorted.sort_by(|a, b| a.1.total_cmp(&b.1));
    let shown = &sorted[sorted.len().saturating_sub(MOST_BARS)..];
    let mut across =
        Axis::over("share of the squared change if shuffled", shown.iter().map(|bar| bar.1).chain([0.0]), 0.05);
    across.low = 0.0;
    let up = Axis::labelled("", shown.iter().map(|bar| label(&bar.0, 20)).collect());
    let bar = |(i, bar): (usize, &&(String, f64))| {
        Rectangle::new([(0.0, i as f64 - 0.35), (bar.1, i as f64 + 0.35)], MODEL.filled())
    };
    chart(area, "Importance of the inputs", &across, &up)?.draw_series(shown.iter().enumerate().map(bar)).map(drop)
}
