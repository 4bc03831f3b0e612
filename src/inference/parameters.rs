//! Hyperparameters in the user's units, and the unit-free vector θ that learning moves.
//!
//! θ holds the logarithms of lengthscales and variances, each over a unit taken from the data, and
//! then the prior mean in standard deviations. Changing a column's unit therefore changes nothing in θ.

use ndarray::{Array1, ArrayRef1, ArrayView1};
use serde::{Deserialize, Serialize};

use super::Data;
use super::penalty::Penalty;
use crate::error::{Result, require};
use crate::kernel::Setting;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    pub lengthscales: Vec<f64>,
    pub signal_variance: f64,
    /// The shared one, or the mean of the rows' own.
    pub noise_variance: f64,
    pub prior_mean: f64,
}

impl Hyperparameters {
    pub fn to_vec(&self) -> Vec<f64> {
        [&self.lengthscales[..], &[self.signal_variance, self.noise_variance, self.prior_mean]].concat()
    }

    pub fn from_slice(values: &[f64]) -> Option<Self> {
        let (lengthscales, &[signal_variance, noise_variance, prior_mean]) = values.split_last_chunk()?;
        Some(Self { lengthscales: lengthscales.to_vec(), signal_variance, noise_variance, prior_mean })
    }
}

/// What the user said of each hyperparameter.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub lengthscales: Vec<Setting>,
    pub signal_variance: Setting,
    pub noise_variance: Setting,
    pub prior_mean: Setting,
    /// Whether free ones get weak priors where the data are few.
    pub priors: bool,
}

impl Settings {
    /// The values, if nothing is left to learn.
    pub fn fixed(&self) -> Option<Hyperparameters> {
        let rest = [&self.signal_variance, &self.noise_variance, &self.prior_mean];
        Hyperparameters::from_slice(
            &self.lengthscales.iter().chain(rest).map(Setting::fixed).collect::<Option<Vec<_>>>()?,
        )
    }
}

/// The mean and standard deviation, without overflow. Equal values give exactly themselves and zero.
pub(super) fn moments(values: ArrayView1<'_, f64>) -> (f64, f64) {
    let first = values[0];
    let n = values.len() as f64;
    let scale = values.fold(f64::MIN_POSITIVE, |most, value| most.max((value - first).abs()));
    let mean = values.fold(0.0, |sum, value| sum + (value - first) / scale) / n;
    (
        first + scale * mean,
        scale * (values.fold(0.0, |sum, value| sum + ((value - first) / scale - mean).powi(2)) / n).sqrt(),
    )
}

#[derive(Clone)]
pub(super) struct Parameters<'a> {
    pub settings: &'a Settings,
    /// Each input's unit, and the entry of θ that scales it. Entry 0 is pinned at zero.
    pub units: Vec<f64>,
    pub slots: Vec<usize>,
    /// The target's origin and unit.
    pub origin: f64,
    pub scale: f64,
    /// Whether every target equals the origin, so that there is nothing to learn from.
    pub flat: bool,
    pub low: Array1<f64>,
    pub high: Array1<f64>,
    pub penalty: Penalty,
}

impl<'a> Parameters<'a> {
    /// `least_noise` is the default lower bound of the noise, as a share of the targets' variance.
    pub fn new(data: &Data, settings: &'a Settings, least_noise: f64) -> Result<Self> {
        let (mean, spread) = moments(ndarray::aview1(&data.y));
        let origin = settings.prior_mean.clamp(mean);
        let spread = spread.hypot(mean - origin);
        let scale = unit_of(mean, spread);
        require!(
            (1e-140..1e140).contains(&scale),
            "the targets vary by about {scale:e}, whose square is beyond f64; rescale them"
        );

        let mut units = Vec::new();
        let mut slots = Vec::new();
        let mut bounds = vec![(0.0, 0.0)];
        for (k, setting) in settings.lengthscales.iter().enumerate() {
            let (mean, spread) = moments(data.x.coordinates.column(k));
            require!(
                spread < 1e290,
                "input {k} (counting from 0) spans more than f64 can scale; rescale it, and look for outliers"
            );
            // Values that differ only by the rounding of a little arithmetic are one value.
            let is_constant =
                data.x.coordinates.column(k).iter().all(|x| (x - mean).abs() <= 8.0 * f64::EPSILON * mean.abs());
            // Two levels are as far apart as two typical values of an input with unit spread.
            let is_code = k + data.coding.levels >= settings.lengthscales.len();
            let spread = if is_constant {
                0.0
            } else if is_code {
                1.0
            } else {
                spread
            };
            let pinned = setting.fixed().is_some() || is_constant;
            require!(
                pinned || spread > 1e-290,
                "input {k} (counting from 0) varies by only {spread:e}, which f64 cannot scale; rescale it"
            );
            units.push(if pinned { setting.clamp(unit_of(mean, spread).clamp(1e-290, 1e290)) } else { spread });
            slots.push(if pinned { 0 } else { bounds.len() });
            bounds.extend((!pinned).then(|| log_bounds(setting, spread, (1e-6, 1e3))));
        }
        bounds.push(log_bounds(&settings.signal_variance, scale * scale, (1e-6, 100.0)));
        // Rows' own noise variances enter the likelihood as they are, times a factor of one.
        bounds.push(if data.noise.is_some() {
            (0.0, 0.0)
        } else {
            log_bounds(&settings.noise_variance, scale * scale, (least_noise, 10.0))
        });
        let extent = data.y.iter().fold((origin, origin), |(low, high), &y| (y.min(low), y.max(high)));
        let (low, high) = if let Setting::Within(low, high) = settings.prior_mean { (low, high) } else { extent };
        bounds.push(((low - origin) / scale, (high - origin) / scale));
        let (low, high): (Vec<f64>, Vec<f64>) = bounds.into_iter().unzip();
        Ok(Self {
            settings,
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

    pub fn clamp(&self, theta: Array1<f64>) -> Array1<f64> {
        ndarray::Zip::from(&theta)
            .and(&self.low)
            .and(&self.high)
            .map_collect(|value, &low, &high| value.clamp(low, high))
    }

    /// The θ nearest to these values. `reach` is in units of the data's typical distance.
    pub fn guess(&self, reach: f64, signal_variance: f64, noise_variance: f64) -> Array1<f64> {
        let mut theta = Array1::from_elem(self.low.len(), (reach * (self.slots.len().max(1) as f64).sqrt()).ln());
        self.tail()
            .into_iter()
            .zip([signal_variance.ln(), noise_variance.ln(), 0.0])
            .for_each(|(at, value)| theta[at] = value);
        self.clamp(theta)
    }

    /// Each input's lengthscale over its unit.
    pub fn stretches(&self, theta: &ArrayRef1<f64>) -> Array1<f64> {
        self.slots.iter().map(|&slot| theta[slot].exp()).collect()
    }

    /// θ in the user's units. What was fixed comes back exactly.
    pub fn values(&self, theta: &ArrayRef1<f64>) -> Hyperparameters {
        let [signal, noise, mean] = self.tail().map(|at| theta[at]);
        let settings = self.settings;
        let lengthscales = self.units.iter().zip(self.stretches(theta)).zip(&settings.lengthscales);
        Hyperparameters {
            lengthscales: lengthscales.map(|((unit, stretch), setting)| setting.clamp(unit * stretch)).collect(),
            signal_variance: settings.signal_variance.clamp(self.scale * self.scale * signal.exp()),
            noise_variance: settings.noise_variance.clamp(self.scale * self.scale * noise.exp()),
            prior_mean: settings.prior_mean.clamp(self.origin + self.scale * mean),
        }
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
