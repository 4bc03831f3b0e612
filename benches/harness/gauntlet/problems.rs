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
    Tracks,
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
            Self::Tracks => {
                let turns = uniform(generator, (8, dims));
                for ((i, k), value) in x.slice_mut(s![..rows, ..]).indexed_iter_mut() {
                    let turn = turns[(i % 8, k)];
                    *value =
                        0.5 + 0.5 * (9.0 * turn * (1.0 + i as f64 / rows as f64) + 50.0 * turn).sin() + 1e-4 * *value;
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
        let name = format!("{} l={:.2}", kernel.name(), kernel.lengthscales().map_or(f64::NAN, |all| all[0]));
        Self::of_kernel(generator, kernel.with_signal_variance(1.0), &name, layout, shape, noise)
    }

    fn of_kernel(
        generator: &mut ChaCha8Rng,
        kernel: Kernel,
        name: &str,
        layout: Layout,
        (rows, dims): (usize, usize),
        noise: [f64; 2],
    ) -> Self {
        let noise_name = if noise[0] < noise[1] {
            format!("{:.0e} to {:.0e}", noise[0], noise[1])
        } else {
            format!("{:.0e}", noise[0])
        };
        let name = format!("{name} {rows}x{dims} {layout:?} noise={noise_name}");
        let all = layout.points(generator, rows, dims);
        let variances = Array1::from_shape_simple_fn(all.nrows(), || log_uniform(generator, noise[0], noise[1]));
        let targets = waves(generator, &all) + variances.sqrt() * normals(generator, all.nrows());
        let gp = Gp::new(kernel).with_prior_mean(0.0);
        let gp = if noise[0] < noise[1] {
            gp.with_noise_variances(variances.slice(s![..rows]).to_vec())
        } else {
            gp.with_noise_variance(noise[0])
        };
        let (x, queries) = all.view().split_at(Axis(0), rows);
        let (y, measured) = targets.view().split_at(Axis(0), rows);
        Self { name, gp, x: x.to_owned(), y: y.to_owned(), queries: queries.to_owned(), measured: measured.to_owned() }
    }

    /// Problem `index` of a set of maps and series, for the tree: single kernels and sums, and some on the globe.
    pub fn of_map(seed: u64, index: usize, most_rows: usize) -> Result<Self> {
        let generator = &mut ChaCha8Rng::seed_from_u64(!seed);
        generator.set_stream(index as u64);
        let layout =
            [Layout::Uniform, Layout::Clustered, Layout::Gridded, Layout::NearRepeats, Layout::Tracks][index % 5];
        let on_globe = index % 4 == 3 && !matches!(layout, Layout::Clustered);
        let shape = (log_uniform(generator, 5000.0, most_rows as f64).round() as usize, [2, 1, 3, 2][index % 4]);
        let long = log_uniform(generator, 0.01, 1.0) * if on_globe { 20_000.0 } else { 1.0 };
        let short = long * log_uniform(generator, 0.003, 0.3);
        let name = ["matern12", "matern32", "matern52", "rbf"][generator.random_range(0..4)];
        let text = match index % 7 {
            1 | 4 => {
                format!("{name}(lengthscale={long:.2e}, variance=1) + matern32(lengthscale={short:.2e}, variance=0.01)")
            }
            6 => format!("rq(lengthscale={long:.2e}, shape=1, variance=1)"),
            _ => format!("{name}(lengthscale={long:.2e}, variance=1)"),
        };
        let least = log_uniform(generator, 1e-7, 1.0);
        let noise = if index % 3 == 2 { [0.01 * least, 100.0 * least] } else { [least; 2] };
        let mut problem = Self::of_kernel(generator, text.parse()?, &text, layout, shape, noise);
        if on_globe {
            for mut point in problem.x.rows_mut().into_iter().chain(problem.queries.rows_mut()) {
                point[0] *= 350.0;
                point[1] = 170.0 * point[1] - 85.0;
            }
            problem.gp = problem.gp.with_sphere("column_1", "column_2");
            problem.name += " on the globe";
        }
        Ok(problem)
    }

    /// Problem `index` of a set of series, for the state-space solver. Every third has a gap of a million spans.
    pub fn of_series(seed: u64, index: usize, most_rows: usize) -> Result<Self> {
        let generator = &mut ChaCha8Rng::seed_from_u64(seed ^ 1 << 63);
        generator.set_stream(index as u64);
        let layout = [Layout::Uniform, Layout::Clustered, Layout::Gridded, Layout::NearRepeats][index % 4];
        let shape = (log_uniform(generator, 2000.0, most_rows as f64).round() as usize, 1);
        let [long, short, quality, width] =
            [(0.02, 3.0), (0.002, 0.1), (0.1, 1e3), (0.3, 3.0)].map(|(low, high)| log_uniform(generator, low, high));
        let name = ["matern12", "matern32", "matern52"][generator.random_range(0..3)];
        let matern = format!("{name}(lengthscale={long:.2e}, variance=1)");
        let season = format!("periodic(period={short:.2e}, lengthscale={width:.2}, variance=1)");
        let oscillator = format!("sho(period={short:.2e}, quality={quality:.2e}, variance=1)");
        let text = match index % 5 {
            0 => format!("{matern} + {oscillator}"),
            1 if index % 2 == 1 => format!("{matern} * {season}"),
            1 => format!("rbf(lengthscale={long:.2e}, variance=1) * {season}"),
            2 => format!("{matern} + {season} + walk(variance=0.1)"),
            3 => format!("{matern} * {oscillator} + {season}"),
            _ => matern,
        };
        let least = log_uniform(generator, 1e-8, 1.0);
        let noise = if index % 7 == 6 { [least, 1e4 * least] } else { [least; 2] };
        let mut problem = Self::of_kernel(generator, text.parse()?, &text, layout, shape, noise);
        if index % 3 == 2 && !text.contains("walk") {
            problem.x.iter_mut().chain(&mut problem.queries).for_each(|t| *t += 1e6 * f64::from(*t > 0.7));
            problem.name += " with a gap";
        }
        Ok(problem)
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
