//! The unit-free vector θ that learning moves.
//!
//! θ holds the logarithms of the kernel's hyperparameters and of the variances, each over a unit taken from the data,
//! and then the prior mean in standard deviations. Changing a column's unit therefore changes nothing in θ.

use std::sync::Arc;

use ndarray::{Array1, ArrayRef1};

use super::priors::Penalty;
use crate::columnwise::{moments, robust_moments};
use crate::condition::trend::Basis;
use crate::error::{Result, require};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{EARTH_RADIUS, Embedding, Node, Role, Setting, Structure, on_globe};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::solver::DENSE_ROWS;

#[derive(Clone)]
pub(super) struct Parameters {
    pub structure: Arc<Structure>,
    pub settings: Settings,
    /// Each of the kernel's hyperparameters' unit, and the entry of θ that scales it. Entry 0 is pinned at zero.
    pub units: Vec<f64>,
    pub slots: Vec<usize>,
    /// For each leaf, whether its variance is the one that gives its products their size.
    pub carriers: Vec<bool>,
    /// The target's origin and unit.
    pub origin: f64,
    pub scale: f64,
    /// Whether every target equals the origin, so that there is nothing to learn from.
    pub flat: bool,
    pub low: Array1<f64>,
    pub high: Array1<f64>,
    pub penalty: Penalty,
    /// The trend's basis, and the embedding that it is a function of.
    pub trend: Option<(Basis, Embedding)>,
}

/// An input's mean, and its standard deviation or zero if it is constant.
fn spread_of(data: &Observations, k: usize) -> Result<(f64, f64)> {
    let column = data.x.coordinates.column(k);
    let (mean, spread) = moments(column);
    require!(
        spread < 1e290,
        "input {k} (counting from 0) spans more than f64 can scale; rescale it, and look for outliers"
    );
    // Values that differ only by the rounding of a little arithmetic are one value.
    let is_constant = column.iter().all(|x| (x - mean).abs() <= 8.0 * f64::EPSILON * mean.abs());
    Ok((mean, if is_constant { 0.0 } else { spread }))
}

/// The spread of the points on the globe in each of two directions, in km.
fn spread_on_globe(data: &Observations, [longitude, latitude]: [usize; 2]) -> f64 {
    let points: Vec<_> = data.x.coordinates.rows().into_iter().map(|x| on_globe(x[longitude], x[latitude])).collect();
    let spread = (0.5 * ndarray::aview2(&points).var_axis(ndarray::Axis(0), 0.0).sum()).sqrt();
    if spread > 1e-14 * EARTH_RADIUS { spread } else { 0.0 }
}

/// About the mean and the std of the latent function with its noise, and the range that its mean could be in.
pub(crate) fn latent_moments(data: &Observations) -> (f64, f64, (f64, f64)) {
    let of = |values: &[f64]| {
        let (mean, spread) = moments(ndarray::aview1(values));
        (mean, spread, values.iter().fold((mean, mean), |(low, high), &y| (y.min(low), y.max(high))))
    };
    let total = data.y.iter().sum::<f64>() + 0.5;
    let rows = data.y.len();
    let around = |mean: f64, spread: f64| (mean, spread, (mean - 5.0 - 2.0 * spread, mean + 5.0));
    match data.likelihood {
        Likelihood::Gaussian => of(&data.y),
        Likelihood::StudentT => match robust_moments(&data.y) {
            (_, 0.0) => of(&data.y),
            (middle, spread) => {
                of(&data.y.iter().map(|y| y.clamp(middle - 4.0 * spread, middle + 4.0 * spread)).collect::<Vec<_>>())
            }
        },
        Likelihood::Bernoulli => around((total / (rows as f64 + 1.0 - total)).ln(), 1.5),
        Likelihood::Poisson => around(
            (total / (0..rows).map(|row| data.scale(row)).sum::<f64>()).ln(),
            of(&data.first_states()).1.max(0.5),
        ),
    }
}

