//! A sum of products of factors, as the generators u, Φ and v of its matrix.
//!
//! A *dynamic* factor decays with the lag: it is the first row of exp(FΔ) times a fixed vector. A *static* factor is a
//! dot product of features of the two rows. A product of factors has the Kronecker product of their states, with the
//! dynamic ones on the slow axes.

use std::ops::Range;

use super::spectrum::Harmonic;

/// The most states that the dynamic factors of one term may multiply to.
pub(super) const MOST_ORDER: usize = 36;
/// After this many of its time constants a state has been forgotten. Zero then keeps subnormal numbers out.
const FORGOTTEN: f64 = 60.0;

#[derive(Clone, Debug)]
pub(crate) enum Factor {
    /// A Matérn kernel of ν = order − ½. The rate is √(2ν)/ℓ, in the unit of the time coordinate.
    Matern { order: usize, rate: f64 },
    /// e^(−γΔ) (cos ωΔ + ratio × sin ωΔ), where an oscillator's ratio is γ/ω. A negative ω stands for the imaginary one
    /// of an overdamped oscillator.
    Oscillator { damping: f64, frequency: f64, ratio: f64 },
    /// Σ share × cos kθ, for k from `first` (0 or 1) on. This coordinate and the next, times `radius`, are the cosine and
    /// the sine of a row's phase.
    Harmonics { coordinate: usize, radius: f64, first: usize, harmonics: Vec<Harmonic> },
    /// offset + min(s, s′), where s is this coordinate. It must rise with time.
    Walk { coordinate: usize, offset: f64 },
    /// The dot product of these coordinates.
    Linear(Range<usize>),
}

impl Factor {
    /// The Matérn kernel with this many states.
    pub fn matern(order: usize, lengthscale: f64) -> Self {
        Self::Matern { order, rate: (2.0 * order as f64 - 1.0).sqrt() / lengthscale }
    }

    /// At critical damping γ/ω would be infinite, so ω is kept just off zero. That moves the quality by 5e-11.
    pub fn oscillator(period: f64, quality: f64) -> Self {
        let damping = std::f64::consts::PI / (period * quality);
        let excess = (2.0 * quality - 1.0) * (2.0 * quality + 1.0);
        let root = excess.abs().sqrt().max(1e-5);
        Self::Oscillator { damping, frequency: damping * root.copysign(excess), ratio: root.recip() }
    }

    pub(super) fn is_dynamic(&self) -> bool {
        matches!(self, Self::Matern { .. } | Self::Oscillator { .. })
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Matern { order, .. } => *order,
            Self::Oscillator { .. } => 2,
            Self::Harmonics { first, harmonics, .. } => 2 * harmonics.len() + first - 1,
            Self::Walk { .. } => 1,
            Self::Linear(coordinates) => coordinates.len(),
        }
    }

    /// The constant in v of its state `at`, and the derivative of its logarithm in the logarithm of the factor's shape:
    /// an oscillator's quality, or the lengthscale of harmonics.
    pub(super) fn loading(&self, at: usize) -> (f64, f64) {
        match *self {
            Self::Matern { .. } if at == 2 => (2.0 / 3.0, 0.0),
            Self::Oscillator { frequency, ratio, .. } if at == 1 => (ratio, -1.0 - (ratio * ratio).copysign(frequency)),
            Self::Harmonics { first, ref harmonics, .. } => {
                let Harmonic { share, derivative } = harmonics[(at + 1 - first) / 2];
                (share, derivative / share)
            }
            _ => (1.0, 0.0),
        }
    }

    /// An entry of F, and its derivative in the logarithm of the shape. The two matrices commute.
    pub(super) fn drift(&self, row: usize, column: usize) -> (f64, f64) {
        match *self {
            Self::Matern { rate, .. } => (rate * (f64::from(column == row + 1) - f64::from(column == row)), 0.0),
            Self::Oscillator { damping, .. } if row == column => (-damping, damping),
            Self::Oscillator { damping, frequency, .. } => {
                let sign = if row > column && frequency > 0.0 { -1.0 } else { 1.0 };
                (sign * frequency.abs(), sign * damping * damping / frequency)
            }
            _ => (0.0, 0.0),
        }
    }

    /// exp(FΔ), by rows.
    #[inline]
    pub(super) fn transition(&self, gap: f64, out: &mut [f64]) {
        let decay = |exponent: f64| if exponent < FORGOTTEN { (-exponent).exp() } else { 0.0 };
        match *self {
            Self::Matern { order, rate } => {
                let lag = rate * gap;
                let a = decay(lag);
                let b = a * lag;
                match order {
                    1 => out[0] = a,
                    2 => out[..4].copy_from_slice(&[a, b, 0.0, a]),
                    _ => out[..9].copy_from_slice(&[a, b, 0.5 * b * lag, 0.0, a, b, 0.0, 0.0, a]),
                }
            }
            Self::Oscillator { damping, frequency, .. } if frequency > 0.0 => {
                let (size, (sin, cos)) = (decay(damping * gap), (frequency * gap).sin_cos());
                out[..4].copy_from_slice(&[cos, sin, -sin, cos].map(|entry| size * entry));
            }
            Self::Oscillator { damping, frequency, .. } => {
                let slow = decay((damping + frequency) * gap);
                let sinh = -0.5 * slow * (2.0 * frequency * gap).exp_m1();
                out[..4].copy_from_slice(&[slow - sinh, sinh, sinh, slow - sinh]);
            }
            _ => unreachable!("a static factor has no transition"),
        }
    }

    /// Writes the features in u of a row, and returns what they are multiplied by in v.
    #[inline]
    pub(super) fn features(&self, row: &[f64], out: &mut [f64]) -> f64 {
        match *self {
            Self::Harmonics { coordinate, radius, first, .. } => {
                out[0] = 1.0;
                let turn = |[cos, sin]: [f64; 2], by: [f64; 2]| [cos * by[0] - sin * by[1], sin * by[0] + cos * by[1]];
                let once = [row[coordinate] * radius, row[coordinate + 1] * radius];
                // The odd and the even harmonics are two chains, which do not wait for each other.
                let twice = turn(once, once);
                let mut next = [once, twice];
                for pair in out[1 - first..].as_chunks_mut().0 {
                    *pair = next[0];
                    next = [next[1], turn(next[0], twice)];
                }
            }
            Self::Walk { coordinate, offset } => {
                out[0] = 1.0;
                return offset + row[coordinate].max(0.0);
            }
            Self::Linear(ref coordinates) => out.copy_from_slice(&row[coordinates.clone()]),
            _ => unreachable!("a dynamic factor has no features"),
        }
        1.0
    }
}

