//! The public model: options, fitting, the posterior and its file.

mod advice;
mod auto;
mod binding;
mod check;
pub(crate) mod classes;
mod explain;
mod file;
mod fit;
mod gp;
mod held_out;
mod heteroscedastic;
mod job;
mod linear;
mod measured;
mod pipeline;
mod posterior;
mod posteriors;
mod prediction;
mod runtime;
mod samples;
pub(crate) mod scores;
mod shared;
mod summary;
mod tables;
mod tabular;
mod update;
mod validation;

pub use gp::Gp;
pub use linear::Solution;
pub use posterior::{Hyperparameter, Posterior};
pub use posteriors::Posteriors;
pub use prediction::Prediction;
pub use samples::Samples;
pub use scores::Scores;
pub use update::Update;
pub use validation::Validation;
