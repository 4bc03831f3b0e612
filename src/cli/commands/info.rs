//! `dualgp info`.

use std::path::PathBuf;

use crate::cli::report::{print_json, print_model};
use crate::{Posteriors, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A model file
    model: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let model = Posteriors::load(&self.model)?;
        if self.json { print_json(&model) } else { print_model(&model, true) }
    }
}
