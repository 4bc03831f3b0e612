//! Kernel products in near-linear time, for up to three axes: a fast multipole method that needs only the kernel's
//! values (Greengard and Rokhlin 1987; Fong and Darve 2009).
//!
//! Near pairs are summed directly, on the device. Far ones go through polynomials on cubes, in f64 on the host,
//! because those sums run over many rows and cancel.

mod lattice;
mod legendre;
mod passes;
mod plan;
mod tasks;
#[cfg(test)]
mod tests;
mod translation;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use ndarray::{Array2, ArrayRef2};
use rayon::prelude::*;

pub(crate) use lattice::few_axes;
pub(crate) use tasks::{Expanded, Tree};

use self::lattice::{DEPTH, Key, Lattice};
use self::legendre::{MOST_DEGREES, degrees_under, halving};
use self::passes::{Coefficients, PIECE};
use self::plan::{Plan, Work};
use self::translation::{Offset, Tolerance, Translation, Translator};
use crate::backend::{Engine, Patch, Patches, Space, Term, product};
use crate::error::Result;
use crate::kernel::{Covariance, Embedding};
use crate::points::{Points, place_rows, select_rows, subranges};
use crate::report::Precision;

/// Candidate leaf sizes: a cube with at most this many sources is not split. The cheapest is chosen.
const LEAVES: [usize; 7] = [48, 80, 128, 200, 320, 512, 800];
/// Values of the result between two batches of deliveries.
const RUN_VALUES: usize = 1 << 18;

/// The method for one function of the difference between two points.
struct Multipole {
    /// The error allowed in a product at a typical row, under independent weights of unit variance.
    pub error: f64,
    /// The precision of the near field.
    pub precision: Precision,
    space: Space,
    lattice: Lattice,
    /// The sources in the lattice's order, with their keys and their original row numbers.
    points: Points,
    keys: Vec<Key>,
    order: Vec<u32>,
    degrees: Vec<[usize; 3]>,
    halving: Array2<f64>,
    /// For each set of mirrored axes, each polynomial's sign.
    signs: Vec<Vec<f64>>,
    occupancies: Vec<OnceLock<f64>>,
    translator: Translator,
    /// The cached translations by level and offset, with the work that each took to build.
    known: Mutex<HashMap<(usize, Offset), (Translation, f64)>>,
    /// The plan whose targets are the sources, its size of leaf and its work.
    self_plan: Plan,
    leaf: usize,
    work: Work,
}

/// The far-field expansions of some weights, ready to be evaluated anywhere.
struct Expansions {
    plan: Plan,
    locals: Vec<Coefficients>,
    /// In sorted order.
    weights: Array2<f64>,
}

/// A leaf's level and number, and some sorted targets in it.
type Piece = ((usize, usize), Range<usize>);

/// Receives the original row numbers of some targets, and their results. The list may be empty. An error ends the work.
pub(crate) type Deliver<'a> = dyn FnMut(&[u32], &ArrayRef2<f64>) -> Result<()> + 'a;

impl Multipole {
    /// `None` if the kernel does not suit, or if finding out takes over `effort` multiply-adds.
    pub fn new(
        engine: &Engine,
        (embedding, covariance): (&Embedding, Covariance),
        points: &Points,
        error: f64,
        effort: f64,
    ) -> Option<Self> {
        let lattice = Lattice::new(embedding, covariance, points, engine.host())?;
        let dims = lattice.dims();
        let (keys, order) = Some(lattice.sort(points)).filter(|sorted| sorted.0.len() == points.len())?;
        let degrees = degrees_under(MOST_DEGREES[dims - 1], dims);
        let sign = |mirror: usize, degrees: &[usize; 3]| {
            (0..3).map(|axis| if mirror >> axis & degrees[axis] & 1 == 1 { -1.0 } else { 1.0 }).product()
        };
        let mut tree = Self {
            error,
            precision: Precision::F64,
            space: Space::of(covariance, points, []),
            lattice,
            points: points.select(&order),
            keys,
            order,
            halving: halving(&degrees, dims),
            signs: (0..8).map(|mirror| degrees.iter().map(|degree| sign(mirror, degree)).collect()).collect(),
            degrees,
            occupancies: (0..=DEPTH).map(|_| OnceLock::new()).collect(),
            translator: Translator::new(dims),
            known: Mutex::default(),
            self_plan: Plan { tiers: Vec::new() },
            leaf: 0,
            work: Work::default(),
        };
        let mut least = f64::INFINITY;
        for leaf in LEAVES.into_iter().rev().skip(2 * (3 - dims)) {
            let Some(plan) = tree.plan(Some(&tree.keys), leaf, effort) else { break };
            let work = plan.work(&tree);
            let precision = Precision::of_near_pairs(error / work.rounding);
            let cost = tree.cost_of(work, precision, 4);
            if cost > 1.5 * least {
                break;
            } else if cost < least {
                least = cost;
                tree = Self { self_plan: plan, leaf, work, precision, ..tree };
            }
        }
        let rows = points.len() as f64;
        log::debug!(
            "a tree for an error of {error:.1e} has leaves of {}, {:.0} near pairs in {} and {:.0} multiply-adds a row, and the terms {:?}",
            tree.leaf,
            tree.work.near / rows,
            tree.precision,
            tree.work.far / rows,
            tree.self_plan.tiers.iter().map(|tier| tier.terms).collect::<Vec<_>>()
        );
        least.is_finite().then_some(tree)
    }

