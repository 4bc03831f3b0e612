//! Every solver, device and kernel gives the exact posterior.

use dualgp::ndarray::{Array1, Array2, ShapeBuilder, array, s};
use dualgp::{Device, Gp, Kernel, Solver};
use rand::RngExt;

use crate::oracle::*;

#[test]
fn every_operation_matches_the_reference() {
    for device in devices().into_iter().filter(|&device| device != Device::Reference) {
        let mut count = 0;
        let record = |check: dualgp::Check| {
            assert!(check.passed(), "{check:?}");
            count += 1;
        };
        device.check(record).unwrap();
        assert!(count >= 50);
    }
}

#[test]
fn random_problems_are_within_one_percent_or_say_that_they_did_not_converge() {
    let devices = devices();
    let mut converged = [0; 4];
    let mut runs = [0; 4];
    for seed in 0..72 {
        let generator = &mut generator(seed);
        let solver = seed as usize % 4;
        let kernel = KERNELS[seed as usize / 4 % 6];
        let device = devices[seed as usize / 24 % devices.len()];
        let spec = Spec::new(
            kernel,
            10f64.powf(generator.random_range(-1.5..0.5)),
            1.7 * 10f64.powf(generator.random_range(-8.0..1.0)),
        );
        let n = generator.random_range(2..if device == Device::Cpu { 600 } else { 200 });
        let dims = generator.random_range(1..6);
        let mut all = spec.inputs(generator, n + 60, dims);
        match generator.random_range(0..3) {
            0 if !spec.on_counts() => all.mapv_inplace(|u| (3.0 * u).floor() + 0.02 * u),
            1 => (0..n / 2).for_each(|i| {
                let other = all.row(generator.random_range(0..n)).to_owned();
                all.row_mut(i).assign(&other);
            }),
            _ => {}
        }
        let y = spec.targets(generator, &all);
        let x = all.slice(s![..n, ..]);
        let queries = all.slice(s![n.., ..]);
        let (exact, _) = spec.posterior(&x, &y.slice(s![..n]), &queries);

        let options = solvers()[solver].clone().with_best_effort(true).with_max_passes(if device == Device::Cpu {
            3000.0
        } else {
            300.0
        });
        let model =
            spec.gp().with_samples(0).with_solver(options).with_device(device).fit(&x, &y.slice(s![..n])).unwrap();
        let gap = rms(&(model.predict_mean(&queries).unwrap() - &exact)) / rms(&(&exact - &y.slice(s![n..])));
        assert!(
            gap.is_finite() && (gap <= 0.01 || !model.report().converged()),
            "seed {seed}, {spec:?}, n = {n}, d = {dims}: gap {gap}, {:?}",
            model.report()
        );
        (converged[solver], runs[solver]) =
            (converged[solver] + usize::from(model.report().converged()), runs[solver] + 1);
    }
    assert!(
        converged[0] == runs[0] && converged[1] >= 16 && converged[2] >= 16 && converged[3] >= 6,
        "{converged:?} of {runs:?}"
    );
}

#[test]
fn a_large_offset_changes_nothing() {
    let (gp, x, y) = base();
    let shifted = Gp::new(Kernel::rbf().with_lengthscale(10.0).with_signal_variance(1.0))
        .with_noise_variance(0.01)
        .with_prior_mean(0.0);
    for (gp, offset, scale) in [(gp, 0.0, 1.0), (shifted.with_samples(2), 1.7e9, 10.0)] {
        for (label, gp) in everywhere(&gp) {
            let found = gp
                .fit(&(&x * scale + offset), &y)
                .unwrap()
                .predict(&(array![[0.5], [1.0], [100.0]] * scale + offset))
                .unwrap();
            for (i, (mean, variance)) in [(1.818814, 0.025020), (1.96, 0.009728), (0.0, 1.0)].into_iter().enumerate() {
                assert_near(found.mean[i], mean, 2e-5, &label);
                assert_near(found.latent_std[i].powi(2), variance, 1e-6, &label);
                assert_near(found.observed_std[i].powi(2), variance + 0.01, 1e-6, &label);
            }
        }
    }
}

