//! A virtual screen: how many of a library's best molecules Thompson sampling finds. Lower scores are better.

use std::path::PathBuf;
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis};
use dualgp::{Gp, Kernel, Thompson};
use rand::SeedableRng;
use serde_json::json;

use crate::results::Results;
use crate::{Common, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A .npy matrix of uint8 fingerprints
    counts: PathBuf,
    /// A .npy vector of float64 scores
    scores: PathBuf,
    /// A score at or under this is a hit
    #[arg(long, allow_hyphen_values = true)]
    hit: f64,
    /// Random molecules to start from, and the size of each batch
    #[arg(long, default_value_t = 500)]
    batch: usize,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    #[arg(long, default_value_t = 3)]
    seeds: u64,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let (counts, scores): (Array2<u8>, Array1<f64>) =
            (ndarray_npy::read_npy(&self.counts)?, ndarray_npy::read_npy(&self.scores)?);
        let mut results = Results::new(
            common,
            "screen",
            &["seed", "tested", "hits found", "hits in all", "found %", "random picks %", "seconds"],
        )?;
        let all = scores.iter().filter(|&&score| score <= self.hit).count();
        let mut series = Vec::new();
        for seed in 0..self.seeds {
            let mut tested = rand::seq::index::sample(
                &mut rand_chacha::ChaCha8Rng::seed_from_u64(seed),
                scores.len(),
                self.batch.min(scores.len()),
            )
            .into_vec();
            let found = |tested: &[usize]| tested.iter().filter(|&&row| scores[row] <= self.hit).count();
            let start = Instant::now();
            let mut curve = Vec::new();
            for _ in 0..self.rounds {
                let gp = Gp::new(Kernel::minmax()).with_samples(0).with_seed(seed).with_device(common.device);
                let model = gp.fit(&counts.select(Axis(0), &tested), &scores.select(Axis(0), &tested))?;
                tested
                    .extend(Thompson::minimize().with_batch_size(self.batch).with_seed(seed).choose(&model, &counts)?);
                curve.push((tested.len() as f64, 100.0 * found(&tested) as f64 / all as f64));
            }
            let shares =
                [100.0 * found(&tested) as f64 / all as f64, 100.0 * tested.len() as f64 / scores.len() as f64];
            results.add(json!([
                seed,
                tested.len(),
                found(&tested),
                all,
                shares[0],
                shares[1],
                start.elapsed().as_secs_f64()
            ]))?;
            series.push((format!("seed {seed}"), curve));
        }
        results.plot("hits", "Virtual screen", [("molecules tested", false), ("% of hits found", false)], &series)
    }
}
