//! A kernel bound to some inputs: its hyperparameters in one list, its coordinates, and its covariance of those.
//!
//! Coordinates come in this order, which model files rely on: each leaf's, those that only the trend or derivatives need, two
//! constants for each `rq` and `sho`, a weight for each term of a [`Sum`], level codes, and their gaps.

mod leaves;
mod outputs;
mod split;

use std::ops::Range;

use super::maps::{Globe, Identity, InputMap};
use super::tasks::SHRINKAGE;
use super::{
    Angle, Covariance, Factor, Family, Formula, Input, Inputs, Leaf, Nature, Node, Profile, Setting, Sum, TaskVectors,
    Trend, Warping,
};
use crate::error::{Result, require};

pub(super) const MOST_LEAVES: usize = 16;
const MOST_TERMS: usize = 32;
/// One tile of a sum's gradients still fits a shader invocation's loop budget.
const MOST_COORDINATES: usize = 3000;

/// What a hyperparameter is, with the first input that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// A lengthscale in its input's unit, in km, or between levels.
    Length(usize),
    Chord(usize),
    Gap(usize),
    /// The lengthscale of a periodic leaf.
    Width,
    /// In degrees, of either sign.
    Angle,
    Period(usize),
    Shape,
    Quality,
    Variance,
    /// The lengthscale of a warped input, and that of the direction with this number. Neither has a unit.
    Warped(usize),
    Direction(usize),
    /// The factor of the rise of an input's warp in this segment.
    Rise(usize, usize),
    /// An input's weight in this direction, of either sign.
    Loading(usize, usize),
    /// A task's entry in this column of a `coregion` leaf's W, of either sign, and its entry of κ.
    Weight(usize, usize),
    Diagonal(usize),
    /// This level of fidelity's multiple of the one below, of either sign.
    Multiple(usize),
    /// This output's noise variance, which belongs to no leaf.
    Noise(usize),
}

impl Role {
    /// Whether it may be negative. A derivative is then in the value itself, and not in its logarithm.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Angle | Self::Loading(..) | Self::Weight(..) | Self::Multiple(_))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Hyperparameter {
    pub leaf: usize,
    pub role: Role,
    pub setting: Setting,
}

/// What a feature is divided by to give a coordinate.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scale {
    /// The feature is centred, and divided by the hyperparameter with this index.
    Learned(usize),
    /// The feature is divided by this, and is not centred.
    Norm(f64),
    /// The feature is centred, and divided by so large a number that it adds nothing to a distance. Only the trend
    /// reads it.
    Faint(f64),
    /// The feature less this start is divided by this size.
    Since(f64, f64),
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub family: Family,
    /// The numbers of its hyperparameters. Lengthscales come first, and then an angle, a period, a shape or a quality, and its variance.
    pub all: Range<usize>,
    pub lengthscales: Range<usize>,
    /// Under an angle, the numbers of the lengthscales along it and across it.
    pub axes: Option<[usize; 2]>,
    pub factor: usize,
    /// The mean of k(x, x) over the rows, at a variance of 1.
    pub norm: f64,
    /// Those of a `coregion` or a `fidelity` leaf, whose mean squared length multiplies `norm`.
    pub vectors: Option<TaskVectors>,
    pub reals: Range<usize>,
    levels: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct Structure {
    pub node: Node,
    pub inputs: Inputs,
    /// Whether it is one stationary or fingerprint leaf on all inputs. Its hyperparameters are then a lengthscale
    /// for each and any angle, and its variance is the model's signal variance.
    pub is_simple: bool,
    pub hyperparameters: Vec<Hyperparameter>,
    /// One for each leaf.
    pub parts: Vec<Part>,
    /// The leaves of each product that it multiplies out to.
    pub terms: Vec<Vec<usize>>,
    /// Each map, and the numbers of its features. The identity is first, and any globe is second.
    pub maps: Vec<(Box<dyn InputMap>, Range<usize>)>,
    /// Each real coordinate's feature and scale.
    pub coordinates: Vec<(usize, Scale)>,
    /// For each level code, its inputs (one, unless they are one-hot) and the number of its lengthscale.
    pub levels: Vec<(Input, usize)>,
    /// The real inputs that are also counts.
    pub counted: Vec<usize>,
    /// The coordinates that the trend is a polynomial in.
    pub trended: Vec<usize>,
    /// How many of the last of those say which output a row is of.
    pub indicators: usize,
    pub covariance: Covariance,
    /// The last warp's inputs, and its features, of which the last are its directions.
    warp: Option<(Vec<usize>, Range<usize>)>,
    /// The last rotation's inputs, angle and features.
    rotation: Option<([usize; 2], Setting, Range<usize>)>,
}

