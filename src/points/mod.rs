//! Sets of input rows on the host, and the geometry that solvers need of them.

mod coding;
mod counts;
mod geometry;
mod levels;
mod neighbours;
mod overlap;
mod panel;
mod partition;
mod repeats;
mod tree;

use std::ops::Range;

use ndarray::{Array2, ArrayRef2, Axis, s};
use rayon::prelude::*;

pub(crate) use coding::Coding;
pub(crate) use counts::{Counts, SparseRow};
pub(crate) use geometry::{Geometry, Placement};
pub(crate) use levels::{CODE_UNIT, MOST_LEVELS, code_places, level_gap};
pub(crate) use neighbours::{Metric, Neighbours};
pub(crate) use overlap::Overlap;
pub(crate) use panel::Panel;
pub(crate) use partition::{partition, partition_rows};
pub(crate) use repeats::first_occurrences;
pub(crate) use tree::{LEAF, order_down_to, spatial_order, split_point};

use crate::error::{Result, refuse, require};
use crate::{columnwise, limits};

/// Rows of real coordinates and of counts. Either part may have no inputs, so that code which is
/// written for one does nothing on the other. Two sets that meet in one operation have the same widths.
#[derive(Debug)]
pub(crate) struct Points {
    /// In standard layout.
    pub coordinates: Array2<f64>,
    pub counts: Counts,
    /// The columns of level codes that the coordinates end with, once embedded.
    pub levels: usize,
}

impl Clone for Points {
    fn clone(&self) -> Self {
        Self { coordinates: columnwise::copy(&self.coordinates), counts: self.counts.clone(), levels: self.levels }
    }
}

impl From<Array2<f64>> for Points {
    fn from(coordinates: Array2<f64>) -> Self {
        Self { coordinates, counts: Counts::default(), levels: 0 }
    }
}

impl From<Counts> for Points {
    fn from(counts: Counts) -> Self {
        Self { coordinates: Array2::zeros((counts.len(), 0)), counts, levels: 0 }
    }
}

/// Refuses NaN and infinite entries of the matrix called `name`.
pub(crate) fn require_finite(values: &ArrayRef2<f64>, name: &str) -> Result<()> {
    if !columnwise::all(values, f64::is_finite)
        && let Some(((row, column), value)) = values.indexed_iter().find(|(_, value)| !value.is_finite())
    {
        let place = if values.ncols() > 1 { format!("row {row}, column {column}") } else { format!("row {row}") };
        refuse!("{name} is {value} at {place} (counting from 0); remove that row or fill the value in");
    }
    Ok(())
}

impl Points {
    /// Checks and copies a caller's matrix, called `name` in messages, as counts or as real numbers.
    pub fn read<A: Copy + Into<f64>>(x: &ArrayRef2<A>, as_counts: bool, name: &str) -> Result<Self> {
        require!(x.ncols() > 0, "{name} has no columns; give at least one input");
        limits::ROWS.check(x.nrows())?;
        limits::INPUTS.check(x.ncols())?;
        if as_counts {
            return Counts::read(x, name).map(Self::from);
        }
        limits::check_memory(x.len() as f64, &format!("a copy of {name}"), "use fewer rows")?;
        let values = Array2::from_shape_vec(
            x.dim(),
            x.as_slice().map_or_else(
                || x.iter().map(|&value| value.into()).collect(),
                |flat| flat.iter().map(|&value| value.into()).collect(),
            ),
        )
        .expect("one for each entry");
        require_finite(&values, name)?;
        Ok(values.into())
    }

    pub fn len(&self) -> usize {
        self.coordinates.nrows()
    }

    pub fn dims(&self) -> usize {
        self.coordinates.ncols() + self.counts.dims()
    }

    /// About the number of real inputs that would take as much memory and work.
    pub fn weight(&self) -> usize {
        let (_, entries, _) = self.counts.parts();
        self.coordinates.ncols()
            + self.counts.dims() * self.counts.bits().div_ceil(8) / 24
            + entries.len() / self.len().max(1)
    }

    /// A new point near row `i`: half of the way from row `j` to row `k` is added to its coordinates, and
    /// the inputs that `from_j` picks get row `j`'s counts. It keeps its levels.
    pub fn beside(&self, [i, j, k]: [usize; 3], from_j: impl Fn(usize) -> bool) -> Self {
        let row = |at: usize| self.coordinates.slice(s![at..at + 1, ..]);
        let mut coordinates = &row(i) + 0.5 * (&row(k) - &row(j));
        self.codes().for_each(|code| coordinates[(0, code)] = self.coordinates[(i, code)]);
        Self { coordinates, counts: self.counts.cross(i, j, from_j), levels: self.levels }
    }

    /// The largest coordinate's magnitude. f32 moves a point by up to 6e-8 of this.
    pub fn reach(&self) -> f64 {
        let reaches = columnwise::of_runs(&self.coordinates, |run| run.fold(0.0, |most, value| value.abs().max(most)));
        reaches.into_iter().fold(0.0, f64::max)
    }

