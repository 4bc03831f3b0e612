//! One vector type over f32 and f64 and over pulp's instruction sets, so each loop is written once.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;
use pulp::Simd;

use crate::backend::tiles::{Float, Line, TILE};

/// Vectors that a loop holds side by side, to hide latency and to share each broadcast.
pub(super) const GROUP: usize = 4;

pub(super) trait Real: Float {
    type Raw<S: Simd>: Pod;
    /// Adding this rounds a small number to a whole one, which lands in the low mantissa bits.
    const ROUNDER: f64;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Raw<S>;
    fn plus<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;
    fn minus<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;
    fn times<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;
    fn over<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;
    fn least<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;
    fn most<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;
    fn fused<S: Simd>(simd: S, terms: [Self::Raw<S>; 3]) -> Self::Raw<S>;
    fn root<S: Simd>(simd: S, a: Self::Raw<S>) -> Self::Raw<S>;
    fn where_less<S: Simd>(simd: S, a: Self::Raw<S>, b: Self::Raw<S>, value: Self::Raw<S>) -> Self::Raw<S>;
    fn add_exponent<S: Simd>(value: Self::Raw<S>, rounded: Self::Raw<S>) -> Self::Raw<S>;
    fn exponent<S: Simd>(value: Self::Raw<S>) -> Self::Raw<S>;
}

macro_rules! real {
    ($t:ty, $bits:ty, $raw:ident, $splat:ident, $fma:ident, $sqrt:ident, $less:ident, $select:ident; $($name:ident = $op:ident),*) => {
        impl Real for $t {
            type Raw<S: Simd> = S::$raw;
            const ROUNDER: f64 = (3u64 << (<$t>::MANTISSA_DIGITS - 2)) as f64;
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$raw {
                simd.$splat(value)
            }
            $(#[inline(always)]
            fn $name<S: Simd>(simd: S, a: S::$raw, b: S::$raw) -> S::$raw {
                simd.$op(a, b)
            })*
            #[inline(always)]
            fn fused<S: Simd>(simd: S, [a, b, c]: [S::$raw; 3]) -> S::$raw {
                simd.$fma(a, b, c)
            }
            #[inline(always)]
            fn root<S: Simd>(simd: S, a: S::$raw) -> S::$raw {
                simd.$sqrt(a)
            }
            #[inline(always)]
            fn where_less<S: Simd>(simd: S, a: S::$raw, b: S::$raw, value: S::$raw) -> S::$raw {
                simd.$select(simd.$less(a, b), value, simd.$splat(0.0))
            }
            #[inline(always)]
            fn add_exponent<S: Simd>(mut value: S::$raw, rounded: S::$raw) -> S::$raw {
                // pulp has no 64-bit shift. This loop compiles to one shift and one add.
                let lanes: &mut [$bits] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut value));
                let powers: &[$bits] = bytemuck::cast_slice(std::slice::from_ref(&rounded));
                for i in 0..size_of::<S::$raw>() / size_of::<$t>() {
                    lanes[i] = lanes[i].wrapping_add(powers[i] << (<$t>::MANTISSA_DIGITS - 1));
                }
                value
            }
            #[inline(always)]
            fn exponent<S: Simd>(mut value: S::$raw) -> S::$raw {
                let offset = (Self::ROUNDER as $t).to_bits() - (<$t>::MAX_EXP as $bits - 1);
                let lanes: &mut [$bits] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut value));
                for i in 0..size_of::<S::$raw>() / size_of::<$t>() {
                    lanes[i] = (lanes[i] >> (<$t>::MANTISSA_DIGITS - 1)).wrapping_add(offset);
                }
                value
            }
        }
    };
}

real!(f32, u32, f32s, splat_f32s, mul_add_e_f32s, sqrt_f32s, less_than_f32s, select_f32s;
    plus = add_f32s, minus = sub_f32s, times = mul_f32s, over = div_f32s, least = min_f32s, most = max_f32s);
real!(f64, u64, f64s, splat_f64s, mul_add_e_f64s, sqrt_f64s, less_than_f64s, select_f64s;
    plus = add_f64s, minus = sub_f64s, times = mul_f64s, over = div_f64s, least = min_f64s, most = max_f64s);

#[derive(Clone, Copy)]
pub(super) struct Vector<T: Real, S: Simd> {
    simd: S,
    raw: T::Raw<S>,
}

impl<T: Real, S: Simd> Vector<T, S> {
    pub const LANES: usize = size_of::<T::Raw<S>>() / size_of::<T>();
    /// Groups of vectors in a line.
    pub const GROUPS: usize = TILE / (GROUP * Self::LANES);

    /// The number of groups that hold `rows` rows.
    #[inline(always)]
    pub fn groups(rows: usize) -> usize {
        rows.div_ceil(GROUP * Self::LANES).min(Self::GROUPS)
    }

    #[inline(always)]
    pub fn splat(simd: S, value: T) -> Self {
        Self { simd, raw: T::splat(simd, value) }
    }

    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.simd, T::of(value))
    }

    #[inline(always)]
    fn with(self, raw: T::Raw<S>) -> Self {
        Self { simd: self.simd, raw }
    }

    #[inline(always)]
    pub fn load(simd: S, line: &Line<T>, group: usize) -> [Self; GROUP] {
        let [a, b, c, d] = bytemuck::cast_slice::<T, [T::Raw<S>; GROUP]>(&line.0)[group];
        [Self { simd, raw: a }, Self { simd, raw: b }, Self { simd, raw: c }, Self { simd, raw: d }]
    }

    #[inline(always)]
    pub fn store([a, b, c, d]: [Self; GROUP], line: &mut Line<T>, group: usize) {
        bytemuck::cast_slice_mut::<T, [T::Raw<S>; GROUP]>(&mut line.0)[group] = [a.raw, b.raw, c.raw, d.raw];
    }

    /// self · a + b.
    #[inline(always)]
    pub fn mul_add(self, a: Self, b: Self) -> Self {
        self.with(T::fused(self.simd, [self.raw, a.raw, b.raw]))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.with(T::root(self.simd, self.raw))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        self.with(T::least(self.simd, self.raw, other.raw))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.with(T::most(self.simd, self.raw, other.raw))
    }

    /// self where a < b, and zero elsewhere.
    #[inline(always)]
    pub fn where_less(self, a: Self, b: Self) -> Self {
        self.with(T::where_less(self.simd, a.raw, b.raw, self.raw))
    }

    /// self · 2ⁿ, given n + `ROUNDER`.
    #[inline(always)]
    pub fn add_exponent(self, rounded: Self) -> Self {
        self.with(T::add_exponent::<S>(self.raw, rounded.raw))
    }

    /// ⌊log₂ self⌋ + `ROUNDER`, for a positive number.
    #[inline(always)]
    pub fn exponent(self) -> Self {
        self.with(T::exponent::<S>(self.raw))
    }

    /// The polynomial with these coefficients, highest power first.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f64; N]) -> Self {
        let mut sum = self.constant(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, self.constant(coefficient));
        }
        sum
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Real, S: Simd> $trait for Vector<T, S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.with(T::$op(self.simd, self.raw, other.raw))
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times, Div div over);

/// `[expression; GROUP]` with `$i` as the index. Unlike a closure, it always inlines, and so keeps
/// the caller's instruction set.
macro_rules! each {
    ($i:ident => $body:expr) => {
        [
            {
                let $i = 0;
                $body
            },
            {
                let $i = 1;
                $body
            },
            {
                let $i = 2;
                $body
            },
            {
                let $i = 3;
                $body
            },
        ]
    };
}
pub(super) use each;
