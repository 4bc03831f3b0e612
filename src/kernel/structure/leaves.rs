//! Binding one leaf to its columns: its checks, its hyperparameters, its input maps and its coordinates.

use std::ops::Range;

use super::{Part, Role, Scale, Structure};
use crate::error::{Result, invalid, require};
use crate::kernel::maps::Circle;
use crate::kernel::rotation::Rotation;
use crate::kernel::warp::InputWarp;
use crate::kernel::{Angle, Family, Input, Inputs, Leaf, Nature, Setting, Warping};

impl Structure {
    pub(super) fn add_leaf(&mut self, leaf: &Leaf, columns: &[&Input]) -> Result<()> {
        check_leaf(leaf, columns, &self.inputs)?;
        let [first, reals, levels] = [self.hyperparameters.len(), self.coordinates.len(), self.levels.len()];
        let places = || columns.iter().flat_map(|column| column.places.clone());
        let mut norm = 1.0;
        let (mut own_warp, mut axes, mut vectors) = (None, None, None);
        match leaf.family {
            Family::Stationary(_) if leaf.warping != Warping::None => own_warp = self.add_warped(leaf, columns)?,
            Family::Stationary(_) | Family::Rational if leaf.angle != Angle::None => {
                axes = Some(self.add_turned(leaf, columns)?);
            }
            Family::Stationary(_) | Family::Rational | Family::Categorical => {
                columns.iter().for_each(|column| self.add_distance(column, leaf.family == Family::Categorical));
            }
            Family::Periodic => {
                let width = self.add(Role::Width);
                let circle = Circle { input: columns[0].places.start, period: width + 1, is_monthly: leaf.is_monthly };
                let features = self.add_map(circle, 2);
                self.coordinates.extend(features.map(|feature| (feature, Scale::Learned(width))));
            }
            // Its period is its first hyperparameter.
            Family::Oscillator => self.coordinates.push((columns[0].places.start, Scale::Learned(first))),
            Family::Walk => {
                let k = columns[0].places.start;
                let start = self.inputs.starts.get(k).filter(|start| start[1] > 0.0);
                let &[start, size] =
                    start.ok_or_else(|| invalid!("the kernel has a walk, and the inputs have no start"))?;
                norm = size;
                self.coordinates.push((k, Scale::Since(start, size)));
            }
            Family::Linear => {
                norm = places().map(|k| self.inputs.sizes[k].powi(2)).sum();
                for k in places() {
                    self.coordinates.extend(self.features_of(k).map(|feature| (feature, Scale::Norm(norm.sqrt()))));
                }
            }
            Family::Coregion | Family::Fidelity => {}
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
        if leaf.family.is_of_tasks() {
            vectors = Some(self.add_task_vectors(leaf, columns[0])?);
        }
        let others = [
            if let Angle::Own(setting) = &leaf.angle { Some((Role::Angle, setting)) } else { None },
            leaf.family.keys().contains(&"period").then(|| (Role::Period(columns[0].places.start), &leaf.period)),
            (leaf.family == Family::Rational).then_some((Role::Shape, &leaf.shape)),
            (leaf.family == Family::Oscillator).then_some((Role::Quality, &leaf.quality)),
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
            axes,
            factor: 0,
            norm,
            vectors,
            reals: reals..self.coordinates.len(),
            levels: levels..self.levels.len(),
        });
        Ok(())
    }

    /// Adds the lengthscales and the coordinates of a leaf with an angle, and returns the numbers of the lengthscales
    /// along it and across it.
    fn add_turned(&mut self, leaf: &Leaf, columns: &[&Input]) -> Result<[usize; 2]> {
        let pair = turned_inputs(leaf, columns, &self.inputs)?;
        let angle = self.hyperparameters.len() + columns.iter().map(|column| column.places.len()).sum::<usize>();
        let features = self.rotation_of(leaf, self.eastward_first(pair), angle)?;
        let last = features.end - 1;
        let mut axes = [0; 2];
        for column in columns {
            let Some(axis) = pair.iter().position(|&k| k == column.places.start) else {
                self.add_distance(column, false);
                continue;
            };
            let k = pair[axis];
            axes[axis] = self.add(if self.inputs.is_on_globe(k) { Role::Chord(k) } else { Role::Length(k) });
            let read = if axis == 0 { features.start..last } else { last..features.end };
            self.coordinates.extend(read.map(|feature| (feature, Scale::Learned(axes[axis]))));
        }
        Ok(axes)
    }

