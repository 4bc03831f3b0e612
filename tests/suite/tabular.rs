//! The kernel for tables, and the importance of inputs.

use dualgp::ndarray::{Array1, Array2, Axis, array, s};
use dualgp::{Gp, Kernel, Likelihood, Posterior, Solver, Table, Trend, Update};
use rand::RngExt;

use crate::oracle::*;

/// Five numbers and two categories. The function has a step, a ridge along a sum, and a long-tailed input.
struct Messy {
    x: Array2<f64>,
    levels: Vec<[usize; 2]>,
    f: Array1<f64>,
    y: Array1<f64>,
}

impl Messy {
    fn new(seed: u64, rows: usize) -> Self {
        let generator = &mut generator(seed);
        let u = uniform(generator, rows, 5);
        let levels = Vec::from_iter((0..rows).map(|_| [2, 6].map(|count| generator.random_range(0..count))));
        let f = Array1::from_shape_fn(rows, |i| {
            let [pair, level] = levels[i].map(|level| level as f64);
            2.0 * f64::from(u[(i, 0)] > 0.5)
                + (6.0 * (u[(i, 1)] + u[(i, 2)])).sin()
                + 2.0 * pair * u[(i, 3)]
                + (2.0 * level).cos()
        });
        let mut x = u;
        x.column_mut(3).mapv_inplace(|u| (8.0 * u).exp());
        Self { y: &f + 0.3 * normals(generator, rows), x, levels, f }
    }

    fn table(&self) -> Table<'_> {
        let names = |k: usize| self.levels.iter().map(move |levels| format!("level {}", levels[k]));
        let numbers = ["step", "a", "b", "tail", "idle"].into_iter().zip(self.x.columns());
        let table = numbers.fold(Table::new(), |table, (name, values)| table.with_numbers(name, values));
        table.with_text("pair", names(0)).with_text("group", names(1)).with_numbers("y", &self.y)
    }

    fn error(&self, model: &Posterior) -> f64 {
        rms(&(model.latent().predict_mean(&model.encode(&self.table()).unwrap()).unwrap() - &self.f))
    }
}

#[test]
fn a_warp_and_a_direction_are_those_of_the_formula_on_every_solver_and_device() {
    // Three evenly spaced values are all knots, and two values lie at ±1.
    let x = Array2::from_shape_fn((6, 2), |(i, k)| if k == 0 { (i % 3) as f64 } else { 10.0 * (i / 3) as f64 });
    let y = array![0.3, 1.0, -0.4, 0.8, 2.0, 0.1];
    let queries = array![[0.5, 0.0], [1.5, 5.0], [2.5, 10.0], [9.0, 10.0], [-7.0, 0.0]];
    // The rows and the distinct values, with the two ends counted once more among the rows, give h its steps.
    let rise = 0.5 * (1.0 / (2f64 / 3.0).sqrt() + 12f64.sqrt() * 0.5 * (2.5 / 8.0 + 1.0 / 3.0));
    let mapped = |x: &Array2<f64>| {
        Array2::from_shape_fn((x.nrows(), 3), |(i, k)| {
            let first = rise * (0.5 * x[(i, 0)].clamp(-1.0, 1.0) + 2.0 * (x[(i, 0)] - 1.0).clamp(0.0, 2.0));
            let second = 0.2 * x[(i, 1)];
            [first, second, 3.0 / 2f64.sqrt() * (0.4 * first - 0.7 * second)][k]
        })
    };
    let spec = Spec::new("matern32", 2.0, 0.05);
    let (mean, covariance) = spec.posterior(&mapped(&x), &y, &mapped(&queries));
    let text = "matern32(lengthscale=2, variance=1.7, warp=[0.5, 2], directions=1, loadings=[0.4, -0.7])";
    let kernel: Kernel = text.parse().unwrap();
    assert_eq!(kernel.to_string(), text);
    for (label, gp) in everywhere(&Gp::new(kernel).with_noise_variance(0.05).with_prior_mean(0.0).with_samples(2)) {
        let found = gp.fit(&x, &y).unwrap().predict(&queries).unwrap();
        assert!(
            rms(&(found.mean - &mean)) < 1e-4 && rms(&(found.latent_std.pow2() - covariance.diag())) < 1e-5,
            "{label}"
        );
    }
}

