//! `dualgp demo`.

use crate::{Gp, Result};
use ndarray::{Array1, Array2, Axis};
use rand::{RngExt, SeedableRng};

use crate::cli::console;
use crate::cli::options::DeviceArgs;
use crate::cli::report::{print_model, print_pairs};
use crate::text::short;

const NOISE_STD: f64 = 0.1;

#[derive(clap::Args)]
pub struct Args {
    /// Rows to generate. By default 20000, or 500 on the reference device
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    rows: Option<u32>,
    #[command(flatten)]
    on: DeviceArgs,
}

/// A function of three inputs. The demo has a fourth, which learning should find irrelevant.
fn truth(x: &Array2<f64>) -> Array1<f64> {
    x.map_axis(Axis(1), |x| (9.0 * x[0]).sin() * (7.0 * x[1]).cos() + (4.0 * x[2] - 2.0).abs())
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let device = self.on.device()?;
        let rows = self.rows.unwrap_or(if device == crate::Device::Reference { 500 } else { 20_000 }) as usize;
        let mut generator = rand_chacha::ChaCha8Rng::seed_from_u64(self.on.seed);
        let [x, queries] =
            [rows, 1000].map(|rows| Array2::from_shape_simple_fn((rows, 4), || generator.random::<f64>()));
        let [y, measured] = [&x, &queries]
            .map(|x| truth(x).mapv(|value| value + NOISE_STD * generator.sample::<f64, _>(rand_distr::StandardNormal)));

        let gp = Gp::default().with_seed(self.on.seed).with_device(device).with_progress(console::progress);
        let model = gp.fit(&x, &y)?.with_input_names(["x1", "x2", "x3", "unused"]).with_target_name("y");
        let prediction = model.predict(&queries)?;
        let error = ((&prediction.mean - truth(&queries)).pow2().sum() / 1000.0).sqrt();
        let covered =
            ((measured - &prediction.mean) / prediction.observed_std).iter().filter(|z| z.abs() <= 1.96).count();
        print_model(&model.into(), false)?;
        print_pairs(&[(
            "error".into(),
            format!(
                "RMSE {} against the true function, from noise of {NOISE_STD}; 95% intervals cover {:.1}% of new rows",
                short(error),
                covered as f64 / 10.0
            ),
        )])
    }
}
