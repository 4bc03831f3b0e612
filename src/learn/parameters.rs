//! The unit-free vector θ that learning moves.
//!
//! A positive hyperparameter is its unit times e^θᵢ, and a signed one is its origin plus its unit times θᵢ. Units and
//! origins come from the data, so changing a column's unit changes nothing in θ.

use std::sync::Arc;

use ndarray::{Array1, ArrayRef1};

use super::curvature::Curvature;
use super::priors::{Penalty, Prior};
use super::tasks::{ROWS_FOR_A_LENGTHSCALE, is_simulation, rows_of_levels, sizes};
use super::variances::{Duty, duties};
use crate::columnwise::moments;
use crate::condition::trend::Basis;
use crate::dense::DENSE_ROWS;
use crate::error::{Result, require};
use crate::hyperparameters::{Hyperparameters, Settings};
use crate::kernel::{EARTH_RADIUS, Embedding, Hyperparameter, RADIAN, Role, Setting, Structure, Tasks, on_globe};
use crate::likelihood::{LatentMoments, Likelihood};
use crate::observations::Observations;
use crate::random::{gaussian, mix};

/// How an entry of θ is initialised from a guess. A guess gives each leaf a variance and a *reach*, which is its
/// lengthscale over the typical distance between rows.
#[derive(Clone, Copy)]
enum Start {
    At(f64),
    /// At this leaf's reach, times the typical distance between rows in standardised inputs.
    Reach(usize, f64),
    Variance(usize),
    Noise,
}

/// One hyperparameter, as learning sees it.
#[derive(Clone)]
pub(super) struct Parameter {
    /// Whether the user left it free, bounded it or fixed it.
    pub setting: Setting,
    /// Its entry of θ. Entry 0 is always zero, and serves each of the kernel's hyperparameters that is not learned.
    pub slot: usize,
    pub unit: f64,
    /// The origin of a signed hyperparameter. `None` for a positive one.
    origin: Option<f64>,
    pub prior: Prior,
    start: Start,
    /// Whether ending on the default lower and upper bound is normal and needs no note: there an input, a summand
    /// or the noise drops out, or `rq` is an RBF.
    may_end_at: [bool; 2],
    /// Whether it is a free angle, which half a turn leaves the same.
    wraps: bool,
    /// Whether only one task's rows bear on it. Those may be few however many the others are, so its prior never fades.
    pub is_of_task: bool,
}

impl Parameter {
    fn positive(setting: &Setting, unit: f64, prior: Prior, start: Start) -> Self {
        Self {
            setting: setting.clone(),
            slot: 0,
            unit,
            origin: None,
            prior,
            start,
            may_end_at: [false; 2],
            wraps: false,
            is_of_task: false,
        }
    }

    /// One of either sign, which is zero where its entry is.
    fn signed(setting: &Setting, unit: f64, prior: Prior, start: Start) -> Self {
        Self { origin: Some(0.0), ..Self::positive(setting, unit, prior, start) }
    }

    pub fn is_variance(&self) -> bool {
        matches!(self.start, Start::Variance(_))
    }

    /// The value at θ in the user's units. A fixed value is returned exactly.
    fn value(&self, theta: &ArrayRef1<f64>) -> f64 {
        let entry = theta[self.slot];
        let value = self.origin.map_or_else(|| self.unit * entry.exp(), |origin| origin + self.unit * entry);
        if self.wraps { value.rem_euclid(180.0) } else { self.setting.clamp(value) }
    }

    /// The bounds on a positive hyperparameter's entry of θ. Ends that the user left open come from `default`, in
    /// multiples of `unit`.
    fn bounds(&self, default: (f64, f64)) -> (f64, f64) {
        let (low, high) = match self.setting {
            Setting::Free => default,
            Setting::Within(low, high) => {
                let least = if low <= 0.0 { default.0.min(high / self.unit) } else { low / self.unit };
                (least, if high == f64::MAX { default.1.max(least) } else { high / self.unit })
            }
        };
        (low.ln().clamp(-200.0, 200.0), high.ln().clamp(-200.0, 200.0))
    }
}

/// The parameters so far, and the bounds of their entries.
struct Layout {
    all: Vec<Parameter>,
    bounds: Vec<(f64, f64)>,
}

