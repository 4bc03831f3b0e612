//! Kernels: what the user asks for, what that means for some columns, and the covariance and features that follow.

mod algebra;
mod covariance;
pub(crate) mod differentiated;
mod embedding;
mod expression;
mod features;
mod fourier;
mod hashed;
mod inputs;
mod knots;
mod maps;
mod parse;
mod profile;
mod rotation;
mod setting;
mod structure;
mod summed;
mod tasks;
mod temporal;
mod warp;

pub use algebra::Kernel;
pub(crate) use covariance::{Covariance, Factor, Formula, Sum};
pub(crate) use embedding::Embedding;
pub(crate) use expression::{Angle, Family, Leaf, Node, Warping};
pub(crate) use features::{Features, Stored};
pub use inputs::Trend;
pub(crate) use inputs::{Input, Inputs, Nature};
pub(crate) use knots::Knots;
pub(crate) use maps::{EARTH_RADIUS, on_globe};
pub(crate) use parse::{parse, parse_trend};
pub(crate) use profile::Profile;
pub(crate) use rotation::{RADIAN, eastward};
pub(crate) use setting::Setting;
pub(crate) use structure::{Hyperparameter, Role, Scale, Structure};
pub(crate) use tasks::{Outputs, TaskVectors, Tasks, VectorForm};
pub(crate) use temporal::{oscillator, walk};
