//! Measuring a solve's residual, and comparing it with the tolerance.
//!
//! By default, the tolerance bounds the error of each column's predictions. For an output, the bound is a small share
//! of its held-out error. For a draw, it also depends on the spread of the samples.

use ndarray::{Array1, Array2, Axis, Zip};
use rayon::prelude::*;

use super::held_out_error::HeldOutError;
use super::passes::PassCounter;
use super::rule::Standing;
use super::sensitivity::Sensitivity;
use crate::backend::{Iterate, Matrix, Readout};
use crate::columnwise::{assign, largest, median, norms, ratios};
use crate::error::Result;
use crate::points::{Points, select_rows};
use crate::solver::operator::Operator;
use crate::solver::options::Options;
use crate::solver::problem::Problem;

/// The error allowed in an output, as a share of its held-out error. The documented bound is 0.01.
const SHARE: f64 = 0.0075;
/// A sample's error adds to its own spread in quadrature, so it may be this many times an output's.
const SAMPLE_SLACK: f64 = 10.0;
/// A sample's error is also at most this share of the samples' spread.
const SPREAD_SHARE: f64 = 0.1;
/// Predictions are watched once the relative residual is under this.
const WATCHED_RESIDUAL: f64 = 0.05;
/// A probe also checks this many rows with the largest weights.
const HEAVY_ROWS: usize = 64;

pub(crate) struct ResidualCheck<'a> {
    problem: &'a Problem<'a>,
    matrix: Matrix<'a>,
    pub accuracy: HeldOutError,
    tolerance: Option<f64>,
    rhs_norms: Array1<f64>,
    sensitivity: Sensitivity,
    /// The prior draws at the watched points, and the typical spread of the samples there.
    prior: Option<Array2<f64>>,
    spread: Option<f64>,
    /// The weights at which the host last predicted at the watched points, and those predictions.
    seen: Option<(Array2<f64>, Array2<f64>)>,
    /// The latest measurement.
    pub readout: Readout,
    /// Whether `readout` was recomputed from the current weights.
    pub verified: bool,
    /// The f64 residual of the current weights on the probe rows, if it has been computed.
    sampled: Option<Array2<f64>>,
    /// The norms of the rounding that the last probe found in `readout`.
    probed: Option<Array1<f64>>,
    /// The columns that the last iteration updated, or `None` for all.
    pub active: Option<Vec<usize>>,
}

impl<'a> ResidualCheck<'a> {
    pub fn new(
        problem: &'a Problem<'a>,
        matrix: Matrix<'a>,
        mut accuracy: HeldOutError,
        options: &Options,
    ) -> Result<Self> {
        if options.tolerance.is_some() || options.fixed_passes.is_some() {
            accuracy.watched = accuracy.watched.slice(0..0);
        }
        let rhs_norms = norms(problem.rhs);
        let probed = Array2::zeros((accuracy.probes.len(), rhs_norms.len()));
        let prior = problem.prior.filter(|_| problem.columns.draws > 0 && accuracy.watched.len() > 0);
        Ok(Self {
            problem,
            matrix,
            tolerance: options.tolerance,
            sensitivity: Sensitivity::new(accuracy.watched.len(), rhs_norms.len(), accuracy.amplification),
            prior: prior.map(|prior| prior(&accuracy.watched)).transpose()?,
            spread: None,
            seen: None,
            readout: Readout { norms: rhs_norms.clone(), probed, watched: None },
            verified: false,
            sampled: None,
            probed: None,
            active: None,
            accuracy,
            rhs_norms,
        })
    }

    /// Invalidates the measurements, after the weights or the operator have changed.
    pub fn forget(&mut self) {
        self.verified = false;
        self.sampled = None;
        self.probed = None;
    }

    pub fn probes(&self) -> &[u32] {
        &self.accuracy.probes
    }

    pub fn watched(&self) -> &Points {
        &self.accuracy.watched
    }

