//! Samples have the posterior's distribution, and are functions with gradients.

use dualgp::ndarray::{Array2, Axis, array, s};
use dualgp::{Gp, Kernel, Solver};

use crate::oracle::*;

#[test]
fn samples_have_the_exact_mean_and_covariance_for_every_kernel() {
    for (seed, kernel) in KERNELS.into_iter().enumerate() {
        let spec = Spec::new(kernel, 0.5, 0.1);
        let generator = &mut generator(seed as u64);
        let x = spec.inputs(generator, 25, 3);
        let queries = spec.inputs(generator, 8, 3);
        let y = spec.targets(generator, &x);
        let (mean, covariance) = spec.posterior(&x, &y, &queries);
        let model = spec.gp().with_samples(2500).with_solver(solvers()[seed % 3].clone()).fit(&x, &y).unwrap();
        assert!(rms(&(model.predict_covariance(&queries).unwrap() - &covariance)) < 1e-10, "{kernel}");
        for samples in [model.samples(), model.draw_samples(2500, 1).unwrap()] {
            let gaps = samples.evaluate(&queries).unwrap() - mean.view().insert_axis(Axis(1));
            let scale = covariance.diag().sqrt();
            assert!(rms(&(gaps.mean_axis(Axis(1)).unwrap() / &scale)) < 0.04, "{kernel}");
            let error = (gaps.dot(&gaps.t()) / 2500.0 - &covariance) / &scale / scale.view().insert_axis(Axis(1));
            assert!(rms(&error) < 0.06, "{kernel}: {}", rms(&error));
        }
    }
}

#[test]
fn samples_follow_the_targets_and_the_prior_mean() {
    let (gp, x, y) = base();
    for device in devices() {
        let gp = gp.clone().with_prior_mean(50.0).with_samples(4096).with_device(device).with_solver(Solver::block());
        let values = gp.fit(&x, &(&y + 50.0)).unwrap().samples().evaluate(&array![[0.5], [100.0], [1e9]]).unwrap();
        for (values, (mean, slack, variance)) in
            values.rows().into_iter().zip([(51.8188, 0.01, 0.025), (50.0, 0.06, 1.0), (50.0, 0.06, 1.0)])
        {
            assert_near(values.mean().unwrap(), mean, slack, &format!("{device:?}"));
            assert_near(values.var(0.0), variance, 0.1 * variance, &format!("{device:?}"));
        }
    }
}

#[test]
fn the_gradient_exists_at_a_training_point() {
    let (_, x, y) = base();
    let gp = Gp::new(Kernel::matern32().with_lengthscale(1.0).with_signal_variance(1.0))
        .with_noise_variance(0.01)
        .with_prior_mean(0.0);
    for (label, gp) in everywhere(&gp.with_samples(0)) {
        assert_near(gp.fit(&x, &y).unwrap().predict_gradient(&array![[1.0]]).unwrap()[(0, 0)], -0.609885, 2e-5, &label);
    }
}

#[test]
fn gradients_match_finite_differences() {
    let (x, y) = wavy(0, 40, 2, 0.1);
    let queries = uniform(&mut generator(1), 5, 2);
    for name in &KERNELS[..4] {
        let kernel = name.parse::<Kernel>().unwrap().with_lengthscales([0.3, 2.0]).with_signal_variance(4.0);
        let model = Gp::new(kernel).with_noise_variance(0.1).with_samples(3).fit(&x, &y).unwrap();
        for model in devices().into_iter().map(|device| model.clone().with_device(device)) {
            let of_mean = model.predict_gradient(&queries).unwrap();
            let of_samples = model.samples().gradient(&queries).unwrap();
            for k in 0..2 {
                let [up, down] = [1e-7, -1e-7]
                    .map(|step| &queries + Array2::from_shape_fn((5, 2), |(_, j)| f64::from(j == k) * step));
                let mean = (model.predict_mean(&up).unwrap() - model.predict_mean(&down).unwrap()) / 2e-7;
                let samples =
                    (model.samples().evaluate(&up).unwrap() - model.samples().evaluate(&down).unwrap()) / 2e-7;
                assert!(rms(&(&mean - &of_mean.column(k))) < 1e-5 * rms(&mean), "{name}");
                assert!(rms(&(&samples - &of_samples.slice(s![.., .., k]))) < 1e-4 * rms(&samples), "{name}");
            }
        }
    }
}

#[test]
fn samples_keep_their_spread_between_dense_rows_without_noise() {
    for (seed, kernel) in ["matern12", "matern32", "matern52"].into_iter().enumerate() {
        let spec = Spec::new(kernel, [10.0, 10.0, 1.0][seed], 1e-9);
        let generator = &mut generator(seed as u64);
        let x = uniform(generator, 200, 2);
        let queries = uniform(generator, 40, 2);
        let y = x.column(0).mapv(f64::sin);
        let values = spec.gp().with_samples(1000).fit(&x, &y).unwrap().samples().evaluate(&queries).unwrap();
        let ratios = values.std_axis(Axis(1), 0.0) / spec.posterior(&x, &y, &queries).1.diag().sqrt();
        assert!(rms(&(&ratios - 1.0)) < 0.1, "{kernel}: {ratios}");
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.15), "{kernel}: {ratios}");
    }
}

#[test]
fn few_samples_do_not_make_the_std_too_small() {
    let (x, y) = wavy(0, 4500, 6, 0.1);
    let queries = uniform(&mut generator(9), 200, 6);
    let model = Spec::new("matern32", 2.0, 0.05).gp().with_samples(1).fit(&x, &y).unwrap();
    let ratios = model.predict(&queries).unwrap().latent_std / model.predict_exact(&queries).unwrap().latent_std;
    assert!(ratios.iter().all(|ratio| (0.9..1.5).contains(ratio)), "{ratios}");
}

#[test]
fn samples_keep_their_spread_close_to_the_rows_of_a_track() {
    let track = |t: Array2<f64>| dualgp::ndarray::concatenate![Axis(1), t, 0.5 * &t];
    let generator = &mut generator(0);
    let [x, queries] = [1500, 400].map(|rows| track(uniform(generator, rows, 1)));
    let model = Spec::new("matern12", 0.5, 1.7e-6).gp().with_samples(400).fit(&x, &x.column(0).sin()).unwrap();
    let spread = model.samples().evaluate(&queries).unwrap().std_axis(Axis(1), 0.0);
    let ratios = spread / model.predict(&queries).unwrap().latent_std;
    // Sampling alone is off by 3.5%.
    assert!(rms(&(&ratios - 1.0)) < 0.05 && ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.15), "{ratios}");
}

#[test]
fn an_average_over_many_lengthscales_has_the_exact_spread() {
    let (x, y) = wavy(0, 200, 2, 0.3);
    let grid = Array2::from_shape_fn((900, 2), |(i, k)| [i / 30, i % 30][k] as f64 / 29.0);
    for kernel in ["matern12", "rbf"] {
        let model = Spec::new(kernel, 0.05, 0.5).gp().with_samples(0).fit(&x, &y).unwrap();
        let exact = model.predict_covariance(&grid).unwrap().mean().unwrap().sqrt();
        let error = |seed| {
            let values = model.draw_samples(500, seed).unwrap().evaluate(&grid).unwrap();
            values.mean_axis(Axis(0)).unwrap().std(1.0) / exact - 1.0
        };
        // Sampling alone is off by 3.2%.
        let errors = Vec::from_iter((0..8).map(error));
        assert!(rms(&errors) < 0.055, "{kernel}: {errors:?}");
    }
}
