//! Many small products in one dispatch. Each tile of targets is told its own range of source tiles.

use ndarray::{Array2, s};
use rayon::prelude::*;

use super::jobs::ProductJob;
use super::product::Product;
use super::shader::LAYER;
use super::stream::{AXIS, Stream};
use crate::backend::tiles::TILE;
use crate::backend::{Patch, Patches};
use crate::error::Result;
use crate::points::{Points, select_rows};

/// The value of [`ProductJob::masked`] which says that the mask buffer holds a range of source tiles for each target
/// tile.
const RANGES: u32 = 2;

/// Some of a patch's targets, with some of its sources.
struct Piece {
    patch: usize,
    /// The first target, counted in the patch.
    first: usize,
    targets: Points,
    sources: Points,
    weights: Array2<f64>,
}

impl Piece {
    fn tiles(&self) -> [usize; 2] {
        [&self.targets, &self.sources].map(|points| points.len().div_ceil(TILE))
    }
}

impl Stream {
    pub fn patches(&self, patches: Patches<'_>) -> Result<Vec<Array2<f64>>> {
        let Patches { space, term, .. } = patches;
        let product = Product::new(space, term.basis, term.weights.ncols(), 1.0);
        let most_tiles = (self.shard_rows(space, term.weights.ncols()) / TILE).min(AXIS);
        let most_rows = TILE * most_tiles.min(self.product_shader(product, LAYER).tile_budget()).min(64);
        let cut = |(at, patch): (usize, &Patch)| {
            let mut pieces = Vec::new();
            for rows in patch.source_rows().chunks(most_rows) {
                for first in (0..patch.targets.len()).step_by(most_rows) {
                    let start = patch.targets.start + first;
                    let part = Patch { targets: start..patch.targets.end.min(start + most_rows), sources: Vec::new() };
                    let [targets, sources] = patches.centred(&part, rows);
                    pieces.push(Piece {
                        patch: at,
                        first,
                        targets,
                        sources,
                        weights: select_rows(&term.weights, rows),
                    });
                }
            }
            pieces
        };
        let pieces: Vec<Piece> = patches.list.par_iter().enumerate().flat_map_iter(cut).collect();
        let mut out: Vec<_> = patches.list.iter().map(|patch| patches.zeros(patch)).collect();
        let mut rest = &pieces[..];
        while !rest.is_empty() {
            let mut used = [0; 3];
            let fits = |piece: &&Piece| {
                let [targets, sources] = piece.tiles();
                used = [used[0] + targets, used[1] + sources, used[2] + targets * sources];
                used[0].max(used[1]) <= most_tiles
                    && used[2] as f64 * product.tile_work() <= self.tuning.submission_work
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            self.add_batch(patches, product, batch, &mut out)?;
        }
        Ok(out)
    }

    fn add_batch(
        &self,
        patches: Patches<'_>,
        product: Product,
        batch: &[Piece],
        out: &mut [Array2<f64>],
    ) -> Result<()> {
        let mut ranges = Vec::new();
        let mut first = 0;
        for [targets, sources] in batch.iter().map(Piece::tiles) {
            ranges.extend(std::iter::repeat_n([first, sources as u32], targets));
            first += sources as u32;
        }
        let mut sums = Array2::zeros((ranges.len() * TILE, patches.term.weights.ncols()));
        let buffers = [
            &self.upload_points(patches.space, batch.iter().map(|piece| &piece.targets))?.words,
            &self.upload_points(patches.space, batch.iter().map(|piece| &piece.sources))?.words,
            &self.upload_matrices("weights", batch.iter().map(|piece| &*piece.weights))?,
            &self.upload("ranges", &ranges)?,
            &self.zeros("sums", sums.nrows(), sums.ncols()),
        ];
        let job = ProductJob { tiles: ranges.len() as u32, masked: RANGES, ..product.job() };
        self.layers(product, &buffers, job, 1, ranges.iter().map(|range| range[1] as usize).sum())?;
        self.download(&mut [(buffers[4], sums.view_mut())])?;
        let mut row = 0;
        for piece in batch {
            let rows = piece.targets.len();
            out[piece.patch]
                .slice_mut(s![piece.first..piece.first + rows, ..])
                .scaled_add(1.0, &sums.slice(s![row..row + rows, ..]));
            row += rows.next_multiple_of(TILE);
        }
        Ok(())
    }
}
