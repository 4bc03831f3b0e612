//! When a solve stops.
//!
//! [`residual`] measures each column's residual and holds it against a tolerance. By default that tolerance follows from
//! the model's [`held_out_error`] and the [`sensitivity`] of its predictions to the residual. [`passes`] counts the work
//! against its limits, and [`rule`] decides from all this what the solve does next.

pub(super) mod held_out_error;
pub(super) mod passes;
pub(super) mod residual;
pub(super) mod rule;
mod sensitivity;
