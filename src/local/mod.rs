//! Approximations that condition each row on its neighbours alone, in place of all the data.

mod blocks;
mod vecchia;

pub(crate) use blocks::{HeldOut, Locality, settle};
pub(crate) use vecchia::{Group, Layer, layers};
