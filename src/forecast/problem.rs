//! The forecast of one series: its scale, its seasons, its model, and the way back to its own unit.

use ndarray::{Array1, Array2, Axis};

use super::grid::{Season, Step};
use super::inference::Inference;
use super::recipe::{Component, Recipe};
use super::regressors::Regressors;
use super::times::Time;
use crate::calendar::YEAR;
use crate::columnwise::median;
use crate::learn::cycles_of;
use crate::likelihood::{normal_cdf, normal_quantile};

/// Without a season, the priors count time in this many steps, or in years of the calendar.
const PLAIN_CYCLE: f64 = 12.0;

/// A value is wild at this many robust stds from its prediction, and they are sought at most this often.
const WILD: f64 = 6.0;
const ROUNDS: usize = 2;

/// The distribution of each future value: normal, or the square of a normal that is cut off at zero.
#[derive(Clone, Debug)]
pub(super) struct Marginals {
    mean: Array1<f64>,
    std: Array1<f64>,
    pub is_root: bool,
}

impl Marginals {
    fn value(&self, latent: f64) -> f64 {
        if self.is_root { latent.max(0.0).powi(2) } else { latent }
    }

    pub fn quantile(&self, probability: f64) -> Array1<f64> {
        (&self.mean + normal_quantile(probability) * &self.std).mapv(|latent| self.value(latent))
    }

    /// The mean and the std of the values.
    pub fn moments(&self) -> (Array1<f64>, Array1<f64>) {
        let of = |(&mean, &std): (&f64, &f64)| {
            let z = mean / std;
            if !self.is_root {
                return (mean, std);
            } else if z > 8.0 || std == 0.0 {
                return (mean * mean + std * std, std * (4.0 * mean * mean + 2.0 * std * std).sqrt());
            }
            let (above, density) = (normal_cdf(z), (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt());
            let second = ((z * z + 1.0) * above + z * density).max(0.0);
            let fourth = (z.powi(4) + 6.0 * z * z + 3.0) * above + (z * z + 5.0) * z * density;
            (std * std * second, std * std * (fourth - second * second).max(0.0).sqrt())
        };
        let (mean, std): (Vec<f64>, Vec<f64>) = self.mean.iter().zip(&self.std).map(of).unzip();
        (mean.into(), std.into())
    }
}

/// A series' rows with values, and then its future ones.
pub(super) struct Problem<'a> {
    pub step: Step,
    pub times: &'a [Time],
    pub values: &'a [f64],
    pub features: &'a Array2<f64>,
}

pub(super) struct Outcome {
    pub marginals: Marginals,
    pub seasons: Vec<Season>,
    /// The rows with wild values, which [`Problem::solve`] leaves out.
    pub wild: Vec<usize>,
    /// At every other row, on the latent scale, if they were asked for.
    pub components: Vec<(Component, Array1<f64>)>,
}

/// The absolute change of each value from the one a `lag` before, where there is one.
pub(super) fn changes<'a>(positions: &'a [f64], values: &'a [f64], lag: f64) -> impl Iterator<Item = f64> + 'a {
    positions.iter().zip(values).filter_map(move |(position, value)| {
        let earlier = positions.partition_point(|&other| other <= position - lag - 0.5);
        (positions[earlier] < position - lag + 0.5).then(|| (value - values[earlier]).abs())
    })
}

/// The mean of some changes, if there are three or more and it is not zero.
pub(super) fn usual(changes: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = changes.fold((0.0, 0), |(sum, count), change| (sum + change, count + 1));
    (count >= 3 && sum > 0.0).then(|| sum / f64::from(count))
}

/// The mean of some values, and their usual change over a `lag`. Without enough such changes, those between neighbours
/// stand in, as a random walk's would.
fn standardisation(positions: &[f64], values: &[f64], lag: f64) -> (f64, f64) {
    let n = values.len() as f64;
    let centre = values.iter().map(|value| value / n).sum::<f64>();
    let neighbours = values.windows(2).map(|pair| (pair[1] - pair[0]).abs() * lag.min(PLAIN_CYCLE).sqrt());
    // Values that never change leave only their size to go by, and less of it the more there are.
    let of_size = 0.1 * centre.abs().max(f64::from(centre == 0.0)) / (n * n);
    let seasonal = usual(changes(positions, values, lag)).filter(|&scale| scale > 1e-9 * centre.abs());
    (centre, seasonal.or_else(|| usual(neighbours.clone())).unwrap_or(neighbours.fold(of_size, f64::max)))
}

/// The rows whose leave-one-out errors are far beyond the usual one, and that stand alone: at a change of level, one
/// neighbour agrees. In a long series, only those count that could move the noise variance by 2%, or that are recent.
fn wild_rows(targets: &[f64], left_out: &[(f64, f64)]) -> Vec<usize> {
    let n = targets.len();
    // Where most values repeat, as zeros do, every other would seem wild.
    if n < 12 || median(targets.windows(2).map(|pair| (pair[1] - pair[0]).abs())) == 0.0 {
        return Vec::new();
    }
    let scores = Vec::from_iter(left_out.iter().map(|(error, std)| (error / std).abs()));
    let usual = 1.4826 * median(scores.iter().copied());
    let is_wild = |&row: &usize| {
        let bar = if row + 3 < n { WILD.max((0.02 * n as f64).sqrt()) } else { WILD };
        let mut neighbours = [row.wrapping_sub(1), row + 1].into_iter().filter(|&other| other < n);
        scores[row] > bar * usual
            && scores[row] > 3.0
            && neighbours
                .all(|other| (targets[row] - targets[other]) / left_out[row].0 > 0.5 && scores[other] < scores[row])
    };
    (0..n).filter(is_wild).collect()
}

