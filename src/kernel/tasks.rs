//! Related functions, or *tasks*, which are the levels of one column. Each task has a learned vector, and a leaf is the dot
//! product of two rows' vectors.
//!
//! For `coregion` those products are B = WWᵀ + diag(κ) (Bonilla, Chai and Williams 2008). For `fidelity` a vector is one
//! number: how much of one level's own function the task has (Kennedy and O'Hagan 2000).

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef2, ArrayView1};
use serde::{Deserialize, Serialize};

use super::maps::InputMap;
use super::{Embedding, Input, Nature, Setting};
use crate::error::{Result, require};

/// The vectors' coordinates are divided by 2 to this power, and their product is multiplied back. A row's neighbours are
/// then the rows near it, whatever their task.
pub(crate) const SHRINKAGE: i32 = 24;
const MOST_TASKS: usize = 256;

/// The column whose levels are tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tasks {
    pub places: Range<usize>,
    /// The distinct values of a number, in ascending order. A category has none.
    pub values: Vec<f64>,
}

/// What the first [`Tasks`] of some inputs have of their own: each has a mean, and may have a noise.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outputs {
    /// Whether the column was added to the user's, to number the targets or the derivatives.
    pub is_hidden: bool,
    /// The setting of each task's noise variance. There are none if the rows have their own, or share one.
    pub noises: Vec<Setting>,
    /// If the tasks after the first are its derivatives: the input of each, and the change in that input which it is for.
    pub derivatives: Vec<(usize, f64)>,
}

impl Tasks {
    /// The levels of this column among these rows.
    pub fn new(column: &Input, x: &ArrayRef2<f64>) -> Result<Self> {
        let mut values =
            if column.nature == Nature::OneHot { Vec::new() } else { x.column(column.places.start).to_vec() };
        values.sort_by(f64::total_cmp);
        values.dedup();
        let tasks = Self { places: column.places.clone(), values };
        require!(
            tasks.len() <= MOST_TASKS,
            "'{}' has {} levels, and a covariance is learned between at most {MOST_TASKS}; give it a categorical leaf",
            column.name,
            tasks.len()
        );
        Ok(tasks)
    }

    pub fn len(&self) -> usize {
        if self.values.is_empty() { self.places.len() } else { self.values.len() }
    }

    /// A row's task. One that the fit did not have gets the number after the last.
    pub fn of(&self, x: ArrayView1<'_, f64>) -> usize {
        if self.values.is_empty() {
            return self.places.clone().take_while(|&k| x[k] != 1.0).count();
        }
        // A file of f32 has the values rounded.
        let value = x[self.places.start];
        let exact = self.values.iter().position(|&known| known == value);
        exact.or_else(|| self.values.iter().position(|&known| known as f32 == value as f32)).unwrap_or(self.len())
    }

    pub fn of_rows(&self, x: &ArrayRef2<f64>) -> Vec<usize> {
        x.rows().into_iter().map(|row| self.of(row)).collect()
    }

