//! A small dependent's program. CI also builds it, and the library, with no optimisation, as a plain `cargo run` does.

use dualgp::ndarray::{Array2, array};
use dualgp::{Gp, Kernel, Solver};

/// A main thread has this much stack on Windows, and half of what Rust gives any other.
const STACK: usize = 1 << 20;

fn fit_and_predict() {
    let x = Array2::from_shape_fn((80, 1), |(i, _)| i as f64 / 8.0);
    let y = x.column(0).mapv(f64::sin);
    let query = array![[2.55]];
    let kernels = [
        "rbf(lengthscale=9, variance=1) * periodic(lengthscale=1, period=6.2832) + matern32(lengthscale=3, variance=0.1)",
        "rq(lengthscale=2, shape=1, variance=1) + linear(variance=0.1)",
        "matern52(lengthscale=2, variance=1)",
    ];
    for kernel in kernels {
        for solver in [Solver::auto(), Solver::block().with_batch_size(32)] {
            let gp = Gp::new(kernel.parse::<Kernel>().unwrap()).with_noise_variance(1e-2).with_prior_mean(0.0);
            let model = gp.with_samples(2).with_solver(solver).fit(&x, &y).unwrap();
            let prediction = model.predict(&query).unwrap();
            assert!((prediction.mean[0] - 2.55f64.sin()).abs() < 0.03, "{kernel}: {prediction:?}");
            assert!((model.predict_gradient(&query).unwrap()[(0, 0)] - 2.55f64.cos()).abs() < 0.1, "{kernel}");
        }
    }
    let learned = Gp::new("rbf + matern32".parse::<Kernel>().unwrap()).with_samples(0);
    let few = dualgp::ndarray::s![..;8];
    let model = learned.fit(&x.slice(dualgp::ndarray::s![..;8, ..]), &y.slice(few)).unwrap();
    assert!((model.predict_mean(&query).unwrap()[0] - 2.55f64.sin()).abs() < 0.1);
}

#[test]
fn sums_of_kernels_fit_in_a_small_stack() {
    let workers = rayon::ThreadPoolBuilder::new().stack_size(STACK).build().unwrap();
    workers.install(fit_and_predict);
}
