//! Solving by a Kalman filter, where the kernel has a state-space form.

use ndarray::Array2;

use crate::columnwise::{norms, ratios};
use crate::dense::DENSE_ROWS;
use crate::error::{Result, refuse};
use crate::limits;
use crate::progress::{Progress, Stage};
use crate::random::{Stream, subset};
use crate::report::{Precision, Report, Stop};
use crate::solver::context::Context;
use crate::solver::options::Algorithm;
use crate::solver::problem::Problem;
use crate::solver::system::System;
use crate::state_space::{Filter, Sequence, StateSpace};
use crate::tree::few_axes;

/// Up to this many rows, a dense factorisation takes no time either, and serves more of the later work.
pub(crate) const FILTERED_ROWS: usize = 1024;

/// The rows on which a filter's solution for an RBF is checked against the kernel itself.
const PROBES: usize = 256;

/// Whether a filter is quicker than the other methods. Its work for a row is about that of J²/4 kernel entries, which
/// only matters with the many states of an RBF.
pub(crate) fn filter_pays(rows: usize, model: &StateSpace) -> bool {
    let is_quicker =
        if model.error > 0.0 { rows > DENSE_ROWS && model.states.pow(2) <= 4 * rows } else { 8 * model.states <= rows };
    is_quicker && limits::has_room(Filter::values(rows, model))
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
            // The tree is as quick, and takes any noise.
            let has_tree = |model: &StateSpace| model.error > 0.0 && few_axes(&system.embedding.structure).is_some();
            let model = match StateSpace::of_rows(&system.embedding, system.points(), &system.noise) {
                Ok(model) if is_asked => model,
                Ok(model) if !self.engine.team.any(has_tree(&model) || !filter_pays(system.len(), &model))? => model,
                Err(obstacle) if is_asked => refuse!("the state-space solver {obstacle}; choose the auto solver"),
                _ => return Ok(None),
            };
            let job = format!("a filter of {} rows and {} states", system.len(), model.states);
            limits::check_memory(Filter::values(system.len(), &model), &job, "choose the block solver")?;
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
        let is_exact = filter.sequence.model.error == 0.0;
        let left = if is_exact {
            norms(&(&rhs - filter.sequence.product(&of_outputs) - &errors))
        } else {
            let probes = subset(&mut Stream::Probes.generator(self.seed, 0), system.len(), PROBES.min(system.len()));
            norms(&self.matrix(system).residual_at(&probes, &rhs, &of_outputs)?)
                * (system.len() as f64 / probes.len() as f64).sqrt()
        };
        let gaps = ratios(&left, &norms(&errors));
        let report = self.report_direct(Algorithm::StateSpace, &ratios(&left, &norms(&rhs)), &gaps)?;
        let is_off = !is_exact && report.estimated_gap.is_some_and(|gap| gap > 0.01);
        Ok((weights, Report { stop: if is_off { Stop::Stalled } else { report.stop }, ..report }))
    }
}
