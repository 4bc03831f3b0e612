//! The model of one outcome, on the scale that its transform gives it.

use ndarray::{Array1, Array2, ArrayRef2};

use super::experiment::Predicted;
use super::region::has_region;
use super::space::Space;
use crate::acquire::KrigingBeliever;
use crate::acquire::improvement::Normal;
use crate::columnwise::median;
use crate::error::Result;
use crate::kernel::Kernel;
use crate::likelihood::Transform;
use crate::model::{Gp, Posterior};

/// Up to this many rows, predictions use a dense Cholesky factor, and their std accounts for pending rows.
pub(super) const MOST_DENSE: usize = 1024;
/// The noise variance of a pending row under the kriging believer, relative to a measurement's. With more noise, a
/// batch would hold near-duplicates of that row.
const PENDING_NOISE: f64 = 1e-3;
/// How far beyond the best value a goal's cost is zero, as a fraction of the median gap between a row and the best.
const HEADROOM: f64 = 0.5;

/// The range of the success model's values in which a run gives a result.
pub(super) const SUCCESS: [f64; 2] = [0.0, f64::INFINITY];

/// The quantity that a surrogate models.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    /// An outcome in its own unit.
    Plain,
    /// An outcome on the scale that suits it best.
    Transformed,
    /// The only goal, with its [`Outcome::sign`](super::spec::Outcome::sign). It is transformed as a cost from a little
    /// past the best so far, since a logarithm about the outcome's own zero would turn a minimum there into a spike.
    Goal(f64),
    /// 1 for a run that gave a result, and −1 for one that failed.
    Success,
}

pub(super) struct Surrogate {
    /// The model of `offset + factor × outcome`.
    pub posterior: Posterior,
    /// The index of its outcome in the space, or `None` for the success model.
    pub outcome: Option<usize>,
    offset: f64,
    factor: f64,
    believer: Option<KrigingBeliever>,
    /// If it is a goal, 1 where more is better on the model's scale, and −1 where less is.
    pub sign: Option<f64>,
    /// The outcome's limits, on the latent scale.
    pub limits: Option<[f64; 2]>,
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
    // Distances grow as the root of the number of inputs.
    let longest = if has_region(space) { 1.0 } else { 4.0 } * (inputs / 20.0).sqrt().max(1.0);
    kernel.with_lengthscale_bounds(space.inputs.iter().flat_map(|input| match input.levels() {
        Some(levels) => vec![2.0..=5.0; levels.values.len()],
        None => vec![shortest..=longest.max(2.0 * shortest)],
    }))
}

/// A value whose square is beyond f64, such as 1e200, is a penalty for a bad run. It becomes one far beyond all others.
fn without_penalties(y: &Array1<f64>) -> Array1<f64> {
    let is_penalty = |value: f64| value.abs() > 1e100;
    let largest = y.fold(1.0, |most: f64, &value| if is_penalty(value) { most } else { most.max(value.abs()) });
    y.mapv(|value| if is_penalty(value) { (10.0 * largest).copysign(value) } else { value })
}

fn ordered([a, b]: [f64; 2]) -> [f64; 2] {
    [a.min(b), a.max(b)]
}

impl Surrogate {
    /// Fits the model of an `outcome`, or with `None` the success model. `base` has the seed,
    /// the device and the progress callback.
    pub fn fit(base: &Gp, space: &Space, outcome: Option<usize>, x: &Array2<f64>, y: &Array1<f64>) -> Result<Self> {
        let goals = space.outcomes.iter().filter(|outcome| outcome.goal.is_some()).count();
        let role = match outcome.map(|k| space.outcomes[k].sign()) {
            Some(Some(sign)) if goals == 1 => Quantity::Goal(sign),
            // Several goals are not transformed, because the hypervolume is measured in their own units.
            Some(Some(_)) => Quantity::Plain,
            Some(None) => Quantity::Transformed,
            None => Quantity::Success,
        };
        let mut gp = base.clone().with_kernel(kernel(space, y.len(), role));
        gp.checks = false;
        let y = &without_penalties(y);
        let gp = match role {
            Quantity::Plain => gp,
            Quantity::Transformed | Quantity::Goal(_) => gp.with_transform(Transform::Auto),
            Quantity::Success => gp.with_prior_mean(0.0),
        };
        let (offset, factor) = match role {
            Quantity::Goal(sign) => {
                let least = y.fold(f64::INFINITY, |least, value| least.min(-sign * value));
                let gaps = y.iter().map(|value| -sign * value - least).filter(|&gap| gap > 0.0);
                (HEADROOM * median(gaps) - least, -sign)
            }
            _ => (0.0, 1.0),
        };
        let is_dense = y.len() <= MOST_DENSE;
        let posterior = if is_dense { gp.with_samples(0) } else { gp }.fit(x, &(offset + factor * y))?;
        let believer = is_dense.then(|| KrigingBeliever::new(&posterior)).transpose()?;
        let mut model = Self { posterior, outcome, offset, factor, believer, sign: None, limits: None };
        model.sign = outcome.and_then(|k| space.outcomes[k].sign()).map(|sign| sign * factor);
        let limits = outcome.map_or(Some(SUCCESS), |k| space.outcomes[k].limits());
        model.limits = limits.map(|ends| ordered(ends.map(|end| model.scaled(offset + factor * end))));
        Ok(model)
    }

    /// Predicts a measurement at each row, in the outcome's unit.
    pub fn predict(&self, x: &ArrayRef2<f64>) -> Result<Vec<Predicted>> {
        let found = self.posterior.predict(x)?;
        let ends = [found.quantile(0.025)?, found.quantile(0.975)?];
        let in_unit = |value: f64| (value - self.offset) / self.factor;
        let one = |i: usize| {
            let [low, high] = ordered([in_unit(ends[0][i]), in_unit(ends[1][i])]);
            Predicted { mean: in_unit(found.mean[i]), low, high }
        };
        Ok((0..x.nrows()).map(one).collect())
    }

    /// Maps a value to the latent scale. A value outside the transform's domain becomes infinite.
    fn scaled(&self, value: f64) -> f64 {
        let scaled = if value.is_finite() { self.posterior.warped().warp.apply(value) } else { value };
        if scaled.is_nan() { f64::INFINITY.copysign(value) } else { scaled }
    }

    /// The latent mean and std at each row.
    pub fn predict_latent(&self, x: &ArrayRef2<f64>) -> Result<Vec<Normal>> {
        if let Some(believer) = &self.believer {
            return believer.at(x);
        }
        let found = self.posterior.latent().predict(x)?;
        let floor = 1e-7 * self.signal_std();
        Ok(found.mean.iter().zip(&found.latent_std).map(|(&mean, &std)| [mean, std.max(floor)]).collect())
    }

    pub fn signal_std(&self) -> f64 {
        self.posterior.signal_variance().sqrt()
    }

    /// Lowers the std around rows whose result is not known.
    pub fn add_pending(&mut self, x: &ArrayRef2<f64>) -> Result<()> {
        self.believer.as_mut().map_or(Ok(()), |believer| believer.add_pending(x, PENDING_NOISE))
    }

    /// The latent posterior, conditioned on these rows having their predicted medians.
    pub fn conditioned_on_pending(&self, x: &ArrayRef2<f64>) -> Result<Posterior> {
        if x.nrows() == 0 {
            return Ok(self.posterior.latent());
        }
        let warp = self.posterior.warped().warp;
        let medians = self.posterior.latent().predict_mean(x)?.mapv(|mean| warp.invert(mean));
        Ok(self.posterior.update(x, &medians)?.latent())
    }
}
