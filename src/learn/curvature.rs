//! A positive semidefinite matrix WᵀW + diag(d), which is formed only while it is small.

use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use crate::dense::{Cholesky, add_squares, multiply};

/// Up to this size a system is factored. Beyond, conjugate gradients take less than forming it would.
const FACTORED: usize = 512;
const ITERATIONS: usize = 60;

#[derive(Clone)]
pub(super) struct Curvature {
    /// Wᵀ, in parts of some columns each.
    pub roots: Vec<Array2<f64>>,
    pub added: Array1<f64>,
}

impl Curvature {
    pub fn zeros(size: usize) -> Self {
        Self { roots: Vec::new(), added: Array1::zeros(size) }
    }

    /// WᵀW + diag(added), given Wᵀ.
    pub fn new(root: Array2<f64>, added: Array1<f64>) -> Self {
        Self { roots: vec![root], added }
    }

    pub fn add(&mut self, other: Self) {
        self.roots.extend(other.roots);
        self.added += &other.added;
    }

    pub fn scale(&mut self, factor: f64) {
        self.roots.iter_mut().for_each(|root| *root *= factor.sqrt());
        self.added *= factor;
    }

    pub fn diagonal(&self) -> Array1<f64> {
        self.roots.iter().fold(self.added.clone(), |sum, root| sum + root.map_axis(Axis(1), |row| row.dot(&row)))
    }

    /// The factor of this matrix with `added` for its own, on the `free` entries, if it is small and positive definite.
    fn factor(&self, added: &Array1<f64>, free: &[usize]) -> Option<Cholesky> {
        (added.len() <= FACTORED).then_some(())?;
        let mut matrix = Array2::from_diag(added);
        add_squares(&mut matrix, 1.0, &self.roots.iter().map(|root| root.view()).collect::<Vec<_>>());
        Cholesky::new(matrix.select(Axis(0), free).select(Axis(1), free))
    }

    /// The diagonal of the inverse on the `free` entries. An entry that nothing determines gets a huge one.
    pub fn variances(&self, free: &[usize]) -> Option<Vec<f64>> {
        let added = &self.added + 1e-12 * (1.0 + self.diagonal());
        Some(self.factor(&added, free)?.inverse().diag().to_vec())
    }

    /// Solves (this + diag(damping)) x = rhs on the `free` entries. The others are zero.
    pub fn solve(&self, damping: &Array1<f64>, rhs: &Array1<f64>, free: &[usize]) -> Array1<f64> {
        let added = &self.added + damping;
        let mut solution = Array1::zeros(rhs.len());
        if let Some(factor) = self.factor(&added, free) {
            let mut step = rhs.select(Axis(0), free).insert_axis(Axis(1));
            factor.solve(&mut step);
            free.iter().zip(step).for_each(|(&i, value)| solution[i] = value);
            return solution;
        }
        let diagonal = self.diagonal() + damping;
        let mut scales = Array1::zeros(rhs.len());
        free.iter().for_each(|&i| scales[i] = diagonal[i].recip());
        let mut residual = rhs.clone();
        let mut direction = &scales * &residual;
        let mut size = direction.dot(&residual);
        let enough = 1e-6 * size;
        for _ in 0..ITERATIONS {
            if size <= enough {
                break;
            }
            let column = direction.view().insert_axis(Axis(1));
            let parts: Vec<_> =
                self.roots.par_iter().map(|root| multiply(root, &multiply(&root.t(), &column))).collect();
            let image = parts.iter().fold(&added * &direction, |sum, part| sum + part.column(0));
            let step = size / direction.dot(&image);
            solution.scaled_add(step, &direction);
            residual.scaled_add(-step, &image);
            let scaled = &scales * &residual;
            let next = scaled.dot(&residual);
            direction = scaled + next / size * direction;
            size = next;
        }
        solution
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Stream, normal};

    #[test]
    fn both_ways_solve_on_the_free_entries() {
        for size in [FACTORED, FACTORED + 1] {
            let generator = &mut Stream::Check.generator(0, 0);
            let root = Array2::from_shape_simple_fn((size, 30), || normal(generator));
            let rhs = Array1::from_shape_simple_fn(size, || normal(generator));
            let ones = Array1::ones(size);
            let found = Curvature::new(root.clone(), ones.clone()).solve(&ones, &rhs, &Vec::from_iter(2..size));
            let gap = root.dot(&root.t().dot(&found)) + 2.0 * &found - rhs;
            assert!(found[1] == 0.0 && gap.iter().skip(2).all(|gap| gap.abs() < 0.01), "{size}");
        }
    }
}
