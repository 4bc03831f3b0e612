//! A *site* is a Gaussian measurement, with a target and a noise, that stands in for a row's true likelihood. A few
//! numbers for each row, its *state*, fix it. A row's *cavity* is the posterior of f there given all the other sites.
//! Solves and site updates take turns until the states stop moving.
//!
//! A row of weight w is w copies with one state. Together they are a site with a w-th of the noise.

use super::quadrature::log_normal;
use super::{Measurement, ObservationModel, Predictive};
use crate::dense::DENSE_ROWS;

/// A floor on a site's precision damps the step of a row that says next to nothing, and leaves the mean where it is.
pub(super) const LEAST_PRECISION: f64 = 1e-5;
/// Beyond this many rows, a round's solve may be iterative.
pub(super) const ITERATED_ROWS: usize = 1024;

/// Each likelihood gives these numbers their meaning.
pub(crate) type State = [f64; 3];

#[derive(Clone, Copy, Default)]
pub(crate) struct Site {
    pub target: f64,
    pub noise: f64,
}

/// A normal distribution of f at one row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Normal {
    pub mean: f64,
    pub variance: f64,
}

impl Normal {
    /// The distribution of a new measurement like this row.
    pub fn predictive(self, row: Measurement) -> Predictive {
        Predictive { mean: self.mean, std: self.variance.sqrt(), noise: row.noise, exposure: row.exposure }
    }
}

impl Site {
    /// The posterior of f at the row.
    pub fn marginal(self, cavity: Normal) -> Normal {
        let gain = cavity.variance / (cavity.variance + self.noise);
        Normal { mean: cavity.mean + gain * (self.target - cavity.mean), variance: gain * self.noise }
    }

    /// The cavity with this variance under which the posterior mean is `fitted`.
    pub fn cavity(self, fitted: f64, variance: f64) -> Normal {
        Normal { mean: fitted - variance * (self.target - fitted) / self.noise, variance }
    }

    /// The cavity under which the site's target has this leave-one-out error, and f this variance.
    pub fn cavity_of(self, error: f64, variance: f64) -> Normal {
        Normal { mean: self.target - error, variance: variance.max(0.0) }
    }

    /// The expected log density of the site's target, under a distribution of f.
    pub(super) fn expected_log_density(self, at: Normal) -> f64 {
        log_normal(self.target - at.mean, self.noise.sqrt()) - 0.5 * at.variance / self.noise
    }

    /// The log density of the site's target, with f integrated over the cavity.
    pub(super) fn log_density(self, cavity: Normal) -> f64 {
        log_normal(self.target - cavity.mean, (cavity.variance + self.noise).sqrt())
    }
}

/// Bounds on the RMS and on the greatest of a round's moves.
pub(crate) type Tolerance = [f64; 2];

/// How sites are brought to their fixed point: first under a cheap approximation, and then under solves on all rows.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    /// The `step` of [`ObservationModel::update`], and the least that damping makes of it.
    pub first_step: f64,
    pub least_step: f64,
    pub block_rounds: usize,
    pub block_tolerance: Tolerance,
    /// The tolerance of the rounds on all rows, as a function of their number and of the user's tolerance.
    pub tolerance: fn(usize, Option<f64>) -> Tolerance,
    /// After this many rounds on all rows, a looser tolerance applies.
    pub patience: usize,
    /// From this many rows, those rounds use conjugate gradients in place of a dense solve.
    pub iterates_from: usize,
}

impl Schedule {
    /// For a log-concave likelihood, whose sites have one fixed point.
    pub const CONCAVE: Self = Self {
        first_step: 1.0,
        least_step: 0.1,
        block_rounds: 40,
        block_tolerance: [0.03, 0.15],
        // A site is a quadratic fit, so the model's final solve squares the error. An iterative solve leaves some.
        tolerance: |rows, given| match given {
            Some(tolerance) => [1.0, 5.0].map(|slack| slack * tolerance.sqrt().clamp(0.01, 0.05)),
            None if rows <= ITERATED_ROWS => [2e-3, 1e-2],
            None if rows <= DENSE_ROWS => [0.05, 0.25],
            None => [0.08, 0.8],
        },
        patience: 20,
        iterates_from: usize::MAX,
    };
}

/// The sites of some rows, on their way to the fixed point. Steps are damped whenever the moves stop shrinking.
pub(crate) struct Sites<'a> {
    model: &'a dyn ObservationModel,
    rows: &'a [Measurement],
    pub states: Vec<State>,
    pub schedule: Schedule,
    step: f64,
    /// The RMS and the greatest of the last round's undamped moves.
    pub moves: [f64; 2],
}

impl<'a> Sites<'a> {
    pub fn new(model: &'a dyn ObservationModel, rows: &'a [Measurement], states: Vec<State>) -> Self {
        let schedule = model.schedule();
        Self { model, rows, states, schedule, step: schedule.first_step, moves: [f64::INFINITY; 2] }
    }

