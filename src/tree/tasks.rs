//! The tree of a whole kernel, which may have tasks.
//!
//! A term k(x − x′) ⟨v, v′⟩ is the Kronecker product of a kernel on the distinct sites and one on the tasks. So each row's
//! weight is multiplied by its task's vector v and added up at its site, and the multipole method runs on the sites alone,
//! with a column for each direction that those vectors have.

use std::ops::Range;

use ndarray::{Array2, ArrayRef2, s};

use super::{Deliver, Expansions, Multipole};
use crate::backend::{Engine, Term};
use crate::columnwise::in_runs;
use crate::dense::{eigenvectors, multiply};
use crate::error::Result;
use crate::kernel::{Covariance, Embedding, Formula, Scale, Sum};
use crate::points::{Points, first_occurrences, place_rows};
use crate::report::Precision;

pub(crate) struct Tree {
    /// The error allowed in a product at a typical row, under independent weights of unit variance.
    pub error: f64,
    /// The precision of the near field.
    pub precision: Precision,
    pub(super) parts: Vec<(Multipole, Option<Sites>)>,
}

/// The far-field expansions of some weights, ready to be evaluated anywhere.
pub(crate) struct Expanded(Vec<Expansions>);

/// The distinct places of the rows at which one term is not zero.
pub(super) struct Sites {
    points: Points,
    /// Each of those rows, with its site.
    rows: Vec<(u32, u32)>,
    /// The coordinates of the tasks' vectors, and the matrix that turns those into as few as the rows need.
    reals: Range<usize>,
    basis: Array2<f64>,
    /// All the rows' vectors in that basis.
    vectors: Array2<f64>,
}

impl Sites {
    /// `gain` multiplies the dot product of the coordinates `reals`. `None` if every row's vector is zero.
    fn new(embedding: &Embedding, points: &Points, reals: Range<usize>, gain: f64) -> Option<Self> {
        let all = points.coordinates.slice(s![.., reals.clone()]);
        let gram = multiply(&all.t(), &all);
        let directions = eigenvectors(&gram)?;
        let sizes = (multiply(&gram, &directions) * &directions).sum_axis(ndarray::Axis(0));
        let kept = Vec::from_iter((0..sizes.len()).filter(|&at| sizes[at] > 1e-14 * sizes.sum()));
        let basis = directions.select(ndarray::Axis(1), &kept) * gain.sqrt();
        let vectors = multiply(&all, &basis);
        let has_vector = |&row: &u32| vectors.row(row as usize).iter().any(|&entry| entry != 0.0);
        let rows = Vec::from_iter((0..points.len() as u32).filter(has_vector));
        let mut places = points.select(&rows);
        for (k, _) in
            embedding.structure.coordinates.iter().enumerate().filter(|(_, read)| !matches!(read.1, Scale::Learned(_)))
        {
            places.coordinates.column_mut(k).fill(0.0);
        }
        let (mut firsts, mut sites) = (Vec::new(), Vec::with_capacity(rows.len()));
        for (at, first) in (0..).zip(first_occurrences(&places)) {
            sites.push(if first == at { firsts.len() as u32 } else { sites[first as usize] });
            firsts.extend((first == at).then_some(at));
        }
        let rows = Vec::from_iter(rows.into_iter().zip(sites));
        (!rows.is_empty()).then(|| Self { points: places.select(&firsts), rows, reals, basis, vectors })
    }

    /// Sites × (directions × columns).
    fn gather(&self, weights: &ArrayRef2<f64>) -> Array2<f64> {
        let mut out = Array2::zeros((self.points.len(), self.basis.ncols() * weights.ncols()));
        for &(row, site) in &self.rows {
            let (mut sums, weights) = (out.row_mut(site as usize), weights.row(row as usize));
            let each = sums.exact_chunks_mut(weights.len()).into_iter().zip(self.vectors.row(row as usize));
            each.for_each(|(mut sums, &entry)| sums.scaled_add(entry, &weights));
        }
        out
    }

    /// The results of some points, from the sums at each one's own place.
    fn at(&self, points: &Points, sums: &Array2<f64>) -> Array2<f64> {
        let vectors = multiply(&points.coordinates.slice(s![.., self.reals.clone()]), &self.basis);
        combine(&vectors, sums, points.len(), |row| (row, row))
    }
}

/// `count` results. `source` gives each one's row of the vectors and of the sums.
fn combine(
    vectors: &Array2<f64>,
    sums: &Array2<f64>,
    count: usize,
    source: impl Fn(usize) -> (usize, usize) + Sync,
) -> Array2<f64> {
    let columns = sums.ncols() / vectors.ncols();
    let mut out = Array2::zeros((count, columns));
    in_runs(&mut out, |rows, mut run| {
        for ((row, site), mut out) in rows.map(&source).zip(run.rows_mut()) {
            let sums = sums.row(site);
            sums.exact_chunks(columns)
                .into_iter()
                .zip(vectors.row(row))
                .for_each(|(sums, &entry)| out.scaled_add(entry, &sums));
        }
    });
    out
}