    /// Updates the sensitivity from the predictions at the watched points, once the residual is small enough.
    pub fn measure_sensitivity(
        &mut self,
        iterate: &Iterate,
        operator: &dyn Operator,
        counter: &mut PassCounter<'_>,
    ) -> Result<()> {
        let points = self.matrix.points;
        if self.watched().len() == 0 || self.standing().residual > WATCHED_RESIDUAL {
            return Ok(());
        }
        counter.progress.passes += self.watched().len() as f64 / points.len() as f64;
        let predictions = match self.readout.watched.take() {
            Some(predictions) => predictions,
            None => {
                // Multiply only the change in the weights, so that rounding error is not mistaken for a change in the
                // predictions.
                let (mut change, before) = self.seen.take().unwrap_or_else(|| {
                    (Array2::zeros(iterate.weights.dim()), Array2::zeros((self.watched().len(), self.rhs_norms.len())))
                });
                change -= &iterate.weights;
                let predictions = before - operator.at(self.watched(), &change)?;
                change.assign(&iterate.weights);
                self.seen.insert((change, predictions)).1.clone()
            }
        };
        self.sensitivity.observe(&(&self.readout.norms / (points.len() as f64).sqrt()), &predictions);
        log::debug!(
            "the first column's gain is {:.2}, and its error on unseen data {:.2e}",
            self.sensitivity.gains[0],
            self.accuracy.held_out_errors(&self.readout.probed)[0]
        );
        if let Some(prior) = &self.prior {
            let squares = (prior + &self.problem.columns.draws_of(&predictions)).pow2();
            self.spread = squares.mean_axis(Axis(1)).map(|variances| median(variances).sqrt());
        }
        Ok(())
    }

    /// Computes the residual afresh. If the operator `is_rough`, in f32 or through a tree, the norms then include its
    /// error, as the direct product in f64 shows it on some rows.
    pub fn verify(
        &mut self,
        iterate: &mut Iterate,
        operator: &dyn Operator,
        is_rough: bool,
        counter: &mut PassCounter<'_>,
    ) -> Result<()> {
        assign(&mut iterate.residual, self.problem.rhs);
        let is_cold = iterate.is_cold();
        if !is_cold {
            operator.subtract_image(&iterate.weights, &mut iterate.residual, counter)?;
        }
        self.readout = iterate.readout(self.probes());
        self.active = None;
        self.probed = None;
        if is_rough && !is_cold {
            let rounding = self.rounding(iterate, counter)?;
            self.readout.norms.zip_mut_with(&rounding, |norm, rounding| *norm = norm.hypot(*rounding));
        }
        self.verified = true;
        Ok(())
    }

    /// Estimates the residual norms from the probe rows alone.
    pub fn estimate(&self, iterate: &Iterate, counter: &mut PassCounter<'_>) -> Result<Readout> {
        let norms = self.scale_up(&self.sample(iterate, counter)?);
        Ok(Readout { norms, probed: select_rows(&iterate.weights, self.probes()), watched: None })
    }

    /// Estimates how far the recursively updated residual is from the true one, divided by the allowed norm.
    pub fn probe(&mut self, iterate: &Iterate, counter: &mut PassCounter<'_>) -> Result<f64> {
        let mut rounding = self.rounding(iterate, counter)?;
        // Rounding gathers around large weights, which may lie where no probe does. Those rows are checked directly,
        // and are not scaled up.
        let heaviest = heaviest_rows(&iterate.weights, &self.allowed());
        counter.spend(heaviest.len() as f64 / self.matrix.len() as f64)?;
        let there = self.matrix.residual_at(&heaviest, self.problem.rhs, &iterate.weights)?
            - select_rows(&iterate.residual, &heaviest);
        rounding.zip_mut_with(&norms(&there), |rounding, there| {
            *rounding = if *there <= *rounding { *rounding } else { *there }
        });
        let excess = largest(&ratios(&rounding, &self.allowed())).1;
        self.probed = Some(rounding);
        Ok(excess)
    }

    /// Counts the rounding that the last probe found as part of the residual, unless that was computed afresh since.
    pub fn add_rounding(&mut self) {
        if let Some(rounding) = self.probed.take() {
            self.readout.norms.zip_mut_with(&rounding, |norm, rounding| *norm = norm.hypot(*rounding));
        }
    }

