//! The derivatives of one block's likelihood in the kernel's hyperparameters.
//!
//! Each needs ½ tr((A⁻¹ − ααᵀ)Aᵢ) and Aᵢα. A factor's derivative enters K times its *cofactor*: the sum of the
//! terms that it is in, each without it.

use ndarray::{Array1, Array2, ArrayRef2, Axis, Zip, s};
use rayon::prelude::*;

use crate::backend::Host;
use crate::dense::multiply;
use crate::kernel::{
    Covariance, Embedding, Factor, Formula, Scale, Sum, TaskVectors, differentiated, oscillator, walk,
};
use crate::points::Points;

/// One factor's matrices. Those that it has no use for are empty.
#[derive(Default)]
pub(super) struct Gram {
    pub values: Array2<f64>,
    pub derivatives: Array2<f64>,
    /// The derivative in the logarithm of the shape or the quality. Between derivatives, it is the E of [`differentiated::between`].
    pub by_shape: Array2<f64>,
}

fn gram(host: Host, factor: &Factor, all: &Points) -> Gram {
    let points = factor.points(all);
    match factor.formula {
        Formula::Profile(profile) => {
            let (values, derivatives) = host.gram_and_derivatives(Covariance::Stationary(profile), &points);
            Gram { values, derivatives, ..Gram::default() }
        }
        Formula::Rational(at) => {
            let [c, shape] = [at, at + 1].map(|k| all.coordinates[(0, k)]);
            let z = &points.coordinates;
            let squared = |i: usize, j: usize| {
                z.row(i).iter().zip(z.row(j)).map(|(a, b)| (a - b) * (a - b)).sum::<f64>()
                    + points.level_gaps(i, &points, j)
            };
            let [mut values, mut derivatives, mut by_shape] = [(); 3].map(|()| Array2::zeros((z.nrows(), z.nrows())));
            for (i, j) in (0..z.nrows()).flat_map(|i| (i..z.nrows()).map(move |j| (i, j))) {
                let u = c * squared(i, j);
                let log = u.ln_1p();
                let value = (-shape * log).exp();
                for at in [(i, j), (j, i)] {
                    values[at] = value;
                    derivatives[at] = -value / (1.0 + u);
                    by_shape[at] = shape * value * (u / (1.0 + u) - log);
                }
            }
            Gram { values, derivatives, by_shape }
        }
        Formula::Oscillator(at) => {
            let (z, constants) = (points.coordinates.column(0), [at, at + 1].map(|k| all.coordinates[(0, k)]));
            let mut matrices = [(); 3].map(|()| Array2::zeros((z.len(), z.len())));
            for (i, j) in (0..z.len()).flat_map(|i| (i..z.len()).map(move |j| (i, j))) {
                for (matrix, entry) in matrices.iter_mut().zip(oscillator(z[i] - z[j], constants)) {
                    (matrix[(i, j)], matrix[(j, i)]) = (entry, entry);
                }
            }
            let [values, derivatives, by_shape] = matrices;
            Gram { values, derivatives, by_shape }
        }
        Formula::Walk => {
            let z = points.coordinates.column(0);
            Gram { values: Array2::from_shape_fn((z.len(), z.len()), |(i, j)| walk(z[i], z[j]).0), ..Gram::default() }
        }
        Formula::Dot(_) => {
            let values = multiply(&points.coordinates, &points.coordinates.t()) * factor.formula.gain();
            Gram { values, ..Gram::default() }
        }
        Formula::Overlap(overlap) => {
            Gram { values: host.gram(Covariance::Similarity(overlap), &points, &points), ..Gram::default() }
        }
    }
}

/// The kernel matrix of these terms: the weighted sum of the products of their factors' matrices.
pub(super) fn combine(
    terms: impl Iterator<Item = (Vec<usize>, usize)>,
    grams: &[Gram],
    points: &Points,
) -> Array2<f64> {
    let mut out = Array2::zeros((points.len(), points.len()));
    let mut product = Array1::zeros(points.len());
    for (factors, weight) in terms {
        for (i, mut row) in out.rows_mut().into_iter().enumerate() {
            product.fill(points.coordinates[(0, weight)]);
            factors.iter().for_each(|&f| product *= &grams[f].values.row(i));
            row += &product;
        }
    }
    out
}

