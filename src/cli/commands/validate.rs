//! `dualgp validate`.

use std::path::PathBuf;

use ndarray::{Axis, stack};

use crate::Result;
use crate::cli::console;
use crate::cli::options::ModelArgs;
use crate::cli::output::Output;
use crate::cli::report::print_scores;
use crate::cli::results::Results;
use crate::front::{SolverOptions, validation_warning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Predict this many random folds, each from the others. By default each row is left out alone
    #[arg(long, value_name = "K")]
    folds: Option<usize>,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
    /// Write each training row's mean and observed_std here, as CSV or Parquet
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    solver: SolverOptions,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let path = self.output.as_deref();
        let output = path.map(|path| Output::open(Some(path), &[&self.model.path])).transpose()?;
        let model = self.model.load()?.with_solver(self.solver.clone().into());
        let found =
            self.folds.map_or_else(|| model.validate(), |folds| model.validate_folds(folds, self.model.on.seed))?;
        validation_warning(found.error).iter().for_each(|warning| console::warn(warning));
        if let Some(output) = output {
            let mut results = Results::new(output, path, Vec::new(), &["mean".into(), "observed_std".into()])?;
            results.write(&vec![Vec::new(); model.rows()], &stack![Axis(1), found.mean, found.observed_std])?;
            results.finish()?;
        }
        print_scores(&model.y(), &found.mean, Some(&found.observed_std), self.json)
    }
}
