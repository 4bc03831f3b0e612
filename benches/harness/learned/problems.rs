//! Problems drawn from known models: where the rows lie, the function, and how it is measured.

use std::f64::consts::TAU;

use dualgp::ndarray::{Array1, Array2, ArrayRef2, ArrayView1, Axis, array, s, stack};
use dualgp::{Kernel, Likelihood, Trend};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma, Poisson, StudentT};
use rayon::prelude::*;

use crate::data::{normals, rms, uniform};

pub const TEST_ROWS: usize = 2000;
const FEATURES: usize = 2048;
const QUALITY: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Uniform,
    /// A few places, each measured at the same times.
    Stations,
    Tracks,
    Grid,
    /// One input, with a season.
    Series,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Noisy,
    Noiseless,
    VaryingNoise,
    KnownNoise,
    /// Each row's noise is known, but for an extra one.
    ExtraNoise,
    Wild,
    Log,
    Logit,
    /// The square of a positive variable.
    Power,
    Classes,
    RareClass,
    Counts,
    /// Counts that are mostly zero, with exposures.
    Zeros,
    SpreadCounts,
}

const MEASURES: [Measure; 15] = {
    use Measure::*;
    [
        Noisy,
        Noiseless,
        VaryingNoise,
        KnownNoise,
        ExtraNoise,
        Wild,
        Log,
        Logit,
        Power,
        Classes,
        RareClass,
        Counts,
        Zeros,
        SpreadCounts,
        Noisy,
    ]
};

impl Measure {
    pub fn likelihood(self) -> Likelihood {
        match self {
            Self::Wild => Likelihood::StudentT,
            Self::Classes | Self::RareClass => Likelihood::Bernoulli,
            Self::Counts | Self::Zeros => Likelihood::Poisson,
            Self::SpreadCounts => Likelihood::NegativeBinomial,
            _ => Likelihood::Gaussian,
        }
    }

    /// The target of a latent measurement, and the logarithm of its derivative.
    pub fn warp(self, z: f64) -> (f64, f64) {
        match self {
            Self::Log => (z.exp(), z),
            Self::Logit => (1.0 / (1.0 + (-z).exp()), -z - 2.0 * (-z).exp().ln_1p()),
            Self::Power => (z * z.abs(), (2.0 * z.abs()).ln()),
            _ => (z, 0.0),
        }
    }
}

/// The training rows, followed by [`TEST_ROWS`] more.
pub struct Problem {
    pub rows: usize,
    pub layout: Layout,
    pub measure: Measure,
    pub x: Array2<f64>,
    /// The measurements before and after any transform.
    pub z: Array1<f64>,
    pub y: Array1<f64>,
    /// The variance of each row's noise, or the square of its scale, and the part of it that a fit is told.
    pub noise: Array1<f64>,
    pub known_noise: Array1<f64>,
    pub exposures: Array1<f64>,
    /// The kernel with its true values, and with none.
    pub kernel: Kernel,
    pub family: Kernel,
    pub prior_mean: f64,
    pub trend: Option<Trend>,
}

fn between(generator: &mut ChaCha8Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(generator.random())
}

/// Points in about the unit cube, in random order, and the shortest lengthscale in each input that `rows` of them show.
fn points(generator: &mut ChaCha8Rng, layout: Layout, rows: usize) -> (Array2<f64>, Vec<f64>) {
    let all = rows + TEST_ROWS;
    let dims = match layout {
        Layout::Uniform => *[1, 2, 3, 5, 8].choose(generator).expect("not empty"),
        Layout::Stations => 3,
        Layout::Tracks | Layout::Grid => 2,
        Layout::Series => 1,
    };
    let mut x = uniform(generator, (all, dims));
    let spacing = (rows as f64).powf(-1.0 / dims as f64);
    let mut shortest = vec![(3.0 * spacing).min(1.0); dims];
    match layout {
        Layout::Uniform | Layout::Series => {}
        Layout::Stations => {
            let count = generator.random_range(5..40);
            let places = uniform(generator, (count, 2));
            for (i, mut row) in x.rows_mut().into_iter().enumerate() {
                row.slice_mut(s![..2]).assign(&places.row(i % count));
                row[2] = (i / count * count) as f64 / all as f64;
            }
            shortest = vec![0.4, 0.4, (20.0 / rows as f64).min(0.5)];
        }
        Layout::Tracks => {
            let length = all.div_ceil(generator.random_range(4..16));
            let mut heading = 0.0;
            for i in 0..all {
                heading += if i % length == 0 {
                    TAU * generator.random::<f64>()
                } else {
                    normals(generator, 1)[0] / (length as f64).sqrt()
                };
                for (k, step) in [heading.cos(), heading.sin()].into_iter().enumerate().filter(|_| i % length > 0) {
                    x[(i, k)] = x[(i - 1, k)] + step / length as f64;
                }
            }
        }
        Layout::Grid => {
            let side = (all as f64).sqrt().ceil() as usize;
            x = Array2::from_shape_fn((all, 2), |(i, k)| [i % side, i / side][k] as f64 / side as f64);
        }
    }
    let mut order = Vec::from_iter(0..all);
    order.shuffle(generator);
    (x.select(Axis(0), &order), shortest)
}