impl Structure {
    pub fn new(node: Node, inputs: Inputs) -> Result<Self> {
        let leaves = node.leaves();
        require!(leaves.len() <= MOST_LEAVES, "the kernel has {} leaves; use at most {MOST_LEAVES}", leaves.len());
        let terms = node.terms(&mut 0);
        require!(
            terms.len() <= MOST_TERMS,
            "the kernel multiplies out to {} products; use at most {MOST_TERMS}",
            terms.len()
        );
        let columns = leaves.iter().map(|leaf| inputs.of(leaf)).collect::<Result<Vec<_>>>()?;
        let is_simple = match leaves[..] {
            [Leaf { family: Family::Stationary(_), warping: Warping::None, .. }] => {
                columns[0].iter().flat_map(|column| column.places.clone()).eq(0..inputs.len())
            }
            [Leaf { family: Family::Similarity(_), columns, .. }] => columns.is_empty(),
            _ => false,
        };
        let mut structure = Self {
            node: node.clone(),
            inputs: inputs.clone(),
            is_simple,
            hyperparameters: Vec::new(),
            parts: Vec::new(),
            terms,
            maps: Vec::new(),
            coordinates: Vec::new(),
            levels: Vec::new(),
            counted: Vec::new(),
            trended: Vec::new(),
            indicators: 0,
            covariance: Covariance::Stationary(Profile::Rbf),
            warp: None,
            rotation: None,
        };
        structure.add_map(Identity, inputs.len());
        inputs.sphere.map(|both| structure.add_map(Globe(both), 3));
        leaves.iter().zip(&columns).try_for_each(|(leaf, columns)| structure.add_leaf(leaf, columns))?;
        let mut periods = structure.hyperparameters.iter().filter(|of| matches!(of.role, Role::Period(_)));
        require!(
            !node.has_warp() || periods.all(|of| of.setting.fixed().is_some()),
            "a kernel with a warp cannot search for a period; give each one, as in periodic(t, period=1y)"
        );
        structure.add_noises();
        structure.add_trend()?;
        structure.add_indicators();
        let differentiated = structure.differentiate()?;
        structure.covariance = differentiated.map_or_else(|| structure.join_factors(), Ok)?;
        Ok(structure)
    }

    fn add(&mut self, role: Role) -> usize {
        self.hyperparameters.push(Hyperparameter { leaf: self.parts.len(), role, setting: Setting::Free });
        self.hyperparameters.len() - 1
    }

    /// Returns the numbers of its features.
    fn add_map(&mut self, map: impl InputMap + 'static, count: usize) -> Range<usize> {
        let features = self.features()..self.features() + count;
        self.maps.push((Box::new(map), features.clone()));
        features
    }

    pub fn features(&self) -> usize {
        self.maps.last().map_or(0, |(_, features)| features.end)
    }

    /// The features that stand for an input in a distance or a trend.
    fn features_of(&self, k: usize) -> Range<usize> {
        let globe = self.inputs.len();
        match self.inputs.sphere {
            Some([longitude, _]) if k == longitude => globe..globe + 2,
            Some([_, latitude]) if k == latitude => globe + 2..globe + 3,
            _ => k..k + 1,
        }
    }

    /// The map that a feature comes from.
    pub fn map_of(&self, feature: usize) -> &dyn InputMap {
        &*self.maps[self.maps.partition_point(|(_, features)| features.end <= feature)].0
    }

    /// If the kernel is a decaying function of differences in at most three features: for each of those, the
    /// coordinates that read it, with the numbers of their lengthscales. A term may also have one leaf of tasks.
    pub fn few_axes(&self) -> Option<Vec<Vec<(usize, usize)>>> {
        let decays = |term: &Vec<usize>| {
            let (of_tasks, others): (Vec<&Part>, Vec<&Part>) =
                term.iter().map(|&leaf| &self.parts[leaf]).partition(|part| part.vectors.is_some());
            let is_decaying = |part: &&Part| matches!(part.family, Family::Stationary(_) | Family::Rational);
            of_tasks.len() <= 1 && !others.is_empty() && others.iter().all(is_decaying)
        };
        let decays = self.terms.iter().all(decays) && !self.has_derivatives();
        let mut axes: Vec<Vec<(usize, usize)>> = Vec::new();
        for (k, &(feature, scale)) in self.coordinates.iter().enumerate() {
            let Scale::Learned(lengthscale) = scale else { continue };
            match axes.iter().position(|axis| self.coordinates[axis[0].0].0 == feature) {
                Some(at) => axes[at].push((k, lengthscale)),
                None if axes.len() == 3 || self.map_of(feature).wraps() => return None,
                None => axes.push(vec![(k, lengthscale)]),
            }
        }
        (decays && self.warp.is_none() && self.levels.is_empty() && !axes.is_empty()).then_some(axes)
    }

