//! `dualgp evaluate`.

use std::path::PathBuf;

use crate::front::SolverOptions;
use crate::{Posterior, Result};
use ndarray::Array1;

use crate::cli::console::{checked, note_range};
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

/// The mean at each row, and the standard deviation of its measurement if the model has one.
/// A row's own noise variance counts where it is given.
fn predict(model: &Posterior, data: &Observations, exact: bool) -> Result<(Array1<f64>, Option<Array1<f64>>)> {
    if model.samples().is_empty() && !exact {
        return Ok((with_matrix!(&data.x, x => model.predict_mean(x))?, None));
    }
    let prediction =
        with_matrix!(&data.x, x => if exact { model.predict_exact(x) } else { model.predict(x).map(checked) })?;
    let own = data
        .noise
        .as_ref()
        .map(|noise| prediction.latent_std.iter().zip(noise).map(|(std, noise)| std.hypot(noise.sqrt())).collect());
    Ok((prediction.mean, Some(own.unwrap_or(prediction.observed_std))))
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let model = self.model.load()?.with_solver(self.solver.clone().into());
        let data = Observations::of_model(&self.test, &self.targets, &self.read, &model)?;
        with_matrix!(&data.x, x => note_range(&model, x))?;
        let (mean, std) = predict(&model, &data, self.exact_std)?;
        print_scores(&data.y, &mean, std.as_deref(), self.json)
    }
}
