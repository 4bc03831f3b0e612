//! The public model: options, fitting, the posterior, its file, and Thompson sampling.

mod binding;
mod file;
mod fit;
mod gp;
mod header;
mod job;
mod linear;
mod outlook;
mod posterior;
mod posteriors;
mod prediction;
mod response;
mod runtime;
mod samples;
mod screen;
mod shared;
mod spread;
mod tables;
mod thompson;
mod update;
mod validation;

pub use gp::Gp;
pub use linear::Solution;
pub(crate) use outlook::Outlook;
pub use posterior::Posterior;
pub use posteriors::Posteriors;
pub use prediction::Prediction;
pub use samples::Samples;
pub use screen::Screen;
pub use thompson::Thompson;
pub use update::Update;
pub use validation::Validation;
