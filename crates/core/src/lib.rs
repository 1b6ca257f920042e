//! Decides kubelets' certificate requests from facts.
//!
//! Nothing here does I/O, reads a clock or words a verdict. The [`engine::Engine`] takes
//! [`model::Update`]s and the time, and gives [`verdict::Verdict`]s with typed reasons. All that
//! can turn a request into an approval is in [`trust`].

pub mod approval;
mod code;
pub mod config;
pub mod engine;
pub mod facts;
pub mod model;
pub mod quarantine;
pub mod query;
pub mod reason;
pub mod record;
pub mod request;
mod spelling;
pub mod trust;
pub mod verdict;
