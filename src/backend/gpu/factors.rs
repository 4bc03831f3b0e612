//! Building and factoring a batch of blocks on the device. factor/blocks.wgsl has the method.
//!
//! A block whose pivots the device's precision cannot resolve is done again in f64 on the host.

use std::rc::Rc;

use ndarray::{Array2, s};
use rayon::prelude::*;

use super::field::Selection;
use super::jobs::{ApplyJob, FactorJob};
use super::layout::PointSet;
use super::shader::{Shader, pair_work};
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Matrix, Space};
use crate::error::Result;

/// The most memory for one batch's factors, and for its steps.
pub(super) const BATCH_BYTES: usize = 256 << 20;
/// Columns that a thread of the apply shader holds.
const APPLIED_COLUMNS: usize = 4;

/// The rows that each of these blocks takes in a batch.
pub(super) fn height(blocks: &[Vec<u32>]) -> usize {
    blocks.iter().map(Vec::len).fold(1, usize::max).next_multiple_of(TILE)
}

/// The rows of a batch, with each block padded to one height.
pub(super) struct Slots {
    pub height: usize,
    pub rows: wgpu::Buffer,
    pub points: PointSet,
    pub noise: wgpu::Buffer,
}

impl Stream {
    /// How many blocks of this many rows make a batch. None, if one alone is past a binding.
    pub fn batch_blocks(&self, space: Space, rows: usize, columns: usize) -> usize {
        let height = rows.next_multiple_of(TILE);
        let widest = columns.max(height);
        let wanted = (BATCH_BYTES / self.matrix_bytes(height, widest)).max(1);
        let bound = self.tuning.binding_bytes / self.matrix_bytes(height, widest);
        // The last limit keeps a gather of all the batch's rows on one axis.
        wanted.min(bound).min(self.shard_rows(space, widest) / height).min(AXIS * TILE / height)
    }
}

/// U for each block, where A_II⁻¹ = UUᵀ. It lives in the stream's scratch space, until the next batch.
pub(super) struct Inverses {
    stream: Rc<Stream>,
    tiles: usize,
    factors: wgpu::Buffer,
}

impl Inverses {
    pub fn new(stream: Rc<Stream>, matrix: Matrix<'_>, blocks: &[Vec<u32>], slots: &Slots) -> Result<Self> {
        let factors = stream.scratch("factors", blocks.len() * stream.matrix_bytes(slots.height, slots.height));
        let inverses = Self { stream, tiles: slots.height / TILE, factors };
        let failures = inverses.factor(matrix.space, blocks.len(), slots)?;
        let failed: Vec<usize> = (0..blocks.len()).filter(|&block| failures[block] != 0).collect();
        for some in failed.chunks(rayon::current_num_threads()) {
            log::debug!("{} blocks are factored again on the host", some.len());
            let rescued: Vec<_> =
                some.par_iter().map(|&block| padded_inverse(matrix, &blocks[block], slots.height)).collect();
            for (block, inverse) in some.iter().zip(rescued) {
                let bytes = inverses.stream.pack(&inverse?);
                inverses.stream.overwrite(&inverses.factors, block * bytes.len(), &bytes)?;
            }
        }
        Ok(inverses)
    }

    /// Factors every block, and gives a number for each that is zero if it succeeded.
    fn factor(&self, space: Space, blocks: usize, slots: &Slots) -> Result<Vec<u32>> {
        let Self { stream, tiles, factors } = self;
        let corners = stream.scratch("corners", blocks * stream.matrix_bytes(TILE, TILE));
        let failures = stream.buffer("failures", 4 * blocks);
        let rounding = if stream.double { f64::EPSILON } else { f32::EPSILON.into() };
        // A step's relative error is about the rounding times √height over the least pivot.
        let least_pivot = (8.0 * rounding * (slots.height as f64).sqrt()) as f32;
        let run = |shader, buffers: &[&wgpu::Buffer], step: usize, grid: [usize; 3], entry_work: usize| {
            let job = FactorJob { tiles: *tiles as u32, step: step as u32, least_pivot };
            let work = (grid.iter().product::<usize>() * TILE * TILE * entry_work) as f64;
            stream.dispatch(Dispatch { shader, buffers, job, grid, work })
        };
        let points = &slots.points.words;
        let operands = [points, points, &slots.rows, &slots.noise, factors];
        run(Shader::Gram { space }, &operands, 0, [*tiles, *tiles, blocks], pair_work(space))?;
        for step in 0..*tiles {
            if step > 0 {
                run(Shader::Eliminate, &[factors], step, [*tiles, blocks, 1], step * TILE)?;
            }
            run(Shader::Corner, &[factors, &corners, &failures], step, [blocks, 1, 1], 4 * TILE)?;
            run(Shader::Panel, &[&corners, factors], step, [*tiles, blocks, 1], 2 * TILE)?;
        }
        let mut flags = vec![0; blocks];
        stream.read(&mut [(&failures, bytemuck::cast_slice_mut(&mut flags))])?;
        Ok(flags)
    }

