//! Learning by Adam's steps (Kingma and Ba 2015) on batches of rows, for a kernel with a warp.
//!
//! Such a kernel has hundreds of hyperparameters, and is never the true one. A *draft* finds the scales by the likelihood.
//! The leave-one-out loss then tunes the mean. To keep that from fitting the noise, each gradient is taken at a draw from a
//! normal approximation to the hyperparameters' posterior, as in variational Adam (Khan et al. 2018).

use ndarray::Array1;
use rayon::prelude::*;

use super::Learner;
use super::block::Block;
use super::curvature::Curvature;
use super::objective::Evaluation;
use super::parameters::Parameters;
use super::priors::Penalty;
use crate::error::Result;
use crate::likelihood::Likelihood;
use crate::points::partition;
use crate::random::{Generator, Stream, normal, subset};

/// The most rows in a batch. A step takes two, whose difference shows how noisy the gradient is.
const BATCH_ROWS: usize = 256;
/// Beyond this many rows, a batch is groups of this many neighbours. One partition into groups serves ten steps.
const SCATTERED_ROWS: usize = 1000;
const GROUP_ROWS: usize = 64;
const POOLED_BATCHES: usize = 20;
/// The rows' information is divided by this, which makes the draws wider than the posterior and predicts better.
const TEMPERATURE: f64 = 30.0;
/// The steps that the information is averaged over.
const MEMORY: usize = 20;

/// A run of steps.
#[derive(Clone, Copy)]
struct Phase {
    steps: usize,
    /// The learning rate, and the share of the steps over which it falls to zero at the end.
    rate: f64,
    decay: f64,
    /// The share of the leave-one-out loss in the objective. The rest is the likelihood's.
    share: f64,
    /// The first steps, whose batches are random rows however many there are.
    scattered_steps: usize,
}

const DRAFT: Phase = Phase { steps: 40, rate: 0.12, decay: 0.2, share: 0.0, scattered_steps: 20 };
const TUNING: Phase = Phase { steps: 80, rate: 0.1, decay: 0.75, share: 0.9, scattered_steps: 0 };
/// The share where the rows are sites. Those have seen the row that is left out, and each says less.
const SHARE_OF_SITES: f64 = 0.3;

struct Adam {
    mean: Array1<f64>,
    square: Array1<f64>,
    steps: i32,
}

impl Adam {
    const DECAYS: (f64, f64) = (0.9, 0.99);

    fn new(size: usize) -> Self {
        Self { mean: Array1::zeros(size), square: Array1::zeros(size), steps: 0 }
    }

    /// The direction of the next step, whose entries are about 1 at most.
    fn direction(&mut self, gradient: &Array1<f64>) -> Array1<f64> {
        let (first, second) = Self::DECAYS;
        let clipped = gradient / gradient.dot(gradient).sqrt().max(1.0);
        self.mean = first * &self.mean + (1.0 - first) * &clipped;
        self.square = second * &self.square + (1.0 - second) * clipped.pow2();
        self.steps += 1;
        let size = (&self.square / (1.0 - second.powi(self.steps))).sqrt() + 1e-8;
        &self.mean / (1.0 - first.powi(self.steps)) / size
    }
}

/// Draws one target's batches.
struct Batches<'a> {
    rows: &'a Block,
    /// Groups of neighbours that have not been used yet.
    groups: Vec<Vec<u32>>,
}

impl Batches<'_> {
    /// Random rows show the long scales. But among many rows a prediction leans on the nearest, which only groups of
    /// neighbours show. Those are found at `neighbours_at`, if it is given.
    fn draw(&mut self, neighbours_at: Option<(&Parameters, &Array1<f64>)>, generator: &mut Generator) -> Vec<u32> {
        let rows = self.rows.len();
        let Some((parameters, theta)) = neighbours_at.filter(|_| rows > SCATTERED_ROWS) else {
            return subset(generator, rows, rows.div_ceil(2).clamp(2, BATCH_ROWS));
        };
        let count = BATCH_ROWS / GROUP_ROWS;
        if self.groups.len() < count {
            self.groups = partition(&self.rows.embedded(parameters, theta), GROUP_ROWS, 0.0, generator);
            self.groups.truncate(POOLED_BATCHES * count);
        }
        self.groups.drain(..count).flatten().collect()
    }
}

