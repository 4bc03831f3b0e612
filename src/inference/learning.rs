//! Learning hyperparameters by maximising the marginal likelihood.
//!
//! Small data gets the exact likelihood. Large data gets that of a bounded number of blocks, of
//! neighbours, redrawn as the lengthscales change what a neighbour is. The cost
//! then barely grows with n.

use ndarray::Array1;

use super::likelihood::{Rows, evaluate};
use super::newton::{Effort, minimise};
use super::parameters::Parameters;
use super::penalty::Penalty;
use super::refinement::refine;
use super::{Conditioned, Data, Hyperparameters, Settings};
use crate::error::Result;
use crate::kernel::Setting;
use crate::points::partition;
use crate::progress::{Progress, Stage};
use crate::random::Stream;
use crate::solver::{Context, DENSE_ROWS};

/// Up to this many distinct rows, every start is tried on the exact likelihood,
const SEARCH_ROWS: usize = 384;
/// and up to this many, the last steps use it.
const EXACT_ROWS: usize = 1536;
/// Rows in a block. Blocks hold neighbours alone: with random rows mixed in, each has to explain the
/// broad trend again, and lengthscales come out too long.
const BLOCK_ROWS: usize = 256;
/// The rows in a block, and the number of blocks and of Newton steps, in each round. Small blocks cannot
/// tell how smooth a function is over long distances, so the last round's are larger.
const ROUNDS: [(usize, usize, usize); 4] =
    [(BLOCK_ROWS, 12, 6), (BLOCK_ROWS, 24, 5), (BLOCK_ROWS, 64, 8), (768, 16, 3)];

/// The share of a time limit after which learning stops.
pub(crate) const TIME_SHARE: f64 = 0.5;

struct Learner<'a> {
    context: &'a Context<'a>,
    parameters: Parameters<'a>,
    rows: Rows,
}

fn parameters<'a>(data: &Data, settings: &'a Settings) -> Result<Parameters<'a>> {
    // An iterative solve slows down as the noise vanishes, and gains nothing that matters.
    Parameters::new(data, settings, if data.y.len() <= DENSE_ROWS { 1e-8 } else { 1e-6 })
}

/// One note on the learned values that ended on a bound, given the inputs' names. A lengthscale on its default
/// upper bound is left out, because that is how an input drops out.
pub(crate) fn bounds_note(
    data: &Data,
    settings: &Settings,
    values: &Hyperparameters,
    names: &[String],
) -> Result<Option<String>> {
    let parameters = parameters(data, settings)?;
    let [lows, highs] = [&parameters.low, &parameters.high].map(|theta| parameters.values(theta).to_vec());
    let others = ["the signal variance", "the noise variance", "the prior mean"].map(String::from);
    let names = names.iter().take(settings.lengthscales.len()).map(|name| format!("the lengthscale of '{name}'"));
    let mut ends = Vec::new();
    for (k, (name, value)) in names.chain(others).zip(values.to_vec()).enumerate() {
        let is_at = |bound: f64| lows[k] < highs[k] && (value - bound).abs() <= 1e-9 * bound.abs();
        let may_drop_out = match settings.lengthscales.get(k) {
            Some(&Setting::Within(_, high)) => high == f64::MAX,
            other => other.is_some(),
        };
        if is_at(lows[k]) {
            ends.push(format!("{name} ended on its lower bound"));
        } else if is_at(highs[k]) && !may_drop_out {
            ends.push(format!("{name} ended on its upper bound"));
        }
    }
    let more = if ends.len() > 3 { format!(", and {} more did too", ends.len() - 3) } else { String::new() };
    ends.truncate(3);
    Ok((!ends.is_empty()).then(|| format!("{}{more}; wider bounds may fit the data better", ends.join(", "))))
}

