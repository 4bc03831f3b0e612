//! Hard problems against their exact answers, in the mean, the std and the samples' spread.

mod features;
mod problems;

use std::time::Instant;

use dualgp::ndarray::{Array1, Axis};
use dualgp::{Device, Kernel, Posterior, Report, Solver, internal};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use self::problems::{Layout, Problem};
use crate::data::rms;
use crate::results::Results;
use crate::{Common, Result, child};

/// Rows, inputs, lengthscale and noise variance of the problems that features solve exactly.
const LARGE: [(usize, usize, f64, f64); 4] =
    [(30_000, 3, 1.0, 1e-6), (50_000, 2, 0.3, 1e-4), (100_000, 1, 0.1, 1e-2), (200_000, 2, 0.4, 1e-5)];

#[derive(clap::Args)]
pub struct Args {
    /// Which set of problems to draw
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 200)]
    problems: usize,
    /// Run only these of them, counted from 0
    #[arg(long, value_delimiter = ',')]
    only: Vec<usize>,
    /// Run the problems of 30,000 to 200,000 rows instead
    #[arg(long)]
    large: bool,
    /// Draw maps and time series instead: up to three inputs, with sums, tracks and the globe
    #[arg(long, conflicts_with = "large")]
    maps: bool,
    /// Draw series for the state-space solver instead, with seasons, oscillators, walks and huge gaps
    #[arg(long, conflicts_with_all = ["large", "maps"])]
    series: bool,
}

/// How the default solver did on one problem.
struct Outcome {
    /// Of the mean alone, and its time over that of dense Cholesky.
    report: Report,
    time_share: Option<f64>,
    /// Whether the fit with samples converged too.
    converged: bool,
    /// The larger gap of the fits that say that they converged, over the exact posterior's test RMSE.
    gap: f64,
    /// The latent std's RMS relative error, and its stated one.
    std_error: f64,
    stated_error: f64,
    /// The samples' RMS distance from the mean, in exact latent stds.
    spread: f64,
    /// Seconds for the fit with samples, and for the std.
    seconds: [f64; 2],
}

impl Outcome {
    fn measure(problem: &Problem, device: Device, mean: &Array1<f64>, std: &Array1<f64>) -> Result<Self> {
        let Problem { x, y, queries, measured, .. } = problem;
        let gp = problem.gp.clone().with_device(device).with_solver(Solver::auto().with_best_effort(true));
        let gap = |model: &Posterior| -> Result<f64> {
            let gap = rms(&(model.predict_mean(queries)? - mean)) / rms(&(measured - mean));
            Ok(if model.report().converged() { gap } else { 0.0 })
        };
        let alone = gp.clone().with_samples(0).fit(x, y)?;
        let model = gp.fit(x, y)?;
        let start = Instant::now();
        let prediction = model.predict(queries)?;
        let seconds = [model.report().seconds, start.elapsed().as_secs_f64()];
        let distances = model.samples().evaluate(queries)? - prediction.mean.insert_axis(Axis(1));
        Ok(Self {
            report: alone.report().clone(),
            time_share: None,
            converged: alone.report().converged() && model.report().converged(),
            gap: gap(&alone)?.max(gap(&model)?),
            std_error: rms(&(prediction.latent_std / std - 1.0)),
            stated_error: prediction.latent_std_error,
            spread: rms(&(distances / std.view().insert_axis(Axis(1))).flatten()),
            seconds,
        })
    }

    fn against_cholesky(problem: &Problem, device: Device) -> Result<Self> {
        let gp = problem.gp.clone().with_device(Device::Cpu).with_samples(0).with_solver(Solver::cholesky());
        let dense = gp.fit(&problem.x, &problem.y)?;
        let exact = dense.predict_exact(&problem.queries)?;
        let seconds = dense.report().seconds;
        drop(dense);
        let outcome = Self::measure(problem, device, &exact.mean, &exact.latent_std)?;
        Ok(Self { time_share: Some(outcome.report.seconds / seconds), ..outcome })
    }

    fn against_features(index: usize, common: &Common, seed: u64) -> Result<(String, Self)> {
        let (rows, dims, lengthscale, noise) = LARGE[index];
        let kernel = Kernel::rbf().with_lengthscale(lengthscale);
        let problem =
            Problem::new(&mut ChaCha8Rng::seed_from_u64(seed), kernel, Layout::Uniform, (rows, dims), [noise; 2]);
        let (mean, std) = features::exact(&problem, lengthscale, noise)?;
        Ok((problem.name.clone(), Self::measure(&problem, common.device, &mean, &std)?))
    }