impl Parameters {
    /// A draw of the kernel's entries about θ, given the information that all the rows have of each.
    fn drawn(&self, theta: &Array1<f64>, information: &Array1<f64>, generator: &mut Generator) -> Array1<f64> {
        let mut drawn = theta.clone();
        for (at, _, slot) in self.of_kernel() {
            let precision = self.all[at].prior.std().min(1.0).powi(-2) + information[slot] / TEMPERATURE;
            drawn[slot] = theta[slot] + normal(generator) / precision.sqrt();
        }
        self.clamp(drawn)
    }
}

impl Learner<'_> {
    fn descend(&self, mut theta: Array1<f64>, phase: Phase) -> Result<Array1<f64>> {
        let parameters = &self.parameters;
        let mut targets = Vec::from_iter(self.targets().map(|rows| Batches { rows, groups: Vec::new() }));
        let generator = &mut Stream::Learning.generator(self.context.seed, 30 + phase.steps as u64);
        let rows = self.targets().map(Block::len).sum::<usize>() as f64;
        let penalty = Penalty { priors: f64::from(parameters.penalty.uses_priors) / rows, ..Penalty::default() };
        let mut information = Array1::from_elem(theta.len(), rows);
        let mut adam = Adam::new(theta.len());
        for step in 0..phase.steps {
            let done = step as f64 / phase.steps as f64;
            if !self.has_time(done)? {
                break;
            }
            let turn = step % targets.len();
            let target = &mut targets[turn];
            let neighbours_at = (step >= phase.scattered_steps).then_some((parameters, &theta));
            let chosen = [(); 2].map(|()| target.draw(neighbours_at, generator));
            let mut batches = chosen.each_ref().map(|chosen| target.rows.select(chosen));
            // The sites of classes are bounded. Few rows come round often and keep their states, so one update is near enough.
            if target.rows.likelihood.model().is_binary() && target.rows.len() <= SCATTERED_ROWS {
                batches.iter_mut().for_each(|batch| batch.most_rounds = 1);
            }
            let at = if phase.share > 0.0 { parameters.drawn(&theta, &information, generator) } else { theta.clone() };
            let found: Vec<_> =
                batches.par_iter().map(|batch| batch.batch_loss(parameters, &at, phase.share)).collect();
            for (batch, chosen) in batches.iter().zip(&chosen) {
                let mut states = target.rows.states();
                chosen.iter().zip(batch.states().iter()).for_each(|(&row, &state)| states[row as usize] = state);
            }
            let mut gradient = Array1::zeros(theta.len());
            if let [Some((_, first)), Some((_, second))] = &found[..] {
                // A row's information is the variance of its gradient, of which a batch has the average.
                let size = chosen[0].len() as f64;
                let estimate = (first - second).pow2() * (0.5 * rows * size / (1.0 - size / rows).max(0.5));
                information = &information + (estimate - &information) / (step + 1).min(MEMORY) as f64;
                gradient = 0.5 * (first + second);
            } else {
                // A matrix that is singular needs more noise.
                gradient[parameters.noise] = -1.0;
            }
            let mut total = Evaluation { value: 0.0, gradient, curvature: Curvature::zeros(theta.len()) };
            penalty.add_to(&mut total, parameters, &theta, 1);
            let rate = phase.rate * ((1.0 - done) / phase.decay).min(1.0);
            theta = parameters.clamp(theta - rate * adam.direction(&total.gradient));
        }
        Ok(theta)
    }

    /// Rough values, by the likelihood alone. Any kernel without a free period can be drafted.
    pub(super) fn draft(&self) -> Result<Array1<f64>> {
        self.descend(self.parameters.guess(1.0, 1.0, 0.1), DRAFT)
    }

    /// Tunes a draft by the leave-one-out loss.
    pub(super) fn tune(&self, draft: Array1<f64>) -> Result<Array1<f64>> {
        let share = if self.rows.likelihood == Likelihood::Gaussian { TUNING.share } else { SHARE_OF_SITES };
        self.descend(draft, Phase { share, ..TUNING })
    }
}
