//! A whole optimisation loop: suggest, measure, update. It minimises the six-dimensional Hartmann
//! function, whose least value is −3.322.
//!
//! `cargo run --release --example optimise`

use dualgp::ndarray::{Array1, Array2, ArrayView1, Axis};
use dualgp::{Gp, Kernel, Thompson, Update};
use rand::{RngExt, SeedableRng};

const DEPTHS: [f64; 4] = [1.0, 1.2, 3.0, 3.2];
const WIDTHS: [[f64; 6]; 4] = [
    [10., 3., 17., 3.5, 1.7, 8.],
    [0.05, 10., 17., 0.1, 8., 14.],
    [3., 3.5, 1.7, 10., 17., 8.],
    [17., 8., 0.05, 10., 0.1, 14.],
];
const CENTRES: [[f64; 6]; 4] = [
    [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
    [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
    [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
    [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
];

/// The experiment. Yours goes here.
fn measure(batch: &Array2<f64>) -> Array1<f64> {
    let well = |x: ArrayView1<'_, f64>, i: usize| {
        DEPTHS[i] * (-(0..6).map(|k| WIDTHS[i][k] * (x[k] - CENTRES[i][k]).powi(2)).sum::<f64>()).exp()
    };
    batch.map_axis(Axis(1), |x| -(0..4).map(|i| well(x, i)).sum::<f64>())
}

fn main() -> dualgp::Result<()> {
    let mut generator = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let start = Array2::from_shape_simple_fn((200, 6), || generator.random::<f64>());
    let mut posterior = Gp::new(Kernel::matern52()).with_samples(0).fit(&start, &measure(&start))?;
    for round in 1..=8 {
        let batch = Thompson::minimize().with_batch_size(32).suggest(&posterior, vec![0.0..=1.0; 6])?;
        posterior = posterior.update_with(&batch, &measure(&batch), &Update::new().with_relearn(round % 2 == 0))?;
        let best = posterior.y().fold(f64::INFINITY, |least, &value| least.min(value));
        println!("round {round}: {} experiments, best {best:.4}", posterior.rows());
    }
    Ok(())
}
