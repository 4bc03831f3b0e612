//! `dualgp predict`.

use crate::error::refuse;
use crate::solver::Options as SolverOptions;
use crate::{Posterior, Prediction, Result};
use ndarray::{Array2, Axis, s};

use super::averages::AverageArgs;
use super::query::QueryArgs;
use crate::cli::console::checked;
use crate::cli::input::{Chunk, GridArgs, ReadArgs};
use crate::cli::options::for_each_target;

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
    /// Add these quantiles of a new measurement, as columns q_P
    #[arg(long, value_name = "P,P", value_delimiter = ',', value_parser = probability, conflicts_with = "mean_only")]
    quantiles: Vec<f64>,
    /// Add the chance that a new measurement is above each of these values, as columns p_above_T
    #[arg(long, value_name = "T,T", value_delimiter = ',', allow_hyphen_values = true, conflicts_with = "mean_only")]
    exceed: Vec<f64>,
    /// Add the mean's gradient, as columns d_NAME
    #[arg(long)]
    gradient: bool,
    /// Add the gradient of the exact latent_std, as columns d_std_NAME
    #[arg(long)]
    std_gradient: bool,
    /// Add each summand's share of the mean, as mean_1, mean_2, …, and any trend as trend
    #[arg(long)]
    components: bool,
    #[command(flatten)]
    averages: AverageArgs,
    #[command(flatten)]
    grid: GridArgs,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    solver: SolverOptions,
}

pub(super) fn probability(text: &str) -> Result<f64, &'static str> {
    let value = text.trim().parse().ok().filter(|&value| value > 0.0 && value < 1.0);
    value.ok_or("give probabilities strictly between 0 and 1, such as 0.05,0.95")
}

/// The number of inputs that have a gradient. Level codes come last, and have none.
fn derivatives(model: &Posterior) -> Result<usize> {
    Ok(model.inputs() - model.schema()?.coding().levels)
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let models = self.query.load(&self.solver)?;
        let first = &models.targets()[0];
        let is_linear = models.targets().iter().all(|model| model.is_linear());
        if (self.gradient || self.std_gradient || self.components) && !is_linear {
            refuse!(
                "this model's target is transformed, a class or a count, so it has gradients and components only on its latent scale; add --latent"
            );
        }
        let rows = (self.query.open(first, &self.grid, &self.read)?, &self.grid);
        if self.averages.are_asked_for() {
            return self.averages.run(&models, &self.query, rows);
        }
        let needs_spread = self.exact_std || !self.quantiles.is_empty() || !self.exceed.is_empty();
        if let Some(classes) = models.several_classes() {
            if needs_spread {
                refuse!("a class has probabilities, and no quantiles or stds; omit that option, or add --latent");
            }
            let classes = &classes.names.names;
            let names = Vec::from_iter(classes.iter().map(|class| format!("p_{class}")));
            let compute = |chunk: &Chunk| models.predict_probabilities(&chunk.x);
            return self.query.tabulate(first, rows, (&names, classes), compute);
        }
        let spread = needs_spread
            || !(self.mean_only || (first.samples().is_empty() && first.functions().system.sequence.get().is_none()));
        let names = for_each_target(&models, |model| self.names(model, spread))?;
        self.query.tabulate(first, rows, (&names, &[]), |chunk| {
            let mut predictions =
                if spread || !is_linear { models.predict_with(&chunk.x, self.exact_std)? } else { Vec::new() }
                    .into_iter();
            let mut results = Array2::zeros((chunk.x.nrows(), 0));
            for model in models.targets() {
                self.add(&mut results, model, chunk, predictions.next(), spread)?;
            }
            Ok(results)
        })
    }

    fn names(&self, model: &Posterior, spread: bool) -> Result<Vec<String>> {
        let mut names: Vec<String> = vec!["mean".into()];
        if spread {
            names.extend(["latent_std".into(), "observed_std".into()]);
        }
        names.extend(self.quantiles.iter().map(|probability| format!("q_{probability}")));
        names.extend(self.exceed.iter().map(|&threshold| format!("p_above_{}", crate::text::exact(threshold))));
        if self.gradient {
            names.extend(model.schema()?.input_names()[..derivatives(model)?].iter().map(|name| format!("d_{name}")));
        }
        if self.std_gradient {
            names.extend(
                model.schema()?.input_names()[..derivatives(model)?].iter().map(|name| format!("d_std_{name}")),
            );
        }
        if self.components {
            names.extend((1..=model.structure().summands().len()).map(|number| format!("mean_{number}")));
            names.extend(model.trend().map(|_| "trend".into()));
        }
        Ok(names)
    }

    /// Appends one target's columns.
    fn add(
        &self,
        results: &mut Array2<f64>,
        model: &Posterior,
        chunk: &Chunk,
        prediction: Option<Prediction>,
        spread: bool,
    ) -> Result<()> {
        let x = &chunk.x;
        let prediction = match (prediction, chunk.exposures.as_ref().filter(|_| model.exposures().is_some())) {
            (Some(prediction), Some(exposures)) => Some(prediction.with_exposures(exposures)?),
            (prediction, _) => prediction,
        };
        let columns = match prediction {
            Some(prediction) if spread => {
                let quantiles = self.quantiles.iter().map(|&probability| prediction.quantile(probability));
                let chances = self.exceed.iter().map(|&threshold| prediction.exceedance(threshold));
                let further: Vec<_> = quantiles.chain(chances).collect::<Result<_>>()?;
                let prediction = checked(prediction);
                [vec![prediction.mean, prediction.latent_std, prediction.observed_std], further].concat()
            }
            Some(prediction) => vec![checked(prediction).mean],
            None => vec![model.predict_mean(x)?],
        };
        let mut parts: Vec<_> = columns.into_iter().map(|column| column.insert_axis(Axis(1))).collect();
        if self.gradient {
            parts.push(model.predict_gradient(x)?.slice_move(s![.., ..derivatives(model)?]));
        }
        if self.std_gradient {
            parts.push(model.predict_std_gradient(x)?.slice_move(s![.., ..derivatives(model)?]));
        }
        if self.components {
            parts.push(model.predict_components(x)?);
            parts.extend(
                model.trend().map(|_| model.predict_trend(x)).transpose()?.map(|level| level.insert_axis(Axis(1))),
            );
        }
        parts.iter().for_each(|part| results.append(Axis(1), part.view()).expect("one row for each query"));
        Ok(())
    }
}