/// Returns K, and each factor's matrices for the derivatives.
pub(super) fn grams(host: Host, covariance: Covariance, points: &Points) -> (Array2<f64>, Vec<Gram>) {
    if let Covariance::Differentiated(profile) = covariance {
        let mut matrices = [(); 3].map(|()| Array2::zeros((points.len(), points.len())));
        for (i, j) in (0..points.len()).flat_map(|i| (i..points.len()).map(move |j| (i, j))) {
            for (matrix, entry) in matrices.iter_mut().zip(differentiated::between(profile, points, i, points, j)) {
                (matrix[(i, j)], matrix[(j, i)]) = (entry, entry);
            }
        }
        let [values, derivatives, by_shape] = matrices;
        return (values, vec![Gram { derivatives, by_shape, ..Gram::default() }]);
    }
    let Covariance::Sum(sum) = covariance else {
        let (values, derivatives) = host.gram_and_derivatives(covariance, points);
        return (values, vec![Gram { derivatives, ..Gram::default() }]);
    };
    let grams: Vec<Gram> = sum.factors.par_iter().map(|factor| gram(host, factor, points)).collect();
    (combine(sum.terms.iter().cloned(), &grams, points), grams)
}

/// A leaf of tasks on some rows. A hyperparameter that moves a column u of the vectors by t moves their products by tuᵀ + utᵀ.
pub(super) struct ByTask {
    /// Rows × tasks, with a 1 at each row's own.
    membership: Array2<f64>,
    /// Each hyperparameter's number, with its t and its u, both over the vectors' typical length.
    moves: Vec<(usize, [Array1<f64>; 2])>,
}

impl ByTask {
    pub fn new(vectors: &TaskVectors, values: &[f64], held: &Points) -> Self {
        let tasks = vectors.tasks.of_rows(&held.coordinates);
        let (matrix, length) = (vectors.matrix(values), vectors.mean_variance(values).sqrt());
        let of = |(at, column, tangent): (usize, usize, Array1<f64>)| {
            (at, [tangent / length, &matrix.column(column) / length])
        };
        Self {
            membership: Array2::from_shape_fn((tasks.len(), matrix.nrows()), |(row, task)| {
                f64::from(tasks[row] == task)
            }),
            moves: vectors.tangents(values).into_iter().map(of).collect(),
        }
    }

    /// Each hyperparameter's derivative of a function whose gradient in the leaf's matrix is the symmetric `adjoint`.
    pub fn gradient(&self, adjoint: &Array2<f64>) -> impl Iterator<Item = (usize, f64)> {
        let sums = multiply(&self.membership.t(), &multiply(adjoint, &self.membership));
        self.moves.iter().map(move |(at, [t, u])| (*at, 2.0 * t.dot(&sums.dot(u))))
    }

    fn derivatives(&self, cofactor: &Array2<f64>, block: &Factored<'_>) -> Vec<Derivative> {
        let sums = multiply(cofactor, &(&self.membership * &block.alpha.view().insert_axis(Axis(1))));
        let adjoint = cofactor * block.inverse;
        let with_images = self.gradient(&adjoint).zip(&self.moves).map(|((at, trace), (_, [t, u]))| {
            let image = self.membership.dot(t) * sums.dot(u) + self.membership.dot(u) * sums.dot(t);
            (at, 0.5 * (trace - image.dot(block.alpha)), image)
        });
        with_images.collect()
    }
}

pub(super) struct Factored<'a> {
    pub embedding: &'a Embedding,
    /// The inputs before embedding (`held`) and after it (`points`).
    pub held: &'a Points,
    pub points: &'a Points,
    pub inverse: &'a Array2<f64>,
    pub alpha: &'a Array1<f64>,
}

/// A hyperparameter's index, a contribution to the gradient in its logarithm, and the matching contribution to Aᵢα.
pub(super) type Derivative = (usize, f64, Array1<f64>);

