//! A kernel bound to some inputs: its hyperparameters in one list, its coordinates, and its covariance of those.
//!
//! Coordinates come in this order, which model files rely on: each leaf's, those that only the trend needs, two
//! constants for each `rq`, a weight for each term of a [`Sum`], level codes, and their gaps.

use std::ops::Range;

use super::maps::{Circle, Globe, Identity, InputMap};
use super::warp::InputWarp;
use super::{
    Covariance, Factor, Family, Formula, Input, Inputs, Leaf, Nature, Node, Profile, Setting, Sum, Trend, Warping,
};
use crate::error::{Result, invalid, require};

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
    Period(usize),
    Shape,
    Variance,
    /// The lengthscale of a warped input, and that of the direction with this number. Neither has a unit.
    Warped(usize),
    Direction(usize),
    /// The factor of the rise of an input's warp in this segment.
    Rise(usize, usize),
    /// An input's weight in this direction, of either sign.
    Loading(usize, usize),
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
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub family: Family,
    /// The numbers of its hyperparameters. Lengthscales come first, and then a period or a shape, and its variance.
    pub all: Range<usize>,
    pub lengthscales: Range<usize>,
    pub factor: usize,
    /// The mean of k(x, x) over the rows, at a variance of 1.
    pub norm: f64,
    reals: Range<usize>,
    levels: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct Structure {
    pub node: Node,
    pub inputs: Inputs,
    /// Whether it is one stationary or fingerprint leaf on all inputs. Its hyperparameters are then a lengthscale
    /// for each, and its variance is the model's signal variance.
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
    pub covariance: Covariance,
    /// The last warp's inputs, and its features, of which the last are its directions.
    warp: Option<(Vec<usize>, Range<usize>)>,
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
            covariance: Covariance::Stationary(Profile::Rbf),
            warp: None,
        };
        structure.add_map(Identity, inputs.len());
        inputs.sphere.map(|both| structure.add_map(Globe(both), 3));
        leaves.iter().zip(&columns).try_for_each(|(leaf, columns)| structure.add_leaf(leaf, columns))?;
        let mut periods = structure.hyperparameters.iter().filter(|of| matches!(of.role, Role::Period(_)));
        require!(
            !node.has_warp() || periods.all(|of| of.setting.fixed().is_some()),
            "a kernel with a warp cannot search for a period; give each one, as in periodic(t, period=1y)"
        );
        structure.add_trend()?;
        structure.covariance = structure.join_factors()?;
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
    /// coordinates that read it, with the numbers of their lengthscales.
    pub fn few_axes(&self) -> Option<Vec<Vec<(usize, usize)>>> {
        let decays = self.parts.iter().all(|part| matches!(part.family, Family::Stationary(_) | Family::Rational));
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

    fn add_leaf(&mut self, leaf: &Leaf, columns: &[&Input]) -> Result<()> {
        check_leaf(leaf, columns, &self.inputs)?;
        let [first, reals, levels] = [self.hyperparameters.len(), self.coordinates.len(), self.levels.len()];
        let places = || columns.iter().flat_map(|column| column.places.clone());
        let mut norm = 1.0;
        let mut own_warp = None;
        match leaf.family {
            Family::Stationary(_) if leaf.warping != Warping::None => own_warp = self.add_warped(leaf, columns)?,
            Family::Stationary(_) | Family::Rational | Family::Categorical => {
                columns.iter().for_each(|column| self.add_distance(column, leaf.family == Family::Categorical));
            }
            Family::Periodic => {
                let width = self.add(Role::Width);
                let features = self.add_map(Circle { input: columns[0].places.start, period: width + 1 }, 2);
                self.coordinates.extend(features.map(|feature| (feature, Scale::Learned(width))));
            }
            Family::Linear => {
                norm = places().map(|k| self.inputs.sizes[k].powi(2)).sum();
                for k in places() {
                    self.coordinates.extend(self.features_of(k).map(|feature| (feature, Scale::Norm(norm.sqrt()))));
                }
            }
            Family::Similarity(_) if self.is_simple => {}
            Family::Similarity(_) => {
                require!(
                    self.counted.is_empty() || places().eq(self.counted.iter().copied()),
                    "a kernel takes one fingerprint; give all its tanimoto and minmax leaves the same columns"
                );
                self.counted = places().collect();
            }
        }
        let lengthscales = first..self.hyperparameters.len();
        let settings = lengthscale_settings(leaf, columns, lengthscales.len())?;
        self.hyperparameters[first..].iter_mut().zip(settings).for_each(|(of, setting)| of.setting = setting);
        own_warp.map_or(Ok(()), |warp| self.add_warp(leaf, warp))?;
        let others = [
            (leaf.family == Family::Periodic).then(|| (Role::Period(columns[0].places.start), &leaf.period)),
            (leaf.family == Family::Rational).then_some((Role::Shape, &leaf.shape)),
            (!self.is_simple).then_some((Role::Variance, &leaf.variance)),
        ];
        for (role, setting) in others.into_iter().flatten() {
            let at = self.add(role);
            self.hyperparameters[at].setting = setting.clone();
        }
        self.parts.push(Part {
            family: leaf.family,
            all: first..self.hyperparameters.len(),
            lengthscales,
            factor: 0,
            norm,
            reals: reals..self.coordinates.len(),
            levels: levels..self.levels.len(),
        });
        Ok(())
    }

    /// Adds the lengthscales and the coordinates of a leaf with a warp, and returns that warp if it is a new one.
    fn add_warped(&mut self, leaf: &Leaf, columns: &[&Input]) -> Result<Option<InputWarp>> {
        require!(self.inputs.knots.len() == self.inputs.len(), "the kernel has a warp, and the inputs have no knots");
        let numbers = Vec::from_iter(columns.iter().copied().filter(|column| InputWarp::takes(&self.inputs, column)));
        let inputs = Vec::from_iter(numbers.iter().map(|column| column.places.start));
        let directions = InputWarp::directions_of(inputs.len(), leaf.directions);
        if leaf.warping == Warping::Own {
            self.warp = Some((inputs.clone(), self.features()..self.features() + inputs.len() + directions));
        }
        let shared = self.warp.as_ref().filter(|warp| warp.0 == inputs).map(|warp| warp.1.clone());
        let mut features = shared.ok_or_else(|| {
            invalid!("warp=shared needs an earlier leaf with a warp of the same numbers; write warp=auto in its place")
        })?;
        let mut add = |structure: &mut Self, role| {
            let lengthscale = structure.add(role);
            structure.coordinates.extend(features.next().map(|feature| (feature, Scale::Learned(lengthscale))));
        };
        for column in columns {
            match inputs.contains(&column.places.start) {
                true => add(self, Role::Warped(column.places.start)),
                false => self.add_distance(column, column.nature.is_category()),
            }
        }
        let count = self.warp.as_ref().map_or(0, |warp| warp.1.len()) - inputs.len();
        (0..count).for_each(|direction| add(self, Role::Direction(direction)));
        let is_new = leaf.warping == Warping::Own && !numbers.is_empty();
        Ok(is_new.then(|| InputWarp::new(&self.inputs, &numbers, directions, self.hyperparameters.len())))
    }

    /// Adds a warp's map and its hyperparameters.
    fn add_warp(&mut self, leaf: &Leaf, warp: InputWarp) -> Result<()> {
        let rises = warp.numbers.iter().flat_map(|of| (0..of.rises.len()).map(|segment| Role::Rise(of.input, segment)));
        let loadings =
            (0..warp.directions).flat_map(|at| warp.numbers.iter().map(move |of| Role::Loading(of.input, at)));
        for (key, roles, given) in
            [("warp", Vec::from_iter(rises), &leaf.rises), ("loadings", loadings.collect(), &leaf.loadings)]
        {
            require!(
                given.is_empty() || given.len() == roles.len(),
                "the kernel's {key} has {} values, and these rows need {}; values suit the rows that they were learned from, so omit them",
                given.len(),
                roles.len()
            );
            for (place, role) in roles.into_iter().enumerate() {
                let at = self.add(role);
                self.hyperparameters[at].setting = given.get(place).copied().map_or(Setting::Free, Setting::at);
            }
        }
        let count = warp.numbers.len() + warp.directions;
        self.add_map(warp, count);
        Ok(())
    }

    /// Adds a column to a leaf of distance.
    fn add_distance(&mut self, column: &Input, as_levels: bool) {
        if as_levels || column.nature == Nature::Code {
            let lengthscale = self.add(Role::Gap(column.places.start));
            return self.levels.push((column.clone(), lengthscale));
        }
        for k in column.places.clone() {
            let lengthscale = self.add(if self.inputs.is_on_globe(k) { Role::Chord(k) } else { Role::Length(k) });
            self.coordinates.extend(self.features_of(k).map(|feature| (feature, Scale::Learned(lengthscale))));
        }
    }

    /// The inputs that a trend may slope along.
    pub fn numbers(&self) -> Vec<usize> {
        let is_number = |column: &&Input| !column.nature.is_category() && column.nature != Nature::Indicator;
        let columns = self.inputs.columns.iter().filter(is_number).filter(|_| !self.holds_counts());
        columns.map(|column| column.places.start).filter(|k| !self.counted.contains(k)).collect()
    }

    fn add_trend(&mut self) -> Result<()> {
        let Some(trend @ (Trend::Linear | Trend::Quadratic)) = self.inputs.trend else { return Ok(()) };
        let numbers = self.numbers();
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
        let shapes = self.parts.iter().filter(|part| part.family == Family::Rational).count();
        let weights = self.coordinates.len() + 2 * shapes;
        let codes = weights + self.terms.len();
        let mut next_shape = self.coordinates.len();
        let mut factors: Vec<Factor> = Vec::new();
        for (leaf, part) in self.parts.iter_mut().enumerate() {
            let formula = match part.family {
                Family::Stationary(profile) => Formula::Profile(profile),
                Family::Periodic | Family::Categorical => Formula::Profile(Profile::Rbf),
                Family::Similarity(overlap) => Formula::Overlap(overlap),
                Family::Linear => Formula::Dot,
                Family::Rational => {
                    next_shape += 2;
                    Formula::Rational(next_shape - 2)
                }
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
        self.is_simple && self.inputs.sphere.is_none() && self.inputs.trend.is_none() && !self.shares_lengthscale()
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
        let variance = |&leaf: &usize| values[self.parts[leaf].all.end - 1] * self.parts[leaf].norm;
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
                Role::Period(_) => leaf.period = value,
                Role::Shape => leaf.shape = value,
                Role::Variance => leaf.variance = value,
            }
        }
        node
    }
}

