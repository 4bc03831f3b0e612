//! Series: the state-space solver beside celerite2, and forecasts beside AutoETS, Theta and Prophet.

mod forecasts;
mod solver;

use std::path::{Path, PathBuf};

use crate::{Common, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// One log likelihood of 100,000 rows
    Likelihood,
    /// Minutes with a daily and a weekly season
    Seasons,
    /// The time as the rows grow tenfold
    Growth,
    /// M1 and Tourism
    Competitions,
    /// peyton and vic_elec, from rolling origins
    Origins,
    /// A star's rotation
    Kepler,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_value = "likelihood,seasons,growth,competitions,origins,kepler")]
    parts: Vec<Part>,
    /// The folder of m1, tourism, peyton, vic_elec and kepler, each as .csv.gz
    #[arg(long)]
    files: Option<PathBuf>,
    /// The rows that the growth ends at
    #[arg(long, default_value_t = 10_000_000)]
    most_rows: usize,
}

/// These columns of a compressed table, by rows.
fn read(folder: &Path, name: &str, columns: &[&str]) -> Result<Vec<Vec<String>>> {
    crate::data::read_columns(&folder.join(format!("{name}.csv.gz")), columns)
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let files = || self.files.as_deref().ok_or("this part needs its data; give --files");
        self.parts.iter().try_for_each(|part| match part {
            Part::Likelihood => solver::likelihood(common),
            Part::Seasons => solver::seasons(common),
            Part::Growth => solver::growth(common, self.most_rows),
            Part::Competitions => forecasts::competitions(common, files()?),
            Part::Origins => forecasts::origins(common, files()?),
            Part::Kepler => solver::kepler(common, files()?),
        })
    }
}
