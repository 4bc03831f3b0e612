//! The layout that the CPU and the GPU share: a matrix as [tile][column][row in the tile].
//!
//! Vectors then run along rows, so nothing is padded to a number of inputs or columns, and no sum
//! crosses lanes. Rows past the end are zero: padding has zero weight, and is never a far point.

use bytemuck::{Pod, Zeroable};
use ndarray::{ArrayRef2, Axis, s};
use rayon::prelude::*;

pub(crate) const TILE: usize = 64;

/// Tiles of sources that are summed before their total joins the result. Two levels keep rounding
/// low, and a fixed grouping makes a row's result independent of how the work was divided.
pub(super) const SPAN: usize = 8;

/// The least lines that one thread converts.
const RUN: usize = 1024;

/// One column of one tile.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line<T>(pub [T; TILE]);

// SAFETY: a line is 64 plain values, and all zeros is a valid `T`.
unsafe impl<T: Pod> Zeroable for Line<T> {}
// SAFETY: 64 values of any size fill a multiple of the 64-byte alignment, so there is no padding.
unsafe impl<T: Pod> Pod for Line<T> {}

/// f32 or f64.
pub(super) trait Float: Pod + Send + Sync + PartialOrd + Into<f64> + ndarray::NdFloat {
    const SINGLE: bool;
    fn of(value: f64) -> Self;
}

impl Float for f32 {
    const SINGLE: bool = true;
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const SINGLE: bool = false;
    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }
}

#[derive(Clone)]
pub(super) struct Tiles<T> {
    pub rows: usize,
    pub width: usize,
    pub lines: Vec<Line<T>>,
}

impl<T: Pod> Tiles<T> {
    pub fn zeros(rows: usize, width: usize) -> Self {
        Self { rows, width, lines: vec![Line::zeroed(); rows.div_ceil(TILE) * width] }
    }

    pub fn count(&self) -> usize {
        self.rows.div_ceil(TILE)
    }

    #[inline(always)]
    pub fn tile(&self, tile: usize) -> &[Line<T>] {
        &self.lines[tile * self.width..][..self.width]
    }

    /// Rows of this tile that are not padding.
    #[inline(always)]
    pub fn filled(&self, tile: usize) -> usize {
        TILE.min(self.rows - tile * TILE)
    }

    #[inline(always)]
    pub fn at(&mut self, row: usize, column: usize) -> &mut T {
        &mut self.lines[row / TILE * self.width + column].0[row % TILE]
    }
}

impl<T: Float> Tiles<T> {
    pub fn pack(values: &ArrayRef2<f64>, scale: f64) -> Self {
        Self::pack_with(values, |_, value| scale * value)
    }

    /// Packs a matrix, mapping each entry by `convert(column, value)`.
    pub fn pack_with(values: &ArrayRef2<f64>, convert: impl Fn(usize, f64) -> f64 + Sync) -> Self {
        let (rows, width) = values.dim();
        let line = |at: usize| {
            let (first, column) = (at / width * TILE, at % width);
            let mut line = Line::zeroed();
            let entries = values.slice(s![first..rows.min(first + TILE), column]);
            line.0.iter_mut().zip(entries).for_each(|(target, &value)| *target = T::of(convert(column, value)));
            line
        };
        Self {
            rows,
            width,
            lines: (0..rows.div_ceil(TILE) * width).into_par_iter().with_min_len(RUN).map(line).collect(),
        }
    }

    /// Replaces the contents with these rows of a matrix.
    pub fn gather(&mut self, values: &ArrayRef2<f64>, rows: &[u32]) {
        self.rows = rows.len();
        self.lines.resize(self.count() * self.width, Line::zeroed());
        let values = values.as_standard_layout();
        let flat = values.as_slice().expect("in standard layout");
        for (tile, rows) in self.lines.chunks_mut(self.width).zip(rows.chunks(TILE)) {
            for (column, line) in tile.iter_mut().enumerate() {
                line.0
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(out, &row)| *out = T::of(flat[row as usize * self.width + column]));
                line.0[rows.len()..].fill(T::zero());
            }
        }
    }

    /// The least and the greatest value in each line, padding aside.
    pub fn sides(&self) -> Vec<[T; 2]> {
        let side = |(at, line): (usize, &Line<T>)| {
            let widen = |[low, high]: [T; 2], &x: &T| [if x < low { x } else { low }, if x > high { x } else { high }];
            line.0[..self.filled(at / self.width)].iter().fold([line.0[0]; 2], widen)
        };
        self.lines.par_iter().with_min_len(RUN).enumerate().map(side).collect()
    }

    pub fn unpack(&self, out: &mut ArrayRef2<f64>) {
        unpack::<T>(bytemuck::cast_slice(&self.lines), out);
    }
}

/// Reads a matrix from the entries of its tiles, end to end.
pub(super) fn unpack<T: Float>(entries: &[T], out: &mut ArrayRef2<f64>) {
    let width = out.ncols().max(1);
    let tiles: Vec<_> = out.axis_chunks_iter_mut(Axis(0), TILE).zip(entries.chunks(width * TILE)).collect();
    tiles.into_par_iter().with_min_len(RUN / width).for_each(|(mut rows, tile)| {
        for (line, mut column) in tile.chunks(TILE).zip(rows.columns_mut()) {
            column.iter_mut().zip(line).for_each(|(target, &value)| *target = value.into());
        }
    });
}
