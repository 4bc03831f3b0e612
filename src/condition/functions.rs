//! The posterior mean and its samples as functions: f₀(·) + k(·, X) w (Wilson et al. 2021), plus any trend.
//!
//! Each draw's column is a sample's zero-mean part, whose accuracy therefore
//! does not depend on the size of the targets.

use std::sync::Arc;

use ndarray::{Array2, Array3, s};
use rayon::prelude::*;

use super::trend::Trended;
use super::{Evaluator, Exactness, Prior};
use crate::backend::{Engine, Expansion, Space};
use crate::error::Result;
use crate::points::{Points, place_rows, ranges};
use crate::report::Precision;
use crate::solver::{Columns, Options, System};

pub(crate) struct Functions {
    pub system: Arc<System>,
    pub prior: Prior,
    pub weights: Array2<f64>,
    pub trend: Trended,
    evaluator: Evaluator,
}

impl Functions {
    pub fn new(system: Arc<System>, prior: Prior, weights: Array2<f64>, exactness: Exactness, trend: Trended) -> Self {
        Self { system, prior, weights, trend, evaluator: Evaluator::new(exactness) }
    }

    /// The first `draws` samples, reflected about the mean. A Gaussian is symmetric, so they are samples too. No seed
    /// gives their prior, so they cannot be saved.
    pub fn mirrored(&self, draws: usize) -> Self {
        let columns = Columns { draws, ..self.columns() };
        let mirror = |all: &Array2<f64>| {
            let mut mirrored = all.slice(s![.., ..columns.len()]).to_owned();
            mirrored.slice_mut(s![.., columns.draw_range()]).mapv_inplace(|value| -value);
            mirrored
        };
        let prior =
            Prior { columns, weights: mirror(&self.prior.weights), resident: Arc::default(), ..self.prior.clone() };
        let trend = self.trend.as_ref().map(|(trend, coefficients)| (trend.clone(), mirror(coefficients)));
        Self::new(self.system.clone(), prior, mirror(&self.weights), self.exactness(), trend)
    }

    pub fn exactness(&self) -> Exactness {
        self.evaluator.exactness
    }

    /// The precision in which prior draws are evaluated. A tree or a filter uses f64 only for its long sums, which the draws
    /// do not need.
    fn prior_precision(&self) -> Precision {
        let precision = self.exactness().precision;
        if self.is_near_linear() { Options::default().precision_of_draws(&self.system) } else { precision }
    }

    /// Whether each further query costs far less than a sum over all rows.
    pub fn is_near_linear(&self) -> bool {
        self.exactness().tree_error.is_some()
            || self.system.sequence.get().is_some()
            || self.evaluator.kronecker(&self.system).is_some()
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
        let sources = match self.system.sequence.get() {
            Some(_) => 1,
            None if self.is_near_linear() => 4096,
            None => self.system.len(),
        };
        (pairs / (sources * self.system.covariance.factors() + self.prior.weights.nrows()))
            .min((1 << 21) / widest)
            .clamp(256, 1 << 16)
    }

    /// The largest batch of queries for a direct sum over all rows. [`Self::chunk_rows`] is too large for that if it
    /// assumes a tree or a filter.
    pub fn direct_rows(&self) -> usize {
        if self.is_near_linear() { ((1 << 29) / self.system.len()).max(64) } else { usize::MAX }
    }

    /// k(·, X) w plus the trend, for the first `columns` columns. Prior draws are not added.
    fn without_prior(&self, engine: &Engine, points: &Points, columns: usize) -> Result<Array2<f64>> {
        let values = self.evaluator.values(engine, (&self.system, &self.weights), points, columns)?;
        Ok(match &self.trend {
            Some((trend, coefficients)) => values + trend.basis.times(points, &coefficients.slice(s![.., ..columns])),
            None => values,
        })
    }

    /// The mean, as one column.
    pub fn mean(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        self.without_prior(engine, points, self.columns().outputs)
    }

    /// Returns two matrices with the model's columns: the mean with each sample's zero-mean part, and the prior draws.
    pub fn parts(&self, engine: &Engine, points: &Points) -> Result<(Array2<f64>, Array2<f64>)> {
        let prior = prior_values(&self.prior, engine, self.prior_precision(), points)?;
        Ok((self.without_prior(engine, points, self.weights.ncols())? + &prior, prior))
    }

    /// [`Solved::trend_factor`](super::trend::Solved::trend_factor), or no columns if there is no trend.
    pub fn trend_factor(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        let none = || Ok(Array2::zeros((points.len(), 0)));
        self.trend.as_ref().map_or_else(none, |trend| trend.0.trend_factor(engine, &self.system, points))
    }

