//! Stochastic dual descent on the device: many steps to a submission, with no read-back.

use std::ops::Range;
use std::rc::Rc;

use ndarray::{Array2, ArrayRef2, s};

use super::jobs::{GradientJob, UpdateJob};
use super::layout::Shard;
use super::product::{MEMORY_WORK, Operand, Product};
use super::shader::Shader;
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Basis, Batch, Iterates, Rule, Space, steps_on_host};
use crate::error::Result;
use crate::points::{Points, ranges};

pub(super) struct State {
    stream: Rc<Stream>,
    space: Space,
    columns: usize,
    /// The matrices are the look-ahead point, the momentum term and the gap to the average, as [`Iterates`] defines
    /// them.
    shards: Vec<Shard<3>>,
}

impl State {
    pub fn new(stream: Rc<Stream>, space: Space, points: &Points, columns: usize) -> Result<Self> {
        Ok(Self { shards: stream.shards(space, points, columns)?, stream, space, columns })
    }

    fn most_rows(&self) -> usize {
        self.stream.shard_rows(self.space, self.columns)
    }

    fn product(&self) -> Product {
        Product::new(self.space, Basis::Kernel, self.columns, 1.0)
    }

    /// The rows, noise and offsets of these parts of batches, each part starting on a new tile.
    fn upload(&self, parts: &[(&Batch, Range<usize>)]) -> Result<[wgpu::Buffer; 3]> {
        let noise: Vec<_> = parts
            .iter()
            .map(|(batch, rows)| ndarray::aview1(&batch.noise[rows.clone()]).insert_axis(ndarray::Axis(1)))
            .collect();
        let offsets: Vec<_> = parts.iter().map(|(batch, rows)| batch.offsets.slice(s![rows.clone(), ..])).collect();
        Ok([
            self.stream.upload_rows(parts.iter().map(|(batch, rows)| &batch.rows[rows.clone()]), TILE)?,
            self.stream.upload_matrices("batch noise", noise.iter().map(|view| &**view))?,
            self.stream.upload_matrices("batch offsets", offsets.iter().map(|view| &**view))?,
        ])
    }

    fn subtract_gradient(
        &self,
        [rows, noise, offsets]: &[wgpu::Buffer; 3],
        slots: Range<usize>,
        rule: Rule,
    ) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            self.stream.dispatch(Dispatch {
                shader: Shader::Gradient,
                buffers: &[rows, noise, offsets, &shard.matrices[0], &shard.matrices[1]],
                job: GradientJob {
                    first_slot: slots.start as u32,
                    slots: slots.len() as u32,
                    first_row: shard.rows.start as u32,
                    rows: shard.rows.len() as u32,
                    columns: self.columns as u32,
                    step: rule.step as f32,
                },
                grid: [slots.len().div_ceil(64), self.columns, 1],
                work: (4 * MEMORY_WORK * slots.len() * self.columns) as f64,
            })
        })
    }

    fn sweep(&self, rule: Rule) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            let quads = shard.tiles() * self.columns * 16;
            self.stream.dispatch(Dispatch {
                shader: Shader::Update,
                buffers: &shard.matrices.each_ref(),
                job: UpdateJob {
                    quads: quads as u32,
                    momentum: rule.momentum as f32,
                    averaging: rule.averaging as f32,
                },
                grid: [quads.div_ceil(256).min(AXIS), 1, 1],
                work: (6 * MEMORY_WORK * quads) as f64,
            })
        })
    }
}

impl Iterates for State {
    fn image(&mut self, points: &Points) -> Result<Array2<f64>> {
        self.stream.evaluate(self.product(), points, &self.shards)
    }

    fn update(&mut self, batch: &Batch, rule: Rule) -> Result<()> {
        for rows in ranges(batch.rows.len(), self.most_rows()) {
            self.subtract_gradient(&self.upload(&[(batch, rows.clone())])?, 0..rows.len(), rule)?;
        }
        self.sweep(rule)
    }

    fn steps(&mut self, batches: Vec<Batch>, rule: Rule) -> Result<()> {
        let height = batches.iter().map(|batch| batch.rows.len()).max().unwrap_or(1).next_multiple_of(TILE);
        if height > self.most_rows() {
            return steps_on_host(self, batches, rule);
        }
        for batches in batches.chunks(self.most_rows() / height) {
            let points = self.stream.upload_points(self.space, batches.iter().map(|batch| &batch.points))?;
            let buffers = self.upload(&batches.iter().map(|batch| (batch, 0..batch.rows.len())).collect::<Vec<_>>())?;
            let mut first = 0;
            for size in batches.iter().map(|batch| batch.rows.len()) {
                let tiles = first..first + size.div_ceil(TILE);
                let targets = Operand { points: &points, matrix: &buffers[2], tiles: tiles.clone() };
                self.shards
                    .iter()
                    .try_for_each(|shard| self.stream.product(self.product(), &targets, &shard.operand()))?;
                self.subtract_gradient(&buffers, first * TILE..first * TILE + size, rule)?;
                self.sweep(rule)?;
                first = tiles.end;
            }
        }
        self.stream.submit()
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        for shard in &self.shards {
            let [mut push, mut gap] = [(); 2].map(|()| Array2::zeros((shard.rows.len(), self.columns)));
            let mut out = out.slice_mut(s![shard.rows.clone(), ..]);
            let [ahead_held, push_held, gap_held] = &shard.matrices;
            let parts = &mut [(ahead_held, out.view_mut()), (push_held, push.view_mut()), (gap_held, gap.view_mut())];
            self.stream.download(parts)?;
            out -= &push;
            out += &gap;
        }
        Ok(())
    }
}
