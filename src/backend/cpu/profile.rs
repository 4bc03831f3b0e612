//! Vectorised kernel profiles, and the pairwise sums that they are functions of.

use std::f64::consts::{LOG2_E, TAU};

use pulp::Simd;

use super::lanes::{GROUP, Real, Vector, each};
use crate::backend::series::{COS_F32, COS_F64, EXP2_F32, EXP2_F64};
use crate::backend::tiles::{Line, TILE};
use crate::kernel::Family;

/// The compile-time name of a stationary kernel, or of the cosine basis.
pub(super) type Profile = u8;
pub(super) const RBF: Profile = 0;
pub(super) const MATERN12: Profile = 1;
pub(super) const MATERN32: Profile = 2;
pub(super) const MATERN52: Profile = 3;
pub(super) const COSINE: Profile = 4;

/// Evaluates `$body` with the constant `$p` as the profile of this family and basis.
macro_rules! with_profile {
    ($family:expr, $basis:expr, $p:ident => $body:expr) => {{
        use $crate::backend::cpu::profile::*;
        use $crate::{backend::Basis, kernel::Family};
        match ($basis, $family) {
            (Basis::Cosine, _) => {
                const $p: Profile = COSINE;
                $body
            }
            (_, Family::Matern12) => {
                const $p: Profile = MATERN12;
                $body
            }
            (_, Family::Matern32) => {
                const $p: Profile = MATERN32;
                $body
            }
            (_, Family::Matern52) => {
                const $p: Profile = MATERN52;
                $body
            }
            _ => {
                const $p: Profile = RBF;
                $body
            }
        }
    }};
}
pub(super) use with_profile;

/// See [`Family::cutoff`].
#[inline(always)]
pub(super) fn cutoff<T: Real, const P: Profile>() -> f64 {
    match P {
        RBF => Family::Rbf.cutoff(T::SINGLE),
        MATERN12 => Family::Matern12.cutoff(T::SINGLE),
        MATERN32 => Family::Matern32.cutoff(T::SINGLE),
        MATERN52 => Family::Matern52.cutoff(T::SINGLE),
        _ => f64::INFINITY,
    }
}

/// e^(−rate · x), for results in the normal range.
#[inline(always)]
fn decay<T: Real, S: Simd>(x: Vector<T, S>, rate: f64) -> Vector<T, S> {
    let (factor, rounder) = (x.constant(-rate * LOG2_E), x.constant(T::ROUNDER));
    let rounded = x.mul_add(factor, rounder);
    let fraction = x.mul_add(factor, rounder - rounded);
    let power = if T::SINGLE { fraction.polynomial(EXP2_F32) } else { fraction.polynomial(EXP2_F64) };
    power.add_exponent(rounded)
}

#[inline(always)]
fn cos_turns<T: Real, S: Simd>(turns: Vector<T, S>) -> Vector<T, S> {
    let rounder = turns.constant(T::ROUNDER);
    let fraction = turns - ((turns + rounder) - rounder);
    // The rounding fails on a phase too large to have a fraction; the value must stay bounded there.
    let squared = (fraction * fraction).min(turns.constant(0.25));
    if T::SINGLE { squared.polynomial(COS_F32) } else { squared.polynomial(COS_F64) }
}

/// What a profile is a function of, given r² or the phase: for Matérn kernels, r.
#[inline(always)]
pub(super) fn argument<T: Real, S: Simd, const P: Profile>(x: Vector<T, S>) -> Vector<T, S> {
    if P == RBF || P == COSINE { x } else { x.sqrt() }
}

/// The value and slope at r², as [`crate::kernel::Family::profile`] defines them, or at a phase.
#[inline(always)]
pub(super) fn profile<T: Real, S: Simd, const P: Profile>(x: Vector<T, S>) -> (Vector<T, S>, Vector<T, S>) {
    profile_at::<T, S, P>(argument::<T, S, P>(x))
}

/// [`profile`] from its [`argument`]. Where a caller drops the slope, inlining removes its cost.
#[inline(always)]
pub(super) fn profile_at<T: Real, S: Simd, const P: Profile>(x: Vector<T, S>) -> (Vector<T, S>, Vector<T, S>) {
    const ROOT_3: f64 = 1.7320508075688772;
    const ROOT_5: f64 = 2.23606797749979;
    if P == COSINE {
        return (cos_turns(x), cos_turns(x + x.constant(0.25)) * x.constant(TAU));
    }
    let (zero, r) = (x.constant(0.0), x);
    let (value, slope) = match P {
        MATERN12 => {
            let e = decay(r, 1.0);
            (e, (zero - e / r).where_less(zero, r))
        }
        MATERN32 => {
            let e = decay(r, ROOT_3);
            (r.polynomial([ROOT_3, 1.0]) * e, x.constant(-3.0) * e)
        }
        MATERN52 => {
            let e = decay(r, ROOT_5);
            (r.polynomial([5.0 / 3.0, ROOT_5, 1.0]) * e, r.polynomial([-5.0 / 3.0 * ROOT_5, -5.0 / 3.0]) * e)
        }
        _ => {
            let e = decay(x, 0.5);
            (e, zero - e)
        }
    };
    let limit = x.constant(if P == RBF { cutoff::<T, P>() } else { cutoff::<T, P>().sqrt() });
    (value.where_less(x, limit), slope.where_less(x, limit))
}

/// r², or the phase, between one group of a tile's points and `J` of another tile's sources.
#[inline(always)]
pub(super) fn pair_sums<T: Real, S: Simd, const P: Profile, const J: usize>(
    simd: S,
    points: &[Line<T>],
    group: usize,
    sources: &[Line<T>],
    which: [u8; J],
) -> [[Vector<T, S>; GROUP]; J] {
    let mut sums = [[Vector::splat(simd, T::zero()); GROUP]; J];
    if P == COSINE {
        for j in 0..J {
            sums[j] = [Vector::splat(simd, sources[points.len()].0[usize::from(which[j]) % TILE]); GROUP];
        }
    }
    for (line, source) in points.iter().zip(sources) {
        let x = Vector::load(simd, line, group);
        for j in 0..J {
            let s = Vector::splat(simd, source.0[usize::from(which[j]) % TILE]);
            sums[j] = each!(i => if P == COSINE { x[i].mul_add(s, sums[j][i]) } else { (x[i] - s).mul_add(x[i] - s, sums[j][i]) });
        }
    }
    sums
}