    /// The posterior samples' values: points × samples.
    pub fn samples(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        let parts = self.parts(engine, points)?.0;
        Ok(&self.columns().draws_of(&parts) + &self.columns().outputs_of(&parts))
    }

    /// Row i is the gradient of sample `chosen[i]` at point i, followed by its value.
    pub fn sample_derivatives(&self, engine: &Engine, points: &Points, chosen: &[u32]) -> Result<Array2<f64>> {
        let columns: Vec<u32> = chosen.iter().map(|sample| self.columns().outputs as u32 + sample).collect();
        let derivatives = |term: &dyn Expansion| term.derivatives(points, &columns, 1.0);
        let mut sum = self.evaluator.directly(engine, (&self.system, &self.weights), points, derivatives)?;
        if let Some(term) = self.prior.term() {
            let space = Space::of_waves(points.dims());
            sum += &self.prior.resident.with(engine, self.prior_precision(), space, term, derivatives)?;
        }
        let rows: Vec<_> = sum.rows_mut().into_iter().zip(points.coordinates.rows()).zip(&columns).collect();
        rows.into_par_iter().for_each(|((mut row, x), &column)| {
            if let Some(of_prior) = self.prior.features.host_derivatives(x, self.prior.weights.column(column as usize))
            {
                row += &of_prior;
            }
            if let Some((trend, coefficients)) = &self.trend {
                row += &trend.basis.derivatives(x, &(&coefficients.column(0) + &coefficients.column(column as usize)));
            }
        });
        Ok(sum)
    }

    /// Row i is the gradient of the posterior mean at point i, followed by its value.
    pub fn mean_derivatives(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        let mut sum = self.kernel_derivatives(engine, points, &vec![0; points.len()])?;
        if let Some((trend, coefficients)) = &self.trend {
            for (mut row, x) in sum.rows_mut().into_iter().zip(points.coordinates.rows()) {
                row += &trend.basis.derivatives(x, &coefficients.column(0));
            }
        }
        Ok(sum)
    }

    /// Row i is the gradient of k(·, X) w in column `chosen[i]` at point i, followed by its value. It has no prior draw
    /// or trend.
    pub fn kernel_derivatives(&self, engine: &Engine, points: &Points, chosen: &[u32]) -> Result<Array2<f64>> {
        let derivatives = |term: &dyn Expansion| term.derivatives(points, chosen, 0.0);
        self.evaluator.directly(engine, (&self.system, &self.weights), points, derivatives)
    }
}

/// The prior's columns at these points.
pub(super) fn prior_values(
    prior: &Prior,
    engine: &Engine,
    precision: Precision,
    points: &Points,
) -> Result<Array2<f64>> {
    let hosted = prior.features.host_values(points, &prior.weights);
    let Some(term) = prior.term() else {
        return Ok(hosted.unwrap_or_else(|| Array2::zeros((points.len(), prior.weights.ncols()))));
    };
    let evaluate = |precision, points: &Points| {
        let points = &Points::from(points.coordinates.clone());
        let space = Space::of_waves(points.dims());
        prior.resident.with(engine, precision, space, term, |prior| prior.values(points, term.weights.ncols()))
    };
    let mut values = evaluate(precision, points)?;
    let far = precision.out_of_reach(points);
    if !far.is_empty() {
        place_rows(&evaluate(Precision::F64, &points.select(&far))?, &far, &mut values);
    }
    hosted.iter().for_each(|hosted| values += hosted);
    Ok(values)
}

/// The gradients of the first `columns` functions that `derivatives` evaluates: points × columns × coordinates.
pub(crate) fn gradients(
    points: &Points,
    columns: usize,
    derivatives: impl Fn(&Points, &[u32]) -> Result<Array2<f64>>,
) -> Result<Array3<f64>> {
    let inputs = points.dims();
    let mut out = Array3::zeros((points.len(), columns, inputs));
    for pairs in ranges(points.len() * columns, ((1 << 22) / points.dims()).min(1 << 16)) {
        let (rows, chosen): (Vec<u32>, Vec<u32>) =
            pairs.map(|at| ((at % points.len()) as u32, (at / points.len()) as u32)).unzip();
        let found = derivatives(&points.select(&rows), &chosen)?;
        for ((&row, &column), found) in rows.iter().zip(&chosen).zip(found.rows()) {
            out.slice_mut(s![row as usize, column as usize, ..]).assign(&found.slice(s![..inputs]));
        }
    }
    Ok(out)
}
