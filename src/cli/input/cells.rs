//! A GeoTIFF as a table: a row for each cell that is not empty, with the columns x, y, band_1, …

use std::fs::File;
use std::io::{BufReader, Cursor, Read};

use super::{Record, Records, Source, Type, whole};
use crate::cli::console;
use crate::cli::raster::{Raster, common_crs, map_columns};
use crate::table::Cell;
use crate::{Posterior, Result, names};

struct Cells {
    raster: Raster,
    rest: std::ops::Range<usize>,
}

/// `file` is the same data as the stream, where it is a plain file.
pub fn open(stream: Box<dyn Read>, file: Option<File>) -> Result<Source, String> {
    let raster = match file {
        Some(file) => Raster::open(BufReader::new(file)),
        None => Raster::open(Cursor::new(whole(stream, 1 << 31)?)),
    }?;
    if raster.is_scaled {
        console::warn(
            "the raster's bands have a scale or an offset, and are read as they are stored; to apply those, use gdal_translate -unscale -ot Float32",
        );
    }
    let bands = (1..=raster.bands.len()).map(|number| format!("band_{number}"));
    let names = Vec::from_iter(["x".into(), "y".into()].into_iter().chain(bands));
    let (types, layout, descriptions) =
        (vec![Type::Number; names.len()], Some(raster.layout.clone()), raster.bands.clone());
    let cells = Cells { rest: 0..raster.layout.cells(), raster };
    Ok(Source { types, layout, descriptions, ..Source::new(names, None, cells) })
}

impl Records for Cells {
    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        for cell in &mut self.rest {
            let centre = self.raster.layout.centre(cell);
            let Some(bands) = self.raster.cell(cell)? else { continue };
            record.line = cell as u64 + 1;
            record.typed.clear();
            record.typed.extend(centre.iter().chain(bands).map(|&value| Some(Cell::Number(value).value())));
            return Ok(true);
        }
        Ok(false)
    }
}

impl Source {
    /// If this is a raster, checks its CRS, and gives its coordinates and its described bands the names that a model has.
    pub(super) fn align_raster(&mut self, model: &Posterior) -> Result<()> {
        let Some(layout) = &self.layout else { return Ok(()) };
        let schema = model.schema()?;
        common_crs([(schema.crs.as_ref(), "the model"), (layout.crs.as_ref(), &self.name)])?;
        let known = Vec::from_iter(schema.names().into_iter().chain(model.target_name()).map(String::from));
        for (name, description) in self.names[2..].iter_mut().zip(&self.descriptions) {
            if let (Err(_), Ok(at)) = (names::find(&known, name), names::find(&known, description)) {
                name.clone_from(&known[at]);
            }
        }
        let is_lacking = |at: &usize| names::find(&self.names, &known[*at]).is_err();
        if let Some(columns) = map_columns(model).ok().filter(|columns| columns.iter().any(is_lacking)) {
            self.names[..2].clone_from_slice(&columns.map(|at| known[at].clone()));
        }
        Ok(())
    }
}
