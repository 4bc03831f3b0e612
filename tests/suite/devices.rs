//! Naming a device, and work that must come out alike on all of them.

use dualgp::ndarray::{Axis, array};
use dualgp::{Device, Error, Precision, Solver, Stop};

use crate::oracle::*;

#[test]
fn a_gpu_is_picked_by_its_number() {
    for name in ["auto", "gpu", "gpu:0", "gpu:12", "cpu", "reference"] {
        assert_eq!(name.to_uppercase().parse::<Device>().unwrap().to_string(), name);
    }
    for name in ["gpu:", "gpu:-1", "gpu:one", "cpu:0", "cuda:0"] {
        assert!(name.parse::<Device>().unwrap_err().to_string().contains("gpu:N"), "{name}");
    }
    let (gp, x, y) = base();
    let gpus: Vec<_> =
        Device::adapters().into_iter().filter_map(|adapter| Some((adapter.index?, adapter.name))).collect();
    for (index, name) in &gpus {
        let model = gp.clone().with_device(Device::GpuAt(*index)).with_solver(Solver::block()).fit(&x, &y).unwrap();
        assert_eq!(&model.report().device, name);
    }
    let error = gp.with_device(Device::GpuAt(gpus.len())).fit(&x, &y).unwrap_err();
    assert!(matches!(&error, Error::Device(message) if !has_gpu() || message.contains("choose from gpu:0")), "{error}");
}

#[test]
fn samples_far_from_the_data_are_the_same_on_every_device() {
    let (gp, x, y) = base();
    let model = gp.fit(&x, &y).unwrap();
    let queries = array![[1e4], [1e7], [1e8], [-1e9]];
    let on = |device| model.clone().with_device(device).samples().evaluate(&queries).unwrap();
    for device in devices() {
        assert!(rms(&(on(device) - on(Device::Reference))) < 1e-4, "{device}");
    }
}

#[test]
fn blocks_that_f32_cannot_factor_still_give_the_exact_posterior() {
    // Pairs of rows lie too close for f32 to tell apart, with next to no noise.
    let spec = Spec::new("matern32", 0.1, 1e-8);
    let (mut x, _) = wavy(0, 300, 2, 0.0);
    x.append(Axis(0), (&x.slice(dualgp::ndarray::s![..5, ..]) + 1e-5).view()).unwrap();
    let y = spec.targets(&mut generator(0), &x);
    let (queries, _) = wavy(1, 50, 2, 0.0);
    let (exact, covariance) = spec.posterior(&x, &y, &queries);
    for device in devices() {
        let model = spec.gp().with_samples(0).with_device(device).with_solver(Solver::block()).fit(&x, &y).unwrap();
        let gap = rms(&(model.predict_mean(&queries).unwrap() - &exact)) / rms(&covariance.diag().sqrt());
        assert!(gap < 0.01, "{gap} on {device}: {:?}", model.report());
    }
}

#[test]
fn fixed_passes_are_run_exactly_and_never_called_converged() {
    let spec = Spec::new("matern32", 0.3, 0.1);
    let (x, y) = wavy(0, 400, 3, 0.3);
    let b = y.insert_axis(Axis(1));
    let residual = |weights| rms(&(spec.matrix(&x, &x).dot(&weights) + spec.noise * &weights - &b)) / rms(&b);
    for device in devices() {
        let solve =
            |solver: Solver| spec.gp().with_device(device).with_solver(solver.with_batch_size(64)).solve(&x, &b);
        let few = solve(Solver::auto().with_fixed_passes(2)).unwrap();
        assert_near(few.report.passes, 2.0, 1e-9, "passes");
        assert_near(few.report.residual / residual(few.weights), 1.0, 0.01, "residual");
        let many = solve(Solver::block().with_fixed_passes(40)).unwrap();
        assert_near(many.report.passes, 40.0, 1e-9, "passes");
        assert!(many.report.stop == Stop::Budget && residual(many.weights) < 1e-4, "{:?}", many.report);
        assert!(device == Device::Reference || many.report.precision == Precision::F32);
        for solver in [Solver::cg(), Solver::sdd()] {
            let passes = solve(solver.with_fixed_passes(3)).unwrap().report.passes;
            assert!((3.0..4.0).contains(&passes), "{passes}");
        }
    }
    for solver in [
        Solver::cholesky().with_fixed_passes(1),
        Solver::auto().with_fixed_passes(1).with_tolerance(0.1),
        Solver::auto().with_fixed_passes(0),
    ] {
        assert!(matches!(spec.gp().with_solver(solver).solve(&x, &b), Err(Error::InvalidInput(_))));
    }
}

#[test]
fn targets_far_from_the_signals_size_are_solved() {
    let spec = Spec::new("matern32", 0.3, 0.1);
    let (x, y) = wavy(0, 300, 3, 0.3);
    let (exact, _) = spec.posterior(&x, &y, &x);
    for device in devices() {
        for size in [1e-25, 1e25] {
            let gp = spec.gp().with_samples(0).with_device(device).with_solver(Solver::block().with_batch_size(64));
            let mean = gp.fit(&x, &(size * &y)).unwrap().predict_mean(&x).unwrap();
            assert!(rms(&(mean / size - &exact)) < 3e-3, "{size} on {device}");
        }
    }
}
