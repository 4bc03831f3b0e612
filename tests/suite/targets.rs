//! Transforms, varying noise, other likelihoods and several targets.

use dualgp::ndarray::{Array1, Array2, Axis, array, s, stack};
use dualgp::{Gp, Kernel, Likelihood, Noise, Posterior, Posteriors, Solver, Transform, Update};
use rand::RngExt;

use crate::oracle::{assert_near, devices, generator, normals, rms, uniform};

/// Inputs, a smooth function of them, and standard normal numbers.
fn example(seed: u64, rows: usize) -> (Array2<f64>, Array1<f64>, Array1<f64>) {
    let generator = &mut generator(seed);
    let x = uniform(generator, rows, 2);
    let f = x.map_axis(Axis(1), |x| 1.5 * (5.0 * x[0]).sin() * (3.0 * x[1]).cos());
    (x, f, normals(generator, rows))
}

fn measure(likelihood: Likelihood, f: &Array1<f64>, noise: &Array1<f64>) -> Array1<f64> {
    let generator = &mut generator(77);
    match likelihood {
        Likelihood::Bernoulli => f.mapv(|f| f64::from(generator.random_bool(1.0 / (1.0 + (-2.0 * f).exp())))),
        Likelihood::Poisson => f.mapv(|f| generator.sample(rand_distr::Poisson::new(3.0 * f.exp()).unwrap())),
        _ => Array1::from_shape_fn(f.len(), |i| f[i] + 0.1 * noise[i] + if i % 33 == 7 { 20.0 } else { 0.0 }),
    }
}

fn given(likelihood: Likelihood) -> Gp {
    let gp = Gp::new(Kernel::matern52().with_lengthscale(0.4).with_signal_variance(1.5))
        .with_prior_mean(0.2)
        .with_likelihood(likelihood);
    if likelihood == Likelihood::StudentT { gp.with_noise_variance(0.01) } else { gp }
}

const OTHERS: [Likelihood; 3] = [Likelihood::Bernoulli, Likelihood::Poisson, Likelihood::StudentT];

#[test]
fn the_approximate_posteriors_are_near_those_of_quadrature() {
    // The latent values at two inputs, whose correlation is e^−½, with twelve measurements of each.
    let x = Array2::from_shape_fn((24, 1), |(i, _)| (i / 12) as f64);
    let noise = normals(&mut generator(1), 24);
    for likelihood in OTHERS {
        let y = measure(likelihood, &x.column(0).mapv(|x| 0.6 - x), &noise);
        let gp = Gp::new(Kernel::rbf().with_lengthscale(1.0).with_signal_variance(1.0))
            .with_prior_mean(0.0)
            .with_likelihood(likelihood);
        let model =
            if likelihood == Likelihood::StudentT { gp.with_noise_variance(0.01) } else { gp }.fit(&x, &y).unwrap();
        let density = |y: f64, f: f64| match likelihood {
            Likelihood::Bernoulli => 1.0 / (1.0 + ((1.0 - 2.0 * y) * f).exp()),
            Likelihood::Poisson => (y * f - f.exp()).exp() / (1..=y as u32).map(f64::from).product::<f64>(),
            _ => 3.75 * (1.0 + (y - f).powi(2) / 0.04).powf(-2.5),
        };
        let nodes = Array1::linspace(-5.0, 5.0, 1001);
        let [first, second] =
            [0, 12].map(|start| nodes.mapv(|f| (start..start + 12).map(|i| density(y[i], f)).product::<f64>()));
        let rho = (-0.5f64).exp();
        let prior = |a: f64, b: f64| (-0.5 * (a * a - 2.0 * rho * a * b + b * b) / (1.0 - rho * rho)).exp();
        let masses = Array1::from_shape_fn(1001, |i| first[i] * nodes.mapv(|b| prior(nodes[i], b)).dot(&second));
        let evidence = (masses.sum() * 1e-4 / std::f64::consts::TAU / (1.0 - rho * rho).sqrt()).ln();
        let mean = masses.dot(&nodes) / masses.sum();
        let std = (masses.dot(&(&nodes - mean).pow2()) / masses.sum()).sqrt();
        let found = model.latent().predict(&array![[0.0]]).unwrap();
        let label = likelihood.to_string();
        let is_student = likelihood == Likelihood::StudentT;
        assert_near(found.mean[0], mean, 0.15 * std, &label);
        assert_near(found.latent_std[0] / std, 1.0, if is_student { 0.25 } else { 0.05 }, &label);
        assert_near(
            model.report().log_marginal_likelihood.unwrap(),
            evidence,
            if is_student { 0.6 } else { 0.05 },
            &label,
        );
    }
}

