//! Angles, averages over areas, chances of exceeding, groups and a trend's coefficients, against textbook formulas.

use dualgp::ndarray::{Array1, Array2, ArrayView1, Axis, array, s};
use dualgp::{Gp, Posterior, Solver, Transform, Trend};

use crate::kriging::{Case, NOISE, cases};
use crate::oracle::*;

/// Matérn-1/2, with the lengthscale 2 along 30° and 0.4 across.
fn turned(a: ArrayView1<'_, f64>, b: ArrayView1<'_, f64>) -> f64 {
    let ((sin, cos), east, north) = (30f64.to_radians().sin_cos(), a[0] - b[0], a[1] - b[1]);
    2.0 * (-f64::hypot((cos * east + sin * north) / 2.0, (cos * north - sin * east) / 0.4)).exp()
}

fn turned_case() -> Case {
    let text = "matern12(lengthscale=[2, 0.4], angle=30, variance=2)";
    Case { text, summands: vec![turned], trend: None, on_globe: false, inputs: 2 }
}

/// A draw from that kernel, with its noise.
fn turned_field(seed: u64, rows: usize) -> (Array2<f64>, Array1<f64>) {
    let generator = &mut generator(seed);
    let x = 4.0 * uniform(generator, rows, 2);
    let kernel = Array2::from_shape_fn((rows, rows), |(i, j)| turned(x.row(i), x.row(j)));
    (x, cholesky(kernel + NOISE * Array2::eye(rows)).dot(&normals(generator, rows)))
}

fn value(model: &Posterior, name: &str) -> (f64, f64) {
    let found = model.hyperparameters().into_iter().find(|one| one.name.ends_with(name)).unwrap();
    (found.value, found.std.unwrap_or(0.0))
}

/// The matrix that averages queries by their groups.
fn averaging(groups: &[usize]) -> Array2<f64> {
    let count = |group| groups.iter().filter(|&&other| other == group).count() as f64;
    let shape = (groups.iter().max().unwrap() + 1, groups.len());
    Array2::from_shape_fn(shape, |(group, row)| f64::from(groups[row] == group) / count(group))
}

#[test]
fn a_given_angle_is_the_dense_answer_on_every_device() {
    let (case, (x, y)) = (turned_case(), turned_field(0, 150));
    let queries = case.rows(&mut generator(1), 20, 4.0);
    let exact = case.exact(&x, &y, &queries);
    for (label, gp) in everywhere(&case.gp().with_samples(2)) {
        let model = Posterior::from_bytes(&gp.fit(&x, &y).unwrap().to_bytes().unwrap()).unwrap();
        let found = model.predict(&queries).unwrap();
        assert!(rms(&(found.mean - &exact.mean)) < 2e-4, "{label}");
        assert!(rms(&(found.latent_std - exact.covariance.diag().sqrt())) < 1e-6, "{label}");
    }
    let model = case.gp().fit(&x, &y).unwrap();
    let moved = model.predict_mean(&(&queries + &array![1e-6, 0.0])).unwrap() - model.predict_mean(&queries).unwrap();
    assert!(rms(&(moved * 1e6 - model.predict_gradient(&queries).unwrap().column(0))) < 1e-3);
}

#[test]
fn an_angle_is_learned_and_auto_finds_it_only_where_it_is() {
    let (x, y) = turned_field(2, 500);
    for gp in [Gp::new("matern12(angle=auto)".parse().unwrap()), Gp::default().with_auto(true)] {
        let model = gp.with_samples(0).fit(&x, &y).unwrap();
        let (angle, std) = value(&model, "angle");
        // The same ellipse has its axes swapped at a right angle.
        assert!(((angle - 30.0 + 45.0).rem_euclid(90.0) - 45.0).abs() < 3.0 * std && std < 4.0, "{model:?}");
        let pasted = Gp::new(model.kernel().to_string().parse().unwrap()).with_noise_variance(model.noise_variance());
        let again = pasted.with_prior_mean(model.prior_mean()).fit(&x, &y).unwrap();
        assert!(
            model.trend().is_some() || rms(&(again.predict_mean(&x).unwrap() - model.predict_mean(&x).unwrap())) < 1e-6
        );
    }
    let round = Spec::new("matern12", 1.0, NOISE).targets(&mut generator(3), &x);
    let model = Gp::default().with_auto(true).with_samples(0).fit(&x, &round).unwrap();
    assert!(!model.kernel().to_string().contains("angle") && model.lengthscales()[0] == model.lengthscales()[1]);
}

#[test]
fn the_globes_axes_are_east_and_north() {
    let generator = &mut generator(0);
    let offsets = 2.0 * uniform(generator, 580, 2) - 1.0;
    let truth = (5.0 * &offsets.column(0)).sin() + offsets.column(1);
    let y = &truth + 0.05 * normals(generator, 580);
    for centre in [array![10.0, 60.0], array![180.0, -35.0]] {
        let x = &offsets + centre;
        let [flat, globe] = [Gp::default(), Gp::default().with_sphere("column_1", "column_2")].map(|gp| {
            let model = gp.fit(&x.slice(s![..80, ..]), &y.slice(s![..80])).unwrap();
            rms(&(model.predict_mean(&x).unwrap() - &truth))
        });
        assert!(globe < 1.3 * flat, "{globe} against {flat}");
    }
}

