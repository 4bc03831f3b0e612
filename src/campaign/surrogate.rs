//! The model of one outcome, on the scale that its transform gives it.

use std::borrow::Cow;

use ndarray::{Array1, Array2, Axis, concatenate};

use super::experiment::Predicted;
use super::input::Input;
use super::outcome::{Aim, Outcome};
use super::region::has_region;
use super::scale::{Scale, without_penalties};
use super::space::Space;
use crate::acquire::KrigingBeliever;
use crate::acquire::improvement::{Normal, Objective};
use crate::columnwise::{median, moments};
use crate::error::Result;
use crate::kernel::Kernel;
use crate::likelihood::Transform;
use crate::model::{Gp, Posterior};

/// Up to this many rows, predictions use a dense Cholesky factor, and their std accounts for pending rows.
pub(super) const MOST_DENSE: usize = 1024;
/// The fewest rows that hyperparameters are learned from.
const FEWEST: usize = 3;
/// The noise variance of a pending row under the kriging believer, relative to a measurement's. With more noise, a
/// batch would hold near-duplicates of that row.
const PENDING_NOISE: f64 = 1e-3;
/// How far beyond the best value a goal's cost is zero, as a fraction of the median gap between a row and the best.
const HEADROOM: f64 = 0.5;
/// An input with up to this many values has been tried at most of them early on, and may have a longer lengthscale.
const FEW_VALUES: usize = 10;
/// The longest lengthscale of a number, in units of its range: usually, and where long ones are safe or needed.
const LONGEST: (f64, f64) = (1.0, 4.0);
/// The factor on every reported std, and the weight of each hyperparameter's own uncertainty. Together they gave
/// suggestions' intervals a coverage of 95% on the tuning problems.
const WIDENING: (f64, f64) = (1.1, 2.0);
/// The lengthscale of a model that has nothing to learn one from, as a share of the diagonal of the inputs' ranges.
const VAGUE_LENGTH: f64 = 0.25;

/// The range of the success model's values in which a run gives a result.
pub(super) const SUCCESS: [f64; 2] = [0.0, f64::INFINITY];

/// The quantity that a surrogate models.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    /// An outcome in its own unit.
    Plain,
    /// An outcome on the scale that suits it best.
    Transformed,
    /// The only goal, with the sign of its [`Aim::Extreme`]. It is transformed as a cost from a little past the best so far,
    /// since a logarithm about the outcome's own zero would turn a minimum there into a spike.
    Goal(f64),
    /// 1 for a run that gave a result, and −1 for one that failed.
    Success,
}

pub(super) struct Surrogate {
    pub posterior: Posterior,
    /// The index of its outcome in the space, or `None` for the success model.
    pub outcome: Option<usize>,
    pub scale: Scale,
    believer: Option<KrigingBeliever>,
    /// The outcome's aim and limits, on the latent scale.
    pub aim: Aim,
    pub limits: Option<[f64; 2]>,
    /// The model of the same outcome in a related campaign. This one is a multiple of that plus a function of its own, as
    /// one fidelity is of another. The multiple is the coefficient of a linear leaf, so its uncertainty counts.
    earlier: Option<Box<Self>>,
    /// The factor on the stds of what it reports.
    pub widening: f64,
}

/// A few dozen rows barely determine a lengthscale, so each is bounded, in units of its input's range. One far below
/// the rows' spacing would predict only the prior, and a long one would ignore an input that has hardly been varied.
fn kernel(space: &Space, rows: usize, role: Quantity) -> Kernel {
    if space.inputs[0].fingerprints().is_some() {
        return Kernel::tanimoto();
    }
    // Success is a step function. A smooth kernel would need a short lengthscale to fit the edge, and would then revert
    // to the prior between two failures.
    let (kernel, spacings) =
        if role == Quantity::Success { (Kernel::matern12(), 2.0) } else { (Kernel::matern52(), 0.3) };
    let inputs = space.inputs.len() as f64;
    let shortest = spacings * (rows as f64).powf(-1.0 / inputs);
    // A Pareto front is spread over the space, and needs a model that is accurate all along it.
    let has_front = space.outcomes.iter().filter(|outcome| outcome.aim().is_objective()).count() > 1;
    let longest = |input: &Input| {
        let is_long = has_front || input.choices().is_some_and(|count| count <= FEW_VALUES);
        // Distances grow as the root of the number of inputs.
        (inputs / 20.0).sqrt().max(1.0) * if is_long && !has_region(space) { LONGEST.1 } else { LONGEST.0 }
    };
    kernel.with_lengthscale_bounds(space.inputs.iter().flat_map(|input| match input.levels() {
        Some(levels) => vec![2.0..=5.0; levels.values.len()],
        None => vec![shortest..=longest(input).max(2.0 * shortest)],
    }))
}