    pub fn current(&self) -> Vec<Site> {
        let of = |(&row, &state): (&Measurement, &State)| {
            let site = self.model.site(row, state);
            Site { noise: site.noise / row.weight, ..site }
        };
        self.rows.iter().zip(&self.states).map(of).collect()
    }

    /// The cavity of one of a row's copies, which has the others' sites. Under a weight below 1 it may be improper, which
    /// variational sites can take, since they only multiply it by their own.
    fn of_copy(&self, at: usize, cavity: Normal, may_be_improper: bool) -> Normal {
        let row = self.rows[at];
        if row.weight == 1.0 || (row.weight < 1.0 && !may_be_improper) {
            return cavity;
        }
        let site = self.model.site(row, self.states[at]);
        Site { noise: site.noise / (row.weight - 1.0), ..site }.marginal(cavity)
    }

    /// A term of [`ObservationModel`] for each row, summed over its copies.
    fn terms(
        &self,
        cavities: &[Normal],
        may_be_improper: bool,
        term: impl Fn(Measurement, State, Normal) -> f64,
    ) -> Vec<f64> {
        let of = |(at, &row): (usize, &Measurement)| {
            row.weight * term(row, self.states[at], self.of_copy(at, cavities[at], may_be_improper))
        };
        self.rows.iter().enumerate().map(of).collect()
    }

    /// The logarithm of the copies' densities over that of the one site that they make, summed over the rows.
    fn merging(&self) -> f64 {
        let weighted = self.rows.iter().zip(&self.states).filter(|(row, _)| row.weight != 1.0);
        let of = |(&row, &state): (&Measurement, &State)| {
            (row.weight - 1.0) * log_normal(0.0, self.model.site(row, state).noise.sqrt()) - 0.5 * row.weight.ln()
        };
        weighted.map(of).sum()
    }

    /// [`ObservationModel::objective`] of all the rows.
    pub fn objective(&self, cavities: &[Normal]) -> f64 {
        let terms =
            self.terms(cavities, !self.model.is_binary(), |row, state, at| self.model.objective(row, state, at));
        terms.iter().sum::<f64>() + self.merging()
    }

    pub fn dispersion_derivatives(&self, cavities: &[Normal]) -> Vec<f64> {
        self.terms(cavities, true, |row, state, cavity| self.model.dispersion_derivative(row, state, cavity))
    }

    /// [`ObservationModel::update`] of each row. It says whether the moves were within the tolerance.
    pub fn update(&mut self, cavities: &[Normal], tolerance: Tolerance) -> bool {
        let [mut squares, mut most] = [0.0f64; 2];
        for (at, &row) in self.rows.iter().enumerate() {
            let cavity = self.of_copy(at, cavities[at], !self.model.is_binary());
            let moved = self.model.update(row, &mut self.states[at], cavity, self.step);
            squares += row.weight * moved * moved;
            most = most.max(moved.abs());
        }
        let rms = (squares / self.rows.iter().map(|row| row.weight).sum::<f64>()).sqrt();
        let change = if rms >= self.moves[0] { 0.7 } else { 1.1 };
        self.step = (change * self.step).clamp(self.schedule.least_step, self.schedule.first_step);
        self.moves = [rms, most];
        rms <= tolerance[0] && most <= tolerance[1]
    }

    /// Updates the sites until they agree with the cavities that `solve` finds for them, and returns those cavities.
    pub fn converge<E>(
        &mut self,
        tolerance: Tolerance,
        mut solve: impl FnMut(&[Site]) -> Result<Vec<Normal>, E>,
    ) -> Result<Vec<Normal>, E> {
        let mut rounds = 0;
        loop {
            let cavities = solve(&self.current())?;
            let solved = self.states.clone();
            rounds += 1;
            if self.update(&cavities, tolerance) || rounds > self.schedule.block_rounds {
                (self.states, self.moves) = (solved, [f64::INFINITY; 2]);
                return Ok(cavities);
            }
        }
    }

    /// What to add to the sites' Gaussian log marginal likelihood to get that of the observations, by the formula of
    /// expectation propagation, and how far that lies from the variational lower bound.
    pub fn log_normaliser(&self, cavities: &[Normal]) -> (f64, f64) {
        let propagated = |row: Measurement, state: State, cavity: Normal| {
            self.model.log_density(cavity.predictive(row), row.y) - self.model.site(row, state).log_density(cavity)
        };
        let estimate: f64 = self.terms(cavities, false, propagated).iter().sum();
        let bound: f64 =
            self.terms(cavities, true, |row, state, at| self.model.lower_bound(row, state, at)).iter().sum();
        (estimate + self.merging(), (estimate - bound).abs())
    }
}