#[test]
fn every_solver_and_device_finds_the_same_posterior() {
    let (x, f, noise) = example(2, 300);
    let queries = example(3, 40).0;
    for likelihood in OTHERS {
        let y = measure(likelihood, &f, &noise);
        let gp = given(likelihood).with_samples(2);
        let latent = |gp: Gp| gp.fit(&x, &y).unwrap().latent().predict_mean(&queries).unwrap();
        let exact = latent(gp.clone());
        let on_devices =
            devices().into_iter().map(|device| gp.clone().with_device(device).with_solver(Solver::block()));
        for gp in
            on_devices.chain([Solver::cg(), Solver::sdd(), Solver::tree()].map(|solver| gp.clone().with_solver(solver)))
        {
            assert!(rms(&(latent(gp.clone()) - &exact)) < 0.02, "{gp:?}");
        }
    }
}

#[test]
fn classes_and_counts_are_learned_on_small_and_large_data() {
    let (queries, truth, _) = example(3, 300);
    for rows in [400, 5000] {
        let (x, f, noise) = example(2, rows);
        let fit = |likelihood| {
            Gp::default().with_likelihood(likelihood).with_samples(0).fit(&x, &measure(likelihood, &f, &noise)).unwrap()
        };
        let slack = (rows as f64).powf(-0.4);
        let probabilities = fit(Likelihood::Bernoulli).predict_mean(&queries).unwrap();
        assert!(rms(&(probabilities - truth.mapv(|f| 1.0 / (1.0 + (-2.0 * f).exp())))) < 1.2 * slack, "{rows}");
        assert!(
            rms(&(fit(Likelihood::Poisson).predict_mean(&queries).unwrap() / (3.0 * truth.exp())).ln()) < 2.2 * slack,
            "{rows}"
        );
    }
}

#[test]
fn copies_of_rows_do_not_drive_the_variance_of_classes_or_counts_up() {
    let (x, f, noise) = example(7, 900);
    let rows: Vec<usize> = (0..300).chain(0..100).collect();
    // Counts lose their copies in learning, and their slack is what the copies cost in the posterior alone. That slack
    // does not hold for classes, which keep theirs: a table with copied records is asked about copies too.
    for (likelihood, slack) in [(Likelihood::Bernoulli, 0.07), (Likelihood::Poisson, 0.04)] {
        let y = measure(likelihood, &f, &noise);
        let surprise = |rows: &[usize]| {
            let gp = Gp::default().with_likelihood(likelihood).with_samples(0);
            let model = gp.fit(&x.select(Axis(0), rows), &y.select(Axis(0), rows)).unwrap();
            assert!(model.signal_variance() < 16.01);
            let found = model.predict(&x.slice(s![300.., ..])).unwrap();
            -found.log_density(&y.slice(s![300..])).unwrap().mean().unwrap()
        };
        let [clean, copied] = [&rows[..300], &rows].map(surprise);
        assert!(copied < clean + slack, "{likelihood}: {copied} against {clean}");
    }
}

