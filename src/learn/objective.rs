//! The negative log marginal likelihood of blocks of rows, with its derivatives in θ.
//!
//! With A = σ²K + Λ, α = A⁻¹(y − m) and Aᵢ = ∂A/∂θᵢ, the gradient is ½ tr((A⁻¹ − ααᵀ)Aᵢ). The
//! curvature is the average information ½ (Aᵢα)ᵀA⁻¹(Aⱼα) (Gilmour, Thompson and Cullis 1995), which
//! is positive semidefinite and costs little beyond the gradient.
//!
//! A Vecchia group is conditioned on its first `given` rows, so their log likelihood is subtracted from the block's.
//!
//! Under a non-Gaussian likelihood the rows are replaced by their Gaussian sites, which are converged again at each θ.
//! A trend is then part of A.
//!
//! For Gaussian rows with a trend H it is the restricted likelihood, in which the coefficients that all blocks share are integrated out.
//! With G = Σ HᵀA⁻¹H, that adds ½ log |G|, and A⁻¹ in the gradient loses A⁻¹H G⁻¹ HᵀA⁻¹.

use ndarray::{Array1, Array2, ArrayRef1, Axis, concatenate, s};
use rayon::prelude::*;

use super::block::{Block, ScaledBlock};
use super::curvature::Curvature;
use super::derivatives::{Factored, grams};
use super::parameters::Parameters;
use crate::dense::{Cholesky, add_product, multiply};
use crate::kernel::{Covariance, Role};
use crate::likelihood::Likelihood;
use crate::observations::Repeats;

pub(super) struct Evaluation {
    pub value: f64,
    pub gradient: Array1<f64>,
    pub curvature: Curvature,
}

/// The generalised least squares of a trend: its coefficients in units of σ, and the factor of G.
pub(super) struct Regression {
    pub coefficients: Array1<f64>,
    pub factor: Cholesky,
}

impl Block {
    /// Returns the objective without its data-fit term yᵀA⁻¹y, and [y H]ᵀA⁻¹[y H]. `None` if A is singular in f64.
    fn products(&self, parameters: &Parameters, theta: &ArrayRef1<f64>) -> Option<(f64, Array2<f64>)> {
        if self.is_filtered {
            return self.filtered_products(parameters, theta);
        }
        let scaled = self.scaled(parameters, theta)?;
        let factor = scaled.factor(self.host.noisy_gram(parameters.structure.covariance, &scaled.points, []))?;
        let mut columns = concatenate![Axis(1), scaled.targets.view().insert_axis(Axis(1)), scaled.basis];
        factor.whiten(&mut columns);
        let modelled = columns.slice(s![self.given.., ..]);
        let complexity = scaled.complexity(factor.log_determinant_given(self.given), self.given);
        Some((self.weight * complexity, self.weight * multiply(&modelled.t(), &modelled)))
    }

    /// The negative log density of each of the data's rows given the block's others, summed.
    fn leave_one_out_loss(&self, parameters: &Parameters, theta: &ArrayRef1<f64>, trend: &Regression) -> Option<f64> {
        let ScaledBlock { points, signal, noise, targets, basis, .. } = self.scaled(parameters, theta)?;
        let factor =
            Cholesky::new(self.host.noisy_gram(parameters.structure.covariance, &points, noise.iter().copied()))?;
        let mut alpha = (targets - basis.dot(&trend.coefficients)).insert_axis(Axis(1));
        factor.solve(&mut alpha);
        let precisions = factor.inverse_diagonal(&mut |_| Ok(())).ok()?;
        let of_row = |i: usize| {
            // A repeated row is also conditioned on the other rows at its input, which move its mean towards theirs by
            // the fraction `pull`.
            let Repeats { twins, freedom, scatter } = self.repeats[i];
            let count = 1.0 + twins;
            let row_noise = noise[i] * count;
            let latent = (precisions[i].recip() - noise[i]).max(0.0);
            let pull = latent * twins / (row_noise + latent * twins);
            let variance = row_noise + latent * (1.0 - pull);
            let scatter = scatter * twins / freedom.max(1.0) / signal;
            let squares = count * ((1.0 - pull) * alpha[(i, 0)] / precisions[i]).powi(2)
                + scatter * (1.0 + pull / twins.max(1.0)).powi(2);
            0.5 * (count * (variance * signal).ln() + squares / variance)
        };
        Some((0..self.len()).map(of_row).sum())
    }