/// The model of readings that are too few or all alike, if those cannot settle what is asked of the outcome. They are its prior
/// mean, and what is asked is a std away, so that the search goes where they say least.
fn vague(base: &Gp, space: &Space, outcome: &Outcome, y: &Array1<f64>) -> Option<Gp> {
    let (mean, std) = moments(y.view());
    let limits = outcome.limits().filter(|_| y.iter().any(|&value| !outcome.allows(value)));
    let asked = limits.into_iter().flatten().chain(outcome.aim().level().filter(|_| outcome.aim().explores()));
    let size = asked.map(|level| (level - mean).abs()).reduce(f64::min)?.max(std).max(1e-6 * mean.abs()).max(1e-100);
    let kernel = match space.inputs[0].fingerprints() {
        Some(_) => Kernel::tanimoto(),
        None => Kernel::matern52().with_lengthscale(VAGUE_LENGTH * (space.inputs.len() as f64).sqrt()),
    };
    Some(
        base.clone()
            .with_kernel(kernel.with_signal_variance(size * size))
            .with_noise_variance(1e-4 * size * size)
            .with_prior_mean(mean),
    )
}

fn ordered([a, b]: [f64; 2]) -> [f64; 2] {
    [a.min(b), a.max(b)]
}

/// The features, and then the standardised mean of any earlier model.
fn extended<'x>(x: &'x Array2<f64>, earlier: Option<&Surrogate>) -> Result<Cow<'x, Array2<f64>>> {
    let Some(earlier) = earlier else { return Ok(Cow::Borrowed(x)) };
    let (mean, std) = moments(earlier.posterior.latent().y().view());
    let means = Array1::from_iter(earlier.predict_latent(x)?.into_iter().map(|at| (at[0] - mean) / std));
    Ok(Cow::Owned(concatenate![Axis(1), x.view(), means.insert_axis(Axis(1))]))
}

/// Whether hyperparameters can be learned from these readings.
pub(super) fn can_learn(y: &Array1<f64>) -> bool {
    y.len() >= FEWEST && y.iter().any(|&value| value != y[0])
}

impl Surrogate {
    /// Fits the model of an `outcome`, or with `None` the success model, unless there is nothing to model. `base` has the seed,
    /// the device and the progress callback.
    pub fn fit(
        base: &Gp,
        space: &Space,
        outcome: Option<usize>,
        (x, y): (&Array2<f64>, &Array1<f64>),
        earlier: Option<Self>,
    ) -> Result<Option<Self>> {
        let of = outcome.map(|k| &space.outcomes[k]);
        let goals = space.outcomes.iter().filter(|outcome| outcome.aim().is_objective()).count();
        let y = &without_penalties(y);
        let role = match of.map(Outcome::aim) {
            None => Quantity::Success,
            Some(_) if !can_learn(y) => Quantity::Plain,
            Some(Aim::Extreme(sign)) if goals == 1 => Quantity::Goal(sign),
            Some(Aim::None) => Quantity::Transformed,
            // A hypervolume, a gap from a target and an error are measured in the outcomes' own units.
            Some(_) => Quantity::Plain,
        };
        let earlier = earlier.filter(|_| can_learn(y)).map(Box::new);
        let mut kernel = kernel(space, y.len(), role);
        if earlier.is_some() {
            let name = |k: usize| format!("column_{}", k + 1);
            kernel = kernel.with_columns((0..x.ncols()).map(name)) + Kernel::linear().with_columns([name(x.ncols())]);
        }
        let gp = base.clone().with_kernel(kernel);
        let gp = match role {
            _ if !can_learn(y) => of.filter(|_| !y.is_empty()).and_then(|outcome| vague(base, space, outcome, y)),
            Quantity::Plain => Some(gp),
            Quantity::Transformed | Quantity::Goal(_) => Some(gp.with_transform(Transform::Auto)),
            Quantity::Success => Some(gp.with_prior_mean(0.0)),
        };
        let Some(mut gp) = gp else { return Ok(None) };
        gp.checks = false;
        let (offset, factor) = match role {
            Quantity::Goal(sign) => {
                let least = y.fold(f64::INFINITY, |least, value| least.min(-sign * value));
                let gaps = y.iter().map(|value| -sign * value - least).filter(|&gap| gap > 0.0);
                (HEADROOM * median(gaps) - least, -sign)
            }
            _ => (0.0, 1.0),
        };
        let is_dense = y.len() <= MOST_DENSE;
        let (x, y) = (extended(x, earlier.as_deref())?, offset + factor * y);
        let posterior = if is_dense { gp.with_samples(0) } else { gp }.fit(&x, &y)?;
        let believer = is_dense.then(|| KrigingBeliever::new(&posterior)).transpose()?;
        let warp = posterior.warped().warp;
        let scale = Scale {
            offset,
            factor,
            warp,
            seen: [f64::min, f64::max].map(|extreme| warp.apply(y.iter().copied().reduce(extreme).expect("some rows"))),
            has_true_end: role == Quantity::Transformed,
            range: of.map_or([f64::NEG_INFINITY, f64::INFINITY], Outcome::range),
        };
        let aim = match of.map_or(Aim::None, Outcome::aim) {
            aim if aim.is_objective() && !can_learn(&y) => Aim::None,
            Aim::Extreme(sign) => Aim::Extreme(sign * factor),
            aim => aim,
        };
        let limits = of.map_or(Some(SUCCESS), Outcome::limits).map(|ends| ordered(ends.map(|end| scale.latent(end))));
        let widening = WIDENING.0 * (1.0 + WIDENING.1 * (space.inputs.len() + 2) as f64 / y.len() as f64).sqrt();
        Ok(Some(Self { posterior, outcome, scale, believer, aim, limits, earlier, widening }))
    }

