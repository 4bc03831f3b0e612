//! Approximations that condition each row on its neighbours alone, in place of all the data.

mod blocks;
mod vecchia;

pub(crate) use blocks::{LeftOut, LocalBlocks, converge_sites};
pub(crate) use vecchia::{Group, Layer, layers};
