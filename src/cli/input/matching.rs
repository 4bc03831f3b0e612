//! Matching a file's columns to those of a schema.

use std::sync::Arc;

use super::{Source, Type, Use, fps};
use crate::Result;
use crate::error::refuse;
use crate::table::{ABSENT, Schema};
use crate::text::listed;

impl Source {
    /// Finds each of the schema's columns in this file. An array holds the model's encoded inputs in order, so `schema`
    /// is replaced by its encoded form. A table without a header must have only the inputs, or the training table's
    /// shape.
    pub(super) fn locate(&mut self, schema: &mut Arc<Schema>) -> Result<Vec<usize>> {
        let count = self.width.unwrap_or(self.names.len());
        let file = &self.name;
        let names = || schema.names().into_iter().map(String::from);
        if self.width.is_some() && count != schema.inputs() {
            refuse!(
                "{file} has {count} values in a row, and the model has {} inputs; give the same inputs as for the fit, and categories in a table",
                schema.inputs()
            );
        } else if self.width.is_some() {
            *schema = Arc::new(schema.encoded());
            return Ok((0..count).collect());
        } else if !self.named && count == schema.columns.len() {
            self.names = names().collect();
        } else if !self.named && count == schema.header.len() {
            self.names = schema.header.clone();
        } else if !self.named && names().any(|name| self.column(&name).is_err()) {
            refuse!(
                "{file} has no header and {count} columns, and the model needs {}; add a header that names them",
                listed(&names().collect::<Vec<_>>())
            );
        } else if let (Err(_), Ok(at)) = (self.column(&schema.columns[0].name), self.column(fps::COLUMN)) {
            self.hex = Some(fps::HexColumn { at, file_cells: count, bits: schema.columns.len() });
            self.names.extend(names());
            return Ok((count..self.names.len()).collect());
        }
        schema.places_among(&self.names).or_else(|_| names().map(|name| self.column(&name)).collect())
    }

    /// Tells the reader that the schema's columns are at `positions`, and that `others` are numbers too.
    pub(super) fn prepare(
        &mut self,
        schema: &Schema,
        positions: &[usize],
        others: &[usize],
        streamed: bool,
    ) -> Result<()> {
        let levels = self.hex.iter().map(|hex| hex.at).collect();
        let keeps_ticks = !schema.has_days && !schema.header.is_empty();
        let mut wanted = Use { numbers: others.to_vec(), levels, streamed, keeps_ticks };
        for (column, &at) in schema.columns.iter().zip(positions).filter(|&(_, &at)| self.hex.is_none() && at != ABSENT)
        {
            if column.is_date() && matches!(self.types.get(at), Some(Type::Number | Type::Whole)) {
                refuse!(
                    "{}: '{}' holds numbers, and the model has dates there; save it as dates",
                    self.name,
                    column.name
                );
            }
            if column.levels().is_some() { &mut wanted.levels } else { &mut wanted.numbers }.push(at);
        }
        self.used = Some(Vec::new());
        for &at in wanted.numbers.iter().chain(&wanted.levels) {
            self.will_read(at)?;
        }
        self.records.prepare(wanted).map_err(|reason| self.error(&reason))
    }

    /// Adds a column to those that are read, or refuses it.
    pub(super) fn will_read(&mut self, at: usize) -> Result<()> {
        self.used.iter_mut().for_each(|used| used.push(at));
        if self.types.is_empty() && self.names.get(at).is_some_and(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
            refuse!("{}: the name of column {} is not UTF-8 text; save the file as UTF-8", self.name, at + 1);
        }
        if self.types.get(at) == Some(&Type::Other) {
            refuse!(
                "{}: '{}' holds lists, times of day or something else that is no number, date or text; convert it, or leave it out",
                self.name,
                self.names[at]
            );
        }
        Ok(())
    }
}