/// These values for targets that are `scale` times as large, about this mean.
pub(crate) fn rescaled(structure: &Structure, values: &Hyperparameters, mean: f64, scale: f64) -> Hyperparameters {
    let mut duties = Vec::new();
    share_out(structure, &structure.node.bare(), 1.0, Duty::Carries, &mut duties);
    let carries =
        |own: &crate::kernel::Hyperparameter| own.role == Role::Variance && duties[own.leaf].1 == Duty::Carries;
    let kernel = structure
        .hyperparameters
        .iter()
        .zip(&values.kernel)
        .map(|(own, value)| if carries(own) { value * scale * scale } else { *value });
    let all: Vec<f64> = kernel
        .chain([values.signal_variance, values.noise_variance].map(|own| own * scale * scale))
        .chain([mean])
        .collect();
    Hyperparameters::from_slice(structure, &all).expect("one for each")
}

/// The greatest variance of the log odds that is learned from data with copies.
const COPIED_VARIANCE: f64 = 16.0;

/// What a leaf's variance is there for.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    /// It sets the size of its products.
    Carries,
    /// It weighs a summand, inside a product whose size another leaf sets.
    Weighs,
    /// Another leaf's does the same.
    Idle,
}

/// Gives each leaf the variance at which each product has this `size`. `leaves` has those before the node's.
fn share_out(structure: &Structure, node: &Node, size: f64, duty: Duty, leaves: &mut Vec<(f64, Duty)>) {
    match node {
        Node::Leaf(_) => leaves.push((size / structure.parts[leaves.len()].norm, duty)),
        Node::Sum(parts) => {
            let duty = if duty == Duty::Idle { Duty::Weighs } else { duty };
            parts.iter().for_each(|part| share_out(structure, part, size, duty, leaves));
        }
        Node::Product(parts) => {
            let mut next = leaves.len();
            let given = |part: &Node| {
                let first = next;
                let own = part.leaves();
                let terms = part.terms(&mut next);
                let variance = |&leaf: &usize| Some(own[leaf - first].variance.fixed()? * structure.parts[leaf].norm);
                terms.iter().map(|term| term.iter().map(variance).product::<Option<f64>>()).sum::<Option<f64>>()
            };
            let given: Vec<Option<f64>> = parts.iter().map(given).collect();
            let open = (0..parts.len()).filter(|&at| given[at].is_none());
            let carrier = open.min_by_key(|&at| matches!(parts[at], Node::Leaf(_)));
            let rest = size / given.iter().flatten().product::<f64>();
            for (at, part) in parts.iter().enumerate() {
                let (size, duty) = if carrier == Some(at) { (rest, duty) } else { (1.0, Duty::Idle) };
                share_out(structure, part, size, duty, leaves);
            }
        }
    }
}

