//! Axes that carry the user's names and units.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::{Area, Drawn, FONT, INK};
use crate::console::printable;
use crate::input::{Column, Kind, date, format_date};

pub type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

#[derive(Clone)]
pub struct Axis {
    name: String,
    pub low: f64,
    pub high: f64,
    dates: bool,
    /// Names for the whole numbers from 0, in place of their digits.
    pub labels: Vec<String>,
}

/// Users' text at a length that fits.
pub fn label(text: &str, most: usize) -> String {
    let text = printable(text);
    if text.chars().count() > most { text.chars().take(most - 1).chain(['…']).collect() } else { text }
}

impl Axis {
    /// An axis over the values, with this share of their range added at each end.
    pub fn over(name: &str, values: impl IntoIterator<Item = f64>, margin: f64) -> Self {
        let (low, high) = values
            .into_iter()
            .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));
        let size = low.abs().max(high.abs());
        let pad = if high - low > 1e-12 * size {
            margin * (high - low)
        } else if size > 0.0 {
            0.1 * size
        } else {
            1.0
        };
        Self { name: label(name, 60), low: low - pad, high: high + pad, dates: false, labels: Vec::new() }
    }

    pub fn of(column: &Column, values: impl IntoIterator<Item = f64>, margin: f64) -> Self {
        Self { dates: column.kind == Kind::Date, ..Self::over(&column.name, values, margin) }
    }

    /// The point this share of the way along.
    pub fn at(&self, share: f64) -> f64 {
        self.low + share * (self.high - self.low)
    }

    /// Round values in a unit that suits the range: for dates, years, days or hours.
    fn ticks(&self) -> Vec<f64> {
        let round = |unit: f64, most: usize| {
            RangedCoordf64::from(self.low / unit..self.high / unit).key_points(most).into_iter()
        };
        match self.high - self.low {
            _ if !self.labels.is_empty() => (0..self.labels.len()).map(|i| i as f64).collect(),
            1500.0.. if self.dates => round(365.2425, 8)
                .filter(|year| year.fract() == 0.0)
                .filter_map(|year| date(&format!("{:04}-01-01", 1970.0 + year)))
                .collect(),
            ..5.0 if self.dates => round(1.0 / 24.0, 4).map(|hours| hours / 24.0).collect(),
            _ => round(1.0, if self.dates { 5 } else { 7 }).collect(),
        }
    }

    pub fn text(&self, value: f64) -> String {
        let span = self.high - self.low;
        let size = self.low.abs().max(self.high.abs());
        if let Some(label) = self.labels.get(value.round() as usize) {
            label.clone()
        } else if self.dates {
            format_date(value).trim_end_matches(if span >= 1500.0 { "-01-01" } else { "Z" }).into()
        } else {
            let digits = (size / span).log10().max(0.0) as usize + 3;
            let rounded: f64 =
                if value.abs() < 1e-9 * span { 0.0 } else { format!("{value:.digits$e}").parse().unwrap_or(value) };
            if rounded == 0.0 || (1e-3..1e6).contains(&size) { rounded.to_string() } else { format!("{rounded:e}") }
        }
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

/// A titled chart with its axes drawn.
pub fn chart<'a, 'b>(area: &'a Area<'b>, title: &str, x: &Axis, y: &Axis) -> Drawn<Chart<'a, 'b>> {
    let widest = y.ticks().into_iter().map(|tick| y.text(tick).chars().count() as u32).max().unwrap_or(0);
    let mut builder = ChartBuilder::on(area);
    builder
        .caption(label(title, 60), (FONT, 18))
        .margin(12)
        .margin_right(24)
        .x_label_area_size(44)
        .y_label_area_size(if y.name.is_empty() { 14 } else { 36 } + 7 * widest);
    let mut chart = builder.build_cartesian_2d(x.clone(), y.clone())?;
    let mut mesh = chart.configure_mesh();
    mesh.bold_line_style(INK.mix(0.1))
        .axis_style(INK)
        .label_style((FONT, 14))
        .axis_desc_style((FONT, 16))
        .x_desc(&x.name)
        .y_desc(&y.name)
        .draw()?;
    Ok(chart)
}
