//! The ranks of a job, as a caller sees them.

use std::rc::Rc;

use mpi::Threading;
use mpi::environment::Universe;

use super::share::Distributed;
use super::world::World;
use crate::backend::team::Team;
use crate::backend::{Backend, Device, Engine, Workload};
use crate::error::{Error, Result};

/// The MPI ranks of this job. See [`Gp::fit_distributed`](crate::Gp::fit_distributed).
///
/// A panic that unwinds past it, or that starts in a distributed fit, ends every rank.
///
/// ```no_run
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// // With the feature `mpi`, under `mpirun`.
/// let cluster = Cluster::join();
/// let posterior = Gp::default().fit_distributed(&cluster, &x, &y)?;
/// if cluster.rank() == 0 {
///     posterior.save("model.dgp")?;
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct Cluster {
    world: Rc<World>,
    /// Last, so that MPI is finalised after the communicator is gone.
    universe: Option<Universe>,
}

/// Ends the job if it is dropped by a panic, which would leave the other ranks waiting for good.
struct AbortOnPanic<'a>(&'a World);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.abort();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop(AbortOnPanic(&self.world));
    }
}

impl Cluster {
    /// Joins all ranks of the job. It initialises MPI unless the program has done so, and then
    /// finalises it when dropped. Every rank must call it.
    ///
    /// A program that initialises MPI itself should ask for `MPI_THREAD_FUNNELED` or more.
    pub fn join() -> Self {
        let universe = mpi::initialize_with_threading(Threading::Funneled).map(|(universe, _)| universe);
        Self { world: Rc::new(World::join()), universe }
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

    /// Runs work that all ranks share, and that ends on all of them if it ends on one.
    pub(crate) fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _guard = AbortOnPanic(&self.world);
        self.agree(work())
    }

    /// Opens this rank's device.
    pub(crate) fn engine(&self, device: Device, workload: Workload) -> Result<Engine> {
        let remark = threading_remark(mpi::environment::threading_support(), self.universe.is_some())?;
        let engine = Engine::open_for(self.world.clone(), device, workload)?;
        remark.into_iter().for_each(|remark| engine.note(remark.into()));
        Ok(engine)
    }
}

/// Other threads compute beside the one that calls MPI. An MPI that was `asked` for that and refused is unsafe
/// to use. One that was never asked usually allows it.
fn threading_remark(granted: Threading, asked: bool) -> Result<Option<&'static str>> {
    match granted {
        Threading::Single if asked => Err(Error::Device(
            "this MPI library allows no threads beside its own; use a build that grants MPI_THREAD_FUNNELED".into(),
        )),
        Threading::Single => Ok(Some("MPI was initialised for one thread only; ask it for MPI_THREAD_FUNNELED")),
        Threading::Funneled | Threading::Serialized | Threading::Multiple => Ok(None),
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cluster(rank {} of {})", self.rank(), self.ranks())
    }
}

impl Team for World {
    fn ranks(&self) -> usize {
        self.size
    }

    fn is_root(&self) -> bool {
        self.rank == 0
    }

    fn place_on_host(&self) -> usize {
        self.place_on_host
    }

    fn largest(&self, value: u64) -> Result<u64> {
        self.meet(value, None)
    }

    fn share(self: Rc<Self>, local: Box<dyn Backend>) -> Box<dyn Backend> {
        Box::new(Distributed { world: self, local: local.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_level_that_is_too_low_is_refused_or_remarked_on() {
        assert!(matches!(threading_remark(Threading::Single, true), Err(Error::Device(_))));
        assert!(threading_remark(Threading::Single, false).unwrap().is_some());
        assert!(threading_remark(Threading::Funneled, true).unwrap().is_none());
    }
}
