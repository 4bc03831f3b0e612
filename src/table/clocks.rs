//! The offsets that a column's times are written with, and what to say when a clock is left in doubt.

use super::cell::written_offset;
use super::{Cell, Schema};
use crate::note::Note;
use crate::text::label;

/// What has been seen of one column's times.
#[derive(Clone, Default)]
pub(super) struct Clock {
    /// The first offset in seconds, whether another followed, and whether a time had none.
    first: Option<i32>,
    changes: bool,
    has_bare_times: bool,
}

impl Clock {
    /// The instant of a date's cell, which reads as `days` in UTC.
    pub fn instant(&mut self, schema: &Schema, cell: Cell<'_>, days: f64) -> f64 {
        let offset = match cell {
            Cell::Text(text) => written_offset(text),
            Cell::WallClock(_) => None,
            _ => Some(0),
        };
        self.changes |= offset.is_some() && self.first.is_some() && offset != self.first;
        self.first = self.first.or(offset);
        self.has_bare_times |= offset.is_none();
        schema.time_zone.as_ref().filter(|_| offset.is_none()).map_or(days, |zone| zone.instant(days))
    }

    /// Whether some time was written on another clock than UTC's.
    pub fn is_local(&self) -> bool {
        self.changes || self.first.is_some_and(|seconds| seconds != 0)
    }

    /// A warning about column `at`, unless the schema has a zone.
    pub fn warning(&self, schema: &Schema, at: usize, training: bool) -> Option<String> {
        let column = &schema.columns[at];
        let (name, advice) = (label(&column.name, 40), Note::Text("time_zone", "Europe/Berlin"));
        if schema.time_zone.is_some() {
            None
        } else if self.has_bare_times && (column.has_offsets || self.is_local()) {
            Some(format!(
                "times in '{name}' with no offset are taken as UTC, and the model's other times have one; write the offsets, or fit with their zone, as in {advice}"
            ))
        } else {
            (training && self.changes).then(|| {
                format!("the times in '{name}' change their offset, and seasons follow UTC; for those of a local clock, name its zone, as in {advice}")
            })
        }
    }
}
