//! Over two inputs: maps of the mean, of the latent standard deviation and of the data.

use ndarray::Array2;
use plotters::prelude::*;

use super::axis::{Axis, BOTTOM, RIGHT, TOP, chart, write_centred};
use super::canvas::{Area, Drawn, FONT, INK, TEST, Underlay, canvas};
use super::subject::{CodedRows, DOTS, Subject};
use crate::Result;
use crate::cli::settings::thinned;
use crate::names::bearing;

/// The pixels of a square map's side, and of its colour bar with the labels.
const SIDE: f64 = 440.0;
const KEY: u32 = 84;
/// The fewest cells in a map. A map of the std may have so few, since each cell costs a solve or a neighbour search.
const FEW_CELLS: usize = 12_000;

/// A colour map, from a value's share of the scale.
type Colour = fn(f64) -> RGBColor;

struct Layer {
    title: String,
    /// Rows from the top. NaN is no value.
    values: Array2<f64>,
    scale: Axis,
    /// Whether some values lie under its scale, and over it.
    is_clipped: [bool; 2],
    colour: Colour,
    is_data: bool,
}

impl Layer {
    /// Narrows its scale to these values, unless nothing of it would be left.
    fn limit(&mut self, low: f64, high: f64) {
        let [low, high] = [self.scale.low.max(low), self.scale.high.min(high)];
        if low < high {
            self.is_clipped = [low > self.scale.low, high < self.scale.high];
            self.scale = Axis::over("", [low, high], 0.0);
        }
    }
}

fn span<'a>(values: impl Iterator<Item = &'a f64>) -> [f64; 2] {
    values.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], &value| [low.min(value), high.max(value)])
}

fn brightening(share: f64) -> RGBColor {
    ViridisRGB::get_color(share.clamp(0.0, 1.0))
}

/// From pale to dark, so that it is not taken for a map of the mean.
fn darkening(share: f64) -> RGBColor {
    let stops = [RGBColor(255, 247, 230), RGBColor(245, 165, 90), RGBColor(190, 60, 60), RGBColor(70, 15, 60)];
    DerivedColorMap::new(&stops).get_color(share.clamp(0.0, 1.0))
}

/// A map's width over its height. Coordinates that share a unit get one scale, and other inputs a square.
fn aspect(subject: &Subject<'_>, columns: [usize; 2], [across, up]: &[Axis; 2]) -> f64 {
    let ratio = (across.high - across.low) / (up.high - up.low);
    let [first, second] = columns.map(|at| subject.model.scales()[subject.schema.places()[at].start]);
    let alike = (0.2..=5.0).contains(&ratio) && (0.33..=3.0).contains(&(first / second));
    let aspect = match columns.map(|at| bearing(&subject.schema.columns[at].name)) {
        _ if !across.is_plain() || !up.is_plain() => 1.0,
        _ if subject.model.sphere() == Some(columns.map(|at| &*subject.schema.columns[at].name)) => {
            ratio * up.at(0.5).to_radians().cos()
        }
        [Some((0, true)), Some((1, true))] if up.at(0.5).abs() < 90.0 => ratio * up.at(0.5).to_radians().cos(),
        [Some((0, false)), Some((1, false))] if (0.05..=20.0).contains(&ratio) => ratio,
        _ if alike => ratio,
        _ => 1.0,
    };
    aspect.clamp(0.125, 8.0)
}

