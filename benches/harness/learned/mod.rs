//! The gauntlet of learned models. Each problem is fitted with no value given, and scored on new rows beside the model
//! that made it and beside a constant.

pub mod evidence;
mod outputs;
mod problems;

use std::f64::consts::TAU;
use std::time::Instant;

use dualgp::ndarray::{Array1, ArrayView1, s};
use dualgp::{Gp, Kernel, Likelihood, Noise, Posterior, Prediction, Transform};
use serde_json::json;

use self::problems::{Measure, Problem, TEST_ROWS};
use crate::data::rms;
use crate::results::Results;
use crate::{Common, Result};

/// A model is clearly worse than a constant at this many times its RMSE, or with this much more NLL.
const WORSE: (f64, f64) = (1.25, 0.5);
/// From this many rows, a model should be within this much of the true one's NLL, with this coverage.
const ENOUGH_ROWS: usize = 200;
const NEAR: f64 = 0.1;
const COVERAGE: [f64; 2] = [0.90, 0.98];

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 300)]
    problems: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 50_000)]
    most_rows: usize,
    /// Run only these problems, counting from 0, and print their notes
    #[arg(long, value_delimiter = ',')]
    only: Vec<usize>,
    /// Fit by auto, which is told only of counts, of wild readings and of each row's known noise
    #[arg(long)]
    auto: bool,
    /// Draw problems with correlated targets, fidelities and gradients instead
    #[arg(long, conflicts_with = "auto")]
    outputs: bool,
}

/// Scores on the test rows.
struct Scores {
    rmse: f64,
    nll: f64,
    coverage: Option<f64>,
}

fn normal_scores(y: ArrayView1<'_, f64>, mean: &Array1<f64>, variance: &Array1<f64>) -> Scores {
    let squares = (mean - &y).pow2() / variance;
    let nll = 0.5 * (&squares + (TAU * variance).ln()).sum() / y.len() as f64;
    Scores { rmse: rms(&(mean - &y)), nll, coverage: squares.mapv(|square| f64::from(square < 3.8415)).mean() }
}

