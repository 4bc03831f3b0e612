//! `dualgp predict`.

use dualgp::Result;
use dualgp::front::SolverOptions;
use dualgp::ndarray::{Array2, Axis};

use super::query::QueryArgs;
use crate::input::{ReadArgs, Schema};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: QueryArgs,
    /// Exact standard deviations, at the price of a solve for each query
    #[arg(long)]
    exact_std: bool,
    /// Only the mean, which is much quicker
    #[arg(long, conflicts_with = "exact_std")]
    mean_only: bool,
    /// Add the mean's gradient, as columns d_NAME
    #[arg(long)]
    gradient: bool,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    solver: SolverOptions,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let model = self.query.model.load()?.with_solver(self.solver.clone().into());
        let spread = self.exact_std || !(self.mean_only || model.samples().is_empty());
        let mut names: Vec<String> = ["mean", "latent_std", "observed_std"][..if spread { 3 } else { 1 }]
            .iter()
            .map(|&name| name.into())
            .collect();
        if self.gradient {
            names.extend(Schema::of(&model)?.input_names().iter().map(|name| format!("d_{name}")));
        }
        self.query.tabulate(&model, &self.read, &names, |x| {
            let columns = if spread {
                let prediction = if self.exact_std {
                    model.predict_exact(x)
                } else {
                    model.predict(x).map(crate::console::checked)
                }?;
                vec![prediction.mean, prediction.latent_std, prediction.observed_std]
            } else {
                vec![model.predict_mean(x)?]
            };
            let mut results = Array2::from_shape_fn((x.nrows(), columns.len()), |(row, column)| columns[column][row]);
            if self.gradient {
                results.append(Axis(1), model.predict_gradient(x)?.view()).expect("one row for each query");
            }
            Ok(results)
        })
    }
}
