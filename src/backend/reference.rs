//! Plain f64 loops: the specification that the CPU and GPU back ends are tested against.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayRef2, s};

use super::{Backend, Basis, Batch, Field, Iterates, Paths, Rule, Space, Term};
use crate::error::Result;
use crate::kernel::Family;
use crate::points::{Points, select_rows};

pub(super) struct Reference;

impl Backend for Reference {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        Ok(Box::new(Values {
            family: space.family,
            points: points.clone(),
            values: Array2::zeros((points.len(), columns)),
        }))
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        let [ahead, push, gap] = [(); 3].map(|()| Array2::zeros((points.len(), columns)));
        Ok(Box::new(State { family: space.family, points: points.clone(), ahead, push, gap }))
    }

    fn paths(&self, space: Space, terms: &[Term<'_>]) -> Result<Box<dyn Paths>> {
        let terms = terms.iter().map(|term| (term.basis, term.sources.real().clone(), term.weights.to_owned()));
        Ok(Box::new(Sums { family: space.family, terms: terms.collect() }))
    }
}

/// 2π(ω·x + φ), with the source's row (ω, φ).
fn phase(x: ndarray::ArrayView1<'_, f64>, source: ndarray::ArrayView1<'_, f64>) -> f64 {
    TAU * (x.dot(&source.slice(s![..-1])) + source[x.len()])
}

fn add(family: Family, points: &Points, term: Term<'_>, sign: f64, out: &mut Array2<f64>) {
    for (i, mut row) in out.rows_mut().into_iter().enumerate() {
        for (j, weights) in term.weights.rows().into_iter().enumerate() {
            let value = match term.basis {
                Basis::Kernel => points.kernel(family, i, term.sources, j),
                Basis::Cosine => phase(points.real().row(i), term.sources.real().row(j)).cos(),
            };
            row.scaled_add(sign * value, &weights);
        }
    }
}

struct Values {
    family: Family,
    points: Points,
    values: Array2<f64>,
}

impl Field for Values {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.values.assign(values);
        Ok(())
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        add(self.family, &self.points, term, sign, &mut self.values);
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
    family: Family,
    points: Points,
    ahead: Array2<f64>,
    push: Array2<f64>,
    gap: Array2<f64>,
}

impl Iterates for State {
    fn image(&mut self, points: &Points) -> Result<Array2<f64>> {
        let mut out = Array2::zeros((points.len(), self.ahead.ncols()));
        add(self.family, points, Term::kernel(&self.points, &self.ahead), 1.0, &mut out);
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
    family: Family,
    terms: Vec<(Basis, Array2<f64>, Array2<f64>)>,
}

impl Paths for Sums {
    fn evaluate(&mut self, points: &Points, columns: &[u32]) -> Result<Array2<f64>> {
        let dims = points.dims();
        let mut out = Array2::zeros((points.len(), dims + 1));
        for ((x, &column), mut row) in points.real().rows().into_iter().zip(columns).zip(out.rows_mut()) {
            for (basis, sources, weights) in &self.terms {
                for (source, weight) in sources.rows().into_iter().zip(weights.column(column as usize)) {
                    let (direction, (value, slope)) = match basis {
                        Basis::Kernel => {
                            let offset = &x - &source;
                            let profile = self.family.profile(offset.dot(&offset));
                            (offset, profile)
                        }
                        Basis::Cosine => {
                            let (sin, cos) = phase(x, source).sin_cos();
                            (source.slice(s![..-1]).to_owned(), (cos, -TAU * sin))
                        }
                    };
                    row.slice_mut(s![..-1]).scaled_add(weight * slope, &direction);
                    row[dims] += weight * value;
                }
            }
        }
        Ok(out)
    }
}
