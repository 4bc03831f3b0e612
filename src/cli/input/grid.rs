//! A regular grid, or the cells of a raster, in place of a file of queries.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Queries, ReadArgs, Record, Records, Source, Type, unreadable};
use crate::cli::raster::{Layout, Raster, common_crs, is_tiff, map_columns};
use crate::cli::{console, settings};
use crate::error::{invalid, refuse};
use crate::table::cell::{date, format_date};
use crate::table::{Cell, Column, Schema};
use crate::{Posterior, Result, limits};

/// The points of an axis that is given no count.
const USUAL_COUNT: usize = 50;

#[derive(clap::Args)]
#[command(next_help_heading = "A grid, in place of a query file")]
pub struct GridArgs {
    /// An axis; the last varies fastest. NAME alone spans the training range, or has every level
    #[arg(long, value_name = "NAME=LOW:HIGH:COUNT", num_args = 1.., conflicts_with = "query", group = "places")]
    grid: Vec<String>,
    /// The cells of this GeoTIFF, with its CRS
    #[arg(long, value_name = "RASTER", conflicts_with = "query", group = "places")]
    pub like: Option<PathBuf>,
    /// Leave out the cells that are empty in that raster
    #[arg(long, requires = "like", conflicts_with_all = ["query", "grid"])]
    mask: bool,
    /// Hold another input here. By default at its median, or its commonest level
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., requires = "places", conflicts_with = "query")]
    at: Vec<String>,
}

struct Axis {
    low: f64,
    high: f64,
    count: usize,
}

enum Places {
    /// Every combination of these columns' steps.
    Axes(Vec<(usize, Axis)>),
    /// The centres of a raster's cells as these two columns, less those that are empty in a mask.
    Cells(Layout, [usize; 2], Option<Box<Raster>>),
}

/// A grid's rows, the columns that vary in it, and a cell's side along each of those, if its cells have sides.
pub struct Gridded {
    pub queries: Queries,
    pub varied: Vec<usize>,
    pub sides: Option<Vec<f64>>,
}

struct Grid {
    schema: Arc<Schema>,
    places: Places,
    /// The values that the user has declared to mean no data.
    missing: Vec<Cell<'static>>,
    /// A code for each column.
    codes: Vec<f64>,
    rows: std::ops::Range<usize>,
}

impl Axis {
    fn parse(model: &Posterior, schema: &Arc<Schema>, at: usize, text: &str) -> Result<Self, String> {
        match (schema.columns[at].levels(), text) {
            (Some(levels), "") => {
                Ok(Self { low: 0.0, high: levels.names.len() as f64 - 1.0, count: levels.names.len() })
            }
            (Some(_), _) => {
                Err("a category has no range; give its name alone for every level, or hold it with --at".into())
            }
            (None, "") => {
                let [low, high] = model.range_of(schema.places()[at].start);
                Ok(Self { low, high, count: USUAL_COUNT })
            }
            (None, _) => {
                let parts = text.rsplit_once(':').filter(|(range, _)| range.contains(':'));
                let counted = parts
                    .and_then(|(range, count)| Some((range, count.trim().parse().ok().filter(|&count| count > 0)?)));
                let (range, count) =
                    counted.ok_or("write it as NAME=LOW:HIGH:COUNT, with a whole count of at least 1")?;
                settings::range(schema, at, range).map(|[low, high]| Self { low, high, count })
            }
        }
    }

    /// The size of a step, on the column's own scale. A category has none.
    fn step(&self, column: &Column) -> f64 {
        let span = if column.log { (self.high / self.low).ln() } else { self.high - self.low };
        if column.levels().is_some() || self.count == 1 { 0.0 } else { span / (self.count - 1) as f64 }
    }

    /// The code at this step. Steps are even on the column's own scale.
    fn code(&self, column: &Column, step: usize) -> f64 {
        let steps = (self.count - 1).max(1) as f64;
        let between = |low: f64, high: f64| (low * (steps - step as f64) + high * step as f64) / steps;
        let code = if column.log { between(self.low.ln(), self.high.ln()).exp() } else { between(self.low, self.high) };
        match step {
            0 => self.low,
            _ if step + 1 == self.count => self.high,
            _ if column.is_date() => date(&format_date(code)).unwrap_or(code),
            // Round to 15 digits, so that 0.3 does not print as 0.30000000000000004.
            _ => format!("{code:.14e}").parse().unwrap_or(code),
        }
    }
}

fn open_raster(path: &Path) -> Result<Raster> {
    let open = || {
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        if !is_tiff(std::io::BufRead::fill_buf(&mut file).map_err(unreadable)?) {
            return Err(
                "it is no GeoTIFF; convert it with gdal_translate, or give a table as the query, without --like".into(),
            );
        }
        Raster::open(file)
    };
    open().map_err(|reason| invalid!("{}: {reason}", path.display()))
}

