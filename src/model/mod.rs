//! The public model: options, fitting, the posterior, its file, and Thompson sampling.

mod binding;
mod file;
mod fit;
mod gp;
mod header;
mod linear;
mod posterior;
mod prediction;
mod runtime;
mod samples;
mod screen;
mod tables;
mod thompson;
mod update;
mod validation;

pub use gp::Gp;
pub use linear::Solution;
pub use posterior::Posterior;
pub use prediction::Prediction;
pub use samples::Samples;
pub use screen::Screen;
pub use thompson::Thompson;
pub use update::Update;
pub use validation::Validation;
