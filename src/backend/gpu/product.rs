//! Cutting a product into dispatches that respect the grid, loop, memory and time limits.

use std::ops::Range;

use ndarray::{Array2, s};

use super::jobs::{NearJob, ProductJob, ReduceJob};
use super::layout::{PointSet, Shard};
use super::shader::{LAYER, Shader, pair_work, words};
use super::stream::{AXIS, Dispatch, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Basis, Space};
use crate::error::Result;
use crate::points::{Points, subranges};

/// Partial sums that one reduction adds, within its loop budget.
pub(super) const MOST_PARTS: usize = 4096;
/// Arithmetic instructions that take about as long as moving one quad through memory.
pub(super) const MEMORY_WORK: usize = 200;
/// The size of the scratch buffer for partial sums, which also keeps a reduction's grid on one axis.
const PARTIAL_BYTES: usize = 32 << 20;

/// Some tiles of points, and the matrix whose same tiles go with them.
pub(super) struct Operand<'a> {
    pub points: &'a PointSet,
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
    space: Space,
    basis: Basis,
    columns: usize,
    /// The width of the sources' matrix, of which the first `columns` count.
    weight_columns: usize,
    sign: f64,
}

impl Product {
    pub fn new(space: Space, basis: Basis, columns: usize, sign: f64) -> Self {
        Self { space, basis, columns, weight_columns: columns, sign }
    }

    pub fn with_weight_columns(self, weight_columns: usize) -> Self {
        Self { weight_columns, ..self }
    }

    /// A job of no tiles.
    pub fn job(self) -> ProductJob {
        let weight_columns = self.weight_columns as u32;
        ProductJob {
            weight_columns,
            out_columns: self.columns as u32,
            sign: self.sign as f32,
            ..bytemuck::Zeroable::zeroed()
        }
    }

    /// The full layers of columns. The rest is one run that may be a little wider, so 65 columns are one run.
    fn full_layers(self) -> usize {
        self.columns.saturating_sub(8) / LAYER
    }

    /// Instructions for one tile of points against one of sources.
    pub fn tile_work(self) -> f64 {
        (TILE * TILE * ((self.full_layers() + 1) * pair_work(self.space) + self.columns)) as f64
    }
}

impl Stream {
    pub fn partial_bytes(&self) -> usize {
        PARTIAL_BYTES.min(self.tuning.binding_bytes)
    }

    pub fn product_shader(&self, product: Product, columns: usize) -> Shader {
        let Product { space, basis, .. } = product;
        match self.tuning.held_words {
            Some(most) => Shader::Product { space, basis, columns, held: words(space).min(most) },
            None => Shader::product(space, basis, columns, self.double),
        }
    }

    /// The shaders that a product may need.
    pub fn product_shaders(&self, product: Product) -> impl Iterator<Item = Shader> {
        let full = product.full_layers();
        let widths = [product.columns - full * LAYER].into_iter().chain((full > 0).then_some(LAYER));
        widths.map(move |columns| self.product_shader(product, columns)).chain([Shader::Near, Shader::Reduce])
    }

    /// targets' matrix += sign · Φ(targets' points, sources' points) · sources' matrix.
    pub fn product(&self, product: Product, targets: &Operand<'_>, sources: &Operand<'_>) -> Result<()> {
        self.prepare(self.product_shaders(product));
        let shader = self.product_shader(product, LAYER);
        let span = shader.span();
        // The masks need a word for each tile and span.
        let most_spans = (self.tuning.submission_work / product.tile_work()) as usize / span;
        let most_spans = most_spans.clamp(1, self.partial_bytes() / 4);
        for tiles in subranges(targets.tiles.clone(), AXIS.min(most_spans)) {
            let targets = Operand { tiles, ..*targets };
            let tiles = targets.tiles.len();
            let parts = (self.partial_bytes() / self.matrix_bytes(tiles * TILE, product.columns)).min(MOST_PARTS);
            let too_few = tiles * (product.full_layers() + 1) < self.tuning.filling_groups;
            let split = too_few && sources.tiles.len() > span && parts > 1;
            let spans = (most_spans / tiles).min(if split { parts } else { shader.tile_budget() / span });
            for run in subranges(sources.tiles.clone(), spans * span) {
                self.product_piece(product, &targets, &Operand { tiles: run, ..*sources }, split)?;
            }
        }
        Ok(())
    }

