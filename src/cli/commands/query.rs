//! What `predict` and `sample` share: one output row for each row of a query file or a grid.

use std::path::{Path, PathBuf};

use ndarray::{Array2, ArrayView1};

use crate::cli::console;
use crate::cli::input::{Chunk, GridArgs, Queries, ReadArgs, Type};
use crate::cli::options::ModelArgs;
use crate::cli::output::Output;
use crate::cli::results::Results;
use crate::error::refuse;
use crate::model::classes::likeliest;
use crate::solver::Options as SolverOptions;
use crate::{Posterior, Posteriors, Result};

/// The column of the likeliest class.
const CLASS: &str = "class";

#[derive(clap::Args)]
pub struct QueryArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The rows to evaluate. Columns are matched by name. - is standard input
    #[arg(required_unless_present = "grid")]
    query: Option<PathBuf>,
    /// Write here, and not to standard output: Parquet if the name ends in .parquet, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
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

    /// Streams the query through `compute`, which gives a column for each of `names`. If those are the probabilities of
    /// `classes`, a column of the likeliest comes before them.
    pub fn tabulate(
        &self,
        model: &Posterior,
        (grid, read): (&GridArgs, &ReadArgs),
        (names, classes): (&[String], &[String]),
        compute: impl Fn(&Chunk) -> Result<Array2<f64>>,
    ) -> Result<()> {
        let (mut queries, mut kept) = match &self.query {
            Some(path) => (Queries::open(path, read, model)?, Vec::new()),
            None => grid.queries(model, read)?,
        };
        if let Some(name) =
            model.schema()?.exposure.as_ref().filter(|_| queries.exposure_at.is_none() && model.exposures().is_some())
        {
            console::note(&format!("the query has no '{name}', so counts are for an exposure of 1"));
        }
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
        let inputs: Vec<&Path> = [&*self.model.path].into_iter().chain(self.query.as_deref()).collect();
        let mut results = Results::new(Output::open(self.output.as_deref(), &inputs)?, headings, names)?;
        while let Some(chunk) = queries.next(names.len())? {
            console::note_range(model, &chunk.x)?;
            let mut numbers = Array2::from_elem((chunk.records.len(), names.len()), f64::NAN);
            let complete = numbers.rows_mut().into_iter().zip(&chunk.records).filter(|(_, (_, complete))| *complete);
            complete.zip(compute(&chunk)?.rows()).for_each(|((mut row, _), found)| row.assign(&found));
            let passed = |((record, complete), found): (&(_, bool), ArrayView1<'_, f64>)| {
                let class =
                    classes.first().map(|_| if *complete { classes[likeliest(&found)].clone() } else { String::new() });
                kept.iter().map(|&at| queries.source.passed(record, at)).chain(class).collect()
            };
            results.write(&chunk.records.iter().zip(numbers.rows()).map(passed).collect::<Vec<_>>(), &numbers)?;
        }
        results.finish()
    }
}
