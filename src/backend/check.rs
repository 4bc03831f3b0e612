//! The device check: every operation against the reference, on the hardware at hand.

use ndarray::{Array2, s};
use rand::RngExt;

use super::gpu::{Shaders, Tuning};
use super::reference::Reference;
use super::{Backend, Basis, Batch, Block, Device, Engine, Field, Rule, Space, Term, cpu, product, throughput};
use crate::dense::Cholesky;
use crate::error::Result;
use crate::kernel::Family;
use crate::points::{Points, partition, select_rows};
use crate::random::{Generator, Stream, normal, subset};
use crate::report::Precision;

/// One line of [`Device::check`]: a comparison with the reference, or a measurement.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// What was run.
    pub name: String,
    /// The figure.
    pub value: f64,
    /// The figure's unit, such as `relative error` or `evaluations/s`.
    pub unit: &'static str,
    /// For a comparison, the largest value that passes.
    pub limit: Option<f64>,
}

impl Check {
    /// Whether the value is within its limit. A measurement always passes.
    pub fn passed(&self) -> bool {
        self.limit.is_none_or(|limit| self.value <= limit)
    }
}

impl Device {
    /// Compares every operation on this device with the reference, in each precision that it has.
    /// Use it to validate a driver. Each result goes to `each` as soon as it is known.
    pub fn check(self, mut each: impl FnMut(Check)) -> Result<()> {
        let engine = Engine::open(self, usize::MAX)?;
        for (precision, limit) in [(Precision::F32, 2e-5), (Precision::F64, 1e-12)] {
            let variants: Vec<(&str, Box<dyn Backend>)> = match (engine.gpu(precision), engine.gpu(Precision::F32)) {
                (Some(gpu), _) => {
                    let usual = Tuning::new(&gpu, precision);
                    let tiny = Tuning { binding_bytes: 1 << 17, submission_work: 2e6, filling_groups: 2, ..usual };
                    let shaders =
                        |tuning| -> Box<dyn Backend> { Box::new(Shaders::new(gpu.clone(), tuning, precision)) };
                    vec![("adapter's limits", shaders(usual)), ("tiny limits", shaders(tiny))]
                }
                (None, Some(_)) => continue,
                (None, None) => cpu::variants(precision),
            };
            for case in cases() {
                let exact = case.run(&Reference)?;
                for (variant, backend) in &variants {
                    let value = relative_error(&case.run(&**backend)?, &exact);
                    each(Check {
                        name: format!("{case}, {precision}, {variant}"),
                        value,
                        unit: "relative error",
                        limit: Some(limit),
                    });
                }
            }
        }
        Ok(())
    }

    /// Measures each operation's throughput in f32. With `sweep`, a GPU also tries other tile shapes.
    pub fn measure(self, sweep: bool, mut each: impl FnMut(Check)) -> Result<()> {
        throughput::measure(&Engine::open(self, usize::MAX)?, sweep, &mut each)
    }
}

fn relative_error(found: &Array2<f64>, exact: &Array2<f64>) -> f64 {
    let largest = |values: &Array2<f64>| {
        values.fold(0.0, |most: f64, value| if value.is_nan() { f64::INFINITY } else { most.max(value.abs()) })
    };
    largest(&(found - exact)) / largest(exact)
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Product,
    Features,
    Descend,
    Update,
    Paths,
}

struct Case {
    operation: Operation,
    family: Family,
    rows: usize,
    sources: usize,
    dims: usize,
    columns: usize,
    /// The largest count, or the typical distance between points.
    spread: f64,
}

/// Sizes sit on both sides of the tile, slab, span and shader-switch edges.
fn cases() -> Vec<Case> {
    use {Family::*, Operation::*};
    let table = [
        (Product, Rbf, 1, 1, 1, 1, 1.0),
        (Product, Rbf, 63, 513, 24, 8, 2.0),
        (Product, Matern12, 64, 512, 25, 1, 2.0),
        (Product, Matern32, 65, 1100, 2, 1, 60.0),
        (Product, Matern32, 700, 511, 16, 9, 2.0),
        (Product, Matern52, 130, 600, 17, 65, 2.0),
        (Product, Matern32, 130, 600, 9, 1, 2.6),
        (Product, Matern32, 130, 600, 10, 1, 2.6),
        (Product, Matern12, 70, 130, 3, 129, 60.0),
        (Product, Matern32, 5, 600, 4001, 2, 2.0),
        (Product, Matern52, 3, 70_000, 3, 1, 2.0),
        (Product, Tanimoto, 70, 600, 1025, 1, 1.0),
        (Product, Minmax, 70, 130, 67, 17, 5.0),
        (Product, Minmax, 70, 130, 130, 1, 255.0),
        (Product, Tanimoto, 70, 130, 67, 3, 255.0),
        (Product, Minmax, 70, 130, 33, 2, 65535.0),
        (Product, Tanimoto, 70, 130, 33, 2, 65535.0),
        (Features, Rbf, 130, 600, 3, 1, 3.0),
        (Features, Rbf, 130, 600, 17, 64, 3.0),
        (Descend, Matern32, 700, 100, 4, 1, 4.0),
        (Descend, Rbf, 500, 260, 4, 70, 6.0),
        (Descend, Minmax, 200, 65, 67, 3, 5.0),
        (Update, Matern32, 700, 100, 4, 1, 4.0),
        (Update, Matern52, 600, 300, 3, 70, 4.0),
        (Update, Tanimoto, 200, 64, 67, 3, 1.0),
        (Paths, Rbf, 70, 600, 1, 3, 2.0),
        (Paths, Matern12, 70, 130, 16, 3, 2.0),
        (Paths, Matern32, 130, 1100, 8, 70, 2.0),
        (Paths, Matern52, 5, 130, 43, 1, 2.0),
    ];
    table
        .map(|(operation, family, rows, sources, dims, columns, spread)| Case {
            operation,
            family,
            rows,
            sources,
            dims,
            columns,
            spread,
        })
        .into()
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { operation, family, rows, sources, dims, columns, .. } = self;
        write!(
            f,
            "{} {} {rows}x{sources} d={dims} columns={columns}",
            format!("{operation:?}").to_lowercase(),
            family.name()
        )
    }
}

