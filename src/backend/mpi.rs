//! Distribution over MPI ranks, behind the seam.
//!
//! Every rank runs the same solver on the same host data. Tiles of rows are dealt out in rotation,
//! which keeps the ranks evenly loaded when far tiles are skipped, and each rank's device holds
//! only its own. A step needs one all-reduce of batch × columns.
//!
//! No failure may leave a rank waiting. So each call that communicates opens with [`World::meet`],
//! and once open runs all its collectives whatever happens. A rank that fails goes straight to a
//! `meet` of its own, which is therefore the next collective of every other rank too.

use std::cell::Cell;
use std::rc::Rc;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use ndarray::{Array2, ArrayRef2, Axis};
use rayon::prelude::*;

use super::tiles::TILE;
use super::{Backend, Batch, Block, Factoriser, Field, Iterates, Paths, Rule, Space, Term};
use crate::error::{Error, Result};
use crate::points::{Points, select_rows};

/// The MPI ranks of this job. See [`Gp::fit_distributed`](crate::Gp::fit_distributed).
pub struct Cluster {
    pub(super) world: Rc<World>,
}

pub(super) struct World {
    communicator: SimpleCommunicator,
    pub rank: usize,
    pub size: usize,
    pub place_on_host: usize,
    /// Set while an error that every rank already knows of is on its way up.
    informed: Cell<bool>,
    /// Last, so that MPI is finalised after the communicator is gone.
    _universe: Option<mpi::environment::Universe>,
}

impl Cluster {
    /// Joins all ranks of the job. It initialises MPI unless the program has done so, and then
    /// finalises it when dropped. Every rank must call it.
    pub fn join() -> Self {
        let universe = mpi::initialize_with_threading(mpi::Threading::Funneled).map(|(universe, _)| universe);
        let communicator = SimpleCommunicator::world().duplicate();
        let place_on_host = communicator.split_shared(communicator.rank()).rank() as usize;
        let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
        Self {
            world: Rc::new(World {
                communicator,
                rank,
                size,
                place_on_host,
                informed: Cell::new(false),
                _universe: universe,
            }),
        }
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.world.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.world.size
    }

    /// Gives every rank an error if any rank has one. Every rank must call it. Pass it the outcome
    /// of work that can fail on one rank alone, such as reading a file, so that no rank is left waiting.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        if self.world.informed.replace(false) {
            return outcome;
        }
        let met = self.world.meet(0, outcome.as_ref().err());
        self.world.informed.set(false);
        outcome.and_then(|value| met.map(|_| value))
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cluster(rank {} of {})", self.rank(), self.ranks())
    }
}

impl World {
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
            _ => 0,
        };
        let mut bytes = [&[kind], error.map(Error::to_string).unwrap_or_default().as_bytes()].concat();
        let (root, mut length) = (self.communicator.process_at_rank(failed as i32), bytes.len() as u64);
        root.broadcast_into(&mut length);
        bytes.resize(length as usize, 0);
        root.broadcast_into(&mut bytes[..]);
        let message = format!("rank {failed}: {}", String::from_utf8_lossy(&bytes[1..]));
        Err(match bytes[0] {
            1 => Error::Device(message),
            2 => Error::Cancelled,
            _ => Error::InvalidInput(message),
        })
    }

    /// Sums a matrix over the ranks, in pieces that MPI's 32-bit counts can describe.
    fn sum(&self, values: &mut ArrayRef2<f64>) {
        let rows = ((1 << 22) / values.ncols()).max(1);
        for mut piece in values.axis_chunks_iter_mut(Axis(0), rows) {
            let own: Vec<f64> = piece.iter().copied().collect();
            let mut total = vec![0.0; own.len()];
            self.communicator.all_reduce_into(&own[..], &mut total[..], SystemOperation::sum());
            piece.iter_mut().zip(total).for_each(|(value, total)| *value = total);
        }
    }

    fn own_rows(&self, len: usize) -> Vec<u32> {
        (0..len as u32).filter(|&row| row as usize / TILE % self.size == self.rank).collect()
    }

    /// The positions in `rows` of this rank's rows, and where its device has them.
    fn locate(&self, rows: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let own =
            rows.iter().map(|&row| row as usize).enumerate().filter(|(_, row)| row / TILE % self.size == self.rank);
        own.map(|(slot, row)| (slot as u32, (row / TILE / self.size * TILE + row % TILE) as u32)).unzip()
    }

    /// An all-reduce in its two halves, between which the rank `owner` alone changes the sum.
    /// The limits on a batch and on columns keep the count within 32 bits.
    fn sum_through(&self, owner: usize, own: &Array2<f64>, change: impl FnOnce(&mut Array2<f64>)) -> Array2<f64> {
        const LAYOUT: &str = "the arrays are in row-major order";
        let (root, mut total) = (self.communicator.process_at_rank(owner as i32), Array2::zeros(own.dim()));
        let own = own.as_slice().expect(LAYOUT);
        if self.rank == owner {
            root.reduce_into_root(own, total.as_slice_mut().expect(LAYOUT), SystemOperation::sum());
            change(&mut total);
        } else {
            root.reduce_into(own, SystemOperation::sum());
        }
        root.broadcast_into(total.as_slice_mut().expect(LAYOUT));
        total
    }
}

