//! The filter against a dense factorisation of the kernel's own formula.

use std::sync::Arc;

use ndarray::{Array2, Axis};
use rand::RngExt;

use super::*;
use crate::backend::Host;
use crate::dense::Cholesky;
use crate::kernel::{Embedding, Inputs, Structure, parse};
use crate::random::{Stream, normal};

const KERNELS: [&str; 9] = [
    "matern12(column_1)",
    "matern52(column_1) + matern32(column_1, lengthscale=0.2)",
    "sho(column_1, quality=9) + sho(column_1, quality=0.2, period=5)",
    "sho(column_1, quality=0.5) + walk(column_1)",
    "periodic(column_1, lengthscale=0.4) + linear(column_2)",
    "matern12(column_1, lengthscale=9) * periodic(column_1) + matern52(column_1) * linear(column_2)",
    "(walk(column_1) + matern32(column_1)) * periodic(column_1, period=3) * linear(column_2)",
    "matern32(column_1) * sho(column_1, quality=3) * matern12(column_1, lengthscale=7)",
    "periodic(column_1, lengthscale=6) * periodic(column_2, lengthscale=9) * sho(column_1, quality=0.4)",
];

/// Shuffled rows with uneven and repeated times, and one gap of this length.
fn rows(count: usize, gap: f64, seed: u64) -> Array2<f64> {
    let generator = &mut Stream::Check.generator(seed, 0);
    let mut x = Array2::from_shape_simple_fn((count, 2), || generator.random_range(0.0..20.0));
    x.column_mut(0).mapv_inplace(|t: f64| if t < 3.0 { t.round() } else { t + gap * f64::from(t > 14.0) });
    x
}

fn embedding(text: &str, x: &Array2<f64>) -> Embedding {
    let structure = Arc::new(Structure::new(parse(text).unwrap(), Inputs::numbered(2, 0).with_starts(x)).unwrap());
    let values = structure.hyperparameters.iter().map(|of| of.setting.fixed().unwrap_or(1.3)).collect();
    Embedding::new(&structure, &x.clone().into(), values)
}

fn dense(embedding: &Embedding, a: &Array2<f64>, b: &Array2<f64>) -> Array2<f64> {
    let [a, b] = [a, b].map(|x| embedding.apply(x.clone().into()));
    Host::Reference.gram(embedding.structure.covariance, &a, &b)
}

fn assert_near<'a>(found: impl IntoIterator<Item = &'a f64>, exact: &[f64], tolerance: f64, what: &str) {
    let size = exact.iter().fold(1.0, |most: f64, value| most.max(value.abs()));
    let gaps = Vec::from_iter(found.into_iter().zip(exact).map(|(found, exact)| (found - exact).abs() / size));
    assert!(gaps.len() == exact.len() && gaps.iter().all(|&gap| gap < tolerance), "{what}: {gaps:?}");
}

#[test]
fn solves_variances_and_sums_are_those_of_the_dense_matrix() {
    for text in KERNELS {
        for (n, noise, gap, tolerance) in [(1, 0.1, 0.0, 1e-9), (256, 0.1, 0.0, 1e-8), (300, 1e-8, 1e4, 1e-3)] {
            let x = rows(n, gap, 1);
            let queries = ndarray::concatenate![Axis(0), rows(40, gap, 2) * 1.2 - 2.0, x.slice(ndarray::s![..1, ..])];
            let embedding = embedding(text, &x);
            let noise = Vec::from_iter((0..n).map(|i| noise * (1 + i % 3) as f64));
            let kernel = dense(&embedding, &x, &x);
            let factor = Cholesky::new(&kernel + Array2::from_diag(&ndarray::aview1(&noise))).unwrap();
            let generator = &mut Stream::Check.generator(3, 0);
            let b = factor.lower().dot(&Array2::from_shape_simple_fn((n, 2), || normal(generator)));
            let mut weights = b.clone();
            factor.solve(&mut weights);
            let near = |found: &[f64], exact: Array2<f64>, what: &str| {
                assert_near(found, &Vec::from_iter(exact), tolerance, &format!("{what} of {text} on {n} rows"));
            };

            let sequence = Sequence::of(&embedding, embedding.apply(x.clone().into())).unwrap();
            let filter = Filter::new(sequence.clone(), &noise, &mut Array2::zeros((n, 0)));
            let found = filter.solve(&b);
            near(&[filter.log_determinant()], ndarray::array![[factor.log_determinant()]], "the determinant");
            near(found.as_slice().unwrap(), weights.clone(), "the solution");
            near(sequence.product(&b).as_slice().unwrap(), kernel.dot(&b), "the product");
            near(filter.inverse_diagonal(), factor.inverse().diag().insert_axis(Axis(1)).to_owned(), "the diagonal");
            let mut cross = dense(&embedding, &x, &queries);
            let at = embedding.apply(queries.into()).coordinates;
            near(
                sequence.values(&sequence.sums(&found), &found, &at).as_slice().unwrap(),
                cross.t().dot(&weights),
                "a mean",
            );
            factor.whiten(&mut cross);
            let explained = cross.pow2().sum_axis(Axis(0)).to_vec();
            assert_near(&filter.explained(&at), &explained, 1e-7, &format!("a variance of {text} on {n} rows"));
        }
    }
}

#[test]
fn the_gradient_is_that_of_finite_differences_of_the_dense_matrix() {
    for text in KERNELS {
        let x = rows(150, 30.0, 4);
        let embedding = embedding(text, &x);
        let noise = vec![0.05; 150];
        let generator = &mut Stream::Check.generator(5, 0);
        let alphas = Array2::from_shape_simple_fn((150, 2), || normal(generator));
        let inverse = Cholesky::new(dense(&embedding, &x, &x) + 0.05 * Array2::<f64>::eye(150)).unwrap().inverse();
        let adjoint = 0.5 * (inverse - alphas.dot(&alphas.t()));
        let total = |embedding: &Embedding| embedding.structure.total(&embedding.values).unwrap();
        let traced = |at: usize, step: f64| {
            let mut moved = embedding.clone();
            moved.values[at] *= step.exp();
            (dense(&moved, &x, &x) * &adjoint).sum() * total(&moved) / total(&embedding)
        };
        let exact = Vec::from_iter((0..embedding.values.len()).map(|at| (traced(at, 1e-6) - traced(at, -1e-6)) / 2e-6));

        let sequence = Sequence::of(&embedding, embedding.apply(x.clone().into())).unwrap();
        let filter = Filter::new(sequence, &noise, &mut Array2::zeros((150, 0)));
        let (found, of_noise) = filter.gradient_in((&embedding, &x), &alphas, |_| true);
        // At critical damping the derivative in the quality is a difference of large numbers.
        assert_near(&found[..exact.len()], &exact, if text.contains("0.5") { 1e-3 } else { 1e-6 }, text);
        assert_near(&of_noise, &adjoint.diag().to_vec(), 1e-8, text);
    }
}