#[test]
fn exposures_multiply_the_rate() {
    // Two counts at one input say what their total says at the total exposure.
    let gp = given(Likelihood::Poisson);
    let apart =
        gp.clone().with_exposures([0.5, 2.0, 1.0]).fit(&array![[0.0], [0.0], [1.0]], &array![1.0, 6.0, 0.0]).unwrap();
    let joined = gp.with_exposures([2.5, 1.0]).fit(&array![[0.0], [1.0]], &array![7.0, 0.0]).unwrap();
    let query = array![[0.3]];
    let tenfold = joined.predict(&query).unwrap().with_exposures(&[10.0]).unwrap();
    assert_near(tenfold.mean[0], 10.0 * apart.predict_mean(&query).unwrap()[0], 1e-4, "the count");
    assert!(apart.update(&query, &array![2.0]).unwrap_err().to_string().contains("exposures"));
}

#[test]
fn wild_readings_are_listed_and_do_not_bend_the_fit() {
    let (x, f, noise) = example(2, 600);
    let (queries, truth, _) = example(3, 300);
    let error = |model: &Posterior| rms(&(model.predict_mean(&queries).unwrap() - &truth));
    let y = measure(Likelihood::StudentT, &f, &noise);
    let model = Gp::default().with_likelihood(Likelihood::StudentT).fit(&x, &y).unwrap();
    assert_eq!(model.outliers(), Vec::from_iter((7..600).step_by(33)));
    assert!(error(&model) < 1.3 * error(&Gp::default().fit(&x, &(&f + 0.1 * &noise)).unwrap()));
}

#[test]
fn a_log_transform_gives_the_moments_of_the_log_normal() {
    let (x, f, noise) = example(2, 80);
    let z = f + 0.5 * noise;
    let gp = given(Likelihood::Gaussian).with_noise_variance(0.25).with_samples(2000);
    let plain = gp.fit(&x, &z).unwrap();
    let model = gp.with_transform(Transform::Log).fit(&x, &z.exp()).unwrap();
    let query = array![[0.3, 1.2]];
    let [by_hand, found] = [&plain, &model].map(|fitted| fitted.predict(&query).unwrap());
    let [middle, std] = [by_hand.mean[0], by_hand.observed_std[0]];
    assert_near(found.mean[0], (middle + 0.5 * std * std).exp(), 1e-9, "the mean");
    assert_near(found.quantile(0.975).unwrap()[0], (middle + 1.959963985 * std).exp(), 1e-6, "a quantile");
    assert_near(
        found.log_density(&array![2.0]).unwrap()[0],
        by_hand.log_density(&array![2f64.ln()]).unwrap()[0] - 2f64.ln(),
        1e-9,
        "the density",
    );
    let likelihoods = [&plain, &model].map(|fitted| fitted.report().log_marginal_likelihood.unwrap());
    assert_near(likelihoods[1], likelihoods[0] - z.sum(), 1e-8, "the log likelihood");
    assert_near(model.samples().evaluate(&query).unwrap().mean().unwrap() / found.mean[0], 1.0, 0.08, "the samples");
    assert!(model.predict_gradient(&query).unwrap_err().to_string().contains("latent"));
    assert!(rms(&(model.latent().predict_gradient(&query).unwrap() - plain.predict_gradient(&query).unwrap())) < 1e-9);
}

#[test]
fn auto_finds_the_transform_that_made_the_data() {
    let (x, f, noise) = example(2, 400);
    let z = f + 0.4 * noise;
    let cases = [
        (&z + 9.0, None),
        (z.exp(), Some(Transform::Log)),
        ((&z + 3.5).pow2(), Some(Transform::Power)),
        (z.mapv(|z| 1.0 / (1.0 + (-2.0 * z).exp())), Some(Transform::Logit)),
    ];
    for (y, expected) in cases {
        assert_eq!(Gp::default().with_transform(Transform::Auto).fit(&x, &y).unwrap().transform(), expected);
    }
}

#[test]
fn varying_noise_is_found_where_it_is() {
    let std_at = |x: &Array2<f64>| x.column(0).mapv(|x| 0.03 * 20f64.powf(x));
    let (x, f, noise) = example(2, 900);
    let model = Gp::default().with_noise(Noise::Varying).fit(&x, &(f + std_at(&x) * noise)).unwrap();
    let queries = example(3, 200).0;
    let found = model.predict(&queries).unwrap();
    let noise_std = (found.observed_std.pow2() - found.latent_std.pow2()).sqrt();
    assert!(rms(&(noise_std / std_at(&queries)).ln()) < 0.2);
}

