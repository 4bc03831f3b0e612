//! Whole campaigns with equal budgets. Every method is played from Python, which must have dualgp too.

use serde_json::json;

use crate::results::Results;
use crate::{Common, Result, child};

#[derive(clap::Args)]
pub struct Args {
    /// Names in benches/peers/problems.py, or the path of arylation.csv. From laboratory.py: conditional, four-branch, branin-boundary, and with
    /// that path alone:PATH, related:PATH and unrelated:PATH
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "branin,hartmann6,ackley10,levy20,gramacy,branin-currin,hartmann6-at-200"
    )]
    problems: Vec<String>,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "dualgp,tpe,optuna-gp,botorch,random",
        help = "Any of these, and baybe"
    )]
    methods: Vec<String>,
    #[arg(long, default_value_t = 30)]
    seeds: usize,
}

/// A regret of this much is a yield of 98% in the arylation.
const NEAR: f64 = 2.0;

/// The quartiles.
fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let place = share * (values.len() - 1) as f64;
        let [low, high] = [place.floor(), place.ceil()].map(|at| values[at as usize]);
        if low == high { low } else { low + place.fract() * (high - low) }
    })
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        common.python.as_ref().ok_or("this suite runs in Python; give --python")?;
        let columns = [
            "problem",
            "method",
            "seeds",
            "median",
            "lower_quartile",
            "upper_quartile",
            "mean",
            "at_98",
            "coverage",
            "seconds_a_round",
        ];
        let mut results = Results::new(common, "campaigns", &columns)?;
        for problem in &self.problems {
            let is_arylation = problem.ends_with(".csv") && !problem.contains(':');
            // BoTorch's optimiser has no levels.
            for method in self.methods.iter().filter(|&method| !(is_arylation && method == "botorch")) {
                let arguments = [method.clone(), problem.clone(), self.seeds.to_string()];
                let lines = child::peer(common, "campaigns", &arguments, f64::INFINITY)?;
                if lines.is_empty() {
                    return Err(format!("{method} gave no result on {problem}").into());
                }
                let all =
                    |key: &str| Vec::from_iter(lines.iter().map(|line| line[key].as_f64().unwrap_or(f64::INFINITY)));
                let [lower, median, upper] = quartiles(all("score"));
                let reached = is_arylation.then(|| all("score").iter().filter(|&&regret| regret <= NEAR).count());
                let name = if is_arylation { "arylation" } else { problem.split(':').next().unwrap_or(problem) };
                let mean = |key: &str| all(key).iter().sum::<f64>() / lines.len() as f64;
                results.add(json!([
                    name,
                    method,
                    lines.len(),
                    median,
                    lower,
                    upper,
                    mean("score"),
                    reached,
                    mean("coverage"),
                    quartiles(all("seconds"))[1]
                ]))?;
            }
        }
        Ok(())
    }
}
