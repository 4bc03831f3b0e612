//! `dualgp sample`.

use ndarray::{Array2, Axis};

use crate::error::refuse;
use crate::solver::Options as SolverOptions;
use crate::{Posterior, Result};

use super::query::QueryArgs;
use crate::cli::input::{GridArgs, ReadArgs};
use crate::cli::options::for_each_target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    query: QueryArgs,
    /// Draw this many new samples from --seed. Without this, seed 0 gives the model's own
    #[arg(long, value_name = "S")]
    samples: Option<usize>,
    #[command(flatten)]
    grid: GridArgs,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    solver: SolverOptions,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let models = self.query.load(&self.solver)?;
        let seed = self.query.model.on.seed;
        let draw = |model: &Posterior| match self.samples {
            Some(count) => model.draw_samples(count, seed),
            None if model.samples().is_empty() => refuse!("this model kept no samples; draw some with --samples S"),
            None if seed != 0 => model.draw_samples(model.samples().len(), seed),
            None => Ok(model.samples()),
        };
        let all: Vec<_> = models.targets().iter().map(draw).collect::<Result<_>>()?;
        let count = |model: &Posterior| self.samples.unwrap_or(model.samples().len());
        let names = for_each_target(&models, |model| {
            Ok((1..=count(model)).map(|number| format!("sample_{number}")).collect())
        })?;
        let first = &models.targets()[0];
        self.query.tabulate(first, (&self.grid, &self.read), (&names, &[]), |chunk| {
            let mut results = Array2::zeros((chunk.x.nrows(), 0));
            for samples in &all {
                results.append(Axis(1), samples.evaluate(&chunk.x)?.view()).expect("one row for each query");
            }
            if let Some(exposures) = chunk.exposures.as_ref().filter(|_| first.exposures().is_some()) {
                results *= &ndarray::aview1(exposures).insert_axis(Axis(1));
            }
            Ok(results)
        })
    }
}
