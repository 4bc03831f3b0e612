//! Points and matrices in device buffers.

use std::ops::Range;

use ndarray::{ArrayRef2, ArrayViewMut2, s};

use super::shader::{width, words};
use super::stream::Stream;
use crate::backend::tiles::{SPAN, TILE, Tiles, unpack};
use crate::backend::{Basis, Space};
use crate::columnwise::of_runs;
use crate::error::Result;
use crate::kernel::Covariance;
use crate::points::{Counts, Overlap, Points, ranges};

/// Bytes that are packed at a time. The allocator hands out the same memory for each such run.
const PACKED_BYTES: usize = 8 << 20;
/// The padding value in a list of rows.
const NO_ROW: u32 = u32::MAX;

/// Points on the device, with the bounds that let a product skip distant tiles.
pub(super) struct PointSet {
    pub words: wgpu::Buffer,
    /// Each tile's least and greatest coordinates.
    pub boxes: Option<wgpu::Buffer>,
    /// No point is further from the origin.
    pub radius: f64,
}

/// Some rows of a point set, with matrices that have a row for each. Each fits one binding.
pub(super) struct Shard<const MATRICES: usize> {
    pub rows: Range<usize>,
    pub points: PointSet,
    pub matrices: [wgpu::Buffer; MATRICES],
}

impl<const MATRICES: usize> Shard<MATRICES> {
    pub fn tiles(&self) -> usize {
        self.rows.len().div_ceil(TILE)
    }
}

/// Evaluates `$body` with `$T` as the stream's type of number.
macro_rules! in_precision {
    ($stream:expr, $T:ident => $body:expr) => {
        if $stream.double {
            type $T = f64;
            $body
        } else {
            type $T = f32;
            $body
        }
    };
}

impl Stream {
    pub fn real_bytes(&self) -> usize {
        in_precision!(self, T => size_of::<T>())
    }

    /// The size of a matrix, which has whole tiles.
    pub fn matrix_bytes(&self, rows: usize, columns: usize) -> usize {
        rows.next_multiple_of(TILE) * columns * self.real_bytes()
    }

    /// Rows that fit one binding, as points or as a matrix: whole spans if any fit, else whole tiles.
    pub fn shard_rows(&self, space: Space, columns: usize) -> usize {
        let tile_bytes = self.matrix_bytes(TILE, columns.max(width(space, Basis::Cosine)));
        let tiles = (self.tuning.binding_bytes / tile_bytes).max(1);
        TILE * if tiles >= SPAN { tiles / SPAN * SPAN } else { tiles }
    }

    /// Uploads points, with matrices of zeros.
    pub fn shards<const MATRICES: usize>(
        &self,
        space: Space,
        points: &Points,
        columns: usize,
    ) -> Result<Vec<Shard<MATRICES>>> {
        let shard = |rows: Range<usize>| {
            let matrices = [(); MATRICES].map(|()| self.zeros("state", rows.len(), columns));
            Ok(Shard { points: self.upload_points(space, [&points.slice(rows.clone())])?, rows, matrices })
        };
        ranges(points.len(), self.shard_rows(space, columns)).map(shard).collect()
    }

