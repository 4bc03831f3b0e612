//! Streaming an FPS file: header lines that start with `#`, then a hex fingerprint, a tab and an ID on each line.
//! The lowest bit of the first byte is bit 0.

use std::io::{BufRead, BufReader, Read};

use super::{LINE_BYTES, MOST_COLUMNS, Record, Records, Source, unreadable};
use crate::table::cell::{is_missing, plain};

pub const COLUMN: &str = "fingerprint";

struct Fps {
    reader: BufReader<Box<dyn Read>>,
    /// The next line, which has been read ahead. It is empty at the end of the file.
    text: String,
    line: u64,
    bits: Option<usize>,
}

pub fn open(stream: Box<dyn Read>) -> Result<Source, String> {
    let mut fps = Fps { reader: BufReader::new(stream), text: String::new(), line: 0, bits: None };
    fps.advance()?;
    let bits = *fps.bits.get_or_insert(4 * fps.text.split_whitespace().next().map_or(0, str::len));
    if !(1..=MOST_COLUMNS).contains(&bits) {
        return Err(format!(
            "its fingerprints have {bits} bits, and 1 to {MOST_COLUMNS} are allowed; check the num_bits line and the first fingerprint"
        ));
    }
    Ok(Source::new(vec![COLUMN.into(), "id".into()], Some(bits), fps))
}

impl Fps {
    /// Moves to the next fingerprint.
    fn advance(&mut self) -> Result<(), String> {
        loop {
            self.text.clear();
            self.line += 1;
            match self.reader.by_ref().take(LINE_BYTES).read_line(&mut self.text).map_err(unreadable)? as u64 {
                0 => return Ok(()),
                LINE_BYTES => {
                    return Err(format!(
                        "line {} is longer than the limit of {} MiB; check that this is an FPS file",
                        self.line,
                        LINE_BYTES >> 20
                    ));
                }
                _ => {}
            }
            if let Some(count) = self.text.strip_prefix("#num_bits=").filter(|_| self.bits.is_none()) {
                self.bits = Some(
                    count
                        .trim()
                        .parse()
                        .map_err(|_| format!("line {}: num_bits is not a whole number; correct it", self.line))?,
                );
            } else if !self.text.starts_with('#') && !self.text.trim().is_empty() {
                return Ok(());
            }
        }
    }
}

impl Records for Fps {
    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        let (Some(bits), false) = (self.bits, self.text.is_empty()) else { return Ok(false) };
        let (digits, rest) = self.text.trim().split_once(['\t', ' ']).unwrap_or((self.text.trim(), ""));
        decode(digits, bits, self.line, &mut record.numbers)?;
        record.text.clear();
        record.text.extend([digits, rest.trim_start().split('\t').next().unwrap_or(rest)]);
        record.line = self.line;
        self.advance().map(|()| true)
    }
}

/// Replaces `out` with a fingerprint's bits.
fn decode(digits: &str, bits: usize, line: u64, out: &mut Vec<f64>) -> Result<(), String> {
    let bytes = hex::decode(digits).map_err(|error| {
        format!("line {line}: the fingerprint is not hexadecimal ({error}); correct or remove the line")
    })?;
    let bit = |k: usize| bytes[k / 8] >> (k % 8) & 1;
    if bytes.len() != bits.div_ceil(8) || (bits..8 * bytes.len()).any(|k| bit(k) == 1) {
        return Err(format!(
            "line {line}: a fingerprint of {} bits is among ones of {bits}; give them all one size",
            8 * bytes.len()
        ));
    }
    out.clear();
    out.extend((0..bits).map(|k| f64::from(bit(k))));
    Ok(())
}

/// A table's column of hex fingerprints, as `suggest` prints it.
pub struct HexColumn {
    pub at: usize,
    /// The number of cells in a row of the file, before the bits are appended.
    pub file_cells: usize,
    pub bits: usize,
}

impl HexColumn {
    /// Appends a cell for each bit. They are empty where the fingerprint is missing.
    pub fn unpack(&self, record: &mut Record) -> Result<(), String> {
        let digits = plain(record.text.get(self.at).unwrap_or(""));
        let mut bits = Vec::new();
        if !is_missing(digits) {
            decode(digits, self.bits, record.line, &mut bits)?;
        }
        record.text.truncate(self.file_cells);
        // A Parquet record's text stops at its last text cell, so pad it to the full width.
        record.text.extend(std::iter::repeat_n("", self.file_cells - record.text.len()));
        record.text.extend((0..self.bits).map(|k| bits.get(k).map_or("", |&bit| ["0", "1"][bit as usize])));
        Ok(())
    }
}