    /// Writes A_II⁻¹ · values to `out`, from this tile on. The values' padding must be zero.
    pub fn apply(
        &self,
        block: usize,
        (values, columns): (&wgpu::Buffer, usize),
        (out, first_out_tile): (&wgpu::Buffer, usize),
    ) -> Result<()> {
        let height = self.tiles * TILE;
        let whitened = self.stream.scratch("whitened", self.stream.matrix_bytes(height, columns));
        let each = columns.min(APPLIED_COLUMNS);
        for (transposed, values, out, first_out_tile) in
            [(true, values, &whitened, 0), (false, &whitened, out, first_out_tile)]
        {
            self.stream.dispatch(Dispatch {
                shader: Shader::Apply { transposed, columns: each },
                buffers: &[&self.factors, values, out],
                job: ApplyJob {
                    tiles: self.tiles as u32,
                    block: block as u32,
                    columns: columns as u32,
                    first_out_tile: first_out_tile as u32,
                },
                grid: [self.tiles, columns.div_ceil(each), 1],
                work: (2 * height * height * columns) as f64,
            })?;
        }
        Ok(())
    }
}

fn padded_inverse(matrix: Matrix<'_>, rows: &[u32], height: usize) -> Result<Array2<f64>> {
    let mut padded = Array2::zeros((height, height));
    padded.slice_mut(s![..rows.len(), ..rows.len()]).assign(&matrix.factor(rows)?.inverse_factor().t());
    Ok(padded)
}

impl Inverses {
    /// One column of each of the first blocks' U, as a row.
    pub fn column(&self, blocks: usize, column: usize) -> Result<Array2<f64>> {
        let Self { stream, tiles, factors } = self;
        let height = tiles * TILE;
        // As a matrix of one column, the buffer has a row for each of its entries.
        let entry = |row: usize| ((row / TILE * height + column) * TILE + row % TILE) as u32;
        let entries: Vec<u32> = (0..blocks * height).map(entry).collect();
        let selection = Selection { list: &stream.upload_rows([&entries[..]], TILE)?, slots: 0..entries.len() };
        let gathered = stream.zeros("columns of factors", entries.len(), 1);
        stream.move_rows(Shader::GATHER_REALS, &selection, &(0..entries.len() * height), 1, &[factors, &gathered])?;
        let mut out = Array2::zeros((entries.len(), 1));
        stream.download(&mut [(&gathered, out.view_mut())])?;
        Ok(out.into_shape_with_order((blocks, height)).expect("a row for each block"))
    }

    /// For a device that holds only some of the points: the blocks' own come from the host.
    pub fn of_rows(stream: Rc<Stream>, matrix: Matrix<'_>, blocks: &[Vec<u32>]) -> Result<Self> {
        let height = height(blocks);
        let mut filled = Vec::new();
        let mut noise = Array2::zeros((height * blocks.len(), 1));
        for rows in blocks {
            noise
                .slice_mut(s![filled.len()..filled.len() + rows.len(), 0])
                .assign(&ndarray::aview1(&matrix.noise_at(rows)));
            filled.extend(rows.iter().cycle().take(height));
        }
        let slots = Slots {
            height,
            rows: stream.upload_rows(blocks.iter().map(Vec::as_slice), height)?,
            points: stream.upload_points(matrix.space, [&matrix.points.select(&filled)])?,
            noise: stream.upload_matrices("block noise", [&*noise])?,
        };
        Self::new(stream, matrix, blocks, &slots)
    }
}

#[cfg(feature = "mpi")]
impl crate::backend::descent::Factors for Inverses {
    fn solve(&self, block: usize, values: &mut ndarray::ArrayRef2<f64>) -> Result<()> {
        let mut bytes = self.stream.pack(values);
        bytes.resize(self.stream.matrix_bytes(self.tiles * TILE, values.ncols()), 0);
        let held = self.stream.upload("block residual", &bytes)?;
        self.apply(block, (&held, values.ncols()), (&held, 0))?;
        self.stream.download(&mut [(&held, values.view_mut())])
    }
}
