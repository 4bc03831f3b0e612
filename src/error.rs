//! The one error type of the crate.

use std::path::{Path, PathBuf};

use crate::report::Report;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message names the cause and what to try.
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// let outcome = Gp::default().fit(&array![[1.0], [2.0]], &array![0.5, f64::NAN]);
/// assert!(matches!(outcome, Err(Error::InvalidInput(message)) if message.contains("row 1")));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The data or an option cannot be used as given.
    #[error("{0}")]
    InvalidInput(String),
    /// The job is past a stated limit, or needs more memory than there is.
    #[error("{0}")]
    TooLarge(String),
    /// A model or checkpoint file is damaged, of a newer format, or belongs to another job.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    InvalidFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        source: std::io::Error,
    },
    /// The device is absent, or failed during the work.
    #[error("{0}")]
    Device(String),
    /// A solve missed its tolerance. [`Solver::with_best_effort`](crate::Solver::with_best_effort)
    /// returns the best result instead.
    #[error("{}", .0.shortfall())]
    NotConverged(Box<Report>),
    /// The progress callback asked to stop.
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    pub(crate) fn file(path: &Path, reason: impl Into<String>) -> Self {
        Self::InvalidFile { path: path.to_owned(), reason: reason.into() }
    }
}

/// An [`Error::InvalidInput`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::error::Error::InvalidInput(format!($($message)+)) };
}

/// Returns that error.
macro_rules! refuse {
    ($($message:tt)+) => { return Err($crate::error::invalid!($($message)+)) };
}

/// Returns that error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::refuse!($($message)+);
        }
    };
}

pub(crate) use {invalid, refuse, require};
