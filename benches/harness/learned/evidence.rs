//! The quick and the refined estimate of the log marginal likelihood, against that from a dense factor.

use dualgp::ndarray::s;
use dualgp::{Gp, Solver};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::problems::{Measure, Problem};
use crate::results::Results;
use crate::{Common, Result};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 24)]
    problems: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Up to 16,384 rows, the refined value is from a dense factor too
    #[arg(long, default_value_t = 17_000)]
    rows: usize,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let columns = [
            "problem",
            "inputs",
            "layout",
            "kernel",
            "solver",
            "quick_miss",
            "quick_error",
            "refined_miss",
            "refined_error",
            "quick_s",
            "refined_s",
        ];
        let mut results = Results::new(common, "evidence", &columns)?;
        let [mut errors, mut per_row] = [0.0f64; 2];
        for index in 0..self.problems {
            let generator = &mut ChaCha8Rng::seed_from_u64(self.seed << 32 | index as u64);
            let problem = Problem::of_size(generator, self.rows, [Measure::Noisy, Measure::KnownNoise][index % 2]);
            let gp = Gp::new(problem.kernel.clone())
                .with_noise_variances(problem.train(&problem.noise).to_vec())
                .with_prior_mean(problem.prior_mean)
                .with_samples(0)
                .with_device(common.device);
            let fit = |gp: Gp| {
                gp.fit(&problem.x.slice(s![..self.rows, ..]), &problem.train(&problem.y))
                    .map(|model| model.report().clone())
            };
            let dense = fit(gp.clone().with_solver(Solver::cholesky()))?;
            let is_exact = dense.log_marginal_likelihood_is_exact == Some(true);
            let exact = dense.log_marginal_likelihood.filter(|_| is_exact).ok_or("no exact value")?;
            let [quick, refined] = [fit(gp.clone())?, fit(gp.with_refine_likelihood(true))?];
            let [(quick_miss, quick_error), (refined_miss, refined_error)] = [&quick, &refined].map(|report| {
                (
                    report.log_marginal_likelihood.unwrap_or(f64::INFINITY) - exact,
                    report.log_marginal_likelihood_error.unwrap_or(0.0),
                )
            });
            // An exact value states no error, and differs by its rounding.
            errors =
                errors.max(quick_miss.abs() / (quick_error + 1e-3)).max(refined_miss.abs() / (refined_error + 1e-3));
            per_row = per_row.max(refined_miss.abs() / self.rows as f64);
            let (layout, kernel) = (format!("{:?}", problem.layout), problem.family.name());
            results.add(json!([
                index,
                problem.x.ncols(),
                layout,
                kernel,
                quick.solver,
                quick_miss,
                quick_error,
                refined_miss,
                refined_error,
                quick.seconds,
                refined.seconds
            ]))?;
        }
        println!("the worst miss is {errors:.1} stated errors, and refined it is {per_row:.5} a row");
        Ok(())
    }
}
