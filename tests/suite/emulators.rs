//! Fidelities, observed gradients, Sobol indices and the gradient of the std.

use std::f64::consts::PI;

use dualgp::ndarray::{Array1, Array2, ArrayRef2, ArrayView1, Axis, array, concatenate, s};
use dualgp::{Gp, Kernel, Posterior, Solver, Transform, Update};

use crate::oracle::*;

fn forrester(x: f64) -> f64 {
    (6.0 * x - 2.0).powi(2) * (12.0 * x - 4.0).sin()
}

fn at_level(x: &ArrayRef2<f64>, level: f64) -> Array2<f64> {
    concatenate![Axis(1), x.view(), Array2::from_elem((x.nrows(), 1), level)]
}

#[test]
fn three_fidelities_are_kennedy_and_ohagans_formula_on_every_solver_and_device() {
    let (places, y) = wavy(0, 90, 2, 0.1);
    let x = concatenate![
        Axis(1),
        places,
        Array2::from_shape_fn((90, 1), |(row, _)| [1.0, 1.0, 2.0, 1.0, 2.0, 10.0][row % 6])
    ];
    let levels = [("matern52", 0.3, 1.0), ("rbf", 0.6, 0.2), ("matern32", 0.9, 0.05)];
    let term = |(level, (name, lengthscale, variance)): (usize, &(&str, f64, f64))| {
        let multiples = if level == 0 { "multiples=[-1.5, 0.7], " } else { "" };
        format!(
            "{name}(lengthscale={lengthscale}, variance={variance}) * fidelity(column_3, level={}, {multiples}variance=1)",
            level + 1
        )
    };
    let kernel: Kernel = Vec::from_iter(levels.iter().enumerate().map(term)).join(" + ").parse().unwrap();
    let matrix = |a: &Array2<f64>, b: &Array2<f64>| {
        let shares = array![[1.0, 0.0, 0.0], [-1.5, 1.0, 0.0], [-1.05, 0.7, 1.0]];
        let of_level = |(level, &(name, lengthscale, signal)): (usize, &(&'static str, f64, f64))| {
            let share = |x: &Array2<f64>| x.column(2).mapv(|value| shares[((value as usize).min(3) - 1, level)]);
            let own = Spec { signal, ..Spec::new(name, lengthscale, 0.0) }
                .matrix(&a.slice(s![.., ..2]), &b.slice(s![.., ..2]));
            own * share(b) * share(a).insert_axis(Axis(1))
        };
        levels.iter().enumerate().map(of_level).reduce(|a, b| a + b).unwrap()
    };
    let queries = at_level(&uniform(&mut generator(1), 6, 2), 10.0);
    let exact =
        Dense::new(matrix(&x, &x), &Array1::from_elem(90, 0.02), &y, matrix(&queries, &x), matrix(&queries, &queries));
    for (label, gp) in everywhere(&Gp::new(kernel).with_noise_variance(0.02).with_prior_mean(0.0).with_samples(2)) {
        let found = gp.fit(&x, &y).unwrap().predict_exact(&queries).unwrap();
        assert!(rms(&(found.mean - &exact.mean)) < 2e-3, "{label}");
        assert!(rms(&(found.latent_std / exact.covariance.diag().sqrt() - 1.0)) < 0.01, "{label}");
    }
}

#[test]
fn a_cheap_code_carries_four_costly_runs_whether_or_not_they_are_nested() {
    let queries = Array1::linspace(0.0, 1.0, 101).insert_axis(Axis(1));
    let truth = queries.column(0).mapv(forrester);
    for (costly, sign) in [([0.0, 0.4, 0.6, 1.0], 1.0), ([0.03, 0.37, 0.66, 0.95], 1.0), ([0.0, 0.4, 0.6, 1.0], -1e3)] {
        let cheap =
            (0..=10).map(|at| at as f64 / 10.0).map(|x| ([x, 0.0], sign * (0.5 * forrester(x) + 10.0 * x - 10.0)));
        let (x, y): (Vec<_>, Vec<_>) = cheap.chain(costly.map(|x| ([x, 1.0], forrester(x)))).unzip();
        let fitted = Gp::default().with_fidelity("column_2").fit(&Array2::from(x), &Array1::from(y)).unwrap();
        let model = Posterior::from_bytes(&fitted.to_bytes().unwrap()).unwrap();
        let scores = model.evaluate(&at_level(&queries, 1.0), &truth).unwrap();
        assert!(
            scores.get("rmse") < Some(0.04 * truth.std(0.0)) && scores.get("nll") < Some(0.0),
            "{scores:?} {model:?}"
        );
        assert!(model.report().notes.iter().any(|note| note.contains("4 rows") && note.contains("too narrow")));

        let updated = model.update(&array![[0.05, 1.0]], &array![forrester(0.05)]).unwrap();
        assert_near(updated.predict_mean(&array![[0.05, 1.0]]).unwrap()[0], forrester(0.05), 0.02, "a new run");
        assert!(model.predict(&array![[0.5, 3.0]]).unwrap_err().to_string().contains("column_2"));
    }
}

/// A smooth function of two inputs in different units, and its derivatives.
fn sloped(seed: u64, rows: usize) -> (Array2<f64>, Array1<f64>, [Array1<f64>; 2]) {
    let x = uniform(&mut generator(seed), rows, 2) * array![1.0, 100.0];
    let (a, b) = (5.0 * &x.column(0), 0.04 * &x.column(1));
    let derivatives = [35.0 * a.cos() * b.cos(), -0.28 * a.sin() * b.sin()];
    (x, 7.0 * a.sin() * b.cos(), derivatives)
}

fn with_gradients(gp: Gp, derivatives: &[Array1<f64>; 2]) -> Gp {
    gp.with_gradient("column_1", derivatives[0].clone()).with_gradient("column_2", derivatives[1].clone())
}

#[test]
fn derivatives_are_conditioned_on_as_differences_of_the_kernel_are() {
    let (x, y, mut derivatives) = sloped(0, 8);
    derivatives[1].slice_mut(s![..3]).fill(f64::NAN);
    let queries = sloped(1, 10).0;
    let lengthscales = array![0.3, 40.0];
    // A row is a weighted sum of the function's values: one for a value, and two for a central difference.
    let value = |x: ArrayView1<'_, f64>| vec![(&x / &lengthscales, 1.0)];
    let difference = |x: ArrayView1<'_, f64>, k: usize| {
        let moved = |by: f64| {
            (&x / &lengthscales + Array1::from_shape_fn(2, |at| by * f64::from(at == k)), 0.5 / (by * lengthscales[k]))
        };
        vec![moved(5e-5), moved(-5e-5)]
    };
    let mut rows = Vec::from_iter(x.rows().into_iter().map(value).zip(y.iter().copied()));
    for (k, all) in derivatives.iter().enumerate() {
        rows.extend(
            x.rows().into_iter().map(|x| difference(x, k)).zip(all.iter().copied()).filter(|row| !row.1.is_nan()),
        );
    }
    let (rows, measured): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let asked = Vec::from_iter(queries.rows().into_iter().map(value));
    for name in ["rbf", "matern52", "matern32"] {
        let spec = Spec { signal: 20.0, ..Spec::new(name, 1.0, 0.0) };
        let matrix = |a: &[Vec<(Array1<f64>, f64)>], b: &[Vec<(Array1<f64>, f64)>]| {
            Array2::from_shape_fn((a.len(), b.len()), |(i, j)| {
                let pairs = a[i].iter().flat_map(|a| b[j].iter().map(move |b| (a, b)));
                pairs.map(|(a, b)| a.1 * b.1 * spec.signal * spec.entry(a.0.view(), b.0.view())).sum()
            })
        };
        let exact = Dense::new(
            matrix(&rows, &rows),
            &Array1::zeros(rows.len()),
            &Array1::from(measured.clone()),
            matrix(&asked, &rows),
            matrix(&asked, &asked),
        );
        let kernel = format!("{name}(lengthscale=[0.3, 40], variance=20)").parse().unwrap();
        let gp = Gp::new(kernel).with_noise_variance(0.0).with_prior_mean(0.0).with_samples(400);
        let first = gp.clone().with_gradient("column_1", derivatives[0].slice(s![..5]).to_vec());
        let first = first
            .with_gradient("column_2", derivatives[1].slice(s![..5]).to_vec())
            .fit(&x.slice(s![..5, ..]), &y.slice(s![..5]))
            .unwrap();
        let rest = |update: Update, k: usize| {
            update.with_gradient(format!("column_{}", k + 1), derivatives[k].slice(s![5..]).to_vec())
        };
        let updated =
            first.update_with(&x.slice(s![5.., ..]), &y.slice(s![5..]), &(0..2).fold(Update::new(), rest)).unwrap();
        let whole = with_gradients(gp, &derivatives).fit(&x, &y).unwrap();
        for model in [Posterior::from_bytes(&whole.to_bytes().unwrap()).unwrap(), updated] {
            let (found, std) = (model.predict(&queries).unwrap(), exact.covariance.diag().sqrt());
            assert!(
                rms(&((&found.mean - &exact.mean) / &std)) < 0.02 && rms(&(found.latent_std / &std - 1.0)) < 0.02,
                "{name}"
            );
            let draws = model.samples().evaluate(&queries).unwrap() - exact.mean.view().insert_axis(Axis(1));
            assert_near(rms(&(draws / std.insert_axis(Axis(1)))), 1.0, 0.2, name);
            assert!(rms(&(&model.predict_gradient(&x).unwrap().column(0) - &derivatives[0])) < 0.01, "{name}");
        }
    }
}

