//! Timing each operation on data that is already on the device.

use std::time::Instant;

use ndarray::Array2;

use super::check::{Check, descend_with_unit_noise, normals};
use super::gpu::{Shaders, Tuning};
use super::{Backend, Basis, Batch, Engine, Rule, Space, Term};
use crate::error::Result;
use crate::kernel::Family;
use crate::points::{Points, partition};
use crate::random::Stream;
use crate::report::Precision;

const FAMILY: Family = Family::Matern32;

/// The shortest time of at least three runs, over at least half a second.
fn best_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed().as_secs_f64() < 0.5 {
        let run = Instant::now();
        work()?;
        times.push(run.elapsed().as_secs_f64());
    }
    Ok(times.into_iter().fold(f64::INFINITY, f64::min))
}

/// Points about 1.4 lengthscales apart, so that no tile is skipped.
fn cloud(rows: usize, dims: usize) -> Points {
    Points::Real(normals(&mut Stream::Check.generator(1, rows as u64), (rows, dims), (dims as f64).sqrt().recip()))
}

#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    rows: usize,
    features: usize,
}

impl Sizes {
    fn product(self, backend: &dyn Backend, dims: usize, columns: usize) -> Result<Check> {
        let (batch, points) = (cloud(self.batch, dims), cloud(self.rows, dims));
        let mut iterates = backend.iterates(Space::of(FAMILY, &points, []), &points, columns)?;
        let offsets = Array2::ones((self.rows, columns));
        let all = Batch { rows: (0..self.rows as u32).collect(), points, noise: vec![0.0; self.rows], offsets };
        iterates.update(&all, Rule { step: 1.0, momentum: 0.0, averaging: 1.0 })?;
        let seconds = best_time(|| iterates.image(&batch).map(drop))?;
        Ok(rate(
            format!("product {}x{} d={dims} columns={columns}", self.batch, self.rows),
            self.batch * self.rows,
            seconds,
            "evaluations/s",
        ))
    }

    fn features(self, backend: &dyn Backend) -> Result<Check> {
        let (points, frequencies, weights) =
            (cloud(self.rows, 8), cloud(self.features, 9), Array2::ones((self.features, 64)));
        let mut field = backend.field(Space::of(FAMILY, &points, []), &points, 64)?;
        let seconds = best_time(|| {
            field.add(Term { basis: Basis::Cosine, sources: &frequencies, weights: weights.view() }, 1.0)?;
            field.gather(&[0]).map(drop)
        })?;
        Ok(rate(
            format!("features {}x{} d=8 columns=64", self.rows, self.features),
            self.rows * self.features,
            seconds,
            "evaluations/s",
        ))
    }

    fn update(self, backend: &dyn Backend) -> Result<Check> {
        const SWEEPS: usize = 64;
        let (points, one) = (cloud(self.rows, 1), cloud(1, 1));
        let mut iterates = backend.iterates(Space::of(FAMILY, &points, []), &points, 64)?;
        let batch = Batch { rows: vec![0], points: one.clone(), noise: vec![1.0], offsets: Array2::ones((1, 64)) };
        let seconds = best_time(|| {
            (0..SWEEPS)
                .try_for_each(|_| iterates.update(&batch, Rule { step: 0.01, momentum: 0.9, averaging: 0.01 }))?;
            iterates.image(&one).map(drop)
        })?;
        // Three f32 arrays are read and written.
        Ok(rate(format!("update {} columns=64", self.rows), SWEEPS * self.rows * 64 * 24, seconds, "bytes/s"))
    }

    fn paths(self, backend: &dyn Backend) -> Result<Check> {
        let (points, sources, weights) = (cloud(self.batch, 8), cloud(self.rows, 8), Array2::ones((self.rows, 16)));
        let mut paths = backend.paths(Space::of(FAMILY, &points, []), &[Term::kernel(&sources, &weights)])?;
        let columns: Vec<u32> = (0..self.batch).map(|i| (16 * i / self.batch) as u32).collect();
        let seconds = best_time(|| paths.evaluate(&points, &columns).map(drop))?;
        Ok(rate(format!("paths {}x{} d=8", self.batch, self.rows), self.batch * self.rows, seconds, "evaluations/s"))
    }
}

fn rate(name: String, amount: usize, seconds: f64, unit: &'static str) -> Check {
    Check { name, value: amount as f64 / seconds, unit, limit: None }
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
        each(sizes.product(&*backend, dims, columns)?);
    }
    for measure in [Sizes::features, Sizes::update, Sizes::paths] {
        each(measure(sizes, &*backend)?);
    }

    let Some(gpu) = gpu else { return Ok(()) };
    let usual = Tuning::new(&gpu, Precision::F32);
    count_traffic(&Shaders::new(gpu.clone(), usual, Precision::F32), sizes.rows.min(65_536), each)?;
    let mut shapes = vec![(1, "general shader".to_owned(), Tuning { narrow_dims: 0, ..usual })];
    shapes.extend(
        [32, 64, 256]
            .map(|narrow_threads| (1, format!("narrow_threads={narrow_threads}"), Tuning { narrow_threads, ..usual })),
    );
    shapes.extend(
        [256, 4096]
            .map(|filling_groups| (1, format!("filling_groups={filling_groups}"), Tuning { filling_groups, ..usual })),
    );
    shapes
        .extend([1, 2].map(|thread_columns| {
            (64, format!("thread_columns={thread_columns}"), Tuning { thread_columns, ..usual })
        }));
    shapes.extend([
        (8, "narrow shader".to_owned(), usual),
        (8, "general shader".to_owned(), Tuning { narrow_dims: 0, ..usual }),
    ]);
    for (columns, label, tuning) in shapes.into_iter().filter(|_| sweep) {
        let check = sizes.product(&Shaders::new(gpu.clone(), tuning, Precision::F32), 8, columns)?;
        each(Check { name: format!("{}, {label}", check.name), ..check });
    }
    Ok(())
}

/// What one pass of block descent asks of the driver.
fn count_traffic(shaders: &Shaders, rows: usize, each: &mut dyn FnMut(Check)) -> Result<()> {
    let (points, mut values) = (cloud(rows, 8), Array2::ones((rows, 1)));
    let mut field = shaders.field(Space::of(FAMILY, &points, []), &points, 1)?;
    field.write(&values)?;
    for group in partition(&points, 512, 0.25, &mut Stream::Check.generator(1, 0)).chunks(16) {
        descend_with_unit_noise(&mut *field, FAMILY, &points, group, &mut values)?;
    }
    field.settle(&mut values)?;
    field.read(&mut values)?;
    let traffic = shaders.traffic();
    for (count, unit) in
        [(traffic.dispatches, "dispatches"), (traffic.submissions, "submissions"), (traffic.read_backs, "read-backs")]
    {
        each(Check { name: format!("block pass {rows} d=8 columns=1"), value: count as f64, unit, limit: None });
    }
    Ok(())
}
