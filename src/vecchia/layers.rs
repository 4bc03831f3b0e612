//! An order of the rows from coarse to fine (Guinness 2018). Each layer has every other row of the one before it, and
//! a layer's other rows come in small groups that share their predecessors.

use super::Vecchia;
use crate::points::{Metric, Neighbours, Points, order_down_to};
use crate::random::mix;

/// Some rows, and before them the earlier rows that they are conditioned on.
#[derive(Clone)]
pub(crate) struct Group {
    pub rows: Vec<u32>,
    pub given: usize,
}

pub(crate) struct Layer {
    /// In spatial order. Those in even places make the next layer.
    rows: Vec<u32>,
    points: Points,
    index: Neighbours,
    /// The number of rows in a group (a power of two), and the largest number including its conditioning rows.
    group: usize,
    width: usize,
}

impl Vecchia<'_> {
    /// The layers from finest to coarsest. The first has all the rows, and the last at most `width`.
    pub fn layers(self) -> impl Iterator<Item = Layer> {
        let Self { points, group, width } = self;
        let mut next = Some(Vec::from_iter(0..points.len() as u32));
        std::iter::from_fn(move || {
            let rows = next.take()?;
            let rows: Vec<u32> = order_down_to(&points.select(&rows), 2).iter().map(|&i| rows[i as usize]).collect();
            next = (rows.len() > width).then(|| rows.iter().copied().step_by(2).collect());
            let points = points.select(&rows);
            Some(Layer { index: Neighbours::new(Metric::Distance, &points), rows, points, group, width })
        })
    }
}

impl Layer {
    pub fn rows(&self) -> &[u32] {
        &self.rows
    }

    pub fn groups(&self) -> usize {
        if self.rows.len() <= self.width { 1 } else { (self.rows.len() / 2).div_ceil(self.group) }
    }

    pub fn group(&self, number: usize) -> Group {
        if self.rows.len() <= self.width {
            return Group { rows: self.rows.clone(), given: 0 };
        }
        let run = 2 * self.group;
        let new_rows = (number * run + 1..self.rows.len().min((number + 1) * run)).step_by(2);
        let turn = mix(0, number as u64);
        let is_earlier = |place: usize| place.is_multiple_of(2) || mix(0, (place / run) as u64) < turn;
        // About this many of each row's own neighbours fill the width.
        let count = ((self.width as f64).sqrt() - (self.group as f64).sqrt()).powi(2) as usize;
        let lists: Vec<_> =
            new_rows.clone().map(|place| self.index.nearest_among(&self.points, place, count, &is_earlier)).collect();
        let mut places = Vec::with_capacity(self.width);
        for &place in (0..count).flat_map(|rank| lists.iter().filter_map(move |list| list.get(rank))) {
            if places.len() + lists.len() < self.width && !places.contains(&place) {
                places.push(place);
            }
        }
        Group {
            given: places.len(),
            rows: places.iter().map(|&place| place as usize).chain(new_rows).map(|place| self.rows[place]).collect(),
        }
    }

    /// Its `count` rows that are nearest to row `i` of the queries, among those that it `admits`.
    pub fn nearest(&self, queries: &Points, i: usize, count: usize, admits: impl Fn(u32) -> bool) -> Vec<u32> {
        let places = self.index.nearest_among(queries, i, count, &|place| admits(self.rows[place]));
        places.iter().map(|&place| self.rows[place as usize]).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn the_groups_have_an_order_in_which_each_is_given_earlier_rows_alone() {
        let generator = &mut crate::random::Stream::Check.generator(0, 0);
        for rows in [1, 32, 33, 1001] {
            let points = Points::from(ndarray::Array2::from_shape_simple_fn((rows, 2), || generator.random()));
            let of = |layer: Layer| (0..layer.groups()).map(move |number| layer.group(number));
            let mut waiting: Vec<Group> =
                Vecchia { points: &points, group: 4, width: 32 }.layers().flat_map(of).collect();
            let mut seen = vec![false; rows];
            while let Some(at) =
                waiting.iter().position(|group| group.rows[..group.given].iter().all(|&row| seen[row as usize]))
            {
                let group = waiting.swap_remove(at);
                assert!(group.rows.len() <= 32);
                group.rows[group.given..]
                    .iter()
                    .for_each(|&row| assert!(!std::mem::replace(&mut seen[row as usize], true)));
            }
            assert!(waiting.is_empty() && seen.iter().all(|&seen| seen), "{rows}");
        }
    }
}
