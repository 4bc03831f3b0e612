//! A kernel's structure as a state-space model on its embedded points, and a gradient as one in its hyperparameters.

use std::f64::consts::TAU;
use std::fmt;

use ndarray::ArrayRef2;

use super::modes::modes;
use super::{Factor, Filter, Gradient, Sequence, StateSpace, spectrum};
use crate::kernel::{Embedding, Family, Profile, Role, Structure};
use crate::points::Points;

/// A row costs the square of this in work, and a sixty-fourth of that in memory.
pub(crate) const MOST_STATES: usize = 512;

const RBF: Family = Family::Stationary(Profile::Rbf);

/// Why a kernel has no state-space form. It prints as the end of a sentence about the solver.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Obstacle {
    Family(Family),
    SeveralInputs,
    TooManyStates,
    EarlyRows,
    TooLittleNoise,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Family(family) => {
                write!(f, "takes Matérn, rbf, periodic, sho, walk and linear leaves, and not {}", family.name())
            }
            Self::TooLittleNoise => f.write_str(
                "only approximates an rbf, and here not well enough: a likelihood needs it exact, and a fit more noise",
            ),
            Self::SeveralInputs => {
                f.write_str("needs all Matérn, rbf, sho and walk leaves to be on one number or date")
            }
            Self::TooManyStates => write!(f, "takes {MOST_STATES} states, and these seasons or products need more"),
            Self::EarlyRows => f.write_str("takes no rows from before the start of a walk"),
        }
    }
}

/// Whether a leaf depends on the order of the rows.
fn is_ordered(family: Family) -> bool {
    matches!(family, Family::Stationary(_) | Family::Oscillator | Family::Walk)
}

/// The input that the first ordered leaf reads.
pub(crate) fn time_input(structure: &Structure) -> Option<usize> {
    let part = structure.parts.iter().find(|part| is_ordered(part.family))?;
    structure.coordinates.get(part.reals.start).map(|coordinate| coordinate.0)
}

/// What keeps this structure from a state-space form, whatever its values and its rows.
fn obstacle(structure: &Structure, takes_rbf: bool) -> Option<Obstacle> {
    let has_form = |family: Family| match family {
        Family::Stationary(_) | Family::Periodic | Family::Oscillator | Family::Walk | Family::Linear => true,
        Family::Similarity(_) | Family::Rational | Family::Categorical | Family::Coregion | Family::Fidelity => false,
    };
    if let Some(part) = structure.parts.iter().find(|part| !has_form(part.family)) {
        return Some(Obstacle::Family(part.family));
    }
    let ordered = Vec::from_iter(structure.parts.iter().filter(|part| is_ordered(part.family)));
    let input = |at: usize| structure.coordinates[ordered[at].reals.start].0;
    let is_one = structure.levels.is_empty()
        && structure.inputs.tasks.is_empty()
        && !structure.node.has_warp()
        && (0..ordered.len()).all(|at| ordered[at].reals.len() == 1 && input(at) == input(0))
        && (ordered.is_empty() || input(0) < structure.inputs.len());
    let has_rbf = structure.node.has(RBF) && !takes_rbf;
    (!is_one).then_some(Obstacle::SeveralInputs).or(has_rbf.then_some(Obstacle::TooLittleNoise))
}

/// Whether it has an exact state-space form, unless its seasons are very sharp.
pub(crate) fn has_state_space(structure: &Structure) -> bool {
    obstacle(structure, false).is_none()
}

/// A leaf's lengthscale or period, in units of the coordinate that orders the rows.
fn scale_of(embedding: &Embedding, leaf: usize, time: Option<usize>) -> f64 {
    let structure = &*embedding.structure;
    let divisor = |coordinate: usize| embedding.divisor(structure.coordinates[coordinate].1);
    divisor(structure.parts[leaf].reals.start) / time.map_or(1.0, divisor)
}

