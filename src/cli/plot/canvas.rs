//! Drawing as SVG, over a layer of images and curves, and rendering that to PNG.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use base64::Engine;
use ndarray::Array2;
use plotters::coord::Shift;
use plotters::prelude::*;
use resvg::{tiny_skia, usvg};

use super::axis::Chart;
use crate::error::{invalid, refuse};
use crate::{Error, Result};

pub(super) const FONT: &str = "DejaVu Sans, sans-serif";
pub(super) const INK: RGBColor = RGBColor(50, 50, 50);
pub(super) const MODEL: RGBColor = RGBColor(0, 114, 178);
pub(super) const TEST: RGBColor = RGBColor(213, 94, 0);
/// The colours of groups of rows.
pub(super) const GROUPS: [RGBColor; 3] = [TEST, RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// SVG elements that lie under everything that plotters draws. Plotters cannot embed images here, and rounds curves to
/// whole pixels.
#[derive(Default)]
pub(super) struct Underlay(String);

fn failed(error: impl std::fmt::Display) -> Error {
    invalid!("the picture could not be drawn: {error}")
}

impl Underlay {
    /// Fills these pixels, across and down. Rows of `colours` run from the top, and `None` is clear.
    pub fn image(
        &mut self,
        (across, down): (Range<i32>, Range<i32>),
        colours: &Array2<Option<RGBColor>>,
        smooth: bool,
    ) {
        let (height, width) = colours.dim();
        let mut pixels = tiny_skia::Pixmap::new(width as u32, height as u32).expect("an image has cells");
        for (pixel, colour) in pixels.data_mut().chunks_mut(4).zip(colours) {
            pixel.copy_from_slice(&colour.map_or([0; 4], |RGBColor(red, green, blue)| [red, green, blue, 255]));
        }
        let data = base64::engine::general_purpose::STANDARD.encode(pixels.encode_png().expect("in memory"));
        let place =
            format!(r#"x="{}" y="{}" width="{}" height="{}""#, across.start, down.start, across.len(), down.len());
        let rendering = if smooth { "optimizeQuality" } else { "optimizeSpeed" };
        let fit = format!(r#"preserveAspectRatio="none" image-rendering="{rendering}""#);
        let _ = writeln!(self.0, r#"<image {place} {fit} href="data:image/png;base64,{data}"/>"#);
    }

    /// Draws a line through points of a chart, or with a filled style the area that they enclose.
    pub fn curve(&mut self, chart: &Chart<'_, '_>, points: &[(f64, f64)], style: impl Into<ShapeStyle>) {
        let ShapeStyle { color: RGBAColor(red, green, blue, opacity), filled, stroke_width } = style.into();
        let (across, down) = chart.plotting_area().get_pixel_range();
        let share = |range: Range<f64>, value: f64| (value - range.start) / (range.end - range.start);
        let pixel = |&(x, y): &(f64, f64)| {
            let left = f64::from(across.start) + share(chart.x_range(), x) * (across.len() - 1) as f64;
            let top = f64::from(down.end - 1) - share(chart.y_range(), y).clamp(0.0, 1.0) * (down.len() - 1) as f64;
            format!("{left:.2},{top:.2}")
        };
        let points = points.iter().filter(|point| !point.1.is_nan()).map(pixel).collect::<Vec<_>>().join(" ");
        let colour = format!("#{red:02x}{green:02x}{blue:02x}");
        let line = format!(r#"fill="none" stroke="{colour}" stroke-width="{stroke_width}" stroke-linejoin="round""#);
        let paint = if filled { format!(r#"fill="{colour}""#) } else { line };
        let _ = writeln!(self.0, r#"<polyline {paint} opacity="{opacity}" points="{points}"/>"#);
    }
}

/// Names some colours, one under the other from this pixel on.
pub(super) fn key(
    area: &Area<'_>,
    (left, top): (i32, i32),
    entries: impl Iterator<Item = (String, RGBColor)>,
) -> Drawn {
    entries.zip((top..).step_by(13)).try_for_each(|((name, colour), y)| {
        area.draw(&Rectangle::new([(left, y + 3), (left + 16, y + 6)], colour.filled()))?;
        area.draw(&Text::new(name, (left + 22, y), (FONT, 14)))
    })
}

/// The SVG of what `draw` draws.
pub(super) fn canvas(size: (u32, u32), draw: impl FnOnce(&Area<'_>, &mut Underlay) -> Drawn) -> Result<String> {
    let mut svg = String::new();
    let mut under = Underlay::default();
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE).and_then(|()| draw(&area, &mut under)).and_then(|()| area.present()).map_err(failed)?;
    drop(area);
    // The first element is the background.
    svg.insert_str(svg.find("/>").map_or(0, |end| end + 2), &under.0);
    Ok(svg)
}

/// Whether a picture's file is to be PNG, and not SVG.
pub fn is_png(path: &Path) -> Result<bool> {
    match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("png") => Ok(true),
        Some("svg") => Ok(false),
        _ => refuse!("{} does not end in .svg or .png; choose one of them", path.display()),
    }
}

/// One font for all text, so that a picture needs none from the system.
struct BuiltInFont;

impl usvg::FontResolver for BuiltInFont {
    fn select_font(&self, _: &usvg::Font) -> Option<usvg::FontKey> {
        Some(usvg::FontKey(0))
    }

    fn select_fallback(&self, _: char, _: &usvg::Font, _: &[usvg::FontKey]) -> Option<usvg::FontKey> {
        None
    }

    fn load(&self, _: usvg::FontKey) -> Option<usvg::FontData> {
        Some(usvg::FontData::new(dejavu::sans::regular(), 0))
    }
}

/// The picture at twice its size.
pub fn png(svg: &str) -> Result<Vec<u8>> {
    let resolvers = usvg::Resolvers { font: &BuiltInFont, ..Default::default() };
    let tree = usvg::Tree::from_str(svg, &usvg::Options::default(), &resolvers).map_err(failed)?;
    let size = tree.size().to_int_size();
    let mut pixels =
        tiny_skia::Pixmap::new(2 * size.width(), 2 * size.height()).ok_or_else(|| failed("it has no area"))?;
    resvg::render(&tree, tiny_skia::Transform::from_scale(2.0, 2.0), &mut pixels.as_mut());
    pixels.encode_png().map_err(failed)
}
