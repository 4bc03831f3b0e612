//! The log marginal likelihood of Gaussian rows at given values, with no prior, bound or jitter, for a caller's own
//! sampler. It is exact by a filter or a dense factor, and otherwise Vecchia's estimate over all the rows.

use std::f64::consts::TAU;

use ndarray::{Array1, ArrayRef1, Axis};
use rayon::prelude::*;

use super::derivatives::{Factored, grams};
use super::variances::{Duty, duties};
use crate::backend::{Host, singular};
use crate::dense::{Cholesky, DENSE_ROWS};
use crate::error::{Result, refuse};
use crate::kernel::{Covariance, Embedding, Role, Structure};
use crate::limits;
use crate::points::Points;
use crate::random::Stream;
use crate::solver::{Algorithm, filter_pays};
use crate::state_space::{Filter, Sequence, StateSpace, log_determinant};
use crate::vecchia::{Group, sample_blocks};

const GROUP_ROWS: usize = 768;

/// −log p(y), where the signal variance is 1 and the mean is 0.
#[derive(Default)]
pub(crate) struct Surprise {
    pub value: f64,
    /// Its derivatives, if they were asked for: in each of the kernel's hyperparameters, or in the logarithm of a
    /// positive one, and then in that of the signal variance; in each row's λ; and in each target.
    pub of_kernel: Array1<f64>,
    pub of_noise: Array1<f64>,
    pub of_targets: Array1<f64>,
}

/// Rows under a kernel at some values.
pub(crate) struct Rows<'a> {
    pub embedding: &'a Embedding,
    pub x: &'a Points,
    pub noise: &'a [f64],
    pub targets: &'a ArrayRef1<f64>,
}

/// Whether this leaf's variance only repeats another's, which it multiplies.
pub(crate) fn has_idle_variance(structure: &Structure, leaf: usize) -> bool {
    duties(structure, &structure.node, 1.0)[leaf].1 == Duty::Idle
}

