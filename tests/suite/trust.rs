//! What keeps a learned model from being absurd in silence: its check of itself, its stated errors, and `auto`.

use std::f64::consts::TAU;

use dualgp::ndarray::{Array1, Array2, Axis, array, s, stack};
use dualgp::{Gp, Kernel, Likelihood, Noise, Posterior, Solver, Transform, Trend};

use crate::oracle::{Spec, assert_near, generator, normals, rms, uniform, wavy};

fn notes(model: &Posterior) -> String {
    model.report().notes.join("\n")
}

fn value_and_std(model: &Posterior, name: &str) -> (f64, Option<f64>) {
    model.hyperparameters().into_iter().find(|one| one.name.contains(name)).map(|one| (one.value, one.std)).unwrap()
}

#[test]
fn the_report_has_the_scores_of_fits_without_each_row() {
    let (x, y) = wavy(0, 40, 2, 0.2);
    let spec = Spec::new("matern52", 0.4, 0.04);
    let scores = spec.gp().fit(&x, &y).unwrap().report().validation.unwrap();
    let mut sums = Array1::<f64>::zeros(4);
    for row in 0..40 {
        let others = Vec::from_iter((0..40).filter(|&other| other != row));
        let rest = y.select(Axis(0), &others);
        let (mean, covariance) = spec.posterior(&x.select(Axis(0), &others), &rest, &x.select(Axis(0), &[row]));
        let (square, variance) = ((mean[0] - y[row]).powi(2), covariance[(0, 0)] + 0.04);
        let nll = 0.5 * (square / variance + (TAU * variance).ln());
        sums += &array![square, nll, f64::from(square < 3.8415 * variance), (rest.mean().unwrap() - y[row]).powi(2)];
    }
    let found = array![scores.rmse.powi(2), scores.nll, scores.coverage95.unwrap(), scores.baseline_rmse.powi(2)];
    assert!(rms(&(&found - &sums / 40.0)) < 1e-7, "{found} against {}", sums / 40.0);
}

#[test]
fn a_poor_model_is_warned_of_and_a_good_one_is_not() {
    let (x, y) = wavy(0, 300, 2, 0.2);
    let fit = |gp: Gp, y: &Array1<f64>| notes(&gp.fit(&x, y).unwrap());
    assert_eq!(fit(Gp::default(), &y), "");
    assert!(fit(Gp::default(), &normals(&mut generator(5), 300)).contains("constant"));
    let overconfident = fit(Spec::new("matern32", 1.0, 1e-4).gp(), &y);
    assert!(
        overconfident.contains("95% intervals hold only") && overconfident.contains("omit `with_noise_variance`"),
        "{overconfident}"
    );
}

#[test]
fn an_extra_noise_is_advised_learned_and_saved() {
    let (x, y) = wavy(1, 500, 2, 0.3);
    let gp = Gp::new(Kernel::rbf().with_lengthscale(0.3)).with_noise_variances([0.01; 500]);
    assert!(notes(&gp.fit(&x, &y).unwrap()).contains("extra_noise_variance"));
    for gp in [gp.clone().with_extra_noise_variance_bounds(0.0..=f64::INFINITY), gp.clone().with_auto(true)] {
        let model = Posterior::from_bytes(&gp.fit(&x, &y).unwrap().to_bytes().unwrap()).unwrap();
        assert_near(model.extra_noise_variance().unwrap(), 0.08, 0.015, "the extra noise");
    }
    let [extra, summed] = [gp.clone().with_extra_noise_variance(0.08), gp.with_noise_variances([0.09; 500])]
        .map(|gp| gp.fit(&x, &y).unwrap().predict(&x).unwrap());
    assert!(rms(&(extra.mean - summed.mean)) < 1e-4 && rms(&(extra.observed_std - summed.observed_std)) < 1e-4);
}

#[test]
fn a_varying_noise_is_kept_only_where_it_wins() {
    let (x, y) = wavy(2, 400, 2, 0.2);
    let [plain, asked] = [Noise::Constant, Noise::Varying].map(|noise| Gp::default().with_noise(noise).fit(&x, &y));
    let [plain, asked] = [plain, asked].map(|model| model.unwrap().predict(&x).unwrap().observed_std);
    assert!(rms(&(plain / asked - 1.0)) < 1e-6);
}

#[test]
fn huge_targets_are_refused_with_or_without_a_transform() {
    let x = Array2::from_shape_fn((8, 1), |(i, _)| i as f64);
    let y = array![1., 2., 3., 4., 5., 6., 1e200, 1e200];
    for gp in [Gp::default(), Gp::default().with_transform(Transform::Auto), Gp::default().with_auto(true)] {
        assert!(gp.fit(&x, &y).unwrap_err().to_string().contains("rescale"));
    }
}

#[test]
fn targets_with_unlike_noise_are_told_apart() {
    let generator = &mut generator(0);
    let x = 10.0 * uniform(generator, 100, 1);
    let t = x.column(0);
    let y = stack![Axis(1), t.sin() + 0.01 * normals(generator, 100), t.cos() + 0.5 * normals(generator, 100)];
    assert!(notes(&Gp::default().fit_targets(&x, &y).unwrap().targets()[0]).contains("separate_targets"));
    let models = Gp::default().with_auto(true).fit_targets(&x, &y).unwrap();
    assert_near(models.targets()[0].predict(&array![[5.0]]).unwrap().observed_std[0], 0.011, 0.004, "the noise");
}

