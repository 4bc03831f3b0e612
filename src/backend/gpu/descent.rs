//! Block descent that lives on the device. A sweep uploads row numbers, and reads back one flag for each block, any
//! gains, the residual's norms, the probe rows' weights and the watched points' predictions.

use std::ops::Range;
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayRef1, Axis, Zip, s};

use super::factors::{Inverses, Slots, height};
use super::field::Selection;
use super::jobs::{CopyJob, SquaresJob};
use super::layout::Shard;
use super::product::{MEMORY_WORK, Operand, Product};
use super::shader::Shader;
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::descent::GoOn;
use crate::backend::tiles::TILE;
use crate::backend::{Basis, Block, Descent, Iterate, Matrix, Plan, Readout};
use crate::columnwise::{copy, in_runs, norms};
use crate::error::Result;
use crate::points::{Points, ranges, select_rows};

// A shard's matrices.
const RESIDUAL: usize = 0;
/// The sum of all steps since the start. It is small where the start is good, and so keeps more digits than α would.
const CHANGE: usize = 1;
const KEPT: usize = 2;

pub(super) struct State<'a> {
    stream: Rc<Stream>,
    matrix: Matrix<'a>,
    shards: Vec<Shard<3>>,
    /// Each shard's λ.
    noise: Vec<wgpu::Buffer>,
    start: Array2<f64>,
    /// The unit of each column on the device: a power of two, which keeps squares within range and rounds nothing.
    units: Array1<f64>,
    probes: Vec<u32>,
    /// The watched points, and their predictions after the last sweep. They are accumulated from each sweep's change,
    /// so that rounding error is not mistaken for a change.
    watched: Points,
    predictions: Array2<f64>,
    /// The present sweep's shared rows, their pending steps, and the watched points' moves.
    shared: Vec<u32>,
    pending: Vec<Shard<1>>,
    moves: Vec<Shard<1>>,
    /// Whether the device's weights, and its fallback weights, are newer than the host's copies.
    moved: bool,
    kept: bool,
}

/// Some factored blocks, and a matrix with a row for each of their slots.
struct Batch {
    slots: Slots,
    inverses: Inverses,
    steps: wgpu::Buffer,
}

impl<'a> State<'a> {
    pub fn new(
        stream: Rc<Stream>,
        matrix: Matrix<'a>,
        start: &Iterate,
        plan: Plan<'_>,
        watched: Array2<f64>,
    ) -> Result<Self> {
        let units = norms(&start.residual).mapv(|norm| if norm.is_normal() { norm.log2().round().exp2() } else { 1.0 });
        let columns = units.len();
        let small = [
            Shader::gather_points(matrix.space),
            Shader::GATHER_REALS,
            Shader::Scatter,
            Shader::Deposit,
            Shader::Gains,
            Shader::Squares,
            Shader::Copy,
        ];
        let products = stream.product_shaders(Product::new(matrix.space, Basis::Kernel, columns, -1.0));
        let applied = [false, true].map(|transposed| Shader::apply(transposed, columns));
        stream.prepare(products.chain(Stream::factor_shaders(matrix.space)).chain(applied).chain(small));
        let shards = stream.shards::<3>(matrix.space, matrix.points, units.len())?;
        let mut noise = Vec::new();
        for Shard { rows, matrices, .. } in &shards {
            let residual = start.residual.slice(s![rows.clone(), ..]);
            stream.write_matrix(&matrices[RESIDUAL], &residual, |column, value| value / units[column])?;
            let column = ndarray::aview1(&matrix.noise[rows.clone()]).insert_axis(Axis(1));
            noise.push(stream.upload_matrices("noise", [&*column])?);
        }
        // New zeros take no memory until they are written.
        let start = if start.is_cold() { Array2::zeros(start.weights.dim()) } else { copy(&start.weights) };
        Ok(Self {
            stream,
            matrix,
            shards,
            noise,
            start,
            units,
            probes: plan.probes.to_vec(),
            watched: plan.watched.clone(),
            predictions: watched,
            shared: Vec::new(),
            pending: Vec::new(),
            moves: Vec::new(),
            moved: false,
            kept: false,
        })
    }

    fn columns(&self) -> usize {
        self.units.len()
    }

    fn product(&self) -> Product {
        Product::new(self.matrix.space, Basis::Kernel, self.columns(), -1.0)
    }

