//! The kernel's product on sites by times. Each term is a kernel in space times one in time, so on the whole grid its
//! matrix is a Kronecker product, and the rows' matrix is a part of that (Lin et al. 2025).
//!
//! Values are placed on the grid with zeros in its gaps. For S sites and T times, a term then costs ST(S + T) for each column,
//! or ST(S + J) where its time has a state-space form with J states.
//!
//! The two kernels come from the term itself and one *anchor* row a: k(s, t; s′, t′) = k(s, tₐ; s′, tₐ) k(sₐ, t; sₐ, t′) / k(a; a).

mod preconditioner;

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayRef2, ArrayView2, Axis, concatenate, s};
use rayon::prelude::*;

use crate::backend::{self, Engine, Term};
use crate::columnwise::in_runs;
use crate::dense::{add_product, multiply};
use crate::error::Result;
use crate::kernel::{Covariance, Embedding};
use crate::points::{Geometry, Metric, Panel, Points, ranges};
use crate::report::Precision;
use crate::state_space::{Sequence, StateSpace};

/// The most values on the grid at a time. Further columns wait their turn.
const GRID_VALUES: usize = 1 << 24;
/// The rows and the columns of a piece of parallel work.
const PIECE: usize = 256;

struct Product {
    covariance: Covariance,
    /// Its leaves in time.
    timed: Vec<usize>,
    /// Its kernel in time, if that has a state-space form.
    model: Option<StateSpace>,
    /// One over the kernel in time at the anchor.
    scale: f64,
}

pub(crate) struct Kronecker {
    pub panel: Arc<Panel>,
    anchor: Points,
    /// The sites at the anchor's time, and the times at its site.
    sites: Points,
    times: Points,
    terms: Vec<Product>,
}

/// K(targets, sources) · values, for very many columns.
fn dense_product(
    engine: &Engine,
    covariance: Covariance,
    [targets, sources]: [&Points; 2],
    values: ArrayView2<'_, f64>,
    mut out: ndarray::ArrayViewMut2<'_, f64>,
) -> Result<()> {
    if engine.on_gpu() {
        for columns in ranges(values.ncols(), 16 * PIECE) {
            let values = values.slice(s![.., columns.clone()]).as_standard_layout().into_owned();
            let term = Term::kernel(sources, &values);
            let image = engine.run(Precision::F64, |backend| backend::product(backend, covariance, targets, term))?;
            out.slice_mut(s![.., columns]).scaled_add(1.0, &image);
        }
        return Ok(());
    }
    let host = engine.host();
    let panels = Vec::from_iter(out.axis_chunks_iter_mut(Axis(0), PIECE).zip(ranges(targets.len(), PIECE)));
    panels.into_par_iter().for_each(|(mut panel, rows)| {
        let kernel = host.gram(covariance, &targets.slice(rows), sources);
        let pieces = panel.axis_chunks_iter_mut(Axis(1), 4 * PIECE).zip(values.axis_chunks_iter(Axis(1), 4 * PIECE));
        Vec::from_iter(pieces)
            .into_par_iter()
            .for_each(|(mut out, values)| add_product(&mut out, 1.0, &kernel, &values));
    });
    Ok(())
}

impl Kronecker {
    /// `None` if no row can be the anchor, since some term is zero at each.
    pub fn new(embedding: &Embedding, points: &Points, panel: Arc<Panel>) -> Option<Self> {
        let structure = &*embedding.structure;
        let split = structure.splits().swap_remove(panel.split);
        let parts = Vec::from_iter((0..structure.terms.len()).map(|term| structure.covariance.part(term..term + 1)));
        let size = |row: &usize| parts.iter().map(|part| part.variance(points, *row).ln()).sum::<f64>();
        let row = (0..points.len()).step_by(points.len().div_ceil(64)).max_by(|a, b| size(a).total_cmp(&size(b)))?;
        size(&row).is_finite().then_some(())?;
        let anchor = points.slice(row..row + 1);
        let mut all = Self { sites: anchor.clone(), times: anchor.clone(), anchor, panel, terms: Vec::new() };
        all.sites = all.at_anchor_time(points.select(&all.panel.sites.support));
        all.times = all.at_anchor_site(&points.select(&all.panel.times.support));
        for (covariance, leaves) in parts.into_iter().zip(&structure.terms) {
            let timed = Vec::from_iter(leaves.iter().copied().filter(|leaf| split.leaves.contains(leaf)));
            let model = StateSpace::of_products(embedding, std::slice::from_ref(&timed), 0.0)
                .filter(|model| model.suits(&all.times).is_ok());
            let at_anchor = model.clone().map_or(covariance.variance(&all.anchor, 0), |model| {
                Sequence::new(model, all.anchor.coordinates.clone()).wide_product(&Array2::ones((1, 1)), 0)[(0, 0)]
            });
            all.terms.push(Product { covariance, timed, model, scale: at_anchor.recip() });
        }
        Some(all)
    }

    fn at_anchor_time(&self, mut points: Points) -> Points {
        self.panel.timed.iter().for_each(|&k| points.coordinates.column_mut(k).fill(self.anchor.coordinates[(0, k)]));
        points
    }

    fn at_anchor_site(&self, points: &Points) -> Points {
        let mut moved = self.anchor.select(&vec![0; points.len()]);
        self.panel.timed.iter().for_each(|&k| moved.coordinates.column_mut(k).assign(&points.coordinates.column(k)));
        moved
    }

    /// The multiply-adds of a product with this many columns, where a kernel value takes `entry` of them.
    pub fn cost(&self, columns: usize, entry: f64) -> f64 {
        let [sites, times, columns] = [self.sites.len(), self.times.len(), columns].map(|count| count as f64);
        let of = |term: &Product| {
            let in_time =
                term.model.as_ref().map_or(times + times * entry / sites / columns, |model| 30.0 * model.states as f64);
            sites * times * columns * (sites + in_time) + sites * sites * entry
        };
        self.terms.iter().map(of).sum()
    }

