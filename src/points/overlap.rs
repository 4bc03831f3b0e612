//! Similarities of fingerprints in plain f64: shared / (size of a + size of b − shared).

use super::SparseRow;

/// What two rows of counts share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Overlap {
    /// Σ ab.
    Tanimoto,
    /// Σ min(a, b).
    Minmax,
}

impl Overlap {
    pub const ALL: [Self; 2] = [Self::Tanimoto, Self::Minmax];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tanimoto => "tanimoto",
            Self::Minmax => "minmax",
        }
    }

    /// One feature's contribution to the overlap.
    #[inline(always)]
    pub fn of(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Tanimoto => a * b,
            Self::Minmax => a.min(b),
        }
    }

    /// A row's overlap with itself.
    pub fn size(self, row: SparseRow<'_>) -> f64 {
        row.counts.iter().map(|&count| self.of(count.into(), count.into())).sum()
    }

    /// Two empty rows are identical, so their similarity is 1.
    pub fn similarity(shared: f64, size_a: f64, size_b: f64) -> f64 {
        let union = size_a + size_b - shared;
        if union > 0.0 { shared / union } else { 1.0 }
    }

    /// The similarity of two rows.
    pub fn between(self, a: SparseRow<'_>, b: SparseRow<'_>) -> f64 {
        let partner = |k: usize| b.indices.binary_search(&(k as u16)).map_or(0, |at| b.counts[at]);
        let shared = a.entries().map(|(k, count)| self.of(count.into(), partner(k).into())).sum();
        Self::similarity(shared, self.size(a), self.size(b))
    }
}
