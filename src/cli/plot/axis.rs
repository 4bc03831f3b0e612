//! Axes that carry the user's names and units.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::canvas::{Area, Drawn, FONT, INK};
use crate::table::Column;
use crate::table::cell::{date, format_date};
use crate::text::label;

pub type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

/// The pixels above a chart's frame, below it, and to its right.
pub const TOP: u32 = 40;
pub const BOTTOM: u32 = 56;
pub const RIGHT: u32 = 24;

/// An axis ends here at most, so that its span is finite even if a prediction is not.
const LARGEST: f64 = 1e300;

#[derive(Clone, Copy, PartialEq)]
enum AxisKind {
    Plain,
    Dates,
    /// Positions are natural logarithms.
    Log,
}

#[derive(Clone)]
pub struct Axis {
    name: String,
    pub low: f64,
    pub high: f64,
    scale: AxisKind,
    /// Names for the whole numbers from 0, in place of their digits.
    labels: Vec<String>,
    most_ticks: usize,
}

impl Axis {
    /// An axis over the values, with this share of their range added at each end.
    pub fn over(name: &str, values: impl IntoIterator<Item = f64>, margin: f64) -> Self {
        let (low, high) = values
            .into_iter()
            .map(|value| value.clamp(-LARGEST, LARGEST))
            .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));
        let size = low.abs().max(high.abs());
        let pad = if high - low > 1e-12 * size {
            margin * (high - low)
        } else if size > 0.0 {
            0.1 * size
        } else {
            1.0
        };
        Self {
            name: label(name, 44),
            low: low - pad,
            high: high + pad,
            scale: AxisKind::Plain,
            labels: Vec::new(),
            most_ticks: 7,
        }
    }

    pub fn of(column: &Column, values: impl IntoIterator<Item = f64>, margin: f64) -> Self {
        let positions = values.into_iter().map(|value| if column.log { value.ln() } else { value });
        let scale = if column.log {
            AxisKind::Log
        } else if column.is_date() {
            AxisKind::Dates
        } else {
            AxisKind::Plain
        };
        Self { scale, ..Self::over(&column.name, positions, margin) }
    }

    /// An axis with these labels at 0, 1, 2, …
    pub fn labelled(name: &str, labels: Vec<String>) -> Self {
        let plain = Self::over(name, [-0.6, labels.len() as f64 - 0.4], 0.0);
        Self { labels, ..plain }
    }

    /// The position this share of the way along.
    pub fn at(&self, share: f64) -> f64 {
        self.low + share * (self.high - self.low)
    }

    /// The inverse of [`Self::at`].
    pub fn share(&self, position: f64) -> f64 {
        (position - self.low) / (self.high - self.low)
    }

    pub fn position(&self, value: f64) -> f64 {
        if self.scale == AxisKind::Log { value.ln() } else { value }
    }

    pub fn value(&self, position: f64) -> f64 {
        if self.scale == AxisKind::Log { position.exp() } else { position }
    }

    pub fn contains(&self, position: f64) -> bool {
        (self.low..=self.high).contains(&position)
    }

    pub fn is_plain(&self) -> bool {
        self.scale == AxisKind::Plain
    }

    /// The positions of round values, in a unit that suits the range.
    pub fn ticks(&self) -> Vec<f64> {
        let round = |range: Range<f64>| RangedCoordf64::from(range).key_points(self.most_ticks).into_iter();
        let stepped = |steps: &[f64], unit: f64| {
            let fits = |step: &&f64| (self.high - self.low) / (unit * **step) <= self.most_ticks as f64;
            let step = *steps.iter().find(fits).unwrap_or(&((self.high - self.low) / unit).ceil());
            ((self.low / unit / step).floor() as i64..=(self.high / unit / step).ceil() as i64)
                .map(move |count| count as f64 * step)
        };
        let first_of = |months: f64| {
            date(&format!("{:04}-{:02}", 1970.0 + (months / 12.0).floor(), months.rem_euclid(12.0) + 1.0))
        };
        let ticks: Vec<f64> = match (self.scale, self.high - self.low) {
            _ if !self.labels.is_empty() => (0..self.labels.len()).map(|i| i as f64).collect(),
            (AxisKind::Dates, 90.0..) => {
                stepped(&[1., 2., 3., 6., 12., 24., 60., 120., 240., 600.], 30.436875).filter_map(first_of).collect()
            }
            (AxisKind::Dates, 0.2..) => stepped(&[1., 3., 6., 12., 24., 48., 96., 168., 336., 672.], 1.0 / 24.0)
                .map(|hours| hours / 24.0)
                .collect(),
            (AxisKind::Dates, 0.003..) => {
                stepped(&[1., 2., 5., 10., 30., 60., 120.], 1.0 / 1440.0).map(|minutes| minutes / 1440.0).collect()
            }
            (AxisKind::Log, 4.6..) => {
                stepped(&[1., 2., 3., 5., 10.], 10f64.ln()).map(|power| power * 10f64.ln()).collect()
            }
            (AxisKind::Log, 1.7..) => {
                let powers = (self.low / 10f64.ln()).floor() as i32..=(self.high / 10f64.ln()) as i32;
                powers.flat_map(|power| [1.0, 2.0, 5.0].map(|digit| (digit * 10f64.powi(power)).ln())).collect()
            }
            (AxisKind::Log, _) => round(self.low.exp()..self.high.exp()).map(f64::ln).collect(),
            _ => round(self.low..self.high).collect(),
        };
        ticks.into_iter().filter(|&tick| self.contains(tick)).collect()
    }

    pub fn text(&self, position: f64) -> String {
        let span = self.high - self.low;
        let rounded = |value: f64, digits: usize| format!("{value:.digits$e}").parse().unwrap_or(value);
        let number = |value: f64, size: f64| {
            if value == 0.0 || (1e-3..1e7).contains(&size) { value.to_string() } else { format!("{value:e}") }
        };
        match self.scale {
            _ if !self.labels.is_empty() => self.labels.get(position.round() as usize).cloned().unwrap_or_default(),
            AxisKind::Dates => {
                let text = format_date(position);
                let yearly = span / 30.436875 / 6.0 > self.most_ticks as f64;
                let needless = if yearly {
                    "-01-01"
                } else if span >= 90.0 {
                    "-01"
                } else {
                    ":00Z"
                };
                text.strip_suffix(needless).unwrap_or(text.trim_end_matches('Z')).replace('T', " ")
            }
            AxisKind::Log => number(rounded(position.exp(), 6), position.exp() * 1.001),
            AxisKind::Plain => {
                let size = self.low.abs().max(self.high.abs());
                let digits = (size / span).log10().max(0.0) as usize + 3;
                number(if position.abs() < 1e-9 * span { 0.0 } else { rounded(position, digits) }, size)
            }
        }
    }

    fn widest(&self) -> u32 {
        self.ticks().into_iter().map(|tick| self.text(tick).chars().count() as u32).max().unwrap_or(0)
    }

    /// The pixels that it takes to the left of a chart's frame.
    pub fn left(&self) -> u32 {
        (if self.name.is_empty() { 20 } else { 44 }) + 7 * self.widest()
    }

    /// A copy with as many ticks as fit side by side in this many pixels.
    fn across(&self, pixels: u32) -> Self {
        let tried = (2..=10).rev().map(|most_ticks| Self { most_ticks, ..self.clone() });
        let mut roomy = tried.filter(|axis| axis.ticks().len() as u32 * (7 * axis.widest() + 24) <= pixels);
        roomy.next().unwrap_or_else(|| Self { most_ticks: 2, ..self.clone() })
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks() }
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.text(*value)
    }
}

