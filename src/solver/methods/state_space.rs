//! Solving by a Kalman filter, where the kernel has a state-space form.

use ndarray::Array2;

use crate::columnwise::{norms, ratios};
use crate::error::{Result, refuse};
use crate::limits;
use crate::progress::{Progress, Stage};
use crate::report::{Precision, Report};
use crate::solver::context::Context;
use crate::solver::options::Algorithm;
use crate::solver::problem::Problem;
use crate::solver::system::System;
use crate::state_space::{Filter, Sequence, StateSpace};

/// Up to this many rows, a dense factorisation takes no time either, and serves more of the later work.
pub(crate) const FILTERED_ROWS: usize = 1024;

/// Whether a filter is quicker than the other methods. Its work for a row is about that of 3J² kernel entries.
pub(crate) fn filter_pays(rows: usize, states: usize) -> bool {
    8 * states <= rows && limits::has_room(Filter::values(rows, states))
}

impl Context<'_> {
    /// Whether the options leave the choice of a filter open. Those of an iterative solve ask for one of those.
    pub fn may_filter(&self) -> bool {
        let options = self.options;
        let iterates = options.has_sdd_settings()
            || options.fixed_passes.is_some()
            || options.max_passes.is_some()
            || options.batch_size.is_some()
            || options.precision == Some(Precision::F32);
        options.algorithm == Algorithm::StateSpace || (options.algorithm == Algorithm::Auto && !iterates)
    }

    /// The system's filter, if its solves are to use one. From then on, so do its predictions.
    pub fn filter<'s>(&self, system: &'s System) -> Result<Option<&'s Filter>> {
        let is_asked = self.options.algorithm == Algorithm::StateSpace;
        if !self.may_filter() || !(is_asked || system.len() > FILTERED_ROWS || system.sequence.get().is_some()) {
            return Ok(None);
        }
        if system.sequence.get().is_none() {
            let model =
                StateSpace::of(&system.embedding).and_then(|model| model.suits(system.points()).map(|()| model));
            let model = match model {
                Ok(model) if is_asked || !self.engine.team.any(!filter_pays(system.len(), model.states))? => model,
                Err(obstacle) if is_asked => refuse!("the state-space solver {obstacle}; choose the auto solver"),
                _ => return Ok(None),
            };
            let job = format!("a filter of {} rows and {} states", system.len(), model.states);
            limits::check_memory(Filter::values(system.len(), model.states), &job, "choose the block solver")?;
            system.sequence.get_or_init(|| Sequence::new(model, system.points().coordinates.clone()));
        }
        Ok(system.filter())
    }

    pub(crate) fn solve_by_filter(&self, problem: &Problem<'_>, filter: &Filter) -> Result<(Array2<f64>, Report)> {
        let Problem { system, rhs, columns, .. } = *problem;
        self.observer.tell(&Progress::new(Stage::Solving, 0.5))?;
        let weights = filter.solve(rhs);
        // The columns share one factor, so the outputs, or one draw, show its accuracy.
        let checked = ndarray::s![.., ..columns.outputs.max(1)];
        let (rhs, of_outputs) = (rhs.slice(checked), weights.slice(checked));
        let mut errors = Array2::zeros(rhs.dim());
        self.matrix(system).add_noise(&mut errors, 1.0, &of_outputs);
        let left = norms(&(&rhs - filter.sequence.product(&of_outputs) - &errors));
        let gaps = ratios(&left, &norms(&errors));
        let report = self.report_direct(Algorithm::StateSpace, &ratios(&left, &norms(&rhs)), &gaps)?;
        Ok((weights, report))
    }
}
