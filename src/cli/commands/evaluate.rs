//! `dualgp evaluate`.

use std::path::PathBuf;

use crate::front::SolverOptions;
use crate::text::short;
use crate::{Posterior, Result};
use ndarray::{Array1, Zip};

use crate::cli::console::{checked, note_range};
use crate::cli::input::{Observations, ReadArgs, TargetArgs};
use crate::cli::options::ModelArgs;
use crate::cli::output;
use crate::cli::report::print_pairs;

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
        let errors = mean - &data.y;
        let average = |values: Array1<f64>| values.mean();
        let over_rows = |score: fn(f64, f64) -> f64| {
            std.as_ref()
                .and_then(|std| average(Zip::from(&errors).and(std).map_collect(|&error, &std| score(error, std))))
        };
        let squared = average(errors.pow2());
        let scores = [
            ("rmse", squared.map(f64::sqrt)),
            ("mae", average(errors.abs())),
            ("r2", squared.map(|squared| 1.0 - squared / data.y.var(0.0))),
            ("nll", over_rows(|error, std| 0.5 * (error / std).powi(2) + (std * std::f64::consts::TAU.sqrt()).ln())),
            ("coverage95", over_rows(|error, std| f64::from(error.abs() <= 1.959964 * std))),
        ]
        .map(|(name, score)| (name, score.filter(|score| score.is_finite())));
        if self.json {
            let fields = scores
                .iter()
                .map(|&(name, score)| (name.to_owned(), score.into()))
                .chain([("rows".into(), errors.len().into())]);
            return output::print(&serde_json::Value::Object(fields.collect()).to_string());
        }
        let lines = scores.map(|(name, score)| (name.to_owned(), score.map_or("undefined".into(), short)));
        print_pairs(&[&[("rows".into(), errors.len().to_string())], &lines[..]].concat())
    }
}