    /// The rows of the posterior's own inputs, given the space's features.
    pub fn inputs<'x>(&self, x: &'x Array2<f64>) -> Result<Cow<'x, Array2<f64>>> {
        extended(x, self.earlier.as_deref())
    }

    /// Its objective at a prediction, if it has one.
    pub fn objective(&self, [mean, std]: Normal) -> Option<Objective> {
        match self.aim {
            Aim::Extreme(sign) => Some(Objective::Normal([sign * mean, std])),
            Aim::Target(target) => Some(Objective::Folded([mean - target, std])),
            Aim::None | Aim::Learn | Aim::Boundary(_) => None,
        }
    }

    /// Predicts a measurement at each row, in the outcome's unit.
    pub fn predict(&self, x: &Array2<f64>) -> Result<Vec<Predicted>> {
        let found = self.posterior.latent().predict(&self.inputs(x)?)?;
        let one = |(&mean, &std): (&f64, &f64)| {
            let std = self.widening * (std * std + self.posterior.noise_variance()).sqrt();
            let at = |stds: f64| self.scale.outcome(mean + stds * std);
            let [low, high] = ordered([-1.96, 1.96].map(|stds| self.scale.end(mean + stds * std)));
            // The trapezoidal rule, out to four stds.
            let nodes = (-16..=16).map(|step| f64::from(step) / 4.0).map(|z| (z, (-0.5 * z * z).exp()));
            let (sum, total) =
                nodes.fold((0.0, 0.0), |(sum, total), (z, weight)| (sum + weight * at(z), total + weight));
            Predicted { mean: (sum / total).clamp(low, high), low, high }
        };
        Ok(found.mean.iter().zip(&found.latent_std).map(one).collect())
    }

    /// The latent mean and std at each row.
    pub fn predict_latent(&self, x: &Array2<f64>) -> Result<Vec<Normal>> {
        let x = self.inputs(x)?;
        if let Some(believer) = &self.believer {
            return believer.at(&x);
        }
        let found = self.posterior.latent().predict(&x)?;
        let floor = 1e-7 * self.signal_std();
        Ok(found.mean.iter().zip(&found.latent_std).map(|(&mean, &std)| [mean, std.max(floor)]).collect())
    }

    /// How much a measurement at each row would lower the variance at the `reference` rows. Without a dense factor, the
    /// row's own variance stands for that.
    pub fn variance_reductions(&self, x: &Array2<f64>, reference: &Array2<f64>) -> Result<Vec<f64>> {
        match &self.believer {
            Some(believer) => believer.variance_reductions(&self.inputs(x)?, &self.inputs(reference)?),
            None => Ok(self.predict_latent(x)?.into_iter().map(|[_, std]| std * std).collect()),
        }
    }

    pub fn signal_std(&self) -> f64 {
        self.posterior.signal_variance().sqrt()
    }

    /// Lowers the std around rows whose result is not known.
    pub fn add_pending(&mut self, x: &Array2<f64>) -> Result<()> {
        let x = self.inputs(x)?;
        self.believer.as_mut().map_or(Ok(()), |believer| believer.add_pending(&x, PENDING_NOISE))
    }

    /// The latent posterior, conditioned on these rows having their predicted medians.
    pub fn conditioned_on_pending(&self, x: &Array2<f64>) -> Result<Posterior> {
        if x.nrows() == 0 {
            return Ok(self.posterior.latent());
        }
        let x = self.inputs(x)?;
        let medians = self.posterior.latent().predict_mean(&x)?.mapv(|mean| self.scale.warp.invert(mean));
        Ok(self.posterior.update(&x, &medians)?.latent())
    }
}