impl Rows<'_> {
    /// By the `algorithm`, which is `Auto` or an exact one. It also returns the exact algorithm, if one was used.
    /// `is_free` says which hyperparameters need a derivative, and is `None` if none is wanted.
    pub fn surprise(
        &self,
        algorithm: Algorithm,
        is_free: Option<&dyn Fn(usize) -> bool>,
    ) -> Result<(Surprise, Option<Algorithm>)> {
        let n = self.x.len();
        let points = self.embedding.apply_checked(self.x.clone())?;
        let model = StateSpace::of(self.embedding).and_then(|model| model.suits(&points).map(|()| model));
        let (mut found, exact) = match (model, algorithm) {
            (Err(obstacle), Algorithm::StateSpace) => {
                refuse!("the state-space solver {obstacle}; choose the auto solver")
            }
            (Ok(model), _)
                if algorithm == Algorithm::StateSpace
                    || (algorithm == Algorithm::Auto && (4 * model.states < n.min(256) || filter_pays(n, &model))) =>
            {
                (self.filtered(Sequence::new(model, points.coordinates), is_free), Some(Algorithm::StateSpace))
            }
            _ if n <= DENSE_ROWS || algorithm == Algorithm::Cholesky => {
                let matrices = if is_free.is_some() { 4 + 3 * self.embedding.structure.parts.len() } else { 1 };
                let job = format!("a dense likelihood of {n} rows");
                limits::check_memory(matrices as f64 * (n as f64).powi(2), &job, "choose the auto solver")?;
                (self.dense(&points, &Vec::from_iter(0..n as u32), is_free.is_some())?, Some(Algorithm::Cholesky))
            }
            _ => (self.by_vecchia(&points, is_free.is_some())?, None),
        };
        found.value += 0.5 * n as f64 * TAU.ln();
        Ok((found, exact))
    }

    fn filtered(&self, sequence: Sequence, is_free: Option<&dyn Fn(usize) -> bool>) -> Surprise {
        let mut column = self.targets.to_owned().insert_axis(Axis(1));
        let Some(is_free) = is_free else {
            let mut pivots = sequence.innovations(self.noise, &mut column);
            pivots.iter_mut().zip(self.noise).for_each(|(pivot, noise)| *pivot += noise);
            let errors = column.as_slice().expect("one column").iter();
            let fit: f64 = errors.zip(&pivots).map(|(error, pivot)| error * error / pivot).sum();
            return Surprise { value: 0.5 * (fit + log_determinant(&pivots)), ..Surprise::default() };
        };
        let filter = Filter::new(sequence, self.noise, &mut column);
        let value = 0.5 * (filter.whiten(column.clone()).pow2().sum() + filter.log_determinant());
        let alpha = filter.finish_solve(column);
        let (of_kernel, of_noise) = filter.gradient_in((self.embedding, &self.x.coordinates), &alpha, is_free);
        Surprise {
            value,
            of_kernel: of_kernel.into(),
            of_noise: of_noise.into(),
            of_targets: alpha.remove_axis(Axis(1)),
        }
    }

    /// That of some rows, by a dense factor.
    fn dense(&self, all: &Points, rows: &[u32], derivatives: bool) -> Result<Surprise> {
        let structure = &self.embedding.structure;
        let points = &all.select(rows);
        let noise = Array1::from_iter(rows.iter().map(|&row| self.noise[row as usize]));
        let mut alpha = Array1::from_iter(rows.iter().map(|&row| self.targets[row as usize])).insert_axis(Axis(1));
        let (mut matrix, grams) = match derivatives {
            true => grams(Host::Tuned, structure.covariance, points),
            false => (Host::Tuned.noisy_gram(structure.covariance, points, []), Vec::new()),
        };
        matrix.diag_mut().scaled_add(1.0, &noise);
        let factor = Cholesky::new(matrix).ok_or_else(singular)?;
        factor.whiten(&mut alpha);
        let fit = alpha.pow2().sum();
        let value = 0.5 * (fit + factor.log_determinant());
        if !derivatives {
            return Ok(Surprise { value, ..Surprise::default() });
        }
        factor.whiten_transposed(&mut alpha);
        let (alpha, inverse) = (alpha.remove_axis(Axis(1)), factor.inverse());
        let of_noise = 0.5 * (&inverse.diag() - alpha.pow2());
        let of_signal = 0.5 * (rows.len() as f64 - fit) - of_noise.dot(&noise);
        // In a kernel of one factor, every variance acts as the signal variance does.
        let is_sum = matches!(structure.covariance, Covariance::Sum(_));
        let roles = structure.hyperparameters.iter().map(|of| of.role == Role::Variance && !is_sum).chain([true]);
        let mut of_kernel = Array1::from_iter(roles.map(|is_signal| if is_signal { of_signal } else { 0.0 }));
        let held = &self.x.select(rows);
        let block = Factored { embedding: self.embedding, held, points, inverse: &inverse, alpha: &alpha };
        block.derivatives(grams).into_iter().for_each(|(at, derivative, _)| of_kernel[at] += derivative);
        Ok(Surprise { value, of_kernel, of_noise, of_targets: alpha })
    }

    /// The sum over groups of each one's likelihood, less that of the rows that it is conditioned on.
    fn by_vecchia(&self, points: &Points, derivatives: bool) -> Result<Surprise> {
        let n = points.len();
        let groups = sample_blocks(points, GROUP_ROWS, n, &mut Stream::Evidence.generator(0, 0));
        fn both((group, weight): &(Group, f64)) -> [(&[u32], f64); 2] {
            [(&group.rows[..], *weight), (&group.rows[..group.given], -weight)]
        }
        let blocks = Vec::from_iter(groups.iter().flat_map(both).filter(|block| !block.0.is_empty()));
        let found: Vec<_> = blocks.par_iter().map(|block| self.dense(points, block.0, derivatives)).collect();
        let mut total = Surprise::default();
        if derivatives {
            total.of_kernel = Array1::zeros(self.embedding.values.len() + 1);
            (total.of_noise, total.of_targets) = (Array1::zeros(n), Array1::zeros(n));
        }
        for ((rows, weight), part) in blocks.into_iter().zip(found) {
            let part = part?;
            total.value += weight * part.value;
            total.of_kernel.scaled_add(weight, &part.of_kernel);
            for ((&row, of_noise), of_target) in rows.iter().zip(part.of_noise).zip(part.of_targets) {
                total.of_noise[row as usize] += weight * of_noise;
                total.of_targets[row as usize] += weight * of_target;
            }
        }
        Ok(total)
    }
}
