//! The negative log marginal likelihood of independent blocks of rows, with its derivatives in θ.
//!
//! With A = σ²K + Λ, α = A⁻¹(y − m) and Aᵢ = ∂A/∂θᵢ, the gradient is ½ tr((A⁻¹ − ααᵀ)Aᵢ). The
//! curvature is the average information ½ (Aᵢα)ᵀA⁻¹(Aⱼα) (Gilmour, Thompson and Cullis 1995), which
//! is positive semidefinite and costs little beyond the gradient.

use ndarray::{Array1, Array2, ArrayRef1, Axis, Zip, s};
use rayon::prelude::*;

use super::Data;
use super::curvature::Curvature;
use super::parameters::Parameters;
use crate::backend::Host;
use crate::dense::{Cholesky, multiply};
use crate::error::Result;
use crate::kernel::{Covariance, Embedding};
use crate::points::{Points, level_gap};
use crate::solver::{NOISE_FLOOR, System};

/// Distinct rows in standard units.
pub(super) struct Rows {
    host: Host,
    covariance: Covariance,
    pub points: Points,
    targets: Vec<f64>,
    /// Each row's noise over exp(θ): one over its number of repeats, or its own variance.
    noise: Vec<f64>,
    /// Repeats beyond the first and their squared deviations, which inform on a shared noise alone.
    repeats: Vec<(f64, f64)>,
}

pub(super) struct Evaluation {
    pub value: f64,
    pub gradient: Array1<f64>,
    pub curvature: Curvature,
}

impl Rows {
    pub fn new(host: Host, data: &Data, parameters: &Parameters<'_>) -> Result<Self> {
        let variance = parameters.scale.powi(2);
        let points =
            Embedding::new(&data.x, parameters.units.clone(), data.coding.levels).apply_checked(data.x.clone())?;
        let (system, merge) = System::new(data.covariance, &points, data.noise_or(variance), variance);
        let y = (&data.targets() - parameters.origin) / parameters.scale;
        let targets: Vec<f64> = merge.average(&y)?.into_iter().collect();
        let mut repeats = vec![(0.0, 0.0); targets.len()];
        let mut varied = vec![false; targets.len()];
        for (row, (&i, y)) in merge.position.iter().zip(&y).enumerate().filter(|_| data.noise.is_none()) {
            let i = i as usize;
            repeats[i].0 += f64::from(merge.support[i] as usize != row);
            repeats[i].1 += (y - targets[i]).powi(2);
            varied[i] |= data.y[row] != data.y[merge.support[i] as usize];
        }
        // Copies of a row are no evidence of low noise: their likelihood has no maximum short of zero noise.
        repeats.iter_mut().zip(varied).filter(|(_, varied)| !varied).for_each(|(own, _)| *own = (0.0, 0.0));
        Ok(Self {
            host,
            covariance: data.covariance,
            points: system.geometry.points,
            targets,
            noise: system.noise,
            repeats,
        })
    }

    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// Lets each input's repeats count as one, so that a few much-repeated inputs do not set the noise of all.
    pub fn cap_repeats(&mut self) {
        self.repeats.iter_mut().for_each(|own| *own = (own.0.min(1.0), own.1 / own.0.max(1.0)));
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        fn pick<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        let mut points = self.points.select(rows);
        // Squares of coordinates are subtracted below, so they are kept small.
        let mut middle = points.coordinates.row(rows.len() / 2).to_owned();
        middle.slice_mut(s![points.codes().start..]).fill(0.0);
        points.coordinates -= &middle;
        Self {
            host: self.host,
            covariance: self.covariance,
            points,
            targets: pick(&self.targets, rows),
            noise: pick(&self.noise, rows),
            repeats: pick(&self.repeats, rows),
        }
    }

    /// The points in units of θ's lengthscales.
    pub fn scaled(&self, parameters: &Parameters<'_>, theta: &ArrayRef1<f64>) -> Points {
        let stretches = parameters.stretches(theta);
        let mut points = self.points.clone();
        let codes = points.codes();
        let mut reals = points.coordinates.slice_mut(s![.., ..codes.start]);
        reals /= &stretches.slice(s![..codes.start]);
        for k in codes {
            points.coordinates.column_mut(k + points.levels).fill(level_gap(parameters.units[k] * stretches[k]));
        }
        points
    }

