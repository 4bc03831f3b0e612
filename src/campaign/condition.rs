//! Conditions on inputs, such as `{ solvent = "water", heat = { at_least = 100 } }`. They say which combinations are
//! forbidden, and when an input applies.

use serde::Deserialize;
use serde_json::Value;

use super::input::{Input, text_of};
use crate::names::find;
use crate::text::listed;

/// A condition as the user wrote it.
pub(super) type Written = serde_json::Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ends {
    at_least: Option<f64>,
    at_most: Option<f64>,
}

/// It holds where each of its inputs applies, and lies in one of its spans.
#[derive(Clone, Debug)]
pub(super) struct Condition(Vec<(usize, Vec<[f64; 2]>)>);

/// The span of a point's values that one level, one number or a pair of limits stands for.
fn span(input: &Input, written: &Value) -> Result<[f64; 2], String> {
    let (name, text) = (&input.name, text_of(written));
    if let Some(levels) = input.levels() {
        let place = levels.place(text.trim()).or_else(|| levels.place_of_variant(&text));
        let known = || listed(&Vec::from_iter(levels.values.iter().map(text_of)));
        return place
            .map(|place| [place as f64; 2])
            .ok_or_else(|| format!("'{text}' is no level of '{name}', which has {}", known()));
    }
    let limits = "write limits, as in { at_least = 100 }";
    match (written.as_f64().map(|value| input.recognise(value)), Ends::deserialize(written)) {
        (Some(value), _) if input.choices().is_some() && input.allows(value) => Ok([value; 2]),
        (Some(_), _) => Err(format!("{text} is not among the steps or levels of '{name}'; {limits}")),
        (_, Ok(Ends { at_least: Some(low), at_most: Some(high) })) if low > high => {
            Err(format!("no '{name}' is at least {low} and at most {high}; for either one, write a list of two limits"))
        }
        (_, Ok(Ends { at_least, at_most })) if at_least.or(at_most).is_some() => {
            Ok([at_least.unwrap_or(f64::NEG_INFINITY), at_most.unwrap_or(f64::INFINITY)])
        }
        _ => Err(format!("'{name}' is a number; give one of its values, or {limits}")),
    }
}

impl Condition {
    pub fn new(written: &Written, inputs: &[Input]) -> Result<Self, String> {
        let names = Vec::from_iter(inputs.iter().map(|input| input.name.clone()));
        let test = |(name, value): (&String, &Value)| {
            let k = find(&names, name).map_err(|_| format!("'{name}' is not among the inputs {}", listed(&names)))?;
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            Ok((k, values.iter().map(|value| span(&inputs[k], value)).collect::<Result<_, String>>()?))
        };
        if written.is_empty() {
            return Err("it names no input; write it as in { solvent = \"water\" }".into());
        }
        written.iter().map(test).collect::<Result<_, String>>().map(Self)
    }

    pub fn holds(&self, point: &[f64], applies: impl Fn(usize) -> bool) -> bool {
        self.0
            .iter()
            .all(|(k, spans)| applies(*k) && spans.iter().any(|[low, high]| (low..=high).contains(&&point[*k])))
    }
}