impl Problem {
    fn train<'a>(&self, column: &'a Array1<f64>) -> ArrayView1<'a, f64> {
        column.slice(s![..self.rows])
    }

    fn test<'a>(&self, column: &'a Array1<f64>) -> ArrayView1<'a, f64> {
        column.slice(s![self.rows..])
    }

    fn fit(&self, gp: Gp, y: &Array1<f64>, common: &Common) -> dualgp::Result<(Posterior, Prediction)> {
        let has_exposures = self.measure == Measure::Zeros;
        let gp = if has_exposures { gp.with_exposures(self.train(&self.exposures).to_vec()) } else { gp };
        let model = gp.with_device(common.device).fit(&self.x.slice(s![..self.rows, ..]), &self.train(y))?;
        let prediction = model.predict(&self.x.slice(s![self.rows.., ..]))?;
        let exposures = self.test(&self.exposures).to_vec();
        Ok((model, if has_exposures { prediction.with_exposures(&exposures)? } else { prediction }))
    }

    fn scores(&self, prediction: &Prediction) -> dualgp::Result<Scores> {
        let y = self.test(&self.y);
        let scores = prediction.scores(&y)?;
        Ok(Scores {
            rmse: rms(&(&prediction.mean - &y)),
            nll: scores.get("nll").unwrap_or(f64::MAX),
            coverage: scores.get("coverage95"),
        })
    }

    /// The model that is told what kind of problem this is, and no value.
    fn learned(&self, auto: bool, common: &Common) -> dualgp::Result<(Posterior, Prediction, Scores)> {
        let likelihood = self.measure.likelihood();
        let gp = match self.trend {
            _ if auto && [Likelihood::Gaussian, Likelihood::Bernoulli].contains(&likelihood) => {
                Gp::default().with_auto(true)
            }
            _ if auto => Gp::default().with_auto(true).with_likelihood(likelihood),
            Some(trend) => Gp::new(self.family.clone()).with_likelihood(likelihood).with_trend(trend),
            None => Gp::new(self.family.clone()).with_likelihood(likelihood),
        };
        let known = self.train(&self.known_noise).to_vec();
        let gp = match self.measure {
            Measure::KnownNoise => gp.with_noise_variances(known),
            Measure::ExtraNoise => gp.with_noise_variances(known).with_extra_noise_variance_bounds(0.0..=f64::INFINITY),
            _ if auto => gp,
            Measure::VaryingNoise => gp.with_noise(Noise::Varying),
            Measure::Log => gp.with_transform(Transform::Log),
            Measure::Logit => gp.with_transform(Transform::Logit),
            Measure::Power => gp.with_transform(Transform::Power),
            _ => gp,
        };
        let (model, prediction) = self.fit(gp, &self.y, common)?;
        let scores = if model.noise_variances().is_some() && model.transform().is_none() {
            let noise = &self.test(&self.known_noise) + model.extra_noise_variance().unwrap_or(0.0);
            normal_scores(self.test(&self.y), &prediction.mean, &(prediction.latent_std.pow2() + noise))
        } else {
            self.scores(&prediction)?
        };
        Ok((model, prediction, scores))
    }

    /// The NLL and the coverage of the model that made the rows. A dispersion cannot be given, so that alone is learned.
    fn truth(&self, common: &Common) -> dualgp::Result<Scores> {
        let likelihood = self.measure.likelihood();
        let gp = Gp::new(self.kernel.clone()).with_likelihood(likelihood);
        let gp = self
            .trend
            .map_or_else(|| gp.clone().with_prior_mean(self.prior_mean), |trend| gp.clone().with_trend(trend));
        if likelihood != Likelihood::Gaussian {
            let gp = if self.measure == Measure::Wild { gp.with_noise_variance(self.noise[0]) } else { gp };
            return self.scores(&self.fit(gp, &self.y, common)?.1);
        }
        let (model, prediction) =
            self.fit(gp.with_noise_variances(self.train(&self.noise).to_vec()), &self.z, common)?;
        // No noise at all stands for the least that f64 resolves.
        let noise = self.test(&self.noise).mapv(|noise| noise.max(1e-10 * model.signal_variance()));
        let scores = normal_scores(self.test(&self.z), &prediction.mean, &(prediction.latent_std.pow2() + noise));
        let stretch = self.test(&self.z).mapv(|z| self.measure.warp(z).1).sum() / TEST_ROWS as f64;
        Ok(Scores { nll: scores.nll + stretch, ..scores })
    }

    /// A normal distribution, a share of ones, or a negative binomial distribution, from the training rows' moments.
    fn constant(&self) -> Scores {
        let (train, test, n) = (self.train(&self.y), self.test(&self.y), self.rows as f64);
        let (mean, variance) = (train.sum() / n, train.var(1.0) * (1.0 + n.recip()));
        let rate = (train.sum() + 0.5) / self.train(&self.exposures).sum();
        let size = (mean * mean / (variance - mean).max(1e-9)).clamp(0.01, 1e6);
        let of_count = |y: f64, mean: f64| {
            let choices = libm::lgamma(y + size) - libm::lgamma(size) - libm::lgamma(y + 1.0);
            choices - y * (size / mean).ln_1p() - size * (mean / size).ln_1p()
        };
        let (means, log_density): (_, &dyn Fn(f64, f64) -> f64) = match self.measure.likelihood() {
            Likelihood::Bernoulli => {
                (Array1::from_elem(TEST_ROWS, rate * n / (n + 1.0)), &|y, share| (1.0 - y - share).abs().ln())
            }
            Likelihood::Poisson | Likelihood::NegativeBinomial => (rate * &self.test(&self.exposures), &of_count),
            _ => {
                return normal_scores(
                    test,
                    &Array1::from_elem(TEST_ROWS, mean),
                    &Array1::from_elem(TEST_ROWS, variance),
                );
            }
        };
        let nll = -test.iter().zip(&means).map(|(&y, &mean)| log_density(y, mean)).sum::<f64>() / TEST_ROWS as f64;
        Scores { rmse: rms(&(means - test)), nll, coverage: None }
    }
}

