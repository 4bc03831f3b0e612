//! Correlated targets, against dense Cholesky on all their cells.

use dualgp::ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Axis, array, concatenate, s, stack};
use dualgp::{Gp, Kernel, Posterior, Posteriors, Solver, Transform, Trend, Update};
use rand::RngExt;

use crate::oracle::*;

/// Three noisy mixtures of two fields, in different units. The first two are opposed, and miss a half and a fifth of their cells.
fn mixtures(seed: u64, sites: usize) -> (Array2<f64>, Array2<f64>, Array2<f64>) {
    let generator = &mut generator(seed);
    let x = uniform(generator, sites, 2);
    let [a, b] = [x.column(0), x.column(1)];
    let (first, second) = ((19.0 * &a).sin() * (14.0 * &b).cos(), (11.0 * &a + 17.0 * &b).sin());
    let noise = normals(generator, 3 * sites).into_shape_with_order((sites, 3)).unwrap() * array![0.05, 4.0, 2e-4];
    let whole = stack![Axis(1), &first + 0.1 * &second, -50.0 * &first + 20.0, 0.002 * (&first + &second)] + noise;
    let gap =
        |(site, k): (usize, usize)| if generator.random_bool([0.5, 0.2, 0.0][k]) { f64::NAN } else { whole[(site, k)] };
    (x, Array2::from_shape_fn(whole.dim(), gap), whole)
}

/// The rows of all measured cells, with the target's number as a last input, and their values.
fn cells(x: &ArrayRef2<f64>, y: &ArrayRef2<f64>) -> (Array2<f64>, Array1<f64>) {
    let measured = || y.indexed_iter().filter(|cell| !cell.1.is_nan());
    let sites = x.select(Axis(0), &Vec::from_iter(measured().map(|cell| cell.0.0)));
    let tasks = Array1::from_iter(measured().map(|cell| cell.0.1 as f64)).insert_axis(Axis(1));
    (concatenate![Axis(1), sites, tasks], measured().map(|cell| *cell.1).collect())
}

fn every_cell(x: &ArrayRef2<f64>) -> Array2<f64> {
    cells(x, &Array2::zeros((x.nrows(), 3))).0
}

/// A Matérn-3/2 kernel times a covariance between tasks.
struct Separable {
    lengthscales: Array1<f64>,
    between: Array2<f64>,
    noises: Vec<f64>,
    /// The variance of each task's constant, over that of its function.
    level: f64,
}

impl Separable {
    fn of(models: &Posteriors, level: f64) -> Self {
        let stds = Array1::from_iter(models.targets().iter().map(|model| model.signal_variance().sqrt()));
        Self {
            lengthscales: models.targets()[0].lengthscales().to_vec().into(),
            between: models.target_correlation().unwrap() * &stds * stds.insert_axis(Axis(1)),
            noises: models.targets().iter().map(Posterior::noise_variance).collect(),
            level,
        }
    }

    fn matrix(&self, a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
        let scaled = |x: &ArrayRef2<f64>| &x.slice(s![.., ..-1]) / &self.lengthscales;
        let space = Spec { signal: 1.0, ..Spec::new("matern32", 1.0, 0.0) }.matrix(&scaled(a), &scaled(b));
        Array2::from_shape_fn(space.dim(), |(i, j)| {
            let (s, t) = (a[(i, a.ncols() - 1)] as usize, b[(j, b.ncols() - 1)] as usize);
            self.between[(s, t)] * (space[(i, j)] + self.level * f64::from(s == t))
        })
    }

    fn posterior(&self, (x, y): &(Array2<f64>, Array1<f64>), queries: &ArrayRef2<f64>) -> Dense {
        let noise = x.column(x.ncols() - 1).mapv(|task| self.noises[task as usize]);
        Dense::new(self.matrix(x, x), &noise, y, self.matrix(queries, x), self.matrix(queries, queries))
    }
}

fn correlated() -> Gp {
    Gp::new("matern32(column_1, column_2)".parse().unwrap()).with_correlate_targets(true)
}

