//! Measuring a solve's residual, and holding it against what is allowed.

use ndarray::{Array1, Array2, Zip};

use super::accuracy::{Accuracy, SAMPLE_SLACK};
use super::meter::Meter;
use super::monitor::Standing;
use super::operator::Operator;
use super::problem::Problem;
use crate::backend::{Iterate, Matrix, Reading};
use crate::columnwise::{largest, norms, ratios};
use crate::error::Result;
use crate::points::select_rows;
use crate::report::Precision;

pub(super) struct Gauge<'a> {
    problem: &'a Problem<'a>,
    matrix: Matrix<'a>,
    accuracy: Accuracy,
    tolerance: Option<f64>,
    rhs_norms: Array1<f64>,
    /// The latest measurement.
    pub reading: Reading,
    /// Whether that was computed afresh from the present weights.
    pub verified: bool,
}

impl<'a> Gauge<'a> {
    pub fn new(problem: &'a Problem<'a>, matrix: Matrix<'a>, accuracy: Accuracy, tolerance: Option<f64>) -> Self {
        let rhs_norms = norms(problem.rhs);
        let probed = Array2::zeros((accuracy.probes.len(), rhs_norms.len()));
        let reading = Reading { norms: rhs_norms.clone(), probed };
        Self { problem, matrix, accuracy, tolerance, rhs_norms, reading, verified: false }
    }

    pub fn probes(&self) -> &[u32] {
        &self.accuracy.probes
    }

    /// Computes the residual afresh. In f32, the norms then include the error of doing so.
    pub fn verify(
        &mut self,
        iterate: &mut Iterate,
        operator: &dyn Operator,
        precision: Precision,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        iterate.residual.assign(self.problem.rhs);
        if !iterate.is_cold() {
            operator.subtract_image(&iterate.weights, &mut iterate.residual, meter)?;
        }
        self.reading = iterate.reading(self.probes());
        if precision == Precision::F32 && !iterate.is_cold() {
            let rounding = self.rounding(iterate, meter)?;
            self.reading.norms.zip_mut_with(&rounding, |norm, rounding| *norm = norm.hypot(*rounding));
        }
        self.verified = true;
        Ok(())
    }

    /// A reading from the probe rows alone.
    pub fn estimate(&self, iterate: &Iterate, meter: &mut Meter<'_>) -> Result<Reading> {
        let norms = self.scale_up(&self.sample(iterate, meter)?);
        Ok(Reading { norms, probed: select_rows(&iterate.weights, self.probes()) })
    }

    /// How far the held residual is from the true one, over what is allowed.
    pub fn probe(&self, iterate: &Iterate, meter: &mut Meter<'_>) -> Result<f64> {
        Ok(largest(&ratios(&self.rounding(iterate, meter)?, &self.allowed())).1)
    }

    fn rounding(&self, iterate: &Iterate, meter: &mut Meter<'_>) -> Result<Array1<f64>> {
        Ok(self.scale_up(&(self.sample(iterate, meter)? - select_rows(&iterate.residual, self.probes()))))
    }

    /// The true residual on the probe rows.
    fn sample(&self, iterate: &Iterate, meter: &mut Meter<'_>) -> Result<Array2<f64>> {
        let Problem { system, rhs, .. } = self.problem;
        meter.progress.passes += self.probes().len() as f64 / system.len() as f64;
        self.matrix.residual_at(self.probes(), rhs, &iterate.weights)
    }

    /// Norms over all rows, from the probe rows.
    fn scale_up(&self, sample: &Array2<f64>) -> Array1<f64> {
        norms(sample) * (self.problem.system.len() as f64 / sample.nrows() as f64).sqrt()
    }

    /// The residual norm that each column may have.
    fn allowed(&self) -> Array1<f64> {
        if let Some(tolerance) = self.tolerance {
            return tolerance * &self.rhs_norms;
        }
        let mut allowed = self.accuracy.allowed(&self.reading.probed, self.problem.system.len());
        Zip::indexed(&mut allowed).and(&self.rhs_norms).for_each(|column, allowed, norm| {
            let slack = if self.problem.columns.is_draw(column) { SAMPLE_SLACK } else { 1.0 };
            *allowed = slack * allowed.max(1e-9 * norm).min(5e-3 * norm);
        });
        allowed
    }

    pub fn standing(&self) -> Standing {
        let worst = |yardstick: &Array1<f64>| largest(&ratios(&self.reading.norms, yardstick)).1;
        Standing { residual: worst(&self.rhs_norms), excess: worst(&self.allowed()) }
    }

    /// The relative residual and tolerance of the column that is furthest from what is allowed.
    pub fn residual_and_tolerance(&self) -> (f64, f64) {
        let allowed = self.allowed();
        let (worst, _) = largest(&ratios(&self.reading.norms, &allowed));
        (ratios(&self.reading.norms, &self.rhs_norms)[worst], ratios(&allowed, &self.rhs_norms)[worst])
    }
}
