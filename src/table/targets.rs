//! Reading targets: numbers, or the names of classes.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::levels::Levels;
use super::{Cell, Encoder};
use crate::error::{Result, require};
use crate::text::{label, listed};

/// Each class takes a model of its own.
const MOST_CLASSES: usize = 100;

/// A target whose values are classes. Two are one target, which is 1 for the second. Of more, each has a target that is 1
/// for it and 0 for the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classes {
    pub target: String,
    pub names: Levels,
}

/// 0 for no and 1 for yes.
fn answer(text: &str) -> Option<usize> {
    ["no", "yes", "n", "y"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|at| at % 2)
}

impl Classes {
    pub fn new(target: &str, names: Vec<String>) -> Self {
        Self { target: target.into(), names: names.into() }
    }

    /// The names of the model's targets.
    pub fn target_names(&self) -> Vec<String> {
        match &self.names.names[..] {
            [_, _] => vec![self.target.clone()],
            all => all.iter().map(|name| format!("{}={name}", self.target)).collect(),
        }
    }

    /// The model's targets, from each row's class.
    pub fn indicators(&self, codes: &[f64]) -> Array2<f64> {
        let count = self.target_names().len();
        let first = self.names.names.len() - count;
        Array2::from_shape_fn((codes.len(), count), |(row, k)| f64::from(codes[row] == (first + k) as f64))
    }

    /// Puts the classes that training met in order, and renumbers their `codes`. All spellings of yes are one class.
    pub(super) fn sort(&mut self, codes: &mut [f64]) -> Result<()> {
        let met = &self.names.names;
        let answers: Option<Vec<usize>> = met.iter().map(|name| answer(name)).collect();
        let mut sorted = met.clone();
        let number = |name: &String| name.parse::<f64>().unwrap_or(f64::INFINITY);
        sorted.sort_by(|a, b| number(a).total_cmp(&number(b)).then(a.cmp(b)));
        let places = match answers {
            Some(answers) => {
                let spelling = |(at, usual): (usize, &str)| {
                    answers.iter().position(|&answer| answer == at).map_or(usual.into(), |first| met[first].clone())
                };
                sorted = ["no", "yes"].into_iter().enumerate().map(spelling).collect();
                answers
            }
            None => met.iter().map(|name| sorted.iter().take_while(|other| *other != name).count()).collect(),
        };
        require!(
            sorted.len() > 1,
            "the target '{}' has only the class {}; give rows of two at least",
            self.target,
            listed(met)
        );
        codes.iter_mut().for_each(|code| *code = places[*code as usize] as f64);
        self.names = sorted.into();
        Ok(())
    }
}

impl Encoder {
    /// Parses a target, which may be missing. That of a class is its number.
    pub fn target(&mut self, cell: Cell<'_>) -> Result<Option<f64>, String> {
        if self.is_missing(cell, self.classes.is_some()) {
            return Ok(None);
        }
        let text = cell.text();
        let Some(Classes { names: levels, .. }) = &mut self.classes else {
            let word = answer(&text).filter(|_| self.domain.likelihood.model().is_binary());
            let value = word.map_or_else(|| self.plain.target(cell), |word| Ok(Some(word as f64)))?;
            return value.and_then(|y| self.domain.refusal(y)).map_or(Ok(value), Err);
        };
        let found = match levels.find(cell) {
            None if !self.training => {
                // A model of two classes also takes its own 0 and 1, unless those could be the names of classes.
                let is_pair = |test: fn(&String) -> bool| levels.names.len() == 2 && levels.names.iter().all(test);
                let digit = [0.0, 1.0].map(Cell::Number).into_iter().position(|number| number == cell.value());
                let word = answer(&text).filter(|_| is_pair(|name| answer(name).is_some()));
                levels.find_respelled(cell).or(word).or(digit.filter(|_| is_pair(|name| name.parse::<f64>().is_err())))
            }
            None if levels.names.len() < MOST_CLASSES => Some(levels.add(&text)),
            found => found,
        };
        found.map(|class| Some(class as f64)).ok_or_else(|| match self.training {
            true => format!(
                "the target is text with over {MOST_CLASSES} different values, such as '{}'; write numbers without units or separators, or merge the rare classes",
                label(&text, 40)
            ),
            false => format!(
                "the model has no class '{}'. It knows {}; correct the cell, or fit again with such rows",
                label(&text, 40),
                listed(&levels.names)
            ),
        })
    }
}
