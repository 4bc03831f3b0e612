//! Nearest neighbours: a k-d tree for real points, an inverted index for fingerprints, and ranks for a panel.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rayon::prelude::*;

use super::tree::{LEAF, bounding_box, split_point};
use super::{Counts, Overlap, Points, code_places};

/// The leaves that [`Neighbours::nearest`] searches. It is exact up to 65,536 rows, and beyond that with few inputs.
const MOST_LEAVES: usize = 1024;
/// Fewer rows than this are indexed on one thread.
const PARALLEL_ROWS: usize = 1 << 13;

/// What makes points neighbours.
#[derive(Clone, Copy)]
pub(crate) enum Metric {
    Distance,
    Overlap(Overlap),
}

/// An index of one point set. It is right in any order of the rows, and fast in [`super::spatial_order`].
pub(crate) enum Neighbours {
    Tree {
        root: Node,
        /// Coordinates as [leaf][input][row], so that a leaf's distances vectorise.
        leaves: Vec<[f64; LEAF]>,
    },
    Postings {
        overlap: Overlap,
        /// For each input, the rows that have it, with their counts.
        postings: Vec<Vec<(u32, u16)>>,
        sizes: Vec<f64>,
    },
    Panel(std::sync::Arc<super::Panel>),
}

pub(crate) struct Node {
    rows: Range<usize>,
    sides: Vec<(f64, f64)>,
    children: Option<Box<[Node; 2]>>,
}

#[derive(Clone, Copy)]
struct Query<'a> {
    at: &'a [f64],
    levels: usize,
}

impl Query<'_> {
    /// The place, the code and the gap of each of its levels.
    fn codes(self) -> impl Iterator<Item = (usize, f64, f64)> {
        code_places(self.at.len(), self.levels).map(move |k| (k, self.at[k], self.at[k + self.levels]))
    }
}

impl Node {
    fn new(points: &Points, rows: Range<usize>) -> Self {
        if rows.len() <= LEAF {
            return Self { sides: bounding_box(&points.coordinates, rows.clone()), rows, children: None };
        }
        let middle = rows.start + split_point(rows.len());
        let left = || Self::new(points, rows.start..middle);
        let right = || Self::new(points, middle..rows.end);
        let (left, right) = if rows.len() > PARALLEL_ROWS { rayon::join(left, right) } else { (left(), right()) };
        let sides = left.sides.iter().zip(&right.sides).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).collect();
        Self { rows, sides, children: Some(Box::new([left, right])) }
    }

    fn gap(&self, query: Query<'_>) -> f64 {
        let plain = self.sides.iter().zip(query.at).map(|(&(low, high), &x)| (low - x).max(x - high).max(0.0).powi(2));
        let absent = query.codes().filter(|&(k, code, _)| !(self.sides[k].0..=self.sides[k].1).contains(&code));
        plain.chain(absent.map(|(.., gap)| gap)).sum()
    }

    /// Visits leaves, nearest first, until no other can hold a neighbour or this many are done.
    fn search(&self, leaves: &[[f64; LEAF]], query: Query<'_>, best: &mut Best<'_>, most_leaves: usize) {
        let mut waiting = Vec::with_capacity(64);
        waiting.push(self);
        // Non-negative floats sort in the same order as their bit patterns.
        let mut queue = BinaryHeap::with_capacity(64);
        queue.push(Reverse((0, 0)));
        let mut visited = 0;
        while let Some(Reverse((gap, at))) = queue.pop()
            && f64::from_bits(gap) < best.bound
            && visited < most_leaves
        {
            let node = waiting[at];
            for child in node.children.iter().flat_map(|children| children.iter()) {
                queue.push(Reverse((child.gap(query).to_bits(), waiting.len())));
                waiting.push(child);
            }
            if node.children.is_none() {
                node.scan(leaves, query, best);
                visited += 1;
            }
        }
    }

    fn scan(&self, leaves: &[[f64; LEAF]], query: Query<'_>, best: &mut Best<'_>) {
        let leaf = &leaves[self.rows.start / LEAF * query.at.len()..];
        let distances = crate::simd::vectorised(
            pulp::Arch::new(),
            #[inline(always)]
            || {
                let mut distances = [0.0; LEAF];
                for (column, x) in leaf.iter().zip(query.at) {
                    for (distance, value) in distances.iter_mut().zip(column) {
                        *distance += (value - x) * (value - x);
                    }
                }
                for (k, code, gap) in query.codes() {
                    for (distance, &value) in distances.iter_mut().zip(&leaf[k]) {
                        *distance += if value == code { 0.0 } else { gap };
                    }
                }
                distances
            },
        );
        self.rows.clone().zip(distances).for_each(|(row, distance)| best.offer(distance, row));
    }
}

/// The `count` least distances offered, with slack so that trimming is rare.
struct Best<'a> {
    admits: &'a dyn Fn(usize) -> bool,
    count: usize,
    bound: f64,
    held: Vec<(f64, u32)>,
}