    /// The block's objective, gradient and curvature, without the trend's ½ log |G|. `None` if A is singular in f64.
    fn evaluate(
        &self,
        parameters: &Parameters,
        theta: &ArrayRef1<f64>,
        trend: Option<&Regression>,
    ) -> Option<Evaluation> {
        if self.is_filtered {
            return self.filtered(parameters, theta, trend);
        }
        let Parameters { signal: at_signal, noise: at_noise, mean: at_mean, .. } = *parameters;
        let structure = &parameters.structure;
        let scaled = self.scaled(parameters, theta)?;
        let ScaledBlock { embedding, points, signal, learned_noise, trend_features, basis, noise_factors, .. } =
            &scaled;
        let (matrix, grams) = grams(self.host, structure.covariance, points);
        let factor = scaled.factor(matrix)?;
        let targets =
            trend.map_or_else(|| scaled.targets.clone(), |trend| &scaled.targets - basis.dot(&trend.coefficients));
        let mut alpha = targets.clone().insert_axis(Axis(1));
        factor.solve(&mut alpha);
        let alpha = alpha.remove_axis(Axis(1));

        // The gradient is ½ tr((M − ααᵀ)Aᵢ), and `inverse` becomes M in three steps. A Vecchia group's likelihood is that
        // of all its rows minus that of its conditioning rows, whose matrix is B. So M starts as A⁻¹ − B⁻¹.
        let mut inverse = factor.inverse_given(self.given);
        // α minus the α of the conditioning rows alone.
        let new_alpha = if self.given == 0 { alpha.clone() } else { inverse.dot(&targets) };
        let fit = new_alpha.dot(&targets);
        self.states().clone_from(&scaled.states);
        let mut freedom = (self.len() - self.given) as f64;
        // Second, a trend takes A⁻¹H G⁻¹ HᵀA⁻¹ from M, and gives back the same term in B. With G = LLᵀ, `whitened` ends as
        // L⁻¹HᵀA⁻¹, and `of_given` as L⁻¹HᵀB⁻¹.
        if let Some(trend) = trend {
            let mut whitened = basis.t().to_owned();
            trend.factor.whiten(&mut whitened);
            let solved = multiply(&whitened, &inverse);
            freedom -= (&solved * &whitened).sum();
            factor.solve(&mut whitened.view_mut().reversed_axes());
            let of_given = &whitened - solved;
            add_product(&mut inverse, -1.0, &whitened.t(), &whitened);
            add_product(&mut inverse, 1.0, &of_given.t(), &of_given);
        }
        let inverse_sum = inverse.sum().max(0.0);
        // Third, the conditioning rows have an α of their own, whose outer product has the opposite sign.
        if self.given > 0 {
            let of_given = (&alpha - &new_alpha).insert_axis(Axis(1));
            add_product(&mut inverse, 1.0, &of_given, &of_given.t());
        }
        let mut gradient = Array1::zeros(theta.len());
        // Column i is Aᵢα.
        let mut images = Array2::zeros((theta.len(), self.len())).reversed_axes();
        let mut added = Array1::zeros(theta.len());
        let of_diagonal = 0.5 * (&inverse.diag() - &alpha * &alpha);
        for (i, at) in self.noises(parameters).into_iter().enumerate() {
            let (slot, Repeats { freedom, scatter, .. }) = (parameters.all[at].slot, self.repeats[i]);
            images[(i, slot)] = learned_noise[i] * alpha[i];
            gradient[slot] += of_diagonal[i] * learned_noise[i] + 0.5 * (freedom - scatter / noise_factors[i]);
            added[slot] += 0.25 * (freedom + scatter / noise_factors[i]);
        }
        gradient[at_noise] -= scaled.dispersion_derivatives.sum();
        // The signal variance scales all of A but the noise and the trend.
        let noise = &scaled.noise - scaled.jitter;
        let projected = alpha.dot(trend_features);
        let of_trend = 0.5 * ((multiply(&inverse, trend_features) * trend_features).sum() - projected.dot(&projected));
        gradient[at_mean] = -new_alpha.sum() / signal.sqrt();
        // In a kernel of one factor, every variance acts as the signal variance does.
        let is_sum = matches!(structure.covariance, Covariance::Sum(_));
        let alone =
            parameters.of_kernel().filter(|&(_, role, _)| role == Role::Variance && !is_sum).map(|(.., slot)| slot);
        for slot in alone.chain([at_signal]) {
            gradient[slot] = 0.5 * (freedom - fit) - of_diagonal.dot(&noise) - of_trend;
            images.column_mut(slot).assign(&(&targets - &noise * &alpha - trend_features.dot(&projected)));
        }
        let block = Factored { embedding, held: &self.points, points, inverse: &inverse, alpha: &alpha };
        for (at, derivative, image) in block.derivatives(grams) {
            let (slot, rate) = parameters.entry_of(at);
            gradient[slot] += rate * derivative;
            images.column_mut(slot).scaled_add(rate, &image);
        }
        factor.whiten(&mut images);
        added[at_noise] += scaled.dispersion_derivatives.pow2().sum();
        added[at_mean] = inverse_sum / signal;
        // The information counts each pair of a conditioning row and a modelled row twice, but `images` counts it once.
        let share = 0.5 + 0.25 * self.given as f64 / self.len() as f64;
        // Leaving out a block of negative weight keeps the curvature positive, and the steps on the short side.
        let weight = self.weight.max(0.0);
        let root = images.slice(s![self.given.., ..]).t().to_owned() * (weight * share).sqrt();
        Some(Evaluation {
            value: self.weight * (0.5 * fit + scaled.complexity(factor.log_determinant_given(self.given), self.given)),
            gradient: self.weight * gradient,
            curvature: Curvature::new(root, weight * added),
        })
    }
}

