//! Bayesian optimisation: acquisition functions, and the search for their maximum.

mod believer;
pub(crate) mod improvement;
pub(crate) mod maximise;
mod paths;
mod screen;
mod thompson;

pub(crate) use believer::KrigingBeliever;
pub use screen::Screen;
pub use thompson::Thompson;