impl Best<'_> {
    fn offer(&mut self, distance: f64, row: usize) {
        if distance < self.bound && (self.admits)(row) {
            self.held.push((distance, row as u32));
            if self.held.len() >= 2 * self.count {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if self.held.len() > self.count {
            self.bound = self.held.select_nth_unstable_by(self.count - 1, |a, b| a.0.total_cmp(&b.0)).1.0;
            self.held.truncate(self.count);
        }
    }
}

impl Neighbours {
    pub fn new(metric: Metric, points: &Points) -> Self {
        match metric {
            Metric::Distance => {
                let values = &points.coordinates;
                let (rows, inputs) = values.dim();
                let line = |at: usize| {
                    let first = at / inputs * LEAF;
                    std::array::from_fn(|i| if first + i < rows { values[(first + i, at % inputs)] } else { 0.0 })
                };
                let lines =
                    (0..rows.div_ceil(LEAF) * inputs).into_par_iter().with_min_len(PARALLEL_ROWS / LEAF * inputs);
                Self::Tree { root: Node::new(points, 0..rows), leaves: lines.map(line).collect() }
            }
            Metric::Overlap(overlap) => Self::postings(overlap, &points.counts),
        }
    }

    fn postings(overlap: Overlap, counts: &Counts) -> Self {
        let mut postings = vec![Vec::new(); counts.dims()];
        for i in 0..counts.len() {
            counts.row(i).entries().for_each(|(k, count)| postings[k].push((i as u32, count)));
        }
        Self::Postings { overlap, postings, sizes: (0..counts.len()).map(|i| overlap.size(counts.row(i))).collect() }
    }

    /// The `count` indexed rows most like row `i` of `queries`, in ascending order of row.
    pub fn nearest(&self, queries: &Points, i: usize, count: usize) -> Vec<u32> {
        let mut rows: Vec<u32> =
            self.search(queries, i, count, MOST_LEAVES, &|_| true).iter().map(|neighbour| neighbour.1).collect();
        rows.sort_unstable();
        rows
    }

    /// The `count` rows most like row `i` of `queries` among those that `admits` accepts, nearest first.
    pub fn nearest_among(&self, queries: &Points, i: usize, count: usize, admits: &dyn Fn(usize) -> bool) -> Vec<u32> {
        let mut found = self.search(queries, i, count, 256, admits);
        found.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        found.iter().map(|neighbour| neighbour.1).collect()
    }

    fn search(
        &self,
        queries: &Points,
        i: usize,
        count: usize,
        most_leaves: usize,
        admits: &dyn Fn(usize) -> bool,
    ) -> Vec<(f64, u32)> {
        let mut best = Best { admits, count, bound: f64::INFINITY, held: Vec::with_capacity(2 * count) };
        match self {
            Self::Tree { root, leaves } => {
                let query = Query { at: &queries.dense_row(i), levels: queries.levels };
                root.search(leaves, query, &mut best, most_leaves);
            }
            Self::Panel(panel) => return panel.nearest(queries, i, count, admits),
            Self::Postings { overlap, postings, sizes } => {
                let query = queries.counts.row(i);
                let mut shared = vec![0.0; sizes.len()];
                for (k, query_count) in query.entries() {
                    for &(row, count) in &postings[k] {
                        shared[row as usize] += overlap.of(query_count.into(), count.into());
                    }
                }
                let size = overlap.size(query);
                for (row, (&shared, &other)) in shared.iter().zip(sizes).enumerate() {
                    best.offer(-Overlap::similarity(shared, size, other), row);
                }
            }
        }
        best.trim();
        best.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Stream;
    use rand::RngExt;

    #[test]
    fn the_nearest_rows_share_the_level_where_levels_are_far_apart() {
        let row = |(i, k): (usize, usize)| [i as f64 / 1e3, (i % 100) as f64 * crate::points::CODE_UNIT, 4.0][k];
        let all = Points { levels: 1, ..Points::from(ndarray::Array2::from_shape_fn((1000, 3), row)) };
        let order = crate::points::spatial_order(&all);
        let found = Neighbours::new(Metric::Distance, &all.select(&order)).search(&all, 437, 10, 2, &|_| true);
        assert!(found.len() == 10 && found.iter().all(|&(_, row)| order[row as usize] % 100 == 37), "{found:?}");
    }

    #[test]
    fn neighbours_are_those_of_a_full_scan() {
        let mut generator = Stream::Check.generator(0, 0);
        let minmax = Metric::Overlap(Overlap::Minmax);
        for (metric, n) in [(Metric::Distance, 1), (Metric::Distance, 65), (Metric::Distance, 1000), (minmax, 300)] {
            let x = ndarray::Array2::from_shape_fn((n + 5, 4), |_| generator.random_range(0..40) as f64);
            let all = Points { counts: Counts::read(&x, "x").unwrap(), ..Points::from(x) };
            let all = match metric {
                Metric::Distance => Points::from(all.select(&crate::points::spatial_order(&all)).coordinates),
                Metric::Overlap(_) => all.counts.into(),
            };
            let points = all.slice(0..n);
            let queries = all.slice(n..n + 5);
            let index = Neighbours::new(metric, &points);
            let likeness = |i: usize, j: usize| match metric {
                Metric::Distance => -(&queries.coordinates.row(i) - &points.coordinates.row(j)).pow2().sum(),
                Metric::Overlap(overlap) => overlap.between(queries.counts.row(i), points.counts.row(j)),
            };
            for i in 0..5 {
                let sorted = |rows: Vec<u32>| {
                    let mut values: Vec<f64> = rows.iter().map(|&j| likeness(i, j as usize)).collect();
                    values.sort_by(|a, b| b.total_cmp(a));
                    values
                };
                assert_eq!(sorted(index.nearest(&queries, i, 20)), sorted((0..n as u32).collect())[..n.min(20)]);
            }
        }
    }
}
