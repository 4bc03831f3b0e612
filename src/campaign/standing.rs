//! Where a campaign stands: which inputs matter, and how much is left to gain or to learn.

use ndarray::{Array1, Array2, Axis};

use super::Campaign;
use super::batch::POOL;
use super::input::Point;
use super::outcome::Aim;
use super::study::{Purpose, Study};
use super::surrogate::Surrogate;
use crate::acquire::improvement::log_within;
use crate::error::Result;
use crate::random::mix;

/// The pairs of points that importances come from, the points of averages over the space, and the samples of a gain.
const PAIRS: usize = 512;
const POINTS: usize = 2048;
const SAMPLES: usize = 256;

/// What the model of one outcome says of the whole space, from [`Campaign::standing`]. Figures are in the outcome's unit.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let mut campaign = Campaign::new("[inputs]\nheat = { range = [20, 90] }\n[outcomes]\nyield = { goal = 'maximize' }")?;
/// let heats = Array1::linspace(20.0, 90.0, 15);
/// let yields = heats.mapv(|heat: f64| 80.0 - (heat - 70.0).powi(2) / 50.0);
/// campaign.tell(&Table::new().with_numbers("heat", heats).with_numbers("yield", yields))?;
/// assert!(campaign.standing()?[0].most_gain.unwrap() < 1.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The outcome's name.
    pub outcome: String,
    /// Each input with its share of the model's total Sobol indices, from the greatest down.
    pub importances: Vec<(String, f64)>,
    /// The root mean square of the model's std over the space.
    pub error: f64,
    /// For a goal or a target, how much the best experiment within the limits is expected to beat the best that has been run.
    pub expected_gain: Option<f64>,
    /// The gain that is exceeded with a chance of 5%.
    pub most_gain: Option<f64>,
    /// For a boundary, the share of the space that the model is expected to put on the wrong side.
    pub misclassified: Option<f64>,
    /// For an outcome with limits, the share of the space that is expected to keep them.
    pub within_limits: Option<f64>,
}

impl Campaign {
    /// For each outcome that has a model: which inputs matter, and how much more there is to gain. It tells when to stop.
    pub fn standing(&self) -> Result<Vec<Standing>> {
        self.standing_in(self.study()?.as_ref())
    }

    pub(super) fn standing_in(&self, study: Option<&Study<'_>>) -> Result<Vec<Standing>> {
        let Some(study) = study else { return Ok(Vec::new()) };
        let points = self.space.spread(POINTS, self.seed);
        let (x, gains) = (self.space.features(&points), self.gains(study)?);
        let mut all = Vec::new();
        for (model, gains) in study.models.iter().zip(gains) {
            let Some(outcome) = model.outcome else { continue };
            let found = Array1::from_iter(
                model.predict_latent(&x)?.into_iter().map(|[mean, std]| [mean, model.widening * std]),
            );
            let average = |of: &dyn Fn([f64; 2]) -> f64| found.mapv(of).mean().unwrap_or(0.0);
            let in_unit =
                |[mean, std]: [f64; 2]| 0.5 * (model.scale.outcome(mean + std) - model.scale.outcome(mean - std));
            let wrong = |level: f64| {
                average(&|[mean, std]| log_within([(mean - level).abs(), std], [f64::NEG_INFINITY, 0.0]).exp())
            };
            all.push(Standing {
                outcome: self.space.outcomes[outcome].name.clone(),
                importances: self.importances(model, &points)?,
                error: average(&|at| in_unit(at).powi(2)).sqrt(),
                expected_gain: gains.mean(),
                most_gain: gains.get(gains.len() * 19 / 20).copied(),
                misclassified: model.aim.level().filter(|_| model.aim.explores()).map(wrong),
                within_limits: model.limits.map(|limits| average(&|at| log_within(at, limits).exp())),
            });
        }
        Ok(all)
    }

    /// Jansen's estimate of the mean's total indices: each input in turn takes its values from other points.
    fn importances(&self, model: &Surrogate, points: &[Point]) -> Result<Vec<(String, f64)>> {
        let some = &points[..points.len().min(PAIRS)];
        let means = |changed: Option<usize>| -> Result<Array1<f64>> {
            let moved = some.iter().zip(0..).map(|(point, at)| {
                let mut point = point.clone();
                changed.into_iter().for_each(|k| point[k] = points[mix(self.seed, at) as usize % points.len()][k]);
                point
            });
            let found = model.predict_latent(&self.space.features(&Vec::from_iter(moved)))?;
            Ok(found.into_iter().map(|[mean, _]| model.scale.outcome(mean)).collect())
        };
        let usual = means(None)?;
        let effects = (0..self.space.inputs.len()).map(|k| Ok((means(Some(k))? - &usual).pow2().sum()));
        let effects: Array1<f64> = effects.collect::<Result<_>>()?;
        let total = effects.sum().max(f64::MIN_POSITIVE);
        let mut all =
            Vec::from_iter(self.inputs().zip(effects).map(|((name, _), effect)| (name.to_owned(), effect / total)));
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(all)
    }

    /// For each model with an objective, its gain under each joint sample, in ascending order. That is the best of some
    /// promising points less the best of the rows, among those that keep the limits in that sample.
    fn gains(&self, study: &Study<'_>) -> Result<Vec<Array1<f64>>> {
        let mut search = self.search();
        let mut points = Vec::from_iter(study.leaders.iter().take(POOL).map(|&point| point.clone()));
        let rows = points.len();
        let pool = search.pool(2 * POOL, &study.leaders, None);
        let promising = super::search::top(&study.acquisitions(Purpose::Improve, &pool)?, POOL);
        points.extend(promising.into_iter().map(|at| pool[at].clone()));
        if rows == 0 || study.models.iter().all(|model| !model.aim.is_objective()) {
            return Ok(vec![Array1::zeros(0); study.models.len()]);
        }
        let x = self.space.features(&points);
        let draw = |(model, at): (&Surrogate, u64)| {
            let (latent, x) = (model.posterior.latent(), model.inputs(&x)?);
            let mean = latent.predict_mean(&x)?.insert_axis(Axis(1));
            Ok((latent.draw_samples(SAMPLES, mix(self.seed, at))?.evaluate(&x)? - &mean) * model.widening + mean)
        };
        let draws: Vec<Array2<f64>> = study.models.iter().zip(1..).map(draw).collect::<Result<_>>()?;
        let is_feasible = Array2::from_shape_fn(draws[0].dim(), |at| {
            study
                .models
                .iter()
                .zip(&draws)
                .all(|(model, draws)| model.limits.is_none_or(|[low, high]| (low..=high).contains(&draws[at])))
        });
        let of_model = |(model, draws): (&Surrogate, &Array2<f64>)| {
            let aim =
                model.outcome.filter(|_| model.aim.is_objective()).map_or(Aim::None, |k| self.space.outcomes[k].aim());
            let best = |sample: usize, end: usize| {
                let within = (0..end).filter(|&row| is_feasible[(row, sample)]);
                within.filter_map(|row| aim.objective(model.scale.outcome(draws[(row, sample)]))).reduce(f64::max)
            };
            let mut gains = Vec::from_iter(
                (0..SAMPLES).filter_map(|sample| Some(best(sample, points.len())? - best(sample, rows)?)),
            );
            gains.sort_by(f64::total_cmp);
            // Where the rows seldom keep the limits, there is no best to gain on.
            if 2 * gains.len() < SAMPLES { Array1::zeros(0) } else { gains.into() }
        };
        Ok(study.models.iter().zip(&draws).map(of_model).collect())
    }
}