#[test]
fn a_plain_fit_names_the_option_that_would_help() {
    let (x, f, noise) = example(2, 500);
    for (y, option) in [
        (&f + 0.2 * &noise, None),
        (measure(Likelihood::Bernoulli, &f, &noise), Some("`with_likelihood(Likelihood::Bernoulli)`")),
        (measure(Likelihood::StudentT, &f, &noise), Some("`with_likelihood(Likelihood::StudentT)`")),
        ((&f + 0.4 * &noise).exp(), Some("`with_transform(Transform::Auto)`")),
        (&f + x.column(0).mapv(|x| 0.03 * 20f64.powf(x)) * &noise, Some("`with_noise(Noise::Varying)`")),
    ] {
        let model = Gp::default().with_samples(0).fit(&x, &y).unwrap();
        let notes: Vec<_> = model.report().notes.iter().filter(|note| note.contains("`with_")).collect();
        assert!(
            notes.len() == usize::from(option.is_some()) && option.is_none_or(|option| notes[0].contains(option)),
            "{option:?}: {notes:?}"
        );
    }
}

#[test]
fn every_form_saves_updates_and_validates() {
    let (x, f, noise) = example(2, 120);
    let positive = (&f + 0.3 * &noise).exp();
    let learned = Gp::default().with_transform(Transform::Power).with_noise(Noise::Varying);
    let others = OTHERS.map(|likelihood| (given(likelihood), measure(likelihood, &f, &noise)));
    for (gp, y) in others.into_iter().chain([(learned, positive)]) {
        let first = gp.fit(&x.slice(s![..110, ..]), &y.slice(s![..110])).unwrap();
        let loaded = Posterior::from_bytes(&first.to_bytes().unwrap()).unwrap();
        let [before, after] = [&first, &loaded].map(|fitted| fitted.predict(&x).unwrap());
        assert_eq!((before.mean, before.observed_std), (after.mean, after.observed_std));
        let model = loaded.update(&x.slice(s![110.., ..]), &y.slice(s![110..])).unwrap();
        assert_eq!(model.y(), y);
        if model.transform().is_none() {
            assert!(rms(&(model.predict_mean(&x).unwrap() - gp.fit(&x, &y).unwrap().predict_mean(&x).unwrap())) < 1e-3);
        }
        let [quick, slow] = [model.validate().unwrap(), model.validate_folds(120, 0).unwrap()];
        assert!(rms(&((quick.mean - slow.mean) / slow.observed_std)) < 0.1, "{gp:?}");
    }
}

#[test]
fn a_target_outside_its_domain_is_refused_with_its_row() {
    let x = array![[0.0], [1.0], [2.0]];
    for (gp, y, remedy) in [
        (Gp::default().with_transform(Transform::Log), [1.0, 2.0, 0.0], "power"),
        (Gp::default().with_transform(Transform::Logit), [0.1, 0.5, 1.0], "between 0 and 1"),
        (given(Likelihood::Poisson), [1.0, 0.0, 2.5], "whole"),
        (given(Likelihood::Bernoulli), [1.0, 0.0, 2.0], "classes"),
    ] {
        let message = gp.fit(&x, &Array1::from(y.to_vec())).unwrap_err().to_string();
        assert!(message.contains("row 2") && message.contains(remedy), "{message}");
    }
}

#[test]
fn tiny_and_constant_targets_give_finite_forecasts() {
    let forms = OTHERS.map(|likelihood| Gp::default().with_likelihood(likelihood)).into_iter();
    for gp in forms.chain([Gp::default().with_transform(Transform::Auto), Gp::default().with_noise(Noise::Varying)]) {
        for y in [array![1.0], array![0.0, 0.0, 0.0], array![1.0, 0.0, 0.0, 1.0, 1.0]] {
            let x = example(2, y.len()).0;
            let found = gp.fit(&x, &y).unwrap_or_else(|error| panic!("{gp:?} {y}: {error}")).predict(&x).unwrap();
            assert!(
                (&found.mean + &found.observed_std + found.quantile(0.9).unwrap())
                    .iter()
                    .all(|value| value.is_finite()),
                "{gp:?} {y}"
            );
        }
    }
}

