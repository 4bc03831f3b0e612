//! A sharded matrix on the device, and moving chosen rows of one.

use std::ops::Range;
use std::rc::Rc;

use ndarray::{Array2, ArrayRef2, Axis, s};

use super::jobs::RowsJob;
use super::layout::Shard;
use super::product::{MEMORY_WORK, Product};
use super::shader::Shader;
use super::stream::{Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Field, Space, Term};
use crate::error::Result;
use crate::points::Points;

/// Some slots of a list of rows.
pub(super) struct Selection<'a> {
    pub list: &'a wgpu::Buffer,
    pub slots: Range<usize>,
}

impl Stream {
    /// Runs the gather or the scatter shader on the selected rows that are in one shard.
    pub fn move_rows(
        &self,
        shader: Shader,
        selection: &Selection<'_>,
        shard: &Range<usize>,
        columns: usize,
        operands: &[&wgpu::Buffer],
    ) -> Result<()> {
        let Selection { list, slots } = selection;
        self.dispatch(Dispatch {
            shader,
            buffers: &[&[*list], operands].concat(),
            job: RowsJob {
                first_slot: slots.start as u32,
                slots: slots.len() as u32,
                first_row: shard.start as u32,
                rows: shard.len() as u32,
                columns: columns as u32,
            },
            grid: [slots.len().div_ceil(64), columns, 1],
            work: (MEMORY_WORK * slots.len() * columns) as f64,
        })
    }

    /// Copies the selected rows of each shard's matrix number `which` to the same slots of `out`.
    pub fn gather<const MATRICES: usize>(
        &self,
        selection: &Selection<'_>,
        (shards, which): (&[Shard<MATRICES>], usize),
        columns: usize,
        out: &wgpu::Buffer,
    ) -> Result<()> {
        shards.iter().try_for_each(|shard| {
            self.move_rows(Shader::GATHER_REALS, selection, &shard.rows, columns, &[&shard.matrices[which], out])
        })
    }
}

pub(super) struct Values {
    stream: Rc<Stream>,
    space: Space,
    columns: usize,
    shards: Vec<Shard<1>>,
}

impl Values {
    pub fn new(stream: Rc<Stream>, space: Space, points: &Points, columns: usize) -> Result<Self> {
        Ok(Self { shards: stream.shards(space, points, columns)?, stream, space, columns })
    }
}

impl Field for Values {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            self.stream.write_matrix(&shard.matrices[0], &values.slice(s![shard.rows.clone(), ..]), |_, value| value)
        })
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        let product = Product::new(self.space, term.basis, self.columns, sign);
        for sources in self.stream.weighted(self.space, term.sources, &term.weights) {
            let sources = sources?;
            for targets in &self.shards {
                self.stream.product(product, &targets.operand(), &sources.operand())?;
            }
        }
        // The device starts while the host prepares what comes next.
        self.stream.submit()
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.stream.download_shards(&self.shards, 0, out)
    }

    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        let most = self.stream.shard_rows(self.space, self.columns);
        let mut out = Array2::zeros((rows.len(), self.columns));
        for (rows, out) in rows.chunks(most).zip(out.axis_chunks_iter_mut(Axis(0), most)) {
            let gathered = self.stream.zeros("gathered rows", rows.len(), self.columns);
            let selection = Selection { list: &self.stream.upload_rows([rows], TILE)?, slots: 0..rows.len() };
            self.stream.gather(&selection, (&self.shards, 0), self.columns, &gathered)?;
            self.stream.download(&mut [(&gathered, out)])?;
        }
        Ok(out)
    }
}