    /// Uploads sources with their weights, one shard each time that the iterator advances.
    pub fn weighted<'a>(
        &'a self,
        space: Space,
        sources: &'a Points,
        weights: &'a ArrayRef2<f64>,
    ) -> impl Iterator<Item = Result<Shard<1>>> {
        ranges(sources.len(), self.shard_rows(space, weights.ncols())).map(move |rows| {
            let matrices = [self.zeros("weights", rows.len(), weights.ncols())];
            self.write_matrix(&matrices[0], &weights.slice(s![rows.clone(), ..]), |_, weight| weight)?;
            Ok(Shard { points: self.upload_points(space, [&sources.slice(rows.clone())])?, rows, matrices })
        })
    }

    pub fn zeros(&self, label: &str, rows: usize, columns: usize) -> wgpu::Buffer {
        self.buffer(label, self.matrix_bytes(rows, columns))
    }

    /// Uploads the sets to one buffer, each starting on a new tile.
    pub fn upload_points<'a>(&self, space: Space, sets: impl IntoIterator<Item = &'a Points>) -> Result<PointSet> {
        let mut words = Vec::<u8>::new();
        let mut sides = Vec::<u8>::new();
        let mut radius = 0.0;
        for set in sets {
            let values = &set.coordinates;
            match space.covariance {
                Covariance::Differentiated(_) => unreachable!("the host serves it"),
                Covariance::Stationary(_) => in_precision!(self, T => {
                    let tiles = Tiles::<T>::pack(values, 1.0);
                    words.extend_from_slice(bytemuck::cast_slice(&tiles.lines));
                    sides.extend_from_slice(bytemuck::cast_slice(&tiles.sides()));
                    let squares = of_runs(values, |run| run.rows().into_iter().map(|row| row.dot(&row)).fold(0.0, f64::max));
                    radius = squares.into_iter().map(f64::sqrt).fold(radius, f64::max);
                }),
                Covariance::Similarity(overlap) => {
                    words.extend_from_slice(bytemuck::cast_slice(&pack_counts(space, overlap, &set.counts).lines))
                }
                Covariance::Sum(sum) => words.extend(self.pack(&super::sum::rows(sum, space, set))),
            }
        }
        let boxes = (!sides.is_empty()).then(|| self.upload("boxes", &sides)).transpose()?;
        Ok(PointSet { words: self.upload("points", &words)?, boxes, radius })
    }

    /// A matrix as the device holds it.
    pub fn pack(&self, matrix: &ArrayRef2<f64>) -> Vec<u8> {
        in_precision!(self, T => bytemuck::cast_slice(&Tiles::<T>::pack(matrix, 1.0).lines).to_vec())
    }

    /// Replaces a buffer's matrix, mapping each entry by `convert(column, value)`.
    pub fn write_matrix(
        &self,
        buffer: &wgpu::Buffer,
        matrix: &ArrayRef2<f64>,
        convert: impl Fn(usize, f64) -> f64 + Sync,
    ) -> Result<()> {
        let tiles = PACKED_BYTES.div_ceil(self.matrix_bytes(TILE, matrix.ncols().max(1)));
        ranges(matrix.nrows(), tiles * TILE).try_for_each(|rows| {
            let offset = self.matrix_bytes(rows.start, matrix.ncols());
            let part = matrix.slice(s![rows, ..]);
            in_precision!(self, T => self.overwrite(buffer, offset, bytemuck::cast_slice(&Tiles::<T>::pack_with(&part, &convert).lines)))
        })
    }

    /// One buffer with each matrix in turn, starting on a new tile.
    pub fn upload_matrices<'a>(
        &self,
        label: &str,
        matrices: impl IntoIterator<Item = &'a ArrayRef2<f64>>,
    ) -> Result<wgpu::Buffer> {
        let packed = matrices.into_iter().map(|matrix| self.pack(matrix));
        let joined = packed.reduce(|mut all, more| {
            all.extend(more);
            all
        });
        self.upload(label, &joined.unwrap_or_default())
    }

    /// One buffer with each list in turn, padded to a multiple of `height`.
    pub fn upload_rows<'a>(&self, lists: impl IntoIterator<Item = &'a [u32]>, height: usize) -> Result<wgpu::Buffer> {
        let mut all = Vec::new();
        for list in lists {
            all.extend(list);
            all.resize(all.len().next_multiple_of(height), NO_ROW);
        }
        self.upload("rows", &all)
    }

    /// Reads matrix number `which` of each shard into that shard's rows of `out`.
    pub fn download_shards<const N: usize>(
        &self,
        shards: &[Shard<N>],
        which: usize,
        out: &mut ArrayRef2<f64>,
    ) -> Result<()> {
        shards.iter().try_for_each(|shard| {
            self.download(&mut [(&shard.matrices[which], out.slice_mut(s![shard.rows.clone(), ..]))])
        })
    }

    /// Reads each buffer into its matrix, in one round trip.
    pub fn download(&self, parts: &mut [(&wgpu::Buffer, ArrayViewMut2<'_, f64>)]) -> Result<()> {
        let sized: Vec<_> =
            parts.iter().map(|(buffer, out)| (*buffer, self.matrix_bytes(out.nrows(), out.ncols()))).collect();
        self.read_with(
            &sized,
            |at, bytes| in_precision!(self, T => unpack::<T>(bytemuck::cast_slice(bytes), &mut parts[at].1)),
        )
    }
}

/// The words that pair/similarity.wgsl reads.
fn pack_counts(space: Space, overlap: Overlap, counts: &Counts) -> Tiles<u32> {
    let mut tiles = Tiles::zeros(counts.len(), width(space, Basis::Kernel));
    for i in 0..counts.len() {
        for (k, count) in counts.row(i).entries() {
            *tiles.at(i, k * space.count_bits / 32) |= u32::from(count) << (k * space.count_bits % 32);
        }
        let size = overlap.size(counts.row(i)) as u64;
        *tiles.at(i, words(space)) = (size & 0xff_ffff) as u32;
        *tiles.at(i, words(space) + 1) = (size >> 24) as u32;
    }
    tiles
}