/// A weight times some factors.
#[derive(Clone, Debug)]
pub(super) struct Term {
    pub weight: f64,
    /// The number of the caller's term that it is, or is a part of.
    pub origin: usize,
    /// The numbers of its factors, from the slowest axis of its states to the fastest.
    pub dynamic: Vec<usize>,
    pub fixed: Vec<usize>,
    /// Its first state. It has `order` runs of `copies` states, and its transition mixes those runs.
    pub first: usize,
    pub order: usize,
    pub copies: usize,
}

impl Term {
    pub fn states(&self) -> Range<usize> {
        self.first..self.first + self.order * self.copies
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StateSpace {
    pub(super) factors: Vec<Factor>,
    pub(super) terms: Vec<Term>,
    /// The coordinate that orders the rows. With only harmonics and linear factors, any order will do.
    pub(super) time: Option<usize>,
    pub states: usize,
    /// How far an RBF factor may be from its own values, or zero if the model has none.
    pub error: f64,
}

impl StateSpace {
    /// `terms` has each term's weight and the numbers of its factors. `None` if there would be over `most` states.
    pub fn new(time: Option<usize>, factors: Vec<Factor>, terms: &[(f64, Vec<usize>)], most: usize) -> Option<Self> {
        let mut model = Self { factors, terms: Vec::new(), time, states: 0, error: 0.0 };
        for (origin, (weight, numbers)) in terms.iter().enumerate() {
            let (dynamic, fixed): (Vec<usize>, Vec<usize>) =
                numbers.iter().partition(|&&f| model.factors[f].is_dynamic());
            let size =
                |some: &[usize]| some.iter().try_fold(1usize, |size, &f| size.checked_mul(model.factors[f].size()));
            let (order, copies) = (size(&dynamic)?, size(&fixed)?);
            (order <= MOST_ORDER && copies <= (most - model.states) / order).then_some(())?;
            model.terms.push(Term { weight: *weight, origin, dynamic, fixed, first: model.states, order, copies });
            model.states += order * copies;
        }
        Some(model)
    }

    /// A sweep keeps its state once in this many rows, and later work repeats the sweep from there. A model with an RBF
    /// has many states, and takes no gradient, which would hold a state for each of a segment's rows.
    pub(super) fn segment(&self) -> usize {
        if self.error > 0.0 { 1024 } else { 128 }
    }

    /// The same terms with these weights.
    pub fn with_weights(&self, weights: impl Iterator<Item = f64>) -> Self {
        let mut model = self.clone();
        model.terms.iter_mut().zip(weights).for_each(|(term, weight)| term.weight = weight);
        model
    }

    /// The model of only some of its terms.
    pub fn part(&self, keeps: impl Fn(usize) -> bool) -> Self {
        let kept = self.terms.iter().filter(|term| keeps(term.origin));
        let terms = Vec::from_iter(kept.map(|term| (term.weight, [&term.dynamic[..], &term.fixed].concat())));
        Self::new(self.time, self.factors.clone(), &terms, self.states).expect("no more states than the whole")
    }

    /// Each of a term's factors: its number, and the distance between states that differ by one along its axis.
    pub(super) fn axes<'a>(&'a self, term: &'a Term) -> impl Iterator<Item = (usize, usize)> + 'a {
        term.dynamic.iter().chain(&term.fixed).scan(term.states().len(), |stride, &f| {
            *stride /= self.factors[f].size();
            Some((f, *stride))
        })
    }

    /// The constant in v of each state.
    pub(super) fn loadings(&self) -> Vec<f64> {
        let mut all = vec![0.0; self.states];
        for term in &self.terms {
            let of_term = &mut all[term.states()];
            of_term.fill(term.weight);
            for (f, stride) in self.axes(term) {
                let factor = &self.factors[f];
                for (run, at) in of_term.chunks_mut(stride).zip((0..factor.size()).cycle()) {
                    run.iter_mut().for_each(|loading| *loading *= factor.loading(at).0);
                }
            }
        }
        all
    }
}
