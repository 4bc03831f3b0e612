//! What a solve does next, as a pure function of its history.
//!
//! A method's own residual only proposes that the solve is done. It is then computed afresh, and in f32
//! some rows are also compared with f64, because rounding K or the inputs gives a nearby problem whose
//! residual looks perfect. Block descent under the default rule needs no fresh pass if that comparison finds its own
//! residual to be true.

use super::passes::Halt;
use crate::report::Stop;
use crate::solver::methods::Temperament;

/// A residual this many times the best so far has diverged.
const BLOW_UP: f64 = 1e3;
/// Rounding error under this share of the allowed residual leaves a wide margin for what a probe may miss.
const NEGLIGIBLE_ROUNDING: f64 = 0.25;

/// The residual of the worst column. NaN counts as infinite in both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    /// The relative residual ‖r‖ / ‖b‖.
    pub residual: f64,
    /// The residual norm divided by the allowed norm. At most 1 means converged.
    pub excess: f64,
}

/// What came of the last action.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The start's residual was computed afresh. A `cold` start is zero.
    Began {
        standing: Standing,
        cold: bool,
    },
    Advanced(Standing),
    /// The rounding error in the method's residual, divided by the allowed norm.
    Probed(f64),
    Verified(Standing),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Advance,
    /// Compares the method's residual with f64 on a few rows. That saves the pass of a check that must fail.
    Probe,
    /// Computes the residual afresh.
    Verify,
    End(Ending),
}

/// How an attempt with one method, device and precision ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    BackOff,
    /// Goes on in f64, or with a more accurate tree.
    Widen,
    ChangeMethod,
    Cancel,
    Stop(Stop),
}

/// What is left to try if this attempt fails.
#[derive(Clone, Copy)]
pub(crate) struct Fallbacks {
    pub widen: bool,
    /// Whether f32 is expected to fall short, so that it is probed on the way too.
    pub suspect: bool,
    pub change_method: bool,
    /// Whether a probe may stand in for the fresh pass.
    pub trusts_probe: bool,
}

/// The state of the stopping rule during one attempt.
pub(crate) struct StoppingRule {
    method: Temperament,
    fallbacks: Fallbacks,
    /// The least residual so far, which the kept weights have.
    best: f64,
    /// The residual that the method last reported, which is not yet verified.
    proposed: Standing,
    /// The residual at the last progress, and the checks since.
    mark: f64,
    idle: usize,
    /// The excess that the last failed verification found.
    refuted: Option<f64>,
    /// The least residual after each check.
    history: Vec<f64>,
}

impl StoppingRule {
    pub fn new(method: Temperament, fallbacks: Fallbacks) -> Self {
        let proposed = Standing { residual: f64::INFINITY, excess: f64::INFINITY };
        Self {
            method,
            fallbacks,
            best: f64::INFINITY,
            proposed,
            mark: f64::INFINITY,
            idle: 0,
            refuted: None,
            history: Vec::new(),
        }
    }

    pub fn best(&self) -> f64 {
        self.best
    }

    /// Forecasts the checks still needed, from the convergence rate over the later half of those so far, with an
    /// allowance for slowing down. `None` until a quarter of the method's patience, and at least three checks, have
    /// passed.
    pub fn forecast(&self) -> Option<f64> {
        let checks = self.history.len();
        let span = checks.div_ceil(2);
        (checks >= (self.method.patience / 4).max(3)).then(|| {
            let pace = (self.history[checks - 1 - span] / self.history[checks - 1]).ln() / span as f64;
            self.proposed.excess.ln().clamp(0.0, 30.0) / pace.max(1e-3) * (1.0 + checks as f64 / 20.0)
        })
    }

