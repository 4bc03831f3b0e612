//! The space as the user wrote it, in TOML or as a dictionary.

use serde::Deserialize;
use serde_json::Value;

use super::condition::Written;
use super::input::{Input, Kind, Levels};
use super::outcome::Outcome;
use crate::error::{Result, invalid, require};
use crate::names::fold;

/// The column that says when a row was suggested.
pub(crate) const ROUND: &str = "round";
pub(super) const MOST_LEVELS: usize = 1000;
const MOST_INPUTS: usize = 1000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    #[serde(default)]
    pub(super) constraints: Vec<String>,
    #[serde(default)]
    pub(super) forbidden: Vec<Written>,
    /// The path of a file of candidates.
    pub candidates: Option<String>,
    #[serde(default)]
    inputs: toml::Table,
    #[serde(default)]
    outcomes: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { range = [0, 1] } or { levels = [\"a\", \"b\"] }")]
struct InputSpec {
    range: Option<Vec<f64>>,
    step: Option<f64>,
    #[serde(default)]
    integer: bool,
    scale: Option<Spacing>,
    levels: Option<Vec<Value>>,
    #[serde(default)]
    fingerprint: bool,
    #[serde(default)]
    per_batch: bool,
    when: Option<Written>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Spacing {
    Linear,
    Log,
}

/// An input as declared. Without a `kind`, it is inferred from the candidates' column.
#[derive(Clone, Default)]
pub(super) struct Declared {
    pub name: String,
    pub kind: Option<Kind>,
    pub is_log: bool,
    pub is_per_batch: bool,
    pub when: Option<Written>,
}

impl InputSpec {
    fn kind(self) -> Result<Option<Kind>, String> {
        let is_stepped = self.integer || self.step.is_some();
        match (self.range, self.levels, self.fingerprint) {
            (Some(range), None, false) => of_range(&range, self.step, self.integer).map(Some),
            (None, _, _) if is_stepped => Err("step and integer need a range; add one".into()),
            (None, Some(levels), false) => of_levels(levels).map(Some),
            (None, None, true) => Ok(Some(Kind::Levels(Levels::of_fingerprints()))),
            (None, None, false) => Ok(None),
            _ => Err("give only one of range, levels and fingerprint".into()),
        }
    }
}

fn of_range(range: &[f64], step: Option<f64>, integer: bool) -> Result<Kind, String> {
    let &[low, high] = range else { return Err("a range has two numbers, as in range = [0, 1]".into()) };
    if !(0.0..1e150).contains(&(high - low)) {
        return Err(format!(
            "the range from {low} to {high} is empty or endless; give two finite ends, the lower first"
        ));
    }
    let Some(step) = step.or(integer.then_some(1.0)) else {
        return Ok(if low == high { Kind::Numbers(vec![low]) } else { Kind::Range { low, high } });
    };
    if !(step > 0.0 && step.is_finite()) || (integer && step.fract() != 0.0) {
        return Err(format!("the step is {step}; give one above zero, and for integers a whole one"));
    }
    let first = if integer { low.ceil() } else { low };
    match ((high - first) / step + 1e-9).floor() + 1.0 {
        ..1.0 => Err(format!("there is no integer from {low} to {high}; widen the range")),
        1e12.. => Err("it has more than 10¹² steps; take a larger step, or none".into()),
        count => Ok(Kind::Steps { low: first, step, count: count as usize }),
    }
}

fn of_levels(values: Vec<Value>) -> Result<Kind, String> {
    if !(1..=MOST_LEVELS).contains(&values.len()) {
        return Err(format!("it has {} levels; give from 1 to {MOST_LEVELS}", values.len()));
    }
    let numbers: Option<Vec<f64>> = values.iter().map(Value::as_f64).collect();
    let mut levels = Levels::default();
    for (place, value) in values.into_iter().enumerate() {
        let is_blank = value.as_str().is_some_and(|text| text.trim().is_empty());
        if is_blank || !(value.is_string() || value.is_number() || value.is_boolean()) {
            return Err(format!("{value} cannot be a level; give a word such as \"none\", or a finite number"));
        }
        if levels.add(value.clone())? != place {
            return Err(format!("the level {value} is there twice; remove one"));
        }
    }
    levels.allowed = levels.values.len();
    Ok(numbers.map_or(Kind::Levels(levels), sorted))
}

pub(super) fn sorted(mut numbers: Vec<f64>) -> Kind {
    numbers.sort_by(f64::total_cmp);
    numbers.dedup();
    Kind::Numbers(numbers)
}

impl Declared {
    pub fn with_kind(&self, kind: Kind) -> Result<Input> {
        let input = Input { name: self.name.clone(), kind, is_log: self.is_log, is_per_batch: self.is_per_batch };
        require!(
            !input.is_log || (input.levels().is_none() && input.ends()[0] > 0.0),
            "input '{}': a log scale needs numbers above zero; raise the least one, or omit the scale",
            input.name
        );
        Ok(input)
    }
}

/// An entry of `[inputs]` or `[outcomes]`.
fn entry<T: serde::de::DeserializeOwned>(role: &str, name: &str, value: &toml::Value) -> Result<T> {
    require!(
        value.is_table() || !["constraints", "candidates", "forbidden"].contains(&name),
        "{name} stands under [{role}s]; move it to the top of the file, above every [section]"
    );
    require!(!name.trim().is_empty(), "an {role} has no name; give it one");
    value
        .clone()
        .try_into()
        .map_err(|error: toml::de::Error| invalid!("{role} '{name}': {}", error.to_string().trim().replace('\n', " ")))
}

impl Spec {
    pub fn from_toml(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| invalid!("the space cannot be read: {error}"))
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.inputs.keys().map(String::as_str)
    }

    pub(super) fn inputs(&self) -> Result<Vec<Declared>> {
        require!(
            self.inputs.len() <= MOST_INPUTS,
            "the space has {} inputs; give at most {MOST_INPUTS}",
            self.inputs.len()
        );
        let mut seen = std::collections::HashSet::from([ROUND.to_owned()]);
        for name in self.inputs.keys().chain(self.outcomes.keys()) {
            let checked = if fold(name) == ROUND { ROUND } else { name.trim() };
            require!(
                seen.insert(checked.into()),
                "the name '{name}' is taken, by another column or by the rounds; rename it"
            );
        }
        let declared = |(name, value): (&String, &toml::Value)| {
            let spec: InputSpec = entry("input", name, value)?;
            let (is_log, is_per_batch, when) = (spec.scale == Some(Spacing::Log), spec.per_batch, spec.when.clone());
            let kind = spec.kind().map_err(|reason| invalid!("input '{name}': {reason}"))?;
            Ok(Declared { name: name.trim().into(), kind, is_log, is_per_batch, when })
        };
        self.inputs.iter().map(declared).collect()
    }

    pub(super) fn outcomes(&self) -> Result<Vec<Outcome>> {
        self.outcomes.iter().map(|(name, value)| entry::<Outcome>("outcome", name, value)?.named(name)).collect()
    }
}
