//! Finding the valid point with the highest score: a pool of proposals, and then local ascent from the best of them.

use std::collections::{HashMap, HashSet};

use ndarray::Array1;
use rand::RngExt;

use super::input::Point;
use super::space::{Key, Space, key};
use crate::acquire::maximise::{Climber, Landscape, climb};
use crate::error::Result;
use crate::random::{Generator, normal};

/// The number of starts of the local ascent, and the steps from each.
const CLIMB: (usize, usize) = (4, 16);
/// Random moves in each step. They change levels, and get past the steps of a grid.
const MOVES: usize = 6;
/// The finite-difference step, as a fraction of an input's range.
const NUDGE: f64 = 1e-5;
/// The random draws that are allowed for each point of a pool.
const PATIENCE: usize = 4;

pub(super) type Score<'a> = &'a dyn Fn(&[Point]) -> Result<Vec<f64>>;

/// A trust region: a box around `centre` whose half-width is the fraction `reach` of each range.
#[derive(Clone, Copy)]
pub(super) struct Region<'a> {
    pub centre: &'a Point,
    pub reach: f64,
}

pub(super) struct Search<'a> {
    pub space: &'a Space,
    /// The points that may not be chosen.
    pub taken: HashSet<Key>,
    pub generator: Generator,
    /// The size of the batch, and once it has a member, that one's values of the inputs that are per batch.
    pub count: usize,
    pub held: Vec<(usize, f64)>,
}

/// The indices of the `count` highest scores, highest first. NaN counts as the lowest.
pub(super) fn top(scores: &[f64], count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    let score = |i: usize| if scores[i].is_nan() { f64::NEG_INFINITY } else { scores[i] };
    order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
    order.truncate(count);
    order
}

impl Search<'_> {
    /// A point's values of the inputs that are per batch.
    pub fn setting(&self, point: &[f64]) -> Vec<(usize, f64)> {
        point.iter().copied().enumerate().filter(|&(k, _)| self.space.inputs[k].is_per_batch).collect()
    }

    /// The points of a listed space that are left, at the held setting, or else at one that has a whole batch left.
    fn remaining(&self, all: &[Point]) -> Vec<Point> {
        let is_left =
            |point: &&Point| !self.taken.contains(&key(point)) && self.held.iter().all(|&(k, value)| point[k] == value);
        let mut left = Vec::from_iter(all.iter().filter(is_left).cloned());
        if self.held.is_empty() && self.space.inputs.iter().any(|input| input.is_per_batch) {
            let setting = |point: &Point| key(&Vec::from_iter(self.setting(point).into_iter().map(|held| held.1)));
            let mut counts: HashMap<Key, usize> = HashMap::new();
            left.iter().for_each(|point| *counts.entry(setting(point)).or_default() += 1);
            let enough = counts.values().copied().max().unwrap_or(0).min(self.count);
            left.retain(|point| counts[&setting(point)] >= enough);
        }
        left
    }

    /// Input k at a share of its range, or as near to that as the region allows.
    fn at(&self, k: usize, share: f64, region: Option<Region<'_>>) -> f64 {
        let input = &self.space.inputs[k];
        let share = region.map_or(share, |Region { centre, reach }| {
            let middle = input.share(centre[k]);
            share.clamp(middle - reach, middle + reach)
        });
        input.at(share.clamp(0.0, 1.0))
    }

    /// A point that differs from this one in some inputs, by about `spread` of their ranges.
    fn near(&mut self, from: &[f64], spread: f64, region: Option<Region<'_>>) -> Option<Point> {
        let space = self.space;
        let mut point = from.to_vec();
        let chance = (point.len() as f64).powf(-self.generator.random::<f64>());
        let surely = self.generator.random_range(0..point.len());
        for (k, input) in space.inputs.iter().enumerate() {
            if k != surely && !self.generator.random_bool(chance) {
                continue;
            }
            if input.levels().is_some() {
                point[k] = input.draw(self.generator.random());
                continue;
            }
            let shift = spread * normal(&mut self.generator);
            point[k] = self.at(k, input.share(from[k]) + shift, region);
            let place = input.nearest(from[k]);
            if let Some(count) = input.choices().filter(|_| k == surely && input.nearest(point[k]) == place) {
                point[k] = input.choice(if shift < 0.0 { place.saturating_sub(1) } else { (place + 1).min(count - 1) });
            }
        }
        space.settle(point, &self.held)
    }

    /// Distinct points that are not taken: all of a listed space, or else up to `size` random ones. Random points lie
    /// in the trust region if there is one. Otherwise half are near the `leaders` and half are anywhere.
    pub fn pool(&mut self, size: usize, leaders: &[&Point], region: Option<Region<'_>>) -> Vec<Point> {
        if let Some(all) = &self.space.listed {
            return self.remaining(all);
        }
        let mut seen = HashSet::new();
        let mut pool = Vec::new();
        for attempt in 0..PATIENCE * size.max(5000) {
            let shrink = 0.01f64.powf(self.generator.random());
            // If the region yields too few points, draw from the whole space.
            let point = match region.filter(|_| attempt < 2 * size) {
                Some(around) => self.near(around.centre, around.reach * shrink.sqrt(), region),
                None if leaders.is_empty() || attempt % 2 == 0 => self.space.draw(&mut self.generator, &self.held),
                None => {
                    let rank = (leaders.len() as f64 + 1.0).powf(self.generator.random()) as usize;
                    self.near(leaders[rank.clamp(1, leaders.len()) - 1], 0.3 * shrink, None)
                }
            };
            pool.extend(point.filter(|point| !self.taken.contains(&key(point)) && seen.insert(key(point))));
            if pool.len() == size {
                break;
            }
        }
        pool
    }

    /// The best point of the pool, or a better one near it. `None` if all are taken.
    pub fn best(&mut self, pool: &[Point], score: Score<'_>, region: Option<Region<'_>>) -> Result<Option<Point>> {
        let scores = score(pool)?;
        let order = top(&scores, scores.len()).into_iter().filter(|&i| !self.taken.contains(&key(&pool[i])));
        let inputs = &self.space.inputs;
        let distance = |a: &Point, b: &Point| (0..a.len()).map(|k| inputs[k].gap(a[k], b[k])).fold(0.0, f64::max);
        let apart = 0.2 * region.map_or(0.5, |region| region.reach);
        let mut starts: Vec<Climber> = Vec::new();
        for i in order {
            if self.space.listed.is_some() {
                return Ok(Some(pool[i].clone()));
            } else if starts.len() == CLIMB.0 {
                break;
            } else if starts.iter().all(|other| distance(&other.point, &pool[i]) > apart) {
                let gradient = Array1::zeros(inputs.len());
                starts.push(Climber { point: pool[i].clone(), value: scores[i], gradient, length: 0.3 * apart });
            }
        }
        climb(&mut Ascent { search: self, score, region }, &mut starts, CLIMB.1)?;
        let scores: Vec<f64> = starts.iter().map(|start| start.value).collect();
        Ok(top(&scores, 1).first().map(|&i| starts.swap_remove(i).point))
    }
}

