//! Deciding from a training file's first rows which of its columns are categories.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Record, Source};
use crate::table::{Cell, Encoder, Kind, Survey};

impl Source {
    /// What `judge` makes of the column at this position, if it has text that is no number or date.
    pub(super) fn survey<T>(
        &self,
        records: &[Record],
        (at, missing): (usize, &[String]),
        judge: impl FnOnce(Survey<'_>) -> T,
    ) -> Option<T> {
        records.iter().find(|record| matches!(self.cell(record, at).value(), Cell::Text(_)))?;
        let mut counts = HashMap::new();
        records.iter().for_each(|record| *counts.entry(self.cell(record, at).text()).or_insert(0) += 1);
        Some(judge(Survey::new(counts.iter().map(|(text, &rows)| (&**text, rows)), missing)))
    }

    /// Gives each undecided column that has text in these records its kind. `positions` are the places of the columns.
    pub(super) fn decide_kinds(&self, records: &mut [Record], encoder: &mut Encoder, positions: &[usize]) {
        let schema = Arc::make_mut(&mut encoder.schema);
        for (column, &at) in schema.columns.iter_mut().zip(positions).filter(|_| !schema.counts) {
            let is_open = matches!(column.kind, Kind::Undecided);
            let judge = |survey: Survey<'_>| survey.column(&column.name, false);
            if let Some(found) = is_open.then(|| self.survey(records, (at, &schema.missing), judge)).flatten() {
                *column = found;
                // A level keeps its spelling, such as 007.
                records.iter_mut().filter_map(|record| record.parsed.get_mut(at)).for_each(|value| *value = f64::NAN);
            }
        }
    }
}
