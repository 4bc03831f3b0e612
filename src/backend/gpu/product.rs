//! Cutting a product into dispatches that respect the grid, loop, memory and time limits.

use std::ops::Range;

use super::layout::Shard;
use super::shader::{Shader, words};
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Basis, Space};
use crate::error::Result;
use crate::points::ranges;

/// Partial sums that one reduction adds, within its loop budget.
pub(super) const MOST_PARTS: usize = 4096;
/// The size of the scratch buffer for partial sums, which also keeps a reduction's grid on one axis.
const PARTIAL_BYTES: usize = 32 << 20;

/// Some tiles of points, and the matrix whose same tiles go with them.
pub(super) struct Operand<'a> {
    pub points: &'a wgpu::Buffer,
    pub matrix: &'a wgpu::Buffer,
    pub tiles: Range<usize>,
}

impl<const MATRICES: usize> Shard<MATRICES> {
    /// All of the shard, with its first matrix.
    pub fn operand(&self) -> Operand<'_> {
        Operand { points: &self.points, matrix: &self.matrices[0], tiles: 0..self.tiles() }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Product {
    pub space: Space,
    pub basis: Basis,
    pub columns: usize,
    pub negate: bool,
}

impl Stream {
    pub fn partial_bytes(&self) -> usize {
        PARTIAL_BYTES.min(self.tuning.binding_bytes)
    }

    /// targets' matrix ±= Φ(targets' points, sources' points) · sources' matrix.
    pub fn product<T>(&self, product: Product, targets: &Operand<'_>, sources: &Operand<'_>) -> Result<()> {
        let Product { space, basis, columns, negate } = product;
        let tuning = &self.tuning;
        let (shader, group_tiles, layers) = if space.count_bits == 0
            && space.dims <= tuning.narrow_dims
            && columns <= tuning.narrow_columns
        {
            (Shader::Narrow { space, basis, columns, threads: tuning.narrow_threads }, tuning.narrow_threads / 16, 1)
        } else {
            let layers = columns.div_ceil(16 * tuning.thread_columns);
            (Shader::Product { space, basis, columns: columns.div_ceil(16 * layers) }, 1, layers)
        };
        let span = shader.span();
        let word_cost = if space.count_bits > 1 { 16 } else { 2 };
        let pair_work = (TILE * TILE * (layers * (word_cost * words(space) + 12) + columns)) as f64;
        let pairs = ((tuning.submission_work / pair_work) as usize).max(span);
        let tile_bytes = TILE * columns * size_of::<T>();

        for rows in ranges(targets.tiles.len(), AXIS.min(pairs / span)) {
            let (first, tiles) = (targets.tiles.start + rows.start, rows.len());
            let groups = tiles.div_ceil(group_tiles);
            let parts = (self.partial_bytes() / (tiles * tile_bytes)).min(MOST_PARTS);
            let split = groups * layers < tuning.filling_groups && sources.tiles.len() > span && parts > 1;
            let spans = (pairs / (tiles * span)).min(if split { parts } else { shader.tile_budget() / span });
            for run in ranges(sources.tiles.len(), spans * span) {
                let (first_source, parts) =
                    (sources.tiles.start + run.start, if split { run.len().div_ceil(span) } else { 1 });
                let out = if split { self.partials(parts * tiles * tile_bytes) } else { targets.matrix.clone() };
                self.dispatch(Dispatch {
                    shader,
                    buffers: &[targets.points, sources.points, sources.matrix, &out],
                    job: &[first, tiles, first_source, run.len(), columns, split.into(), negate.into()],
                    grid: [groups, parts, layers],
                    work: pair_work * (tiles * run.len()) as f64,
                })?;
                if split {
                    self.reduce(&out, parts, targets.matrix, first * columns * 16..(first + tiles) * columns * 16)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the partial sums to these quads of `out`.
    pub fn reduce(&self, partials: &wgpu::Buffer, parts: usize, out: &wgpu::Buffer, quads: Range<usize>) -> Result<()> {
        self.dispatch(Dispatch {
            shader: Shader::Reduce,
            buffers: &[partials, out],
            job: &[quads.len(), parts, quads.start],
            grid: [quads.len().div_ceil(64), 1, 1],
            work: (MEMORY_WORK * quads.len() * parts) as f64,
        })
    }
}

/// Arithmetic instructions that take about as long as moving one quad through memory.
pub(super) const MEMORY_WORK: usize = 200;