#[test]
fn clusters_far_apart_keep_their_detail() {
    let spec = Spec::new("matern32", 0.2, 0.01);
    let (x, y) = wavy(0, 200, 2, 0.1);
    let x = Array2::from_shape_fn(x.dim(), |(i, k)| x[(i, k)] + 1e7 * (i % 2) as f64);
    let exact = spec.posterior(&x, &y, &(&x + 0.01)).0;
    for device in devices() {
        let model = spec.gp().with_samples(0).with_solver(Solver::block()).with_device(device).fit(&x, &y).unwrap();
        assert!(rms(&(model.predict_mean(&(&x + 0.01)).unwrap() - &exact)) < 1e-3, "{device:?}");
    }
}

#[test]
fn products_are_right_on_both_sides_of_each_tile_edge() {
    let generator = &mut generator(1);
    for device in devices() {
        for (rows, sources, dims, columns) in [
            (1, 63, 15, 7),
            (63, 64, 16, 8),
            (64, 65, 17, 9),
            (65, 511, 23, 1),
            (127, 512, 24, 4),
            (128, 513, 25, 5),
            (129, 1, 1, 6),
            (2, 16_385, 2, 1),
        ] {
            let spec = Spec::new("matern32", (dims as f64).sqrt() / 2.0, 0.0);
            let a = uniform(generator, rows, dims);
            let b = uniform(generator, sources, dims);
            let v = uniform(generator, sources, columns);
            let found = spec.gp().with_device(device).product(&a, &b, &v).unwrap();
            let exact = spec.matrix(&a, &b).dot(&v);
            assert!(rms(&(&found - &exact)) < 2e-6 * rms(&exact), "{device:?} {rows} × {sources}, d = {dims}");
        }
    }
}

#[test]
fn accuracy_holds_where_the_solver_and_the_variance_switch() {
    let spec = Spec::new("matern32", 0.4, 0.01);
    let (x, y) = wavy(2, 4200, 3, 0.1);
    let queries = x.slice(s![4100.., ..]);
    let mut found = Vec::new();
    for (n, solver) in [(4095, "cholesky"), (4096, "cholesky"), (4097, "block")] {
        let model = spec.gp().with_device(Device::Cpu).fit(&x.slice(s![..n, ..]), &y.slice(s![..n])).unwrap();
        assert_eq!(model.report().solver, solver);
        found.push((model.predict(&queries).unwrap(), model));
    }
    // The last model, once more by Cholesky, is the yardstick of its iterative solve and estimated std.
    let x = x.slice(s![..4097, ..]);
    let y = y.slice(s![..4097]);
    let (estimate, iterative) = &found[2];
    let dense = spec.gp().with_samples(0).with_solver(Solver::cholesky()).fit(&x, &y).unwrap();
    let exact = dense.predict_exact(&queries).unwrap();
    assert!(rms(&(&estimate.mean - &exact.mean)) < 0.01 * 0.1);
    assert!(rms(&(&estimate.latent_std / &exact.latent_std - 1.0)) < 0.03);
    assert!(found[..2].iter().all(|(other, _)| rms(&(&other.mean - &exact.mean)) < 3e-3
        && rms(&(&other.latent_std / &exact.latent_std - 1.0)) < 0.01));

    let few = queries.slice(s![..5, ..]);
    let solving = iterative.clone().with_solver(Solver::block());
    assert!(rms(&(solving.predict_exact(&few).unwrap().latent_std / exact.latent_std.slice(s![..5]) - 1.0)) < 1e-3);
    let covariance = dense.predict_covariance(&few).unwrap();
    assert!(rms(&(solving.predict_covariance(&few).unwrap() - &covariance)) < 1e-3 * rms(&covariance));
    assert!(dense.predict(&few).unwrap_err().to_string().contains("kept no samples"));
    let far = iterative.predict(&array![[50.0, 0.0, 0.0], [1e300, 0.0, -1e300]]).unwrap();
    assert!(
        far.mean.iter().all(|&mean| mean == 0.0) && far.latent_std.iter().all(|&std| std == 1.7f64.sqrt()),
        "{far:?}"
    );
}