/// The means and the latent stds of all targets, in the order of [`every_cell`].
fn marginals(models: &Posteriors, queries: &Array2<f64>) -> [Array1<f64>; 2] {
    let each = Vec::from_iter(models.targets().iter().map(|model| model.predict(queries).unwrap()));
    let count = 3 * queries.nrows();
    [
        Array1::from_shape_fn(count, |at| each[at % 3].mean[at / 3]),
        Array1::from_shape_fn(count, |at| each[at % 3].latent_std[at / 3]),
    ]
}

#[track_caller]
fn assert_matches(models: &Posteriors, queries: &Array2<f64>, exact: &Dense, [of_mean, of_std]: [f64; 2]) {
    let ([mean, std], exact_std) = (marginals(models, queries), exact.covariance.diag().sqrt());
    let gaps = [rms(&((mean - &exact.mean) / &exact_std)), rms(&(std / exact_std - 1.0))];
    assert!(gaps[0] < of_mean && gaps[1] < of_std, "{gaps:?}: {:?}", models.targets()[0]);
}

#[test]
fn a_coregion_leaf_is_its_formula_on_every_solver_and_device() {
    let (sites, y, _) = mixtures(0, 40);
    let (x, y) = cells(&sites, &(y / array![1.0, 50.0, 0.002]));
    let (weights, diagonal) = (array![[0.9, 0.1], [-1.2, 0.3], [0.4, -0.8]], array![0.05, 0.2, 0.3]);
    let between = 1.3 * (weights.dot(&weights.t()) + Array2::from_diag(&diagonal));
    let oracle = Separable { lengthscales: array![0.2, 0.3], between, noises: vec![0.02; 3], level: 0.0 };
    let kernel = "matern32(lengthscale=[0.2, 0.3], variance=1.3) \
        * coregion(column_3, rank=2, weights=[0.9, 0.1, -1.2, 0.3, 0.4, -0.8], diagonal=[0.05, 0.2, 0.3], variance=1)";
    let queries = every_cell(&uniform(&mut generator(1), 2, 2));
    let exact = oracle.posterior(&(x.clone(), y.clone()), &queries);
    for (label, gp) in everywhere(&Gp::new(kernel.parse().unwrap()).with_noise_variance(0.02).with_prior_mean(0.0)) {
        let found = gp.with_samples(2).fit(&x, &y).unwrap().predict_exact(&queries).unwrap();
        assert!(rms(&(found.mean - &exact.mean)) < 2e-3, "{label}");
        assert!(rms(&(found.latent_std / exact.covariance.diag().sqrt() - 1.0)) < 0.01, "{label}");
    }
}

#[test]
fn correlated_targets_are_the_dense_answer_for_the_values_that_they_report() {
    let (x, y, _) = mixtures(1, 150);
    let queries = concatenate![Axis(0), uniform(&mut generator(2), 4, 2), x.slice(s![..4, ..])];
    let models = correlated().with_prior_mean(0.0).with_samples(1000).fit_targets(&x, &y).unwrap();
    let (oracle, all) = (Separable::of(&models, 0.0), cells(&x, &y));
    let exact = oracle.posterior(&all, &every_cell(&queries));
    assert!(models.target_correlation().unwrap()[(0, 1)] < -0.8);
    assert_matches(&models, &queries, &exact, [1e-6; 2]);
    assert_matches(&Posteriors::from_bytes(&models.to_bytes().unwrap()).unwrap(), &queries, &exact, [1e-6; 2]);
    assert_near(models.targets()[1].report().log_marginal_likelihood.unwrap(), exact.log_likelihood, 1e-5, "evidence");

    let stds = exact.covariance.diag().sqrt();
    let relative =
        |covariance: Array2<f64>| rms(&((covariance - &exact.covariance) / &stds / stds.view().insert_axis(Axis(1))));
    assert!(
        relative(models.predict_joint_covariance(&queries).unwrap().into_shape_with_order((24, 24)).unwrap()) < 1e-6
    );
    let each = Vec::from_iter(models.targets().iter().map(|model| model.samples().evaluate(&queries).unwrap()));
    let draws = Array2::from_shape_fn((24, 1000), |(at, draw)| each[at % 3][(at / 3, draw)] - exact.mean[at]);
    assert!(relative(draws.dot(&draws.t()) / 1000.0) < 0.06);

    // One target's file has what the others tell it.
    let alone = Posterior::from_bytes(&models.targets()[0].to_bytes().unwrap()).unwrap();
    assert!(rms(&(alone.predict_mean(&queries).unwrap() - exact.mean.slice(s![..;3]))) < 1e-6);

    // New rows may lack a target altogether.
    let (more_x, mut more_y, _) = mixtures(3, 12);
    more_y.column_mut(2).fill(f64::NAN);
    let more = cells(&more_x, &more_y);
    let both = (concatenate![Axis(0), all.0, more.0], concatenate![Axis(0), all.1, more.1]);
    let updated = models.update_with(&more_x, &more_y, &Update::new()).unwrap();
    assert_matches(&updated, &queries, &oracle.posterior(&both, &every_cell(&queries)), [1e-6; 2]);
}