    /// The inputs that a trend may slope along.
    pub fn numbers(&self) -> Vec<usize> {
        let is_number = |column: &&Input| !column.nature.is_category() && column.nature != Nature::Indicator;
        let columns = self.inputs.columns.iter().filter(is_number).filter(|_| !self.holds_counts());
        columns
            .map(|column| column.places.start)
            .filter(|&k| !self.counted.contains(&k) && !self.inputs.is_task(k))
            .collect()
    }

    /// The inputs that a linear or quadratic trend slopes along.
    pub fn sloped(&self) -> Result<Vec<usize>> {
        if self.inputs.trend_columns.is_empty() || self.holds_counts() {
            return Ok(self.numbers());
        }
        self.inputs.of_trend()
    }

    /// For each input that starts a column, whether the kernel or the trend reads that column.
    pub fn used_inputs(&self) -> Vec<bool> {
        let inputs = &self.inputs;
        let has_slopes = matches!(inputs.trend, Some(Trend::Linear | Trend::Quadratic));
        let sloped = self.sloped().unwrap_or_default().into_iter().filter(|_| has_slopes).map(|k| inputs.owner(k));
        let read = self.node.leaves().into_iter().flat_map(|leaf| inputs.of(leaf).unwrap_or_default());
        let mut used = vec![false; inputs.len()];
        read.chain(sloped).for_each(|column| used[column.places.start] = true);
        inputs.tasks.iter().for_each(|tasks| used[tasks.places.start] = true);
        used
    }

    fn add_trend(&mut self) -> Result<()> {
        let Some(trend @ (Trend::Linear | Trend::Quadratic)) = self.inputs.trend else {
            require!(
                self.inputs.trend_columns.is_empty(),
                "columns were chosen for a trend that has no slopes; choose the linear or the quadratic one"
            );
            return Ok(());
        };
        require!(
            trend == Trend::Linear || self.inputs.outputs.is_none(),
            "correlated targets and fidelities take a constant or a linear trend; choose one of those"
        );
        let numbers = self.sloped()?;
        require!(
            !numbers.is_empty(),
            "a {trend} trend needs an input that is no category or fingerprint; choose the constant trend"
        );
        for k in numbers {
            for feature in self.features_of(k) {
                let at = self.coordinates.iter().position(|read| read.0 == feature).unwrap_or(self.coordinates.len());
                if at == self.coordinates.len() {
                    self.coordinates.push((feature, Scale::Faint(self.inputs.sizes[k] * f64::from(1 << 30))));
                }
                self.trended.push(at);
            }
        }
        Ok(())
    }

    /// Gives each leaf its factor. RBFs that stand side by side in a product share one.
    fn join_factors(&mut self) -> Result<Covariance> {
        let shapes =
            self.parts.iter().filter(|part| matches!(part.family, Family::Rational | Family::Oscillator)).count();
        let weights = self.coordinates.len() + 2 * shapes;
        let codes = weights + self.terms.len();
        let mut shapes = (self.coordinates.len()..).step_by(2);
        let mut take_shape = || shapes.next().expect("an open range");
        let mut factors: Vec<Factor> = Vec::new();
        for (leaf, part) in self.parts.iter_mut().enumerate() {
            let formula = match part.family {
                Family::Stationary(profile) => Formula::Profile(profile),
                Family::Periodic | Family::Categorical => Formula::Profile(Profile::Rbf),
                Family::Similarity(overlap) => Formula::Overlap(overlap),
                Family::Linear => Formula::Dot(0),
                Family::Coregion | Family::Fidelity => Formula::Dot(2 * SHRINKAGE),
                Family::Walk => Formula::Walk,
                Family::Rational => Formula::Rational(take_shape()),
                Family::Oscillator => Formula::Oscillator(take_shape()),
            };
            let factor = Factor {
                formula,
                reals: part.reals.clone(),
                codes: codes + part.levels.start..codes + part.levels.end,
            };
            let goes_with_last = || self.terms.iter().all(|term| term.contains(&leaf) == term.contains(&(leaf - 1)));
            match factors.last_mut() {
                Some(last) if [last.formula, formula] == [Formula::Profile(Profile::Rbf); 2] && goes_with_last() => {
                    last.reals.end = factor.reals.end;
                    last.codes.end = factor.codes.end;
                }
                _ => factors.push(factor),
            }
            part.factor = factors.len() - 1;
        }
        match factors[..] {
            [Factor { formula: Formula::Profile(profile), .. }] => return Ok(Covariance::Stationary(profile)),
            [Factor { formula: Formula::Overlap(overlap), .. }] if self.is_simple => {
                return Ok(Covariance::Similarity(overlap));
            }
            _ => {}
        }
        require!(
            codes + 2 * self.levels.len() <= MOST_COORDINATES,
            "the kernel's leaves read {} inputs in all, and a sum or product may read about {MOST_COORDINATES}; name fewer columns",
            self.coordinates.len() + self.levels.len()
        );
        let factors_of = |term: &Vec<usize>| {
            let mut of_term: Vec<usize> = term.iter().map(|&leaf| self.parts[leaf].factor).collect();
            of_term.dedup();
            of_term
        };
        let terms = self.terms.iter().map(factors_of).zip(weights..).collect();
        Ok(Covariance::sum(Sum { factors, terms, width: codes + 2 * self.levels.len(), levels: self.levels.len() }))
    }