impl Parameters {
    pub fn new(data: &Observations, settings: &Settings) -> Result<Self> {
        let structure = &data.structure;
        let (mean, spread, extent) = latent_moments(data);
        let origin = settings.prior_mean.clamp(mean);
        let spread = spread.hypot(mean - origin);
        let scale = unit_of(mean, spread);
        require!(
            (1e-140..1e140).contains(&scale),
            "the targets vary by about {scale:e}, whose square is beyond f64; rescale them"
        );
        // An iterative solve slows down as the noise vanishes beside the signal, and gains nothing that matters.
        let (least_noise, most_variance) = if data.y.len() <= DENSE_ROWS { (1e-8, 1e3) } else { (1e-6, 100.0) };
        // Copies of a class are likeliest with an endless variance, where Laplace's method puts every chance near ½.
        let is_capped = data.likelihood == Likelihood::Bernoulli && data.has_copies();
        let ceiling = |usual: f64| if is_capped { COPIED_VARIANCE / (scale * scale) } else { usual };
        let mut variances = Vec::new();
        share_out(structure, &structure.node, scale * scale, Duty::Carries, &mut variances);
        let chord = structure.inputs.sphere.map_or(0.0, |both| spread_on_globe(data, both));

        let mut units = Vec::new();
        let mut slots = Vec::new();
        let mut bounds = vec![(0.0, 0.0)];
        for own in &structure.hyperparameters {
            let (variance, duty) = variances[own.leaf];
            // The spread is zero where there is nothing to learn, and the size then stands in.
            let ((size, spread), default) = match own.role {
                Role::Length(k) | Role::Period(k) => (spread_of(data, k)?, (1e-6, 1e3)),
                Role::Chord(_) => ((EARTH_RADIUS, chord), (1e-6, 1e3)),
                // Two levels are as far apart as two typical values of an input with unit spread.
                Role::Gap(k) => ((1.0, f64::from(spread_of(data, k)?.1 > 0.0)), (1e-6, 1e3)),
                Role::Width => ((1.0, 1.0), (0.02, 100.0)),
                Role::Shape => ((1.0, 1.0), (0.01, 1e3)),
                Role::Variance if duty == Duty::Idle && own.setting == Setting::Free => ((variance, 0.0), (1.0, 1.0)),
                Role::Variance => ((variance, variance), (1e-9, ceiling(most_variance))),
            };
            let pinned = own.setting.fixed().is_some() || spread == 0.0;
            if let Role::Length(k) | Role::Period(k) = own.role {
                require!(
                    pinned || spread > 1e-290,
                    "input {k} (counting from 0) varies by only {spread:e}, which f64 cannot scale; rescale it"
                );
            }
            units.push(if pinned { own.setting.clamp(unit_of(size, spread).clamp(1e-290, 1e290)) } else { spread });
            slots.push(if pinned { 0 } else { bounds.len() });
            bounds.extend((!pinned).then(|| log_bounds(&own.setting, spread, default)));
        }
        bounds.push(log_bounds(&structure.signal_variance(), scale * scale, (1e-6, ceiling(100.0))));
        // Rows' own noise variances enter the likelihood as they are, times a factor of one.
        bounds.push(if data.noise.is_some() || !data.likelihood.has_noise() {
            (0.0, 0.0)
        } else {
            log_bounds(&settings.noise_variance, scale * scale, (least_noise, 10.0))
        });
        let extent = (extent.0.min(origin), extent.1.max(origin));
        let (low, high) = if let Setting::Within(low, high) = settings.prior_mean { (low, high) } else { extent };
        bounds.push(((low - origin) / scale, (high - origin) / scale));
        let (low, high): (Vec<f64>, Vec<f64>) = bounds.into_iter().unzip();
        let basis = |_| {
            let embedding = Embedding::new(structure, &data.x, units.clone());
            Basis::new(&embedding, &embedding.apply_checked(data.x.clone())?).map(|basis| (basis, embedding))
        };
        Ok(Self {
            trend: structure.inputs.trend.map(basis).transpose()?,
            structure: structure.clone(),
            settings: settings.clone(),
            carriers: variances.iter().map(|own| own.1 == Duty::Carries).collect(),
            units,
            slots,
            origin,
            scale,
            flat: spread == 0.0,
            low: low.into(),
            high: high.into(),
            penalty: Penalty::default(),
        })
    }

    /// The entries of θ for the signal variance, the noise variance and the prior mean.
    pub fn tail(&self) -> [usize; 3] {
        [3, 2, 1].map(|back| self.low.len() - back)
    }

    /// The numbers that are fitted to the data.
    pub fn freedom(&self) -> usize {
        let coefficients = self.trend.as_ref().map_or(0, |trend| trend.0.len());
        self.low.iter().zip(&self.high).filter(|(low, high)| low < high).count() + coefficients
    }

    pub fn clamp(&self, theta: Array1<f64>) -> Array1<f64> {
        ndarray::Zip::from(&theta)
            .and(&self.low)
            .and(&self.high)
            .map_collect(|value, &low, &high| value.clamp(low, high))
    }

