//! Finding rows that repeat an earlier row's inputs.

use rayon::prelude::*;

use super::Points;

/// For each row, the first row with the same inputs.
pub(crate) fn first_occurrences(points: &Points) -> Vec<u32> {
    let rows = (0..points.len() as u32).into_par_iter().with_min_len(4096);
    let mut sorted: Vec<(u128, u32)> = rows.map(|row| (points.digest(row as usize), row)).collect();
    sorted.par_sort_unstable();
    let mut first: Vec<u32> = (0..points.len() as u32).collect();
    for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
        equal[1..].iter().for_each(|&(_, row)| first[row as usize] = equal[0].1);
    }
    first
}
