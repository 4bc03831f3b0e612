//! Vectorised kernel profiles, and the pairwise sums that they are functions of.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2, TAU};

use pulp::Simd;

use super::lanes::{GROUP, Real, Vector, each};
use crate::backend::series::{COS_F32, COS_F64, EXP2_F32, EXP2_F64, log_series};
use crate::backend::tiles::{Line, TILE};
use crate::kernel::Profile;
use crate::points::{CODE_UNIT, code_places};

const ROOT_3: f64 = 1.7320508075688772;
const ROOT_5: f64 = 2.23606797749979;

/// The compile-time number of a [`Profile`], or of the cosine basis.
pub(super) type Formula = u8;
pub(super) const COSINE: Formula = Formula::MAX;

const fn profile_of(formula: Formula) -> Option<Profile> {
    if formula == COSINE { None } else { Some(Profile::ALL[formula as usize]) }
}

/// Whether this form is a function of r, and not of r² or a phase.
pub(super) const fn takes_root(formula: Formula) -> bool {
    matches!(profile_of(formula), Some(profile) if profile.freedom().is_some())
}

/// See [`Profile::cutoff`].
pub(super) const fn cutoff<T: Real>(formula: Formula) -> f64 {
    if let Some(profile) = profile_of(formula) { profile.cutoff(T::SINGLE) } else { f64::INFINITY }
}

/// Evaluates `$body` with the constant `$p` as the form of this profile and basis, by default the kernel.
macro_rules! with_profile {
    ($profile:expr, $p:ident => $body:expr) => {
        with_profile!($profile, $crate::backend::Basis::Kernel, $p => $body)
    };
    ($profile:expr, $basis:expr, $p:ident => $body:expr) => {
        with_profile!($profile, $basis, $p => $body; Rbf Matern12 Matern32 Matern52)
    };
    ($profile:expr, $basis:expr, $p:ident => $body:expr; $($name:ident)+) => {{
        use $crate::backend::cpu::profile::*;
        use $crate::{backend::Basis, kernel::Profile};
        match ($basis, $profile) {
            (Basis::Cosine, _) => {
                const $p: Formula = COSINE;
                $body
            }
            $((Basis::Kernel, Profile::$name) => {
                const $p: Formula = Profile::$name as Formula;
                $body
            })+
        }
    }};
}
pub(super) use with_profile;

/// e^(−rate · x), for results in the normal range.
#[inline(always)]
pub(super) fn decay<T: Real, S: Simd>(x: Vector<T, S>, rate: f64) -> Vector<T, S> {
    let factor = x.constant(-rate * LOG2_E);
    let rounder = x.constant(T::ROUNDER);
    let rounded = x.mul_add(factor, rounder);
    let fraction = x.mul_add(factor, rounder - rounded);
    let power = if T::SINGLE { fraction.polynomial(EXP2_F32) } else { fraction.polynomial(EXP2_F64) };
    power.add_exponent(rounded)
}

/// ln(1 + u), for u ≥ 0. With p the power of two nearest to 1 + u, it is ln p + ln((1 + z)/(1 − z)).
#[inline(always)]
fn log_1p<T: Real, S: Simd>(u: Vector<T, S>) -> Vector<T, S> {
    let one = u.constant(1.0);
    let rounded = ((one + u) * u.constant(SQRT_2)).exponent();
    let power = one.add_exponent(rounded);
    let z = (u + (one - power)) / (u + (one + power));
    let series = if T::SINGLE { (z * z).polynomial(log_series::<5>()) } else { (z * z).polynomial(log_series::<11>()) };
    (rounded - u.constant(T::ROUNDER)).mul_add(u.constant(LN_2), z * series)
}

/// (1 + c r²)^−α and its radial derivative k′(r)/r.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn rational<T: Real, S: Simd>(
    squared: Vector<T, S>,
    [c, shape]: [Vector<T, S>; 2],
) -> (Vector<T, S>, Vector<T, S>) {
    let u = (c * squared).min(c.constant(1e30));
    let exponent = shape * log_1p(u);
    let value = decay(exponent, 1.0).where_less(exponent, c.constant(45.0));
    (value, c.constant(-2.0) * c * shape * value / (u + c.constant(1.0)))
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
pub(super) fn argument<T: Real, S: Simd, const P: Formula>(x: Vector<T, S>) -> Vector<T, S> {
    if const { takes_root(P) } { x.sqrt() } else { x }
}

/// The value and the radial derivative k′(r)/r at r², as [`Profile::at`] defines them, or at a phase.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn profile<T: Real, S: Simd, const P: Formula>(x: Vector<T, S>) -> (Vector<T, S>, Vector<T, S>) {
    profile_at::<T, S, P>(argument::<T, S, P>(x))
}

