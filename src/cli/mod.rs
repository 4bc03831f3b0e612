//! The `dualgp` command line. It is public only for the binary and the Python package, and is not stable API.

/// Evaluates `$body` with `$x` as the [`input::Matrix`], whatever its type.
macro_rules! with_matrix {
    ($matrix:expr, $x:ident => $body:expr) => {
        match $matrix {
            crate::cli::input::Matrix::Real($x) => $body,
            crate::cli::input::Matrix::Counts($x) => $body,
        }
    };
}

mod append;
pub mod campaign;
mod commands;
mod console;
mod help;
mod input;
pub mod json;
mod options;
pub use commands::explain::sobol;
pub use options::maybe;
mod output;
pub mod plot;
mod raster;
mod report;
mod results;
mod settings;
mod workbook;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{check, demo, devices, evaluate, explain, fit, info, predict, sample, suggest, update, validate};

/// Predictions with error bars, by exact Gaussian-process regression on any CPU or GPU.
#[derive(Parser)]
#[command(
    name = "dualgp",
    bin_name = "dualgp",
    version,
    max_term_width = 120,
    after_help = "New here? Run `dualgp demo`, and then `dualgp fit -h`.\n\nExit codes: 0 done, 2 bad arguments or input, 3 the result is less accurate than it should be, 4 the device failed or is absent."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fit a made-up table, draw the model, and write the tutorials' data
    Demo(demo::Args),
    /// Learn to predict a column of a table from the others
    #[command(after_help = "Example: dualgp fit houses.csv --target price --auto -o houses.dgp")]
    Fit(Box<fit::Args>),
    /// Predict new rows or a grid, with error bars
    Predict(predict::Args),
    /// Score a model on rows with known targets
    Evaluate(evaluate::Args),
    /// Score a model with no test file, by cross-validation
    Validate(validate::Args),
    /// Say how much each input matters
    Explain(explain::Args),
    /// Draw random functions that agree with the data, and write their values
    Sample(sample::Args),
    /// Add observations to a model
    Update(update::Args),
    /// Forecast one series or thousands, with nothing to tune
    Forecast(commands::forecast::Args),
    /// Choose a campaign's next experiments, from a space file and a table of results
    Next(commands::campaign::Next),
    /// Show a campaign's best experiments, observed and predicted
    Best(commands::campaign::Best),
    /// Choose large batches from a model of your own, by Thompson sampling. Try next first
    Suggest(suggest::Args),
    /// Draw a model as SVG or PNG
    Plot(commands::plot::Args),
    /// Describe a model file
    Info(info::Args),
    /// List the devices at hand
    Devices(devices::Args),
    /// Test that a GPU computes correctly, and print its speed
    Check(check::Args),
}

/// Whether Mesa's layer for choosing a device would print errors, as it does without a desktop. It then has nothing
/// to do, and the variable `NODEVICE_SELECT` turns it off.
pub fn drivers_would_chatter() -> bool {
    let has_desktop =
        std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|folder| std::path::Path::new(&folder).is_absolute());
    cfg!(target_os = "linux")
        && !has_desktop
        && ["MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().all(|name| std::env::var_os(name).is_none())
}

/// Runs the command with these arguments, of which the first is the program's name, and gives its exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    crate::note::FrontEnd::CommandLine.enter();
    console::start();
    let matches = help::shortened(Cli::command()).get_matches_from(arguments);
    let outcome = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Demo(args) => args.run(),
        Command::Fit(args) => args.run(),
        Command::Predict(args) => args.run(),
        Command::Evaluate(args) => args.run(),
        Command::Validate(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Sample(args) => args.run(),
        Command::Update(args) => args.run(),
        Command::Forecast(args) => args.run(),
        Command::Next(args) => args.run(),
        Command::Best(args) => args.run(),
        Command::Suggest(args) => args.run(),
        Command::Plot(args) => args.run(),
        Command::Info(args) => args.run(),
        Command::Devices(args) => args.run(),
        Command::Check(args) => args.run(),
    };
    console::conclude(&outcome)
}
