//! Which cubes of sources reach which cubes of targets, and how.
//!
//! Pairs are taken level by level. A pair is dropped if its kernel is negligible, linked by a translation if it has
//! one, summed directly if the sources are few, and otherwise split. Each choice looks at the sources alone, so a
//! target's result does not depend on the other targets.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array1, Array2, Axis, s};

use super::Multipole;
use super::lattice::{DEPTH, Key, Place};
use super::legendre::terms_under;
use super::translation::{Offset, Translation};

/// Offsets along an axis are under this. A kernel that is still rough further out has no use for a tree.
const OFFSETS: usize = 8;

/// A cube at some level.
pub(super) struct Cube {
    pub place: Place,
    /// Its sorted rows.
    pub rows: Range<usize>,
    pub parent: u32,
    /// Its first part in the next tier, if it is split.
    pub first_part: Option<u32>,
}

/// to += matrix · from, with both mirrored along some axes.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub to: u32,
    pub from: u32,
    pub matrix: u16,
    /// A bit for each axis.
    pub mirror: u8,
}

/// One level.
#[derive(Default)]
pub(super) struct Tier {
    pub sources: Vec<Cube>,
    pub targets: Vec<Cube>,
    /// For each target, the rows that it and its parts sum directly.
    direct: Vec<Vec<Range<usize>>>,
    /// In the order of their targets.
    pub links: Vec<Link>,
    pub matrices: Vec<Arc<Array2<f64>>>,
    /// Polynomials in each cube's expansion.
    pub terms: usize,
}

pub(super) struct Plan {
    pub tiers: Vec<Tier>,
}

/// What one product takes.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    /// Multiply-adds for each column.
    pub far: f64,
    /// Kernel values, counting those that only fill a vector.
    pub near: f64,
    /// The RMS over the rows of the rounding in those sums, in units of the rounding error of one number.
    pub rounding: f64,
}

impl Cube {
    fn whole(rows: usize) -> Self {
        Self { place: [0; 3], rows: 0..rows, parent: 0, first_part: None }
    }

    /// Which part of its parent it is.
    pub fn part(&self) -> u8 {
        (0..3).map(|axis| (self.place[axis] as u8 & 1) << axis).sum()
    }
}

fn number(offset: Offset) -> usize {
    offset[0] + OFFSETS * (offset[1] + OFFSETS * offset[2])
}

fn offset(target: &Cube, source: &Cube) -> Offset {
    std::array::from_fn(|axis| target.place[axis].abs_diff(source.place[axis]) as usize)
}

impl Multipole {
    /// Adds the parts of cube `at` to the next level's: those with some of the `keys`, or all of them if `keys` is
    /// `None`.
    fn split(&self, cubes: &mut [Cube], at: usize, level: usize, keys: Option<&[Key]>, next: &mut Vec<Cube>) {
        let cube = &mut cubes[at];
        cube.first_part = Some(next.len() as u32);
        let mut rest = cube.rows.clone();
        for part in 0..1 << self.lattice.dims() {
            let count = keys
                .map_or(0, |keys| keys[rest.clone()].partition_point(|&key| self.lattice.part(key, level + 1) == part));
            if count > 0 || keys.is_none() {
                let place = std::array::from_fn(|axis| 2 * cube.place[axis] + (part >> axis & 1) as i64);
                next.push(Cube { place, rows: rest.start..rest.start + count, parent: at as u32, first_part: None });
            }
            rest.start += count;
        }
    }

