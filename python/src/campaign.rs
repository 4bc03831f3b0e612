//! The library's campaign. python/dualgp/_campaign.py gives it its Python form.

use std::path::PathBuf;

use dualgp::cli::campaign::{SpaceSource, open, tell_earlier_file, tell_file};
use dualgp::{Experiment, cli};
use pyo3::prelude::*;

use crate::call::{detached, watch_signals};
use crate::table::Frame;

#[pyclass(module = "dualgp._core")]
pub struct Campaign(dualgp::Campaign);

fn rows<'py>(py: Python<'py>, experiments: &[Experiment]) -> PyResult<Bound<'py, PyAny>> {
    let parts: Vec<_> = experiments.iter().map(|row| (&row.cells, &row.predicted)).collect();
    Ok(pythonize::pythonize(py, &parts)?)
}

#[pymethods]
impl Campaign {
    /// The space is the `file`, or without one the `json`.
    #[staticmethod]
    fn open(
        py: Python<'_>,
        file: Option<PathBuf>,
        json: &str,
        candidates: Option<Frame<'_>>,
        seed: u64,
        device: &str,
    ) -> PyResult<Self> {
        let space = file.as_deref().map_or(SpaceSource::Json(json), SpaceSource::File);
        let candidates = candidates.as_ref().map(Frame::table);
        let campaign = detached(py, || open(&space, candidates.as_ref()))?;
        Ok(Self(campaign.with_seed(seed).with_device(crate::options::device(device)?).with_progress(watch_signals)))
    }

    fn outcomes(&self) -> Vec<String> {
        self.0.outcome_names()
    }

    fn tell(&mut self, py: Python<'_>, results: Frame<'_>, is_earlier: bool) -> PyResult<Vec<String>> {
        let results = results.table();
        detached(py, || if is_earlier { self.0.tell_earlier(&results) } else { self.0.tell(&results) })?;
        Ok(self.0.warnings().into())
    }

    fn tell_file(&mut self, py: Python<'_>, path: PathBuf, is_earlier: bool) -> PyResult<Vec<String>> {
        let tell = if is_earlier { tell_earlier_file } else { tell_file };
        detached(py, || tell(&mut self.0, &path))?;
        Ok(self.0.warnings().into())
    }

    fn ask<'py>(&mut self, py: Python<'py>, count: usize) -> PyResult<Bound<'py, PyAny>> {
        rows(py, &detached(py, || self.0.ask(count))?)
    }

    fn best<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        rows(py, &detached(py, || self.0.best())?)
    }

    fn best_predicted<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        rows(py, &detached(py, || self.0.best_predicted())?)
    }

    fn standing<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &detached(py, || self.0.standing())?)?)
    }

    fn results<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        rows(py, &self.0.results())
    }

    fn plot(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || cli::plot::campaign(&self.0))
    }
}
