//! Pictures of a model, drawn as SVG and rendered to PNG from that.

mod axis;
mod curve;
mod diagnostics;
mod maps;

use dualgp::ndarray::Array2;
use dualgp::{Error, Posterior, Result};
use plotters::coord::Shift;
use plotters::prelude::*;
use resvg::{tiny_skia, usvg};

pub use curve::curve;
pub use diagnostics::diagnostics;
pub use maps::maps;

use crate::input::{Matrix, Observations, Schema};

const FONT: &str = "DejaVu Sans, sans-serif";
const INK: RGBColor = RGBColor(50, 50, 50);
const MODEL: RGBColor = RGBColor(0, 114, 178);
const TEST: RGBColor = RGBColor(213, 94, 0);
/// The most dots of one kind in a picture.
const DOTS: usize = 3000;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

pub struct Subject {
    pub model: Posterior,
    pub schema: Schema,
    pub target: String,
    pub test: Option<Observations>,
}

impl Subject {
    /// The test rows' inputs, where they are real numbers.
    fn test_inputs(&self) -> Option<&Array2<f64>> {
        self.test.as_ref().and_then(|test| if let Matrix::Real(x) = &test.x { Some(x) } else { None })
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::InvalidInput(format!("the picture could not be drawn: {error}"))
}

fn canvas(size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Drawn) -> Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE).and_then(|()| draw(&area)).and_then(|()| area.present()).map_err(failed)?;
    drop(area);
    Ok(svg)
}

/// At most `DOTS` of the rows, spread over all of them without a period that the data could share.
fn thinned(rows: usize) -> Vec<usize> {
    (0..rows).filter(|&row| (row as f64 * 0.618_033_988_749_895).fract() * (rows as f64) < DOTS as f64).collect()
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
