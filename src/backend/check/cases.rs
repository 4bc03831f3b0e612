//! The operations and sizes that the device check compares.

use ndarray::{Array2, Axis, concatenate, s};
use rand::RngExt;

use super::sums::{SUMS, sum_points};
use crate::backend::{
    Backend, Basis, Batch, Block, Host, Iterate, Matrix, Neighbourhood, Patch, Patches, Plan, Rule, Space, TILE, Term,
    product,
};
use crate::error::Result;
use crate::kernel::{Covariance, Profile};
use crate::points::{CODE_UNIT, Neighbours, Overlap, Points, partition, select_rows, spatial_order};
use crate::random::{Generator, Stream, normal, subset};
use crate::report::Precision;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Product,
    /// The leading columns of a term that stays on the device.
    Query,
    /// Small products, each of some targets with their own sources.
    Patches,
    Features,
    /// Features at phases of up to `spread` turns, which the precision holds exactly.
    Phases,
    /// `sources` is the size of a block.
    Descend,
    /// Descent on blocks that f32 cannot factor.
    Rescue,
    /// Each of the `sources` queries given its own rows, of which there are `columns`.
    Condition,
    /// As `Condition`, on each query's nearest rows.
    Nearest,
    Update,
    Paths,
}

pub(super) struct Case {
    operation: Operation,
    covariance: Covariance,
    rows: usize,
    sources: usize,
    dims: usize,
    columns: usize,
    /// The largest count, or the typical distance between points.
    spread: f64,
    /// Columns of level codes, which take two of the `dims` each.
    levels: usize,
    /// The number of its entry in [`SUMS`], if it is a sum.
    sum: Option<usize>,
}

