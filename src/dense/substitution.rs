//! Forward substitution in which every right-hand side gets the same operations in the same order.
//!
//! A library picks its loops by the number of right-hand sides, so one query would have to be padded to a
//! whole panel to get the same bits as it does among others.

use pulp::{Simd, WithSimd};

/// Columns of L that are applied together.
const COLUMNS: usize = 4;
/// Rows of them that stay in the first-level cache while every right-hand side uses them.
const ROWS: usize = 512;

pub(super) struct Substitution<'a> {
    /// n × n, column-major.
    pub lower: &'a [f64],
    pub n: usize,
    /// The right-hand sides, end to end.
    pub rows: &'a mut [f64],
}

impl WithSimd for Substitution<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { lower, n, rows } = self;
        for first in (0..n).step_by(COLUMNS) {
            let end = n.min(first + COLUMNS);
            for x in rows.chunks_mut(n) {
                for j in first..end {
                    x[j] /= lower[j * n + j];
                    (j + 1..end).for_each(|i| x[i] -= lower[j * n + i] * x[j]);
                }
            }
            for start in (end..n).step_by(ROWS) {
                let below = start..n.min(start + ROWS);
                let column = |j: usize| S::as_simd_f64s(&lower[(first + j) * n..][below.clone()]);
                let [a, b, c, d] = [column(0), column(1), column(2), column(3)];
                for x in rows.chunks_mut(n) {
                    let known = [-x[first], -x[first + 1], -x[first + 2], -x[first + 3]];
                    let [p, q, r, s] = [
                        simd.splat_f64s(known[0]),
                        simd.splat_f64s(known[1]),
                        simd.splat_f64s(known[2]),
                        simd.splat_f64s(known[3]),
                    ];
                    let (vectors, tail) = S::as_mut_simd_f64s(&mut x[below.clone()]);
                    for ((((x, a), b), c), d) in vectors.iter_mut().zip(a.0).zip(b.0).zip(c.0).zip(d.0) {
                        let half = simd.mul_add_e_f64s(*b, q, simd.mul_add_e_f64s(*a, p, *x));
                        *x = simd.mul_add_e_f64s(*d, s, simd.mul_add_e_f64s(*c, r, half));
                    }
                    for (i, x) in tail.iter_mut().enumerate() {
                        *x += a.1[i] * known[0] + b.1[i] * known[1] + c.1[i] * known[2] + d.1[i] * known[3];
                    }
                }
            }
        }
    }
}
