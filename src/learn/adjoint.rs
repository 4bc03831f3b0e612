//! The gradient of any function of a block's matrix A in the kernel's hyperparameters, given W, its gradient in A.
//!
//! This is reverse-mode differentiation: W is pulled back to the coordinates, and from those through the input maps. Its cost
//! does not grow with the number of hyperparameters, of which a warp has hundreds.

use ndarray::{Array1, Array2, ArrayRef2, Axis, s};

use super::derivatives::{ByTask, Gram, combine};
use crate::dense::multiply;
use crate::kernel::{Covariance, Embedding, Factor, Formula, Role};
use crate::points::Points;

pub(super) struct Adjoint<'a> {
    pub embedding: &'a Embedding,
    /// The inputs before embedding (`held`) and after it (`points`).
    pub held: &'a Points,
    pub points: &'a Points,
}

fn inner(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> f64 {
    a.rows().into_iter().zip(b.rows()).map(|(a, b)| a.dot(&b)).sum()
}

impl Adjoint<'_> {
    /// The derivative in each hyperparameter, or in its logarithm if it is positive. `grams` are the factors'
    /// matrices. A kernel of one factor keeps no values there, so `of_variance` gives the derivative in its log variance.
    pub fn gradient(&self, adjoint: &Array2<f64>, of_variance: f64, mut grams: Vec<Gram>) -> Vec<f64> {
        let structure = &*self.embedding.structure;
        let mut out = vec![0.0; structure.hyperparameters.len()];
        let mut of_coordinates = Array2::zeros((self.points.len(), structure.coordinates.len()));
        if let Covariance::Sum(sum) = structure.covariance {
            for (f, Factor { formula, reals, codes }) in sum.factors.iter().enumerate() {
                // A summand's cofactor is its weight alone, and needs no matrix.
                let cofactors: Vec<_> = sum.cofactors(f).collect();
                let product;
                let (weight, adjoint) = match &cofactors[..] {
                    [(others, weight)] if others.is_empty() => (self.points.coordinates[(0, *weight)], adjoint),
                    _ => {
                        product = combine(cofactors.into_iter(), &grams, self.points) * adjoint;
                        (1.0, &product)
                    }
                };
                for part in structure.parts.iter().filter(|part| part.factor == f) {
                    out[part.all.end - 1] = weight * inner(adjoint, &grams[f].values);
                    if let Some(vectors) = &part.vectors {
                        let by_task = ByTask::new(vectors, &self.embedding.values, self.held);
                        by_task.gradient(adjoint).for_each(|(at, derivative)| out[at] += weight * derivative);
                    }
                    if let Formula::Rational(_) | Formula::Oscillator(_) = formula {
                        out[part.all.end - 2] = weight * inner(adjoint, &grams[f].by_shape);
                    }
                }
                let mut slopes = std::mem::take(&mut grams[f].derivatives);
                if !slopes.is_empty() {
                    slopes.zip_mut_with(adjoint, |slope, adjoint| *slope *= weight * adjoint);
                    self.through_distances((reals.clone(), codes.clone()), slopes, &mut of_coordinates, &mut out);
                }
            }
        } else {
            let variances = out.iter_mut().zip(&structure.hyperparameters).filter(|pair| pair.1.role == Role::Variance);
            variances.for_each(|(out, _)| *out = of_variance);
            let read = (0..structure.coordinates.len(), self.points.codes());
            self.through_distances(read, grams.remove(0).derivatives * adjoint, &mut of_coordinates, &mut out);
        }
        self.embedding.pull_back_to_parameters(&self.held.coordinates, self.points, &of_coordinates, &mut out);
        out
    }

    /// With `slopes` M = W ∘ g and ∂Kᵢⱼ = ½ gᵢⱼ ∂r²ᵢⱼ, the gradient in row i's coordinates is 2 Σⱼ Mᵢⱼ (zᵢ − zⱼ), and that in a
    /// gap is half the sum of M where the levels differ.
    fn through_distances(
        &self,
        (reals, codes): (std::ops::Range<usize>, std::ops::Range<usize>),
        mut slopes: Array2<f64>,
        of_coordinates: &mut Array2<f64>,
        out: &mut [f64],
    ) {
        slopes.diag_mut().fill(0.0);
        let all = &self.points.coordinates;
        let z = all.slice(s![.., reals.clone()]);
        let sums: Array1<f64> = slopes.sum_axis(Axis(1));
        let pulled = 2.0 * (&z * &sums.view().insert_axis(Axis(1)) - multiply(&slopes, &z));
        of_coordinates.slice_mut(s![.., reals]).assign(&pulled);
        for k in codes {
            let column = all.column(k).to_vec();
            let of_row = |(i, row): (usize, ndarray::ArrayView1<'_, f64>)| {
                differing_sum(&row.to_slice().expect("in standard layout")[..i], &column[..i], column[i])
            };
            let below_diagonal: f64 = slopes.rows().into_iter().enumerate().map(of_row).sum();
            let lengthscale = self.embedding.structure.levels[k - self.points.codes().start].1;
            out[lengthscale] -= 2.0 * all[(0, k + self.points.levels)] * below_diagonal;
        }
    }
}

/// The sum of the values whose code is not this one. Eight partial sums let the compiler use vectors.
fn differing_sum(values: &[f64], codes: &[f64], code: f64) -> f64 {
    let term = |value: f64, other: f64| if other == code { 0.0 } else { value };
    let ((values, last_values), (codes, last_codes)) = (values.as_chunks::<8>(), codes.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (values, codes) in values.iter().zip(codes) {
        (0..8).for_each(|lane| sums[lane] += term(values[lane], codes[lane]));
    }
    sums.into_iter().chain(last_values.iter().zip(last_codes).map(|(&value, &other)| term(value, other))).sum()
}
