//! `dualgp explain`.

use std::path::PathBuf;

use ndarray::Array2;

use crate::Result;
use crate::cli::input::Type;
use crate::cli::options::{ModelArgs, one_target};
use crate::cli::output::Output;
use crate::cli::results::Results;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Of several targets, the one to explain. By default their average
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Write here, and not to standard output: Parquet if the name ends in .parquet, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let output = Output::for_table(self.output.as_deref(), &[&self.model.path])?;
        let models = self.model.load()?;
        let mut found = match self.target.as_slice() {
            [] => models.explain()?,
            name => one_target(&models, name)?.explain()?,
        };
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut results = Results::new(output, vec![("input".into(), Type::Text)], &["importance".into()])?;
        let names = Vec::from_iter(found.iter().map(|(name, _)| vec![name.clone()]));
        results.write(&names, &Array2::from_shape_fn((found.len(), 1), |(row, _)| found[row].1))?;
        results.finish()
    }
}
