//! Block dual descent: α_I ← α_I + (K_II + λI)⁻¹ r_I, on a new partition each pass.
//!
//! This is block Gauss–Seidel on the dual objective (compare Wu et al. 2024, alternating
//! projections). Each step updates the whole residual, r ← r − A[:, I] δ, which costs the same as
//! computing r_I afresh. So the residual is always known, and watching it costs no pass.

use std::sync::Arc;

use super::context::Context;
use super::method::{Method, Temperament, Workspace};
use super::options::Options;
use crate::backend::{Coarse, Descent, Iterate, Matrix, Plan, Reading};
use crate::error::Result;
use crate::points::partition;
use crate::random::Stream;

/// The share of each block that is drawn from anywhere. A quarter takes about 20% more passes on
/// real data, and none at all is slow on smooth kernels, unless a low-rank part does their job.
const RANDOM_SHARE: f64 = 0.1;

pub(super) fn block_rows(options: &Options, rows: usize) -> usize {
    // Factoring costs B² a row, and the products n. Larger blocks save passes once n pays for them.
    options.batch_size.unwrap_or(match rows {
        ..30_000 => 384,
        30_000..200_000 => 512,
        _ => 1024,
    })
}

pub(super) struct BlockDescent<'a> {
    matrix: Matrix<'a>,
    size: usize,
    seed: u64,
    coarse: Option<Arc<Coarse>>,
    descent: Option<Box<dyn Descent + 'a>>,
    /// A partition that was drawn while the device worked, and the pass that it is for.
    ahead: Option<(u64, Vec<Vec<u32>>)>,
}

impl<'a> BlockDescent<'a> {
    pub fn new(matrix: Matrix<'a>, context: &Context<'_>, coarse: Option<Coarse>) -> Self {
        let size = block_rows(context.options, matrix.len());
        Self { matrix, size, seed: context.seed, coarse: coarse.map(Arc::new), descent: None, ahead: None }
    }
}

impl Method for BlockDescent<'_> {
    fn temperament(&self) -> Temperament {
        Temperament { gain: 0.7, patience: 3, tracks_residual: true, can_back_off: false }
    }

    fn advance(&mut self, iterate: &mut Iterate, work: &mut Workspace<'_, '_>) -> Result<Option<Reading>> {
        let Self { matrix, size, seed, .. } = *self;
        let Workspace { backend, meter, probes, watched, .. } = work;
        let descent = match &mut self.descent {
            Some(descent) => descent,
            none => none.insert(backend.descent(
                matrix,
                iterate,
                Plan { block_rows: size, probes, watched, coarse: self.coarse.as_ref() },
            )?),
        };
        let random_share = if self.coarse.is_some() { 0.0 } else { RANDOM_SHARE };
        let draw = |pass| partition(matrix.points, size, random_share, &mut Stream::Blocks.generator(seed, pass));
        let pass = meter.progress.passes.round() as u64;
        let blocks = self.ahead.take().filter(|ahead| ahead.0 == pass).map_or_else(|| draw(pass), |ahead| ahead.1);
        let ahead = &mut self.ahead;
        rayon::in_place_scope(|scope| {
            if descent.frees_host() {
                scope.spawn(move |_| *ahead = Some((pass + 1, draw(pass + 1))));
            }
            descent.pass(&blocks, iterate, &mut |rows| meter.spend(rows as f64 / matrix.len() as f64)).map(Some)
        })
    }

    fn keep(&mut self, iterate: &mut Iterate) -> Result<()> {
        self.descent.as_mut().map_or(Ok(()), |descent| descent.keep(iterate))
    }

    fn settle(&mut self, iterate: &mut Iterate) -> Result<()> {
        self.descent.as_mut().map_or(Ok(()), |descent| descent.settle(iterate))
    }

    fn restart(&mut self) {
        self.descent = None;
    }
}