/// A draw of unit variance by random Fourier features, at points in units of the lengthscales. A Matérn kernel's
/// spectrum is Student's with this `freedom`, and that of an RBF, with none, is normal.
fn draw(generator: &mut ChaCha8Rng, x: &ArrayRef2<f64>, freedom: Option<usize>) -> Array1<f64> {
    let feature = |_| {
        let frequency =
            normals(generator, x.ncols()) / freedom.map_or(1.0, |freedom| rms(&normals(generator, freedom)));
        (frequency, TAU * generator.random::<f64>(), normals(generator, 1)[0])
    };
    let features: Vec<_> = (0..FEATURES).map(feature).collect();
    let at = |i: usize| {
        features.iter().map(|(frequency, phase, weight)| weight * (frequency.dot(&x.row(i)) + phase).cos()).sum()
    };
    Array1::from((0..x.nrows()).into_par_iter().map(at).collect::<Vec<f64>>()) * (2.0 / FEATURES as f64).sqrt()
}

/// A draw of a damped oscillator of unit variance, by steps through the times in order. Its state is the position and
/// the velocity over the natural frequency, which are independent standard normals at rest.
fn oscillation(generator: &mut ChaCha8Rng, times: ArrayView1<'_, f64>, period: f64) -> Array1<f64> {
    let mut order = Vec::from_iter(0..times.len());
    order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    let damping = 0.5 / QUALITY;
    let frequency = (1.0 - damping * damping).sqrt();
    let (mut values, mut state, mut last) = (Array1::zeros(times.len()), normals(generator, 2), times[order[0]]);
    for row in order {
        let angle = TAU * (times[row] - std::mem::replace(&mut last, times[row])) / period;
        let (sin, cos) = ((frequency * angle).sin() / frequency, (frequency * angle).cos());
        let transition = array![[cos + damping * sin, sin], [-sin, cos - damping * sin]] * (-damping * angle).exp();
        let added = Array2::<f64>::eye(2) - transition.dot(&transition.t());
        let second = added[(1, 1)].max(1e-30).sqrt();
        let shared = added[(0, 1)] / second;
        let root = array![[(added[(0, 0)] - shared * shared).max(0.0).sqrt(), shared], [0.0, second]];
        state = transition.dot(&state) + root.dot(&normals(generator, 2));
        values[row] = state[0];
    }
    values
}

/// A function of this variance, its kernel, and that kernel without its values.
fn function(
    generator: &mut ChaCha8Rng,
    x: &Array2<f64>,
    shortest: &[f64],
    variance: f64,
    has_season: bool,
) -> (Array1<f64>, Kernel, Kernel) {
    let leaf =
        |generator: &mut ChaCha8Rng, (family, freedom): (Kernel, Option<usize>), stretch: [f64; 2], variance: f64| {
            let factor = between(generator, stretch[0], stretch[1]);
            let lengthscales = Array1::from_iter(
                shortest.iter().map(|least| (least * factor * between(generator, 1.0, 2.0)).min(2.0)),
            );
            let values = draw(generator, &(x / &lengthscales), freedom) * variance.sqrt();
            (values, family.clone().with_lengthscales(lengthscales).with_signal_variance(variance), family)
        };
    let families = [
        (Kernel::matern12(), Some(1)),
        (Kernel::matern32(), Some(3)),
        (Kernel::matern52(), Some(5)),
        (Kernel::rbf(), None),
    ];
    let family = families.choose(generator).expect("not empty").clone();
    let longest = (0.4 / shortest[shortest.len() - 1]).clamp(1.0, 100.0);
    let (first, second) = if has_season {
        let period = between(generator, (4.0 * shortest[0]).clamp(0.004, 0.2), 0.25);
        let t = x.column(0);
        let circle = stack![Axis(1), t.mapv(|t| (TAU * t / period).cos()), t.mapv(|t| (TAU * t / period).sin()), t];
        let periodic = Kernel::periodic().with_period(period).with_lengthscale(1.0).with_signal_variance(1.0);
        let mut values = draw(generator, &circle, None) * (0.7 * variance).sqrt();
        let mut kernels = [
            Kernel::rbf().with_lengthscale(1.0).with_signal_variance(0.7 * variance) * periodic,
            Kernel::rbf() * Kernel::periodic(),
        ];
        // Every other series has an oscillator in place of the season, and so takes the state-space solver.
        if x.nrows().is_multiple_of(2) {
            values = oscillation(generator, t, period) * (0.7 * variance).sqrt();
            kernels = [
                Kernel::sho().with_period(period).with_quality(QUALITY).with_signal_variance(0.7 * variance),
                Kernel::sho(),
            ];
        }
        let [kernel, family] = kernels;
        ((values, kernel, family), leaf(generator, families[1].clone(), [longest; 2], 0.3 * variance))
    } else if x.ncols() <= 3 && longest > 4.0 && generator.random_bool(0.3) {
        (
            leaf(generator, families[3].clone(), [longest; 2], 0.7 * variance),
            leaf(generator, families[1].clone(), [1.0; 2], 0.3 * variance),
        )
    } else {
        return leaf(generator, family, [1.0, longest], variance);
    };
    (first.0 + second.0, first.1 + second.1, first.2 + second.2)
}