    pub fn next(&mut self, event: Event, halt: Option<Halt>) -> Action {
        match event {
            Event::Began { standing, .. } | Event::Verified(standing) if standing.excess <= 1.0 => {
                Action::End(Ending::Stop(Stop::Converged))
            }
            Event::Began { standing, cold } => {
                // From zero, the residual of a descent on the dual objective may rise before it falls.
                self.best = if cold && self.method.tracks_residual { BLOW_UP } else { standing.residual };
                self.mark = self.best;
                halted(halt).unwrap_or(Action::Advance)
            }
            Event::Advanced(standing) => self.after_advance(standing, halt),
            Event::Probed(rounding) => self.after_probe(rounding, halt),
            Event::Verified(standing) => self.after_refutation(standing, halt),
        }
    }

    fn after_advance(&mut self, standing: Standing, halt: Option<Halt>) -> Action {
        self.proposed = standing;
        self.best = self.best.min(standing.residual);
        self.history.push(self.best);
        // An estimate from a few rows is noisy, so it must also be large in itself.
        let floor = if self.method.tracks_residual { 0.0 } else { 10.0 };
        if standing.residual > (BLOW_UP * self.best).min(1e6).max(floor) {
            self.give_up(Stop::Diverged)
        } else if self.is_early() && halt.is_none() && self.fallbacks.suspect && self.history.len().is_multiple_of(3) {
            Action::Probe
        } else if standing.excess > 1.0 || halt == Some(Halt::Time) {
            self.go_on(halt)
        } else if self.method.tracks_residual && (self.fallbacks.widen || self.fallbacks.trusts_probe) {
            Action::Probe
        } else {
            Action::Verify
        }
    }

    /// Whether a method that tracks its residual is still far from done.
    fn is_early(&self) -> bool {
        self.method.tracks_residual && self.proposed.excess > 4.0
    }

    fn after_probe(&mut self, rounding: f64, halt: Option<Halt>) -> Action {
        if self.is_early() {
            // Once the residual is under its own rounding error, further iterations in this precision are wasted.
            return if rounding > self.proposed.excess { self.give_up(Stop::Stalled) } else { self.go_on(halt) };
        }
        // A fresh residual removes the rounding that has built up. Once that is done, less is tolerable.
        let is_true = self.fallbacks.trusts_probe && rounding <= NEGLIGIBLE_ROUNDING;
        if is_true && self.proposed.excess.hypot(1.5 * rounding) <= 1.0 {
            Action::End(Ending::Stop(Stop::Converged))
        } else if !self.fallbacks.widen && !is_true {
            Action::Verify
        } else if rounding > if self.refuted.is_some() { 0.7 } else { 2.0 } {
            self.give_up(Stop::Stalled)
        } else if self.proposed.excess.hypot((1.5 * rounding).min(0.9)) <= 1.0 {
            Action::Verify
        } else {
            self.go_on(halt)
        }
    }

    fn after_refutation(&mut self, standing: Standing, halt: Option<Halt>) -> Action {
        if self.method.tracks_residual && self.refuted.is_some_and(|before| standing.excess > 0.9 * before) {
            return self.give_up(Stop::Stalled);
        }
        self.refuted = Some(standing.excess);
        self.best = standing.residual;
        self.mark = f64::INFINITY;
        self.go_on(halt)
    }

    fn go_on(&mut self, halt: Option<Halt>) -> Action {
        if self.proposed.residual < self.method.gain * self.mark {
            self.mark = self.proposed.residual;
            self.idle = 0;
        } else {
            self.idle += 1;
        }
        // Where nothing else is left to try, a stall is only declared after a long wait.
        let wait = match self.fallbacks {
            Fallbacks { widen: true, .. } => 1,
            Fallbacks { change_method: true, .. } => 2,
            Fallbacks { .. } => 8,
        };
        let stalled = self.idle >= wait * self.method.patience;
        halted(halt).unwrap_or(if stalled { self.give_up(Stop::Stalled) } else { Action::Advance })
    }