    /// The blocks in batches of one size, so that none is too small to fill the device.
    fn batches<'b>(&self, blocks: &'b [Block]) -> std::slice::Chunks<'b, Block> {
        let rows = blocks.iter().map(|block| block.shared.len() + block.rows.len()).fold(1, usize::max);
        let most = self.stream.batch_blocks(self.matrix.space, rows, self.columns());
        blocks.chunks(blocks.len().div_ceil(blocks.len().div_ceil(most).max(1)).max(1))
    }

    fn factor(&self, blocks: &[Block]) -> Result<Batch> {
        let Self { stream, matrix, .. } = self;
        let rows: Vec<_> = blocks.iter().map(|block| block.all_rows(&self.shared)).collect();
        let height = height(&rows);
        let list = stream.upload_rows(rows.iter().map(Vec::as_slice), height)?;
        let sources =
            self.shards.iter().zip(&self.noise).map(|(shard, noise)| (shard.rows.clone(), &shard.points, noise));
        let slots = Slots::gather(stream, matrix.space, list, (blocks.len(), height), sources)?;
        let inverses =
            Inverses::new(stream.clone(), matrix.space, &slots, blocks.len(), |block| matrix.factor(&rows[block]))?;
        let steps = stream.scratch("block steps", stream.matrix_bytes(height * blocks.len(), self.columns()));
        Ok(Batch { slots, inverses, steps })
    }

    /// Writes the steps that these blocks of a batch would take now.
    fn solve(&self, Batch { slots, inverses, steps }: &Batch, blocks: Range<usize>) -> Result<()> {
        let block_rows = Selection { list: &slots.rows, slots: blocks.start * slots.height..blocks.end * slots.height };
        self.stream.gather(&block_rows, (&self.shards, RESIDUAL), self.columns(), steps)?;
        let targets = Operand {
            points: &slots.points,
            matrix: steps,
            tiles: block_rows.slots.start / TILE..block_rows.slots.end / TILE,
        };
        for shard in &self.pending {
            self.stream.product(self.product(), &targets, &shard.operand())?;
        }
        inverses.apply(blocks, (steps, self.columns()), 0)
    }

    /// Steps on one batch of blocks, adds to the watched points' moves, and says whether to go on.
    fn step_batch(&self, blocks: &[Block], go_on: &mut GoOn<'_>) -> Result<bool> {
        let stream = &self.stream;
        let columns = self.columns();
        let batch = self.factor(blocks)?;
        let Batch { slots, steps, .. } = &batch;
        let places = stream.upload_rows(blocks.iter().map(|block| &block.shared[..]), slots.height)?;
        let mut done = 0;
        let mut going = true;
        for (at, block) in blocks.iter().enumerate() {
            self.solve(&batch, at..at + 1)?;
            let first = at * slots.height;
            let first_own = first + block.shared.len();
            let shared = Selection { list: &places, slots: first..first_own };
            for shard in &self.pending {
                stream.move_rows(Shader::Deposit, &shared, &shard.rows, columns, &[steps, &shard.matrices[0]])?;
            }
            let all = Selection { list: &slots.rows, slots: first..first + slots.height };
            let tiles = first_own / TILE..(first_own + block.rows.len()).div_ceil(TILE);
            let sources = Operand { points: &slots.points, matrix: steps, tiles };
            for shard in &self.shards {
                let operands = [&slots.noise, steps, &shard.matrices[RESIDUAL], &shard.matrices[CHANGE]];
                stream.move_rows(Shader::Scatter, &all, &shard.rows, columns, &operands)?;
                stream.product(self.product(), &shard.operand(), &sources)?;
            }
            done += slots.height / TILE;
            going = go_on(block.rows.len())?;
            if !going {
                break;
            }
        }
        let sources = Operand { points: &slots.points, matrix: steps, tiles: 0..done };
        self.moves.iter().try_for_each(|targets| stream.product(self.product(), &targets.operand(), &sources))?;
        Ok(going)
    }

    /// One tile whose columns add up to the squared norms of a shard's residual.
    fn squares(&self, shard: &Shard<3>) -> Result<wgpu::Buffer> {
        let columns = self.columns();
        let out = self.stream.zeros("squares", TILE, columns);
        self.stream.dispatch(Dispatch {
            shader: Shader::Squares,
            buffers: &[&shard.matrices[RESIDUAL], &out],
            job: SquaresJob { rows: shard.rows.len() as u32, columns: columns as u32 },
            grid: [TILE, columns, 1],
            work: (MEMORY_WORK * shard.rows.len() * columns / 4) as f64,
        })?;
        Ok(out)
    }

    fn readout(&mut self) -> Result<Readout> {
        let stream = &self.stream;
        let columns = self.columns();
        let most = stream.shard_rows(self.matrix.space, columns);
        let mut held = Vec::new();
        for slots in ranges(self.probes.len(), most) {
            let list = &stream.upload_rows([&self.probes[slots.clone()]], TILE)?;
            let out = stream.zeros("probed weights", slots.len(), columns);
            stream.gather(&Selection { list, slots: 0..slots.len() }, (&self.shards, CHANGE), columns, &out)?;
            held.push(out);
        }
        for shard in &self.shards {
            held.push(self.squares(shard)?);
        }
        held.extend(self.moves.drain(..).flat_map(|shard| shard.matrices));
        let mut moved = Array2::zeros(self.predictions.dim());
        let mut change = Array2::zeros((self.probes.len(), columns));
        let mut squares = Array2::zeros((self.shards.len() * TILE, columns));
        let places = change.axis_chunks_iter_mut(Axis(0), most).chain(squares.axis_chunks_iter_mut(Axis(0), TILE));
        let places = places.chain(moved.axis_chunks_iter_mut(Axis(0), most));
        stream.download(&mut held.iter().zip(places).collect::<Vec<_>>())?;
        // The product has the sign −1, so `moved` is the negative of the change in the predictions.
        self.predictions -= &(moved * &self.units);
        Ok(Readout {
            norms: squares.sum_axis(Axis(0)).sqrt() * &self.units,
            probed: change * &self.units + select_rows(&self.start, &self.probes),
            watched: Some(self.predictions.clone()),
        })
    }

    /// Reads the start plus the change that matrix `which` holds. `out` stays as it is if the device fails.
    fn read_weights(&self, which: usize, out: &mut Array2<f64>) -> Result<()> {
        let mut weights = Array2::zeros(out.dim());
        self.stream.download_shards(&self.shards, which, &mut weights)?;
        let Self { start, units, .. } = self;
        in_runs(&mut weights, |rows, run| {
            let entries = Zip::from(run).and(start.slice(s![rows, ..])).and_broadcast(units);
            entries.for_each(|weight, start, unit| *weight = start + unit * *weight);
        });
        *out = weights;
        Ok(())
    }
}

