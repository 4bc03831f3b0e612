//! `dualgp predict --average-by` and `--block`.

use std::collections::HashMap;

use ndarray::{Array2, Axis, stack};

use super::query::QueryArgs;
use crate::cli::console;
use crate::cli::input::{GridArgs, Gridded};
use crate::cli::options::for_each_target;
use crate::cli::raster::map_columns;
use crate::cli::results::Results;
use crate::error::refuse;
use crate::observations::group_of;
use crate::table::cell::{is_missing, is_name};
use crate::{Averages, Posterior, Posteriors, Result, limits};

#[derive(clap::Args)]
#[group(id = "averages", multiple = false, conflicts_with_all = ["exact_std", "mean_only", "quantiles", "exceed", "gradient", "std_gradient", "components"])]
pub struct AverageArgs {
    /// Write one row for each value of this query column, with the mean and latent_std of its rows' average
    #[arg(long, value_name = "COLUMN", conflicts_with = "keep")]
    average_by: Option<String>,
    /// Average over each cell of a grid or a raster, or with a side, over a square around each point of a map. The side is in the coordinates' unit, which on the globe is degrees
    #[arg(long, value_name = "SIDE", num_args = 0..=1, require_equals = true)]
    block: Option<Option<f64>>,
}

/// The columns of each target's averages. Their warnings are given once, and added to `said`.
fn columns(
    models: &Posteriors,
    said: &mut Vec<String>,
    of: impl Fn(&Posterior) -> Result<Averages>,
) -> Result<Array2<f64>> {
    let all: Vec<Averages> = models.targets().iter().map(of).collect::<Result<_>>()?;
    for warning in all.iter().flat_map(|found| &found.warnings) {
        if !said.contains(warning) {
            console::warn(warning);
            said.push(warning.clone());
        }
    }
    let columns = all.iter().flat_map(|found| [found.mean.view(), found.latent_std.view()]);
    Ok(stack(Axis(1), &Vec::from_iter(columns)).expect("the same groups"))
}

impl AverageArgs {
    pub fn are_asked_for(&self) -> bool {
        self.average_by.is_some() || self.block.is_some()
    }

    pub fn run(&self, models: &Posteriors, query: &QueryArgs, (rows, grid): (Gridded, &GridArgs)) -> Result<()> {
        let first = &models.targets()[0];
        let names = for_each_target(models, |_| Ok(vec!["mean".into(), "latent_std".into()]))?;
        if models.several_classes().is_some() {
            refuse!(
                "averages are of numbers, or of the share of one class among two; fit a target of 0 and 1 for the class"
            );
        }
        if first.exposures().is_some() {
            console::note("these are averages of the rate, at an exposure of 1");
        }
        let said = &mut Vec::new();
        let Some(column) = &self.average_by else {
            let sides = self.sides(first, &rows)?;
            return query.tabulate(first, (rows, grid), (&names, &[]), |chunk| {
                columns(models, said, |model| model.predict_block(&chunk.x, &sides))
            });
        };
        let (output, mut queries) = (query.table(grid)?, rows.queries);
        let at = queries.source.column(column)?;
        let heading = queries.heading(at)?;
        let (mut x, mut groups) = (Array2::zeros((0, first.inputs())), Vec::new());
        let (mut numbers, mut labels, mut unlabelled) = (HashMap::new(), Vec::new(), 0);
        while let Some(chunk) = queries.next(0)? {
            console::note_range(first, &chunk.x)?;
            limits::check_memory(
                4.0 * (x.len() + chunk.x.len()) as f64,
                "these averages",
                "give fewer query rows at a time",
            )?;
            for ((record, _), row) in chunk.records.iter().filter(|row| row.1).zip(chunk.x.rows()) {
                let label = queries.source.passed(record, at);
                if is_missing(&label) && !is_name(&label) {
                    unlabelled += 1;
                    continue;
                }
                groups.push(*numbers.entry(group_of(&label).to_bits()).or_insert_with(|| {
                    labels.push(vec![label]);
                    labels.len() - 1
                }));
                x.push_row(row).expect("the model's inputs");
            }
        }
        if unlabelled > 0 {
            console::warn(&format!("{unlabelled} query rows have no '{}', and are in no average", heading.0));
        }
        let found = columns(models, said, |model| model.predict_average_by(&x, &groups))?;
        let mut results = Results::new(output, vec![heading], &names)?;
        results.write(&labels, &found)?;
        results.finish()
    }

    /// A block's side along each of the model's inputs.
    fn sides(&self, model: &Posterior, rows: &Gridded) -> Result<Vec<f64>> {
        let given = match (self.block.flatten(), &rows.sides) {
            (Some(side), _) if !(side > 0.0 && side.is_finite()) => {
                refuse!("a block's side is {side}; give a positive length")
            }
            (Some(side), _) => {
                let (columns, places) = (map_columns(model)?, model.schema()?.places());
                if columns.iter().map(|&at| model.range_of(places[at].start)).all(|[low, high]| side > high - low) {
                    let unit = if model.sphere().is_some() { "degrees" } else { "the coordinates' unit" };
                    console::warn(&format!("a block of side {side} is wider than all the data; its side is in {unit}"));
                }
                columns.map(|at| (at, side)).into()
            }
            (None, Some(sides)) => Vec::from_iter(rows.varied.iter().copied().zip(sides.iter().copied())),
            (None, None) => refuse!(
                "these queries are no cells of an upright grid; give the side of a square block, as in --block=40"
            ),
        };
        let (places, mut sides) = (model.schema()?.places(), vec![0.0; model.inputs()]);
        given.into_iter().for_each(|(at, side)| sides[places[at].start] = side);
        Ok(sides)
    }
}