/// Sizes sit on both sides of the edges of tiles, spans, layers and registers.
pub(super) fn all() -> impl Iterator<Item = Case> {
    use Operation::*;
    let [rbf, matern12, matern32, matern52] =
        [Profile::Rbf, Profile::Matern12, Profile::Matern32, Profile::Matern52].map(Covariance::Stationary);
    let [tanimoto, minmax] = [Overlap::Tanimoto, Overlap::Minmax].map(Covariance::Similarity);
    let table = [
        (Product, rbf, 1, 1, 1, 1, 1.0),
        (Product, rbf, 63, 513, 24, 8, 2.0),
        (Product, matern12, 64, 512, 25, 1, 2.0),
        (Product, matern32, 65, 1100, 2, 1, 60.0),
        (Product, matern32, 700, 511, 16, 9, 2.0),
        (Product, matern52, 130, 600, 17, 65, 2.0),
        (Product, matern32, 130, 600, 9, 1, 2.6),
        (Product, matern32, 130, 600, 10, 1, 2.6),
        (Product, matern12, 70, 130, 3, 129, 60.0),
        (Product, matern32, 5, 600, 4001, 2, 2.0),
        (Product, matern52, 3, 70_000, 3, 1, 2.0),
        (Product, rbf, 900, 1100, 1, 1, 40.0),
        (Product, rbf, 130, 600, 1, 1, 1e12),
        (Product, matern52, 130, 600, 3, 1, 1e14),
        (Product, tanimoto, 70, 600, 1025, 1, 1.0),
        (Product, minmax, 70, 130, 67, 17, 5.0),
        (Product, minmax, 70, 130, 130, 1, 255.0),
        (Product, tanimoto, 70, 130, 67, 3, 255.0),
        (Product, minmax, 70, 130, 33, 2, 65535.0),
        (Product, tanimoto, 70, 130, 33, 2, 65535.0),
        (Query, matern32, 65, 1100, 2, 70, 9.0),
        (Patches, matern12, 300, 5000, 2, 1, 2.0),
        (Patches, matern52, 300, 700, 3, 73, 2.0),
        (Features, rbf, 130, 600, 3, 1, 3.0),
        (Features, rbf, 130, 600, 17, 64, 3.0),
        (Phases, rbf, 130, 600, 1, 1, 1e4),
        (Phases, rbf, 130, 600, 1, 1, 1e8),
        (Phases, rbf, 130, 600, 1, 1, 1e12),
        (Descend, matern32, 700, 100, 4, 1, 4.0),
        (Descend, rbf, 500, 260, 4, 70, 6.0),
        (Descend, rbf, 900, 60, 4, 70, 30.0),
        (Descend, matern52, 700, 100, 12, 1, 2.0),
        (Descend, minmax, 200, 65, 67, 3, 5.0),
        (Rescue, matern32, 100, 100, 4, 1, 4.0),
        (Condition, matern32, 300, 5, 4, 127, 4.0),
        (Condition, minmax, 200, 3, 67, 40, 5.0),
        (Nearest, matern32, 1000, 70, 5, 63, 4.0),
        (Nearest, tanimoto, 200, 3, 300, 20, 255.0),
        (Update, matern32, 700, 100, 4, 1, 4.0),
        (Update, matern52, 900, 700, 3, 70, 4.0),
        (Update, tanimoto, 200, 64, 67, 3, 1.0),
        (Paths, rbf, 70, 600, 1, 3, 2.0),
        (Paths, matern12, 70, 130, 16, 3, 2.0),
        (Paths, matern32, 130, 1100, 8, 70, 2.0),
        (Paths, matern52, 5, 130, 43, 1, 2.0),
    ];
    // Every profile gets these, so that a new one is checked with no row of its own.
    let each =
        |profile| [Product, Paths].map(|operation| (operation, Covariance::Stationary(profile), 70, 130, 2, 2, 9.0));
    let coded = [
        (Product, matern32, 130, 600, 5, 1, 2.0),
        (Product, matern12, 70, 130, 4, 9, 2.0),
        (Descend, matern52, 700, 100, 12, 1, 2.0),
        (Condition, matern32, 300, 5, 6, 40, 4.0),
        (Nearest, matern32, 300, 5, 7, 40, 4.0),
        (Paths, rbf, 70, 130, 7, 3, 2.0),
    ];
    let plain = table.into_iter().chain(Profile::ALL.into_iter().flat_map(each));
    let single = plain.map(|row| (row, 0)).chain(coded.map(|row| (row, 2))).map(
        |((operation, covariance, rows, sources, dims, columns, spread), levels)| Case {
            operation,
            covariance,
            rows,
            sources,
            dims,
            columns,
            spread,
            levels,
            sum: None,
        },
    );
    let sums = [
        (Product, 0, 130, 600, 1),
        (Product, 1, 70, 130, 9),
        (Product, 2, 70, 130, 2),
        (Product, 3, 70, 130, 2),
        (Descend, 0, 300, 100, 1),
        (Descend, 2, 200, 65, 2),
        (Condition, 0, 300, 5, 40),
        (Nearest, 0, 300, 5, 40),
        (Paths, 0, 70, 600, 3),
        (Paths, 1, 5, 130, 1),
        (Paths, 3, 70, 130, 2),
    ];
    single.chain(sums.map(|(operation, sum, rows, sources, columns)| {
        let (text, dims) = SUMS[sum];
        let (covariance, _) = sum_points(text, dims, 1, 0).expect("a valid kernel");
        Case { operation, covariance, rows, sources, dims, columns, spread: 1.0, levels: 0, sum: Some(sum) }
    }))
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { operation, covariance, rows, sources, dims, columns, spread, levels, .. } = self;
        let operation = format!("{operation:?}").to_lowercase();
        write!(f, "{operation} {} {rows}x{sources} d={dims} columns={columns}", covariance.name())?;
        if *levels > 0 {
            write!(f, " levels={levels}")?;
        }
        if *spread >= 1e4 { write!(f, " at {spread:.0e}") } else { Ok(()) }
    }
}

/// Normal numbers that f32 holds exactly.
pub(super) fn normals(generator: &mut Generator, shape: (usize, usize), scale: f64) -> Array2<f64> {
    Array2::from_shape_simple_fn(shape, || f64::from((scale * normal(generator)) as f32))
}

impl Case {
    /// The largest relative error that passes, if this precision can hold the case at all.
    pub fn limit(&self, precision: Precision) -> Option<f64> {
        match (self.operation, precision) {
            (Operation::Phases, Precision::F32) if self.spread > 1e4 => None,
            (_, Precision::F32) => Some(2e-5),
            // The conditioning of these blocks costs every factorisation its digits.
            (Operation::Rescue, Precision::F64) => Some(1e-5),
            (_, Precision::F64) => Some(1e-12),
        }
    }

    fn points(&self, generator: &mut Generator, rows: usize) -> Result<Points> {
        if let Some(sum) = self.sum {
            return Ok(sum_points(SUMS[sum].0, self.dims, rows, generator.random())?.1);
        }
        if let Covariance::Stationary(_) = self.covariance {
            let scale = self.spread / (2.0 * self.dims as f64).sqrt();
            let mut points = Points { levels: self.levels, ..normals(generator, (rows, self.dims), scale).into() };
            for k in points.codes() {
                points.coordinates.column_mut(k).mapv_inplace(|_| f64::from(generator.random_range(0..5)) * CODE_UNIT);
                points.coordinates.column_mut(k + self.levels).fill(k as f64 / 8.0 + 0.5);
            }
            return Ok(points.select(&spatial_order(&points)));
        }
        let count = |(row, _)| {
            if row > 0 && generator.random_bool(0.2) { generator.random_range(1..=self.spread as u16) } else { 0 }
        };
        Points::read(&Array2::from_shape_fn((rows, self.dims), count), true, "x")
    }

