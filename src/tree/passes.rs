//! The three passes of a product: weights up into moments, moments across into expansions, and expansions down to points.
//!
//! A tier's coefficients are stored as [cube][column][term].

use std::ops::Range;

use ndarray::{Array2, ArrayRef2, ArrayView2, ArrayViewMut2, s};
use pulp::Arch;
use rayon::prelude::*;

use super::Multipole;
use super::lattice::Place;
use super::legendre::recurrence;
use super::plan::{Link, Plan};
use crate::dense::{add_product, multiply};
use crate::error::Result;
use crate::points::{Points, ranges, subranges};
use crate::simd::vectorised;

/// Rows whose polynomials are evaluated together.
const RUN: usize = 64;
/// The most rows in one task.
pub(super) const PIECE: usize = 2048;

/// The expansion coefficients of all cubes of one level.
pub(super) struct Coefficients {
    values: Vec<f64>,
    terms: usize,
    columns: usize,
}

impl Coefficients {
    fn zeros(cubes: usize, terms: usize, columns: usize) -> Self {
        Self { values: vec![0.0; cubes * terms * columns], terms, columns }
    }

    fn size(&self) -> usize {
        self.terms * self.columns
    }

    fn of(&self, cube: usize) -> &[f64] {
        &self.values[cube * self.size()..][..self.size()]
    }
}

impl Multipole {
    /// The first polynomials of a cube at up to [`RUN`] rows: terms × [`RUN`].
    #[inline(always)]
    fn polynomials(
        &self,
        points: &Points,
        rows: Range<usize>,
        (level, place): (usize, Place),
        terms: usize,
    ) -> Vec<[f64; RUN]> {
        let count = self.degrees[terms - 1].iter().sum::<usize>() + 1;
        let dims = self.lattice.dims();
        let mut lines = vec![[1.0; RUN]; dims * count];
        for (axis, lines) in lines.chunks_mut(count).enumerate() {
            let mut x = [0.0; RUN];
            for (x, row) in x.iter_mut().zip(rows.clone()) {
                *x = 2.0 * (self.lattice.position(points.coordinates.row(row), axis, level) - place[axis] as f64) - 1.0;
            }
            for k in 1..count {
                let (a, b) = recurrence(k - 1);
                let (known, rest) = lines.split_at_mut(k);
                for (((out, x), last), before) in
                    rest[0].iter_mut().zip(&x).zip(&known[k - 1]).zip(&known[k.max(2) - 2])
                {
                    *out = a * x * last - b * before;
                }
            }
        }
        let mut products = Vec::with_capacity(terms);
        for degrees in &self.degrees[..terms] {
            let mut line = lines[degrees[0]];
            for axis in 1..dims {
                line.iter_mut().zip(&lines[axis * count + degrees[axis]]).for_each(|(out, factor)| *out *= factor);
            }
            products.push(line);
        }
        products
    }

    /// Σ φ(x) w over some sorted rows of a cube: columns × terms.
    fn moments(&self, weights: &ArrayRef2<f64>, rows: Range<usize>, cube: (usize, Place), terms: usize) -> Array2<f64> {
        let mut sum = Array2::zeros((weights.ncols(), terms));
        for run in subranges(rows, RUN) {
            let lines = vectorised(
                Arch::new(),
                #[inline(always)]
                || self.polynomials(&self.points, run.clone(), cube, terms),
            );
            let values = ndarray::aview2(&lines);
            add_product(&mut sum, 1.0, &weights.slice(s![run.clone(), ..]).t(), &values.slice(s![.., ..run.len()]).t());
        }
        sum
    }

