//! Reading records many at a time, so that their numbers can be parsed on all cores.

use rayon::prelude::*;

use super::{Record, Source};
use crate::table::{Cell, Encoder};
use crate::{Error, Result};

/// The number of cells in one batch.
const CELLS: usize = 1 << 17;
/// The number in the first batch of a training file, which decides the kinds of the columns.
const SURVEYED_CELLS: usize = 1 << 19;

#[derive(Default)]
pub(super) struct Batch {
    /// Buffers that are reused from batch to batch. A short batch fills only the leading ones.
    records: Vec<Record>,
    /// The error that ended the last batch. It is returned after that batch's rows, so that the file's first fault is
    /// the one reported.
    fault: Option<Error>,
    has_ended: bool,
}

impl Batch {
    /// The next records that are not blank, or none at the end. `positions` are the places of the encoder's columns.
    pub fn next(&mut self, source: &mut Source, encoder: &Encoder, positions: &[usize]) -> Result<&mut [Record]> {
        let width = source.width.unwrap_or(0) + source.names.len();
        let cells = if self.records.is_empty() { SURVEYED_CELLS } else { CELLS };
        let mut filled = 0;
        while !self.has_ended && filled * width.max(1) < cells {
            self.records.resize_with(self.records.len().max(filled + 1), Record::default);
            match source.next_filled(&mut self.records[filled]) {
                Ok(true) => filled += 1,
                ending => (self.has_ended, self.fault) = (true, ending.err()),
            }
        }
        if filled == 0 {
            return self.fault.take().map_or(Ok(&mut []), Err);
        }
        let records = &mut self.records[..filled];
        let plain: Vec<usize> = (0..positions.len()).filter(|&k| encoder.is_plain(k)).map(|k| positions[k]).collect();
        let marks = source.marks;
        if source.types.is_empty() && source.width.is_none() {
            records.par_iter_mut().with_min_len(256).for_each(|Record { text, parsed, .. }| {
                parsed.clear();
                parsed.resize(text.len(), f64::NAN);
                for &at in &plain {
                    if let Some(Cell::Text(cell)) = text.get(at).map(|cell| marks.cell(cell)) {
                        parsed[at] = cell.parse().unwrap_or(f64::NAN);
                    }
                }
            });
        }
        Ok(records)
    }
}
