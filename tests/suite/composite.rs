//! Sums, products, trends and the globe with given hyperparameters, against universal kriging.

use dualgp::ndarray::{Array1, Array2, ArrayRef, Axis, Dimension, array, s};
use dualgp::{Device, Gp, Kernel, Posterior, Solver, Thompson, Trend};

use crate::kriging::*;
use crate::oracle::*;

/// Rows of which some repeat and some are a period apart, their targets, and queries that reach past them.
fn problem(case: &Case, rows: usize) -> (Array2<f64>, Array1<f64>, Array2<f64>) {
    let generator = &mut generator(rows as u64);
    let mut x = case.rows(generator, rows, 2.0);
    for row in [1, 2, 3] {
        x.row(0).to_owned().assign_to(x.row_mut(row));
    }
    x[(3, 0)] += 0.9;
    let unit = if case.on_globe { 1f64.to_radians() } else { 1.0 };
    let signal = x.map_axis(Axis(1), |x| 3.0 + (2.0 * unit * x[0]).sin() * (unit * x[1]).cos() + unit * x[1]);
    (x, signal + NOISE.sqrt() * normals(generator, rows), case.rows(generator, if rows > 1000 { 200 } else { 9 }, 2.5))
}

#[track_caller]
fn assert_close<D: Dimension>(found: &ArrayRef<f64, D>, exact: &ArrayRef<f64, D>, tolerance: f64, label: &str) {
    assert!(
        found.shape() == exact.shape() && (found - exact).iter().all(|gap| gap.abs() <= tolerance),
        "{label}: {found} against {exact}"
    );
}

#[test]
fn every_leaf_and_composition_has_the_exact_posterior_and_likelihood() {
    for (case, rows) in cases().iter().flat_map(|case| [(case, 12), (case, 150)]) {
        let (x, y, queries) = problem(case, rows);
        let exact = case.exact(&x, &y, &queries);
        let label = &case.label();
        let gp = case.gp().with_samples(2);
        let updated = gp.fit(&x.slice(s![..rows - 2, ..]), &y.slice(s![..rows - 2])).unwrap();
        let updated = updated.update(&x.slice(s![rows - 2.., ..]), &y.slice(s![rows - 2..])).unwrap();
        let model = gp.fit(&x, &y).unwrap();
        let loaded = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
        assert_eq!(
            loaded.samples().evaluate(&queries).unwrap(),
            model.samples().evaluate(&queries).unwrap(),
            "{label}"
        );
        assert_eq!(loaded.kernel().to_string().parse::<Kernel>().unwrap(), model.kernel());
        for model in [model, loaded, updated] {
            let found = model.predict(&queries).unwrap();
            assert_close(&found.mean, &exact.mean, 1e-7, label);
            assert_close(&found.latent_std, &exact.covariance.diag().sqrt(), 1e-7, label);
            assert_close(&model.predict_covariance(&queries).unwrap(), &exact.covariance, 1e-7, label);
            let components = model.predict_components(&queries).unwrap();
            assert_close(&components, &exact.components, 1e-7, label);
            assert_close(
                &(components.sum_axis(Axis(1)) + model.predict_trend(&queries).unwrap()),
                &exact.mean,
                1e-7,
                label,
            );
            assert_near(model.report().log_marginal_likelihood.unwrap(), exact.log_likelihood, 1e-6, label);
            assert_eq!(model.report().log_marginal_likelihood_is_exact, Some(true));
        }
    }
}

#[test]
fn every_solver_and_device_runs_a_sum() {
    for case in &cases()[..3] {
        let (x, y, queries) = problem(case, 40);
        let exact = case.exact(&x, &y, &queries);
        for (label, gp) in everywhere(&case.gp().with_samples(0)) {
            let found = gp.fit(&x, &y).unwrap().predict(&queries).unwrap();
            assert_close(&found.mean, &exact.mean, 2e-3, &format!("{label}, {}", case.label()));
            assert_close(&found.latent_std, &exact.covariance.diag().sqrt(), 1e-4, &label);
        }
    }
}

