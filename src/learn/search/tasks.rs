//! The search under several outputs, where each summand is a scale times a leaf of tasks, or there is one scale.
//!
//! It tries other smoothnesses. Correlated targets on a map may also get a second scale with correlations of its own, which makes a linear
//! model of coregionalisation. A very short one stands for what the targets of one sample share, and its neighbours do not.

use super::{FEW_INPUTS, Proposal, Searcher, profile_of, stretched};
use crate::error::Result;
use crate::kernel::{Family, Profile, TaskVectors, VectorForm};
use crate::learn::{DENSE_ROWS, Learner};

/// What a model of correlated targets pays for its parameters, if it is one. It is 1 for each (Akaike 1974), since the BIC's
/// price for a whole covariance would refuse the second scale that co-kriging gains from. W and κ have more entries than B.
/// Beyond a dense solve's rows the BIC holds, since a second scale there doubles the time.
pub(super) fn price(learner: &Learner<'_>) -> Option<f64> {
    let (parameters, structure) = (&learner.parameters, &learner.parameters.structure);
    let spare = |vectors: &TaskVectors| match (vectors.form, vectors.tasks.len()) {
        (VectorForm::Coregion(rank), count) => (count * (rank + 1)).saturating_sub(count * (count + 1) / 2),
        (VectorForm::Fidelity(_), _) => 0,
    };
    let freedom = parameters.freedom().saturating_sub(structure.task_vectors().map(spare).sum());
    let is_correlated = structure.has_hidden_outputs() && structure.node.has(Family::Coregion);
    (is_correlated && learner.rows.len() <= DENSE_ROWS).then_some(freedom as f64)
}

impl Searcher<'_> {
    /// The best proposal with its first product split in two, whose scales are stretched so. The second has this share of the variance.
    fn with_scale(&self, stretches: [f64; 2], share: f64) -> Proposal {
        let mut proposal = self.best.proposal.clone();
        let [scale, tasks] = proposal.products[0].clone();
        proposal.products[0][0] = stretched(&scale, profile_of(&scale), stretches[0], 1.0 - share);
        proposal.products.push([stretched(&scale, profile_of(&scale), stretches[1], share), tasks]);
        proposal
    }

    /// The best proposal with an RBF for every level of fidelity. The levels of a simulation gain from that together, and
    /// hardly one at a time.
    fn smoothest(&self) -> Proposal {
        let mut proposal = self.best.proposal.clone();
        proposal.products.iter_mut().for_each(|[scale, _]| *scale = stretched(scale, Profile::Rbf, 0.3, 1.0));
        proposal
    }

    pub(super) fn try_tasks(&mut self) -> Result<()> {
        if self.data.structure.node.has(Family::Fidelity) {
            self.offer([self.smoothest()], 0.1)?;
        }
        self.try_smoothness(0.2)?;
        self.try_directions(0.4)?;
        if self.data.structure.node.has(Family::Coregion) && self.data.structure.numbers().len() <= FEW_INPUTS {
            self.offer([self.with_scale([1.0, 0.03], 0.1), self.with_scale([0.4, 3.0], 0.3)], 0.6)?;
        }
        Ok(())
    }
}
