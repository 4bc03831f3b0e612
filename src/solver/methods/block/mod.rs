//! Block dual descent: α_I ← α_I + (K_II + λI)⁻¹ r_I, on a new partition each sweep.
//!
//! This is block Gauss–Seidel on the dual objective (compare Wu et al. 2024, alternating
//! projections). Each step updates the whole residual, r ← r − A[:, I] δ, which costs the same as
//! computing r_I afresh. So the residual is always known, and watching it costs no pass.
//!
//! That update costs n for each row of the block, however small the row's step. So blocks are first pruned to the rows
//! that lower the objective most, and solved again on those. A sweep then costs about half a pass.

mod active;
mod shape;
mod sweep;

use ndarray::{Array1, Axis};

pub(in crate::solver) use self::shape::{EntryWork, Shape};

use self::active::{Active, RESTING};
use self::sweep::Sweep;
use super::{Method, Temperament, Workspace};
use crate::backend::{Descent, Iterate, Matrix, Plan, Readout};
use crate::columnwise::ratios;
use crate::error::Result;
use crate::points::ranges;
use crate::random::Stream;
use crate::solver::context::Context;
use crate::solver::stopping::passes::PassCounter;

/// A sweep's blocks are pruned in this many groups. Gains go stale as other blocks step, and a group must have enough
/// blocks to factor side by side.
const GROUPS: usize = 12;
/// The least share of its blocks that a last sweep takes.
const LEAST_SWEEP: f64 = 0.3;

pub(crate) struct BlockDescent<'a> {
    matrix: Matrix<'a>,
    context: &'a Context<'a>,
    /// The number of the next sweep, which seeds it.
    number: u64,
    /// A sweep that was drawn while the device worked.
    ahead: Option<Sweep>,
    state: Option<State<'a>>,
}

/// A descent on some of the columns.
struct State<'a> {
    descent: Box<dyn Descent + 'a>,
    shape: Shape,
    /// `None` while all columns are active.
    active: Option<Active>,
    /// The latest readout of all columns.
    readout: Option<Readout>,
    /// The factor by which the last full sweep reduced each column's residual norm.
    rates: Option<Array1<f64>>,
}

impl<'a> BlockDescent<'a> {
    /// `passes` is the work already done. It offsets the sweeps' seeds, so that a resumed solve does not repeat them.
    pub fn new(matrix: Matrix<'a>, context: &'a Context<'a>, passes: f64) -> Self {
        Self { matrix, context, number: (16.0 * passes) as u64, ahead: None, state: None }
    }

    /// Returns the current descent, or starts a new one if there is none or the set of active columns has changed.
    fn revise(&mut self, iterate: &mut Iterate, work: &Workspace<'_, '_>) -> Result<State<'a>> {
        let Self { matrix, context, .. } = *self;
        let (active, readout) = match self.state.take() {
            None => (None, None),
            Some(mut state) => {
                let revised = active::revise(&state.columns(iterate), &work.excess());
                let Some(columns) = revised.filter(|_| context.options.fixed_passes.is_none()) else {
                    return Ok(state);
                };
                state.settle(iterate)?;
                log::debug!("{} columns go on", columns.len());
                (Some(Active::new(columns, iterate)), state.readout)
            }
        };
        let start = active.as_ref().map_or(&*iterate, |active| &active.iterate);
        let shape = Shape::new(context, matrix, start.weights.ncols(), work.precision);
        log::debug!("{shape:?}");
        let known = readout.as_ref().and_then(|readout| readout.watched.as_ref());
        let predictions = known.zip(active.as_ref()).map(|(all, active)| active::select(all, &active.columns));
        let Workspace { probes, watched, .. } = *work;
        let plan = Plan {
            block_rows: shape.size + shape.shared,
            probes,
            watched,
            predictions: predictions.as_deref(),
            precision: work.precision,
        };
        self.ahead = None;
        Ok(State { descent: work.backend.descent(matrix, start, plan)?, shape, active, readout, rates: None })
    }
}

