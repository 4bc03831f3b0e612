//! Fingerprints, stored as each row's non-zero counts: four bytes an entry.

use ndarray::ArrayRef2;

use crate::error::{Result, require};

/// The default has no inputs and no offsets, and each of its rows is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    dims: usize,
    /// Row i's entries are at `offsets[i]..offsets[i + 1]`, in order of index.
    offsets: Vec<u64>,
    indices: Vec<u16>,
    counts: Vec<u16>,
}

#[derive(Clone, Copy)]
pub(crate) struct SparseRow<'a> {
    pub indices: &'a [u16],
    pub counts: &'a [u16],
}

impl SparseRow<'_> {
    #[inline(always)]
    pub fn entries(self) -> impl Iterator<Item = (usize, u16)> {
        self.indices.iter().zip(self.counts).map(|(&index, &count)| (index.into(), count))
    }
}

impl Counts {
    fn empty(dims: usize) -> Self {
        Self { dims, offsets: vec![0], indices: Vec::new(), counts: Vec::new() }
    }

    pub fn read<A: Copy + Into<f64>>(x: &ArrayRef2<A>, name: &str) -> Result<Self> {
        let mut packed = Self::empty(x.ncols());
        for (i, row) in x.rows().into_iter().enumerate() {
            for (k, value) in row.iter().map(|&value| value.into()).enumerate().filter(|&(_, value)| value != 0.0) {
                require!(
                    f64::from(value as u16) == value,
                    "{name} is {value} at row {i}, column {k} (counting from 0), but fingerprint kernels need whole \
                     counts from 0 to 65535; for other inputs choose a Matérn or RBF kernel"
                );
                packed.indices.push(k as u16);
                packed.counts.push(value as u16);
            }
            packed.offsets.push(packed.indices.len() as u64);
        }
        Ok(packed)
    }

    /// These columns of a matrix, which hold whole counts.
    pub fn of_columns(x: &ArrayRef2<f64>, columns: &[usize]) -> Self {
        let mut packed = Self::empty(columns.len());
        for row in x.rows() {
            let entries = columns.iter().enumerate().map(|(at, &k)| (at as u16, row[k] as u16));
            let (indices, counts): (Vec<u16>, Vec<u16>) = entries.filter(|entry| entry.1 > 0).unzip();
            packed.push(SparseRow { indices: &indices, counts: &counts });
        }
        packed
    }

    /// Rebuilds a set from [`Self::parts`], or gives `None` if they do not describe one.
    pub fn from_parts(dims: usize, offsets: Vec<u64>, indices: Vec<u16>, counts: Vec<u16>) -> Option<Self> {
        let framed =
            offsets.first() == Some(&0) && offsets.last() == Some(&(indices.len() as u64)) && offsets.is_sorted();
        let entries =
            indices.len() == counts.len() && indices.iter().all(|&k| usize::from(k) < dims) && !counts.contains(&0);
        let set = Self { dims, offsets, indices, counts };
        (framed && entries && (0..set.len()).all(|i| set.row(i).indices.is_sorted_by(|a, b| a < b))).then_some(set)
    }

    pub fn parts(&self) -> (&[u64], &[u16], &[u16]) {
        (&self.offsets, &self.indices, &self.counts)
    }

    pub fn len(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    pub fn dims(&self) -> usize {
        self.dims
    }

    /// Bits that the largest count needs when packed: 1, 8 or 16. Zero with no inputs.
    pub fn bits(&self) -> usize {
        match self.counts.iter().max() {
            None if self.dims == 0 => 0,
            None | Some(0..=1) => 1,
            Some(2..=255) => 8,
            Some(_) => 16,
        }
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> SparseRow<'_> {
        let span = if self.dims == 0 { 0..0 } else { self.offsets[i] as usize..self.offsets[i + 1] as usize };
        SparseRow { indices: &self.indices[span.clone()], counts: &self.counts[span] }
    }

    pub fn push(&mut self, row: SparseRow<'_>) {
        self.indices.extend(row.indices);
        self.counts.extend(row.counts);
        self.offsets.push(self.indices.len() as u64);
    }

    /// One row, with the counts of row `j` for the inputs that `from_j` picks and those of row `i` for the others.
    pub fn cross(&self, i: usize, j: usize, from_j: impl Fn(usize) -> bool) -> Self {
        let from_i = self.row(i).entries().filter(|entry| !from_j(entry.0));
        let mut entries: Vec<_> = from_i.chain(self.row(j).entries().filter(|entry| from_j(entry.0))).collect();
        entries.sort_unstable();
        let (indices, counts) = entries.iter().map(|&(k, count)| (k as u16, count)).unzip();
        let offsets = if self.dims == 0 { Vec::new() } else { vec![0, entries.len() as u64] };
        Self { dims: self.dims, offsets, indices, counts }
    }

    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Self {
        if self.dims == 0 {
            return Self::default();
        }
        let mut chosen = Self::empty(self.dims);
        rows.for_each(|i| chosen.push(self.row(i)));
        chosen
    }
}