#[test]
fn targets_that_share_a_solve_are_what_they_would_be_alone() {
    let (x, f, noise) = example(2, 500);
    let mut y =
        stack![Axis(1), &f + 0.1 * &noise, 500.0 - 80.0 * (&f + 0.1 * example(5, 500).2), f.pow2() + 0.1 * &noise];
    y.slice_mut(s![..;3, 2]).fill(f64::NAN);
    let queries = example(3, 30).0;
    for (kernel, solver) in [("matern52", Solver::auto()), ("rbf + matern32", Solver::block().with_tolerance(1e-6))] {
        let models = Gp::new(kernel.parse().unwrap()).with_solver(solver).with_samples(40).fit_targets(&x, &y).unwrap();
        let models = Posteriors::from_bytes(&models.to_bytes().unwrap()).unwrap();
        let [first, second, third] = models.targets() else { panic!("three targets") };
        assert_near((second.signal_variance() / first.signal_variance()).sqrt(), 80.0, 12.0, "the scale");
        let lengthscales = |model: &Posterior| {
            Vec::from_iter(model.hyperparameters().into_iter().filter(|one| one.name.contains("lengthscale")))
        };
        assert_eq!((third.rows(), lengthscales(first).len()), (333, if kernel == "matern52" { 2 } else { 4 }));
        assert_eq!(lengthscales(first), lengthscales(third));
        for (model, found) in models.targets().iter().zip(models.predict(&queries).unwrap()) {
            let alone =
                Gp::new(model.kernel()).with_noise_variance(model.noise_variance()).with_prior_mean(model.prior_mean());
            let exact = alone.fit(&model.x(), &model.y()).unwrap().predict(&queries).unwrap();
            assert!(
                rms(&((&found.mean - &exact.mean) / &exact.latent_std)) < 0.01
                    && rms(&(found.latent_std / &exact.latent_std - 1.0)) < 1e-6
            );
            let spread = (model.samples().evaluate(&queries).unwrap() - exact.mean.insert_axis(Axis(1)))
                / exact.latent_std.insert_axis(Axis(1));
            assert_near(rms(&spread), 1.0, 0.2, "the samples' spread");
        }
        let [a, b] = [first, second].map(|half| {
            let found = half.predict(&queries).unwrap();
            (half.samples().evaluate(&queries).unwrap() - found.mean.insert_axis(Axis(1)))
                / found.latent_std.insert_axis(Axis(1))
        });
        assert!((a * b).mean().unwrap().abs() < 0.2, "the targets' samples are independent");
        for relearn in [false, true] {
            let more = models
                .update_with(&array![[0.5, 0.5]], &array![[0.1, f64::NAN, 0.0]], &Update::new().with_relearn(relearn))
                .unwrap();
            assert_eq!(more.targets().iter().map(Posterior::rows).collect::<Vec<_>>(), [501, 500, 334]);
        }
    }
    let apart = Gp::default().with_separate_targets(true).fit_targets(&x, &y).unwrap();
    assert_eq!(apart.target("y1").unwrap().lengthscales(), Gp::default().fit(&x, &y.column(0)).unwrap().lengthscales());
    assert!(Posterior::from_bytes(&apart.to_bytes().unwrap()).unwrap_err().to_string().contains("several targets"));
}

