//! What learning takes from the rows of several tasks: each one's size, and a first guess at their correlations.

use ndarray::{Array1, Array2, Axis, aview1};

use super::parameters::Parameters;
use crate::columnwise::moments;
use crate::dense::eigenvectors;
use crate::kernel::{Embedding, Family, Role, TaskVectors, Tasks, VectorForm};
use crate::likelihood::Likelihood;
use crate::observations::Observations;
use crate::points::{Metric, Neighbours};

/// The pairs of rows that all the correlations come from, and the least for each.
const PAIRS: (usize, usize) = (20_000, 50);
/// The share of a guessed correlation that a start has. The rest leaves each task a function of its own.
const TRUST: f64 = 0.8;
/// The rows that a level of fidelity needs for each lengthscale of its own.
pub(super) const ROWS_FOR_A_LENGTHSCALE: usize = 4;

fn rows_of_each(data: &Observations, tasks: &Tasks) -> Vec<Vec<u32>> {
    let mut rows = vec![Vec::new(); tasks.len() + 1];
    (0..).zip(tasks.of_rows(&data.x.coordinates)).for_each(|(row, task)| rows[task].push(row));
    rows.truncate(tasks.len());
    rows
}

/// The number of rows at each level of fidelity, if there are levels.
pub(super) fn rows_of_levels(data: &Observations) -> Vec<usize> {
    data.structure.fidelities().iter().flat_map(|tasks| rows_of_each(data, tasks)).map(|rows| rows.len()).collect()
}

/// A note on a best level of fidelity whose rows are too few for its intervals to be trusted.
pub(crate) fn scarce_level_note(data: &Observations) -> Option<String> {
    let (rows, inputs) = (*rows_of_levels(data).last()?, data.structure.numbers().len());
    let enough = ROWS_FOR_A_LENGTHSCALE * (inputs + 1);
    (rows < enough).then(|| {
        format!("the best fidelity has {rows} rows, so how it differs from the others is uncertain, and its intervals may be too narrow; about {enough} would settle that")
    })
}

/// A warning of a best level that has more rows than the cheapest, as it does if the column is a step or a cell size.
pub(crate) fn reversed_levels_warning(data: &Observations) -> Option<String> {
    let rows = rows_of_levels(data);
    let (cheapest, best) = (rows.first()?, rows.last()?);
    (best > &(2 * cheapest)).then(|| {
        format!("the highest fidelity is taken as the best, yet it has {best} rows and the lowest has {cheapest}; if a lower number is the better one, as with a step size, negate that column")
    })
}

/// Whether the rows have fidelities or derivatives, as those of simulations do.
pub(super) fn is_simulation(data: &Observations) -> bool {
    let structure = &data.structure;
    data.likelihood == Likelihood::Gaussian && (structure.fidelities().is_some() || structure.has_derivatives())
}

/// Each level of fidelity's std over `scale`. It is 1 where the rows do not show it, and for other tasks, which share a unit.
pub(super) fn sizes(data: &Observations, tasks: &Tasks, scale: f64) -> Vec<f64> {
    let is_shown = data.likelihood.model().has_noise() && data.structure.node.has(Family::Fidelity);
    let size = |rows: Vec<u32>| {
        let y = Array1::from_iter(rows.iter().map(|&row| data.y[row as usize]));
        let size = (is_shown && rows.len() > 1).then(|| moments(y.view()).1 / scale);
        size.filter(|&size| size > 1e-8).unwrap_or(1.0)
    };
    rows_of_each(data, tasks).into_iter().map(size).collect()
}

/// The correlation between the targets of each two tasks, where each row of the smaller is paired with its nearest in the other.
fn correlations(data: &Observations, embedding: &Embedding, tasks: &Tasks) -> Array2<f64> {
    let rows = rows_of_each(data, tasks);
    let count = (PAIRS.0 / tasks.len().pow(2)).max(PAIRS.1);
    let mut matrix = Array2::eye(tasks.len());
    for (larger, sources) in rows.iter().enumerate().filter(|(_, rows)| rows.len() > 2) {
        let index = Neighbours::new(Metric::Distance, &embedding.apply(data.x.select(sources)));
        let is_smaller =
            |&(task, rows): &(usize, &Vec<u32>)| rows.len() > 2 && (rows.len(), task) < (sources.len(), larger);
        for (smaller, queries) in rows.iter().enumerate().filter(is_smaller) {
            let some = Vec::from_iter(queries.iter().copied().step_by(queries.len().div_ceil(count)));
            let points = embedding.apply(data.x.select(&some));
            let nearest = (0..some.len()).map(|at| sources[index.nearest(&points, at, 1)[0] as usize]);
            let [a, b] = [Vec::from_iter(nearest), some].map(|rows| {
                let y = Vec::from_iter(rows.iter().map(|&row| data.y[row as usize]));
                let (mean, std) = moments(aview1(&y));
                (&aview1(&y) - mean) / std.max(f64::MIN_POSITIVE)
            });
            let correlation = a.dot(&b) / a.len() as f64;
            (matrix[(smaller, larger)], matrix[(larger, smaller)]) = (correlation, correlation);
        }
    }
    matrix
}

