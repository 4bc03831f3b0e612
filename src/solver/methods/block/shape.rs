//! The sizes of a sweep, and the work that it takes.

use crate::backend::{Matrix, TILE};
use crate::report::Precision;
use crate::solver::context::Context;

/// Larger blocks would take hundreds of megabytes for each factor.
const MOST_ROWS: usize = 4096;
/// Pruning synchronises with the GPU twice for each group of blocks. This is that delay for one sweep, in host
/// multiply-adds: about 0.2 s on eight cores.
const GPU_PRUNING_WORK: f64 = 2e10;

#[derive(Clone, Copy, Debug)]
pub(in crate::solver) struct Shape {
    /// A block's own rows, before any are pruned.
    pub size: usize,
    /// The shared rows in each block.
    pub shared: usize,
    /// The shared rows of the whole sweep.
    pub pool: usize,
    /// The sub-blocks on which a block's gains are estimated for pruning. Zero turns pruning off.
    pub leaves: usize,
}

/// The work of one entry of K, in the host's f64 multiply-adds.
#[derive(Clone, Copy)]
pub(in crate::solver) struct EntryWork {
    /// To fill one entry of a block's dense matrix.
    pub dense: f64,
    /// To apply one entry in a product with all the columns.
    pub product: f64,
}

impl EntryWork {
    pub fn new(matrix: Matrix<'_>, columns: usize, precision: Precision) -> Self {
        // Each further factor of the kernel costs about as much as eight inputs.
        let inputs = (matrix.points.weight() + 8 * (matrix.space.covariance.factors() - 1)) as f64;
        let columns = columns as f64;
        let product = match precision {
            Precision::F64 => 2.0 * (inputs + 10.0) + 1.4 * columns,
            Precision::F32 => 0.9 * (inputs + 8.0) + 0.7 * columns,
        };
        Self { dense: 3.0 * inputs + 40.0, product }
    }
}

impl Shape {
    /// Blocks with no pruning.
    pub fn plain(context: &Context<'_>, rows: usize) -> Self {
        Self::of_size(context, rows, 3.0)
    }

    /// A block's factor costs B² a row and its product n, so blocks of `scale` · √n keep the factors a fixed share.
    fn of_size(context: &Context<'_>, rows: usize, scale: f64) -> Self {
        let usual = ((scale * (rows as f64).sqrt()) as usize).next_multiple_of(TILE).clamp(384, MOST_ROWS);
        let size = context.options.batch_size.unwrap_or(usual);
        // One block of all the rows is an exact solve. Otherwise the time hardly changes from a third to a ninth.
        let shared = if rows > size { (size as f64 / 5.0 / TILE as f64).round() as usize * TILE } else { 0 };
        // Each block pays for the whole pool, which must stay near a hundredth of the rows.
        Self { size, shared, pool: (rows / 96).clamp(shared, 8 * shared), leaves: 0 }
    }

    /// Blocks that are pruned, if that saves work.
    pub fn new(context: &Context<'_>, matrix: Matrix<'_>, columns: usize, precision: Precision) -> Self {
        let rows = matrix.len();
        let entry = EntryWork::new(matrix, columns, precision);
        let Context { engine, options, .. } = context;
        let plain = Self::plain(context, rows);
        let wide = Self::of_size(context, rows, 4.0);
        let pruned = Self { leaves: wide.size.div_ceil(256).min(4), ..wide };
        // MPI ranks compute gains on their hosts, which could not keep up with their GPUs.
        let may_prune =
            options.fixed_passes.is_none() && rows > wide.size && !(engine.on_gpu() && engine.team.ranks() > 1);
        let waiting = if engine.on_hardware_gpu() { GPU_PRUNING_WORK * engine.advantage(precision) } else { 0.0 };
        let work = |shape: Self| shape.work(rows, columns, entry);
        // A pruned sweep does a little less for the residual than a whole one.
        if may_prune && 1.15 * (work(pruned) + waiting) < work(plain) { pruned } else { plain }
    }

    /// The shared rows of one leaf.
    pub fn leaf_shared(self) -> usize {
        (self.shared / self.leaves.max(1)).next_multiple_of(TILE)
    }

    /// The work of a sweep.
    pub fn work(self, rows: usize, columns: usize, entry: EntryWork) -> f64 {
        let block_work = |size: f64| {
            size * size * (size / 3.0 + 0.5 * entry.dense + 2.0 * columns as f64)
                + size * self.pool as f64 * entry.product
        };
        let size = self.size.min(rows) as f64;
        // With many columns, chance evens out the rows' gains, and only the data's own unevenness is left.
        let kept = if self.leaves == 0 { 1.0 } else { 0.75 - 0.25 / (columns as f64).sqrt() };
        let leaves = self.leaves as f64;
        let weighing = leaves * block_work(size / leaves.max(1.0) + self.leaf_shared() as f64);
        let n = rows as f64;
        kept * n * n * entry.product + n / size * (block_work(kept * size + self.shared as f64) + weighing)
    }
}
