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
    /// Rows of empty cells since the last real row. At the end of a file they are padding.
    blanks: Vec<Record>,
    passed_over: usize,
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
        Ok(Self {
            positions: schema.locate(&mut source)?,
            source,
            schema,
            missing: 0,
            blanks: Vec::new(),
            passed_over: 0,
        })
    }

    /// The next rows, where each will give `outputs` values. `None` at the end.
    pub fn next(&mut self, outputs: usize) -> Result<Option<Chunk>> {
        let (inputs, mut record, mut codes) = (self.schema.inputs(), Record::default(), Vec::new());
        let (mut records, mut flat, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < 24 << 20 && self.source.next(&mut record)? {
            if is_blank(&record) && self.source.names.len() > 1 {
                self.passed_over += 1;
                self.blanks.extend(self.source.drop_missing.then(|| record.clone()));
                continue;
            }
            if self.passed_over > 0 && !self.source.drop_missing {
                console::warn(&format!(
                    "{}: {} rows of empty cells above line {} were passed over; with --drop-missing they keep an output row",
                    self.source.name, self.passed_over, record.line
                ));
            }
            let complete = self.source.codes(&record, &mut self.schema, &self.positions, false, &mut codes)?;
            if complete {
                flat.extend(self.schema.expand(&codes));
            }
            (self.missing, self.passed_over) = (self.missing + self.blanks.len() + usize::from(!complete), 0);
            bytes += 256 + record.text.as_slice().len() + 16 * inputs + 32 * outputs;
            records.extend(self.blanks.drain(..).map(|blank| (blank, false)).chain([(record.clone(), complete)]));
        }
        if records.is_empty() && self.missing > 0 {
            console::warn(&format!(
                "{}: {} rows have a missing value, and were not used",
                self.source.name, self.missing
            ));
        }
        let x = Array2::from_shape_vec((flat.len() / inputs, inputs), flat).expect("whole rows");
        Ok((!records.is_empty()).then_some(Chunk { records, x }))
    }
}
