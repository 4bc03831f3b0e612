//! A k-d tree with leaves of one tile. Its order makes tiles compact, so that far ones can be
//! skipped, and its boxes prune nearest-neighbour searches.

use ndarray::Array2;
use rayon::prelude::*;

use super::Points;

pub(crate) const LEAF: usize = 64;
/// More rows than this do not fit the cache, so their keys are fetched once, on all cores.
const KEYED_ROWS: usize = 1 << 14;

/// Where a node of `len` rows splits: near the middle, on a leaf boundary.
pub(crate) fn split_point(len: usize) -> usize {
    len.div_ceil(LEAF) / 2 * LEAF
}

/// The least and greatest value of each coordinate over some rows.
pub(super) fn bounding_box(values: &Array2<f64>, rows: impl Iterator<Item = usize>) -> Vec<(f64, f64)> {
    let mut sides = vec![(f64::INFINITY, f64::NEG_INFINITY); values.ncols()];
    for row in rows {
        for ((low, high), &value) in sides.iter_mut().zip(values.row(row)) {
            (*low, *high) = (low.min(value), high.max(value));
        }
    }
    sides
}

/// The rows in the order of the tree's leaves. Points with no coordinates keep their order.
pub(crate) fn spatial_order(points: &Points) -> Vec<u32> {
    order_down_to(points, LEAF)
}

/// As [`spatial_order`], but splits on down to runs of `run` rows, which must be a power of two.
pub(crate) fn order_down_to(points: &Points, run: usize) -> Vec<u32> {
    let mut order: Vec<u32> = (0..points.len() as u32).collect();
    sort(points, &mut order, run);
    order
}

fn sort(points: &Points, rows: &mut [u32], run: usize) {
    let values = &points.coordinates;
    if rows.len() <= run || values.ncols() == 0 {
        return;
    }
    // A sample of the rows is enough to find the widest side.
    let sides = bounding_box(values, rows.iter().step_by((rows.len() / LEAF).max(1)).map(|&row| row as usize));
    let width = |&k: &usize| match sides[k] {
        (low, high) if low < high && points.codes().contains(&k) => sides[k + points.levels].0.sqrt(),
        (low, high) => high - low,
    };
    let axis = (0..sides.len()).max_by(|a, b| width(a).total_cmp(&width(b))).unwrap_or(0);
    let column = values.column(axis);
    let middle = if rows.len() > LEAF { split_point(rows.len()) } else { rows.len().next_power_of_two() / 2 };
    if rows.len() > KEYED_ROWS {
        let mut keyed: Vec<(f64, u32)> =
            rows.par_iter().with_min_len(4096).map(|&row| (column[row as usize], row)).collect();
        keyed.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
        rows.iter_mut().zip(keyed).for_each(|(row, (_, sorted))| *row = sorted);
    } else {
        rows.select_nth_unstable_by(middle, |&a, &b| column[a as usize].total_cmp(&column[b as usize]));
    }
    let (left, right) = rows.split_at_mut(middle);
    if middle <= LEAF {
        [left, right].into_iter().for_each(|rows| sort(points, rows, run));
    } else {
        rayon::join(|| sort(points, left, run), || sort(points, right, run));
    }
}
