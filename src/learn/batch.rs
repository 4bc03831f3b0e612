//! The loss of one batch of rows, with its gradient: a blend of their leave-one-out loss and their negative log likelihood.
//!
//! With P = A⁻¹, d its diagonal and α = P(y − m), row i is predicted from the others with the mean yᵢ − αᵢ/dᵢ and the
//! variance 1/dᵢ less its noise (Sundararajan and Keerthi 2001). If the loss has the derivatives a and b in those, its
//! gradient in A is uαᵀ + P diag(c) P, where u = P(a/d) and c = (b − aα)/d². That of the likelihood is ½ (P − ααᵀ).
//!
//! Under a likelihood that is not Gaussian, the rows are their sites, which the gradient holds fixed.

use ndarray::{Array1, ArrayRef1, Axis, Zip};

use super::adjoint::Adjoint;
use super::block::{Block, ScaledBlock};
use super::derivatives::grams;
use super::parameters::Parameters;
use crate::dense::symmetric_product;
use crate::likelihood::{Likelihood, Measurement, Normal};

/// A loss for each row, and its derivatives in each row's left-out mean and variance, in units of σ, and in the log noise.
struct LeftOutLoss {
    value: f64,
    by_mean: Array1<f64>,
    by_variance: Array1<f64>,
    by_noise: f64,
}

impl Block {
    /// The logarithm of the errors' typical size: the mean of √(e² + κ s), where s is the mean of e². Unlike a density, it
    /// does not reward a model for knowing where it is wrong, and so spends all the hyperparameters on the mean. Unlike s
    /// itself, it does not let a few large errors decide them.
    fn error_loss(&self, scaled: &ScaledBlock, errors: &Array1<f64>) -> LeftOutLoss {
        const KAPPA: f64 = 0.5;
        let weights = Array1::from_shape_fn(self.len(), |i| self.measurement(i, 1.0).weight);
        let weights = &weights / weights.sum();
        let square =
            |i: usize| scaled.signal * errors[i].powi(2) + self.repeats[i].scatter / self.measurement(i, 1.0).weight;
        let squares = Array1::from_shape_fn(self.len(), square);
        let softened = &squares + (KAPPA * weights.dot(&squares) + f64::MIN_POSITIVE);
        let sizes = softened.sqrt();
        let size = weights.dot(&sizes);
        let slopes = sizes.recip();
        let by_mean = -scaled.signal / size * (&slopes + KAPPA * weights.dot(&slopes)) * weights * errors;
        LeftOutLoss { value: size.ln(), by_mean, by_variance: Array1::zeros(self.len()), by_noise: 0.0 }
    }

    /// The mean negative log density of the measurements, differentiated by central differences.
    fn density_loss(&self, cavities: &[Normal], std: f64, noise_factor: f64) -> LeftOutLoss {
        const STEP: f64 = 1e-3;
        let model = self.likelihood.model();
        let zeros = || Array1::zeros(self.len());
        let mut loss = LeftOutLoss { value: 0.0, by_mean: zeros(), by_variance: zeros(), by_noise: 0.0 };
        let total: f64 = (0..self.len()).map(|i| self.measurement(i, 1.0).weight).sum();
        for (i, &cavity) in cavities.iter().enumerate() {
            let row = self.measurement(i, noise_factor);
            let at = |shift: f64, row: Measurement| {
                model.log_density(Normal { mean: cavity.mean + shift, ..cavity }.predictive(row), row.y)
            };
            let step = STEP * if model.has_noise() { (cavity.variance + row.noise).sqrt() } else { 1.0 };
            let [below, here, above] = [-step, 0.0, step].map(|shift| at(shift, row));
            let slope = (above - below) / (2.0 * step);
            let curvature = (above - 2.0 * here + below) / (step * step);
            let weight = -row.weight / total;
            loss.value += weight * here;
            loss.by_mean[i] = weight * slope * std;
            // Widening a normal distribution is diffusion, so the density obeys the heat equation.
            loss.by_variance[i] = weight * 0.5 * (curvature + slope * slope) * std * std;
            if row.noise > 0.0 {
                let [less, more] = [-STEP, STEP].map(|step| at(0.0, self.measurement(i, noise_factor * step.exp())));
                loss.by_noise += weight * (more - less) / (2.0 * STEP);
            }
        }
        loss
    }

