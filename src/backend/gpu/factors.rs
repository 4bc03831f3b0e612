//! Building and factoring a batch of blocks on the device. factor/blocks.wgsl has the method.
//!
//! A block whose pivots the device's precision cannot resolve is done again in f64 on the host.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::Zeroable;
use ndarray::{Array2, ArrayRef1, Axis, s};
use rayon::prelude::*;

use super::field::Selection;
use super::jobs::FactorJob;
use super::layout::PointSet;
use super::product::MEMORY_WORK;
use super::shader::{Shader, pair_work, width};
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Basis, Matrix, Space};
use crate::dense::Cholesky;
use crate::error::Result;
use crate::points::subranges;

/// The most memory for one batch's factors, and for its steps.
pub(super) const BATCH_BYTES: usize = 256 << 20;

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

impl Slots {
    /// Collects the points and the noise of the rows in this list. Each source is some rows, their points and their noise.
    pub fn gather<'a>(
        stream: &Stream,
        space: Space,
        rows: wgpu::Buffer,
        (blocks, height): (usize, usize),
        sources: impl Iterator<Item = (Range<usize>, &'a PointSet, &'a wgpu::Buffer)>,
    ) -> Result<Self> {
        let width = width(space, Basis::Kernel);
        let words = stream.scratch("block points", stream.matrix_bytes(blocks * height, width));
        let noise = stream.scratch("block noise", stream.matrix_bytes(blocks * height, 1));
        let all = Selection { list: &rows, slots: 0..blocks * height };
        let mut radius = 0.0;
        for (held, points, held_noise) in sources {
            stream.move_rows(Shader::gather_points(space), &all, &held, width, &[&points.words, &words])?;
            stream.move_rows(Shader::GATHER_REALS, &all, &held, 1, &[held_noise, &noise])?;
            radius = points.radius.max(radius);
        }
        Ok(Self { height, rows, points: PointSet { words, boxes: None, radius }, noise })
    }
}

impl Stream {
    /// The shaders that factor blocks.
    pub fn factor_shaders(space: Space) -> [Shader; 4] {
        [Shader::Gram { space }, Shader::Eliminate, Shader::Corner, Shader::Panel]
    }

    /// How many blocks of this many rows make a batch. Zero if a single block exceeds the size of a binding.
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
    blocks: usize,
    factors: wgpu::Buffer,
}

impl Inverses {
    /// `on_host` factors the block at a position again, in f64.
    pub fn new(
        stream: Rc<Stream>,
        space: Space,
        slots: &Slots,
        blocks: usize,
        on_host: impl Fn(usize) -> Result<Cholesky> + Sync,
    ) -> Result<Self> {
        let height = slots.height;
        let factors = stream.scratch("factors", blocks * stream.matrix_bytes(height, height));
        let inverses = Self { stream, tiles: height / TILE, blocks, factors };
        let failures = inverses.factor(space, slots)?;
        let failed: Vec<usize> = (0..blocks).filter(|&block| failures[block] != 0).collect();
        for some in failed.chunks(rayon::current_num_threads()) {
            log::debug!("{} blocks are factored again on the host", some.len());
            let rescued: Vec<_> =
                some.par_iter().map(|&block| on_host(block).map(|factor| padded_inverse(&factor, height))).collect();
            for (block, inverse) in some.iter().zip(rescued) {
                let bytes = inverses.stream.pack(&inverse?);
                inverses.stream.overwrite(&inverses.factors, block * bytes.len(), &bytes)?;
            }
        }
        Ok(inverses)
    }

    /// Runs a grid in as many dispatches as the watchdog's budget calls for.
    fn run(
        &self,
        shader: Shader,
        buffers: &[&wgpu::Buffer],
        job: FactorJob,
        grid: [Range<usize>; 3],
        group_work: usize,
    ) -> Result<()> {
        let mut most = ((self.stream.tuning.submission_work / group_work as f64) as usize).max(1);
        let [xs, ys, zs] = grid.map(|axis| {
            let each = axis.len().clamp(1, most);
            most /= each;
            subranges(axis, each)
        });
        for z in zs {
            for (x, y) in ys.clone().flat_map(|y| xs.clone().map(move |x| (x, y.clone()))) {
                let [first_x, first_y, first_z] = [x.start, y.start, z.start].map(|start| start as u32);
                let job = FactorJob { tiles: self.tiles as u32, first_x, first_y, first_z, ..job };
                let grid = [x.len(), y.len(), z.len()];
                let work = (grid.iter().product::<usize>() * group_work) as f64;
                self.stream.dispatch(Dispatch { shader, buffers, job, grid, work })?;
            }
        }
        Ok(())
    }

