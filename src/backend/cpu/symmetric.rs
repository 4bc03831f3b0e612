//! A pass of block descent on one column that evaluates each pair of rows once, and not twice.
//!
//! A block needs the steps of the blocks before it, and they need its own. Both come from one strip of K,
//! between the block and all rows so far, which is kept in the cache while the block is solved. That pays
//! where evaluating an entry takes longer than storing it and reading it back.

use bytemuck::Zeroable;
use ndarray::{Array2, ArrayRef2};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::distances::{MANY_INPUTS, Pair, direct};
use super::lanes::{GROUP, Real, Vector, each};
use super::layout::{ALL, Boxed};
use super::profile::{Form, profile_at, with_profile};
use crate::backend::descent::Residual;
use crate::backend::tiles::{Line, TILE, Tiles};
use crate::backend::{Backend, Matrix, Term, product};
use crate::error::Result;
use crate::kernel::{Covariance, Profile};
use crate::points::{place_rows, select_rows};

/// The largest strip. On average half of it is in use.
const STRIP_BYTES: usize = 32 << 20;

/// 64 sources, with a line of a tile's points for each.
type Square<T> = [Line<T>; TILE];

/// A block that has had its step.
struct Done<T> {
    rows: Vec<u32>,
    sources: Boxed<T>,
    step: Tiles<T>,
    /// Its rows' residual.
    values: Vec<T>,
}

pub(super) struct Symmetric<'a, T> {
    arch: Arch,
    profile: Profile,
    matrix: Matrix<'a>,
    /// For the rows that a pass does not visit.
    backend: Box<dyn Backend>,
    start: Array2<f64>,
    done: Vec<Done<T>>,
    /// [source tile][the block's tile].
    strip: Vec<Square<T>>,
}

impl<'a, T: Real> Symmetric<'a, T> {
    /// `None` where it would not pay.
    pub fn new(
        arch: Arch,
        backend: Box<dyn Backend>,
        matrix: Matrix<'a>,
        block_rows: usize,
        columns: usize,
    ) -> Option<Self> {
        let Covariance::Stationary(profile) = matrix.space.covariance else { return None };
        let fits = matrix.len() * block_rows * size_of::<T>() <= STRIP_BYTES;
        let pays = columns == 1 && matrix.space.dims >= MANY_INPUTS && block_rows >= TILE && fits;
        pays.then(|| Self {
            arch,
            profile,
            matrix,
            backend,
            start: Array2::zeros((0, 1)),
            done: Vec::new(),
            strip: Vec::new(),
        })
    }
}

impl<T: Real> Residual for Symmetric<'_, T> {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.start = values.to_owned();
        self.done.clear();
        Ok(())
    }

    fn step(&mut self, matrix: Matrix<'_>, rows: &[u32], solve: &mut dyn FnMut(&mut Array2<f64>)) -> Result<()> {
        let Self { arch, profile, .. } = *self;
        let sources = Boxed::for_products(profile, &matrix.points.select(rows));
        let points = &sources.tiles.clone();
        let tiles = points.count();
        self.done.push(Done {
            rows: rows.to_vec(),
            sources,
            step: Tiles::zeros(rows.len(), 1),
            values: vec![T::zero(); rows.len()],
        });
        let squares = tiles * self.done.iter().map(|block| block.step.count()).sum::<usize>();
        self.strip.resize(squares.max(self.strip.len()), [Line::zeroed(); TILE]);

        let source_tiles = self.done.iter().flat_map(|block| (0..block.step.count()).map(move |tile| (block, tile)));
        let work: Vec<_> = source_tiles.zip(self.strip.chunks_mut(tiles)).collect();
        let scratch = || vec![Line::zeroed(); points.width + 1];
        let images: Vec<Vec<Line<T>>> = work
            .into_par_iter()
            .map_init(scratch, |shifted, ((block, tile), squares)| {
                arch.dispatch(Fill { profile, points, block, tile, squares, shifted })
            })
            .collect();
        let mut values = select_rows(&self.start, rows);
        for image in &images {
            let entries = image.iter().flat_map(|line| &line.0);
            values
                .as_slice_mut()
                .expect("a new array")
                .iter_mut()
                .zip(entries)
                .for_each(|(value, &entry)| *value -= entry.into());
        }

        let own = self.done.last_mut().expect("pushed above");
        own.values = values.iter().map(|&value| T::of(value)).collect();
        solve(&mut values);
        own.step.fill(&values, 1.0);
        let step = &own.step.lines.clone();
        let targets = self.done.iter_mut().flat_map(|block| block.values.chunks_mut(TILE));
        let work: Vec<_> = targets.zip(self.strip.chunks(tiles)).collect();
        // The squares that were written last are still in the cache.
        work.into_par_iter().rev().for_each(|(values, squares)| arch.dispatch(Reflect { squares, step, values }));
        Ok(())
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        let mut visited = vec![false; out.nrows()];
        let mut steps = Array2::zeros(out.dim());
        for Done { rows, step, values, .. } in &self.done {
            for ((&row, &value), &step) in rows.iter().zip(values).zip(step.lines.iter().flat_map(|line| &line.0)) {
                visited[row as usize] = true;
                out[(row as usize, 0)] = value.into();
                steps[(row as usize, 0)] = step.into();
            }
        }
        let Matrix { space, points, .. } = self.matrix;
        let others: Vec<u32> = (0..out.nrows() as u32).filter(|&row| !visited[row as usize]).collect();
        let image = product(&*self.backend, space.covariance, &points.select(&others), Term::kernel(points, &steps))?;
        place_rows(&(select_rows(&self.start, &others) - image), &others, out);
        Ok(())
    }
}