    fn is_false_claim(&self) -> bool {
        self.gap > 0.01 || self.gap.is_nan()
    }

    fn warns(&self) -> bool {
        internal::std_warning(self.stated_error).is_some()
    }

    fn is_silently_off(&self) -> bool {
        (self.std_error > 0.05 || self.std_error.is_nan()) && !self.warns()
    }

    fn row(&self, name: String) -> Value {
        let Self { report, seconds, .. } = self;
        let percent = |share: f64| 100.0 * share;
        json!([
            name,
            format!("{} {}", report.solver, report.precision),
            self.converged,
            report.passes,
            percent(self.gap),
            report.estimated_gap.map(percent),
            report.seconds,
            self.time_share,
            percent(self.std_error),
            percent(self.stated_error),
            self.spread,
            seconds[0],
            seconds[1],
        ])
    }
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let columns = [
            "problem",
            "solver",
            "converged",
            "passes",
            "gap %",
            "stated gap %",
            "mean s",
            "over Cholesky",
            "std error %",
            "stated %",
            "spread",
            "with samples s",
            "std s",
        ];
        let mut results = Results::new(common, "gauntlet", &columns)?;
        let mut outcomes = Vec::new();
        let count = if self.large { LARGE.len() } else { self.problems };
        for index in (0..count).filter(|index| self.only.is_empty() || self.only.contains(index)) {
            let (name, outcome) = if self.large {
                Outcome::against_features(index, common, self.seed)?
            } else {
                let draw = match (self.maps, self.series) {
                    (true, _) => Problem::of_map,
                    (_, true) => Problem::of_series,
                    _ => Problem::draw,
                };
                let problem = draw(self.seed, index, 12_000)?;
                (problem.name.clone(), Outcome::against_cholesky(&problem, common.device)?)
            };
            results.add(outcome.row(format!("{index}: {name}")))?;
            outcomes.push(outcome);
        }
        summarise(common, &outcomes)
    }
}

fn summarise(common: &Common, outcomes: &[Outcome]) -> Result {
    let mut results = Results::new(common, "gauntlet-summary", &["measure", "value"])?;
    let count = |test: fn(&Outcome) -> bool| outcomes.iter().filter(|outcome| test(outcome)).count();
    let sorted = |value: fn(&Outcome) -> Option<f64>| {
        let mut values: Vec<f64> = outcomes.iter().filter_map(value).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let times = sorted(|outcome| outcome.time_share);
    let spreads = sorted(|outcome| Some(outcome.spread));
    let rows = [
        json!(["problems", outcomes.len()]),
        json!(["converged, and over 1% off", count(Outcome::is_false_claim)]),
        json!(["converged with no warning", count(|outcome| outcome.converged && !outcome.warns())]),
        json!(["largest gap %", sorted(|outcome| Some(100.0 * outcome.gap)).last()]),
        json!(["time over Cholesky's, median", times.get(times.len() / 2)]),
        json!(["time over Cholesky's, slowest", times.last()]),
        json!(["latent std over 5% off without a word", count(Outcome::is_silently_off)]),
        json!(["largest std error %", sorted(|outcome| Some(100.0 * outcome.std_error)).last()]),
        json!(["least spread of the samples", spreads.first()]),
        json!(["largest spread of the samples", spreads.last()]),
        json!(["peak MB", child::peak_megabytes()]),
    ];
    rows.into_iter().try_for_each(|row| results.add(row))
}

#[test]
fn a_slice_of_the_gauntlet_is_passed() {
    for index in [0, 5, 10, 19] {
        let problem = Problem::draw(1, index, 5000).unwrap();
        let outcome = Outcome::against_cholesky(&problem, Device::Cpu).unwrap();
        let right = !outcome.is_false_claim() && outcome.std_error < 0.05 && (outcome.spread - 1.0).abs() < 0.2;
        assert!(outcome.converged && right, "{}", outcome.row(problem.name));
    }
}

#[test]
fn features_give_the_answer_of_dense_cholesky() {
    let kernel = Kernel::rbf().with_lengthscale(0.4);
    let problem = Problem::new(&mut ChaCha8Rng::seed_from_u64(0), kernel, Layout::Uniform, (500, 2), [1e-4; 2]);
    let (mean, std) = features::exact(&problem, 0.4, 1e-4).unwrap();
    let dense = problem.gp.fit(&problem.x, &problem.y).unwrap().predict(&problem.queries).unwrap();
    assert!(rms(&(dense.mean - mean)) < 1e-7 && rms(&(dense.latent_std / std - 1.0)) < 1e-6);
}