impl Layout {
    /// Adds a parameter and returns its index in θ. One without bounds is not learned, and gets index 0.
    fn push(&mut self, parameter: Parameter, bounds: Option<(f64, f64)>) -> usize {
        self.bounds.extend(bounds);
        let slot = bounds.map_or(0, |_| self.bounds.len() - 1);
        self.all.push(Parameter { slot, ..parameter });
        slot
    }

    /// Adds a kernel hyperparameter. `variance` is its leaf's, and the last two are the default bounds on a variance
    /// and on a lengthscale, in units.
    fn push_kernel(
        &mut self,
        data: &Observations,
        of: &Hyperparameter,
        (variance, duty): (f64, Duty),
        [most_variance, longest]: [f64; 2],
    ) -> Result<()> {
        let axes = data.structure.parts[of.leaf].lengthscales.len() as f64;
        let (length, reach, at_unit) =
            (Prior::Lengthscale { axes }, Start::Reach(of.leaf, axes.sqrt()), Start::At(0.0));
        let (lengths, unitless, large) = ((1e-6, longest), (1.0, 1.0), [false, true]);
        if let Role::Loading(k, direction) = of.role {
            // Directions that start alike would stay alike.
            let start = Start::At(0.03 * gaussian(mix(k as u64, direction as u64)));
            let bounds = of.setting.fixed().is_none().then_some((-100.0, 100.0));
            self.push(Parameter::signed(&of.setting, 1.0, Prior::LOADING, start), bounds);
            return Ok(());
        }
        if of.role == Role::Angle {
            let (bounds, wraps) = match of.setting {
                Setting::Within(low, high) => ((low < high).then_some((low / RADIAN, high / RADIAN)), false),
                Setting::Free => (Some((-100.0, 100.0)), true),
            };
            let parameter = Parameter::positive(&of.setting, RADIAN, Prior::Flat, at_unit);
            self.push(Parameter { origin: Some(0.0), may_end_at: [wraps; 2], wraps, ..parameter }, bounds);
            return Ok(());
        }
        // The spread becomes the parameter's unit. It is zero if there is nothing to learn, and the size is then used.
        let ((size, spread), default, prior, start, may_end_at) = match of.role {
            Role::Length(k) => (spread_of(data, k)?, lengths, length, reach, large),
            Role::Chord(_) => ((EARTH_RADIUS, spread_on_globe(data)), lengths, length, reach, large),
            // Two levels are as far apart as two typical values of an input with unit spread.
            Role::Gap(k) => {
                let start = if data.structure.is_simple || data.structure.node.has_warp() {
                    reach
                } else {
                    Start::At(axes.sqrt().ln())
                };
                ((1.0, f64::from(spread_of(data, k)?.1 > 0.0)), lengths, length, start, large)
            }
            Role::Period(k) => (spread_of(data, k)?, lengths, Prior::Flat, at_unit, [false; 2]),
            Role::Warped(_) | Role::Direction(_) => (unitless, lengths, length, reach, large),
            Role::Rise(..) => (unitless, (1e-3, 1e3), Prior::RISE, at_unit, [true; 2]),
            Role::Loading(..)
            | Role::Angle
            | Role::Weight(..)
            | Role::Diagonal(_)
            | Role::Multiple(_)
            | Role::Noise(_) => {
                unreachable!("they have been added already")
            }
            Role::Width => (unitless, (0.02, 100.0), Prior::SHAPE, at_unit, large),
            Role::Shape => (unitless, (0.01, 1e3), Prior::SHAPE, at_unit, large),
            Role::Quality => (unitless, (0.02, 1e5), Prior::QUALITY, Start::At(1.0), [true; 2]),
            Role::Variance => {
                let spread = if duty == Duty::Idle && of.setting == Setting::Free { 0.0 } else { variance };
                let start = if duty == Duty::Carries { Start::Variance(of.leaf) } else { at_unit };
                ((variance, spread), (1e-9, most_variance), Prior::SUMMAND, start, [true, false])
            }
        };
        let is_learned = of.setting.fixed().is_none() && spread != 0.0;
        if let (true, Role::Length(k) | Role::Period(k)) = (is_learned, of.role) {
            require!(
                spread > 1e-290,
                "input {k} (counting from 0) varies by only {spread:e}, which f64 cannot scale; rescale it"
            );
        }
        let unit = if is_learned { spread } else { of.setting.clamp(unit_of(size, spread).clamp(1e-290, 1e290)) };
        let parameter = Parameter { may_end_at, ..Parameter::positive(&of.setting, unit, prior, start) };
        let bounds = is_learned.then(|| parameter.bounds(default));
        self.push(parameter, bounds);
        Ok(())
    }