    /// `None` where A is singular in f64. Without `derivatives`, only the value is filled in.
    fn evaluate(&self, parameters: &Parameters<'_>, theta: &ArrayRef1<f64>, derivatives: bool) -> Option<Evaluation> {
        let [at_signal, at_noise, at_mean] = parameters.tail();
        let signal = theta[at_signal].exp();
        let noise_factor = theta[at_noise].exp();
        let n = self.len();
        let p = theta.len();
        let points = self.scaled(parameters, theta);
        // From here on, A and its derivatives are over σ², and the targets over σ.
        let noise: Array1<f64> =
            self.noise.iter().map(|own| (own * noise_factor / signal).max(0.01 * NOISE_FLOOR)).collect();
        let (mut matrix, slopes) = if derivatives {
            self.host.gram_and_slopes(self.covariance, &points)
        } else {
            (self.host.noisy_gram(self.covariance, &points, []), Array2::zeros((0, 0)))
        };
        matrix.diag_mut().scaled_add(1.0, &noise);
        let factor = Cholesky::new(matrix)?;
        let targets: Array1<f64> = self.targets.iter().map(|y| (y - theta[at_mean]) / signal.sqrt()).collect();
        let mut alpha = targets.clone().insert_axis(Axis(1));
        factor.solve(&mut alpha);
        let alpha = alpha.remove_axis(Axis(1));
        let fit = alpha.dot(&targets);
        let (repeats, scatter) =
            self.repeats.iter().fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1 / noise_factor));
        let value =
            0.5 * (fit + factor.log_determinant() + n as f64 * theta[at_signal] + repeats * theta[at_noise] + scatter);
        let mut gradient = Array1::zeros(p);
        if !derivatives {
            return Some(Evaluation { value, gradient, curvature: Curvature::zeros(p) });
        }

        let inverse = factor.inverse();
        // Column i is Aᵢα.
        let mut images = Array2::zeros((p, n)).reversed_axes();
        images.column_mut(at_noise).assign(&(&noise * &alpha));
        images.column_mut(at_signal).assign(&(&targets - &noise * &alpha));
        let noise_part = 0.5 * (&inverse.diag() - &alpha * &alpha).dot(&noise);
        gradient[at_noise] = noise_part + 0.5 * (repeats - scatter);
        gradient[at_signal] = 0.5 * (n as f64 - fit) - noise_part;
        gradient[at_mean] = -alpha.sum() / signal.sqrt();
        for k in points.codes() {
            let (slope, image) = level_derivatives(&points, k, &slopes, &inverse, &alpha);
            gradient[parameters.slots[k]] += slope;
            images.column_mut(parameters.slots[k]).scaled_add(1.0, &image);
        }
        let reals = points.codes().start;
        if reals > 0 {
            add_lengthscales(
                &points.coordinates.slice(s![.., ..reals]).to_owned(),
                slopes,
                &inverse,
                &alpha,
                &parameters.slots[..reals],
                (&mut gradient, &mut images),
            );
        }
        factor.whiten(&mut images);
        let mut added = Array1::zeros(p);
        added[at_noise] = 0.25 * (repeats + scatter);
        added[at_mean] = inverse.sum() / signal;
        Some(Evaluation { value, gradient, curvature: Curvature::new(images.reversed_axes() * 0.5f64.sqrt(), added) })
    }
}

/// The derivatives in log ℓₖ, where ∂Kᵢⱼ = −gᵢⱼ (zᵢₖ − zⱼₖ)². Expanding the square makes them matrix products.
fn add_lengthscales(
    z: &Array2<f64>,
    mut slopes: Array2<f64>,
    inverse: &Array2<f64>,
    alpha: &Array1<f64>,
    slots: &[usize],
    (gradient, images): (&mut Array1<f64>, &mut Array2<f64>),
) {
    let dims = z.ncols();
    let column = alpha.view().insert_axis(Axis(1));
    slopes.diag_mut().fill(0.0);
    let moments = multiply(&slopes, &ndarray::concatenate![Axis(1), z * &column, z * z * column, column]);
    let own = (2.0 * &moments.slice(s![.., ..dims]) - z * &moments.slice(s![.., 2 * dims..])) * z
        - moments.slice(s![.., dims..2 * dims]);
    Zip::from(&mut slopes).and(inverse).for_each(|slope, inverse| *slope *= inverse);
    let traces = ((multiply(&slopes, z) - z * &slopes.sum_axis(Axis(1)).insert_axis(Axis(1))) * z).sum_axis(Axis(0));
    for (k, &slot) in slots.iter().enumerate() {
        gradient[slot] += traces[k] - 0.5 * own.column(k).dot(alpha);
        images.column_mut(slot).scaled_add(1.0, &own.column(k));
    }
}

/// The gradient and Aᵢα in log ℓ of the codes in coordinate `k`, where ∂Kᵢⱼ = −gᵢⱼ · gap between different levels.
fn level_derivatives(
    points: &Points,
    k: usize,
    slopes: &Array2<f64>,
    inverse: &Array2<f64>,
    alpha: &Array1<f64>,
) -> (f64, Array1<f64>) {
    let codes = points.coordinates.column(k);
    let gap = points.coordinates[(0, k + points.levels)];
    let change =
        Array2::from_shape_fn(slopes.dim(), |(i, j)| if codes[i] == codes[j] { 0.0 } else { -gap * slopes[(i, j)] });
    let image = change.dot(alpha);
    (0.5 * ((change * inverse).sum() - image.dot(alpha)), image)
}

