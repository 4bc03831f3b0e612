//! The posterior mean and its samples as functions: f₀(·) + k(·, X) w (Wilson et al. 2021).
//!
//! Each draw's column is a sample's zero-mean part, whose accuracy therefore
//! does not depend on the size of the targets.

use std::sync::Arc;

use ndarray::{Array2, Array3, s};

use super::Prior;
use crate::backend::{Engine, Expansion, Resident, Space, Term};
use crate::error::Result;
use crate::points::{Points, place_rows, ranges};
use crate::report::Precision;
use crate::solver::{Columns, System};

pub(crate) struct Functions {
    pub system: Arc<System>,
    pub prior: Prior,
    pub weights: Array2<f64>,
    /// The precision that the weights were solved in. Large weights that cancel need it again.
    pub precision: Precision,
    /// The device's copy of the points and the weights.
    resident: Resident,
}

impl Functions {
    pub fn new(system: Arc<System>, prior: Prior, weights: Array2<f64>, precision: Precision) -> Self {
        Self { system, prior, weights, precision, resident: Resident::default() }
    }

    pub fn columns(&self) -> Columns {
        self.prior.columns
    }

    pub fn draws(&self) -> usize {
        self.prior.draws()
    }

    /// Queries to evaluate at a time: a bounded number of values, and about a second of a CPU's work.
    pub fn chunk_rows(&self, engine: &Engine) -> usize {
        let pairs: usize = if engine.on_hardware_gpu() { 1 << 36 } else { 1 << 29 };
        let widest = self.weights.ncols().max(self.system.points().dims());
        (pairs / (self.system.len() + self.prior.weights.nrows())).min((1 << 21) / widest).clamp(256, 1 << 16)
    }

    /// Evaluates k(·, X) w for these points.
    fn update<R>(
        &self,
        engine: &Engine,
        points: &Points,
        evaluate: impl FnMut(&dyn Expansion) -> Result<R>,
    ) -> Result<R> {
        let sources = self.system.points();
        let space = Space::of(self.system.covariance, sources, [points]);
        self.resident.with(engine, self.precision, space, Term::kernel(sources, &self.weights), evaluate)
    }

    /// The mean, as one column.
    pub fn mean(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        self.update(engine, points, |update| update.values(points, self.columns().outputs))
    }

    /// The mean and each sample's zero-mean part, and the prior draws alone, in the same columns.
    pub fn parts(&self, engine: &Engine, points: &Points) -> Result<(Array2<f64>, Array2<f64>)> {
        let prior = prior_values(&self.prior, &self.system, engine, self.precision, points)?;
        Ok((self.update(engine, points, |update| update.values(points, self.weights.ncols()))? + &prior, prior))
    }

    /// Points × samples.
    pub fn samples(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        let parts = self.parts(engine, points)?.0;
        Ok(&self.columns().draws_of(&parts) + &self.columns().outputs_of(&parts))
    }

    /// Row i is the gradient of sample `chosen[i]` at point i, followed by its value.
    pub fn sample_slopes(&self, engine: &Engine, points: &Points, chosen: &[u32]) -> Result<Array2<f64>> {
        let columns: Vec<u32> = chosen.iter().map(|sample| self.columns().outputs as u32 + sample).collect();
        let slopes = |term: &dyn Expansion| term.slopes(points, &columns, 1.0);
        let mut sum = self.update(engine, points, slopes)?;
        if let Some(term) = self.prior.term() {
            sum += &self.prior.resident.with(engine, self.precision, self.system.space(), term, slopes)?;
        }
        sum.slice_mut(s![.., points.codes().start..points.dims()]).fill(0.0);
        Ok(sum)
    }

    /// The same for k(·, X) w in column `chosen[i]`, with no prior draw.
    pub fn kernel_slopes(&self, engine: &Engine, points: &Points, chosen: &[u32]) -> Result<Array2<f64>> {
        self.update(engine, points, |update| update.slopes(points, chosen, 0.0))
    }
}

/// The prior's columns at these points.
pub(super) fn prior_values(
    prior: &Prior,
    system: &System,
    engine: &Engine,
    precision: Precision,
    points: &Points,
) -> Result<Array2<f64>> {
    let Some(term) = prior.term() else {
        return Ok(prior.features.host_values(points, &prior.weights));
    };
    let evaluate = |precision, points: &Points| {
        prior.resident.with(engine, precision, system.space(), term, |prior| prior.values(points, term.weights.ncols()))
    };
    let mut values = evaluate(precision, points)?;
    let far = precision.out_of_reach(points);
    if !far.is_empty() {
        place_rows(&evaluate(Precision::F64, &points.select(&far))?, &far, &mut values);
    }
    Ok(values)
}

/// The gradients of the first `columns` functions that `slopes` evaluates: points × columns × inputs.
pub(crate) fn gradients(
    points: &Points,
    columns: usize,
    slopes: impl Fn(&Points, &[u32]) -> Result<Array2<f64>>,
) -> Result<Array3<f64>> {
    let inputs = points.dims() - points.levels;
    let mut out = Array3::zeros((points.len(), columns, inputs));
    for pairs in ranges(points.len() * columns, ((1 << 22) / points.dims()).min(1 << 16)) {
        let (rows, chosen): (Vec<u32>, Vec<u32>) =
            pairs.map(|at| ((at % points.len()) as u32, (at / points.len()) as u32)).unzip();
        let found = slopes(&points.select(&rows), &chosen)?;
        for ((&row, &column), found) in rows.iter().zip(&chosen).zip(found.rows()) {
            out.slice_mut(s![row as usize, column as usize, ..]).assign(&found.slice(s![..inputs]));
        }
    }
    Ok(out)
}
