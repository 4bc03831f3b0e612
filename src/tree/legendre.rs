//! Polynomials that are orthonormal on the unit cube: products of Legendre's, in the order of their total degree.

use ndarray::{Array2, Array3};

/// Polynomials in one variable that the lattice may use, by its number of axes.
pub(super) const MOST_DEGREES: [usize; 3] = [24, 20, 14];

/// The a and b of φₖ₊₁ = a (2x − 1) φₖ − b φₖ₋₁.
pub(super) fn recurrence(k: usize) -> (f64, f64) {
    let size = |k: f64| k / (4.0 * k * k - 1.0).abs().sqrt();
    let next = size(k as f64 + 1.0);
    (next.recip(), size(k as f64) / next)
}

/// φ₀(x), φ₁(x), …
fn values(x: f64, count: usize) -> Vec<f64> {
    let mut pair = (0.0, 1.0);
    let next = |k| {
        let (a, b) = recurrence(k);
        pair = (pair.1, a * (2.0 * x - 1.0) * pair.1 - b * pair.0);
        pair.0
    };
    (0..count).map(next).collect()
}

/// Gauss's nodes on [0, 1], with their weights.
fn quadrature(count: usize) -> Vec<(f64, f64)> {
    let node = |i: usize| {
        let mut x = 0.5 - 0.5 * (std::f64::consts::PI * (i as f64 + 0.75) / (count as f64 + 0.5)).cos();
        let mut weight = 0.0;
        // At a root of φₙ, the formula of Christoffel and Darboux gives both the weight and the derivative.
        for _ in 0..12 {
            let all = values(x, count + 1);
            weight = all[..count].iter().map(|value| value * value).sum::<f64>().recip();
            x -= all[count] * all[count - 1] * weight / (2.0 * recurrence(count - 1).0);
        }
        (x, weight)
    };
    (0..count).map(node).collect()
}

/// The number of products of a total degree under this.
pub(super) fn terms_under(degree: usize, dims: usize) -> usize {
    (1..=dims).fold(1, |count, k| count * (degree + k - 1) / k)
}

/// Each product's degree along each axis, for total degrees under this.
pub(super) fn degrees_under(degree: usize, dims: usize) -> Vec<[usize; 3]> {
    let along = |axis: usize, total: usize| 0..=if axis < dims { total } else { 0 };
    let of = |total: usize| along(2, total).flat_map(move |k| along(1, total - k).map(move |j| [total - j - k, j, k]));
    (0..degree).flat_map(of).collect()
}

/// A rule for ∫∫ φₐ(x) φᵦ(y) g(x − y), which is exact for a g that is a polynomial on either side of zero.
pub(super) struct Correlation {
    /// Values of x − y.
    pub nodes: Vec<f64>,
    /// [a][b][node].
    pub weights: Array3<f64>,
}

impl Correlation {
    pub fn new(degree: usize) -> Self {
        let half = quadrature(3 * degree / 2 + 2);
        let inner = quadrature(degree);
        let mut weights = Array3::zeros((degree, degree, 2 * half.len()));
        for (i, &(t, outer_weight)) in half.iter().enumerate() {
            for &(place, inner_weight) in &inner {
                let y = (1.0 - t) * place;
                let weight = outer_weight * inner_weight * (1.0 - t);
                let behind = values(y, degree);
                for (a, ahead) in values(y + t, degree).into_iter().enumerate() {
                    for (b, behind) in behind.iter().enumerate() {
                        weights[(a, b, 2 * i)] += weight * ahead * behind;
                        weights[(b, a, 2 * i + 1)] += weight * ahead * behind;
                    }
                }
            }
        }
        Self { nodes: half.iter().flat_map(|node| [node.0, -node.0]).collect(), weights }
    }
}

/// The S with φᵦ(y/2) = Σₐ S[a, b] φₐ(y), which restricts a cube's polynomials to its lowest part.
pub(super) fn halving(degrees: &[[usize; 3]], dims: usize) -> Array2<f64> {
    let count = MOST_DEGREES[dims - 1];
    let mut line = Array2::<f64>::zeros((count, count));
    for (y, weight) in quadrature(count) {
        let [child, parent] = [y, 0.5 * y].map(|at| values(at, count));
        line.indexed_iter_mut()
            .filter(|((a, b), _)| a <= b)
            .for_each(|((a, b), sum)| *sum += weight * child[a] * parent[b]);
    }
    let entry = |(a, b): (usize, usize)| (0..dims).map(|axis| line[(degrees[a][axis], degrees[b][axis])]).product();
    Array2::from_shape_fn((degrees.len(), degrees.len()), entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_polynomials_are_orthonormal_under_the_quadrature() {
        for count in [1, 8, 38] {
            let nodes = quadrature(count);
            let table =
                Array2::from_shape_fn((count, count), |(i, k)| nodes[i].1.sqrt() * values(nodes[i].0, count)[k]);
            assert!((table.t().dot(&table) - Array2::<f64>::eye(count)).iter().all(|gap| gap.abs() < 1e-13), "{count}");
        }
        assert_eq!([1, 2, 3].map(|dims| degrees_under(5, dims).len()), [1, 2, 3].map(|dims| terms_under(5, dims)));
    }
}