#[test]
fn each_target_has_its_own_mean_and_any_unit() {
    let (x, y, _) = mixtures(4, 120);
    let queries = uniform(&mut generator(2), 20, 2) * 3.0;
    let models = correlated().fit_targets(&x, &y).unwrap();
    assert_matches(
        &models,
        &queries,
        &Separable::of(&models, 1e5).posterior(&cells(&x, &y), &every_cell(&queries)),
        [0.01; 2],
    );
    let (factors, offsets) = (array![1e6, 1.0, -1e-3], array![0.0, 1e7, 5.0]);
    let moved = correlated().fit_targets(&x, &(&y * &factors + &offsets)).unwrap();
    for (k, (before, after)) in models.targets().iter().zip(moved.targets()).enumerate() {
        let (before, after) = (before.predict(&queries).unwrap(), after.predict_mean(&queries).unwrap());
        assert!(rms(&(((after - offsets[k]) / factors[k] - before.mean) / before.latent_std)) < 0.02, "target {k}");
    }
}

#[test]
fn a_row_is_left_out_as_its_targets_gaps_are() {
    let (x, y, _) = mixtures(5, 60);
    let models = correlated().with_prior_mean(0.0).fit_targets(&x, &y).unwrap();
    let oracle = Separable::of(&models, 0.0);
    // The first has gaps where the others are known. The last has none, so it is wanted at new sites.
    for (target, hidden) in [(0, 0..1), (2, 0..3)] {
        let found = models.targets()[target].validate().unwrap().prediction;
        for (row, site) in (0..60).filter(|&site| !y[(site, target)].is_nan()).enumerate().take(6) {
            let mut rest = y.clone();
            rest.slice_mut(s![site, hidden.clone()]).fill(f64::NAN);
            let exact = oracle.posterior(&cells(&x, &rest), &every_cell(&x.slice(s![site..=site, ..])));
            let std = exact.covariance[(target, target)].sqrt();
            assert_near(found.mean[row], exact.mean[target], 1e-5 * std, "the mean");
            assert_near(found.latent_std[row], std, 1e-5 * std, "the std");
        }
    }
}

#[test]
fn the_operators_of_maps_and_grids_take_targets_on_every_device() {
    let (places, y, _) = mixtures(6, 300);
    let gp = Gp::new(Kernel::matern32().with_lengthscale(0.25)).with_correlate_targets(true).with_prior_mean(0.0);
    for (name, idle) in [("tree", 0), ("kronecker", 2), ("block", 0)] {
        let x = concatenate![Axis(1), places, 0.1 * uniform(&mut generator(1), 300, idle)];
        let queries = &x.slice(s![..30, ..]) + 0.02;
        for device in devices() {
            let solver = name.parse::<Solver>().unwrap().with_tolerance(1e-5);
            let models =
                gp.clone().with_solver(solver).with_device(device).with_samples(16).fit_targets(&x, &y).unwrap();
            assert_eq!(models.targets()[0].report().solver, name);
            let exact = Separable::of(&models, 0.0).posterior(&cells(&x, &y), &every_cell(&queries));
            assert_matches(&models, &queries, &exact, [0.02, 0.05]);
        }
    }
}

