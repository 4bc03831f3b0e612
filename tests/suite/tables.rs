//! Tables in memory: dates, log scales, categories of any size, and what is said of odd data.

use dualgp::ndarray::{Array1, Array2, Axis, array, s};
use dualgp::{Device, Gp, Kernel, Posterior, Solver, Table, Thompson, Unseen, Update};
use rand::RngExt;

use crate::oracle::*;

/// Rows of a number and a level, with each level present.
struct Shops {
    x: Array1<f64>,
    levels: Vec<usize>,
    y: Array1<f64>,
}

impl Shops {
    fn new(seed: u64, rows: usize, count: usize) -> Self {
        let effects = normals(&mut generator(99), count + 1);
        let generator = &mut generator(seed);
        let x = uniform(generator, rows, 1).remove_axis(Axis(1));
        let levels: Vec<usize> = (0..rows)
            .map(|row| if seed == 0 && row < count { row } else { generator.random_range(0..count) })
            .collect();
        let y = x.mapv(|x| (5.0 * x).sin())
            + 0.1 * normals(generator, rows)
            + Array1::from_iter(levels.iter().map(|&level| effects[level]));
        Self { x, levels, y }
    }

    fn table(&self) -> Table<'_> {
        let names = self.levels.iter().map(|level| format!("shop {level}"));
        Table::new().with_text("shop", names).with_numbers("x", &self.x).with_numbers("y", &self.y)
    }

    /// The number, and one-hot inputs for this many levels.
    fn one_hot(&self, count: usize) -> Array2<f64> {
        Array2::from_shape_fn((self.x.len(), 1 + count), |(row, k)| {
            if k == 0 { self.x[row] } else { f64::from(self.levels[row] == k - 1) }
        })
    }
}

#[test]
fn levels_known_and_new_are_one_hot_inputs_however_they_are_held() {
    for (count, kernel) in [(7, "rbf"), (1001, "matern12"), (1001, "matern52")] {
        let train = Shops::new(0, count + 150, count);
        let mut queries = Shops::new(1, 12, count);
        queries.levels[..2].fill(count);
        let spec = Spec::new(kernel, 1.3, 0.05);
        let (mean, covariance) = spec.posterior(&train.one_hot(count + 1), &train.y, &queries.one_hot(count + 1));
        let devices = [Device::Cpu].into_iter().chain(has_gpu().then_some(Device::Gpu));
        for (device, solver) in devices.flat_map(|device| [(device, Solver::auto()), (device, Solver::block())]) {
            let gp = spec.gp().with_samples(2).with_device(device).with_solver(solver.with_tolerance(1e-5));
            let model = Posterior::from_bytes(&gp.fit_table(&train.table(), "y").unwrap().to_bytes().unwrap()).unwrap();
            assert_eq!(model.inputs(), if count > 1000 { 2 } else { 8 });
            assert!(model.encode(&queries.table()).unwrap_err().to_string().contains(&format!("'shop {count}'")));
            let model = model.with_unseen(Unseen::Prior).with_device(device);
            let found = model.predict(&model.encode(&queries.table()).unwrap()).unwrap();
            assert!(
                rms(&(found.mean - &mean)) < 1e-3 && rms(&(found.latent_std.pow2() - covariance.diag())) < 1e-6,
                "{count} {kernel} {device:?}"
            );
        }
    }
}

