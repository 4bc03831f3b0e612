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
    /// Simulate measurements: add the noise, or draw classes and counts
    #[arg(long)]
    observed: bool,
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
        let rows = (self.query.open(first, &self.grid, &self.read)?, &self.grid);
        // Each chunk of rows has a noise of its own.
        let mut noise_seed = seed;
        self.query.tabulate(first, rows, (&names, &[]), |chunk| {
            let exposures = chunk.exposures.as_deref().filter(|_| first.exposures().is_some());
            let mut results = Array2::zeros((chunk.x.nrows(), 0));
            for samples in &all {
                let values = if self.observed {
                    samples.observed_with(&chunk.x, exposures, noise_seed)
                } else {
                    samples.evaluate(&chunk.x)
                };
                results.append(Axis(1), values?.view()).expect("one row for each query");
            }
            noise_seed = crate::random::mix(noise_seed, 1);
            if let Some(exposures) = exposures.filter(|_| !self.observed) {
                results *= &ndarray::aview1(exposures).insert_axis(Axis(1));
            }
            Ok(results)
        })
    }
}
