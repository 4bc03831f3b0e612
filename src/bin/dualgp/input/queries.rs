//! Streaming a file's rows as a model's inputs, a bounded number at a time.

use std::path::Path;

use dualgp::ndarray::Array2;
use dualgp::{Posterior, Result};

use super::text::is_blank;
use super::{ReadArgs, Record, Schema, Source};
use crate::console;

pub struct Queries {
    pub source: Source,
    pub schema: Schema,
    positions: Vec<usize>,
    missing: usize,
    /// Blank rows that are still to be given, and then the record after them.
    blanks: u64,
    ahead: Option<Record>,
    passed_over: u64,
}

pub struct Chunk {
    /// Every row, and whether it is complete.
    pub records: Vec<(Record, bool)>,
    /// The complete rows' inputs.
    pub x: Array2<f64>,
}

impl Queries {
    pub fn open(path: &Path, options: &ReadArgs, model: &Posterior) -> Result<Self> {
        let schema = Schema::of(model)?;
        let mut source = Source::open(path, options, &schema.names())?;
        let positions = schema.locate(&mut source)?;
        let mut queries = Self { positions, source, schema, missing: 0, blanks: 0, ahead: None, passed_over: 0 };
        queries.advance().map(|()| queries)
    }

    /// Reads a record that is not blank, and counts the blank rows above it, or at the end of the file.
    /// In a table of one column, an empty line between rows is how an empty cell is saved.
    fn advance(&mut self) -> Result<()> {
        let mut record = self.ahead.take().unwrap_or_default();
        let mut blanks = 0;
        let single = self.source.names.len() == 1;
        while self.source.next(&mut record)? {
            if single || !is_blank(&record) {
                blanks += if single { record.gap } else { 0 };
                self.ahead = Some(record);
                break;
            }
            blanks += 1;
        }
        *if self.source.drop_missing { &mut self.blanks } else { &mut self.passed_over } += blanks;
        Ok(())
    }

    /// The next rows, where each will give `outputs` values. `None` at the end.
    pub fn next(&mut self, outputs: usize) -> Result<Option<Chunk>> {
        let inputs = self.schema.inputs();
        let mut codes = Vec::new();
        let mut records = Vec::new();
        let mut flat = Vec::new();
        let mut bytes = 0;
        while bytes < 24 << 20 {
            let (record, complete) = if self.blanks > 0 {
                self.blanks -= 1;
                (Record::default(), false)
            } else if let Some(record) = self.ahead.clone() {
                let complete = self.source.codes(&record, &mut self.schema, &self.positions, false, &mut codes)?;
                self.advance()?;
                (record, complete)
            } else {
                break;
            };
            if complete {
                flat.extend(self.schema.expand(&codes));
            }
            self.missing += usize::from(!complete);
            bytes += 256 + record.text.as_slice().len() + 16 * inputs + 32 * outputs;
            records.push((record, complete));
        }
        if records.is_empty() {
            self.warn();
        }
        let x = Array2::from_shape_vec((flat.len() / inputs, inputs), flat).expect("whole rows");
        Ok((!records.is_empty()).then_some(Chunk { records, x }))
    }

    fn warn(&self) {
        let Self { source: Source { name, .. }, missing, passed_over, .. } = self;
        if *missing > 0 {
            console::warn(&format!("{name}: {missing} rows have a missing value, and were not used"));
        }
        if *passed_over > 0 {
            console::warn(&format!(
                "{name}: {passed_over} blank rows were passed over; with --drop-missing they keep an output row"
            ));
        }
    }
}