/// The sum over the blocks with its penalty, or `None` where it is not finite.
pub(super) fn evaluate(
    blocks: &[Rows],
    parameters: &Parameters<'_>,
    theta: &ArrayRef1<f64>,
    derivatives: bool,
) -> Option<Evaluation> {
    let parts: Vec<Evaluation> =
        blocks.par_iter().map(|block| block.evaluate(parameters, theta, derivatives)).collect::<Option<_>>()?;
    let mut total = parts.into_iter().reduce(|mut sum, part| {
        sum.value += part.value;
        sum.gradient += &part.gradient;
        sum.curvature.add(part.curvature);
        sum
    })?;
    parameters.penalty.add_to(&mut total, parameters, theta, blocks.iter().map(Rows::len).sum());
    (total.value + total.gradient.sum() + total.curvature.diagonal().sum()).is_finite().then_some(total)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::inference::Settings;
    use crate::kernel::Setting;
    use crate::random::{Stream, normal};
    use rand::RngExt;

    /// Rows with three inputs, of which some repeat, and settings that leave everything free.
    pub fn example(covariance: Covariance, n: usize) -> (Data, Settings) {
        let generator = &mut Stream::Check.generator(3, 0);
        let x = Array2::from_shape_fn((n, 3), |_| f64::from(generator.random_range(0..6 + n as u8 / 16)));
        let y = x.rows().into_iter().map(|x| (0.5 * x[0]).sin() + 0.2 * x[1] + 0.3 * normal(generator)).collect();
        let lengthscales = vec![Setting::Free; covariance.coordinates(3)];
        let settings = Settings {
            lengthscales,
            signal_variance: Setting::Free,
            noise_variance: Setting::Free,
            prior_mean: Setting::Free,
            priors: true,
        };
        (
            Data { covariance, coding: Default::default(), x: covariance.read(&x, "x").unwrap(), y, noise: None },
            settings,
        )
    }

    /// The textbook formula, on the rows as given.
    fn plain(data: &Data, parameters: &Parameters<'_>, theta: &Array1<f64>) -> f64 {
        let values = parameters.values(theta);
        let n = data.y.len();
        let x = Embedding::new(&data.x, values.lengthscales.clone(), data.coding.levels).apply(data.x.clone());
        let matrix = Array2::from_shape_fn((n, n), |(i, j)| {
            values.signal_variance * data.covariance.pair(&x, i, &x, j).0 + f64::from(i == j) * values.noise_variance
        });
        let factor = Cholesky::new(matrix).unwrap();
        let mut y = &data.targets() - values.prior_mean;
        factor.whiten(&mut y);
        0.5 * ((&y * &y).sum() + factor.log_determinant())
    }

    #[test]
    fn the_penalty_has_its_gradient() {
        let (data, settings) = example("rbf".parse().unwrap(), 20);
        let mut parameters = Parameters::new(&data, &settings, 1e-8).unwrap();
        parameters.penalty = crate::inference::penalty::Penalty::new(&parameters, 20, true);
        let blocks = [Rows::new(Host::Tuned, &data, &parameters).unwrap()];
        let theta = ndarray::array![0.0, -1.0, 0.7, 3.0, 1.0, -3.0, 0.1];
        let at = |theta: &Array1<f64>| evaluate(&blocks, &parameters, theta, true).unwrap();
        for i in 1..theta.len() {
            let step = Array1::from_shape_fn(theta.len(), |j| f64::from(i == j) * 1e-5);
            let slope = (at(&(&theta + &step)).value - at(&(&theta - &step)).value) / 2e-5;
            assert!((at(&theta).gradient[i] - slope).abs() < 1e-6, "entry {i}");
        }
    }

    #[test]
    fn values_and_gradients_match_finite_differences_of_the_plain_formula() {
        let coded = [("matern12", 1), ("rbf", 3)].map(|(name, levels)| (name.parse().unwrap(), levels));
        for (covariance, levels) in Covariance::all().map(|covariance| (covariance, 0)).chain(coded) {
            let (mut data, settings) = example(covariance, 70);
            data.coding.levels = levels;
            let parameters = Parameters::new(&data, &settings, 1e-8).unwrap();
            let blocks = [Rows::new(Host::Tuned, &data, &parameters).unwrap()];
            assert!(blocks[0].len() < 70, "some rows should repeat");
            let theta = parameters.guess(0.8, 1.3, 0.2);
            let other = parameters.guess(0.3, 0.6, 0.05);
            let found = evaluate(&blocks, &parameters, &theta, true).unwrap();
            let change = found.value - evaluate(&blocks, &parameters, &other, false).unwrap().value;
            assert!(
                (change - plain(&data, &parameters, &theta) + plain(&data, &parameters, &other)).abs() < 1e-8,
                "{covariance:?}"
            );
            for i in 1..theta.len() {
                let at = |step: f64| {
                    plain(
                        &data,
                        &parameters,
                        &Array1::from_shape_fn(theta.len(), |j| theta[j] + f64::from(i == j) * step),
                    )
                };
                let slope = (at(1e-5) - at(-1e-5)) / 2e-5;
                assert!(
                    (found.gradient[i] - slope).abs() < 1e-5,
                    "{covariance:?} entry {i}: {} against {slope}",
                    found.gradient[i]
                );
            }
        }
    }
}
