//! Along one input: the data, the mean, its bands and some samples.

use ndarray::ArrayView1;
use plotters::prelude::*;

use super::axis::{Axis, band, chart, rug, write_centred};
use super::canvas::{FONT, INK, MODEL, TEST, canvas};
use super::subject::{CodedRows, DOTS, Subject};
use crate::Result;
use crate::cli::settings::thinned;

const POINTS: usize = 800;
const SAMPLES: usize = 4;

pub fn curve(subject: &Subject<'_>, at: usize) -> Result<String> {
    let model = subject.model;
    let across = subject.axis(at, 0.08);
    let others = subject.others(&[at]);
    let training = subject.training(usize::MAX);
    let dots = |rows: &CodedRows| {
        let on_slice = (0..rows.y.len()).filter(|&row| subject.is_on_slice(rows, row, &others));
        let all = on_slice.map(|row| (across.position(rows.codes[(row, at)]), rows.y[row]));
        let inside: Vec<_> = all.filter(|dot| across.contains(dot.0)).collect();
        thinned(inside.len(), DOTS).into_iter().map(|row| inside[row]).collect::<Vec<_>>()
    };
    let train = dots(&training);
    let test = subject.test_rows().as_ref().map(dots).unwrap_or_default();

    let (positions, grid) = subject.sweep(at, &across, POINTS)?;
    let line = |values: ArrayView1<'_, f64>| positions.iter().copied().zip(values.iter().copied()).collect::<Vec<_>>();
    let mean = line(model.predict_mean(&grid)?.view());
    let paths: Vec<_> = model.samples().evaluate(&grid)?.columns().into_iter().take(SAMPLES).map(line).collect();
    let mut bands = Vec::new();
    if let Some(found) = subject.predict(&grid)? {
        // A class has no spread but its own two values, and a count's depends on its exposure.
        if !model.likelihood().model().is_binary() && model.exposures().is_none() {
            bands.push((
                "95% of measurements",
                MODEL.mix(0.12),
                band(&positions, &[found.quantile(0.025)?, found.quantile(0.975)?]),
            ));
        }
        bands.push(("95% of the function", MODEL.mix(0.25), band(&positions, &found.latent_band())));
    }
    let drawn = [&train, &test, &mean].into_iter().chain(bands.iter().map(|band| &band.2)).chain(&paths);
    let up = Axis::over(&subject.target, drawn.flatten().map(|dot| dot.1), 0.04);

    let position = subject.position(&[at]);
    canvas((1040, if position.is_empty() { 480 } else { 504 }), |area, under| {
        write_centred(area, &position, 14, (520, 488), 1020)?;
        let (area, key) = area.split_vertically(480).0.split_horizontally(870);
        let mut chart = chart(&area, &format!("{} from {} rows", subject.target, model.rows()), &across, &up)?;
        let mut entries = Vec::new();
        for (name, colour, outline) in bands {
            under.curve(&chart, &outline, colour.filled());
            entries.push((name, colour, [24, 12]));
        }
        let green = RGBColor(0, 158, 115).mix(0.55);
        entries.extend((!paths.is_empty()).then_some(("samples", green, [24, 1])));
        paths.iter().for_each(|path| under.curve(&chart, path, green));
        under.curve(&chart, &mean, MODEL.stroke_width(2));
        entries.push(("mean", MODEL.into(), [24, 2]));
        if !others.is_empty() {
            let rows = thinned(training.y.len(), 500).into_iter().map(|row| across.position(training.codes[(row, at)]));
            rug(&mut chart, &up, rows.filter(|&position| across.contains(position)))?;
            entries.push(("positions of data", INK.mix(0.5), [1, 10]));
        }
        for (name, colour, dots) in [("data", INK.mix(0.6), &train), ("test data", TEST.mix(0.8), &test)] {
            let radius = match dots.len() {
                0 => continue,
                1..=50 => 4,
                51..=500 => 2,
                _ => 1,
            };
            chart.draw_series(dots.iter().map(|&dot| Circle::new(dot, radius, colour.filled())))?;
            entries.push((name, colour, [4, 4]));
        }
        entries.into_iter().rev().zip((60..).step_by(22)).try_for_each(|((name, colour, [width, height]), y)| {
            let corner = (12 - width / 2, y - height / 2);
            key.draw(&Rectangle::new([corner, (corner.0 + width, corner.1 + height)], colour.filled()))?;
            key.draw(&Text::new(name, (30, y - 5), (FONT, 14)))
        })
    })
}