#[test]
fn auto_finds_what_the_default_kernel_cannot_and_the_model_does_all_that_others_do() {
    let (train, test) = (Messy::new(0, 900), Messy::new(1, 1000));
    let plain = Gp::default().fit_table(&train.table(), "y").unwrap();
    let model = Gp::default().with_auto(true).with_samples(256).fit_table(&train.table(), "y").unwrap();
    assert!(model.report().notes.iter().any(|note| note.contains("tabular")), "{:?}", model.report().notes);
    assert!(test.error(&model) < 0.6 * test.error(&plain), "{} for {}", test.error(&model), test.error(&plain));
    let x = model.encode(&test.table()).unwrap();
    assert_near(model.evaluate(&x, &test.y).unwrap().get("coverage95").unwrap(), 0.95, 0.03, "coverage");

    let model = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap().latent();
    let some = x.slice(s![..100, ..]);
    let found = model.predict(&some).unwrap();
    let spread = model.samples().evaluate(&some).unwrap() - found.mean.view().insert_axis(Axis(1));
    assert_near(rms(&(spread / found.latent_std.view().insert_axis(Axis(1)))), 1.0, 0.1, "the samples' spread");
    let gradient = model.predict_gradient(&some).unwrap();
    for k in 0..3 {
        let step = Array1::from_shape_fn(x.ncols(), |at| 1e-6 * f64::from(at == k));
        let slopes =
            (model.predict_mean(&(&some + &step)).unwrap() - model.predict_mean(&(&some - &step)).unwrap()) / 2e-6;
        assert!(rms(&(slopes - gradient.column(k))) < 1e-3, "input {k}");
    }
    let importances = model.explain().unwrap();
    assert_near(importances.iter().map(|pair| pair.1).sum(), 1.0, 1e-12, "the sum");
    assert!(importances[0].1 > 0.2 && importances[4].0 == "idle" && importances[4].1 < 0.01, "{importances:?}");
}

#[test]
fn a_learned_kernel_can_be_pasted_back_updated_and_solved_by_blocks() {
    let (train, test) = (Messy::new(2, 300), Messy::new(3, 300));
    let model = Gp::new(Kernel::tabular()).fit_table(&train.table(), "y").unwrap();
    let pasted = Gp::new(model.kernel().to_string().parse().unwrap()).with_solver(Solver::block().with_tolerance(1e-6));
    let pasted = pasted.with_noise_variance(model.noise_variance()).with_prior_mean(model.prior_mean());
    let x = model.encode(&test.table()).unwrap();
    let again = pasted.fit_table(&train.table(), "y").unwrap();
    assert!(rms(&(again.predict_mean(&x).unwrap() - model.predict_mean(&x).unwrap())) < 1e-3);
    let unseen = Messy::new(4, 500);
    for relearn in [false, true] {
        let grown = model.update_with(&x, &test.y, &Update::new().with_relearn(relearn)).unwrap();
        assert!(unseen.error(&grown) < unseen.error(&model) && (grown.kernel() == model.kernel()) != relearn);
    }
}

#[test]
fn classes_and_counts_gain_from_it_too() {
    let (mut train, mut test) = (Messy::new(5, 700), Messy::new(6, 500));
    test.f -= 1.5;
    let generator = &mut generator(7);
    for likelihood in [Likelihood::Bernoulli, Likelihood::Poisson] {
        train.y = (&train.f - 1.5).mapv(|f| match likelihood {
            Likelihood::Bernoulli => f64::from(generator.random_bool(1.0 / (1.0 + (-f).exp()))),
            _ => generator.sample(rand_distr::Poisson::new(f.exp()).unwrap()),
        });
        let [plain, tabular] = [Kernel::default(), Kernel::tabular()].map(|kernel| {
            test.error(&Gp::new(kernel).with_likelihood(likelihood).fit_table(&train.table(), "y").unwrap())
        });
        assert!(tabular < plain, "{likelihood}: {tabular} for {plain}");
    }
}