/// A score over the points that may be chosen. Lengths are shares of each input's range.
struct Ascent<'a, 'b> {
    search: &'a mut Search<'b>,
    score: Score<'a>,
    region: Option<Region<'a>>,
}

impl Landscape for Ascent<'_, '_> {
    const STRIDES: &'static [f64] = &[0.1, 0.4, 1.0, 2.0, 5.0];
    const SHRINK: f64 = 0.2;
    const LENGTHS: (f64, f64) = (10.0 * NUDGE, 1.0);

    fn evaluate(&self, points: &[Point], _: &[usize]) -> Result<Vec<(f64, Option<Array1<f64>>)>> {
        Ok((self.score)(points)?.into_iter().map(|value| (value, None)).collect())
    }

    /// Computes each climber's gradient along the numeric inputs, by forward differences.
    fn prepare(&mut self, climbers: &mut [Climber]) -> Result<()> {
        let inputs = &self.search.space.inputs;
        let is_free = |&k: &usize| inputs[k].levels().is_none() && self.search.held.iter().all(|held| held.0 != k);
        let numeric = || (0..inputs.len()).filter(is_free);
        let nudged = |from: &Point, k: usize| {
            let mut point = from.clone();
            point[k] = inputs[k].at(inputs[k].share(from[k]) + NUDGE);
            point
        };
        let probes: Vec<Point> = climbers.iter().flat_map(|from| numeric().map(|k| nudged(&from.point, k))).collect();
        let mut probed = (self.score)(&probes)?.into_iter();
        for Climber { point, value, gradient, .. } in climbers {
            for (k, probed) in numeric().zip(&mut probed) {
                // Zero the component of an input that is at a bound and would move past it.
                let end = self.search.at(k, inputs[k].share(point[k]) + (probed - *value).signum(), self.region);
                gradient[k] = if inputs[k].gap(end, point[k]) > 10.0 * NUDGE { (probed - *value) / NUDGE } else { 0.0 };
            }
        }
        Ok(())
    }

    fn stepped(&self, from: &[f64], step: &mut Array1<f64>) -> Option<Point> {
        let Search { space, taken, held, .. } = &*self.search;
        let moved = space.inputs.iter().enumerate().map(|(k, input)| match input.levels() {
            Some(_) => from[k],
            None => self.search.at(k, input.share(from[k]) + step[k], self.region),
        });
        space.settle(moved.collect(), held).filter(|point| !taken.contains(&key(point)))
    }

    fn jumps(&mut self, from: &[f64], length: f64) -> Vec<Point> {
        let near: Vec<Point> = (0..MOVES).filter_map(|_| self.search.near(from, length, self.region)).collect();
        near.into_iter().filter(|point| !self.search.taken.contains(&key(point))).collect()
    }
}
