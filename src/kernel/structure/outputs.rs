//! Binding tasks to a kernel: the leaves of their vectors, and their own means, noises and derivatives.

use std::ops::Range;

use ndarray::{Array2, ArrayRef2};

use super::{Role, Scale, Structure};
use crate::dense::multiply;
use crate::error::{Result, invalid, refuse, require};
use crate::kernel::differentiated::Functionals;
use crate::kernel::tasks::{Indicators, SHRINKAGE};
use crate::kernel::{Covariance, Family, Input, Leaf, Profile, Setting, TaskVectors, Tasks, VectorForm};
use crate::points::CODE_UNIT;

/// The columns of W where none are asked for. With one fewer than the tasks, B can be any covariance. The many
/// levels of a category seldom have the rows for that, and get one.
const USUAL_RANK: usize = 4;

impl Structure {
    /// Adds the hyperparameters and the coordinates of a `coregion` or a `fidelity` leaf.
    pub(super) fn add_task_vectors(&mut self, leaf: &Leaf, column: &Input) -> Result<TaskVectors> {
        let tasks = self.inputs.tasks.iter().find(|tasks| tasks.places == column.places).cloned();
        let tasks = tasks.ok_or_else(|| invalid!("the levels of '{}' are not known", column.name))?;
        let (count, name, mut first) = (tasks.len(), &column.name, self.hyperparameters.len());
        let form = if leaf.family == Family::Coregion {
            let is_target = self.has_hidden_outputs() && self.outputs() == Some(&tasks);
            let rank =
                leaf.rank.unwrap_or(if is_target || count <= USUAL_RANK + 1 { USUAL_RANK.min(count - 1) } else { 1 });
            require!(rank <= count, "'{name}' has {count} levels, so its rank cannot be {rank}; give a lower one");
            let weights = (0..count * rank).map(|at| Role::Weight(at / rank, at % rank));
            self.add_listed("weights", weights.collect(), &leaf.weights)?;
            self.add_listed("diagonal", (0..count).map(Role::Diagonal).collect(), &leaf.diagonal)?;
            VectorForm::Coregion(rank)
        } else {
            require!(
                !tasks.values.is_empty(),
                "'{name}' holds words, which have no order; number the fidelities, with a higher number for a better one"
            );
            let level = leaf.level.filter(|level| (1..=count).contains(level));
            let level = level.ok_or_else(|| invalid!("a fidelity leaf on '{name}' needs a level from 1 to {count}"))?;
            let is_alike = |other: &&TaskVectors| other.tasks == tasks && matches!(other.form, VectorForm::Fidelity(_));
            let earlier = self.task_vectors().find(is_alike).map(|earlier| earlier.first);
            match earlier {
                Some(_) if !leaf.multiples.is_empty() => {
                    refuse!("all levels have the same multiples; give them to the first leaf")
                }
                Some(earlier) => first = earlier,
                None => self.add_listed("multiples", (1..count).map(Role::Multiple).collect(), &leaf.multiples)?,
            }
            VectorForm::Fidelity(level - 1)
        };
        let vectors = TaskVectors { tasks, form, first };
        let features = self.add_map(vectors.clone(), vectors.width());
        self.coordinates.extend(features.map(|feature| (feature, Scale::Norm(2f64.powi(SHRINKAGE)))));
        Ok(vectors)
    }

    pub fn task_vectors(&self) -> impl Iterator<Item = &TaskVectors> {
        self.parts.iter().filter_map(|part| part.vectors.as_ref())
    }

    /// The level of fidelity, from 0, whose own function a leaf is part of, and the tasks that it is among.
    pub fn level_of(&self, leaf: usize) -> Option<(&Tasks, usize)> {
        let beside = self.terms.iter().find(|term| term.contains(&leaf))?;
        beside.iter().filter_map(|&other| self.parts[other].vectors.as_ref()).find_map(|vectors| match vectors.form {
            VectorForm::Fidelity(level) => Some((&vectors.tasks, level)),
            VectorForm::Coregion(_) => None,
        })
    }

    /// The tasks that have means and noises of their own.
    pub fn outputs(&self) -> Option<&Tasks> {
        self.inputs.outputs.as_ref().and(self.inputs.tasks.first())
    }

    /// The levels of fidelity, if the model was given those.
    pub fn fidelities(&self) -> Option<&Tasks> {
        self.outputs().filter(|_| !self.has_hidden_outputs())
    }

    pub fn has_hidden_outputs(&self) -> bool {
        self.inputs.outputs.as_ref().is_some_and(|outputs| outputs.is_hidden)
    }