impl Problem<'_> {
    /// The calendar's seasons or, where it has none to offer, the two clearest cycles of the values.
    fn seasons(&self, positions: &[f64], latent: &[f64]) -> Vec<Season> {
        let mut seasons = self.step.seasons(self.times[0], self.times[latent.len() - 1]);
        if seasons.is_empty() && matches!(self.step, Step::Number(_) | Step::Elapsed(_)) {
            let positions = &positions[..latent.len()];
            let found = cycles_of(ndarray::aview1(positions), latent, false, [2.0, f64::INFINITY], 0);
            seasons.extend(found.iter().filter(|cycle| cycle.is_clear).take(2).map(|cycle| {
                // A peak is placed to within a small part of one cycle in the span.
                let doubt = 0.25 * cycle.period.powi(2) / (positions[positions.len() - 1] - positions[0]);
                let is_whole = (cycle.period - cycle.period.round()).abs() < doubt;
                Season { name: "cycle", steps: if is_whole { cycle.period.round() } else { cycle.period } }
            }));
            seasons.sort_by(|a, b| a.steps.total_cmp(&b.steps));
        }
        seasons
    }

    /// The steps that the priors count time in.
    fn cycle(&self, seasons: &[Season]) -> f64 {
        let plain = match self.step {
            Step::Number(1.0) if (1000.0..3000.0).contains(&self.times[0].instant) => 1.0,
            Step::Months(..) | Step::Days(7..) => YEAR / self.step.length(),
            Step::Number(_) | Step::Elapsed(_) | Step::Days(_) => PLAIN_CYCLE,
        };
        seasons.last().map_or(plain, |season| season.steps).max(1.0)
    }

    /// The forecast without any wild values. The wildest hide the others, so they are sought again once they are gone.
    pub fn solve(&self, wants_components: bool) -> Result<Outcome, String> {
        let n = self.values.len();
        let whole = self.solve_as_it_is(wants_components)?;
        let (mut last, mut wild) = (None, Vec::new());
        let mut kept = Vec::from_iter(0..self.times.len());
        for _ in 0..ROUNDS {
            let found = &last.as_ref().unwrap_or(&whole).wild;
            if found.is_empty() {
                break;
            }
            wild.extend(found.iter().rev().map(|&at| kept.remove(at)));
            // So many are the series' nature.
            if wild.len() > (n / 50).max(2) {
                return Ok(Outcome { wild: Vec::new(), ..whole });
            }
            let times = &Vec::from_iter(kept.iter().map(|&row| self.times[row]));
            let values = &Vec::from_iter(kept.iter().filter_map(|&row| self.values.get(row).copied()));
            let features = &self.features.select(Axis(0), &kept);
            last = Some(Problem { step: self.step, times, values, features }.solve_as_it_is(wants_components)?);
        }
        Ok(Outcome { wild, ..last.unwrap_or(whole) })
    }

    fn solve_as_it_is(&self, wants_components: bool) -> Result<Outcome, String> {
        let Self { step, times, values, features } = *self;
        let n = values.len();
        let is_root = values.iter().all(|&value| value >= 0.0);
        let latent = Vec::from_iter(values.iter().map(|&value| if is_root { value.sqrt() } else { value }));
        let positions = Vec::from_iter(times.iter().map(|&time| step.position(time)));
        let clock = Vec::from_iter(times.iter().map(|&time| step.on_clock(time)));
        let seasons = self.seasons(&positions, &latent);
        let cycle = self.cycle(&seasons);
        // A year is compared over whole weeks, where those are a season too.
        let unit = seasons.iter().find(|season| season.name == "week").map_or(1.0, |week| week.steps);
        let (centre, scale) = standardisation(&positions[..n], &latent, (cycle / unit).round() * unit);
        let targets = Vec::from_iter(latent.iter().map(|value| (value - centre) / scale));

        let Regressors { groups, day_types } = Regressors::new(step, times, features, &targets);
        let recipe = Recipe::new([&positions, &clock], (&seasons, cycle), &groups, day_types.view());
        let states = recipe.at(&[]).0.model.states;
        if states > crate::state_space::MOST_STATES {
            return Err(format!(
                "its features and seasons need {states} states, which is too many; give fewer features, or fewer levels"
            ));
        }
        let unfit = "its values or features span more than f64 can hold; rescale them, and look for outliers";
        let inference = Inference::new(&recipe, &targets).ok_or(unfit)?;
        let (mean, variance) = inference.forecast();
        // Few rows can be fitted by a model that the future then leaves. This widening is empirical.
        let std = variance.sqrt() * (1.0 + 10.0 / n.max(10) as f64) * scale;
        let marginals = Marginals { mean: mean * scale + centre, std, is_root };
        if !marginals.moments().1.iter().all(|std| std.is_finite()) {
            return Err(unfit.into());
        }
        let in_units = |(component, share): (Component, Array1<f64>)| {
            (component, share * scale + if component == Component::Trend { centre } else { 0.0 })
        };
        let components = if wants_components { inference.components() } else { Vec::new() };
        Ok(Outcome {
            marginals,
            seasons,
            wild: wild_rows(&targets, &inference.left_out()),
            components: components.into_iter().map(in_units).collect(),
        })
    }
}
