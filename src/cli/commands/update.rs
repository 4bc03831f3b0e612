//! `dualgp update`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cli::maybe;
use crate::error::refuse;
use crate::solver::Options as SolverOptions;
use crate::table::Schema;
use crate::{Result, Update};

use super::saving::SavingArgs;
use crate::cli::input::{Observations, ReadArgs, TargetArgs};
use crate::cli::options::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The new observations
    new_rows: PathBuf,
    #[command(flatten)]
    saving: SavingArgs,
    /// Learn again, from all rows, the hyperparameters that the first fit learned
    #[arg(long)]
    relearn: bool,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    solver: SolverOptions,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let inputs: Vec<&Path> = [&*self.new_rows].into_iter().chain(self.targets.target_file.as_deref()).collect();
        self.saving.probe(&inputs)?;
        let models = self.model.load()?;
        let model = &models.targets()[0];
        let schema = model.schema()?;
        let data = Observations::for_update(&self.new_rows, &self.targets, &self.read, &models)?;
        if data.noise.is_none() && model.noise_variances().is_some() {
            let usual = schema.noise.as_ref().map_or(String::new(), |name| format!("add the column '{name}', or "));
            refuse!(
                "this model's rows have their own noise variances, and {} has none; {usual}name their column with --noise-variance-column",
                self.new_rows.display()
            );
        }
        let options = maybe(Update::new().with_relearn(self.relearn), data.noise, Update::with_noise_variances);
        let options = maybe(options, data.exposures, Update::with_exposures);
        let options = maybe(options, data.weights, Update::with_weights);
        let options = maybe(options, data.groups, Update::with_group_keys);
        let options =
            data.gradients.into_iter().fold(options, |options, (input, values)| options.with_gradient(input, values));
        let solver = self.saving.solver(&self.solver);
        let models = models.map(|model| model.with_solver(solver.clone()));
        let exposure = schema.exposure.clone().or(self.targets.exposure.clone());
        let noise = schema.noise.clone().or(self.targets.noise_variance_column.clone());
        let weights = schema.weights.clone().or(self.targets.weights.clone());
        let unseen = self.read.unseen.unwrap_or(schema.unseen);
        let schema = Arc::new(Schema { noise, exposure, weights, unseen, ..(*schema).clone() });
        let models = with_matrix!(&data.x, x => models.update_with(x, &data.y, &options))?;
        self.saving.finish(&models.map(|model| model.with_schema(schema.clone())), &self.solver)
    }
}
