//! The tree against the direct product.

use std::sync::Arc;

use ndarray::{Array2, s};
use rand::RngExt;

use super::*;
use crate::backend::{Device, Workload};
use crate::hyperparameters::Settings;
use crate::kernel::{Inputs, Setting, Structure, parse};
use crate::random::{Stream, normal};

/// Rows of which a third are uniform, a third in a tight cluster and a third on a track, then queries far and near.
fn example(kernel: &str, dims: usize, rows: usize) -> (Embedding, Points, Points) {
    let generator = &mut Stream::Check.generator(0, 0);
    let x = Array2::from_shape_fn((rows + 300, dims), |(i, k)| match i % 3 {
        _ if i >= rows => generator.random_range(-1.0..2.0f64).powi(3),
        0 => generator.random(),
        1 => 0.3 + 0.002 * normal(generator),
        _ => 0.5 + 0.5 * ((3 + k) as f64 * i as f64 / rows as f64).sin(),
    });
    let structure = Arc::new(Structure::new(parse(kernel).unwrap(), Inputs::numbered(dims, 0)).unwrap());
    let settings =
        Settings { noise_variance: Setting::at(1.0), prior_mean: Setting::at(0.0), priors: false, is_draft: false };
    let x = Points::from(x);
    let embedding = Embedding::new(&structure, &x, settings.fixed(&structure).unwrap().kernel);
    let all = embedding.apply(x);
    (embedding, all.slice(0..rows), all.slice(rows..rows + 300))
}

#[test]
fn products_err_by_no_more_than_was_asked() {
    let engine = &Engine::open(Device::Cpu, Workload::HUGE).unwrap();
    for (kernel, dims, error) in [
        ("matern12(lengthscale=1e-3, variance=1)", 1, 1e-4),
        ("matern52(lengthscale=0.2, variance=1)", 1, 1e-10),
        ("matern12(lengthscale=0.3, variance=1)", 2, 1e-4),
        ("matern32(lengthscale=[0.5, 0.05], variance=1)", 2, 1e-7),
        ("rbf(lengthscale=0.03, variance=1)", 2, 1e-6),
        ("rq(lengthscale=2, shape=0.5, variance=1) + matern12(lengthscale=1e-3, variance=1e-3)", 2, 1e-5),
        ("matern32(lengthscale=0.5, variance=1)", 3, 1e-4),
    ] {
        let (embedding, points, queries) = example(kernel, dims, 6000);
        let generator = &mut Stream::Check.generator(1, 0);
        let weights = Array2::from_shape_simple_fn((points.len(), 3), || normal(generator));
        let term = Term::kernel(&points, &weights);
        let tree = Tree::new(engine, &embedding, &points, error, f64::INFINITY).expect(kernel);
        assert!(tree.parts[0].0.self_plan.tiers.iter().any(|tier| !tier.links.is_empty()), "{kernel}");
        let check = |found: &Array2<f64>, at: &Points, what: &str| {
            let exact = product(
                &*engine.host().backend(crate::report::Precision::F64),
                tree.parts[0].0.space.covariance,
                at,
                term,
            )
            .unwrap();
            let gap = (found - exact).pow2().mean().unwrap().sqrt();
            assert!(gap < 1.5 * error, "{kernel} in {dims} axes, {what}: {gap:e}");
        };
        let mut part = Array2::zeros(weights.dim());
        let mut deliver = |rows: &[u32], sums: &ArrayRef2<f64>| {
            place_rows(sums, rows, &mut part);
            Ok(())
        };
        tree.multiply(engine, &weights, &mut deliver).unwrap();
        check(&part, &points, "at the sources");
        check(&tree.once(engine, &queries, term).unwrap(), &queries, "once");
        let expanded = tree.expand(&weights).expect(kernel);
        let all = tree.values(engine, &expanded, &queries).unwrap();
        check(&all, &queries, "expanded");
        for row in (0..300).step_by(37) {
            assert_eq!(
                tree.values(engine, &expanded, &queries.slice(row..row + 1)).unwrap(),
                all.slice(s![row..=row, ..])
            );
        }
    }
}

#[test]
fn a_kernel_that_is_rough_along_whole_lines_gets_no_tree() {
    let engine = &Engine::open(Device::Cpu, Workload::HUGE).unwrap();
    let kernel = "matern12(column_1, lengthscale=1, variance=1) + matern12(column_2, lengthscale=1, variance=1)";
    let (embedding, points, _) = example(kernel, 2, 6000);
    assert!(Tree::new(engine, &embedding, &points, 1e-6, f64::INFINITY).is_none());
}