/// Refuses values and columns that the leaf's family cannot take.
fn check_leaf(leaf: &Leaf, columns: &[&Input], inputs: &Inputs) -> Result<()> {
    let family = leaf.family.name();
    for (key, settings) in leaf.given() {
        let name = if key == "variance" { "signal variance" } else { key };
        settings.iter().try_for_each(|setting| setting.validate_positive(name))?;
        require!(leaf.family.keys().contains(&key), "the {family} kernel has no {key}; omit it");
    }
    require!(
        !leaf.shares_lengthscale || leaf.family.keys().contains(&"lengthscale"),
        "the {family} kernel has no lengthscale; omit it"
    );
    require!(
        leaf.warping == Warping::Own || (leaf.directions == 0 && leaf.loadings.is_empty()),
        "directions belong to a leaf with a warp of its own; add warp=auto, or omit them"
    );
    require!(
        !leaf.timed || leaf.warping == Warping::None,
        "a warped input's lengthscale has no unit; give a plain number"
    );
    require!(
        !leaf.timed || columns.iter().any(|column| column.nature == Nature::Date),
        "the kernel's {family} has a unit of time, and '{}' holds no dates; give a plain number in the column's own unit",
        columns[0].name
    );
    require!(
        leaf.family != Family::Periodic || columns.len() == 1,
        "periodic takes one column, and has {}; name it, as in {}",
        columns.len(),
        leaf.bare().on([&columns[0].name])
    );
    for Input { name, places, nature } in columns {
        let on_globe = inputs.is_on_globe(places.start);
        let suits = match leaf.family {
            Family::Stationary(_) | Family::Rational => true,
            Family::Linear => *nature != Nature::Code,
            Family::Periodic => !nature.is_category() && !on_globe,
            Family::Categorical => *nature != Nature::Logarithm && !on_globe,
            Family::Similarity(_) => !matches!(nature, Nature::Logarithm | Nature::Code) && !on_globe,
        };
        let kind = match nature {
            Nature::Logarithm => "on a log scale",
            Nature::OneHot => "a category",
            Nature::Code => "a category of over 1,000 levels",
            Nature::Number | Nature::Date | Nature::Indicator => "on the sphere",
        };
        require!(
            suits,
            "'{name}' is {kind}, which the {family} kernel cannot take; choose a Matérn or RBF kernel for it"
        );
    }
    Ok(())
}

/// A setting for each of a leaf's `count` lengthscales.
fn lengthscale_settings(leaf: &Leaf, columns: &[&Input], count: usize) -> Result<Vec<Setting>> {
    let each = |(setting, column): (&Setting, &&Input)| vec![setting.clone(); column.places.len()];
    Ok(match &leaf.lengthscales[..] {
        [] => vec![Setting::Free; count],
        [one] => vec![one.clone(); count],
        given if given.len() == count => given.to_vec(),
        given => {
            require!(
                given.len() == columns.len() && leaf.warping == Warping::None,
                "{} lengthscales were given for {count} inputs; give one for all, or one for each",
                given.len()
            );
            given.iter().zip(columns).flat_map(each).collect()
        }
    })
}
