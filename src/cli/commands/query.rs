//! What `predict` and `sample` share: one output row or cell for each row of a query file or a grid.

use std::path::{Path, PathBuf};

use ndarray::{Array2, ArrayView1};

use crate::cli::console;
use crate::cli::input::{Chunk, GridArgs, Gridded, Queries, ReadArgs, Type};
use crate::cli::options::ModelArgs;
use crate::cli::output::Output;
use crate::cli::raster::{self, Layout, common_crs, is_raster_name, map_columns};
use crate::cli::results::Results;
use crate::error::refuse;
use crate::model::classes::likeliest;
use crate::solver::Options as SolverOptions;
use crate::table::Crs;
use crate::{Posterior, Posteriors, Result};

/// The column of the likeliest class.
const CLASS: &str = "class";

#[derive(clap::Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The rows to evaluate, or a GeoTIFF of their inputs. Columns are matched by name. - is standard input
    #[arg(required_unless_present = "places")]
    query: Option<PathBuf>,
    /// Write here, and not to standard output: Parquet or a workbook if the name ends in .parquet or .xlsx, a GeoTIFF of a grid or a raster if in .tif, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The CRS of the GeoTIFF, where neither the model nor a raster has one
    #[arg(long, value_name = "EPSG:CODE")]
    crs: Option<Crs>,
    /// Query columns to copy through
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,
    /// Give results on the scale of the latent function: the transformed target, the log odds or the log rate
    #[arg(long)]
    latent: bool,
}

impl QueryArgs {
    pub fn load(&self, solver: &SolverOptions) -> Result<Posteriors> {
        Ok(self.model.load_with(solver)?.map(|model| if self.latent { model.latent() } else { model }))
    }

    fn is_raster(&self) -> bool {
        self.output.as_deref().is_some_and(is_raster_name)
    }

    /// The rows to evaluate. Those of a table vary in no column, and its rows have no sides.
    pub fn open(&self, model: &Posterior, grid: &GridArgs, read: &ReadArgs) -> Result<Gridded> {
        let Some(path) = &self.query else { return grid.queries(model, read, self.is_raster()) };
        let queries = Queries::open(path, read, model)?;
        let cells = queries.source.layout.as_ref().and_then(|layout| Some((map_columns(model).ok()?, layout.sides())));
        let (varied, sides) =
            cells.map_or((Vec::new(), None), |(columns, sides)| (columns.into(), sides.map(Vec::from)));
        Ok(Gridded { queries, varied, sides })
    }

    fn inputs<'a>(&'a self, grid: &'a GridArgs) -> Vec<&'a Path> {
        [&*self.model.path].into_iter().chain(self.query.as_deref()).chain(grid.like.as_deref()).collect()
    }

    pub fn table(&self, grid: &GridArgs) -> Result<Output> {
        Output::for_table(self.output.as_deref(), &self.inputs(grid))
    }

    /// The layout of the results, with their CRS, if they are to be a raster.
    fn layout(&self, model: &Posterior, queries: &Queries) -> Result<Option<Layout>> {
        let Some(layout) = queries.source.layout.as_ref().filter(|_| self.is_raster()) else { return Ok(None) };
        if !self.keep.is_empty() {
            refuse!("a GeoTIFF holds only the results; omit --keep, or write CSV");
        }
        let schema = model.schema()?;
        let known = [
            (layout.crs.as_ref(), &*queries.source.name),
            (schema.crs.as_ref(), "the model"),
            (self.crs.as_ref(), "--crs"),
        ];
        let crs = common_crs(known)?.or(model.sphere().map(|_| Crs::of_code(4326, true)));
        match &crs {
            None => console::note("the GeoTIFF has no CRS, so a GIS cannot place it; give one with --crs EPSG:CODE"),
            Some(crs) if model.sphere().is_some() && !crs.is_degrees() => {
                refuse!(
                    "the model's coordinates are degrees, and {crs} is a projection; write the map in degrees, and reproject it with gdalwarp"
                )
            }
            Some(_) => {}
        }
        Ok(Some(Layout { crs, ..layout.clone() }))
    }

    /// Streams the rows through `compute`, which gives a column for each of `names`. If those are the probabilities of
    /// `classes`, a table has a column of the likeliest before them.
    pub fn tabulate(
        &self,
        model: &Posterior,
        (Gridded { mut queries, varied, .. }, grid): (Gridded, &GridArgs),
        (names, classes): (&[String], &[String]),
        mut compute: impl FnMut(&Chunk) -> Result<Array2<f64>>,
    ) -> Result<()> {
        if let Some(name) =
            model.schema()?.exposure.as_ref().filter(|_| queries.exposure_at.is_none() && model.exposures().is_some())
        {
            console::note(&format!("the query has no '{name}', so counts are for an exposure of 1"));
        }
        let mut next = |queries: &mut Queries| {
            let Some(chunk) = queries.next(names.len())? else { return Ok(None) };
            console::note_range(model, &chunk.x)?;
            let mut numbers = Array2::from_elem((chunk.records.len(), names.len()), f64::NAN);
            let complete = numbers.rows_mut().into_iter().zip(&chunk.records).filter(|(_, (_, complete))| *complete);
            complete.zip(compute(&chunk)?.rows()).for_each(|((mut row, _), found)| row.assign(&found));
            Ok(Some((chunk.records, numbers)))
        };
        if let Some(layout) = self.layout(model, &queries)? {
            return raster::write(Output::open(self.output.as_deref(), &self.inputs(grid))?, &layout, names, || {
                let found: Result<_> = next(&mut queries);
                Ok(found?
                    .map(|(records, numbers)| (records.iter().map(|row| row.0.line as usize - 1).collect(), numbers)))
            });
        }
        // A raster's own first columns are its coordinates.
        let mut kept = if self.query.is_some() { Vec::from_iter(0..varied.len()) } else { varied };
        let axes = kept.len();
        for name in &self.keep {
            let at = queries.source.column(name)?;
            kept.extend((!kept[..axes].contains(&at)).then_some(at));
        }
        let mut headings: Vec<_> = kept.iter().map(|&at| queries.heading(at)).collect::<Result<_>>()?;
        if let Some((name, _)) =
            headings.iter().find(|heading| names.contains(&heading.0) || (heading.0 == CLASS && !classes.is_empty()))
        {
            refuse!("the kept column '{name}' has the name of a result; rename it in the query");
        }
        headings.extend(classes.first().map(|_| (CLASS.into(), Type::Text)));
        let mut results = Results::new(self.table(grid)?, headings, names)?;
        while let Some((records, numbers)) = next(&mut queries)? {
            let passed = |((record, complete), found): (&(_, bool), ArrayView1<'_, f64>)| {
                let class =
                    classes.first().map(|_| if *complete { classes[likeliest(&found)].clone() } else { String::new() });
                kept.iter().map(|&at| queries.source.passed(record, at)).chain(class).collect()
            };
            results.write(&records.iter().zip(numbers.rows()).map(passed).collect::<Vec<_>>(), &numbers)?;
        }
        results.finish()
    }
}
