//! The two promises: programs keep compiling, and model files keep opening. Add to this file, and never change what is there.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use dualgp::ndarray::{Array1, Array2, Array3, ArrayView1, array};
use dualgp::{
    Adapter, Check, Device, Error, Gp, Kernel, Posterior, Precision, Prediction, Progress, Report, Result, Samples,
    Screen, Solution, Solver, Stage, Stop, Thompson, Update,
};

use crate::oracle::*;

fn shareable<T: Send + Sync + std::fmt::Debug + 'static>() {}

#[test]
fn every_option_keeps_its_signature() -> Result<()> {
    shareable::<(Gp, Kernel, Solver, Posterior, Samples, Thompson, Screen<usize>, Update)>();
    shareable::<(Error, Prediction, Solution, Report, Progress, Adapter, Check)>();
    let kernels = [
        Kernel::rbf(),
        Kernel::matern12(),
        Kernel::matern32(),
        Kernel::matern52(),
        Kernel::tanimoto(),
        Kernel::minmax(),
    ];
    assert_eq!(kernels.each_ref().map(Kernel::name), KERNELS);
    assert_eq!(Kernel::default(), "matern32".parse()?);
    let kernel = Kernel::rbf().with_lengthscale_bounds([0.1..=1.0]).with_signal_variance_bounds(0.1..=1.0);
    assert_eq!((kernel.lengthscales(), kernel.signal_variance()), (None, None));
    let kernel = kernel.with_lengthscales([2.0]).with_lengthscale(1.0).with_signal_variance(1.0);
    assert_eq!((kernel.lengthscales(), kernel.signal_variance()), (Some(vec![1.0]), Some(1.0)));

    assert_eq!(
        [Solver::auto(), Solver::block(), Solver::sdd(), Solver::cg(), Solver::cholesky()],
        ["auto", "block", "sdd", "cg", "cholesky"].map(|name| name.parse().unwrap())
    );
    assert_eq!(
        [Device::Auto, Device::Gpu, Device::Cpu, Device::Reference],
        ["auto", "gpu", "cpu", "reference"].map(|name| name.parse().unwrap())
    );
    let folder = tempfile::tempdir().unwrap();
    let (_, x, y) = base();
    let solver = Solver::default()
        .with_tolerance(1e-9)
        .with_max_passes(1e4)
        .with_max_time(Duration::from_secs(600))
        .with_best_effort(false)
        .with_precision(Precision::F64);
    let solver = solver
        .with_checkpoint(folder.path().join("solve"))
        .with_batch_size(3)
        .with_step_size(1.0)
        .with_momentum(0.9)
        .with_averaging(0.5)
        .with_steps(5000);
    let gp = Gp::new(kernel)
        .with_noise_variance_bounds(0.0..=1.0)
        .with_noise_variances([0.5; 3])
        .with_noise_variance(0.01)
        .with_prior_mean_bounds(0.0..=1.0)
        .with_prior_mean(0.0);
    let gp = gp
        .with_samples(2)
        .with_refinement(0)
        .with_seed(1)
        .with_solver(solver)
        .with_device(Device::default())
        .with_progress(|progress: &Progress| {
            let Progress { stage, fraction, passes, residual, .. } = progress;
            assert!(
                matches!(stage, Stage::Learning | Stage::Solving | Stage::Evaluating)
                    && (0.0..=1.0).contains(fraction)
                    && *passes >= residual.map_or(0.0, |_| 1.0)
            );
            ControlFlow::Continue(())
        });
    let Report {
        device,
        solver,
        precision,
        stop,
        passes,
        residual,
        tolerance,
        seconds,
        learning_seconds,
        ranks,
        notes,
        ..
    } = gp.fit(&x, &y)?.report().clone();
    assert!(
        device.starts_with("cpu")
            && solver == "sdd"
            && passes > 0.0
            && residual <= tolerance
            && seconds > learning_seconds
            && ranks == 1
            && notes.is_empty()
    );
    assert_eq!((precision.to_string(), stop), ("f64".into(), Stop::Converged));
    assert_eq!(
        [Stop::Converged, Stop::Budget, Stop::Time, Stop::Stalled, Stop::Diverged].map(|stop| stop.to_string()),
        ["converged", "budget", "time", "stalled", "diverged"]
    );
    Ok(())
}