#[test]
fn a_small_model_without_samples_has_every_score() {
    let (x, f, noise) = example(2, 200);
    let y = &f + 0.1 * &noise;
    let model = Gp::default().with_samples(0).fit(&x.slice(s![..150, ..]), &y.slice(s![..150])).unwrap();
    let (x, y) = (x.slice(s![150.., ..]), y.slice(s![150..]));
    let scores = model.evaluate(&x, &y).unwrap();
    let found = model.predict(&x).unwrap();
    let errors = &found.mean - &y;
    let z = &errors / &found.observed_std;
    let nll = 0.5 * z.pow2() + (std::f64::consts::TAU.sqrt() * &found.observed_std).ln();
    let expected = [
        ("rmse", rms(&errors)),
        ("mae", errors.abs().sum() / 50.0),
        ("r2", 1.0 - rms(&errors).powi(2) / y.var(0.0)),
        ("nll", nll.sum() / 50.0),
        ("coverage95", z.mapv(|z| f64::from(z.abs() < 1.959964)).sum() / 50.0),
    ];
    assert_eq!((scores.rows(), scores.iter().count()), (50, 5));
    expected.into_iter().for_each(|(name, value)| assert_near(scores.get(name).unwrap(), value, 1e-12, name));
    assert_eq!(found.scores(&y).unwrap(), scores);
    assert!(found.scores(&y.slice(s![1..])).is_err() && model.evaluate(&x, &y.slice(s![1..])).is_err());

    let mut gappy = y.to_owned();
    gappy.slice_mut(s![..10]).fill(f64::NAN);
    let rest = model.evaluate(&x.slice(s![10.., ..]), &y.slice(s![10..])).unwrap();
    assert_eq!([found.scores(&gappy).unwrap(), model.evaluate(&x, &gappy).unwrap()], [rest.clone(), rest]);
    for unscorable in [f64::NAN, f64::INFINITY].map(|value| Array1::from_elem(50, value)) {
        assert!(found.scores(&unscorable).is_err() && model.evaluate(&x, &unscorable).is_err());
    }

    // One target is large enough to need samples for its stds, and the other is not.
    let (many, f, _) = example(3, 4200);
    let mut both = stack![Axis(1), f, f];
    both.slice_mut(s![100.., 1]).fill(f64::NAN);
    let models =
        given(Likelihood::Gaussian).with_noise_variance(0.01).with_samples(0).fit_targets(&many, &both).unwrap();
    let all = models.evaluate(&many.slice(s![..9, ..]), &both.slice(s![..9, ..])).unwrap();
    assert!(all.iter().all(|scores| scores.get("rmse").is_some_and(|rmse| rmse < 0.1)), "{all:?}");

    let counts = Gp::default().with_likelihood(Likelihood::Poisson).with_exposures([2.0; 50]);
    let refusal = counts.fit(&x, &y.abs().round()).unwrap().evaluate(&x, &y.abs().round()).unwrap_err();
    assert!(refusal.to_string().contains("with_exposures"), "{refusal}");
}

#[test]
fn a_job_that_learns_more_than_one_targets_hyperparameters_resumes_from_its_checkpoint() {
    let (x, f, noise) = example(4, 600);
    let y = stack![Axis(1), &f + 0.2 * &noise * x.column(0), f.pow2() + 0.1 * &noise];
    let block = Solver::block().with_batch_size(64).with_tolerance(1e-4);
    let cases = [
        (Gp::default(), y.view(), block.clone().with_max_time(std::time::Duration::from_nanos(1))),
        (Gp::default(), y.view(), block.clone().with_max_passes(2.0)),
        (Gp::default().with_noise(Noise::Varying), y.slice(s![.., ..1]), block.clone().with_max_passes(2.0)),
    ];
    for (gp, y, hurried) in cases {
        let folder = tempfile::tempdir().unwrap();
        let fit = |solver: Solver| gp.clone().with_samples(0).with_solver(solver).fit_targets(&x, &y).unwrap();
        let path = folder.path().join("checkpoint");
        assert!(!fit(hurried.with_checkpoint(&path).with_best_effort(true)).targets()[0].report().converged());
        let [resumed, fresh] = [block.clone().with_checkpoint(&path), block.clone()].map(fit);
        for (resumed, fresh) in resumed.targets().iter().zip(fresh.targets()) {
            assert_eq!(resumed.hyperparameters(), fresh.hyperparameters());
            assert!(rms(&(resumed.predict_mean(&x).unwrap() - fresh.predict_mean(&x).unwrap())) < 1e-3);
        }
    }
}
