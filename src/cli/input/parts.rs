//! A folder of Parquet files that are the parts of one table, as Spark, Dask and Arrow write it.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::{Record, Records, Source, Use, parquet, unreadable};

struct Parts {
    present: Box<dyn Records>,
    later: std::vec::IntoIter<PathBuf>,
    /// The first part's columns, which all must have.
    names: Vec<String>,
    wanted: Option<Use>,
    rows: u64,
}

fn open_part(path: &Path) -> Result<Source, String> {
    let open = || parquet::open(Box::new(std::io::empty()), Some(File::open(path).map_err(unreadable)?));
    open().map_err(|reason| format!("a folder must hold Parquet files, and of {} {reason}", path.display()))
}

pub fn open(folder: &Path) -> Result<Source, String> {
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    // Writers keep their own records in files such as _SUCCESS.
    let is_part = |entry: &std::fs::DirEntry| !entry.file_name().to_string_lossy().starts_with(['_', '.']);
    let mut paths = Vec::from_iter(entries.map_err(unreadable)?.into_iter().filter(is_part).map(|entry| entry.path()));
    if let Some(inner) = paths.iter().find(|path| path.is_dir()) {
        return Err(format!(
            "it holds the folder {}, whose name may stand for a column; save the table without partitions",
            inner.display()
        ));
    }
    // Part 2 comes before part 10.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    let mut later = paths.into_iter();
    let first = open_part(&later.next().ok_or("it is an empty folder; give a file, or a folder of Parquet files")?)?;
    let parts = Parts { present: first.records, later, names: first.names.clone(), wanted: None, rows: 0 };
    Ok(Source { records: Box::new(parts), ..first })
}

impl Records for Parts {
    fn prepare(&mut self, wanted: Use) -> Result<(), String> {
        self.present.prepare(self.wanted.insert(wanted).clone())
    }

    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        while !self.present.next(record)? {
            let Some(path) = self.later.next() else { return Ok(false) };
            let part = open_part(&path)?;
            if part.names != self.names {
                return Err(format!(
                    "{} has other columns than the first part; keep one table in a folder",
                    path.display()
                ));
            }
            self.present = part.records;
            self.wanted.clone().map_or(Ok(()), |wanted| self.present.prepare(wanted))?;
        }
        self.rows += 1;
        record.line = self.rows;
        Ok(true)
    }
}
