//! The state-space solver, the oscillator and the walk, and the log likelihood as a function.

use std::f64::consts::TAU;

use dualgp::ndarray::{Array1, Array2, Axis, array, s};
use dualgp::{Gp, Kernel, Likelihood, LogLikelihood, Posterior, Solver, Trend};

use crate::oracle::*;

const SEASONAL: &str = "matern32(lengthscale=2, variance=1) + walk(variance=0.05) + sho(period=0.7, quality=4, variance=0.3) \
    + matern12(lengthscale=30, variance=0.5) * periodic(period=1.3, lengthscale=0.8, variance=1)";

/// Unordered times from 0 to 40, of which some repeat, with a wavy target.
fn series(rows: usize, seed: u64) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(seed);
    let t = uniform(generator, rows, 1).mapv(|u| if u < 0.1 { (200.0 * u).round() / 5.0 } else { 40.0 * u });
    let y = t.column(0).mapv(|t| (TAU * t / 1.3).sin() + (0.4 * t).cos() + 0.05 * t) + 0.2 * normals(generator, rows);
    (t, y)
}

#[track_caller]
fn assert_all_near<'a>(
    found: impl IntoIterator<Item = &'a f64>,
    exact: impl IntoIterator<Item = &'a f64>,
    tolerance: f64,
    label: &str,
) {
    found.into_iter().zip(exact).for_each(|(found, exact)| assert_near(*found, *exact, tolerance, label));
}

#[test]
fn a_filter_gives_all_that_a_dense_factor_gives() {
    let (t, y) = series(1300, 0);
    let queries = array![[-3.0], [0.2], [17.77], [39.99], [55.0]];
    let plain = Gp::new(SEASONAL.parse().unwrap()).with_samples(3);
    let noise = Vec::from_iter((0..1300).map(|row| 0.01 * f64::from(1 + row % 9)));
    for gp in [
        plain.clone().with_noise_variance(0.04).with_prior_mean(1.0),
        plain.with_noise_variances(noise).with_trend(Trend::Linear),
    ] {
        let fitted = gp.fit(&t, &y).unwrap();
        let dense = gp.with_solver(Solver::cholesky()).fit(&t, &y).unwrap();
        assert_eq!(
            (&*fitted.report().solver, fitted.report().log_marginal_likelihood_is_exact),
            ("state-space", Some(true))
        );
        assert_near(
            fitted.report().log_marginal_likelihood.unwrap(),
            dense.report().log_marginal_likelihood.unwrap(),
            1e-6,
            "likelihood",
        );
        let results = |model: &Posterior| {
            let (prediction, left_out) = (model.predict(&queries).unwrap(), model.validate().unwrap());
            let matrices = [
                model.predict_covariance(&queries),
                model.predict_components(&queries),
                model.predict_gradient(&queries),
            ];
            let columns = [prediction.mean, prediction.latent_std, left_out.mean, left_out.observed_std];
            Vec::from_iter(columns.into_iter().flatten().chain(matrices.into_iter().flat_map(Result::unwrap)))
        };
        assert_all_near(&results(&fitted), &results(&dense), 1e-7, "a fit");
        assert_all_near(
            &results(&Posterior::from_bytes(&fitted.to_bytes().unwrap()).unwrap()),
            &results(&dense),
            1e-7,
            "a file",
        );
        // Prior draws are evaluated in f32 for the one, and in f64 for the other.
        assert_all_near(
            &fitted.samples().evaluate(&queries).unwrap(),
            &dense.samples().evaluate(&queries).unwrap(),
            2e-3,
            "samples",
        );
    }
}

#[test]
fn an_rbf_is_approximated_within_the_rule_or_refused() {
    let (t, y) = series(1500, 7);
    let kernel = "rbf(lengthscale=9, variance=1) * periodic(period=1.3, lengthscale=1, variance=1) + rbf(lengthscale=2, variance=1)";
    let gp = Gp::new(kernel.parse().unwrap()).with_prior_mean(0.0).with_samples(0);
    let queries = array![[-3.0], [0.2], [17.77], [39.99], [45.0]];
    for noise in [1.0, 1e-2, 1e-4] {
        let [found, dense] = [Solver::state_space(), Solver::cholesky()]
            .map(|solver| gp.clone().with_noise_variance(noise).with_solver(solver).fit(&t, &y).unwrap());
        assert_eq!(found.report().log_marginal_likelihood_is_exact, Some(false));
        let found = Posterior::from_bytes(&found.to_bytes().unwrap()).unwrap();
        assert_all_near(
            &found.predict_components(&queries).unwrap(),
            &dense.predict_components(&queries).unwrap(),
            0.01,
            "shares",
        );
        let [found, dense] = [found, dense].map(|model| model.predict(&queries).unwrap());
        assert!(rms(&((found.mean - dense.mean) / dense.observed_std)) < 0.01, "{noise}");
        assert!(rms(&(found.latent_std / dense.latent_std - 1.0)) < 1e-3, "{noise}");
    }
    let error = gp.with_noise_variance(1e-8).with_solver(Solver::state_space()).fit(&t, &y).unwrap_err();
    assert!(error.to_string().contains("only approximates an rbf"), "{error}");
}

