//! Drawing as SVG, with rasters embedded in it, and rendering that to PNG.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;

use base64::Engine;
use ndarray::Array2;
use plotters::coord::Shift;
use plotters::prelude::*;
use resvg::{tiny_skia, usvg};

use crate::{Error, Result};

pub(super) const FONT: &str = "DejaVu Sans, sans-serif";
pub(super) const INK: RGBColor = RGBColor(50, 50, 50);
pub(super) const MODEL: RGBColor = RGBColor(0, 114, 178);
pub(super) const TEST: RGBColor = RGBColor(213, 94, 0);

pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// An image that lies under all that is drawn.
pub(super) struct Raster {
    /// Its pixels, across and down.
    pub place: (Range<i32>, Range<i32>),
    /// Rows from the top. `None` is clear.
    pub colours: Array2<Option<RGBColor>>,
    pub smooth: bool,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::InvalidInput(format!("the picture could not be drawn: {error}"))
}

impl Raster {
    fn element(&self) -> Result<String> {
        let (height, width) = self.colours.dim();
        let mut pixels = tiny_skia::Pixmap::new(width as u32, height as u32).ok_or_else(|| failed("it has no area"))?;
        for (pixel, colour) in pixels.data_mut().chunks_mut(4).zip(&self.colours) {
            pixel.copy_from_slice(&colour.map_or([0; 4], |RGBColor(red, green, blue)| [red, green, blue, 255]));
        }
        let (across, down) = &self.place;
        let mut element = format!(
            r#"<image x="{}" y="{}" width="{}" height="{}" "#,
            across.start,
            down.start,
            across.len(),
            down.len()
        );
        let rendering = if self.smooth { "optimizeQuality" } else { "optimizeSpeed" };
        let data = base64::engine::general_purpose::STANDARD.encode(pixels.encode_png().map_err(failed)?);
        let _ = write!(
            element,
            r#"preserveAspectRatio="none" image-rendering="{rendering}" href="data:image/png;base64,{data}"/>"#
        );
        Ok(element + "\n")
    }
}

/// The SVG of what `draw` draws, and of the rasters that it adds.
pub(super) fn canvas(size: (u32, u32), draw: impl FnOnce(&Area<'_>, &mut Vec<Raster>) -> Drawn) -> Result<String> {
    let mut svg = String::new();
    let mut rasters = Vec::new();
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE).and_then(|()| draw(&area, &mut rasters)).and_then(|()| area.present()).map_err(failed)?;
    drop(area);
    // The first element is the background.
    let above = svg.find("/>").map_or(0, |end| end + 2);
    svg.insert_str(above, &rasters.iter().map(Raster::element).collect::<Result<String>>()?);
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