    pub fn run(&self, backend: &dyn Backend) -> Result<Array2<f64>> {
        let generator = &mut Stream::Check.generator(0, 0);
        let mut points = self.points(generator, self.rows)?;
        let sources = self.points(generator, self.sources)?;
        let space = Space::of(self.covariance, &points, [&sources]);
        let weights = normals(generator, (self.sources, self.columns), 1.0);
        let kernel = Term::kernel(&sources, &weights);
        let frequencies = Points::from(normals(generator, (self.sources, self.dims + 1), 0.3));
        let cosine = Term { basis: Basis::Cosine, sources: &frequencies, ..kernel };
        let values = normals(generator, (self.rows, self.columns), 1.0);
        // A point that is a source itself meets a kink, and has a neighbour however far the others are.
        let mut meet_sources = || points.append(&sources.slice(0..self.sources.min(3)));
        match self.operation {
            Operation::Product => {
                if self.spread > 1e6 {
                    meet_sources();
                }
                product(backend, self.covariance, &points, kernel)
            }
            Operation::Patches => {
                let list = [(0..1, 0..self.sources), (1..130, 7..70), (130..200, 9..9), (200..300, 100..613)]
                    .map(|(targets, sources)| Patch { targets, sources: vec![sources, 0..0] });
                let sums = backend.patches(Patches { space, targets: &points, term: kernel, list: &list })?;
                Ok(concatenate(Axis(0), &sums.iter().map(|sum| sum.view()).collect::<Vec<_>>()).expect("equal widths"))
            }
            Operation::Query => backend.expansion(space, kernel)?.values(&points, 1),
            Operation::Features => product(backend, self.covariance, &points, cosine),
            Operation::Phases => {
                let whole = Points::from(points.coordinates.round());
                let fractions = Points::from((&frequencies.coordinates * 256.0).round() / 256.0);
                product(backend, self.covariance, &whole, Term { sources: &fractions, ..cosine })
            }
            Operation::Paths => {
                meet_sources();
                let chosen: Vec<u32> = (0..points.len()).map(|i| (i % self.columns) as u32).collect();
                let derivatives = |term| backend.expansion(space, term)?.derivatives(&points, &chosen, 0.5);
                if self.sum.is_some() { derivatives(kernel) } else { Ok(derivatives(kernel)? + derivatives(cosine)?) }
            }
            Operation::Descend => self.descend(backend, &points, values, generator),
            Operation::Rescue => self.rescue(backend, points, &values),
            Operation::Condition => {
                let matrix = Matrix { space, points: &points, noise: &vec![0.5; self.rows], host: Host::Tuned };
                let rows: Vec<_> = (0..self.sources).map(|_| subset(generator, self.rows, self.columns)).collect();
                let found = backend.condition(matrix, &sources, &rows)?;
                let entry = |(i, j): (usize, usize)| *found[i].weights.get(j).unwrap_or(&found[i].variance);
                Ok(Array2::from_shape_fn((self.sources, self.columns + 1), entry))
            }
            Operation::Nearest => self.nearest(backend, space, &points, &sources),
            Operation::Update => self.update(backend, &points, values, generator),
        }
    }

    /// Each query's weight on every row, and its variance. With so few rows, a GPU's search is exact too.
    fn nearest(&self, backend: &dyn Backend, space: Space, points: &Points, queries: &Points) -> Result<Array2<f64>> {
        let noise = Array2::from_shape_fn((self.rows, 1), |(row, _)| 0.5 + (row % 4) as f64 / 4.0);
        let matrix = Matrix { space, points, noise: noise.as_slice().expect("a new array"), host: Host::Tuned };
        let found =
            backend.expansion(space, Term::kernel(points, &noise))?.neighbourhoods(matrix, queries, self.columns)?;
        let index = Neighbours::new(self.covariance.metric(), points);
        let on_host = |i| {
            let rows = index.nearest(queries, i, self.columns);
            Ok(Neighbourhood { local: matrix.condition(queries, i, &rows)?, rows })
        };
        let found = found.map_or_else(|| (0..queries.len()).map(on_host).collect(), Result::Ok)?;
        let mut out = Array2::zeros((queries.len(), self.rows + 1));
        for (mut out, Neighbourhood { rows, local }) in out.rows_mut().into_iter().zip(found) {
            rows.iter().zip(local.weights).for_each(|(&row, weight)| out[row as usize] = weight);
            out[self.rows] = local.variance;
        }
        // The first row of counts is empty, and so equally far from all.
        Ok(out.slice_move(s![1.., ..]))
    }

