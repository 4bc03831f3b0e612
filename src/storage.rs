//! The container of model and checkpoint files: safetensors, with a JSON header and a checksum.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use bytemuck::Pod;
use ndarray::{Array2, ArrayRef2};
use rayon::prelude::*;
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::columnwise;
use crate::error::{Error, Result};

#[cfg(target_endian = "big")]
compile_error!("dualgp's files are little-endian, and are read without conversion");

/// The one metadata key, whose value is an `Envelope` in JSON.
const KEY: &str = "dualgp";
/// The tensor with the CRC-32 of every byte of the file before it. It comes last.
const CHECKSUM: &str = "checksum";

/// The fewest entries that one thread converts.
const RUN: usize = 1 << 16;

pub(crate) trait Element: Pod {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($t:ty = $dtype:ident),*) => {$(impl Element for $t { const DTYPE: Dtype = Dtype::$dtype; })*};
}
elements!(f64 = F64, f32 = F32, u64 = U64, u32 = U32, u16 = U16);

/// A kind of file, and the newest version of it.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub kind: &'static str,
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
struct Envelope<H> {
    kind: String,
    version: u32,
    header: H,
}

/// A name, an element type, a shape and the bytes.
type Tensor<'a> = (String, Dtype, Vec<usize>, Cow<'a, [u8]>);

/// Collects the header and the tensors of a file, and then writes them.
pub(crate) struct Writer<'a> {
    header: String,
    tensors: Vec<Tensor<'a>>,
}

impl<'a> Writer<'a> {
    pub fn new(format: Format, header: &impl Serialize) -> Self {
        let envelope = Envelope { kind: format.kind.into(), version: format.version, header };
        Self { header: serde_json::to_string(&envelope).expect("headers are plain data"), tensors: Vec::new() }
    }

    pub fn vector<T: Element>(&mut self, name: &'static str, values: &'a [T]) {
        self.tensors.push((name.into(), T::DTYPE, vec![values.len()], bytemuck::cast_slice(values).into()));
    }

    /// Embeds another whole file as a tensor of bytes.
    pub fn file(&mut self, name: String, bytes: Vec<u8>) {
        self.tensors.push((name, Dtype::U8, vec![bytes.len()], bytes.into()));
    }

    /// Adds a matrix, as f32 if that loses nothing.
    pub fn matrix(&mut self, name: &'static str, values: &'a ArrayRef2<f64>) {
        let (dtype, bytes) = match values.as_slice() {
            _ if columnwise::all(values, |value| f64::from(value as f32) == value) => {
                let values = values.as_standard_layout();
                let entries = values.as_slice().expect("in standard layout").par_iter().with_min_len(RUN);
                (
                    Dtype::F32,
                    entries.map(|&value| (value as f32).to_le_bytes()).collect::<Vec<_>>().into_flattened().into(),
                )
            }
            Some(flat) => (Dtype::F64, Cow::Borrowed(bytemuck::cast_slice(flat))),
            None => (Dtype::F64, values.iter().flat_map(|value| value.to_le_bytes()).collect()),
        };
        self.tensors.push((name.into(), dtype, values.shape().to_vec(), bytes));
    }

    /// Streams the file, without a copy of the tensors.
    pub fn write(mut self, out: &mut impl Write) -> std::io::Result<()> {
        // Wider elements first keeps every tensor aligned.
        self.tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.1.bitsize()));
        let sizes =
            self.tensors.iter().map(|(name, dtype, shape, bytes)| (&**name, *dtype, shape.clone(), bytes.len()));
        let mut end = 0;
        let infos = sizes.chain([(CHECKSUM, Dtype::U8, vec![4], 4)]).map(|(name, dtype, shape, length)| {
            end += length;
            (name.to_owned(), TensorInfo { dtype, shape, data_offsets: (end - length, end) })
        });
        let metadata = Metadata::new(Some(HashMap::from([(KEY.into(), self.header)])), infos.collect())
            .map_err(std::io::Error::other)?;
        let mut json = serde_json::to_vec(&metadata)?;
        json.resize(json.len().next_multiple_of(8), b' ');

        let length = (json.len() as u64).to_le_bytes();
        let parts: Vec<&[u8]> =
            [&length[..], &json].into_iter().chain(self.tensors.iter().map(|tensor| &*tensor.3)).collect();
        parts.iter().try_for_each(|bytes| out.write_all(bytes))?;
        out.write_all(&checksum(&parts))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("a vector takes any bytes");
        bytes
    }

    /// Writes a temporary file and renames it to `path`, so that a reader never sees a partial file.
    pub fn save(self, path: &Path) -> Result<()> {
        let attempt = || {
            // A device or a pipe is written to, never replaced.
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return self.write(&mut std::fs::File::create(path)?);
            }
            let mut file = atomic_write_file::AtomicWriteFile::open(path.canonicalize().as_deref().unwrap_or(path))?;
            self.write(&mut file)?;
            file.commit()
        };
        attempt().map_err(Error::io(path))
    }
}