    fn cost_of(&self, work: Work, precision: Precision, columns: usize) -> f64 {
        let pair = 10.0 * self.space.covariance.factors() as f64 + 0.7 * columns as f64;
        work.far * (columns as f64 + 0.5) + work.near * pair * if precision == Precision::F64 { 2.3 } else { 1.0 }
    }

    /// A product's work, in the host's multiply-adds.
    pub fn cost(&self, columns: usize) -> f64 {
        self.cost_of(self.work, self.precision, columns)
    }

    /// The sources that share a cube of this level with a typical source.
    fn occupancy(&self, level: usize) -> f64 {
        *self.occupancies[level].get_or_init(|| {
            let shift = self.lattice.dims() * (DEPTH - level);
            let cubes = self.keys.chunk_by(|a, b| a >> shift == b >> shift);
            cubes.map(|cube| (cube.len() as f64).powi(2)).sum::<f64>() / self.keys.len() as f64
        })
    }

    /// The translation for each `wanted` offset. `None` once the total work of building translations exceeds `effort`.
    fn translations(&self, level: usize, wanted: &[Option<Offset>], effort: f64) -> Option<Vec<Translation>> {
        let dims = self.lattice.dims() as i32;
        let sources = self.occupancy(level) * (6f64.powi(dims) - 3f64.powi(dims));
        // The levels share the error. The second bound keeps it small under weights that are all alike, too.
        let typical = self.error * (0.5 / sources.sqrt()).min(300.0 / sources);
        let tolerance = Tolerance { typical, diagonal: 0.5 * self.error };
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        // No lock is held while one is made, because a waiting thread could be one of its workers.
        let get = |offset: Offset| {
            let found = known().get(&(level, offset)).cloned();
            found
                .unwrap_or_else(|| {
                    let made = self.translator.make(&self.lattice, level, offset, tolerance);
                    known().insert((level, offset), made.clone());
                    made
                })
                .0
        };
        let touching_are_rough = matches!(get([0; 3]), Translation::Rough);
        let one = |offset: &Option<Offset>| match *offset {
            None => Some(Translation::Negligible),
            Some(offset) if touching_are_rough && offset.iter().all(|&along| along <= 1) => Some(Translation::Rough),
            Some(offset) => Some(get(offset)).filter(|_| known().values().map(|kept| kept.1).sum::<f64>() <= effort),
        };
        wanted.par_iter().with_max_len(1).map(one).collect()
    }

    /// Delivers the results at these pieces of the sorted `targets`, whose rows in the caller's order are `order`.
    fn finish(
        &self,
        engine: &Engine,
        (plan, locals, weights): (&Plan, &[Coefficients], &ArrayRef2<f64>),
        (targets, order): (&Points, &[u32]),
        pieces: impl Iterator<Item = Piece>,
        deliver: &mut Deliver<'_>,
    ) -> Result<()> {
        let cut = |(leaf, rows): Piece| subranges(rows, PIECE).map(move |piece| (leaf, piece));
        let pieces: Vec<Piece> = pieces.flat_map(cut).collect();
        let each = (pieces.len() * RUN_VALUES / (targets.len() * weights.ncols().div_ceil(8)).max(1)).max(16);
        for some in pieces.chunks(each) {
            let patch = |(leaf, rows): &Piece| Patch { targets: rows.clone(), sources: plan.direct(*leaf) };
            let list: Vec<Patch> = some.par_iter().map(patch).collect();
            let patches =
                Patches { space: self.space, targets, term: Term::kernel(&self.points, weights), list: &list };
            let mut sums = engine.run(self.precision, |backend| backend.patches(patches))?;
            sums.par_iter_mut().zip(some).for_each(|(sum, &((level, at), ref rows))| {
                let cube = (level, plan.tiers[level].targets[at].place);
                self.evaluate((&locals[level], at), cube, (targets, rows.start), sum);
            });
            sums.iter().zip(some).try_for_each(|(sum, (_, rows))| deliver(&order[rows.clone()], sum))?;
        }
        Ok(())
    }

