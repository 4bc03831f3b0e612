//! The independent answer for any kernel and trend: universal kriging by textbook formulas.

use std::f64::consts::{PI, TAU};

use dualgp::ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, ArrayView1, Axis, s};
use dualgp::{Gp, Trend};
use rand_chacha::ChaCha8Rng;

use crate::oracle::*;

type Row<'a> = ArrayView1<'a, f64>;
pub const NOISE: f64 = 0.05;

pub struct Case {
    pub text: &'static str,
    /// Each summand's formula.
    pub summands: Vec<fn(Row<'_>, Row<'_>) -> f64>,
    pub trend: Option<Trend>,
    pub on_globe: bool,
    /// Two real ones, then a level, and then counts.
    pub inputs: usize,
}

fn distance(a: Row<'_>, b: Row<'_>, lengthscales: &[f64]) -> f64 {
    lengthscales.iter().enumerate().map(|(k, lengthscale)| ((a[k] - b[k]) / lengthscale).powi(2)).sum::<f64>().sqrt()
}

fn rbf(r: f64) -> f64 {
    (-0.5 * r * r).exp()
}

fn matern32(r: f64) -> f64 {
    (1.0 + 3f64.sqrt() * r) * (-3f64.sqrt() * r).exp()
}

fn periodic(a: f64, b: f64, period: f64, lengthscale: f64) -> f64 {
    (-2.0 * ((PI * (a - b) / period).sin() / lengthscale).powi(2)).exp()
}

fn level(a: Row<'_>, b: Row<'_>) -> f64 {
    if a[2] == b[2] { 1.0 } else { (-1.0 / 1.44f64).exp() }
}

fn minmax(a: Row<'_>, b: Row<'_>) -> f64 {
    let sum = |pick: fn(f64, f64) -> f64| (3..a.len()).map(|k| pick(a[k], b[k])).sum::<f64>();
    if sum(f64::max) == 0.0 { 1.0 } else { sum(f64::min) / sum(f64::max) }
}

pub fn unit_vector(x: Row<'_>) -> Array1<f64> {
    let [longitude, latitude] = [x[0], x[1]].map(f64::to_radians);
    vec![latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()].into()
}

fn chord(a: Row<'_>, b: Row<'_>) -> f64 {
    distance(unit_vector(a).view(), unit_vector(b).view(), &[4000.0, 4000.0, 2500.0]) * 6371.0
}

pub fn cases() -> Vec<Case> {
    let case = |text, inputs, summands| Case { text, summands, trend: None, on_globe: false, inputs };
    let plain = || {
        case(
            "matern32(lengthscale=[0.7, 1.5], variance=2)",
            2,
            vec![|a, b| 2.0 * matern32(distance(a, b, &[0.7, 1.5]))],
        )
    };
    let cycle = || {
        case(
            "periodic(column_1, period=0.9, lengthscale=0.8, variance=2)",
            2,
            vec![|a, b| 2.0 * periodic(a[0], b[0], 0.9, 0.8)],
        )
    };
    let globe = || Case {
        on_globe: true,
        ..case("matern32(lengthscale=[4000, 2500], variance=2)", 2, vec![|a, b| 2.0 * matern32(chord(a, b))])
    };
    vec![
        Case {
            trend: Some(Trend::Linear),
            ..case(
                "rbf(lengthscale=3, variance=1) + rbf(column_1, lengthscale=4, variance=0.5) * periodic(column_1, period=0.9, lengthscale=1, variance=2) + matern32(column_2, lengthscale=0.4, variance=0.2)",
                2,
                vec![
                    |a, b| rbf(distance(a, b, &[3.0, 3.0])),
                    |a, b| rbf((a[0] - b[0]) / 4.0) * periodic(a[0], b[0], 0.9, 1.0),
                    |a, b| 0.2 * matern32((a[1] - b[1]).abs() / 0.4),
                ],
            )
        },
        case(
            "(matern32(column_1, lengthscale=1, variance=1) + linear(column_2, variance=0.3)) * categorical(column_3, lengthscale=1.2, variance=2)",
            3,
            vec![|a, b| (matern32((a[0] - b[0]).abs()) + 0.3 * a[1] * b[1]) * 2.0 * level(a, b)],
        ),
        case(
            "minmax(column_4..column_9, variance=1) * rbf(column_1, lengthscale=1, variance=2) + categorical(column_3, lengthscale=1.2, variance=0.5)",
            9,
            vec![|a, b| 2.0 * minmax(a, b) * rbf(a[0] - b[0]), |a, b| 0.5 * level(a, b)],
        ),
        cycle(),
        // Rows a period apart have one value of the kernel, and two of the trend.
        Case { trend: Some(Trend::Linear), ..cycle() },
        case(
            "rq(lengthscale=[0.7, 1.5], shape=0.4, variance=2)",
            2,
            vec![|a, b| 2.0 * (1.0 + distance(a, b, &[0.7, 1.5]).powi(2) / 0.8).powf(-0.4)],
        ),
        case("linear(variance=0.3)", 2, vec![|a, b| 0.3 * a.dot(&b)]),
        case("categorical(column_3, lengthscale=1.2, variance=2)", 3, vec![|a, b| 2.0 * level(a, b)]),
        Case { trend: Some(Trend::Constant), ..plain() },
        Case { trend: Some(Trend::Quadratic), ..plain() },
        globe(),
        Case { trend: Some(Trend::Linear), ..globe() },
    ]
}