#[derive(Default)]
struct Tally {
    absurd: Vec<usize>,
    refused: Vec<usize>,
    /// Of the problems with enough rows and a true model that could be solved: all, and those that missed it.
    judged: usize,
    missed: Vec<usize>,
    /// Of the problems that were fitted well: all, and those with a warning.
    good: usize,
    warned: Vec<usize>,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let problems = if self.only.is_empty() { Vec::from_iter(0..self.problems) } else { self.only.clone() };
        if self.outputs {
            return outputs::run(common, self.seed, problems, self.most_rows.min(4000));
        }
        let columns = [
            "problem",
            "rows",
            "inputs",
            "layout",
            "measure",
            "kernel",
            "trend",
            "seconds",
            "nll_over_true",
            "nll_over_constant",
            "rmse_over_constant",
            "coverage",
            "warning",
            "verdict",
        ];
        let mut results = Results::new(common, if self.auto { "learned-auto" } else { "learned" }, &columns)?;
        let (mut tally, count) = (Tally::default(), problems.len());
        for index in problems {
            let problem = Problem::draw(self.seed, index, self.most_rows);
            let started = Instant::now();
            let (model, prediction, scores) = match problem.learned(self.auto, common) {
                Ok(found) => found,
                Err(error) => {
                    println!("{index}, {:?} on {} rows: {error}", problem.measure, problem.rows);
                    tally.refused.push(index);
                    continue;
                }
            };
            let seconds = started.elapsed().as_secs_f64();
            let (truth, constant) = (problem.truth(common).ok(), problem.constant());
            let has_warning = !model.report().alarms.is_empty() || !prediction.warnings().is_empty();
            if !self.only.is_empty() {
                let kernels: [Kernel; 2] = [problem.kernel.clone(), model.kernel()];
                println!(
                    "true {}, noise {:e}\nfound {}, noise {:e}",
                    kernels[0],
                    problem.noise[0],
                    kernels[1],
                    model.noise_variance()
                );
                println!("{:?}\n{:?}", model.report().validation, model.report().notes);
            }

            // All targets of a rare class or count may be zero, and a mean under 1 is not absurd then.
            let least =
                f64::from(![Likelihood::Gaussian, Likelihood::StudentT].contains(&problem.measure.likelihood()));
            let largest = problem.train(&problem.y).fold(least, |most, y| most.max(y.abs()));
            let is_huge = !prediction.mean.iter().all(|mean| mean.abs() <= 10.0 * largest);
            let is_absurd = is_huge || scores.rmse > WORSE.0 * constant.rmse || scores.nll > constant.nll + WORSE.1;
            // Intervals of small counts hold more than they claim, and so do those of the true model.
            let most =
                truth.as_ref().and_then(|truth| truth.coverage).map_or(0.0, |share| share + 0.03).max(COVERAGE[1]);
            let covers = scores.coverage.is_none_or(|share| (COVERAGE[0]..=most).contains(&share));
            let excess = truth.map(|truth| scores.nll - truth.nll);
            let is_near = covers && excess.is_some_and(|excess| excess <= NEAR);
            let is_good = is_near && scores.nll < constant.nll - NEAR;
            let is_judged = problem.rows >= ENOUGH_ROWS && excess.is_some();
            tally.judged += usize::from(is_judged);
            tally.good += usize::from(is_good);
            let faults = [
                ("ABSURD", is_absurd && !has_warning, &mut tally.absurd),
                ("missed", is_judged && !is_near, &mut tally.missed),
                ("false warning", is_good && has_warning, &mut tally.warned),
            ];
            let found = faults.into_iter().filter(|fault| fault.1).map(|(name, _, list)| {
                list.push(index);
                name
            });
            let verdict = found.collect::<Vec<_>>().join(", ");
            let Problem { rows, x, layout, measure, family, trend, .. } = problem;
            let [layout, measure] = [format!("{layout:?}"), format!("{measure:?}")];
            let (nll, rmse) = (scores.nll - constant.nll, scores.rmse / constant.rmse);
            results.add(json!([
                index,
                rows,
                x.ncols(),
                layout,
                measure,
                family.name(),
                trend,
                seconds,
                excess,
                nll,
                rmse,
                scores.coverage,
                has_warning,
                verdict
            ]))?;
        }
        let Tally { absurd, refused, judged, missed, good, warned } = tally;
        println!("absurd with no warning: {} {absurd:?}\nrefused: {} {refused:?}", absurd.len(), refused.len());
        println!("from {ENOUGH_ROWS} rows, not near the true model: {} of {judged} {missed:?}", missed.len());
        println!("fitted well, with a warning: {} of {good} {warned:?}", warned.len());
        let mut summary = Results::new(common, "learned-summary", &["measure", "problems", "of"])?;
        let rows = [
            json!(["Absurd, with no warning", absurd.len(), count]),
            json!(["Refused", refused.len(), count]),
            json!([format!("From {ENOUGH_ROWS} rows: not near the true model"), missed.len(), judged]),
            json!(["Fitted well, with a warning", warned.len(), good]),
        ];
        rows.into_iter().try_for_each(|row| summary.add(row))?;
        if absurd.is_empty() && refused.is_empty() {
            Ok(())
        } else {
            Err("some fits were absurd in silence, or failed".into())
        }
    }
}
