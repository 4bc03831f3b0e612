//! What `fit` and `update` share: the model file, the checkpoint and the report.

use std::path::{Path, PathBuf};

use crate::cli::{console, maybe, report};
use crate::error::refuse;
use crate::solver::Options as SolverOptions;
use crate::{Error, Posterior, Posteriors, Result, Solver};

use crate::cli::output::Output;

#[derive(clap::Args)]
pub struct SavingArgs {
    /// The model file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Save the solve here at intervals and on Ctrl-C or SIGTERM. The same command then resumes it
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

impl SavingArgs {
    /// Refuses files that could not be written, or that are among the inputs.
    pub fn probe(&self, inputs: &[&Path]) -> Result<()> {
        if self
            .checkpoint
            .as_ref()
            .is_some_and(|path| std::path::absolute(path).ok() == std::path::absolute(&self.output).ok())
        {
            refuse!("the checkpoint and the model are the same file; give them different names");
        }
        self.checkpoint.iter().chain([&self.output]).try_for_each(|path| Output::probe(path, inputs))
    }

    /// A solver that returns its best result even if it does not converge. With a checkpoint, this also installs the
    /// signal handler that cancels the work.
    pub fn solver(&self, args: &SolverOptions) -> Solver {
        if self.checkpoint.is_some() {
            console::catch_signals();
        }
        maybe(Solver::from(args.clone()).with_best_effort(true), self.checkpoint.as_ref(), Solver::with_checkpoint)
    }

    /// Writes the model and prints its report. The checkpoint of an unfinished solve is kept.
    pub fn finish(&self, model: &Posteriors, solver: &SolverOptions) -> Result<()> {
        model.save(&self.output)?;
        if self.json { report::print_json(model) } else { report::print_model(model, false) }?;
        if let Some(report) = model.targets().iter().map(Posterior::report).find(|report| !solver.satisfied_by(report))
        {
            console::warn(&format!("the best model so far was written to {}", self.output.display()));
            return Err(Error::NotConverged(Box::new(report.clone())));
        }
        if let Some(path) = self.checkpoint.as_ref().filter(|path| path.is_file())
            && let Err(error) = std::fs::remove_file(path)
        {
            console::warn(&format!(
                "the checkpoint {} is no longer needed, but could not be deleted: {error}",
                path.display()
            ));
        }
        Ok(())
    }
}
