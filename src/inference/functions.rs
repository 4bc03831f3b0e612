//! The posterior mean and its samples as functions: f₀(·) + k(·, X) w (Wilson et al. 2021).
//!
//! Column 0 is the mean. Each other column is a sample's zero-mean part, whose accuracy therefore
//! does not depend on the size of the targets.

use std::sync::Arc;

use ndarray::{Array2, Array3, ArrayRef2, s};

use super::Prior;
use crate::backend::{self, Backend, Engine, Paths, Term};
use crate::error::Result;
use crate::points::{Points, ranges};
use crate::report::Precision;
use crate::solver::{F32_REACH, System};

pub(crate) struct Functions {
    pub system: Arc<System>,
    pub prior: Prior,
    pub weights: Array2<f64>,
    /// The precision that the weights were solved in. Large weights that cancel need it again.
    pub precision: Precision,
}

/// Samples from a mean and zero-mean parts.
fn whole(parts: &ArrayRef2<f64>) -> Array2<f64> {
    &parts.slice(s![.., 1..]) + &parts.slice(s![.., ..1])
}

impl Functions {
    pub fn draws(&self) -> usize {
        self.prior.draws()
    }

    /// Queries to evaluate at a time: a bounded number of values, and about a second of a CPU's work.
    pub fn chunk_rows(&self, engine: &Engine) -> usize {
        let pairs: usize = if engine.on_hardware_gpu() { 1 << 36 } else { 1 << 29 };
        let widest = self.weights.ncols().max(self.system.points.dims());
        (pairs / (self.system.len() + self.prior.weights.nrows())).min((1 << 21) / widest).clamp(256, 1 << 16)
    }

    fn sum(&self, engine: &Engine, points: &Points, terms: &[Term<'_>]) -> Result<Array2<f64>> {
        engine.run(self.precision, |backend| backend::product(backend, self.system.family, points, terms))
    }

    /// The mean, as one column.
    pub fn mean(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        self.sum(engine, points, &[Term::kernel(&self.system.points, &self.weights.slice(s![.., ..1]))])
    }

    /// The mean and each sample's zero-mean part, and the prior draws alone, in the same columns.
    pub fn parts(&self, engine: &Engine, points: &Points) -> Result<(Array2<f64>, Array2<f64>)> {
        let prior = prior_values(&self.prior, &self.system, engine, self.precision, points)?;
        Ok((self.sum(engine, points, &[Term::kernel(&self.system.points, &self.weights)])? + &prior, prior))
    }

    /// Points × samples.
    pub fn samples(&self, engine: &Engine, points: &Points) -> Result<Array2<f64>> {
        Ok(whole(&self.parts(engine, points)?.0))
    }

    /// The samples times `sign`, ready to give values and gradients.
    pub fn paths(&self, backend: &dyn Backend, sign: f64) -> Result<Box<dyn Paths>> {
        let (weights, prior) = (whole(&self.weights) * sign, whole(&self.prior.weights) * sign);
        let prior = self.prior.term().map(|term| Term { weights: prior.view(), ..term });
        let terms: Vec<_> = [Term::kernel(&self.system.points, &weights)].into_iter().chain(prior).collect();
        backend.paths(self.system.space(), &terms)
    }

    /// The kernel terms of the first `columns` columns, with no prior draw.
    pub fn kernel_paths(&self, backend: &dyn Backend, columns: usize) -> Result<Box<dyn Paths>> {
        backend.paths(self.system.space(), &[Term::kernel(&self.system.points, &self.weights.slice(s![.., ..columns]))])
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
        return Ok(prior.hashed_values(points).unwrap_or_else(|| Array2::zeros((points.len(), prior.weights.ncols()))));
    };
    let evaluate = |precision, points: &Points| {
        engine.run(precision, |backend| backend::product(backend, system.family, points, &[term]))
    };
    let mut values = evaluate(precision, points)?;
    // f32 cannot resolve the phases of a point that is very far out.
    let is_far =
        |&i: &u32| precision == Precision::F32 && points.real().row(i as usize).iter().any(|z| z.abs() > F32_REACH);
    let far: Vec<u32> = (0..points.len() as u32).filter(is_far).collect();
    far.iter()
        .zip(evaluate(Precision::F64, &points.select(&far))?.rows())
        .for_each(|(&i, exact)| values.row_mut(i as usize).assign(&exact));
    Ok(values)
}

/// The gradients of the first `columns` paths: points × columns × inputs.
pub(crate) fn gradients(paths: &mut dyn Paths, points: &Points, columns: usize) -> Result<Array3<f64>> {
    let mut out = Array3::zeros((points.len(), columns, points.dims()));
    for pairs in ranges(points.len() * columns, ((1 << 22) / points.dims()).min(1 << 16)) {
        let (rows, chosen): (Vec<u32>, Vec<u32>) =
            pairs.map(|at| ((at % points.len()) as u32, (at / points.len()) as u32)).unzip();
        let found = paths.evaluate(&points.select(&rows), &chosen)?;
        for ((&row, &column), found) in rows.iter().zip(&chosen).zip(found.rows()) {
            out.slice_mut(s![row as usize, column as usize, ..]).assign(&found.slice(s![..points.dims()]));
        }
    }
    Ok(out)
}