    /// Adds a hyperparameter of the task vectors or a task's noise, if it is one. `sizes` are the tasks' stds over the
    /// targets', and `noise` is the unit of a shared noise variance and its least value in that unit.
    fn push_of_task(&mut self, of: &Hyperparameter, sizes: &[f64], noise: (f64, f64, Prior)) -> bool {
        let Hyperparameter { setting, role, .. } = of;
        let parameter = match *role {
            Role::Weight(task, column) => {
                let start = Start::At(0.3 * gaussian(mix(task as u64, column as u64)));
                Parameter::signed(
                    setting,
                    sizes[task],
                    if column == 0 { Prior::WEIGHT } else { Prior::FURTHER_WEIGHT },
                    start,
                )
            }
            Role::Multiple(task) => {
                Parameter::signed(setting, sizes[task] / sizes[task - 1], Prior::MULTIPLE, Start::At(1.0))
            }
            Role::Diagonal(task) => Parameter::positive(setting, sizes[task].powi(2), Prior::DIAGONAL, Start::At(0.0)),
            Role::Noise(task) => Parameter::positive(setting, noise.0 * sizes[task].powi(2), noise.2, Start::Noise),
            _ => return false,
        };
        let bounds = match role {
            Role::Diagonal(_) => parameter.bounds((1e-8, 1e3)),
            Role::Noise(_) => parameter.bounds((noise.1, 10.0)),
            _ => (-100.0, 100.0),
        };
        self.push(
            Parameter {
                may_end_at: [!role.is_signed(), false],
                is_of_task: matches!(role, Role::Weight(..) | Role::Diagonal(_)),
                ..parameter
            },
            setting.fixed().is_none().then_some(bounds),
        );
        true
    }

    /// Gives the free lengthscales along an angle and across it one unit, since neither belongs to one input.
    fn level_axes(&mut self, structure: &Structure) {
        for axes in structure.parts.iter().filter_map(|part| part.axes) {
            if axes.iter().all(|&at| self.all[at].slot > 0 && self.all[at].setting == Setting::Free) {
                let unit = self.all[axes[0]].unit.hypot(self.all[axes[1]].unit) / 2f64.sqrt();
                axes.into_iter().for_each(|at| self.all[at].unit = unit);
            }
        }
    }

    /// Gives the free lengthscales of a level of fidelity one entry of θ, each in its own unit, if the level has too few rows to
    /// tell its inputs apart. `rows` has each level's.
    fn tie_scarce_levels(&mut self, structure: &Structure, rows: &[usize]) {
        for (leaf, part) in structure.parts.iter().enumerate() {
            let Some(&rows) = structure.level_of(leaf).and_then(|(_, level)| rows.get(level).filter(|_| level > 0))
            else {
                continue;
            };
            let all = self.all[part.lengthscales.clone()].iter_mut();
            let mut free =
                Vec::from_iter(all.filter(|parameter| parameter.slot > 0 && parameter.setting == Setting::Free));
            if let (true, [first, others @ ..]) = (rows < ROWS_FOR_A_LENGTHSCALE * (free.len() + 1), &mut free[..]) {
                for other in others {
                    self.bounds[other.slot] = (0.0, 0.0);
                    (other.slot, other.prior) = (first.slot, Prior::Flat);
                }
            }
        }
    }

    /// Gives the lengthscales of each leaf that shares one the same entry of θ, and their RMS unit. The entries that
    /// this frees stay at zero.
    fn share_lengthscales(&mut self, structure: &Structure) {
        for (part, _) in structure.parts.iter().zip(structure.node.leaves()).filter(|pair| pair.1.shares_lengthscale) {
            let all = &mut self.all[part.lengthscales.clone()];
            let learned = || all.iter().filter(|parameter| parameter.slot > 0);
            let Some(first) = learned().next().cloned() else { continue };
            let unit = learned().fold(0.0, |sum: f64, parameter| sum.hypot(parameter.unit))
                / (learned().count() as f64).sqrt();
            learned().skip(1).for_each(|parameter| self.bounds[parameter.slot] = (0.0, 0.0));
            all.fill(Parameter { unit, prior: Prior::Flat, ..first.clone() });
            all[0].prior = first.prior;
        }
    }
}