impl Factored<'_> {
    /// The derivatives in the kernel's hyperparameters. The variances of a one-factor kernel are left to the caller,
    /// because their derivative equals that in the signal variance.
    pub fn derivatives(&self, mut grams: Vec<Gram>) -> Vec<Derivative> {
        if self.embedding.structure.has_derivatives() {
            return self.between_derivatives(grams.remove(0));
        }
        let Covariance::Sum(sum) = self.embedding.structure.covariance else {
            let reals = self.points.codes().start;
            return self.through_distances(0..reals, self.points.codes(), grams.remove(0).derivatives);
        };
        (0..grams.len()).into_par_iter().flat_map_iter(|f| self.of_factor(sum, f, &grams)).collect()
    }

    /// A derivative's row depends on its own lengthscale beyond the distance.
    fn between_derivatives(&self, Gram { derivatives, by_shape: extra, .. }: Gram) -> Vec<Derivative> {
        let structure = &self.embedding.structure;
        let mut found = self.through_distances(structure.parts[0].reals.clone(), 0..0, derivatives);
        let axes = Vec::from_iter((0..self.points.len()).map(|row| differentiated::functional(self.points, row).1));
        let own = Array2::from_shape_fn((axes.len(), found.len()), |(row, k)| f64::from(axes[row] == Some(k)));
        let images = multiply(&extra, &(&own * &self.alpha.view().insert_axis(Axis(1))));
        let (sums, traces) = (extra.dot(self.alpha), (extra * self.inverse).sum_axis(Axis(1)).dot(&own));
        for (k, (_, derivative, image)) in found.iter_mut().enumerate() {
            let more = &images.column(k) + &own.column(k) * &sums;
            *derivative -= traces[k] - 0.5 * more.dot(self.alpha);
            *image -= &more;
        }
        found
    }

    fn of_factor(&self, sum: &Sum, f: usize, grams: &[Gram]) -> Vec<Derivative> {
        let Factor { formula, reals, codes } = &sum.factors[f];
        let Gram { values, derivatives, by_shape } = &grams[f];
        let cofactor = combine(sum.cofactors(f), grams, self.points);
        let mut found = Vec::new();
        for part in self.embedding.structure.parts.iter().filter(|part| part.factor == f) {
            found.push(self.along(part.all.end - 1, |i| &cofactor.row(i) * &values.row(i)));
            if let Some(vectors) = &part.vectors {
                found.extend(ByTask::new(vectors, &self.embedding.values, self.held).derivatives(&cofactor, self));
            }
            if let Formula::Rational(_) | Formula::Oscillator(_) = formula {
                found.push(self.along(part.all.end - 2, |i| &cofactor.row(i) * &by_shape.row(i)));
            }
        }
        if !derivatives.is_empty() {
            found.extend(self.through_distances(reals.clone(), codes.clone(), cofactor * derivatives));
        }
        found
    }

    /// The derivative in one hyperparameter, where `row(i)` is row i of ∂A/∂θ.
    fn along(&self, hyperparameter: usize, row: impl Fn(usize) -> Array1<f64>) -> Derivative {
        let mut trace = 0.0;
        let image = Array1::from_shape_fn(self.alpha.len(), |i| {
            let row = row(i);
            trace += row.dot(&self.inverse.row(i));
            row.dot(self.alpha)
        });
        (hyperparameter, 0.5 * (trace - image.dot(self.alpha)), image)
    }

    /// The derivatives in the hyperparameters that these coordinates depend on, from ∂Kᵢⱼ = ½ gᵢⱼ ∂r²ᵢⱼ.
    fn through_distances(
        &self,
        reals: std::ops::Range<usize>,
        codes: std::ops::Range<usize>,
        derivatives: Array2<f64>,
    ) -> Vec<Derivative> {
        let structure = &self.embedding.structure;
        let z = &self.points.coordinates;
        let mut found = Vec::new();
        for k in codes {
            let gap = z[(0, k + self.points.levels)];
            let row = |i: usize| {
                Zip::from(derivatives.row(i))
                    .and(z.column(k))
                    .map_collect(|g, &code| if code == z[(i, k)] { 0.0 } else { -gap * g })
            };
            found.push(self.along(structure.levels[k - self.points.codes().start].1, row));
        }
        for (k, parameter, tangent) in self.embedding.tangents(&self.held.coordinates, reals.clone()) {
            // With t the coordinate's derivative, ∂r²ᵢⱼ = 2 (zᵢ − zⱼ)(tᵢ − tⱼ).
            let z = z.column(k).to_owned();
            let row = |i: usize| {
                Zip::from(derivatives.row(i))
                    .and(&z)
                    .and(&tangent)
                    .map_collect(|g, zj, tj| g * (z[i] - zj) * (tangent[i] - tj))
            };
            found.push(self.along(parameter, row));
        }
        let (gradient, images) = self.in_lengthscales(&z.slice(s![.., reals.clone()]), derivatives);
        for ((k, derivative), image) in reals.zip(gradient).zip(images.columns()) {
            if let (_, Scale::Learned(at)) = structure.coordinates[k] {
                found.push((at, derivative, image.to_owned()));
            }
        }
        found
    }

    /// The derivatives in each coordinate's log ℓ, where ∂Kᵢⱼ = −gᵢⱼ (zᵢ − zⱼ)². Expanding the square makes them matrix
    /// products.
    fn in_lengthscales(&self, z: &ArrayRef2<f64>, mut derivatives: Array2<f64>) -> (Array1<f64>, Array2<f64>) {
        let dims = z.ncols();
        let z = &z.to_owned();
        let column = self.alpha.view().insert_axis(Axis(1));
        derivatives.diag_mut().fill(0.0);
        let moments = multiply(&derivatives, &ndarray::concatenate![Axis(1), z * &column, z * z * column, column]);
        let images = (2.0 * &moments.slice(s![.., ..dims]) - z * &moments.slice(s![.., 2 * dims..])) * z
            - moments.slice(s![.., dims..2 * dims]);
        derivatives *= self.inverse;
        let traces = ((multiply(&derivatives, z) - z * &derivatives.sum_axis(Axis(1)).insert_axis(Axis(1))) * z)
            .sum_axis(Axis(0));
        (traces - 0.5 * self.alpha.dot(&images), images)
    }
}
