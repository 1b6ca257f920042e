//! Decides kubelets' certificate requests from facts.
//!
//! Nothing here does I/O or reads a clock: facts arrive as [`model::Update`]s, and the time is an
//! argument.

pub mod certificate;
pub mod model;
pub mod name;
mod pem;
pub mod record;
pub mod settings;
pub mod text;
