//! Bayesian optimisation: acquisition functions, and the search for their maximum.

mod ascent;
mod believer;
pub(crate) mod improvement;
mod screen;
mod thompson;

pub(crate) use believer::KrigingBeliever;
pub use screen::Screen;
pub use thompson::Thompson;
