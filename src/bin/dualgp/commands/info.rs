//! `dualgp info`.

use std::path::PathBuf;

use dualgp::{Posterior, Result};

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
        crate::summary::print_model(&Posterior::load(&self.model)?, self.json)
    }
}
