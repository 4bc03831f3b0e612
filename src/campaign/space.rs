//! The experiments that may be run: which they are, and how a proposal becomes one.

use std::sync::Arc;

use ndarray::Array2;
use rand::RngExt;

use super::candidates::{self, Labels};
use super::condition::Condition;
use super::constraint::{Constraint, project};
use super::input::{Input, Point, magnitude, round_to};
use super::outcome::Outcome;
use super::spec::{Declared, Spec};
use crate::error::{Error, Result, invalid, require};
use crate::random::{Generator, Stream, subset};
use crate::table::Table;
use crate::text::listed;

/// A grid of up to this many points is listed, and searched in full.
const MOST_LISTED: usize = 20_000;
/// The most partial assignments that [`Space::list`] may visit.
const MOST_VISITS: usize = 1_000_000;
/// Proposals that must all fail before a space that is not listed counts as empty.
const TRIES: usize = 5000;
/// A random point under inequalities gets this many sweeps of slice sampling, with this many tries for each input.
const SLICES: (usize, usize) = (3, 8);
/// A row within this fraction of a range from the space counts as rounded, and not as outside it.
pub(super) const ROUNDED: f64 = 0.01;

/// Inputs that keep a value, by their numbers.
pub(super) type Held = [(usize, f64)];

pub(super) type Key = Vec<u64>;

