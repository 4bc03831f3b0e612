//! `dualgp plot`.

use std::path::{Path, PathBuf};

use crate::cli::console;
use crate::cli::input::{Matrix, Observations, ReadArgs, TargetArgs};
use crate::cli::options::{ModelArgs, one_target};
use crate::cli::output::Output;
use crate::cli::plot::{self, Measured, View};
use crate::{Posteriors, Result};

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
        let models = self.model.load()?;
        let models =
            crate::cli::maybe(models, self.read.unseen, |models, unseen| models.map(|one| one.with_unseen(unseen)));
        let read = |models: &Posteriors, targets: &TargetArgs| {
            self.test.as_deref().map(|path| Observations::of_model(path, targets, &self.read, models)).transpose()
        };
        let real = |x: Matrix| match x {
            Matrix::Real(x) => x,
            Matrix::Counts(x) => x.mapv(f64::from),
        };
        let classes = models.several_classes();
        let (svg, warnings) = match (&classes, &self.targets.target[..]) {
            (Some(classes), names) if names.iter().all(|name| *name == classes.target) => {
                let test = read(&models, &self.targets)?.map(|test| (real(test.x), test.y));
                (plot::draw_classes(&models, test, &self.view)?, Vec::new())
            }
            (_, names) => {
                let model = one_target(&models, names)?;
                // A class has no column of its own in the test file.
                let (test, column) = match classes {
                    Some(_) => {
                        let column =
                            models.targets().iter().take_while(|other| other.target_name() != model.target_name());
                        (read(&models, &TargetArgs { target: Vec::new(), ..self.targets.clone() })?, column.count())
                    }
                    None => (read(&model.clone().into(), &self.targets)?, 0),
                };
                let measured = |Observations { x, y, noise, exposures, .. }| Measured {
                    x: real(x),
                    y: y.column(column).to_owned(),
                    noise,
                    exposures,
                };
                plot::draw(&model, test.map(measured), &self.view)?
            }
        };
        warnings.iter().for_each(|warning| console::warn(warning));
        output.write(&if is_png { plot::png(&svg)? } else { svg.into_bytes() })?;
        output.finish()
    }
}
