//! Independent blocks of neighbouring rows: a cheap approximation to a solve on all rows.

use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use crate::backend::{Host, singular};
use crate::dense::Cholesky;
use crate::error::Result;
use crate::hyperparameters::Hyperparameters;
use crate::kernel::Embedding;
use crate::likelihood::{Measurement, Sites};
use crate::observations::Observations;
use crate::points::{Points, partition};
use crate::random::Stream;
use crate::solver::{Context, NOISE_FLOOR};

/// Updates the sites of a block until they agree with its posterior. Only the upper half of the prior covariance `gram`
/// is read. Returns each row's cavity (leave-one-out) variance of f, or zeros if the likelihood needs none.
pub(crate) fn converge_sites(sites: &mut Sites<'_>, gram: &Array2<f64>, mean: f64) -> Vec<f64> {
    let schedule = sites.schedule;
    let mut cavities = vec![0.0; gram.nrows()];
    for _ in 0..schedule.block_rounds {
        let current = sites.current();
        let targets = Array1::from_iter(current.iter().map(|site| site.target));
        let noise: Array1<f64> =
            current.iter().zip(gram.diag()).map(|(site, prior)| site.noise.max(NOISE_FLOOR * prior)).collect();
        let mut matrix = gram.clone();
        matrix.diag_mut().scaled_add(1.0, &noise);
        let Some(factor) = Cholesky::new(matrix) else { break };
        let mut weights = (&targets - mean).insert_axis(Axis(1));
        factor.solve(&mut weights);
        if schedule.needs_cavity {
            let each = precisions(&factor).into_iter().zip(&noise).zip(gram.diag());
            cavities = each.map(|((precision, noise), &prior)| (precision.recip() - noise).clamp(0.0, prior)).collect();
        }
        if sites.update(&(targets - noise * weights.column(0)).to_vec(), &cavities, schedule.block_tolerance) {
            break;
        }
    }
    cavities
}

/// The diagonal of the inverse.
fn precisions(factor: &Cholesky) -> Array1<f64> {
    factor.inverse_factor().map_axis(Axis(0), |column| column.dot(&column))
}

/// A row's leave-one-out prediction within its block.
#[derive(Clone, Copy)]
pub(crate) struct LeftOut {
    pub row: usize,
    pub error: f64,
    /// The latent variance, without the row's noise.
    pub variance: f64,
    pub noise: f64,
}

pub(crate) struct LocalBlocks<'a> {
    data: &'a Observations,
    values: &'a Hyperparameters,
    host: Host,
    points: Points,
    blocks: Vec<Vec<u32>>,
}

impl<'a> LocalBlocks<'a> {
    /// Up to `most` blocks of about `size` rows.
    pub fn new(
        context: &Context<'_>,
        data: &'a Observations,
        values: &'a Hyperparameters,
        size: usize,
        most: usize,
    ) -> Result<Self> {
        let points = Embedding::new(&data.structure, &data.x, values.kernel.clone()).apply_checked(data.x.clone())?;
        let mut blocks = partition(&points, size, 0.0, &mut Stream::Learning.generator(context.seed, 20));
        blocks.truncate(most);
        Ok(Self { data, values, host: context.engine.host(), points, blocks })
    }

    pub fn rows(&self) -> Vec<u32> {
        self.blocks.concat()
    }

    fn gram(&self, rows: &[u32]) -> Array2<f64> {
        self.host.noisy_gram(self.data.structure.covariance, &self.points.select(rows), [])
            * self.values.signal_variance
    }