/// [`profile`] from its [`argument`]. Where a caller drops the derivative, inlining removes its cost.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn profile_at<T: Real, S: Simd, const P: Formula>(x: Vector<T, S>) -> (Vector<T, S>, Vector<T, S>) {
    let Some(profile) = (const { profile_of(P) }) else {
        return (cos_turns(x), cos_turns(x + x.constant(0.25)) * x.constant(TAU));
    };
    let zero = x.constant(0.0);
    let r = x;
    let (polynomial, rate) = unexpanded::<T, S, P>(x);
    let e = decay(x, rate);
    let derivative = match profile {
        Profile::Matern12 => (zero - e / r).where_less(zero, r),
        Profile::Matern32 => x.constant(-3.0) * e,
        Profile::Matern52 => r.polynomial([-5.0 / 3.0 * ROOT_5, -5.0 / 3.0]) * e,
        Profile::Rbf => zero - e,
    };
    (within_cutoff::<T, S, P>(polynomial * e, x), within_cutoff::<T, S, P>(derivative, x))
}

/// The p and the rate for which a profile is p · e^(−rate · x), at its [`argument`].
#[inline(always)]
pub(super) fn unexpanded<T: Real, S: Simd, const P: Formula>(x: Vector<T, S>) -> (Vector<T, S>, f64) {
    match const { profile_of(P) } {
        Some(Profile::Matern12) => (x.constant(1.0), 1.0),
        Some(Profile::Matern32) => (x.polynomial([ROOT_3, 1.0]), ROOT_3),
        Some(Profile::Matern52) => (x.polynomial([5.0 / 3.0, ROOT_5, 1.0]), ROOT_5),
        Some(Profile::Rbf) => (x.constant(1.0), 0.5),
        None => unreachable!("a wave does not decay"),
    }
}

/// The value, or zero where the [`argument`] `x` is past the cutoff.
#[inline(always)]
pub(super) fn within_cutoff<T: Real, S: Simd, const P: Formula>(value: Vector<T, S>, x: Vector<T, S>) -> Vector<T, S> {
    let cutoff = const { cutoff::<T>(P) };
    value.where_less(x, x.constant(if const { takes_root(P) } { cutoff.sqrt() } else { cutoff }))
}

/// r², or the phase, between one group of a tile's points and `J` of another tile's sources.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn pair_sums<T: Real, S: Simd, const P: Formula, const J: usize>(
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

/// Adds `gap` to the squared distances where the codes differ.
#[inline(always)]
pub(super) fn add_level<T: Real, S: Simd>(
    sums: [Vector<T, S>; GROUP],
    codes: [Vector<T, S>; GROUP],
    code: Vector<T, S>,
    gap: Vector<T, S>,
) -> [Vector<T, S>; GROUP] {
    let steps = each!(i => (codes[i] - code) * code.constant(CODE_UNIT.recip()));
    each!(i => (steps[i] * steps[i]).min(code.constant(1.0)).mul_add(gap, sums[i]))
}

/// [`add_level`] for each column of levels, between a group of points and source `j`.
#[inline(always)]
pub(super) fn add_levels<T: Real, S: Simd>(
    simd: S,
    mut sums: [Vector<T, S>; GROUP],
    (points, group): (&[Line<T>], usize),
    (sources, j): (&[Line<T>], usize),
    levels: usize,
) -> [Vector<T, S>; GROUP] {
    for k in code_places(points.len(), levels) {
        let code = Vector::splat(simd, sources[k].0[j % TILE]);
        let gap = Vector::splat(simd, sources[k + levels].0[j % TILE]);
        sums = add_level(sums, Vector::load(simd, &points[k], group), code, gap);
    }
    sums
}
