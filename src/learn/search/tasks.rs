//! The search under several outputs, where each summand is a scale times a leaf of tasks, or there is one scale.
//!
//! It tries other smoothnesses. Correlated targets may also get a second scale with correlations of its own, which makes a linear
//! model of coregionalisation. A very short one stands for what the targets of one sample share, and its neighbours do not.

use super::{Proposal, Searcher, profile_of, stretched};
use crate::error::Result;
use crate::kernel::{Family, Profile};

impl Searcher<'_> {
    /// The best proposal with a copy of its first product, stretched, in which the copy has this share of the variance.
    fn with_scale(&self, profile: Profile, stretch: f64, share: f64) -> Proposal {
        let mut proposal = self.best.proposal.clone();
        let [scale, tasks] = proposal.products[0].clone();
        proposal.products[0][0] = stretched(&scale, profile_of(&scale), 1.0, 1.0 - share);
        proposal.products.push([stretched(&scale, profile, stretch, share), tasks]);
        proposal
    }

    pub(super) fn try_tasks(&mut self) -> Result<()> {
        self.try_smoothness(0.2)?;
        self.try_directions(0.4)?;
        if self.data.structure.node.has(Family::Coregion) {
            let further = [self.with_scale(Profile::Matern12, 0.03, 0.1), self.with_scale(Profile::Matern32, 5.0, 0.5)];
            if self.offer(further, 0.6)? {
                self.try_smoothness(0.8)?;
            }
        }
        Ok(())
    }
}
