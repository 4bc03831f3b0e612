//! K ≈ FᵀF by randomly pivoted partial Cholesky, whose rank can grow (Chen, Epperly, Tropp and Webber 2022).
//!
//! A pivot is drawn in proportion to what FᵀF leaves of its diagonal entry. Candidates are drawn many at a
//! time and thinned by rejection, so that the work is matrix products (Epperly, Tropp and Webber 2024).

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rand::RngExt;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rayon::prelude::*;

use crate::backend::Matrix;
use crate::columnwise::dots;
use crate::dense::{Cholesky, OnProgress, add_product};
use crate::error::Result;
use crate::points::{Points, ranges};
use crate::random::{Generator, Stream, subset};

/// Candidates drawn at a time.
const ROUND: usize = 96;
/// A diagonal entry of K − FᵀF below this is rounding error.
pub(crate) const LEAST_PIVOT: f64 = 1e-13;

/// Some rows of the system, with their part of F.
pub(crate) struct Piece {
    pub rows: Vec<u32>,
    pub points: Points,
    /// Rank × rows.
    entries: Vec<f64>,
    /// The diagonal of K − FᵀF.
    left: Vec<f64>,
}

impl Piece {
    pub fn factor(&self) -> ArrayView2<'_, f64> {
        let width = self.rows.len();
        ArrayView2::from_shape((self.entries.len() / width, width), &self.entries).expect("whole rows")
    }

    pub fn factor_mut(&mut self) -> ArrayViewMut2<'_, f64> {
        ArrayViewMut2::from_shape(self.factor().dim(), &mut self.entries).expect("whole rows")
    }
}

pub(crate) struct Pivoted<'a> {
    matrix: Matrix<'a>,
    pub(crate) pieces: Vec<Piece>,
    /// The piece and the place in it of each row.
    places: Vec<(u32, u32)>,
    /// A row's residual diagonal is divided by its noise plus this latent variance, to give its odds of being a pivot.
    latent: f64,
    generator: Generator,
    pub pivots: Vec<u32>,
}

impl<'a> Pivoted<'a> {
    /// A factor of rank zero, on the rows of these blocks.
    pub(crate) fn new(matrix: Matrix<'a>, blocks: Vec<Vec<u32>>, latent: f64, seed: u64) -> Self {
        let places = (0..).zip(&blocks).flat_map(|(i, rows)| (0..rows.len() as u32).map(move |j| (i, j))).collect();
        let piece = |rows: Vec<u32>| Piece {
            points: matrix.points.select(&rows),
            entries: Vec::new(),
            left: rows.iter().map(|&row| matrix.space.covariance.variance(matrix.points, row as usize)).collect(),
            rows,
        };
        let pieces = blocks.into_iter().map(piece).collect();
        Self { matrix, pieces, places, latent, generator: Stream::Pivots.generator(seed, 0), pivots: Vec::new() }
    }

    /// A factor of rank zero, on `count` random rows.
    pub fn on_sample(matrix: Matrix<'a>, count: usize, latent: f64, seed: u64) -> Self {
        let rows = subset(&mut Stream::Pivots.generator(seed, 1), matrix.len(), count);
        Self::new(matrix, ranges(rows.len(), 256).map(|part| rows[part].to_vec()).collect(), latent, seed)
    }

    fn odds(&self) -> impl Iterator<Item = f64> {
        let rows = self.pieces.iter().flat_map(|piece| piece.rows.iter().zip(&piece.left));
        rows.map(|(&row, left)| left / (self.matrix.noise[row as usize] + self.latent))
    }

    /// The mean over the rows that are not pivots.
    fn mean(&self, values: impl Iterator<Item = f64>) -> f64 {
        values.sum::<f64>() / (self.places.len() - self.pivots.len()).max(1) as f64
    }

    /// The mean diagonal entry of K − FᵀF.
    pub fn left(&self) -> f64 {
        self.mean(self.pieces.iter().flat_map(|piece| &piece.left).copied())
    }

    /// The mean diagonal entry of K − FᵀF, with each divided by its target's variance given all other rows.
    pub(crate) fn relative_left(&self) -> f64 {
        self.mean(self.odds())
    }

    /// Grows to this rank, or until only rounding is left. `on_progress` is told the rank so far.
    pub fn grow(&mut self, rank: usize, on_progress: &mut OnProgress<'_>) -> Result<()> {
        for piece in &mut self.pieces {
            piece.entries.reserve_exact((rank * piece.rows.len()).saturating_sub(piece.entries.len()));
        }
        while self.pivots.len() < rank && self.add_round(rank - self.pivots.len()).is_some() {
            on_progress(self.pivots.len() as f64)?;
        }
        Ok(())
    }

    /// Adds up to `most` pivots, or gives `None` if there are no more.
    fn add_round(&mut self, most: usize) -> Option<()> {
        let Matrix { space, points, host, .. } = self.matrix;
        let odds = WeightedIndex::new(self.odds()).ok()?;
        let draws = odds.sample_iter(&mut self.generator).take(ROUND.min(2 * most + 8));
        let places: Vec<_> =
            draws.map(|at| (&self.pieces[self.places[at].0 as usize], self.places[at].1 as usize)).collect();
        let rows: Vec<u32> = places.iter().map(|&(piece, j)| piece.rows[j]).collect();
        let mut known = Array2::zeros((rows.len(), self.pivots.len()));
        known
            .rows_mut()
            .into_iter()
            .zip(places)
            .for_each(|(mut row, (piece, j))| row.assign(&piece.factor().column(j)));
        let candidates = points.select(&rows);
        let mut corner = host.gram(space.covariance, &candidates, &candidates);
        add_product(&mut corner, -1.0, &known, &known.t());

        let accepted = thin(corner.clone(), most, &mut self.generator);
        accepted.first()?;
        let corner = Cholesky::new(corner.select(Axis(0), &accepted).select(Axis(1), &accepted))?;
        let known = known.select(Axis(0), &accepted);
        let rows: Vec<u32> = accepted.iter().map(|&i| rows[i]).collect();
        let pivots = points.select(&rows);
        self.pieces.par_iter_mut().for_each(|piece| {
            let mut new = host.gram(space.covariance, &pivots, &piece.points);
            add_product(&mut new, -1.0, &known, &piece.factor());
            corner.whiten(&mut new);
            for (left, explained) in piece.left.iter_mut().zip(dots(&new, &new)) {
                *left = if *left - explained > LEAST_PIVOT { *left - explained } else { 0.0 };
            }
            piece.entries.extend_from_slice(new.as_slice().expect("a new array"));
        });
        self.pivots.extend(rows);
        Some(())
    }
}

/// Rejection sampling: accepts each candidate with probability equal to the share of its diagonal entry that is left
/// after eliminating those accepted before it.
fn thin(mut corner: Array2<f64>, most: usize, generator: &mut Generator) -> Vec<usize> {
    let bars = corner.diag().mapv(|entry| (entry * generator.random::<f64>()).max(LEAST_PIVOT));
    let mut accepted = Vec::new();
    for (i, bar) in bars.into_iter().enumerate() {
        if corner[(i, i)] > bar && accepted.len() < most {
            let column = &corner.slice(s![i.., i..=i]) / corner[(i, i)].sqrt();
            add_product(&mut corner.slice_mut(s![i.., i..]), -1.0, &column, &column.t());
            accepted.push(i);
        }
    }
    accepted
}
