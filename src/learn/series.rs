//! The exact likelihood of a series, by a Kalman filter, in place of blocks of its rows.
//!
//! It is the objective of `objective.rs`, with the same gradient and curvature. A long series starts on some of its rows,
//! whose likelihood is exact too.

use ndarray::{Array1, Array2, ArrayRef1, Axis, concatenate, s};
use rayon::prelude::*;

use super::block::{Block, ScaledBlock};
use super::curvature::Curvature;
use super::newton::{Effort, Optimum};
use super::objective::{Evaluation, Regression};
use super::parameters::Parameters;
use super::{Learner, Result};
use crate::calendar::YEAR;
use crate::kernel::{Embedding, Role, Scale};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::random::{Stream, subset};
use crate::solver::filter_pays;
use crate::state_space::{Filter, MOST_STATES, Sequence, StateSpace, log_determinant, time_input};

/// The rows that starts are tried on. Each later round has this many times those of the last.
pub(super) const FIRST_ROWS: usize = 3000;
const GROWTH: usize = 8;
/// Beyond this many rows, the last step is not checked.
const LONG_ROWS: usize = 50_000;
/// The runs of consecutive rows in a sample.
const RUNS: usize = 6;
/// The step in θ of the differences that give the curvature.
const STEP: f64 = 1e-7;

/// The least variance in a day of a dated series' walk. Over a tenth of the span, in whole years, weeks or days, its level
/// may stray by the usual change over that time.
pub(super) fn least_walk(data: &Observations) -> f64 {
    let mut rows = Vec::from_iter(data.x.coordinates.column(0).into_iter().copied().zip(data.y.iter().copied()));
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let span = rows[rows.len() - 1].0 - rows[0].0;
    let whole = [YEAR, 7.0, 1.0].into_iter().find(|season| span >= 2.0 * season);
    let lag = whole.map_or(0.1 * span, |season| (0.1 * span / season).round().max(1.0) * season);
    let change = |&(time, y): &(f64, f64)| {
        let earlier = rows.partition_point(|row| row.0 < time - 1.01 * lag);
        (time - rows[0].0 >= 0.99 * lag).then(|| (y - rows[earlier].1).abs())
    };
    let changes = Array1::from_iter(rows.iter().filter_map(change));
    Some(changes.mean().unwrap_or(0.0).powi(2) / lag).filter(|least| least.is_finite()).unwrap_or(0.0)
}

impl ScaledBlock {
    fn sequence(&mut self) -> Option<Sequence> {
        Sequence::of(&self.embedding, std::mem::replace(&mut self.points, Array2::zeros((0, 0)).into())).ok()
    }

    /// The targets, and then the trend's basis.
    fn columns(&self) -> Array2<f64> {
        let all = concatenate![Axis(1), self.targets.view().insert_axis(Axis(1)), self.basis];
        if all.is_standard_layout() { all } else { all.as_standard_layout().into_owned() }
    }
}

impl Block {
    /// [`Block::products`] by a filter.
    pub fn filtered_products(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Option<(f64, Array2<f64>)> {
        let mut scaled = self.scaled(parameters, theta)?;
        let mut columns = scaled.columns();
        let pivots =
            Array1::from(scaled.sequence()?.innovations(scaled.noise.as_slice()?, &mut columns)) + &scaled.noise;
        let complexity = scaled.complexity(log_determinant(pivots.as_slice()?), 0);
        Some((complexity, columns.t().dot(&(&columns / &pivots.insert_axis(Axis(1))))))
    }

    /// Aᵢα for a hyperparameter of the kernel. The curvature needs few digits, so it is a difference.
    fn image(&self, at: usize, embedding: &Embedding, sequence: &Sequence, alpha: &Array2<f64>) -> Option<Array1<f64>> {
        let structure = &embedding.structure;
        let of = &structure.hyperparameters[at];
        let has_leaf = |term: usize| structure.terms[term].contains(&of.leaf);
        let before = sequence.with_model(sequence.model.part(has_leaf)).product(alpha).remove_axis(Axis(1));
        if of.role == Role::Variance {
            return Some(before);
        }
        let mut moved = embedding.clone();
        moved.values[at] *= STEP.exp();
        let model = StateSpace::of(&moved).ok()?.part(has_leaf);
        let after = Sequence::new(model, moved.apply(self.points.clone()).coordinates).product(alpha);
        Some((after.remove_axis(Axis(1)) - before) / STEP)
    }

    /// [`Block::evaluate`] by a filter.
    pub fn filtered(
        &self,
        parameters: &Parameters,
        theta: &ArrayRef1<f64>,
        trend: Option<&Regression>,
    ) -> Option<Evaluation> {
        let Parameters { signal: at_signal, noise: at_noise, mean: at_mean, .. } = *parameters;
        let mut scaled = self.scaled(parameters, theta)?;
        if let Some(trend) = trend {
            scaled.targets -= &scaled.basis.dot(&trend.coefficients);
            // A⁻¹ loses A⁻¹H G⁻¹ HᵀA⁻¹, so each column of H L⁻ᵀ acts as further targets do.
            trend.factor.whiten(&mut scaled.basis.view_mut().reversed_axes());
        }
        let mut columns = scaled.columns();
        let filter = Filter::new(scaled.sequence()?, scaled.noise.as_slice()?, &mut columns);
        let alphas = filter.finish_solve(columns);
        let (column, alpha) = (alphas.slice(s![.., ..1]).to_owned(), alphas.column(0));
        let ScaledBlock { embedding, noise, learned_noise, targets, signal, freedom, scatter, .. } = &scaled;
        let learned = Vec::from_iter(parameters.of_kernel().map(|(at, _, slot)| (at, slot)));

        let curvature = || {
            let image = |&(at, _): &(usize, usize)| self.image(at, embedding, &filter.sequence, &column);
            let of_kernel: Vec<Array1<f64>> = learned.par_iter().map(image).collect::<Option<_>>()?;
            let mut images = Array2::zeros((self.len(), theta.len()));
            learned.iter().zip(of_kernel).for_each(|(of, image)| images.column_mut(of.1).scaled_add(1.0, &image));
            images.column_mut(at_signal).assign(&(targets - (noise - scaled.jitter) * alpha));
            images.column_mut(at_noise).assign(&(learned_noise * &alpha));
            images.column_mut(at_mean).fill(1.0);
            let mut root = filter.whiten(filter.innovations(&images)) * 0.5f64.sqrt();
            let mut added = Array1::zeros(theta.len());
            added[at_noise] = 0.25 * (freedom + scatter);
            added[at_mean] = 2.0 * root.column(at_mean).pow2().sum() / signal;
            root.column_mut(at_mean).fill(0.0);
            Some(Curvature::new(root.reversed_axes(), added))
        };
        let is_learned = |at: usize| parameters.all[at].slot > 0;
        let derivatives = || filter.gradient_in((embedding, &self.points.coordinates), &alphas, is_learned);
        let ((of_kernel, of_noise), curvature) = rayon::join(derivatives, curvature);

        let mut gradient = Array1::zeros(theta.len());
        learned.iter().for_each(|&(at, slot)| gradient[slot] += of_kernel[at]);
        let of_noise = Array1::from(of_noise);
        gradient[at_signal] = of_kernel[of_kernel.len() - 1] + scaled.jitter * of_noise.sum();
        gradient[at_noise] = of_noise.dot(learned_noise) + 0.5 * (freedom - scatter);
        gradient[at_mean] = -alpha.sum() / signal.sqrt();
        let value = 0.5 * alpha.dot(targets) + scaled.complexity(filter.log_determinant(), 0);
        Some(Evaluation { value, gradient, curvature: curvature? })
    }
}

impl Learner<'_> {
    /// The model at θ, if it has an exact one.
    fn state_space(&self, theta: &Array1<f64>) -> Option<StateSpace> {
        let embedding = self.rows.embedding(&self.parameters, theta);
        let model = StateSpace::of(&embedding).ok()?;
        let mut walks = self.parameters.structure.coordinates.iter();
        let is_early = |&(k, scale): &(usize, Scale)| match scale {
            Scale::Since(start, _) => self.rows.points.coordinates.column(k).iter().any(|&t| t < start),
            _ => false,
        };
        (!walks.any(is_early)).then_some(model)
    }