    /// The lengthscales of the leaf that this hyperparameter belongs to. Distances grow as its root.
    pub fn axes(&self, at: usize) -> f64 {
        self.structure.parts[self.structure.hyperparameters[at].leaf].lengthscales.len() as f64
    }

    /// The θ nearest to these values. `reach` is in units of the data's typical distance.
    pub fn guess(&self, reach: f64, signal_variance: f64, noise_variance: f64) -> Array1<f64> {
        let each = signal_variance / self.structure.terms.len() as f64;
        self.guess_by_leaf(|_| (reach, each), noise_variance)
    }

    /// The same, with a reach and a variance for each leaf.
    pub fn guess_by_leaf(&self, of_leaf: impl Fn(usize) -> (f64, f64), noise_variance: f64) -> Array1<f64> {
        let mut theta = Array1::zeros(self.low.len());
        for (at, own) in self.structure.hyperparameters.iter().enumerate() {
            let (reach, variance) = of_leaf(own.leaf);
            theta[self.slots[at]] = match own.role {
                Role::Length(_) | Role::Chord(_) => (reach * self.axes(at).sqrt()).ln(),
                Role::Gap(_) if self.structure.is_simple => (reach * self.axes(at).sqrt()).ln(),
                Role::Gap(_) => self.axes(at).sqrt().ln(),
                Role::Variance if self.carriers[own.leaf] => variance.ln(),
                Role::Width | Role::Period(_) | Role::Shape | Role::Variance => 0.0,
            };
        }
        let [signal, noise, _] = self.tail();
        theta[signal] = of_leaf(0).1.ln();
        theta[noise] = noise_variance.ln();
        self.clamp(theta)
    }

    /// θ in the user's units. What was fixed comes back exactly.
    pub fn values(&self, theta: &ArrayRef1<f64>) -> Hyperparameters {
        let [signal, noise, mean] = self.tail().map(|at| theta[at]);
        let variance = self.scale * self.scale;
        let kernel = self.units.iter().zip(&self.slots).map(|(unit, &slot)| unit * theta[slot].exp());
        let all = kernel.chain([variance * signal.exp(), variance * noise.exp(), self.origin + self.scale * mean]);
        let all: Vec<f64> = all.zip(self.settings.all(&self.structure)).map(|(value, own)| own.clamp(value)).collect();
        Hyperparameters::from_slice(&self.structure, &all).expect("one for each")
    }

    /// The allowed θ nearest to these values.
    pub fn theta(&self, values: &Hyperparameters) -> Array1<f64> {
        let mut theta = Array1::zeros(self.low.len());
        for ((value, unit), &slot) in values.kernel.iter().zip(&self.units).zip(&self.slots) {
            theta[slot] = (value / unit).ln();
        }
        let [signal, noise, mean] = self.tail();
        theta[signal] = (values.signal_variance / self.scale.powi(2)).ln();
        theta[noise] = (values.noise_variance / self.scale.powi(2)).ln();
        theta[mean] = (values.prior_mean - self.origin) / self.scale;
        self.clamp(theta)
    }
}

/// The spread, or for constant values their size, or one.
fn unit_of(mean: f64, spread: f64) -> f64 {
    [spread, mean.abs(), 1.0].into_iter().find(|&unit| unit > 0.0).unwrap_or(1.0)
}

fn log_bounds(setting: &Setting, unit: f64, default: (f64, f64)) -> (f64, f64) {
    let log = |value: f64| value.ln().clamp(-200.0, 200.0);
    match *setting {
        Setting::Free => (log(default.0), log(default.1)),
        Setting::Within(low, high) => {
            // An open end gets the default bound, as far as the other end allows.
            let least = low / unit;
            let most = high / unit;
            let least = if low <= 0.0 { default.0.min(most) } else { least };
            (log(least), log(if high == f64::MAX { default.1.max(least) } else { most }))
        }
    }
}
