//! Point sets as the CPU loops read them.

use super::distances::{Centred, MANY_INPUTS};
use super::lanes::Real;
use crate::backend::Space;
use crate::backend::tiles::{TILE, Tiles};
use crate::kernel::{Covariance, Factor, Formula, Profile, Sum};
use crate::points::{Counts, Overlap, Points};

/// Real points, with each tile's bounding box.
pub(super) struct Boxed<T> {
    pub tiles: Tiles<T>,
    /// [low, high] as [tile][input].
    sides: Vec<[T; 2]>,
    pub centred: Option<Centred<T>>,
    pub levels: usize,
}

impl<T: Real> Boxed<T> {
    pub fn new(points: &Points) -> Self {
        let tiles = Tiles::<T>::pack(&points.coordinates, 1.0);
        Self { sides: tiles.sides(), tiles, centred: None, levels: points.levels }
    }

    /// With the dot-product form, where it pays. A profile with a kink is too steep in r² near zero for it.
    pub fn for_products(profile: Profile, points: &Points) -> Self {
        let plain = Self::new(points);
        let pays = plain.tiles.width >= MANY_INPUTS && profile.freedom() != Some(1) && points.levels == 0;
        Self { centred: pays.then(|| Centred::new(&plain.tiles)), ..plain }
    }

    #[inline(always)]
    pub fn sides(&self, tile: usize) -> &[[T; 2]] {
        &self.sides[tile * self.tiles.width..][..self.tiles.width]
    }

    /// Lists the rows of `tile` whose squared distance from the box may be under `cutoff`.
    #[inline(always)]
    pub fn within<'a>(&self, tile: usize, sides: &[[T; 2]], cutoff: f64, list: &'a mut [u8; TILE]) -> &'a [u8] {
        let positive = |x: T| if x > T::zero() { x } else { T::zero() };
        // The margin covers the rounding of both this sum and the one that it bounds.
        let limit = T::of(1.01 * cutoff);
        let mut least = T::zero();
        let mut most = T::zero();
        for (side, other) in self.sides(tile).iter().zip(sides) {
            let near = positive(side[0] - other[1]) + positive(other[0] - side[1]);
            let far = positive(side[1] - other[1]) + positive(other[0] - side[0]);
            (least, most) = (least + near * near, most + far * far);
        }
        if least > limit {
            return &[];
        }
        if most <= limit {
            return &ALL[..self.tiles.filled(tile)];
        }
        let mut gaps = [T::zero(); TILE];
        for (line, &[low, high]) in self.tiles.tile(tile).iter().zip(sides) {
            for (gap, &x) in gaps.iter_mut().zip(&line.0) {
                let outside = positive(low - x) + positive(x - high);
                *gap += outside * outside;
            }
        }
        let mut count = 0;
        for (j, &gap) in gaps[..self.tiles.filled(tile)].iter().enumerate() {
            list[count % TILE] = j as u8;
            count += usize::from(gap <= limit);
        }
        &list[..count]
    }
}

/// Every row of a tile.
pub(super) static ALL: [u8; TILE] = {
    let mut rows = [0; TILE];
    let mut j = 0;
    while j < TILE {
        rows[j] = j as u8;
        j += 1;
    }
    rows
};

/// The points that results belong to: one vector lane each.
pub(super) enum Targets<T> {
    Real(Boxed<T>),
    /// A byte for each count, with each row's size.
    Bytes(Tiles<u8>, Tiles<T>),
    Shorts(Tiles<u16>, Tiles<T>),
    /// The targets of each factor of a sum.
    Factors(Vec<Targets<T>>),
}

impl<T: Real> Targets<T> {
    /// Rows of this tile that are not padding.
    #[inline(always)]
    pub fn filled(&self, tile: usize) -> usize {
        match self {
            Self::Real(Boxed { tiles, .. }) | Self::Bytes(_, tiles) | Self::Shorts(_, tiles) => tiles.filled(tile),
            Self::Factors(each) => each[0].filled(tile),
        }
    }

