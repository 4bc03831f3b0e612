//! The communicator: which rows are whose, and the exchanges between ranks.

use std::cell::Cell;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use ndarray::{Array2, ArrayRef2, Axis};

use crate::backend::tiles::TILE;
use crate::error::{Error, Result};

/// The exit code of a Rust program that panics.
const PANIC_CODE: i32 = 101;

pub(super) struct World {
    communicator: SimpleCommunicator,
    pub rank: usize,
    pub size: usize,
    pub place_on_host: usize,
    /// Set while an error that every rank already knows of is on its way up.
    pub informed: Cell<bool>,
}

impl World {
    pub fn join() -> Self {
        let communicator = SimpleCommunicator::world().duplicate();
        Self {
            rank: communicator.rank() as usize,
            size: communicator.size() as usize,
            place_on_host: communicator.split_shared(communicator.rank()).rank() as usize,
            informed: Cell::new(false),
            communicator,
        }
    }

    /// Ends every rank.
    pub fn abort(&self) -> ! {
        self.communicator.abort(PANIC_CODE)
    }

    /// The largest of the ranks' values, or the error of the lowest rank that has one.
    pub fn meet(&self, value: u64, error: Option<&Error>) -> Result<u64> {
        let mut largest = [0u64; 2];
        let alarm = error.map_or(0, |_| (self.size - self.rank) as u64);
        self.communicator.all_reduce_into(&[value, alarm][..], &mut largest[..], SystemOperation::max());
        if largest[1] == 0 {
            return Ok(largest[0]);
        }
        self.informed.set(true);
        let failed = self.size - largest[1] as usize;
        let kind: u8 = match error {
            Some(Error::Device(_)) => 1,
            Some(Error::Cancelled) => 2,
            Some(Error::TooLarge(_)) => 3,
            _ => 0,
        };
        let mut bytes = [&[kind], error.map(Error::to_string).unwrap_or_default().as_bytes()].concat();
        let root = self.communicator.process_at_rank(failed as i32);
        let mut length = bytes.len() as u64;
        root.broadcast_into(&mut length);
        bytes.resize(length as usize, 0);
        root.broadcast_into(&mut bytes[..]);
        let message = format!("rank {failed}: {}", String::from_utf8_lossy(&bytes[1..]));
        Err(match bytes[0] {
            1 => Error::Device(message),
            2 => Error::Cancelled,
            3 => Error::TooLarge(message),
            _ => Error::InvalidInput(message),
        })
    }

    /// Sums a matrix over the ranks, in pieces that MPI's 32-bit counts can describe.
    pub fn sum(&self, values: &mut ArrayRef2<f64>) {
        let rows = ((1 << 22) / values.ncols()).max(1);
        for mut piece in values.axis_chunks_iter_mut(Axis(0), rows) {
            let local: Vec<f64> = piece.iter().copied().collect();
            let mut total = vec![0.0; local.len()];
            self.communicator.all_reduce_into(&local[..], &mut total[..], SystemOperation::sum());
            piece.iter_mut().zip(total).for_each(|(value, total)| *value = total);
        }
    }

    pub fn own_rows(&self, len: usize) -> Vec<u32> {
        (0..len as u32).filter(|&row| row as usize / TILE % self.size == self.rank).collect()
    }

    /// The positions in `rows` of this rank's rows, and where its device has them.
    pub fn locate(&self, rows: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let held =
            rows.iter().map(|&row| row as usize).enumerate().filter(|(_, row)| row / TILE % self.size == self.rank);
        held.map(|(slot, row)| (slot as u32, (row / TILE / self.size * TILE + row % TILE) as u32)).unzip()
    }

    /// While `work` runs, sums the ranks' `part` on the `receiver`, and gives every rank the `sender`'s `message`.
    /// The result is that sum on the receiver, and zeros elsewhere. The limits on a block and on columns keep
    /// the counts within 32 bits.
    pub fn exchange_during(
        &self,
        (part, receiver): (&Array2<f64>, usize),
        (message, sender): (&mut Array2<f64>, usize),
        work: impl FnOnce(),
    ) -> Array2<f64> {
        const LAYOUT: &str = "the arrays are in row-major order";
        let mut total = Array2::zeros(part.dim());
        let part = part.as_slice().expect(LAYOUT);
        mpi::request::scope(|scope| {
            let root = self.communicator.process_at_rank(receiver as i32);
            let sum = SystemOperation::sum();
            let summing = if self.rank == receiver {
                root.immediate_reduce_into_root(scope, part, total.as_slice_mut().expect(LAYOUT), sum)
            } else {
                root.immediate_reduce_into(scope, part, sum)
            };
            let root = self.communicator.process_at_rank(sender as i32);
            let sending = root.immediate_broadcast_into(scope, message.as_slice_mut().expect(LAYOUT));
            // Unwinding past an unfinished request would free memory that MPI is writing to.
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
                self.abort();
            }
            sending.wait();
            summing.wait();
        });
        total
    }
}
