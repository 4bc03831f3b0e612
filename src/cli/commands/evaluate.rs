//! `dualgp evaluate`.

use std::path::PathBuf;

use crate::solver::Options as SolverOptions;
use crate::{Result, Scores};

use crate::cli::console::{note_range, warn};
use crate::cli::input::{Observations, ReadArgs, TargetArgs};
use crate::cli::options::ModelArgs;
use crate::cli::report::print_scores;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Rows with known targets
    test: PathBuf,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
    /// Exact standard deviations, at the price of a solve for each row
    #[arg(long)]
    exact_std: bool,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    solver: SolverOptions,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let models = self.model.load_with(&self.solver)?;
        let first = &models.targets()[0];
        let data = Observations::of_model(&self.test, &self.targets, &self.read, &models)?;
        with_matrix!(&data.x, x => note_range(first, x))?;
        if models.several_classes().is_some() {
            let found = with_matrix!(&data.x, x => models.predict_probabilities(x))?;
            return print_scores(&models, vec![Scores::of_classes(&found, &data.y)], self.json);
        }
        let known = [data.noise.as_deref(), data.exposures.as_deref()];
        let (found, warnings) = with_matrix!(&data.x, x => models.evaluate_with((x, &data.y), known, self.exact_std))?;
        warnings.iter().for_each(|warning| warn(warning));
        print_scores(&models, found, self.json)
    }
}
