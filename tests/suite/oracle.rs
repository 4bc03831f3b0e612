//! The independent answer, by textbook formulas and a plain Cholesky factorisation, and what tests share.

use std::io::Write;

use dualgp::ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, ArrayView1, array, s};
use dualgp::{Device, Gp, Kernel, Solver};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const KERNELS: [&str; 6] = ["rbf", "matern12", "matern32", "matern52", "tanimoto", "minmax"];

pub fn solvers() -> [Solver; 4] {
    [Solver::cholesky(), Solver::block().with_batch_size(64), Solver::cg(), Solver::sdd()]
}

/// Whether shaders can run. Outside CI their tests are skipped without a driver, and say so.
pub fn has_gpu() -> bool {
    let found = Device::adapters().iter().any(|adapter| adapter.device == Device::Gpu);
    if !found {
        assert!(std::env::var_os("CI").is_none(), "CI needs a Vulkan driver");
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        #[expect(clippy::explicit_write, reason = "the test runner hides `eprintln!` when a test passes")]
        writeln!(std::io::stderr(), "skipped the shaders in {test}: there is no GPU adapter").unwrap();
    }
    found
}

pub fn devices() -> Vec<Device> {
    [Device::Cpu, Device::Reference].into_iter().chain(has_gpu().then_some(Device::Gpu)).collect()
}

/// The model on every solver and device, with a label for messages.
pub fn everywhere(gp: &Gp) -> Vec<(String, Gp)> {
    let on = |device| {
        ["cholesky", "block", "cg", "sdd"].map(|name| {
            (
                format!("{name} on {device:?}"),
                gp.clone().with_device(device).with_solver(name.parse::<Solver>().unwrap().with_tolerance(2e-6)),
            )
        })
    };
    devices().into_iter().flat_map(on).collect()
}

pub fn generator(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn uniform(generator: &mut ChaCha8Rng, rows: usize, dims: usize) -> Array2<f64> {
    Array2::from_shape_simple_fn((rows, dims), || generator.random())
}

pub fn normals(generator: &mut ChaCha8Rng, count: usize) -> Array1<f64> {
    Array1::from_shape_simple_fn(count, || generator.sample(rand_distr::StandardNormal))
}

pub fn rms<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value * value, count + 1.0));
    (sum / count).sqrt()
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64, label: &str) {
    assert!((found - expected).abs() <= tolerance, "{label}: {found} is not within {tolerance} of {expected}");
}

/// Three points under an RBF kernel. At 0.5 the mean is 1.818814 and the variance 0.025020.
pub fn base() -> (Gp, Array2<f64>, Array1<f64>) {
    let gp = Gp::new(Kernel::rbf().with_lengthscale(1.0).with_signal_variance(1.0))
        .with_noise_variance(0.01)
        .with_prior_mean(0.0);
    (gp.with_samples(4), array![[0.0], [1.0], [2.0]], array![1.0, 2.0, 0.0])
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub kernel: &'static str,
    pub lengthscale: f64,
    pub signal: f64,
    pub noise: f64,
}

impl Spec {
    pub fn new(kernel: &'static str, lengthscale: f64, noise: f64) -> Self {
        Self { kernel, lengthscale, signal: 1.7, noise }
    }

    pub fn on_counts(&self) -> bool {
        matches!(self.kernel, "tanimoto" | "minmax")
    }

    pub fn gp(&self) -> Gp {
        let kernel = self.kernel.parse::<Kernel>().unwrap().with_signal_variance(self.signal);
        Gp::new(if self.on_counts() { kernel } else { kernel.with_lengthscale(self.lengthscale) })
            .with_noise_variance(self.noise)
            .with_prior_mean(0.0)
    }

    /// Points in the unit cube, or sparse counts.
    pub fn inputs(&self, generator: &mut ChaCha8Rng, rows: usize, dims: usize) -> Array2<f64> {
        if self.on_counts() {
            uniform(generator, rows, 6 + 3 * dims).mapv(|u| (8.0 * u - 4.0).max(0.0).floor())
        } else {
            uniform(generator, rows, dims)
        }
    }

