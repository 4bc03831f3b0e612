//! Problems with further outputs: correlated targets, fidelities and gradients. Each is scored on new rows of its first or best
//! output, beside a plain fit to that output alone and beside a constant.

use std::time::Instant;

use dualgp::ndarray::{Array1, Array2, Axis, concatenate, s};
use dualgp::{Gp, Posterior};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::{COVERAGE, NEAR, Scores, WORSE, normal_scores};
use crate::data::{PriorDraw, normals, uniform};
use crate::results::Results;
use crate::{Common, Result};

const TEST_ROWS: usize = 500;

/// The rows of the output that is wanted, its test rows, and a fit that also has the further outputs.
struct Problem {
    kind: &'static str,
    train: (Array2<f64>, Array1<f64>),
    test: (Array2<f64>, Array1<f64>),
    /// The inputs that the fit has beyond the test rows'.
    level: Option<f64>,
    fit: Box<dyn Fn(Gp) -> dualgp::Result<Posterior>>,
}

/// A number whose logarithm is uniform.
fn between(generator: &mut ChaCha8Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(generator.random())
}

/// What every kind of problem draws first.
struct Setup {
    x: Array2<f64>,
    rows: usize,
    lengthscale: f64,
    noise: f64,
}

impl Setup {
    fn new(generator: &mut ChaCha8Rng, most_rows: usize) -> Self {
        let (rows, inputs) = (between(generator, 40.0, most_rows as f64) as usize, generator.random_range(1..=5));
        let lengthscale = between(generator, 2.0, 6.0) * (inputs as f64 / rows as f64).powf(1.0 / inputs as f64);
        let noise = if generator.random() { 0.0 } else { between(generator, 0.01, 0.3) };
        Self { x: uniform(generator, (rows + TEST_ROWS, inputs)), rows, lengthscale, noise }
    }

    fn function(&self, generator: &mut ChaCha8Rng, stretch: f64) -> PriorDraw {
        PriorDraw::new(generator, self.x.ncols(), stretch * self.lengthscale, 4096)
    }

    /// Values with the noise, in some unit and about some origin.
    fn measured(&self, generator: &mut ChaCha8Rng, values: &Array1<f64>) -> Array1<f64> {
        (values + self.noise * normals(generator, values.len()) + 10.0 * normals(generator, 1)[0])
            * between(generator, 1e-3, 1e3)
    }

    fn part(&self, y: &Array1<f64>, rows: std::ops::Range<usize>) -> (Array2<f64>, Array1<f64>) {
        (self.x.slice(s![rows.clone(), ..]).to_owned(), y.slice(s![rows]).to_owned())
    }

    /// Mixtures of a few functions. The first is known in a third of the rows, and the others in most.
    fn correlated(self, generator: &mut ChaCha8Rng) -> Problem {
        let count = generator.random_range(2..=5);
        let shared = Vec::from_iter((0..count - 1).map(|_| self.function(generator, 1.0).at(&self.x)));
        let mut y = Array2::zeros((self.x.nrows(), count));
        for mut target in y.columns_mut() {
            let own = between(generator, 0.03, 1.0) * self.function(generator, 1.0).at(&self.x);
            let mixed =
                shared.iter().zip(normals(generator, count)).fold(own, |sum, (values, weight)| sum + weight * values);
            target.assign(&self.measured(generator, &mixed));
        }
        let (first, known) = (y.column(0).to_owned(), self.rows / 3);
        let cell = |(row, k): (usize, usize)| {
            if if k == 0 { row < known } else { generator.random_bool(0.8) } { y[(row, k)] } else { f64::NAN }
        };
        let (x, y) = (self.part(&first, 0..self.rows).0, Array2::from_shape_fn((self.rows, count), cell));
        Problem {
            kind: "correlated",
            train: self.part(&first, 0..known),
            test: self.part(&first, self.rows..self.x.nrows()),
            level: None,
            fit: Box::new(move |gp| Ok(gp.with_correlate_targets(true).fit_targets(&x, &y)?.targets()[0].clone())),
        }
    }

    /// Each level has half the rows of the one below, at the same inputs or at others.
    fn fidelities(self, generator: &mut ChaCha8Rng) -> Problem {
        let (count, is_nested) = (generator.random_range(2..=3), generator.random::<bool>());
        let (mut values, mut start, mut levels) = (Array1::zeros(self.x.nrows()), 0, Vec::new());
        let mut best = values.clone();
        for level in 0..count {
            let size = if level == 0 { 1.0 } else { between(generator, 0.03, 1.0) };
            values = values * (1.0 + normals(generator, 1)[0])
                + size * self.function(generator, 1.0 + level as f64).at(&self.x);
            best = self.measured(generator, &values);
            let rows = (self.rows >> (level + 1)).max(5);
            levels.push(self.part(&best, start..start + rows));
            start += if is_nested { 0 } else { rows };
        }
        let each = levels.iter().enumerate().map(|(level, (x, _))| with_level(x, level as f64));
        let x = each.reduce(|a, b| concatenate![Axis(0), a, b]).expect("two levels at least");
        let y = Array1::from_iter(levels.iter().flat_map(|level| level.1.clone()));
        Problem {
            kind: "fidelities",
            train: levels.swap_remove(count - 1),
            test: self.part(&best, self.rows..self.x.nrows()),
            level: Some(count as f64 - 1.0),
            fit: Box::new(move |gp| gp.with_fidelity(format!("column_{}", x.ncols())).fit(&x, &y)),
        }
    }

