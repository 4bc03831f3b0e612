//! Streaming the rows of a NumPy array of one or two dimensions, in either memory order.

use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};

use ndarray_npy::npy::header::Header;

use super::{MOST_COLUMNS, Record, Records, Source, unreadable};

/// Bytes that are read at a time.
const BLOCK_BYTES: usize = 8 << 20;

trait Seekable: Read + Seek {}
impl<T: Read + Seek> Seekable for T {}

enum Body {
    ByRows(Box<dyn Read>),
    /// Fortran order, with the byte offset of the first value.
    ByColumns(Box<dyn Seekable>, u64),
}

struct Npy {
    body: Body,
    rows: usize,
    columns: usize,
    size: usize,
    big_endian: bool,
    decode: fn(u64) -> f64,
    block: Vec<u8>,
    /// The rows that `block` holds, and the next one to give.
    held: std::ops::Range<usize>,
    next: usize,
}

fn decoder(kind: &str) -> Option<fn(u64) -> f64> {
    Some(match kind {
        "b1" => |bits| f64::from(bits != 0),
        "u1" | "u2" | "u4" | "u8" => |bits| bits as f64,
        "i1" => |bits| f64::from(bits as i8),
        "i2" => |bits| f64::from(bits as i16),
        "i4" => |bits| f64::from(bits as i32),
        "i8" => |bits| bits as i64 as f64,
        "f2" => |bits| half::f16::from_bits(bits as u16).into(),
        "f4" => |bits| f32::from_bits(bits as u32).into(),
        "f8" => f64::from_bits,
        _ => return None,
    })
}

/// `start` is the first 12 bytes. `file` is the same data, where it is a plain file.
pub fn open(start: &[u8], mut stream: Box<dyn Read>, file: Option<File>) -> Result<Source, String> {
    let damaged =
        |detail: String| format!("its .npy header is damaged ({detail}); save the array again with numpy.save");
    if start.len() < 12 || (start[6] > 1 && start[10..] != [0, 0]) {
        return Err(damaged("its length is impossible".into()));
    }
    let header = Header::from_reader(&mut stream).map_err(|error| damaged(error.to_string()))?;
    let descriptor = header.type_descriptor.as_string().map_or("", String::as_str);
    let kind = descriptor.trim_start_matches(['<', '>', '|', '=']);
    let decode = decoder(kind).ok_or_else(|| {
        format!("its type {} is not bool, integer or float; convert it with astype(float)", header.type_descriptor)
    })?;
    let size = usize::from(kind.as_bytes()[1] - b'0');
    let (rows, columns) = match header.shape[..] {
        [rows] => (rows, 1),
        [rows, columns] => (rows, columns),
        _ => return Err(format!("it has {} dimensions; reshape it to rows × inputs", header.shape.len())),
    };
    let claimed = rows as f64 * columns as f64 * size as f64;
    let claim =
        format!("its header claims {rows} × {columns} values, which is {} GB", crate::text::short(claimed / 1e9));
    if !(1..=MOST_COLUMNS).contains(&columns) {
        return Err(format!("{claim}, and an array may have 1 to {MOST_COLUMNS} columns; check that rows are points"));
    }
    let whole = |length: u64| {
        if (length as f64) < claimed {
            Err(format!("{claim}, but the file has {length} bytes; it is cut short or damaged, so save it again"))
        } else {
            Ok(())
        }
    };
    if let Some(file) = &file {
        whole(file.metadata().map_err(unreadable)?.len())?;
    }
    let body = match file {
        _ if !header.layout.is_fortran() => Body::ByRows(stream),
        Some(mut file) => {
            Header::from_reader(&mut file).map_err(unreadable)?;
            let first = file.stream_position().map_err(unreadable)?;
            Body::ByColumns(Box::new(file), first)
        }
        None => {
            let mut bytes = Vec::new();
            whole(stream.read_to_end(&mut bytes).map_err(unreadable)? as u64)?;
            Body::ByColumns(Box::new(Cursor::new(bytes)), 0)
        }
    };
    let array = Npy {
        body,
        rows,
        columns,
        size,
        big_endian: descriptor.starts_with('>'),
        decode,
        block: Vec::new(),
        held: 0..0,
        next: 0,
    };
    Ok(Source::new(Vec::new(), Some(columns), array))
}

impl Npy {
    fn refill(&mut self) -> std::io::Result<()> {
        self.held = self.next..self.rows.min(self.next + BLOCK_BYTES / (self.columns * self.size));
        self.block.resize(self.held.len() * self.columns * self.size, 0);
        match &mut self.body {
            Body::ByRows(stream) => stream.read_exact(&mut self.block),
            Body::ByColumns(file, first) => {
                self.block.chunks_mut(self.held.len() * self.size).enumerate().try_for_each(|(column, bytes)| {
                    file.seek(SeekFrom::Start(*first + ((column * self.rows + self.next) * self.size) as u64))?;
                    file.read_exact(bytes)
                })
            }
        }
    }
}

impl Records for Npy {
    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        if self.next == self.rows {
            return Ok(false);
        }
        if self.next == self.held.end {
            self.refill().map_err(|error| {
                format!("it is cut short of the {} rows that its header claims ({error}); save it again", self.rows)
            })?;
        }
        let row = self.next - self.held.start;
        let (first, stride) =
            if matches!(self.body, Body::ByRows(_)) { (row * self.columns, 1) } else { (row, self.held.len()) };
        let value = |bytes: &[u8]| {
            let join = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
            (self.decode)(if self.big_endian { bytes.iter().fold(0, join) } else { bytes.iter().rfold(0, join) })
        };
        record.numbers.clear();
        record.numbers.extend(
            self.block[first * self.size..].chunks_exact(self.size).step_by(stride).take(self.columns).map(value),
        );
        self.next += 1;
        record.line = self.next as u64;
        Ok(true)
    }
}
