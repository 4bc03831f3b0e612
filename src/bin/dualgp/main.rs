//! The `dualgp` command line. It uses only the library's public API.

/// Returns an input error, which is exit code 2, with a formatted message.
macro_rules! refuse {
    ($($message:tt)+) => { return Err(dualgp::Error::InvalidInput(format!($($message)+))) };
}

mod commands;
mod console;
mod input;
mod options;
mod output;
mod plot;
mod summary;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{check, demo, devices, evaluate, fit, info, predict, sample, suggest, update};

/// Exact Gaussian-process regression on all the data, on any GPU or a tuned CPU path.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done, 2 bad arguments or input, 3 a solve missed its tolerance, 4 the device failed or is absent."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fit generated data, and print the device, the time and the error
    Demo(demo::Args),
    /// Fit a model to a table. Hyperparameters that are omitted are learned
    Fit(Box<fit::Args>),
    /// Write the mean, latent_std and observed_std of each query row
    Predict(predict::Args),
    /// Score a model on rows with known targets
    Evaluate(evaluate::Args),
    /// Write the values of posterior function samples at each query row
    Sample(sample::Args),
    /// Add observations to a model
    Update(update::Args),
    /// Choose the next batch of experiments by Thompson sampling
    Suggest(suggest::Args),
    /// Draw a model as SVG or PNG
    Plot(commands::plot::Args),
    /// Describe a model file
    Info(info::Args),
    /// List the devices at hand
    Devices(devices::Args),
    /// Compare every operation on a device with the reference, and print its throughput
    Check(check::Args),
}

fn main() -> ExitCode {
    // Without a desktop, Mesa's device-selection layer has nothing to do, and prints errors about that.
    if ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"].iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: no other thread has been started, so none can be reading the environment.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("off,dualgp=warn")).init();
    let outcome = match Cli::parse().command {
        Command::Demo(args) => args.run(),
        Command::Fit(args) => args.run(),
        Command::Predict(args) => args.run(),
        Command::Evaluate(args) => args.run(),
        Command::Sample(args) => args.run(),
        Command::Update(args) => args.run(),
        Command::Suggest(args) => args.run(),
        Command::Plot(args) => args.run(),
        Command::Info(args) => args.run(),
        Command::Devices(args) => args.run(),
        Command::Check(args) => args.run(),
    };
    console::conclude(&outcome)
}