#[test]
fn gradients_are_learned_from_and_a_wrong_one_is_named() {
    let ((x, y, mut derivatives), (queries, truth, _)) = (sloped(2, 12), sloped(3, 200));
    let score = |model: &Posterior, name: &str| model.evaluate(&queries, &truth).unwrap().get(name).unwrap();
    let without = score(&Gp::default().with_auto(true).fit(&x, &y).unwrap(), "rmse");
    let model = with_gradients(Gp::default(), &derivatives).fit(&x, &y).unwrap();
    assert!(score(&model, "rmse") < 0.2 * without && score(&model, "coverage95") > 0.85, "{model:?}");

    derivatives[1] *= -1.0;
    let notes = with_gradients(Gp::default(), &derivatives).fit(&x, &y).unwrap().report().notes.join("\n");
    assert!(notes.contains("disagree") && notes.contains("column_2") && !notes.contains("column_1"), "{notes}");
}

#[test]
fn gradients_that_cannot_be_used_are_refused() {
    let (x, y, derivatives) = sloped(4, 10);
    let gp = with_gradients(Gp::default(), &derivatives);
    for (gp, phrase) in [
        (with_gradients(Gp::new(Kernel::matern12()), &derivatives), "smooth kernel"),
        (gp.clone().with_gradient("column_1", [0.0; 10]), "twice"),
        (Gp::default().with_gradient("column_3", [0.0; 10]), "column_3"),
        (Gp::default().with_gradient("column_1", [0.0; 9]), "each of the 10 rows"),
        (gp.clone().with_solver(Solver::cg()), "Cholesky"),
        (gp.with_transform(Transform::Auto), "transform"),
    ] {
        let message = gp.fit(&x, &y).unwrap_err().to_string();
        assert!(message.contains(phrase), "{message}");
    }
    let (x, y, derivatives) = sloped(5, 5462);
    assert!(with_gradients(Gp::default(), &derivatives).fit(&x, &y).unwrap_err().to_string().contains("16384"));
}