#[derive(Clone)]
pub(super) struct Parameters {
    pub structure: Arc<Structure>,
    /// In the order of [`Hyperparameters::to_vec`].
    pub all: Vec<Parameter>,
    /// The bounds of θ.
    pub low: Array1<f64>,
    pub high: Array1<f64>,
    /// The entries of θ for the signal variance, the noise variance and the prior mean.
    pub signal: usize,
    pub noise: usize,
    pub mean: usize,
    /// The origin and the unit that standardise the target.
    pub origin: f64,
    pub scale: f64,
    /// Whether every target equals the origin, so that there is nothing to learn from.
    pub flat: bool,
    pub informative_rows: f64,
    pub penalty: Penalty,
    /// The trend's basis, and the embedding that it is a function of.
    pub trend: Option<(Basis, Embedding)>,
    /// The prior variance of its coefficients, unless the likelihood is Gaussian.
    pub trend_variance: f64,
}

impl Parameters {
    /// Lays out θ for this data. The penalty starts at zero.
    pub fn new(data: &Observations, settings: &Settings) -> Result<Self> {
        let structure = &data.structure;
        let likelihood = data.likelihood.model();
        let LatentMoments { mean, std, range, informative_rows } = data.latent_moments();
        let origin = settings.prior_mean.clamp(mean);
        let spread = std.hypot(mean - origin);
        let scale = unit_of(mean, spread);
        require!(
            (1e-140..1e140).contains(&scale),
            "the targets vary by about {scale:e}, whose square is beyond f64; rescale them"
        );
        let variance = scale * scale;
        // An iterative solve slows down as the noise vanishes beside the signal, and gains nothing that matters.
        let (least_noise, most_variance) = if data.len() <= DENSE_ROWS { (1e-8, 1e3) } else { (1e-6, 100.0) };
        // Noise-free data from a smooth function is likeliest at a huge signal variance, which a dense solve can take.
        let is_dense = data.len() <= DENSE_ROWS || structure.has_derivatives();
        let may_interpolate = is_dense
            && (structure.is_simple || structure.outputs().is_some())
            && data.likelihood == Likelihood::Gaussian;
        let (least_noise, most_signal) = if may_interpolate { (1e-12, 1e6) } else { (least_noise, 100.0) };
        let most_variance = if may_interpolate { most_signal } else { most_variance };
        // An input drops out only once its share of the signal variance, about 1/ℓ², is below the noise.
        let longest = if may_interpolate { 1e6 } else { 1e3 };

        let mut layout = Layout { all: Vec::new(), bounds: vec![(0.0, 0.0)] };
        let duties = duties(structure, &structure.node, variance);
        let all_sizes = Vec::from_iter(structure.inputs.tasks.iter().map(|tasks| (tasks, sizes(data, tasks, scale))));
        let sizes_of = |tasks: Option<&Tasks>| {
            all_sizes.iter().find(|known| Some(known.0) == tasks).map_or(&[][..], |known| &known.1)
        };
        // A level's own function stands in for any noise that is missed, so a fidelity's is not held away from zero.
        let noise_prior = if structure.fidelities().is_some() { Prior::Flat } else { Prior::Noise };
        for of in &structure.hyperparameters {
            let vectors = structure.parts[of.leaf].vectors.as_ref();
            let tasks =
                if let Role::Noise(_) = of.role { structure.outputs() } else { vectors.map(|vectors| &vectors.tasks) };
            if layout.push_of_task(of, sizes_of(tasks), (variance * data.mean_weight(), least_noise, noise_prior)) {
                continue;
            }
            // A level of fidelity may be of any size beside the others.
            let (size, duty) = duties[of.leaf];
            let level = structure.level_of(of.leaf).filter(|_| duty == Duty::Carries);
            let size = size * level.map_or(1.0, |(tasks, level)| sizes_of(Some(tasks))[level].powi(2));
            layout.push_kernel(data, of, (size, duty), [most_variance, longest])?;
        }
        layout.level_axes(structure);
        layout.tie_scarce_levels(structure, &rows_of_levels(data));
        layout.share_lengthscales(structure);
        let units = layout.all.iter().map(|parameter| parameter.unit).collect();

        let signal = Parameter::positive(&structure.signal_variance(), variance, Prior::SIGNAL, Start::Variance(0));
        let signal = layout.push(signal.clone(), Some(signal.bounds((1e-6, most_signal))));
        let (unit, most_noise) =
            if likelihood.has_dispersion() { (1.0, 100.0) } else { (variance * data.mean_weight(), 10.0) };
        let noise = Parameter {
            may_end_at: [may_interpolate || likelihood.has_dispersion() || data.has_extra_noise, false],
            ..Parameter::positive(&settings.noise_variance, unit, Prior::Noise, Start::Noise)
        };
        // Known noise variances enter the likelihood as they are, times e⁰.
        let has_one_noise = data.noise.is_none() && likelihood.has_noise() && structure.noises().is_empty();
        let is_shared = likelihood.has_dispersion() || data.has_extra_noise || has_one_noise;
        let noise = layout
            .push(noise.clone(), Some(if is_shared { noise.bounds((least_noise, most_noise)) } else { (0.0, 0.0) }));
        let (low, high) = match settings.prior_mean {
            Setting::Within(low, high) => (low, high),
            Setting::Free => range,
        };
        let mean = Parameter {
            origin: Some(origin),
            // Under a signal variance far above the targets', the likelihood hardly depends on the mean.
            may_end_at: [may_interpolate || structure.node.has_warp(); 2],
            ..Parameter::positive(&settings.prior_mean, scale, Prior::Flat, Start::At(0.0))
        };
        let mean = layout.push(mean, Some(((low - origin) / scale, (high - origin) / scale)));

        let basis = |_| {
            let embedding = Embedding::new(structure, &data.x, units);
            Basis::new(&embedding, &embedding.apply_checked(data.x.clone())?).map(|basis| (basis, embedding))
        };
        Ok(Self {
            structure: structure.clone(),
            low: layout.bounds.iter().map(|bounds| bounds.0).collect(),
            high: layout.bounds.iter().map(|bounds| bounds.1).collect(),
            all: layout.all,
            signal,
            noise,
            mean,
            origin,
            scale,
            flat: spread == 0.0,
            informative_rows,
            trend_variance: if structure.inputs.trend.is_some() { data.proper_trend_variance() } else { 0.0 },
            penalty: Penalty { uses_priors: settings.priors, is_wide: is_simulation(data), ..Penalty::default() },
            trend: structure.inputs.trend.map(basis).transpose()?,
        })
    }

