//! A result depends on the data, the seed and the device, and on nothing else.

use dualgp::ndarray::{Array2, s};
use dualgp::{Device, Gp, Posterior, Solver};

use crate::oracle::*;

fn everything(model: &Posterior, queries: &dualgp::ndarray::ArrayRef2<f64>) -> Array2<f64> {
    let prediction = model.predict(queries).unwrap();
    let mut all = model.samples().evaluate(queries).unwrap();
    [prediction.mean, prediction.latent_std].iter().for_each(|column| all.push_column(column.view()).unwrap());
    all
}

#[test]
fn a_result_does_not_depend_on_the_other_queries() {
    let (gp, x, y) = base();
    for device in devices() {
        let count = if device == Device::Cpu { 100_001 } else { 1001 };
        let queries = Array2::from_shape_fn((count, 1), |(i, _)| (i as f64 - 777.0) / 1000.0 + 0.5);
        for solver in [Solver::cholesky(), Solver::block()] {
            let model = gp.clone().with_device(device).with_solver(solver).fit(&x, &y).unwrap();
            let alone = everything(&model, &queries.slice(s![777..778, ..]));
            let among = everything(&model, &queries);
            assert_eq!(alone.row(0), among.row(777), "{device:?}");
            assert_eq!(among.slice(s![..;-1, ..]), everything(&model, &queries.slice(s![..;-1, ..])), "{device:?}");
        }
    }
}

#[test]
fn large_and_fingerprint_models_are_unchanged_by_other_queries_and_by_saving() {
    for (kernel, rows) in [("matern32", 4500), ("minmax", 300), ("tanimoto", 300)] {
        let spec = Spec::new(kernel, 0.1, 0.1);
        let generator = &mut generator(0);
        let x = spec.inputs(generator, rows, 3);
        let queries = spec.inputs(generator, 150, 3);
        let model = spec.gp().with_samples(4).fit(&x, &normals(generator, rows)).unwrap();
        let among = everything(&model, &queries);
        let loaded = Posterior::from_bytes(&model.to_bytes().unwrap()).unwrap();
        assert_eq!(among.row(149), everything(&model, &queries.slice(s![149.., ..])).row(0), "{kernel}");
        assert_eq!(among, everything(&loaded, &queries), "{kernel}");
        assert_eq!(model.to_bytes().unwrap(), loaded.to_bytes().unwrap(), "{kernel}");
    }
}

#[test]
fn one_seed_gives_one_result_on_any_number_of_threads() {
    let (x, y) = wavy(1, 450, 3, 0.1);
    for device in devices().into_iter().filter(|&device| device != Device::Reference) {
        for solver in solvers() {
            let run = |threads, seed| {
                let gp = Gp::default()
                    .with_samples(2)
                    .with_seed(seed)
                    .with_device(device)
                    .with_solver(solver.clone().with_max_passes(8.0).with_best_effort(true));
                rayon::ThreadPoolBuilder::new()
                    .num_threads(threads)
                    .build()
                    .unwrap()
                    .install(|| everything(&gp.fit(&x, &y).unwrap(), &x.slice(s![..9, ..])))
            };
            let first = run(1, 7);
            assert_eq!(first, run(3, 7), "{device:?} {solver:?}");
            assert_ne!(first, run(1, 8), "{device:?} {solver:?}");
        }
    }
}