    fn product(
        &self,
        engine: &Engine,
        plan: &Plan,
        targets: (&Points, &[u32]),
        weights: &ArrayRef2<f64>,
        deliver: &mut Deliver<'_>,
    ) -> Result<()> {
        let weights = select_rows(weights, &self.order);
        let locals = self.far_field(plan, &weights, &mut || deliver(&[], &Array2::zeros((0, 0))))?;
        let pieces = plan.leaves().map(|(level, at)| ((level, at), plan.tiers[level].targets[at].rows.clone()));
        self.finish(engine, (plan, &locals, &weights), targets, pieces, deliver)
    }

    /// Delivers K · weights.
    pub fn multiply(&self, engine: &Engine, weights: &ArrayRef2<f64>, deliver: &mut Deliver<'_>) -> Result<()> {
        self.product(engine, &self.self_plan, (&self.points, &self.order), weights, deliver)
    }

    /// Direct sums at the points that are not among the rows `inside`, and zeros at those.
    fn outside(&self, engine: &Engine, points: &Points, inside: &[u32], term: Term<'_>) -> Result<Array2<f64>> {
        let mut is_outside = vec![true; points.len()];
        inside.iter().for_each(|&row| is_outside[row as usize] = false);
        let rows: Vec<u32> = (0..points.len() as u32).filter(|&row| is_outside[row as usize]).collect();
        let sums = engine
            .run(Precision::F64, |backend| product(backend, self.space.covariance, &points.select(&rows), term))?;
        let mut out = Array2::zeros((points.len(), term.weights.ncols()));
        place_rows(&sums, &rows, &mut out);
        Ok(out)
    }

    /// K(points, sources) · weights, for weights that are needed once. The sources are in the caller's order.
    pub fn once(&self, engine: &Engine, points: &Points, term: Term<'_>) -> Result<Array2<f64>> {
        let (keys, order) = self.lattice.sort(points);
        let Some(plan) = self.plan(Some(&keys), self.leaf, f64::INFINITY) else {
            return self.outside(engine, points, &[], term);
        };
        let mut out = self.outside(engine, points, &order, term)?;
        self.product(engine, &plan, (&points.select(&order), &order), &term.weights, &mut |rows, sums| {
            place_rows(sums, rows, &mut out);
            Ok(())
        })?;
        Ok(out)
    }

    /// The expansions of these weights in every cube that a query could fall in.
    pub fn expand(&self, weights: &ArrayRef2<f64>) -> Option<Expansions> {
        let plan = self.plan(None, self.leaf, f64::INFINITY)?;
        let weights = select_rows(weights, &self.order);
        let locals = self.far_field(&plan, &weights, &mut || Ok(())).ok()?;
        Some(Expansions { plan, locals, weights })
    }

    /// Evaluates the expansions at the points. A row's result does not depend on the other rows.
    pub fn values(&self, engine: &Engine, expanded: &Expansions, points: &Points) -> Result<Array2<f64>> {
        let Expansions { plan, locals, weights } = expanded;
        let (keys, order) = self.lattice.sort(points);
        let leaf = |&key: &Key| {
            let mut leaf = (0, 0);
            while let Some(first) = plan.tiers[leaf.0].targets[leaf.1].first_part {
                leaf = (leaf.0 + 1, first as usize + self.lattice.part(key, leaf.0 + 1));
            }
            leaf
        };
        let leaves: Vec<_> = keys.iter().map(leaf).collect();
        let mut next = 0;
        let pieces = leaves.chunk_by(|a, b| a == b).map(|alike| {
            next += alike.len();
            (alike[0], next - alike.len()..next)
        });
        let mut out = self.outside(engine, points, &order, Term::kernel(&self.points, weights))?;
        self.finish(engine, (plan, locals, weights), (&points.select(&order), &order), pieces, &mut |rows, sums| {
            place_rows(sums, rows, &mut out);
            Ok(())
        })?;
        Ok(out)
    }
}
