//! A kernel bound to some inputs: its hyperparameters in one list, its coordinates, and its covariance of those.
//!
//! Coordinates come in this order, which model files rely on: each leaf's, those that only the trend needs, two
//! constants for each `rq`, a weight for each term of a [`Sum`], level codes, and their gaps.

use std::ops::Range;

use super::{Covariance, Factor, Family, Formula, Input, Inputs, Leaf, Nature, Node, Profile, Setting, Sum, Trend};
use crate::error::{Result, require};

const MOST_LEAVES: usize = 16;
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
}

#[derive(Clone, Debug)]
pub(crate) struct Hyperparameter {
    pub leaf: usize,
    pub role: Role,
    pub setting: Setting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Input(usize),
    /// Of a point on the globe: 0 and 1 are equatorial, and 2 is polar.
    Globe(usize),
    /// The cosine or sine of an input's phase. `period` is the number of a hyperparameter.
    Wave {
        input: usize,
        period: usize,
        sine: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scale {
    /// Centred, and over the hyperparameter of this number.
    Learned(usize),
    /// Over this, with its own origin.
    Norm(f64),
    /// Centred, and over so large a number that it adds nothing to a distance.
    Faint(f64),
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub family: Family,
    /// The numbers of its hyperparameters. Lengthscales come first, and then a period or a shape, and its variance.
    pub all: Range<usize>,
    pub lengthscales: Range<usize>,
    pub factor: usize,
    /// Its mean value between a row and itself, over its variance.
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
    pub coordinates: Vec<(Source, Scale)>,
    /// For each level code, its inputs (one, unless they are one-hot) and the number of its lengthscale.
    pub levels: Vec<(Input, usize)>,
    /// The real inputs that are also counts.
    pub counted: Vec<usize>,
    /// The coordinates that the trend is a polynomial in.
    pub trended: Vec<usize>,
    pub covariance: Covariance,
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
            [Leaf { family: Family::Stationary(_), .. }] => {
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
            coordinates: Vec::new(),
            levels: Vec::new(),
            counted: Vec::new(),
            trended: Vec::new(),
            covariance: Covariance::Stationary(Profile::Rbf),
        };
        leaves.iter().zip(&columns).try_for_each(|(leaf, columns)| structure.add_leaf(leaf, columns))?;
        structure.add_trend()?;
        structure.covariance = structure.join_factors()?;
        Ok(structure)
    }

    fn add(&mut self, role: Role) -> usize {
        self.hyperparameters.push(Hyperparameter { leaf: self.parts.len(), role, setting: Setting::Free });
        self.hyperparameters.len() - 1
    }

    fn sources(&self, k: usize) -> Vec<Source> {
        match self.inputs.sphere {
            Some([longitude, _]) if k == longitude => vec![Source::Globe(0), Source::Globe(1)],
            Some([_, latitude]) if k == latitude => vec![Source::Globe(2)],
            _ => vec![Source::Input(k)],
        }
    }

    fn add_leaf(&mut self, leaf: &Leaf, columns: &[&Input]) -> Result<()> {
        check_leaf(leaf, columns, &self.inputs)?;
        let [first, reals, levels] = [self.hyperparameters.len(), self.coordinates.len(), self.levels.len()];
        let places = || columns.iter().flat_map(|column| column.places.clone());
        let mut norm = 1.0;
        match leaf.family {
            Family::Stationary(_) | Family::Rational | Family::Categorical => {
                columns.iter().for_each(|column| self.add_distance(column, leaf.family == Family::Categorical));
            }
            Family::Periodic => {
                let width = self.add(Role::Width);
                let wave = |sine| Source::Wave { input: columns[0].places.start, period: width + 1, sine };
                self.coordinates.extend([false, true].map(|sine| (wave(sine), Scale::Learned(width))));
            }
            Family::Linear => {
                norm = places().map(|k| self.inputs.sizes[k].powi(2)).sum();
                let sources: Vec<Source> = places().flat_map(|k| self.sources(k)).collect();
                self.coordinates.extend(sources.into_iter().map(|source| (source, Scale::Norm(norm.sqrt()))));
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
        let settings = spread(leaf, columns, lengthscales.len())?;
        self.hyperparameters[first..].iter_mut().zip(settings).for_each(|(own, setting)| own.setting = setting);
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

    /// Adds a column to a leaf of distance.
    fn add_distance(&mut self, column: &Input, as_levels: bool) {
        if as_levels || column.nature == Nature::Code {
            let lengthscale = self.add(Role::Gap(column.places.start));
            return self.levels.push((column.clone(), lengthscale));
        }
        for k in column.places.clone() {
            let lengthscale = self.add(if self.inputs.is_on_globe(k) { Role::Chord(k) } else { Role::Length(k) });
            let sources = self.sources(k);
            self.coordinates.extend(sources.into_iter().map(|source| (source, Scale::Learned(lengthscale))));
        }
    }

    /// The inputs that a trend may slope along.
    pub fn numbers(&self) -> Vec<usize> {
        let columns = self.inputs.columns.iter().filter(|column| !column.nature.is_category() && !self.holds_counts());
        columns.map(|column| column.places.start).filter(|k| !self.counted.contains(k)).collect()
    }

    fn add_trend(&mut self) -> Result<()> {
        let Some(trend @ (Trend::Linear | Trend::Quadratic)) = self.inputs.trend else { return Ok(()) };
        let numbers = self.numbers();
        require!(
            !numbers.is_empty(),
            "a {trend} trend needs an input that is no category or fingerprint; choose the constant trend"
        );
        for (k, source) in
            numbers.into_iter().flat_map(|k| self.sources(k).into_iter().map(move |own| (k, own))).collect::<Vec<_>>()
        {
            let at = self.coordinates.iter().position(|own| own.0 == source).unwrap_or(self.coordinates.len());
            if at == self.coordinates.len() {
                self.coordinates.push((source, Scale::Faint(self.inputs.sizes[k] * f64::from(1 << 30))));
            }
            self.trended.push(at);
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
            let own = Factor {
                formula,
                reals: part.reals.clone(),
                codes: codes + part.levels.start..codes + part.levels.end,
            };
            let goes_with_last = || self.terms.iter().all(|term| term.contains(&leaf) == term.contains(&(leaf - 1)));
            match factors.last_mut() {
                Some(last) if [last.formula, formula] == [Formula::Profile(Profile::Rbf); 2] && goes_with_last() => {
                    last.reals.end = own.reals.end;
                    last.codes.end = own.codes.end;
                }
                _ => factors.push(own),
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
            let mut own: Vec<usize> = term.iter().map(|&leaf| self.parts[leaf].factor).collect();
            own.dedup();
            own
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
        self.is_simple && self.inputs.sphere.is_none() && self.inputs.trend.is_none()
    }

    /// The number of coordinates.
    pub fn width(&self) -> usize {
        if let Covariance::Sum(sum) = self.covariance {
            sum.width
        } else {
            self.coordinates.len() + 2 * self.levels.len()
        }
    }

    /// Each term's mean variance over the training rows. It must not be simple.
    pub fn weights(&self, values: &[f64]) -> Vec<f64> {
        let variance = |&leaf: &usize| values[self.parts[leaf].all.end - 1] * self.parts[leaf].norm;
        self.terms.iter().map(|term| term.iter().map(variance).product()).collect()
    }

    /// What the user said of the model's signal variance. Where that is a total, there is nothing to learn.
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
        for (own, value) in self.hyperparameters.iter().zip(values.iter().copied().map(Setting::at)) {
            let leaf = &mut leaves[own.leaf];
            match own.role {
                Role::Length(_) | Role::Chord(_) | Role::Gap(_) | Role::Width => leaf.lengthscales.push(value),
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
            Nature::Number | Nature::Date => "on the sphere",
        };
        require!(
            suits,
            "'{name}' is {kind}, which the {family} kernel cannot take; choose a Matérn or RBF kernel for it"
        );
    }
    Ok(())
}

/// A setting for each of a leaf's `count` lengthscales.
fn spread(leaf: &Leaf, columns: &[&Input], count: usize) -> Result<Vec<Setting>> {
    let each = |(setting, column): (&Setting, &&Input)| vec![setting.clone(); column.places.len()];
    Ok(match &leaf.lengthscales[..] {
        [] => vec![Setting::Free; count],
        [one] => vec![one.clone(); count],
        given if given.len() == count => given.to_vec(),
        given => {
            require!(
                given.len() == columns.len(),
                "{} lengthscales were given for {count} inputs; give one for all, or one for each",
                given.len()
            );
            given.iter().zip(columns).flat_map(each).collect()
        }
    })
}
