//! Hyperparameters are learned from data in any units.

use dualgp::ndarray::{Array2, Axis, array, s};
use dualgp::{Gp, Kernel, Posterior};

use crate::oracle::*;

/// The oracle's log likelihood at the model's hyperparameters, with entry `at` scaled by `factor`.
fn likelihood(model: &Posterior, kernel: &'static str, at: usize, factor: f64) -> f64 {
    let mut values =
        [&[model.signal_variance(), model.noise_variance(), model.prior_mean()], model.lengthscales()].concat();
    values[at] *= factor;
    let x = if values.len() > 3 { model.x() / dualgp::ndarray::aview1(&values[3..]) } else { model.x() };
    Spec { kernel, lengthscale: 1.0, signal: values[0], noise: values[1] }.log_likelihood(&x, &(&model.y() - values[2]))
}

#[test]
fn small_data_reaches_a_maximum_of_the_exact_likelihood() {
    for (kernel, rows) in KERNELS.into_iter().zip([120, 383, 384, 385, 150, 450]) {
        let spec = Spec::new(kernel, 0.3, 0.1);
        let generator = &mut generator(rows as u64);
        let x = spec.inputs(generator, rows, 2);
        let y = spec.targets(generator, &x) + 5.0;
        let model = Gp::new(kernel.parse().unwrap()).with_samples(0).fit(&x, &y).unwrap();
        let best = likelihood(&model, kernel, 0, 1.0);
        assert!(best >= spec.log_likelihood(&x, &(&y - 5.0)), "{kernel}");
        for (at, factor) in (0..3 + model.lengthscales().len()).flat_map(|at| [(at, 0.95), (at, 1.05)]) {
            assert!(
                likelihood(&model, kernel, at, factor) < best + 2e-3,
                "{kernel}: entry {at} times {factor}, {model:?}"
            );
        }
    }
}

#[test]
fn large_data_finds_the_noise_and_the_irrelevant_input_and_is_calibrated() {
    let (x, y) = wavy(0, 4500, 3, 0.1);
    let (queries, measured) = wavy(1, 1000, 3, 0.1);
    let model = Gp::default().fit(&x, &y).unwrap();
    assert_near(model.noise_variance(), 0.01, 1e-3, "noise");
    assert!(model.lengthscales()[2] > 20.0 * model.lengthscales()[0], "{model:?}");
    let prediction = model.predict(&queries).unwrap();
    let errors = &prediction.mean - &measured;
    assert!(rms(&errors) < 0.105);
    assert_near(rms(&(errors / prediction.observed_std)), 1.0, 0.07, "standardised error");
}

#[test]
fn accuracy_holds_where_blocks_take_over_from_the_exact_likelihood() {
    // Friedman's function, which is smooth and ignores half of its inputs.
    let truth = |x: &Array2<f64>| {
        x.map_axis(Axis(1), |x| {
            10.0 * (std::f64::consts::PI * x[0] * x[1]).sin() + 20.0 * (x[2] - 0.5).powi(2) + 10.0 * x[3] + 5.0 * x[4]
        })
    };
    let generator = &mut generator(4);
    let x = uniform(generator, 1537, 10);
    let queries = uniform(generator, 1000, 10);
    let y = truth(&x) + normals(generator, 1537);
    let [exact, blocks] = [1536, 1537].map(|n| {
        let model = Gp::default().with_samples(0).fit(&x.slice(s![..n, ..]), &y.slice(s![..n])).unwrap();
        rms(&(model.predict_mean(&queries).unwrap() - truth(&queries)))
    });
    assert!(blocks < 1.2 * exact, "{blocks} against {exact}");
}

#[test]
fn refinement_raises_the_likelihood_of_all_the_data() {
    let (x, y) = wavy(2, 1600, 2, 0.05);
    let [blocks, refined] = [0, 6].map(|steps| {
        likelihood(&Gp::default().with_samples(0).with_refinement(steps).fit(&x, &y).unwrap(), "matern32", 0, 1.0)
    });
    assert!(refined > blocks, "{refined} against {blocks}");
}

