//! Targets that are not plain: their accuracy beside scikit-learn's, and their cost.

use std::path::PathBuf;
use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis, s};
use dualgp::{Gp, Likelihood, Noise, Transform};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::data::{Hyperparameters, PriorDraw, normals, rms, uniform};
use crate::results::Results;
use crate::{Common, Result, child};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with california_housing.csv and winequality-white.csv. The Python must have dualgp too
    #[arg(long)]
    tables: Option<PathBuf>,
    /// Rows of the generated problems, which have 8 inputs
    #[arg(long, default_value_t = 50_000)]
    rows: usize,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result {
        let mut results = Results::new(common, "targets", &["problem", "method", "seconds", "figure", "value"])?;
        let folder: Vec<String> = self.tables.iter().map(|folder| folder.display().to_string()).collect();
        for line in child::peer(common, "targets", &folder, 1800.0)? {
            results.add(json!(["problem", "method", "seconds", "figure", "value"].map(|key| &line[key])))?;
        }
        let generator = &mut ChaCha8Rng::seed_from_u64(0);
        let all = uniform(generator, (self.rows + 2000, 8));
        let functions = PriorDraw::new(generator, 8, 2.0, 500).at(&all);
        let (x, queries) = all.view().split_at(Axis(0), self.rows);
        let (f, truth) = functions.view().split_at(Axis(0), self.rows);
        let noise = normals(generator, self.rows);
        let clean = &f + 0.1 * &noise;
        let plain = Gp::default().with_device(common.device);
        let of = |likelihood| plain.clone().with_likelihood(likelihood);
        let cases = [
            ("gaussian", plain.clone(), clean.clone()),
            (
                "student-t, 3% shifted by 200 stds",
                of(Likelihood::StudentT),
                clean.mapv(|y| y + 20.0 * f64::from(generator.random_bool(0.03))),
            ),
            (
                "bernoulli",
                of(Likelihood::Bernoulli),
                f.mapv(|f| f64::from(generator.random_bool(1.0 / (1.0 + (-f).exp())))),
            ),
            (
                "poisson",
                of(Likelihood::Poisson),
                f.mapv(|f| rand_distr::Poisson::new(f.exp()).map_or(0.0, |counts| generator.sample(counts))),
            ),
            (
                "negative-binomial",
                of(Likelihood::NegativeBinomial),
                f.mapv(|f| {
                    let factor = rand_distr::Gamma::new(2.0, 0.5).map_or(1.0, |factors| generator.sample(factors));
                    rand_distr::Poisson::new(factor * f.exp()).map_or(0.0, |counts| generator.sample(counts))
                }),
            ),
            ("transform auto", plain.clone().with_transform(Transform::Auto), clean.exp()),
            (
                "varying noise",
                plain.clone().with_noise(Noise::Varying),
                &f + x.column(0).mapv(|x| 0.03 * 10f64.powf(x)) * &noise,
            ),
        ];
        let problem = format!("{} rows", self.rows);
        for (name, gp, y) in cases {
            let model = gp.fit(&x, &y)?;
            let error = rms(&(model.latent().predict_mean(&queries)? - truth));
            results.add(json!([problem, name, model.report().seconds, "RMSE of the latent function", error]))?;
        }
        let mut y = Array2::zeros((self.rows, 0));
        for _ in 0..8 {
            let latent: Array1<f64> =
                PriorDraw::new(generator, 8, 2.0, 64).at(&x) + 0.1 * normals(generator, self.rows);
            y.push_column(latent.view())?;
        }
        let given = Hyperparameters { lengthscale: vec![2.0], signal_variance: 1.0, noise_variance: 0.01 }.gp(common);
        for (name, gp) in [("given", given), ("learned", plain)] {
            for count in [1, 8] {
                let start = Instant::now();
                let models = gp.clone().with_samples(0).fit_targets(&x, &y.slice(s![.., ..count]))?;
                models.targets().iter().try_for_each(|model| model.predict_mean(&queries).map(drop))?;
                let method = format!("the means of {count} targets, {name}");
                results.add(json!([
                    problem,
                    method,
                    start.elapsed().as_secs_f64(),
                    "passes",
                    models.targets()[0].report().passes
                ]))?;
            }
        }
        Ok(())
    }
}