#[test]
fn a_new_level_is_as_far_from_each_known_one_as_their_lengthscales_say() {
    let table = Table::new().with_text("c", ["a", "b", "c"]).with_numbers("y", &[1.0, 2.0, 0.0]);
    let gp = |lengthscales: &[f64]| {
        Gp::new(Kernel::rbf().with_lengthscales(lengthscales.to_vec()).with_signal_variance(1.0))
            .with_noise_variance(0.01)
            .with_prior_mean(0.0)
    };
    let model = gp(&[0.5, 2.0, 300.0]).fit_table(&table, "y").unwrap().with_unseen(Unseen::Prior);
    let found = model.predict(&model.encode(&Table::new().with_text("c", ["d"])).unwrap()).unwrap();
    let spread = ((4.0 + 0.25 + 300f64.powi(-2)) / 3.0).powf(-0.5);
    let hot = Array2::<f64>::eye(4);
    let plain = gp(&[0.5, 2.0, 300.0, spread]).fit(&hot.slice(s![..3, ..]), &array![1.0, 2.0, 0.0]).unwrap();
    let expected = plain.predict(&hot.slice(s![3.., ..])).unwrap();
    assert_near(found.mean[0], expected.mean[0], 1e-9, "mean");
    assert_near(found.latent_std[0], expected.latent_std[0], 1e-9, "std");
}

#[test]
fn thousands_of_levels_are_learned_sampled_and_searched() {
    let train = Shops::new(0, 6000, 1200);
    let test = Shops::new(1, 200, 1200);
    let model = Gp::default().fit_table(&train.table(), "y").unwrap();
    assert_eq!(model.input_names().unwrap(), ["x", "shop"]);
    let x = model.encode(&test.table()).unwrap();
    let found = model.predict(&x).unwrap();
    let exact = model.predict_exact(&x.slice(s![..40, ..])).unwrap().latent_std;
    let spread = model.samples().evaluate(&x).unwrap() - found.mean.view().insert_axis(Axis(1));
    assert!(rms(&(&found.mean - &test.y)) < 0.25, "the levels explain a std of 1");
    assert!(rms(&(&found.latent_std.slice(s![..40]) / exact - 1.0)) < 0.05);
    assert_near(rms(&(spread / found.latent_std.insert_axis(Axis(1)))), 1.0, 0.1, "spread");

    let step = array![1e-3, 0.0];
    let slopes = (model.predict_mean(&(&x + &step)).unwrap() - model.predict_mean(&(&x - &step)).unwrap()) / 2e-3;
    let gradient = model.predict_gradient(&x).unwrap();
    assert!(rms(&(slopes - gradient.column(0))) < 0.02 && rms(gradient.column(1)) == 0.0);
    let batch = Thompson::maximize()
        .with_batch_size(3)
        .with_screened_points(100)
        .suggest(&model, [0.0..=1.0, 5.0..=5.0])
        .unwrap();
    assert!(batch.rows().into_iter().all(|row| (row[0] - 0.314).abs() < 0.2 && row[1] == 5.0), "{batch}");
    assert!(Thompson::maximize().suggest(&model, [0.0..=1.0, 0.0..=5.0]).unwrap_err().to_string().contains("hold it"));
    assert!(model.predict(&array![[0.5, 0.5]]).unwrap_err().to_string().contains("number of a level"));
    let grown = model.update_with(&x, &test.y, &Update::new()).unwrap();
    assert!(rms(&(grown.predict_mean(&x).unwrap() - &test.y)) < 0.1);
}

#[test]
fn a_log_scale_takes_and_gives_the_columns_own_unit() {
    let (gp, logs, y) = base();
    let dose = logs.column(0).exp();
    let table = Table::new().with_numbers("dose", &dose).with_numbers("y", &y);
    let model = gp.clone().with_log(["dose"]).fit_table(&table, "y").unwrap();
    let model = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
    let at = array![[0.5f64.exp()]];
    assert_near(model.predict_mean(&at).unwrap()[0], 1.818814, 1e-6, "mean");
    assert_near(model.x()[(2, 0)], dose[2], 1e-12, "x");
    let samples = model.samples();
    let slope = (samples.evaluate(&(&at + 1e-7)).unwrap() - samples.evaluate(&(&at - 1e-7)).unwrap()) / 2e-7;
    assert_near(samples.gradient(&at).unwrap()[(0, 1, 0)], slope[(0, 1)], 1e-5, "gradient");
    let batch = Thompson::maximize().with_batch_size(4).suggest(&model, [1.0..=7.0]).unwrap();
    assert!(batch.iter().all(|dose| (0.4..1.2).contains(&dose.ln())), "{batch}");
    assert!(model.predict(&array![[0.0]]).unwrap_err().to_string().contains("log scale"));
    assert!(gp.with_log(["dose"]).fit(&logs, &y).unwrap_err().to_string().contains("fit_table"));
}

