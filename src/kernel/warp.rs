//! The input map of a table. Each number goes through a monotone, piecewise-linear *warp*, whose segments' rises are
//! learned. A few more features, the *directions*, are learned linear maps of the p warped numbers z: (3/√p) Aᵀz. The
//! entries of A are their *loadings*.

use std::ops::Range;

use super::maps::InputMap;
use super::{Embedding, Input, Inputs, Knots, Nature};

/// A column that is warped.
#[derive(Debug)]
pub(super) struct Number {
    pub input: usize,
    /// Those of a number. A category of two levels has none: its levels lie at ±1, and a new level between them.
    knots: Option<Knots>,
    /// The numbers of the hyperparameters that multiply its segments' rises.
    pub rises: Range<usize>,
}

#[derive(Debug)]
pub(super) struct InputWarp {
    pub numbers: Vec<Number>,
    pub directions: usize,
    /// The numbers of A's entries, direction by direction.
    loadings: Range<usize>,
}

impl Number {
    /// The warp and its slope.
    fn at(&self, values: &[f64], x: &[f64]) -> (f64, f64) {
        let Some(knots) = &self.knots else {
            return (f64::from(x[self.input + 1] == 1.0) - f64::from(x[self.input] == 1.0), 0.0);
        };
        let factors = values[self.rises.clone()].iter().copied().chain([1.0]);
        knots
            .shares(x[self.input])
            .zip(factors)
            .fold((0.0, 0.0), |sum, ((share, slope), factor)| (sum.0 + factor * share, sum.1 + factor * slope))
    }
}

impl InputWarp {
    /// Whether a leaf with a warp takes this column through it. Other categories are level codes.
    pub fn takes(inputs: &Inputs, column: &Input) -> bool {
        let is_pair = column.nature == Nature::OneHot && column.places.len() == 2;
        is_pair || !(column.nature.is_category() || inputs.is_on_globe(column.places.start))
    }

    /// The number of directions that this many numbers can have, of those asked for.
    pub fn directions_of(numbers: usize, asked: usize) -> usize {
        if numbers > 1 { asked.min(numbers) } else { 0 }
    }

    /// The warp of these columns, whose hyperparameters start at the number `next`.
    pub fn new(inputs: &Inputs, columns: &[&Input], directions: usize, mut next: usize) -> Self {
        let number = |column: &&Input| {
            let input = column.places.start;
            let knots = (!column.nature.is_category()).then(|| inputs.knots[input].clone());
            let rises = next..next + knots.as_ref().map_or(0, Knots::learned);
            next = rises.end;
            Number { input, knots, rises }
        };
        let numbers: Vec<Number> = columns.iter().map(number).collect();
        Self { loadings: next..next + directions * numbers.len(), numbers, directions }
    }

    fn gain(&self) -> f64 {
        3.0 / (self.numbers.len() as f64).sqrt()
    }

    /// The gradient in the warped number `k`, from that in all the features.
    fn gradient_in(&self, k: usize, values: &[f64], gradient: &[f64]) -> f64 {
        let loadings = values[self.loadings.clone()].iter().skip(k).step_by(self.numbers.len());
        gradient[k] + self.gain() * loadings.zip(&gradient[self.numbers.len()..]).map(|(a, g)| a * g).sum::<f64>()
    }
}

impl InputMap for InputWarp {
    fn apply(&self, at: &Embedding, x: &[f64], features: &mut [f64]) {
        let (warped, directions) = features.split_at_mut(self.numbers.len());
        warped.iter_mut().zip(&self.numbers).for_each(|(z, number)| *z = number.at(&at.values, x).0);
        for (direction, loadings) in directions.iter_mut().zip(at.values[self.loadings.clone()].chunks(warped.len())) {
            *direction = self.gain() * loadings.iter().zip(&*warped).map(|(a, z)| a * z).sum::<f64>();
        }
    }

    fn pull_back(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        for (k, number) in self.numbers.iter().enumerate() {
            out[number.input] += self.gradient_in(k, &at.values, gradient) * number.at(&at.values, x).1;
        }
    }

    fn parameters(&self) -> Range<usize> {
        self.numbers[0].rises.start..self.loadings.end
    }

    fn pull_back_to_parameters(&self, at: &Embedding, x: &[f64], gradient: &[f64], out: &mut [f64]) {
        let (count, gain) = (self.numbers.len(), self.gain());
        for (k, number) in self.numbers.iter().enumerate() {
            let of_number = self.gradient_in(k, &at.values, gradient);
            let shares = number.knots.iter().flat_map(|knots| knots.shares(x[number.input]));
            number
                .rises
                .clone()
                .zip(shares)
                .for_each(|(rise, (share, _))| out[rise] += of_number * at.values[rise] * share);
            let z = number.at(&at.values, x).0;
            let loadings = self.loadings.clone().skip(k).step_by(count);
            loadings.zip(&gradient[count..]).for_each(|(loading, g)| out[loading] += gain * z * g);
        }
    }

    fn size(&self, _: &Embedding, _: usize) -> f64 {
        1.0
    }
}
