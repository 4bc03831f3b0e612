//! Distribution over MPI ranks, behind the `Backend` trait.
//!
//! Every rank runs the same solver on the same host data. Tiles of rows are dealt out in rotation,
//! which keeps the ranks evenly loaded when far tiles are skipped, and each rank's device holds
//! only its own.
//!
//! No failure may leave a rank waiting. So each call that communicates opens with `World::meet`,
//! and once open runs all its collectives whatever happens. A rank that fails goes straight to a
//! `meet` of its own, which is therefore the next collective of every other rank too. A rank that
//! panics can promise none of this, and aborts the job.

mod cluster;
mod pipeline;
mod share;
mod world;

pub use cluster::Cluster;