    /// The loss for each row, of which the leave-one-out loss has this `share`, and its gradient in θ. `None`
    /// if A is singular in f64.
    pub fn batch_loss(
        &self,
        parameters: &Parameters,
        theta: &ArrayRef1<f64>,
        share: f64,
    ) -> Option<(f64, Array1<f64>)> {
        let mut scaled = self.scaled(parameters, theta)?;
        self.states().clone_from(&scaled.states);
        let variance = scaled.signal * parameters.scale.powi(2);
        if self.likelihood == Likelihood::Gaussian {
            scaled.trend_features = &scaled.basis * (parameters.trend_variance / variance).sqrt();
        }
        let (matrix, grams) = grams(self.host, parameters.structure.covariance, &scaled.points);
        let kernel = (grams.len() == 1).then(|| matrix.clone());
        let factor = scaled.factor(matrix)?;
        let precision = factor.inverse();
        let alpha = precision.dot(&scaled.targets);
        let diagonal = precision.diag().to_owned();
        let of_row = (1.0 - share) / self.len() as f64;
        let mut value = of_row * (0.5 * alpha.dot(&scaled.targets) + scaled.complexity(factor.log_determinant(), 0));
        let mut by_noise = of_row * (0.5 * (scaled.freedom - scaled.scatter) - scaled.dispersion_derivatives.sum());

        // The gradient in A is P diag(c) P + ½ of_row P + ½ (vαᵀ + αvᵀ).
        let mut v = -0.5 * of_row * &alpha;
        let mut by_mean = -of_row * alpha.sum();
        let mut adjoint = if share > 0.0 {
            let errors = &alpha / &diagonal;
            let loss = if self.likelihood == Likelihood::Gaussian {
                self.error_loss(&scaled, &errors)
            } else {
                let prior_mean = parameters.values(theta).prior_mean;
                let cavity = |i: usize| Normal {
                    mean: prior_mean + variance.sqrt() * (scaled.targets[i] - errors[i]),
                    variance: variance * (diagonal[i].recip() - scaled.noise[i]).max(0.0),
                };
                let cavities = Vec::from_iter((0..self.len()).map(cavity));
                self.density_loss(&cavities, variance.sqrt(), theta[parameters.noise].exp())
            };
            let u = share * precision.dot(&(&loss.by_mean / &diagonal));
            value += share * loss.value;
            by_noise += share * (loss.by_noise - loss.by_variance.dot(&scaled.learned_noise));
            by_mean += u.sum();
            v += &u;
            let c = share * (loss.by_variance - loss.by_mean * &alpha) / diagonal.pow2();
            let mut product = symmetric_product(&precision, &(&precision * &c.insert_axis(Axis(1))));
            product.scaled_add(0.5 * of_row, &precision);
            product
        } else {
            precision * (0.5 * of_row)
        };
        for (i, row) in adjoint.rows_mut().into_iter().enumerate() {
            let (v_i, alpha_i) = (0.5 * v[i], 0.5 * alpha[i]);
            Zip::from(row).and(&v).and(&alpha).for_each(|entry, v, alpha| *entry += v_i * alpha + alpha_i * v);
        }

        let mut gradient = Array1::zeros(theta.len());
        gradient[parameters.noise] = by_noise + adjoint.diag().dot(&scaled.learned_noise);
        gradient[parameters.mean] = by_mean / scaled.signal.sqrt();
        let of_variance = kernel.map_or(0.0, |kernel| (kernel * &adjoint).sum());
        gradient[parameters.signal] = if parameters.structure.is_simple { of_variance } else { 0.0 };
        let block = Adjoint { embedding: &scaled.embedding, held: &self.points, points: &scaled.points };
        for (at, derivative) in block.gradient(&adjoint, of_variance, grams).into_iter().enumerate() {
            let (slot, rate) = parameters.entry_of(at);
            gradient[slot] += rate * derivative;
        }
        gradient[0] = 0.0;
        (value + gradient.sum()).is_finite().then_some((value, gradient))
    }
}

