//! Counting passes, reporting progress, and noticing when a solve must halt.

use crate::error::{Error, Result};
use crate::progress::{Progress, Stage};
use crate::solver::context::Context;

/// Ordered by urgency, so that ranks can agree on the largest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    Budget = 1,
    Time = 2,
    Cancelled = 3,
}

pub(crate) struct PassCounter<'a> {
    context: &'a Context<'a>,
    pub progress: Progress,
    /// The count of passes at which iteration ends.
    pub budget: f64,
    pub halt: Option<Halt>,
}

impl<'a> PassCounter<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, progress: Progress::new(Stage::Solving, 0.0), budget: f64::INFINITY, halt: None }
    }

    /// Returns an error if the caller has cancelled. The limits on time and passes do not interrupt such work.
    pub fn check_cancelled(&mut self) -> Result<()> {
        self.spend(0.0)?;
        if self.halt == Some(Halt::Cancelled) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Counts work that is done, and says whether to go on.
    pub fn spend(&mut self, passes: f64) -> Result<bool> {
        self.progress.passes += passes;
        let reasons = [
            (
                Halt::Cancelled,
                self.halt == Some(Halt::Cancelled) || self.context.observer.tell(&self.progress).is_err(),
            ),
            (Halt::Time, self.context.clock.past(1.0)),
            (Halt::Budget, self.progress.passes >= self.budget - 1e-9),
        ];
        let local = reasons.iter().find(|reason| reason.1).map_or(0, |reason| reason.0 as u64);
        let agreed = self.context.engine.team.largest(local)?;
        self.halt = reasons.iter().map(|reason| reason.0).find(|&halt| halt as u64 == agreed);
        Ok(self.halt.is_none())
    }
}
