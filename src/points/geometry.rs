//! Distinct points in spatial order, with the one index that all who need their neighbours share.

use std::sync::OnceLock;

use super::neighbours::{Metric, Neighbours};
use super::{Points, first_occurrences, spatial_order};

pub(crate) struct Geometry {
    pub points: Points,
    metric: Metric,
    /// Made on first use.
    index: OnceLock<Neighbours>,
}

/// How a caller's rows map to those of a geometry.
pub(crate) struct Placement {
    /// For each of the geometry's rows, the first of the caller's that it stands for.
    pub support: Vec<u32>,
    /// For each of the caller's rows, the geometry's.
    pub position: Vec<u32>,
}

impl Geometry {
    pub fn new(metric: Metric, points: &Points) -> (Self, Placement) {
        let first = first_occurrences(points);
        let distinct: Vec<u32> = (0..).zip(&first).filter(|&(row, &first)| row == first).map(|(row, _)| row).collect();
        let order = spatial_order(&points.select(&distinct));
        let support: Vec<u32> = order.iter().map(|&i| distinct[i as usize]).collect();
        let mut place = vec![0; points.len()];
        (0..).zip(&support).for_each(|(i, &row)| place[row as usize] = i);
        let position = first.iter().map(|&row| place[row as usize]).collect();
        (Self::arranged(metric, points.select(&support)), Placement { support, position })
    }

    /// Of points that are distinct and in order already.
    pub fn arranged(metric: Metric, points: Points) -> Self {
        Self { points, metric, index: OnceLock::new() }
    }

    /// The `count` rows most like row `i` of `queries`, in ascending order of row.
    pub fn nearest(&self, queries: &Points, i: usize, count: usize, search: Search) -> Vec<u32> {
        let leaves = match search {
            Search::Quick => 16,
            Search::Thorough => 1024,
        };
        self.index.get_or_init(|| Neighbours::new(self.metric, &self.points)).nearest(queries, i, count, leaves)
    }
}

/// How far to look for up to a few hundred neighbours.
#[derive(Clone, Copy)]
pub(crate) enum Search {
    /// Among the nearest thousand rows or so.
    Quick,
    /// Exact up to 65,536 rows, and beyond that with few inputs.
    Thorough,
}