#[cfg(test)]
mod tests {
    use super::super::objective::evaluate;
    use super::super::objective::tests::{example, example_rows};
    use super::*;
    use crate::backend::Host;
    use crate::kernel::{Inputs, Trend};
    use crate::random::{gaussian, mix};

    #[test]
    fn the_gradient_is_that_of_finite_differences() {
        let knotted = |inputs: Inputs| inputs.with_knots(&example_rows(70).0);
        let (numbers, with_levels) = (knotted(Inputs::numbered(3, 0)), knotted(Inputs::numbered(3, 1)));
        for (kernel, inputs) in [
            ("matern32", with_levels.clone()),
            ("tabular", numbers.clone()),
            ("matern32(warp=auto) * coregion(column_3)", with_levels.clone()),
            ("tabular", with_levels),
            ("rbf(warp=auto, directions=2)", Inputs { trend: Some(Trend::Linear), ..numbers.clone() }),
            ("matern52(column_1, column_3, warp=auto) * periodic(column_2, period=3.3) + rq * linear", numbers),
        ] {
            let (data, settings) = example(kernel, inputs, 70);
            let parameters = Parameters::new(&data, &settings).unwrap();
            let nudges = Array1::from_shape_fn(parameters.low.len(), |i| 0.2 * gaussian(mix(1, i as u64)));
            let theta = parameters.clamp(parameters.guess(0.8, 1.3, 0.2) + nudges);
            let block = Block::new(Host::Tuned, &data, &parameters).unwrap();
            let at = |theta: &Array1<f64>, share| block.batch_loss(&parameters, theta, share).unwrap();
            for share in [0.0, 0.9] {
                let gradient = at(&theta, share).1;
                for i in (0..theta.len()).filter(|&i| parameters.low[i] < parameters.high[i]) {
                    let step = Array1::from_shape_fn(theta.len(), |k| 1e-4 * f64::from(k == i));
                    let expected = (at(&(&theta + &step), share).0 - at(&(&theta - &step), share).0) / 2e-4;
                    assert!(
                        (gradient[i] - expected).abs() < 1e-5,
                        "{kernel}, {share}, {i}: {} for {expected}",
                        gradient[i]
                    );
                }
            }
        }
    }

    #[test]
    fn the_likelihood_of_weighted_classes_and_counts_has_the_gradient_of_newtons_method() {
        for likelihood in [Likelihood::Bernoulli, Likelihood::Poisson, Likelihood::NegativeBinomial] {
            let (mut data, settings) = example("matern52 + matern12", Inputs::numbered(3, 0), 70);
            let most = if likelihood == Likelihood::Bernoulli { 1.0 } else { 99.0 };
            data.y.iter_mut().for_each(|y| *y = y.powi(3).floor().clamp(0.0, most));
            data.likelihood = likelihood;
            data.weights = Some((0..70).map(|row| 1.0 + f64::from(row % 3)).collect());
            let parameters = Parameters::new(&data, &settings).unwrap();
            let theta = parameters.guess(0.8, 1.3, 0.2);
            let blocks = [Block::new(Host::Tuned, &data, &parameters).unwrap()];
            // Each evaluation takes the sites one update nearer to their fixed point.
            let at = |theta: &Array1<f64>| {
                (0..60).map(|_| evaluate(&blocks, &parameters, theta, true).unwrap()).last().unwrap()
            };
            let expected = at(&theta).gradient;
            let found = blocks[0].batch_loss(&parameters, &theta, 0.0).unwrap().1 * blocks[0].len() as f64;
            for i in (0..theta.len()).filter(|&i| parameters.low[i] < parameters.high[i]) {
                let step = Array1::from_shape_fn(theta.len(), |k| 1e-4 * f64::from(k == i));
                let difference = (at(&(&theta + &step)).value - at(&(&theta - &step)).value) / 2e-4;
                assert!(
                    (found[i] - expected[i]).abs() < 1e-4 && (found[i] - difference).abs() < 1e-3,
                    "{likelihood}, {i}"
                );
            }
        }
    }
}