impl Descent for State<'_> {
    fn begin(&mut self, shared: &[u32], _: &Iterate) -> Result<()> {
        let space = self.matrix.space;
        self.moved = true;
        self.shared = shared.to_vec();
        self.pending = self.stream.shards(space, &self.matrix.points.select(shared), self.columns())?;
        self.moves = self.stream.shards(space, &self.watched, self.columns())?;
        Ok(())
    }

    fn gains(&mut self, blocks: &[Block], importance: &ArrayRef1<f64>) -> Result<Vec<Vec<f64>>> {
        // The importances are scaled to a maximum of 1 on the device, which keeps the sums within f32's range.
        let importance = self.units.pow2() * importance;
        let scale = importance.fold(f64::MIN_POSITIVE, |most, value| value.max(most));
        let mut all = Vec::new();
        for blocks in self.batches(blocks) {
            let batch = self.factor(blocks)?;
            self.solve(&batch, 0..blocks.len())?;
            let gains = batch.inverses.gains(&batch.steps, &(&importance / scale))? * scale;
            let each = blocks.iter().zip(gains.rows());
            all.extend(
                each.map(|(block, gains)| {
                    gains.iter().skip(block.shared.len()).take(block.rows.len()).copied().collect()
                }),
            );
        }
        Ok(all)
    }

    fn step(&mut self, blocks: &[Block], go_on: &mut GoOn<'_>) -> Result<bool> {
        for batch in self.batches(blocks) {
            if !self.step_batch(batch, go_on)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn finish(&mut self, _: &mut Iterate) -> Result<Readout> {
        for shared in std::mem::take(&mut self.pending) {
            self.shards
                .iter()
                .try_for_each(|shard| self.stream.product(self.product(), &shard.operand(), &shared.operand()))?;
        }
        self.readout()
    }

    fn keep(&mut self, _: &mut Iterate) -> Result<()> {
        self.kept = true;
        self.shards.iter().try_for_each(|shard| {
            let quads = shard.tiles() * self.columns() * TILE / 4;
            self.stream.dispatch(Dispatch {
                shader: Shader::Copy,
                buffers: &[&shard.matrices[CHANGE], &shard.matrices[KEPT]],
                job: CopyJob { quads: quads as u32 },
                grid: [quads.div_ceil(256).min(AXIS), 1, 1],
                work: (2 * MEMORY_WORK * quads) as f64,
            })
        })
    }

    fn settle(&mut self, iterate: &mut Iterate) -> Result<()> {
        if std::mem::take(&mut self.kept) {
            self.read_weights(KEPT, &mut iterate.kept)?;
        }
        if std::mem::take(&mut self.moved) {
            self.read_weights(CHANGE, &mut iterate.weights)?;
            self.stream.download_shards(&self.shards, RESIDUAL, &mut iterate.residual)?;
            let units = &self.units;
            in_runs(&mut iterate.residual, |_, mut run| run *= units);
        }
        Ok(())
    }

    fn frees_host(&self) -> bool {
        true
    }
}
