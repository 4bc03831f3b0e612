//! Timing each operation on data that is already on the device.

use std::time::Instant;

use ndarray::Array2;

use super::cases::normals;
use super::line::Check;
use crate::backend::gpu::{Shaders, Traffic, Tuning};
use crate::backend::{Backend, Basis, Batch, Block, Engine, Host, Iterate, Matrix, Plan, Rule, Space, Term};
use crate::error::Result;
use crate::kernel::{Covariance, Profile};
use crate::points::{Points, partition, spatial_order};
use crate::random::Stream;
use crate::report::Precision;

const COVARIANCE: Covariance = Covariance::Stationary(Profile::Matern32);

/// The shortest time of at least three runs, over at least half a second.
fn best_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < 3 || start.elapsed().as_secs_f64() < 0.5 {
        let run = Instant::now();
        work()?;
        times.push(run.elapsed().as_secs_f64());
    }
    Ok(times.into_iter().fold(f64::INFINITY, f64::min))
}

/// Points about 1.4 lengthscales apart, so that no tile is skipped.
fn cloud(rows: usize, dims: usize) -> Points {
    Points::from(normals(&mut Stream::Check.generator(1, rows as u64), (rows, dims), (dims as f64).sqrt().recip()))
}

#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    rows: usize,
    features: usize,
}

impl Sizes {
    /// Times a product, with points `spread` times as far apart as those of [`cloud`].
    fn product(self, backend: &dyn Backend, dims: usize, columns: usize, spread: f64) -> Result<Check> {
        let [batch, points] = [self.batch, self.rows].map(|rows| Points::from(cloud(rows, dims).coordinates * spread));
        let mut iterates = backend.iterates(Space::of(COVARIANCE, &points, []), &points, columns)?;
        let offsets = Array2::ones((self.rows, columns));
        let all = Batch { rows: (0..self.rows as u32).collect(), points, noise: vec![0.0; self.rows], offsets };
        iterates.update(&all, Rule { step: 1.0, momentum: 0.0, averaging: 1.0 })?;
        let seconds = best_time(|| iterates.image(&batch).map(drop))?;
        let name = format!("product {}x{} d={dims} columns={columns}", self.batch, self.rows);
        Ok(rate(name, self.batch * self.rows, seconds, "evaluations/s"))
    }

    fn features(self, backend: &dyn Backend) -> Result<Check> {
        let points = cloud(self.rows, 8);
        let frequencies = cloud(self.features, 9);
        let weights = Array2::ones((self.features, 64));
        let mut field = backend.field(Space::of(COVARIANCE, &points, []), &points, 64)?;
        let seconds = best_time(|| {
            field.add(Term { basis: Basis::Cosine, sources: &frequencies, weights: weights.view() }, 1.0)?;
            field.gather(&[0]).map(drop)
        })?;
        let name = format!("features {}x{} d=8 columns=64", self.rows, self.features);
        Ok(rate(name, self.rows * self.features, seconds, "evaluations/s"))
    }

    fn update(self, backend: &dyn Backend) -> Result<Check> {
        const SWEEPS: usize = 64;
        let points = cloud(self.rows, 1);
        let one = cloud(1, 1);
        let mut iterates = backend.iterates(Space::of(COVARIANCE, &points, []), &points, 64)?;
        let batch = Batch { rows: vec![0], points: one.clone(), noise: vec![1.0], offsets: Array2::ones((1, 64)) };
        let seconds = best_time(|| {
            (0..SWEEPS)
                .try_for_each(|_| iterates.update(&batch, Rule { step: 0.01, momentum: 0.9, averaging: 0.01 }))?;
            iterates.image(&one).map(drop)
        })?;
        // Three f32 arrays are read and written.
        Ok(rate(format!("update {} columns=64", self.rows), SWEEPS * self.rows * 64 * 24, seconds, "bytes/s"))
    }

    fn peak(self, shaders: &Shaders) -> Result<Check> {
        let mut multiply_adds = 0;
        let seconds = best_time(|| shaders.saturate(self.rows / 256, 8).map(|count| multiply_adds = count))?;
        Ok(rate("arithmetic peak".into(), 2 * multiply_adds, seconds, "operations/s"))
    }

    fn paths(self, backend: &dyn Backend) -> Result<Check> {
        let points = cloud(self.batch, 8);
        let sources = cloud(self.rows, 8);
        let weights = Array2::ones((self.rows, 16));
        let paths = backend.expansion(Space::of(COVARIANCE, &points, []), Term::kernel(&sources, &weights))?;
        let columns: Vec<u32> = (0..self.batch).map(|i| (16 * i / self.batch) as u32).collect();
        let seconds = best_time(|| paths.derivatives(&points, &columns, 1.0).map(drop))?;
        Ok(rate(format!("paths {}x{} d=8", self.batch, self.rows), self.batch * self.rows, seconds, "evaluations/s"))
    }
}