#[test]
fn an_update_is_a_fit_of_all_the_rows_even_from_before_a_walk_starts() {
    let (t, y) = series(1300, 1);
    let gp = Gp::new(SEASONAL.parse().unwrap()).with_noise_variance(0.04).with_prior_mean(0.0).with_samples(0);
    let [filtered, dense] =
        [Solver::auto(), Solver::cholesky()].map(|solver| gp.clone().with_solver(solver).fit(&t, &y).unwrap());
    for (time, solver) in [(41.0, "state-space"), (-2.0, "cholesky")] {
        let [found, exact] = [&filtered, &dense].map(|model| model.update(&array![[time]], &array![2.0]).unwrap());
        assert_eq!(found.report().solver, solver);
        let [found, exact] = [found, exact].map(|model| model.predict(&array![[time + 0.1]]).unwrap());
        assert_all_near([&found.mean[0], &found.latent_std[0]], [&exact.mean[0], &exact.latent_std[0]], 1e-8, solver);
    }
}

#[test]
fn the_new_leaves_have_their_closed_forms_and_their_samples_have_those_covariances() {
    let underdamped = |lag: f64| {
        let (damping, frequency) = (TAU / 8.0, TAU / 2.0 * (1.0 - 1.0 / 16f64).sqrt());
        (-damping * lag).exp() * ((frequency * lag).cos() + damping / frequency * (frequency * lag).sin())
    };
    let critical = |lag: f64| (1.0 + TAU / 2.0 * lag) * (-TAU / 2.0 * lag).exp();
    // A quality of 0.4 has the rates ω/2 and 2ω.
    let overdamped = |lag: f64| (4.0 * (-TAU / 4.0 * lag).exp() - (-TAU * lag).exp()) / 3.0;
    type Form<'a> = &'a dyn Fn(f64, f64) -> f64;
    let forms: [(Kernel, Form<'_>); 4] = [
        (Kernel::sho().with_period(2.0).with_quality(2.0), &|a, b| underdamped((a - b).abs())),
        (Kernel::sho().with_period(2.0).with_quality(0.5), &|a, b| critical((a - b).abs())),
        (Kernel::sho().with_period(2.0).with_quality(0.4), &|a, b| overdamped((a - b).abs())),
        (Kernel::walk(), &|a, b| a.min(b) - 1.0),
    ];
    let t = array![[1.0], [1.05], [1.4], [2.0], [3.1]];
    for (kernel, form) in forms {
        let exact = Array2::from_shape_fn((5, 5), |(i, j)| form(t[(i, 0)], t[(j, 0)]));
        let gp = Gp::new(kernel.with_signal_variance(1.0));
        for device in devices() {
            assert_all_near(
                &gp.clone().with_device(device).product(&t, &t, &Array2::eye(5)).unwrap(),
                &exact,
                1e-5,
                "the formula",
            );
        }
        // So noisy a fit leaves the prior.
        let prior =
            gp.with_noise_variance(1e9).with_prior_mean(0.0).with_samples(2000).fit(&t, &Array1::zeros(5)).unwrap();
        let draws = prior.samples().evaluate(&t).unwrap();
        assert_all_near(&(draws.dot(&draws.t()) / 2000.0), &exact, 0.2, "the samples");
    }
}

#[test]
fn learning_by_a_filter_finds_the_maximum_of_the_exact_likelihood() {
    let (t, y) = series(8000, 2);
    let gp = Gp::new("matern52 + periodic".parse().unwrap()).with_samples(0);
    let model = gp.fit(&t, &y).unwrap();
    let function = LogLikelihood::new(&gp, &t).unwrap();
    let all = model.hyperparameters();
    let found = Vec::from_iter(function.names().iter().map(|name| all.iter().find(|of| of.name == *name).unwrap()));
    let at = function.with_gradient(&Vec::from_iter(found.iter().map(|of| of.value)), &y).unwrap();
    assert_near(at.value, model.report().log_marginal_likelihood.unwrap(), 1e-5, "the fit's own");
    assert!(found.iter().filter(|of| of.std.is_some()).count() >= 5, "{found:?}");
    // A value that is one std from its best has a gradient of about 1/std.
    for (of, derivative) in found.iter().zip(&at.gradient) {
        assert!(of.std.is_none_or(|std| (derivative * std).abs() < 1.0), "{of:?}: {derivative}");
    }
    let period = found.iter().find(|of| of.name.ends_with("period")).unwrap();
    assert!((period.value - 1.3).abs() < 4.0 * period.std.unwrap() && period.std < Some(1e-3), "{period:?}");
    assert_near(model.noise_variance(), 0.04, 0.003, "the noise");
}

#[test]
fn the_sites_of_counts_take_the_filter() {
    let (t, y) = series(1200, 3);
    let counts = y.mapv(|y| (y + 1.0).exp().round());
    let gp = Gp::new(SEASONAL.parse().unwrap())
        .with_likelihood(Likelihood::Poisson)
        .with_trend(Trend::Linear)
        .with_samples(0);
    let [found, dense] = [Solver::state_space(), Solver::cholesky()]
        .map(|solver| gp.clone().with_solver(solver).fit(&t, &counts).unwrap());
    assert_eq!(found.report().solver, "state-space");
    let [found, dense] = [found, dense].map(|model| model.latent().predict(&t.slice(s![..50, ..])).unwrap());
    assert!(rms(&((found.mean - dense.mean) / &dense.latent_std)) < 0.02);
    assert!(rms(&(found.latent_std / dense.latent_std - 1.0)) < 0.01);
}

#[test]
fn what_has_no_state_space_form_is_refused_with_its_cause() {
    let (x, y) = wavy(0, 30, 2, 0.1);
    for (kernel, cause) in [
        ("rq(column_1) * periodic(column_1, period=1)", "not rq"),
        ("matern32", "one number or date"),
        ("periodic(column_1, period=1, lengthscale=0.01)", "512 states"),
        ("sho", "sho takes one column"),
        ("walk(column_1, column_2)", "walk takes one column"),
    ] {
        let error = Gp::new(kernel.parse().unwrap()).with_solver(Solver::state_space()).fit(&x, &y).unwrap_err();
        assert!(error.to_string().contains(cause), "{kernel}: {error}");
    }
}

#[test]
fn a_log_likelihood_is_that_of_a_plain_factorisation() {
    let (t, y) = series(300, 4);
    for kernel in ["matern12", "matern32", "matern52", "rbf"] {
        let spec = Spec::new(kernel, 1.5, 0.1);
        let function = LogLikelihood::new(&spec.gp(), &t).unwrap();
        let found = function.evaluate(&[], &y).unwrap();
        assert!(found.is_exact && function.names().is_empty());
        assert_near(found.value, spec.log_likelihood(&t, &y) - 150.0 * TAU.ln(), 1e-8, kernel);
    }
}

#[test]
fn its_gradients_are_those_of_differences_by_every_solver() {
    for (kernel, rows, is_exact) in [
        ("sho + matern32 * periodic + walk", 400, true),
        ("sho * rq + walk", 120, true),
        ("rbf * periodic", 120, true),
        ("matern52", 200, true),
        ("rbf", 4200, false),
    ] {
        let (t, y) = series(rows, 5);
        let function = LogLikelihood::new(&Gp::new(kernel.parse().unwrap()), &t).unwrap();
        let values = Vec::from_iter((0..function.names().len()).map(|at| 0.4 + 0.1 * at as f64));
        let found = function.with_gradient(&values, &y).unwrap();
        assert_eq!(found.is_exact, is_exact, "{kernel}");
        let moved = |at: usize, step: f64| {
            let (mut values, mut y) = (values.clone(), y.clone());
            *values.get_mut(at).unwrap_or(&mut y[7]) += step;
            function.evaluate(&values, &y).unwrap().value
        };
        for (at, derivative) in found.gradient.iter().chain([&found.y_gradient[7]]).enumerate() {
            let difference = (moved(at, 1e-6) - moved(at, -1e-6)) / 2e-6;
            assert_near(*derivative, difference, 1e-4 * (1.0 + difference.abs()), &format!("{kernel}, entry {at}"));
        }
        if !is_exact {
            let exact = LogLikelihood::new(&Gp::new(Kernel::rbf()).with_solver(Solver::cholesky()), &t)
                .unwrap()
                .evaluate(&values, &y)
                .unwrap();
            assert!(
                exact.is_exact && (exact.value - found.value).abs() < 1e-2 * rows as f64,
                "{exact:?} {}",
                found.value
            );
        }
    }
}

#[test]
fn a_sampler_may_step_out_of_bounds_and_a_mistake_is_an_error() {
    let (t, y) = series(50, 6);
    let function = LogLikelihood::new(
        &Gp::new("matern12(lengthscale=1:5) * periodic(period=1)".parse().unwrap()).with_prior_mean(0.0),
        &t,
    )
    .unwrap();
    assert_eq!(
        function.names(),
        ["matern12_1.lengthscale[column_1]", "matern12_1.variance", "periodic_2.lengthscale", "noise_variance"]
    );
    for outside in [[6.0, 1.0, 1.0, 1.0], [2.0, 0.0, 1.0, 1.0], [2.0, 1.0, 1.0, -0.1]] {
        assert_eq!(function.evaluate(&outside, &y).unwrap().value, f64::NEG_INFINITY);
    }
    assert!(function.evaluate(&[2.0], &y).unwrap_err().to_string().contains("noise_variance"));
    assert!(function.evaluate(&[2.0, f64::NAN, 1.0, 1.0], &y).unwrap_err().to_string().contains("variance is NaN"));
    assert!(function.evaluate(&[2.0; 4], &y.select(Axis(0), &[0])).is_err());
    assert!(
        LogLikelihood::new(&Gp::default().with_trend(Trend::Linear), &t).unwrap_err().to_string().contains("trend")
    );
}