/// A leaf as one factor, if it is one. A season loses the harmonics that have under this `error` of its variance.
fn factor_of(embedding: &Embedding, leaf: usize, time: Option<usize>, error: f64) -> Option<Factor> {
    let part = &embedding.structure.parts[leaf];
    let (coordinate, scale) = (part.reals.start, || scale_of(embedding, leaf, time));
    Some(match part.family {
        Family::Stationary(profile) => Factor::matern(profile.freedom()?.div_ceil(2), scale()),
        Family::Oscillator => Factor::oscillator(scale(), embedding.values[part.all.start + 1]),
        Family::Periodic => {
            let radius = scale_of(embedding, leaf, None);
            let mut harmonics = spectrum(radius);
            harmonics.retain(|harmonic| harmonic.share > error);
            Factor::Harmonics { coordinate, radius, first: 0, harmonics }
        }
        Family::Walk => Factor::Walk { coordinate, offset: 0.0 },
        Family::Linear => Factor::Linear(part.reals.clone()),
        Family::Similarity(_) | Family::Rational | Family::Categorical | Family::Coregion | Family::Fidelity => {
            return None;
        }
    })
}

impl StateSpace {
    /// The sum of these products of leaves, which all read one input, if it has a form. Each has the weight 1, and seasons
    /// lose the harmonics that have under this `error` of their variance.
    pub fn of_products(embedding: &Embedding, products: &[Vec<usize>], error: f64) -> Option<Self> {
        let leaves = products.concat();
        let mut parts = leaves.iter().map(|&leaf| &embedding.structure.parts[leaf]);
        let time = parts.find(|part| is_ordered(part.family)).map(|part| part.reals.start);
        let factors = leaves.iter().map(|&leaf| factor_of(embedding, leaf, time, error)).collect::<Option<_>>()?;
        let mut numbers = 0..;
        let terms = Vec::from_iter(products.iter().map(|leaves| (1.0, numbers.by_ref().take(leaves.len()).collect())));
        Self::new(time, factors, &terms, MOST_STATES)
    }

    /// The covariance of this embedding's points. Its factors are the kernel's leaves, and its terms the structure's.
    pub fn of(embedding: &Embedding) -> Result<Self, Obstacle> {
        Self::within(embedding, 0.0)
    }

    /// The model of these points under this noise. An RBF is approximated: an error of ε in each entry moves the matrix
    /// by at most nε, which is kept to a hundredth of the noise.
    pub fn of_rows(embedding: &Embedding, points: &Points, noise: &[f64]) -> Result<Self, Obstacle> {
        let error = 0.01 / noise.iter().map(|noise| noise.recip()).sum::<f64>();
        let model = Self::within(embedding, if embedding.structure.node.has(RBF) { error.min(1e-7) } else { 0.0 })?;
        model.suits(points).map(|()| model)
    }

    /// [`Self::of`], in which each term with an RBF is a sum of several, to within this error.
    fn within(embedding: &Embedding, error: f64) -> Result<Self, Obstacle> {
        let (structure, values) = (&*embedding.structure, &embedding.values);
        let modes = modes(error).unwrap_or_default();
        obstacle(structure, !modes.is_empty()).map_or(Ok(()), Err)?;
        let time = structure.parts.iter().find(|part| is_ordered(part.family)).map(|part| part.reals.start);
        let mut factors = Vec::new();
        // Each leaf is a sum of factors, as their weights and their numbers.
        let mut leaves: Vec<Vec<(f64, usize)>> = Vec::new();
        for leaf in 0..structure.parts.len() {
            let scale = || scale_of(embedding, leaf, time);
            let wave = |&[damping, frequency, cos, sin]: &[f64; 4]| {
                (
                    cos,
                    Factor::Oscillator { damping: damping / scale(), frequency: frequency / scale(), ratio: sin / cos },
                )
            };
            let sum: Vec<_> = match factor_of(embedding, leaf, time, error) {
                Some(factor) => vec![(1.0, factor)],
                None => modes.iter().map(wave).collect(),
            };
            leaves.push(sum.iter().map(|pair| pair.0).zip(factors.len()..).collect());
            factors.extend(sum.into_iter().map(|pair| pair.1));
        }
        let weights = if structure.is_simple { vec![1.0] } else { structure.weights(values) };
        let total: f64 = weights.iter().sum();
        let (mut terms, mut origins) = (Vec::new(), Vec::new());
        for (origin, (weight, of_term)) in weights.iter().zip(&structure.terms).enumerate() {
            let mut products = vec![(weight / total, Vec::new())];
            for sum in of_term.iter().map(|&leaf| &leaves[leaf]) {
                let times = |(weight, so_far): (f64, Vec<usize>)| {
                    sum.iter().map(move |&(by, f)| (weight * by, [&so_far[..], &[f]].concat()))
                };
                products = products.into_iter().flat_map(times).take(MOST_STATES + 1).collect();
            }
            origins.resize(origins.len() + products.len(), origin);
            terms.extend(products);
        }
        let mut model = Self::new(time, factors, &terms, MOST_STATES).ok_or(Obstacle::TooManyStates)?;
        model.terms.iter_mut().zip(origins).for_each(|(term, origin)| term.origin = origin);
        Ok(Self { error, ..model })
    }

