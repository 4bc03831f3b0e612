//! The covariance of embedded points, whose variance is 1 on average. Above the back ends, all that depends on
//! the kind of kernel is asked of it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};

use ndarray::{Array1, Array2, ArrayView1, s};

use super::{Profile, differentiated, oscillator, walk};
use crate::points::{Metric, Overlap, Points};

/// A function of two points. Each back end has it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Covariance {
    /// Of the distance between all their coordinates.
    Stationary(Profile),
    /// Of the overlap of their counts.
    Similarity(Overlap),
    Sum(&'static Sum),
    /// Between values and derivatives, as [`differentiated`] describes. Only the host's plain loops have it.
    Differentiated(Profile),
}

/// Σ weight × Π factor. It holds no values, so one compiled shader serves whatever they are learned to be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sum {
    pub factors: Vec<Factor>,
    /// The factors of each, and the coordinate that holds its weight.
    pub terms: Vec<(Vec<usize>, usize)>,
    /// The points' coordinates, and their [`Points::levels`].
    pub width: usize,
    pub levels: usize,
}

/// A function of some coordinates. No two factors share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Factor {
    pub formula: Formula,
    pub reals: Range<usize>,
    pub codes: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Formula {
    Profile(Profile),
    /// (1 + c r²)^−α, with c in this coordinate and α in the next.
    Rational(usize),
    /// [`oscillator`], with its two constants from this coordinate on.
    Oscillator(usize),
    /// [`walk`].
    Walk,
    /// x·s, times 2 to this power.
    Dot(i32),
    /// Of the counts.
    Overlap(Overlap),
}

impl Formula {
    /// What a dot product is multiplied by.
    pub fn gain(self) -> f64 {
        if let Self::Dot(power) = self { 2f64.powi(power) } else { 1.0 }
    }

    /// What its slope is multiplied by to give its derivative in a coordinate, where the two points have x and s.
    #[inline(always)]
    pub fn direction<T: Copy + std::ops::Sub<Output = T>>(self, x: T, s: T, one: T) -> T {
        match self {
            Self::Dot(_) => s,
            Self::Walk => one,
            Self::Profile(_) | Self::Rational(_) | Self::Oscillator(_) | Self::Overlap(_) => x - s,
        }
    }

    /// The value and the slope of a formula of one coordinate, given the coordinates that all rows share.
    pub fn of_one_input(self, x: f64, s: f64, constant: impl Fn(usize) -> f64) -> (f64, f64) {
        let Self::Oscillator(at) = self else { return walk(x, s) };
        let [value, slope, _] = oscillator(x - s, [constant(at), constant(at + 1)]);
        (value, slope)
    }
}

impl Factor {
    /// The part of the points that it reads, as points of their own.
    pub fn points(&self, all: &Points) -> Points {
        if let Formula::Overlap(_) = self.formula {
            return all.counts.clone().into();
        }
        let gaps = self.codes.clone().map(|k| k + all.levels);
        let read: Vec<usize> = self.reals.clone().chain(self.codes.clone()).chain(gaps).collect();
        let coordinates = Array2::from_shape_fn((all.len(), read.len()), |(i, k)| all.coordinates[(i, read[k])]);
        Points { levels: self.codes.len(), ..coordinates.into() }
    }

    /// Its value, and the slope that gives its gradient in a's coordinates with [`Formula::direction`].
    fn pair(&self, a: &Points, i: usize, b: &Points, j: usize) -> (f64, f64) {
        let x = a.coordinates.row(i);
        let s = b.coordinates.row(j);
        let gaps = self.codes.clone().filter(|&k| x[k] != s[k]).map(|k| x[k + a.levels]);
        let squared = self.reals.clone().map(|k| (x[k] - s[k]).powi(2)).chain(gaps).sum();
        match self.formula {
            Formula::Profile(profile) => profile.at(squared),
            Formula::Rational(at) => {
                let value = (-x[at + 1] * (x[at] * squared).ln_1p()).exp();
                (value, -2.0 * x[at] * x[at + 1] * value / (1.0 + x[at] * squared))
            }
            Formula::Oscillator(_) | Formula::Walk => {
                self.formula.of_one_input(x[self.reals.start], s[self.reals.start], |k| x[k])
            }
            Formula::Dot(_) => {
                let gain = self.formula.gain();
                (gain * self.reals.clone().map(|k| x[k] * s[k]).sum::<f64>(), gain)
            }
            Formula::Overlap(overlap) => (overlap.between(a.counts.row(i), b.counts.row(j)), 0.0),
        }
    }
}

impl Sum {
    /// The sum, given a point's coordinates and each factor's value.
    fn combine(&self, x: ArrayView1<'_, f64>, value: impl Fn(usize) -> f64) -> f64 {
        self.terms.iter().map(|(factors, weight)| x[*weight] * factors.iter().map(|&f| value(f)).product::<f64>()).sum()
    }

    /// The terms that have factor `f`, each without it.
    pub fn cofactors(&self, f: usize) -> impl Iterator<Item = (Vec<usize>, usize)> {
        let having = self.terms.iter().filter(move |term| term.0.contains(&f));
        having.map(move |(factors, weight)| (factors.iter().copied().filter(|&other| other != f).collect(), *weight))
    }

    pub fn overlaps(&self) -> impl Iterator<Item = Overlap> {
        self.factors
            .iter()
            .filter_map(|factor| if let Formula::Overlap(overlap) = factor.formula { Some(overlap) } else { None })
    }
}

