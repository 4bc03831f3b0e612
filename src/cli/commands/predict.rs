//! `dualgp predict`.

use crate::Result;
use crate::front::SolverOptions;
use ndarray::{Array2, Axis, s};

use super::query::QueryArgs;
use crate::cli::input::{GridArgs, ReadArgs};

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
    /// Add each summand's share of the mean, as mean_1, mean_2, …, and any trend as trend
    #[arg(long)]
    components: bool,
    #[command(flatten)]
    grid: GridArgs,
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
        let schema = model.schema()?;
        // Level codes come last, and have no gradient.
        let slopes = model.inputs() - schema.coding().levels;
        if self.gradient {
            names.extend(schema.input_names()[..slopes].iter().map(|name| format!("d_{name}")));
        }
        let trended = self.components && model.trend().is_some();
        if self.components {
            names.extend((1..=model.structure().summands().len()).map(|number| format!("mean_{number}")));
            names.extend(trended.then(|| "trend".into()));
        }
        self.query.tabulate(&model, (&self.grid, &self.read), &names, |x| {
            let columns = if spread {
                let prediction = if self.exact_std {
                    model.predict_exact(x)
                } else {
                    model.predict(x).map(crate::cli::console::checked)
                }?;
                vec![prediction.mean, prediction.latent_std, prediction.observed_std]
            } else {
                vec![model.predict_mean(x)?]
            };
            let mut results = Array2::from_shape_fn((x.nrows(), columns.len()), |(row, column)| columns[column][row]);
            if self.gradient {
                results
                    .append(Axis(1), model.predict_gradient(x)?.slice(s![.., ..slopes]))
                    .expect("one row for each query");
            }
            if self.components {
                results.append(Axis(1), model.predict_components(x)?.view()).expect("one row for each query");
            }
            if trended {
                results.push_column(model.predict_trend(x)?.view()).expect("one row for each query");
            }
            Ok(results)
        })
    }
}