/// The hyperparameters, after this many steps of refinement on all the data. The last of those
/// steps' solves is returned as a start for the next.
pub(crate) fn learn(
    context: &Context<'_>,
    data: &Data,
    settings: &Settings,
    refinement: usize,
) -> Result<(Hyperparameters, Option<Conditioned>)> {
    if let Some(values) = settings.fixed() {
        return Ok((values, None));
    }
    let parameters = &parameters(data, settings)?;
    let mut theta = parameters.guess(1.0, 1.0, 0.01);
    if parameters.flat {
        context
            .engine
            .note("every target is the same, so the hyperparameters are defaults and were not learned".into());
        return Ok((parameters.values(&theta), None));
    }
    let mut learner =
        Learner { context, parameters: parameters.clone(), rows: Rows::new(context.engine.host(), data, parameters)? };
    learner.parameters.penalty = Penalty::new(parameters, learner.rows.len(), learner.rows.len() > EXACT_ROWS);
    if learner.rows.len() > EXACT_ROWS {
        learner.rows.cap_repeats();
    }
    let n = learner.rows.len();
    let exact = Effort { steps: 100, gain: 1e-5 };
    let all = || [learner.rows.select(&(0..n as u32).collect::<Vec<_>>())];
    if n <= SEARCH_ROWS {
        return Ok((parameters.values(&learner.search(&all(), 5, exact)?), None));
    }

    theta = learner.search(&learner.blocks(&theta, BLOCK_ROWS, 4, 0), 3, Effort { steps: 8, gain: 1.0 })?;
    let mut blocks = Vec::new();
    for (round, (rows, count, steps)) in ROUNDS.into_iter().enumerate() {
        blocks = learner.blocks(&theta, rows, count, 1 + round as u64);
        theta = learner.minimise(&blocks, theta, Effort { steps, gain: 1.0 }, 0.2 * (1 + round) as f64)?.0;
    }
    if n <= EXACT_ROWS {
        theta = learner.minimise(&all(), theta, Effort { steps: 30, gain: 1e-3 }, 0.9)?.0;
    } else if refinement > 0 {
        let share = n as f64 / blocks.iter().map(Rows::len).sum::<usize>() as f64;
        if let Some(mut at) = evaluate(&blocks, parameters, &theta, true) {
            at.curvature.scale(share);
            return refine(context, data, parameters, theta, at.curvature, refinement);
        }
    }
    Ok((parameters.values(&theta), None))
}

impl Learner<'_> {
    fn blocks(&self, theta: &Array1<f64>, rows: usize, count: usize, round: u64) -> Vec<Rows> {
        let generator = &mut Stream::Learning.generator(self.context.seed, round);
        let all = partition(&self.rows.scaled(&self.parameters, theta), rows, 0.0, generator);
        all.iter().take(count).map(|rows| self.rows.select(rows)).collect()
    }

    fn minimise(
        &self,
        blocks: &[Rows],
        start: Array1<f64>,
        effort: Effort,
        fraction: f64,
    ) -> Result<(Array1<f64>, f64)> {
        let Context { observer, clock, .. } = self.context;
        let found = minimise(blocks, &self.parameters, start, effort, &|| {
            observer.tell(&Progress::new(Stage::Learning, fraction))?;
            Ok(!clock.past(TIME_SHARE))
        })?;
        log::debug!("learning on {} blocks: {:.2} after {:.2} s", blocks.len(), found.1, clock.seconds());
        Ok(found)
    }

    /// The best of the optima reached from several starts, each the best guess at one lengthscale.
    /// Data is often explained both as a slow trend with noise and as fast wiggles without.
    fn search(&self, blocks: &[Rows], starts: usize, effort: Effort) -> Result<Array1<f64>> {
        let by_value = |a: &(Array1<f64>, f64), b: &(Array1<f64>, f64)| a.1.total_cmp(&b.1);
        let best_at = |reach| {
            let guesses = [(0.5, 0.5), (1.0, 0.03), (1.0, 1e-3)]
                .map(|(signal, noise)| self.parameters.guess(reach, signal, noise));
            let scored = guesses.into_iter().map(|theta| {
                (evaluate(blocks, &self.parameters, &theta, false).map_or(f64::INFINITY, |at| at.value), theta)
            });
            scored.map(|(value, theta)| (theta, value)).min_by(by_value)
        };
        let mut guesses: Vec<_> = [1.0, 0.3, 3.0, 0.1, 0.02, 0.003].into_iter().filter_map(best_at).collect();
        guesses.sort_by(by_value);
        guesses.dedup_by(|a, b| a.0 == b.0);
        let mut best = guesses[0].clone();
        for (i, (start, _)) in guesses.into_iter().take(starts).enumerate() {
            let found = self.minimise(blocks, start, effort, 0.05 * i as f64)?;
            // A later start must be clearly better, so that rounding never picks between equal optima.
            if i == 0 || found.1 < best.1 - 0.01 {
                best = found;
            }
        }
        Ok(best.0)
    }
}