    pub fn entry(&self, a: ArrayView1<'_, f64>, b: ArrayView1<'_, f64>) -> f64 {
        let sum = |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a, b)).sum::<f64>();
        let r = sum(|a, b| (a - b).powi(2)).sqrt() / self.lengthscale;
        match self.kernel {
            "rbf" => (-r * r / 2.0).exp(),
            "matern12" => (-r).exp(),
            "matern32" => (1.0 + 3f64.sqrt() * r) * (-3f64.sqrt() * r).exp(),
            "matern52" => (1.0 + 5f64.sqrt() * r + 5.0 * r * r / 3.0) * (-5f64.sqrt() * r).exp(),
            _ if r == 0.0 => 1.0,
            "tanimoto" => sum(|a, b| a * b) / sum(|a, b| a * a + b * b - a * b),
            _ => sum(f64::min) / sum(f64::max),
        }
    }

    pub fn matrix(&self, a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
        Array2::from_shape_fn((a.nrows(), b.nrows()), |(i, j)| self.signal * self.entry(a.row(i), b.row(j)))
    }

    /// The lower Cholesky factor of K + λI.
    pub fn factor(&self, x: &ArrayRef2<f64>) -> Array2<f64> {
        cholesky(self.matrix(x, x) + self.noise * Array2::eye(x.nrows()))
    }

    /// A draw of noisy targets from this prior.
    pub fn targets(&self, generator: &mut ChaCha8Rng, x: &ArrayRef2<f64>) -> Array1<f64> {
        self.factor(x).dot(&normals(generator, x.nrows()))
    }

    /// The posterior mean and covariance at the queries.
    pub fn posterior(
        &self,
        x: &ArrayRef2<f64>,
        y: &ArrayRef1<f64>,
        queries: &ArrayRef2<f64>,
    ) -> (Array1<f64>, Array2<f64>) {
        let lower = self.factor(x);
        let mut rows = self.matrix(queries, x);
        rows.rows_mut().into_iter().for_each(|mut row| whiten(&lower, &row).assign_to(&mut row));
        (rows.dot(&whiten(&lower, y)), self.matrix(queries, queries) - rows.dot(&rows.t()))
    }

    pub fn log_likelihood(&self, x: &ArrayRef2<f64>, y: &ArrayRef1<f64>) -> f64 {
        let lower = self.factor(x);
        -0.5 * whiten(&lower, y).pow2().sum() - lower.diag().ln().sum()
    }
}

/// The posterior at some queries, under any covariance and a prior mean of zero.
pub struct Dense {
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
    pub log_likelihood: f64,
}

impl Dense {
    /// The matrices are those of the rows, of the queries with the rows, and of the queries.
    pub fn new(
        rows: Array2<f64>,
        noise: &Array1<f64>,
        y: &Array1<f64>,
        mut cross: Array2<f64>,
        queries: Array2<f64>,
    ) -> Self {
        let lower = cholesky(rows + Array2::from_diag(noise));
        cross.rows_mut().into_iter().for_each(|mut row| whiten(&lower, &row).assign_to(&mut row));
        let white = whiten(&lower, y);
        let log_likelihood = -0.5 * (white.pow2() + std::f64::consts::TAU.ln()).sum() - lower.diag().ln().sum();
        Self { mean: cross.dot(&white), covariance: queries - cross.dot(&cross.t()), log_likelihood }
    }
}

pub fn cholesky(mut lower: Array2<f64>) -> Array2<f64> {
    for i in 0..lower.nrows() {
        for j in 0..=i {
            let rest = lower[(i, j)] - lower.slice(s![i, ..j]).dot(&lower.slice(s![j, ..j]));
            lower[(i, j)] = if i == j { rest.sqrt() } else { rest / lower[(j, j)] };
        }
        lower.slice_mut(s![i, i + 1..]).fill(0.0);
    }
    lower
}

pub fn whiten(lower: &Array2<f64>, values: &ArrayRef1<f64>) -> Array1<f64> {
    let mut out = Array1::zeros(values.len());
    (0..values.len()).for_each(|i| out[i] = (values[i] - lower.row(i).dot(&out)) / lower[(i, i)]);
    out
}

/// A smooth function of the first two inputs, with noise.
pub fn wavy(seed: u64, rows: usize, dims: usize, noise_std: f64) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(seed);
    let x = uniform(generator, rows, dims);
    let y = (6.0 * &x.column(0)).sin() * (4.0 * &x.column(1)).cos() + noise_std * normals(generator, rows);
    (x, y)
}
