//! Results: to standard output, or to a file that appears only once it is whole.

use std::fs::File;
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::error::{invalid, refuse};
use crate::{Error, Result};
use atomic_write_file::AtomicWriteFile;

use crate::cli::console;

/// The endings of formats that other programs would fail to read as CSV.
const FOREIGN_ENDINGS: &str = "tif tiff geotiff nc nc4 cdf grib grb gpkg shp geojson kml zarr h5 hdf5 xlsm xls ods npy npz \
                               json feather arrow sqlite pkl mat rds gz zip png jpg svg pdf";

enum Sink {
    Stream(Box<dyn Write>),
    Atomic(AtomicWriteFile),
}

pub struct Output {
    pub path: PathBuf,
    sink: Sink,
}

fn failed(path: &Path, error: &std::io::Error) -> Error {
    if error.kind() == ErrorKind::BrokenPipe {
        // The reader, such as `head`, has all that it wants.
        std::process::exit(0);
    }
    invalid!("cannot write {}: {error}; check the folder, its permissions and the free space", path.display())
}

/// Whether the path has this extension, in any letter case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

impl Output {
    /// Opens the file, or standard output. The file may not be one of the command's `inputs`.
    pub fn open(path: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        let Some(path) = path.filter(|&path| path != Path::new("-")) else {
            return Ok(Self { path: "standard output".into(), sink: Sink::Stream(Box::new(std::io::stdout())) });
        };
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        if real.is_file() && inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
            refuse!(
                "{} is an input of this command, and would be overwritten; choose another output file",
                path.display()
            );
        }
        // A device or a pipe is written to, never replaced.
        let sink = if real.exists() && !real.is_file() {
            File::create(&real).map(|file| Sink::Stream(Box::new(file)))
        } else {
            AtomicWriteFile::open(&real).map(Sink::Atomic)
        };
        Ok(Self { path: path.into(), sink: sink.map_err(|error| failed(path, &error))? })
    }

    /// [`Self::open`] for a table of results. It refuses a name that promises some other format.
    pub fn for_table(path: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        if let Some(path) = path.filter(|path| FOREIGN_ENDINGS.split(' ').any(|ending| has_extension(path, ending))) {
            refuse!(
                "{} is named as a format that these results cannot be written in; end its name in .csv, .parquet or .xlsx. Results on a grid or a raster may also go to a .tif",
                path.display()
            );
        }
        Self::open(path, inputs)
    }

    /// Refuses a file that could not be written, before any long work.
    pub fn probe(path: &Path, inputs: &[&Path]) -> Result<()> {
        if path == Path::new("-") {
            refuse!("a model or a checkpoint is a file, and cannot go to standard output; give a file name");
        }
        if path.exists() && !path.is_file() && !path.is_dir() {
            Ok(())
        } else {
            Self::open(Some(path), inputs).map(drop)
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).and_then(|()| self.flush()).map_err(|error| failed(&self.path, &error))
    }

    pub fn finish(self) -> Result<()> {
        let Sink::Atomic(file) = self.sink else { return Ok(()) };
        file.commit().map_err(|error| failed(&self.path, &error))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match &mut self.sink {
            Sink::Stream(stream) => {
                console::clear();
                stream.write(bytes)
            }
            Sink::Atomic(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        if let Sink::Stream(stream) = &mut self.sink { stream.flush() } else { Ok(()) }
    }
}

impl Seek for Output {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        if let Sink::Atomic(file) = &mut self.sink { file.seek(to) } else { Err(ErrorKind::NotSeekable.into()) }
    }
}

/// Prints one line to standard output.
pub fn print(line: &str) -> Result<()> {
    Output::open(None, &[])?.write(format!("{line}\n").as_bytes())
}