#[test]
fn a_category_of_noise_does_no_harm_under_auto_and_is_warned_of_without() {
    let generator = &mut generator(8);
    let x = uniform(generator, 1200, 2);
    let y = x.column(0).to_owned() + 0.3 * normals(generator, 1200);
    for (rows, levels) in [(200, 100_000), (200, 60), (60, 30)] {
        let towns = Vec::from_iter((0..1200).map(|_| format!("town {}", generator.random_range(0..levels))));
        let table = |rows: std::ops::Range<usize>| {
            let table =
                Table::new().with_text("town", &towns[rows.clone()]).with_numbers("y", y.slice(s![rows.clone()]));
            table.with_numbers("a", x.slice(s![rows.clone(), 0])).with_numbers("b", x.slice(s![rows, 1]))
        };
        let model = Gp::default().with_auto(true).fit_table(&table(0..rows), "y").unwrap();
        let scores = model.evaluate(&model.encode(&table(200..1200)).unwrap(), &y.slice(s![200..])).unwrap();
        assert!(scores.get("rmse") < Some(0.35) && scores.get("coverage95") > Some(0.9), "{levels}: {scores:?}");
        let plain = Gp::default().fit_table(&table(0..rows.min(100)), "y").unwrap();
        assert!(plain.report().notes.iter().any(|note| note.contains("fits noise")), "{levels}");
    }
}

#[test]
fn a_timestamp_gets_its_day() {
    let generator = &mut generator(9);
    let x = uniform(generator, 900, 4);
    let days = 19_000.0 + 60.0 * &x.column(0);
    let f = days.mapv(|days| (std::f64::consts::TAU * days).sin()) * (1.0 + &x.column(1));
    let y = &f + 0.3 * normals(generator, 900);
    let table = (1..4).fold(Table::new(), |table, k| table.with_numbers(format!("x{k}"), x.column(k)));
    let table = table.with_dates("t", &days).with_numbers("y", &y);
    let model = Gp::default().with_auto(true).fit_table(&table, "y").unwrap();
    let error = rms(&(model.predict_mean(&model.encode(&table).unwrap()).unwrap() - f));
    assert!(error < 0.12 && model.kernel().to_string().contains("periodic(t, period=1,"), "{error}");
}

#[test]
fn a_smooth_function_without_noise_keeps_a_smooth_kernel() {
    let x = uniform(&mut generator(0), 400, 4);
    let y = x.map_axis(Axis(1), |x| (2.0 * x[0] + x[1] * x[2]).sin() + x[3] * x[0]);
    for gp in [Gp::default().with_auto(true), Gp::new(Kernel::auto())] {
        let model = gp.fit(&x.slice(s![..200, ..]), &y.slice(s![..200])).unwrap();
        assert!(rms(&(model.predict_mean(&x).unwrap() - &y)) < 1e-3, "{}", model.kernel());
    }
}

#[test]
fn odd_rows_fit_and_wrong_kernels_are_refused() {
    let x = Array2::from_shape_fn((5, 4), |(i, k)| [i as f64, 7.0, 1e12 + (i % 2) as f64, (i * i) as f64 * 1e-9][k]);
    let y = array![1.0, 2.0, 2.5, 2.7, 2.8];
    for gp in [Gp::new(Kernel::tabular()), Gp::new(Kernel::tabular()).with_trend(Trend::Constant)] {
        let found = gp.fit(&x, &y).unwrap().predict(&(&x * 1e6)).unwrap();
        assert!(found.mean.iter().all(|mean| (-2.0..6.0).contains(mean)) && found.latent_std.sum().is_finite());
    }
    for (text, phrase) in [
        ("tabular(variance=1)", "columns alone"),
        ("rbf(warp=shared)", "earlier leaf"),
        ("rbf(directions=2)", "warp=auto"),
        ("rbf(warp=[1, 2])", "these rows need"),
        ("rbf(warp=[0])", "positive"),
        ("tabular * periodic(column_1)", "give each one"),
    ] {
        let message = text.parse().and_then(|kernel| Gp::new(kernel).fit(&x, &y)).unwrap_err().to_string();
        assert!(message.contains(phrase), "{text}: {message}");
    }
}

#[test]
fn importances_are_the_shares_of_sobols_total_indices() {
    let x = uniform(&mut generator(0), 500, 3) - 0.5;
    let y = x.map_axis(Axis(1), |x| x[0] + 6.0 * x[0] * x[1]);
    // The two terms have the variances 1/12 and 36/144.
    let found = Gp::new(Kernel::rbf()).fit(&x, &y).unwrap().explain().unwrap();
    for ((name, importance), expected) in found.into_iter().zip([4.0 / 7.0, 3.0 / 7.0, 0.0]) {
        assert_near(importance, expected, 0.04, &name);
    }
}