impl Problem {
    /// One in twenty has over a tenth of `most_rows`.
    pub fn draw(seed: u64, index: usize, most_rows: usize) -> Self {
        let generator = &mut ChaCha8Rng::seed_from_u64(seed << 32 | index as u64);
        let (most, measure) = (most_rows as f64, MEASURES[index % MEASURES.len()]);
        let rows = if index % 19 == 18 {
            between(generator, 0.1 * most, 1.2 * most).min(most)
        } else {
            between(generator, 10.0, (0.1 * most).max(500.0))
        } as usize;
        Self::of_size(generator, rows, measure)
    }

    pub fn of_size(generator: &mut ChaCha8Rng, rows: usize, measure: Measure) -> Self {
        use Measure::*;
        let layouts =
            [Layout::Uniform, Layout::Uniform, Layout::Stations, Layout::Tracks, Layout::Grid, Layout::Series];
        let layout = *layouts.choose(generator).expect("not empty");
        let (x, shortest) = points(generator, layout, rows);
        let (prior_mean, std) = match measure {
            Classes => (0.0, between(generator, 1.0, 5.0)),
            RareClass => (-4.5, 1.5),
            Counts | SpreadCounts => (between(generator, 1.0, 1000.0).ln(), between(generator, 0.4, 1.5)),
            Zeros => (-2.0, 2.0),
            Log => (3.0, between(generator, 0.4, 1.5)),
            Logit => (-1.0, 1.0),
            Power => (7.0, 1.0),
            _ => (between(generator, 0.1, 1e3), between(generator, 1e-2, 1e3)),
        };
        let (values, kernel, family) = function(generator, &x, &shortest, std * std, layout == Layout::Series);
        let trend = [Some(Trend::Linear), Some(Trend::Quadratic), None, None, None, None, None, None].choose(generator);
        let trend = trend.expect("not empty").filter(|_| x.ncols() <= 3 && rows >= 30);
        let slope = (&x - 0.5).dot(&normals(generator, x.ncols())) / (x.ncols() as f64).sqrt();
        let f = prior_mean
            + values
            + std
                * match trend {
                    Some(Trend::Quadratic) => &slope - slope.pow2(),
                    Some(_) => 2.0 * slope,
                    None => 0.0 * slope,
                };

        let all = f.len();
        let level = (std * between(generator, 0.05, 0.7)).powi(2);
        let known_noise = level * normals(generator, all).exp();
        let noise = match measure {
            Noiseless => Array1::zeros(all),
            VaryingNoise => level * (4.0 * (&x.column(x.ncols() - 1) - 0.5)).exp(),
            KnownNoise => known_noise.clone(),
            ExtraNoise => &known_noise + 2.0 * level,
            _ => Array1::from_elem(all, level),
        };
        let exposures = (f64::from(measure == Zeros) * 0.5 * normals(generator, all)).exp();
        let dispersion = between(generator, 0.05, 1.0);
        let measured = |i: usize| {
            let count = |generator: &mut ChaCha8Rng, rate: f64| {
                Poisson::new(rate.max(1e-300)).expect("a finite rate").sample(generator)
            };
            match measure.likelihood() {
                Likelihood::Bernoulli => f64::from(generator.random_bool(1.0 / (1.0 + (-f[i]).exp()))),
                Likelihood::Poisson => count(generator, exposures[i] * f[i].exp()),
                Likelihood::NegativeBinomial => {
                    let factor =
                        Gamma::new(dispersion.recip(), dispersion).expect("a positive shape").sample(generator);
                    count(generator, factor * f[i].exp())
                }
                Likelihood::StudentT => {
                    let scale = if generator.random_bool(0.02) { 30.0 } else { 1.0 } * noise[i].sqrt();
                    f[i] + scale * StudentT::new(4.0).expect("positive freedom").sample(generator)
                }
                _ => f[i] + noise[i].sqrt() * normals(generator, 1)[0],
            }
        };
        let z = Array1::from_iter((0..all).map(measured));
        let y = z.mapv(|z| measure.warp(z).0);
        Self { rows, layout, measure, x, z, y, noise, known_noise, exposures, kernel, family, prior_mean, trend }
    }
}