pub fn maps(subject: &Subject<'_>, mut columns: [usize; 2]) -> Result<String> {
    let model = subject.model;
    if let [Some((1, _)), Some((0, _))] = columns.map(|at| bearing(&subject.schema.columns[at].name)) {
        columns.swap(0, 1);
    }
    let axes = columns.map(|at| subject.axis(at, 0.02));
    let aspect = aspect(subject, columns, &axes);
    let shape =
        |cells: usize| [aspect.recip(), aspect].map(|share| ((cells as f64 * share).sqrt() as usize).max(1)).into();
    let grid = |(height, width): (usize, usize)| {
        let share = |cell: usize, k| {
            if k == 0 {
                ((cell % width) as f64 + 0.5) / width as f64
            } else {
                1.0 - ((cell / width) as f64 + 0.5) / height as f64
            }
        };
        subject.slice(
            &columns,
            &Array2::from_shape_fn((height * width, 2), |(cell, k)| axes[k].value(axes[k].at(share(cell, k)))),
        )
    };
    let layer = |name: &str, shape: (usize, usize), values: ndarray::Array1<f64>, colour: Colour| Layer {
        title: format!("{name} of {}", subject.target),
        scale: Axis::over("", values.iter().copied(), 0.0),
        values: values.into_shape_with_order(shape).expect("one for each cell"),
        is_clipped: [false; 2],
        colour,
        is_data: false,
    };
    // A cell for each pixel, as far as a few seconds of work allow.
    let cells = ((1 << 36) / (model.rows() * (model.inputs() + 2)))
        .min((1 << 24) / model.inputs())
        .clamp(FEW_CELLS, (SIDE * SIDE) as usize);
    let coarse = ((1 << 34) / model.rows().pow(2)).clamp(FEW_CELLS, cells);
    // With a transform or a link function, the mean needs the std, and costs as much.
    let fine = shape(if model.is_linear() { cells } else { coarse });
    let mut layers = vec![layer("Mean", fine, model.predict_mean(&grid(fine)?)?, brightening)];
    let coarse = shape(coarse);
    layers
        .extend(subject.predict(&grid(coarse)?)?.map(|found| layer("Latent std", coarse, found.latent_std, darkening)));

    // The scales are those of the map where the data are. Far from them, a transform can give any value.
    let near = subject.slice(&columns, &subject.training(DOTS).codes.select(ndarray::Axis(1), &columns))?;
    let measured = subject.training(DOTS).y;
    let [low, high] = span(model.predict_mean(&near)?.iter().chain(&measured));
    layers[0].limit(low, high);
    if let Some(layer) = layers.get_mut(1).filter(|_| !model.is_linear()) {
        layer.limit(0.0, 0.5 * (high - low));
    }

    let training = subject.training(usize::MAX);
    let others = subject.others(&columns);
    let levels: Vec<usize> =
        others.iter().copied().filter(|&at| subject.schema.columns[at].levels().is_some()).collect();
    let inside = |rows: &CodedRows| -> Vec<([f64; 2], f64)> {
        let chosen = (0..rows.y.len()).filter(|&row| subject.is_on_slice(rows, row, &levels));
        let placed = chosen.map(|row| ([0, 1].map(|k| axes[k].position(rows.codes[(row, columns[k])])), rows.y[row]));
        placed.filter(|([x, y], _)| axes[0].contains(*x) && axes[1].contains(*y)).collect()
    };
    let mut train = inside(&training);
    let mut test = subject.test_rows().as_ref().map(inside).unwrap_or_default();
    // Dots would hide a map, so dense data gets one of its own.
    if train.len() > DOTS / 2 {
        let values = binned(&std::mem::take(&mut train), &axes, shape);
        let scale =
            if others.is_empty() { layers[0].scale.clone() } else { Axis::over("", values.iter().copied(), 0.0) };
        layers.push(Layer {
            title: format!("Measured {}", subject.target),
            values,
            scale,
            is_clipped: [false; 2],
            colour: brightening,
            is_data: true,
        });
    }
    if test.len() > DOTS / 2 {
        test = thinned(test.len(), DOTS / 2).into_iter().map(|row| test[row]).collect();
    }

    let frame = [aspect, aspect.recip()].map(|share| (SIDE * share.sqrt()) as u32);
    let panel = (axes[1].left() + frame[0] + RIGHT + KEY, TOP + frame[1] + BOTTOM);
    let (down, across) = if aspect > 1.8 { (layers.len(), 1) } else { (1, layers.len()) };
    let (width, height) = (panel.0 * across as u32, panel.1 * down as u32);
    let position = subject.position(&columns);
    canvas((width, height + if position.is_empty() { 0 } else { 24 }), |area, under| {
        write_centred(area, &position, 14, (width / 2, height + 8), width)?;
        let has_data = layers.iter().any(|layer| layer.is_data);
        for (area, layer) in area.split_vertically(height).0.split_evenly((down, across)).iter().zip(&layers) {
            let marks = [(WHITE, &train[..]), (TEST, if has_data && !layer.is_data { &[] } else { &test[..] })];
            map(area, layer, &axes, marks, under)?;
        }
        Ok(())
    })
}

/// The mean target in each cell of a grid, whose size aims at two rows for each cell.
fn binned(rows: &[([f64; 2], f64)], axes: &[Axis; 2], shape: impl Fn(usize) -> (usize, usize)) -> Array2<f64> {
    let (height, width) = shape((rows.len() / 2).clamp(FEW_CELLS, (SIDE * SIDE) as usize));
    let mut sums = Array2::from_elem((height, width), (0.0, 0.0));
    let cell = |share: f64, count: usize| ((share * count as f64) as usize).min(count - 1);
    for &([x, y], target) in rows {
        let (sum, count) = &mut sums[(cell(1.0 - axes[1].share(y), height), cell(axes[0].share(x), width))];
        *sum += target;
        *count += 1.0;
    }
    sums.mapv(|(sum, count)| sum / count)
}

type Marks<'a> = (RGBColor, &'a [([f64; 2], f64)]);

fn map(area: &Area<'_>, layer: &Layer, [across, up]: &[Axis; 2], marks: [Marks<'_>; 2], under: &mut Underlay) -> Drawn {
    let Layer { title, values, scale, is_clipped, colour, is_data } = layer;
    let (area, key) = area.split_horizontally(area.dim_in_pixel().0 - KEY);
    let mut plot = chart(&area, title, across, up)?;
    let colours = values.mapv(|value| (!value.is_nan()).then(|| colour(scale.share(value))));
    under.image(plot.plotting_area().get_pixel_range(), &colours, !is_data);
    for (fill, dots) in marks {
        let radius = if dots.len() <= 300 { 3 } else { 2 };
        for style in [fill.mix(0.85).filled(), INK.mix(0.7).stroke_width(1)] {
            plot.draw_series(dots.iter().map(|&([x, y], _)| Circle::new((x, y), radius, style)))?;
        }
    }
    let bar = key.margin(TOP, BOTTOM, 0, KEY - 16);
    let colours = Array2::from_shape_fn((256, 1), |(row, _)| Some(colour(1.0 - row as f64 / 255.0)));
    under.image(bar.get_pixel_range(), &colours, true);
    // A pointed end says that the map goes beyond the scale.
    for (end, y, rise) in
        [(0, (TOP + bar.dim_in_pixel().1) as i32, 10), (1, TOP as i32, -10)].into_iter().filter(|end| is_clipped[end.0])
    {
        key.draw(&Polygon::new([(0, y), (15, y), (8, y + rise)], colour(end as f64).filled()))?;
    }
    scale.ticks().into_iter().try_for_each(|tick| {
        let y = (f64::from(TOP) + (1.0 - scale.share(tick)) * f64::from(bar.dim_in_pixel().1)) as i32;
        key.draw(&PathElement::new([(16, y), (20, y)], INK))?;
        key.draw(&Text::new(scale.text(tick), (24, y - 4), (FONT, 14)))
    })
}
