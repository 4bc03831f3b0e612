//! Where f32 is enough. Work runs in f32 unless the options name a precision or a rule here says otherwise.

use super::options::Options;
use super::stopping::held_out_error::HeldOutError;
use super::system::System;
use crate::points::{CODE_UNIT, Points};
use crate::report::Precision;

/// Beyond this many lengthscales from the centre, f32 moves a point by over 1e-4 of one.
const F32_REACH: f64 = 2000.0;

impl Options {
    fn precision_unless(&self, needs_f64: bool) -> Precision {
        self.precision.unwrap_or(if needs_f64 { Precision::F64 } else { Precision::F32 })
    }

    /// The precision of a product with these sources.
    pub(crate) fn precision_of_product(&self, sources: &Points) -> Precision {
        self.precision_unless(sources.reach() > F32_REACH)
    }

    /// The precision of prior draws at a system's rows, whose rounding must stay well under the noise.
    pub(crate) fn precision_of_draws(&self, system: &System) -> Precision {
        self.precision_unless(system.noise.iter().any(|&noise| noise <= 1e-7))
    }

    /// The precision that a solve starts in.
    pub(super) fn precision_of_solve(&self, system: &System, accuracy: &HeldOutError) -> Precision {
        self.precision_unless(accuracy.variance < 3e-6 || system.points().reach() > F32_REACH)
    }

    /// The precision that a solve is likely to need by its end. Rounding adds about 1e-7 · coupling · |α| to a
    /// residual, and the default rule allows about |α| · variance / 200 of that.
    pub(super) fn precision_to_finish(&self, accuracy: &HeldOutError) -> Precision {
        self.precision_unless(accuracy.variance < 2e-5 * accuracy.coupling * accuracy.amplification)
    }

    /// The error allowed in a tree's product, as [`Tree::error`](crate::tree::Tree::error) defines it. A weight is
    /// about a row's held-out error over its variance given the others, and the default rule allows a residual of about
    /// a 300th of that error. A power of two lets similar solves share a tree.
    pub(super) fn error_of_tree(&self, accuracy: &HeldOutError) -> f64 {
        let share = self.tolerance.map_or(1e-3, |tolerance| (0.2 * tolerance).min(1e-3));
        let error = share * accuracy.variance / accuracy.amplification;
        error.min(if self.precision == Some(Precision::F64) { 1e-7 } else { 1e-3 }).max(1e-14).log2().round().exp2()
    }

    /// The precision of the residuals in iterative refinement with a dense factor.
    pub(super) fn precision_of_refinement(&self) -> Precision {
        self.precision_unless(true)
    }

    /// Whether a solve in this precision may go on in a wider one.
    pub(super) fn may_widen(&self, precision: Precision) -> bool {
        precision == Precision::F32 && self.precision.is_none()
    }
}

impl Precision {
    /// The precision that resolves variances as small as `least`, when they are computed as differences from 1.
    pub(crate) fn of_variances(least: f64) -> Self {
        if least > 3e-4 { Self::F32 } else { Self::F64 }
    }

    /// The precision of a tree's near field, if each kernel value may be rounded by `allowed`.
    pub(crate) fn of_near_pairs(allowed: f64) -> Self {
        if allowed > 6e-8 { Self::F32 } else { Self::F64 }
    }

    /// The wider of the two precisions.
    pub(crate) fn wider(self, other: Self) -> Self {
        if self == Self::F64 { self } else { other }
    }

    /// The points that are too far out for this precision to resolve their phases.
    pub(crate) fn out_of_reach(self, points: &Points) -> Vec<u32> {
        let rows = (0..).zip(points.coordinates.rows()).filter(|_| self == Self::F32);
        // A categorical input adds up to half a turn to a phase for each level.
        let is_far = |row: &ndarray::ArrayView1<'_, f64>| {
            row.iter().any(|z| z.abs() > F32_REACH) || points.codes().any(|k| row[k] > 2.0 * F32_REACH * CODE_UNIT)
        };
        rows.filter(|(_, row)| is_far(row)).map(|(i, _)| i).collect()
    }
}