    /// Runs `work` on the blocks in parallel, checking for cancellation between batches.
    fn each<T: Send>(&self, context: &Context<'_>, work: impl Fn(&[u32]) -> Result<T> + Sync) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for some in self.blocks.chunks(32) {
            context.check_cancelled()?;
            all.extend(some.par_iter().map(|rows| work(rows)).collect::<Result<Vec<_>>>()?);
        }
        Ok(all)
    }

    fn factor(&self, rows: &[u32], noise: &[f64]) -> Result<Cholesky> {
        let mut matrix = self.gram(rows);
        for (entry, &row) in matrix.diag_mut().iter_mut().zip(rows) {
            *entry += noise[row as usize].max(NOISE_FLOOR * *entry);
        }
        Cholesky::new(matrix).ok_or_else(singular)
    }

    /// Each row's leave-one-out prediction within its block, for data that has a noise. Under a robust likelihood the
    /// blocks must hold every row, and outliers are down-weighted by their sites' noise.
    pub fn leave_one_out(&self, context: &Context<'_>) -> Result<Vec<LeftOut>> {
        let noise: Vec<f64> = self.data.noise_or(self.values.noise_variance).collect();
        let mut weighted = noise.clone();
        let model = self.data.likelihood.model();
        if model.is_robust() {
            let rows = self.data.measurements(self.values.noise_variance);
            let (states, _) = self.converge_sites(context, &rows)?;
            weighted = rows
                .iter()
                .zip(states)
                .map(|(&row, state)| model.site(row, state).noise.min(1e8 * row.noise))
                .collect();
        }
        let block = |rows: &[u32]| {
            let factor = self.factor(rows, &weighted)?;
            let mut weights =
                Array2::from_shape_fn((rows.len(), 1), |(i, _)| self.data.y[rows[i] as usize] - self.values.prior_mean);
            factor.solve(&mut weights);
            let each = rows.iter().map(|&row| row as usize).zip(weights).zip(precisions(&factor));
            let one = |((row, weight), precision): ((usize, f64), f64)| LeftOut {
                row,
                error: weight / precision,
                variance: (precision.recip() - weighted[row]).max(0.0),
                noise: noise[row],
            };
            Ok(each.map(one).collect::<Vec<_>>())
        };
        Ok(self.each(context, block)?.concat())
    }

    /// For each of `count` targets, the maximum-likelihood prior mean and scale factor of the whole covariance.
    /// `target` is given a row and the target's number.
    pub fn profiles(
        &self,
        context: &Context<'_>,
        count: usize,
        target: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Result<Vec<(f64, f64)>> {
        let noise: Vec<f64> = self.data.noise_or(self.values.noise_variance).collect();
        let origins: Vec<f64> = (0..count).map(|k| target(self.blocks[0][0] as usize, k)).collect();
        let block = |rows: &[u32]| {
            let entry =
                |(i, k): (usize, usize)| if k == count { 1.0 } else { target(rows[i] as usize, k) - origins[k] };
            let mut columns = Array2::from_shape_fn((rows.len(), count + 1), entry);
            self.factor(rows, &noise)?.whiten(&mut columns);
            Ok(columns)
        };
        let parts = self.each(context, block)?;
        let all = ndarray::concatenate(Axis(0), &parts.iter().map(|part| part.view()).collect::<Vec<_>>())
            .expect("equal widths");
        let ones = all.slice(s![.., count]);
        let profile = |k: usize| {
            let mean = all.column(k).dot(&ones) / ones.dot(&ones);
            (origins[k] + mean, (&all.column(k) - mean * &ones).pow2().sum() / all.nrows() as f64)
        };
        Ok((0..count).map(profile).collect())
    }

    /// [`converge_sites`] in each block, which must together hold every row. It returns the states and the variances.
    pub fn converge_sites(&self, context: &Context<'_>, all: &[Measurement]) -> Result<(Vec<f64>, Vec<f64>)> {
        let model = self.data.likelihood.model();
        let mut states = model.first_states(all);
        let block = |rows: &[u32]| {
            let (measurements, mut states): (Vec<_>, Vec<_>) =
                rows.iter().map(|&row| (all[row as usize], states[row as usize])).unzip();
            let sites = &mut Sites::new(model, &measurements, &mut states);
            let cavities = converge_sites(sites, &self.gram(rows), self.values.prior_mean);
            Ok(states.into_iter().zip(cavities).collect::<Vec<_>>())
        };
        let found = self.each(context, block)?.concat();
        let mut cavities = vec![0.0; all.len()];
        for (row, pair) in self.rows().into_iter().zip(found) {
            (states[row as usize], cavities[row as usize]) = pair;
        }
        Ok((states, cavities))
    }
}