impl Tree {
    /// `None` if the kernel does not suit, or if finding out takes over `effort` multiply-adds.
    pub fn new(engine: &Engine, embedding: &Embedding, points: &Points, error: f64, effort: f64) -> Option<Self> {
        let structure = &*embedding.structure;
        structure.few_axes()?;
        let parts = match structure.covariance {
            Covariance::Sum(sum) if !structure.inputs.tasks.is_empty() => {
                let each = error / (sum.terms.len() as f64).sqrt();
                let mut parts = Vec::new();
                for (factors, weight) in &sum.terms {
                    let all = factors.iter().map(|&f| sum.factors[f].clone());
                    let (dots, factors): (Vec<_>, Vec<_>) =
                        all.partition(|factor| matches!(factor.formula, Formula::Dot(_)));
                    let terms = vec![((0..factors.len()).collect(), *weight)];
                    let kernel = (embedding, Covariance::sum(Sum { factors, terms, ..sum.clone() }));
                    let sites = match dots.first() {
                        Some(dot) => Some(Sites::new(embedding, points, dot.reals.clone(), dot.formula.gain())?),
                        None => None,
                    };
                    let sources = sites.as_ref().map_or(points, |sites| &sites.points);
                    parts.push((Multipole::new(engine, kernel, sources, each, effort)?, sites));
                }
                parts
            }
            whole => vec![(Multipole::new(engine, (embedding, whole), points, error, effort)?, None)],
        };
        let precision = parts.iter().map(|part| part.0.precision).reduce(Precision::wider)?;
        Some(Self { error, precision, parts })
    }

    /// A product's work, in the host's multiply-adds.
    pub fn cost(&self, columns: usize) -> f64 {
        let directions = |sites: &Option<Sites>| sites.as_ref().map_or(1, |sites| sites.basis.ncols());
        self.parts.iter().map(|(multipole, sites)| multipole.cost(columns * directions(sites))).sum()
    }

    /// Delivers K · weights. A row may come once for each term, and those results add up.
    pub fn multiply(&self, engine: &Engine, weights: &ArrayRef2<f64>, deliver: &mut Deliver<'_>) -> Result<()> {
        for (multipole, sites) in &self.parts {
            let Some(sites) = sites else {
                multipole.multiply(engine, weights, deliver)?;
                continue;
            };
            let gathered = sites.gather(weights);
            let mut sums = Array2::zeros(gathered.dim());
            multipole.multiply(engine, &gathered, &mut |rows, found| {
                place_rows(found, rows, &mut sums);
                if rows.is_empty() { deliver(rows, found) } else { Ok(()) }
            })?;
            for some in sites.rows.chunks(1 << 14) {
                let found = combine(&sites.vectors, &sums, some.len(), |at| (some[at].0 as usize, some[at].1 as usize));
                deliver(&Vec::from_iter(some.iter().map(|pair| pair.0)), &found)?;
            }
        }
        Ok(())
    }

    /// K(points, sources) · weights, for weights that are needed once. The sources are in the caller's order.
    pub fn once(&self, engine: &Engine, points: &Points, term: Term<'_>) -> Result<Array2<f64>> {
        total(self.parts.iter().map(|(multipole, sites)| {
            let Some(sites) = sites else { return multipole.once(engine, points, term) };
            let gathered = sites.gather(&term.weights);
            Ok(sites.at(points, &multipole.once(engine, points, Term::kernel(&sites.points, &gathered))?))
        }))
    }

    /// The expansions of these weights in every cube that a query could fall in.
    pub fn expand(&self, weights: &ArrayRef2<f64>) -> Option<Expanded> {
        let of = |(multipole, sites): &(Multipole, Option<Sites>)| match sites {
            Some(sites) => multipole.expand(&sites.gather(weights)),
            None => multipole.expand(weights),
        };
        self.parts.iter().map(of).collect::<Option<_>>().map(Expanded)
    }

    /// Evaluates the expansions at the points. A row's result does not depend on the other rows.
    pub fn values(&self, engine: &Engine, expanded: &Expanded, points: &Points) -> Result<Array2<f64>> {
        total(self.parts.iter().zip(&expanded.0).map(|((multipole, sites), expansions)| {
            let sums = multipole.values(engine, expansions, points)?;
            Ok(if let Some(sites) = sites { sites.at(points, &sums) } else { sums })
        }))
    }
}

fn total(mut parts: impl Iterator<Item = Result<Array2<f64>>>) -> Result<Array2<f64>> {
    let first = parts.next().expect("one term at least")?;
    parts.try_fold(first, |sum, part| Ok(sum + part?))
}