    fn rounding(&mut self, iterate: &Iterate, counter: &mut PassCounter<'_>) -> Result<Array1<f64>> {
        let sample = self.sampled.take().map_or_else(|| self.sample(iterate, counter), Ok)?;
        let rounding = self.scale_up(&(&sample - select_rows(&iterate.residual, self.probes())));
        self.sampled = Some(sample);
        Ok(rounding)
    }

    /// The true residual on the probe rows.
    fn sample(&self, iterate: &Iterate, counter: &mut PassCounter<'_>) -> Result<Array2<f64>> {
        let Problem { system, rhs, .. } = self.problem;
        counter.progress.passes += self.probes().len() as f64 / system.len() as f64;
        self.matrix.residual_at(self.probes(), rhs, &iterate.weights)
    }

    /// Extrapolates the norms over the probe rows to all rows.
    fn scale_up(&self, sample: &Array2<f64>) -> Array1<f64> {
        norms(sample) * (self.problem.system.len() as f64 / sample.nrows() as f64).sqrt()
    }

    /// The residual norm that each column may have.
    pub fn allowed(&self) -> Array1<f64> {
        if let Some(tolerance) = self.tolerance {
            return tolerance * &self.rhs_norms;
        }
        let mut allowed = SHARE * self.accuracy.held_out_errors(&self.readout.probed);
        let spread_limit = self.spread.map_or(f64::INFINITY, |spread| SPREAD_SHARE * spread);
        let root = (self.matrix.len() as f64).sqrt();
        Zip::indexed(&mut allowed).and(&self.rhs_norms).and(&self.sensitivity.gains).for_each(
            |column, allowed, norm, gain| {
                let is_draw = self.problem.columns.is_draw(column);
                let slack = if is_draw { SAMPLE_SLACK } else { 1.0 };
                let error = if is_draw { spread_limit.min(slack * *allowed) } else { *allowed };
                *allowed = (error * root / gain).max(1e-11 * norm).min(slack * 5e-3 * norm);
            },
        );
        allowed
    }

    /// The worst output's distance from exact, as a share of its error on unseen data.
    pub fn gap(&self) -> f64 {
        let distances = &self.readout.norms * &self.sensitivity.gains / (self.matrix.len() as f64).sqrt();
        let errors = self.accuracy.held_out_errors(&self.readout.probed).mapv(|error| error.max(f64::MIN_POSITIVE));
        largest(&(distances / errors).slice(ndarray::s![..self.problem.columns.outputs])).1
    }

    pub fn standing(&self) -> Standing {
        // Only active columns count, so that an inactive one is not mistaken for a stall.
        let relative = ratios(&self.readout.norms, &self.rhs_norms);
        let moving = self.active.as_ref().map_or_else(|| relative.clone(), |columns| relative.select(Axis(0), columns));
        Standing { residual: largest(&moving).1, excess: largest(&ratios(&self.readout.norms, &self.allowed())).1 }
    }

    /// The relative residual and tolerance of the column that is furthest from what is allowed.
    pub fn residual_and_tolerance(&self) -> (f64, f64) {
        let allowed = self.allowed();
        let (worst, _) = largest(&ratios(&self.readout.norms, &allowed));
        (ratios(&self.readout.norms, &self.rhs_norms)[worst], ratios(&allowed, &self.rhs_norms)[worst])
    }
}

/// The rows with the largest weights, where each column is divided by its allowed residual norm.
fn heaviest_rows(weights: &Array2<f64>, allowed: &Array1<f64>) -> Vec<u32> {
    let scales = ratios(&Array1::ones(allowed.len()), allowed);
    let size =
        |row: u32| weights.row(row as usize).iter().zip(&scales).map(|(weight, scale)| (weight * scale).abs()).sum();
    let mut sizes: Vec<(f64, u32)> =
        (0..weights.nrows() as u32).into_par_iter().with_min_len(1024).map(|row| (size(row), row)).collect();
    let count = HEAVY_ROWS.min(sizes.len());
    sizes.select_nth_unstable_by(count - 1, |a, b| b.0.total_cmp(&a.0));
    sizes[..count].iter().map(|entry| entry.1).collect()
}