#[test]
fn auto_chooses_what_made_the_data() {
    let (x, z) = wavy(3, 400, 2, 0.3);
    let choice = |y: &Array1<f64>| {
        let model = Gp::default().with_auto(true).fit(&x, y).unwrap();
        (model.likelihood(), model.transform(), model.noise())
    };
    let uneven = wavy(3, 400, 2, 0.0).1 + x.column(0).mapv(|x| 0.02 * 30f64.powf(x)) * normals(&mut generator(4), 400);
    assert_eq!(choice(&z), (Likelihood::Gaussian, None, Noise::Constant));
    assert_eq!(choice(&(2.0 * &z).exp()), (Likelihood::Gaussian, Some(Transform::Log), Noise::Constant));
    assert_eq!(choice(&uneven), (Likelihood::Gaussian, None, Noise::Varying));
    assert_eq!(choice(&z.mapv(|z| f64::from(z > 0.0))), (Likelihood::Bernoulli, None, Noise::Constant));
}

#[test]
fn a_long_scale_across_stations_is_seen_beside_a_short_one_in_time() {
    // Twelve stations on 400 days. Each day's weather is nearly the same at all, and says little of the next day's.
    let generator = &mut generator(0);
    let stations = 300.0 * uniform(generator, 12, 2);
    let across = Spec::new("matern32", 400.0, 1e-9).factor(&stations);
    let (mut x, mut y) = (Array2::zeros((0, 3)), Vec::new());
    for day in 0..400 {
        y.extend(across.dot(&normals(generator, 12)) + 0.2 * normals(generator, 12));
        stations.rows().into_iter().for_each(|at| x.push_row(array![at[0], at[1], f64::from(day)].view()).unwrap());
    }
    let model = Gp::default().with_samples(0).fit(&x, &Array1::from(y)).unwrap();
    assert!(model.lengthscales()[..2].iter().all(|km| (300.0..530.0).contains(km)), "{:?}", model.lengthscales());
}

#[test]
fn uneven_rows_show_a_period_near_their_spacing() {
    let generator = &mut generator(0);
    let x = 100.0 * uniform(generator, 80, 1);
    let y = (TAU / 1.9 * &x.column(0)).sin() + 0.1 * normals(generator, 80);
    let (period, std) = value_and_std(&Gp::new(Kernel::periodic()).fit(&x, &y).unwrap(), ".period");
    assert!((period - 1.9).abs() < 4.0 * std.unwrap() && std.unwrap() < 0.002, "{period} ± {std:?}");
}

#[test]
fn a_smooth_function_without_noise_reaches_the_likelihoods_maximum() {
    let generator = &mut generator(0);
    let f = |x: &Array2<f64>| x.map_axis(Axis(1), |x| (1.0 + x[0]) / (2.0 + x[1]) + 0.3 * x[2] + 1e-3 * x[3]);
    let [x, queries] = [200, 500].map(|rows| uniform(generator, rows, 4));
    let model = Gp::new(Kernel::rbf()).fit(&x, &f(&x)).unwrap();
    let best = model.report().log_marginal_likelihood.unwrap();
    for (stretch, growth) in [(1.0, 3.0), (1.0, 0.3), (1.2, 10.0), (0.8, 0.1), (1.1, 1.0), (0.9, 1.0)] {
        let signal = growth * model.signal_variance();
        let lengthscales = model.lengthscales().iter().map(|lengthscale| stretch * lengthscale);
        let gp = Gp::new(Kernel::rbf().with_lengthscales(lengthscales).with_signal_variance(signal));
        let other = gp.with_noise_variance(1e-10 * signal).with_prior_mean(model.prior_mean()).fit(&x, &f(&x)).unwrap();
        assert!(other.report().log_marginal_likelihood.unwrap() < best + 1.0, "{stretch}, {growth}");
    }
    assert!(model.evaluate(&queries, &f(&queries)).unwrap().get("coverage95").unwrap() > 0.88);
    assert_eq!(notes(&model), "");
}

#[test]
fn stds_of_hyperparameters_match_their_scatter_and_a_lengthscale_can_be_shared() {
    let spec = Spec::new("matern32", 0.2, 0.1);
    let gp = Gp::new("matern32(lengthscale=shared)".parse().unwrap()).with_samples(0);
    let mut errors = Vec::new();
    for seed in 0..20 {
        let generator = &mut generator(seed);
        let x = uniform(generator, 250, 2);
        let model = gp.fit(&x, &spec.targets(generator, &x)).unwrap();
        assert_eq!(model.lengthscales()[0], model.lengthscales()[1]);
        for (name, truth) in [("lengthscale", 0.2), ("noise_variance", 0.1)] {
            let (value, std) = value_and_std(&model, name);
            errors.push((value / truth).ln() * value / std.unwrap());
        }
    }
    assert_near(rms(&errors), 1.0, 0.35, "the errors, in stated stds");
}

