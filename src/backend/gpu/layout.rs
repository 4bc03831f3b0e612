//! Points and matrices in device buffers.

use std::ops::Range;

use ndarray::{ArrayRef2, s};

use super::shader::{width, words};
use super::stream::Stream;
use crate::backend::tiles::{Float, SPAN, TILE, Tiles};
use crate::backend::{Basis, Space};
use crate::error::Result;
use crate::points::{Counts, Points, ranges};

/// Some rows of a point set, with matrices that have a row for each. Each fits one binding.
pub(super) struct Shard<const MATRICES: usize> {
    pub rows: Range<usize>,
    pub points: wgpu::Buffer,
    pub matrices: [wgpu::Buffer; MATRICES],
}

impl<const MATRICES: usize> Shard<MATRICES> {
    pub fn tiles(&self) -> usize {
        self.rows.len().div_ceil(TILE)
    }
}

impl Stream {
    /// Rows that fit one binding, as points or as a matrix: whole spans if any fit, else whole tiles.
    pub fn shard_rows<T>(&self, space: Space, columns: usize) -> usize {
        let tiles =
            (self.tuning.binding_bytes / (TILE * size_of::<T>() * columns.max(width(space, Basis::Cosine)))).max(1);
        TILE * if tiles >= SPAN { tiles / SPAN * SPAN } else { tiles }
    }

    /// Uploads points, with matrices of zeros.
    pub fn shards<T: Float, const MATRICES: usize>(
        &self,
        space: Space,
        points: &Points,
        columns: usize,
    ) -> Result<Vec<Shard<MATRICES>>> {
        let shard = |rows: Range<usize>| {
            let matrices = [(); MATRICES].map(|()| self.zeros::<T>("state", rows.len(), columns));
            Ok(Shard { points: self.upload_points::<T>(space, [&points.slice(rows.clone())])?, rows, matrices })
        };
        ranges(points.len(), self.shard_rows::<T>(space, columns)).map(shard).collect()
    }

    /// Uploads sources with their weights, one shard each time that the iterator advances.
    pub fn weighted<'a, T: Float>(
        &'a self,
        space: Space,
        sources: &'a Points,
        weights: &'a ArrayRef2<f64>,
    ) -> impl Iterator<Item = Result<Shard<1>>> {
        ranges(sources.len(), self.shard_rows::<T>(space, weights.ncols())).map(move |rows| {
            let matrices = [self.upload_matrices::<T>("weights", [&*weights.slice(s![rows.clone(), ..])])?];
            Ok(Shard { points: self.upload_points::<T>(space, [&sources.slice(rows.clone())])?, rows, matrices })
        })
    }

    pub fn zeros<T>(&self, label: &str, rows: usize, columns: usize) -> wgpu::Buffer {
        self.buffer(label, rows.next_multiple_of(TILE) * columns * size_of::<T>())
    }

    /// One buffer with each set in turn, starting on a new tile.
    pub fn upload_points<'a, T: Float>(
        &self,
        space: Space,
        sets: impl IntoIterator<Item = &'a Points>,
    ) -> Result<wgpu::Buffer> {
        if space.count_bits == 0 {
            return self.upload_matrices::<T>("points", sets.into_iter().map(|set| &**set.real()));
        }
        let pack = |set: &Points| match set {
            Points::Counts(counts) => pack_counts(space, counts).lines,
            Points::Real(_) => unreachable!("the sets of one space are of one kind"),
        };
        self.upload("fingerprints", &sets.into_iter().flat_map(pack).collect::<Vec<_>>())
    }

    /// One buffer with each matrix in turn, starting on a new tile.
    pub fn upload_matrices<'a, T: Float>(
        &self,
        label: &str,
        matrices: impl IntoIterator<Item = &'a ArrayRef2<f64>>,
    ) -> Result<wgpu::Buffer> {
        self.upload(
            label,
            &matrices.into_iter().flat_map(|matrix| Tiles::<T>::pack(matrix, 1.0).lines).collect::<Vec<_>>(),
        )
    }

    /// One buffer with each list in turn, padded to whole tiles.
    pub fn upload_rows<'a>(&self, lists: impl IntoIterator<Item = &'a [u32]>) -> Result<wgpu::Buffer> {
        let mut all = Vec::new();
        for list in lists {
            all.extend(list);
            all.resize(all.len().next_multiple_of(TILE), 0u32);
        }
        self.upload("rows", &all)
    }

    /// Reads matrices of these heights, in one round trip.
    pub fn download<T: Float>(&self, matrices: &[(&wgpu::Buffer, usize)], columns: usize) -> Result<Vec<Tiles<T>>> {
        let mut tiles: Vec<_> = matrices.iter().map(|&(_, rows)| Tiles::<T>::zeros(rows, columns)).collect();
        let mut parts: Vec<_> = matrices
            .iter()
            .zip(&mut tiles)
            .map(|(matrix, tiles)| (matrix.0, bytemuck::cast_slice_mut(&mut tiles.lines)))
            .collect();
        self.read(&mut parts)?;
        Ok(tiles)
    }

    pub fn download_into<T: Float>(&self, buffer: &wgpu::Buffer, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.download::<T>(&[(buffer, out.nrows())], out.ncols())?[0].unpack(out);
        Ok(())
    }
}

/// The words that shared/similarity.wgsl reads.
fn pack_counts(space: Space, counts: &Counts) -> Tiles<u32> {
    let mut tiles = Tiles::zeros(counts.len(), width(space, Basis::Kernel));
    for i in 0..counts.len() {
        for (k, count) in counts.row(i).entries() {
            *tiles.at(i, k * space.count_bits / 32) |= u32::from(count) << (k * space.count_bits % 32);
        }
        let size = counts.row(i).size(space.family) as u64;
        *tiles.at(i, words(space)) = (size & 0xff_ffff) as u32;
        *tiles.at(i, words(space) + 1) = (size >> 24) as u32;
    }
    tiles
}
