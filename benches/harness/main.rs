//! The benchmark harness. Each suite writes JSON, a table and plots. docs/benchmarks.md has the method.

mod ablation;
mod campaigns;
mod child;
mod data;
mod emulators;
mod exact;
mod gauntlet;
mod gpu;
mod kernels;
mod learned;
mod maps;
mod page;
mod results;
mod scaling;
mod screen;
mod series;
mod small;
mod spatial;
mod table;
mod tables;
mod targets;
mod thompson;
mod throughput;
mod translate;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use dualgp::Device;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(clap::Args)]
struct Common {
    /// auto, gpu, gpu:N, cpu or reference
    #[arg(long, global = true, default_value = "auto")]
    device: Device,
    /// The folder for results
    #[arg(long, global = true, default_value = "target/benchmarks")]
    out: PathBuf,
    /// A Python that has the peers. Without it, only dualgp runs
    #[arg(long, global = true)]
    python: Option<PathBuf>,
    /// A folder in the layout of the uci_datasets repository. By default data is generated
    #[arg(long, global = true)]
    data: Option<PathBuf>,
    /// The sets of that folder to use. By default all
    #[arg(long, global = true, value_delimiter = ',')]
    sets: Vec<String>,
}

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    suite: Suite,
}

#[derive(Subcommand)]
enum Suite {
    /// Every suite of docs/benchmarks.md, whose tables it writes
    Page(page::Args),
    /// Throughput of the product, the feature projection and the update
    Throughput,
    /// One GPU against the project's targets, as a table to paste into a report
    Gpu(gpu::Args),
    /// Time until the mean is within 1% of exact
    Exact(exact::Args),
    /// Hard problems against their exact answers
    Gauntlet(gauntlet::Args),
    /// Models learned from problems of known truth, against that and against a constant
    Learned(learned::Args),
    /// Estimates of the log marginal likelihood against the exact one
    Evidence(learned::evidence::Args),
    /// The cost of one query and of a one-row update, and learning from few rows or many inputs
    Small(small::Args),
    /// RMSE, NLL and time, with given and with learned hyperparameters
    Table(table::Args),
    /// Real tables under `auto`, beside CatBoost
    Tables(tables::Args),
    /// Sums and products: their cost, and seasonal series
    Kernels(kernels::Args),
    /// The state-space solver beside celerite2, and forecasts beside AutoETS, Theta and Prophet
    Series(series::Args),
    /// Maps and time series beside GPBoost, and at millions of rows
    Spatial(spatial::Args),
    /// Block kriging, cloudy rasters beside GDAL, and stations by days
    Maps(maps::Args),
    /// Emulators and correlated targets, beside SMT, scikit-learn and GPyTorch
    Emulators(emulators::Args),
    /// Transforms, likelihoods and several targets: accuracy and cost
    Targets(targets::Args),
    /// The three comparisons of the SDD paper
    Ablation,
    /// Time and memory as n grows
    Scaling(scaling::Args),
    /// Parallel Thompson sampling over a box
    Thompson(thompson::Args),
    /// Whole campaigns beside Optuna, BoTorch and random search
    Campaigns(campaigns::Args),
    /// Thompson sampling over a library of fingerprints
    Screen(screen::Args),
    /// Write HLSL and SPIR-V beside each shader of a folder
    Translate(translate::Args),
    #[command(hide = true)]
    ExactChild(exact::Child),
    #[command(hide = true)]
    ScalingChild(scaling::Child),
    #[command(hide = true)]
    SpatialChild(spatial::Child),
    #[command(hide = true)]
    MapsChild(maps::Child),
}

fn main() -> std::process::ExitCode {
    if dualgp::cli::drivers_would_chatter() {
        // SAFETY: no other thread has been started, so none can be reading the environment.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    env_logger::init();
    let Cli { common, suite } = Cli::parse();
    let outcome = match suite {
        Suite::Page(args) => args.run(&common),
        Suite::Throughput => throughput::run(&common),
        Suite::Gpu(args) => args.run(&common),
        Suite::Exact(args) => args.run(&common),
        Suite::Gauntlet(args) => args.run(&common),
        Suite::Learned(args) => args.run(&common),
        Suite::Evidence(args) => args.run(&common),
        Suite::Small(args) => args.run(&common),
        Suite::Table(args) => args.run(&common),
        Suite::Tables(args) => args.run(&common),
        Suite::Kernels(args) => args.run(&common),
        Suite::Series(args) => args.run(&common),
        Suite::Spatial(args) => args.run(&common),
        Suite::SpatialChild(args) => args.run(&common),
        Suite::Maps(args) => args.run(&common),
        Suite::MapsChild(args) => args.run(&common),
        Suite::Emulators(args) => args.run(&common),
        Suite::Targets(args) => args.run(&common),
        Suite::Ablation => ablation::run(&common),
        Suite::Scaling(args) => args.run(&common),
        Suite::Thompson(args) => args.run(&common),
        Suite::Campaigns(args) => args.run(&common),
        Suite::Screen(args) => args.run(&common),
        Suite::Translate(args) => args.run(),
        Suite::ExactChild(args) => args.run(&common),
        Suite::ScalingChild(args) => args.run(&common),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            2.into()
        },
        |()| 0.into(),
    )
}
