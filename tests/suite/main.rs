//! The integration tests, in one binary because linking is most of their build time.

mod campaigns;
mod compatibility;
mod composite;
mod convergence;
mod determinism;
mod devices;
mod emulators;
mod exact;
mod geostatistics;
mod hard;
mod invalid_input;
mod kriging;
mod laboratory;
mod layers;
mod learning;
mod maps;
mod mutation;
mod oracle;
mod outputs;
mod sampling;
mod series;
mod sites;
mod stations;
mod structure;
mod sweeps;
mod tables;
mod tabular;
mod targets;
mod thompson;
mod trust;
mod weights;

#[cfg(feature = "cli")]
mod cli;
