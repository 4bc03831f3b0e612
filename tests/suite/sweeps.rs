//! Block descent where it prunes its blocks, lets columns rest and skips the last fresh pass.

use dualgp::ndarray::{Array1, Array2, ArrayRef2, Axis, s};
use dualgp::{Device, Solver};

use crate::oracle::*;

/// Each column's ‖b − Aα‖ / ‖b‖, by the oracle's matrix.
fn residuals(spec: &Spec, x: &ArrayRef2<f64>, b: &Array2<f64>, weights: &Array2<f64>) -> Array1<f64> {
    let mut rest = b - spec.noise * weights;
    for (part, mut rest) in x.axis_chunks_iter(Axis(0), 500).zip(rest.axis_chunks_iter_mut(Axis(0), 500)) {
        rest -= &spec.matrix(&part, x).dot(weights);
    }
    (rest.pow2().sum_axis(Axis(0)) / b.pow2().sum_axis(Axis(0))).sqrt()
}

#[test]
fn pruned_sweeps_take_fewer_passes_and_report_their_true_residual() {
    let spec = Spec::new("matern32", 0.9, 0.01);
    let (x, y) = wavy(0, 6000, 8, 0.1);
    let b = y.insert_axis(Axis(1));
    for device in [Device::Cpu].into_iter().chain(has_gpu().then_some(Device::Gpu)) {
        let solve = |solver: Solver| {
            spec.gp().with_device(device).with_solver(solver.with_batch_size(192)).solve(&x, &b).unwrap()
        };
        let pruned = solve(Solver::block());
        let found = residuals(&spec, &x, &b, &pruned.weights)[0];
        assert_near(pruned.report.residual / found, 1.0, 0.04, "the stated residual over the true one");
        // Fixed passes are whole sweeps.
        let whole = solve(Solver::block().with_fixed_passes(pruned.report.passes.ceil() as usize));
        assert!(whole.report.residual > 2.0 * found, "{:?} and {:?}", pruned.report, whole.report);
    }
}

#[test]
fn columns_that_rest_early_keep_their_answers() {
    let spec = Spec::new("matern32", 0.4, 0.05);
    let (x, y) = wavy(1, 900, 4, 0.2);
    let mut b = Array2::from_shape_fn((900, 6), |(row, column)| {
        y[row].powi(column as i32 + 1) * 10f64.powi(9 * column as i32 - 20)
    });
    b.column_mut(0).assign(&normals(&mut generator(0), 900));
    for device in devices() {
        let solve = |solver: Solver| spec.gp().with_device(device).with_solver(solver);
        // Four columns start solved, one nearly so, and one from nothing.
        let mut start = solve(Solver::cholesky()).solve(&x, &b).unwrap().weights;
        start.column_mut(0).fill(0.0);
        start.slice_mut(s![.., 1]).mapv_inplace(|weight| 1.01 * weight);
        let solver = Solver::block().with_batch_size(192).with_tolerance(1e-4);
        let found = solve(solver).solve_from(&x, &b, &start).unwrap();
        let left = residuals(&spec, &x, &b, &found.weights);
        assert!(left.iter().all(|&left| left <= 1e-4), "{left} on {device}");
    }
}

#[test]
fn rounding_in_a_cluster_that_no_probe_hits_is_still_seen() {
    // Four rows far from the others are too close for f32, under next to no noise.
    let (mut x, mut y) = wavy(2, 5000, 4, 0.2);
    let mut noise = vec![0.05; 5000];
    for row in 0..4 {
        x.row_mut(row).fill(3.0 + 1e-5 * row as f64);
        (y[row], noise[row]) = ([1.0, -1.0][row % 2], 1e-7);
    }
    let gp = dualgp::Gp::new(dualgp::Kernel::matern32().with_lengthscale(0.05).with_signal_variance(1.0));
    let gp = gp.with_noise_variances(noise).with_prior_mean(0.0).with_samples(0).with_device(Device::Cpu);
    let queries = x.slice(s![..4, ..]).mapv(|value| value + 0.01);
    let mean = |solver, rows: usize| {
        let gp = if rows == 4 { gp.clone().with_noise_variances(vec![1e-7; 4]) } else { gp.clone() };
        gp.with_solver(solver)
            .fit(&x.slice(s![..rows, ..]), &y.slice(s![..rows]))
            .unwrap()
            .predict_mean(&queries)
            .unwrap()
    };
    let exact = mean(Solver::cholesky(), 4);
    assert!(rms(&(mean(Solver::block(), 5000) - &exact)) < 1e-3 * rms(&exact), "{exact}");
}