    /// The runs of columns that fit a grid of this many times.
    fn turns(&self, times: usize, columns: usize) -> impl Iterator<Item = Range<usize>> {
        ranges(columns, (GRID_VALUES / (times * self.sites.len())).max(1))
    }

    /// The values on the grid, as times × (columns × sites).
    fn place(&self, values: ArrayView2<'_, f64>) -> Array2<f64> {
        let sites = self.sites.len();
        let mut grid = Array2::zeros((self.times.len(), values.ncols() * sites));
        let each = grid.as_slice_mut().expect("a new array").par_chunks_mut(values.ncols() * sites).enumerate();
        each.for_each(|(time, cells)| {
            for (site, row) in (0..sites).filter_map(|site| Some((site, self.panel.row(site as u32, time as u32)?))) {
                cells[site..]
                    .iter_mut()
                    .step_by(sites)
                    .zip(values.row(row as usize))
                    .for_each(|(cell, value)| *cell = *value);
            }
        });
        grid
    }

    /// out += sign · the rows' cells of a grid that is (times × columns) × sites.
    fn add_cells(&self, sign: f64, grid: &Array2<f64>, out: &mut ArrayRef2<f64>) {
        let columns = out.ncols();
        in_runs(out, |rows, mut run| {
            for (row, mut out) in rows.zip(run.rows_mut()) {
                let [site, time] = [&self.panel.sites, &self.panel.times].map(|side| side.position[row] as usize);
                out.indexed_iter_mut().for_each(|(c, out)| *out += sign * grid[(time * columns + c, site)]);
            }
        });
    }

    /// A term's kernel in time times the grid, at other times or else at its own.
    fn in_time(
        &self,
        engine: &Engine,
        term: &Product,
        grid: &Array2<f64>,
        others: Option<&Points>,
    ) -> Result<Array2<f64>> {
        let targets = others.unwrap_or(&self.times);
        let mut out = Array2::zeros((targets.len(), grid.ncols()));
        let Some(model) = term.model.clone() else {
            dense_product(engine, term.covariance, [targets, &self.times], grid.view(), out.view_mut())?;
            return Ok(out * term.scale);
        };
        let (coordinates, first) = match others {
            Some(others) => (concatenate![Axis(0), self.times.coordinates, others.coordinates], self.times.len()),
            None => (self.times.coordinates.clone(), 0),
        };
        let sequence = Sequence::new(model, coordinates);
        let pieces = out.axis_chunks_iter_mut(Axis(1), PIECE).zip(grid.axis_chunks_iter(Axis(1), PIECE));
        let sweep = |(mut out, values): (ndarray::ArrayViewMut2<'_, f64>, ArrayView2<'_, f64>)| {
            out.scaled_add(term.scale, &sequence.wide_product(&values, first));
        };
        Vec::from_iter(pieces).into_par_iter().for_each(sweep);
        Ok(out)
    }

    /// out += sign · K · values. `between` is called between the parts of the work, and an error from it ends that.
    pub fn add_image(
        &self,
        engine: &Engine,
        (sign, values): (f64, &ArrayRef2<f64>),
        out: &mut ArrayRef2<f64>,
        between: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let (sites, times) = (self.sites.len(), self.times.len());
        for columns in self.turns(times, values.ncols()) {
            let grid = self.place(values.slice(s![.., columns.clone()]));
            let mut image = Array2::zeros((times * columns.len(), sites));
            for term in &self.terms {
                between()?;
                let half = self
                    .in_time(engine, term, &grid, None)?
                    .into_shape_with_order(image.dim())
                    .expect("as many values");
                dense_product(engine, term.covariance, [&self.sites; 2], half.t(), image.view_mut().reversed_axes())?;
            }
            self.add_cells(sign, &image, &mut out.slice_mut(s![.., columns]));
        }
        Ok(())
    }

    /// K(points, X) · values, at any sites and times.
    pub fn at(&self, engine: &Engine, points: &Points, values: &ArrayRef2<f64>) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((points.len(), values.ncols()));
        if out.is_empty() {
            return Ok(out);
        }
        let placement = Geometry::new(Metric::Distance, &points.columns(&self.panel.timed)).1;
        let (times, sites) =
            (self.at_anchor_site(&points.select(&placement.support)), self.at_anchor_time(points.clone()));
        let time_of = |row: &u32| placement.position[*row as usize] as usize;
        let mut order = Vec::from_iter(0..points.len() as u32);
        order.sort_by_key(time_of);
        let pieces =
            Vec::from_iter(order.chunk_by(|a, b| time_of(a) == time_of(b)).flat_map(|rows| rows.chunks(PIECE)));
        let host = engine.host();
        for columns in self.turns(self.times.len().max(times.len()), values.ncols()) {
            let grid = self.place(values.slice(s![.., columns.clone()]));
            for term in &self.terms {
                let half = self.in_time(engine, term, &grid, Some(&times))?;
                let of_piece = |rows: &&[u32]| {
                    let at_time = half.row(time_of(&rows[0])).into_shape_with_order((columns.len(), self.sites.len()));
                    multiply(
                        &host.gram(term.covariance, &sites.select(rows), &self.sites),
                        &at_time.expect("a whole row").t(),
                    )
                };
                let found: Vec<_> = pieces.par_iter().map(of_piece).collect();
                for (&row, sums) in order.iter().zip(found.iter().flat_map(|sums| sums.rows())) {
                    out.slice_mut(s![row as usize, columns.clone()]).scaled_add(1.0, &sums);
                }
            }
        }
        Ok(out)
    }
}