pub(super) fn key(point: &[f64]) -> Key {
    point.iter().map(|value| (value + 0.0).to_bits()).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Space {
    pub inputs: Vec<Input>,
    pub outcomes: Vec<Outcome>,
    pub constraints: Vec<Constraint>,
    forbidden: Vec<Condition>,
    /// For each input, when it applies, if not always. A condition is on earlier inputs.
    conditions: Vec<Option<Condition>>,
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
            forbidden: Vec::new(),
            conditions: Vec::new(),
            listed: None,
            labels: None,
        };
        if let Some(table) = candidates {
            let (inputs, points, labels) = candidates::read(table, declared.clone(), &mut space.outcomes)?;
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
            for declaration in &declared {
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
        require!(
            !space.outcomes.is_empty(),
            "the space has no goal; under [outcomes], add a line such as yield = {{ goal = \"maximize\" }}"
        );
        let mut constraints = Vec::new();
        for text in &spec.constraints {
            let refuse = |reason| invalid!("the constraint '{text}': {reason}");
            constraints.extend(Constraint::parse(text, &space.inputs).map_err(refuse)?);
        }
        space.conditions = space.conditions_of(&declared, &constraints)?;
        for (written, number) in spec.forbidden.iter().zip(1..) {
            let refuse = |reason| invalid!("forbidden combination {number}: {reason}");
            space.forbidden.push(Condition::new(written, &space.inputs).map_err(refuse)?);
        }
        space.under(&constraints).ok_or_else(|| space.empty_error(&constraints))
    }

    fn conditions_of(&self, declared: &[Declared], constraints: &[Constraint]) -> Result<Vec<Option<Condition>>> {
        let of = |k: usize| {
            let Some(Declared { name, when: Some(written), is_per_batch, .. }) = declared.get(k) else {
                return Ok(None);
            };
            require!(
                self.labels.is_none()
                    && !is_per_batch
                    && constraints.iter().all(|constraint| constraint.weights[k] == 0.0),
                "input '{name}': when does not go with candidates, per_batch or a constraint on that input; omit one"
            );
            let refuse = |reason| invalid!("input '{name}': when must be about the inputs above it, and {reason}");
            Condition::new(written, &self.inputs[..k]).map(Some).map_err(refuse)
        };
        (0..self.inputs.len()).map(of).collect()
    }

    /// Whether input k applies at a point. Only the inputs before it are read.
    pub fn applies(&self, point: &[f64], k: usize) -> bool {
        self.conditions[k].as_ref().is_none_or(|condition| condition.holds(point, |other| self.applies(point, other)))
    }

    fn forbids(&self, point: &[f64]) -> bool {
        self.forbidden.iter().any(|condition| condition.holds(point, |k| self.applies(point, k)))
    }

    /// The point with each input that does not apply at its idle value, so that equal experiments are equal points.
    fn with_idle_inputs(&self, mut point: Point) -> Point {
        for k in 0..point.len() {
            if !self.applies(&point, k) {
                point[k] = self.inputs[k].idle();
            }
        }
        point
    }

    /// The space restricted by these constraints, or `None` if no feasible point is found.
    fn under(&self, constraints: &[Constraint]) -> Option<Self> {
        let mut space = Self { constraints: constraints.into(), ..self.clone() };
        space.listed = match &self.listed {
            Some(all) => {
                Some(all.iter().filter(|point| space.meets(point) && !space.forbids(point)).cloned().collect())
            }
            None => space.list(),
        }
        .map(Arc::new);
        let generator = &mut Stream::Candidates.generator(0, 0);
        let has_points = match &space.listed {
            Some(all) => !all.is_empty(),
            None => (0..TRIES).any(|_| space.draw(generator, &[]).is_some()),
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
        if texts.is_empty() {
            return invalid!("the space is empty: every experiment is forbidden; remove a forbidden combination");
        }
        invalid!(
            "the space is empty: no values of the inputs were found that meet {}{}; loosen the constraint, or widen the inputs",
            texts.join(" together with "),
            if self.forbidden.is_empty() { "" } else { " and are not forbidden" }
        )
    }

    /// The error for a batch that is larger than what is `left`.
    pub fn exhausted_error(&self, left: usize, count: usize) -> Error {
        let mut texts: Vec<String> = self.constraints.iter().map(|constraint| constraint.text.clone()).collect();
        texts.dedup();
        let mut under = if texts.is_empty() { String::new() } else { format!(" under {}", listed(&texts)) };
        if left > 0 && self.inputs.iter().any(|input| input.is_per_batch) {
            under += " at one setting of the inputs that are per batch";
        }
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
            // An input that does not apply has only one value.
            let is_new = place == 0 || self.applies(&corners[0], k);
            match is_new && self.constraints.iter().all(|constraint| constraint.is_reachable(&corners[0], &corners[1]))
            {
                false => {}
                true if k + 1 < counts.len() => places.push(0),
                true if self.forbids(&corners[0]) => {}
                true if points.len() == MOST_LISTED => return None,
                true => points.push(self.with_idle_inputs(corners[0].clone())),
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

    /// Whether a row of the results lies in the space, apart from rounding. Beside candidates, it need not be one of them.
    pub fn contains(&self, point: &[f64]) -> bool {
        self.why_outside(point).is_none()
    }

    pub fn why_outside(&self, point: &[f64]) -> Option<String> {
        let is_near = |(input, value): &(&Input, &f64)| {
            input.allows(**value) || (input.levels().is_none() && input.gap(**value, input.snap(**value)) <= ROUNDED)
        };
        let by_value = match &self.labels {
            Some(labels) => {
                labels.excluded.contains(&key(point)).then(|| "a known cost or a range rules it out".into())
            }
            None => self
                .inputs
                .iter()
                .zip(point)
                .find(|pair| !is_near(pair))
                .map(|(input, _)| format!("its '{}' is none of that input's values", input.name)),
        };
        let broken =
            || self.constraints.iter().find(|constraint| !constraint.nearly_holds(point, &self.inputs, ROUNDED));
        by_value
            .or_else(|| self.forbids(point).then(|| "it is a forbidden combination".into()))
            .or_else(|| broken().map(|constraint| format!("it breaks '{}'", constraint.text)))
    }

    /// A valid point near this one, in round numbers where the constraints allow them.
    pub fn settle(&self, mut point: Point, held: &Held) -> Option<Point> {
        held.iter().for_each(|&(k, value)| point[k] = value);
        let point = self.within_constraints(point, held)?;
        Some(self.with_idle_inputs(point)).filter(|point| !self.forbids(point))
    }

    fn within_constraints(&self, mut point: Point, held: &Held) -> Option<Point> {
        let snapped: Point = self.inputs.iter().zip(&point).map(|(input, &value)| input.snap(value)).collect();
        if self.meets(&snapped) {
            return Some(snapped);
        }
        let ends: Vec<[f64; 2]> = self.inputs.iter().map(Input::ends).collect();
        let mut free: Vec<bool> = (0..point.len()).map(|k| self.is_constrained(k)).collect();
        held.iter().for_each(|&(k, _)| free[k] = false);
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
    pub fn draw(&self, generator: &mut Generator, held: &Held) -> Option<Point> {
        let mut draw = || self.settle(self.inputs.iter().map(|input| input.draw(generator.random())).collect(), held);
        let mut point = draw()?;
        if self.constraints.is_empty() {
            return Some(point);
        }
        // Projection piles points up on the boundary. A convex combination of two of them lies inside, or on one face.
        let Some(other) = draw() else { return Some(point) };
        let share = 0.5 * generator.random::<f64>();
        for k in (0..point.len()).filter(|&k| self.is_constrained(k)) {
            point[k] += share * (other[k] - point[k]);
        }
        self.stir(&mut point, generator, held);
        self.settle(point, held).or(Some(other))
    }

    /// Draws each input that inequalities alone constrain again, uniformly where they hold (slice sampling, Neal 2003).
    fn stir(&self, point: &mut Point, generator: &mut Generator, held: &Held) {
        let is_free = |&k: &usize| {
            self.is_constrained(k)
                && held.iter().all(|held| held.0 != k)
                && !self.constraints.iter().any(|constraint| constraint.is_equality && constraint.weights[k] != 0.0)
        };
        for k in Vec::from_iter((0..point.len()).filter(is_free)).repeat(SLICES.0) {
            let (input, before, mut bracket) = (&self.inputs[k], point[k], [0.0, 1.0]);
            for _ in 0..SLICES.1 {
                let share = bracket[0] + (bracket[1] - bracket[0]) * generator.random::<f64>();
                point[k] = input.at(share);
                if self.meets(point) {
                    break;
                }
                bracket[usize::from(point[k] > before)] = share;
                point[k] = before;
            }
        }
    }

    /// Up to `count` random points of the whole space, which depend on the seed alone.
    pub fn spread(&self, count: usize, seed: u64) -> Vec<Point> {
        let generator = &mut Stream::Probes.generator(seed, 0);
        match &self.listed {
            Some(all) => subset(generator, all.len(), count).into_iter().map(|at| all[at as usize].clone()).collect(),
            None => (0..TRIES + 20 * count).filter_map(|_| self.draw(generator, &[])).take(count).collect(),
        }
    }

    /// The models' inputs: a number's share of its range, an indicator for each level, or a fingerprint's bits.
    pub fn features(&self, points: &[impl AsRef<[f64]>]) -> Array2<f64> {
        let mut flat = Vec::new();
        for point in points {
            for (k, (input, &value)) in self.inputs.iter().zip(point.as_ref()).enumerate() {
                let applies = self.applies(point.as_ref(), k);
                match (input.fingerprints(), input.levels()) {
                    (Some(all), _) => flat.extend(
                        all[value as usize].iter().flat_map(|byte| (0..8).map(move |bit| f64::from(byte >> bit & 1))),
                    ),
                    (None, Some(levels)) => {
                        flat.extend((0..levels.values.len()).map(|level| f64::from(applies && level == value as usize)))
                    }
                    (None, None) => flat.push(if applies { input.share(value) } else { 0.5 }),
                }
            }
        }
        Array2::from_shape_vec((points.len(), flat.len() / points.len().max(1)), flat).expect("rows of one width")
    }
}
