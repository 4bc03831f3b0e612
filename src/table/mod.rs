//! Named, typed columns, and the schema that turns them into a model's inputs. Files, frames and [`Table`]s all
//! come through here as cells, so a model takes the same table from each.

mod account;
pub(crate) mod cell;
mod clocks;
mod column;
mod crs;
mod encoder;
mod faults;
mod frame;
mod levels;
mod lookup;
mod remarks;
mod schema;
mod survey;
mod targets;

pub(crate) use account::account;
pub(crate) use cell::Cell;
pub(crate) use column::{Column, Kind};
pub(crate) use crs::Crs;
pub(crate) use encoder::{Encoder, grow};
pub(crate) use faults::Faults;
pub(crate) use frame::ReadOptions;
pub use frame::{Encoded, Table};
pub(crate) use remarks::remarks;
pub use schema::Unseen;
pub(crate) use schema::{ABSENT, Schema};
pub(crate) use survey::Survey;
pub(crate) use targets::Classes;
