//! Two preconditioners for sites by times, and the trial that chooses between them.
//!
//! [`Modes`] works from the inverse B of the whole grid's matrix. That suits a large noise and a long memory, and is slow where
//! gaps are wide and the noise is small. Vecchia's boxes are the other way round.

use std::sync::Arc;

use ndarray::{Array2, ArrayRef2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::{Kronecker, PIECE};
use crate::columnwise::{dots, ratios};
use crate::dense::{DENSE_ROWS, add_product, eigenvectors, multiply};
use crate::error::Result;
use crate::solver::precondition::Preconditioner;
use crate::solver::{Context, System};
use crate::state_space::{Filter, Sequence, StateSpace};
use crate::vecchia::Boxes;

/// The least and the most rows in a box, and the values that all boxes should stay under.
const BOX_ROWS: (usize, usize) = (96, 256);
const BOX_VALUES: usize = 1 << 28;
/// The most steps that fill the gaps, and the share of their residual that they leave. The kernel magnifies what is left.
const FILLING: (usize, f64) = (30, 1e-7);
/// The steps of a trial of the modes and of the boxes, which take about as long.
const TRIAL_STEPS: [usize; 2] = [2, 12];
/// If a trial leaves only this share of the residual, nothing else is tried.
const GOOD_ENOUGH: f64 = 0.01;

/// With the eigenvectors of the kernel in space, the grid falls apart into one series for each, which a filter solves. That
/// is exact for one term. Further terms share those vectors only roughly, as stationary kernels share Fourier's.
struct Modes {
    kronecker: Arc<Kronecker>,
    /// Sites × modes.
    vectors: Array2<f64>,
    filters: Vec<Filter>,
    /// The time and the site of each cell that has no row.
    gaps: Vec<[u32; 2]>,
}

impl Modes {
    /// `None` unless the kernels in time have a state-space form.
    fn new(context: &Context<'_>, system: &System, kronecker: &Arc<Kronecker>) -> Option<Self> {
        let Kronecker { sites, times, terms, .. } = &**kronecker;
        (sites.len() <= DENSE_ROWS && terms.iter().all(|term| term.model.is_some())).then_some(())?;
        let timed = Vec::from_iter(terms.iter().map(|term| term.timed.clone()));
        let model = StateSpace::of_products(&system.embedding, &timed, 1e-7)?;
        crate::limits::has_room(2.0 * Filter::values(sites.len() * times.len(), &model)).then_some(())?;
        let in_space =
            Vec::from_iter(terms.iter().map(|term| context.engine.host().gram(term.covariance, sites, sites)));
        let vectors = eigenvectors(&in_space.iter().skip(1).fold(in_space[0].clone(), |sum, matrix| sum + matrix))?;
        let variances: Vec<_> = in_space.par_iter().map(|matrix| dots(&vectors, &multiply(matrix, &vectors))).collect();
        let noise =
            vec![(system.noise.iter().map(|noise| noise.ln()).sum::<f64>() / system.len() as f64).exp(); times.len()];
        let sequence = Sequence::new(model.clone(), times.coordinates.clone());
        let filter = |mode: usize| {
            let weights = terms.iter().zip(&variances).map(|(term, of_term)| term.scale * of_term[mode].max(1e-14));
            Filter::new(sequence.with_model(model.with_weights(weights)), &noise, &mut Array2::zeros((times.len(), 1)))
        };
        let cells = (0..times.len() as u32).flat_map(|time| (0..sites.len() as u32).map(move |site| [time, site]));
        Some(Self {
            gaps: cells.filter(|&[time, site]| kronecker.panel.row(site, time).is_none()).collect(),
            kronecker: kronecker.clone(),
            filters: (0..sites.len()).into_par_iter().map(filter).collect(),
            vectors,
        })
    }
}

impl Modes {
    /// Multiplies a grid, which is (times × columns) × sites, by B.
    fn invert(&self, grid: &mut Array2<f64>, modes: &mut Array2<f64>) {
        let times = self.kronecker.times.len();
        let pieces = modes.axis_chunks_iter_mut(Axis(1), 4 * PIECE).zip(grid.axis_chunks_iter(Axis(0), 4 * PIECE));
        Vec::from_iter(pieces).into_par_iter().for_each(|(mut modes, cells)| {
            modes.fill(0.0);
            add_product(&mut modes, 1.0, &self.vectors.t(), &cells.t());
        });
        let shape = (times, grid.nrows() / times);
        Vec::from_iter(modes.rows_mut()).into_par_iter().zip(&self.filters).for_each(|(series, filter)| {
            let mut series = series.into_shape_with_order(shape).expect("a whole row");
            let solved = filter.solve(&series);
            series.assign(&solved);
        });
        let pieces = grid.axis_chunks_iter_mut(Axis(0), 4 * PIECE).zip(modes.axis_chunks_iter(Axis(1), 4 * PIECE));
        Vec::from_iter(pieces).into_par_iter().for_each(|(mut cells, modes)| {
            cells.fill(0.0);
            add_product(&mut cells, 1.0, &modes.t(), &self.vectors.t());
        });
    }

    /// B times the values, with the gaps filled so that the result is zero in them. Conjugate gradients find that filling.
    fn solve(&self, values: ArrayView2<'_, f64>) -> Array2<f64> {
        let (sites, width) = (self.filters.len(), values.ncols());
        let shape = (self.kronecker.times.len() * width, sites);
        let mut solved = self.kronecker.place(values).into_shape_with_order(shape).expect("as many values");
        let mut modes = Array2::zeros((sites, shape.0));
        self.invert(&mut solved, &mut modes);
        let cell =
            |(gap, column): (usize, usize)| (self.gaps[gap][0] as usize * width + column, self.gaps[gap][1] as usize);
        let in_gaps = |grid: &Array2<f64>| Array2::from_shape_fn((self.gaps.len(), width), |at| grid[cell(at)]);
        let mut residual = -in_gaps(&solved);
        let (mut direction, mut size) = (residual.clone(), dots(&residual, &residual));
        let (enough, mut image) = (&size * FILLING.1.powi(2), Array2::zeros(shape));
        for _ in 0..FILLING.0 {
            if size.iter().zip(&enough).all(|(size, enough)| size <= enough) {
                break;
            }
            image.fill(0.0);
            direction.indexed_iter().for_each(|(at, &value)| image[cell(at)] = value);
            self.invert(&mut image, &mut modes);
            let moved = in_gaps(&image);
            let step = ratios(&size, &dots(&direction, &moved));
            let each = Vec::from_iter(solved.rows_mut().into_iter().zip(image.rows())).into_par_iter().enumerate();
            each.for_each(|(row, (mut solved, image))| solved.scaled_add(step[row % width], &image));
            residual -= &(moved * step);
            let earlier = std::mem::replace(&mut size, dots(&residual, &residual));
            direction = direction * ratios(&size, &earlier) + &residual;
        }
        solved
    }
}

impl Preconditioner for Modes {
    fn apply(&self, residual: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros(residual.dim());
        for columns in self.kronecker.turns(self.kronecker.times.len(), residual.ncols()) {
            let solved = self.solve(residual.slice(s![.., columns.clone()]));
            self.kronecker.add_cells(1.0, &solved, &mut out.slice_mut(s![.., columns]));
        }
        out
    }
}

impl Kronecker {
    /// The share of a column that a few steps of conjugate gradients leave in the residual.
    fn trial(
        &self,
        context: &Context<'_>,
        system: &System,
        (tried, steps): (&dyn Preconditioner, usize),
        column: &Array2<f64>,
    ) -> Result<f64> {
        let dot = |a: &Array2<f64>, b: &Array2<f64>| dots(a, b)[0].max(f64::MIN_POSITIVE);
        let (mut residual, mut direction, mut earlier) = (column.clone(), Array2::zeros(column.dim()), f64::INFINITY);
        let mut least: f64 = 1.0;
        for _ in 0..steps {
            let solved = tried.apply(&residual);
            let size = dot(&solved, &residual);
            (direction, earlier) = (solved + size / earlier * direction, size);
            let mut image = Array2::zeros(column.dim());
            self.add_image(context.engine, (1.0, &direction), &mut image, &mut || context.check_cancelled())?;
            context.matrix(system).add_noise(&mut image, 1.0, &direction);
            residual.scaled_add(-size / dot(&direction, &image), &image);
            least = least.min((dot(&residual, &residual) / dot(column, column)).sqrt());
            if least < GOOD_ENOUGH {
                break;
            }
        }
        Ok(least)
    }

    /// The one that does better on the first of these right-hand sides.
    pub(in crate::solver) fn preconditioner(
        self: &Arc<Self>,
        context: &Context<'_>,
        system: &System,
        rhs: &ArrayRef2<f64>,
    ) -> Result<Box<dyn Preconditioner>> {
        let column = &rhs.slice(s![.., ..1]).to_owned();
        let tried = |modes| self.trial(context, system, (&modes, TRIAL_STEPS[0]), column).map(|left| (modes, left));
        let modes = match Modes::new(context, system, self).map(tried).transpose()? {
            Some((modes, left)) if left < GOOD_ENOUGH => return Ok(Box::new(modes)),
            other => other,
        };
        let matrix = context.matrix(system);
        let gram = |rows: &[u32]| {
            matrix.host.noisy_gram(matrix.space.covariance, &matrix.points.select(rows), matrix.noise_at(rows))
        };
        let rows = (BOX_VALUES / matrix.len()).clamp(BOX_ROWS.0, BOX_ROWS.1);
        let boxes = Boxes::new(&self.panel, rows).inverse(gram, &mut |_| context.check_cancelled())?;
        let Some((modes, left)) = modes else { return Ok(Box::new(boxes)) };
        let by_boxes = self.trial(context, system, (&boxes, TRIAL_STEPS[1]), column)?;
        log::debug!("a trial leaves {left:.1e} of the residual by modes, and {by_boxes:.1e} by boxes");
        Ok(if left < by_boxes { Box::new(modes) } else { Box::new(boxes) })
    }
}
