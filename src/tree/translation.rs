//! The kernel between two cubes, as k(x, y) ≈ Σ φₐ(x) C[a, b] φᵦ(y).
//!
//! The basis is orthonormal, so the RMS error of leaving terms out is the norm of their coefficients. Each offset
//! at each level therefore keeps the degree that it is measured to need, whatever the kernel.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ndarray::{Array2, ArrayView2, s};

use super::lattice::Lattice;
use super::legendre::{Correlation, MOST_DEGREES, degrees_under, terms_under};
use crate::dense::multiply;

/// How many cubes apart two are along each axis, without the sign.
pub(super) type Offset = [usize; 3];

#[derive(Clone)]
pub(super) enum Translation {
    Negligible,
    /// C, for a target that is ahead of the source on every axis.
    Expansions(Arc<Array2<f64>>),
    /// No available degree reaches the tolerance.
    Rough,
}

/// The error allowed in one level's translations.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// Over all pairs, as an RMS.
    pub typical: f64,
    /// Between a point and itself.
    pub diagonal: f64,
}

/// Makes translations, at each of a few degrees in turn.
pub(super) struct Translator {
    rules: Vec<(usize, OnceLock<Correlation>)>,
}

impl Translator {
    pub fn new(dims: usize) -> Self {
        let most = MOST_DEGREES[dims - 1];
        let degrees = if dims == 1 { vec![most] } else { vec![8, (8 + most) / 2, most] };
        Self { rules: degrees.into_iter().map(|degree| (degree, OnceLock::new())).collect() }
    }

    /// The translation, and the multiply-adds that it took.
    pub fn make(&self, lattice: &Lattice, level: usize, offset: Offset, tolerance: Tolerance) -> (Translation, f64) {
        let dims = lattice.dims();
        // Every kernel here falls along every axis.
        let [highest, across] =
            [0, 1].map(|far| lattice.kernel(level, 1, |_, axis| (offset[axis].saturating_sub(1) + far) as f64)[0]);
        if highest <= tolerance.typical {
            return (Translation::Negligible, 0.0);
        }
        let is_own = offset == [0; 3];
        let mut work = 0.0;
        for (degree, rule) in self.rules.iter().filter(|_| !is_own || across > 1e-12) {
            let rule = rule.get_or_init(|| Correlation::new(*degree));
            let all = coefficients(lattice, level, offset, rule);
            work += (8 * all.len() * rule.nodes.len() + 100 * rule.nodes.len().pow(dims as u32)) as f64;
            let errors = errors(&all.view(), *degree, dims);
            let is_enough = |&cut: &usize| {
                let terms = terms_under(cut, dims);
                // A short summand hides in a cube's own kernel as many small coefficients. They add up to a gap in the trace.
                let gap = (highest - all.diag().slice(s![..terms]).sum() - 1e-14).max(0.0);
                let largest = all.diag().slice(s![terms..]).fold(0.0, |most: f64, &value| most.max(value));
                errors[cut] <= tolerance.typical
                    && (!is_own || (gap <= tolerance.diagonal && gap * largest <= tolerance.typical.powi(2)))
            };
            // The last two degrees are never kept. They estimate the truncation error.
            match (0..degree - 1).find(is_enough).map(|cut| terms_under(cut, dims)) {
                Some(0) => return (Translation::Negligible, work),
                Some(terms) => {
                    return (Translation::Expansions(all.slice(s![..terms, ..terms]).to_owned().into()), work);
                }
                None if errors[degree - 2] > 3e5 * tolerance.typical => break,
                None => {}
            }
        }
        (Translation::Rough, work)
    }
}

/// For each degree, the norm of the coefficients that have it or a higher one. Coefficients at the level of rounding
/// error are ignored.
fn errors(all: &ArrayView2<'_, f64>, degree: usize, dims: usize) -> Vec<f64> {
    let totals: Vec<usize> = degrees_under(degree, dims).iter().map(|degrees| degrees.iter().sum()).collect();
    let rounding = 4e-15 * all[(0, 0)].abs();
    let mut squares = vec![0.0; degree];
    for ((a, b), value) in all.indexed_iter().filter(|entry| entry.1.abs() > rounding) {
        squares[totals[a].max(totals[b])] += value * value;
    }
    (0..degree).map(|cut| squares[cut..].iter().sum::<f64>().sqrt()).collect()
}

/// C, by integrating over the difference along one axis at a time.
fn coefficients(lattice: &Lattice, level: usize, offset: Offset, rule: &Correlation) -> Array2<f64> {
    let dims = lattice.dims();
    let (degree, _, nodes) = rule.weights.dim();
    let difference =
        |i: usize, axis: usize| offset[axis] as f64 + rule.nodes[i / nodes.pow((dims - 1 - axis) as u32) % nodes];
    // [a][b][nodes of the remaining axes], where a and b are products over the axes so far.
    let mut table = lattice.kernel(level, nodes.pow(dims as u32), difference).to_vec();
    let mut earlier = vec![[0; 3]];
    for axis in 0..dims {
        let lower = degrees_under(degree, axis + 1);
        let numbers: HashMap<[usize; 3], usize> = lower.iter().copied().zip(0..).collect();
        let longer = |start: [usize; 3]| -> Vec<usize> {
            let with = |last: usize| std::array::from_fn(|k| if k == axis { last } else { start[k] });
            (0..degree).map_while(|last| numbers.get(&with(last)).copied()).collect()
        };
        let longer: Vec<_> = earlier.iter().copied().map(longer).collect();
        let rest = nodes.pow((dims - 1 - axis) as u32);
        let mut next = vec![0.0; lower.len() * lower.len() * rest];
        for (firsts, table) in longer.iter().zip(table.chunks(longer.len() * nodes * rest)) {
            for (seconds, part) in longer.iter().zip(table.chunks(nodes * rest)) {
                let part = ArrayView2::from_shape((nodes, rest), part).expect("whole rows");
                for (last, &a) in firsts.iter().enumerate() {
                    let sums = multiply(&rule.weights.slice(s![last, ..seconds.len(), ..]), &part);
                    for (&b, sums) in seconds.iter().zip(sums.as_slice().expect("a new array").chunks(rest)) {
                        next[(a * lower.len() + b) * rest..][..rest].copy_from_slice(sums);
                    }
                }
            }
        }
        table = next;
        earlier = lower;
    }
    Array2::from_shape_vec((earlier.len(), earlier.len()), table).expect("one for each pair")
}
