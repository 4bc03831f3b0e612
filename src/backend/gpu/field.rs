//! A sharded matrix on the device, and block descent on it with no read-back between steps.

use std::marker::PhantomData;
use std::rc::Rc;

use ndarray::{Array2, ArrayRef2, s};
use rayon::prelude::*;

use super::layout::Shard;
use super::product::{MEMORY_WORK, Operand, Product};
use super::shader::Shader;
use super::stream::{Dispatch, Stream};
use crate::backend::tiles::{Float, TILE, Tiles};
use crate::backend::{Basis, Block, Factoriser, Field, Space, Term, descend_on_host};
use crate::error::Result;
use crate::points::Points;

pub(super) struct Values<T> {
    stream: Rc<Stream>,
    space: Space,
    columns: usize,
    shards: Vec<Shard<1>>,
    /// Steps that are still on the device, with the row that each slot belongs to.
    unsettled: Vec<(wgpu::Buffer, Vec<Option<u32>>)>,
    precision: PhantomData<T>,
}

impl<T: Float> Values<T> {
    pub fn new(stream: Rc<Stream>, space: Space, points: &Points, columns: usize) -> Result<Self> {
        let shards = stream.shards::<T, 1>(space, points, columns)?;
        Ok(Self { stream, space, columns, shards, unsettled: Vec::new(), precision: PhantomData })
    }

    fn add_operand(&self, basis: Basis, negate: bool, sources: &Operand<'_>) -> Result<()> {
        let product = Product { space: self.space, basis, columns: self.columns, negate };
        self.shards.iter().try_for_each(|shard| self.stream.product::<T>(product, &shard.operand(), sources))
    }

    fn gather_into(&self, rows: &wgpu::Buffer, first_slot: usize, slots: usize, out: &wgpu::Buffer) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            self.stream.dispatch(Dispatch {
                shader: Shader::Gather,
                buffers: &[rows, &shard.matrices[0], out],
                job: &[first_slot, slots, shard.rows.start, shard.rows.len(), self.columns],
                grid: [slots.div_ceil(64), self.columns, 1],
                work: (MEMORY_WORK * slots * self.columns) as f64,
            })
        })
    }

    /// Descends on blocks whose factors, points and steps each fit one binding.
    fn descend_together(&mut self, blocks: &[Block<'_>], factoriser: &Factoriser<'_>, height: usize) -> Result<()> {
        let (stream, columns) = (&self.stream, self.columns);
        let pack_inverse = |block: &Block<'_>| {
            let (size, padded) = (block.rows.len(), block.rows.len().next_multiple_of(TILE));
            let mut inverse = Array2::zeros((padded, padded)).reversed_axes();
            inverse.slice_mut(s![..size, ..size]).assign(&factoriser(block)?.inverse_factor());
            Ok(Tiles::<T>::pack(&inverse, 1.0).lines)
        };
        let factors = stream
            .upload("inverse factors", &blocks.par_iter().map(pack_inverse).collect::<Result<Vec<_>>>()?.concat())?;
        let rows = stream.upload_rows(blocks.iter().map(|block| block.rows))?;
        let points = stream.upload_points::<T>(self.space, blocks.iter().map(|block| &block.points))?;
        let [gathered, whitened] =
            ["block residual", "whitened residual"].map(|label| stream.zeros::<T>(label, height, columns));
        let steps = stream.zeros::<T>("block steps", height * blocks.len(), columns);

        let (mut slots, mut first_factor_quad) = (Vec::new(), 0);
        for block in blocks {
            let (size, first_tile) = (block.rows.len(), slots.len() / TILE);
            let tiles = size.div_ceil(TILE);
            self.gather_into(&rows, slots.len(), size, &gathered)?;
            for (input, out, first_out_tile, transpose) in
                [(&gathered, &whitened, 0, 0), (&whitened, &steps, first_tile, 1)]
            {
                stream.dispatch(Dispatch {
                    shader: Shader::Triangular,
                    buffers: &[&factors, input, out],
                    job: &[tiles, columns, first_factor_quad, first_out_tile, transpose, size],
                    grid: [tiles, columns, 1],
                    work: (4 * size * size * columns) as f64,
                })?;
            }
            self.add_operand(
                Basis::Kernel,
                true,
                &Operand { points: &points, matrix: &steps, tiles: first_tile..first_tile + tiles },
            )?;
            slots.extend((0..tiles * TILE).map(|i| block.rows.get(i).copied()));
            first_factor_quad += (tiles * TILE).pow(2) / 4;
        }
        self.unsettled.push((steps, slots));
        // The device works through these blocks while the host factors the next.
        self.stream.submit()
    }
}

impl<T: Float> Field for Values<T> {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        for shard in &mut self.shards {
            shard.matrices[0] =
                self.stream.upload_matrices::<T>("state", [&*values.slice(s![shard.rows.clone(), ..])])?;
        }
        Ok(())
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        let mut shards = self.stream.weighted::<T>(self.space, term.sources, &term.weights);
        shards.try_for_each(|sources| self.add_operand(term.basis, sign < 0.0, &sources?.operand()))
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            self.stream.download_into::<T>(&shard.matrices[0], &mut out.slice_mut(s![shard.rows.clone(), ..]))
        })
    }

    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        let (mut out, most) =
            (Array2::zeros((rows.len(), self.columns)), self.stream.shard_rows::<T>(self.space, self.columns));
        for (rows, mut out) in rows.chunks(most).zip(out.axis_chunks_iter_mut(ndarray::Axis(0), most)) {
            let gathered = self.stream.zeros::<T>("gathered rows", rows.len(), self.columns);
            self.gather_into(&self.stream.upload_rows([rows])?, 0, rows.len(), &gathered)?;
            self.stream.download_into::<T>(&gathered, &mut out)?;
        }
        Ok(out)
    }

    fn descend(&mut self, blocks: &[Block<'_>], factoriser: &Factoriser<'_>, steps: &mut ArrayRef2<f64>) -> Result<()> {
        let height = blocks.iter().map(|block| block.rows.len()).max().unwrap_or(1).next_multiple_of(TILE);
        match self.stream.shard_rows::<T>(self.space, self.columns.max(height)) / height {
            // One block alone is past a binding, so the host applies the factors.
            0 => descend_on_host(self, blocks, factoriser, steps),
            together => {
                blocks.chunks(together).try_for_each(|blocks| self.descend_together(blocks, factoriser, height))
            }
        }
    }

    fn settle(&mut self, steps: &mut ArrayRef2<f64>) -> Result<()> {
        let unsettled = std::mem::take(&mut self.unsettled);
        let matrices: Vec<_> = unsettled.iter().map(|(buffer, slots)| (buffer, slots.len())).collect();
        for (mut tiles, (_, slots)) in self.stream.download::<T>(&matrices, self.columns)?.into_iter().zip(&unsettled) {
            for (slot, row) in slots.iter().enumerate().filter_map(|(slot, row)| Some((slot, (*row)? as usize))) {
                steps
                    .row_mut(row)
                    .indexed_iter_mut()
                    .for_each(|(column, step)| *step = (*tiles.at(slot, column)).into());
            }
        }
        Ok(())
    }
}