    /// Two sweeps from a warm start, with all that they report. The second has shared rows.
    fn descend(
        &self,
        backend: &dyn Backend,
        points: &Points,
        residual: Array2<f64>,
        generator: &mut Generator,
    ) -> Result<Array2<f64>> {
        let noise: Vec<f64> = (0..self.rows).map(|row| 1.0 + (row % 4) as f64 / 4.0).collect();
        let matrix = Matrix::new(self.covariance, points, &noise, Host::Tuned);
        let iterate = &mut Iterate::new(0.5 * &residual, residual);
        let plan = Plan {
            block_rows: self.sources + TILE,
            probes: &[0, 64, self.rows as u32 - 1],
            watched: &points.slice(0..70),
            predictions: None,
            precision: Precision::F64,
        };
        let mut descent = backend.descent(matrix, iterate, plan)?;
        let blocks: Vec<Block> =
            partition(points, self.sources, 0.25, generator).into_iter().map(Block::from).collect();
        descent.begin(&[], iterate)?;
        descent.step(&blocks, &mut |_| Ok(true))?;
        descent.finish(iterate)?;
        descent.keep(iterate)?;

        let shared = subset(generator, self.rows, TILE + 9);
        let mut blocks: Vec<Block> =
            partition(points, self.sources, 0.0, generator).into_iter().map(Block::from).collect();
        for block in &mut blocks {
            block.rows.retain(|row| !shared.contains(row));
            block.shared = subset(generator, shared.len(), TILE);
        }
        descent.begin(&shared, iterate)?;
        descent.step(&blocks[..1], &mut |_| Ok(true))?;
        let importance = ndarray::Array1::linspace(1.0, 2.0, self.columns) / self.columns as f64;
        let gains = descent.gains(&blocks[1..], &importance)?.concat();
        let gains = Array2::from_shape_fn((gains.len(), self.columns), |(row, _)| gains[row].sqrt());
        descent.step(&blocks[1..], &mut |_| Ok(true))?;
        let readout = descent.finish(iterate)?;
        descent.settle(iterate)?;
        let norms = (readout.norms / (self.rows as f64).sqrt()).insert_axis(Axis(0));
        let on_host = || matrix.image(plan.watched, Term::kernel(points, &iterate.weights));
        let watched = 0.1 * readout.watched.map_or_else(on_host, Ok)?;
        Ok(concatenate![
            Axis(0),
            iterate.weights,
            iterate.residual,
            iterate.kept,
            readout.probed,
            norms,
            watched,
            gains
        ])
    }

    /// One step on a block in which a row repeats, under noise that f32 cannot add to 1.
    fn rescue(&self, backend: &dyn Backend, mut points: Points, values: &Array2<f64>) -> Result<Array2<f64>> {
        points.append(&points.slice(70..71));
        let mut residual = concatenate![Axis(0), *values, values.slice(s![70..71, ..])];
        residual[(70, 0)] += 1.0;
        let noise = vec![1e-9; points.len()];
        let matrix = Matrix::new(self.covariance, &points, &noise, Host::Tuned);
        let iterate = &mut Iterate::new(Array2::zeros(residual.dim()), residual);
        let watched = &points.slice(0..0);
        let plan =
            Plan { block_rows: points.len(), probes: &[0], watched, predictions: None, precision: Precision::F64 };
        let mut descent = backend.descent(matrix, iterate, plan)?;
        descent.begin(&[], iterate)?;
        descent.step(&[Vec::from_iter(0..points.len() as u32).into()], &mut |_| Ok(true))?;
        descent.finish(iterate)?;
        descent.settle(iterate)?;
        Ok(iterate.weights.clone())
    }

    fn update(
        &self,
        backend: &dyn Backend,
        points: &Points,
        mut values: Array2<f64>,
        generator: &mut Generator,
    ) -> Result<Array2<f64>> {
        let mut iterates = backend.iterates(Space::of(self.covariance, points, []), points, self.columns)?;
        let batch = |_| {
            let rows = subset(generator, self.rows, self.sources);
            let noise = rows.iter().map(|&row| f64::from(row % 4) / 4.0).collect();
            Batch { points: points.select(&rows), noise, offsets: select_rows(&values, &rows), rows }
        };
        iterates.steps((0..7).map(batch).collect(), Rule { step: 1.0 / 128.0, momentum: 0.875, averaging: 0.25 })?;
        iterates.read(&mut values)?;
        values.slice_mut(s![..3, ..]).scaled_add(0.1, &iterates.image(&points.slice(0..3))?);
        Ok(values)
    }
}