impl Covariance {
    /// Interns the sum for the life of the process, which makes a covariance cheap to copy.
    pub fn sum(sum: Sum) -> Self {
        static KNOWN: LazyLock<Mutex<HashSet<&'static Sum>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = known.get(&sum).copied().unwrap_or_else(|| Box::leak(Box::new(sum)));
        known.insert(kept);
        Self::Sum(kept)
    }

    /// Every covariance that is not a sum.
    #[cfg(any(test, feature = "cli"))]
    pub fn all() -> impl Iterator<Item = Self> {
        Profile::ALL.map(Self::Stationary).into_iter().chain(Overlap::ALL.map(Self::Similarity))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stationary(profile) | Self::Differentiated(profile) => profile.name(),
            Self::Similarity(overlap) => overlap.name(),
            Self::Sum(_) => "sum",
        }
    }

    /// The covariance that has only these terms of a sum.
    pub fn part(self, terms: Range<usize>) -> Self {
        let Self::Sum(sum) = self else { return self };
        Self::sum(Sum { terms: sum.terms[terms].to_vec(), ..sum.clone() })
    }

    /// The number of factor evaluations in one matrix entry.
    pub fn factors(self) -> usize {
        if let Self::Sum(sum) = self { sum.terms.iter().map(|term| term.0.len()).sum() } else { 1 }
    }

    /// What makes two points neighbours.
    pub fn metric(self) -> Metric {
        match self {
            Self::Stationary(_) | Self::Differentiated(_) => Metric::Distance,
            Self::Similarity(overlap) => Metric::Overlap(overlap),
            Self::Sum(sum) => sum.overlaps().next().map_or(Metric::Distance, Metric::Overlap),
        }
    }

    /// The squared distance over all coordinates from which a value is exactly zero, in f32 or in f64.
    pub fn cutoff(self, single: bool) -> f64 {
        match self {
            Self::Stationary(profile) => profile.cutoff(single),
            Self::Similarity(_) | Self::Sum(_) | Self::Differentiated(_) => f64::INFINITY,
        }
    }

    /// The prior variance at row `i`. Only a dot product, a walk or a derivative makes it differ from 1.
    pub fn variance(self, points: &Points, i: usize) -> f64 {
        if let Self::Differentiated(_) = self {
            return self.pair(points, i, points, i).0;
        }
        let Self::Sum(sum) = self else { return 1.0 };
        let x = points.coordinates.row(i);
        sum.combine(x, |f| match &sum.factors[f] {
            Factor { formula: dot @ Formula::Dot(_), reals, .. } => {
                dot.gain() * x.slice(s![reals.clone()]).pow2().sum()
            }
            Factor { formula: Formula::Walk, reals, .. } => x[reals.start].abs(),
            Factor {
                formula: Formula::Profile(_) | Formula::Rational(_) | Formula::Oscillator(_) | Formula::Overlap(_),
                ..
            } => 1.0,
        })
    }

    pub fn variances(self, points: &Points) -> Array1<f64> {
        (0..points.len()).map(|i| self.variance(points, i)).collect()
    }

    /// What is left of row `i`'s variance once this much is explained.
    pub fn left(self, points: &Points, i: usize, explained: f64) -> f64 {
        (self.variance(points, i) - explained.max(0.0)).max(0.0)
    }

    /// The value between row `i` of `a` and row `j` of `b` in plain f64. A stationary one also has the slope g for
    /// which its gradient in a's coordinates is g · (aᵢ − bⱼ).
    pub fn pair(self, a: &Points, i: usize, b: &Points, j: usize) -> (f64, f64) {
        match self {
            Self::Stationary(profile) => {
                let pairs = a.coordinates.row(i).into_iter().zip(b.coordinates.row(j));
                profile.at(pairs.map(|(a, b)| (a - b) * (a - b)).sum::<f64>() + a.level_gaps(i, b, j))
            }
            Self::Similarity(overlap) => (overlap.between(a.counts.row(i), b.counts.row(j)), 0.0),
            Self::Differentiated(profile) => (differentiated::between(profile, a, i, b, j)[0], 0.0),
            Self::Sum(sum) => (sum.combine(a.coordinates.row(i), |f| sum.factors[f].pair(a, i, b, j).0), 0.0),
        }
    }

    /// The gradient of [`Self::pair`]'s value in a's coordinates, in plain f64.
    pub fn gradient(self, a: &Points, i: usize, b: &Points, j: usize) -> Array1<f64> {
        if let Self::Differentiated(profile) = self {
            return differentiated::gradient(profile, a, i, b, j);
        }
        let x = a.coordinates.row(i);
        let source = b.coordinates.row(j);
        let Self::Sum(sum) = self else { return (&x - &source) * self.pair(a, i, b, j).1 };
        let pairs: Vec<_> = sum.factors.iter().map(|factor| factor.pair(a, i, b, j)).collect();
        let mut gradient = Array1::zeros(x.len());
        for (f, Factor { formula, reals, .. }) in sum.factors.iter().enumerate() {
            let terms = sum
                .cofactors(f)
                .map(|(factors, weight)| x[weight] * factors.iter().map(|&g| pairs[g].0).product::<f64>());
            let pull = pairs[f].1 * terms.sum::<f64>();
            reals.clone().for_each(|k| gradient[k] = pull * formula.direction(x[k], source[k], 1.0));
        }
        gradient
    }
}