    /// The derivatives have the noise too, and a fifth of them are missing.
    fn gradients(self, generator: &mut ChaCha8Rng) -> Problem {
        let function = self.function(generator, 1.0);
        let y = function.at(&self.x) + self.noise * normals(generator, self.x.nrows());
        let train = self.part(&y, 0..self.rows / (1 + self.x.ncols()));
        let (x, values) = train.clone();
        let derivative = |k: usize| {
            let moved = |by: f64| function.at(&Array2::from_shape_fn(x.dim(), |at| x[at] + by * f64::from(at.1 == k)));
            let all =
                (moved(1e-7) - moved(-1e-7)) / 2e-7 + self.noise / self.lengthscale * normals(generator, x.nrows());
            (format!("column_{}", k + 1), all.mapv(|value| if generator.random_bool(0.2) { f64::NAN } else { value }))
        };
        let derivatives = Vec::from_iter((0..x.ncols()).map(derivative));
        let fit = move |gp: Gp| {
            derivatives.iter().fold(gp, |gp, (name, all)| gp.with_gradient(name, all.clone())).fit(&x, &values)
        };
        Problem {
            kind: "gradients",
            train,
            test: self.part(&y, self.rows..self.x.nrows()),
            level: None,
            fit: Box::new(fit),
        }
    }
}

fn with_level(x: &Array2<f64>, level: f64) -> Array2<f64> {
    concatenate![Axis(1), x.view(), Array2::from_elem((x.nrows(), 1), level)]
}

fn scores(model: &Posterior, x: &Array2<f64>, y: &Array1<f64>) -> dualgp::Result<Scores> {
    let found = model.predict(x)?;
    Ok(normal_scores(y.view(), &found.mean, &found.observed_std.pow2()))
}

pub fn run(common: &Common, seed: u64, problems: Vec<usize>, most_rows: usize) -> Result {
    let columns = [
        "problem",
        "kind",
        "rows",
        "inputs",
        "seconds",
        "rmse_over_alone",
        "nll_over_alone",
        "coverage",
        "warning",
        "verdict",
    ];
    let mut results = Results::new(common, "learned-outputs", &columns)?;
    let (gp, mut failed) = (Gp::default().with_device(common.device), Vec::new());
    let mut counts = [problems.len(), 0, 0, 0];
    for index in problems {
        let generator = &mut ChaCha8Rng::seed_from_u64((seed << 32) + index as u64);
        let draw = [Setup::correlated, Setup::fidelities, Setup::gradients][index % 3];
        let Problem { kind, train, test: (x, y), level, fit } = draw(Setup::new(generator, most_rows), generator);
        let started = Instant::now();
        let model = fit(gp.clone()).map_err(|error| format!("problem {index}: {error}"))?;
        let seconds = started.elapsed().as_secs_f64();
        let found = scores(&model, &level.map_or(x.clone(), |level| with_level(&x, level)), &y)?;
        let alone = scores(&gp.fit(&train.0, &train.1)?, &x, &y)?;
        let moments = [train.1.mean().unwrap_or(0.0), train.1.var(1.0) * (1.0 + 1.0 / train.1.len() as f64)];
        let [mean, variance] = moments.map(|value| Array1::from_elem(y.len(), value));
        let constant = normal_scores(y.view(), &mean, &variance);
        log::info!("{model:?}");

        let has_warning = !model.report().alarms.is_empty();
        let is_absurd = found.rmse > WORSE.0 * constant.rmse || found.nll > constant.nll + WORSE.1;
        let faults = [
            ("ABSURD", is_absurd && !has_warning),
            ("harmed", found.nll > alone.nll + NEAR),
            ("too sure", found.coverage < Some(COVERAGE[0] - 0.05)),
        ];
        counts[1..].iter_mut().zip(faults).for_each(|(count, fault)| *count += usize::from(fault.1));
        failed.extend(faults[0].1.then_some(index));
        let verdict = Vec::from_iter(faults.iter().filter(|fault| fault.1).map(|fault| fault.0)).join(", ");
        let (rmse, nll) = (found.rmse / alone.rmse, found.nll - alone.nll);
        results.add(json!([
            index,
            kind,
            train.1.len(),
            x.ncols(),
            seconds,
            rmse,
            nll,
            found.coverage,
            has_warning,
            verdict
        ]))?;
    }
    let columns = ["problems", "absurd with no warning", "NLL 0.1 above the target's alone", "coverage under 85%"];
    Results::new(common, "learned-outputs-summary", &columns)?.add(json!(counts))?;
    if failed.is_empty() { Ok(()) } else { Err(format!("these fits were absurd in silence: {failed:?}").into()) }
}
