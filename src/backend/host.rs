//! Work that stays on the host whatever the device: small dense matrices in f64, and checks of a few rows.

use ndarray::Array2;
use rayon::prelude::*;

use super::cpu::Wanted;
use super::reference::Reference;
use super::{Backend, cpu};
use crate::kernel::Covariance;
use crate::points::Points;
use crate::report::Precision;

/// The loops that the host uses. Unlike a [`Backend`], it may cross threads.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Host {
    Tuned,
    Reference,
}

impl Host {
    pub fn backend(self, precision: Precision) -> Box<dyn Backend> {
        match self {
            Self::Tuned => cpu::backend(precision),
            Self::Reference => Box::new(Reference),
        }
    }

    /// K(rows, columns).
    pub fn gram(self, covariance: Covariance, rows: &Points, columns: &Points) -> Array2<f64> {
        self.fill(covariance, rows, columns, Wanted::Values).0
    }

    /// K(points, points) + diag(noise). Entries below the diagonal may be left at zero.
    pub fn noisy_gram(
        self,
        covariance: Covariance,
        points: &Points,
        noise: impl IntoIterator<Item = f64>,
    ) -> Array2<f64> {
        let mut matrix = self.fill(covariance, points, points, Wanted::UpperValues).0;
        matrix.diag_mut().iter_mut().zip(noise).for_each(|(entry, noise)| *entry += noise);
        matrix
    }

    /// K(points, points) of one factor and its radial derivatives k′(r)/r, as [`Covariance::pair`] defines them.
    pub fn gram_and_derivatives(self, covariance: Covariance, points: &Points) -> (Array2<f64>, Array2<f64>) {
        self.fill(covariance, points, points, Wanted::Derivatives)
    }

    fn fill(
        self,
        covariance: Covariance,
        rows: &Points,
        columns: &Points,
        wanted: Wanted,
    ) -> (Array2<f64>, Array2<f64>) {
        match (self, covariance) {
            (_, Covariance::Differentiated(_)) => {
                let mut values = Array2::zeros((rows.len(), columns.len()));
                Vec::from_iter(values.rows_mut()).into_par_iter().enumerate().with_min_len(64).for_each(
                    |(i, mut row)| {
                        let first = if wanted == Wanted::UpperValues { i } else { 0 };
                        (first..columns.len()).for_each(|j| row[j] = covariance.pair(rows, i, columns, j).0);
                    },
                );
                (values, Array2::zeros((0, columns.len())))
            }
            (Self::Tuned, _) => cpu::gram(covariance, rows, columns, wanted),
            (Self::Reference, _) => {
                let pair = |(i, j)| covariance.pair(rows, i, columns, j);
                let differentiated = if wanted == Wanted::Derivatives { rows.len() } else { 0 };
                let values = Array2::from_shape_fn((rows.len(), columns.len()), |at| pair(at).0);
                (values, Array2::from_shape_fn((differentiated, columns.len()), |at| pair(at).1))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn tuned_matrices_are_those_of_the_reference() {
        let generator = &mut crate::random::Stream::Check.generator(0, 0);
        let x = Array2::from_shape_fn((150, 3), |_| f64::from(generator.random_range(0..5)));
        for covariance in Covariance::all() {
            let points = Points::read(&x, matches!(covariance, Covariance::Similarity(_)), "x").unwrap();
            let [tuned, plain] = [Host::Tuned, Host::Reference].map(|host| {
                let (values, derivatives) = host.gram_and_derivatives(covariance, &points);
                let mut noisy = host.noisy_gram(covariance, &points, [0.5; 150]);
                noisy.indexed_iter_mut().filter(|((i, j), _)| i > j).for_each(|(_, entry)| *entry = 0.0);
                let part = host.gram(covariance, &points.slice(3..70), &points);
                ndarray::concatenate![ndarray::Axis(0), values, derivatives, noisy, part]
            });
            assert!((tuned - plain).iter().all(|gap| gap.abs() < 1e-14), "{covariance:?}");
        }
    }
}
