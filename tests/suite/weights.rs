//! A row of weight 2 counts as two.

use dualgp::ndarray::{Array1, Axis, array, s};
use dualgp::{Gp, Kernel, Likelihood, Posterior, Transform, Update};
use rand::RngExt;

use crate::oracle::*;

#[test]
fn whole_weights_are_copies_under_every_likelihood_and_in_updates() {
    let (x, y) = wavy(0, 60, 2, 0.2);
    let counts = Vec::from_iter((0..60).map(|row| row % 4));
    let copies = Vec::from_iter((0..60).flat_map(|row| vec![row; counts[row]]));
    let weights = Vec::from_iter(counts.iter().map(|&count| count as f64));
    let given = Gp::new(Kernel::matern52().with_lengthscale(0.4).with_signal_variance(1.5)).with_prior_mean(0.1);
    for (gp, y, tolerance) in [
        (given.clone().with_noise_variance(0.1), y.clone(), 1e-9),
        (given.clone().with_noise_variance(0.1).with_transform(Transform::Log), y.exp(), 1e-9),
        (given.clone().with_likelihood(Likelihood::Bernoulli), y.mapv(|y| f64::from(y > y.sin() * 0.5 + 0.2)), 1e-3),
        (given.with_likelihood(Likelihood::Poisson), y.exp().round(), 1e-3),
        (Gp::default(), y.clone(), 1e-6),
    ] {
        let repeated = gp.fit(&x.select(Axis(0), &copies), &y.select(Axis(0), &copies)).unwrap();
        let whole = gp.clone().with_weights(weights.clone()).fit(&x, &y).unwrap();
        let whole = Posterior::from_bytes(&whole.to_bytes().unwrap()).unwrap();
        assert_eq!((whole.rows(), whole.weights().unwrap()[..3].to_vec()), (45, vec![1.0, 2.0, 3.0]));
        let first = gp.with_weights(weights[..30].to_vec()).fit(&x.slice(s![..30, ..]), &y.slice(s![..30])).unwrap();
        let update = Update::new().with_weights(weights[30..].to_vec()).with_relearn(true);
        let grown = first.update_with(&x.slice(s![30.., ..]), &y.slice(s![30..]), &update).unwrap();
        let expected = repeated.predict(&x).unwrap();
        for model in [whole, grown] {
            let found = model.predict(&x).unwrap();
            let gaps = [found.mean - &expected.mean, found.observed_std - &expected.observed_std].map(|gap| rms(&gap));
            assert!(gaps.iter().all(|&gap| gap < tolerance), "{}: {gaps:?}", model.likelihood());
        }
    }
}

#[test]
fn the_scale_of_the_weights_goes_into_the_noise_alone() {
    let generator = &mut generator(1);
    let x = uniform(generator, 400, 1);
    let weights = Array1::from_shape_simple_fn(400, || generator.random_range(0.2..5.0f64));
    let y = x.column(0).mapv(|x| (6.0 * x).sin()) + 0.2 * normals(generator, 400) / weights.sqrt();
    let [plain, scaled] = [1.0, 1e6].map(|unit| Gp::default().with_weights(unit * &weights).fit(&x, &y).unwrap());
    assert_near(plain.noise_variance(), 0.04, 0.008, "the noise of a row of weight 1");
    assert_near(scaled.noise_variance() / plain.noise_variance(), 1e6, 1e3, "the ratio");
    assert!(rms(&(plain.predict_mean(&x).unwrap() - scaled.predict_mean(&x).unwrap())) < 1e-4);
    assert!(scaled.report().notes.iter().any(|note| note.contains("divide the weights")));
}

#[test]
fn balancing_a_rare_class_shifts_the_odds_and_fits_no_noise() {
    let generator = &mut generator(2);
    let x = uniform(generator, 1000, 2);
    let log_odds = x.column(0).mapv(|x| 4.0 * x - 5.0);
    let y = log_odds.mapv(|f| f64::from(generator.random_bool(1.0 / (1.0 + (-f).exp()))));
    let ratio = (1000.0 - y.sum()) / y.sum();
    let gp = Gp::default().with_likelihood(Likelihood::Bernoulli).with_weights(y.mapv(|y| 1.0 + y * (ratio - 1.0)));
    let model = gp.fit(&x, &y).unwrap();
    let error = rms(&(model.latent().predict_mean(&x).unwrap() - log_odds - ratio.ln()));
    assert!(error < 0.6 && model.report().notes.is_empty(), "{error}, {:?}", model.report().notes);
}

#[test]
fn bad_weights_are_refused() {
    let (gp, x, y) = base();
    for (weights, phrase) in [
        (vec![1.0, -1.0, 1.0], "row 1"),
        (vec![1.0, 1.0, f64::NAN], "not negative"),
        (vec![0.0; 3], "every weight is zero"),
        (vec![1.0], "1 weights for 3 rows"),
    ] {
        assert!(gp.clone().with_weights(weights).fit(&x, &y).unwrap_err().to_string().contains(phrase), "{phrase}");
    }
    let model = gp.fit(&x, &y).unwrap();
    let same = model.update_with(&array![[0.5]], &array![9.0], &Update::new().with_weights([0.0])).unwrap();
    assert_near(same.predict_mean(&array![[0.5]]).unwrap()[0], 1.818814, 1e-6, "a weightless update");
}
