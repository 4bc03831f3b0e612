//! Sets of input rows on the host, and the geometry that solvers need of them.

mod counts;
mod neighbours;
mod partition;
mod repeats;
mod scaling;
mod tree;

use std::ops::Range;

use ndarray::{Array2, ArrayRef2, Axis, s};

pub(crate) use counts::{Counts, SparseRow};
pub(crate) use neighbours::Neighbours;
pub(crate) use partition::partition;
pub(crate) use repeats::first_occurrences;
pub(crate) use scaling::Scaling;
pub(crate) use tree::spatial_order;

use crate::error::{Result, require};
use crate::kernel::Family;
use crate::limits;

/// Rows of real coordinates for a stationary kernel, or of counts for a fingerprint kernel.
/// Two sets that meet in one operation are always of the same kind and width.
#[derive(Clone, Debug)]
pub(crate) enum Points {
    /// In standard layout.
    Real(Array2<f64>),
    Counts(Counts),
}

/// Refuses NaN and infinite entries of the matrix called `name`.
pub(crate) fn require_finite(values: &ArrayRef2<f64>, name: &str) -> Result<()> {
    if let Some(((row, column), value)) = values.indexed_iter().find(|(_, value)| !value.is_finite()) {
        let place = if values.ncols() > 1 { format!("row {row}, column {column}") } else { format!("row {row}") };
        require!(false, "{name} is {value} at {place} (counting from 0); remove that row or fill the value in");
    }
    Ok(())
}

impl Points {
    /// Checks and copies a caller's matrix, called `name` in messages.
    pub fn read<A: Copy + Into<f64>>(family: Family, x: &ArrayRef2<A>, name: &str) -> Result<Self> {
        require!(x.ncols() > 0, "{name} has no columns; give at least one input");
        limits::ROWS.check(x.nrows())?;
        limits::INPUTS.check(x.ncols())?;
        if !family.is_stationary() {
            return Counts::read(x, name).map(Self::Counts);
        }
        limits::check_memory(x.len() as f64, &format!("a copy of {name}"), "use fewer rows")?;
        let values = Array2::from_shape_fn(x.dim(), |index| x[index].into());
        require_finite(&values, name)?;
        Ok(Self::Real(values))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Real(values) => values.nrows(),
            Self::Counts(counts) => counts.len(),
        }
    }

    pub fn dims(&self) -> usize {
        match self {
            Self::Real(values) => values.ncols(),
            Self::Counts(counts) => counts.dims(),
        }
    }

    /// Bits that the largest count needs when packed: 1, 8 or 16. Zero for real points.
    pub fn count_bits(&self) -> usize {
        match self {
            Self::Real(_) => 0,
            Self::Counts(counts) => counts.bits(),
        }
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        match self {
            Self::Real(values) => Self::Real(select_rows(values, rows)),
            Self::Counts(counts) => Self::Counts(counts.select(rows.iter().map(|&row| row as usize))),
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        match self {
            Self::Real(values) => Self::Real(values.slice(s![rows, ..]).to_owned()),
            Self::Counts(counts) => Self::Counts(counts.select(rows)),
        }
    }

    pub fn append(&mut self, other: &Self) {
        match (self, other) {
            (Self::Real(own), Self::Real(new)) => own.append(Axis(0), new.view()).expect("equal widths"),
            (Self::Counts(own), Self::Counts(new)) => (0..new.len()).for_each(|i| own.push(new.row(i))),
            _ => unreachable!("point sets of one model are of one kind"),
        }
    }

    /// The coordinates of points for a stationary kernel.
    pub fn real(&self) -> &Array2<f64> {
        match self {
            Self::Real(values) => values,
            Self::Counts(_) => unreachable!("only stationary kernels ask for coordinates"),
        }
    }

    /// Row `i` with every entry written out.
    pub fn dense_row(&self, i: usize) -> Vec<f64> {
        match self {
            Self::Real(values) => values.row(i).to_vec(),
            Self::Counts(counts) => {
                let mut row = vec![0.0; counts.dims()];
                counts.row(i).entries().for_each(|(k, count)| row[k] = count.into());
                row
            }
        }
    }

    /// The kernel between row `i` and the other set's row `j`, in plain f64.
    pub fn kernel(&self, family: Family, i: usize, other: &Self, j: usize) -> f64 {
        match (self, other) {
            (Self::Counts(a), Self::Counts(b)) => {
                let (a, b) = (a.row(i), b.row(j));
                let partner = |k: usize| b.indices.binary_search(&(k as u16)).map_or(0, |at| b.counts[at]);
                let shared = a.entries().map(|(k, count)| family.overlap(count.into(), partner(k).into())).sum();
                Family::similarity(shared, a.size(family), b.size(family))
            }
            _ => {
                let (a, b) = (self.real().row(i), other.real().row(j));
                family.profile(a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()).0
            }
        }
    }

    /// A 128-bit digest of row `i`. Equal rows, and in practice only those, have equal digests.
    pub fn digest(&self, i: usize) -> u128 {
        use crate::random::mix;
        let fold = |(a, b): (u64, u64), word: u64| (mix(a, word), mix(word ^ a, b));
        let (a, b) = match self {
            // Adding zero makes −0 and +0 one value.
            Self::Real(values) => values.row(i).iter().map(|value| (value + 0.0).to_bits()).fold((1, 2), fold),
            Self::Counts(counts) => {
                counts.row(i).entries().map(|(k, c)| (k as u64) << 16 | u64::from(c)).fold((1, 2), fold)
            }
        };
        u128::from(a) << 64 | u128::from(b)
    }
}

/// The given rows of a matrix, in standard layout.
pub(crate) fn select_rows(values: &ArrayRef2<f64>, rows: &[u32]) -> Array2<f64> {
    let mut flat = Vec::with_capacity(rows.len() * values.ncols());
    for &row in rows {
        let row = values.row(row as usize);
        match row.as_slice() {
            Some(row) => flat.extend_from_slice(row),
            None => flat.extend(row),
        }
    }
    Array2::from_shape_vec((rows.len(), values.ncols()), flat).expect("one row for each index")
}

/// Copies the rows of `part` to the given rows of `out`.
pub(crate) fn place_rows(part: &ArrayRef2<f64>, rows: &[u32], out: &mut ArrayRef2<f64>) {
    rows.iter().zip(part.rows()).for_each(|(&row, values)| out.row_mut(row as usize).assign(&values));
}

/// Consecutive ranges of at most `size` that cover `0..len`.
pub(crate) fn ranges(len: usize, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}