impl ScaledBlock {
    /// The objective without its data-fit term yᵀA⁻¹y.
    pub fn complexity(&self, log_determinant: f64, given: usize) -> f64 {
        let rows = (self.targets.len() - given) as f64;
        0.5 * (log_determinant + rows * self.signal.ln() + self.log_noise + self.scatter) - self.log_normaliser
    }
}

/// The weighted number of rows in the blocks' likelihood. Rows that are only conditioned on do not count.
pub(super) fn weighted_rows(blocks: &[Block]) -> usize {
    blocks.iter().map(|block| block.weight * (block.len() - block.given) as f64).sum::<f64>().round() as usize
}

/// Fits the trend by generalised least squares. Returns the unpenalised objective at those coefficients, and the fit.
fn regress(blocks: &[Block], parameters: &Parameters, theta: &ArrayRef1<f64>) -> Option<(f64, Regression)> {
    let parts: Vec<_> = blocks.par_iter().map(|block| block.products(parameters, theta)).collect::<Option<_>>()?;
    let (complexity, products) = parts.into_iter().reduce(|sum, part| (sum.0 + part.0, sum.1 + part.1))?;
    let factor = Cholesky::new(products.slice(s![1.., 1..]).to_owned())?;
    let mut coefficients = products.slice(s![1.., ..1]).to_owned();
    factor.solve(&mut coefficients);
    let coefficients = coefficients.remove_axis(Axis(1));
    let fit = products[(0, 0)] - coefficients.dot(&products.slice(s![1.., 0]));
    Some((complexity + 0.5 * fit, Regression { coefficients, factor }))
}

/// The unpenalised objective with the trend profiled out, which can be compared between kernels and trends.
pub(super) fn profiled_value(blocks: &[Block], parameters: &Parameters, theta: &ArrayRef1<f64>) -> Option<f64> {
    regress(blocks, parameters, theta).map(|found| found.0).filter(|value| value.is_finite())
}

/// Each block's leave-one-out negative log predictive density.
pub(super) fn leave_one_out_losses(
    blocks: &[Block],
    parameters: &Parameters,
    theta: &ArrayRef1<f64>,
) -> Option<Array1<f64>> {
    let (_, trend) = regress(blocks, parameters, theta)?;
    blocks
        .par_iter()
        .map(|block| block.leave_one_out_loss(parameters, theta, &trend))
        .collect::<Option<Vec<_>>>()
        .map(Array1::from)
}

/// The sum over the blocks with its penalty, or `None` where it is not finite. Without `derivatives`, only the
/// value is filled in.
pub(super) fn evaluate(
    blocks: &[Block],
    parameters: &Parameters,
    theta: &ArrayRef1<f64>,
    derivatives: bool,
) -> Option<Evaluation> {
    evaluate_while(blocks, parameters, theta, derivatives, &mut || true)
}

/// Like [`evaluate`], but returns `None` as soon as `has_time` returns false between batches of blocks.
pub(super) fn evaluate_while(
    blocks: &[Block],
    parameters: &Parameters,
    theta: &ArrayRef1<f64>,
    derivatives: bool,
    has_time: &mut dyn FnMut() -> bool,
) -> Option<Evaluation> {
    let size = theta.len();
    let mut total = Evaluation { value: 0.0, gradient: Array1::zeros(size), curvature: Curvature::zeros(size) };
    let regresses = parameters.trend.is_some() && blocks[0].likelihood == Likelihood::Gaussian;
    let plain = if derivatives && !regresses { None } else { Some(regress(blocks, parameters, theta)?) };
    let trend = plain.as_ref().map(|found| &found.1).filter(|_| regresses);
    if derivatives {
        for some in blocks.chunks(1024) {
            has_time().then_some(())?;
            let parts: Vec<_> =
                some.par_iter().map(|block| block.evaluate(parameters, theta, trend)).collect::<Option<_>>()?;
            for part in parts {
                total.value += part.value;
                total.gradient += &part.gradient;
                total.curvature.add(part.curvature);
            }
        }
    } else {
        total.value = plain.as_ref()?.0;
    }
    if let Some(Regression { factor, .. }) = trend {
        let signal = parameters.values(theta).signal_variance / parameters.scale.powi(2);
        total.value += 0.5 * (factor.log_determinant() - factor.len() as f64 * signal.ln());
    }
    parameters.penalty.add_to(&mut total, parameters, theta, weighted_rows(blocks));
    (total.value + total.gradient.sum() + total.curvature.diagonal().sum()).is_finite().then_some(total)
}

#[cfg(test)]
pub(super) mod tests;
