//! `dualgp demo`: a fit under `--auto` with its picture, and the files that the tutorials use.

mod examples;

use std::path::{Path, PathBuf};

use clap::{Args as _, FromArgMatches};
use ndarray::Array1;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::examples::Example;
use crate::cli::options::DeviceArgs;
use crate::cli::output::Output;
use crate::cli::plot::{self, View};
use crate::cli::{console, report::print_pairs};
use crate::error::invalid;
use crate::text::short;
use crate::{Device, Gp, Posterior, Result};

const TEST_ROWS: usize = 1000;
const PICTURE: &str = "demo.png";

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the picture and the tutorials' data. Data files that exist are left as they are
    #[arg(short, long, value_name = "FOLDER", default_value = "dualgp-demo")]
    output: PathBuf,
    /// Houses to generate. By default 3000, or 200 on the reference device
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    rows: Option<u32>,
    #[command(flatten)]
    on: DeviceArgs,
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut output = Output::open(Some(path), &[])?;
    output.write(bytes)?;
    output.finish()
}

/// What `dualgp plot --effects` draws.
fn effects(model: &Posterior) -> Result<Vec<u8>> {
    let flags = View::augment_args(clap::Command::new("plot")).get_matches_from(["plot", "--effects"]);
    let view = View::from_arg_matches(&flags).expect("the flags are its own");
    plot::png(&plot::draw(model, None, &view)?.0)
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let device = self.on.device()?;
        let rows = self.rows.unwrap_or(if device == Device::Reference { 200 } else { 3000 }) as usize;
        let generator = &mut ChaCha8Rng::seed_from_u64(self.on.seed);
        let [train, test] = [rows, TEST_ROWS].map(|rows| examples::houses(generator, rows));
        console::note(&format!("fitting the prices of {rows} made-up houses, as `dualgp fit --auto` would"));

        let gp = Gp::default().with_auto(true).with_seed(self.on.seed).with_device(device);
        let model = gp.with_progress(console::progress).fit_table(&train.table(), "price")?;
        let model = model.with_unseen(crate::Unseen::Prior);
        let prices = Array1::from_iter(test.column("price").map(|cell| cell.parse().expect("a number")));
        let scores = model.predict(&model.encode(&test.table())?)?.scores(&prices)?;
        let score = |name: &str| scores.get(name).unwrap_or(f64::NAN);
        let mut pairs = model.summary(false)?;
        pairs.push((
            "test".into(),
            format!(
                "RMSE {} on {TEST_ROWS} new houses, whose prices have a std of {}; 95% intervals hold {:.1}% of them",
                short(score("rmse")),
                short(prices.std(0.0)),
                100.0 * score("coverage95")
            ),
        ));
        print_pairs(&pairs)?;

        // The fit is of use where no file can be written too.
        if let Err(error) = self.save(&model, [train, test]) {
            console::warn(&error.to_string());
        }
        Ok(())
    }

    fn save(&self, model: &Posterior, [train, test]: [Example; 2]) -> Result<()> {
        let folder = &self.output;
        std::fs::create_dir_all(folder)
            .map_err(|error| invalid!("cannot make {}: {error}; give another folder with -o", folder.display()))?;
        let houses = [("houses.csv", train.csv()), ("new_houses.csv", test.csv())];
        let mut kept = Vec::new();
        for (name, text) in houses.into_iter().chain(examples::others(self.on.seed)) {
            match std::fs::read(folder.join(name)) {
                Ok(present) => kept.extend((present != text.as_bytes()).then_some(name)),
                Err(_) => write(&folder.join(name), text.as_bytes())?,
            }
        }
        if !kept.is_empty() {
            console::note(&format!("kept your {}; delete a file to have it written anew", kept.join(", ")));
        }
        write(&folder.join(PICTURE), &effects(model)?)?;
        console::note(&format!(
            "{} shows what the model learned of each input. The tutorials' data is beside it",
            folder.join(PICTURE).display()
        ));
        Ok(())
    }
}