pub(super) struct Distributed {
    pub world: Rc<World>,
    pub local: Box<dyn Backend>,
}

/// This rank's share of a field or of iterates.
struct Share<T: ?Sized> {
    world: Rc<World>,
    rows: Vec<u32>,
    columns: usize,
    local: Box<T>,
}

impl Backend for Distributed {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        let rows = self.world.own_rows(points.len());
        Ok(Box::new(Share {
            local: self.local.field(space, &points.select(&rows), columns)?,
            world: self.world.clone(),
            rows,
            columns,
        }))
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        let rows = self.world.own_rows(points.len());
        Ok(Box::new(Share {
            local: self.local.iterates(space, &points.select(&rows), columns)?,
            world: self.world.clone(),
            rows,
            columns,
        }))
    }

    fn paths(&self, space: Space, terms: &[Term<'_>]) -> Result<Box<dyn Paths>> {
        self.local.paths(space, terms)
    }
}

impl<T: ?Sized> Share<T> {
    fn read_all(
        &mut self,
        out: &mut ArrayRef2<f64>,
        read: fn(&mut T, &mut ArrayRef2<f64>) -> Result<()>,
    ) -> Result<()> {
        let mut part = Array2::zeros((self.rows.len(), self.columns));
        read(&mut self.local, &mut part)?;
        self.world.meet(0, None)?;
        out.fill(0.0);
        place(&part, &self.rows, out);
        self.world.sum(out);
        Ok(())
    }
}

impl Share<dyn Field> {
    /// This rank's values on these rows, and zeros on the others.
    fn own_values(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        let ((slots, local), mut out) = (self.world.locate(rows), Array2::zeros((rows.len(), self.columns)));
        place(&self.local.gather(&local)?, &slots, &mut out);
        Ok(out)
    }
}

/// Copies the rows of `part` to the given rows of `out`.
fn place(part: &ArrayRef2<f64>, rows: &[u32], out: &mut ArrayRef2<f64>) {
    rows.iter().zip(part.rows()).for_each(|(&row, values)| out.row_mut(row as usize).assign(&values));
}

impl Field for Share<dyn Field> {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.local.write(&select_rows(values, &self.rows))
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        self.local.add(term, sign)
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.read_all(out, |field, out| field.read(out))
    }

    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        let mut values = self.own_values(rows)?;
        self.world.meet(0, None)?;
        self.world.sum(&mut values);
        Ok(values)
    }

    /// Blocks are dealt out in rotation. A block's factor stays on its rank, which solves for the step.
    fn descend(&mut self, blocks: &[Block<'_>], factoriser: &Factoriser<'_>, steps: &mut ArrayRef2<f64>) -> Result<()> {
        let (rank, size) = (self.world.rank, self.world.size);
        let factors: Vec<_> = blocks.par_iter().skip(rank).step_by(size).map(factoriser).collect::<Result<_>>()?;
        self.world.meet(0, None)?;
        let mut outcome = Ok(());
        for (i, block) in blocks.iter().enumerate() {
            let mut own = Array2::zeros((block.rows.len(), self.columns));
            outcome = outcome.and_then(|()| self.own_values(block.rows).map(|values| own = values));
            let step = self.world.sum_through(i % size, &own, |residual| factors[i / size].solve(residual));
            outcome = outcome.and_then(|()| block.take(&step, self, steps));
        }
        outcome
    }
}

impl Iterates for Share<dyn Iterates> {
    fn image(&mut self, points: &Points) -> Result<Array2<f64>> {
        let mut image = self.local.image(points)?;
        self.world.meet(0, None)?;
        self.world.sum(&mut image);
        Ok(image)
    }

    fn update(&mut self, batch: &Batch, rule: Rule) -> Result<()> {
        let (slots, rows) = self.world.locate(&batch.rows);
        let noise = slots.iter().map(|&slot| batch.noise[slot as usize]).collect();
        self.local.update(
            &Batch { rows, points: batch.points.select(&slots), noise, offsets: select_rows(&batch.offsets, &slots) },
            rule,
        )
    }

    fn steps(&mut self, batches: Vec<Batch>, rule: Rule) -> Result<()> {
        self.world.meet(0, None)?;
        let mut outcome = Ok(());
        for mut batch in batches {
            let mut image = Array2::zeros(batch.offsets.dim());
            outcome = outcome.and_then(|()| self.local.image(&batch.points).map(|own| image = own));
            self.world.sum(&mut image);
            batch.offsets += &image;
            outcome = outcome.and_then(|()| self.update(&batch, rule));
        }
        outcome
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.read_all(out, |iterates, out| iterates.read(out))
    }
}