#[test]
fn units_change_only_the_reported_values() {
    for rows in [80, 700] {
        let (x, y) = wavy(3, rows, 2, 0.1);
        let units = array![1e5, 1e-7];
        let plain = Gp::default().with_samples(0).fit(&x, &y).unwrap();
        let scaled = Gp::default().with_samples(0).fit(&(&x * &units + array![1.7e9, 0.0]), &(1e6 * &y - 3e8)).unwrap();
        (0..2).for_each(|k| {
            assert_near(scaled.lengthscales()[k] / plain.lengthscales()[k] / units[k], 1.0, 1e-4, "lengthscale")
        });
        assert_near(scaled.noise_variance() / plain.noise_variance(), 1e12, 1e8, "noise");
        assert!(
            rms(&((scaled.predict_mean(&scaled.x()).unwrap() + 3e8) / 1e6 - plain.predict_mean(&x).unwrap())) < 1e-5
        );
    }
}

#[test]
fn given_values_stay_and_bounds_hold() {
    let (x, y) = wavy(4, 100, 3, 0.1);
    let kernel = Kernel::rbf()
        .with_lengthscale_bounds([0.123..=0.123, 1.0..=2.0, 0.0..=f64::INFINITY])
        .with_signal_variance(0.7);
    let model =
        Gp::new(kernel).with_noise_variance_bounds(0.0..=0.004).with_prior_mean_bounds(3.0..=4.0).fit(&x, &y).unwrap();
    assert_eq!((model.lengthscales()[0], model.signal_variance(), model.prior_mean()), (0.123, 0.7, 3.0));
    assert!((1.0..=2.0).contains(&model.lengthscales()[1]) && model.noise_variance() <= 0.004, "{model:?}");
}

#[test]
fn a_constant_target_or_one_row_predicts_itself() {
    for (x, y) in [(array![[0.0], [1.0], [2.0]], array![7.0, 7.0, 7.0]), (array![[0.0]], array![7.0])] {
        let found = Gp::default().fit(&x, &y).unwrap().predict(&array![[0.5], [100.0]]).unwrap();
        assert!(
            found.mean == array![7.0, 7.0] && found.latent_std.iter().all(|std| std.is_finite() && *std > 0.0),
            "{found:?}"
        );
    }
}

#[test]
fn constant_columns_and_noise_free_data_are_fitted_closely() {
    for (kernel, rows, allowed) in
        [(Kernel::rbf(), 200, 1e-3), (Kernel::matern32(), 600, 1e-2), (Kernel::rbf(), 4500, 1e-3)]
    {
        let (mut x, y) = wavy(5, rows + 100, 3, 0.0);
        x.column_mut(2).fill(2013.0);
        let model = Gp::new(kernel).with_samples(0).fit(&x.slice(s![..rows, ..]), &y.slice(s![..rows])).unwrap();
        assert!(
            rms(&(model.predict_mean(&x.slice(s![rows.., ..])).unwrap() - y.slice(s![rows..]))) < allowed,
            "{model:?}"
        );
    }
}

#[test]
fn copied_rows_do_not_drive_the_noise_to_zero() {
    for rows in [200, 2000] {
        let (x, y) = wavy(7, rows, 2, 0.2);
        let copies = (0..rows).chain(0..rows / 2).collect::<Vec<_>>();
        let model =
            Gp::default().with_samples(0).fit(&x.select(Axis(0), &copies), &y.select(Axis(0), &copies)).unwrap();
        assert_near(model.noise_variance(), 0.055, 0.025, "noise");
    }
}

#[test]
fn a_bound_may_be_open_at_one_end() {
    let (x, y) = wavy(2, 150, 2, 0.1);
    let kernel = Kernel::matern52().with_lengthscale_bounds([0.0..=0.05, 1e-3..=f64::INFINITY]);
    let gp = Gp::new(kernel)
        .with_noise_variance_bounds(0.5..=f64::INFINITY)
        .with_prior_mean_bounds(f64::NEG_INFINITY..=-1.0);
    let model = Posterior::from_bytes(&gp.fit(&x, &y).unwrap().to_bytes().unwrap()).unwrap();
    let model = model.update_with(&x, &y, &dualgp::Update::new().with_relearn(true)).unwrap();
    assert!(model.lengthscales()[0] <= 0.05 && model.lengthscales()[1] > 0.05, "{model:?}");
    assert!(model.noise_variance() >= 0.5 && model.prior_mean() <= -1.0, "{model:?}");
}
