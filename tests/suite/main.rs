//! The integration tests, in one binary because linking is most of their build time.

mod compatibility;
mod convergence;
mod determinism;
mod devices;
mod exact;
mod hard;
mod invalid_input;
mod learning;
mod mutation;
mod oracle;
mod sampling;
mod tables;
mod thompson;

#[cfg(feature = "cli")]
mod cli;
