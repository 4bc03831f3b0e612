//! `dualgp explain`.

use std::path::PathBuf;

use ndarray::Array2;

use crate::cli::input::Type;
use crate::cli::options::{ModelArgs, for_each_target, one_target};
use crate::cli::output::Output;
use crate::cli::results::Results;
use crate::cli::settings;
use crate::{Posteriors, Result, SobolIndex};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Of several targets, the one to explain. By default their average, or with --sobol each
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Give Sobol's first-order and total indices with their stds, for independent and uniform inputs
    #[arg(long)]
    sobol: bool,
    /// An input's range for --sobol, or NAME=VALUE to hold it. By default its training range, or all its levels
    #[arg(long, value_name = "NAME=LOW:HIGH", requires = "sobol")]
    bound: Vec<String>,
    /// Write here, and not to standard output: Parquet or a workbook if the name ends in .parquet or .xlsx, and otherwise CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let output = Output::for_table(self.output.as_deref(), &[&self.model.path])?;
        let models = self.model.load()?;
        if self.sobol {
            return self.write_indices(models, output);
        }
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

    fn write_indices(&self, models: Posteriors, output: Output) -> Result<()> {
        let models = if self.target.is_some() { one_target(&models, self.target.as_slice())?.into() } else { models };
        let found = sobol(&models, "--bound", &self.bound)?;
        let names =
            for_each_target(&models, |_| Ok(["first", "first_std", "total", "total_std"].map(String::from).into()))?;
        let entry = |(row, at): (usize, usize)| {
            let SobolIndex { first, first_std, total, total_std, .. } = found[at / 4][row];
            [first, first_std, total, total_std][at % 4]
        };
        let mut results = Results::new(output, vec![("input".into(), Type::Text)], &names)?;
        let inputs = Vec::from_iter(found[0].iter().map(|index| vec![index.input.clone()]));
        results.write(&inputs, &Array2::from_shape_fn((inputs.len(), names.len()), entry))?;
        results.finish()
    }
}

/// The Sobol indices within bounds that are written as `NAME=LOW:HIGH` or `NAME=VALUE`. `flag` names those in messages.
pub fn sobol(models: &Posteriors, flag: &str, bounds: &[String]) -> Result<Vec<Vec<SobolIndex>>> {
    let schema = models.targets()[0].schema()?;
    let bounds = settings::by_column(&schema, flag, bounds, |at, text| settings::range(&schema, at, text))?;
    models.sobol(bounds.into_iter().map(|(at, [low, high])| (&*schema.columns[at].name, low..=high)))
}