    /// Each of the kernel's hyperparameters that is learned: its number, its role and its entry of θ.
    pub fn of_kernel(&self) -> impl Iterator<Item = (usize, Role, usize)> {
        let each = self.structure.hyperparameters.iter().zip(&self.all).enumerate();
        each.map(|(at, (of, parameter))| (at, of.role, parameter.slot)).filter(|&(.., slot)| slot > 0)
    }

    /// The entry of θ of a kernel's hyperparameter, and what turns a derivative in that hyperparameter into one in the entry.
    pub fn entry_of(&self, at: usize) -> (usize, f64) {
        let is_scaled = matches!(self.structure.hyperparameters[at].role, Role::Weight(..) | Role::Multiple(_));
        (self.all[at].slot, if is_scaled { self.all[at].unit } else { 1.0 })
    }

    /// The number of fitted parameters, including the trend's coefficients.
    pub fn freedom(&self) -> usize {
        let coefficients = self.trend.as_ref().map_or(0, |trend| trend.0.len());
        self.low.iter().zip(&self.high).filter(|(low, high)| low < high).count() + coefficients
    }

    /// About how many of the entries the data have determined. One that they leave open stays at its prior's centre, and
    /// one that they determine lies about a prior std from it (MacKay 1992).
    pub fn effective_freedom(&self, theta: &ArrayRef1<f64>) -> f64 {
        let learned = self.all.iter().filter(|parameter| self.low[parameter.slot] < self.high[parameter.slot]);
        learned.map(|parameter| parameter.prior.surprise(theta[parameter.slot]).powi(2).min(1.0)).sum()
    }

    pub fn clamp(&self, mut theta: Array1<f64>) -> Array1<f64> {
        ndarray::azip!((entry in &mut theta, &low in &self.low, &high in &self.high) *entry = entry.clamp(low, high));
        theta
    }