#[test]
fn every_result_keeps_its_signature() -> Result<()> {
    let (gp, x, y) = base();
    let folder = tempfile::tempdir().unwrap();
    let Solution { weights, report, .. } = gp.solve_from(&x, &x, &gp.solve(&x, &x)?.weights)?;
    assert!(report.converged() && rms(&(gp.product(&x, &x, &weights)? + 0.01 * weights - &x)) < 1e-5);

    let model =
        gp.fit(&x.mapv(|x| x as u8), &y)?.with_input_names(["x"]).with_target_name("y").with_metadata("unit", "m");
    model.save(folder.path().join("model"))?;
    let model = Posterior::from_bytes(&Posterior::load(folder.path().join("model"))?.to_bytes()?)?;
    let model = model.with_device(Device::Cpu).with_solver(Solver::auto()).with_progress(|_| ControlFlow::Continue(()));
    assert_eq!(
        (model.input_names(), model.target_name(), model.metadata("unit")),
        (Some(&["x".to_owned()][..]), Some("y"), Some("m"))
    );
    let data: (usize, usize, Array2<f64>, ArrayView1<'_, f64>, Option<&[f64]>) =
        (model.rows(), model.inputs(), model.x(), model.y(), model.noise_variances());
    assert_eq!(data, (3, 1, x.clone(), y.view(), None));
    assert_eq!(
        (
            model.kernel().name(),
            model.lengthscales(),
            model.signal_variance(),
            model.noise_variance(),
            model.prior_mean()
        ),
        ("rbf", &[1.0][..], 1.0, 0.01, 0.0)
    );

    let Prediction { mean, latent_std, observed_std, .. } = model.predict(&x)?;
    let others: (Array1<f64>, Prediction, Array2<f64>, Array2<f64>) =
        (model.predict_mean(&x)?, model.predict_exact(&x)?, model.predict_gradient(&x)?, model.predict_covariance(&x)?);
    assert!(
        mean == others.0
            && latent_std == others.1.latent_std
            && others.2.dim() == (3, 1)
            && others.3[(0, 0)] < observed_std[0].powi(2)
    );
    let samples: Samples = model.draw_samples(2, 0)?;
    let values: (Array2<f64>, Array3<f64>) = (samples.evaluate(&x)?, samples.gradient(&x)?);
    assert_eq!(
        (model.samples().len(), samples.is_empty(), values.0.dim(), values.1.dim()),
        (4, false, (3, 2), (3, 2, 1))
    );
    assert_eq!(
        model
            .update(&x, &y)?
            .update_with(&x, &y, &Update::new().with_noise_variances([1.0; 3]).with_relearn(true))?
            .rows(),
        9
    );

    let thompson = Thompson::minimize()
        .with_batch_size(1)
        .with_seed(1)
        .with_pending(&array![[4.0]])
        .with_screened_points(9)
        .with_starts(1);
    let mut screen: Screen<&str> = Thompson::maximize().screen(&model)?;
    screen.push(&array![[0.5]], |_| "only")?;
    assert_eq!(
        (thompson.suggest(&model, [3.0..=3.0])?, thompson.choose(&model, &array![[4.0], [5.0]])?, screen.finish()?),
        (array![[3.0]], vec![1], vec!["only"])
    );

    assert!(Device::adapters().iter().any(|Adapter { device, name, supports_f64, .. }| *device == Device::Cpu
        && name.starts_with("cpu")
        && *supports_f64));
    type Each = fn(Check);
    let _: fn(Device, Each) -> Result<()> = Device::check;
    let _: fn(Device, bool, Each) -> Result<()> = Device::measure;
    let _ = |Check { name, value, unit, limit, .. }| -> (String, f64, &str, Option<f64>) { (name, value, unit, limit) };
    let code = |error| match error {
        Error::InvalidInput(text)
        | Error::TooLarge(text)
        | Error::Device(text)
        | Error::InvalidFile { reason: text, path: _, .. } => text,
        Error::Io { source, path: _, .. } => format!("{:?}", source.kind()),
        Error::NotConverged(report) => report.solver,
        Error::Cancelled => "cancelled".into(),
        _ => "a later kind".into(),
    };
    assert_eq!(code(Posterior::load(folder.path().join("absent")).unwrap_err()), "NotFound");
    Ok(())
}

#[cfg(feature = "mpi")]
fn _distributed(gp: &Gp, x: &Array2<f64>, y: &Array1<f64>) -> Result<(Posterior, usize, usize)> {
    let cluster = dualgp::Cluster::join();
    cluster.agree(Ok((gp.fit_distributed(&cluster, x, y)?, cluster.rank(), cluster.ranks())))
}

#[test]
fn tables_keep_their_signatures() -> Result<()> {
    let values = vec![1.0, 2.0];
    let table: dualgp::Table<'_> = dualgp::Table::new()
        .with_numbers("x", &values)
        .with_dates(String::from("t"), Array1::from(vec![0.0, 1.0]))
        .with_text("c", ["a", "b"])
        .with_numbers("y", &values[..]);
    let gp = Gp::default().with_categorical(["c"]).with_log(["x"]).with_missing([-999.0]).with_drop_missing(true);
    let model: Posterior = gp.fit_table(&table, "y")?.with_unseen("prior".parse::<dualgp::Unseen>()?);
    let x: Array2<f64> = model.encode(&table)?;
    assert_eq!((x.dim(), model.range_note(&x)?), ((2, 4), None::<String>));
    Ok(())
}

#[test]
fn composite_kernels_keep_their_signatures() -> Result<()> {
    use dualgp::{Trend, Validation};

    shareable::<(Trend, Validation)>();
    let season = Kernel::periodic().with_period_bounds(1.0..=2.0).with_period(3.0).with_columns(["column_1"]);
    let kernel =
        season * Kernel::rq().with_shape_bounds(1.0..=2.0).with_shape(1.0) + Kernel::linear() + Kernel::categorical();
    assert_eq!(kernel.to_string(), "periodic(column_1, period=3) * rq(shape=1) + linear + categorical");
    assert_eq!((Kernel::auto(), Trend::Quadratic), ("auto".parse()?, "quadratic".parse()?));
    let (_, x, y) = base();
    let model = Gp::new(kernel).with_trend(Trend::Linear).with_samples(0).fit(&x, &y)?;
    let parts: (Array2<f64>, Array1<f64>) = (model.predict_components(&x)?, model.predict_trend(&x)?);
    let [Validation { mean, observed_std, .. }, Validation { error, .. }] = [model.validate()?, model.validate()?];
    assert_eq!((parts.0.dim(), parts.1.len(), mean.len(), observed_std.len(), error), ((3, 3), 3, 3, 3, 0.0));
    assert_eq!((model.trend(), model.sphere()), (Some(Trend::Linear), None::<[&str; 2]>));
    assert!(model.validate_folds(1, 0).is_err() && Gp::default().with_sphere("a", "b").fit(&x, &y).is_err());
    let Report { log_marginal_likelihood, log_marginal_likelihood_is_exact, .. } = *model.report();
    assert!(log_marginal_likelihood.is_some_and(f64::is_finite) && log_marginal_likelihood_is_exact == Some(true));
    assert_ne!(Stage::Searching, Stage::Learning);
    Ok(())
}

#[test]
fn targets_keep_their_signatures() -> Result<()> {
    use dualgp::{Likelihood, Noise, Posteriors, Transform};

    shareable::<(Likelihood, Noise, Transform, Posteriors)>();
    let likelihoods = [Likelihood::Gaussian, Likelihood::StudentT, Likelihood::Bernoulli, Likelihood::Poisson];
    assert_eq!(likelihoods.map(|likelihood| likelihood.to_string()), ["gaussian", "student-t", "bernoulli", "poisson"]);
    let transforms = [Transform::Log, Transform::Logit, Transform::Power, Transform::Auto];
    assert_eq!(transforms, ["log", "logit", "power", "auto"].map(|name| name.parse().unwrap()));
    assert_eq!((Noise::Varying, Solver::tree()), ("varying".parse()?, "tree".parse()?));
    let (gp, x, y) = base();
    let counts = Gp::default().with_likelihood(Likelihood::Poisson).with_exposures([1.0; 3]).fit(&x, &y)?;
    let facts: (Likelihood, Option<Transform>, Noise, Option<&[f64]>, Vec<usize>) =
        (counts.likelihood(), counts.transform(), counts.noise(), counts.exposures(), counts.outliers());
    assert_eq!(facts, (Likelihood::Poisson, None, Noise::Constant, Some(&[1.0; 3][..]), vec![]));
    let found = counts.predict(&x)?.with_exposures(&[2.0; 3])?;
    let parts: (Array1<f64>, Array1<f64>, Posterior) = (found.quantile(0.5)?, found.log_density(&y)?, counts.latent());
    assert_eq!((parts.0.len(), parts.1.len(), parts.2.rows()), (3, 3, 3));
    let both = dualgp::ndarray::stack![dualgp::ndarray::Axis(1), y, y] + 1.0;
    let gp = gp.with_transform(Transform::Log).with_noise(Noise::Constant).with_separate_targets(true);
    let models = Posteriors::from_bytes(&gp.fit_targets(&x, &both)?.to_bytes()?)?;
    let models = models.map(|model| model.with_device(Device::Cpu)).update_with(&x, &both, &Update::new())?;
    let all: (&[Posterior], &Posterior, Vec<Prediction>) =
        (models.targets(), models.target("y2")?, models.predict(&x)?);
    assert_eq!((all.0.len(), all.1.rows(), all.2.len()), (2, 6, 2));
    Ok(())
}

#[test]
fn campaigns_keep_their_signatures() -> Result<()> {
    use dualgp::{Campaign, Experiment, Predicted, Table};

    shareable::<(Campaign, Experiment, Predicted)>();
    let candidates = Table::new().with_text("x", ["1", "2", "3", "4", "5", "6"]);
    let campaign = Campaign::among("outcomes.y.goal = 'maximize'", &candidates)?;
    let mut campaign = campaign.with_seed(1).with_device(Device::Cpu).with_progress(|_| ControlFlow::Continue(()));
    for experiment in campaign.ask(6)? {
        campaign.tell(&experiment.to_table().with_text("y", experiment.text("x")))?;
    }
    let all: [Vec<Experiment>; 3] = [campaign.best()?, campaign.best_predicted()?, campaign.results()];
    let Some(Predicted { mean, low, high, .. }) = all[1][0].predicted("y") else { panic!("no prediction") };
    assert!(low < mean && mean < high && all[0][0].number("y") == Some(6.0) && all[2].len() == 6);
    assert!(campaign.warnings().is_empty() && Campaign::new("").is_err());
    Ok(())
}

#[test]
fn auto_and_the_check_keep_their_signatures() -> Result<()> {
    use dualgp::{Hyperparameter, Likelihood, ValidationScores};

    shareable::<(Hyperparameter, ValidationScores)>();
    let (x, y) = wavy(0, 40, 2, 0.1);
    let gp = Gp::new(Kernel::rbf().with_shared_lengthscale()).with_auto(true).with_refine_likelihood(true);
    let gp = gp.with_noise_variances([0.01; 40]).with_extra_noise_variance_bounds(0.0..=1.0);
    let model = gp.with_extra_noise_variance(0.02).fit(&x, &y)?;
    assert_eq!((model.extra_noise_variance(), model.dispersion()), (Some(0.02), None::<f64>));
    let Report { validation, log_marginal_likelihood_error, .. } = *model.report();
    let Some(ValidationScores { rows, rmse, nll, coverage95, baseline_rmse, baseline_nll, .. }) = validation else {
        panic!("no scores")
    };
    assert!(rows == 40 && rmse < baseline_rmse && nll < baseline_nll && coverage95 > Some(0.9));
    let Hyperparameter { name, value, std, .. } = model.hyperparameters().remove(0);
    assert!(name.contains("lengthscale") && std < Some(value) && log_marginal_likelihood_error == Some(0.0));
    assert_eq!(Likelihood::NegativeBinomial, "negative-binomial".parse()?);
    Ok(())
}

#[test]
fn weights_classes_and_importances_keep_their_signatures() -> Result<()> {
    let table = dualgp::Table::new().with_numbers("x", &[0.0, 1.0, 2.0]).with_text("kind", ["b", "a", "c"]);
    let gp = Gp::new(Kernel::tabular()).with_weights([1.0, 2.0, 1.0]);
    assert!(gp.fit_table(&table, "kind").unwrap_err().to_string().contains("fit_table_targets"));
    let models = gp.fit_table_targets(&table, ["kind"])?;
    let first = &models.targets()[0];
    let facts: (Option<Vec<String>>, Option<&[f64]>) = (first.classes(), first.weights());
    assert_eq!(facts, (Some(["a", "b", "c"].map(String::from).into()), Some(&[1.0, 2.0, 1.0][..])));
    let found: Array2<f64> = models.predict_probabilities(&first.encode(&table)?)?;
    let importances: [Vec<(String, f64)>; 2] = [models.explain()?, first.explain()?];
    assert_eq!((found.dim(), &importances[0][0]), ((3, 3), &("x".into(), 1.0)));
    assert_eq!(first.update_with(&first.x(), &first.y(), &Update::new().with_weights([1.0; 3]))?.rows(), 6);
    Ok(())
}

#[test]
fn series_keep_their_signatures() -> Result<()> {
    use dualgp::{Backtest, Evaluation, Forecast, Forecaster, LogLikelihood, SeriesForecast, Table};

    shareable::<(Backtest, Evaluation, Forecast, Forecaster, LogLikelihood, SeriesForecast)>();
    let (days, values) = (Array1::range(0.0, 12.0, 1.0), Array1::range(0.0, 12.0, 1.0).sin());
    let inputs = Table::new().with_dates("t", days.view());
    let kernel = Kernel::sho().with_quality_bounds(1.0..=9.0).with_quality(2.0) + Kernel::walk();
    let gp = Gp::new(kernel).with_time_zone("Asia/Tokyo").with_solver(Solver::state_space());
    let function = LogLikelihood::of_table(&gp, &inputs)?;
    let at = vec![1.0; function.names().len()];
    let Evaluation { value, is_exact, gradient, y_gradient, .. } = function.with_gradient(&at, &values)?;
    assert!(is_exact && (value - function.evaluate(&at, &values)?.value).abs() < 1e-9);
    assert_eq!((gradient.len(), y_gradient.len()), (5, 12));

    let table = inputs.with_numbers("y", values.view()).with_text("shop", ["a"; 12]);
    let forecaster =
        Forecaster::new("t", "y", 2).with_series(["shop"]).with_features(Vec::<String>::new()).with_time_zone("UTC");
    let Forecast { series, failures, warnings: _, notes, .. } =
        forecaster.with_backtest(1).with_progress(|_| ControlFlow::Continue(())).forecast(&table)?;
    let SeriesForecast { key, last_row, times, labels, mean, observed_std, backtest, .. } = &series[0];
    assert!(failures.is_empty() && !notes.is_empty() && series[0].quantile(0.9)?[0] > mean[0] + observed_std[0]);
    assert_eq!((&*key[0], *last_row, times[0], &*labels[0]), ("a", 11, 12.0, "1970-01-13T00:00:00Z"));
    assert_eq!(backtest.as_ref().map(|scores| scores.all()[1]), Some(("rows", 2.0)));
    Ok(())
}

#[test]
fn maps_keep_their_signatures() -> Result<()> {
    use dualgp::{Averages, Hyperparameter, Trend, Validation};

    shareable::<Averages>();
    assert_eq!(Solver::kronecker(), "kronecker".parse()?);
    let (x, y) = wavy(0, 20, 2, 0.1);
    let gp = Gp::new(Kernel::rbf().with_angle_bounds(0.0..=9.0).with_angle(5.0)).with_trend(Trend::Linear);
    let model = gp.with_trend_columns(["column_2"]).with_group((0..20).map(|row| row % 2)).fit(&x, &y)?;
    let groups: Vec<usize> = model.groups("group")?;
    let Validation { mean, .. } = model.validate_groups(&groups, Some(2), 0)?;
    let [Averages { mean: averages, .. }, Averages { latent_std, latent_std_error, .. }] =
        [model.predict_average_by(&x, &groups)?, model.predict_block(&x, &[0.1, 0.0])?];
    assert_eq!((mean.len(), averages.len(), latent_std.len(), latent_std_error), (20, 2, 20, 0.0));
    let found: (Vec<Hyperparameter>, Array1<f64>, Array2<f64>) =
        (model.trend_coefficients(), model.predict(&x)?.exceedance(0.0)?, model.samples().observed(&x, 0)?);
    assert_eq!((found.0.len(), found.1.len(), found.2.dim()), (2, 20, (20, 64)));
    assert_eq!(model.update_with(&x, &y, &Update::new().with_group(["new"; 20]))?.groups("group")?[20], 2);
    Ok(())
}

/// Each fixture's expected values are mean, latent std and the samples, for each query.
#[test]
fn models_of_every_format_predict_what_they_did() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let expected: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert!(expected.as_object().unwrap().len() >= 9);
    for (file, entry) in expected.as_object().unwrap() {
        let [queries, values] = ["queries", "values"].map(|key| {
            let rows: Vec<Vec<f64>> = serde_json::from_value(entry[key].clone()).unwrap();
            Array2::from_shape_vec((rows.len(), rows[0].len()), rows.concat()).unwrap()
        });
        let model = match entry["target"].as_str() {
            Some(name) => dualgp::Posteriors::load(folder.join(file)).unwrap().target(name).unwrap().clone(),
            None => Posterior::load(folder.join(file)).unwrap(),
        };
        let prediction = model.predict(&queries).unwrap();
        if let Ok(observed) = serde_json::from_value::<Vec<f64>>(entry["observed_std"].clone()) {
            assert!(rms(&(Array1::from(observed) - &prediction.observed_std)) < 1e-4, "{file}");
        }
        let mut found = dualgp::ndarray::stack![dualgp::ndarray::Axis(1), prediction.mean, prediction.latent_std];
        found.append(dualgp::ndarray::Axis(1), model.samples().evaluate(&queries).unwrap().view()).unwrap();
        assert!(rms(&(found - values)) < 1e-4, "{file}");
    }
}