/// The first target's error where it is missing, and how often its intervals hold the truth there.
fn in_gaps(models: &Posteriors, x: &Array2<f64>, y: &Array2<f64>, truth: &ArrayRef1<f64>) -> (f64, f64) {
    let gaps = Vec::from_iter((0..x.nrows()).filter(|&site| y[(site, 0)].is_nan()));
    let scores = models.targets()[0].evaluate(&x.select(Axis(0), &gaps), &truth.select(Axis(0), &gaps)).unwrap();
    (scores.get("rmse").unwrap(), scores.get("coverage95").unwrap())
}

#[test]
fn auto_correlates_targets_that_inform_each_other_and_no_others() {
    let (x, mut y, whole) = mixtures(7, 160);
    let alone = in_gaps(&Gp::default().fit_targets(&x, &y).unwrap(), &x, &y, &whole.column(0));
    let chosen = Gp::default().with_auto(true).fit_targets(&x, &y).unwrap();
    let (error, coverage) = in_gaps(&chosen, &x, &y, &whole.column(0));
    assert!(
        chosen.target_correlation().is_some() && error < 0.5 * alone.0 && coverage > 0.87,
        "{error} {coverage} {alone:?}"
    );

    y.column_mut(1).assign(&((3.0 * &x.column(0)).cos() + 0.1 * normals(&mut generator(0), 160)));
    assert!(
        Gp::default().with_auto(true).fit_targets(&x, &y.slice(s![.., ..2])).unwrap().target_correlation().is_none()
    );
}

#[test]
fn targets_need_no_common_site_and_take_transforms_trends_and_known_noise() {
    let (x, _, whole) = mixtures(8, 300);
    let positive = stack![Axis(1), whole.column(0).exp(), (&whole.column(1) / 50.0).exp()];
    let y = Array2::from_shape_fn(
        (300, 2),
        |(site, k)| if (site % 6 == 0) == (k == 0) { positive[(site, k)] } else { f64::NAN },
    );
    let logged = Gp::default().with_transform(Transform::Log);
    let alone = in_gaps(&logged.fit_targets(&x, &y).unwrap(), &x, &y, &positive.column(0)).0;
    let together = logged.with_correlate_targets(true);
    let noises = Array1::from_elem(300, 0.01);
    for gp in [together.clone(), together.clone().with_trend(Trend::Linear), together.with_noise_variances(noises)] {
        let (error, coverage) = in_gaps(&gp.fit_targets(&x, &y).unwrap(), &x, &y, &positive.column(0));
        assert!(error < 0.5 * alone && coverage > 0.85, "{error} against {alone}, {coverage}: {gp:?}");
    }
}

/// A bump whose height and place depend on two inputs, at 60 points.
fn curves(seed: u64, rows: usize, noise: f64) -> (Array2<f64>, Array2<f64>) {
    let generator = &mut generator(seed);
    let x = uniform(generator, rows, 2);
    let bump =
        |(row, at): (usize, usize)| (1.0 + x[(row, 0)]) * (-(at as f64 / 15.0 - 1.5 - x[(row, 1)]).powi(2)).exp();
    let y = Array2::from_shape_fn((rows, 60), bump)
        + noise * normals(generator, rows * 60).into_shape_with_order((rows, 60)).unwrap();
    (x, y)
}

