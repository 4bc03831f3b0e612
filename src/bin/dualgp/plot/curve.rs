//! One input: the data, the mean, its bands and some samples.

use dualgp::Result;
use dualgp::ndarray::{Array1, Array2, s};
use plotters::prelude::*;

use super::axis::{Axis, chart};
use super::{FONT, INK, MODEL, Subject, TEST, canvas, thinned};

const POINTS: usize = 600;
const SAMPLES: usize = 4;

pub fn curve(subject: &Subject) -> Result<String> {
    let model = &subject.model;
    let dots =
        |x: &Array2<f64>, y: &[f64]| thinned(y.len()).into_iter().map(|row| (x[(row, 0)], y[row])).collect::<Vec<_>>();
    let train = dots(&model.x(), &model.y().to_vec());
    let test =
        subject.test_inputs().zip(subject.test.as_ref()).map_or(Vec::new(), |(x, test)| dots(x, &test.y.to_vec()));
    let across = Axis::of(&subject.schema.columns[0], train.iter().chain(&test).map(|dot| dot.0), 0.08);
    let grid = Array2::from_shape_fn((POINTS, 1), |(i, _)| across.at(i as f64 / (POINTS - 1) as f64));

    let samples = model.samples().evaluate(&grid)?;
    let (mean, spreads) = if model.samples().is_empty() {
        (model.predict_mean(&grid)?, Vec::new())
    } else {
        let prediction = crate::console::checked(model.predict(&grid)?);
        (
            prediction.mean,
            vec![
                ("95% of measurements", 0.12, prediction.observed_std),
                ("95% of the function", 0.25, prediction.latent_std),
            ],
        )
    };
    let line = |values: Array1<f64>| grid.iter().copied().zip(values).collect::<Vec<_>>();
    let band = |std: &Array1<f64>| {
        line(&mean + 1.96 * std).into_iter().chain(line(&mean - 1.96 * std).into_iter().rev()).collect::<Vec<_>>()
    };
    let bands: Vec<_> = spreads.iter().map(|(name, shade, std)| (*name, MODEL.mix(*shade), band(std))).collect();
    let paths: Vec<_> = (0..SAMPLES.min(samples.ncols())).map(|c| line(samples.slice(s![.., c]).to_owned())).collect();
    let heights = train
        .iter()
        .chain(&test)
        .chain(bands.iter().flat_map(|band| &band.2))
        .chain(paths.iter().flatten())
        .map(|dot| dot.1);
    let up = Axis::over(&subject.target, heights.chain(mean.iter().copied()), 0.04);

    canvas((960, 480), |area| {
        let (area, key) = area.split_horizontally(780);
        let mut chart = chart(&area, &format!("{} from {} rows", subject.target, model.rows()), &across, &up)?;
        let mut entries = Vec::new();
        for (name, colour, outline) in bands {
            chart.draw_series([Polygon::new(outline, colour)])?;
            entries.push((name, colour, [24, 12]));
        }
        let green = RGBColor(0, 158, 115).mix(0.7);
        entries.extend((!paths.is_empty()).then_some(("samples", green, [24, 1])));
        chart.draw_series(paths.into_iter().map(|path| PathElement::new(path, green)))?;
        chart.draw_series([PathElement::new(line(mean.clone()), MODEL.stroke_width(2))])?;
        entries.push(("mean", MODEL.into(), [24, 2]));
        for (name, colour, dots) in [("data", INK.mix(0.6), &train), ("test data", TEST.mix(0.8), &test)]
            .into_iter()
            .filter(|entry| !entry.2.is_empty())
        {
            chart.draw_series(dots.iter().map(|&dot| {
                Circle::new(
                    dot,
                    match dots.len() {
                        ..=50 => 4,
                        51..=500 => 2,
                        _ => 1,
                    },
                    colour.filled(),
                )
            }))?;
            entries.push((name, colour, [4, 4]));
        }
        entries.into_iter().rev().zip((60..).step_by(22)).try_for_each(|((name, colour, [width, height]), y)| {
            key.draw(&Rectangle::new(
                [(12 - width / 2, y - height / 2), (12 + width / 2, y - height / 2 + height)],
                colour.filled(),
            ))?;
            key.draw(&Text::new(name, (30, y - 5), (FONT, 14)))
        })
    })
}
