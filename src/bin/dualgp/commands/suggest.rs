//! `dualgp suggest`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::ArgGroup;
use dualgp::front::{SolverOptions, maybe};
use dualgp::ndarray::{Array2, Axis};
use dualgp::{Error, Posterior, Result, Thompson};

use crate::input::{Column, Kind, Queries, ReadArgs, Schema, find, format_date};
use crate::options::ModelArgs;
use crate::output::{Output, number};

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
    /// An input's range; give one for each input. NAME=VALUE holds the input fixed
    #[arg(long, value_name = "NAME=LOW:HIGH", group = "space")]
    bound: Vec<String>,
    /// Choose among this file's rows, and print them whole
    #[arg(long, value_name = "FILE", group = "space")]
    candidates: Option<PathBuf>,
    /// Experiments that are under way, and are not to be chosen again
    #[arg(long, value_name = "FILE")]
    pending: Option<PathBuf>,
    /// Write here, and not to standard output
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

impl Args {
    pub fn run(&self) -> Result<()> {
        let inputs: Vec<&Path> = [Some(&*self.model.path), self.candidates.as_deref(), self.pending.as_deref()]
            .into_iter()
            .flatten()
            .collect();
        let mut output = Output::open(self.output.as_deref(), &inputs)?;
        let model = self.model.load()?.with_solver(self.solver.clone().into());
        let thompson = if self.maximize { Thompson::maximize() } else { Thompson::minimize() };
        let thompson = maybe(
            thompson.with_batch_size(self.batch).with_seed(self.model.on.seed),
            self.starts,
            Thompson::with_starts,
        );
        let mut thompson = maybe(thompson, self.screened_points, Thompson::with_screened_points);
        if let Some(path) = &self.pending {
            let mut queries = Queries::open(path, &self.read, &model)?;
            let mut pending = Array2::zeros((0, model.inputs()));
            while let Some(chunk) = queries.next(0)? {
                pending.append(Axis(0), chunk.x.view()).expect("the model's inputs");
            }
            thompson = thompson.with_pending(&pending);
        }
        output.rows(match &self.candidates {
            Some(path) => self.among_candidates(&thompson, &model, path)?,
            None => self.in_box(&thompson, &model)?,
        })?;
        output.finish()
    }

    fn among_candidates(&self, thompson: &Thompson, model: &Posterior, path: &Path) -> Result<Vec<Vec<String>>> {
        let mut queries = Queries::open(path, &self.read, model)?;
        let mut screen = thompson.screen(model)?;
        while let Some(chunk) = queries.next(0)? {
            let complete: Vec<_> = chunk.records.iter().filter(|(_, complete)| *complete).collect();
            screen.push(&chunk.x, |row| complete[row].0.clone())?;
        }
        Ok([queries.source.whole_names()]
            .into_iter()
            .chain(screen.finish()?.iter().map(|record| queries.source.whole(record)))
            .collect())
    }

    fn in_box(&self, thompson: &Thompson, model: &Posterior) -> Result<Vec<Vec<String>>> {
        let mut schema = Schema::of(model)?;
        if schema.counts {
            refuse!("this model compares fingerprints, so it has no box to search; give --candidates");
        }
        let names: Vec<String> = schema.names().into_iter().map(String::from).collect();
        let mut ranges = vec![None; names.len()];
        for bound in &self.bound {
            let fault = |reason: String| Error::InvalidInput(format!("--bound {bound}: {reason}"));
            let (name, range) = bound.rsplit_once('=').ok_or_else(|| fault("write it as NAME=LOW:HIGH".into()))?;
            let at = find(&names, name).map_err(fault)?;
            if ranges[at].replace(parse_range(&mut schema.columns[at], range).map_err(fault)?).is_some() {
                return Err(fault("that input has a bound already; give one".into()));
            }
        }
        let missing: Vec<&str> =
            names.iter().zip(&ranges).filter(|(_, range)| range.is_none()).map(|(name, _)| &**name).collect();
        if !missing.is_empty() {
            refuse!(
                "a bound is missing for {}; give --bound NAME=LOW:HIGH for each input, or NAME=VALUE to hold it fixed",
                missing.join(", ")
            );
        }
        let (low, high): (Vec<f64>, Vec<f64>) = ranges.into_iter().flatten().map(RangeInclusive::into_inner).unzip();
        let batch =
            thompson.suggest(model, schema.expand(&low).zip(schema.expand(&high)).map(|(low, high)| low..=high))?;

        let row = |inputs: dualgp::ndarray::ArrayView1<'_, f64>| {
            let mut next = 0;
            let cell = |(column, &code): (&Column, &f64)| {
                let value = inputs[next];
                next += column.width();
                match &column.kind {
                    Kind::Categories(names) => names[code as usize].clone(),
                    Kind::Date => format_date(value),
                    _ => number(value),
                }
            };
            schema.columns.iter().zip(&low).map(cell).collect()
        };
        Ok([names].into_iter().chain(batch.rows().into_iter().map(row)).collect())
    }
}

/// The codes of `LOW:HIGH` or `VALUE`. A timestamp has colons of its own, so each is tried.
fn parse_range(column: &mut Column, text: &str) -> Result<RangeInclusive<f64>, String> {
    if let Kind::Categories(_) = column.kind {
        let code = column.code(text.trim(), false).ok().flatten();
        return code.map(|code| code..=code).ok_or_else(|| "a column of categories must be held at one that the model knows; to choose among them, use --candidates".into());
    }
    if text.contains(',') && !text.contains(':') {
        return Err("a comma could part two bounds or be a decimal mark; write LOW:HIGH, or use a decimal point".into());
    }
    let mut end = |text: &str| column.code(text.trim(), false).ok().flatten();
    let mut splits = text.match_indices(':').map(|(at, _)| (&text[..at], &text[at + 1..])).chain([(text, text)]);
    match splits.find_map(|(low, high)| Some(end(low)?..=end(high)?)) {
        Some(range) if range.is_empty() => Err("the bounds are reversed; put the lower one first".into()),
        Some(range) => Ok(range),
        None => Err("write two finite values of that input as LOW:HIGH, or one to hold it fixed".into()),
    }
}
