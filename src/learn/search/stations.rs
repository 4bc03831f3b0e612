//! The search on stations by days: sums of a kernel in space times one in time, which the Kronecker solver takes.
//!
//! From one such product it tries other smoothnesses, slow and local products, such as a station's own drift or its level, a
//! slow and wide one, seasons that vary from place to place, and the axes of a map.

use std::sync::Arc;

use super::{Cycle, Proposal, Searcher, profile_of, stretched};
use crate::error::Result;
use crate::kernel::{Family, Input, Leaf, Nature, Node, Profile, Setting, Structure, eastward};
use crate::observations::Observations;
use crate::points::{Panel, Points, first_occurrences};

/// Candidates are compared on boxes that are worth this many Vecchia groups.
pub(super) const GROUPS: usize = 512;
/// With fewer rows or times, a grid is more likely an experiment's design, and any kernel is quick.
const LEAST_ROWS: usize = 2048;
const LEAST_TIMES: usize = 30;
/// A clear cycle with this share of the targets' variance is always in the kernel.
const STRONG_SEASON: f64 = 0.1;

/// The kernel that a search starts from, if the rows are stations by days. A station is two or three numbers. Any category
/// must only name it.
pub(crate) fn station_kernel(data: &Observations) -> Option<Arc<Structure>> {
    let (inputs, x) = (&data.structure.inputs, &data.x);
    let numbers = Vec::from_iter(inputs.columns.iter().filter(|column| !column.nature.is_category()));
    let is_plain = numbers.iter().all(|column| column.nature != Nature::Indicator) && !data.structure.holds_counts();
    (is_plain && inputs.tasks.is_empty() && (3..=4).contains(&numbers.len()) && data.len() >= LEAST_ROWS)
        .then_some(())?;
    let distinct = |points: &Points| {
        let firsts = (0..).zip(first_occurrences(points)).filter(|(row, first)| row == first);
        points.select(&Vec::from_iter(firsts.map(|pair| pair.0)))
    };
    let places = Vec::from_iter(numbers.iter().map(|column| column.places.start));
    let points = distinct(&x.columns(&places));
    // A date is the time. Without one, it is the last number that leaves a panel and is no coordinate of a map.
    let is_dated = numbers.iter().any(|column| column.nature == Nature::Date);
    let may_be_time = |&at: &usize| match is_dated {
        true => numbers[at].nature == Nature::Date,
        false => inputs.compass().is_none_or(|both| !both.contains(&places[at])),
    };
    let splits = Vec::from_iter((0..numbers.len()).rev().filter(may_be_time).map(|at| vec![at]));
    let panel = Panel::find(&points, &splits).filter(|panel| panel.times.len() >= LEAST_TIMES)?;
    let time = numbers[panel.timed[0]];
    let untimed = Vec::from_iter((0..x.dims()).filter(|&k| k != time.places.start));
    let is_named = || distinct(&x.columns(&untimed)).len() == panel.sites.len();
    (numbers.len() == inputs.columns.len() || is_named()).then_some(())?;

    let mut space: Vec<&Input> = numbers.into_iter().filter(|column| column.places != time.places).collect();
    // An angle counts from the first column.
    space.sort_by_key(|column| {
        inputs.compass().and_then(|both| both.iter().position(|&k| k == column.places.start)).unwrap_or(2)
    });
    let leaf = |columns: &[&Input]| {
        Node::Leaf(Leaf::new(Family::Stationary(Profile::Matern32)).on(columns.iter().map(|column| &column.name)))
    };
    let (mut node, mut inputs) = (leaf(&space).times(leaf(&[time])), inputs.clone());
    eastward(&mut node, &mut inputs, &x.coordinates);
    Structure::new(node, inputs).ok().map(Arc::new)
}

impl Searcher<'_> {
    /// The first product's leaves.
    fn first_product(&self) -> &[Leaf; 2] {
        &self.best.proposal.products[0]
    }

    /// The best proposal with a further product: the first one, stretched in space and in time, with a share of its variance.
    fn with_product(&self, [in_space, in_time]: [f64; 2], share: f64) -> Proposal {
        let [space, time] = self.first_product();
        let mut proposal = self.best.proposal.clone();
        let space =
            stretched(space, if in_space < 1.0 { Profile::Matern12 } else { profile_of(space) }, in_space, share);
        proposal.products.push([space, stretched(time, Profile::Matern12, in_time, 1.0)]);
        proposal
    }

    fn with_season(&self, cycle: Cycle) -> Proposal {
        let [space, time] = self.first_product();
        let variance = Setting::at((3.0 * cycle.variance).max(1e-290));
        let periodic = Leaf {
            columns: time.columns.clone(),
            period: Setting::at(cycle.period),
            lengthscales: vec![Setting::at(1.5)],
            variance: Setting::at(1.0),
            ..Leaf::new(Family::Periodic)
        };
        let mut proposal = self.best.proposal.clone();
        proposal.seasons.push(([Leaf { variance, ..stretched(space, Profile::Matern32, 2.0, 1.0) }, periodic], true));
        proposal
    }

    pub(super) fn try_products(&mut self, seasons: impl Iterator<Item = (usize, Cycle)>) -> Result<()> {
        self.try_smoothness(0.1)?;
        let inputs = self.data.structure.inputs.clone();
        let time = inputs.of(&self.first_product()[1])?[0].places.start;
        // Boxes span some days, and there a year's cycle looks like any slow drift. So the periodogram decides on a strong one,
        // and on every period.
        let strong = STRONG_SEASON * self.data.latent_moments().std.powi(2);
        let cycles = seasons.filter(|season| season.0 == time).take(2).map(|season| season.1);
        let (certain, doubtful): (Vec<_>, Vec<_>) = cycles.partition(|cycle| cycle.variance > strong);
        for cycle in certain {
            if let Some(found) = self.fit(self.with_season(cycle), 0.15)? {
                (self.best, self.changes) = (found, self.changes + 1);
            }
        }
        // A level that never changes is a product with an endless memory. Boxes could take a slow one for it, if it came first.
        for (memory, fraction) in [(30.0, 0.2), (1000.0, 0.3)] {
            if !self.offer([self.with_product([0.1, memory], 0.1)], fraction)? {
                break;
            }
        }
        self.offer([self.with_product([1.0, 10.0], 0.3)], 0.4)?;
        for cycle in doubtful {
            self.offer([self.with_season(cycle)], 0.5)?;
        }
        self.try_directions(0.8)
    }
}