    /// The remedy for a stall or a divergence, if there is one.
    fn give_up(&self, stop: Stop) -> Action {
        Action::End(match stop {
            Stop::Diverged if self.method.can_back_off => Ending::BackOff,
            // A step that is too long diverges in any precision.
            _ if self.fallbacks.widen && (stop == Stop::Stalled || self.method.tracks_residual) => Ending::Widen,
            Stop::Stalled if self.fallbacks.change_method => Ending::ChangeMethod,
            _ => Ending::Stop(stop),
        })
    }
}

fn halted(halt: Option<Halt>) -> Option<Action> {
    halt.map(|halt| match halt {
        Halt::Cancelled => Action::End(Ending::Cancel),
        Halt::Time => Action::End(Ending::Stop(Stop::Time)),
        Halt::Budget => Action::End(Ending::Stop(Stop::Budget)),
    })
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::solver::stopping::rule::Action::*;
    use crate::solver::stopping::rule::Event::*;

    const DESCENT: Temperament = Temperament { gain: 0.7, patience: 3, tracks_residual: true, can_back_off: false };
    const STOCHASTIC: Temperament = Temperament { gain: 0.99, patience: 8, tracks_residual: false, can_back_off: true };
    const ALL: Fallbacks = Fallbacks { widen: true, suspect: false, change_method: true, trusts_probe: false };
    const IN_F64: Fallbacks = Fallbacks { widen: false, ..ALL };
    const NONE: Fallbacks = Fallbacks { change_method: false, ..IN_F64 };
    const CONVERGED: Action = End(Ending::Stop(Stop::Converged));

    /// A residual, where the tolerance is 1e-3.
    fn at(residual: f64) -> Standing {
        Standing { residual, excess: residual / 1e-3 }
    }

    /// The actions after each event that follows a cold start.
    fn replay(method: Temperament, fallbacks: Fallbacks, history: &[Event]) -> Vec<Action> {
        let mut rule = StoppingRule::new(method, fallbacks);
        assert_eq!(rule.next(Began { standing: at(1.0), cold: true }, None), Advance);
        history.iter().map(|&event| rule.next(event, None)).collect()
    }

    #[test]
    fn a_proposal_is_probed_in_f32_and_always_verified() {
        let history = [Advanced(at(3.0)), Advanced(at(5e-4)), Probed(0.1), Verified(at(6e-4))];
        assert_eq!(replay(DESCENT, ALL, &history), [Advance, Probe, Verify, CONVERGED]);
        assert_eq!(replay(DESCENT, IN_F64, &[Advanced(at(5e-4))]), [Verify]);
        assert_eq!(replay(DESCENT, ALL, &[Advanced(at(9e-4)), Probed(0.5)]), [Probe, Advance]);
    }

    #[test]
    fn a_probe_that_finds_next_to_no_rounding_saves_the_fresh_pass() {
        for fallbacks in [ALL, IN_F64].map(|usual| Fallbacks { trusts_probe: true, ..usual }) {
            let after = |residual, rounding| replay(DESCENT, fallbacks, &[Advanced(at(residual)), Probed(rounding)])[1];
            assert_eq!([after(9e-4, 0.1), after(5e-4, 0.3), after(9.9e-4, 0.2)], [CONVERGED, Verify, Advance]);
            assert_ne!(after(5e-4, f64::INFINITY), CONVERGED);
        }
    }

    #[test]
    fn rounding_that_fills_the_tolerance_raises_the_precision() {
        assert_eq!(replay(DESCENT, ALL, &[Advanced(at(1e-4)), Probed(3.0)]), [Probe, End(Ending::Widen)]);
        let history = [Advanced(at(1e-4)), Probed(1.0), Verified(at(1.5e-3)), Advanced(at(1e-4)), Probed(1.0)];
        assert_eq!(replay(DESCENT, ALL, &history), [Probe, Verify, Advance, Probe, End(Ending::Widen)]);
    }

    #[test]
    fn suspect_f32_is_left_once_the_residual_is_under_its_rounding() {
        let history = |rounding| [Advanced(at(0.4)), Advanced(at(0.1)), Advanced(at(0.02)), Probed(rounding)];
        let suspect = Fallbacks { suspect: true, ..ALL };
        assert_eq!(replay(DESCENT, suspect, &history(10.0)), [Advance, Advance, Probe, Advance]);
        assert_eq!(replay(DESCENT, suspect, &history(30.0))[3], End(Ending::Widen));
    }

    #[test]
    fn the_forecast_follows_the_recent_pace() {
        let forecast = |residuals: &[f64]| {
            let mut rule = StoppingRule::new(DESCENT, ALL);
            residuals.iter().for_each(|&residual| assert_eq!(rule.next(Advanced(at(residual)), None), Advance));
            rule.forecast().map(f64::round)
        };
        assert_eq!(forecast(&[0.512, 0.256]), None);
        assert_eq!(forecast(&[0.512, 0.256, 0.128]), Some(8.0));
        assert_eq!(forecast(&[50.0, 0.256, 0.128, 0.064]), Some(7.0));
        assert!(forecast(&[0.1, 0.1, 0.1]) > Some(1000.0));
    }

    #[test]
    fn a_second_refutation_that_is_no_better_is_a_stall() {
        let history = |second| [Advanced(at(1e-4)), Verified(at(4e-3)), Advanced(at(1e-4)), Verified(at(second))];
        assert_eq!(replay(DESCENT, NONE, &history(3.9e-3))[3], End(Ending::Stop(Stop::Stalled)));
        assert_eq!(replay(DESCENT, NONE, &history(2e-3))[3], Advance);
    }

    #[test]
    fn a_plateau_takes_the_next_fallback_and_waits_longest_for_the_last() {
        for (fallbacks, checks, ending) in
            [(ALL, 3, Ending::Widen), (IN_F64, 6, Ending::ChangeMethod), (NONE, 24, Ending::Stop(Stop::Stalled))]
        {
            let actions = replay(DESCENT, fallbacks, &vec![Advanced(at(0.1)); 1 + checks]);
            assert_eq!(actions, [vec![Advance; checks], vec![End(ending)]].concat());
        }
    }

    #[test]
    fn divergence_shortens_an_automatic_step_and_no_precision_cures_a_given_one() {
        let history = [Advanced(at(0.002)), Advanced(at(5.0)), Advanced(at(f64::INFINITY))];
        assert_eq!(replay(STOCHASTIC, ALL, &history), [Advance, Advance, End(Ending::BackOff)]);
        let given = Temperament { can_back_off: false, ..STOCHASTIC };
        assert_eq!(replay(given, ALL, &history)[2], End(Ending::Stop(Stop::Diverged)));
        assert_eq!(replay(DESCENT, ALL, &history[..2]), [Advance, End(Ending::Widen)]);
    }

    #[test]
    fn no_history_converges_without_a_fresh_residual_or_advances_past_a_halt() {
        let generator = &mut crate::random::Stream::Check.generator(0, 0);
        let mut converged = 0;
        for trial in 0..3000 {
            let mut rule = StoppingRule::new([DESCENT, STOCHASTIC][trial % 2], [ALL, IN_F64, NONE][trial % 3]);
            let mut event = Began { standing: at(1.0), cold: true };
            loop {
                let halts = [Halt::Budget, Halt::Time, Halt::Cancelled];
                let halt = halts.get(generator.random_range(0..60)).copied();
                let standing = at(10f64.powf(generator.random_range(-3.5..-2.0)));
                event = match rule.next(event, halt) {
                    Advance => {
                        assert_eq!(halt, None);
                        Advanced(standing)
                    }
                    Probe => Probed(generator.random()),
                    Verify => Verified(standing),
                    CONVERGED => {
                        assert!(matches!(event, Verified(found) if found.excess <= 1.0), "{event:?}");
                        converged += 1;
                        break;
                    }
                    End(_) => break,
                };
            }
        }
        assert!(converged > 300);
    }
}
