//! Plain f64 loops: the specification that the CPU and GPU back ends are tested against. They also serve a
//! covariance of derivatives, which those do not have.

use std::f64::consts::TAU;
use std::sync::Arc;

use ndarray::{Array2, ArrayRef2, s};
use rayon::prelude::*;

use super::{Backend, Basis, Batch, Expansion, Field, Iterates, Patch, Patches, Rule, Space, Term, product};
use crate::error::Result;
use crate::kernel::Covariance;
use crate::points::{Points, select_rows};

pub(super) struct Reference;

impl Backend for Reference {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        Ok(Box::new(Values {
            covariance: space.covariance,
            points: points.clone(),
            values: Array2::zeros((points.len(), columns)),
        }))
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        let [ahead, push, gap] = [(); 3].map(|()| Array2::zeros((points.len(), columns)));
        Ok(Box::new(State { covariance: space.covariance, points: points.clone(), ahead, push, gap }))
    }

    fn patches(&self, patches: Patches<'_>) -> Result<Vec<Array2<f64>>> {
        let one = |patch: &Patch| {
            let rows = patch.source_rows();
            if rows.is_empty() {
                return Ok(patches.zeros(patch));
            }
            let [targets, sources] = patches.centred(patch, &rows);
            let weights = select_rows(&patches.term.weights, &rows);
            product(self, patches.space.covariance, &targets, Term::kernel(&sources, &weights))
        };
        patches.list.iter().map(one).collect()
    }

    fn expansion(&self, space: Space, term: Term<'_>) -> Result<Arc<dyn Expansion>> {
        let Term { basis, sources, weights } = term;
        Ok(Arc::new(Sums {
            covariance: space.covariance,
            basis,
            sources: sources.clone(),
            weights: weights.to_owned(),
        }))
    }
}

/// 2π(ω·x + φ), with the source's row (ω, φ). Whole turns go first, because that is exact.
fn phase(x: ndarray::ArrayView1<'_, f64>, source: ndarray::ArrayView1<'_, f64>) -> f64 {
    TAU * (x.dot(&source.slice(s![..-1])) + source[x.len()]).fract()
}

fn add(covariance: Covariance, points: &Points, term: Term<'_>, sign: f64, out: &mut Array2<f64>) {
    Vec::from_iter(out.rows_mut()).into_par_iter().enumerate().for_each(|(i, mut row)| {
        for (j, weights) in term.weights.rows().into_iter().enumerate() {
            let value = match term.basis {
                Basis::Kernel => covariance.pair(points, i, term.sources, j).0,
                Basis::Cosine => phase(points.coordinates.row(i), term.sources.coordinates.row(j)).cos(),
            };
            row.scaled_add(sign * value, &weights);
        }
    });
}

struct Values {
    covariance: Covariance,
    points: Points,
    values: Array2<f64>,
}

impl Field for Values {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.values.assign(values);
        Ok(())
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        add(self.covariance, &self.points, term, sign, &mut self.values);
        Ok(())
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        out.assign(&self.values);
        Ok(())
    }

    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        Ok(select_rows(&self.values, rows))
    }
}

struct State {
    covariance: Covariance,
    points: Points,
    ahead: Array2<f64>,
    push: Array2<f64>,
    gap: Array2<f64>,
}

impl Iterates for State {
    fn image(&mut self, points: &Points) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((points.len(), self.ahead.ncols()));
        add(self.covariance, points, Term::kernel(&self.points, &self.ahead), 1.0, &mut out);
        Ok(out)
    }

    fn update(&mut self, batch: &Batch, rule: Rule) -> Result<()> {
        let mut gradient = Array2::<f64>::zeros(self.ahead.dim());
        for ((slot, column), offset) in batch.offsets.indexed_iter() {
            let entry = (batch.rows[slot] as usize, column);
            gradient[entry] = offset + batch.noise[slot] * self.ahead[entry];
        }
        let velocity = &self.push - rule.step * gradient;
        let iterate = &self.ahead - &self.push + &velocity;
        self.gap = (1.0 - rule.averaging) * (&self.gap - &velocity);
        self.push = rule.momentum * velocity;
        self.ahead = iterate + &self.push;
        Ok(())
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        out.assign(&(&self.ahead - &self.push + &self.gap));
        Ok(())
    }
}

struct Sums {
    covariance: Covariance,
    basis: Basis,
    sources: Points,
    weights: Array2<f64>,
}

impl Expansion for Sums {
    fn values(&self, points: &Points, columns: usize) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((points.len(), columns));
        let term = Term { basis: self.basis, sources: &self.sources, weights: self.weights.slice(s![.., ..columns]) };
        add(self.covariance, points, term, 1.0, &mut out);
        Ok(out)
    }

    fn derivatives(&self, points: &Points, chosen: &[u32], common: f64) -> Result<Array2<f64>> {
        let dims = points.dims();
        let covariance = self.covariance;
        let mut out = Array2::zeros((points.len(), dims + 1));
        for (i, (&column, mut row)) in chosen.iter().zip(out.rows_mut()).enumerate() {
            let x = points.coordinates.row(i);
            for (j, weights) in self.weights.rows().into_iter().enumerate() {
                let source = self.sources.coordinates.row(j);
                let (value, gradient) = match self.basis {
                    Basis::Kernel => (
                        covariance.pair(points, i, &self.sources, j).0,
                        covariance.gradient(points, i, &self.sources, j),
                    ),
                    Basis::Cosine => {
                        let (sin, cos) = phase(x, source).sin_cos();
                        (cos, -TAU * sin * &source.slice(s![..-1]))
                    }
                };
                let weight = weights[column as usize] + common * weights[0];
                row.slice_mut(s![..-1]).scaled_add(weight, &gradient);
                row[dims] += weight * value;
            }
        }
        Ok(out)
    }
}