#[test]
fn an_estimated_log_marginal_likelihood_is_within_its_stated_error() {
    for (kernel, dims, noise) in [("matern32", 8, 0.01), ("rbf", 3, 1e-4), ("matern12", 2, 0.1)] {
        let spec = Spec::new(kernel, 0.7, noise);
        let (x, y) = wavy(0, 4200, dims, noise.sqrt());
        let fit = |gp: Gp| gp.with_samples(0).fit(&x, &y).unwrap().report().clone();
        let exact = fit(spec.gp().with_solver(Solver::cholesky())).log_marginal_likelihood.unwrap();
        let quick = fit(spec.gp().with_solver(Solver::cg()));
        let error = quick.log_marginal_likelihood_error.unwrap();
        assert!(error > 0.0 && error < 0.1 * 4200.0, "{kernel}: {error}");
        assert_near(quick.log_marginal_likelihood.unwrap(), exact, 3.0 * error, kernel);
        let refined = fit(spec.gp().with_solver(Solver::cg()).with_refine_likelihood(true));
        assert_near(refined.log_marginal_likelihood.unwrap(), exact, 0.003 * 4200.0, kernel);
    }
}

#[test]
fn one_far_row_does_not_cost_a_trend_its_terms() {
    let generator = &mut generator(0);
    let mut x = uniform(generator, 200, 2);
    x.row_mut(0).fill(999.0);
    let y = x.map_axis(Axis(1), |x| 1.0 + x[0] * x[0] - 2.0 * x[1] * x[1] + 3.0 * x[0] * x[1]);
    let gp = Gp::new(Kernel::matern32().with_lengthscale(0.1).with_signal_variance(0.01)).with_noise_variance(1e-4);
    let model = gp.with_trend(Trend::Quadratic).fit(&x, &(y + 0.01 * normals(generator, 200))).unwrap();
    let found = model.predict(&array![[2.0, 0.5]]).unwrap();
    assert_near(found.mean[0], 7.5, found.latent_std[0].min(0.3), "the mean");
}

#[test]
fn a_trend_across_a_line_of_rounded_coordinates_gets_a_note() {
    let along = Array1::linspace(0.0, 1000.0, 50);
    let rounded = |values: Array1<f64>| (100.0 * values).round() / 100.0;
    let x = stack![Axis(1), rounded(500_000.0 + 0.6157 * &along), rounded(5_400_000.0 + 0.7880 * &along)];
    let y = (&along / 200.0).sin() + 0.1 * normals(&mut generator(0), 50);
    assert!(notes(&Gp::default().with_trend(Trend::Linear).fit(&x, &y).unwrap()).contains("trend"));
}

#[test]
fn a_variance_that_another_factor_undoes_gets_a_note() {
    let (x, y) = wavy(0, 60, 2, 0.1);
    let model = Gp::new("matern32(variance=3) * periodic".parse().unwrap()).fit(&x.slice(s![.., ..1]), &y).unwrap();
    assert!(notes(&model).contains("variance"), "{}", notes(&model));
}

#[test]
fn rare_jumps_that_no_input_explains_do_not_pass_for_a_varying_noise() {
    // A jump inflates its neighbours' leave-one-out errors, which a new row's jump cannot do.
    let rows = |seed| {
        let (x, y) = wavy(seed, 600, 4, 0.02);
        (x, y + uniform(&mut generator(seed + 50), 600, 1).column(0).mapv(|u| 2.0 * f64::from(u < 0.08)))
    };
    for seed in [0, 2] {
        let [(x, y), (queries, truth)] = [seed, seed + 1].map(rows);
        let [constant, varying] = [Noise::Constant, Noise::Varying].map(|noise| {
            Gp::default().with_noise(noise).fit(&x, &y).unwrap().evaluate(&queries, &truth).unwrap().get("nll").unwrap()
        });
        assert!(varying < constant + 0.03, "{varying} against {constant}");
    }
}

#[test]
fn wild_readings_are_never_passed_through_in_silence() {
    for seed in 0..6 {
        let generator = &mut generator(seed);
        let x = uniform(generator, 200, 1);
        let f = (6.0 * &x.column(0)).sin();
        let mut y = &f + 0.1 * normals(generator, 200);
        y.slice_mut(s![..6]).scaled_add(10.0, &normals(generator, 6));
        assert!(notes(&Gp::default().fit(&x, &y).unwrap()).contains("StudentT"), "{seed}");
        let model = Gp::default().with_auto(true).fit(&x, &y).unwrap();
        assert!(rms(&(model.predict_mean(&x).unwrap() - f)) < 0.05, "{seed}");
    }
}

#[test]
fn auto_does_not_shrink_onto_a_clipped_targets_limit() {
    let (x, y) = wavy(0, 400, 2, 0.2);
    let model = Gp::default().with_auto(true).fit(&x, &y.mapv(|y| y.max(0.0))).unwrap();
    assert!(notes(&model).contains("exactly 0") && (model.transform(), model.noise()) == (None, Noise::Constant));
}
