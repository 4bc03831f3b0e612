//! Crossing between Python and the library: arrays, the interpreter's lock, Ctrl-C and errors.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use dualgp::cli::json;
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
    /// On a thread that works for a forked process: whether its caller has been interrupted.
    static INTERRUPTED: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// How often signal handlers get to run.
const PATIENCE: Duration = Duration::from_millis(50);
/// The process that imported the module.
pub static FIRST_PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);

/// Lets Python's signal handlers run, and says whether one raised.
fn is_interrupted() -> bool {
    let raised = Python::attach(|py| py.check_signals()).err();
    LOOKED.set(Instant::now());
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

/// The progress callback.
pub fn watch_signals(_: &Progress) -> ControlFlow<()> {
    let told = INTERRUPTED.with(|flag| flag.get().map(|flag| flag.load(Relaxed)));
    if told.unwrap_or_else(|| LOOKED.get().elapsed() > PATIENCE && is_interrupted()) {
        ControlFlow::Break(())
    } else {
        ControlFlow::Continue(())
    }
}

/// Runs the work on new threads, because the shared ones do not survive `fork`. The caller's thread watches for signals.
fn on_new_threads<T: Send>(work: impl FnOnce() -> dualgp::Result<T> + Send) -> dualgp::Result<T> {
    let refuse = |error| Error::Device(format!("no threads could be started: {error}; raise the limit on processes"));
    let pool = rayon::ThreadPoolBuilder::new().build().map_err(refuse)?;
    let interrupted = &Arc::new(AtomicBool::new(false));
    let (sender, receiver) = mpsc::channel();
    pool.in_place_scope(|scope| {
        scope.spawn(move |_| {
            INTERRUPTED.with(|flag| drop(flag.set(interrupted.clone())));
            drop(sender.send(work()));
        });
        loop {
            match receiver.recv_timeout(PATIENCE) {
                Ok(outcome) if !interrupted.load(Relaxed) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    interrupted.fetch_or(is_interrupted(), Relaxed);
                }
                // If the work panicked, the scope passes that on.
                _ => return Err(Error::Cancelled),
            }
        }
    })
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
    py.detach(|| if *FIRST_PROCESS == std::process::id() { work() } else { on_new_threads(work) }).map_err(raise)
}

/// A report's fields, and its warnings, each with its category.
pub type Outcome<'py> = (Bound<'py, PyAny>, Vec<(String, Bound<'py, PyAny>)>);

pub fn outcome<'py>(py: Python<'py>, report: &Report) -> PyResult<Outcome<'py>> {
    let mut warnings = Vec::new();
    if !report.converged() {
        warnings.push((report.shortfall(), py.import("sklearn.exceptions")?.getattr("ConvergenceWarning")?));
    }
    warnings.extend(report.alarms.iter().map(|text| (text.clone(), py.get_type::<PyRuntimeWarning>().into_any())));
    Ok((pythonize::pythonize(py, &json::report(report))?, warnings))
}
