//! Stations by days through Kronecker products, against dense Cholesky.

use dualgp::ndarray::{Array1, Array2, Axis, s};
use dualgp::{Gp, Posterior, Solver, Trend};
use rand::RngExt;

use crate::oracle::*;

/// Weather that lasts some days, a level for each site and a season of 20 days, with a fifth of the cells missing.
fn weather(sites: usize, days: usize) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(sites as u64);
    let places = uniform(generator, sites, 2);
    let lower = Spec { signal: 1.0, ..Spec::new("matern32", 0.5, 1e-9) }.factor(&places);
    let (levels, mut state) = (normals(generator, sites), lower.dot(&normals(generator, sites)));
    let (mut x, mut y) = (Vec::new(), Vec::new());
    for day in (0..days).map(|day| day as f64) {
        state = 0.8 * state + 0.6 * lower.dot(&normals(generator, sites));
        let values = &state + &levels + (day * std::f64::consts::TAU / 20.0).sin() + 0.2 * normals(generator, sites);
        for site in (0..sites).filter(|_| generator.random::<f64>() > 0.2) {
            x.push([places[(site, 0)], places[(site, 1)], day]);
            y.push(values[site]);
        }
    }
    (x.into(), y.into())
}

const SPACE: &str = "matern32(column_1, column_2, lengthscale=0.5, variance=1)";

fn given(kernel: &str) -> Gp {
    Gp::new(kernel.replace("SPACE", SPACE).parse().unwrap()).with_noise_variance(0.04).with_samples(0)
}

#[test]
fn every_sum_of_products_is_the_dense_answer_on_every_device() {
    let (x, y) = weather(14, 50);
    // A repeated row, and queries at new sites and times.
    let order = Vec::from_iter((0..y.len()).chain([3]));
    let (x, y) = (x.select(Axis(0), &order), y.select(Axis(0), &order));
    let queries = uniform(&mut generator(1), 30, 3) * dualgp::ndarray::array![1.0, 1.0, 60.0];
    for gp in [
        given("SPACE * matern12(column_3, lengthscale=5, variance=2)").with_prior_mean(0.3),
        given("SPACE * rq(column_3, lengthscale=5, shape=1, variance=1) + SPACE").with_trend(Trend::Linear),
        given("rbf(column_1, column_2, lengthscale=[1, 0.2], angle=70, variance=1) * periodic(column_3, period=20, lengthscale=1, variance=1) * matern52(column_3, lengthscale=90, variance=1) + SPACE * walk(column_3, variance=0.1) + sho(column_3, period=7, quality=2, variance=1)")
            .with_prior_mean(0.0)
            .with_noise_variances((0..y.len()).map(|row| 0.01 * (1 + row % 9) as f64)),
    ] {
        let exact = gp.clone().with_solver(Solver::cholesky()).fit(&x, &y).unwrap().predict_mean(&queries).unwrap();
        for device in devices() {
            let solver = Solver::kronecker().with_tolerance(1e-8);
            let model = gp.clone().with_solver(solver).with_device(device).fit(&x, &y).unwrap();
            let gap = rms(&(model.predict_mean(&queries).unwrap() - &exact));
            assert!(gap < 1e-5 && model.report().solver == "kronecker", "{gap} on {device}: {model:?}");
        }
    }
}

#[test]
fn auto_takes_it_and_the_whole_model_is_right() {
    let (x, y) = weather(40, 250);
    let gp = given("SPACE * matern12(column_3, lengthscale=5, variance=1) + SPACE").with_trend(Trend::Constant);
    let first = gp.clone().with_samples(64).fit(&x.slice(s![50.., ..]), &y.slice(s![50..])).unwrap();
    let model = first.update(&x.slice(s![..50, ..]), &y.slice(s![..50])).unwrap();
    assert_eq!(first.report().solver, "kronecker");
    let mut queries = uniform(&mut generator(1), 200, 3) * dualgp::ndarray::array![1.0, 1.0, 260.0];
    queries.slice_mut(s![..100, ..2]).assign(&x.slice(s![..100, ..2]));
    let dense = gp.with_solver(Solver::cholesky()).fit(&x, &y).unwrap();
    let (exact, found) = (dense.predict_exact(&queries).unwrap(), model.predict(&queries).unwrap());
    assert!(rms(&((&found.mean - &exact.mean) / &exact.observed_std)) < 0.01);
    assert!(rms(&(&found.latent_std / &exact.latent_std - 1.0)) < 0.05);
    let solved = model.predict_exact(&queries.slice(s![..8, ..])).unwrap().latent_std;
    assert!(rms(&(solved / exact.latent_std.slice(s![..8]) - 1.0)) < 0.01);
    let one = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap().predict(&queries.slice(s![7..8, ..])).unwrap();
    assert_near(one.mean[0], found.mean[7], 1e-9, "a loaded model's mean");
}

#[test]
fn auto_finds_products_and_their_season() {
    let (x, y) = weather(20, 400);
    let is_held = |row: &usize| x[(*row, 0)] == x[(0, 0)] && x[(*row, 2)] % 100.0 >= 70.0;
    let (held, kept): (Vec<usize>, Vec<usize>) = (0..y.len()).partition(is_held);
    let truth = "SPACE * matern12(column_3, lengthscale=4.5, variance=1) + rbf(column_1, column_2, lengthscale=0.001, variance=1) + periodic(column_3, period=20, lengthscale=3, variance=5)";
    let [(model, error), (_, least)] = [Gp::default().with_auto(true).with_samples(0), given(truth)].map(|gp| {
        let model = gp.fit(&x.select(Axis(0), &kept), &y.select(Axis(0), &kept)).unwrap();
        let error = rms(&(model.predict_mean(&x.select(Axis(0), &held)).unwrap() - y.select(Axis(0), &held)));
        (model, error)
    });
    assert!(
        error < 1.05 * least && model.kernel().to_string().contains("periodic"),
        "{error} against {least}: {model:?}"
    );
    assert_near(model.noise_variance(), 0.04, 0.008, "the noise variance");
}

#[test]
fn what_it_cannot_serve_is_named() {
    let ((x, y), scattered) = (weather(10, 20), wavy(0, 100, 3, 0.1));
    for (kernel, x, y) in [("matern32", &x, &y), ("SPACE * matern12(column_3)", &scattered.0, &scattered.1)] {
        let error = given(kernel).with_solver(Solver::kronecker()).fit(x, y).unwrap_err();
        assert!(error.to_string().contains("grid of sites by times"), "{error}");
    }
}

#[test]
fn a_yearly_cycle_and_the_level_carry_into_the_future() {
    let (x, weather) = weather(8, 730);
    let season = |day: f64| 11.0 + 9.0 * (std::f64::consts::TAU * day / 365.25).sin();
    let table = |x: &Array2<f64>| {
        let [east, north, day] = [0, 1, 2].map(|k| x.column(k).to_owned());
        dualgp::Table::new().with_numbers("x", east).with_numbers("y", north).with_dates("day", day)
    };
    let y = 0.3 * weather + x.column(2).mapv(season);
    let model = Gp::default().with_auto(true).with_samples(0).fit_table(&table(&x).with_numbers("t", y), "t").unwrap();
    let days = [821.0, 1004.0];
    let queries = Array2::from(days.map(|day| [x[(0, 0)], x[(0, 1)], day]).to_vec());
    let means = model.predict_mean(&model.encode(&table(&queries)).unwrap()).unwrap();
    means.iter().zip(days).for_each(|(&mean, day)| assert_near(mean, season(day), 2.0, "the season"));
    assert_near(model.prior_mean(), 11.0, 1.0, "the level");
}