#[test]
fn averages_are_the_dense_answer_under_every_kernel_and_trend() {
    for (seed, case) in (0..).zip(cases().into_iter().chain([turned_case()])) {
        let generator = &mut generator(seed);
        let (x, y, queries) = (case.rows(generator, 60, 2.0), normals(generator, 60), case.rows(generator, 23, 2.5));
        let groups = Vec::from_iter((0..23).map(|row| if row == 22 { 4 } else { row % 4 }));
        let (exact, weights) = (case.exact(&x, &y, &queries), averaging(&groups));
        let found = case.gp().fit(&x, &y).unwrap().predict_average_by(&queries, &groups).unwrap();
        let stds = weights.dot(&exact.covariance).dot(&weights.t()).diag().sqrt();
        assert!(rms(&(found.mean - weights.dot(&exact.mean))) < 1e-7, "{}", case.label());
        assert!(rms(&(found.latent_std - stds)) < 1e-7 && found.latent_std_error == 0.0, "{}", case.label());
    }
}

#[test]
fn a_block_is_the_limit_of_a_fine_grid() {
    let (x, y) = turned_field(4, 200);
    let model = turned_case().gp().fit(&x, &y).unwrap();
    let fine = Array2::from_shape_fn((3600, 2), |(i, k)| {
        2.0 + [1.0, 0.5][k] * (([i % 60, i / 60][k] as f64 + 0.5) / 60.0 - 0.5)
    });
    let (exact, found) = (
        model.predict_average_by(&fine, &[0; 3600]).unwrap(),
        model.predict_block(&array![[2.0, 2.0]], &[1.0, 0.5]).unwrap(),
    );
    assert_near(found.mean[0], exact.mean[0], 0.05 * exact.latent_std[0], "the mean");
    assert_near(found.latent_std[0] / exact.latent_std[0], 1.0, 0.05, "the std");
    assert!(
        model.predict_block(&x, &[1.0]).is_err() && model.predict_average_by(&x.slice(s![..2, ..]), &[0, 2]).is_err()
    );
}

#[test]
fn a_large_models_averages_are_within_five_percent() {
    let (x, y) = wavy(0, 5000, 2, 0.2);
    let gp = Spec::new("matern12", 0.5, 0.04).gp().with_samples(0);
    let [model, dense] =
        [Solver::auto(), Solver::cholesky()].map(|solver| gp.clone().with_solver(solver).fit(&x, &y).unwrap());
    let queries = Array2::from_shape_fn((1200, 2), |(i, k)| [i % 40, i / 40][k] as f64 / 36.0);
    let (mean, covariance) = (dense.predict_mean(&queries).unwrap(), dense.predict_covariance(&queries).unwrap());
    // A few groups are solved for, and many are sampled.
    for (size, bound) in [(1200, 0.01), (100, 0.01), (4, 0.055)] {
        let groups = Vec::from_iter((0..1200).map(|row| row / size));
        let (found, weights) = (model.predict_average_by(&queries, &groups).unwrap(), averaging(&groups));
        let stds = weights.dot(&covariance).dot(&weights.t()).diag().sqrt();
        let errors =
            [(found.mean - weights.dot(&mean)) / &stds, found.latent_std / &stds - 1.0].map(|errors| rms(&errors));
        assert!(errors[0] < 0.05 && errors[1] < bound, "{errors:?} in groups of {size}");
    }
}

#[test]
fn under_a_log_averages_and_chances_are_those_of_a_lognormal() {
    let (case, (x, y)) = (turned_case(), turned_field(5, 150));
    let queries = 1.0 + uniform(&mut generator(6), 30, 2);
    let exact = case.exact(&x, &y, &queries);
    let model = case.gp().with_transform(Transform::Log).with_samples(4000).fit(&x, &y.exp()).unwrap();
    let means = (&exact.mean + 0.5 * (&exact.covariance.diag() + NOISE)).exp();
    let found = model.predict_average_by(&queries, &[0; 30]).unwrap();
    assert_near(found.mean[0], means.mean().unwrap(), 1e-6, "the mean");
    let std = means.dot(&(exact.covariance.exp() - 1.0).dot(&means)).sqrt() / 30.0;
    assert_near(found.latent_std[0] / std, 1.0, 0.05, "the std");

    let threshold = (exact.mean[0] + (exact.covariance[(0, 0)] + NOISE).sqrt()).exp();
    let prediction = model.predict(&queries).unwrap();
    assert_near(prediction.exceedance(threshold).unwrap()[0], 0.158_655_253_9, 1e-6, "the chance");
    assert_eq!(prediction.exceedance(-1.0).unwrap()[0], 1.0);
    let [latent, observed] =
        [model.samples().evaluate(&queries), model.samples().observed(&queries, 0)].map(|values| values.unwrap().ln());
    assert_near((&observed - latent).var(0.0), NOISE, 0.02 * NOISE, "the noise of simulations");
    assert_near(
        observed.row(0).mapv(|value| f64::from(value > threshold.ln())).mean().unwrap(),
        0.1587,
        0.025,
        "their share",
    );
}