    /// Whether the model holds all its inputs as counts.
    pub fn holds_counts(&self) -> bool {
        self.is_simple && matches!(self.parts[0].family, Family::Similarity(_))
    }

    /// Whether formats 1 and 2 can hold it, and each input has one coordinate.
    pub fn is_plain(&self) -> bool {
        self.is_simple && self.maps.len() == 1 && self.inputs.trend.is_none() && !self.shares_lengthscale()
    }

    /// Whether it has a leaf or a clock that came with format 7.
    pub fn is_temporal(&self) -> bool {
        let is_new = |leaf: &&Leaf| leaf.is_monthly || matches!(leaf.family, Family::Oscillator | Family::Walk);
        self.node.leaves().iter().any(is_new) || self.inputs.time_zone.is_some()
    }

    /// Whether it has an angle or a trend on chosen columns, which came with format 8.
    pub fn needs_format_8(&self) -> bool {
        self.node.has_angle() || !self.inputs.trend_columns.is_empty()
    }

    pub fn shares_lengthscale(&self) -> bool {
        self.node.leaves().iter().any(|leaf| leaf.shares_lengthscale)
    }

    /// The number of coordinates.
    pub fn width(&self) -> usize {
        if let Covariance::Sum(sum) = self.covariance {
            sum.width
        } else {
            self.coordinates.len() + 2 * self.levels.len()
        }
    }

    /// Each term's mean variance over the training rows. The kernel must not be simple.
    pub fn weights(&self, values: &[f64]) -> Vec<f64> {
        let variance = |&leaf: &usize| {
            let Part { all, norm, vectors, .. } = &self.parts[leaf];
            values[all.end - 1] * norm * vectors.as_ref().map_or(1.0, |vectors| vectors.mean_variance(values))
        };
        self.terms.iter().map(|term| term.iter().map(variance).product()).collect()
    }

    /// The user's setting of the signal variance. Unless the kernel is simple, that is derived from the leaves and is
    /// not learned.
    pub fn signal_variance(&self) -> Setting {
        if self.is_simple { self.node.leaves()[0].variance.clone() } else { Setting::at(1.0) }
    }

    /// The model's signal variance, unless that is a hyperparameter of its own.
    pub fn total(&self, values: &[f64]) -> Option<f64> {
        (!self.is_simple).then(|| self.weights(values).iter().sum())
    }

    /// The terms of each summand.
    pub fn summands(&self) -> Vec<Range<usize>> {
        let mut next = 0;
        let of = |summand: &Node| {
            let count = summand.terms(&mut 0).len();
            next += count;
            next - count..next
        };
        self.node.summands().iter().map(of).collect()
    }

    /// The expression, with every hyperparameter fixed.
    pub fn fixed_at(&self, values: &[f64], signal_variance: f64) -> Node {
        let mut node = self.node.bare();
        let mut leaves = node.leaves_mut();
        leaves[0].variance = Setting::at(signal_variance);
        for (of, &number) in self.hyperparameters.iter().zip(values) {
            let (leaf, value) = (&mut leaves[of.leaf], Setting::at(number));
            match of.role {
                Role::Length(_)
                | Role::Chord(_)
                | Role::Gap(_)
                | Role::Width
                | Role::Warped(_)
                | Role::Direction(_) => leaf.lengthscales.push(value),
                Role::Rise(..) => leaf.rises.push(number),
                Role::Loading(..) => leaf.loadings.push(number),
                Role::Weight(..) => leaf.weights.push(number),
                Role::Diagonal(_) => leaf.diagonal.push(number),
                Role::Multiple(_) => leaf.multiples.push(number),
                Role::Noise(_) => {}
                Role::Angle => leaf.angle = Angle::Own(value),
                Role::Period(_) => leaf.period = value,
                Role::Shape => leaf.shape = value,
                Role::Quality => leaf.quality = value,
                Role::Variance => leaf.variance = value,
            }
        }
        node
    }
}