    /// Factors every block, and gives a number for each that is zero if it succeeded.
    fn factor(&self, space: Space, slots: &Slots) -> Result<Vec<u32>> {
        let Self { ref stream, tiles, blocks, ref factors } = *self;
        stream.prepare(Stream::factor_shaders(space));
        let corners = stream.scratch("corners", blocks * stream.matrix_bytes(TILE, TILE));
        let failures = stream.buffer("failures", 4 * blocks);
        let rounding = if stream.double { f64::EPSILON } else { f32::EPSILON.into() };
        // A step's relative error is about the rounding times √height over the least pivot.
        let least_pivot = (8.0 * rounding * (slots.height as f64).sqrt()) as f32;
        let run = |shader, buffers: &[&wgpu::Buffer], step: usize, grid: [usize; 3], entry_work: usize| {
            let job = FactorJob { step: step as u32, least_pivot, ..FactorJob::zeroed() };
            self.run(shader, buffers, job, grid.map(|length| 0..length), TILE * TILE * entry_work)
        };
        let points = &slots.points.words;
        let operands = [points, points, &slots.rows, &slots.noise, factors];
        run(Shader::Gram { space }, &operands, 0, [tiles, tiles, blocks], pair_work(space))?;
        for step in 0..tiles {
            if step > 0 {
                run(Shader::Eliminate, &[factors], step, [tiles, blocks, 1], step * TILE)?;
            }
            run(Shader::Corner, &[factors, &corners, &failures], step, [blocks, 1, 1], 4 * TILE)?;
            run(Shader::Panel, &[&corners, factors], step, [tiles, blocks, 1], 2 * TILE)?;
        }
        let mut flags = vec![0; blocks];
        stream.read(&mut [(&failures, bytemuck::cast_slice_mut(&mut flags))])?;
        Ok(flags)
    }

    /// values ← A_II⁻¹ values, for these blocks. `values` has the blocks from `first` on, stacked.
    pub fn apply(&self, blocks: Range<usize>, (values, columns): (&wgpu::Buffer, usize), first: usize) -> Result<()> {
        let height = self.tiles * TILE;
        let whitened = self.stream.scratch("whitened", self.stream.matrix_bytes(self.blocks * height, columns));
        let job = FactorJob { columns: columns as u32, first_block: first as u32, ..FactorJob::zeroed() };
        for (transposed, values, out) in [(true, values, &whitened), (false, &whitened, values)] {
            let shader = Shader::apply(transposed, columns);
            let Shader::Apply { columns: each, .. } = shader else { unreachable!("it is made as one") };
            let grid = [0..self.tiles, 0..columns.div_ceil(each), blocks.clone()];
            self.run(shader, &[&self.factors, values, out], job, grid, TILE * height * (each + MEMORY_WORK / 4))?;
        }
        Ok(())
    }

    /// [`Descent::gains`](crate::backend::Descent::gains) of all blocks' steps, as blocks × rows.
    pub fn gains(&self, steps: &wgpu::Buffer, importance: &ArrayRef1<f64>) -> Result<Array2<f64>> {
        let Self { ref stream, tiles, blocks, ref factors } = *self;
        let weights = stream.upload_matrices("importance", [&*importance.view().insert_axis(Axis(1))])?;
        let gains = stream.scratch("gains", stream.matrix_bytes(blocks * tiles * TILE, 1));
        let job = FactorJob { columns: importance.len() as u32, ..FactorJob::zeroed() };
        let work = MEMORY_WORK * TILE * (tiles * TILE + importance.len()) / 4;
        self.run(Shader::Gains, &[factors, steps, &weights, &gains], job, [0..tiles, 0..blocks, 0..1], work)?;
        self.by_block(&gains)
    }

    /// Reads a value for each row of each block.
    fn by_block(&self, values: &wgpu::Buffer) -> Result<Array2<f64>> {
        let shape = (self.blocks, self.tiles * TILE);
        let mut out = Array2::zeros((shape.0 * shape.1, 1));
        self.stream.download(&mut [(values, out.view_mut())])?;
        Ok(out.into_shape_with_order(shape).expect("a row for each block"))
    }

    /// One column of each block's U, as a row.
    pub fn column(&self, column: usize) -> Result<Array2<f64>> {
        let Self { stream, tiles, blocks, factors } = self;
        let height = tiles * TILE;
        // As a matrix of one column, the buffer has a row for each of its entries.
        let entry = |row: usize| ((row / TILE * height + column) * TILE + row % TILE) as u32;
        let entries: Vec<u32> = (0..blocks * height).map(entry).collect();
        let selection = Selection { list: &stream.upload_rows([&entries[..]], TILE)?, slots: 0..entries.len() };
        let gathered = stream.zeros("columns of factors", entries.len(), 1);
        stream.move_rows(Shader::GATHER_REALS, &selection, &(0..entries.len() * height), 1, &[factors, &gathered])?;
        self.by_block(&gathered)
    }

    /// Factors blocks whose points are uploaded from the host, for a device that does not hold all the points.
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
        Self::new(stream, matrix.space, &slots, blocks.len(), |block| matrix.factor(&blocks[block]))
    }
}

fn padded_inverse(factor: &Cholesky, height: usize) -> Array2<f64> {
    let mut padded = Array2::zeros((height, height));
    padded.slice_mut(s![..factor.len(), ..factor.len()]).assign(&factor.inverse_factor().t());
    padded
}

#[cfg(feature = "mpi")]
impl crate::backend::descent::Factors for Inverses {
    fn solve(&self, block: usize, values: &mut ndarray::ArrayRef2<f64>) -> Result<()> {
        let mut bytes = self.stream.pack(values);
        bytes.resize(self.stream.matrix_bytes(self.tiles * TILE, values.ncols()), 0);
        let held = self.stream.upload("block residual", &bytes)?;
        self.apply(block..block + 1, (&held, values.ncols()), block)?;
        self.stream.download(&mut [(&held, values.view_mut())])
    }
}
