//! Block descent that lives on the device. A pass uploads row numbers, and reads back one flag for each
//! block, the residual's norms, the probe rows' weights and the watched points' predictions.

use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayRef2, Axis, Zip, s};

use super::factors::{Inverses, Slots, height};
use super::field::Selection;
use super::jobs::{CopyJob, SquaresJob};
use super::layout::{PointSet, Shard};
use super::product::{MEMORY_WORK, Operand, Product};
use super::shader::{Shader, width};
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::descent::GoOn;
use crate::backend::tiles::TILE;
use crate::backend::{Basis, Descent, Iterate, Matrix, Plan, Reading};
use crate::columnwise::norms;
use crate::error::Result;
use crate::kernel::Covariance;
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
    /// The watched points, and their predictions after the last pass. Adding up each pass's own move keeps
    /// rounding from passing for movement.
    watched: Points,
    predictions: Array2<f64>,
    /// Whether the device has later weights than the host, and later kept ones.
    moved: bool,
    kept: bool,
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
        let shards = stream.shards::<3>(matrix.space, matrix.points, units.len())?;
        let mut noise = Vec::new();
        for Shard { rows, matrices, .. } in &shards {
            let residual = &start.residual.slice(s![rows.clone(), ..]) / &units;
            stream.overwrite(&matrices[RESIDUAL], 0, &stream.pack(&residual))?;
            let column = ndarray::aview1(&matrix.noise[rows.clone()]).insert_axis(Axis(1));
            noise.push(stream.upload_matrices("noise", [&*column])?);
        }
        let start = start.weights.clone();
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
            moved: false,
            kept: false,
        })
    }

    fn columns(&self) -> usize {
        self.units.len()
    }

    /// Collects the points and the noise of these blocks from the shards.
    fn slots(&self, blocks: &[Vec<u32>]) -> Result<Slots> {
        let stream = &self.stream;
        let height = height(blocks);
        let count = height * blocks.len();
        let width = width(self.matrix.space, Basis::Kernel);
        let rows = stream.upload_rows(blocks.iter().map(Vec::as_slice), height)?;
        let words = stream.scratch("block points", stream.matrix_bytes(count, width));
        let noise = stream.scratch("block noise", stream.matrix_bytes(count, 1));
        let all = Selection { list: &rows, slots: 0..count };
        let gather_words = Shader::Gather { packed: matches!(self.matrix.space.covariance, Covariance::Similarity(_)) };
        for (shard, own_noise) in self.shards.iter().zip(&self.noise) {
            stream.move_rows(gather_words, &all, &shard.rows, width, &[&shard.points.words, &words])?;
            stream.move_rows(Shader::GATHER_REALS, &all, &shard.rows, 1, &[own_noise, &noise])?;
        }
        let radius = self.shards.iter().map(|shard| shard.points.radius).fold(0.0, f64::max);
        Ok(Slots { height, rows, points: PointSet { words, boxes: None, radius }, noise })
    }

    /// Steps on one batch of blocks, adds to the watched points' moves, and says whether to go on.
    fn batch(&self, blocks: &[Vec<u32>], moves: &[Shard<1>], go_on: &mut GoOn<'_>) -> Result<bool> {
        let stream = &self.stream;
        let columns = self.columns();
        let slots = self.slots(blocks)?;
        let inverses = Inverses::new(stream.clone(), self.matrix, blocks, &slots)?;
        let gathered = stream.scratch("block residual", stream.matrix_bytes(slots.height, columns));
        let steps = stream.scratch("block steps", stream.matrix_bytes(slots.height * blocks.len(), columns));
        let product = Product::new(self.matrix.space, Basis::Kernel, columns, -1.0);
        let mut done = 0;
        let mut going = true;
        for (block, rows) in blocks.iter().enumerate() {
            let first = block * slots.height;
            let own = Selection { list: &slots.rows, slots: first..first + slots.height };
            stream.gather(&own, (&self.shards, RESIDUAL), columns, &gathered)?;
            inverses.apply(block, (&gathered, columns), (&steps, first / TILE))?;
            let tiles = first / TILE..(first + rows.len()).div_ceil(TILE);
            let sources = Operand { points: &slots.points, matrix: &steps, tiles };
            for shard in &self.shards {
                let operands = [&slots.noise, &steps, &shard.matrices[RESIDUAL], &shard.matrices[CHANGE]];
                stream.move_rows(Shader::Scatter, &own, &shard.rows, columns, &operands)?;
                stream.product(product, &shard.operand(), &sources)?;
            }
            done += slots.height / TILE;
            going = go_on(rows.len())?;
            if !going {
                break;
            }
        }
        let sources = Operand { points: &slots.points, matrix: &steps, tiles: 0..done };
        moves.iter().try_for_each(|targets| stream.product(product, &targets.operand(), &sources))?;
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

    fn reading(&mut self, moves: Vec<Shard<1>>) -> Result<Reading> {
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
        held.extend(moves.into_iter().flat_map(|shard| shard.matrices));
        let mut moved = Array2::zeros(self.predictions.dim());
        let mut change = Array2::zeros((self.probes.len(), columns));
        let mut squares = Array2::zeros((self.shards.len() * TILE, columns));
        let places = change.axis_chunks_iter_mut(Axis(0), most).chain(squares.axis_chunks_iter_mut(Axis(0), TILE));
        let places = places.chain(moved.axis_chunks_iter_mut(Axis(0), most));
        stream.download(&mut held.iter().zip(places).collect::<Vec<_>>())?;
        // The moves were made by the product that subtracts.
        self.predictions -= &(moved * &self.units);
        Ok(Reading {
            norms: squares.sum_axis(Axis(0)).sqrt() * &self.units,
            probed: change * &self.units + select_rows(&self.start, &self.probes),
            watched: Some(self.predictions.clone()),
        })
    }

    /// One of the shards' matrices, still in the device's units.
    fn read(&self, which: usize, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            self.stream.download(&mut [(&shard.matrices[which], out.slice_mut(s![shard.rows.clone(), ..]))])
        })
    }

    /// The weights after the change in this matrix. `out` stays as it is if the device fails.
    fn read_weights(&self, which: usize, out: &mut Array2<f64>) -> Result<()> {
        let mut weights = Array2::zeros(out.dim());
        self.read(which, &mut weights)?;
        let entries = Zip::from(&mut weights).and(&self.start).and_broadcast(&self.units);
        entries.for_each(|weight, start, unit| *weight = start + unit * *weight);
        *out = weights;
        Ok(())
    }
}

impl Descent for State<'_> {
    fn pass(&mut self, blocks: &[Vec<u32>], _: &mut Iterate, go_on: &mut GoOn<'_>) -> Result<Reading> {
        self.moved = true;
        let most = self.stream.batch_blocks(self.matrix.space, height(blocks), self.columns());
        let moves = self.stream.shards(self.matrix.space, &self.watched, self.columns())?;
        // Batches of one size, so that none is too small to fill the device.
        for batch in blocks.chunks(blocks.len().div_ceil(blocks.len().div_ceil(most))) {
            if !self.batch(batch, &moves, go_on)? {
                break;
            }
        }
        self.reading(moves)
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
            self.read(RESIDUAL, &mut iterate.residual)?;
            iterate.residual *= &self.units;
        }
        Ok(())
    }

    fn frees_host(&self) -> bool {
        true
    }
}