    /// The coordinates in the widest tile.
    pub fn width(&self) -> usize {
        match self {
            Self::Real(points) => points.tiles.width,
            Self::Bytes(..) | Self::Shorts(..) => 0,
            Self::Factors(each) => each.iter().map(Self::width).max().unwrap_or(0),
        }
    }

    pub fn new(space: Space, points: &Points) -> Self {
        let counts = &points.counts;
        match space.covariance {
            Covariance::Differentiated(_) => unreachable!("the plain loops serve it"),
            Covariance::Stationary(_) => Self::Real(Boxed::new(points)),
            Covariance::Similarity(overlap) if space.count_bits <= 8 => {
                Self::Bytes(spread(counts, |count| count as u8), sizes(overlap, counts))
            }
            Covariance::Similarity(overlap) => Self::Shorts(spread(counts, |count| count), sizes(overlap, counts)),
            Covariance::Sum(sum) => {
                let of = |factor: &Factor| {
                    Self::new(Space { covariance: laid_out_as(factor), ..space }, &factor.points(points))
                };
                Self::Factors(sum.factors.iter().map(of).collect())
            }
        }
    }
}

/// The covariance whose layout and first stage serve this factor.
fn laid_out_as(factor: &Factor) -> Covariance {
    match factor.formula {
        Formula::Profile(profile) => Covariance::Stationary(profile),
        Formula::Rational(_) | Formula::Oscillator(_) | Formula::Walk | Formula::Dot(_) => {
            Covariance::Stationary(Profile::Rbf)
        }
        Formula::Overlap(overlap) => Covariance::Similarity(overlap),
    }
}

/// The points that are summed over: each is broadcast.
pub(super) enum Sources<T> {
    Real(Profile, Boxed<T>),
    /// Only a source's non-zero counts are visited.
    Sparse(Overlap, Counts, Tiles<T>),
    Factors(Factors<T>),
}

pub(super) struct Factors<T> {
    pub sum: &'static Sum,
    pub each: Vec<Sources<T>>,
    pub rows: usize,
    /// The coordinates of one row, for the weights and shapes that all rows share.
    pub constants: Vec<T>,
}

impl<T: Real> Sources<T> {
    pub fn new(covariance: Covariance, points: &Points) -> Self {
        Self::laid_out(covariance, points, |_, points| Boxed::new(points))
    }

    pub fn for_products(covariance: Covariance, points: &Points) -> Self {
        Self::laid_out(covariance, points, Boxed::for_products)
    }

    fn laid_out(covariance: Covariance, points: &Points, boxed: fn(Profile, &Points) -> Boxed<T>) -> Self {
        match covariance {
            Covariance::Differentiated(_) => unreachable!("the plain loops serve it"),
            Covariance::Stationary(profile) => Self::Real(profile, boxed(profile, points)),
            Covariance::Similarity(overlap) => {
                Self::Sparse(overlap, points.counts.clone(), sizes(overlap, &points.counts))
            }
            Covariance::Sum(sum) => {
                let of = |factor: &Factor| Self::laid_out(laid_out_as(factor), &factor.points(points), boxed);
                let constants = points.coordinates.iter().take(sum.width).map(|&value| T::of(value)).collect();
                Self::Factors(Factors {
                    sum,
                    each: sum.factors.iter().map(of).collect(),
                    rows: points.len(),
                    constants,
                })
            }
        }
    }
}

fn sizes<T: Real>(overlap: Overlap, counts: &Counts) -> Tiles<T> {
    let mut sizes = Tiles::zeros(counts.len(), 1);
    (0..counts.len()).for_each(|i| *sizes.at(i, 0) = T::of(overlap.size(counts.row(i))));
    sizes
}

fn spread<C: bytemuck::Pod>(counts: &Counts, narrow: impl Fn(u16) -> C) -> Tiles<C> {
    let mut tiles = Tiles::zeros(counts.len(), counts.dims());
    for i in 0..counts.len() {
        counts.row(i).entries().for_each(|(k, count)| *tiles.at(i, k) = narrow(count));
    }
    tiles
}
