//! A term whose sources and weights stay on the device, for its values and its input gradients.

use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut2, s};

use super::jobs::PathsJob;
use super::layout::Shard;
use super::product::{MOST_PARTS, Product};
use super::shader::Shader;
use super::stream::{Dispatch, Stream};
use super::{Gpu, Tuning};
use crate::backend::tiles::{SPAN, TILE};
use crate::backend::{Basis, Expansion, Matrix, Neighbourhood, Space, Term};
use crate::error::Result;
use crate::kernel::Covariance;
use crate::points::{Points, ranges};

pub(super) struct Uploaded {
    gpu: Arc<Gpu>,
    tuning: Tuning,
    double: bool,
    space: Space,
    basis: Basis,
    columns: usize,
    shards: Vec<Shard<1>>,
}

impl Uploaded {
    pub fn new(stream: &Stream, space: Space, term: Term<'_>) -> Result<Self> {
        Ok(Self {
            shards: stream.weighted(space, term.sources, &term.weights).collect::<Result<_>>()?,
            gpu: stream.gpu.clone(),
            tuning: stream.tuning,
            double: stream.double,
            space,
            basis: term.basis,
            columns: term.weights.ncols(),
        })
    }

    /// Each call has its own stream, because threads may share a model.
    fn stream(&self) -> Stream {
        Stream::new(self.gpu.clone(), self.tuning, self.double)
    }

    fn paths_shader(&self) -> Shader {
        Shader::paths(self.space, self.basis, self.double)
    }

    /// The runs of gradient entries that the grid's z axis counts.
    fn slabs(&self) -> usize {
        let Shader::Paths { slab, .. } = self.paths_shader() else { unreachable!("it is made as one") };
        self.space.dims.div_ceil(slab)
    }

    /// Instructions for the gradients of one tile of points against one of sources.
    fn tile_work(&self) -> f64 {
        let threads = if let Covariance::Sum(_) = self.space.covariance { self.space.dims } else { self.slabs() };
        (TILE * TILE * threads * (2 * self.space.dims + 60 * self.space.covariance.factors())) as f64
    }

    /// The pairs of tiles that one dispatch may take.
    fn most_pairs(&self) -> usize {
        (self.tuning.submission_work / self.tile_work()) as usize
    }

    /// [`Expansion::derivatives`] for few enough points that several partial sums fit the scratch buffer.
    fn some_derivatives(
        &self,
        stream: &Stream,
        points: &Points,
        (chosen, common): (&[u32], f64),
        out: ArrayViewMut2<'_, f64>,
    ) -> Result<()> {
        let shader = self.paths_shader();
        let tiles = points.len().div_ceil(TILE);
        let part_bytes = stream.matrix_bytes(out.nrows(), out.ncols());
        let most_parts = (stream.partial_bytes() / part_bytes).min(self.most_pairs() / (tiles * shader.span()));
        let targets = stream.upload_points(self.space, [points])?;
        // Padding must name a column that exists.
        let chosen = stream.upload("columns", &[chosen, &[0; TILE]].concat())?;
        let totals = stream.zeros("slopes and values", out.nrows(), out.ncols());
        for shard in &self.shards {
            for run in ranges(shard.tiles(), most_parts.clamp(1, MOST_PARTS) * shader.span()) {
                let parts = run.len().div_ceil(shader.span());
                let partials = stream.scratch("partial sums", parts * part_bytes);
                stream.dispatch(Dispatch {
                    shader,
                    buffers: &[&targets.words, &shard.points.words, &shard.matrices[0], &chosen, &partials],
                    job: PathsJob {
                        tiles: tiles as u32,
                        first_source_tile: run.start as u32,
                        source_tiles: run.len() as u32,
                        columns: self.columns as u32,
                        common_share: common as f32,
                    },
                    grid: [tiles, parts, self.slabs()],
                    work: self.tile_work() * (tiles * run.len()) as f64,
                })?;
                stream.reduce(&partials, parts, &totals, 0..tiles * out.ncols() * TILE / 4)?;
            }
        }
        stream.download(&mut [(&totals, out)])
    }
}

impl Expansion for Uploaded {
    fn neighbourhoods(&self, matrix: Matrix<'_>, queries: &Points, count: usize) -> Result<Option<Vec<Neighbourhood>>> {
        let matrix = Matrix { space: self.space, ..matrix };
        super::local::neighbourhoods(&self.stream().into(), (matrix, &self.shards), queries, count)
    }

    fn values(&self, points: &Points, columns: usize) -> Result<Array2<f64>> {
        let product = Product::new(self.space, self.basis, columns, 1.0).with_weight_columns(self.columns);
        self.stream().evaluate(product, points, &self.shards)
    }

    fn derivatives(&self, points: &Points, chosen: &[u32], common: f64) -> Result<Array2<f64>> {
        let stream = self.stream();
        let mut out = Array2::zeros((points.len(), self.space.dims + 1));
        let most_tiles =
            (stream.partial_bytes() / stream.matrix_bytes(8 * TILE, out.ncols())).min(self.most_pairs() / SPAN);
        for rows in ranges(points.len(), TILE * most_tiles.max(1)) {
            let functions = (&chosen[rows.clone()], common);
            self.some_derivatives(&stream, &points.slice(rows.clone()), functions, out.slice_mut(s![rows, ..]))?;
        }
        Ok(out)
    }
}
