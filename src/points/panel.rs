//! Rows that fill much of a grid of sites by times, such as stations by days.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::{Geometry, Metric, Points, ranges};

/// The least share of the grid's cells that have a row.
const LEAST_FILL: f64 = 0.125;
const EMPTY: u32 = u32::MAX;

pub(crate) struct Panel {
    /// The place of its split among those that it was given, and that split's coordinates, which depend on the time.
    pub split: usize,
    pub timed: Vec<usize>,
    pub sites: Side,
    pub times: Side,
    /// The row at each time and site.
    rows: Vec<u32>,
}

/// The distinct sites, or the distinct times.
pub(crate) struct Side {
    pub geometry: Geometry,
    /// One row for each of them.
    pub support: Vec<u32>,
    /// Which of them each row has.
    pub position: Vec<u32>,
}

impl Side {
    fn new(points: &Points) -> Self {
        let (geometry, placement) = Geometry::new(Metric::Distance, points);
        Self { geometry, support: placement.support, position: placement.position }
    }

    pub fn len(&self) -> usize {
        self.support.len()
    }

    /// Its `count` points that are nearest to this one, the nearest first.
    fn ranked(&self, point: &Points, count: usize) -> Vec<u32> {
        self.geometry.index().nearest_among(point, 0, count, &|_| true)
    }
}

/// The points with the coordinates of their times at zero.
fn sites_of(points: &Points, timed: &[usize]) -> Points {
    let mut sites = points.clone();
    timed.iter().for_each(|&k| sites.coordinates.column_mut(k).fill(0.0));
    sites
}

impl Panel {
    /// The panel of these distinct points under the first split that gives one. A split lists the coordinates of the time.
    pub fn find(points: &Points, splits: &[Vec<usize>]) -> Option<Self> {
        let n = points.len();
        splits.iter().enumerate().find_map(|(split, timed)| {
            let times = Some(Side::new(&points.columns(timed))).filter(|times| 3 * times.len() <= 2 * n)?;
            // A site must have four rows, or half of the times where those are as few as a model's targets.
            let least = times.len().min(8);
            let sites = Some(Side::new(&sites_of(points, timed))).filter(|sites| least * sites.len() <= 2 * n)?;
            let cells = Some(sites.len() * times.len()).filter(|&cells| n as f64 >= LEAST_FILL * cells as f64)?;
            let mut panel = Self { split, timed: timed.clone(), sites, times, rows: vec![EMPTY; cells] };
            for row in 0..n {
                let cell = panel.times.position[row] as usize * panel.sites.len() + panel.sites.position[row] as usize;
                // Rows that differ only in what no coordinate shows would share a cell.
                (std::mem::replace(&mut panel.rows[cell], row as u32) == EMPTY).then_some(())?;
            }
            Some(panel)
        })
    }

    pub fn len(&self) -> usize {
        self.sites.position.len()
    }

    /// The share of the cells that have a row.
    pub fn fill(&self) -> f64 {
        self.len() as f64 / self.rows.len() as f64
    }

    pub fn row(&self, site: u32, time: u32) -> Option<u32> {
        Some(self.rows[time as usize * self.sites.len() + site as usize]).filter(|&row| row != EMPTY)
    }

    /// All rows, in blocks of about this many that are neighbouring sites at neighbouring times.
    pub fn blocks(&self, rows: usize) -> Vec<Vec<u32>> {
        let cells = rows as f64 / self.fill();
        let most_sites = (1.6 * cells.sqrt()).max(cells / self.times.len() as f64);
        let sites = self.sites.len().div_ceil(self.sites.len().div_ceil(most_sites as usize));
        let runs = ranges(self.times.len(), (cells as usize / sites).max(1));
        let pairs = runs.flat_map(|times| ranges(self.sites.len(), sites).map(move |sites| (times.clone(), sites)));
        let block = |(times, sites): (Range<usize>, Range<usize>)| {
            Vec::from_iter(
                times.flat_map(|time| sites.clone().filter_map(move |site| self.row(site as u32, time as u32))),
            )
        };
        pairs.map(block).filter(|rows| !rows.is_empty()).collect()
    }

    /// The `count` rows that say most of row `i` of the queries, each with its rank, among those that are admitted.
    ///
    /// Under a product kernel, a row's kriging weight is about that of its site times that of its time, whatever the
    /// lengthscales. So rows go by the product of their ranks in distance, which makes a cross with long arms.
    pub(super) fn nearest(
        &self,
        queries: &Points,
        i: usize,
        count: usize,
        admits: &dyn Fn(usize) -> bool,
    ) -> Vec<(f64, u32)> {
        let query = queries.slice(i..i + 1);
        let sites = self.sites.ranked(&sites_of(&query, &self.timed), count);
        let time = query.columns(&self.timed);
        let mut reach = count;
        loop {
            let times = self.times.ranked(&time, reach);
            let mut waiting = BinaryHeap::from_iter((0..sites.len()).map(|site| Reverse((site + 1, site, 0))));
            let mut found = Vec::with_capacity(count);
            while let Some(Reverse((rank, site, time))) = waiting.pop().filter(|_| found.len() < count) {
                let row = self.row(sites[site], times[time]).filter(|&row| admits(row as usize));
                found.extend(row.map(|row| (rank as f64, row)));
                waiting.extend((time + 1 < times.len()).then_some(Reverse((rank + site + 1, site, time + 1))));
            }
            if found.len() == count || times.len() < reach || reach >= self.times.len() {
                return found;
            }
            reach *= 4;
        }
    }

    /// Builds both indexes, as is best done before a parallel loop.
    pub(super) fn prepare(&self) {
        self.sites.geometry.index();
        self.times.geometry.index();
    }
}