/// Writes a line of text that is centred on a point, and cut to this many pixels.
pub fn write_centred(area: &Area<'_>, text: &str, size: u32, centre: (u32, u32), pixels: u32) -> Drawn {
    let style = (FONT, size).into_font().color(&INK).pos(Pos::new(HPos::Center, VPos::Center));
    area.draw_text(&label(text, (pixels * 9 / (4 * size)).max(4) as usize), &style, (centre.0 as i32, centre.1 as i32))
}

/// A titled chart with its axes drawn.
pub fn chart<'a, 'b>(area: &'a Area<'b>, title: &str, x: &Axis, y: &Axis) -> Drawn<Chart<'a, 'b>> {
    let left = y.left();
    let width = area.dim_in_pixel().0.saturating_sub(left + RIGHT);
    write_centred(area, title, 19, (left + width / 2, TOP / 2 + 2), width + 2 * RIGHT)?;
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(TOP).margin_right(RIGHT).margin_left(8).margin_bottom(8);
    builder.x_label_area_size(BOTTOM - 8).y_label_area_size(left - 8);
    let mut chart = builder.build_cartesian_2d(x.across(width), y.clone())?;
    let mut mesh = chart.configure_mesh();
    mesh.bold_line_style(INK.mix(0.08)).axis_style(INK).label_style((FONT, 14)).axis_desc_style((FONT, 16));
    mesh.x_desc(&x.name).y_desc(&y.name).draw()?;
    Ok(chart)
}

/// Marks positions of the data along the bottom of a chart.
pub fn rug(chart: &mut Chart<'_, '_>, up: &Axis, positions: impl Iterator<Item = f64>) -> Drawn {
    chart.draw_series(positions.map(|x| PathElement::new([(x, up.low), (x, up.at(0.025))], INK.mix(0.25)))).map(drop)
}

/// The outline of the 95% band about a curve.
pub fn band(positions: &[f64], [low, high]: &[ndarray::Array1<f64>; 2]) -> Vec<(f64, f64)> {
    let [upper, lower] = [high, low].map(|edge| positions.iter().copied().zip(edge.iter().copied()));
    upper.chain(lower.collect::<Vec<_>>().into_iter().rev()).collect()
}
