//! The three comparisons of Lin et al. (2024), each variant at its own best stable step.
//!
//! The alternatives are not in the library, so all variants run here on a dense K. It is defined as
//! ZZᵀ for a matrix Z of Matérn-3/2 features, which makes the random-feature gradient unbiased.

use dualgp::ndarray::{Array1, Array2};
use faer::linalg::solvers::Solve;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::json;

use crate::data::{PriorDraw, normals, uniform};
use crate::results::Results;
use crate::{Common, Result};

const NOISE: f64 = 0.05;

#[derive(Clone, Copy, PartialEq)]
enum Gradient {
    Primal,
    Dual,
    Features,
    Coordinates,
}

#[derive(Clone, Copy, PartialEq)]
enum Average {
    Last,
    /// Over the last 30% of the steps.
    Arithmetic,
    Geometric,
}

/// A name, the gradient, the momentum and the averaging.
type Variant = (&'static str, Gradient, f64, Average);

/// Each comparison lists its variants from worst to best, as the paper found them.
const COMPARISONS: [(&str, &[Variant]); 3] = [
    ("objective", &[("primal", Gradient::Primal, 0.0, Average::Last), ("dual", Gradient::Dual, 0.0, Average::Last)]),
    (
        "estimator",
        &[
            ("random features", Gradient::Features, 0.9, Average::Geometric),
            ("random coordinates", Gradient::Coordinates, 0.9, Average::Geometric),
        ],
    ),
    (
        "iterates",
        &[
            ("no momentum, last iterate", Gradient::Coordinates, 0.0, Average::Last),
            ("no momentum, geometric", Gradient::Coordinates, 0.0, Average::Geometric),
            ("Nesterov, arithmetic", Gradient::Coordinates, 0.9, Average::Arithmetic),
            ("Nesterov, last iterate", Gradient::Coordinates, 0.9, Average::Last),
            ("Nesterov, geometric", Gradient::Coordinates, 0.9, Average::Geometric),
        ],
    ),
];

struct Problem {
    /// Features × rows.
    features: Array2<f64>,
    kernel: Array2<f64>,
    y: Array1<f64>,
    solution: Array1<f64>,
    batch: usize,
    steps: usize,
}

impl Problem {
    fn new(n: usize, batch: usize, steps: usize) -> Self {
        let generator = &mut ChaCha8Rng::seed_from_u64(0);
        let x = uniform(generator, (n, 4));
        let draw = PriorDraw::new(generator, 4, 0.4, 2 * n);
        let features = (draw.waves(&x) / (n as f64).sqrt()).t().as_standard_layout().into_owned();
        let kernel = features.t().dot(&features);
        let y = draw.at(&x) + NOISE.sqrt() * normals(generator, n);
        let matrix = faer::Mat::from_fn(n, n, |i, j| kernel[(i, j)] + f64::from(i == j) * NOISE);
        let solution = matrix.partial_piv_lu().solve(faer::Mat::from_fn(n, 1, |i, _| y[i]));
        Self { solution: (0..n).map(|i| solution[(i, 0)]).collect(), features, kernel, y, batch, steps }
    }

    fn gradient(&self, kind: Gradient, at: &Array1<f64>, generator: &mut ChaCha8Rng) -> Array1<f64> {
        let (m, n) = self.features.dim();
        let mut gradient = NOISE * at - &self.y;
        match kind {
            Gradient::Dual => gradient += &self.kernel.dot(at),
            Gradient::Primal => gradient = self.kernel.dot(&(gradient + self.kernel.dot(at))),
            Gradient::Features => {
                for feature in rand::seq::index::sample(generator, m, self.batch).iter().map(|j| self.features.row(j)) {
                    gradient.scaled_add(feature.dot(at) * m as f64 / self.batch as f64, &feature);
                }
            }
            Gradient::Coordinates => {
                let rest = std::mem::replace(&mut gradient, Array1::zeros(n));
                for i in rand::seq::index::sample(generator, n, self.batch) {
                    gradient[i] = (rest[i] + self.kernel.row(i).dot(at)) * n as f64 / self.batch as f64;
                }
            }
        }
        gradient
    }

    /// ‖α − α*‖ in K's norm, relative to that of α*, at 40 times in the run.
    fn descend(&self, (_, kind, momentum, average): Variant, step: f64) -> Vec<(f64, f64)> {
        let n = self.y.len();
        let generator = &mut ChaCha8Rng::seed_from_u64(1);
        let norm = |v: &Array1<f64>| v.dot(&self.kernel.dot(v)).sqrt();
        let [mut weights, mut velocity, mut mean] = [(); 3].map(|()| Array1::<f64>::zeros(n));
        let mut errors = Vec::new();
        for t in 1..=self.steps {
            velocity = momentum * &velocity
                - step / n as f64 * self.gradient(kind, &(&weights + momentum * &velocity), generator);
            weights += &velocity;
            let rate = match average {
                Average::Last => 1.0,
                Average::Arithmetic => (t.saturating_sub(self.steps * 7 / 10).max(1) as f64).recip(),
                Average::Geometric => 100.0 / self.steps as f64,
            };
            mean = rate * &weights + (1.0 - rate) * mean;
            if t % (self.steps / 40) == 0 {
                errors.push((t as f64, norm(&(&mean - &self.solution)) / norm(&self.solution)));
            }
        }
        errors
    }

    /// The βn, of a grid with ratio √2, that ends nearest the solution, with its final error and its curve.
    fn tune(&self, variant: Variant) -> (f64, f64, Vec<(f64, f64)>) {
        let runs = (-24..14)
            .into_par_iter()
            .map(|power| 2f64.powf(0.5 * f64::from(power)))
            .map(|step| (step, self.descend(variant, step)));
        let scored = runs.map(|(step, curve)| (step, curve[curve.len() - 1].1, curve)).filter(|run| run.1.is_finite());
        scored.min_by(|a, b| a.1.total_cmp(&b.1)).expect("the smallest step is stable")
    }
}

pub fn run(common: &Common) -> Result {
    let problem = Problem::new(1000, 64, 1000);
    let mut results = Results::new(common, "ablation", &["comparison", "variant", "best βn", "final error"])?;
    for (name, variants) in COMPARISONS {
        let mut series = Vec::new();
        for &variant in variants {
            let (step, error, curve) = problem.tune(variant);
            results.add(json!([name, variant.0, step, error]))?;
            series.push((variant.0.into(), curve));
        }
        results.plot(
            name,
            &format!("Choice of {name}"),
            [("steps", false), ("relative error in K's norm", true)],
            &series,
        )?;
    }
    Ok(())
}

#[test]
fn the_papers_choices_win_their_comparisons() {
    let problem = Problem::new(200, 32, 400);
    for (name, variants) in COMPARISONS {
        let errors: Vec<f64> = variants.iter().map(|&variant| problem.tune(variant).1).collect();
        let (chosen, others) = errors.split_last().unwrap();
        assert!(others.iter().all(|other| chosen < other), "{name}: {errors:?}");
        assert!(3.0 * chosen < errors[0], "{name}: {errors:?}");
    }
}
