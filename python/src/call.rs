//! Crossing between Python and the library: arrays, the interpreter's lock, Ctrl-C and errors.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use dualgp::{Error, Progress, Report};
use numpy::PyReadonlyArray2;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Fingerprints stay bytes, so that they are never copied as floats.
#[derive(FromPyObject)]
pub enum Inputs<'py> {
    Floats(PyReadonlyArray2<'py, f64>),
    Bytes(PyReadonlyArray2<'py, u8>),
}

/// Evaluates `$body` with the [`Inputs`] `$x` as a view of its own type.
#[macro_export]
macro_rules! with_inputs {
    ($x:ident => $body:expr) => {
        match &$x {
            $crate::call::Inputs::Floats(array) => {
                let $x = array.as_array();
                $body
            }
            $crate::call::Inputs::Bytes(array) => {
                let $x = array.as_array();
                $body
            }
        }
    };
}

thread_local! {
    /// What a signal handler raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static LOOKED: Cell<Instant> = Cell::new(Instant::now());
}

/// The progress callback: it lets Python's signal handlers run, 20 times a second at most.
pub fn watch_signals(_: &Progress) -> ControlFlow<()> {
    if LOOKED.get().elapsed() > Duration::from_millis(50) {
        let raised = Python::attach(|py| py.check_signals()).err();
        LOOKED.set(Instant::now());
        if raised.is_some() {
            RAISED.set(raised);
            return ControlFlow::Break(());
        }
    }
    ControlFlow::Continue(())
}

pub fn raise(error: Error) -> PyErr {
    match &error {
        Error::InvalidInput(_) | Error::InvalidFile { .. } => PyValueError::new_err(error.to_string()),
        Error::TooLarge(_) => PyMemoryError::new_err(error.to_string()),
        Error::Io { source, .. } => std::io::Error::new(source.kind(), error.to_string()).into(),
        Error::Cancelled => RAISED.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(())),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// Runs the work while other Python threads go on.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> dualgp::Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

pub fn report_json(report: &Report) -> String {
    let shortfall = (!report.converged()).then(|| Error::NotConverged(Box::new(report.clone())).to_string());
    serde_json::json!({
        "device": report.device,
        "solver": report.solver,
        "precision": report.precision.to_string(),
        "converged": report.converged(),
        "stop": report.stop.to_string(),
        "passes": report.passes,
        "residual": report.residual,
        "tolerance": report.tolerance,
        "seconds": report.seconds,
        "learning_seconds": report.learning_seconds,
        "notes": report.notes,
        "shortfall": shortfall,
    })
    .to_string()
}