/// Two axes as the cells of a raster, north up. Their points are the cells' centres.
fn as_cells(model: &Posterior, schema: &Schema, mut axes: Vec<(usize, Axis)>) -> Result<Places> {
    if let Ok([x, y]) = map_columns(model) {
        axes.sort_by_key(|axis| i8::from(axis.0 == y) - i8::from(axis.0 == x));
    }
    let step = |(at, axis): &(usize, Axis)| {
        Some(&schema.columns[*at]).filter(|column| !column.log).map_or(0.0, |column| axis.step(column))
    };
    match &axes[..] {
        [across, up] if step(across) > 0.0 && step(up) > 0.0 => {
            let (dx, dy) = (step(across), step(up));
            let transform = [[across.1.low - 0.5 * dx, dx, 0.0], [up.1.high + 0.5 * dy, 0.0, -dy]];
            let layout = Layout { width: across.1.count, height: up.1.count, transform, crs: None };
            Ok(Places::Cells(layout, [across.0, up.0], None))
        }
        _ => refuse!(
            "a GeoTIFF has two axes of evenly spaced numbers, with at least two points each; give those to --grid and hold the other inputs with --at, or write CSV"
        ),
    }
}

impl GridArgs {
    fn places(&self, model: &Posterior, schema: &Arc<Schema>, is_raster: bool) -> Result<Places> {
        if let Some(path) = &self.like {
            let raster = open_raster(path)?;
            common_crs([
                (schema.crs.as_ref(), "the model"),
                (raster.layout.crs.as_ref(), &path.display().to_string()),
            ])?;
            return Ok(Places::Cells(raster.layout.clone(), map_columns(model)?, self.mask.then(|| raster.into())));
        }
        let axes = settings::by_column(schema, "--grid", &self.grid, |at, text| Axis::parse(model, schema, at, text))?;
        limits::ROWS.check(axes.iter().map(|(_, axis)| axis.count).fold(1, usize::saturating_mul))?;
        if is_raster { as_cells(model, schema, axes) } else { Ok(Places::Axes(axes)) }
    }

    /// The rows are in a raster's order if the results are to be one.
    pub fn queries(&self, model: &Posterior, options: &ReadArgs, is_raster: bool) -> Result<Gridded> {
        let schema = options.schema(model)?;
        if schema.counts {
            refuse!("this model compares fingerprints, so it has no grid; give a file of queries");
        }
        let places = self.places(model, &schema, is_raster)?;
        let (varied, sides, rows, layout): (Vec<usize>, _, _, _) = match &places {
            Places::Axes(axes) => {
                let (varied, sides) = axes.iter().map(|(at, axis)| (*at, axis.step(&schema.columns[*at]))).unzip();
                (varied, Some(sides), axes.iter().map(|axis| axis.1.count).product(), None)
            }
            Places::Cells(layout, columns, _) => {
                (columns.into(), layout.sides().map(Vec::from), layout.cells(), Some(layout.clone()))
            }
        };
        let given = settings::by_column(&schema, "--at", &self.at, |at, text| settings::value(&schema, at, text))?;
        if let Some(&(at, _)) = given.iter().find(|setting| varied.contains(&setting.0)) {
            refuse!("'{}' is in both --grid and --at; give it once", schema.columns[at].name);
        }
        let codes = settings::held(model, &schema, &given);
        let typical =
            (0..codes.len()).filter(|at| !varied.contains(at) && given.iter().all(|setting| setting.0 != *at));
        let typical =
            settings::describe(&schema, &codes, typical.filter(|&at| schema.columns[at].when_absent.is_none()));
        if !typical.is_empty() {
            console::note(&format!(
                "the grid is at {}; --at sets other values{}",
                crate::text::label(&typical, 300),
                if self.like.is_some() { ", and a raster as the query gives its bands" } else { "" }
            ));
        }
        let types = schema.columns.iter().map(Type::of).collect();
        let names = schema.names().into_iter().map(String::from).collect();
        let grid = Grid { schema: schema.clone(), places, missing: schema.missing_values(), codes, rows: 0..rows };
        let name = self.like.as_ref().map_or("the grid".into(), |path| path.display().to_string());
        let source = Source { name, types, layout, ..Source::new(names, None, grid) };
        // A point of a grid is never a code for a missing value.
        let queries = Queries::new(source, Schema { missing: Vec::new(), ..(*schema).clone() }.into(), false)?;
        Ok(Gridded { queries, varied, sides })
    }
}

impl Grid {
    /// Moves the codes to the next row, and returns its number.
    fn advance(&mut self) -> Result<Option<usize>, String> {
        for row in &mut self.rows {
            match &mut self.places {
                Places::Axes(axes) => {
                    let mut rest = row;
                    for (at, axis) in axes.iter().rev() {
                        self.codes[*at] = axis.code(&self.schema.columns[*at], rest % axis.count);
                        rest /= axis.count;
                    }
                }
                Places::Cells(layout, [x, y], mask) => {
                    let is_empty = |&value: &f64| value.is_nan() || self.missing.contains(&Cell::Number(value));
                    if let Some(mask) = mask
                        && mask.cell(row)?.is_none_or(|bands| bands.iter().all(is_empty))
                    {
                        continue;
                    }
                    [self.codes[*x], self.codes[*y]] = layout.centre(row);
                }
            }
            return Ok(Some(row));
        }
        Ok(None)
    }
}

impl Records for Grid {
    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        let Some(row) = self.advance()? else { return Ok(false) };
        record.line = row as u64 + 1;
        record.text.clear();
        record.typed.clear();
        for (column, &code) in self.schema.columns.iter().zip(&self.codes) {
            let (typed, text) = match column.cell(code) {
                Cell::Text(level) => (None, level),
                Cell::Date(days) => (Some(Cell::Date(days)), ""),
                _ => (Some(Cell::Number(code)), ""),
            };
            record.typed.push(typed);
            record.text.push_field(text);
        }
        Ok(true)
    }
}
