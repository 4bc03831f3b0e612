//! `dualgp suggest`.

use std::path::{Path, PathBuf};

use crate::cli::{maybe, settings};
use crate::error::{refuse, require};
use crate::solver::Options as SolverOptions;
use crate::table::Cell;
use crate::table::cell::format_date;
use crate::{Posterior, Result, Thompson};
use clap::ArgGroup;
use ndarray::{Array2, Axis};

use crate::cli::input::{Queries, ReadArgs, Type};
use crate::cli::options::{ModelArgs, one_target};
use crate::cli::output::Output;
use crate::cli::results::Results;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("direction").required(true)), group(ArgGroup::new("space").required(true)))]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The number of experiments to choose
    #[arg(long, value_name = "Q")]
    batch: usize,
    /// Look for large values of the target
    #[arg(long, alias = "maximise", group = "direction")]
    maximize: bool,
    /// Look for small values of the target
    #[arg(long, alias = "minimise", group = "direction")]
    minimize: bool,
    /// Of several targets, the one to improve
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// An input's range; give one for each input. NAME=VALUE holds the input fixed
    #[arg(long, value_name = "NAME=LOW:HIGH", group = "space")]
    bound: Vec<String>,
    /// Choose among this file's rows, and print them whole
    #[arg(long, value_name = "FILE", group = "space")]
    candidates: Option<PathBuf>,
    /// Experiments that are under way, and are not to be chosen again
    #[arg(long, value_name = "FILE")]
    pending: Option<PathBuf>,
    /// Write here, and not to standard output: Parquet or a workbook if the name ends in .parquet or .xlsx, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Random points of the box that are screened for starts. By default 10000
    #[arg(long, value_name = "N", conflicts_with = "candidates")]
    screened_points: Option<usize>,
    /// Starts of gradient ascent on each sample. By default 8
    #[arg(long, value_name = "N", conflicts_with = "candidates")]
    starts: Option<usize>,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    solver: SolverOptions,
}

/// Headings and rows.
type Batch = (Vec<(String, Type)>, Vec<Vec<String>>);

impl Args {
    pub fn run(&self) -> Result<()> {
        let files = self.candidates.iter().chain(&self.pending).chain([&self.model.path]);
        let inputs: Vec<&Path> = files.map(PathBuf::as_path).collect();
        let output = Output::for_table(self.output.as_deref(), &inputs)?;
        let model = one_target(&self.model.load_with(&self.solver)?, self.target.as_slice())?;
        let thompson = if self.maximize { Thompson::maximize() } else { Thompson::minimize() };
        let thompson = thompson.with_batch_size(self.batch).with_seed(self.model.on.seed);
        let thompson = maybe(thompson, self.starts, Thompson::with_starts);
        let mut thompson = maybe(thompson, self.screened_points, Thompson::with_screened_points);
        if let Some(path) = &self.pending {
            let mut queries = Queries::open(path, &self.read, &model)?;
            let mut pending = Array2::zeros((0, model.inputs()));
            while let Some(chunk) = queries.next(0)? {
                pending.append(Axis(0), chunk.x.view()).expect("the model's inputs");
            }
            thompson = thompson.with_pending(&pending);
        }
        let (headings, rows) = match &self.candidates {
            Some(path) => self.among_candidates(&thompson, &model, path)?,
            None => self.in_box(&thompson, &model)?,
        };
        let mut results = Results::new(output, headings, &[])?;
        results.write(&rows, &Array2::zeros((rows.len(), 0)))?;
        results.finish()
    }

    fn among_candidates(&self, thompson: &Thompson, model: &Posterior, path: &Path) -> Result<Batch> {
        let mut queries = Queries::open(path, &self.read, model)?;
        let headings = queries.whole_headings()?;
        let mut screen = thompson.screen(model)?;
        while let Some(chunk) = queries.next(0)? {
            let complete: Vec<_> = chunk.records.iter().filter(|(_, complete)| *complete).collect();
            screen.push(&chunk.x, |row| complete[row].0.clone())?;
        }
        Ok((headings, screen.finish()?.iter().map(|record| queries.source.whole(record)).collect()))
    }

    fn in_box(&self, thompson: &Thompson, model: &Posterior) -> Result<Batch> {
        let schema = self.read.schema(model)?;
        if schema.counts {
            refuse!("this model compares fingerprints, so it has no box to search; give --candidates");
        }
        let mut bounds = settings::by_column(&schema, "--bound", &self.bound, |at, text| {
            let remedy =
                if schema.columns[at].levels().is_some() { ". To choose among levels, use --candidates" } else { "" };
            settings::range(&schema, at, text).map(|range| (range, text.to_owned())).map_err(|reason| reason + remedy)
        })?;
        for (at, column) in schema.columns.iter().enumerate() {
            let usual = column.when_absent.filter(|_| bounds.iter().all(|bound| bound.0 != at));
            bounds.extend(usual.map(|code| (at, ([code; 2], String::new()))));
        }
        bounds.sort_by_key(|bound| bound.0);
        let lacking =
            schema.names().into_iter().enumerate().filter(|(at, _)| bounds.iter().all(|bound| bound.0 != *at));
        let lacking: Vec<&str> = lacking.map(|(_, name)| name).collect();
        require!(
            lacking.is_empty(),
            "a bound is missing for {}; give --bound NAME=LOW:HIGH for each input, or NAME=VALUE to hold it fixed",
            lacking.join(", ")
        );
        let corners = schema
            .expand([0, 1].iter().flat_map(|&side| bounds.iter().map(move |(_, (range, _))| range[side])).collect())?;
        let batch = thompson.suggest(model, corners.columns().into_iter().map(|ends| ends[0]..=ends[1]))?;
        let text = |(at, &code): (usize, &f64)| match schema.columns[at].cell(code) {
            Cell::Date(days) => format_date(days),
            // A new level has no name but the one that was typed.
            Cell::Text(_) if schema.columns[at].levels().is_some_and(|levels| code as usize == levels.names.len()) => {
                bounds[at].1.1.clone()
            }
            cell => cell.text().into(),
        };
        let rows =
            schema.codes(&batch).rows().into_iter().map(|codes| codes.iter().enumerate().map(text).collect()).collect();
        Ok((schema.columns.iter().map(|column| (column.name.clone(), Type::of(column))).collect(), rows))
    }
}