    /// The least and the greatest value of each coordinate.
    pub fn ranges(&self) -> Vec<(f64, f64)> {
        tree::bounding_box(&self.coordinates, 0..self.len())
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let counts = self.counts.select(rows.iter().map(|&row| row as usize));
        Self { coordinates: select_rows(&self.coordinates, rows), counts, levels: self.levels }
    }

    /// Some of the coordinates, as plain points.
    pub fn columns(&self, chosen: &[usize]) -> Self {
        Array2::from_shape_fn((self.len(), chosen.len()), |(row, at)| self.coordinates[(row, chosen[at])]).into()
    }

    /// These points with a further coordinate, which is a function of the row's number.
    pub fn with_last(self, value: impl Fn(usize) -> f64) -> Self {
        let (rows, width) = self.coordinates.dim();
        let entry = |(row, k)| if k < width { self.coordinates[(row, k)] } else { value(row) };
        Self { coordinates: Array2::from_shape_fn((rows, width + 1), entry), ..self }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            coordinates: columnwise::copy(&self.coordinates.slice(s![rows.clone(), ..])),
            counts: self.counts.select(rows),
            levels: self.levels,
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.coordinates.append(Axis(0), other.coordinates.view()).expect("equal widths");
        (0..other.counts.len()).for_each(|i| self.counts.push(other.counts.row(i)));
    }

    /// Row `i` with every entry written out.
    pub fn dense_row(&self, i: usize) -> Vec<f64> {
        let mut row = self.coordinates.row(i).to_vec();
        row.resize(self.dims(), 0.0);
        self.counts.row(i).entries().for_each(|(k, count)| row[self.coordinates.ncols() + k] = count.into());
        row
    }

    /// Row `i` times a vector as long as [`Self::dense_row`].
    pub fn dot(&self, i: usize, vector: &[f64]) -> f64 {
        let (real, counted) = vector.split_at(self.coordinates.ncols());
        let counts = self.counts.row(i).entries().map(|(k, count)| f64::from(count) * counted[k]);
        // A plain loop lets the processor fetch several rows at once.
        let real_part = match self.coordinates.as_slice() {
            Some(flat) => flat[i * real.len()..].iter().zip(real).map(|(a, b)| a * b).sum(),
            None => self.coordinates.row(i).dot(&ndarray::aview1(real)),
        };
        real_part + counts.sum::<f64>()
    }

    /// A 128-bit digest of row `i`. Equal rows, and in practice only those, have equal digests.
    pub fn digest(&self, i: usize) -> u128 {
        use crate::random::mix;
        // Adding zero makes −0 and +0 one value.
        let coordinates = self.coordinates.row(i).into_iter().map(|value| (value + 0.0).to_bits());
        let counts = self.counts.row(i).entries().map(|(k, count)| (k as u64) << 16 | u64::from(count));
        let (a, b) = coordinates.chain(counts).fold((1, 2), |(a, b), word| (mix(a, word), mix(word ^ a, b)));
        u128::from(a) << 64 | u128::from(b)
    }

    /// [`Self::digest`] of every row.
    pub fn digests(&self) -> Vec<u128> {
        (0..self.len()).into_par_iter().with_min_len(4096).map(|i| self.digest(i)).collect()
    }
}

/// The given rows of a matrix, in standard layout.
pub(crate) fn select_rows(values: &ArrayRef2<f64>, rows: &[u32]) -> Array2<f64> {
    let width = values.ncols();
    let mut out = Array2::zeros((rows.len(), width));
    columnwise::in_runs(&mut out, |run, mut out| {
        let each = out.as_slice_mut().expect("a new array").chunks_mut(width.max(1)).zip(&rows[run]);
        match values.as_slice() {
            Some(all) if width == 1 => each.for_each(|(out, &row)| out[0] = all[row as usize]),
            Some(all) => each.for_each(|(out, &row)| out.copy_from_slice(&all[row as usize * width..][..width])),
            None => each.for_each(|(out, &row)| ndarray::aview_mut1(out).assign(&values.row(row as usize))),
        }
    });
    out
}

/// Copies the rows of `part` to the given rows of `out`.
pub(crate) fn place_rows(part: &ArrayRef2<f64>, rows: &[u32], out: &mut ArrayRef2<f64>) {
    rows.iter().zip(part.rows()).for_each(|(&row, values)| out.row_mut(row as usize).assign(&values));
}

/// Consecutive ranges of at most `size` that cover `0..len`.
pub(crate) fn ranges(len: usize, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    subranges(0..len, size)
}

/// Consecutive ranges of at most `size` that cover `whole`.
pub(crate) fn subranges(whole: Range<usize>, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let end = whole.end;
    whole.step_by(size).map(move |start| start..end.min(start + size))
}