#[test]
fn samples_have_the_posterior_mean_and_spread() {
    for case in cases() {
        let (x, y, queries) = problem(&case, 20);
        let exact = case.exact(&x, &y, &queries);
        let std = exact.covariance.diag().sqrt();
        let model = case.gp().with_samples(500).fit(&x, &y).unwrap();
        for samples in [model.samples(), model.draw_samples(500, 1).unwrap()] {
            let scores = (samples.evaluate(&queries).unwrap().reversed_axes() - &exact.mean) / &std;
            assert_close(&scores.mean_axis(Axis(0)).unwrap(), &Array1::zeros(9), 0.2, &case.label());
            assert_close(&scores.std_axis(Axis(0), 0.0), &Array1::ones(9), 0.17, &case.label());
        }
    }
}

#[test]
fn gradients_are_those_of_finite_differences() {
    for (at, case) in cases().iter().enumerate().filter(|(_, case)| case.inputs <= 3) {
        let (x, y, queries) = problem(case, 30);
        for device in devices().into_iter().filter(|&device| at < 2 || device == Device::Cpu) {
            let model = case.gp().with_samples(2).with_device(device).fit(&x, &y).unwrap();
            let of_mean = model.predict_gradient(&queries).unwrap();
            let of_samples = model.samples().gradient(&queries).unwrap();
            for k in 0..2 {
                let moved =
                    |step: f64| &queries + Array1::from_shape_fn(case.inputs, |axis| f64::from(axis == k) * step);
                let [high, low] = [1e-7, -1e-7].map(|step| model.predict_mean(&moved(step)).unwrap());
                assert_close(&of_mean.column(k), &((high - low) / 2e-7), 1e-4, &case.label());
                let [high, low] = [1e-7, -1e-7].map(|step| model.samples().evaluate(&moved(step)).unwrap());
                assert_close(&of_samples.index_axis(Axis(2), k), &((high - low) / 2e-7), 1e-4, &case.label());
            }
        }
    }
}

#[test]
fn validation_is_that_of_fitting_without_each_row() {
    for case in cases() {
        let (x, y, _) = problem(&case, 16);
        let model = case.gp().with_samples(0).fit(&x, &y).unwrap();
        for found in [model.validate().unwrap(), model.validate_folds(16, 3).unwrap()] {
            for row in 0..16 {
                let others: Vec<usize> = (0..16).filter(|&other| other != row).collect();
                let exact =
                    case.exact(&x.select(Axis(0), &others), &y.select(Axis(0), &others), &x.slice(s![row..=row, ..]));
                assert_near(found.mean[row], exact.mean[0], 1e-6, &case.label());
                assert_near(found.observed_std[row], (exact.covariance[(0, 0)] + NOISE).sqrt(), 1e-6, &case.label());
            }
        }
    }
}

#[test]
fn a_large_model_is_within_its_promises_of_the_dense_one() {
    let all = cases();
    for case in [0, 1].map(|at| &all[at]) {
        let (x, y, queries) = problem(case, 4200);
        let label = &case.label();
        let dense = case.gp().with_samples(0).with_solver(Solver::cholesky()).fit(&x, &y).unwrap();
        let model = case.gp().with_solver(Solver::block()).fit(&x, &y).unwrap();
        let exact = dense.predict_exact(&queries).unwrap();
        let found = model.predict(&queries).unwrap();
        assert_near(rms(&(found.mean - exact.mean)) / rms(&exact.observed_std), 0.0, 0.01, label);
        assert_near(rms(&(found.latent_std / exact.latent_std - 1.0)), 0.0, 0.05, label);

        let [exact, found] = [&dense, &model].map(|model| model.validate().unwrap());
        assert_near(rms(&(found.mean - &exact.mean)) / rms(&(exact.mean - &y)), 0.0, 0.03, label);
        assert_near(rms(&(found.observed_std / exact.observed_std - 1.0)), 0.0, 0.02, label);
        let [exact, found] = [&dense, &model].map(|model| model.report().log_marginal_likelihood.unwrap());
        assert_near(found / 4200.0, exact / 4200.0, 0.05, label);
        assert_eq!(model.report().log_marginal_likelihood_is_exact, Some(false));
    }
}

#[test]
fn a_densely_sampled_season_has_the_right_std() {
    let generator = &mut generator(0);
    let x = 2.0 * uniform(generator, 4200, 1);
    let y = (x.column(0).to_owned() * std::f64::consts::TAU / 0.05).sin() + 0.01 * normals(generator, 4200);
    let kernel = "rbf(lengthscale=8, variance=1) * periodic(period=0.05, lengthscale=0.7, variance=1) + matern32(lengthscale=0.2, variance=0.01)";
    let model = Gp::new(kernel.parse().unwrap()).with_noise_variance(1e-4).with_prior_mean(0.0).fit(&x, &y).unwrap();
    let queries = 2.0 * uniform(generator, 100, 1);
    let ratios = model.predict(&queries).unwrap().latent_std / model.predict_exact(&queries).unwrap().latent_std;
    assert_near(rms(&(ratios - 1.0)), 0.0, 0.05, "the std");
}