#[test]
fn the_gradient_of_the_std_is_its_finite_difference() {
    let (x, y, derivatives) = sloped(6, 30);
    let queries = sloped(7, 6).0;
    let noisy = &y + 0.3 * normals(&mut generator(0), 30);
    for (gp, y) in [
        (Gp::default(), &noisy),
        (Gp::new("rbf + linear".parse().unwrap()).with_trend(dualgp::Trend::Linear), &noisy),
        (Gp::default().with_solver(Solver::cg().with_tolerance(1e-8)).with_device(dualgp::Device::Reference), &noisy),
        (with_gradients(Gp::new(Kernel::matern32().with_lengthscales([0.3, 40.0])), &derivatives), &y),
    ] {
        let model = gp.fit(&x, y).unwrap();
        let found = model.predict_std_gradient(&queries).unwrap();
        for (k, step) in [array![1e-4, 0.0], array![0.0, 1e-2]].into_iter().enumerate() {
            let std = |x: Array2<f64>| model.predict_exact(&x).unwrap().latent_std;
            let difference = (std(&queries + &step) - std(&queries - &step)) / (2.0 * step[k]);
            assert!(rms(&(&found.column(k) - &difference)) < 0.01 * rms(&difference), "{found} {difference} {model:?}");
        }
    }
}

