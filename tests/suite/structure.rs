//! Learning sums and periods from no starting values, and searching for the structure.

use std::f64::consts::TAU;

use dualgp::ndarray::{Array1, Array2, s};
use dualgp::{Gp, Kernel, Posterior, Trend};

use crate::oracle::*;

/// Uneven times with a drift, a cycle that is no sine wave and noise of std 0.1. The last tenth is to be forecast.
fn series(seed: u64, rows: usize, period: f64) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(seed);
    let t = (Array1::range(0.0, rows as f64, 1.0).insert_axis(dualgp::ndarray::Axis(1)) + uniform(generator, rows, 1))
        / rows as f64;
    let cycle = |t: f64| (TAU * t / period).sin().exp() + 20.0 * t + 10.0 * t * t;
    (1e3 * &t + 5e4, t.column(0).mapv(cycle) + 0.1 * normals(generator, rows))
}

/// The model of the first nine tenths, and its RMSE on the rest.
fn forecast(gp: Gp, (x, y): (Array2<f64>, Array1<f64>)) -> (Posterior, f64) {
    let cut = y.len() * 9 / 10;
    let model = gp.with_samples(0).fit(&x.slice(s![..cut, ..]), &y.slice(s![..cut])).unwrap();
    let error = rms(&(model.predict_mean(&x.slice(s![cut.., ..])).unwrap() - y.slice(s![cut..])));
    (model, error)
}

#[test]
fn a_period_is_learned_with_no_start() {
    for (seed, rows, period) in [(0, 60, 0.171), (1, 300, 0.0313), (2, 2000, 0.0071)] {
        let kernel = Kernel::rbf() + Kernel::rbf() * Kernel::periodic() + Kernel::matern32();
        let (model, error) = forecast(Gp::new(kernel), series(seed, rows, period));
        let text = model.kernel().to_string();
        let found = model.hyperparameters().iter().find(|one| one.name == "periodic_3.period").unwrap().value;
        assert!((found / (1e3 * period) - 1.0).abs() < 0.01 && error < 0.5, "{rows} rows: {error} from {text}");
        // No bound on the noise alone can hold. A Matérn summand whose lengthscale is under the rows' spacing is white
        // noise too, and the likelihood is flat between the two. So this tests what they give together.
        assert_near(rms(&model.validate().unwrap().observed_std), 0.11, 0.04, &text);
    }
}

#[test]
fn the_search_finds_a_season_and_its_choice_can_be_pasted_back() {
    let (model, error) = forecast(Gp::new(Kernel::auto()), series(3, 300, 0.0313));
    assert!(error < 0.2 && model.kernel().to_string().contains("period=31.3"), "{error} from {}", model.kernel());
    assert!(model.report().notes.iter().any(|note| note.contains("a cycle of 31.3")), "{:?}", model.report());

    let pasted = Gp::new(model.kernel().to_string().parse().unwrap()).with_noise_variance(model.noise_variance());
    let pasted =
        model.trend().map_or(pasted.clone().with_prior_mean(model.prior_mean()), |trend| pasted.with_trend(trend));
    assert_near(forecast(pasted, series(3, 300, 0.0313)).1, error, 1e-8, "the same model");
}

#[test]
fn the_search_finds_the_smoothness_and_adds_nothing_that_is_not_there() {
    for (kernel, lengthscale) in [("matern12", 0.3), ("rbf", 0.2)] {
        let spec = Spec::new(kernel, lengthscale, 1e-3);
        let generator = &mut generator(5);
        let x = spec.inputs(generator, 300, 2);
        let model = Gp::new(Kernel::auto()).with_samples(0).fit(&x, &spec.targets(generator, &x)).unwrap();
        assert_eq!((model.kernel().name(), model.trend()), (kernel, None));
    }
}

#[test]
fn the_search_copes_with_few_rows_and_with_nothing_to_learn() {
    for rows in [1, 2, 5] {
        let (x, y) = wavy(0, rows, 2, 0.1);
        for y in [y, Array1::ones(rows)] {
            let found = Gp::new(Kernel::auto()).with_samples(0).fit(&x, &y).unwrap().predict(&x).unwrap();
            assert!((found.mean - y).iter().zip(found.observed_std).all(|(error, std)| error.abs() < 3.0 * std));
        }
    }
}

#[test]
fn a_learned_trend_extrapolates_and_relearning_keeps_what_was_given() {
    let (x, y) = wavy(1, 200, 2, 0.05);
    let y = y + 40.0 * &x.column(1);
    let gp = Gp::new("rbf(column_1, lengthscale=0.3) * rbf(column_2) + matern12(variance=1e-4:1e-3)".parse().unwrap());
    let model = gp.with_trend(Trend::Linear).with_samples(4).fit(&x, &y).unwrap();
    let model = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
    let model =
        model.update_with(&x.slice(s![..5, ..]), &y.slice(s![..5]), &dualgp::Update::new().with_relearn(true)).unwrap();
    assert!(model.kernel().to_string().starts_with("rbf(column_1, lengthscale=0.3,"), "{}", model.kernel());
    let far = model.predict(&dualgp::ndarray::array![[0.5, 10.0]]).unwrap();
    assert!((far.mean[0] - 400.0).abs() < 3.0 * far.latent_std[0] && far.latent_std[0] < 20.0, "{far:?}");
}
