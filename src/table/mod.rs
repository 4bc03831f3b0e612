//! Named, typed columns, and the schema that turns them into a model's inputs. Files, frames and [`Table`]s all
//! come through here as cells, so a model takes the same table from each.

pub(crate) mod cell;
mod column;
mod encoder;
mod frame;
mod levels;
mod remarks;
mod schema;

pub(crate) use cell::Cell;
pub(crate) use column::{Column, Kind};
pub(crate) use encoder::{Encoder, grow};
pub(crate) use frame::ReadOptions;
pub use frame::Table;
pub(crate) use remarks::remarks;
pub(crate) use schema::Schema;
pub use schema::Unseen;

/// A message of the command line's, with its flags spelled as Python's keywords and Rust's setters have them.
pub(crate) fn without_flags(message: &str) -> String {
    let flags = ["--categorical", "--drop-missing", "--log", "--missing", "--unseen"];
    let keyword = |flag: &str| format!("`{}`", flag[2..].replace('-', "_"));
    flags.iter().fold(message.into(), |text, flag| text.replace(flag, &keyword(flag)))
}