/// Fills the strip for one tile of sources, and gives the image of their step on the points.
struct Fill<'a, T> {
    profile: Profile,
    points: &'a Tiles<T>,
    block: &'a Done<T>,
    tile: usize,
    squares: &'a mut [Square<T>],
    shifted: &'a mut [Line<T>],
}

impl<T: Real> WithSimd for Fill<'_, T> {
    type Output = Vec<Line<T>>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let shape = self.profile;
        with_profile!(shape, P => self.run::<S, P>(simd))
    }
}

impl<T: Real> Fill<'_, T> {
    #[cfg_attr(not(unoptimised), inline(always))]
    fn run<S: Simd, const P: Form>(self, simd: S) -> Vec<Line<T>> {
        let Self { points, block: Done { sources, step, .. }, tile, squares, shifted, .. } = self;
        let near = &ALL[..sources.tiles.filled(tile)];
        let mut image = vec![Line::zeroed(); squares.len()];
        // Distances go straight to the strip, so that their arithmetic hides the wait for its memory.
        for (own, (square, image)) in squares.iter_mut().zip(&mut image).enumerate() {
            let pair = Pair {
                points: points.tile(own),
                sources: sources.tiles.tile(tile),
                near,
                filled: points.filled(own),
                levels: sources.levels,
            };
            match &sources.centred {
                Some(centred) => centred.fill::<S, P>(simd, pair, tile, shifted, square),
                None => direct::<T, S, P>(simd, pair, square),
            }
            for group in 0..Vector::<T, S>::groups(pair.filled) {
                let mut total = [Vector::splat(simd, T::zero()); GROUP];
                for (j, line) in square.iter_mut().enumerate().take(near.len()) {
                    let at = Vector::load(simd, line, group);
                    let values = each!(i => profile_at::<T, S, P>(at[i]).0);
                    let weight = Vector::splat(simd, step.lines[tile].0[j]);
                    total = each!(i => values[i].mul_add(weight, total[i]));
                    Vector::store(values, line, group);
                }
                Vector::store(total, image, group);
            }
        }
        image
    }
}

/// Takes the image of the block's step from one tile of sources. Padding has a step of zero.
struct Reflect<'a, T> {
    squares: &'a [Square<T>],
    step: &'a [Line<T>],
    values: &'a mut [T],
}

impl<T: Real> WithSimd for Reflect<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let mut lanes = Line::zeroed();
        for (j, value) in self.values.iter_mut().enumerate() {
            let mut total = [Vector::splat(simd, T::zero()); GROUP];
            for (square, step) in self.squares.iter().zip(self.step) {
                for group in 0..Vector::<T, S>::GROUPS {
                    let entries = Vector::load(simd, &square[j % TILE], group);
                    let step = Vector::load(simd, step, group);
                    total = each!(i => entries[i].mul_add(step[i], total[i]));
                }
            }
            Vector::store([(total[0] + total[1]) + (total[2] + total[3]); GROUP], &mut lanes, 0);
            *value -= lanes.0[..Vector::<T, S>::LANES].iter().fold(T::zero(), |sum, &lane| sum + lane);
        }
    }
}