pub struct Exact {
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
    /// Queries × summands.
    pub components: Array2<f64>,
    pub log_likelihood: f64,
}

fn whiten_columns(lower: &Array2<f64>, mut values: Array2<f64>) -> Array2<f64> {
    values.columns_mut().into_iter().for_each(|mut column| whiten(lower, &column).assign_to(&mut column));
    values
}

impl Case {
    pub fn label(&self) -> String {
        format!("{} with {:?}", self.text, self.trend)
    }

    pub fn gp(&self) -> Gp {
        let gp = Gp::new(self.text.parse().unwrap()).with_noise_variance(NOISE);
        let gp = if self.on_globe { gp.with_sphere("column_1", "column_2") } else { gp };
        self.trend.map_or(gp.clone().with_prior_mean(0.0), |trend| gp.with_trend(trend))
    }

    /// The real inputs are within `reach` of 0.
    pub fn rows(&self, generator: &mut ChaCha8Rng, count: usize, reach: f64) -> Array2<f64> {
        let mut x = uniform(generator, count, self.inputs);
        x.slice_mut(s![.., ..2]).mapv_inplace(|u| (2.0 * u - 1.0) * if self.on_globe { 90.0 } else { reach });
        x.column_mut(0).mapv_inplace(|x| if self.on_globe { 4.0 * x } else { x });
        x.slice_mut(s![.., 2..]).mapv_inplace(|u| (3.0 * u).floor());
        x
    }

    fn matrix(&self, summands: std::ops::Range<usize>, a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
        let entry = |(i, j)| self.summands[summands.clone()].iter().map(|formula| formula(a.row(i), b.row(j))).sum();
        Array2::from_shape_fn((a.nrows(), b.nrows()), entry)
    }

    fn basis(&self, x: &ArrayRef2<f64>) -> Array2<f64> {
        let of = |x: Row<'_>| match self.trend {
            None => vec![],
            Some(Trend::Constant) => vec![1.0],
            Some(Trend::Linear) if self.on_globe => unit_vector(x).into_iter().chain([1.0]).collect(),
            Some(Trend::Linear) => vec![1.0, x[0], x[1]],
            Some(_) => vec![1.0, x[0], x[1], x[0] * x[0], x[0] * x[1], x[1] * x[1]],
        };
        let rows: Vec<_> = x.rows().into_iter().map(of).collect();
        Array2::from_shape_fn((rows.len(), rows[0].len()), |(i, k)| rows[i][k])
    }

    pub fn exact(&self, x: &ArrayRef2<f64>, y: &ArrayRef1<f64>, queries: &ArrayRef2<f64>) -> Exact {
        let all = || 0..self.summands.len();
        let lower = cholesky(self.matrix(all(), x, x) + NOISE * Array2::eye(x.nrows()));
        let basis = whiten_columns(&lower, self.basis(x));
        let small = cholesky(basis.t().dot(&basis));
        let kernel = whiten_columns(&lower, self.matrix(all(), x, queries));
        let targets = whiten(&lower, y);
        // In these coordinates the coefficients are independent, with unit variance.
        let orthonormal = whiten_columns(&small, basis.t().to_owned());
        let coefficients = orthonormal.dot(&targets);
        let rest = &targets - coefficients.dot(&orthonormal);
        let at_queries = whiten_columns(&small, self.basis(queries).reversed_axes());
        let doubts = &at_queries - orthonormal.dot(&kernel);
        let shares: Vec<_> =
            all().map(|at| rest.dot(&whiten_columns(&lower, self.matrix(at..at + 1, x, queries)))).collect();
        let components = Array2::from_shape_fn((queries.nrows(), shares.len()), |(i, at)| shares[at][i]);
        Exact {
            mean: components.sum_axis(Axis(1)) + coefficients.dot(&at_queries),
            covariance: self.matrix(all(), queries, queries) - kernel.t().dot(&kernel) + doubts.t().dot(&doubts),
            components,
            log_likelihood: -0.5 * (rest.dot(&rest) + y.len() as f64 * TAU.ln()) - lower.diag().ln().sum(),
        }
    }
}
