//! Finding rows that repeat an earlier row's inputs.

use std::collections::HashMap;

use super::Points;

/// For each row, the first row with the same inputs.
pub(crate) fn first_occurrences(points: &Points) -> Vec<u32> {
    let mut seen = HashMap::with_capacity(points.len());
    (0..points.len()).map(|i| *seen.entry(points.digest(i)).or_insert(i as u32)).collect()
}
