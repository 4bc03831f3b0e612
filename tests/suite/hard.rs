//! Smooth kernels with little noise, uneven noise, few rows and many inputs: right, or said not to be.

use dualgp::ndarray::{Array1, Array2, Axis, array, s};
use dualgp::{Device, Error, Gp, Kernel, Posterior, Solver};

use crate::oracle::*;

/// Plane waves on the unit cube, with noise. The last 200 rows are for testing.
fn waves(seed: u64, rows: usize, dims: usize, noise_std: &Array1<f64>) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(seed);
    let x = uniform(generator, rows + 200, dims);
    let mut y = normals(generator, rows + 200) * noise_std;
    for j in 0..6 {
        y += &((x.dot(&normals(generator, dims)) * 4.0 / (dims as f64).sqrt() + f64::from(j)).sin() / 1.7);
    }
    (x, y)
}

/// The model's and dense Cholesky's fits to all but the last 200 rows, and the gap between them there.
fn against_dense(gp: &Gp, x: &Array2<f64>, y: &Array1<f64>) -> (Posterior, Posterior, f64) {
    let fit = |gp: Gp| gp.fit(&x.slice(s![..-200, ..]), &y.slice(s![..-200])).unwrap();
    let model = fit(gp.clone());
    let dense = fit(gp.clone().with_samples(0).with_solver(Solver::cholesky()).with_device(Device::Cpu));
    let [found, exact] = [&model, &dense].map(|model| model.predict_mean(&x.slice(s![-200.., ..])).unwrap());
    let gap = rms(&(found - &exact)) / rms(&(exact - y.slice(s![-200..])));
    (model, dense, gap)
}

#[test]
fn smooth_problems_are_within_one_percent_and_say_how_near() {
    let cases = [
        ("rbf", 5, 0.7, 1e-6, "auto"),
        ("matern52", 8, 2.0, 1e-7, "block"),
        ("rbf", 2, 0.5, 1e-8, "auto"),
        ("rbf", 2, 0.5, 1e-8, "cg"),
        ("rbf", 12, 2.0, 1e-4, "cg"),
    ];
    for (kernel, dims, lengthscale, noise, solver) in cases {
        let (x, y) = waves(0, 4200, dims, &array![f64::sqrt(noise)]);
        let gp = Spec::new(kernel, lengthscale, noise).gp().with_samples(0).with_solver(solver.parse().unwrap());
        let (model, _, gap) = against_dense(&gp, &x, &y);
        let stated = model.report().estimated_gap.unwrap();
        assert!(gap < 0.01 && stated < 0.01 && gap < 2.0 * stated + 1e-4, "{gap}: {:?}", model.report());
        // In two inputs, CG's preconditioner is nearly exact. `auto` takes the tree there, whose passes cost far less than
        // n² and are many more, so a bound on passes says nothing of it.
        assert!((dims, solver) != (2, "cg") || model.report().passes < 4.0, "{:?}", model.report());
    }
}

#[test]
fn every_device_watches_its_predictions_and_stops_within_one_percent() {
    let (x, y) = waves(1, 700, 5, &array![0.003]);
    for device in devices() {
        let gp = Spec::new("matern52", 1.0, 1e-5).gp().with_samples(2).with_device(device);
        let (model, _, gap) = against_dense(&gp.with_solver(Solver::block()), &x, &y);
        assert!(gap < 0.01, "{gap}: {:?}", model.report());
    }
}

#[test]
fn the_std_and_the_samples_are_right_for_smooth_kernels_and_uneven_noise() {
    let uneven = uniform(&mut generator(2), 4400, 1).column(0).mapv(|u| 10f64.powf(-6.0 * u));
    for (kernel, dims, lengthscale, noise) in [
        ("rbf", 1, 0.3, array![0.1]),
        ("rbf", 8, 1.0, array![1e-4]),
        ("matern52", 3, 0.7, array![0.3]),
        ("matern32", 2, 0.5, uneven),
    ] {
        let (x, y) = waves(2, 4200, dims, &noise.sqrt());
        let gp =
            Spec::new(kernel, lengthscale, 1.0).gp().with_noise_variances(noise.iter().copied().cycle().take(4200));
        let (model, dense, gap) =
            against_dense(&if noise.len() > 1 { gp.with_solver(Solver::block()) } else { gp }, &x, &y);
        let queries = x.slice(s![-200.., ..]);
        let exact = dense.predict_exact(&queries).unwrap();
        let found = model.predict(&queries).unwrap();
        let error = rms(&(&found.latent_std / &exact.latent_std - 1.0));
        assert!(gap < 0.01 && error < 0.04 && found.latent_std_error < 0.04, "{kernel}, {dims}: {gap}, {error}");
        assert_eq!(found.latent_std[7], model.predict(&queries.slice(s![7..8, ..])).unwrap().latent_std[0]);
        let distances = model.samples().evaluate(&queries).unwrap() - exact.mean.insert_axis(Axis(1));
        assert_near(rms(&(distances / exact.latent_std.insert_axis(Axis(1)))), 1.0, 0.1, kernel);
    }
}

