//! GeoTIFF rasters: where their cells lie, and reading and writing their bands.

mod read;
mod write;

use std::path::Path;

pub use read::{Raster, is_tiff};
pub use write::write;

use super::output::has_extension;
use crate::error::refuse;
use crate::table::Crs;
use crate::{Posterior, Result};

/// The tag in which GDAL keeps the bands' descriptions and scales, as XML.
const GDAL_METADATA: tiff::tags::Tag = tiff::tags::Tag::Unknown(42_112);

/// The places of a raster's cells. They are numbered row by row.
#[derive(Clone, Debug)]
pub struct Layout {
    pub width: usize,
    pub height: usize,
    /// For x and for y: its value at the first cell's outer corner, its step along a row, and its step to the next row.
    pub transform: [[f64; 3]; 2],
    pub crs: Option<Crs>,
}

pub fn is_raster_name(path: &Path) -> bool {
    ["tif", "tiff", "geotiff"].iter().any(|ending| has_extension(path, ending))
}

impl Layout {
    pub fn cells(&self) -> usize {
        self.width * self.height
    }

    pub fn centre(&self, cell: usize) -> [f64; 2] {
        let [column, row] = [cell % self.width, cell / self.width].map(|count| count as f64 + 0.5);
        self.transform.map(|[corner, along, down]| corner + along * column + down * row)
    }

    /// A cell's extent in x and in y, unless the raster is turned.
    pub fn sides(&self) -> Option<[f64; 2]> {
        let [[_, width, shear_x], [_, shear_y, height]] = self.transform;
        (shear_x == 0.0 && shear_y == 0.0).then_some([width.abs(), height.abs()])
    }
}

/// The columns of a model that are a map's x and y: those that the globe or their names say, or else its only two numbers.
pub fn map_columns(model: &Posterior) -> Result<[usize; 2]> {
    let schema = model.schema()?;
    if let Some(inputs) = model.compass() {
        return Ok(inputs.map(|input| schema.owners()[input]));
    }
    let is_number = |&at: &usize| schema.columns[at].levels().is_none() && !schema.columns[at].is_date();
    match Vec::from_iter((0..schema.columns.len()).filter(is_number))[..] {
        [x, y] => {
            let [east, north] = [x, y].map(|at| &schema.columns[at].name);
            static SAID: std::sync::Once = std::sync::Once::new();
            SAID.call_once(|| {
                crate::cli::console::note(&format!(
                    "'{east}' is taken as east and '{north}' as north, by their order; to change that, name them x and y"
                ));
            });
            Ok([x, y])
        }
        _ => refuse!(
            "no two of the model's inputs are known to be a map's coordinates; name them x and y, or lon and lat, and fit again"
        ),
    }
}

/// The one system of these, each of which comes with where it is from.
pub fn common_crs<const N: usize>(all: [(Option<&Crs>, &str); N]) -> Result<Option<Crs>> {
    let known = Vec::from_iter(all.into_iter().filter_map(|(crs, origin)| Some((crs?, origin))));
    for (at, (crs, origin)) in known.iter().enumerate() {
        if let Some((other, of_other)) = known[..at].iter().find(|other| other.0.differs_from(crs)) {
            refuse!(
                "{of_other} is in {other} and {origin} in {crs}. They differ, and coordinates are never converted; reproject one, as gdalwarp does"
            );
        }
    }
    Ok(known.first().map(|first| first.0.clone()))
}
