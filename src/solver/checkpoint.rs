//! Saving a solve's weights, to resume from.

use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::Path;
use std::time::{Duration, Instant};

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::context::{Context, Identity};
use super::problem::Problem;
use crate::error::{Error, Result};
use crate::report::Precision;
use crate::storage::{self, Format, Reader, Writer};

const FORMAT: Format = Format { kind: "checkpoint", version: 1 };

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    /// The digest of the data and settings.
    job: u64,
    #[serde(default)]
    data: u64,
    pub passes: f64,
    pub precision: Precision,
    /// The digest of the order of the system's rows, which the weights are in.
    order: u64,
    /// The hyperparameters of the solve, so that a resumed job need not learn them again.
    hyperparameters: Vec<f64>,
}

pub(super) struct Checkpoint<'a> {
    context: &'a Context<'a>,
    problem: &'a Problem<'a>,
    next: Instant,
    saved: bool,
}

impl Header {
    /// True for this job's checkpoint, and false for that of the model which this job updates. Any other is an error.
    fn is_current(&self, context: &Context<'_>, path: &Path) -> Result<bool> {
        let obsolete = Some(self.data) == context.job.earlier_data;
        let message = "this checkpoint belongs to other data or settings; run the command that made it, or delete it to start again";
        if self.job == context.job.whole || obsolete { Ok(!obsolete) } else { Err(Error::file(path, message)) }
    }
}

/// The hyperparameters in this job's checkpoint, if there is one. Another job's checkpoint is refused here, before any
/// learning.
pub(crate) fn hyperparameters(context: &Context<'_>) -> Result<Option<Vec<f64>>> {
    let Some(path) = context.options.checkpoint.as_deref().filter(|path| path.exists()) else { return Ok(None) };
    let header: Header = Reader::open(FORMAT, path, &storage::read(path)?)?.1;
    Ok(header.is_current(context, path)?.then_some(header.hyperparameters))
}

impl<'a> Checkpoint<'a> {
    pub fn new(context: &'a Context<'a>, problem: &'a Problem<'a>) -> Self {
        Self { context, problem, next: Instant::now(), saved: false }
    }

    pub fn load(&self) -> Result<Option<(Header, Array2<f64>)>> {
        let Some(path) = self.context.options.checkpoint.as_deref() else { return Ok(None) };
        if !self.context.engine.team.any(path.exists())? {
            return Ok(None);
        }
        let bytes = storage::read(path)?;
        let (reader, header): (_, Header) = Reader::open(FORMAT, path, &bytes)?;
        // This job's own weights are of no use if it has learned other values since, as a time limit can cause.
        if !header.is_current(self.context, path)? || header.order != self.problem.order() {
            return Ok(None);
        }
        Ok(Some((header, reader.matrix("weights", self.problem.rhs.dim())?)))
    }

    /// Whether it is time to save. The intervals keep saving under about 3% of the run.
    pub fn due(&self) -> bool {
        self.context.options.checkpoint.is_some() && Instant::now() >= self.next
    }

    pub fn save(&mut self, weights: &Array2<f64>, passes: f64, precision: Precision) -> Result<()> {
        let Some(path) = self.context.options.checkpoint.as_deref().filter(|_| self.context.engine.team.is_root())
        else {
            return Ok(());
        };
        let start = Instant::now();
        let order = self.problem.order();
        let hyperparameters = self.problem.hyperparameters.clone();
        let Identity { whole: job, data, .. } = self.context.job;
        let mut writer = Writer::new(FORMAT, &Header { job, data, passes, precision, order, hyperparameters });
        writer.matrix("weights", weights);
        match writer.save(path) {
            // A path that could never have worked is the caller's mistake.
            Err(Error::Io { source, .. }) if self.saved || !matches!(source.kind(), NotFound | PermissionDenied) => {
                self.context.engine.warn(format!(
                    "the checkpoint {} could not be saved ({source}), and the solve went on",
                    path.display()
                ));
            }
            other => other?,
        }
        self.saved = true;
        self.next = Instant::now() + (30 * start.elapsed()).max(Duration::from_millis(500));
        Ok(())
    }
}