    /// This model plus the dot product of some further coordinates.
    pub fn plus_linear(&self, coordinates: std::ops::Range<usize>) -> Self {
        let terms = self.terms.iter().map(|term| (term.weight, [&term.dynamic[..], &term.fixed].concat()));
        let terms = Vec::from_iter(terms.chain([(1.0, vec![self.factors.len()])]));
        let factors = [&self.factors[..], &[Factor::Linear(coordinates)]].concat();
        Self::new(self.time, factors, &terms, usize::MAX).expect("no limit on the states")
    }

    /// Whether it is the covariance of these points with each other.
    pub fn suits(&self, points: &Points) -> Result<(), Obstacle> {
        let is_early = |factor: &Factor| match *factor {
            Factor::Walk { coordinate, .. } => points.coordinates.column(coordinate).iter().any(|&since| since < 0.0),
            _ => false,
        };
        if self.factors.iter().any(is_early) { Err(Obstacle::EarlyRows) } else { Ok(()) }
    }
}

impl Sequence {
    pub fn of(embedding: &Embedding, points: Points) -> Result<Self, Obstacle> {
        let model = StateSpace::of(embedding)?;
        model.suits(&points).map(|()| Self::new(model, points.coordinates))
    }
}

impl Filter {
    /// [`Filter::gradient`] in the logarithm of each hyperparameter of this embedding and then of the signal variance,
    /// and in each row's λ. `x` has the rows' inputs. A period that `is_wanted` denies gets zero.
    pub fn gradient_in(
        &self,
        (embedding, x): (&Embedding, &ArrayRef2<f64>),
        alphas: &ArrayRef2<f64>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> (Vec<f64>, Vec<f64>) {
        let structure = &*embedding.structure;
        let all = || structure.hyperparameters.iter().enumerate();
        let is_season = |leaf: usize| structure.parts[leaf].family == Family::Periodic;
        let periods =
            all().filter(|(at, of)| matches!(of.role, Role::Period(_)) && is_season(of.leaf) && is_wanted(*at));
        let phased = Vec::from_iter(periods.map(|(_, of)| of.leaf));
        let Gradient { weights, scales, shapes, phases, noise } = self.gradient(alphas, &phased);
        let of = |(at, of): (usize, &crate::kernel::Hyperparameter)| match of.role {
            Role::Period(k) if is_season(of.leaf) => phased.binary_search(&of.leaf).map_or(0.0, |place| {
                let turns = |&time: &f64| (time - embedding.centre[k]) / embedding.values[at];
                let times = x.column(k).mapv(|time| structure.inputs.wall_clock(k, time));
                -TAU * times.iter().map(turns).zip(&phases[place]).map(|(turns, of)| turns * of).sum::<f64>()
            }),
            Role::Variance => {
                structure.terms.iter().zip(&weights).filter(|pair| pair.0.contains(&of.leaf)).map(|pair| pair.1).sum()
            }
            Role::Width | Role::Quality => shapes[of.leaf],
            _ => scales[of.leaf],
        };
        (all().map(of).chain([weights.iter().sum()]).collect(), noise)
    }
}