/// The entries of θ that make a leaf's vectors roughly match these correlations, by the hyperparameters' roles.
fn matching(vectors: &TaskVectors, correlations: &Array2<f64>) -> Vec<(Role, f64)> {
    let count = vectors.tasks.len();
    let VectorForm::Coregion(rank) = vectors.form else {
        let multiple = |task: usize| if correlations[(task - 1, task)] < -0.3 { -1.0 } else { 1.0 };
        return (1..count).map(|task| (Role::Multiple(task), multiple(task))).collect();
    };
    // Probabilistic principal components. A column of zeros would never move, so each has a least size.
    let directions = eigenvectors(correlations).unwrap_or_else(|| Array2::eye(count));
    let variances = (correlations.dot(&directions) * &directions).sum_axis(Axis(0));
    let rest = variances.iter().take(count - rank).sum::<f64>().max(0.0) / (count - rank).max(1) as f64;
    let weight = |(task, column): (usize, usize)| {
        let at = count - 1 - column;
        directions[(task, at)] * (TRUST * (variances[at] - rest)).max(0.05).sqrt()
    };
    let weights = Array2::from_shape_fn((count, rank), weight);
    let own = |task: usize| (Role::Diagonal(task), (1.0 - weights.row(task).pow2().sum()).max(0.1).ln());
    let shared = weights.indexed_iter().map(|((task, column), &weight)| (Role::Weight(task, column), weight));
    shared.chain((0..count).map(own)).collect()
}

/// The entries of θ that every start shares, with their values.
pub(super) fn first_entries(data: &Observations, parameters: &Parameters) -> Vec<(usize, f64)> {
    let structure = &parameters.structure;
    let mut entries = Vec::new();
    for tasks in structure.inputs.tasks.iter().filter(|_| !structure.has_derivatives()) {
        let values = parameters.values(&parameters.guess(1.0, 1.0, 0.01)).kernel;
        let correlations = correlations(data, &Embedding::new(structure, &data.x, values), tasks);
        for (leaf, part) in structure.parts.iter().enumerate() {
            let Some(vectors) = part.vectors.as_ref().filter(|vectors| vectors.tasks == *tasks) else { continue };
            let guesses = matching(vectors, &correlations);
            for (_, role, slot) in parameters.of_kernel().filter(|&(at, ..)| structure.hyperparameters[at].leaf == leaf)
            {
                entries.extend(guesses.iter().find(|guess| guess.0 == role).map(|guess| (slot, guess.1)));
            }
        }
    }
    entries
}

/// Groups of guesses in which each level of fidelity adds a small and slow correction to the one below.
pub(super) fn fidelity_starts(data: &Observations, parameters: &Parameters) -> Vec<Vec<Array1<f64>>> {
    let structure = &parameters.structure;
    let guess = |reach: f64, (slowness, share): (f64, f64), noise: f64| {
        let of_leaf = |leaf| {
            if structure.level_of(leaf).is_some_and(|(_, level)| level > 0) { (slowness, share) } else { (reach, 1.0) }
        };
        parameters.guess_by_leaf(of_leaf, noise)
    };
    let noises = if data.likelihood == Likelihood::Gaussian { &[0.03, 1e-5][..] } else { &[0.03] };
    let kind = |(reach, noise): (f64, f64)| {
        [(3.0, 1.0), (3.0, 0.03), (1.0, 0.01)].map(|own| guess(reach, own, noise)).to_vec()
    };
    noises.iter().flat_map(|&noise| [2.0, 0.5].map(|reach| kind((reach, noise)))).collect()
}