fn rate(name: String, amount: usize, seconds: f64, unit: &'static str) -> Check {
    Check::measured(name, amount as f64 / seconds, unit)
}

pub(super) fn measure(engine: &Engine, sweep: bool, each: &mut dyn FnMut(Check)) -> Result<()> {
    let gpu = engine.gpu(Precision::F32);
    let sizes = if engine.on_hardware_gpu() {
        // A call must outlast its own read-back.
        Sizes { batch: 16_384, rows: 1_000_000, features: 2048 }
    } else if gpu.is_some() || engine.granted(Precision::F32) == Precision::F64 {
        Sizes { batch: 512, rows: 4096, features: 512 }
    } else {
        Sizes { batch: 512, rows: 100_000, features: 2048 }
    };
    let backend = engine.backend(Precision::F32);
    for (dims, columns) in [(3, 1), (8, 1), (26, 1), (90, 1), (8, 64), (26, 64)] {
        each(sizes.product(&*backend, dims, columns, 1.0)?);
    }
    // Rows four lengthscales apart are too far from their tile's middle for the CPU's dot-product form.
    for dims in [26, 90] {
        let check = sizes.product(&*backend, dims, 1, 3.0)?;
        each(Check { name: format!("{} spread", check.name), ..check });
    }
    for measure in [Sizes::features, Sizes::update, Sizes::paths] {
        each(measure(sizes, &*backend)?);
    }

    let Some(gpu) = gpu else { return Ok(()) };
    let usual = Tuning::new(&gpu, Precision::F32);
    let shaders = |tuning| Shaders::new(gpu.clone(), tuning, Precision::F32);
    each(sizes.peak(&shaders(usual))?);
    for columns in [1, 65] {
        block_pass(&shaders(usual), sizes.rows.min(250_000), columns, each)?;
    }
    let held = [0, 4, 28]
        .map(|held_words| (format!("held_words={held_words}"), Tuning { held_words: Some(held_words), ..usual }));
    let filling = [256, 4096]
        .map(|filling_groups| (format!("filling_groups={filling_groups}"), Tuning { filling_groups, ..usual }));
    for (label, tuning) in held.into_iter().chain(filling).filter(|_| sweep) {
        for (dims, columns) in [(8, 1), (26, 1), (8, 64)] {
            let check = sizes.product(&shaders(tuning), dims, columns, 1.0)?;
            each(Check { name: format!("{}, {label}", check.name), ..check });
        }
    }
    Ok(())
}

/// The speed of a pass of block descent, with its factors, and what it asks of the driver.
fn block_pass(shaders: &Shaders, rows: usize, columns: usize, each: &mut dyn FnMut(Check)) -> Result<()> {
    let points = cloud(rows, 8);
    let points = &points.select(&spatial_order(&points));
    let noise = vec![1.0; rows];
    let matrix = Matrix::new(COVARIANCE, points, &noise, Host::Tuned);
    let iterate = &mut Iterate::new(Array2::zeros((rows, columns)), Array2::ones((rows, columns)));
    let plan = Plan {
        block_rows: if rows < 200_000 { 512 } else { 1024 },
        probes: &Vec::from_iter(0..256),
        watched: &cloud(256, 8),
        predictions: None,
        precision: Precision::F64,
    };
    let blocks = partition(points, plan.block_rows, 0.1, &mut Stream::Check.generator(1, 0));
    let blocks: Vec<Block> = blocks.into_iter().map(Block::from).collect();
    let mut descent = shaders.descent(matrix, iterate, plan)?;
    let mut pass = || {
        descent.begin(&[], iterate)?;
        descent.step(&blocks, &mut |_| Ok(true))?;
        descent.finish(iterate).map(drop)
    };
    let name = format!("block pass {rows} d=8 columns={columns}");
    each(rate(name.clone(), rows * rows, best_time(&mut pass)?, "evaluations/s"));

    let counts = |traffic: Traffic| [traffic.dispatches, traffic.submissions, traffic.read_backs, traffic.bytes];
    let before = counts(shaders.traffic());
    pass()?;
    let units = ["dispatches", "submissions", "read-backs", "bytes copied"];
    for ((after, before), unit) in counts(shaders.traffic()).into_iter().zip(before).zip(units) {
        each(Check::measured(name.clone(), (after - before) as f64, unit));
    }
    Ok(())
}
