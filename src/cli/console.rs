//! Standard error: the progress bar, warnings and the final message. Also signals.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use crate::text::printable;
use crate::{Error, Posterior, Prediction, Progress, Result, Stage};
use indicatif::{ProgressBar, ProgressStyle};

static SILENT: AtomicBool = AtomicBool::new(false);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Sends the library's warnings to standard error, and keeps those of drivers and other libraries off it.
pub fn start() {
    let mut logger = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("off,dualgp=warn"));
    logger.format(|out, record| match record.level() {
        log::Level::Warn if record.target().starts_with("dualgp") => {
            warn(&record.args().to_string());
            Ok(())
        }
        level => writeln!(out, "[{level} {}] {}", record.target(), record.args()),
    });
    // A second run in one process finds the logger set.
    let _ = logger.try_init();
}

/// Stops all further messages, as on every MPI rank but the first.
#[cfg(feature = "mpi")]
pub fn silence() {
    SILENT.store(true, Relaxed);
}

/// Makes Ctrl-C and SIGTERM cancel the work, so that it can save itself. A second one ends it at once.
pub fn catch_signals() {
    let caught = ctrlc::set_handler(|| {
        if INTERRUPTED.swap(true, Relaxed) {
            std::process::exit(130);
        }
    });
    if let Err(error) = caught {
        warn(&format!("signals cannot be caught ({error}), so the checkpoint is saved only at intervals"));
    }
}

/// The library's progress callback. The bar appears on a terminal once the work has proved long.
pub fn progress(progress: &Progress) -> ControlFlow<()> {
    if START.elapsed() > Duration::from_millis(300) && !SILENT.load(Relaxed) {
        let mut bar = BAR.lock().unwrap_or_else(PoisonError::into_inner);
        let style = || {
            ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {msg}")
                .expect("a valid template")
                .progress_chars("=> ")
        };
        let bar = bar.get_or_insert_with(|| ProgressBar::new(1000).with_style(style()));
        bar.set_position((1000.0 * progress.fraction) as u64);
        bar.set_message(match (progress.stage, progress.residual) {
            (Stage::Searching, _) => "choosing the kernel".into(),
            (Stage::Learning, _) => "learning hyperparameters".into(),
            (Stage::Solving, Some(residual)) => {
                format!("solving: {:.1} passes, residual {residual:.1e}", progress.passes)
            }
            (Stage::Solving, None) => "solving".into(),
            _ => "evaluating".into(),
        });
    }
    if INTERRUPTED.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Takes the bar off the terminal, before anything else is printed.
pub fn clear() {
    if let Some(bar) = BAR.lock().unwrap_or_else(PoisonError::into_inner).take() {
        bar.finish_and_clear();
    }
}

fn say(kind: &str, message: &str) {
    clear();
    if !SILENT.load(Relaxed) {
        // Indented lines, as in a list of faults, stay lines.
        let lines = Vec::from_iter(message.split("\n  ").map(printable));
        // There is nowhere left to report a failure of standard error.
        let _ = writeln!(std::io::stderr(), "{kind}: {}", lines.join("\n  "));
    }
}

pub fn warn(message: &str) {
    say("warning", message);
}

pub fn note(message: &str) {
    say("note", message);
}

/// Returns the prediction unchanged. It gives its warnings, once in a process.
pub fn checked(prediction: Prediction) -> Prediction {
    static WARNED: Once = Once::new();
    let warnings = prediction.warnings();
    if !warnings.is_empty() {
        WARNED.call_once(|| warnings.iter().for_each(|warning| warn(warning)));
    }
    prediction
}

/// Gives one note for the first queries that lie far outside the training data.
pub fn note_range<A: Copy + Into<f64>>(model: &Posterior, x: &ndarray::ArrayRef2<A>) -> Result<()> {
    static NOTED: AtomicBool = AtomicBool::new(false);
    if !NOTED.load(Relaxed)
        && let Some(text) = model.range_note(x)?
    {
        NOTED.store(true, Relaxed);
        note(&text);
    }
    Ok(())
}

/// Prints the error, if there is one, and gives the exit code.
pub fn conclude(outcome: &Result<()>) -> u8 {
    clear();
    let Err(error) = outcome else { return 0 };
    match error {
        Error::Cancelled => say("interrupted", "run the same command again to go on from the checkpoint"),
        _ => say("error", &error.to_string()),
    }
    match error {
        Error::NotConverged(_) => 3,
        Error::Device(_) => 4,
        Error::Cancelled => 130,
        _ => 2,
    }
}