pub(super) fn normals(generator: &mut Generator, shape: (usize, usize), scale: f64) -> Array2<f64> {
    Array2::from_shape_simple_fn(shape, || f64::from((scale * normal(generator)) as f32))
}

impl Case {
    fn points(&self, generator: &mut Generator, rows: usize) -> Result<Points> {
        if self.family.is_stationary() {
            let points =
                Points::Real(normals(generator, (rows, self.dims), self.spread / (2.0 * self.dims as f64).sqrt()));
            return Ok(points.select(&crate::points::spatial_order(&points)));
        }
        let count = |(row, _)| {
            if row > 0 && generator.random_bool(0.2) { generator.random_range(1..=self.spread as u16) } else { 0 }
        };
        Points::read(self.family, &Array2::from_shape_fn((rows, self.dims), count), "x")
    }

    fn run(&self, backend: &dyn Backend) -> Result<Array2<f64>> {
        let Self { family, rows, dims, columns, .. } = *self;
        let generator = &mut Stream::Check.generator(0, 0);
        let (points, sources) = (self.points(generator, rows)?, self.points(generator, self.sources)?);
        let space = Space::of(family, &points, [&sources]);
        let weights = normals(generator, (self.sources, columns), 1.0);
        let kernel = Term::kernel(&sources, &weights);
        let frequencies = Points::Real(normals(generator, (self.sources, dims + 1), 0.3));
        let cosine = Term { basis: Basis::Cosine, sources: &frequencies, ..kernel };
        let mut values = normals(generator, (rows, columns), 1.0);
        match self.operation {
            Operation::Product => product(backend, family, &points, &[kernel]),
            Operation::Features => product(backend, family, &points, &[cosine]),
            Operation::Paths => {
                // Some points are sources themselves, where a careless slope is NaN.
                let mut points = points;
                points.append(&sources.slice(0..3));
                let chosen: Vec<u32> = (0..points.len()).map(|i| (i % columns) as u32).collect();
                backend.paths(space, &[kernel, cosine])?.evaluate(&points, &chosen)
            }
            Operation::Descend => {
                let (mut field, mut steps) = (backend.field(space, &points, columns)?, Array2::zeros((rows, columns)));
                field.write(&values)?;
                let partition = partition(&points, self.sources, 0.25, generator);
                descend_with_unit_noise(&mut *field, family, &points, &partition, &mut steps)?;
                field.settle(&mut steps)?;
                field.read(&mut values)?;
                values.slice_mut(s![..3, ..]).scaled_add(1.0, &field.gather(&[rows as u32 - 1, 0, 64])?);
                Ok(values + steps)
            }
            Operation::Update => {
                let mut iterates = backend.iterates(space, &points, columns)?;
                let batch = |_| {
                    let rows = subset(generator, rows, self.sources);
                    let noise = rows.iter().map(|&row| f64::from(row % 4) / 4.0).collect();
                    Batch { points: points.select(&rows), noise, offsets: select_rows(&values, &rows), rows }
                };
                iterates
                    .steps((0..7).map(batch).collect(), Rule { step: 1.0 / 64.0, momentum: 0.875, averaging: 0.25 })?;
                iterates.read(&mut values)?;
                values.slice_mut(s![..3, ..]).scaled_add(0.1, &iterates.image(&points.slice(0..3))?);
                Ok(values)
            }
        }
    }
}

/// Block descent on K + I.
pub(super) fn descend_with_unit_noise(
    field: &mut dyn Field,
    family: Family,
    points: &Points,
    blocks: &[Vec<u32>],
    steps: &mut Array2<f64>,
) -> Result<()> {
    let blocks: Vec<_> = blocks.iter().map(|rows| Block { rows, points: points.select(rows) }).collect();
    let factoriser = |block: &Block<'_>| {
        Ok(Cholesky::new(cpu::noisy_gram(family, &block.points, std::iter::repeat(1.0)))
            .expect("K + I is positive definite"))
    };
    field.descend(&blocks, &factoriser, steps)
}
