//! The experiments that may be run: which they are, and how a proposal becomes one.

use std::sync::Arc;

use ndarray::Array2;
use rand::RngExt;

use super::candidates::{self, Labels};
use super::constraint::{Constraint, project};
use super::input::{Input, Point, magnitude, round_to};
use super::spec::{Outcome, Spec};
use crate::error::{Error, Result, invalid, require};
use crate::random::{Generator, Stream};
use crate::table::Table;
use crate::text::listed;

/// A grid of up to this many points is listed, and searched in full.
const MOST_LISTED: usize = 20_000;
/// The most partial assignments that [`Space::list`] may visit.
const MOST_VISITS: usize = 1_000_000;
/// Proposals that must all fail before a space that is not listed counts as empty.
const TRIES: usize = 5000;
/// A row within this fraction of a range from the space counts as rounded, and not as outside it.
pub(super) const ROUNDED: f64 = 0.01;

pub(super) type Key = Vec<u64>;

pub(super) fn key(point: &[f64]) -> Key {
    point.iter().map(|value| (value + 0.0).to_bits()).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Space {
    pub inputs: Vec<Input>,
    pub outcomes: Vec<Outcome>,
    pub constraints: Vec<Constraint>,
    /// Every point of the space, if it is a table of candidates or a small grid.
    pub listed: Option<Arc<Vec<Point>>>,
    pub labels: Option<Arc<Labels>>,
}

impl Space {
    pub fn new(spec: &Spec, candidates: Option<&Table<'_>>) -> Result<Self> {
        let declared = spec.inputs()?;
        let mut space = Self {
            inputs: Vec::new(),
            outcomes: spec.outcomes()?,
            constraints: Vec::new(),
            listed: None,
            labels: None,
        };
        if let Some(table) = candidates {
            let (inputs, points, labels) = candidates::read(table, declared, &space.outcomes)?;
            space.inputs = inputs;
            space.listed = Some(points.into());
            space.labels = Some(labels.into());
        } else {
            require!(
                spec.candidates.is_none(),
                "the space names a file of candidates; read it, and call Campaign::among"
            );
            require!(
                !declared.is_empty(),
                "the space has no input; under [inputs], add a line such as x = {{ range = [0, 1] }}"
            );
            for declaration in declared {
                let input = declaration.kind.clone().map(|kind| declaration.with_kind(kind)).transpose()?;
                space.inputs.push(input.filter(|input| input.fingerprints().is_none()).ok_or_else(|| {
                    invalid!("input '{}': give it a range or levels, or give the space candidates", declaration.name)
                })?);
            }
        }
        require!(
            space.inputs.len() == 1 || space.inputs.iter().all(|input| input.fingerprints().is_none()),
            "a fingerprint must be the only input; remove the others, or describe the molecules by numbers"
        );
        let mut constraints = Vec::new();
        for text in &spec.constraints {
            let refuse = |reason| invalid!("the constraint '{text}': {reason}");
            constraints.extend(Constraint::parse(text, &space.inputs).map_err(refuse)?);
        }
        space.under(&constraints).ok_or_else(|| space.empty_error(&constraints))
    }

    /// The space restricted by these constraints, or `None` if no feasible point is found.
    fn under(&self, constraints: &[Constraint]) -> Option<Self> {
        let mut space = Self { constraints: constraints.into(), ..self.clone() };
        space.listed = match &self.listed {
            Some(all) => Some(all.iter().filter(|point| space.meets(point)).cloned().collect()),
            None => space.list(),
        }
        .map(Arc::new);
        let generator = &mut Stream::Candidates.generator(0, 0);
        let has_points = match &space.listed {
            Some(all) => !all.is_empty(),
            None => (0..TRIES).any(|_| space.draw(generator).is_some()),
        };
        has_points.then_some(space)
    }

    /// The error for an empty space. It names a minimal set of constraints that cannot hold together.
    fn empty_error(&self, constraints: &[Constraint]) -> Error {
        let mut needed = constraints.to_vec();
        for c in (0..constraints.len()).rev() {
            let constraint = needed.remove(c);
            if self.under(&needed).is_some() {
                needed.insert(c, constraint);
            }
        }
        let texts: Vec<String> = needed.iter().map(|constraint| format!("'{}'", constraint.text)).collect();
        invalid!(
            "the space is empty: no values of the inputs were found that meet {}; loosen the constraint, or widen the inputs",
            texts.join(" together with ")
        )
    }

    /// The error for a batch that is larger than what is `left`.
    pub fn exhausted_error(&self, left: usize, count: usize) -> Error {
        let mut texts: Vec<String> = self.constraints.iter().map(|constraint| constraint.text.clone()).collect();
        texts.dedup();
        let under = if texts.is_empty() { String::new() } else { format!(" under {}", listed(&texts)) };
        Error::InvalidInput(match left {
            0 => format!("the space is exhausted: every experiment{under} has been run or is pending; widen the space"),
            _ => format!(
                "the space is nearly exhausted: {count} experiments were asked for, and {left} remain{under}; ask for {left}, or widen the space"
            ),
        })
    }

    /// Lists every feasible point of a grid, depth first. `None` if an input is continuous or the grid is too large.
    fn list(&self) -> Option<Vec<Point>> {
        let counts: Vec<usize> = self.inputs.iter().map(Input::choices).collect::<Option<_>>()?;
        let ends = |side: usize| -> Point { self.inputs.iter().map(|input| input.ends()[side]).collect() };
        let whole = [ends(0), ends(1)];
        let mut corners = whole.clone();
        let mut points = Vec::new();
        let mut places = vec![0];
        for _ in 0..MOST_VISITS {
            let Some(place) = places.pop() else { return Some(points) };
            let k = places.len();
            if place == counts[k] {
                (0..2).for_each(|side| corners[side][k] = whole[side][k]);
                continue;
            }
            places.push(place + 1);
            corners.iter_mut().for_each(|corner| corner[k] = self.inputs[k].choice(place));
            match self.constraints.iter().all(|constraint| constraint.is_reachable(&corners[0], &corners[1])) {
                false => {}
                true if k + 1 < counts.len() => places.push(0),
                true if points.len() == MOST_LISTED => return None,
                true => points.push(corners[0].clone()),
            }
        }
        None
    }

    fn is_constrained(&self, input: usize) -> bool {
        self.constraints.iter().any(|constraint| constraint.weights[input] != 0.0)
    }

    fn meets(&self, point: &[f64]) -> bool {
        self.constraints.iter().all(|constraint| constraint.holds(point))
    }

    /// Whether a row of the results lies in the space, apart from rounding.
    pub fn contains(&self, point: &[f64]) -> bool {
        let is_near = |(input, &value): (&Input, &f64)| {
            input.allows(value) || (input.levels().is_none() && input.gap(value, input.snap(value)) <= ROUNDED)
        };
        self.inputs.iter().zip(point).all(is_near)
            && self.constraints.iter().all(|constraint| constraint.nearly_holds(point, &self.inputs, ROUNDED))
    }

    /// A valid point near this one, in round numbers where the constraints allow them.
    pub fn settle(&self, mut point: Point) -> Option<Point> {
        let snapped: Point = self.inputs.iter().zip(&point).map(|(input, &value)| input.snap(value)).collect();
        if self.meets(&snapped) {
            return Some(snapped);
        }
        let ends: Vec<[f64; 2]> = self.inputs.iter().map(Input::ends).collect();
        let mut free: Vec<bool> = (0..point.len()).map(|k| self.is_constrained(k)).collect();
        for (k, value) in point.iter_mut().enumerate() {
            *value = if free[k] { value.clamp(ends[k][0], ends[k][1]) } else { snapped[k] };
        }
        project(&mut point, &self.constraints, &ends, &free).then_some(())?;
        // Round one input at a time, and project the remaining ones to restore the constraints. Coarse inputs go first.
        let mut order: Vec<usize> = (0..point.len()).filter(|&k| free[k]).collect();
        order.sort_by_key(|&k| self.inputs[k].choices().unwrap_or(usize::MAX));
        for k in order {
            let input = &self.inputs[k];
            let nearest = input.snap(point[k]);
            let other = match input.choices() {
                Some(count) if nearest < point[k] => input.choice((input.nearest(nearest) + 1).min(count - 1)),
                Some(_) => input.choice(input.nearest(nearest).saturating_sub(1)),
                None => input.snap(point[k] + 0.5 * (point[k] - nearest).signum() * input.resolution(point[k])),
            };
            let tidy = round_to(point[k], magnitude(point[k]) - 13).clamp(ends[k][0], ends[k][1]);
            free[k] = false;
            point = [nearest, other, tidy].into_iter().filter(|&value| input.allows(value)).find_map(|value| {
                let mut trial = point.clone();
                trial[k] = value;
                project(&mut trial, &self.constraints, &ends, &free).then_some(trial)
            })?;
        }
        Some(point)
    }

    /// Makes one attempt to draw a random valid point.
    pub fn draw(&self, generator: &mut Generator) -> Option<Point> {
        let mut draw = || self.settle(self.inputs.iter().map(|input| input.draw(generator.random())).collect());
        let mut point = draw()?;
        if self.constraints.is_empty() {
            return Some(point);
        }
        // Projection piles points up on the boundary. A convex combination of two of them lies inside.
        let Some(other) = draw() else { return Some(point) };
        let share = 0.5 * generator.random::<f64>();
        for k in (0..point.len()).filter(|&k| self.is_constrained(k)) {
            point[k] += share * (other[k] - point[k]);
        }
        self.settle(point).or(Some(other))
    }

    /// The models' inputs: a number's share of its range, an indicator for each level, or a fingerprint's bits.
    pub fn features(&self, points: &[impl AsRef<[f64]>]) -> Array2<f64> {
        let mut flat = Vec::new();
        for point in points {
            for (input, &value) in self.inputs.iter().zip(point.as_ref()) {
                match (input.fingerprints(), input.levels()) {
                    (Some(all), _) => flat.extend(
                        all[value as usize].iter().flat_map(|byte| (0..8).map(move |bit| f64::from(byte >> bit & 1))),
                    ),
                    (None, Some(levels)) => {
                        flat.extend((0..levels.values.len()).map(|level| f64::from(level == value as usize)))
                    }
                    (None, None) => flat.push(input.share(value)),
                }
            }
        }
        Array2::from_shape_vec((points.len(), flat.len() / points.len().max(1)), flat).expect("rows of one width")
    }
}
