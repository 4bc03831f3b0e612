//! A solve is right, or it says that it is not.

use std::ops::ControlFlow;
use std::time::Duration;

use dualgp::ndarray::{Array2, Axis, array};
use dualgp::{Device, Error, Gp, Kernel, Precision, Solver, Stop};

use crate::oracle::*;

#[test]
fn an_exhausted_budget_is_reported_with_the_true_residual() {
    let spec = Spec::new("matern32", 0.5, 1e-4);
    let (x, y) = wavy(0, 300, 3, 0.01);
    let b = y.insert_axis(Axis(1));
    for device in devices() {
        for solver in solvers().into_iter().skip(1).map(|solver| solver.with_max_passes(1.0)) {
            let gp = spec.gp().with_device(device);
            let error = gp.clone().with_solver(solver.clone()).solve(&x, &b).unwrap_err();
            assert!(
                matches!(&error, Error::NotConverged(report) if report.stop == Stop::Budget)
                    && error.to_string().contains("residual"),
                "{error}"
            );
            let best = gp.with_solver(solver.with_best_effort(true)).solve(&x, &b).unwrap();
            let residual = rms(&(spec.matrix(&x, &x).dot(&best.weights) + spec.noise * &best.weights - &b)) / rms(&b);
            assert_near(best.report.residual / residual, 1.0, 0.01, &format!("{:?}", best.report));
        }
    }
}

#[test]
fn a_step_far_too_large_gives_a_report_and_never_nan() {
    let spec = Spec::new("matern32", 0.5, 0.01);
    let (x, y) = wavy(0, 200, 3, 0.1);
    for device in devices() {
        let model = spec
            .gp()
            .with_samples(2)
            .with_device(device)
            .with_solver(Solver::sdd().with_step_size(200.0).with_best_effort(true))
            .fit(&x, &y)
            .unwrap();
        assert!(model.report().stop == Stop::Diverged && model.report().residual.is_finite(), "{:?}", model.report());
        assert!(model.samples().evaluate(&x).unwrap().iter().all(|value| value.is_finite()));
    }
}

#[test]
fn very_low_noise_is_resolved_or_said_to_be_unresolved() {
    let x = Array2::from_shape_fn((300, 1), |(i, _)| i as f64 / 299.0);
    let gp = Gp::new(Kernel::rbf().with_lengthscale(0.2).with_signal_variance(1.0))
        .with_noise_variance(1e-6)
        .with_prior_mean(0.0)
        .with_samples(2);
    for device in devices() {
        for solver in solvers().into_iter().chain([Solver::block()]).map(|solver| solver.with_max_passes(150.0)) {
            match gp.clone().with_device(device).with_solver(solver.clone()).fit(&x, &(6.0 * &x.column(0)).sin()) {
                Ok(model) => {
                    let found = model.predict(&array![[0.5]]).unwrap();
                    assert_near(found.mean[0], 0.141120, 2e-6, &format!("{:?}", model.report()));
                    assert_near(found.latent_std[0].powi(2), 3.41e-8, 1e-10, "variance");
                }
                Err(error) => {
                    let may_fail =
                        [solvers()[1].clone(), Solver::sdd()].map(|slow| slow.with_max_passes(150.0)).contains(&solver);
                    assert!(may_fail && matches!(&error, Error::NotConverged(_)), "{solver:?}: {error}");
                }
            }
        }
    }
}

#[test]
fn a_tolerance_beyond_f32_goes_on_in_f64_and_one_beyond_f64_stalls() {
    let spec = Spec::new("matern32", 0.3, 1e-3);
    let (x, y) = wavy(1, 400, 3, 0.03);
    for device in devices().into_iter().filter(|&device| device != Device::Reference) {
        let fit = |solver: Solver| {
            spec.gp()
                .with_samples(0)
                .with_device(device)
                .with_solver(solver.with_batch_size(128).with_best_effort(true))
                .fit(&x, &y)
                .unwrap()
                .report()
                .clone()
        };
        let widened = fit(Solver::block().with_tolerance(1e-10));
        assert!(
            widened.converged()
                && widened.precision == Precision::F64
                && widened.notes.iter().any(|note| note.contains("f64")),
            "{widened:?}"
        );
        let narrow = fit(Solver::block().with_tolerance(1e-10).with_precision(Precision::F32));
        assert!(narrow.stop == Stop::Stalled && narrow.residual < 1e-4, "{narrow:?}");
        let beyond = fit(Solver::block().with_tolerance(1e-19));
        assert!(beyond.stop == Stop::Stalled && beyond.residual < 1e-11, "{beyond:?}");
    }
}

#[test]
fn a_cancelled_solve_resumes_from_its_checkpoint_and_another_job_is_refused() {
    let (x, y) = wavy(2, 1500, 3, 0.1);
    let folder = tempfile::tempdir().unwrap();
    let solver = Solver::block().with_batch_size(64).with_tolerance(1e-5);
    let gp = Spec::new("matern32", 0.3, 0.01).gp().with_samples(2).with_device(Device::Cpu);
    let whole = gp.clone().with_solver(solver.clone()).fit(&x, &y).unwrap();
    let gp = gp.with_solver(solver.with_checkpoint(folder.path().join("solve")));
    let cancelling = gp.clone().with_progress(|progress| {
        if progress.passes > 6.0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert!(matches!(cancelling.fit(&x, &y), Err(Error::Cancelled)));

    for other in
        [gp.clone().with_noise_variance(0.02).fit(&x, &y), gp.clone().with_seed(1).fit(&x, &y), gp.fit(&x, &(&y + 1.0))]
    {
        assert!(other.unwrap_err().to_string().contains("other data or settings"));
    }
    let resumed = gp.fit(&x, &y).unwrap();
    assert!(
        resumed.report().notes[0].contains("resumed") && resumed.report().passes < whole.report().passes + 5.0,
        "{:?}",
        resumed.report()
    );
    assert!(rms(&(resumed.samples().evaluate(&x).unwrap() - whole.samples().evaluate(&x).unwrap())) < 1e-4);
}

#[test]
fn a_time_limit_gives_the_best_model_so_far() {
    let (x, y) = wavy(3, 5000, 3, 0.1);
    let solver = Solver::block().with_max_time(Duration::from_nanos(1)).with_best_effort(true);
    let model = Gp::default().with_samples(0).with_solver(solver).fit(&x, &y).unwrap();
    assert!(
        model.report().stop == Stop::Time
            && model.report().notes.iter().any(|note| note.contains("learning was cut short")),
        "{:?}",
        model.report()
    );
    assert!(rms(&(model.predict_mean(&x).unwrap() - &y)) < rms(&y));
}

#[test]
fn half_learned_values_are_not_called_converged_and_reach_no_checkpoint() {
    let (x, y) = wavy(3, 300, 3, 0.1);
    let folder = tempfile::tempdir().unwrap();
    let fit = |solver: Solver| Gp::default().with_samples(0).with_solver(solver).fit(&x, &y);
    let hurried = fit(Solver::cholesky().with_max_time(Duration::from_nanos(1)));
    assert!(matches!(hurried, Err(Error::NotConverged(report)) if report.stop == Stop::Time));

    let solver = Solver::block().with_checkpoint(folder.path().join("checkpoint"));
    fit(solver.clone().with_max_time(Duration::from_nanos(1)).with_best_effort(true)).unwrap();
    assert_eq!(fit(solver).unwrap().lengthscales(), fit(Solver::auto()).unwrap().lengthscales());
}