#[test]
fn repeated_inputs_are_averaged() {
    let x = Array2::<f64>::zeros((10_000, 1));
    let y = Array1::from_shape_fn(10_000, |i| (1 + i % 2 * 2) as f64);
    for (label, gp) in everywhere(&base().0.with_noise_variance(1.0)) {
        let found = gp.fit(&x, &y).unwrap().predict(&array![[0.0]]).unwrap();
        assert_near(found.mean[0], 1.9998, 1e-5, &label);
        assert_near(found.latent_std[0].powi(2), 9.999e-5, 1e-9, &label);
    }
}

#[test]
fn each_row_may_have_its_own_noise() {
    for (label, gp) in everywhere(&base().0.with_noise_variances([0.01, 100.0])) {
        let found = gp.fit(&array![[0.0], [0.0]], &array![0.0, 10.0]).unwrap().predict(&array![[0.0]]).unwrap();
        assert_near(found.mean[0], 0.00099, 1e-7, &label);
        assert_near(found.latent_std[0].powi(2), 0.0099, 1e-7, &label);
    }
}

#[test]
fn a_million_terms_are_all_summed() {
    for device in devices() {
        let sums = base()
            .0
            .with_device(device)
            .product(&Array2::<f64>::zeros((3, 1)), &Array2::zeros((1_000_000, 1)), &Array2::ones((1_000_000, 1)))
            .unwrap();
        assert_eq!(sums, Array2::from_elem((3, 1), 1e6), "{device:?}");
    }
}

#[test]
fn memory_order_does_not_matter() {
    let (x, y) = wavy(3, 90, 3, 0.1);
    let fortran = Array2::from_shape_fn((90, 3).f(), |index| x[index]);
    let padded = Array2::from_shape_fn((180, 3), |(i, k)| x[(i / 2, 2 - k)]);
    let predict = |x: dualgp::ndarray::ArrayView2<'_, f64>| {
        Gp::default().with_samples(2).fit(&x, &y).unwrap().samples().evaluate(&x).unwrap()
    };
    assert_eq!(predict(x.view()), predict(fortran.view()));
    assert_eq!(predict(x.view()), predict(padded.slice(s![..;2, ..;-1])));
}

#[test]
fn the_two_fingerprint_kernels_differ_on_counts() {
    let rows = array![[2u16, 1, 0], [1, 1, 1], [0, 0, 0], [300, 0, 0], [44, 0, 0]];
    for device in devices() {
        for (kernel, near, large) in
            [(Kernel::tanimoto(), 0.6, 13200.0 / 78736.0), (Kernel::minmax(), 0.5, 44.0 / 300.0)]
        {
            let matrix = Gp::new(kernel.with_signal_variance(1.0))
                .with_device(device)
                .product(&rows, &rows, &Array2::eye(5))
                .unwrap();
            for (index, expected) in [((0, 1), near), ((2, 2), 1.0), ((2, 0), 0.0), ((3, 4), large)] {
                assert_near(matrix[index], expected, 1e-6, &format!("{device:?}"));
            }
        }
    }
}

#[test]
fn a_bare_solve_inverts_the_matrix_and_a_warm_start_saves_passes() {
    let spec = Spec::new("matern52", 0.3, 0.05);
    let generator = &mut generator(4);
    let mut x = uniform(generator, 150, 2);
    x.slice_mut(s![..10, ..]).fill(0.5);
    let b = uniform(generator, 150, 3) * array![1e-40, 0.0, 1e40];
    for solver in solvers() {
        let gp = spec.gp().with_solver(solver.clone().with_tolerance(1e-5));
        let cold = gp.solve(&x, &b).unwrap();
        let residual = spec.matrix(&x, &x).dot(&cold.weights) + spec.noise * &cold.weights - &b;
        assert!((0..3).all(|c| rms(residual.column(c)) <= 1.5e-5 * rms(b.column(c))), "{:?}", cold.report);
        let warm = spec.gp().with_solver(solver.with_tolerance(1e-4)).solve_from(&x, &b, &cold.weights).unwrap();
        assert!(warm.report.passes < 2.5, "{:?}", warm.report);
    }
}
