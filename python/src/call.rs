//! Crossing between Python and the library: arrays, the interpreter's lock, Ctrl-C and errors.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use dualgp::front::{self, Warning};
use dualgp::{Error, Progress, Report};
use numpy::PyReadonlyArray2;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyRuntimeWarning, PyValueError};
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

/// A report's fields, and its warnings, each with its category.
pub type Outcome<'py> = (Bound<'py, PyAny>, Vec<(String, Bound<'py, PyAny>)>);

pub fn outcome<'py>(py: Python<'py>, report: &Report) -> PyResult<Outcome<'py>> {
    let categorised = |warning| match warning {
        Warning::NotConverged(text) => Ok((text, py.import("sklearn.exceptions")?.getattr("ConvergenceWarning")?)),
        Warning::Alarm(text) => Ok((text, py.get_type::<PyRuntimeWarning>().into_any())),
    };
    let warnings = front::warnings(report).map(categorised).collect::<PyResult<_>>()?;
    Ok((pythonize::pythonize(py, &front::report(report))?, warnings))
}
