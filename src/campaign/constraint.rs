//! Linear constraints: reading one, and moving a point until it meets them.

use super::input::{Input, Point};
use crate::text::listed;

/// The rounding error that is tolerated, relative to the size of the terms.
const SLACK: f64 = 1e-12;
/// The most iterations of [`project`]. Each but the last clamps an input to a bound or activates a constraint.
const SWEEPS: usize = 200;
const DEEPEST: usize = 32;

/// weights · x ≤ bound, or equal to it.
#[derive(Clone, Debug)]
pub(super) struct Constraint {
    pub text: String,
    pub weights: Vec<f64>,
    bound: f64,
    pub is_equality: bool,
}

/// A weight for each input, and then a constant.
type Linear = Vec<f64>;

struct Parser<'a> {
    rest: &'a str,
    inputs: &'a [Input],
    depth: usize,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(to: &mut [f64], scale: f64, other: &[f64]) {
    to.iter_mut().zip(other).for_each(|(weight, other)| *weight += scale * other);
}

fn constant(of: &Linear) -> Option<f64> {
    of.split_last().filter(|(_, weights)| weights.iter().all(|&weight| weight == 0.0)).map(|(&last, _)| last)
}

impl Parser<'_> {
    fn take(&mut self, spellings: &[&str]) -> bool {
        self.rest = self.rest.trim_start();
        spellings.iter().find_map(|spelling| self.rest.strip_prefix(spelling)).map(|rest| self.rest = rest).is_some()
    }

    fn sum(&mut self) -> Result<Linear, String> {
        let mut total = vec![0.0; self.inputs.len() + 1];
        for terms in 0.. {
            let sign = if self.take(&["-", "−"]) {
                -1.0
            } else if self.take(&["+"]) || terms == 0 {
                1.0
            } else {
                break;
            };
            add(&mut total, sign, &self.product()?);
        }
        Ok(total)
    }

    fn product(&mut self) -> Result<Linear, String> {
        let mut total = self.factor()?;
        loop {
            let divides = self.take(&["/"]);
            if !(divides || self.take(&["*", "×"]) || self.rest.starts_with(|c: char| c.is_alphabetic() || c == '(')) {
                return Ok(total);
            }
            let other = self.factor()?;
            let (linear, scale) = match (constant(&total), constant(&other)) {
                (_, Some(scale)) => (total, if divides { scale.recip() } else { scale }),
                (Some(scale), None) if !divides => (other, scale),
                _ => return Err("it is not linear; multiply inputs by numbers alone".into()),
            };
            total = linear.iter().map(|weight| weight * scale).collect();
        }
    }

    fn factor(&mut self) -> Result<Linear, String> {
        self.rest = self.rest.trim_start();
        let mut linear = vec![0.0; self.inputs.len() + 1];
        // A name may hold spaces and signs, so the longest one that fits is meant.
        let fits = |input: &Input| {
            let after = self.rest.strip_prefix(&input.name);
            after.is_some_and(|after| !after.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
        };
        let named = self.inputs.iter().enumerate().filter(|entry| fits(entry.1)).max_by_key(|entry| entry.1.name.len());
        let is_numeral = self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let numeral = |end: usize| Some((end, self.rest.get(..end)?.parse::<f64>().ok()?));
        if let Some((k, input)) = named {
            if input.levels().is_some() {
                return Err(format!("'{}' has levels that are not numbers; constrain numbers alone", input.name));
            }
            linear[k] = 1.0;
            self.rest = &self.rest[input.name.len()..];
        } else if let Some((end, value)) = (1..=40).rev().filter(|_| is_numeral).find_map(numeral) {
            linear[self.inputs.len()] = value;
            self.rest = &self.rest[end..];
        } else if self.depth < DEEPEST && self.take(&["("]) {
            self.depth += 1;
            linear = self.sum()?;
            self.depth -= 1;
            if !self.take(&[")"]) {
                return Err("a bracket is not closed; close it".into());
            }
        } else {
            let names: Vec<String> = self.inputs.iter().map(|input| input.name.clone()).collect();
            return Err(format!(
                "a number or an input should stand at '{}'. The inputs are {}",
                self.rest,
                listed(&names)
            ));
        }
        Ok(linear)
    }
}

