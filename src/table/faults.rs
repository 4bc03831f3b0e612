//! All that is wrong with a table's cells, so that one error can list it.

use crate::error::{Error, Result};

/// Reading stops after this many faulty cells.
const MOST_CELLS: usize = 100_000;
const MOST_LISTED: usize = 20;

/// Each faulty column's first fault, and its number of faulty cells.
#[derive(Default)]
pub struct Faults(Vec<(String, String, usize)>);

impl Faults {
    /// Counts a fault in this column. It is an error once there are too many to go on.
    pub fn add(&mut self, column: &str, fault: impl FnOnce() -> Error) -> Result<()> {
        match self.0.iter_mut().find(|known| known.0 == column) {
            Some(known) => known.2 += 1,
            None => self.0.push((column.into(), fault().to_string(), 1)),
        }
        if self.0.iter().map(|known| known.2).sum::<usize>() < MOST_CELLS { Ok(()) } else { self.conclude() }
    }

    /// The error that lists them, if there are any.
    pub fn conclude(&self) -> Result<()> {
        let mut lines = self.0.iter().take(MOST_LISTED).map(|(_, fault, cells)| match cells {
            1 => fault.clone(),
            _ => format!("{fault} (the first of {cells} in this column)"),
        });
        Err(Error::InvalidInput(match self.0.len() {
            0 => return Ok(()),
            1 => lines.next().unwrap_or_default(),
            count if count > MOST_LISTED => {
                format!("there are {count} faults, and these are the first:\n  {}", Vec::from_iter(lines).join("\n  "))
            }
            count => format!("there are {count} faults:\n  {}", Vec::from_iter(lines).join("\n  ")),
        }))
    }
}