    pub fn is_sound(&self, inputs: usize) -> bool {
        self.places.start < self.places.end && self.places.end <= inputs && self.len() <= MOST_TASKS
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum VectorForm {
    /// Its hyperparameters are W by rows, with this many columns, and then κ.
    Coregion(usize),
    /// The function of the level with this number. Its hyperparameters are each later level's multiple of the one before.
    Fidelity(usize),
}

/// The vectors of one leaf. As features, their mean squared length is 1.
#[derive(Clone, Debug)]
pub(crate) struct TaskVectors {
    pub tasks: Tasks,
    pub form: VectorForm,
    /// The number of its first hyperparameter.
    pub first: usize,
}

impl TaskVectors {
    /// A category has a further coordinate for a level that the fit did not have.
    pub fn width(&self) -> usize {
        match self.form {
            VectorForm::Coregion(rank) => rank + self.tasks.len() + usize::from(self.tasks.values.is_empty()),
            VectorForm::Fidelity(_) => 1,
        }
    }

    /// How much of level `level`'s function a task has, with one of the multiples left out.
    fn share(&self, values: &[f64], level: usize, task: usize, left_out: usize) -> f64 {
        let steps = (level..task).filter(|&step| step != left_out);
        if task < level { 0.0 } else { steps.map(|step| values[self.first + step]).product() }
    }

    fn write(&self, values: &[f64], task: usize, vector: &mut [f64]) {
        let count = self.tasks.len();
        vector.fill(0.0);
        match self.form {
            VectorForm::Coregion(rank) if task < count => {
                vector[..rank].copy_from_slice(&values[self.first + task * rank..][..rank]);
                vector[rank + task] = values[self.first + count * rank + task].sqrt();
            }
            VectorForm::Coregion(_) => vector[self.width() - 1] = self.mean_variance(values).sqrt(),
            VectorForm::Fidelity(level) => vector[0] = self.share(values, level, task.min(count - 1), usize::MAX),
        }
    }

    /// Tasks × width.
    pub fn matrix(&self, values: &[f64]) -> Array2<f64> {
        let mut flat = vec![0.0; self.tasks.len() * self.width()];
        flat.chunks_mut(self.width()).enumerate().for_each(|(task, vector)| self.write(values, task, vector));
        Array2::from_shape_vec((self.tasks.len(), self.width()), flat).expect("sized above")
    }

    /// The mean of the vectors' squared lengths.
    pub fn mean_variance(&self, values: &[f64]) -> f64 {
        let count = self.tasks.len();
        let total: f64 = match self.form {
            VectorForm::Coregion(rank) => {
                let (weights, diagonal) = values[self.first..][..count * (rank + 1)].split_at(count * rank);
                weights.iter().map(|weight| weight * weight).chain(diagonal.iter().copied()).sum()
            }
            VectorForm::Fidelity(level) => {
                (level..count).map(|task| self.share(values, level, task, usize::MAX).powi(2)).sum()
            }
        };
        total / count as f64
    }

    /// Each hyperparameter's number, with the column of [`Self::matrix`] that it moves and that column's derivative in it,
    /// or in its logarithm if it is positive.
    pub fn tangents(&self, values: &[f64]) -> Vec<(usize, usize, Array1<f64>)> {
        let count = self.tasks.len();
        let only = |task: usize, value: f64| Array1::from_shape_fn(count, |at| if at == task { value } else { 0.0 });
        match self.form {
            VectorForm::Coregion(rank) => {
                let weights = (0..count * rank).map(|at| (self.first + at, at % rank, only(at / rank, 1.0)));
                let diagonal = (0..count).zip(self.first + count * rank..);
                weights
                    .chain(diagonal.map(|(task, at)| (at, rank + task, only(task, 0.5 * values[at].sqrt()))))
                    .collect()
            }
            VectorForm::Fidelity(level) => {
                let of_step = |step: usize| {
                    let entry = |task: usize| if task > step { self.share(values, level, task, step) } else { 0.0 };
                    (self.first + step, 0, Array1::from_shape_fn(count, entry))
                };
                (level..count - 1).map(of_step).collect()
            }
        }
    }
}

impl InputMap for TaskVectors {
    fn apply(&self, at: &Embedding, x: &[f64], features: &mut [f64]) {
        self.write(&at.values, self.tasks.of(x.into()), features);
        let length = self.mean_variance(&at.values).sqrt();
        features.iter_mut().for_each(|feature| *feature /= length);
    }

    fn pull_back(&self, _: &Embedding, _: &[f64], _: &[f64], _: &mut [f64]) {}

    fn size(&self, _: &Embedding, _: usize) -> f64 {
        1.0
    }
}

/// For each task after the first, 1 in its rows and 0 in the others. A trend reads them.
#[derive(Debug)]
pub(super) struct Indicators(pub Tasks);

impl InputMap for Indicators {
    fn apply(&self, _: &Embedding, x: &[f64], features: &mut [f64]) {
        let task = self.0.of(x.into());
        features.iter_mut().zip(1..).for_each(|(feature, at)| *feature = f64::from(at == task));
    }

    fn pull_back(&self, _: &Embedding, _: &[f64], _: &[f64], _: &mut [f64]) {}

    fn size(&self, _: &Embedding, _: usize) -> f64 {
        1.0
    }
}