    /// The product at these points, summed over all shards of sources and read back.
    pub fn evaluate<const MATRICES: usize>(
        &self,
        product: Product,
        points: &Points,
        sources: &[Shard<MATRICES>],
    ) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((points.len(), product.columns));
        for targets in self.shards::<1>(product.space, points, product.columns)? {
            sources.iter().try_for_each(|shard| self.product(product, &targets.operand(), &shard.operand()))?;
            self.download(&mut [(&targets.matrices[0], out.slice_mut(s![targets.rows, ..]))])?;
        }
        Ok(out)
    }

    /// A product within all limits. If it is `split`, each span has workgroups of its own.
    fn product_piece(&self, product: Product, targets: &Operand<'_>, sources: &Operand<'_>, split: bool) -> Result<()> {
        let tiles = targets.tiles.len();
        let span = self.product_shader(product, LAYER).span();
        let parts = if split { sources.tiles.len().div_ceil(span) } else { 1 };
        let masks = self.masks(product, targets, sources, span)?;
        let partials =
            split.then(|| self.scratch("partial sums", parts * self.matrix_bytes(tiles * TILE, product.columns)));
        let buffers = [
            &targets.points.words,
            &sources.points.words,
            sources.matrix,
            // Without masks, any buffer that is only read can fill their binding.
            masks.as_ref().unwrap_or(sources.matrix),
            partials.as_ref().unwrap_or(targets.matrix),
        ];
        let job = ProductJob {
            first_tile: targets.tiles.start as u32,
            tiles: tiles as u32,
            first_source_tile: sources.tiles.start as u32,
            source_tiles: sources.tiles.len() as u32,
            partial: split.into(),
            masked: masks.is_some().into(),
            ..product.job()
        };
        self.layers(product, &buffers, job, parts, tiles * sources.tiles.len())?;
        let quads = product.columns * TILE / 4;
        partials.map_or(Ok(()), |partials| {
            self.reduce(&partials, parts, targets.matrix, targets.tiles.start * quads..targets.tiles.end * quads)
        })
    }

    /// Dispatches a job of this many pairs of tiles, for all its columns.
    pub fn layers(
        &self,
        product: Product,
        buffers: &[&wgpu::Buffer],
        job: ProductJob,
        parts: usize,
        pairs: usize,
    ) -> Result<()> {
        let full = product.full_layers();
        for (first_column, columns, layers) in [(0, LAYER, full), (full * LAYER, product.columns - full * LAYER, 1)] {
            self.dispatch(Dispatch {
                shader: self.product_shader(product, columns),
                buffers,
                job: ProductJob { first_column: first_column as u32, ..job },
                grid: [job.tiles as usize, parts, layers],
                work: product.tile_work() * (pairs * layers) as f64 / (full + 1) as f64,
            })?;
        }
        Ok(())
    }

    /// Which sources each tile of targets must visit, unless that is known to be all.
    fn masks(
        &self,
        product: Product,
        targets: &Operand<'_>,
        sources: &Operand<'_>,
        span: usize,
    ) -> Result<Option<wgpu::Buffer>> {
        let Product { space, basis, .. } = product;
        // The margin covers the rounding of both this bound and the distance that it bounds.
        let cutoff = 1.01 * space.covariance.cutoff(!self.double);
        let may_skip = basis == Basis::Kernel && (targets.points.radius + sources.points.radius).powi(2) > cutoff;
        let Some(boxes) = targets.points.boxes.as_ref().filter(|_| may_skip) else { return Ok(None) };
        let grid = [targets.tiles.len(), sources.tiles.len().div_ceil(span), 1];
        let masks = self.scratch("masks", 4 * grid[0] * grid[1]);
        self.dispatch(Dispatch {
            shader: Shader::Near,
            buffers: &[boxes, &sources.points.words, &masks],
            job: NearJob {
                first_tile: targets.tiles.start as u32,
                first_source_tile: sources.tiles.start as u32,
                source_tiles: sources.tiles.len() as u32,
                span: span as u32,
                dims: space.dims as u32,
                cutoff: cutoff as f32,
            },
            grid,
            work: (5 * space.dims * targets.tiles.len() * sources.tiles.len() * TILE) as f64,
        })?;
        Ok(Some(masks))
    }

    /// Adds the partial sums to these quads of `out`.
    pub fn reduce(&self, partials: &wgpu::Buffer, parts: usize, out: &wgpu::Buffer, quads: Range<usize>) -> Result<()> {
        self.dispatch(Dispatch {
            shader: Shader::Reduce,
            buffers: &[partials, out],
            job: ReduceJob { quads: quads.len() as u32, parts: parts as u32, first_out_quad: quads.start as u32 },
            grid: [quads.len().div_ceil(64), 1, 1],
            work: (MEMORY_WORK * quads.len() * parts) as f64,
        })
    }
}
