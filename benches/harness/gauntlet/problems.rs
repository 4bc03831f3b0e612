//! Seeded problems over kernels, inputs, lengthscales, noise and layouts.

use dualgp::ndarray::{Array1, Array2, Axis, s};
use dualgp::{Gp, Kernel};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Result;
use crate::data::{normals, uniform, waves};

pub const QUERIES: usize = 300;

pub struct Problem {
    pub name: String,
    pub gp: Gp,
    pub x: Array2<f64>,
    pub y: Array1<f64>,
    pub queries: Array2<f64>,
    /// The queries' targets, with noise.
    pub measured: Array1<f64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Uniform,
    Clustered,
    Gridded,
    NearRepeats,
}

fn log_uniform(generator: &mut ChaCha8Rng, low: f64, high: f64) -> f64 {
    generator.random_range(low.ln()..=high.ln()).exp()
}

impl Layout {
    /// The rows and then the queries. Queries share clusters with the rows, and are otherwise uniform.
    fn points(self, generator: &mut ChaCha8Rng, rows: usize, dims: usize) -> Array2<f64> {
        let mut x = uniform(generator, (rows + QUERIES, dims));
        match self {
            Self::Uniform => {}
            Self::Clustered => {
                let centres = uniform(generator, (12, dims));
                let widths = [(); 12].map(|()| log_uniform(generator, 0.01, 0.2));
                for (i, mut row) in x.rows_mut().into_iter().enumerate() {
                    row.assign(&(widths[i % 12] * normals(generator, dims) + centres.row(i % 12)));
                }
            }
            Self::Gridded => {
                // With many inputs, rows are a random part of a grid with three levels.
                let levels = (rows as f64).powf((dims as f64).recip()).ceil().max(3.0) as usize;
                for ((i, k), value) in x.slice_mut(s![..rows, ..]).indexed_iter_mut() {
                    let level = if dims <= 8 { i / levels.pow(k as u32) % levels } else { (*value * 3.0) as usize };
                    *value = level as f64 / (levels - 1) as f64;
                }
            }
            Self::NearRepeats => {
                for i in rows / 2..rows {
                    let twin = log_uniform(generator, 1e-7, 1e-3) * normals(generator, dims) + x.row(i - rows / 2);
                    x.row_mut(i).assign(&twin);
                }
            }
        }
        x
    }
}

impl Problem {
    /// `noise` is a variance, or the range that each row's own is drawn from.
    pub fn new(
        generator: &mut ChaCha8Rng,
        kernel: Kernel,
        layout: Layout,
        shape: (usize, usize),
        noise: [f64; 2],
    ) -> Self {
        let (rows, dims) = shape;
        let lengthscale = kernel.lengthscales().map_or(f64::NAN, |all| all[0]);
        let noise_name = if noise[0] < noise[1] {
            format!("{:.0e} to {:.0e}", noise[0], noise[1])
        } else {
            format!("{:.0e}", noise[0])
        };
        let name = format!("{} {rows}x{dims} {layout:?} l={lengthscale:.2} noise={noise_name}", kernel.name());
        let all = layout.points(generator, rows, dims);
        let variances = Array1::from_shape_simple_fn(all.nrows(), || log_uniform(generator, noise[0], noise[1]));
        let targets = waves(generator, &all) + variances.sqrt() * normals(generator, all.nrows());
        let gp = Gp::new(kernel.with_signal_variance(1.0)).with_prior_mean(0.0);
        let gp = if noise[0] < noise[1] {
            gp.with_noise_variances(variances.slice(s![..rows]).to_vec())
        } else {
            gp.with_noise_variance(noise[0])
        };
        let (x, queries) = all.view().split_at(Axis(0), rows);
        let (y, measured) = targets.view().split_at(Axis(0), rows);
        Self { name, gp, x: x.to_owned(), y: y.to_owned(), queries: queries.to_owned(), measured: measured.to_owned() }
    }

    /// Problem `index` of a set, with up to this many rows.
    pub fn draw(seed: u64, index: usize, most_rows: usize) -> Result<Self> {
        let generator = &mut ChaCha8Rng::seed_from_u64(seed);
        generator.set_stream(index as u64);
        let kernel: Kernel = ["rbf", "matern52", "matern32", "matern12"][index % 4].parse()?;
        let layout = [Layout::Uniform, Layout::Clustered, Layout::Gridded, Layout::NearRepeats][index / 4 % 4];
        let rows = log_uniform(generator, 5000.0, most_rows as f64).round() as usize;
        let dims = log_uniform(generator, 0.75, 50.49).round() as usize;
        let lengthscale = (dims as f64).sqrt() * log_uniform(generator, 0.07, 1.0);
        let noise = if index % 5 == 4 {
            let least = log_uniform(generator, 1e-8, 1e-5);
            [least, 1e6 * least]
        } else {
            [log_uniform(generator, 1e-8, 10.0); 2]
        };
        Ok(Self::new(generator, kernel.with_lengthscale(lengthscale), layout, (rows, dims), noise))
    }
}