    /// Whether the likelihood at about this θ is best found by a filter.
    pub fn is_series(&self, theta: &Array1<f64>) -> bool {
        self.rows.likelihood == Likelihood::Gaussian
            && self.rows.len() > super::SEARCH_ROWS
            && self
                .state_space(theta)
                .is_some_and(|model| 2 * model.states < MOST_STATES && filter_pays(self.rows.len(), &model))
    }

    /// Whether θ lies so near the most states that this limit may have stopped a season from growing sharper.
    pub fn is_hemmed_in(&self, theta: &Array1<f64>) -> bool {
        self.state_space(theta).is_none_or(|model| 5 * model.states > 4 * MOST_STATES)
    }

    /// About `size` rows of each target, in order of time, to be filtered. Half lie in a few runs and show the short
    /// scales, and half are scattered and show the long ones.
    pub fn series_sample(&self, size: usize) -> Vec<Block> {
        let generator = &mut Stream::Learning.generator(self.context.seed, size as u64);
        let structure = &self.parameters.structure;
        let time = time_input(structure).unwrap_or(0);
        let of = |rows: &Block| {
            let (n, times) = (rows.len(), rows.points.coordinates.column(time));
            let mut order = Vec::from_iter(0..n as u32);
            order.par_sort_by(|&a, &b| times[a as usize].total_cmp(&times[b as usize]));
            if n > 2 * size {
                let length = size / (2 * RUNS);
                let runs = (0..RUNS).flat_map(|run| ((2 * run + 1) * n / (2 * RUNS) - length / 2..).take(length));
                let mut places = Vec::from_iter(runs.chain(subset(generator, n, size / 2).iter().map(|&i| i as usize)));
                places.sort_unstable();
                places.dedup();
                order = places.into_iter().map(|place| order[place]).collect();
            }
            let mut block = rows.select(&order);
            block.is_filtered = true;
            block
        };
        self.targets().map(of).collect()
    }

    /// Improves θ on more and more rows, and at last on all.
    pub fn polish_series(&self, mut theta: Array1<f64>) -> Result<Optimum> {
        let n = self.rows.len();
        let sizes = std::iter::successors(Some(n), |size| Some(size / GROWTH).filter(|&size| size > FIRST_ROWS));
        for size in Vec::from_iter(sizes.skip(1)).into_iter().rev() {
            theta = self.minimise(&self.series_sample(size), theta, Effort { steps: 20, gain: 1.0 }, 0.4)?.theta;
        }
        if n <= LONG_ROWS {
            return self.minimise(&self.series_sample(n), theta, Effort { steps: 40, gain: 1e-6 * n as f64 }, 0.8);
        }
        // The optimum of an eighth of the rows is a few stds from that of all, and there the objective is quadratic.
        // So the step that covers that distance needs no further pass to check it.
        let gain = 2.0 * (GROWTH * self.parameters.freedom()) as f64;
        let found = self.minimise(&self.series_sample(n), theta, Effort { steps: 40, gain }, 0.8)?;
        Ok(Optimum { theta: found.next.clone().unwrap_or(found.theta), ..found })
    }
}