#[test]
fn groups_are_left_out_whole() {
    let (case, (mut x, y)) = (turned_case(), turned_field(7, 60));
    x.column_mut(1).mapv_inplace(f64::floor);
    let tracks = Vec::from_iter(x.column(1).iter().map(|north| format!("track {north}")));
    let model = case.gp().with_group(&tracks).fit(&x, &y).unwrap();
    let model = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
    let groups = model.groups("group").unwrap();
    assert_eq!(groups, model.groups("column_2").unwrap());
    let found = model.validate_groups(&groups, None, 0).unwrap();
    for group in 0..4 {
        let (held, kept): (Vec<usize>, Vec<usize>) = (0..60).partition(|&row| groups[row] == group);
        let exact = case.exact(&x.select(Axis(0), &kept), &y.select(Axis(0), &kept), &x.select(Axis(0), &held));
        assert!(rms(&(found.mean.select(Axis(0), &held) - exact.mean)) < 1e-8);
        assert!(rms(&(found.observed_std.select(Axis(0), &held).pow2() - exact.covariance.diag() - NOISE)) < 1e-8);
    }
    let update = dualgp::Update::new().with_group([&tracks[0], "new"]);
    let updated = model.update_with(&x.slice(s![..2, ..]), &y.slice(s![..2]), &update).unwrap();
    assert_eq!(updated.groups("group").unwrap()[60..], [0, 4]);
    assert!(model.validate_groups(&[0; 60], None, 0).is_err() && model.groups("track").is_err());
}

#[test]
fn a_trends_coefficients_are_those_of_generalised_least_squares() {
    let (places, field) = turned_field(8, 80);
    let height = 900.0 + 50.0 * normals(&mut generator(9), 80);
    let y = field + 0.02 * &height;
    let x = dualgp::ndarray::concatenate![Axis(1), places, height.view().insert_axis(Axis(1))];
    let kernel = "matern12(column_1, column_2, lengthscale=[2, 0.4], angle=30, variance=2)".parse().unwrap();
    let gp = Gp::new(kernel).with_noise_variance(NOISE).with_trend(Trend::Linear).with_trend_columns(["column_3"]);
    let model = Posterior::from_bytes(&gp.fit(&x, &y).unwrap().to_bytes().unwrap()).unwrap();
    let lower =
        cholesky(Array2::from_shape_fn((80, 80), |(i, j)| turned(x.row(i), x.row(j))) + NOISE * Array2::eye(80));
    let [one, slope, y] = [Array1::ones(80), height, y].map(|column| whiten(&lower, &column));
    let (a, b, c) = (one.dot(&one), one.dot(&slope), slope.dot(&slope));
    let inverse = array![[c, -b], [-b, a]] / (a * c - b * b);
    let exact = inverse.dot(&array![one.dot(&y), slope.dot(&y)]);
    let found = model.trend_coefficients();
    assert_eq!(Vec::from_iter(found.iter().map(|one| &*one.name)), ["intercept", "column_3"]);
    for (at, one) in found.iter().enumerate() {
        assert_near(one.value, exact[at], 1e-6 * inverse[(at, at)].sqrt(), &one.name);
        assert_near(one.std.unwrap() / inverse[(at, at)].sqrt(), 1.0, 1e-6, &one.name);
    }
}

/// A smooth field at the scale of its cells, with wide hills, and round holes.
#[test]
fn auto_judges_a_raster_by_its_gaps() {
    let cells = Array2::from_shape_fn((3600, 2), |(i, k)| [i % 60, i / 60][k] as f64);
    let generator = &mut generator(1);
    let (waves, phases) =
        (normals(generator, 600).into_shape_with_order((2, 300)).unwrap(), 7.0 * uniform(generator, 1, 300));
    let scales = Array1::from_shape_fn(300, |k| if k < 30 { 0.06 } else { 0.6 });
    let y = (cells.dot(&(waves * &scales)) + phases).cos().dot(&scales.mapv(|scale| 0.02 / scale));
    let is_hole = |row: &usize| f64::hypot(cells[(*row, 0)] % 20.0 - 10.0, cells[(*row, 1)] % 20.0 - 10.0) < 7.5;
    let (holes, known): (Vec<usize>, Vec<usize>) = (0..3600).partition(is_hole);
    let gp = Gp::default().with_auto(true).with_samples(0);
    let model = gp.fit(&cells.select(Axis(0), &known), &y.select(Axis(0), &known)).unwrap();
    let found = model.predict(&cells.select(Axis(0), &holes)).unwrap();
    let errors = found.mean - y.select(Axis(0), &holes);
    assert!(model.report().notes.iter().any(|note| note.contains("across gaps")) && model.gaps_note().is_some());
    assert!(rms(&errors) < 0.6 * y.std(0.0) && (0.7..1.3).contains(&rms(&(&errors / found.observed_std))), "{model:?}");
}
