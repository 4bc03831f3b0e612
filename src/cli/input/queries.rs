//! Streaming a file's rows as a model's inputs, a bounded number at a time.

use std::path::Path;
use std::sync::Arc;

use ndarray::Array2;

use super::{ReadArgs, Record, Source, Type};
use crate::cli::console;
use crate::likelihood::exposure_refusal;
use crate::table::{Encoder, Schema};
use crate::{Posterior, Result, names};

pub struct Queries {
    pub source: Source,
    encoder: Encoder,
    positions: Vec<usize>,
    /// The column of exposures, if both the model and the file have one.
    pub exposure_at: Option<usize>,
    missing: usize,
    /// The number of blank rows to return before the record in `ahead`.
    blanks: u64,
    ahead: Option<Record>,
    passed_over: u64,
}

pub struct Chunk {
    /// Every row, and whether it is complete.
    pub records: Vec<(Record, bool)>,
    /// The complete rows' inputs.
    pub x: Array2<f64>,
    pub exposures: Option<Vec<f64>>,
}

impl Queries {
    pub fn open(path: &Path, options: &ReadArgs, model: &Posterior) -> Result<Self> {
        let schema = options.schema(model)?;
        let mut source = Source::open(path, options, &schema.names())?;
        source.align_raster(model)?;
        // A cell of a raster that lacks one band has no data in the map.
        let drop_missing = options.drop_missing || source.layout.is_some();
        Self::new(source, schema, drop_missing)
    }

    pub(super) fn new(mut source: Source, mut schema: Arc<Schema>, drop_missing: bool) -> Result<Self> {
        let positions = source.locate(&mut schema)?;
        let exposure_at =
            schema.exposure.as_deref().filter(|_| source.width.is_none()).and_then(|name| source.column(name).ok());
        source.prepare(&schema, &positions, exposure_at.as_slice(), true)?;
        let encoder = Encoder::new(schema, drop_missing).with_positions(&positions);
        let mut queries =
            Self { positions, exposure_at, source, encoder, missing: 0, blanks: 0, ahead: None, passed_over: 0 };
        queries.advance().map(|()| queries)
    }

    /// The name and type of a column that is copied to the output. In a text table, an input column takes its type from
    /// the schema.
    pub fn heading(&mut self, at: usize) -> Result<(String, Type)> {
        self.source.will_read(at)?;
        let input = self.positions.iter().position(|&position| position == at && self.source.width.is_none());
        let by_schema = input.map_or(Type::Text, |k| Type::of(&self.encoder.schema.columns[k]));
        Ok((self.source.names[at].clone(), self.source.types.get(at).copied().unwrap_or(by_schema)))
    }

    /// The headings of [`Source::whole`].
    pub fn whole_headings(&mut self) -> Result<Vec<(String, Type)>> {
        match self.source.width {
            Some(width) if self.source.names.is_empty() => Ok([("row".into(), Type::Whole)]
                .into_iter()
                .chain(names::numbered(width).map(|name| (name, Type::Number)))
                .collect()),
            _ => (0..self.source.file_cells()).map(|at| self.heading(at)).collect(),
        }
    }

    /// Reads a record that is not blank, and counts the blank rows above it, or at the end of the file.
    /// In a table of one column, an empty line between rows is how an empty cell is saved.
    fn advance(&mut self) -> Result<()> {
        let mut record = self.ahead.take().unwrap_or_default();
        let mut blanks = 0;
        let single = self.source.names.len() == 1;
        while self.source.next(&mut record)? {
            if single || !record.is_blank() {
                blanks += if single { record.gap } else { 0 };
                self.ahead = Some(record);
                break;
            }
            blanks += 1;
        }
        *if self.encoder.drop_missing { &mut self.blanks } else { &mut self.passed_over } += blanks;
        Ok(())
    }

    /// The next rows, where each will give `outputs` values. `None` at the end.
    pub fn next(&mut self, outputs: usize) -> Result<Option<Chunk>> {
        let inputs = self.encoder.schema.inputs();
        let mut records = Vec::new();
        let mut flat = Vec::new();
        let mut exposures = Vec::new();
        let mut bytes = 0;
        while bytes < 24 << 20 {
            let (record, complete) = if self.blanks > 0 {
                self.blanks -= 1;
                (Record::default(), false)
            } else if let Some(record) = self.ahead.clone() {
                self.source.require_decoded(&record)?;
                let read = |at| self.source.checked_number(&record, at, &self.encoder, exposure_refusal);
                let exposure = self.exposure_at.filter(|_| outputs > 0).map(read).transpose()?;
                let codes = self.source.codes(&record, &mut self.encoder, &self.positions, exposure != Some(None))?;
                let complete = codes.inspect(|codes| flat.extend_from_slice(codes)).is_some();
                exposures.extend(exposure.flatten().filter(|_| complete));
                self.advance()?;
                (record, complete)
            } else {
                break;
            };
            self.missing += usize::from(!complete);
            bytes += 256 + record.text.as_slice().len() + 24 * record.typed.len() + 16 * inputs + 32 * outputs;
            records.push((record, complete));
        }
        if records.is_empty() {
            self.warn();
        }
        let x = self.encoder.schema.expand(flat)?;
        Ok((!records.is_empty()).then_some(Chunk { records, x, exposures: self.exposure_at.map(|_| exposures) }))
    }

    fn warn(&self) {
        let Self { source: Source { name, .. }, missing, passed_over, .. } = self;
        if *missing > 0 {
            console::warn(&format!("{name}: {missing} rows have a missing value, and were not used"));
        }
        self.encoder.warnings().iter().for_each(|warning| console::warn(&format!("{name}: {warning}")));
        if *passed_over > 0 {
            console::warn(&format!(
                "{name}: {passed_over} blank rows were passed over; with --drop-missing they keep an output row"
            ));
        }
    }
}
