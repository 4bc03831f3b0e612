//! A stack of state vectors, and the few vectorised loops in which a filter spends its time.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use pulp::{Arch, Simd, WithSimd};

/// A cache line, which is also the widest vector register.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f64; 8]);

/// Up to this many states, plain loops take less time than a call to vectorised ones.
const FEW: usize = 3;

/// Rows of `states` numbers, each padded with zeros to `stride`. With as many rows as states it is a symmetric matrix.
#[derive(Clone)]
pub(super) struct States {
    lines: Vec<Line>,
    states: usize,
    pub stride: usize,
    arch: Arch,
}

impl Deref for States {
    type Target = [f64];

    #[inline]
    fn deref(&self) -> &[f64] {
        bytemuck::cast_slice(&self.lines)
    }
}

impl DerefMut for States {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f64] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

impl States {
    pub fn zeros(rows: usize, states: usize) -> Self {
        let width = states.div_ceil(8);
        Self { lines: vec![Line::zeroed(); rows * width], states, stride: 8 * width, arch: Arch::new() }
    }

    /// Row `i` without its padding.
    #[inline]
    pub fn row(&self, i: usize) -> &[f64] {
        &self[i * self.stride..][..self.states]
    }

    #[inline]
    pub fn row_mut(&mut self, i: usize) -> &mut [f64] {
        let (stride, states) = (self.stride, self.states);
        &mut self[i * stride..][..states]
    }

    /// out = M x. With a `scale` s, each Mᵢⱼ is first multiplied by sᵢ sⱼ.
    #[inline]
    pub fn multiply(&mut self, scale: Option<&Self>, x: &Self, out: &mut Self) {
        if self.states > FEW {
            return self.arch.dispatch(Multiply { matrix: self, scale, x, out });
        }
        for i in 0..self.states {
            let row = self.row_mut(i);
            if let Some(scale) = scale {
                row.iter_mut().zip(scale.iter()).for_each(|(entry, other)| *entry *= scale[i] * other);
            }
            out[i] = row.iter().zip(x.iter()).map(|(a, b)| a * b).sum();
        }
    }

    /// M += Σ x yᵀ.
    #[inline]
    pub fn add_outer<const K: usize>(&mut self, pairs: [(&Self, &Self); K]) {
        if self.states > FEW {
            return self.arch.dispatch(AddOuter { matrix: self, pairs });
        }
        for i in 0..self.states {
            pairs.iter().for_each(|(x, y)| add_scaled(self.row_mut(i), x[i], y));
        }
    }

    /// The sum of the products of `count` of its rows with as many of the other's, from these rows on.
    #[inline]
    pub fn inner(&self, other: &Self, [first, other_first]: [usize; 2], count: usize) -> f64 {
        let len = count * self.stride;
        self.arch.dispatch(Dot(&self[first * self.stride..][..len], &other[other_first * self.stride..][..len]))
    }
}

/// The dot product over the shorter length. Four sums run side by side, so that no addition waits for the last.
#[inline]
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let len = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..len].as_chunks::<4>(), b[..len].as_chunks::<4>());
    let mut sum = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    if !a.is_empty() {
        let mut sums = [0.0; 4];
        a.iter().zip(b).for_each(|(a, b)| (0..4).for_each(|k| sums[k] += a[k] * b[k]));
        sum += (sums[0] + sums[2]) + (sums[1] + sums[3]);
    }
    sum
}

#[inline]
pub(super) fn add_scaled(out: &mut [f64], scale: f64, x: &[f64]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out += scale * x);
}

struct Multiply<'a> {
    matrix: &'a mut States,
    scale: Option<&'a States>,
    x: &'a States,
    out: &'a mut States,
}

impl WithSimd for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let x = S::as_simd_f64s(self.x).0;
        let rows = S::as_mut_simd_f64s(self.matrix).0.chunks_exact_mut(x.len());
        for (i, (row, out)) in rows.zip(self.out.iter_mut()).enumerate() {
            let mut sum = simd.splat_f64s(0.0);
            if let Some(scale) = self.scale {
                let of_row = simd.splat_f64s(scale[i]);
                for ((entry, &of_column), &x) in row.iter_mut().zip(S::as_simd_f64s(scale).0).zip(x) {
                    *entry = simd.mul_f64s(*entry, simd.mul_f64s(of_row, of_column));
                    sum = simd.mul_add_e_f64s(*entry, x, sum);
                }
            } else {
                for (&entry, &x) in row.iter().zip(x) {
                    sum = simd.mul_add_e_f64s(entry, x, sum);
                }
            }
            *out = simd.reduce_sum_f64s(sum);
        }
    }
}

struct AddOuter<'a, const K: usize> {
    matrix: &'a mut States,
    pairs: [(&'a States, &'a States); K],
}

impl<const K: usize> WithSimd for AddOuter<'_, K> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let width = S::as_simd_f64s(self.pairs[0].1).0.len();
        let mut right: [&[S::f64s]; K] = [&[]; K];
        for (right, pair) in right.iter_mut().zip(self.pairs) {
            *right = &S::as_simd_f64s(pair.1).0[..width];
        }
        for (i, row) in S::as_mut_simd_f64s(self.matrix).0.chunks_exact_mut(width).enumerate() {
            let mut left = [simd.splat_f64s(0.0); K];
            for (left, pair) in left.iter_mut().zip(self.pairs) {
                *left = simd.splat_f64s(pair.0[i]);
            }
            for (j, entry) in row.iter_mut().enumerate() {
                for k in 0..K {
                    *entry = simd.mul_add_e_f64s(left[k], right[k][j], *entry);
                }
            }
        }
    }
}

struct Dot<'a>(&'a [f64], &'a [f64]);

impl WithSimd for Dot<'_> {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        let mut sums = [simd.splat_f64s(0.0); 2];
        for (&a, &b) in S::as_simd_f64s(self.0).0.iter().zip(S::as_simd_f64s(self.1).0) {
            sums = [sums[1], simd.mul_add_e_f64s(a, b, sums[0])];
        }
        simd.reduce_sum_f64s(simd.add_f64s(sums[0], sums[1]))
    }
}