    /// Plans a product for targets with these keys, or for any target if there are none. Cubes of up to `leaf` sources
    /// are not split. `None` if the kernel does not suit, or if the translations come to more work than `effort`.
    pub(super) fn plan(&self, targets: Option<&[Key]>, leaf: usize, effort: f64) -> Option<Plan> {
        let mut tiers = Vec::new();
        let mut tier = Tier {
            sources: vec![Cube::whole(self.keys.len())],
            targets: vec![Cube::whole(targets.map_or(0, <[Key]>::len))],
            ..Tier::default()
        };
        // For each target of the last level, the parts of the sources that it left open.
        let mut open = vec![vec![0]];
        while !tier.targets.is_empty() {
            let level = tiers.len();
            let mut wanted = vec![None; OFFSETS.pow(3)];
            for target in &tier.targets {
                let offsets =
                    open[target.parent as usize].iter().map(|&at: &u32| offset(target, &tier.sources[at as usize]));
                offsets.for_each(|offset| wanted[number(offset)] = Some(offset));
            }
            let translations = self.translations(level, &wanted, effort)?;
            let mut next = Tier::default();
            let mut left = vec![Vec::new(); tier.targets.len()];
            let mut matrices = vec![None; wanted.len()];
            for (to, left) in left.iter_mut().enumerate() {
                let mut direct: Vec<Range<usize>> = Vec::new();
                for &from in &open[tier.targets[to].parent as usize] {
                    let [target, source] = [&tier.targets[to], &tier.sources[from as usize]];
                    let offset = offset(target, source);
                    match &translations[number(offset)] {
                        Translation::Negligible => {}
                        Translation::Expansions(matrix) if source.rows.len() > leaf.min(matrix.nrows() / 2) => {
                            let matrix = *matrices[number(offset)].get_or_insert_with(|| {
                                tier.matrices.push(matrix.clone());
                                tier.matrices.len() as u16 - 1
                            });
                            let mirror =
                                (0..3).map(|axis| u8::from(target.place[axis] < source.place[axis]) << axis).sum();
                            tier.links.push(Link { to: to as u32, from, matrix, mirror });
                        }
                        Translation::Rough if source.rows.len() > leaf && level < DEPTH => {
                            if offset.iter().any(|&along| along >= OFFSETS / 2) {
                                return None;
                            }
                            if source.first_part.is_none() {
                                self.split(
                                    &mut tier.sources,
                                    from as usize,
                                    level,
                                    Some(&self.keys),
                                    &mut next.sources,
                                );
                            }
                            let first = tier.sources[from as usize].first_part?;
                            left.extend(
                                (first..)
                                    .zip(&next.sources[first as usize..])
                                    .take_while(|pair| pair.1.parent == from)
                                    .map(|pair| pair.0),
                            );
                        }
                        Translation::Expansions(_) | Translation::Rough => match direct.last_mut() {
                            Some(last) if last.end == source.rows.start => last.end = source.rows.end,
                            _ => direct.push(source.rows.clone()),
                        },
                    }
                }
                tier.direct.push(direct);
                if !left.is_empty() {
                    self.split(&mut tier.targets, to, level, targets, &mut next.targets);
                }
            }
            open = left;
            tiers.push(std::mem::replace(&mut tier, next));
        }
        self.choose_terms(&mut tiers);
        Some(Plan { tiers })
    }

    /// A cube keeps the polynomials that its own links use, and enough to carry its ancestors' expansions.
    fn choose_terms(&self, tiers: &mut [Tier]) {
        let dims = self.lattice.dims();
        let shrink = self.halving.pow2();
        // Each coefficient's mean square, under weights of unit variance.
        let mut energy = Array1::zeros(self.degrees.len());
        for (level, tier) in tiers.iter_mut().enumerate() {
            energy = shrink.dot(&energy);
            for matrix in &tier.matrices {
                let sources = self.occupancy(level) * f64::from(1 << dims);
                energy.slice_mut(s![..matrix.nrows()]).scaled_add(sources, &matrix.pow2().sum_axis(Axis(1)));
            }
            let is_enough = |&terms: &usize| energy.slice(s![terms..]).sum() <= (0.2 * self.error).powi(2);
            let carried = (0..).map(|degree| terms_under(degree, dims)).find(is_enough).unwrap_or(0);
            tier.terms = tier.matrices.iter().map(|matrix| matrix.nrows()).fold(carried, usize::max);
        }
    }
}

impl Plan {
    /// The level and number of each cube of targets that is not split.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, usize)> {
        let all =
            self.tiers.iter().enumerate().flat_map(|(level, tier)| (0..tier.targets.len()).map(move |at| (level, at)));
        all.filter(|&(level, at)| self.tiers[level].targets[at].first_part.is_none())
    }

    /// The rows that a leaf sums directly. The nearest come first.
    pub fn direct(&self, (level, mut at): (usize, usize)) -> Vec<Range<usize>> {
        let mut all = Vec::new();
        for tier in self.tiers[..=level].iter().rev() {
            all.extend_from_slice(&tier.direct[at]);
            at = tier.targets[at].parent as usize;
        }
        all
    }

    pub fn work(&self, tree: &Multipole) -> Work {
        let mut work = Work::default();
        for tier in &self.tiers {
            let sizes = tier.links.iter().map(|link| tier.matrices[usize::from(link.matrix)].nrows());
            let shifts = (tier.sources.len() + tier.targets.len()) * tier.terms.pow(2);
            work.far += (sizes.map(|terms| terms * (terms + 12)).sum::<usize>() + shifts) as f64;
        }
        for (level, at) in self.leaves() {
            let rows = self.tiers[level].targets[at].rows.len();
            let sources: usize = self.direct((level, at)).iter().map(Range::len).sum();
            work.far += (4 * rows * self.tiers[level].terms) as f64;
            work.near += ((rows.next_multiple_of(32) + 16) * sources) as f64;
            let side = tree.lattice.side(level);
            // Where cubes are many lengthscales wide, few of their pairs count.
            work.rounding += (rows * sources) as f64 * (2.0 + side).powi(2) / (1.0 + side / 8.0);
        }
        Work { rounding: (work.rounding / tree.keys.len() as f64).sqrt(), ..work }
    }
}