#[test]
fn sobol_indices_are_ishigamis_within_their_stds() {
    for (rows, bound) in [(300, 0.02), (60, 0.3)] {
        let x = (uniform(&mut generator(0), rows, 3) * 2.0 - 1.0) * PI;
        let y = x.map_axis(Axis(1), |x| x[0].sin() * (1.0 + 0.1 * x[2].powi(4)) + 7.0 * x[1].sin().powi(2));
        let model = Gp::new(Kernel::rbf()).fit(&x, &y).unwrap();
        let found = model.sobol(["column_1", "column_2", "column_3"].map(|name| (name, -PI..=PI))).unwrap();
        for (index, (first, total)) in found.iter().zip([(0.3139, 0.5576), (0.4424, 0.4424), (0.0, 0.2437)]) {
            assert_near(index.first, first, (4.0 * index.first_std).min(bound), "a first order");
            assert_near(index.total, total, (4.0 * index.total_std).min(bound), "a total");
        }
        // With the first input held at zero, the second is all that is left.
        let held = model.sobol([("column_1", 0.0..=0.0)]).unwrap();
        assert!(held.len() == 2 && held[0].first > 1.0 - bound, "{held:?}");
        assert!(model.sobol([("column_1", 1.0..=0.0)]).is_err() && model.sobol([("other", 0.0..=1.0)]).is_err());
    }
}

#[test]
fn auto_finds_the_smooth_kernel_of_a_simulation_and_a_plain_fit_says_that_it_would() {
    let run = |x: &Array2<f64>| x.map_axis(Axis(1), |x| (2.0 * x[0] + x[1] * x[2]).sin() + x[3] * x[3] / (1.0 + x[4]));
    let queries = uniform(&mut generator(1), 300, 5);
    let suggests = |model: &Posterior| model.report().notes.iter().any(|note| note.contains("smoother"));
    for rows in [50, 200] {
        let x = uniform(&mut generator(0), rows, 5);
        let [plain, auto] = [false, true].map(|auto| Gp::default().with_auto(auto).fit(&x, &run(&x)).unwrap());
        let error = |model: &Posterior| rms(&(model.predict_mean(&queries).unwrap() - run(&queries)));
        assert!(error(&auto) < 0.5 * error(&plain) && suggests(&plain) && !suggests(&auto), "{plain:?} {auto:?}");
        // A noise or a kink leaves nothing to say.
        let kinked = x.map_axis(Axis(1), |x| (x[0] - x[1]).abs() + (x[2] - 0.5).abs());
        for y in [run(&x) + 0.1 * normals(&mut generator(2), rows), kinked] {
            assert!(!suggests(&Gp::default().fit(&x, &y).unwrap()));
        }
    }
}
