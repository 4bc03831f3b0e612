//! Distinct points in spatial order, with a shared nearest-neighbour index.

use std::sync::{Arc, OnceLock};

use super::neighbours::{Metric, Neighbours};
use super::{Panel, Points, first_occurrences, spatial_order};

pub(crate) struct Geometry {
    pub points: Points,
    metric: Metric,
    /// The ways in which the kernel parts into time and space, as the coordinates of the time.
    splits: Vec<Vec<usize>>,
    /// Made on first use.
    panel: OnceLock<Option<Arc<Panel>>>,
    index: OnceLock<Neighbours>,
}

/// How a caller's rows map to those of a geometry.
pub(crate) struct Placement {
    /// For each of the geometry's rows, the first of the caller's that it stands for.
    pub support: Vec<u32>,
    /// For each of the caller's rows, its row in the geometry.
    pub position: Vec<u32>,
}

impl Geometry {
    pub fn new(metric: Metric, points: &Points) -> (Self, Placement) {
        let first = first_occurrences(points);
        let distinct: Vec<u32> = (0..).zip(&first).filter(|&(row, &first)| row == first).map(|(row, _)| row).collect();
        let order = if distinct.len() == points.len() {
            spatial_order(points)
        } else {
            spatial_order(&points.select(&distinct))
        };
        let support: Vec<u32> = order.iter().map(|&i| distinct[i as usize]).collect();
        let mut place = vec![0; points.len()];
        (0..).zip(&support).for_each(|(i, &row)| place[row as usize] = i);
        let position = first.iter().map(|&row| place[row as usize]).collect();
        (Self::arranged(metric, points.select(&support)), Placement { support, position })
    }

    /// The geometry of points that are already distinct and in spatial order.
    pub fn arranged(metric: Metric, points: Points) -> Self {
        Self { points, metric, splits: Vec::new(), panel: OnceLock::new(), index: OnceLock::new() }
    }

    pub fn with_splits(self, splits: impl IntoIterator<Item = Vec<usize>>) -> Self {
        Self { splits: splits.into_iter().collect(), ..self }
    }

    /// The points as sites by times, if they and the kernel have that form.
    pub fn panel(&self) -> Option<&Arc<Panel>> {
        let found = self.panel.get().unwrap_or_else(|| {
            let made = Panel::find(&self.points, &self.splits).map(Arc::new);
            self.panel.get_or_init(|| made)
        });
        found.as_ref()
    }

    /// The neighbour index, built on first use. Call this before a parallel loop, or each thread may build one.
    pub fn index(&self) -> &Neighbours {
        // No lock is held while it is made, because a thread that waited could be one of its workers.
        self.index.get().unwrap_or_else(|| {
            let made = match self.panel() {
                Some(panel) => {
                    panel.prepare();
                    Neighbours::Panel(panel.clone())
                }
                None => Neighbours::new(self.metric, &self.points),
            };
            self.index.get_or_init(|| made)
        })
    }
}