    /// Applies the translations in `links`, which are sorted by target. Links that share a matrix are batched into one
    /// matrix product.
    fn follow(&self, links: &[Link], matrices: &[ArrayView2<'_, f64>], from: &Coefficients, to: &mut Coefficients) {
        let (size, terms, columns) = (to.size(), to.terms, to.columns);
        if size == 0 || from.size() == 0 {
            return;
        }
        let cubes = (64 / columns).max(2);
        to.values.par_chunks_mut(cubes * size).enumerate().for_each(|(i, out)| {
            let [start, end] = [i, i + 1].map(|i| links.partition_point(|link| (link.to as usize) < i * cubes));
            let mut sorted = links[start..end].to_vec();
            sorted.sort_by_key(|link| link.matrix);
            let mut panel = Vec::new();
            for alike in sorted.chunk_by(|a, b| a.matrix == b.matrix) {
                let matrix = &matrices[usize::from(alike[0].matrix)];
                let signs = |link: &Link| &self.signs[usize::from(link.mirror)];
                panel.clear();
                for link in alike {
                    for column in from.of(link.from as usize).chunks(from.terms) {
                        panel
                            .extend(column[..matrix.ncols()].iter().zip(signs(link)).map(|(value, sign)| value * sign));
                    }
                }
                let panel =
                    ArrayView2::from_shape((alike.len() * columns, matrix.ncols()), &panel).expect("whole rows");
                let images = multiply(&panel, &matrix.t());
                let mut images = images.as_slice().expect("a new array").chunks(matrix.nrows());
                for link in alike {
                    let out = &mut out[(link.to as usize - i * cubes) * size..][..size];
                    for (column, image) in out.chunks_mut(terms).zip(&mut images) {
                        column
                            .iter_mut()
                            .zip(image)
                            .zip(signs(link))
                            .for_each(|((out, value), sign)| *out += value * sign);
                    }
                }
            }
        });
    }

    /// Each target cube's expansion of all that it does not sum directly. The weights are in sorted order, and
    /// `check_cancelled` may end the work.
    pub(super) fn far_field(
        &self,
        plan: &Plan,
        weights: &ArrayRef2<f64>,
        check_cancelled: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Coefficients>> {
        let columns = weights.ncols();
        let mut locals = Vec::new();
        let mut below: Option<Coefficients> = None;
        for (level, tier) in plan.tiers.iter().enumerate().rev() {
            check_cancelled()?;
            let terms = tier.terms;
            let mut moments = Coefficients::zeros(tier.sources.len(), terms, columns);
            let each = moments.values.par_chunks_mut((terms * columns).max(1)).zip(&tier.sources);
            each.filter(|pair| pair.1.first_part.is_none()).for_each(|(out, cube)| {
                let mut out = ArrayViewMut2::from_shape((columns, terms), out).expect("whole rows");
                let pieces: Vec<_> = subranges(cube.rows.clone(), PIECE).collect();
                let sums: Vec<_> = pieces
                    .into_par_iter()
                    .map(|rows| self.moments(weights, rows, (level, cube.place), terms))
                    .collect();
                sums.iter().for_each(|sum| out += sum);
            });
            if let Some(below) = &below {
                let parts = (0..).zip(&plan.tiers[level + 1].sources);
                let mut links: Vec<_> =
                    parts.map(|(from, cube)| Link { to: cube.parent, from, matrix: 0, mirror: cube.part() }).collect();
                links.sort_by_key(|link| link.to);
                self.follow(
                    &links,
                    &[self.halving.slice(s![..below.terms, ..terms]).reversed_axes()],
                    below,
                    &mut moments,
                );
            }
            let mut incoming = Coefficients::zeros(tier.targets.len(), terms, columns);
            self.follow(
                &tier.links,
                &tier.matrices.iter().map(|matrix| matrix.view()).collect::<Vec<_>>(),
                &moments,
                &mut incoming,
            );
            locals.push(incoming);
            below = Some(moments);
        }
        locals.reverse();
        for level in 1..locals.len() {
            let (above, rest) = locals.split_at_mut(level);
            let parts = (0..).zip(&plan.tiers[level].targets);
            let links: Vec<_> =
                parts.map(|(to, cube)| Link { to, from: cube.parent, matrix: 0, mirror: cube.part() }).collect();
            let matrix = self.halving.slice(s![..rest[0].terms, ..above[level - 1].terms]);
            self.follow(&links, &[matrix], &above[level - 1], &mut rest[0]);
        }
        Ok(locals)
    }

    /// Adds the expansion of cube `at` to `out`, which goes with these rows. Every row gets the same operations.
    pub(super) fn evaluate(
        &self,
        (locals, at): (&Coefficients, usize),
        cube: (usize, Place),
        (points, first): (&Points, usize),
        out: &mut Array2<f64>,
    ) {
        for run in ranges(out.nrows(), RUN).filter(|_| locals.terms > 0) {
            vectorised(
                Arch::new(),
                #[inline(always)]
                || {
                    let lines = self.polynomials(points, first + run.start..first + run.end, cube, locals.terms);
                    for (column, coefficients) in locals.of(at).chunks(locals.terms).enumerate() {
                        let mut sums = [0.0; RUN];
                        for (part, sums) in sums.chunks_exact_mut(16).enumerate().take(run.len().div_ceil(16)) {
                            let mut totals = [0.0; 16];
                            for (line, coefficient) in lines.iter().zip(coefficients) {
                                totals
                                    .iter_mut()
                                    .zip(&line[16 * part..][..16])
                                    .for_each(|(sum, value)| *sum += coefficient * value);
                            }
                            sums.copy_from_slice(&totals);
                        }
                        run.clone().zip(sums).for_each(|(row, sum)| out[(row, column)] += sum);
                    }
                },
            );
        }
    }
}