/// The CRC-32 of the parts' concatenation.
fn checksum(parts: &[&[u8]]) -> [u8; 4] {
    let runs: Vec<&[u8]> = parts.iter().flat_map(|bytes| bytes.chunks(16 * RUN)).collect();
    let of_run = |bytes: &&[u8]| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(bytes);
        hasher
    };
    let mut whole = crc32fast::Hasher::new();
    runs.par_iter().with_min_len(16).map(of_run).collect::<Vec<_>>().iter().for_each(|run| whole.combine(run));
    whole.finalize().to_le_bytes()
}

/// The bytes of a file, if they fit in memory.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let length = path.metadata().map_err(Error::io(path))?.len();
    crate::limits::check_memory(length as f64 / 4.0, &format!("opening {}", path.display()), "use a larger machine")?;
    std::fs::read(path).map_err(Error::io(path))
}

/// A file whose checksum, kind and version have been verified.
pub(crate) struct Reader<'a> {
    pub path: &'a Path,
    format: Format,
    tensors: SafeTensors<'a>,
}

impl<'a> Reader<'a> {
    pub fn open<H: DeserializeOwned>(format: Format, path: &'a Path, bytes: &'a [u8]) -> Result<(Self, H)> {
        let kind = format.kind;
        let foreign = |detail: String| {
            Error::file(
                path,
                format!(
                    "this is not a dualgp {kind} file, or it is damaged or cut short ({detail}); check the path, or make the file again"
                ),
            )
        };
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(|error| foreign(error.to_string()))?;
        let json = metadata
            .metadata()
            .as_ref()
            .and_then(|map| map.get(KEY))
            .ok_or_else(|| foreign("it has no dualgp header".into()))?;
        let envelope: Envelope<serde_json::Value> =
            serde_json::from_str(json).map_err(|error| foreign(error.to_string()))?;
        if envelope.kind != kind {
            return Err(foreign(format!("it holds a {}", envelope.kind)));
        }
        if envelope.version > format.version {
            let versions =
                format!("this {kind} has format {}, and this dualgp reads up to {}", envelope.version, format.version);
            return Err(Error::file(path, format!("{versions}; upgrade to a newer dualgp")));
        }
        let reader = Self {
            path,
            format,
            tensors: SafeTensors::deserialize(bytes).map_err(|error| foreign(error.to_string()))?,
        };
        let (body, stored) = bytes.split_at(bytes.len() - 4);
        reader.require(checksum(&[body]) == stored, "its checksum is wrong")?;
        let header = reader.parse(envelope.header)?;
        Ok((reader, header))
    }

    pub fn parse<H: DeserializeOwned>(&self, header: serde_json::Value) -> Result<H> {
        let kind = self.format.kind;
        serde_json::from_value(header).map_err(|error| {
            Error::file(
                self.path,
                format!(
                    "this {kind} has something that this dualgp does not know ({error}); upgrade to a newer dualgp"
                ),
            )
        })
    }

    /// The bytes of a file that [`Writer::file`] embedded.
    pub fn file(&self, name: &str) -> Result<&'a [u8]> {
        self.tensors.tensor(name).map(|tensor| tensor.data()).map_err(|_| self.damaged(&format!("'{name}' is missing")))
    }

    pub fn damaged(&self, detail: &str) -> Error {
        Error::file(
            self.path,
            format!("this {} file is damaged: {detail}; restore it from a copy, or make it again", self.format.kind),
        )
    }

    pub fn require(&self, holds: bool, detail: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.damaged(detail)) }
    }

    fn tensor(&self, name: &str, types: &[Dtype], rank: usize) -> Result<TensorView<'a>> {
        let found = self
            .tensors
            .tensor(name)
            .ok()
            .filter(|tensor| types.contains(&tensor.dtype()) && tensor.shape().len() == rank);
        found.ok_or_else(|| self.damaged(&format!("'{name}' is missing or of the wrong type")))
    }

    pub fn vector<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(self.tensor(name, &[T::DTYPE], 1)?.data()))
    }

    /// Reads a matrix, which must have this shape and finite entries.
    pub fn matrix(&self, name: &str, shape: (usize, usize)) -> Result<Array2<f64>> {
        let tensor = self.tensor(name, &[Dtype::F32, Dtype::F64], 2)?;
        let bytes = tensor.data();
        let values = match tensor.dtype() {
            Dtype::F32 => {
                bytes.as_chunks().0.par_iter().with_min_len(RUN).map(|&word| f32::from_le_bytes(word).into()).collect()
            }
            _ => bytes.as_chunks().0.par_iter().with_min_len(RUN).map(|&word| f64::from_le_bytes(word)).collect(),
        };
        Array2::from_shape_vec(shape, values)
            .ok()
            .filter(|matrix| tensor.shape() == matrix.shape() && columnwise::all(matrix, f64::is_finite))
            .ok_or_else(|| self.damaged(&format!("'{name}' has the wrong shape, or is not finite")))
    }
}