impl Constraint {
    /// Parses a constraint for each comparison in the text, so `0 <= a <= 1` gives two.
    pub fn parse(text: &str, inputs: &[Input]) -> Result<Vec<Self>, String> {
        let mut parser = Parser { rest: text, inputs, depth: 0 };
        let mut all = Vec::new();
        let mut left = parser.sum()?;
        while all.is_empty() || !parser.rest.is_empty() {
            let comparisons: [(&[&str], f64, bool); 3] =
                [(&["<=", "≤"], 1.0, false), (&[">=", "≥"], -1.0, false), (&["==", "="], 1.0, true)];
            let Some((_, sign, is_equality)) = comparisons.into_iter().find(|comparison| parser.take(comparison.0))
            else {
                return Err(format!("<=, >= or = should stand at '{}'; write it as in a + 2*b <= 1.5", parser.rest));
            };
            let right = parser.sum()?;
            let mut weights: Linear = left.iter().zip(&right).map(|(left, right)| sign * (left - right)).collect();
            if constant(&weights).is_some() || !weights.iter().all(|weight| weight.is_finite()) {
                return Err("it must depend on an input, with finite numbers".into());
            }
            let bound = -weights.pop().expect("the constant");
            all.push(Self { text: text.into(), weights, bound, is_equality });
            left = right;
        }
        Ok(all)
    }

    /// Whether some point of the box from `low` to `high` satisfies the constraint.
    pub fn is_reachable(&self, low: &[f64], high: &[f64]) -> bool {
        let terms =
            || self.weights.iter().zip(low.iter().zip(high)).map(|(weight, (low, high))| [weight * low, weight * high]);
        let slack = SLACK * terms().map(|[a, b]| a.abs().max(b.abs())).sum::<f64>();
        terms().map(|[a, b]| a.min(b)).sum::<f64>() <= self.bound + slack
            && (!self.is_equality || terms().map(|[a, b]| a.max(b)).sum::<f64>() >= self.bound - slack)
    }

    /// weights · x.
    pub fn sum(&self, point: &[f64]) -> f64 {
        dot(&self.weights, point)
    }

    pub fn holds(&self, point: &[f64]) -> bool {
        self.is_reachable(point, point)
    }

    /// Whether it holds, if each input may be off by this share of its range.
    pub fn nearly_holds(&self, point: &[f64], inputs: &[Input], share: f64) -> bool {
        let corner = |sign: f64| -> Point {
            let moved = |(value, input): (&f64, &Input)| value + sign * share * (input.ends()[1] - input.ends()[0]);
            point.iter().zip(inputs).map(moved).collect()
        };
        self.is_reachable(&corner(-1.0), &corner(1.0))
    }
}

/// Moves the `free` inputs within their bounds until the constraints hold, and returns whether they do. It is a
/// heuristic, and can fail although a feasible point exists.
///
/// A violated constraint becomes active, and is then treated as an equality. Each active constraint moves the point
/// orthogonally to the earlier ones (Gram–Schmidt), with every input scaled by its range.
pub(super) fn project(point: &mut [f64], constraints: &[Constraint], ends: &[[f64; 2]], free: &[bool]) -> bool {
    let mut widths: Vec<f64> =
        ends.iter().zip(free).map(|([low, high], &free)| f64::from(free) * (high - low)).collect();
    let mut held: Vec<usize> = (0..constraints.len()).filter(|&c| constraints[c].is_equality).collect();
    for _ in 0..SWEEPS {
        let broken: Vec<usize> = (0..constraints.len()).filter(|&c| !constraints[c].holds(point)).collect();
        if broken.is_empty() {
            return true;
        }
        let new = broken.into_iter().find(|c| !held.contains(c));
        held.extend(new);
        let mut directions: Vec<Vec<f64>> = Vec::new();
        for constraint in held.iter().map(|&c| &constraints[c]) {
            let normal: Vec<f64> =
                constraint.weights.iter().zip(&widths).map(|(weight, width)| weight * width).collect();
            let mut direction = normal.clone();
            directions.iter().for_each(|other| add(&mut direction, -dot(&normal, other), other));
            let length = dot(&direction, &direction).sqrt();
            if length > 1e-7 * dot(&normal, &normal).sqrt() {
                direction.iter_mut().for_each(|component| *component /= length);
                let step = (constraint.bound - dot(&constraint.weights, point)) / length;
                (0..point.len()).for_each(|k| point[k] += step * direction[k] * widths[k]);
                directions.push(direction);
            }
        }
        let mut stopped = false;
        for (k, &[low, high]) in ends.iter().enumerate() {
            if !(low..=high).contains(&point[k]) {
                point[k] = point[k].clamp(low, high);
                widths[k] = 0.0;
                stopped = true;
            }
        }
        if new.is_none() && !stopped {
            break;
        }
    }
    constraints.iter().all(|constraint| constraint.holds(point))
}