#[test]
fn many_targets_take_the_room_of_a_few_and_their_sums_are_honest() {
    for noise in [0.0, 0.05] {
        let ((x, mut y), (queries, truth)) = (curves(0, 50, noise), curves(1, 100, noise));
        y.iter_mut().step_by(37).filter(|_| noise > 0.0).for_each(|cell| *cell = f64::NAN);
        let fitted = Gp::default().with_correlate_targets(true).fit_targets(&x, &y).unwrap();
        let bytes = fitted.to_bytes().unwrap();
        assert!(3 * bytes.len() < Gp::default().fit_targets(&x, &y).unwrap().to_bytes().unwrap().len());
        let models = Posteriors::from_bytes(&bytes).unwrap();
        let (some, truth) = (&models.targets()[20..30], truth.slice(s![.., 20..30]).sum_axis(Axis(1)));
        let each = Vec::from_iter(some.iter().map(|model| model.predict(&queries).unwrap()));
        let errors = each.iter().fold(truth.clone(), |rest, one| rest - &one.mean);
        let draws =
            some.iter().map(|model| model.samples().observed(&queries, 0).unwrap()).reduce(|a, b| a + b).unwrap();
        let size = rms(&(&errors / draws.std_axis(Axis(1), 1.0)));
        assert!(
            (0.3..1.3).contains(&size) && rms(&errors) < 0.01 * truth.std(0.0) + 4.0 * noise,
            "{size} {}",
            rms(&errors)
        );

        let joint = models.predict_joint_covariance(&queries.slice(s![..2, ..])).unwrap();
        assert_near(joint[(1, 20, 1, 20)].sqrt() / each[0].latent_std[1], 1.0, 1e-6, "a variance");
        assert_near(fitted.targets()[20].predict_mean(&queries).unwrap()[0], each[0].mean[0], 1e-9, "the loaded mean");
        let (more_x, more_y) = curves(2, 50, noise);
        let updated = models.update_with(&more_x, &more_y, &Update::new()).unwrap();
        let after = updated.targets()[20].predict(&queries).unwrap().latent_std;
        assert!(updated.targets()[20].rows() > 95 && rms(&after) < rms(&each[0].latent_std));
    }
}

#[test]
fn a_curve_with_gaps_is_used_only_if_they_can_be_filled() {
    let ((x, whole), (queries, truth)) = (curves(0, 60, 0.0), curves(1, 100, 0.0));
    let gp = Gp::default().with_correlate_targets(true);
    let scattered =
        Array2::from_shape_fn(whole.dim(), |at| if (7 * at.0 + 3 * at.1) % 10 == 0 { f64::NAN } else { whole[at] });
    let cut = Array2::from_shape_fn(whole.dim(), |at| if at.0 < 10 && at.1 > 3 { f64::NAN } else { whole[at] });
    for (y, rows) in [(&scattered, 54), (&cut, 50)] {
        let models = gp.fit_targets(&x, y).unwrap();
        let (model, scores) =
            (&models.targets()[30], models.targets()[30].evaluate(&queries, &truth.column(30)).unwrap());
        assert!(
            scores.get("rmse") < Some(0.01)
                && scores.get("coverage95") > Some(0.85)
                && (rows - 4..=rows).contains(&model.rows()),
            "{scores:?} {model:?}"
        );
        assert_eq!(model.report().notes.iter().any(|note| note.contains("10 rows were left out")), rows == 50);
        let message =
            models.update_with(&x.slice(s![..2, ..]), &cut.slice(s![..2, ..]), &Update::new()).unwrap_err().to_string();
        assert!(message.contains("2 of the new rows have gaps"), "{message}");
    }
}

#[test]
fn options_that_correlations_cannot_have_are_refused() {
    let (x, y, _) = mixtures(9, 30);
    for (gp, phrase) in [
        (correlated().with_separate_targets(true), "a separate kernel"),
        (correlated().with_likelihood(dualgp::Likelihood::StudentT), "Student"),
        (Gp::new(Kernel::rbf().with_signal_variance(1.0)).with_correlate_targets(true), "signal variance"),
        (correlated().with_gradient("column_1", [0.0; 30]), "one target"),
    ] {
        let message = gp.fit_targets(&x, &y).unwrap_err().to_string();
        assert!(message.contains(phrase), "{message}");
    }
}
