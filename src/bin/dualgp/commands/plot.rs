//! `dualgp plot`.

use std::path::{Path, PathBuf};

use dualgp::Result;

use crate::input::{Kind, Observations, ReadArgs, Schema, TargetArgs};
use crate::options::ModelArgs;
use crate::output::Output;
use crate::plot::{self, Subject};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Rows with known targets, to draw beside the model
    test: Option<PathBuf>,
    /// A file name that ends in .svg or .png
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Draw predicted against actual, calibration and relevance, also for one or two inputs
    #[arg(long)]
    diagnostics: bool,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let extension = self.output.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let Some(extension @ ("svg" | "png")) = extension.as_deref() else {
            refuse!("{} does not end in .svg or .png; choose one of them", self.output.display());
        };
        let inputs: Vec<&Path> = [&*self.model.path].into_iter().chain(self.test.as_deref()).collect();
        let mut output = Output::open(Some(&self.output), &inputs)?;
        let model = self.model.load()?;
        let test = self
            .test
            .as_deref()
            .map(|path| Observations::of_model(path, &self.targets, &self.read, &model))
            .transpose()?;
        let subject =
            Subject { schema: Schema::of(&model)?, target: model.target_name().unwrap_or("y").into(), model, test };
        let continuous = !subject.schema.counts
            && subject.schema.columns.iter().all(|column| !matches!(column.kind, Kind::Categories(_)));
        let svg = match subject.model.inputs() {
            1 if continuous && !self.diagnostics => plot::curve(&subject),
            2 if continuous && !self.diagnostics => plot::maps(&subject),
            _ => plot::diagnostics(&subject),
        }?;
        output.write(&if extension == "png" { plot::png(&svg)? } else { svg.into_bytes() })?;
        output.finish()
    }
}