    pub fn has_derivatives(&self) -> bool {
        matches!(self.covariance, Covariance::Differentiated(_))
    }

    /// The numbers of the outputs' noise variances, which are the last hyperparameters.
    pub fn noises(&self) -> Range<usize> {
        let count = self.inputs.outputs.as_ref().map_or(0, |outputs| outputs.noises.len());
        self.hyperparameters.len() - count..self.hyperparameters.len()
    }

    /// The mean of the outputs' noise variances, if they have their own.
    pub fn mean_noise(&self, values: &[f64]) -> Option<f64> {
        ndarray::aview1(&values[self.noises()]).mean()
    }

    /// Each row's noise variance over that mean.
    pub fn relative_noise(&self, values: &[f64], x: &ArrayRef2<f64>) -> Option<Vec<f64>> {
        let (mean, noises) = (self.mean_noise(values)?, &values[self.noises()]);
        let ratio = |task: usize| if mean > 0.0 { noises[task] / mean } else { 1.0 };
        Some(self.outputs()?.of_rows(x).into_iter().map(ratio).collect())
    }

    /// The covariance between the outputs at one place, on average over the first fit's rows.
    pub fn output_covariance(&self, values: &[f64]) -> Option<Array2<f64>> {
        let tasks = self.outputs()?;
        let of_term = |(term, weight): (&Vec<usize>, f64)| {
            let vectors = term.iter().filter_map(|&leaf| self.parts[leaf].vectors.as_ref());
            vectors.filter(|vectors| vectors.tasks == *tasks).fold(
                Array2::from_elem([tasks.len(); 2], weight),
                |product, vectors| {
                    let matrix = vectors.matrix(values);
                    product * multiply(&matrix, &matrix.t()) / vectors.mean_variance(values)
                },
            )
        };
        self.terms.iter().zip(self.weights(values)).map(of_term).reduce(|sum, term| sum + term)
    }

    pub(super) fn add_noises(&mut self) {
        let settings = self.inputs.outputs.iter().flat_map(|outputs| outputs.noises.clone());
        let noise =
            |(task, setting): (usize, Setting)| super::Hyperparameter { leaf: 0, role: Role::Noise(task), setting };
        self.hyperparameters.extend(Vec::from_iter(settings.enumerate().map(noise)));
    }

    /// Gives the trend an indicator for each output after the first.
    pub(super) fn add_indicators(&mut self) {
        let Some(tasks) = self.outputs().cloned().filter(|_| self.inputs.trend.is_some()) else { return };
        self.indicators = tasks.len() - 1;
        for feature in self.add_map(Indicators(tasks), self.indicators) {
            self.trended.push(self.coordinates.len());
            self.coordinates.push((feature, Scale::Faint(f64::from(1 << 30))));
        }
    }

    /// The covariance of values and derivatives, if the outputs are those. It adds the coordinates that tell them apart.
    pub(super) fn differentiate(&mut self) -> Result<Option<Covariance>> {
        let inputs = self.inputs.outputs.iter().flat_map(|outputs| outputs.derivatives.clone());
        let (Some(tasks), inputs @ [_, ..]) = (self.outputs().cloned(), &Vec::from_iter(inputs)[..]) else {
            return Ok(None);
        };
        let profile = match self.parts[..] {
            [super::Part { family: Family::Stationary(profile), .. }] if profile != Profile::Matern12 => profile,
            _ => refuse!(
                "observed gradients need a smooth kernel of one leaf; choose rbf, matern52 or matern32, or omit the kernel"
            ),
        };
        require!(
            self.maps.len() == 1 && self.levels.is_empty() && self.inputs.trend.is_none(),
            "observed gradients go with no angle, warp, sphere, trend or category of over 1,000 levels; omit it"
        );
        let derivative = |&(input, change): &(usize, f64)| match self
            .coordinates
            .iter()
            .enumerate()
            .find(|(_, read)| read.0 == input)
        {
            Some((axis, &(_, Scale::Learned(lengthscale)))) => Ok((axis, lengthscale, change)),
            _ => refuse!("a gradient is given in an input that the kernel does not use; name it in the kernel"),
        };
        let derivatives = inputs.iter().map(derivative).collect::<Result<_>>()?;
        let features = self.add_map(Functionals { tasks, derivatives }, 2);
        self.coordinates.extend(features.map(|feature| (feature, Scale::Norm(CODE_UNIT.recip()))));
        Ok(Some(Covariance::Differentiated(profile)))
    }
}
