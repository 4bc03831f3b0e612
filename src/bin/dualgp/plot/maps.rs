//! Two inputs: maps of the mean and of the latent standard deviation.

use dualgp::Result;
use dualgp::ndarray::{Array1, Array2};
use plotters::prelude::*;

use super::axis::{Axis, chart};
use super::{Area, Drawn, Subject, TEST, canvas, thinned};

const CELLS: usize = 100;

/// A share from 0 to 1 as a colour that brightens evenly.
fn shade(share: f64) -> RGBColor {
    ViridisRGB::get_color(share)
}

pub fn maps(subject: &Subject) -> Result<String> {
    let model = &subject.model;
    let x = subject.model.x();
    let axes = [0, 1].map(|k| {
        Axis::of(
            &subject.schema.columns[k],
            [&x].into_iter().chain(subject.test_inputs()).flat_map(|x| x.column(k)).copied(),
            0.03,
        )
    });
    let grid = Array2::from_shape_fn((CELLS * CELLS, 2), |(cell, k)| {
        axes[k].at(([cell % CELLS, cell / CELLS][k] as f64 + 0.5) / CELLS as f64)
    });
    let layers = if model.samples().is_empty() {
        vec![("Mean", model.predict_mean(&grid)?)]
    } else {
        model
            .predict(&grid)
            .map(crate::console::checked)
            .map(|prediction| vec![("Mean", prediction.mean), ("Latent std", prediction.latent_std)])?
    };
    // Dots would hide a map of dense data.
    let dots = |x: &Array2<f64>| {
        thinned(x.nrows()).into_iter().filter(|_| model.rows() <= 2000).map(|row| (x[(row, 0)], x[(row, 1)])).collect()
    };
    let marks: [(RGBColor, Vec<_>); 2] = [(WHITE, dots(&x)), (TEST, subject.test_inputs().map_or(Vec::new(), dots))];
    canvas((600 * layers.len() as u32, 480), |area| {
        let mut panels = area.split_evenly((1, layers.len())).into_iter().zip(&layers);
        panels.try_for_each(|(panel, (name, values))| {
            map(&panel, &format!("{name} of {}", subject.target), &axes, values, &marks)
        })
    })
}

fn map(
    area: &Area<'_>,
    title: &str,
    [across, up]: &[Axis; 2],
    values: &Array1<f64>,
    marks: &[(RGBColor, Vec<(f64, f64)>)],
) -> Drawn {
    let (area, key) = area.split_horizontally(500);
    let mut plot = chart(&area, title, across, up)?;
    let scale = Axis::over("", values.iter().copied(), 0.0);
    let edge = |axis: &Axis, cell: usize| axis.at(cell as f64 / CELLS as f64);
    plot.draw_series(values.iter().enumerate().map(|(cell, value)| {
        let corners = [0, 1].map(|side| (edge(across, cell % CELLS + side), edge(up, cell / CELLS + side)));
        Rectangle::new(corners, shade((value - scale.low) / (scale.high - scale.low)).filled())
    }))?;
    for (colour, dots) in marks {
        plot.draw_series(dots.iter().map(|&dot| Circle::new(dot, 1, colour.filled())))?;
    }
    let mut bar = ChartBuilder::on(&key)
        .margin_top(40)
        .margin_bottom(56)
        .right_y_label_area_size(82)
        .build_cartesian_2d(0.0..1.0, scale.clone())?;
    bar.configure_mesh().disable_mesh().label_style((super::FONT, 14)).draw()?;
    let step = |cell| {
        Rectangle::new(
            [(0.0, edge(&scale, cell)), (1.0, edge(&scale, cell + 1))],
            shade(cell as f64 / CELLS as f64).filled(),
        )
    };
    bar.draw_series((0..CELLS).map(step)).map(drop)
}
