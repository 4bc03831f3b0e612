//! `dualgp sample`.

use crate::Result;
use crate::front::SolverOptions;

use super::query::QueryArgs;
use crate::cli::input::{GridArgs, ReadArgs};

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
        let model = self.query.model.load()?.with_solver(self.solver.clone().into());
        let seed = self.query.model.on.seed;
        let samples = match self.samples {
            Some(count) => model.draw_samples(count, seed)?,
            None if model.samples().is_empty() => refuse!("this model kept no samples; draw some with --samples S"),
            None if seed != 0 => model.draw_samples(model.samples().len(), seed)?,
            None => model.samples(),
        };
        let names: Vec<String> = (1..=samples.len()).map(|number| format!("sample_{number}")).collect();
        self.query.tabulate(&model, (&self.grid, &self.read), &names, |x| samples.evaluate(x))
    }
}