impl State<'_> {
    fn columns(&self, whole: &Iterate) -> Vec<usize> {
        self.active.as_ref().map_or_else(|| (0..whole.weights.ncols()).collect(), |active| active.columns.clone())
    }

    fn settle(&mut self, whole: &mut Iterate) -> Result<()> {
        let Some(active) = &mut self.active else { return self.descent.settle(whole) };
        self.descent.settle(&mut active.iterate)?;
        active.copy_all(whole);
        Ok(())
    }

    /// The share of a sweep that should bring every column within tolerance, at the last sweep's convergence rate.
    fn share_needed(&self, excess: &Array1<f64>) -> f64 {
        let Some(rates) = &self.rates else { return 1.0 };
        let unfinished = excess.iter().zip(rates).filter(|(excess, _)| **excess > RESTING);
        let needed = unfinished.map(|(excess, rate)| (excess / RESTING).ln() / (-rate.ln()).max(0.0));
        needed.fold(LEAST_SWEEP, f64::max).min(1.0)
    }

    /// Steps on this share of a sweep's blocks, or until the pass counter halts the solve.
    fn run(
        &mut self,
        sweep: &Sweep,
        share: f64,
        importance: &Array1<f64>,
        counter: &mut PassCounter<'_>,
        rows: usize,
    ) -> Result<()> {
        let go_on = &mut |stepped: usize| counter.spend(stepped as f64 / rows as f64);
        go_on(sweep.shared.len())?;
        let count = (share * sweep.blocks.len() as f64).ceil() as usize;
        if self.shape.leaves == 0 {
            return self.descent.step(&sweep.blocks[..count], go_on).map(drop);
        }
        for group in ranges(count, sweep.blocks.len().div_ceil(GROUPS).next_multiple_of(4)) {
            let leaves = &sweep.leaves[group.clone()];
            let gains = self.descent.gains(&leaves.concat(), importance)?;
            if !self.descent.step(&sweep::prune(&sweep.blocks[group], leaves, &gains), go_on)? {
                break;
            }
        }
        Ok(())
    }
}

impl Method for BlockDescent<'_> {
    fn temperament(&self) -> Temperament {
        Temperament { gain: 0.7, patience: 3, tracks_residual: true, can_back_off: false }
    }

    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<Option<Readout>> {
        let Self { matrix, context, number, .. } = *self;
        let state = self.revise(iterate, work)?;
        let state = self.state.insert(state);
        let (shape, seed) = (state.shape, context.seed);
        let draw = move |number| Sweep::draw(matrix, shape, &mut Stream::Blocks.generator(seed, number));
        let sweep = self.ahead.take().unwrap_or_else(|| draw(number));
        self.number += 1;

        let share = if context.options.fixed_passes.is_some() { 1.0 } else { state.share_needed(&work.excess()) };
        let allowed = work.allowed.select(Axis(0), &state.columns(iterate));
        let importance = ratios(&Array1::ones(allowed.len()), &allowed).pow2();
        state.descent.begin(&sweep.shared, state.active.as_ref().map_or(iterate, |active| &active.iterate))?;
        let ahead = &mut self.ahead;
        rayon::in_place_scope(|scope| {
            if state.descent.frees_host() {
                scope.spawn(move |_| *ahead = Some(draw(number + 1)));
            }
            state.run(&sweep, share, &importance, work.counter, matrix.len())
        })?;
        let readout = match (&mut state.active, state.readout.take()) {
            (Some(active), Some(earlier)) => {
                let part = state.descent.finish(&mut active.iterate)?;
                // If the device gives no predictions, the residual check computes them from the host's weights.
                if part.watched.is_none() {
                    active.copy_weights(iterate);
                }
                active.complete(part, earlier)
            }
            _ => state.descent.finish(iterate)?,
        };
        state.rates = (share == 1.0).then(|| ratios(&readout.norms, &work.norms)).or(state.rates.take());
        state.readout = Some(readout.clone());
        Ok(Some(readout))
    }

    fn active(&self) -> Option<&[usize]> {
        self.state.as_ref()?.active.as_ref().map(|active| &active.columns[..])
    }

    fn keep(&mut self, iterate: &mut Iterate) -> Result<()> {
        let Some(State { descent, active, .. }) = &mut self.state else { return Ok(()) };
        descent.keep(active.as_mut().map_or(iterate, |active| &mut active.iterate))
    }

    fn settle(&mut self, iterate: &mut Iterate) -> Result<()> {
        self.state.as_mut().map_or(Ok(()), |state| state.settle(iterate))
    }

    fn restart(&mut self) {
        self.state = None;
    }
}
