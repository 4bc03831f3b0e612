//! Maps and time series through the tree, against dense Cholesky.

use std::ops::ControlFlow;

use dualgp::ndarray::{Array1, Array2, s};
use dualgp::{Device, Error, Gp, Kernel, Posterior, Precision, Solver, Trend};

use crate::oracle::{Spec, assert_near, devices, generator, normals, rms, uniform};

fn example(rows: usize, dims: usize, noise_std: f64) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(dims as u64);
    let x = uniform(generator, rows, dims).mapv(|u| u * u);
    let y = x.rows().into_iter().map(|x| (7.0 * x[0]).sin() * (3.0 * x[dims - 1]).cos()).collect::<Array1<f64>>();
    (x, y + noise_std * normals(generator, rows))
}

fn given(kernel: &str, noise: f64) -> Gp {
    Gp::new(kernel.parse().unwrap()).with_noise_variance(noise).with_prior_mean(0.0).with_samples(0)
}

#[test]
fn every_device_comes_within_one_percent_of_cholesky() {
    let spread = |rows: usize| (0..rows).map(|row| 10f64.powi(-(row as i32 % 5)));
    for (gp, dims, scale) in [
        (given("matern12(lengthscale=0.3, variance=1)", 1e-4), 2, 1.0),
        (given("matern32(lengthscale=3, variance=1)", 1e-2), 1, 1e5),
        (given("rbf(lengthscale=0.2, variance=1)", 1e-3).with_noise_variances(spread(1500)), 2, 1.0),
        (given("rq(lengthscale=1, shape=2, variance=1) + matern32(lengthscale=0.05, variance=0.1)", 1e-2), 2, 1.0),
        (given("matern52(lengthscale=4000, variance=1)", 1e-2).with_sphere("column_1", "column_2"), 2, 90.0),
    ] {
        let (x, y) = example(1700, dims, 0.1);
        let x = x * scale;
        let fit = |gp: Gp| gp.fit(&x.slice(s![..1500, ..]), &y.slice(s![..1500])).unwrap();
        let queries = x.slice(s![1500.., ..]);
        let exact = fit(gp.clone()).predict_mean(&queries).unwrap();
        for device in devices().into_iter().filter(|&device| device != Device::Reference || dims == 1) {
            let model = fit(gp.clone().with_device(device).with_solver(Solver::tree()));
            let gap = rms(&(model.predict_mean(&queries).unwrap() - &exact)) / rms(&(&y.slice(s![1500..]) - &exact));
            assert!(gap < 0.01 && model.report().solver == "tree", "{gap} on {device}: {model:?}");
        }
    }
}

#[test]
fn a_given_tolerance_holds_for_the_predictions_too() {
    let (x, y) = example(2000, 2, 0.1);
    let gp = Spec::new("matern32", 0.3, 0.01).gp().with_samples(0);
    let queries = 5.0 * uniform(&mut generator(9), 100, 2) - 2.0;
    let [exact, found] = [Solver::cholesky(), Solver::tree().with_tolerance(1e-8)]
        .map(|solver| gp.clone().with_solver(solver).fit(&x, &y).unwrap().predict_mean(&queries).unwrap());
    assert!(rms(&(found - exact)) < 1e-6);
}

#[test]
fn auto_takes_the_tree_and_the_whole_model_is_right() {
    let (x, y) = example(6001, 2, 0.3);
    let gp = Gp::new(Kernel::matern12().with_lengthscale(2.0).with_signal_variance(1.0))
        .with_noise_variance(0.09)
        .with_trend(Trend::Linear);
    let first = gp.fit(&x.slice(s![..6000, ..]), &y.slice(s![..6000])).unwrap();
    let model = first.update(&x.slice(s![6000.., ..]), &y.slice(s![6000..])).unwrap();
    assert_eq!([&first.report().solver, &model.report().solver], ["tree"; 2]);
    let dense = gp.with_samples(0).with_solver(Solver::cholesky()).fit(&x, &y).unwrap();
    let queries = 1.2 * uniform(&mut generator(9), 200, 2);
    let exact = dense.predict_exact(&queries).unwrap();
    let found = model.predict(&queries).unwrap();
    assert!(rms(&(&found.mean - &exact.mean)) < 0.003);
    assert!(rms(&(&found.latent_std / &exact.latent_std - 1.0)) < 0.04);
    let solved = model.predict_exact(&queries.slice(s![..8, ..])).unwrap().latent_std;
    assert!(rms(&(solved / exact.latent_std.slice(s![..8]) - 1.0)) < 0.01);
    let [found_value, exact_value] = [&model, &dense].map(|model| model.report().log_marginal_likelihood.unwrap());
    assert_near(found_value, exact_value, 30.0, "the log likelihood");

    let loaded = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
    let one = loaded.predict(&queries.slice(s![7..8, ..])).unwrap();
    assert_eq!([one.mean[0], one.latent_std[0]], [found.mean[7], found.latent_std[7]]);
}

#[test]
fn learning_a_map_finds_its_noise() {
    let (x, y) = example(12_000, 2, 0.1);
    let model = Gp::default().with_samples(0).fit(&x, &y).unwrap();
    assert_near(model.noise_variance(), 0.01, 4e-4, "the noise variance");
    let (_, truth) = example(12_000, 2, 0.0);
    assert!(rms(&(model.predict_mean(&x).unwrap() - truth)) < 0.02);
}

#[test]
fn a_cancelled_solve_resumes_from_its_checkpoint() {
    let (x, y) = example(3000, 2, 0.1);
    let folder = tempfile::tempdir().unwrap();
    let solver = Solver::tree().with_checkpoint(folder.path().join("checkpoint"));
    let gp = Spec::new("matern32", 0.05, 0.01).gp().with_samples(0).with_solver(solver);
    let stop = |progress: &dualgp::Progress| {
        if progress.passes > 1.5 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    assert!(matches!(gp.clone().with_progress(stop).fit(&x, &y), Err(Error::Cancelled)));
    assert!(gp.fit(&x, &y).unwrap().report().notes.iter().any(|note| note.contains("resumed")));
}

#[test]
fn what_the_tree_cannot_serve_is_named() {
    let (x, y) = example(50, 4, 0.1);
    for (solver, cause) in
        [(Solver::tree(), "up to three inputs"), (Solver::tree().with_precision(Precision::F32), "in f64")]
    {
        let error = Spec::new("rbf", 1.0, 0.1).gp().with_solver(solver).fit(&x, &y).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
