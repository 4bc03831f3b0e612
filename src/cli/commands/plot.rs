//! `dualgp plot`.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::cli::console;
use crate::cli::input::{Matrix, Observations, ReadArgs, TargetArgs};
use crate::cli::options::{ModelArgs, one_target};
use crate::cli::output::Output;
use crate::cli::plot::{self, Measured, View};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Rows with known targets, to draw beside the model
    test: Option<PathBuf>,
    /// A file name that ends in .svg or .png
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let is_png = plot::is_png(&self.output)?;
        let inputs: Vec<&Path> = [&*self.model.path].into_iter().chain(self.test.as_deref()).collect();
        let mut output = Output::open(Some(&self.output), &inputs)?;
        let model = one_target(&self.model.load()?, &self.targets.target)?;
        let read = |path| Observations::of_model(path, &self.targets, &self.read, &model.clone().into());
        let test =
            self.test.as_deref().map(read).transpose()?.map(|Observations { x, y, noise, exposures, .. }| {
                let x = match x {
                    Matrix::Real(x) => x,
                    Matrix::Counts(x) => x.mapv(f64::from),
                };
                Measured { x, y: y.column(0).to_owned(), noise, exposures }
            });
        let model = crate::cli::maybe(model, self.read.unseen, crate::Posterior::with_unseen);
        let (svg, warnings) = plot::draw(&model, test, &self.view)?;
        warnings.iter().for_each(|warning| console::warn(warning));
        output.write(&if is_png { plot::png(&svg)? } else { svg.into_bytes() })?;
        output.finish()
    }
}
