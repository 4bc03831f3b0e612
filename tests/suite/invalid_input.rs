//! Bad input gets an error that names the cause.

use dualgp::ndarray::{Array1, Array2, array};
use dualgp::{Error, Gp, Kernel, Posterior, Result, Solver, Thompson, Update};

use crate::oracle::*;

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "'{message}' does not mention '{cause}'");
}

#[test]
fn bad_data_is_named() {
    let (gp, x, y) = base();
    refused(gp.fit(&array![[0.0], [f64::NAN], [2.0]], &y), "x is NaN at row 1");
    refused(gp.fit(&x, &array![1.0, 2.0, f64::INFINITY]), "y is inf at row 2");
    refused(gp.fit(&x, &array![1.0]), "3 rows and y has 1");
    refused(gp.fit(&Array2::<f64>::zeros((0, 1)), &array![]), "no rows");
    refused(gp.fit(&Array2::<f64>::zeros((3, 0)), &y), "no columns");
    refused(Gp::default().fit(&x, &(&y * 1e300)), "rescale");
    refused(gp.fit(&(&x * 1e200), &y), "lengthscales");
    refused(gp.clone().with_noise_variance(0.0).fit(&array![[0.0], [1.0], [0.0]], &y), "rows 0 and 2");
    refused(Gp::default().with_noise_variance(0.0).fit(&array![[0.0], [1.0], [0.0]], &y), "zero noise");
    for bad in [-1.0, 0.5, 70_000.0] {
        refused(Gp::new(Kernel::minmax()).fit(&array![[1.0], [bad], [2.0]], &y), "whole counts");
    }
}

#[test]
fn bad_options_are_named() {
    let (gp, x, y) = base();
    for bad in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        refused(Gp::new(Kernel::rbf().with_lengthscale(bad)).fit(&x, &y), "lengthscale must be");
        refused(Gp::new(Kernel::rbf().with_signal_variance(bad)).fit(&x, &y), "signal variance must be");
        refused(gp.clone().with_noise_variance(bad - 1.0).fit(&x, &y), "noise variance must be");
        refused(gp.clone().with_noise_variances([1.0, 1.0, bad - 1.0]).fit(&x, &y), "at row 2");
        refused(gp.clone().with_solver(Solver::cg().with_tolerance(bad)).fit(&x, &y), "tolerance");
    }
    refused(Gp::new(Kernel::rbf().with_lengthscales([1.0, 2.0])).fit(&x, &y), "2 lengthscales were given for 1");
    refused(Gp::new(Kernel::minmax().with_lengthscale(1.0)).fit(&x, &y), "no lengthscale");
    refused(gp.clone().with_noise_variance_bounds(2.0..=1.0).fit(&x, &y), "reversed");
    refused(gp.clone().with_noise_variances([1.0]).fit(&x, &y), "1 noise variances for 3 rows");
    refused(gp.clone().with_solver(Solver::block().with_momentum(0.5)).fit(&x, &y), "settings of sdd");
    refused(Gp::default().solve(&x, &x), "give the kernel its lengthscale");
    refused("matern".parse::<Kernel>(), "matern32");
}

#[test]
fn bad_requests_to_a_model_are_named() {
    let (gp, x, y) = base();
    let model = gp.with_noise_variances([0.1; 3]).fit(&x, &y).unwrap();
    refused(model.predict(&array![[0.0, 1.0]]), "2 columns, and the model has 1");
    refused(model.samples().evaluate(&array![[f64::NAN]]), "NaN");
    refused(model.update(&x, &y), "own noise variances");
    refused(model.update_with(&x, &y, &Update::new().with_noise_variances([0.1])), "1 noise variances for 3 rows");
    refused(model.clone().with_input_names(["a", "b"]).to_bytes(), "2 names");
    refused(Thompson::maximize().suggest(&model, [1.0..=0.0]), "reversed");
    refused(Thompson::maximize().suggest(&model, []), "0 bounds for 1 inputs");
    refused(Thompson::maximize().suggest(&model, [0.0..=f64::INFINITY]), "finite");
    refused(Thompson::maximize().with_batch_size(0).choose(&model, &x), "at least 1");
    refused(Gp::new(Kernel::minmax()).fit(&x, &y).unwrap().predict_gradient(&x), "no gradient");
    refused(Posterior::load("no such file"), "no such file");
    assert!(model.predict(&Array2::<f64>::zeros((0, 1))).unwrap().mean.is_empty());
}

#[test]
fn a_job_past_a_limit_is_refused_with_the_figure() {
    let (gp, x, y) = base();
    let many = Array2::from_shape_fn((1_000_000, 1), |(i, _)| i as f64);
    let error = Gp::default().with_solver(Solver::cholesky()).fit(&many, &Array1::zeros(1_000_000)).unwrap_err();
    assert!(
        matches!(&error, Error::TooLarge(message) if message.contains("GB") && message.contains("block solver")),
        "{error}"
    );
    refused(gp.clone().with_samples(usize::MAX).fit(&x, &y), "limit of 65000");
    refused(gp.fit(&Array2::<f64>::zeros((3, 16_385)), &y), "limit of 16384");
    let model = gp.fit(&x, &y).unwrap();
    refused(Thompson::maximize().with_batch_size(usize::MAX).choose(&model, &x), "limit of 16384");
    refused(model.predict_covariance(&many), "limit of 16384");
}
