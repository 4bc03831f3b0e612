//! One module for each command.

mod averages;
pub mod campaign;
pub mod check;
pub mod demo;
pub mod devices;
pub mod evaluate;
pub mod explain;
pub mod fit;
pub mod forecast;
pub mod info;
pub mod plot;
pub mod predict;
mod query;
pub mod sample;
mod saving;
pub mod suggest;
pub mod update;
pub mod validate;