#[test]
fn a_std_that_cannot_be_made_right_states_its_error() {
    // Too many rows to factor, and too few samples to tell what the neighbours miss.
    let (x, y) = waves(3, 16_500, 5, &array![0.5]);
    let gp = Spec::new("matern12", 2.0, 0.5).gp().with_samples(2).with_device(Device::Cpu);
    let model = gp.fit(&x.slice(s![..-200, ..]), &y.slice(s![..-200])).unwrap();
    let queries = x.slice(s![-32.., ..]);
    let found = model.predict(&queries).unwrap();
    let error = rms(&(&found.latent_std / model.predict_exact(&queries).unwrap().latent_std - 1.0));
    assert!(error > 0.0 && error < 1.5 * found.latent_std_error, "{error} against {}", found.latent_std_error);
}

#[test]
fn samples_of_a_random_walk_spread_between_its_steps() {
    let x = Array2::from_shape_fn((2000, 1), |(i, _)| i as f64);
    let gp = Gp::new(Kernel::matern12().with_lengthscale(1e5).with_signal_variance(1e5)).with_noise_variance(0.01);
    let model = gp.with_prior_mean(0.0).fit(&x, &normals(&mut generator(0), 2000)).unwrap();
    let values = model.samples().evaluate(&(&x.slice(s![..1999, ..]) + 0.5)).unwrap();
    assert_near(rms(&values.std_axis(Axis(1), 1.0)), 0.7106, 0.04, "spread");
}

#[test]
fn intervals_from_few_rows_cover_unless_the_priors_are_off() {
    let coverage = |rows: usize, priors: bool| {
        let covered = (0..60).map(|seed| {
            let (x, y) = waves(seed, rows, 3 + seed as usize % 3, &array![0.2]);
            let gp = Gp::default().with_samples(0).with_priors(priors);
            let found = gp
                .fit(&x.slice(s![..rows, ..]), &y.slice(s![..rows]))
                .unwrap()
                .predict(&x.slice(s![rows.., ..]))
                .unwrap();
            ((found.mean - y.slice(s![rows..])) / found.observed_std).iter().filter(|z| z.abs() < 1.96).count()
        });
        covered.sum::<usize>() as f64 / 12_000.0
    };
    let found = [coverage(10, true), coverage(20, true), coverage(10, false)];
    assert!((0.85..0.98).contains(&found[0]) && (0.88..0.98).contains(&found[1]) && found[2] < 0.8, "{found:?}");
}

#[test]
fn relearning_a_saved_model_keeps_the_priors_off() {
    let (x, y) = wavy(0, 14, 2, 0.2);
    let gp = Gp::default().with_samples(0).with_priors(false);
    let first = Posterior::from_bytes(&gp.fit(&x.slice(s![..12, ..]), &y.slice(s![..12])).unwrap().to_bytes().unwrap());
    let relearn = dualgp::Update::new().with_relearn(true);
    let updated = first.unwrap().update_with(&x.slice(s![12.., ..]), &y.slice(s![12..]), &relearn).unwrap();
    assert_eq!(updated.lengthscales(), gp.fit(&x, &y).unwrap().lengthscales());
}

#[test]
fn two_inputs_are_found_among_hundreds() {
    for dims in [300, 600] {
        let (x, y) = wavy(6, 500, dims, 0.05);
        let model = Gp::default().with_samples(0).fit(&x.slice(s![..400, ..]), &y.slice(s![..400])).unwrap();
        let error = rms(&(model.predict_mean(&x.slice(s![400.., ..])).unwrap() - y.slice(s![400..])));
        assert!(error < 0.1, "{dims}: {error}");
    }
}

#[test]
fn a_column_that_is_constant_but_for_rounding_is_constant() {
    let mut x = Array2::from_shape_fn((20, 2), |(i, k)| [i as f64 / 19.0, 0.3][k]);
    let y = (6.0 * &x.column(0)).sin();
    let predict = |x: &Array2<f64>| Gp::default().fit(x, &y).unwrap().predict(&array![[0.5, 0.300001]]).unwrap();
    let constant = predict(&x);
    x[(7, 1)] = 0.1 + 0.2;
    let found = predict(&x);
    assert_near(found.mean[0], 0.1411, 2e-4, "mean");
    assert_near(found.latent_std[0], constant.latent_std[0], 1e-6, "std");
    assert!(found.latent_std[0] < 0.02, "{found:?}");
}