    /// The allowed θ nearest to these entries.
    fn with_entries(&self, entry: impl Fn(usize, &Parameter) -> f64) -> Array1<f64> {
        let mut theta = Array1::zeros(self.low.len());
        self.all.iter().enumerate().for_each(|(at, parameter)| theta[parameter.slot] = entry(at, parameter));
        self.clamp(theta)
    }

    /// A θ to start from. `reach` is the lengthscale over the typical distance between rows, and the variances are over
    /// the target's.
    pub fn guess(&self, reach: f64, signal_variance: f64, noise_variance: f64) -> Array1<f64> {
        let each = signal_variance / self.structure.terms.len() as f64;
        self.guess_by_leaf(|_| (reach, each), noise_variance)
    }

    /// Like [`Self::guess`], with a reach and a variance for each leaf.
    pub fn guess_by_leaf(&self, of_leaf: impl Fn(usize) -> (f64, f64), noise_variance: f64) -> Array1<f64> {
        self.with_entries(|_, parameter| match parameter.start {
            Start::At(entry) => entry,
            Start::Reach(leaf, distance) => (of_leaf(leaf).0 * distance).ln(),
            Start::Variance(leaf) => of_leaf(leaf).1.ln(),
            Start::Noise => noise_variance.ln(),
        })
    }

    /// θ in the user's units.
    pub fn values(&self, theta: &ArrayRef1<f64>) -> Hyperparameters {
        let all: Vec<f64> = self.all.iter().map(|parameter| parameter.value(theta)).collect();
        Hyperparameters::from_slice(&self.structure, &all).expect("one for each")
    }

    /// The allowed θ nearest to these values.
    pub fn theta(&self, values: &Hyperparameters) -> Array1<f64> {
        let values = values.to_vec();
        self.with_entries(|at, Parameter { unit, origin, .. }| {
            origin.map_or_else(|| (values[at] / unit).ln(), |origin| (values[at] - origin) / unit)
        })
    }

    /// The std of each value, from the curvature in θ. One that is fixed, or on a bound, has none.
    pub fn stds(&self, values: &Hyperparameters, curvature: &Curvature) -> Vec<Option<f64>> {
        let theta = self.theta(values);
        let is_free = |&i: &usize| self.low[i] + 1e-9 < theta[i] && theta[i] < self.high[i] - 1e-9;
        let free: Vec<usize> = (0..theta.len()).filter(is_free).collect();
        let Some(variances) = curvature.variances(&free) else { return Vec::new() };
        let std = |(parameter, value): (&Parameter, f64)| {
            let slope = if parameter.origin.is_some() { parameter.unit } else { value };
            Some(slope * variances[free.binary_search(&parameter.slot).ok()?].sqrt()).filter(|std| std.is_finite())
        };
        self.all.iter().zip(values.to_vec()).map(std).collect()
    }

    /// The number of each learned hyperparameter that is on a bound which may have held it back, and which bound.
    pub fn on_bounds(&self, values: &Hyperparameters) -> impl Iterator<Item = (usize, &'static str)> {
        self.all.iter().zip(values.to_vec()).enumerate().filter_map(|(at, (parameter, value))| {
            let ends = [&self.low, &self.high].map(|theta| parameter.value(theta));
            let is_default = match parameter.setting {
                Setting::Within(low, high) => [low == 0.0, high == f64::MAX],
                Setting::Free => [true; 2],
            };
            let is_on = |end: usize| {
                (value - ends[end]).abs() <= 1e-9 * ends[end].abs() && !(parameter.may_end_at[end] && is_default[end])
            };
            (0..2).find(|&end| ends[0] < ends[1] && is_on(end)).map(|end| (at, ["lower", "upper"][end]))
        })
    }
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
fn spread_on_globe(data: &Observations) -> f64 {
    let Some([longitude, latitude]) = data.structure.inputs.sphere else { return 0.0 };
    let points: Vec<_> = data.x.coordinates.rows().into_iter().map(|x| on_globe(x[longitude], x[latitude])).collect();
    let spread = (0.5 * ndarray::aview2(&points).var_axis(ndarray::Axis(0), 0.0).sum()).sqrt();
    if spread > 1e-14 * EARTH_RADIUS { spread } else { 0.0 }
}

/// The spread, or for constant values their size, or one.
fn unit_of(mean: f64, spread: f64) -> f64 {
    [spread, mean.abs(), 1.0].into_iter().find(|&unit| unit > 0.0).unwrap_or(1.0)
}