#[test]
fn dates_are_days_in_any_form_and_missing_rows_add_no_level() {
    let (gp, ..) = base();
    let table = Table::new()
        .with_text("day", ["2024-02-28", "2024-02-29T02:00+02:00", "2024-03-05", "2024-03-01", "NA"])
        .with_text("site", ["a", "a", "b", "a", "c"])
        .with_numbers("y", &[1.0, 2.0, -999.0, 0.0, 5.0]);
    let whole = gp.clone().with_missing([-999]).fit_table(&table, "y").unwrap();
    assert!(whole.rows() == 4 && whole.input_names().unwrap() == ["day", "day=(missing)", "site=a", "site=c"]);
    let model = gp.with_missing([-999]).with_drop_missing(true).fit_table(&table, "y").unwrap();
    assert!(model.input_names().unwrap() == ["day", "site=a"] && model.report().notes[0].contains("dropped 2 of 5"));
    let query = Table::new().with_text("Site", ["a"]).with_dates("day", &[19781.5]).with_numbers("other", &[f64::NAN]);
    assert_near(model.predict_mean(&model.encode(&query).unwrap()).unwrap()[0], 1.818814, 1e-6, "noon");
}

#[test]
fn text_that_is_mostly_numbers_or_dates_is_never_a_category() {
    for (cells, phrase) in
        [(["01/02/2024", "02/02/2024", "03/02/2024"], "never guessed"), (["1,234", "2.5", "3.5"], "thousands")]
    {
        let table = Table::new().with_text("x", cells).with_numbers("y", &[1.0, 2.0, 0.0]);
        assert!(Gp::default().fit_table(&table, "y").unwrap_err().to_string().contains(phrase), "{cells:?}");
    }
    let typo = Table::new().with_text("x", ["1.5", "2.5", "2x5"]).with_numbers("y", &[1.0, 2.0, 0.0]);
    let model = Gp::default().fit_table(&typo, "y").unwrap();
    assert!(model.inputs() == 2 && model.report().notes[0].contains("typo, and '2x5'"));
    let ragged = Table::new().with_numbers("x", &[1.0]).with_numbers("y", &[1.0, 2.0]);
    assert!(Gp::default().fit_table(&ragged, "y").unwrap_err().to_string().contains("has 2 rows"));
}

#[test]
fn far_queries_and_values_on_their_bounds_get_one_note() {
    let (x, y) = wavy(0, 200, 2, 0.1);
    let model = Gp::new(Kernel::rbf().with_lengthscale_bounds([5.0..=9.0, 0.0..=f64::INFINITY])).fit(&x, &y).unwrap();
    let notes = &model.report().notes;
    assert!(notes.len() == 1 && notes[0].contains("lengthscale[column_1] ended on its"), "{notes:?}");
    assert!(Gp::default().fit(&x, &y).unwrap().report().notes.is_empty());
    assert_eq!(model.range_note(&array![[1.2, -0.2]]).unwrap(), None);
    assert!(model.range_note(&array![[0.5, 0.5], [0.5, 180.0]]).unwrap().unwrap().contains("'column_2' at 180"));
}

#[test]
fn hyperparameters_have_distinct_names_where_a_column_is_named_as_a_level() {
    let table = Table::new().with_text("g", ["a", "b", "a"]).with_numbers("g=a", &[1.0, 2.0, 4.0]);
    let model = Gp::default().fit_table(&table.with_numbers("y", &[0.1, 0.5, 0.2]), "y").unwrap();
    let names: Vec<String> = model.hyperparameters().into_iter().map(|one| one.name).collect();
    assert_eq!(names[..3], ["lengthscale[g=a]", "lengthscale[g=b]", "lengthscale[g=a]#2"]);
}