#[test]
fn values_at_the_edge_of_f64_give_a_model_that_opens_or_an_input_error() {
    let (gp, x, y) = base();
    let below_zero = || f64::NEG_INFINITY..=5.0;
    for gp in [
        Gp::new(Kernel::rbf().with_lengthscale_bounds([below_zero()])),
        Gp::new(Kernel::rbf().with_signal_variance_bounds(below_zero())),
        gp.with_noise_variance_bounds(below_zero()),
    ] {
        assert!(matches!(gp.fit(&x, &y), Err(Error::InvalidInput(message)) if message.contains("-inf")));
    }
    for x in [1e-310, 1e-299, 1e-280, 1e280, 1e305].into_iter().flat_map(|unit| [&x * unit, &x * 0.0 + unit]) {
        match Gp::default().fit(&x, &y) {
            Ok(model) => drop(Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap()),
            Err(error) => {
                assert!(matches!(&error, Error::InvalidInput(message) if message.contains("rescale")), "{error}")
            }
        }
    }
}

#[test]
fn models_of_different_data_have_independent_draws() {
    let (gp, x, y) = base();
    let models = [y.clone(), y + 1.0].map(|y| gp.clone().with_samples(1000).fit(&x, &y).unwrap());
    let [old, new] = [
        models.each_ref().map(Posterior::samples),
        models.each_ref().map(|model| model.draw_samples(1000, 0).unwrap()),
    ];
    for [a, b] in [old, new].map(|pair| pair.map(|samples| samples.evaluate(&array![[50.0]]).unwrap())) {
        assert!((a * b).mean().unwrap().abs() < 0.12);
    }
}

#[test]
fn updates_by_a_row_are_cheap_and_right() {
    for (rows, most_passes, slack) in [(300, 1.0, 1e-8), (4300, 20.0, 0.01)] {
        let (x, y) = waves(4, rows, 4, &array![0.1]);
        let gp = Spec::new("matern32", 0.5, 0.01).gp().with_samples(8);
        let first = gp.fit(&x.slice(s![..rows - 3, ..]), &y.slice(s![..rows - 3])).unwrap();
        let add =
            |model: &Posterior, row: usize| model.update(&x.slice(s![row..=row, ..]), &y.slice(s![row..=row])).unwrap();
        let stepwise = (rows - 3..rows).fold(first.clone(), |model, row| add(&model, row));
        assert!(stepwise.report().passes <= most_passes, "{:?}", stepwise.report());
        // The same draws, by a factorisation of all the rows. A repeated row then takes the other ways.
        let reloaded = Posterior::from_bytes(&first.to_bytes().unwrap()).unwrap().with_solver(Solver::cholesky());
        let whole = reloaded.update(&x.slice(s![rows - 3..rows, ..]), &y.slice(s![rows - 3..rows])).unwrap();
        for (found, exact) in [(add(&stepwise, 0), add(&whole, 0)), (stepwise, whole)] {
            let queries = x.slice(s![rows - 3..rows + 20, ..]);
            let mean = rms(&(found.predict_mean(&queries).unwrap() - exact.predict_mean(&queries).unwrap()));
            let samples =
                rms(&(found.samples().evaluate(&queries).unwrap() - exact.samples().evaluate(&queries).unwrap()));
            assert!(mean < 0.15 * slack && samples < 0.7 * slack, "{rows}: {mean}, {samples}");
        }
    }
}

#[test]
fn a_factorisation_can_be_cancelled_on_the_way() {
    let (x, y) = wavy(0, 2000, 2, 0.1);
    let gp = Spec::new("rbf", 0.5, 0.01).gp().with_samples(0).with_solver(Solver::cholesky());
    let halfway = |progress: &dualgp::Progress| {
        if progress.fraction > 0.5 { std::ops::ControlFlow::Break(()) } else { std::ops::ControlFlow::Continue(()) }
    };
    let model = Posterior::from_bytes(&gp.fit(&x, &y).unwrap().to_bytes().unwrap()).unwrap();
    assert!(matches!(gp.with_progress(halfway).fit(&x, &y), Err(Error::Cancelled)));
    assert!(matches!(model.with_progress(halfway).predict_exact(&x.slice(s![..1, ..])), Err(Error::Cancelled)));
}

#[test]
fn a_checkpoint_that_cannot_be_saved_or_is_left_over_stops_nothing() {
    let (gp, x, y) = base();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("inner/solve");
    let solver = Solver::block().with_checkpoint(&path);
    let gp = gp.with_solver(solver.clone());
    assert!(matches!(gp.fit(&x, &y), Err(Error::Io { .. })));

    std::fs::create_dir(path.parent().unwrap()).unwrap();
    let add =
        |model: Posterior, at: f64| model.with_solver(solver.clone()).update(&array![[at]], &array![1.0]).unwrap();
    assert_eq!(add(add(gp.fit(&x, &y).unwrap(), 3.0), 4.0).rows(), 5);

    std::fs::remove_file(&path).unwrap();
    let vanishing = gp.with_progress(move |_| {
        if path.exists() {
            std::fs::remove_dir_all(path.parent().unwrap()).unwrap();
        }
        std::ops::ControlFlow::Continue(())
    });
    assert!(vanishing.fit(&x, &y).unwrap().report().notes.iter().any(|note| note.contains("could not be saved")));
}