    /// These inputs, the other way round if their names say that they are north and east.
    fn eastward_first(&self, [first, second]: [usize; 2]) -> [usize; 2] {
        self.inputs.compass().filter(|both| *both == [second, first]).unwrap_or([first, second])
    }

    /// The features of a leaf's rotation. Leaves with one angle read the same ones, so that the tree can serve their sum.
    fn rotation_of(&mut self, leaf: &Leaf, pair: [usize; 2], angle: usize) -> Result<Range<usize>> {
        let last = self.rotation.clone().filter(|last| last.0 == pair);
        match (&leaf.angle, last) {
            (Angle::Own(setting), Some((_, earlier, features))) if setting.fixed().is_some() && *setting == earlier => {
                Ok(features)
            }
            (Angle::Own(setting), _) => {
                let centre = self.inputs.is_on_globe(pair[0]).then(|| self.inputs.frame.unwrap_or_default());
                let rotation = Rotation::new(pair, angle, setting.fixed().is_some(), centre);
                let count = rotation.features();
                let features = self.add_map(rotation, count);
                self.rotation = Some((pair, setting.clone(), features.clone()));
                Ok(features)
            }
            (_, last) => last.map(|last| last.2).ok_or_else(|| {
                invalid!("angle=shared needs an earlier leaf with an angle on the same columns; write angle=auto in its place")
            }),
        }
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
        self.add_listed("warp", rises.collect(), &leaf.rises)?;
        self.add_listed("loadings", loadings.collect(), &leaf.loadings)?;
        let count = warp.numbers.len() + warp.directions;
        self.add_map(warp, count);
        Ok(())
    }

    /// Adds the hyperparameters of a key that is a list. Its values are all given, or none is.
    pub(super) fn add_listed(&mut self, key: &str, roles: Vec<Role>, given: &[f64]) -> Result<()> {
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
}

/// The two inputs that a leaf's angle turns: the globe's, or else its first two.
fn turned_inputs(leaf: &Leaf, columns: &[&Input], inputs: &Inputs) -> Result<[usize; 2]> {
    let on_globe = columns.iter().filter(|column| inputs.is_on_globe(column.places.start)).count();
    if let (Some(both), 2) = (inputs.sphere, on_globe) {
        return Ok(both);
    }
    let is_named = columns.len() == 2 || (columns.len() > 2 && !leaf.columns.is_empty());
    require!(
        is_named && on_globe == 0 && columns[..2].iter().all(|column| column.nature == Nature::Number),
        "an angle turns two columns of plain numbers, or both of the sphere's; name them first, as in {}(x, y, angle=auto)",
        leaf.family.name()
    );
    Ok([0, 1].map(|axis| columns[axis].places.start))
}

/// Refuses values and columns that the leaf's family cannot take.
fn check_leaf(leaf: &Leaf, columns: &[&Input], inputs: &Inputs) -> Result<()> {
    let family = leaf.family.name();
    require!(
        !columns.is_empty(),
        "every column is one of tasks, so the {family} kernel has none; give a further input"
    );
    require!(leaf.rank.is_none() || leaf.family == Family::Coregion, "the {family} kernel has no rank; omit it");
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
        leaf.angle == Angle::None || (leaf.family.keys().contains(&"angle") && leaf.warping == Warping::None),
        "an angle goes with an RBF, Matérn or rq leaf that has no warp; omit it"
    );
    if let Angle::Own(setting) = &leaf.angle {
        setting.validate_angle()?;
    }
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
        !(matches!(leaf.family, Family::Periodic | Family::Oscillator | Family::Walk) || leaf.family.is_of_tasks())
            || columns.len() == 1,
        "{family} takes one column, and has {}; name it, as in {}",
        columns.len(),
        leaf.bare().on([&columns[0].name])
    );
    for Input { name, places, nature } in columns {
        let on_globe = inputs.is_on_globe(places.start);
        let suits = match leaf.family {
            Family::Stationary(_) | Family::Rational => true,
            Family::Linear => *nature != Nature::Code,
            Family::Periodic | Family::Oscillator | Family::Walk => !nature.is_category() && !on_globe,
            Family::Categorical | Family::Coregion | Family::Fidelity => *nature != Nature::Logarithm && !on_globe,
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
