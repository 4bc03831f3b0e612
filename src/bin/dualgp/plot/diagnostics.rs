//! Any inputs: predicted against actual, calibration, and the inputs' relevance.

use dualgp::Result;
use dualgp::ndarray::{Array1, Array2, Axis as Dimension, s};
use plotters::prelude::*;
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::axis::{Axis, chart, label};
use super::{Area, Drawn, INK, MODEL, Subject, canvas, thinned};
use crate::commands::evaluate::predict;
use crate::console;
use crate::input::{Matrix, Observations};

/// Central intervals of a normal distribution: their probability and half-width.
const INTERVALS: [(f64, f64); 12] = [
    (0.0, 0.0),
    (0.1, 0.1257),
    (0.2, 0.2533),
    (0.3, 0.3853),
    (0.4, 0.5244),
    (0.5, 0.6745),
    (0.6, 0.8416),
    (0.7, 1.0364),
    (0.8, 1.2816),
    (0.9, 1.6449),
    (0.95, 1.96),
    (0.99, 2.5758),
];
const MOST_BARS: usize = 20;

pub fn diagnostics(subject: &Subject) -> Result<String> {
    let model = &subject.model;
    let rows = thinned(subject.model.rows());
    let x = model.x().select(Dimension(0), &rows);
    let relevance = if subject.schema.counts { Vec::new() } else { relevance(subject, &x)? };
    let noise = model.noise_variances().map(|noise| rows.iter().map(|&row| noise[row]).collect());
    let own = Observations {
        schema: subject.schema.clone(),
        target: subject.target.clone(),
        x: Matrix::Real(x),
        y: model.y().select(Dimension(0), &rows),
        noise,
    };
    let (data, which) = subject.test.as_ref().map_or((&own, "training rows"), |test| (test, "test rows"));
    if subject.test.is_none() {
        console::warn("no test file was given, so the picture shows training rows, which flatter a model");
    }
    let (mean, std) = predict(model, data, false)?;

    let panels = 1 + usize::from(std.is_some()) + usize::from(!relevance.is_empty());
    canvas((460 * panels as u32, 460), |area| {
        let areas = area.split_evenly((1, panels));
        agreement(&areas[0], which, &subject.target, &data.y, &mean)?;
        if let Some(std) = std {
            calibration(&areas[1], which, &((&data.y - &mean) / std))?;
        }
        if relevance.is_empty() { Ok(()) } else { bars(&areas[panels - 1], &subject.target, &relevance) }
    })
}

/// The columns that matter most: the RMS change of the mean when a column takes another row's value.
fn relevance(subject: &Subject, x: &Array2<f64>) -> Result<Vec<(String, f64)>> {
    let mut rows: Vec<usize> = (0..x.nrows()).collect();
    rows.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
    rows.truncate((20_000 / x.ncols()).clamp(8, 1000));
    let own = x.select(Dimension(0), &rows);
    rows.rotate_left(1);
    let others = x.select(Dimension(0), &rows);
    let mean = subject.model.predict_mean(&own)?;
    let mut found = Vec::new();
    let mut first = 0;
    for column in &subject.schema.columns {
        let mut changed = own.clone();
        let inputs = s![.., first..first + column.width()];
        changed.slice_mut(inputs).assign(&others.slice(inputs));
        let change = subject.model.predict_mean(&changed)? - &mean;
        found.push((column.name.clone(), (change.dot(&change) / rows.len() as f64).sqrt()));
        first += column.width();
    }
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found.truncate(MOST_BARS);
    Ok(found)
}

fn agreement(area: &Area<'_>, which: &str, target: &str, actual: &Array1<f64>, mean: &Array1<f64>) -> Drawn {
    let [across, up] = ["actual", "predicted"]
        .map(|kind| Axis::over(&format!("{kind} {target}"), actual.iter().chain(mean).copied(), 0.04));
    let mut plot = chart(area, &format!("Predictions on {which}"), &across, &up)?;
    plot.draw_series(
        thinned(actual.len()).into_iter().map(|row| Circle::new((actual[row], mean[row]), 2, MODEL.mix(0.35).filled())),
    )?;
    plot.draw_series([PathElement::new([(up.low, up.low), (up.high, up.high)], INK)]).map(drop)
}

fn calibration(area: &Area<'_>, which: &str, scores: &Array1<f64>) -> Drawn {
    let [across, up] = ["stated probability of the interval", "share of targets inside it"]
        .map(|name| Axis::over(name, [0.0, 1.0], 0.02));
    let mut plot = chart(area, &format!("Calibration on {which}"), &across, &up)?;
    let dots = INTERVALS.map(|(stated, width)| {
        (stated, scores.iter().filter(|score| score.abs() < width).count() as f64 / scores.len() as f64)
    });
    plot.draw_series([PathElement::new([(0.0, 0.0), (1.0, 1.0)], INK), PathElement::new(dots, MODEL.stroke_width(2))])?;
    plot.draw_series(dots.map(|dot| Circle::new(dot, 3, MODEL.filled()))).map(drop)
}

fn bars(area: &Area<'_>, target: &str, relevance: &[(String, f64)]) -> Drawn {
    let mut across = Axis::over(
        &format!("change in {} if shuffled", label(target, 12)),
        relevance.iter().map(|bar| bar.1).chain([0.0]),
        0.05,
    );
    let mut up = Axis::over("", [-0.6, relevance.len() as f64 - 0.4], 0.0);
    (across.low, up.labels) = (0.0, relevance.iter().rev().map(|bar| label(&bar.0, 24)).collect());
    let bar = |(i, bar): (usize, &(String, f64))| {
        Rectangle::new([(0.0, i as f64 - 0.35), (bar.1, i as f64 + 0.35)], MODEL.filled())
    };
    chart(area, "Relevance of the inputs", &across, &up)?
        .draw_series(relevance.iter().rev().enumerate().map(bar))
        .map(drop)
}
