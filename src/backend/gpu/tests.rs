//! What the device check does not compare: how work is cut, and the search that is not exact.

use ndarray::Array2;

use super::{Shaders, Tuning, adapters};
use crate::backend::{Backend, Block, Host, Iterate, Matrix, Plan, Space, Term};
use crate::kernel::{Covariance, Profile};
use crate::points::{Neighbours, Points, spatial_order};
use crate::random::{Stream, normal};
use crate::report::Precision;

const COVARIANCE: Covariance = Covariance::Stationary(Profile::Matern32);

fn cloud(rows: usize, dims: usize) -> Points {
    let generator = &mut Stream::Check.generator(2, rows as u64);
    let points = Points::from(Array2::from_shape_simple_fn((rows, dims), || normal(generator) / (dims as f64).sqrt()));
    points.select(&spatial_order(&points))
}

#[test]
fn no_dispatch_of_a_sweep_outlasts_the_budget() {
    let Some(gpu) = adapters::private(|description| description) else { return };
    let points = &cloud(1200, 43);
    let matrix = Matrix::new(COVARIANCE, points, &[0.1; 1200], Host::Tuned);
    let blocks: Vec<Block> = (0..3).map(|block| Vec::from_iter(400 * block..400 * (block + 1)).into()).collect();
    let sweep = |tuning| {
        let shaders = Shaders::new(gpu.clone(), tuning, Precision::F32);
        let iterate = &mut Iterate::new(Array2::zeros((1200, 9)), Array2::ones((1200, 9)));
        let watched = &points.slice(0..1);
        let plan = Plan { block_rows: 400, probes: &[0], watched, predictions: None, precision: Precision::F32 };
        let mut descent = shaders.descent(matrix, iterate, plan).unwrap();
        descent.begin(&[], iterate).unwrap();
        let gains = descent.gains(&blocks, &ndarray::Array1::ones(9)).unwrap();
        descent.step(&blocks, &mut |_| Ok(true)).unwrap();
        descent.finish(iterate).unwrap();
        descent.settle(iterate).unwrap();
        ((gains, iterate.weights.clone()), shaders.traffic().largest_work)
    };
    let usual = Tuning::new(&gpu, Precision::F32);
    let budget = 1.2e7;
    let [(whole, uncut), (pieces, largest)] = [usual, Tuning { submission_work: budget, ..usual }].map(sweep);
    assert!(uncut > 3.0 * budget && largest <= budget, "{uncut:e} became {largest:e}");
    assert_eq!(whole, pieces);
}

#[test]
fn the_search_finds_most_neighbours_and_nearly_all_of_the_closest() {
    let Some(gpu) = adapters::private(|description| description) else { return };
    let (points, queries) = (&cloud(20_000, 5), &cloud(6, 5));
    let noise = Array2::from_elem((20_000, 1), 0.01);
    let space = Space::of(COVARIANCE, points, []);
    let matrix = Matrix { space, points, noise: noise.as_slice().unwrap(), host: Host::Tuned };
    let index = Neighbours::new(COVARIANCE.metric(), points);
    let usual = Tuning::new(&gpu, Precision::F32);
    // The second has two shards, and cuts each into runs.
    for tuning in [usual, Tuning { binding_bytes: 1 << 18, submission_work: 6e6, ..usual }] {
        let held =
            Shaders::new(gpu.clone(), tuning, Precision::F32).expansion(space, Term::kernel(points, &noise)).unwrap();
        let found = held.neighbourhoods(matrix, queries, 255).unwrap().unwrap();
        let recall = |count| {
            let hits =
                |i: usize| index.nearest(queries, i, count).iter().filter(|row| found[i].rows.contains(row)).count();
            (0..6).map(hits).sum::<usize>() as f64 / (6 * count) as f64
        };
        assert!(recall(255) > 0.85 && recall(20) > 0.97, "{} and {}", recall(255), recall(20));
        for (i, result) in found.iter().enumerate() {
            let exact = matrix.condition(queries, i, &result.rows).unwrap();
            assert!((result.local.variance / exact.variance - 1.0).abs() < 1e-3);
            assert!((&result.local.weights - &exact.weights).iter().all(|gap| gap.abs() < 1e-3));
        }
    }
}