#[test]
fn the_globe_has_no_seam_and_one_point_at_each_pole() {
    let case = &cases()[10];
    let (x, y, _) = problem(case, 200);
    let wrapped = |first: f64| {
        let mut x = x.clone();
        x.column_mut(0).mapv_inplace(|longitude| (longitude - first).rem_euclid(360.0) + first);
        Gp::default().with_sphere("column_1", "column_2").with_samples(0).fit(&x, &y).unwrap()
    };
    let queries = array![[-180.0, 10.0], [180.0, 10.0], [0.0, 90.0], [123.0, 90.0], [0.0, -90.0], [-77.0, -90.0]];
    let [first, second] = [0.0, -180.0].map(|first| wrapped(first).predict_mean(&queries).unwrap());
    assert_close(&first, &second, 1e-4, "two conventions");
    assert_eq!(first.slice(s![..;2]), first.slice(s![1..;2]));
}

#[test]
fn suggestions_climb_a_season_and_a_trend() {
    let x = Array2::from_shape_fn((120, 1), |(i, _)| i as f64 / 30.0);
    let y = x.column(0).mapv(|x| (std::f64::consts::TAU * x).sin() + 0.1 * x);
    let gp = Gp::new(Kernel::periodic().with_period(1.0)).with_trend(Trend::Linear).with_noise_variance(1e-6);
    let batch = Thompson::maximize().suggest(&gp.fit(&x, &y).unwrap(), [0.0..=7.0]).unwrap();
    assert_near(batch[(0, 0)], 6.2525, 0.002, "the last crest");
}

#[test]
fn a_bare_product_takes_a_sum() {
    let kernel = "linear(variance=2) + periodic(period=4, lengthscale=1, variance=3)".parse().unwrap();
    let found = Gp::new(kernel).product(&array![[1.0]], &array![[3.0], [5.0]], &array![[1.0], [10.0]]).unwrap();
    assert_near(found[(0, 0)], 6.0 + 3.0 * (-2f64).exp() + 130.0, 1e-4, "by hand");
}

#[test]
fn what_a_kernel_a_trend_or_the_globe_cannot_take_is_refused_with_its_cause() {
    let x = array![[0.5, 10.0], [1.0, 100.0], [2.0, 20.0], [3.0, 30.0]];
    let y = array![1.0, 2.0, 0.0, 1.0];
    let of = |text: &str| Gp::new(text.parse().unwrap());
    for (gp, cause) in [
        (of("rbf(colum_1)"), "did you mean 'column_1'"),
        (of("rbf(column_1, column_1)"), "twice"),
        (of("rbf(column_2..column_1)"), "swap"),
        (of("periodic"), "as in periodic(column_1)"),
        (of("periodic(column_1, period=1d)"), "holds no dates"),
        (of("rbf + rq(lengthscale=[1, 2, 3])"), "3 lengthscales"),
        (of("categorical(column_1)"), "whole numbers"),
        (of("rbf + minmax"), "whole counts"),
        (of("minmax(column_1) + minmax(column_2)"), "one fingerprint"),
        (of(&["(rbf + rq)"; 6].join(" * ")), "64 products"),
        (of("rbf(variance=1e200) * rq(variance=1e200)"), "multiply"),
        (Gp::new((Kernel::rbf() + Kernel::rq()).with_lengthscale(1.0)), "each leaf"),
        (Gp::new(Kernel::auto() + Kernel::rq()), "whole kernel"),
        (Gp::new(Kernel::rbf().with_period(1.0)), "no period"),
        (Gp::default().with_sphere("column_1", "column_2"), "longitude first"),
        (Gp::default().with_sphere("column_1", "column_1"), "twice"),
        (Gp::default().with_trend(Trend::Quadratic), "only 4 distinct rows"),
        (Gp::default().with_trend(Trend::Linear).with_prior_mean(0.0), "no prior mean"),
    ] {
        let message = gp.fit(&x, &y).unwrap_err().to_string();
        assert!(message.contains(cause), "{cause}: {message}");
    }
}
