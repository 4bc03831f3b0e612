//! Stochastic dual descent (Lin et al. 2024, arXiv 2310.20581, Algorithm 1):
//!
//! v ← ρv − β ĝ(α + ρv),   α ← α + v,   ᾱ ← rα + (1 − r)ᾱ,
//!
//! where ĝ is (n/B)((K + λI)α − b) on B random rows and zero elsewhere. Rows come from a fresh
//! permutation each pass. A warm start solves for the correction, from zero.

use ndarray::{Array1, Array2};
use rand::seq::SliceRandom;

use super::{Method, Temperament, Workspace};
use crate::backend::{Batch, Iterate, Iterates, Matrix, Readout, Rule};
use crate::error::Result;
use crate::points::select_rows;
use crate::random::{Generator, Stream, subset};
use crate::solver::context::Context;
use crate::solver::options::Options;
use crate::solver::stopping::passes::Halt;
use crate::solver::system::System;

const BATCH: usize = 512;
const MOMENTUM: f64 = 0.9;
/// The paper's T, which is the budget when none is given.
const STEPS: usize = 100_000;
/// Steps handed to the device at a time.
const RUN: usize = 64;
/// Times that an automatic step may be halved.
const BACK_OFFS: usize = 8;

/// The iterates on the device, with the weights and the residual that they started from.
type State = (Box<dyn Iterates>, [Array2<f64>; 2]);

pub(crate) struct StochasticDualDescent<'a> {
    matrix: Matrix<'a>,
    options: Options,
    batch: usize,
    /// βn, for unit signal variance.
    step: f64,
    generator: Generator,
    /// The rows of this pass that have not been used.
    unused: Vec<u32>,
    taken: usize,
    back_offs: usize,
    state: Option<State>,
}

impl<'a> StochasticDualDescent<'a> {
    pub fn new(system: &'a System, context: &Context<'_>) -> Self {
        let matrix = context.matrix(system);
        let options = context.options.clone();
        let batch = options.batch_size.unwrap_or(BATCH).min(system.len());
        let step = match options.step_size {
            Some(step) => step * system.signal_variance,
            None => stable_step(matrix, batch, options.momentum.unwrap_or(MOMENTUM), context.seed),
        };
        Self {
            options,
            batch,
            step,
            generator: Stream::Batches.generator(context.seed, 0),
            unused: Vec::new(),
            taken: 0,
            back_offs: 0,
            matrix,
            state: None,
        }
    }

    fn next_rows(&mut self, n: usize) -> Vec<u32> {
        if self.unused.is_empty() {
            self.unused.extend(0..n as u32);
            self.unused.shuffle(&mut self.generator);
        }
        let mut rows = self.unused.split_off(self.unused.len().saturating_sub(self.batch));
        rows.sort_unstable();
        rows
    }
}

/// A step βn safely under two stability limits. Curvature allows 2(1 + ρ)/(1 + 2ρ) · n/λ₁. The noise of a batch allows
/// about 2(1 − ρ)B/Aᵢᵢ, which binds when K is near diagonal.
fn stable_step(matrix: Matrix<'_>, batch: usize, momentum: f64, seed: u64) -> f64 {
    let n = matrix.len() as f64;
    let sample = matrix.points.select(&subset(&mut Stream::Batches.generator(seed, 1), matrix.len(), 1024));
    let gram = matrix.host.gram(matrix.space.covariance, &sample, &sample);
    // Power iteration. K has few negative entries or none, so ones are a good start.
    let mut vector = Array1::<f64>::ones(sample.len());
    let mut eigenvalue = 0.0;
    for _ in 0..20 {
        let image = gram.dot(&vector);
        eigenvalue = (image.dot(&image) / vector.dot(&vector)).sqrt();
        vector = image / eigenvalue;
    }
    let variance = matrix.space.covariance.variances(matrix.points).into_iter().fold(1.0, f64::max);
    let diagonal = variance + matrix.noise.iter().copied().fold(0.0, f64::max);
    let largest = diagonal + (eigenvalue - 1.0).max(0.0) * (n - 1.0) / (sample.len() as f64 - 1.0).max(1.0);
    let curvature = 2.0 * (1.0 + momentum) / (1.0 + 2.0 * momentum) * n / largest;
    let noise = 2.0 * (1.0 - momentum) * batch as f64 / diagonal / (1.0 - batch as f64 / n);
    0.65 / (curvature.recip() + noise.recip())
}

impl Method for StochasticDualDescent<'_> {
    fn temperament(&self) -> Temperament {
        let can_back_off = self.options.step_size.is_none() && self.back_offs < BACK_OFFS;
        Temperament { gain: 0.99, patience: 8, tracks_residual: false, can_back_off }
    }

    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<Option<Readout>> {
        let Workspace { backend, counter, .. } = work;
        let matrix = self.matrix;
        let (mut device, [weights, residual]) = match self.state.take() {
            Some(state) => state,
            None => {
                let device = backend.iterates(matrix.space, matrix.points, iterate.weights.ncols())?;
                (device, [iterate.weights.clone(), iterate.residual.clone()])
            }
        };
        let has_budget = self.options.max_passes.is_some() || self.options.fixed_passes.is_some();
        let most = self.options.steps.unwrap_or(if has_budget { usize::MAX } else { STEPS });
        // Residual checks get rarer as the run goes on, so that their total cost stays small.
        let end = most.min(self.taken + (self.taken / 8).max(2 * matrix.len().div_ceil(self.batch)).max(RUN));
        let averaging = self.options.averaging.unwrap_or((100.0 / self.options.steps.unwrap_or(end) as f64).min(1.0));
        let rule = Rule {
            step: self.step / self.batch as f64,
            momentum: self.options.momentum.unwrap_or(MOMENTUM),
            averaging,
        };
        while self.taken < end {
            let affordable =
                ((counter.budget - counter.progress.passes) * matrix.len() as f64 / self.batch as f64).ceil() as usize;
            let count =
                RUN.min(end - self.taken).min(affordable).min((1 << 22) / (self.batch * residual.ncols())).max(1);
            let batch = |_| {
                let rows = self.next_rows(matrix.len());
                let offsets: Array2<f64> = -select_rows(&residual, &rows);
                Batch { points: matrix.points.select(&rows), noise: matrix.noise_at(&rows), offsets, rows }
            };
            let batches: Vec<Batch> = (0..count).map(batch).collect();
            let passes = batches.iter().map(|batch| batch.rows.len()).sum::<usize>() as f64 / matrix.len() as f64;
            device.steps(batches, rule)?;
            self.taken += count;
            if !counter.spend(passes)? {
                break;
            }
        }
        if self.taken >= most {
            counter.halt.get_or_insert(Halt::Budget);
        }
        device.read(&mut iterate.weights)?;
        iterate.weights += &weights;
        self.state = Some((device, [weights, residual]));
        Ok(None)
    }

    fn restart(&mut self) {
        self.state = None;
    }

    fn back_off(&mut self) {
        self.step /= 2.0;
        self.back_offs += 1;
    }
}
