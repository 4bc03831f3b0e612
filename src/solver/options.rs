//! The options of a solve, defined once for Rust, the command line and Python.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use crate::choice::named;
use crate::error::{Error, Result, require};
use crate::limits;
use crate::report::{Precision, Report, Stop};

named! {
    #[derive(Default)]
    Algorithm, "solver" {
        #[default]
        Auto = "auto",
        Block = "block",
        Sdd = "sdd",
        Cg = "cg",
        Cholesky = "cholesky",
        Tree = "tree",
        Kronecker = "kronecker",
        StateSpace = "state-space"
    }
}

impl Algorithm {
    pub fn usual_budget(self) -> f64 {
        match self {
            Self::Auto | Self::Block | Self::Cholesky | Self::StateSpace => 300.0,
            Self::Sdd => f64::INFINITY,
            Self::Cg | Self::Tree | Self::Kronecker => 1000.0,
        }
    }
}

/// The options of a solve, which the command line takes as flags and Python as a dictionary.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None, next_help_heading = "Solver"))]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// auto, block, sdd, cg, tree, kronecker, state-space or cholesky
    #[cfg_attr(feature = "cli", arg(long = "solver", value_name = "SOLVER", default_value = "auto"))]
    #[serde(rename = "solver", deserialize_with = "parsed")]
    pub(crate) algorithm: Algorithm,
    /// Stop at this relative residual. By default, stop when predictions are within 1% of exact
    #[cfg_attr(feature = "cli", arg(long, value_name = "T", allow_hyphen_values = true))]
    pub(crate) tolerance: Option<f64>,
    /// Stop after about this many passes. A pass is one product with the kernel matrix
    #[cfg_attr(feature = "cli", arg(long, value_name = "P", allow_hyphen_values = true))]
    pub(crate) max_passes: Option<f64>,
    /// Run exactly this many passes and check nothing, to time a pass
    #[cfg_attr(feature = "cli", arg(long, value_name = "P"))]
    pub(crate) fixed_passes: Option<usize>,
    /// Stop after about this long: seconds, or a span such as 90s, 10m or 2h
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME", value_parser = seconds, allow_hyphen_values = true))]
    pub(crate) max_time: Option<f64>,
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub(crate) best_effort: bool,
    /// Keep to f32 or f64. By default f32 is used for as long as it is accurate enough
    #[cfg_attr(feature = "cli", arg(long, value_parser = precision))]
    pub(crate) precision: Option<Precision>,
    // Only the commands that write a model have this flag.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub(crate) checkpoint: Option<PathBuf>,
    /// Rows in each block, before pruning, or in each of SDD's batches
    #[cfg_attr(feature = "cli", arg(long, value_name = "B"))]
    pub(crate) batch_size: Option<usize>,
    /// SDD's step βn. By default automatic
    #[cfg_attr(feature = "cli", arg(long, allow_hyphen_values = true))]
    pub(crate) step_size: Option<f64>,
    /// SDD's momentum ρ. By default 0.9
    #[cfg_attr(feature = "cli", arg(long, allow_hyphen_values = true))]
    pub(crate) momentum: Option<f64>,
    /// SDD's averaging rate r. By default 100/T
    #[cfg_attr(feature = "cli", arg(long, allow_hyphen_values = true))]
    pub(crate) averaging: Option<f64>,
    /// The most steps T that SDD takes
    #[cfg_attr(feature = "cli", arg(long, value_name = "T"))]
    pub(crate) steps: Option<usize>,
}

fn parsed<'de, D: Deserializer<'de>>(source: D) -> Result<Algorithm, D::Error> {
    String::deserialize(source)?.parse().map_err(serde::de::Error::custom)
}

#[cfg(feature = "cli")]
fn seconds(text: &str) -> Result<f64, &'static str> {
    let span = || text.parse::<jiff::SignedDuration>().ok().map(|span| span.as_secs_f64());
    let seconds = text.parse().ok().or_else(span).filter(|&seconds| seconds > 0.0 && seconds.is_finite());
    seconds.ok_or("give a positive number of seconds, or a span such as 90s, 10m or 2h")
}

#[cfg(feature = "cli")]
fn precision(text: &str) -> serde_json::Result<Precision> {
    serde_json::from_value(text.to_lowercase().into())
}

impl Options {
    pub(crate) fn has_sdd_settings(&self) -> bool {
        self.step_size.is_some() || self.momentum.is_some() || self.averaging.is_some() || self.steps.is_some()
    }

    /// The options for an auxiliary solve, which has no checkpoint and no fixed number of passes.
    pub(crate) fn auxiliary(&self) -> Self {
        Self { checkpoint: None, fixed_passes: None, ..self.clone() }
    }

    /// Whether the solve of this report did what these options ask.
    pub fn satisfied_by(&self, report: &Report) -> bool {
        report.converged() || (self.fixed_passes.is_some() && report.stop == Stop::Budget)
    }

    /// The report, if it satisfies these options or they ask only for the best effort.
    pub(crate) fn accept(&self, report: Report) -> Result<Report> {
        if self.best_effort || self.satisfied_by(&report) {
            return Ok(report);
        }
        Err(Error::NotConverged(Box::new(report)))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let sizes = [self.batch_size, self.steps, self.fixed_passes].map(|size| size.map(|size| size as f64));
        for (name, value) in [
            ("tolerance", self.tolerance),
            ("budget of passes", self.max_passes),
            ("step size", self.step_size),
            ("batch size", sizes[0]),
            ("number of steps", sizes[1]),
            ("number of fixed passes", sizes[2]),
        ] {
            let value = value.unwrap_or(1.0);
            require!(value > 0.0 && value.is_finite(), "the {name} must be positive and finite, not {value}");
        }
        let time = self.max_time.unwrap_or(0.0);
        require!(time >= 0.0 && time.is_finite(), "max_time must be a finite number of seconds, and not negative");
        let momentum = self.momentum.unwrap_or(0.0);
        let averaging = self.averaging.unwrap_or(1.0);
        require!((0.0..1.0).contains(&momentum), "the momentum must be at least 0 and under 1, not {momentum}");
        require!(
            averaging > 0.0 && averaging <= 1.0,
            "the averaging rate must be above 0 and at most 1, not {averaging}"
        );
        require!(
            matches!(self.algorithm, Algorithm::Auto | Algorithm::Sdd) || !self.has_sdd_settings(),
            "step size, momentum, averaging and steps are settings of sdd, not of {}; omit them, or choose sdd",
            self.algorithm
        );
        require!(
            self.algorithm != Algorithm::Tree || self.precision != Some(Precision::F32),
            "the tree solver sums far rows in f64; omit the precision, or choose the block solver"
        );
        require!(
            !matches!(self.algorithm, Algorithm::StateSpace | Algorithm::Kronecker)
                || self.precision != Some(Precision::F32),
            "the {} solver works in f64; omit the precision, or choose the block solver",
            self.algorithm
        );
        if self.fixed_passes.is_some() {
            let decides = self.tolerance.is_some() || self.max_passes.is_some() || self.max_time.is_some();
            require!(
                !decides && self.checkpoint.is_none(),
                "fixed passes leave no room for a tolerance, a budget of passes or time, or a checkpoint; omit one or the other"
            );
            require!(
                !matches!(self.algorithm, Algorithm::Cholesky | Algorithm::StateSpace),
                "{} has no passes to fix; choose block, cg or sdd",
                self.algorithm
            );
        }
        limits::STEP_ROWS.check(self.batch_size.unwrap_or(1))
    }
}
