//! Values and gradients of paths whose sources and weights stay on the device.

use std::marker::PhantomData;
use std::rc::Rc;

use ndarray::{Array2, s};

use super::layout::Shard;
use super::product::MOST_PARTS;
use super::shader::Shader;
use super::stream::{Dispatch, Stream};
use crate::backend::tiles::{Float, SPAN, TILE};
use crate::backend::{Basis, Paths, Space, Term};
use crate::error::Result;
use crate::points::{Points, ranges};

pub(super) struct Sums<T> {
    stream: Rc<Stream>,
    space: Space,
    columns: usize,
    shards: Vec<(Basis, Shard<1>)>,
    precision: PhantomData<T>,
}

impl<T: Float> Sums<T> {
    pub fn new(stream: Rc<Stream>, space: Space, terms: &[Term<'_>]) -> Result<Self> {
        let mut shards = Vec::new();
        for term in terms {
            for shard in stream.weighted::<T>(space, term.sources, &term.weights) {
                shards.push((term.basis, shard?));
            }
        }
        Ok(Self { stream, space, columns: terms[0].weights.ncols(), shards, precision: PhantomData })
    }
}

impl<T: Float> Paths for Sums<T> {
    fn evaluate(&mut self, points: &Points, columns: &[u32]) -> Result<Array2<f64>> {
        let (stream, space) = (&self.stream, self.space);
        let (width, slabs) = (space.dims + 1, Shader::path_slabs(space));
        let tile_bytes = TILE * width * size_of::<T>();
        let pair_work = (TILE * TILE * slabs * (2 * space.dims + 60)) as f64;
        let pairs = (stream.tuning.submission_work / pair_work) as usize;
        let mut out = Array2::zeros((points.len(), width));
        for rows in ranges(points.len(), TILE * (stream.partial_bytes() / tile_bytes / 8).min(pairs / SPAN).max(1)) {
            let tiles = rows.len().div_ceil(TILE);
            let x = stream.upload_points::<T>(space, [&points.slice(rows.clone())])?;
            let chosen = stream.upload_rows([&columns[rows.clone()]])?;
            let totals = stream.zeros::<T>("path values and gradients", rows.len(), width);
            for (basis, shard) in &self.shards {
                let shader = Shader::Paths { space, basis: *basis };
                let most = (stream.partial_bytes() / (tiles * tile_bytes))
                    .min(pairs / (tiles * shader.span()))
                    .clamp(1, MOST_PARTS);
                for run in ranges(shard.tiles(), most * shader.span()) {
                    let parts = run.len().div_ceil(shader.span());
                    let partials = stream.partials(parts * tiles * tile_bytes);
                    stream.dispatch(Dispatch {
                        shader,
                        buffers: &[&x, &chosen, &shard.points, &shard.matrices[0], &partials],
                        job: &[tiles, run.start, run.len(), self.columns],
                        grid: [tiles, parts, slabs],
                        work: pair_work * (tiles * run.len()) as f64,
                    })?;
                    stream.reduce(&partials, parts, &totals, 0..tiles * width * 16)?;
                }
            }
            stream.download_into::<T>(&totals, &mut out.slice_mut(s![rows, ..]))?;
        }
        Ok(out)
    }
}
